"""How data turn into noise: ``x(t) = alpha(t) data + sigma(t) noise``, from data at 0 to noise at 1."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.checks import one_of, positive_number
from itolab.engine.frameworks import Array, namespace
from itolab.sde.model import SDE
from itolab.sde.recipe import Finite

KINDS = ("score", "noise", "denoiser", "velocity")
LEAST_RATIO, MOST_RATIO = 1e-3, 1e3
_SLACK = 1e-4
"""How far rounding, or a scheme's difference in time, may take t beyond 0 to 1."""


def check_times(t: np.ndarray) -> None:
    if not (abs(t - 0.5) <= 0.5 + _SLACK).all():
        worst = t.flat[abs(t - 0.5).argmax()]
        raise ValueError(f"t must lie between 0 (data) and 1 (noise), got {worst:g}")


def held(t: Array, first: float, last: float) -> Array:
    """Kept from the singular ends; NaN outside 0 to 1, for where no error can be raised."""
    xp = namespace(t)
    return xp.where(abs(t - 0.5) <= 0.5 + _SLACK, xp.clip(t, first, last), math.nan)


class Schedule(Finite, ABC):
    """Its methods take numbers, or arrays of NumPy, JAX or PyTorch. A new schedule gives the first four."""

    @abstractmethod
    def alpha(self, t: Array) -> Array:
        """The weight of the data."""

    @abstractmethod
    def sigma(self, t: Array) -> Array:
        """The weight of the noise."""

    @abstractmethod
    def rates(self, t: Array) -> tuple[Array, Array]:
        """The derivatives of ``alpha`` and of ``sigma²/2``, which are finite even where sigma's is not."""

    @abstractmethod
    def time_of(self, ratio: Array) -> Array:
        """When ``sigma/alpha`` has this value."""

    @property
    def t_min(self) -> float:
        """The earliest time that losses and samplers use: the noise is a thousandth of the data."""
        return float(self.time_of(LEAST_RATIO))

    @property
    def t_max(self) -> float:
        """The latest: 1, or just before it if ``alpha`` vanishes there."""
        return 1.0 if self.alpha(1.0) > 1e-9 else float(self.time_of(MOST_RATIO))

    @property
    def horizon(self) -> float:  # type: ignore[override]
        return math.inf if self.t_max == 1 else 1.0

    def _held(self, t: Array) -> Array:
        """The SDE's coefficients have a pole where ``alpha`` vanishes, so they stay as they are at `t_max`."""
        return t if self.t_max == 1 else held(t, 0.0, self.t_max)

    def drift(self, t: Array, x: Array) -> Array:
        t = self._held(t)
        return self.rates(t)[0] / self.alpha(t) * x

    def diffusion(self, t: Array, x: Array = None) -> Array:
        t = self._held(t)
        shrinking, spreading = self.rates(t)
        return namespace(t).sqrt(2 * (spreading - self.sigma(t) ** 2 * shrinking / self.alpha(t)))

    @property
    def sde(self) -> SDE:
        """The linear SDE that takes data at time 0 through these marginals, in any dimension."""
        return SDE(self.drift, self.diffusion, name=repr(self))

    def noised(self, t: Array, data: Array, noise: Array) -> Array:
        return self.alpha(t) * data + self.sigma(t) * noise

    def velocity(self, t: Array, data: Array, noise: Array) -> Array:
        """Of the path from these data to this noise."""
        shrinking, spreading = self.rates(t)
        return shrinking * data + spreading / self.sigma(t) * noise

    def ends(self, value: Array, t: Array, x: Array, kind: str) -> tuple[Array, Array]:
        """The expected data and noise behind ``x``, from a value of one of the four kinds."""
        alpha, sigma = self.alpha(t), self.sigma(t)
        if one_of(kind, "the kind of value", KINDS) == "denoiser":
            return value, (x - alpha * value) / sigma
        if kind == "velocity":
            shrinking, spreading = self.rates(t)
            determinant = alpha * spreading - sigma**2 * shrinking
            data = (spreading * x - sigma**2 * value) / determinant
            return data, sigma * (alpha * value - shrinking * x) / determinant
        noise = value if kind == "noise" else -sigma * value
        return (x - sigma * noise) / alpha, noise

    def convert(self, value: Array, t: Array, x: Array, source: str, target: str) -> Array:
        """Between ``"score"``, ``"noise"``, ``"denoiser"`` and ``"velocity"``, exactly, at ``(t, x)``.

        >>> LinearPath().convert(-2.0, 0.5, 1.0, "score", "noise")
        1.0
        """
        if one_of(target, "target", KINDS) == one_of(source, "source", KINDS):
            return value
        data, noise = self.ends(value, t, x, source)
        if target == "velocity":
            return self.velocity(t, data, noise)
        return data if target == "denoiser" else noise if target == "noise" else -noise / self.sigma(t)


def checked_schedule(schedule: Any) -> Schedule:
    if not isinstance(schedule, Schedule):
        raise TypeError(
            f"schedule must be one such as il.generative.VariancePreserving() or LinearPath(), got {schedule!r:.60}"
        )
    return schedule


def _check_rising(schedule: Schedule, low: str, high: str, *, strictly: bool) -> None:
    least, most = (positive_number(getattr(schedule, name), name) for name in (low, high))
    if most < least or (strictly and most == least):
        raise ValueError(f"{high} must be above {low}, got {most:g} and {least:g}")


