"""Which states lead to which: communicating classes, closed classes and periods."""

import numpy as np

from itolab.markov.matrices import Matrix, block, is_sparse


def steps_from(links: Matrix, sources: np.ndarray) -> np.ndarray:
    """The fewest moves from the masked states to each state, or -1 where no path leads."""
    if is_sparse(links):
        from scipy.sparse import csgraph

        if not sources.any():
            return np.full(len(sources), -1)
        found = csgraph.dijkstra(links, indices=np.flatnonzero(sources), unweighted=True, min_only=True)
        return np.where(np.isfinite(found), found, -1).astype(np.int64)
    steps, frontier, count = np.where(sources, 0, -1), np.flatnonzero(sources), 0
    while len(frontier) and (unseen := steps < 0).any():
        frontier, count = np.flatnonzero(links[frontier].any(axis=0) & unseen), count + 1
        steps[frontier] = count
    return steps


def communicating(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each state's class, numbered in order of first appearance, and which classes cannot be left."""
    first = np.arange(matrix.shape[0]) == 0
    # Most dense matrices pass this test within a few rows, with no list of their entries.
    if not is_sparse(matrix) and all(steps_from(m, first).min() >= 0 for m in (matrix, matrix.T)):
        return np.zeros(len(first), np.int64), np.ones(1, bool)
    from scipy.sparse import csgraph, csr_array

    links = matrix if is_sparse(matrix) else csr_array(matrix != 0)
    count, found = csgraph.connected_components(links, connection="strong")
    if count == 1:
        return np.zeros(len(first), np.int64), np.ones(1, bool)
    member = np.argsort(np.argsort(np.unique(found, return_index=True)[1]))[found]
    origin = np.repeat(member, np.diff(links.indptr))
    is_closed = np.ones(count, bool)
    is_closed[origin[origin != member[links.indices]]] = False
    return member, is_closed


def members(member: np.ndarray, chosen: np.ndarray) -> list[np.ndarray]:
    """The positions of the states of each class in a mask of classes."""
    inside = np.flatnonzero(chosen[member])
    inside = inside[np.argsort(member[inside], kind="stable")]
    return np.split(inside, np.flatnonzero(np.diff(member[inside])) + 1)


def period_of(matrix: Matrix, inside: np.ndarray) -> int:
    """The greatest common divisor of the lengths of a class's cycles; 0 if it has none."""
    if matrix.diagonal()[inside].any():
        return 1
    links = block(matrix, inside, inside)
    depth = steps_from(links, np.arange(len(inside)) == 0)
    rows, columns = links.nonzero()
    return int(np.gcd.reduce(depth[rows] + 1 - depth[columns]))
