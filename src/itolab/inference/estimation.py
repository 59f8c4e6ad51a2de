"""From a likelihood to its maximum: the starts, the climb, and what kind of maximum it is."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from itolab.core.errors import FitError
from itolab.inference.likelihood import Likelihood, Optimum, Starts
from itolab.inference.optimiser import Peak, climb, climb_holding, positive_part, principal_axes, widths_of
from itolab.inference.unknowns import Chart

_SUSPECT_WIDTH, _SUSPECT_INFLATION = 4.0, 30.0
_SPARE_STARTS = 3
_CARRIED = 0.1
"""A parameter that a level ridge moves by this share of its standard error is not identified either."""


class Objective:
    """The log-likelihood plus any log prior, in a chart's coordinates."""

    def __init__(self, likelihood: Likelihood, prior: Any, sizes: np.ndarray) -> None:
        self.likelihood, self.prior, self.sizes = likelihood, prior, sizes
        self.unknowns = prior.unknowns if prior else likelihood.unknowns
        self.chart, self.flat, self.tolerance = (
            Chart(self.unknowns, sizes),
            likelihood.flat,
            likelihood.tolerance,
        )

    def __call__(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, stretch = self.chart.points(u)
        values, slopes = self.likelihood(points)
        if self.prior:
            values, slopes = values + self.prior.values(points), slopes + self.prior.slopes(points, stretch)
        return values, slopes * stretch

    def values(self, u: np.ndarray) -> np.ndarray:
        points = self.point(u)
        values = self.likelihood.values(points) + (self.prior.values(points) if self.prior else 0)
        return np.where(np.isfinite(values), values, -np.inf)

    def point(self, u: np.ndarray) -> np.ndarray:
        return self.chart.points(u)[0]

    def describe(self, u: np.ndarray) -> str:
        return ", ".join(
            f"{name}={x:.3g}" for name, x in zip(self.unknowns.labels, self.point(u), strict=True)
        )


def estimate(
    likelihood: Likelihood, prior: Any = None, starts: Starts | None = None, *, errors: bool = True
) -> tuple[Optimum, np.ndarray]:
    """The maximum, and the parameters' usual sizes. A `FitError` says why if there is none."""
    with np.errstate(all="ignore"):
        if not prior and (optimum := likelihood.closed_form()):
            return optimum, np.where(optimum.point == 0, 1, np.abs(optimum.point))
        starts = starts or likelihood.starts()
        objective = Objective(likelihood, prior, starts.sizes)
        points = np.vstack([starts.points, prior.middle(starts.points[0])]) if prior else starts.points
        points = objective.unknowns.inside(points, starts.sizes)
        likelihood.adapt(points[0])
        ranked = in_order_of_height(objective, objective.chart.coordinates(points))
        if likelihood.is_rough:
            from itolab.inference.surface import climb_surface

            return climb_surface(objective, ranked[0]), starts.sizes
        try:
            optimum = _highest(objective, ranked, starts.tries)
        except FitError:
            if not (likelihood.retreat() and likelihood.adapt(points[0])):
                raise
            optimum = _highest(objective, ranked, starts.tries)
        for _ in range(3):
            if not likelihood.adapt(optimum.point):
                break
            optimum = _highest(objective, np.vstack([objective.chart.coordinates(optimum.point), ranked]), 1)
        if not errors:
            return optimum, starts.sizes
        if prior:
            optimum = dataclasses.replace(optimum, value=float(likelihood.values(optimum.point[None])[0]))
        return dataclasses.replace(optimum, covariance=likelihood.covariance(optimum)), starts.sizes


def in_order_of_height(objective: Objective, candidates: np.ndarray) -> np.ndarray:
    if len(candidates) == 1:
        return candidates
    values = objective.values(candidates)
    order = np.argsort(-values, kind="stable")
    is_new = np.append(True, np.abs(np.diff(values[order])) > 1e-3) & np.isfinite(values[order])
    return candidates[order[is_new]] if is_new.any() else candidates[:1]


def _highest(objective: Objective, starts: np.ndarray, tries: int) -> Optimum:
    """Climb from the first few starts, and from more while no regular maximum has been found."""
    best, failed = None, None
    for number, start in enumerate(starts[: tries + _SPARE_STARTS]):
        if number >= tries and best and not (best.on_bound or best.unidentified):
            break
        peak = climb(objective, start, None, objective.tolerance)
        if best and not peak.value > best.value + max(1e-4, objective.flat):
            continue
        found = _examined(objective, peak, start) if peak.converged else peak
        if isinstance(found, Optimum):
            best = found
        elif np.isfinite(found.value) and (failed is None or found.value > failed[0].value):
            failed = found, start
    # A lower peak is no maximum, unless the higher ground is a flight to infinity, as a mixture's may be.
    is_beaten = (
        best and failed and failed[0].value > best.value + 2 and np.abs(failed[0].u - failed[1]).max() < 10
    )
    if best and not is_beaten:
        return _with_usual_signs(objective, best) if tries > 1 else best
    if failed is None:
        cause = objective.likelihood.explain(objective.point(starts[0]))
        raise FitError(
            f"the likelihood is zero or undefined at every start that was tried, such as "
            f"{objective.describe(starts[0])}{cause and ': '}{cause}; give the parameters starting values"
        )
    peak, start = failed
    moved = peak.u - start
    labels = objective.unknowns.labels
    grows = (moved > 0) | (~objective.chart.is_bounded & (np.abs(peak.u) > 1))
    fleeing = [
        f"{labels[k]} {'grows' if grows[k] else 'shrinks'}" for k in np.flatnonzero(np.abs(moved) > 10)
    ]
    cause = f"it keeps rising as {' and '.join(fleeing)}" if fleeing else "the search did not settle"
    raise FitError(
        f"no maximum of the likelihood was found: {cause} (it stopped at {objective.describe(peak.u)}). "
        "Give other starting values, hold a parameter with fixed=, or try a simpler model"
    )


def _with_usual_signs(objective: Objective, optimum: Optimum) -> Optimum:
    """Where one or two negative values could as well be positive, as in ``a*tanh(x/b)``, make them so."""
    unknowns = objective.unknowns
    negative = np.flatnonzero((optimum.point < 0) & ~(unknowns.given < 0) & (unknowns.upper > 0))[:6].tolist()
    for chosen in [*itertools.combinations(negative, 2), *itertools.combinations(negative, 1)]:
        signs = np.where(np.isin(np.arange(len(unknowns)), chosen) & (optimum.point < 0), -1.0, 1.0)
        if (
            abs(objective.values(objective.chart.coordinates(optimum.point * signs)[None])[0] - optimum.value)
            < objective.flat
        ):
            covariance = optimum.covariance * signs * signs[:, None]
            optimum = dataclasses.replace(optimum, point=optimum.point * signs, covariance=covariance)
    return optimum


def _examined(objective: Objective, peak: Peak, start: np.ndarray) -> Optimum | Peak:
    """Walk along each direction that looks flat, to tell a bound from a ridge, and both from a false peak."""
    for _ in range(4):
        widths = np.sqrt(np.linalg.inv(positive_part(peak.curvature)).diagonal())
        is_suspect = (widths > _SUSPECT_WIDTH) | (widths > _SUSPECT_INFLATION * widths_of(peak.curvature))
        if np.linalg.eigvalsh(_normalised(peak.curvature))[0] < 0:
            is_suspect[:] = True
        kinds, highest, drift = {}, peak, np.zeros(len(start))
        for number in np.flatnonzero(is_suspect).tolist():
            kinds[number], met = _walk(objective, peak, number, min(widths[number], 0.5), start[number])
            highest = max(highest, *met, key=lambda found: found.value)
            for found in met * (kinds[number] == "unidentified"):
                drift = np.maximum(
                    drift, np.abs(found.u - peak.u) * (found.value > peak.value - objective.flat)
                )
            if highest.value > peak.value + 10 * objective.flat:
                break
        else:
            return _optimum(objective, peak, kinds, drift)
        if not (peak := climb(objective, highest.u, None, objective.tolerance)).converged:
            break
    return peak._replace(converged=False)


def _walk(
    objective: Objective, peak: Peak, number: int, stride: float, start: float
) -> tuple[str, list[Peak]]:
    """What the profile of one coordinate shows, and the points that were met."""

    def held(before: Peak, at: float) -> Peak:
        found = climb_holding(objective, before.u, peak.curvature, number, at, objective.tolerance)
        return found if np.isfinite(found.value) else found._replace(value=-np.inf)

    here, flat = peak.u[number], objective.flat + 1e-12 * abs(peak.value)
    met = [held(peak, here + side * stride) for side in (-1, 1)]
    kind = "regular" if max(found.value for found in met) < peak.value - flat else "unidentified"
    if kind != "regular" and abs(here - start) > 2:
        last = met[int(start > here)]
        for at in np.linspace(here, start, 2 + int(abs(here - start) / 2))[1:]:
            met.append(last := held(last, at))
            if abs(last.value - peak.value) > max(1e-3, 10 * flat):
                ends = objective.unknowns.lower[number], objective.unknowns.upper[number]
                heading = np.diff(objective.point(np.array([last.u, peak.u]))[:, number])[0]
                kind = "bound" if np.isfinite(ends[int(heading > 0)]) else "unidentified"
                break
    return kind, met


def _normalised(curvature: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.abs(curvature.diagonal()) + 1e-7)
    return curvature / scale / scale[:, None]


def _remeasured(objective: Objective, point: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """From differences along its own axes. Those along the parameters' lose digits if two are nearly collinear."""
    axes = principal_axes(covariance)
    for _ in range(4):
        nudge = 1e-3 / max(
            1,
            (
                np.abs(axes) / np.minimum(point - objective.unknowns.lower, objective.unknowns.upper - point)
            ).max(),
        )
        u = objective.chart.coordinates(point + nudge * np.vstack([-axes, axes]))
        down, up = np.split(objective(u)[1] / objective.chart.points(u)[1] @ axes.T, 2)
        curvature = (down - up + (down - up).T) / (4 * nudge)
        if not np.isfinite(curvature).all():
            return covariance
        values, vectors = np.linalg.eigh(curvature)
        axes = (vectors / np.sqrt(np.abs(values) + 1e-12)).T @ axes
        if values[0] > 0.5 and values[-1] < 2:
            return axes.T @ axes
    return covariance


def _optimum(objective: Objective, peak: Peak, kinds: dict[int, str], drift: np.ndarray) -> Optimum:
    """``drift`` is how far each coordinate was seen to move along a level ridge."""
    on_bound, unidentified = ([k for k in kinds if kinds[k] == kind] for kind in ("bound", "unidentified"))
    point, stretch = objective.chart.points(peak.u)
    # The others' errors must allow for every combination that the data do determine.
    kept = [k for k in range(len(point)) if k not in on_bound + unidentified]
    for number in unidentified:
        block = np.ix_(*[[*kept, number]] * 2)
        if (
            peak.curvature[number, number] > 1e-3
            and np.linalg.eigvalsh(_normalised(peak.curvature[block]))[0] > 1e-4
        ):
            kept.append(number)
    covariance, block = np.zeros_like(peak.curvature), np.ix_(kept, kept)
    if kept:
        covariance[block] = np.linalg.inv(positive_part(peak.curvature[block]))
    # The range of a parameter along a ridge may be too short for its own walk to find.
    is_carried = (drift > _CARRIED * np.sqrt(covariance.diagonal())) & (covariance.diagonal() > 0)
    unidentified = sorted({*unidentified, *np.flatnonzero(is_carried).tolist()})
    for number in on_bound:
        ends = objective.unknowns.lower[number], objective.unknowns.upper[number]
        moved = point.copy()
        moved[number] = min(ends, key=lambda end: abs(end - point[number]))
        both = objective.likelihood.values(np.array([point, moved]))
        if abs(both[1] - both[0]) < objective.flat and objective.likelihood.allows(moved):
            point = moved
    covariance *= stretch * stretch[:, None]
    if kinds and not (on_bound or unidentified):
        covariance = _remeasured(objective, point, covariance)
    return Optimum(point, float(peak.value), covariance, tuple(on_bound), tuple(unidentified))
