"""Meshes that move: with mass that travels or spreads, or with barriers."""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import Any

import numpy as np

from itolab.core.errors import filtered
from itolab.expr.derivatives import derivative
from itolab.expr.nodes import Node
from itolab.kolmogorov.ends import OPEN, PERIODIC, RESET
from itolab.kolmogorov.evaluation import evaluate
from itolab.kolmogorov.field import Field, Frame, Shear
from itolab.kolmogorov.starts import Start
from itolab.sde.coefficients import TIME
from itolab.sde.time_features import PANELS

_MOST_CALLS = 20_000
_LEAST_THINNESS = 1.5  # a variance over the part of it that the other component leaves open
_CLEARANCE = 8.0  # standard deviations between the mass and any wall


class _LostError(Exception):
    """The normal approximation cannot be followed."""


def _closure(field: Field, start: Start, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Times, means and variances of the normal law whose moments move as the model's would from it.

    In the plane, the covariance follows the variances.
    """
    from scipy.integrate import solve_ivp

    size, t0, calls = len(field.axes), knots[0], itertools.count()
    limits = np.array([axis.limits for axis in field.axes]).T
    scores, chances = np.polynomial.hermite_e.hermegauss(3 if size > 1 else 5)
    scores = np.array(list(itertools.product(scores, repeat=size))).T
    chances = np.prod(list(itertools.product(chances / chances.sum(), repeat=size)), axis=1)

    def rates(t: float, moments: np.ndarray) -> np.ndarray:
        if next(calls) > _MOST_CALLS or not np.isfinite(moments).all():
            raise _LostError
        spread, offsets = np.sqrt(np.maximum(moments[size : 2 * size], 0)), scores.copy()
        if (np.abs(moments[:size] - limits).min(axis=0) < 0.5 * _CLEARANCE * spread).all():
            raise _LostError
        if size > 1:
            # A component with no noise of its own gains its variance through the covariance.
            spread = np.maximum(spread, abs(moments[4]) / np.where(spread > 0, spread, math.inf)[::-1])
            rho = min(max(moments[4] / (spread[0] * spread[1] + 1e-300), -1), 1)
            offsets[1] = rho * scores[0] + math.sqrt(1 - rho * rho) * scores[1]
        offsets *= spread[:, None]
        z, drift, noise = moments[:size, None] + offsets, np.empty_like(offsets), np.empty_like(offsets)
        for k in range(size):
            drift[k], noise[k] = field.coefficients(k, t, list(z))
        mean = drift @ chances
        pull = (drift - mean[:, None]) * chances @ offsets.T
        both = [pull[0, 1] + pull[1, 0] + (field.covariance(t, list(z)) * chances).sum()] if size > 1 else []
        return np.concatenate([mean, 2 * (pull.diagonal() + noise @ chances), both])

    low, centre, high = np.array([field.to_mesh(k, t0, row) for k, row in enumerate(start.middle)]).T
    moments = np.concatenate([centre, (0.5 * (high - low)) ** 2, [0.0] * (size - 1)])
    if size > 1:
        moments[4] = start.correlation * math.sqrt(moments[2] * moments[3])
    pace = np.abs(rates(t0, moments)) * (knots[-1] - t0) + np.abs(moments)
    spreads = np.sqrt(
        pace[size : 2 * size]
    )  # a moment that is zero but for rounding takes its scale from these
    pace[:size] += spreads
    pace[2 * size :] += spreads.prod()
    times, rows = [knots[:1]], [moments[:, None]]
    for span in itertools.pairwise(knots):
        floor = 1e-13 * np.where(pace > 0, pace, 1e-3 * pace.max() + 1e-20)
        solved = solve_ivp(rates, span, rows[-1][:, -1], "LSODA", rtol=1e-7, atol=floor, dense_output=True)
        if not solved.success:
            raise _LostError
        times.append(np.interp(np.arange(1, 2 * len(solved.t) - 1) / 2, np.arange(len(solved.t)), solved.t))
        rows.append(solved.sol(times[-1]))
    t, path = np.concatenate(times), np.hstack(rows)
    distinct = np.append(True, np.diff(t) > 1e-7 * (t[1:] - t0))
    path[size : 2 * size] = np.maximum(path[size : 2 * size], 0)
    return t[distinct], path[:size, distinct], path[size:, distinct]


def following(field: Field, start: Start, knots: np.ndarray, first: float, may_shear: bool) -> Field | None:
    """The field in frames that follow the mass, if it moves enough after time ``first`` for that to pay."""
    from scipy.interpolate import CubicSpline

    if field.is_moving or field.problem.equation.stated.jumps or start.has_long_tails:
        return None
    t0, end = field.problem.span
    try:
        with np.errstate(all="ignore"), filtered("ignore"):  # the integrator's own, on failing
            t, means, variances = _closure(field, start, _stops(knots) if len(knots) else np.array([t0, end]))
    except _LostError:
        return None
    axes, frames, gain, late = list(field.axes), list(field.frames), 1.0, t >= t0 + (first - t0) / 8
    for k, axis in enumerate(axes):
        least = variances[k, late].min(initial=variances[k, -1])
        if not (least > 0 and np.isfinite(variances[k]).all()) or {PERIODIC, RESET} & {*axis.kinds}:
            continue
        spread = np.sqrt(variances[k] + least)
        limits = ((axis.limits[0] - means[k]) / spread).max(), ((axis.limits[1] - means[k]) / spread).min()
        travel = np.abs(np.diff(means[k])) / spread[1:] + 3 * np.abs(np.diff(np.log(spread)))
        if min(-limits[0], limits[1]) > _CLEARANCE:
            gain *= 1 + travel[late[1:]].sum() / 10
            axes[k] = axis._replace(limits=limits, kinds=(OPEN, OPEN))
            frames[k] = _Path(CubicSpline(t, np.column_stack([means[k], np.log(spread)])))
    shear = None
    if may_shear and all(frames) and not field.problem.equation.walls:
        with np.errstate(all="ignore"):
            thinness = (1 / (1 - variances[2] ** 2 / (variances[0] * variances[1])))[
                t >= first - 1e-9 * (first - t0)
            ]
        if _LEAST_THINNESS < thinness.max() < 1e6 and thinness.min() > 0:
            # The slant passes the other axis's noise on, so that axis is the quieter.
            noises = [field.coefficients(k, end, list(means[:, -1]))[1] / variances[k, -1] for k in (0, 1)]
            k = int(noises[1] >= noises[0])
            slopes, spread = _regression(t, variances[1 - k], variances[k], variances[2], late)
            other = np.exp(frames[1 - k].spline(t)[:, 1])  # type: ignore[union-attr]
            frames[k] = _Path(CubicSpline(t, np.column_stack([means[k], np.log(spread)])))
            shear, gain = Shear(k, CubicSpline(t, slopes * other / spread)), gain * thinness.max()
    if gain < 1.7 ** len(axes):
        return None
    return dataclasses.replace(field, axes=tuple(axes), frames=tuple(frames), shear=shear)


def _regression(
    t: np.ndarray, given: np.ndarray, own: np.ndarray, both: np.ndarray, late: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From two variances and a covariance: one component's slope on the other, and its spread about that line."""
    settled = late.argmax()
    # From a point there is no slope at first, so the early one fades out.
    prior = 0.0 if given[0] else given[settled] * np.exp((t[0] - t) / (t[settled] - t[0]))
    slopes = (both + prior * both[settled] / given[settled]) / (given + prior)
    left = np.maximum(own - slopes * (2 * both - slopes * given), 1e-7 * own)
    return slopes, np.sqrt(left + left[late].min())


def _stops(knots: np.ndarray) -> np.ndarray:
    """Enough of the knots that an integrator which restarts at each misses no pulse."""
    panels = np.diff(knots)
    is_fine = panels < (knots[-1] - knots[0]) / (32 * PANELS)
    return knots[np.concatenate([[True], is_fine[1:] | is_fine[:-1], [True]])]


@dataclasses.dataclass(frozen=True)
class _Path:
    spline: Any

    def __call__(self, t: np.ndarray) -> tuple[Any, Any, Any, Any]:
        value, slope = self.spline(t), self.spline(t, 1)
        scale = np.exp(value[..., 1])
        return value[..., 0], slope[..., 0], scale, scale * slope[..., 1]


def between(field: Field, k: int, barriers: list[Node | None]) -> tuple[Frame, tuple[float, float]]:
    """A frame in which the barriers stand still, and the limits in it. None leaves that end as it is."""
    axis, problem = field.axes[k], field.problem
    speeds = [None if barrier is None else derivative(barrier, TIME) for barrier in barriers]
    is_held = [
        barrier is not None or math.isfinite(end) for barrier, end in zip(barriers, axis.limits, strict=True)
    ]

    def end(side: int, t: np.ndarray) -> tuple[Any, Any]:
        barrier, speed = barriers[side], speeds[side]
        if barrier is None or speed is None:
            return axis.limits[side], 0.0
        level = evaluate(problem, barrier, t, [])
        return axis.chart.to_mesh(level), evaluate(problem, speed, t, []) * axis.chart.slopes(level)[0]

    def frame(t: np.ndarray) -> tuple[Any, Any, Any, Any]:
        if not all(is_held):
            return *end(is_held.index(True), t), 1.0, 0.0
        (lower, rise), (upper, climb) = end(0, t), end(1, t)
        return lower, rise, upper - lower, climb - rise

    return frame, (0.0, 1.0) if all(is_held) else (0.0, math.inf) if is_held[0] else (-math.inf, 0.0)
