"""Eliminating states from one dense table of rates, with no subtraction (Grassmann, Taksar and Heyman, 1985).

Each pivot is the sum of the rates out of its state, so every entry of an answer has a small relative error,
however rare some moves are. A table has a row and a column for each state, then a column of exits, then zeros.
Under the diagonal it comes to hold the rates into each state as it was eliminated, and over it the probabilities
of that state's next move, so that nothing can overflow.
"""

import operator
from typing import Any

import numpy as np

from itolab.engine.staged import across, minimum, rounds, routine, scratch, select, summed, when

TINY = 1e-290
"""A rate under this has underflowed, or is about to."""

GROUP = 4
"""How many states one pass over the table eliminates."""

MOST_UNBLOCKED = 256
"""A table with more rows than this is worth eliminating in blocks."""

_PANEL = 16
_WORTH_BLAS = 3e7  # under this, waking its threads and adding its result cost more than it saves


def width_for(size: Any) -> Any:
    return (size + GROUP) & -GROUP


def eliminate(
    table: Any, pivots: Any, moves: Any, size: Any, first: Any, stop: Any, reach: Any, place: Any = 0
) -> None:
    """Within a routine, on a flat table. Later rows are brought up to date only before column ``reach``.

    ``first`` and ``reach`` are whole groups. ``moves`` is scratch for a group's rows.
    """
    width = width_for(size)
    for group in rounds((stop - first + GROUP - 1) >> 2):
        corner = first + GROUP * group
        for j in across(GROUP * width):
            moves[j] = 0.0
        for i in rounds(corner, size):
            row = i * width + corner
            shares: list[Any] = []
            for k in range(GROUP):
                shares.append(sum((x * moves[n * width + k] for n, x in enumerate(shares)), table[row + k]))
            for j in across(select(i < stop, width, reach) - corner):
                table[row + j] = sum((x * moves[n * width + j] for n, x in enumerate(shares)), table[row + j])
            with when(i < minimum(corner + GROUP, stop)):
                own = i - corner
                _normalise(table, row + own + 1, size - i, moves, own * width + own + 1, pivots, place + i)


def _normalise(table: Any, first: Any, count: Any, moves: Any, copy: Any, pivots: Any, place: Any) -> None:
    """A state whose rates have all underflowed is a trap, and moves into it count as exits."""
    total = summed(count, lambda j: table[first + j])
    pivots[place] = select(total > TINY, total, TINY)
    scale = select(total > TINY, 1 / total, 0.0)
    for j in across(count):
        table[first + j] = moves[copy + j] = table[first + j] * scale
    with when(total <= TINY):
        table[first + count - 1] = moves[copy + count - 1] = 1.0


@routine
def _panel(table: Any, pivots: Any, size: Any, first: Any, stop: Any, reach: Any) -> None:
    eliminate(table, pivots, scratch(GROUP * width_for(size)), size, first, stop, reach)


def _pass_through(table: np.ndarray, rows: range, gone: range, columns: range) -> None:
    """Add the rates of moves by way of states that are gone. Those and the columns are whole groups."""
    if len(rows) * len(gone) * len(columns) < _WORTH_BLAS:
        return _add_product(table, rows.start, rows.stop, gone.start, gone.stop, columns.start, len(columns))
    i, k, j = (slice(each.start, each.stop) for each in (rows, gone, columns))
    table[i, j] += table[i, k] @ table[k, j]
    return None


@routine
def _add_product(table: Any, top: Any, bottom: Any, first: Any, stop: Any, left: Any, width: Any) -> None:
    for down in rounds((bottom - top + GROUP - 1) >> 2):
        rows = [table[minimum(top + GROUP * down + n, bottom - 1)] for n in range(GROUP)]
        for along in rounds((stop - first) >> 2):
            gone = [first + GROUP * along + n for n in range(GROUP)]
            shares, onward = [[row[k] for k in gone] for row in rows], [table[k] for k in gone]
            for j in across(width, is_whole=True):
                moves = [row[left + j] for row in onward]
                # The last rows may repeat, so all are read before any is written.
                sums = [
                    sum(map(operator.mul, own, moves), row[left + j])
                    for row, own in zip(rows, shares, strict=True)
                ]
                for row, total in zip(rows, sums, strict=True):
                    row[left + j] = total


def eliminate_in_blocks(table: np.ndarray, pivots: np.ndarray, count: int) -> int:
    """Eliminate the whole groups among the first ``count`` states, mostly by matrix products. Return how many."""
    flat, (size, width), count = table.reshape(-1), table.shape, count & -GROUP

    def halves(first: int, stop: int) -> None:
        if stop - first <= _PANEL:
            return _panel(flat, pivots, size, first, stop, stop)
        middle = first + ((stop - first) // 2 + _PANEL - 1) // _PANEL * _PANEL
        halves(first, middle)
        _pass_through(table, range(middle, stop), range(first, middle), range(middle, width))
        _pass_through(table, range(stop, size), range(first, middle), range(middle, stop))
        return halves(middle, stop)

    halves(0, count)
    _pass_through(table, range(count, size), range(count), range(count, width))
    return count


def eliminate_all(table: np.ndarray, pivots: np.ndarray) -> None:
    size, width = table.shape
    done = eliminate_in_blocks(table, pivots, size) if size > MOST_UNBLOCKED else 0
    _panel(table.reshape(-1), pivots, size, done, size, width)
