"""Compiling a routine for each kind of argument, and calling it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from itolab.engine.llvm import jit
from itolab.engine.llvm.ir import Module, Value
from itolab.engine.staged.memory import View, Words
from itolab.engine.staged.numbers import Code, Number, writing
from itolab.expr.nodes import FLOAT, INT

_ELEMENTS: dict[Any, Any] = {
    np.dtype(float): (FLOAT, 1),
    np.dtype(complex): (FLOAT, 2),
    np.dtype(np.int64): (INT, 1),
    np.dtype(np.uint32): (INT, 1),
}
_NUMBERS = {float: float, np.float64: float, int: int, np.int64: int}
_MOST_LANES = 4


def routine(function: Callable[..., None]) -> Callable[..., None]:
    """Compile at the first call with each kind of argument. A call releases the GIL.

    Arrays must be C-ordered. One of complex numbers holds pairs of doubles, the high part in the real, and makes
    the routine work in pairs. What is neither an array nor a number, such as None or a tuple, is fixed in the code.
    If the first argument is a tuple, so is the shape of every array after its first axis.
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> None:
        is_fixed = type(arguments[0]) is tuple
        kinds = [
            (x.dtype, x.shape[1:] if is_fixed else x.ndim, x.flags.c_contiguous)
            if isinstance(x, np.ndarray)
            else _NUMBERS.get(type(x), x)
            for x in arguments
        ]
        _compiled(function, *kinds)(arguments)

    return call


@functools.lru_cache(maxsize=256)
def _compiled(function: Callable[..., None], *kinds: Any) -> _Compiled:
    with jit.compiling:  # another thread may be at it, and then the inner cache has its work
        return _compile(function, kinds)


def _is_array(kind: Any) -> bool:
    return isinstance(kind, tuple) and isinstance(kind[0], np.dtype)


class _Compiled:
    def __init__(self, function: Callable[..., None], kinds: tuple[Any, ...]) -> None:
        target, has_pairs = jit.host(), any(_is_array(kind) and kind[0].kind == "c" for kind in kinds)
        code = Code(Module(target, min(target.register_width, _MOST_LANES)), has_pairs=has_pairs)
        token = writing.set(code)
        try:
            code.work = _field("%block", 0)
            function(*(_stand_in(f"%a{k}", kind) for k, kind in enumerate(kinds)))
        finally:
            writing.reset(token)
        code.lines.append("ret i64 0")
        # What is fixed in the code is passed too, as an object that is never read.
        types: list[tuple[str, Any]] = [
            {float: ("double", ctypes.c_double), int: ("i64", ctypes.c_int64)}.get(
                kind, ("ptr", ctypes.py_object)
            )
            for kind in kinds
        ]
        parameters = "".join(f", {name} %a{k}" for k, (name, _) in enumerate(types))
        code.define("routine", f"i64 @routine(ptr %block, i64 %room{parameters})")
        self._code = jit.MachineCode(code.module.text(), "routine", 0, target, has_variables=True)
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_int64, *(t for _, t in types))
        self._function, self._room = prototype(self._code.address), 0

    def __call__(self, arguments: tuple[Any, ...]) -> None:
        room = self._room
        while room := self._function(np.empty(room), room, *arguments):
            self._room = room


_compile = functools.lru_cache(maxsize=8)(_Compiled)


def _field(array: str, number: int) -> str:
    """A pointer from NumPy's array struct, which is part of its binary interface: 0 is the data, 2 the shape."""
    code = writing.get()
    place = code.emit(f"getelementptr i8, ptr {array}, i64 {object.__basicsize__ + 8 * number}")
    return code.emit(f"load ptr, ptr {place}")


def _stand_in(name: str, kind: Any) -> Any:
    if kind in (float, int):
        return Number((Value(name, FLOAT if kind is float else INT),))
    if not _is_array(kind):
        return kind
    dtype, axes, is_contiguous = kind
    if not is_contiguous or dtype not in _ELEMENTS:
        raise TypeError(
            f"a routine takes C-ordered arrays of 64-bit numbers or uint32, not this one of {dtype}"
        )
    sizes = View(_field(name, 2), INT, 1, (0,))
    shape = (sizes[0], *axes) if isinstance(axes, tuple) else tuple(sizes[k] for k in range(axes))
    element, count = _ELEMENTS[dtype]
    return (Words if dtype == np.uint32 else View)(_field(name, 0), element, count, shape)
