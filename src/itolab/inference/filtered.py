"""Fitting a model that needs a particle filter: the extended filter leads, and particles are added as needed."""

from __future__ import annotations

from typing import Any

import numpy as np

from itolab.core.errors import AccuracyWarning, FitError, warn
from itolab.inference.estimation import estimate
from itolab.inference.extended import ExtendedLikelihood, is_served
from itolab.inference.likelihood import Starts
from itolab.inference.openings import drives_the_seen
from itolab.inference.particles import ParticleLikelihood
from itolab.inference.result import ROUGH_FILTER, ROUGH_NOTE, Fit
from itolab.inference.studies import with_options

_MORE_PARTICLES = 8


def filtered_fit(particles: ParticleLikelihood, prior: Any) -> Fit:
    """By the extended filter if the particles confirm it, and else by the particles from its optimum."""
    study, smooth = particles.study, _extended(particles, prior)
    if smooth is None:
        with np.errstate(all="ignore"):
            return _with_enough(particles, prior, particles.starts())
    # With jumps it knows only two moments, which is enough for a start.
    may_stay = "method" not in study.options and not study.model.jumps
    with np.errstate(all="ignore"):
        if may_stay and smooth.likelihood.is_confirmed(smooth.optimum):  # type: ignore[attr-defined]
            return smooth
        starts = Starts(np.vstack([smooth.optimum.point, particles.starts().points]), smooth.sizes)
    found = _with_enough(particles, prior, starts)
    return smooth if may_stay and found.loglik < smooth.loglik - 2 else found


def filtered_value(particles: ParticleLikelihood, point: np.ndarray) -> tuple[float, float]:
    """The log-likelihood and its error, with more particles if it is rough. A filter that has collapsed refuses."""
    value, error = particles.averaged(point)
    if not error <= ROUGH_FILTER and "particles" not in particles.study.options:
        particles = _with_more(particles)
        particles.adapt(point)
        value, error = particles.averaged(point)
    if not np.isfinite(error):
        raise ValueError(
            f"the filter loses track of the data: {particles.explain(point)}. The model makes that very "
            f"unlikely; check its parameters, or give noise=, or more particles= than {particles.particles:,}"
        )
    if error > ROUGH_FILTER:
        warn(ROUGH_NOTE.format(error), AccuracyWarning)
    return value, error


def _with_more(particles: ParticleLikelihood) -> ParticleLikelihood:
    study = with_options(particles.study, particles=_MORE_PARTICLES * particles.particles)
    return ParticleLikelihood(study, particles.diffusion)


def _extended(particles: ParticleLikelihood, prior: Any) -> Fit | None:
    diffusion, study = particles.diffusion, particles.study
    is_helped = drives_the_seen(diffusion) or (diffusion.is_whole and not study.model.jumps)
    if not (is_served(diffusion) and is_helped):
        return None
    smooth = ExtendedLikelihood(with_options(study, method="extended"), diffusion)
    try:
        return Fit(smooth, *estimate(smooth, prior), prior)
    except FitError:
        return None


def _with_enough(particles: ParticleLikelihood, prior: Any, starts: Starts) -> Fit:
    """A rough filter's scatter passes for curvature, so its errors are too small as well as its peak misplaced."""
    study = particles.study
    try:
        found = Fit(particles, *estimate(particles, prior, starts), prior)
        if found.loglik_error <= ROUGH_FILTER or "particles" in study.options:
            return found
        starts = starts._replace(points=np.vstack([found.optimum.point, starts.points[:1]]))
    except FitError:
        if "particles" in study.options:
            raise
    more = _with_more(particles)
    return Fit(more, *estimate(more, prior, starts), prior)
