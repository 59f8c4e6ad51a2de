"""How far two samples are from each other. Compare with the distance between two halves of the data."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from itolab.core.checks import positive_integer, positive_number, real_array
from itolab.engine.frameworks import framework_of, library_of
from itolab.engine.ordered import in_order
from itolab.engine.staged import across, exp, maximum, minimum, rounds, routine, scratch
from itolab.engine.threads import available_threads

_BLOCK, _IN_CACHE = 1024, 2**16
_STRIP, _TILE = 128, 256


def _summed(term: Callable[[Any, Any], float], items: Sequence[Any]) -> float:
    """On threads, in an order that does not depend on them."""
    return sum(in_order(term, items, min(available_threads(), -(-len(items) // 4)), lambda _: None))


def _rows(x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    a, b = (
        real_array(framework_of(value).known(value) if library_of(value) else value, name)
        for value, name in ((x, "x"), (y, "y"))
    )
    if not (a.ndim and b.ndim) or a.shape[1:] != b.shape[1:]:
        raise ValueError(f"x and y must be samples of one shape, (n, ...), got {a.shape} and {b.shape}")
    return a.reshape(len(a), -1), b.reshape(len(b), -1)


def sliced_wasserstein(x: Any, y: Any, *, directions: int = 256, rng: Any = 0) -> float:
    """The root mean square, over random directions, of the 2-Wasserstein distance between the projections.

    >>> sliced_wasserstein([0, 1], [3, 4])
    3.0
    """
    a, b = _rows(x, y)
    axes = np.random.default_rng(rng).standard_normal(
        (positive_integer(directions, "directions"), a.shape[1])
    )
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    # Both quantile functions are constant between these levels.
    levels = np.union1d(np.arange(len(a) + 1) / len(a), np.arange(len(b) + 1) / len(b))
    middles, widths = (levels[1:] + levels[:-1]) / 2, np.diff(levels)
    i, j = (np.minimum((middles * len(s)).astype(int), len(s) - 1) for s in (a, b))
    count, columns = max(1, a.shape[1] // 4, _IN_CACHE // len(levels)), (a.T.copy(), b.T.copy())
    # For few components, BLAS's own threads would only get in the way of these.
    product: Any = np.matmul if a.shape[1] > 16 else functools.partial(np.einsum, "ij,jk")

    def total(first: int, _: Any) -> float:
        p, q = (np.sort(product(axes[first : first + count], s)) for s in columns)
        gaps = p - q if len(a) == len(b) else p.take(i, axis=1) - q.take(j, axis=1)
        return float(np.einsum("ij,ij,j", gaps, gaps, widths))

    return math.sqrt(_summed(total, range(0, len(axes), count)) / len(axes))


def mmd(x: Any, y: Any, *, bandwidth: float | None = None) -> float:
    """The maximum mean discrepancy between the two samples, with the kernel ``exp(-r²/(2 bandwidth²))``.

    By default it averages three kernels, of 1, 1/3 and 1/9 times the median distance within ``y``.
    """
    a, b = _rows(x, y)
    if bandwidth is None:
        from scipy.spatial.distance import pdist

        distances = pdist(b[:: -(-len(b) // _BLOCK)])
        if not distances.any():
            raise ValueError("y has no spread from which to take a bandwidth; give bandwidth=")
        widths = np.median(distances[distances > 0]) / np.array([1, 3, 9])
    else:
        widths = np.array([positive_number(bandwidth, "bandwidth")])

    # With signed weights, the square is one sum over all pairs, and those below the diagonal mirror those above.
    columns, weights = np.concatenate([a, b]).T.copy(), np.repeat([1 / len(a), -1 / len(b)], [len(a), len(b)])
    rates, count = -0.5 / widths**2, len(weights)

    def strip(first: int, _: Any) -> float:
        sums = np.zeros(_TILE)
        _add_pairs(columns, weights, rates, first, min(first + _STRIP, count), sums)
        return float(sums.sum())

    own = 1 / len(a) + 1 / len(b)
    return math.sqrt(max(own + 2 * _summed(strip, range(0, count, _STRIP)) / len(rates), 0))


@routine
def _add_pairs(columns: Any, weights: Any, rates: Any, first: Any, end: Any, sums: Any) -> None:
    """Add the weighted kernels between each of these points and every later one, a tile at a time."""
    (size, count), squares = columns.shape, scratch(sums.shape[0])
    for tile in rounds((count - first + (_TILE - 1)) >> _TILE.bit_length() - 1):
        edge = first + tile * _TILE
        for i in rounds(first, end):
            start = maximum(edge, i + 1)
            length = maximum(minimum(edge + _TILE, count) - start, 0)
            for j in across(length):
                squares[j] = 0.0
            for k in rounds(size):
                own = columns[k, i]
                for j in across(length):
                    gap = columns[k, j + start] - own
                    squares[j] += gap * gap
            for n in rounds(rates.shape[0]):
                rate, weight = rates[n], weights[i]
                for j in across(length):
                    sums[j] += weight * weights[j + start] * exp(maximum(squares[j] * rate, -100.0))
