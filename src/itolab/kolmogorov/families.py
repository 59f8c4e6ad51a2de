"""Laws in closed form, beyond the normal. Parameters may be arrays that broadcast, as a likelihood needs."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.laws import Distribution, Normal

_MOST_ATOMS = 10**5
_MOST_DIRECT = 2**14


@dataclass(frozen=True, eq=False)
class Product(Distribution):
    """Independent components, or blocks of them."""

    laws: Sequence[Distribution]

    @functools.cached_property
    def _owners(self) -> list[tuple[Distribution, int]]:
        return [(law, k) for law in self.laws for k in range(math.prod(law.shape))]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self._owners),)

    def _each(self, method: str, x: np.ndarray) -> np.ndarray:
        blocks = np.split(x, np.cumsum([math.prod(law.shape) for law in self.laws])[:-1], axis=-1)
        pairs = zip(self.laws, blocks, strict=True)
        values = [getattr(law, method)(block if law.shape else block[..., 0]) for law, block in pairs]
        return np.concatenate([np.reshape(value, (*x.shape[:-1], -1)) for value in values], axis=-1)

    def logpdf(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.where(np.isnan(total := self._each("logpdf", x).sum(axis=-1)), -math.inf, total)

    def score(self, x: np.ndarray) -> np.ndarray:
        return self._each("score", x)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self._each("cdf", x).prod(axis=-1)

    def mean(self) -> np.ndarray:
        return np.hstack([law.mean() for law in self.laws])

    def cov(self) -> np.ndarray:
        from scipy.linalg import block_diag

        return block_diag(*[law.cov() for law in self.laws])

    def marginal(self, component: int) -> Distribution:
        law, within = self._owners[component]
        return law.marginal(within)

    def sample(self, count: int, generator: np.random.Generator) -> np.ndarray:
        return np.column_stack([law.sample(count, generator) for law in self.laws])


@dataclass(frozen=True, eq=False)
class Foreign(Distribution):
    """A scalar SciPy distribution, of the classic or the new kind."""

    law: Any

    def pdf(self, x: np.ndarray) -> np.ndarray:
        return np.zeros_like(x) if len(self.atoms()[0]) else self.law.pdf(x)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self.law.cdf(x)

    def quantile(self, q: np.ndarray) -> np.ndarray:
        return (self.law.ppf if hasattr(self.law, "ppf") else self.law.icdf)(q)

    def mean(self) -> float:
        return float(self.law.mean())

    def cov(self) -> float:
        return float(self.law.var() if hasattr(self.law, "var") else self.law.variance())

    @functools.cached_property
    def _atoms(self) -> tuple[np.ndarray, np.ndarray]:
        if not (hasattr(self.law, "pmf") and self.law.pmf(self.quantile(np.array(0.5))) > 0):
            return super().atoms()
        even = np.linspace(1e-13, 1 - 1e-13, 2 + _MOST_ATOMS // 100)
        first, last = self.quantile(even[[0, -1]])
        points = np.union1d(self.quantile(even), np.arange(first, last)[:_MOST_ATOMS])
        return points, np.diff(self.cdf(points), prepend=0)

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        return self._atoms


@dataclass(frozen=True, eq=False)
class PoissonMixture(Distribution):
    """A normal number plus a Poisson ``count`` of normal jumps: Merton's law of a log return."""

    base: Normal
    count: Any
    jump: Normal

    @functools.cached_property
    def _terms(self) -> tuple[np.ndarray, Normal]:
        """Along a last axis."""
        from scipy.special import gammaln, xlogy

        count = np.asarray(self.count, float)[..., None]
        least, most = count.min(), count.max()
        k = np.arange(max(0, int(least - 10 * math.sqrt(least))), int(most + 10 * math.sqrt(most)) + 30)

        def summed(base: Any, jump: Any) -> np.ndarray:
            return np.asarray(base)[..., None] + k * np.asarray(jump)[..., None]

        parts = Normal(
            summed(self.base.centre, self.jump.centre), summed(self.base.variance, self.jump.variance)
        )
        return xlogy(k, count) - count - gammaln(k + 1), parts

    def _logs(self, x: np.ndarray) -> np.ndarray:
        weights, parts = self._terms
        return weights + np.where(parts.variance > 0, parts.logpdf(x[..., None]), -math.inf)

    def logpdf(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self._logs(x), axis=-1)

    def score(self, x: np.ndarray) -> np.ndarray:
        shares = np.exp(self._logs(x) - self.logpdf(x)[..., None])
        return (shares * self._terms[1].score(x[..., None])).sum(axis=-1)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return np.minimum((np.exp(self._terms[0]) * self._terms[1].cdf(x[..., None])).sum(axis=-1), 1)

    def mean(self) -> Any:
        return self.base.centre + self.count * self.jump.centre

    def cov(self) -> Any:
        return self.base.variance + self.count * (self.jump.variance + self.jump.centre**2)

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        weights, parts = self._terms
        return parts.centre[parts.variance == 0], np.exp(weights[parts.variance == 0])

    def sample(self, count: int, generator: np.random.Generator) -> np.ndarray:
        jumps = generator.poisson(self.count, count)
        spread = np.sqrt(self.base.variance + jumps * self.jump.variance)
        return self.base.centre + jumps * self.jump.centre + spread * generator.standard_normal(count)

    def cumulant(self, power: int) -> Any:
        """The logarithm of ``E exp(power X)``."""
        base, jump = (power * law.centre + 0.5 * power**2 * law.variance for law in (self.base, self.jump))
        return base + self.count * np.expm1(jump)


