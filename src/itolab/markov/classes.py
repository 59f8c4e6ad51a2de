"""Which states lead to which: communicating classes, closed classes and periods."""

import itertools
import math
from typing import Any

import numpy as np

from itolab.markov.matrices import Matrix, block, is_sparse


def steps_from(links: Matrix, sources: np.ndarray, barred: np.ndarray | None = None) -> np.ndarray:
    """The fewest moves from the masked states to each state, or -1 where no path leads. None enters the barred."""
    steps = sources.astype(np.int64) - 1
    if barred is None:
        return _counted(links, steps)
    barred = barred & ~sources
    steps[barred] = 1
    _counted(links, steps)[barred] = -1
    return steps


def _counted(links: Matrix, steps: np.ndarray) -> np.ndarray:
    if is_sparse(links):
        from itolab.markov.searches import count_steps

        return count_steps(links.tocsr(), steps)
    frontier, count = (steps == 0).nonzero()[0], 0
    while len(frontier) and (unseen := steps < 0).any():
        frontier, count = (links[frontier].any(axis=0) & unseen).nonzero()[0], count + 1
        steps[frontier] = count
    return steps


def _is_plainly_irreducible(matrix: Matrix) -> bool:
    if is_sparse(matrix):
        from itolab.markov.searches import sweeps_connect

        return sweeps_connect(matrix.tocsr())
    # Most dense matrices pass this test within a few rows, with no list of their entries.
    first = np.arange(len(matrix)) == 0
    return all(steps_from(links, first).min() >= 0 for links in (matrix, matrix.T))


def communicating(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each state's class, numbered in order of first appearance, and which classes cannot be left."""
    if _is_plainly_irreducible(matrix):
        return np.zeros(matrix.shape[0], np.int64), np.ones(1, bool)
    from scipy.sparse import csgraph, csr_array

    links = matrix if is_sparse(matrix) else csr_array(matrix != 0)
    count, found = csgraph.connected_components(links, connection="strong")
    firsts = _first_members(found, count)
    is_first = np.zeros(len(found), bool)
    is_first[firsts] = True
    member = (is_first.cumsum() - 1)[firsts][found]
    origin = np.repeat(member, np.diff(links.indptr))
    is_closed = np.ones(count, bool)
    is_closed[origin[origin != member[links.indices]]] = False
    return member, is_closed


def _first_members(member: np.ndarray, count: int) -> np.ndarray:
    firsts = np.full(count, len(member))
    np.minimum.at(firsts, member, np.arange(len(member)))
    return firsts


def members(member: np.ndarray, chosen: np.ndarray, labels: np.ndarray | None = None) -> list[Any]:
    """The states of each class in a mask of classes: arrays of positions, or else lists of their labels."""
    if len(chosen) == 1:
        return [np.arange(len(member)) if labels is None else labels.tolist()] if chosen[0] else []
    inside = np.flatnonzero(chosen[member])
    inside = inside[np.argsort(member[inside], kind="stable")]
    states = inside if labels is None else labels[inside].tolist()
    ends = np.bincount(member)[chosen].cumsum().tolist()
    return [states[first:end] for first, end in itertools.pairwise([0, *ends])]


def period_of(matrix: Matrix, member: np.ndarray, chosen: np.ndarray) -> int:
    """The least common multiple of the periods of some classes, none of which leads to another.

    A period is the greatest common divisor of the lengths of the class's cycles, and 0 if it has none.
    """
    chosen = chosen.copy()
    chosen[member[matrix.diagonal() != 0]] = False
    if not chosen.any():
        return 1
    inside = np.flatnonzero(chosen[member])
    links, member = matrix if len(inside) == len(member) else block(matrix, inside, inside), member[inside]
    roots = np.zeros(len(inside), bool)
    roots[_first_members(member, len(chosen))[chosen]] = True
    depth, (rows, columns) = steps_from(links, roots), links.nonzero()
    lags = depth[rows] + 1 - depth[columns]
    if chosen.sum() == 1:
        return int(np.gcd.reduce(np.flatnonzero(np.bincount(lags))))
    periods = np.zeros(len(chosen), np.int64)
    np.gcd.at(periods, member[rows], lags)
    return math.lcm(*np.unique(periods[chosen]).tolist())