@dataclass(frozen=True)
class _LinearRate(Schedule):
    beta_min: float = 0.1
    beta_max: float = 20.0

    def __post_init__(self) -> None:
        _check_rising(self, "beta_min", "beta_max", strictly=False)

    @property
    def t_max(self) -> float:
        return 1.0

    def _beta(self, t: Array) -> Array:
        return self.beta_min + (self.beta_max - self.beta_min) * t

    def _integral(self, t: Array) -> Array:
        return 0.5 * t * (self.beta_min + self._beta(t))

    def _time_of_integral(self, total: Array) -> Array:
        root = namespace(total).sqrt(self.beta_min**2 + 2 * (self.beta_max - self.beta_min) * total)
        return 2 * total / (self.beta_min + root)

    def alpha(self, t: Array) -> Array:
        return namespace(t).exp(-0.5 * self._integral(t))

    def drift(self, t: Array, x: Array) -> Array:
        return -0.5 * self._beta(t) * x


class VariancePreserving(_LinearRate):
    """``dX = -β X/2 dt + √β dW``, with β rising linearly. ``alpha² + sigma² = 1``."""

    def sigma(self, t: Array) -> Array:
        xp = namespace(t)
        return xp.sqrt(-xp.expm1(-self._integral(t)))

    def rates(self, t: Array) -> tuple[Array, Array]:
        return -0.5 * self._beta(t) * self.alpha(t), 0.5 * self._beta(t) * self.alpha(t) ** 2

    def time_of(self, ratio: Array) -> Array:
        return self._time_of_integral(namespace(ratio).log1p(ratio**2))

    def diffusion(self, t: Array, x: Array = None) -> Array:
        return namespace(t).sqrt(self._beta(t))


class SubVP(_LinearRate):
    """The variance-preserving drift with less noise: ``sigma = 1 - alpha²``."""

    def sigma(self, t: Array) -> Array:
        return -namespace(t).expm1(-self._integral(t))

    def rates(self, t: Array) -> tuple[Array, Array]:
        return -0.5 * self._beta(t) * self.alpha(t), self._beta(t) * self.alpha(t) ** 2 * self.sigma(t)

    def time_of(self, ratio: Array) -> Array:
        return self._time_of_integral(2 * namespace(ratio).arcsinh(0.5 * ratio))


@dataclass(frozen=True)
class VarianceExploding(Schedule):
    """No drift, and ``sigma² = sigma_min² ((sigma_max/sigma_min)^(2t) - 1)``, which starts at zero."""

    sigma_min: float = 0.01
    sigma_max: float = 50.0

    def __post_init__(self) -> None:
        _check_rising(self, "sigma_min", "sigma_max", strictly=True)

    @property
    def _growth(self) -> float:
        return math.log(self.sigma_max / self.sigma_min)

    def alpha(self, t: Array) -> Array:
        return 1 + 0 * t

    def sigma(self, t: Array) -> Array:
        xp = namespace(t)
        return self.sigma_min * xp.sqrt(xp.expm1(2 * self._growth * t))

    def rates(self, t: Array) -> tuple[Array, Array]:
        return 0 * t, self._growth * self.sigma_min**2 * namespace(t).exp(2 * self._growth * t)

    def time_of(self, ratio: Array) -> Array:
        return namespace(ratio).log1p((ratio / self.sigma_min) ** 2) / (2 * self._growth)

    def drift(self, t: Array, x: Array) -> Array:
        return 0 * x


@dataclass(frozen=True)
class LinearPath(Schedule):
    """Straight lines, as in rectified flow: ``alpha = 1 - t`` and ``sigma = t``."""

    def alpha(self, t: Array) -> Array:
        return 1 - t

    def sigma(self, t: Array) -> Array:
        return t

    def rates(self, t: Array) -> tuple[Array, Array]:
        return 0 * t - 1, t

    def time_of(self, ratio: Array) -> Array:
        return ratio / (1 + ratio)

    def velocity(self, t: Array, data: Array, noise: Array) -> Array:
        return noise - data

    def ends(self, value: Array, t: Array, x: Array, kind: str) -> tuple[Array, Array]:
        return (x - t * value, x + (1 - t) * value) if kind == "velocity" else super().ends(value, t, x, kind)


@dataclass(frozen=True)
class CosinePath(Schedule):
    """A quarter circle: ``alpha = cos(πt/2)`` and ``sigma = sin(πt/2)``."""

    def alpha(self, t: Array) -> Array:
        return namespace(t).cos(math.pi / 2 * t)

    def sigma(self, t: Array) -> Array:
        return namespace(t).sin(math.pi / 2 * t)

    def rates(self, t: Array) -> tuple[Array, Array]:
        return -math.pi / 2 * self.sigma(t), math.pi / 2 * self.sigma(t) * self.alpha(t)

    def time_of(self, ratio: Array) -> Array:
        return 2 / math.pi * namespace(ratio).arctan(ratio)

    def velocity(self, t: Array, data: Array, noise: Array) -> Array:
        return math.pi / 2 * (self.alpha(t) * noise - self.sigma(t) * data)

    def ends(self, value: Array, t: Array, x: Array, kind: str) -> tuple[Array, Array]:
        if kind != "velocity":
            return super().ends(value, t, x, kind)
        alpha, sigma, turning = self.alpha(t), self.sigma(t), 2 / math.pi * value
        return alpha * x - sigma * turning, sigma * x + alpha * turning


BUILT_IN: dict[str, Any] = {
    kind.__name__: kind for kind in (VariancePreserving, SubVP, VarianceExploding, LinearPath, CosinePath)
}
