"""An order of elimination that fills a sparse matrix in little: George and Liu's nested dissection (1978).

A breadth-first search cuts a piece of the graph at a narrow level near its middle. The states of that level go
last, in a dense *front* with the piece's neighbours, and each side is cut in turn.
"""

from typing import Any, NamedTuple

import numpy as np

from itolab.engine.staged import Variable, minimum, repeat, rounds, routine, select, when
from itolab.markov.matrices import Matrix

START, COUNT, SIZE, PARENT = range(4)
"""A front's row: where its members start, how many of them it eliminates, how many it has, and its parent."""

_LEAF = 12
_MOST_HUBS = 500
_MOST_WORK, _WORK_OF_A_STATE = 5e10, 1e5  # in multiply-adds


class Dissection(NamedTuple):
    """Each front comes before all that descend from it. The first holds the hubs, and may be empty."""

    fronts: np.ndarray
    members: np.ndarray


def dissect(links: Matrix) -> Dissection | None:
    """For a symmetric pattern with 64-bit indices. None if elimination would take too long."""
    size, degrees = links.shape[0], np.diff(links.indptr)
    # A state with far more neighbours than most would bring all levels close together.
    is_hub = degrees > 4 * degrees.mean() + 8
    if (hubs := int(is_hub.sum())) > _MOST_HUBS:
        is_hub, hubs = degrees > (least := np.sort(degrees)[-_MOST_HUBS]), int((degrees > least).sum())
    order = np.concatenate([np.flatnonzero(~is_hub), np.flatnonzero(is_hub)])
    places = np.empty(size, np.int64)
    places[order] = np.arange(size)
    fronts, members = np.empty((size + 1, 4), np.int64), np.empty(4 * links.nnz + 20 * size, np.int64)
    fronts[0], members[:hubs] = (0, hubs, hubs, 0), order[size - hubs :]
    pieces, counts = np.empty((size + 2, 3), np.int64), np.zeros(2, np.int64)
    pieces[0] = 0, size - hubs, -1
    seen, levels = np.full(size, -1), np.empty(size + 2, np.int64)
    budget = max(_MOST_WORK, _WORK_OF_A_STATE * size)
    _cut(links.indptr, links.indices, order, places, seen, levels, pieces, fronts, members, counts, budget)
    return Dissection(fronts[: counts[0]], members[: counts[1]]) if counts[0] else None


@routine
def _cut(
    starts: Any,
    neighbours: Any,
    order: Any,
    places: Any,
    seen: Any,
    levels: Any,
    pieces: Any,
    fronts: Any,
    members: Any,
    counts: Any,
    budget: Any,
) -> None:
    """A piece is a stretch of ``order``, which serves as the search's queue too. All its neighbours lie later."""
    waiting, made, filled, search = Variable(1), Variable(1), Variable(fronts[0, SIZE]), Variable(0)
    work = Variable(0.0)

    def swap(a: Any, b: Any) -> None:
        one, other = order[a], order[b]
        order[a], order[b], places[one], places[other] = other, one, b, a

    def put_aside(first: Any, stop: Any, parent: Any) -> None:
        pieces[waiting, 0], pieces[waiting, 1], pieces[waiting, 2] = first, stop, parent
        waiting.set(waiting + select(stop > first, 1, 0))

    with repeat(lambda: (waiting > 0) & (work <= budget)):
        waiting -= 1
        search += 1
        first, end, parent = (pieces[waiting, k] for k in range(3))
        swap(first, end - 1)  # the last state lies at an end of the cut that made this piece
        tail, depth, border = Variable(first + 1), Variable(0), Variable(filled)
        levels[0] = first
        with repeat(lambda: levels[depth] < tail):
            depth += 1
            levels[depth] = tail
            for head in rounds(levels[depth - 1], levels[depth]):
                state = order[head]
                for entry in rounds(starts[state], starts[state + 1]):
                    other = neighbours[entry]
                    with when((place := places[other]) >= tail):
                        with when(place < end):
                            swap(place, tail)
                            tail += 1
                        with when(place >= end), when(seen[other] != search):
                            seen[other], members[border] = search, other
                            border += 1
        with when(parent < 0):  # the first search only finds a far state to start from
            swap(tail - 1, end - 1)
            put_aside(first, end, 0)
        with when(parent >= 0):
            put_aside(tail, end, parent)
            near, far = _narrowest(levels, depth, first, tail)
            count, size = far - near, far - near + border - filled
            for k in rounds((tail - near) >> 1):
                swap(near + k, tail - 1 - k)
            for k in rounds(minimum(count, size - count)):
                members[filled + size - 1 - k] = members[filled + k]
            for k in rounds(count):
                members[filled + k] = order[tail - count + k]
            for column, value in enumerate((filled, count, size, parent)):
                fronts[made, column] = value
            put_aside(first, near, made)
            put_aside(near, tail - count, made)
            made += 1
            filled += size
            work += 1.0 * count * (size * (size - count) + count * count / 3.0)
            work.set(select(filled + order.shape[0] > members.shape[0], 2 * budget, work))
    counts[0], counts[1] = select(work <= budget, made, 0), filled


def _narrowest(levels: Any, depth: Any, first: Any, stop: Any) -> tuple[Any, Any]:
    """The ends of the level with the fewest states for the pairs that it parts; of a small piece, its own."""
    near, far, best = Variable(first), Variable(stop), Variable(0.0)
    with when(stop - first > _LEAF):
        for level in rounds(1, depth - 1):
            a, b = levels[level], levels[level + 1]
            with when((score := 1.0 * (a - first) * (stop - b) / (b - a)) > best):
                near.set(a), far.set(b), best.set(score)
    return near + 0, far + 0
