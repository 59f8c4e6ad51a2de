"""How far two samples are from each other. Compare with the distance between two halves of the data."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from itolab.core.checks import positive_integer, positive_number, real_array
from itolab.engine.frameworks import framework_of, library_of
from itolab.engine.ordered import in_order
from itolab.engine.threads import available_threads

_BLOCK, _IN_CACHE = 1024, 2**16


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
    from scipy.spatial.distance import cdist, pdist

    a, b = _rows(x, y)
    if bandwidth is None:
        distances = pdist(b[:: -(-len(b) // _BLOCK)])
        if not distances.any():
            raise ValueError("y has no spread from which to take a bandwidth; give bandwidth=")
        widths = np.median(distances[distances > 0]) / np.array([1, 3, 9])
    else:
        widths = np.array([positive_number(bandwidth, "bandwidth")])

    # With signed weights, the square is one sum over all pairs, and those below the diagonal mirror those above.
    points, weights = np.concatenate([a, b]), np.repeat([1 / len(a), -1 / len(b)], [len(a), len(b)])
    side = math.isqrt(_IN_CACHE)

    def strip(first: int, _: Any) -> float:
        rows, total = slice(first, first + side), 0.0
        for start in range(first, len(points), side):
            columns = slice(start, start + side)
            squares = cdist(points[rows], points[columns], "sqeuclidean")
            for width in widths:
                kernel = np.maximum(squares * (-0.5 / width**2), -100)
                total += (1 + (start > first)) * (
                    weights[rows] @ np.exp(kernel, out=kernel) @ weights[columns]
                )
        return total

    return math.sqrt(max(_summed(strip, range(0, len(points), side)), 0) / len(widths))
