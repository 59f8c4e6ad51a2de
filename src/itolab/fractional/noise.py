"""The increments of fractional Brownian motion: their covariance, and exact draws on any grid."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from itolab.engine.normals import standard_normals
from itolab.gaussian.circulant import Circulant, embed
from itolab.gaussian.matrices import check_dense, covariance_factor
from itolab.gaussian.spacing import even_gap

Fill = Callable[[np.ndarray, int, int, int | None], None]
"""``fill(out, key, first_path, threads)``, for ``out`` of shape ``(paths, steps, noises)``."""

Correlate = Callable[[np.ndarray], np.ndarray]
"""From a row of standard normals for each path to its increments."""

_FAR = 30
_MOST_CACHED = 2**21
MOST_FACTORED = 1024


class Driver(Protocol):
    """Gaussian noises that stand in the place of an equation's Brownian motions."""

    @property
    def hurst(self) -> float: ...

    def __hash__(self) -> int: ...

    def on(self, t: np.ndarray) -> Fill:
        """Increments between these times, which start at 0. A path depends only on its number and the key."""


def beyond_one(lags: np.ndarray) -> np.ndarray:
    """The lags less 1, and 0 where that is only rounding, which a low power would make large."""
    return np.where(np.abs(lags - 1) > 1e-9, lags - 1, 0)


def autocovariance(lags: np.ndarray, hurst: Any) -> np.ndarray:
    """Of increments of unit length. Far off, a binomial series avoids the second difference's cancellation."""
    power, k = 2 * hurst, np.maximum(lags, _FAR)
    coefficients = np.cumprod([(power - j) / (j + 1) for j in range(10)])[1::2]
    values = np.asarray(k ** (power - 2) * np.polynomial.polynomial.polyval(1 / (k * k), coefficients))
    near = np.asarray(lags)[lags < _FAR]
    values[lags < _FAR] = 0.5 * ((near + 1) ** power + np.abs(beyond_one(near)) ** power) - near**power
    return values


def motion_covariance(s: np.ndarray, t: np.ndarray, hurst: Any) -> np.ndarray:
    return 0.5 * (np.abs(s) ** (2 * hurst) + np.abs(t) ** (2 * hurst) - np.abs(s - t) ** (2 * hurst))


def _increment_factor(t: np.ndarray, hurst: float) -> np.ndarray:
    """Turns standard normals into the increments between increasing times, each to its own accuracy."""
    check_dense(len(t), 6, "leave method out")
    gaps, power = np.diff(t), 2 * hurst
    later, earlier = np.tril_indices(len(gaps), -1)
    apart, short = t[later] - t[earlier + 1], np.minimum(gaps[later], gaps[earlier])

    def rise(x: np.ndarray) -> np.ndarray:  # (x + short)^power - x^power, which must not cancel
        with np.errstate(divide="ignore"):
            return -((x + short) ** power) * np.expm1(-power * np.log1p(short / x))

    matrix = np.diag(gaps**power)
    matrix[later, earlier] = (rise(apart + np.maximum(gaps[later], gaps[earlier])) - rise(apart)) / 2
    matrix[earlier, later] = matrix[later, earlier]
    return covariance_factor(matrix, t[1:])[0]


def correlator(t: np.ndarray, hurst: float, *, dense: bool = False) -> tuple[Correlate, int]:
    """For the increments between any increasing times, with the number of normals that a path takes."""
    if dense or len(t) <= MOST_FACTORED:
        factor = _increment_factor(t, hurst)
        return factor.T.__rmatmul__, factor.shape[1]
    from itolab.fractional.uneven import Recurrence, Steps

    return Recurrence(Steps(np.diff(t)), hurst).correlated, len(t) - 1


def embedding(hurst: float, length: int, scale: float) -> Circulant:
    """Of ``length`` increments with this standard deviation."""
    return (_embedding if length <= _MOST_CACHED else _embedding.__wrapped__)(hurst, length, scale)


@functools.lru_cache(maxsize=8)
def _embedding(hurst: float, length: int, scale: float) -> Circulant:
    found = embed(functools.partial(autocovariance, hurst=hurst), length)
    assert found is not None  # the smallest embedding is positive semidefinite for every exponent
    return dataclasses.replace(found, amplitudes=found.amplitudes * scale)


@dataclass(frozen=True)
class FractionalDriver:
    """Independent fractional Brownian motions."""

    hurst: float

    def on(self, t: np.ndarray) -> Fill:
        steps = len(t) - 1
        if even_gap(t):
            return functools.partial(
                _by_transform, embedding(self.hurst, steps, (t[-1] / steps) ** self.hurst)
            )
        return functools.partial(_by_factor, *correlator(t, self.hurst))


def _by_transform(
    circulant: Circulant, out: np.ndarray, key: int, first_path: int, threads: int | None
) -> None:
    for noise in range(out.shape[2]):
        circulant.draw(out[:, :, noise], key, first_path, stream=noise, threads=threads)


def _by_factor(
    correlate: Correlate, count: int, out: np.ndarray, key: int, first_path: int, threads: int | None
) -> None:
    for noise in range(out.shape[2]):
        out[:, :, noise] = correlate(standard_normals(key, first_path, len(out), count, noise))
