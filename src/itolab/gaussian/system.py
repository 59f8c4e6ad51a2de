"""A linear system with Gaussian noise: what the filter needs to know of a kernel or an SDE."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.gaussian.layout import ALWAYS_UNROLLED, LARGEST_UNROLLED
from itolab.gaussian.transitions import Transitions

UNROLLED_FROM = 40_000
"""For fewer events, compiling straight code for a larger state is not worth the wait."""

Start = tuple[np.ndarray, np.ndarray]
"""A mean and a covariance."""


@functools.lru_cache(maxsize=64)
def layout_of(*sizes: int) -> np.ndarray:
    rows, first = [], 0
    for size in sizes:
        rows += [(first, size, max(sizes))] * size
        first += size
    return np.array(rows, np.int64)


def packed(matrices: np.ndarray, layout: np.ndarray) -> np.ndarray:
    """The blocks of ``(..., d, d)`` matrices, as ``(..., d, widest)``."""
    if layout[0, 1] == len(layout):
        return matrices
    offsets = np.arange(layout[0, 2])
    columns = np.minimum(layout[:, :1] + offsets, len(layout) - 1)
    return matrices[..., np.arange(len(layout))[:, None], columns] * (offsets < layout[:, 1:2])


def unpacked(rows: np.ndarray, layout: np.ndarray) -> np.ndarray:
    if layout[0, 1] == len(layout):
        return rows
    i, j = np.nonzero(np.arange(layout[0, 2]) < layout[:, 1:2])
    matrices = np.zeros((*rows.shape[:-1], len(layout)))
    matrices[..., i, layout[i, 0] + j] = rows[..., i, j]
    return matrices


@dataclass(frozen=True, eq=False)
class System:
    """``dX = (F X + b) dt + G dW``, observed through the rows of ``seen``.

    Attributes
    ----------
    layout : for each row of the block-diagonal matrices: its block's first column, its size, and the widest
        block's. A packed row holds only the columns of its own block.
    rates : the packed ``[F | G Gᵀ | b]``, or None if they vary in time.
    varying : then this gives the packed law ``[A | Q | c]`` between each two of some increasing times.
    start : the state's law at a time, or None if nothing is known of it.
    origin : the time at which that law holds, if it holds at only one.
    error : how far its covariance function may be from the model's, as a share of the variance.
    """

    layout: np.ndarray
    rates: np.ndarray | None
    seen: np.ndarray
    start: Callable[[float], Start] | None
    origin: float | None = None
    varying: Callable[[np.ndarray], np.ndarray] | None = None
    error: float = 0.0

    @property
    def size(self) -> int:
        return len(self.layout)

    @property
    def law_shape(self) -> tuple[int, int]:
        return self.size, 2 * int(self.layout[0, 2]) + 1

    def first_time(self, earliest: float) -> float:
        """Where the filter starts, if nothing comes before ``earliest``."""
        if self.origin is None:
            return earliest
        if earliest < self.origin:
            raise ValueError(
                f"the process starts at t0 = {self.origin:.15g}, so it has no value at t = {earliest:.15g}; "
                "give an earlier t0"
            )
        return self.origin

    def loop_layout(self, count: int) -> Any:
        """The layout as the compiled loops should have it for so many events."""
        d, w = self.size, int(self.layout[0, 2])
        is_long = count >= UNROLLED_FROM * max(1, d * w * (d + w) / 200) ** 2  # as the time to compile grows
        is_unrolled = d <= (LARGEST_UNROLLED if is_long else ALWAYS_UNROLLED)
        return tuple(map(tuple, self.layout.tolist())) if is_unrolled else self.layout

    def steps(self, span: float, count: int) -> Any:
        """What fills in the laws of about ``count`` gaps, none longer than ``span``."""
        if self.rates is None:
            return _Varying(self)
        return Transitions(self.rates, self.loop_layout(count), span, count)


class _Varying:
    def __init__(self, system: System) -> None:
        self.system = system
        self._last: tuple[np.ndarray, np.ndarray] | None = None

    def fill(self, previous: float, t: np.ndarray, laws: np.ndarray) -> None:
        times, layout, last = np.append(previous, t), self.system.layout, self._last
        if last is not None and np.array_equal(last[0], times):
            laws[:] = last[1]
            return
        laws[:] = 0
        laws[:, np.arange(len(layout)), np.arange(len(layout)) - layout[:, 0]] = 1
        moves = times[1:] > times[:-1]
        if moves.any():
            assert self.system.varying is not None
            laws[moves] = self.system.varying(np.append(previous, t[moves]))
        self._last = times, laws.copy()
