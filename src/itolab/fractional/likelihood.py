"""The likelihood and the posterior of fractional Brownian motion and its noise, in linear time."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from itolab.fractional.noise import beyond_one
from itolab.fractional.uneven import ERROR, Recurrence, Steps
from itolab.gaussian.factor import ROUNDING, Factor
from itolab.gaussian.kernel import Kernel
from itolab.gaussian.observations import Observations


class _Recursive(Factor):
    """Of increments. ``tables`` keeps the `Steps`, which depend on the times alone, from one call to the next."""

    method, error = "recursive", ERROR

    def __init__(self, tables: dict[int, Steps], kernel: Kernel, data: Observations) -> None:
        super().__init__(kernel, data)
        values, extra, overlaps = self._increments()
        if len(values) not in tables:
            tables[len(values)] = self._steps()
        self._recurrence = found = Recurrence(
            tables[len(values)], kernel.hurst, kernel.sigma**2, extra, overlaps
        )
        self._standardised = found.whitened(values[None])[:, 0]
        squares = self._standardised @ self._standardised
        self.rounding = ROUNDING * float(
            ((found.own + extra) / found.variances) @ (1 + self._standardised**2)
        )
        self._score(squares, np.log(found.variances).sum())

    def _increments(self) -> tuple[np.ndarray, Any, Any]:
        """Their values, and what the noise adds to their variances and to the covariance of each with the next."""
        raise NotImplementedError

    def _steps(self) -> Steps:
        raise NotImplementedError

    @functools.cached_property
    def weights(self) -> np.ndarray:  # type: ignore[override]
        return self._recurrence.solved(self._standardised)

    def _innovations(self) -> np.ndarray:
        return self._standardised

    def _halves(self, cross: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        whitened = self._recurrence.whitened(cross)
        return whitened, whitened

    def _pulls(self) -> tuple[list[float], np.ndarray, np.ndarray]:
        """The derivatives in sigma and the exponent, in each variance, and in each overlap."""
        found, sigma, hurst = self._recurrence, self.kernel.sigma, self.kernel.hurst
        (by_weights, by_variances, by_overlaps), lengths = (
            found.derivatives(self._standardised),
            found.steps.lengths,
        )
        own = by_variances * lengths ** (2 * hurst)
        by_variance = by_weights @ found.steps.weights(hurst) + own.sum()
        by_hurst = by_weights @ found.steps.slopes(hurst) + 2 * own @ np.log(
            np.where(lengths > 0, lengths, 1)
        )
        return [2 * sigma * by_variance, sigma**2 * by_hurst], by_variances, by_overlaps


class NoiseFactor(_Recursive):
    """For times that are 1 or more apart."""

    def _increments(self) -> tuple[np.ndarray, Any, Any]:
        return self.data.y, self.data.noise, 0.0

    def _steps(self) -> Steps:
        t = self.data.t
        return Steps(np.ones(len(t)), beyond_one(np.diff(t, prepend=t[:1] - 1)))

    def _derivatives(self) -> tuple[Any, np.ndarray, np.ndarray]:
        total, by_variances, _ = self._pulls()
        return total, -self.weights, by_variances


class MotionFactor(_Recursive):
    """The data gain the exact value 0 at time 0. A target is the motion less the nearest value, so nothing cancels."""

    def _increments(self) -> tuple[np.ndarray, Any, Any]:
        data, self._origin = self.data, int(np.searchsorted(self.data.t, 0))
        parts = data.t, data.y, np.broadcast_to(data.noise, len(data))
        self._t, self._y, self._noise = (np.insert(part, self._origin, 0) for part in parts)
        return np.diff(self._y), self._noise[:-1] + self._noise[1:], -self._noise[1:]

    def _steps(self) -> Steps:
        return Steps(np.diff(self._t))

    def _derivatives(self) -> tuple[Any, np.ndarray, np.ndarray]:
        total, by_variances, by_overlaps = self._pulls()
        by_values = np.diff(self.weights, prepend=0, append=0)
        by_noise = np.append(by_variances, 0) + np.append(0, by_variances - by_overlaps)
        return total, np.delete(by_values, self._origin), np.delete(by_noise, self._origin)

    def _nearest(self, t: np.ndarray) -> np.ndarray:
        return np.searchsorted((self._t[:-1] + self._t[1:]) / 2, t)

    def _spread(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        """Half of the variance of the change between two times."""
        return np.abs(s - t) ** (2 * self.kernel.hurst) * (self.kernel.sigma**2 / 2)

    def _cross(self, t: np.ndarray) -> np.ndarray:
        nearest = self._nearest(t)
        distinct, places = np.unique(nearest, return_inverse=True)
        levels = self._spread(self._t[distinct, None], self._t)[places] - self._spread(t[:, None], self._t)
        levels[np.arange(len(t)), nearest] -= self._noise[nearest]
        return np.diff(levels)

    def _prior(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        left, right = self._nearest(s), self._nearest(t)
        a, b, spread = self._t[left], self._t[right], self._spread
        return (
            (spread(s, b) - spread(a, b))
            + (spread(a, t) - spread(s, t))
            + self._noise[left] * (left == right)
        )

    def mean(self, t: np.ndarray) -> np.ndarray:
        return self._y[self._nearest(t)] + super().mean(t)