@dataclass(frozen=True, eq=False)
class Exponentiated(Distribution):
    """``factor exp(Y)``, where Y is normal, of a number or a vector, or is a `PoissonMixture`."""

    factor: Any
    exponent: Distribution

    @property
    def shape(self) -> tuple[int, ...]:
        return self.exponent.shape

    def _logs(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(x / self.factor, 0))

    def logpdf(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            sizes = np.log(np.abs(x))
            value = self.exponent.logpdf(self._logs(x)) - (sizes.sum(axis=-1) if self.shape else sizes)
        return np.where(np.isnan(value), -math.inf, value)

    def score(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return (self.exponent.score(self._logs(x)) - 1) / x

    def cdf(self, x: np.ndarray) -> np.ndarray:
        if self.shape and np.any(self.factor < 0):
            raise ValueError("the joint cdf of a geometric model needs a positive start; use marginal()")
        below = self.exponent.cdf(self._logs(x))
        return below if self.shape else np.where(self.factor > 0, below, 1 - below)

    def quantile(self, q: np.ndarray) -> np.ndarray:
        return self.factor * np.exp(self.exponent.quantile(q if self.factor > 0 else 1 - q))

    def mean(self) -> Any:
        with np.errstate(over="ignore"):
            if isinstance(self.exponent, PoissonMixture):
                return self.factor * np.exp(self.exponent.cumulant(1))
            variance = np.diagonal(self.exponent.cov()) if self.shape else self.exponent.cov()
            return self.factor * np.exp(self.exponent.mean() + 0.5 * variance)

    def cov(self) -> Any:
        law, mean = self.exponent, self.mean()
        excess = law.cumulant(2) - 2 * law.cumulant(1) if isinstance(law, PoissonMixture) else law.cov()
        with np.errstate(over="ignore"):
            return (np.outer(mean, mean) if self.shape else mean * mean) * np.expm1(excess)

    def marginal(self, component: int) -> Distribution:
        return (
            Exponentiated(self.factor[component], self.exponent.marginal(component)) if self.shape else self
        )

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        points, chances = self.exponent.atoms()
        return self.factor * np.exp(points), chances

    def sample(self, count: int, generator: np.random.Generator) -> np.ndarray:
        return self.factor * np.exp(self.exponent.sample(count, generator))


def log_scaled_bessel(order: Any, z: Any) -> np.ndarray:
    """``log I(z) - z``, for any order above -1 and any positive z, with no overflow or underflow."""
    from scipy.special import gammaln, ive

    if np.size(z) > _MOST_DIRECT and not np.ndim(order) and np.isfinite(u := np.log(z)).all():
        from itolab.kolmogorov.panels import Panels

        # It is smooth in log z, so a table of it holds to rounding.
        panels = Panels(np.arange(math.floor(2 * u.min()), math.floor(2 * u.max()) + 2) / 2)
        if panels.points.size <= _MOST_DIRECT:
            return panels.at(log_scaled_bessel(order, np.exp(panels.points)), u)
    with np.errstate(all="ignore"):
        direct = np.log(ive(order, z))
        if np.all(direct > -650):
            return direct
        series = order * np.log(z / 2) - gammaln(order + 1) + np.log1p(z * z / (4 * order + 4)) - z
        # Debye's expansion, which holds where the order or the argument is large.
        root = np.hypot(order, z)
        p = (order / root) ** 2
        terms = (3 - 5 * p) / (24 * root) + (81 - 462 * p + 385 * p * p) / (1152 * root**2)
        debye = order**2 / (root + z) - order * np.arcsinh(order / z) - 0.5 * np.log(2 * math.pi * root)
        return np.where(direct > -650, direct, np.where(z < 1e-2, series, debye + np.log1p(terms)))


@dataclass(frozen=True, eq=False)
class ChiSquare(Distribution):
    """``scale`` times a noncentral chi-square: the law of a square-root process."""

    scale: Any
    freedom: Any
    noncentrality: Any

    def logpdf(self, x: np.ndarray) -> np.ndarray:
        from scipy.special import gammaln, xlogy

        y, order, centre = x / self.scale, self.freedom / 2 - 1, self.noncentrality
        with np.errstate(all="ignore"):
            root, offset = np.sqrt(y), np.sqrt(centre)
            is_plain = ((z := root * offset) > 1e-100) & (z < math.inf)
            value = order * np.log(root / offset) - 0.5 * (root - offset) ** 2 - np.log(2 * self.scale)
            value = value + log_scaled_bessel(order, np.where(is_plain, z, 1))
            if is_plain.all():
                return value
            central = xlogy(order, y / 2) - 0.5 * (y + centre) - gammaln(order + 1) - np.log(2 * self.scale)
        return np.where((y >= 0) & (y < math.inf), np.where(is_plain, value, central), -math.inf)

    def score(self, x: np.ndarray) -> np.ndarray:
        order = self.freedom / 2 - 1
        with np.errstate(all="ignore"):
            z = np.sqrt(self.noncentrality * x / self.scale)
            ratio = np.where(z > 0, np.exp(log_scaled_bessel(order + 1, z) - log_scaled_bessel(order, z)), 0)
            return (order + 0.5 * z * ratio) / x - 0.5 / self.scale

    def cdf(self, x: np.ndarray) -> np.ndarray:
        from scipy.special import chndtr

        y = np.maximum(x / self.scale, 0)
        is_far = y > self.freedom + self.noncentrality + 50 * (np.sqrt(self.cov()) / self.scale + 2)
        return np.where(is_far, 1.0, chndtr(np.where(is_far, 0, y), self.freedom, self.noncentrality))

    def mean(self) -> Any:
        return self.scale * (self.freedom + self.noncentrality)

    def cov(self) -> Any:
        return self.scale**2 * (2 * self.freedom + 4 * self.noncentrality)

    def sample(self, count: int, generator: np.random.Generator) -> np.ndarray:
        return self.scale * generator.noncentral_chisquare(self.freedom, self.noncentrality, count)


def square_root_transition(x0: Any, dt: Any, offset: Any, slope: Any, variance: Any) -> ChiSquare:
    """The law after ``dt`` of ``dX = (offset + slope X) dt + √(variance X) dW``."""
    from scipy.special import exprel

    scale = 0.25 * variance * dt * exprel(slope * dt)
    return ChiSquare(scale, 4 * offset / variance, x0 * np.exp(slope * dt) / scale)
