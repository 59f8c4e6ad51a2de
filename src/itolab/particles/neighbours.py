"""Cell lists, and the neighbour lists made from them.

Space is cut into columns at least as wide as the lists' reach, and each column into thin slices. Sorted by
slice, the candidates from one column lie side by side in memory. Open space is folded into a periodic box:
that keeps the grid small however far particles stray, and adds only neighbours that the cutoff then drops.
"""

# ruff: noqa: B023 (each function is called before its loop moves on)

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from itolab.core.checks import check_memory
from itolab.engine.staged import (
    OVERRUN,
    Variable,
    append_where,
    floor,
    maximum,
    minimum,
    rounded,
    rounds,
    routine,
    select,
    sqrt,
    truncated,
    when,
)

_SLICES = 6


class Cells:
    """Particles sorted by cell: ``order`` holds their old places, and ``inside`` their wrapped coordinates."""

    def __init__(self, rows: np.ndarray, dim: int, box: np.ndarray | None, reach: float) -> None:
        n, q = len(rows), rows[:, :dim]
        most = int(n ** (1 / dim)) + 2
        if box is None:
            extent = np.ptp(q.T.copy(), axis=1)
            reach = min(reach, 1.01 * math.hypot(*extent) + 1e-100)
            box = np.minimum(extent + 2 * reach, most * reach)
        sides = [*box.tolist(), reach][:3]
        counts = [int(max(1, min(side / reach, most * side / min(sides[:dim]), n))) for side in sides]
        counts[0] *= _SLICES
        starts, self.order = np.zeros(math.prod(counts) + 2, np.uint32), np.empty(n, np.uint32)
        self.inside, shape = np.zeros((3, n + OVERRUN)), (np.array(sides, float), np.array(counts, np.int64))
        _sort(range(dim), rows, *shape, starts, np.empty(n, np.uint32), self.order, self.inside)
        self._grid = range(dim), self.inside, *shape, starts, float(reach)
        self._has_repeats = bool(min(sides[:dim]) <= 2 * reach * (1 + 1e-9))

    def search(self) -> tuple[Any, ...]:
        """The arguments of a `_Search`, for one thread. A small box shows a neighbour in several images."""
        n = len(self.order)
        seen = np.full(n, n, np.uint32) if self._has_repeats else None
        return *self._grid, np.empty((27 if self._has_repeats else 1) * n + OVERRUN, np.uint32), seen


