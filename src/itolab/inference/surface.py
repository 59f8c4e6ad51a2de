"""The maximum of a likelihood that is rough on a small scale, since it is simulated or its model has a threshold.

Differences are taken over about a standard error, where the roughness is small beside the curvature. Each
observation's own differences give the information (Berndt, Hall, Hall and Hausman), and a quadratic fitted
around the end gives the peak and its curvature.
"""

from typing import Any

import numpy as np

from itolab.core.errors import FitError
from itolab.inference.likelihood import Optimum, numbers_of
from itolab.inference.optimiser import Peak, bounded_step

_MOST_ROUNDS = 40
_REACH, _LONGEST_AXIS = 1.5, 0.6
_NO_INFORMATION, _NOISY, _HOPELESS = 0.02, 0.4, 10.0


def _axes(information: np.ndarray) -> np.ndarray:
    """Rows along the principal directions, each `_REACH` standard errors long if that is not too far."""
    values, vectors = np.linalg.eigh(information)
    return (vectors * np.minimum(_REACH / np.sqrt(np.maximum(values, 1e-12)), _LONGEST_AXIS)).T


def _scores(axes: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """A column for each observation, from its terms at plus and then minus the axes."""
    return np.linalg.solve(axes, np.subtract(*np.split(terms, 2, axis=1)).T / 2)


def _scored(axes: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slope and the information."""
    scores = _scores(axes, terms)
    return scores.sum(axis=1), scores @ scores.T + _NO_INFORMATION * np.eye(len(axes))


def scored_peak(objective: Any, u: np.ndarray, is_free: np.ndarray, guess: np.ndarray) -> Peak:
    """Of the free coordinates, by one step from a point nearby and a guess of the information."""
    axes = _axes(guess)
    points = np.tile(u, (1 + 2 * len(axes), 1))
    points[1:, is_free] += np.vstack([axes, -axes])
    terms = objective.likelihood.terms(objective.point(points), 0, 1)
    if not np.isfinite(terms).all():
        return Peak(u[is_free], -np.inf, guess, False)
    slope, information = _scored(axes, terms[:, 1:])
    step = bounded_step(information, slope, 1.0)
    return Peak(
        u[is_free] + step, terms[:, 0].sum() + step @ (slope - information @ step / 2), information, True
    )


def climb_surface(objective: Any, u: np.ndarray) -> Optimum:
    likelihood, size = objective.likelihood, len(u)

    def terms(points: np.ndarray, round_: int, more: int = 1) -> np.ndarray:
        values = objective.point(points)
        found = likelihood.terms(values, round_, more)
        return np.vstack([found, objective.prior.values(values)]) if objective.prior else found

    axes, last_gain = 0.1 * np.eye(size), np.inf
    for round_ in range(_MOST_ROUNDS):
        likelihood.adapt(objective.point(u))
        found = terms(np.vstack([u + axes, u - axes]), round_)
        if not np.isfinite(found).all():
            if np.abs(axes).max() < 1e-3:
                cause = likelihood.explain(objective.point(u))
                raise FitError(
                    f"the likelihood is zero near {objective.describe(u)}: {cause}; give other starting values"
                )
            axes = axes / 4
            continue
        slope, information = _scored(axes, found)
        step, axes = bounded_step(information, slope, 1.0), _axes(information)
        gain = slope @ step - 0.5 * step @ information @ step
        if gain < 0.15 * size:
            u = u + step
            break
        trials = u + np.array([0, 0.3, 1, 2, 4 if gain > 5 else 0.6])[:, None] * step
        values = np.nan_to_num(terms(trials, round_).sum(axis=0), nan=-np.inf)
        u, gain = trials[values.argmax()], values.max() - values[0]
        if max(gain, last_gain) < 0.5:
            break
        last_gain = gain
    else:
        raise FitError(
            f"the search did not settle (it stopped at {objective.describe(u)}); give more particles= if it "
            "is a filter's, or other "
            "starting values"
        )
    likelihood.adapt(objective.point(u))
    u, information = _refined(lambda points: terms(points, _MOST_ROUNDS, 2).sum(axis=0), u, information)
    point, stretch = objective.chart.points(u)
    value, error = likelihood.averaged(point)
    if not error < _HOPELESS:
        raise FitError(
            f"the filter loses track of the data near {objective.describe(u)}, where "
            f"{likelihood.explain(point) or f'its log-likelihood is uncertain by {error:.2g}'}; "
            "give more particles=, other starting values, or noise='fit'"
        )
    for round_ in range(2 * (error > _NOISY)):
        information = _shared(terms, u, information, _MOST_ROUNDS + 1 + 2 * round_)
    covariance = np.linalg.inv(information)
    is_flat = covariance.diagonal() > 0.25 / _NO_INFORMATION
    ends = np.minimum(point - objective.unknowns.lower, objective.unknowns.upper - point)
    on_bound = is_flat & (
        ends < 0.02 * np.minimum(objective.sizes, 1 + objective.sizes * np.isinf(objective.unknowns.upper))
    )
    kinds = numbers_of(on_bound), numbers_of(is_flat & ~on_bound)
    return Optimum(point, value, covariance * stretch * stretch[:, None], *kinds, error=error)


def _shared(terms: Any, u: np.ndarray, information: np.ndarray, attempt: int) -> np.ndarray:
    """What is left of the information when two independent filters must agree, so that their scatter adds none."""
    axes = _axes(information)
    found = [terms(np.vstack([u + axes, u - axes]), attempt + k) for k in range(2)]
    if not np.isfinite(found).all():
        return information
    root = np.linalg.cholesky(information)
    one, other = (np.linalg.solve(root, _scores(axes, own)) for own in found)
    shares, vectors = np.linalg.eigh((one @ other.T + other @ one.T) / 2)
    return (root @ vectors * shares.clip(0.2, 1)) @ (root @ vectors).T


def _refined(function: Any, u: np.ndarray, information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The peak and the curvature of a quadratic through points around ``u``, if that has a peak nearby."""
    size, axes = len(u), _axes(information)
    i, j = np.triu_indices(size)
    pairs = (np.eye(size)[i] + np.eye(size)[j]) / np.where(i == j, 2, 1)[:, None]
    design = np.vstack([np.zeros(size), pairs, -pairs])
    values = function(u + design @ axes)
    if not np.isfinite(values).all():
        return u, information
    products = -design[:, i] * design[:, j] * np.where(i == j, 0.5, 1)
    found = np.linalg.lstsq(np.column_stack([np.ones(len(design)), design, products]), values - values[0])[0]
    curvature, expected = np.zeros((size, size)), axes @ information @ axes.T
    curvature[i, j] = curvature[j, i] = found[1 + size :]
    whiten = np.linalg.inv(np.linalg.cholesky(expected))
    ratios = np.linalg.eigvalsh(whiten @ curvature @ whiten.T)
    # Where the two disagree so much, roughness or skewness has spoilt the quadratic.
    curvature = curvature if ratios[0] > 1 / 3 and ratios[-1] < 3 else expected
    inverse = np.linalg.inv(axes)
    return u + bounded_step(curvature, found[1 : 1 + size], 1.0) @ axes, inverse @ curvature @ inverse.T
