"""A limit on processor time, because many of SymPy's searches have none."""

import _thread
import ctypes
import threading
import time
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")
_POLL = 0.05


def within(seconds: float, work: Callable[[], _Result]) -> _Result | None:
    """The result of the work, or None if it takes longer. Calls may nest, and any thread may make one."""

    class OutOfTime(BaseException):
        """Each call has its own, and no ``except Exception`` in the work can swallow it."""

    # A signal would reach only the main thread, and not on Windows.
    interrupt, worker = ctypes.pythonapi.PyThreadState_SetAsyncExc, ctypes.c_ulong(threading.get_ident())
    deadline, is_running, turn = time.process_time() + seconds, True, threading.Lock()

    def watch() -> None:
        while is_running:
            time.sleep(_POLL)
            with turn:
                if is_running and time.process_time() > deadline:
                    interrupt(worker, ctypes.py_object(OutOfTime))
                    return

    try:
        try:
            _thread.start_new_thread(watch, ())  # a Thread would wait for it to be scheduled
            return work()
        finally:
            with turn:
                is_running = False
    except OutOfTime:
        return None
    finally:
        is_running = False