class Lists:
    """The neighbours of a range of sorted particles, for blocks of ``width`` at a time.

    ``entries[block, k, lane]`` is ``stride`` times the place of a particle's k-th neighbour, for k below its
    ``counts``. Up to the block's ``rounds``, the rest are places that are safe to read.
    """

    def __init__(self, blocks: range, width: int, stride: int) -> None:
        self.blocks, self.stride = blocks, stride
        self.entries = np.zeros((len(blocks), 16, width), np.uint32)
        self.counts, self.rounds = np.zeros(len(blocks) * width, np.int64), np.ones(len(blocks), np.int64)

    def build(self, cells: Cells) -> None:
        while True:
            _link(self.blocks.start, self.stride, self.entries, self.counts, self.rounds, *cells.search())
            most = int(self.rounds.max())
            if most <= self.entries.shape[1]:
                return
            shape = len(self.blocks), min(most + most // 4, len(cells.order)), self.entries.shape[2]
            check_memory(4 * shape[1] * len(cells.order), "the neighbour lists", "use a shorter range")
            self.entries = np.zeros(shape, np.uint32)


def pair_histogram(q: np.ndarray, box: np.ndarray | None, reach: float, bins: int) -> np.ndarray:
    """How many ordered pairs lie in each of so many equal shells out to ``reach``."""
    q, found = np.ascontiguousarray(q), np.zeros(bins + 1, np.int64)
    cells = Cells(q, q.shape[1], box, reach)
    _count(q[cells.order], box is not None, float(bins / reach), found, *cells.search())
    return 2 * found[:-1]


@routine
def _sort(
    axes: range, q: Any, sides: Any, counts: Any, starts: Any, keys: Any, order: Any, inside: Any
) -> None:
    def share(i: Any, axis: int) -> Any:
        turns = q[i, axis] / sides[axis]
        part = turns - floor(turns)
        return select(part < 1, part, 0.0)  # also for NaN

    for i in rounds(order.shape[0]):
        key = 0
        for axis in reversed(axes):
            key = key * counts[axis] + minimum(truncated(share(i, axis) * counts[axis]), counts[axis] - 1)
        keys[i] = key
        starts[key + 2] += 1
    for key in rounds(2, starts.shape[0]):
        starts[key] += starts[key - 1]
    for i in rounds(order.shape[0]):
        place = starts[keys[i] + 1]
        starts[keys[i] + 1], order[place] = place + 1, i
        for axis in axes:
            inside[axis, place] = share(i, axis) * sides[axis]


class _Search:
    """Within a routine, finds a sorted particle's neighbours."""

    def __init__(
        self, axes: range, inside: Any, sides: Any, cells: Any, starts: Any, reach: Any, found: Any, seen: Any
    ) -> None:
        self.dim, self.n, self._inside, self._starts = len(axes), inside.shape[1] - OVERRUN, inside, starts
        self.sides, self._cells = ([each[axis] for axis in range(3)] for each in (sides, cells))
        self._widths = [side / count for side, count in zip(self.sides, self._cells, strict=True)]
        self._densities = [count / side for side, count in zip(self.sides, self._cells, strict=True)]
        self._squared, self._found, self._seen = reach * reach, found, seen

    def _columns(self, point: list[Any], axis: int) -> Iterator[tuple[Any, Any, list[Any]]]:
        """Near a point: each column, the squared reach that is left along it, and the point's nearest image."""
        if axis == self.dim:
            yield 0, self._squared, []
            return
        x, width, count = point[axis], self._widths[axis], self._cells[axis]
        own = minimum(truncated(x * self._densities[axis]), count - 1)
        for outer, spare, image in self._columns(point, axis + 1):
            for cell in rounds(own - 1, own + 2):
                gap = maximum(maximum(cell * width - x, x - (cell + 1) * width), 0.0)
                left, turn = spare - gap * gap, select(cell >= count, 1, select(cell < 0, -1, 0))
                with when(left > 0):
                    yield outer * count + cell - turn * count, left, [x - turn * self.sides[axis], *image]

    def neighbours(self, i: Any, least: Any = 0) -> Iterator[tuple[Any, Any]]:
        """A loop over candidates from the place ``least`` on, each with whether it is another and is new."""
        point, total = [self._inside[axis, i] for axis in range(self.dim)], Variable(0)
        x, slices, density = point[0], self._cells[0], self._densities[0]
        for column, left, image in self._columns(point, 1):
            half = sqrt(left)
            low, high = truncated((x - half) * density + slices) - slices, truncated((x + half) * density) + 1
            for turn in rounds(select(low < 0, -1, 0), select(high > slices, 2, 1)):
                centre = [x - turn * self.sides[0], *image]

                def is_near(j: Any) -> Any:
                    gaps = [self._inside[axis, j] - at for axis, at in enumerate(centre)]
                    return sum((gap * gap for gap in gaps[1:]), gaps[0] * gaps[0]) < self._squared

                first = self._starts[column * slices + maximum(low - turn * slices, 0)]
                end = self._starts[column * slices + minimum(high - turn * slices, slices)]
                append_where(self._found, total, maximum(first, least), end, is_near)
        for k in rounds(rounded(total)):
            other = self._found[k]
            is_new = other != i
            if self._seen is not None:
                is_new, self._seen[other] = is_new & (self._seen[other] != i), i
            yield other, is_new


@routine
def _link(first_block: Any, stride: Any, entries: Any, counts: Any, longest: Any, *grid: Any) -> None:
    """If the ``longest`` list of any block exceeds the room, the lists are of no use."""
    search, (blocks, room, width) = _Search(*grid), entries.shape
    for block in rounds(blocks):
        longest[block] = 1
        for lane in rounds(width):
            i, count = (first_block + block) * width + lane, Variable(0)
            with when(i < search.n):
                for other, is_new in search.neighbours(i):
                    with when(count < room):
                        entries[block, count, lane] = other * stride
                    count += select(is_new, 1, 0)
            counts[block * width + lane], longest[block] = count, maximum(longest[block], count)


@routine
def _count(q: Any, is_periodic: bool, per_length: Any, shells: Any, *grid: Any) -> None:
    """Each pair once. The last shell takes all that lie beyond the others."""
    search, beyond = _Search(*grid), shells.shape[0] - 1
    inverses = [1 / side for side in search.sides]
    for i in rounds(search.n):
        own = [q[i, axis] for axis in range(search.dim)]
        for other, is_new in search.neighbours(i, i + 1):
            squared = 0.0
            for axis, x in enumerate(own):
                apart = x - q[other, axis]
                if is_periodic:
                    apart -= search.sides[axis] * floor(apart * inverses[axis] + 0.5)
                squared += apart * apart
            shell = sqrt(squared) * per_length
            shells[select(is_new & (shell < beyond), truncated(shell), beyond)] += 1
