"""Sparse elimination as a tree of dense fronts. Each leaves the rates among its other members to its parent."""

from typing import Any

import numpy as np

from itolab.core.checks import check_memory
from itolab.engine.staged import Variable, across, downwards, repeat, rounds, routine, scratch, select, when
from itolab.expr.nodes import INT
from itolab.markov.dissection import COUNT, PARENT, SIZE, START, dissect
from itolab.markov.elimination import LOWER, PIVOTS, UPPER, Elimination
from itolab.markov.fronts import GROUP, MOST_UNBLOCKED, eliminate, eliminate_in_blocks, width_for
from itolab.markov.matrices import Matrix

_LEFT, _SIBLING = 8, 9


def sparse_elimination(rates: Matrix, exits: np.ndarray | None) -> Elimination | None:
    """None if it would fill in too much. With no exits it keeps only what a stationary law needs."""
    links = rates + 1j * rates.T  # the rates out of each state and into it, in one pattern
    links.indptr, links.indices = links.indptr.astype(np.int64), links.indices.astype(np.int64)
    if (order := dissect(links)) is None:
        return None
    fronts, ends = _laid_out(order.fronts, exits is not None)
    check_memory(8.0 * sum(ends), "eliminating the states of this chain", "use fewer states")
    pivots, lower, upper, stack = map(np.empty, ends)
    size, count = fronts[:, SIZE], fronts[:, COUNT]
    table = np.empty(int(size.max() * width_for(size.max())))
    matrix = (
        links.indptr,
        links.indices,
        links.data.view(float),
        np.zeros(len(pivots)) if exits is None else exits,
    )
    memory = np.full(len(pivots), -1), table, pivots, lower, upper, stack
    last, done = len(fronts), 0
    for large in np.flatnonzero((size > MOST_UNBLOCKED) & (count >= 8 * GROUP))[::-1].tolist():
        _factor(fronts, order.members, *matrix, *memory, last, large, done, int(size.max()))
        own = table[: size[large] * width_for(size[large])].reshape(size[large], -1)
        last, done = large, eliminate_in_blocks(own, pivots[fronts[large, PIVOTS] :], int(count[large]))
    _factor(fronts, order.members, *matrix, *memory, last, -1, done, int(size.max()))
    return Elimination(fronts, order.members, pivots, lower, upper)


def _laid_out(fronts: np.ndarray, keeps_rows: bool) -> tuple[np.ndarray, list[int]]:
    """With each front's places in four arrays, and their lengths. What children leave waits on a stack."""
    count, size = fronts[:, COUNT], fronts[:, SIZE]
    rest = size - count
    left, needs = rest * (rest + 1), np.array([count, count * size, count * rest * keeps_rows])
    taken = np.bincount(fronts[:, PARENT], left, len(fronts)).astype(np.int64)
    height, (pivots, lower, upper) = np.cumsum((left - taken)[::-1])[::-1], needs.cumsum(axis=1) - needs
    siblings, by_parent = np.zeros(len(fronts), np.int64), np.argsort(fronts[:, PARENT], kind="stable")
    siblings[by_parent[:-1]] = by_parent[1:] * (np.diff(fronts[by_parent, PARENT]) == 0)
    lengths = [*needs.sum(axis=1).tolist(), int(height.max())]
    return np.column_stack([fronts, pivots, lower, count, upper, height - left, siblings]), lengths


@routine
def _factor(
    fronts: Any,
    members: Any,
    starts: Any,
    neighbours: Any,
    rates: Any,
    exits: Any,
    local: Any,
    table: Any,
    pivots: Any,
    lower: Any,
    upper: Any,
    stack: Any,
    last: Any,
    first: Any,
    done: Any,
    largest: Any,
) -> None:
    """Finish front ``last``, which is in the table with ``done`` states gone, and go on until ``first`` is in it."""
    moves, columns = scratch(GROUP * width_for(largest)), scratch(largest + 1, kind=INT)
    for number in downwards(first, last):
        with when(number + 1 < fronts.shape[0]):
            front = fronts[number + 1]
            size, begin = front[SIZE], select(number + 1 == last, done, 0)
            eliminate(table, pivots, moves, size, begin, front[COUNT], width_for(size), front[PIVOTS])
            _keep(front, table, lower, upper, stack)
        with when(number >= 0):
            front = fronts[number]
            _gather(front, members, starts, neighbours, rates, exits, local, table)
            _inherit(fronts, number, members, local, columns, stack, table)
            for i in rounds(front[SIZE]):
                local[members[front[START] + i]] = -1


def _gather(
    front: Any, members: Any, starts: Any, neighbours: Any, rates: Any, exits: Any, local: Any, table: Any
) -> None:
    """The chain's own rates out of the states that go, and into them. ``local`` numbers the members."""
    start, size, width = front[START], front[SIZE], width_for(front[SIZE])
    for j in across(size * width):
        table[j] = 0.0
    for i in rounds(size):
        local[members[start + i]] = i
    for i in rounds(front[COUNT]):
        state = members[start + i]
        table[i * width + size] = exits[state]
        for entry in rounds(starts[state], starts[state + 1]):
            with when((j := local[neighbours[entry]]) >= 0):
                table[i * width + j], table[j * width + i] = rates[2 * entry], rates[2 * entry + 1]


def _inherit(
    fronts: Any, number: Any, members: Any, local: Any, columns: Any, stack: Any, table: Any
) -> None:
    size, child = fronts[number, SIZE], Variable(0)
    with when(number + 1 < fronts.shape[0]):
        child.set(select(fronts[number + 1, PARENT] == number, number + 1, 0))
    with repeat(lambda: child > 0):
        start, count, left = (fronts[child, k] for k in (START, COUNT, _LEFT))
        rest = fronts[child, SIZE] - count
        for i in rounds(rest):
            columns[i] = local[members[start + count + i]]
        columns[rest] = size
        for i in rounds(rest):
            row, own = columns[i] * width_for(size), left + i * (rest + 1)
            for j in rounds(rest + 1):
                place = row + columns[j]
                table[place] = table[place] + stack[own + j]
        child.set(fronts[child, _SIBLING])


def _keep(front: Any, table: Any, lower: Any, upper: Any, stack: Any) -> None:
    count, size = front[COUNT], front[SIZE]
    width, rest = width_for(size), size - count

    def copy(corner: Any, rows: Any, columns: Any, kept: Any, first: Any) -> None:
        for i in rounds(rows):
            source, target = corner + i * width, first + i * columns
            for j in across(columns):
                kept[target + j] = table[source + j]

    copy(0, size, count, lower, front[LOWER])
    copy(count, select(upper.shape[0] > 0, count, 0), rest, upper, front[UPPER])
    copy(count * width + count, rest, rest + 1, stack, front[_LEFT])
