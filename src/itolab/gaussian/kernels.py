"""Covariance functions of one variable. Below, ``r = |s - t|``, and ``sigma`` is a standard deviation.

>>> k = Matern32(sigma=2.0, lengthscale=3.0) * Periodic(period=12.0) + White(0.1)
>>> k([0, 12], 0).round(4)
array([4.01  , 0.0311])
"""

import math
from typing import Any, ClassVar

import numpy as np

from itolab.gaussian import forms
from itolab.gaussian.kernel import Constant, Function, Kernel, Product, Sum

__all__ = [
    "Brownian",
    "Constant",
    "DampedOscillator",
    "Exponential",
    "Function",
    "Kernel",
    "Matern32",
    "Matern52",
    "Periodic",
    "Product",
    "SquaredExponential",
    "Sum",
    "White",
]


class _Matern(Kernel):
    _states: ClassVar[int]

    def __init__(self, sigma: float = 1.0, lengthscale: float = 1.0) -> None:
        self._set(sigma=sigma, lengthscale=lengthscale)

    @property
    def _rate(self) -> Any:
        return math.sqrt(2 * self._states - 1) / self.lengthscale

    def shared(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        x = np.abs(s - t) * self._rate
        factor = 1 if self._states == 1 else 1 + x if self._states == 2 else 1 + x * (1 + x / 3)
        return np.exp(-x) * (factor * self.sigma**2)

    def form(self, tolerance: float) -> forms.Form:
        return forms.matern(self._states, self.sigma**2, self._rate)


class Exponential(_Matern):
    """``sigma² exp(-r/lengthscale)``: the stationary Ornstein-Uhlenbeck process, or Matérn 1/2."""

    _states = 1


class Matern32(_Matern):
    """``sigma² (1 + x) exp(-x)`` with ``x = √3 r/lengthscale``. Paths have one derivative."""

    _states = 2


class Matern52(_Matern):
    """``sigma² (1 + x + x²/3) exp(-x)`` with ``x = √5 r/lengthscale``. Paths have two derivatives."""

    _states = 3


class SquaredExponential(Kernel):
    """``sigma² exp(-r²/(2 lengthscale²))``. Paths have every derivative."""

    is_approximated = True

    def __init__(self, sigma: float = 1.0, lengthscale: float = 1.0) -> None:
        self._set(sigma=sigma, lengthscale=lengthscale)

    def shared(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        return np.exp(np.square(s - t) * (-0.5 / self.lengthscale**2)) * self.sigma**2

    def form(self, tolerance: float) -> forms.Form:
        return forms.squared_exponential(self.sigma**2, self.lengthscale, tolerance)


class Periodic(Kernel):
    """``sigma² exp(-2 sin²(π r/period)/lengthscale²)``. The length scale is in radians of the cycle."""

    is_approximated = True

    def __init__(self, sigma: float = 1.0, lengthscale: float = 1.0, period: float = 1.0) -> None:
        self._set(sigma=sigma, lengthscale=lengthscale, period=period)

    def shared(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        sines = np.sin(np.abs(s - t) * (math.pi / self.period))
        return np.exp(sines * sines * (-2 / self.lengthscale**2)) * self.sigma**2

    def form(self, tolerance: float) -> forms.Form | None:
        return forms.periodic(self.sigma**2, self.lengthscale, self.period, tolerance)


class DampedOscillator(Kernel):
    """The stationary law of ``x'' + (ω/quality) x' + ω² x = white noise``, where ``ω = 2π/period``.

    It rings for about ``quality/π`` periods. At a quality of 1/2 it is Matérn 3/2, and below that overdamped.
    """

    def __init__(self, sigma: float = 1.0, period: float = 1.0, quality: float = 1.0) -> None:
        self._set(sigma=sigma, period=period, quality=quality)

    def shared(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        x, damping = np.abs(s - t) * (2 * math.pi / self.period), 0.5 / self.quality
        excess = (damping - 1) * (damping + 1)
        if abs(excess) < 1e-6:  # the roots below would lose the derivative at critical damping
            z = excess * x * x
            even, odd = (sum(z**n / math.factorial(2 * n + k) for n in range(4)) for k in (0, 1))
            return self.sigma**2 * np.exp(-damping * x) * (even + damping * x * odd)
        if excess.real < 0:
            root = (-excess) ** 0.5
            return (
                self.sigma**2 * np.exp(-damping * x) * (np.cos(root * x) + damping / root * np.sin(root * x))
            )
        root = excess**0.5
        fast = np.expm1(-2 * root * x)
        return self.sigma**2 * np.exp(-x / (damping + root)) * (1 - fast / (2 * root * (damping + root)))

    def form(self, tolerance: float) -> forms.Form:
        return forms.oscillator(self.sigma**2, 2 * math.pi / self.period, self.quality)


class Brownian(Kernel):
    """``sigma² min(s, t)``: Brownian motion from 0 at time 0."""

    is_stationary = False

    def __init__(self, sigma: float = 1.0) -> None:
        self._set(sigma=sigma)

    def shared(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        return np.minimum(s, t) * self.sigma**2

    def form(self, tolerance: float) -> forms.Form:
        return forms.brownian(self.sigma**2)

    def check_times(self, earliest: float) -> None:
        if earliest < 0:
            raise ValueError(
                f"the Brownian kernel starts at time 0, but a time is {earliest:g}; shift the times"
            )


class White(Kernel):
    """Independent noise of standard deviation ``sigma`` in every value, even at a repeated time.

    Unlike ``noise=``, it is part of the process: predicted variances and samples include it.
    """

    def __init__(self, sigma: float = 1.0) -> None:
        self._set(sigma=sigma)

    def shared(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        return np.zeros(np.broadcast(s, t).shape)

    def white(self, t: Any) -> Any:
        return self.sigma**2

    def form(self, tolerance: float) -> forms.Form:
        return forms.Form(())
