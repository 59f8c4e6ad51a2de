"""The compiled loop of running sums along sampled paths."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from itolab.core.checks import check_memory
from itolab.engine.staged import Variable, minimum, repeat, rounds, routine, select

_STRETCH = 32  # steps of one component, before the next that shares their lines of the cache


def accumulated(a: np.ndarray, b: np.ndarray, axis: int, left: float, right: float) -> np.ndarray:
    """The running sum of b's steps, each times a mix of a's values at its two ends."""
    check_memory(8 * a.size, "the result", "use fewer paths or times")
    result, axis = np.empty(a.shape), axis % a.ndim
    sums = result.reshape(math.prod(a.shape[:axis]), a.shape[axis], -1)
    _sums(*_addressed(a, axis), *_addressed(np.broadcast_to(b, a.shape), axis), left, right, sums)
    return result


def _addressed(values: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray, int, np.ndarray]:
    """The numbers without the repeats of a broadcast; where each path starts, its step, and each component."""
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
    factor, measure, (left, right, sums) = arguments[:4], arguments[4:8], arguments[8:]
    paths, times, components = sums.shape
    stretch, first = select(components > 1, _STRETCH, times), Variable(0)

    def along(values: Any, starts: Any, step: Any, places: Any) -> Callable[[Any], Any]:
        first = starts[path] + places[k]
        return lambda n: values[first + n * step]

    for path in rounds(paths):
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
