"""Fractional Brownian motion and its noise, as Gaussian processes."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from itolab.core.checks import one_of
from itolab.engine.normals import standard_normals
from itolab.fractional.noise import (
    MOST_FACTORED,
    Correlate,
    autocovariance,
    beyond_one,
    correlator,
    embedding,
    motion_covariance,
)
from itolab.gaussian.circulant import Circulant
from itolab.gaussian.kernel import Kernel
from itolab.gaussian.process import GaussianProcess
from itolab.gaussian.spacing import even_gap, lattice
from itolab.sde.model import checked_hurst

if TYPE_CHECKING:
    from itolab.gaussian.factor import Factorise
    from itolab.gaussian.samplers import Report, Sampler

_AT_ONCE = 2**21


class _WithHurst(Kernel):
    def __init__(self, sigma: float, hurst: float) -> None:
        self._set(sigma=sigma, hurst=hurst)

    def _check(self) -> None:
        checked_hurst(self._values["hurst"])
        super()._check()


class Fractional(_WithHurst):
    is_stationary = False

    def shared(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        return motion_covariance(s, t, self.hurst) * self.sigma**2

    def recursion(self, t: np.ndarray) -> Factorise:
        from itolab.fractional.likelihood import MotionFactor

        return functools.partial(MotionFactor, {})


class FractionalNoise(_WithHurst):
    def shared(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        return autocovariance(np.abs(s - t), self.hurst) * self.sigma**2

    def recursion(self, t: np.ndarray) -> Factorise | None:
        from itolab.fractional.likelihood import NoiseFactor

        return None if (beyond_one(np.diff(t)) < 0).any() else functools.partial(NoiseFactor, {})


class _FractionalProcess(GaussianProcess):
    @property
    def hurst(self) -> float:
        return float(self.kernel.hurst)

    def plot(self, t: ArrayLike | None = None, kind: str = "paths", **options: Any) -> Any:
        """As for any Gaussian process. ``kind="scaling"`` sets samples beside the law: see the manual."""
        if one_of(kind, "kind", ("paths", "covariance", "scaling")) != "scaling":
            return super().plot(t, kind, **options)
        from itolab.plot.fractional import plot_scaling

        return plot_scaling(self, t, **options)


class FractionalBrownianMotion(_FractionalProcess):
    """The Gaussian process from 0 whose increment over a time ``s`` has deviation ``sigma s^hurst``.

    Its increments are anticorrelated below ``hurst=0.5`` and correlated above. Draws are exact: by circulant
    embedding at times that are multiples of one gap, and by Cholesky's method at any others.

    >>> import itolab as il
    >>> il.simulate(FractionalBrownianMotion(0.25), [0, 16], paths=100_000, rng=1).std().round(1)
    array([0., 2.])
    """

    def __init__(self, hurst: float, sigma: float = 1.0, mean: Any = 0.0) -> None:
        super().__init__(Fractional(sigma, hurst), mean)

    def sampler(self, t: np.ndarray, method: str | None) -> Sampler:
        is_plain = t[0] == 0 < t[-1] and even_gap(t) > 0
        places = None if is_plain else lattice(t)
        if method in (None, "circulant") and (is_plain or places is not None):
            steps = len(t) - 1 if places is None else int(places[-1])
            scale = self.kernel.sigma * (t[-1] / steps) ** self.hurst
            return _Summed(embedding(self.hurst, steps, scale), places, self.offset(t))
        if method == "circulant":
            raise ValueError("method='circulant' needs times that are multiples of one gap; leave it out")
        if method not in (None, "dense") or not t.any():
            return super().sampler(t, method)
        times = np.union1d(t, 0.0)
        is_dense = method == "dense" or len(times) <= MOST_FACTORED
        parts = *correlator(times, self.hurst, dense=is_dense), self.kernel.sigma, t, self.offset(t)
        return _Uneven(*parts, "dense" if is_dense else "recursive")


class FractionalGaussianNoise(_FractionalProcess):
    """The stationary increments ``B(t + 1) - B(t)`` of fractional Brownian motion. Draw them at ``np.arange(n)``.

    >>> FractionalGaussianNoise(0.75).covariance(0, [0, 1, 2]).round(4)
    array([1.    , 0.4142, 0.2696])
    """

    def __init__(self, hurst: float, sigma: float = 1.0, mean: Any = 0.0) -> None:
        super().__init__(FractionalNoise(sigma, hurst), mean)

    def span(self) -> tuple[float, float]:
        return 0.0, 50.0


@dataclass(frozen=True, eq=False)
class _Uneven:
    """The increments lie between the times ``t`` and 0, from which their sums run both ways."""

    correlate: Correlate
    normals: int
    sigma: float
    t: np.ndarray
    mean: Any
    method: str
    error: float = 0.0

    def draw(self, out: np.ndarray, key: int, first_path: int, threads: int | None, report: Report) -> None:
        before, after = np.searchsorted(self.t, 0), np.searchsorted(self.t, 0, "right")
        for first in range(0, len(out), block := min(max(_AT_ONCE // len(self.t), 8), 256)):
            part = out[first : first + block, :, 0]
            steps = self.correlate(standard_normals(key, first_path + first, len(part), self.normals))
            part[:, :before] = -steps[:, :before][:, ::-1].cumsum(axis=1)[:, ::-1]
            part[:, before:after], part[:, after:] = 0, steps[:, before:].cumsum(axis=1)
            part[:] = self.sigma * part + self.mean
            if report:
                report(first / len(out))


@dataclass(frozen=True, eq=False)
class _Summed:
    """``places`` picks among the running sums, of which the first is zero; None takes them all."""

    increments: Circulant
    places: np.ndarray | None
    mean: Any
    method: str = "circulant"
    error: float = 0.0

    def draw(self, out: np.ndarray, key: int, first_path: int, threads: int | None, report: Report) -> None:
        length = self.increments.length
        block = len(out) if self.places is None else max(2, _AT_ONCE // length)
        for first in range(0, len(out), block):
            part = out[first : first + block, :, 0]
            sums = part if self.places is None else np.empty((len(part), length + 1))
            sums[:, 0] = 0
            self.increments.draw(
                sums[:, 1:],
                key,
                first_path + first,
                cumulative=True,
                threads=threads,
                report=report if sums is part else None,
            )
            if self.places is not None:
                part[:] = sums[:, self.places]
                if report:
                    report(first / len(out))
        if np.any(self.mean):
            out[:, :, 0] += self.mean
