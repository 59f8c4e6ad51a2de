"""A law that is known only through draws from it."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.laws import Distribution
from itolab.kolmogorov.tails import sampled_powers, vetted, without_cross_terms

_BINS = 2048


@dataclass(frozen=True, eq=False)
class Empirical(Distribution):
    """Each row of ``values`` is equally likely. Unless it ``is_exact``, the density is a kernel estimate."""

    values: np.ndarray
    is_exact: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[1:]

    @functools.cached_property
    def _sorted(self) -> np.ndarray:
        return np.sort(self.values)

    @functools.cached_property
    def _atoms(self) -> tuple[np.ndarray, np.ndarray]:
        points, counts = np.unique(self.values, return_counts=True)
        is_atom = counts >= (1 if self.is_exact else 3)
        return points[is_atom], counts[is_atom] / len(self.values)

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        return super().atoms() if self.shape else self._atoms

    @functools.cached_property
    def _estimate(self) -> tuple[np.ndarray, np.ndarray]:
        """Normal kernels on fine bins, mirrored at the extreme draws, which may lie against a wall."""
        if self.shape:
            raise ValueError(
                "this law comes from simulation, which gives only marginal densities; use marginal()"
            )
        draws = self.values[~np.isin(self.values, self._atoms[0])]
        if len(draws) < 10:
            return np.array([0.0, 1.0]), np.zeros(2)
        quarter, three_quarters = np.quantile(draws, [0.25, 0.75])
        width = 0.9 * min(draws.std(), (three_quarters - quarter) / 1.34) * len(draws) ** -0.2
        span = max(draws.min(), quarter - 300 * width), min(draws.max(), three_quarters + 300 * width)
        counts, edges = np.histogram(draws, _BINS, span)
        cell = edges[1] - edges[0]
        reach = min(math.ceil(4 * width / cell), _BINS)
        kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) * cell / width) ** 2)
        smooth = np.convolve(np.pad(counts, reach, "symmetric"), kernel / kernel.sum(), "valid")
        return np.linspace(*span, _BINS), smooth / (cell * len(self.values))

    def pdf(self, x: np.ndarray) -> np.ndarray:
        return np.interp(x, *self._estimate, left=0, right=0)

    def score(self, x: np.ndarray) -> np.ndarray:
        raise ValueError("this law comes from simulation, which gives no score")

    def cdf(self, x: np.ndarray) -> np.ndarray:
        if not self.shape:
            return np.searchsorted(self._sorted, x, side="right") / len(self.values)
        rows = x.reshape(-1, *self.shape)
        return np.reshape([(self.values <= row).all(axis=1).mean() for row in rows], x.shape[:-1])

    def quantile(self, q: np.ndarray) -> np.ndarray:
        return self._sorted[np.minimum((q * len(self.values)).astype(int), len(self.values) - 1)]

    @functools.cached_property
    def _powers(self) -> np.ndarray:
        draws = self.values.reshape(len(self.values), -1)
        return np.full(draws.shape[1], math.inf) if self.is_exact else sampled_powers(draws)

    def _vetted(self, moments: np.ndarray, order: int) -> np.ndarray:
        pairs = zip(np.ravel(moments), self._powers, strict=True)
        return np.array([vetted(m, power < order, 1, ("mean", "variance")[order - 1]) for m, power in pairs])

    def mean(self) -> Any:
        return self._vetted(self.values.mean(axis=0), 1).reshape(self.shape)[()]

    def cov(self) -> Any:
        covariance = np.atleast_2d(np.cov(self.values.T, bias=self.is_exact))
        return without_cross_terms(covariance, self._vetted(covariance.diagonal(), 2)).reshape(
            self.shape * 2
        )[()]

    def marginal(self, component: int) -> Distribution:
        return Empirical(self.values[:, component], self.is_exact) if self.shape else self

    def sample(self, count: int, generator: np.random.Generator) -> np.ndarray:
        return self.values[generator.integers(len(self.values), size=count)]
