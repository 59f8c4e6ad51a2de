"""Confidence intervals for the flat unknowns, each as a row ``(lower, upper)``."""

import math
from collections.abc import Iterable

import numpy as np

from itolab.inference.estimation import Objective
from itolab.inference.likelihood import Optimum
from itolab.inference.optimiser import Peak, climb_holding, survey

_FAR = 9.0
"""A factor of e⁹ from the estimate, or from its usual size, is as good as the end of the range."""


def wald(objective: Objective, optimum: Optimum, z: float, numbers: Iterable[int]) -> np.ndarray:
    """With Student's quantile, since a level's error is no better known than the rate that pulls towards it."""
    unknowns, likelihood, reach = objective.unknowns, objective.likelihood, z * optimum.stderr
    if not (likelihood.is_rough or likelihood.expects_bounds):
        from scipy.special import ndtr, stdtrit

        with np.errstate(all="ignore"):
            for k in (k for k in numbers if 0 < reach[k] < math.inf):
                reach[k] *= -stdtrit(_freedom(objective, optimum, k), ndtr(-z)) / z
    return np.column_stack(
        [np.maximum(optimum.point - reach, unknowns.lower), np.minimum(optimum.point + reach, unknowns.upper)]
    )


def _freedom(objective: Objective, optimum: Optimum, number: int) -> float:
    """Satterthwaite's degrees of freedom of one standard error, from how it moves with the other estimates."""
    point, covariance, unknowns = optimum.point, optimum.covariance, objective.unknowns
    along = covariance[number] / optimum.stderr[number]
    room = np.minimum(point - unknowns.lower, unknowns.upper - point)
    nudge = 0.05 / max(1, np.abs(along / room)[along != 0].max())
    u = objective.chart.coordinates(point + np.outer([-nudge, 0, nudge], along))
    bend = np.array([1, -2, 1]) @ (objective(u)[1] / objective.chart.points(u)[1]) / nudge**2
    bend[[*optimum.on_bound, *optimum.unidentified]] = 0
    scatter = bend @ covariance @ bend - (bend @ along) ** 2
    return max(2 / scatter, 1.0) if scatter > 1e-9 else 1e9


def profile(objective: Objective, optimum: Optimum, z: float, numbers: Iterable[int]) -> np.ndarray:
    """Where the log-likelihood, maximised over the other parameters, has fallen by ``z²/2``."""
    # In a coordinate far finer than its error, a profile that passes zero would seem to level off there.
    errors = np.where(objective.chart.is_bounded, 0, np.nan_to_num(optimum.stderr, posinf=0))
    objective = Objective(objective.likelihood, objective.prior, np.maximum(objective.sizes, errors))
    chart, unknowns = objective.chart, objective.unknowns
    ends = np.column_stack([unknowns.lower, unknowns.upper])
    usual = chart.coordinates(unknowns.inside(np.where(chart.is_bounded, -np.inf, 0), objective.sizes))
    with np.errstate(all="ignore"):
        u = chart.coordinates(optimum.point)
        for number in optimum.on_bound:
            u[number] = np.clip(u[number], usual[number] - 25, usual[number] + 25)
        widths = np.nan_to_num(optimum.stderr / np.abs(chart.points(u)[1]), nan=1.0).clip(1e-12, 1)
        value, _, curvature = survey(objective, u, widths)
        for number in numbers:
            for side in -1, 1:
                edge = side * max(side * u[number], side * usual[number]) + side * _FAR
                moved = u.copy()
                moved[number] = _crossing(
                    objective, Peak(u, value, curvature, True), number, side * widths[number], edge, z
                )
                if np.isfinite(moved[number]):
                    found = objective.point(moved)[number]
                    ends[number, int(side * chart.points(u)[1][number] > 0)] = found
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
