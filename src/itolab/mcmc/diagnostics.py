"""R-hat, effective sample size and autocorrelation (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021).

Draws have the shape (chains, draws, ...), and each result has the shape that follows those two axes.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from itolab.core import path_statistics
from itolab.core.autocorrelation import along_draws, autocovariance, halves, plain_ess
from itolab.core.checks import one_of, positive_integer, real_array
from itolab.engine.ordered import in_order
from itolab.engine.threads import available_threads

_FEWEST_DRAWS = 4
_NUMBERS_AT_ONCE, _MOST_THREADS = 2**16, 8


def _in_parts(function: Callable[[np.ndarray], np.ndarray], draws: np.ndarray) -> np.ndarray:
    """Apply a function of (chains, draws, components) to a few components at a time, on threads."""
    flat = draws.reshape(*draws.shape[:2], -1)
    width = max(1, _NUMBERS_AT_ONCE // flat[..., 0].size)
    parts = [flat[..., first : first + width] for first in range(0, flat.shape[2], width)]
    threads = min(len(parts), available_threads(), _MOST_THREADS)
    return np.concatenate(
        [*in_order(lambda part, _: function(along_draws(part)), parts, threads, lambda _: None)]
    )


def _by_component(function: Callable[[np.ndarray], np.ndarray], x: ArrayLike) -> Any:
    draws = real_array(x, "x")
    draws = draws[None] if draws.ndim == 1 else draws
    if draws.ndim < 2:
        raise ValueError(
            "x must have the shape (chains, draws) or (chains, draws, ...), but it is one number"
        )
    if draws.shape[1] < _FEWEST_DRAWS:
        return np.full(draws.shape[2:], math.nan)[()]
    return _in_parts(function, draws).reshape(draws.shape[2:])[()]


@functools.lru_cache(maxsize=2)
def _scores(count: int) -> np.ndarray:
    """The normal score of each rank from 1 to ``count``, in steps of a half."""
    from scipy.special import ndtri

    return ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))


def _normal_scores(x: np.ndarray, *, and_folded: bool = False) -> np.ndarray:
    """Along a new first axis: those of the draws, and if asked those of their distances from the median."""
    columns = np.ascontiguousarray(x.reshape(-1, x.shape[2]).T)
    count, result = columns.shape[1], np.empty((1 + and_folded, *columns.shape))
    for k, column in enumerate(columns):
        order = column.argsort()
        ordered = column.take(order)
        result[0, k, order] = _sorted_scores(ordered)
        if and_folded:
            # The distances lie in two sorted runs, which a stable sort only has to merge.
            half, median = count // 2, (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
            distances = np.concatenate([median - ordered[:half][::-1], ordered[half:] - median])
            merged = distances.argsort(kind="stable")
            order[:half] = order[:half][::-1]
            result[1, k, order.take(merged)] = _sorted_scores(distances.take(merged))
    return result.mT.reshape(-1, *x.shape)


def _sorted_scores(ordered: np.ndarray) -> np.ndarray:
    """Tied draws, which every rejection makes, share their mean rank."""
    edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    scores = _scores(len(ordered))
    return (
        scores[::2]
        if len(edges) > len(ordered)
        else scores[edges[:-1] + edges[1:] - 1].repeat(np.diff(edges))
    )


def plain_rhat(x: np.ndarray) -> np.ndarray:
    count = x.shape[1]
    with np.errstate(all="ignore"):
        ratio = x.mean(axis=1).var(axis=0, ddof=1) / x.var(axis=1, ddof=1).mean(axis=0)
    return np.sqrt(ratio + (count - 1) / count)


def _rank_rhat(x: np.ndarray) -> np.ndarray:
    return np.fmax(*map(plain_rhat, _normal_scores(halves(x), and_folded=True)))


def quantile(x: np.ndarray, q: ArrayLike) -> np.ndarray:
    """Of all the chains together."""
    return path_statistics.quantile(x.reshape(-1, 1, x.shape[2]), q)[..., 0, :]


def _tail_ess(x: np.ndarray) -> np.ndarray:
    low, high = (plain_ess(halves(x <= edge).astype(float)) for edge in quantile(x, [0.05, 0.95]))
    return np.fmin(low, high)


_KINDS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "bulk": lambda x: plain_ess(_normal_scores(halves(x))[0]),
    "tail": _tail_ess,
    "mean": lambda x: plain_ess(halves(x)),
}


def rhat(x: ArrayLike) -> Any:
    """Rank-normalised split R-hat, of draws shaped (chains, draws, ...). Above 1.01, the chains disagree.

    >>> x = np.random.default_rng(0).normal(size=(4, 1000))
    >>> bool(rhat(x) < 1.01), bool(rhat(x + [[0], [0], [0], [1]]) > 1.05)
    (True, True)
    """
    return _by_component(_rank_rhat, x)


def ess(x: ArrayLike, kind: str = "bulk") -> Any:
    """How many independent draws these are worth: for the "bulk", the 5% "tail" on each side, or the "mean"."""
    return _by_component(_KINDS[one_of(kind, "kind", _KINDS)], x)


def standard_error(x: ArrayLike) -> Any:
    """The Monte Carlo error of the mean of all the draws."""
    return _by_component(lambda x: x.std(axis=(0, 1), ddof=1) / np.sqrt(_KINDS["mean"](x)), x)


def autocorrelation(x: ArrayLike, lags: int | None = None) -> np.ndarray:
    """Within the chains, at lags 0 to ``lags``, along the first axis of the result."""
    draws = np.atleast_2d(real_array(x, "x"))
    count = None if lags is None else positive_integer(lags, "lags") + 1 if lags else 1
    covariance = _in_parts(lambda part: autocovariance(part, count), draws)
    with np.errstate(all="ignore"):
        return (covariance / covariance[:, :1]).T.reshape(-1, *draws.shape[2:])
