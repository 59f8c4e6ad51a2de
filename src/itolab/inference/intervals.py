"""Confidence intervals for the flat unknowns, each as a row ``(lower, upper)``."""

import math
from collections.abc import Iterable

import numpy as np

from itolab.inference.estimation import Objective
from itolab.inference.likelihood import Optimum
from itolab.inference.optimiser import Peak, climb_holding, survey
from itolab.inference.unknowns import Unknowns

_FAR = 9.0
"""A factor of e⁹ from the estimate, or from its usual size, is as good as the end of the range."""

_FREEDOMS = np.geomspace(1, 1e6, 200)


class _Profiles:
    """The log-likelihood with one coordinate held, maximised over the others."""

    def __init__(self, objective: Objective, optimum: Optimum) -> None:
        # In a coordinate far finer than its error, a profile that passes zero would seem to level off there.
        errors = np.where(objective.chart.is_bounded, 0, np.nan_to_num(optimum.stderr, posinf=0))
        self.objective = Objective(objective.likelihood, objective.prior, np.maximum(objective.sizes, errors))
        chart, unknowns, self.optimum = self.objective.chart, objective.unknowns, optimum
        self.usual = chart.coordinates(
            unknowns.inside(np.where(chart.is_bounded, -np.inf, 0), self.objective.sizes)
        )
        u = chart.coordinates(optimum.point)
        for number in optimum.on_bound:
            u[number] = np.clip(u[number], self.usual[number] - 25, self.usual[number] + 25)
        self.widths = np.nan_to_num(optimum.stderr / np.abs(chart.points(u)[1]), nan=1.0).clip(1e-12, 1)
        value, _, curvature = survey(self.objective, u, self.widths)
        self.peak = Peak(u, value, curvature, True)

    def shape(self, number: int) -> tuple[float, float]:
        """Within two standard errors: the freedom of a Student's law like it, and the power that evens it out."""
        point, unknowns, peak = self.optimum.point, self.objective.unknowns, self.peak
        room = min(point[number] - unknowns.lower[number], unknowns.upper[number] - point[number])
        stride, sides = (
            min(self.optimum.stderr[number], room / 3) * np.eye(len(point))[number],
            np.zeros((2, 2)),
        )
        for side in -1, 1:
            found = peak
            for k in range(2):
                at = self.objective.chart.coordinates(point + side * (k + 1) * stride)[number]
                found = climb_holding(self.objective, found.u, peak.curvature, number, at, 1e-4)
                sides[k, int(side > 0)] = peak.value - found.value
        falls, power = sides.sum(axis=1), 1.0
        if (
            np.isinf(unknowns.upper[number])
            and np.isfinite(room)
            and 0.01 < sides[0].min() <= falls[0] < math.inf
        ):
            power = np.clip(1 + np.log(sides[0, 1] / sides[0, 0]) * room / (2 * stride[number]), -1, 1)
        if not 0.05 < falls[0] < falls[1] < 4 * falls[0]:
            return _FREEDOMS[-1], power
        squares = np.expm1(falls[0] / _FREEDOMS)
        return float(np.interp(falls[1], _FREEDOMS * np.log1p(4 * squares), _FREEDOMS)), power


def wald(objective: Objective, optimum: Optimum, z: float, numbers: Iterable[int]) -> np.ndarray:
    """With Student's quantile, since a level's error is no better known than the rate that pulls towards it.

    A scale's error grows with the scale, so its interval is even in a power of it, as Box and Cox's is.
    """
    unknowns, likelihood, sides = objective.unknowns, objective.likelihood, np.array([-1, 1])
    ends = optimum.point[:, None] + z * optimum.stderr[:, None] * sides
    if not (likelihood.is_rough or likelihood.expects_bounds or likelihood.method == "girsanov"):
        from scipy.special import inv_boxcox, ndtr, stdtrit

        # Each other parameter takes up one observation's share of the scatter.
        lost = math.sqrt(likelihood.count / max(likelihood.count - likelihood.freedom + 1, 1))
        with np.errstate(all="ignore"):
            profiles = _Profiles(objective, optimum)
            for k in (k for k in numbers if 0 < optimum.stderr[k] < math.inf):
                (freedom, power), size = profiles.shape(k), optimum.point[k] - unknowns.lower[k]
                reach = -stdtrit(freedom, ndtr(-z)) * max(lost, 1) * optimum.stderr[k] * sides
                if power < 1:
                    ratios = inv_boxcox(reach / size, power)
                    reach = size * (np.where(np.isnan(ratios), [0, np.inf], ratios) - 1)
                ends[k] = optimum.point[k] + reach
    return ends.clip(unknowns.lower[:, None], unknowns.upper[:, None])


def with_faint_noise(ends: np.ndarray, unknowns: Unknowns, optimum: Optimum, z: float) -> np.ndarray:
    """At least as wide as a widened covariance says. A profile follows only the likeliest size of the noise."""
    reach, point = z * np.sqrt(optimum.covariance.diagonal()), optimum.point
    lower = np.fmin(ends[:, 0], np.maximum(point - reach, unknowns.lower))
    return np.column_stack([lower, np.fmax(ends[:, 1], np.minimum(point + reach, unknowns.upper))])


def profile(objective: Objective, optimum: Optimum, z: float, numbers: Iterable[int]) -> np.ndarray:
    """Where the log-likelihood, maximised over the other parameters, has fallen by ``z²/2``."""
    ends = np.column_stack([objective.unknowns.lower, objective.unknowns.upper])
    with np.errstate(all="ignore"):
        profiles = _Profiles(objective, optimum)
        objective, peak, u = profiles.objective, profiles.peak, profiles.peak.u
        for number in numbers:
            for side in -1, 1:
                edge = side * max(side * u[number], side * profiles.usual[number]) + side * _FAR
                moved = u.copy()
                moved[number] = _crossing(objective, peak, number, side * profiles.widths[number], edge, z)
                if np.isfinite(moved[number]):
                    found = objective.point(moved)[number]
                    ends[number, int(side * objective.chart.points(u)[1][number] > 0)] = found
    return ends


def _crossing(objective: Objective, peak: Peak, number: int, width: float, edge: float, z: float) -> float:
    """The secant rule on the root of twice the fall, which is nearly straight. NaN if it never gets to z."""
    here = peak.u[number]
    inner, outer, nearest, at = (here, 0.0), None, peak, here + z * width
    last = inner
    for _ in range(60):
        if (at - edge) * width > 0:
            return math.nan
        found = climb_holding(objective, nearest.u, peak.curvature, number, at, 2e-4)
        root = math.sqrt(max(2 * (peak.value - found.value), 0)) if np.isfinite(found.value) else math.inf
        if abs(root - z) < 0.01 and last[1] != root:
            return at + (z - root) * (at - last[0]) / (root - last[1])
        last = at, root
        previous = inner
        if root < z:
            inner, nearest = (at, root), found
        else:
            outer = at, root
        if outer is None:
            is_level = abs(at - previous[0]) > 1 and root - previous[1] < min(0.5 * (z - root), 0.1 * root)
            if is_level and previous[1] > 0.1:
                return math.nan
            stride = (at - previous[0]) * (z - root) / max(root - previous[1], 1e-12)
            at += math.copysign(min(abs(stride), 3 * abs(at - here), 3.0), width)
            continue
        share = (z - inner[1]) / (outer[1] - inner[1]) if outer[1] < 3 * z else 0.5
        at = inner[0] + (outer[0] - inner[0]) * share
        if abs(outer[0] - inner[0]) < 1e-4 * abs(width):
            break
    return at
