"""From a call of `itolab.fit` or `itolab.loglik` to a study, and from a study to its likelihood."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from itolab.core.checks import one_of
from itolab.inference.likelihood import Likelihood, Study
from itolab.inference.sample import read_sample
from itolab.inference.unknowns import held
from itolab.sde.coefficients import TIME
from itolab.sde.start import component_number

if TYPE_CHECKING:
    from itolab.inference.diffusion import Diffusion


def study_of(model: Any, x: Any, fixed: Any, reading: dict[str, Any], noise: Any, **options: Any) -> Study:
    """For an SDE or a Gaussian process. ``reading`` has the options of `read_sample`."""
    is_sde, is_text = model.kind == "sde", isinstance(noise, str)
    if is_sde and model.boundary:
        raise ValueError(
            "no likelihood allows for a boundary=; if the data never meet it, fit the model without it"
        )
    values = held(fixed, model.params, model.wanted.accepted if is_sde else model.params)
    if is_text:
        options["noise"] = one_of(noise, "noise, if it is text,", ["fit"])
    states = model.states if not is_sde or options.get("observe") is None else None
    if is_sde and states is None and options.get("observe") is not None:
        states = ["column"] * len(np.atleast_1d(options["observe"]))
    sample = read_sample(x, **reading, noise=None if is_text else noise, states=states)
    given = {name: value for name, value in options.items() if value is not None}
    return Study(model.with_params(values) if values else model, sample, tuple(values), given)


def likelihood_of(study: Study) -> Likelihood:
    if study.model.kind == "sde":
        return _of_sde(study)
    if study.model.kind in ("chain", "ctmc"):
        from itolab.inference.chains import chain_likelihood

        return chain_likelihood(study)
    if study.model.kind == "network":
        from itolab.inference.networks import network_likelihood

        return network_likelihood(study)
    from itolab.inference.kalman import ProcessLikelihood

    return ProcessLikelihood(study)


def with_options(study: Study, **options: Any) -> Study:
    return dataclasses.replace(study, options={**study.options, **options})


def likelihood_to_fit(study: Study) -> Likelihood:
    """It starts in equilibrium only if the model has one, and the data may have started there.

    A stationary start could explain a growth curve or an outbreak only by a slow rate and much noise.
    """
    x0 = study.options.get("x0")
    is_open = x0 == "diffuse" if isinstance(x0, str) else x0 is None or isinstance(x0, Mapping)
    if study.model.kind != "sde" or not is_open or (x0 is None and "t0" in study.options):
        return likelihood_of(study)
    from itolab.inference.diffusion import Diffusion

    diffusion = Diffusion(study)
    if _needs_particles(study, diffusion) and diffusion.seen is not None:
        x0 = _first_values(study, diffusion)
    elif (
        x0 is None and diffusion.structure.time_homogeneous and (_has_noise(study) or not diffusion.is_whole)
    ):
        x0 = "diffuse" if study.sample.starts_apart(diffusion.is_whole) else None
    return _of_sde(study, diffusion) if x0 is study.options.get("x0") else _of_sde(with_options(study, x0=x0))


def _first_values(study: Study, diffusion: Diffusion) -> Any:
    """The ``x0`` for a particle filter, in which "fit" stands for a value to be estimated."""
    from itolab.inference import openings
    from itolab.inference.particles import ParticleLikelihood

    x0, sample, unseen = study.options.get("x0"), study.sample, openings.unseen_states(diffusion)
    if isinstance(x0, Mapping):
        named = {component_number(name, diffusion.states, "x0") for name in x0}
        return {**x0, **{diffusion.states[k]: "fit" for k in unseen if k not in named}}
    is_apart = _has_noise(study) and sample.starts_apart(diffusion.is_whole)
    if not unseen:
        return (
            "diffuse" if is_apart or (_has_noise(study) and study.options.get("method") == "extended") else x0
        )
    if not openings.drives_the_seen(diffusion):
        is_settled = not diffusion.is_whole and not openings.is_unusually_lively(sample)
    else:
        is_many = len(unseen) * len(sample.series) > openings.MOST_ESTIMATED
        is_settled = is_many and not sample.starts_apart(False)
    if is_settled:
        usual = ParticleLikelihood(study, diffusion)
        with np.errstate(all="ignore"), contextlib.suppress(openings.NoEquilibrium):
            usual.adapt(usual.starts().points[0])
            return x0 or ("diffuse" if is_apart else None)
    return "fit" if study.model.x0 is None or diffusion.is_whole else study.model.x0


def _has_noise(study: Study) -> bool:
    return "noise" in study.options or (study.sample.noise is not None and bool(study.sample.noise.any()))


def _is_linear(diffusion: Diffusion) -> bool:
    return diffusion.structure.linear and diffusion.problem.bounds is None and not diffusion.model.jumps


def _is_hidden(study: Study, diffusion: Diffusion) -> bool:
    return _has_noise(study) or not diffusion.is_whole or "x0" in study.options


def _needs_particles(study: Study, diffusion: Diffusion) -> bool:
    from itolab.inference.transitions import exact_law, has_transform

    if method := study.options.get("method"):
        return method in ("particle", "extended")
    if _is_hidden(study, diffusion):
        return not _is_linear(diffusion)
    may_meet_edge = diffusion.problem.bounds is not None and not diffusion.structure.geometric
    is_asked = may_meet_edge and "particles" in study.options
    return bool(study.model.jumps) and (is_asked or not (exact_law(diffusion) or has_transform(diffusion)))


def _of_sde(study: Study, diffusion: Diffusion | None = None) -> Likelihood:
    from itolab.inference.diffusion import Diffusion
    from itolab.inference.expansions import is_smooth
    from itolab.inference.transitions import METHODS, Transitions, exact_law

    sample, options = study.sample, study.options
    filters = "kalman", "extended", "particle"
    method = options.get("method") and one_of(options["method"], "method", [*METHODS, *filters])
    diffusion = diffusion or Diffusion(study)
    has_noise, is_hidden, is_linear = _has_noise(study), _is_hidden(study, diffusion), _is_linear(diffusion)
    if method == "extended":
        if study.model.jumps:
            raise ValueError("method='extended' has no true likelihood for jumps; leave method out")
        from itolab.inference.extended import ExtendedLikelihood

        return ExtendedLikelihood(study, diffusion)
    if _needs_particles(study, diffusion):
        from itolab.inference.particles import ParticleLikelihood

        return ParticleLikelihood(study, diffusion)
    if "particles" in options:
        raise ValueError("particles= belongs to method='particle', and this fit needs no particle filter")
    # The filter's gradient for coefficients that vary in time is slow, and fine moment equations are as good.
    is_forced = (
        len(diffusion.unknowns) > 0 and diffusion.size <= 4 and not diffusion.structure.time_homogeneous
    )
    is_quick = exact_law(diffusion) or (method is None and is_forced and is_smooth(diffusion.equation, TIME))
    needs_filter = is_hidden or sample.has_holes or not is_quick
    if is_linear and (method == "kalman" or (method in (None, "exact") and needs_filter)):
        if diffusion.structure.deterministic and not has_noise:
            raise ValueError("the model has no noise, so exact data have no likelihood; give noise=")
        from itolab.inference.kalman import LinearLikelihood

        return LinearLikelihood(study, diffusion)
    if method == "kalman":
        raise ValueError("method='kalman' needs a linear SDE, and this model is not; leave method out")
    if is_hidden:
        raise ValueError(
            f"method={method!r} needs exact values of the whole state, and no x0; leave method out"
        )
    if method == "fourier" or (method is None and study.model.jumps and not exact_law(diffusion)):
        from itolab.inference.fourier import JumpLikelihood

        return JumpLikelihood(study, diffusion)
    return Transitions(study, diffusion)
