"""A birth and death chain along mesh lines: its product and its implicit solve, as parts of staged routines.

Arrays are ``(nodes, lines)``, after a leading axis for time where there is one. The forward equation moves
masses by the transpose of the chain's generator, and the backward equation moves values by the generator.
"""

from typing import Any, NamedTuple

from itolab.engine.staged import Variable, across, downwards, maximum, minimum, rounds, select, summed
from itolab.engine.staged.layout import reshaped

VOLUME, TAIL, SEAM = 0, 2, 4
"""Rows of `Lines.ends`. The first two have a row for each side."""


class Lines(NamedTuple):
    """Rates of moving up, moving down and being killed.

    ``ends`` holds the volume of each end node, the rate at which the density decays beyond an entrance,
    and the ratio of masses across a seam. ``link`` is the pair of nodes between which a seam or a reset
    carries whatever mass keeps that ratio. It and ``kill`` may be None.
    """

    up: Any
    down: Any
    kill: Any
    ends: Any
    link: Any

    @property
    def varies(self) -> Any:
        return (self.up.shape[0] > 1) | (self.kill is not None and self.kill.shape[0] > 1)

    def at(self, slot: Any, count: Any) -> "Lines":
        """At one time. The ``count`` of lines is best a Python integer, where it is known."""
        up, down, kill, ends = (
            None if part is None else reshaped(at_slot(part, slot), part.shape[1], count) for part in self[:4]
        )
        return Lines(up, down, kill, ends, self.link)


def at_slot(array: Any, slot: Any) -> Any:
    """What does not vary in time is stored once."""
    return array[select(array.shape[0] > 1, slot, 0)]


def fill(array: Any, value: Any) -> None:
    """``value`` is a function of the place in the flattened array."""
    flat = reshaped(array)
    for i in across(flat.shape[0]):
        flat[i] = value(i)


def apply(lines: Lines, y: Any, out: Any, backward: bool) -> None:
    up, down, kill, ends, link = lines
    n, count = up.shape
    for i in rounds(n):
        below, above = maximum(i - 1, 0), minimum(i + 1, n - 1)
        has_below, has_above = select(i > 0, 1.0, 0.0), select(i < n - 1, 1.0, 0.0)
        for j in across(count):
            here = y[i, j]
            if backward:
                moved = up[i, j] * (y[above, j] - here) + down[i, j] * (y[below, j] - here)
            else:
                moved = has_below * (up[below, j] * y[below, j] - down[i, j] * here)
                moved -= has_above * (up[i, j] * here - down[above, j] * y[above, j])
            out[i, j] = moved if kill is None else moved - kill[i, j] * here
    for j in () if link is None else across(count):
        a, b, seam = link[0], link[1], ends[SEAM, j]
        gap = ((1.0 if backward else seam) * out[a, j] - out[b, j]) / (1.0 + seam)
        out[a, j] -= gap * (seam if backward else 1.0)
        out[b, j] += gap


def _sweep(first: Any, pivots: Any, second: Any, y: Any) -> None:
    n, count = y.shape
    if isinstance(count, int):  # on one line, the running value stays in a register
        value = Variable(y[0, 0])
        for i in rounds(1, n):
            y[i, 0] = value.set(y[i, 0] + first[i - 1, 0] * value)
        value.set(0.0)
        for i in downwards(0, n):
            y[i, 0] = value.set(second[i, 0] * value + pivots[i, 0] * y[i, 0])
        return
    for i in rounds(1, n):
        row, before, factors = y[i], y[i - 1], first[i - 1]
        for j in across(count):
            row[j] += factors[j] * before[j]
    for i in downwards(0, n):
        row, after, scales, factors = y[i], y[minimum(i + 1, n - 1)], pivots[i], second[i]
        has_after = select(i < n - 1, 1.0, 0.0)
        for j in across(count):
            row[j] = scales[j] * row[j] + has_after * factors[j] * after[j]


def factor(lines: Lines, c: Any, work: Any) -> None:
    """Factor ``1 - c Q`` into four arrays. No step subtracts, so slow rates survive beside fast ones."""
    up, down, kill, ends, link = lines
    (n, count), (rising, pivots, falling, response) = up.shape, (work[k] for k in range(4))
    kept = Variable(0.0) if isinstance(count, int) else response[0]
    if not isinstance(kept, Variable):
        fill(kept, lambda j: 0.0)
    for i in rounds(n):
        above, has_above = minimum(i + 1, n - 1), select(i < n - 1, c, 0.0)
        for j in across(count):
            excess = c * down[i, j] * (kept if isinstance(kept, Variable) else kept[j])
            excess += 1.0 if kill is None else 1.0 + c * kill[i, j]
            pivots[i, j] = pivot = 1.0 / (excess + c * up[i, j])
            rising[i, j], falling[i, j] = c * up[i, j] * pivot, has_above * down[above, j] * pivot
            if isinstance(kept, Variable):
                kept.set(excess * pivot)
            else:
                kept[j] = excess * pivot
    if link is None:
        return
    fill(response, lambda i: 0.0)
    for j in rounds(count):
        response[link[0], j], response[link[1], j] = 1.0, -1.0
    _sweep(rising, pivots, falling, response)
    for j in across(count):
        scale = 1.0 / (ends[SEAM, j] * response[link[0], j] - response[link[1], j])
        for i in rounds(n):
            response[i, j] *= scale


def solve(lines: Lines, work: Any, y: Any, backward: bool) -> None:
    """In place, with the factors from `factor`."""
    link, seam, response, (n, count) = lines.link, lines.ends[SEAM], work[3], y.shape
    for j in rounds(count) if backward and link is not None else ():
        gap = summed(n, lambda i, j=j: response[i, j] * y[i, j])  # type: ignore[misc]
        y[link[0], j] -= seam[j] * gap
        y[link[1], j] += gap
    _sweep(work[2 if backward else 0], work[1], work[0 if backward else 2], y)
    for j in across(count) if not backward and link is not None else ():
        gap = seam[j] * y[link[0], j] - y[link[1], j]
        for i in rounds(n):
            y[i, j] -= gap * response[i, j]
