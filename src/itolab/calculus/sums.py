"""The compiled loop of running sums along sampled paths."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from itolab.core.checks import check_memory
from itolab.engine.staged import Variable, minimum, repeat, rounds, routine, select
from itolab.engine.threads import available_threads, share_lanes

_STRETCH = 32  # steps of one component, before the next that shares their lines of the cache
_WORTH_THREADS = 2**20


def accumulated(a: np.ndarray, b: np.ndarray, axis: int, left: float, right: float) -> np.ndarray:
    """The running sum of b's steps, each times a mix of a's values at its two ends."""
    check_memory(8 * a.size, "the result", "use fewer paths or times")
    result, axis = np.empty(a.shape), axis % a.ndim
    sums = result.reshape(math.prod(a.shape[:axis]), a.shape[axis], -1)
    factor = _addressed(a, axis)
    measure = factor if b is a else _addressed(b if b.shape == a.shape else np.broadcast_to(b, a.shape), axis)
    if result.size < _WORTH_THREADS:
        _sums(*factor, *measure, left, right, sums, 0, len(sums))
        return result

    def work(paths: range) -> Iterator[float]:
        _sums(*factor, *measure, left, right, sums, paths.start, paths.stop)
        yield len(paths)

    # Fresh memory costs more than the sums, and threads share that too.
    grain = max(1, _WORTH_THREADS // 2 // sums[0].size)
    share_lanes(lambda: work, range(len(sums)), grain, min(available_threads(), len(sums)), None)
    return result


def _addressed(values: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray, int, np.ndarray]:
    """The numbers without the repeats of a broadcast; where each path starts, its step, and each component."""
    if values.flags.c_contiguous and values.dtype == float:
        step = math.prod(values.shape[axis + 1 :])
        return values.reshape(-1), np.arange(0, values.size, step * values.shape[axis]), step, np.arange(step)
    own = np.ascontiguousarray(values[tuple(slice(None if step else 1) for step in values.strides)], float)
    steps = [step // 8 * (size > 1) for step, size in zip(own.strides, own.shape, strict=True)]

    def places(axes: range) -> np.ndarray:
        found = np.zeros(1, np.int64)
        for k in axes:
            found = np.add.outer(found, steps[k] * np.arange(values.shape[k])).ravel()
        return found

    return own.reshape(-1), places(range(axis)), steps[axis], places(range(axis + 1, values.ndim))


@routine
def _sums(*arguments: Any) -> None:
    factor, measure, (left, right, sums, *lanes) = arguments[:4], arguments[4:8], arguments[8:]
    _, times, components = sums.shape
    stretch, first = select(components > 1, _STRETCH, times), Variable(0)

    def along(values: Any, starts: Any, step: Any, places: Any) -> Callable[[Any], Any]:
        first = starts[path] + places[k]
        return lambda n: values[first + n * step]

    for path in rounds(*lanes):
        for k in rounds(components):
            sums[path, 0, k] = 0.0
        first.set(0)
        with repeat(lambda: first < times - 1):
            for k in rounds(components):
                a, b, total = along(*factor), along(*measure), Variable(sums[path, first, k])
                for n in rounds(first + 0, minimum(first + stretch, times - 1)):
                    step = (left * a(n) + right * a(n + 1)) * (b(n + 1) - b(n))
                    sums[path, n + 1, k] = total.set(total + step)
            first.set(first + stretch)
