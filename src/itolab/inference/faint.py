"""Errors that allow for a noise which the data can barely detect.

Its estimate is often 0, or far too low, since a level or a first value can stand in for much of it. The curvature
there gives the others the errors of a model without it. So they are averaged over the sizes that it may have, each
weighted by the likelihood with the other parameters integrated out by Laplace's method.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from itolab.inference.estimation import Objective
from itolab.inference.likelihood import Optimum
from itolab.inference.optimiser import Peak, climb, positive_part, restricted, survey, widths_of
from itolab.inference.surface import scored_peak

_DETECTED = 3.0
"""A noise of so many standard errors is known well enough."""

_RATIO, _MOST_SIZES, _NEGLIGIBLE = 1.6, 14, 5.0
_LEAST_CURVATURE, _WORTH_A_CHANGE = 0.25, 1.2


def widened(objective: Objective, optimum: Optimum) -> Optimum:
    """The same estimates, with a larger covariance if a faint noise calls for one."""
    likelihood, point, base = objective.likelihood, optimum.point, optimum.covariance
    faint = [k for k in likelihood.noise_scales if not point[k] > _DETECTED * optimum.stderr[k]]
    if likelihood.fits_noise:
        # Off its bound, the curvature allows well enough for the measurement's.
        doubtful = (*optimum.on_bound, *optimum.unidentified * likelihood.is_rough)
        faint += [k for k in doubtful if k >= likelihood.unknowns.places["noise"].start]
    if not faint:
        return optimum
    is_free, covariance = np.isfinite(optimum.stderr), base
    is_free[faint] = False
    for number in faint if is_free.any() else ():
        squares = _mean_squares(objective, optimum, is_free, number)
        if (squares.diagonal() > _WORTH_A_CHANGE**2 * base.diagonal())[is_free].any():
            is_met = squares.diagonal() > 0
            covariance = covariance + _excess(squares, base * np.outer(is_met, is_met))
    return dataclasses.replace(optimum, covariance=covariance, is_widened=covariance is not base)


def _excess(larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    """The difference, in the directions in which it is positive."""
    scale = np.sqrt(np.maximum(larger, smaller).diagonal())
    values, vectors = np.linalg.eigh((larger - smaller) / np.outer(*[np.where(scale, scale, 1)] * 2))
    vectors *= scale[:, None]
    return (vectors * np.maximum(values, 0)) @ vectors.T


def _mean_squares(objective: Objective, optimum: Optimum, is_free: np.ndarray, number: int) -> np.ndarray:
    """Of the parameters' distances from their estimates."""
    weights: list[float] = []
    squares = []
    for peak in _peaks(objective, optimum, is_free, number):
        curvature = positive_part(peak.curvature) + _LEAST_CURVATURE * np.eye(len(peak.curvature))
        point, stretch = objective.chart.points(peak.u)
        miss, own = point - optimum.point, stretch[is_free]
        squares.append(np.outer(miss, miss))
        squares[-1][np.ix_(is_free, is_free)] += np.linalg.inv(curvature) * own * own[:, None]
        # The first size stands for all smaller ones too.
        width = point[number] * (np.log(_RATIO) if weights else _RATIO**0.5)
        weights.append(peak.value - np.linalg.slogdet(curvature)[1] / 2 + np.log(width))
        if weights[-1] < max(weights) - _NEGLIGIBLE:
            break
    if not weights:
        return optimum.covariance
    return np.average(squares, axis=0, weights=np.exp(np.subtract(weights, max(weights))))


def _peaks(objective: Objective, optimum: Optimum, is_free: np.ndarray, number: int) -> Iterator[Peak]:
    """With the noise held at growing sizes, from the least that matters. Curvatures are of the free parameters."""
    chart = objective.chart
    u = chart.coordinates(optimum.point)
    trials = np.tile(u, (16, 1))
    trials[:, number] = np.linspace(-12, 3, len(trials))
    matters = ~(np.abs((values := objective.values(trials)) - values[0]) < 0.15)
    u[number] = trials[matters.argmax(), number] - 1 if matters.any() else 0.0
    own = chart.points(u)[1][is_free]
    curvature = np.linalg.pinv(optimum.covariance[np.ix_(is_free, is_free)] / own / own[:, None])
    for _ in range(_MOST_SIZES):
        if objective.likelihood.is_rough:
            u[is_free], value, curvature, _ = scored_peak(objective, u, is_free, curvature)
        else:
            function = restricted(objective, u, is_free)
            u[is_free] = climb(function, u[is_free], curvature, 0.02).u
            value, _, curvature = survey(function, u[is_free], widths_of(curvature))
        if not np.isfinite(value + curvature.sum()):
            return
        yield Peak(u.copy(), value, curvature, True)
        u[number] += np.log(_RATIO)
