"""The law of a random function at each time, from its values at scattered points."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.checks import check_memory, one_of
from itolab.core.density import Density
from itolab.gaussian.marginals import Origin
from itolab.gaussian.random_function import RandomFunction
from itolab.gaussian.variables import POINTS, Points
from itolab.kolmogorov.sampled import Empirical

_THINNING = 32  # doubles the kernels' width


@dataclass(frozen=True, eq=False)
class _Law(Empirical):
    """Its moments are the quadrature's, which are the better."""

    moments: tuple[float, ...] = (0.0, 0.0)

    def mean(self) -> float:
        return self.moments[0]

    def cov(self) -> float:
        return self.moments[1]


def density_of_random_function(process: RandomFunction, t: Any, *, method: str | None = None) -> Density:
    if method is not None:
        one_of(method, "method, for a random function,", ["simulation"])
    times, points, laws, error = process.times(t), process.scattered_points(), [], 0.0
    check_memory(32 * POINTS * times.size, f"the laws at {times.size:,} times", "give fewer times")
    for time, *moments in zip(
        times.flat, *map(np.ravel, (process.mean(times), process.var(times))), strict=True
    ):
        values = process.curves(np.array([time]), points.values)[0]
        laws.append(law := _law(values, points, points.weights, moments))
        error = max(error, _error(law, _law(values, points, points.coarse, moments)))
    return Density(
        times.copy() if times.ndim else float(times),
        laws,
        process.states,
        method="simulation",
        detail=f"{len(points.weights):,} points",
        error=error,
        model=process.describe(),
        params=process.params,
        origin=Origin(process, density_of_random_function),
    )


def _law(values: np.ndarray, points: Points, weights: np.ndarray, moments: Any) -> _Law:
    """Evenly spaced quantiles. A value that only one of many points has is no atom, so its weight is spread."""
    distinct, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    masses, is_summed = np.bincount(places, weights), np.array_equal(points.weights, points.coarse)
    ends, levels = np.cumsum(masses), (np.arange(POINTS) + 0.5) / POINTS
    nearest = np.searchsorted(ends[:-1], levels)
    spread = np.interp(levels, (ends - masses / 2)[masses > 0], distinct[masses > 0])
    is_atom = is_summed | (counts[nearest] > 2)
    return _Law(np.where(is_atom, distinct[nearest], spread), bool(is_atom.all()), tuple(map(float, moments)))


def _error(law: _Law, half: _Law) -> float:
    """From half of the points, and from wider kernels."""
    x = law.values[2 * _THINNING :: 4 * _THINNING]
    wider = dataclasses.replace(law, values=law.values[_THINNING // 2 :: _THINNING])
    heights = law.pdf(x)
    gaps = np.abs(half.pdf(x) - heights) + np.abs(wider.pdf(x) - heights)
    return float(max(np.abs(half.cdf(x) - law.cdf(x)).max(), gaps.max() / (heights.max() or 1), 1 / POINTS))
