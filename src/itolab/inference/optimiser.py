"""Newton's method within a trust region, for a function that gives exact gradients at many points at once.

The Hessian comes from differences of the gradient, and BFGS keeps it up to date in between. Every decision
is taken in units of the log-likelihood, so none depends on the scale of a parameter.
"""

from typing import NamedTuple

import numpy as np

from itolab.inference.likelihood import Function

_MOST_ROUNDS = 400
_TOLERANCE, _STALLED = 1e-9, 1e-5
_WIDEST = 3.0
_FARTHEST = 90.0


class Peak(NamedTuple):
    """``curvature`` is minus the Hessian."""

    u: np.ndarray
    value: float
    curvature: np.ndarray
    converged: bool


def positive_part(curvature: np.ndarray) -> np.ndarray:
    """With each negative eigenvalue turned over, judged at a unit diagonal."""
    scale = np.sqrt(np.abs(curvature.diagonal()) + 1e-12)
    values, vectors = np.linalg.eigh(curvature / scale / scale[:, None])
    vectors *= scale[:, None]
    return (vectors * np.maximum(np.abs(values), 1e-13)) @ vectors.T


def principal_axes(covariance: np.ndarray) -> np.ndarray:
    """Rows that are each one standard error long, whatever the units. There is none for a variance of 0."""
    scale = np.sqrt(covariance.diagonal())
    kept = np.flatnonzero(scale > 0)
    values, vectors = np.linalg.eigh(covariance[np.ix_(kept, kept)] / scale[kept] / scale[kept, None])
    axes = np.zeros((len(kept), len(scale)))
    axes[:, kept] = (scale[kept, None] * vectors * np.sqrt(np.maximum(values, 1e-15))).T
    return axes


def bounded_step(curvature: np.ndarray, slope: np.ndarray, radius: float) -> np.ndarray:
    """Newton's step, damped until no coordinate moves farther than the radius."""
    damping, identity = 0.0, np.eye(len(slope))
    while True:
        try:
            step = np.linalg.solve(curvature + damping * identity, slope)
        except np.linalg.LinAlgError:
            damping = 4 * damping + 1e-13 * curvature.diagonal().max() + 1e-300
            continue
        length = np.abs(step).max()
        if not length > radius:
            return step
        along = abs(slope @ step) / (step @ step)
        damping = max(2 * damping, along * min(length / radius - 0.8, 1e3), 1e-300)


def survey(function: Function, u: np.ndarray, widths: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The value, the gradient and the curvature, given each coordinate's rough standard error."""
    nudges = np.maximum(2e-5 * widths, 1e-10 * np.abs(u))
    points = np.vstack([u, u + np.diag(nudges)])
    values, slopes = function(points)
    if np.isfinite(values[0]) and not np.isfinite(values.sum() + slopes.sum()):
        blocked = np.flatnonzero(~np.isfinite(values[1:] + slopes[1:].sum(axis=1)))
        points[1 + blocked, blocked] -= 2 * nudges[blocked]
        values, slopes = function(points)
    rows = (slopes[0] - slopes[1:]) / (points[1:].diagonal() - u)[:, None]
    return float(values[0]), slopes[0], (rows + rows.T) / 2


def widths_of(curvature: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(np.abs(curvature.diagonal()) + 1)


def climb(
    function: Function, u: np.ndarray, guess: np.ndarray | None = None, tolerance: float = _TOLERANCE
) -> Peak:
    """The nearest maximum. Given a ``guess`` of the curvature, that of the result is only a guess too."""
    if guess is None or not len(u):
        value, slope, curvature = survey(function, u, np.full(len(u), 0.01))
    else:
        (value,), (slope,) = function(u[None])
        curvature = guess
    age, radius, origin = int(guess is not None), 1.0, u
    if not len(u) or not np.isfinite(value + slope.sum() + curvature.sum()):
        return Peak(u, value, curvature, bool(not len(u) and np.isfinite(value)))
    model = positive_part(curvature)
    for _ in range(_MOST_ROUNDS):
        step = bounded_step(model, slope, radius)
        pull = model @ step
        gain, rounding = slope @ step - 0.5 * step @ pull, 1e-13 * abs(value)
        is_flat = gain <= max(tolerance, 0.01 * rounding)
        if is_flat and (not age or (guess is not None and radius >= 1)):
            free = step if radius >= 1 else bounded_step(model, slope, 1.0)
            last = step if np.abs(step).max() < 1e-3 else 0
            return Peak(
                u + last,
                value,
                curvature,
                bool(slope @ free <= max(_STALLED, 10 * tolerance, 100 * rounding)),
            )
        is_stale = is_flat or age > 6 + len(u)
        if not is_stale:
            (new,), (new_slope,) = function((u + step)[None])
            ratio = (new - value + rounding) / gain if np.isfinite(new + new_slope.sum()) else -1
            length = np.abs(step).max()
            if ratio > 1e-3:
                change = slope - new_slope
                u, value, slope, age = u + step, new, new_slope, age + 1
                if (bend := change @ step) > 0.1 * (expected := step @ pull):
                    model = model + change[:, None] * (change / bend) - pull[:, None] * (pull / expected)
                is_stale = not 0.25 < ratio < 1.6 and age > 1
                radius = min(_WIDEST, max(radius, 3 * length)) if ratio > 0.5 else max(length, radius / 2)
                if np.abs(u - origin).max() > _FARTHEST:
                    break
            else:
                radius, is_stale = length / 4 if age < 2 else radius, age > 0
        if is_stale:
            value, slope, curvature = survey(function, u, widths_of(model))
            if not np.isfinite(slope.sum() + curvature.sum()):
                break
            model, age = positive_part(curvature), 0
    return Peak(u, value, curvature, False)


def restricted(function: Function, u: np.ndarray, is_free: np.ndarray) -> Function:
    """Of the free coordinates alone, with the others as in ``u``."""

    def of_free(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        whole = np.tile(u, (len(points), 1))
        whole[:, is_free] = points
        values, slopes = function(whole)
        return values, slopes[:, is_free]

    return of_free


def climb_holding(
    function: Function,
    u: np.ndarray,
    curvature: np.ndarray,
    number: int,
    at: float,
    tolerance: float = _TOLERANCE,
) -> Peak:
    """The maximum with one coordinate held, from a peak at ``u``. The result has all the coordinates."""
    rest = np.arange(len(u)) != number
    held = restricted(function, np.where(rest, u, at), rest)
    own, first = curvature[rest][:, rest], u[rest]
    if rest.any():
        own = positive_part(own)
        follows = first + bounded_step(own, curvature[rest, number] * (u[number] - at), _WIDEST)
        # After a short move the curvature can be trusted to say where the others go.
        is_near = abs(u[number] - at) < 0.3
        values = [0.0, 0.0] if is_near else held(np.array([first, follows]))[0]
        first = follows if np.isfinite(values[1]) and not values[0] > values[1] else first
    peak = climb(held, first, own, tolerance)
    if not np.isfinite(peak.value):
        peak = climb(held, u[rest], own, tolerance)
    return Peak(np.insert(peak.u, number, at), peak.value, curvature, peak.converged)
