"""A polynomial in a matrix with few entries, as a dense matrix."""

from typing import Any

import numpy as np

from itolab.engine.staged import across, minimum, rounds, routine, scratch, select
from itolab.markov.matrices import Matrix, is_sparse, links_of

_STRIP = 64  # columns, whose powers stay in the cache


def polynomial(matrix: Matrix, weights: np.ndarray) -> np.ndarray:
    """``Σ weights[k] matrix^k``, by Horner's rule on one strip of columns at a time. No row may be empty."""
    size = matrix.shape[0]
    if is_sparse(matrix):
        matrix = matrix.tocsr()
        links, values = links_of(matrix), matrix.data
    else:
        rows, columns = np.divmod(np.flatnonzero(matrix != 0), size)
        links, values = [np.searchsorted(rows, np.arange(size + 1)), columns], matrix[rows, columns]
    result = np.empty((size, size))
    for first in range(0, size, _STRIP):
        _strip(*links, values, weights, result, first, min(_STRIP, size - first))
    return result


@routine
def _strip(starts: Any, targets: Any, values: Any, weights: Any, result: Any, first: Any, width: Any) -> None:
    size, terms = result.shape[0], weights.shape[0]
    sums = scratch(2, size, _STRIP)

    def add_four(i: Any, link: Any, is_first: bool) -> None:
        last = starts[i + 1] - 1
        links = [minimum(link + k, last) for k in range(4)]
        shares = [select(link + k <= last, values[own], 0.0) for k, own in enumerate(links)]
        row, rows = new[i], [old[targets[own]] for own in links]
        for j in across(width):
            first_term, *others = (share * other[j] for share, other in zip(shares, rows, strict=True))
            row[j] = sum(others, first_term if is_first else row[j] + first_term)

    for i in rounds(size):
        for j in across(width):
            sums[0, i, j] = 0.0
    for k in rounds(terms):
        old, new = sums[k & 1], sums[1 - (k & 1)]
        for i in rounds(size):
            add_four(i, starts[i], True)
            for group in rounds(1, (starts[i + 1] - starts[i] + 3) >> 2):
                add_four(i, starts[i] + 4 * group, False)
        for j in rounds(width):
            new[first + j, j] = new[first + j, j] + weights[terms - 1 - k]
    for i in rounds(size):
        for j in across(width):
            result[i, first + j] = sums[terms & 1, i, j]
