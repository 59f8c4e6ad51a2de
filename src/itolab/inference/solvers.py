"""The solvers of `itolab.fit` and `itolab.loglik` for SDEs and Gaussian processes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from itolab.core.errors import AccuracyWarning, warn
from itolab.core.loglik import LogLikelihood
from itolab.core.summary import counted
from itolab.inference.epoch import spacing, undated
from itolab.inference.estimation import estimate
from itolab.inference.faint import widened
from itolab.inference.jump_counts import are_cut_short
from itolab.inference.likelihood import Study
from itolab.inference.reflection import refuse_reflection
from itolab.inference.result import Fit
from itolab.inference.studies import likelihood_of, likelihood_to_fit, study_of, with_options
from itolab.inference.times import are_dates
from itolab.sde.model import SDE


def _by_particles(study: Study) -> Study:
    if method := study.options.get("method"):
        raise ValueError(
            f"jumps end at the edge of the domain, which method={method!r} does not allow for; leave method out"
        )
    return with_options(study, method="particle")


def fitted(study: Study, given_prior: Any) -> Fit:
    likelihood: Any = likelihood_to_fit(study)
    prior = given_prior
    if not len(likelihood.unknowns):
        raise ValueError(
            "there is nothing to fit: no parameter is free; for the likelihood alone, use il.loglik"
        )
    if prior is not None:
        from itolab.inference.bayes import Prior

        prior = Prior(prior, likelihood)
    elif likelihood.count <= likelihood.freedom and study.model.kind not in ("chain", "ctmc", "network"):
        raise ValueError(
            f"too few points: {counted(likelihood.count, 'observation')} cannot determine "
            f"{counted(likelihood.freedom, 'parameter')}; give more data, or hold some with fixed="
        )
    if likelihood.is_simulated:
        from itolab.inference.filtered import filtered_fit

        result = filtered_fit(likelihood, prior)
    else:
        result = Fit(likelihood, *estimate(likelihood, prior), prior)
    if are_cut_short(likelihood, result.optimum.point):
        return fitted(_by_particles(study), given_prior)
    refuse_reflection(likelihood, result.optimum.point)
    if prior is None:
        with np.errstate(all="ignore"):
            result = dataclasses.replace(result, optimum=widened(result.objective, result.optimum))
    for note in result.warnings:
        warn(note, AccuracyWarning)
    return result


def fit_sde(
    model: SDE,
    x: Any,
    *,
    seed: int,
    t: Any = None,
    dt: float | None = None,
    time_unit: Any = None,
    by: Any = None,
    method: str | None = None,
    fixed: Any = None,
    noise: Any = None,
    prior: Any = None,
    observe: Any = None,
    x0: Any = None,
    t0: float | None = None,
    particles: int | None = None,
    threads: int | None = None,
) -> Fit:
    reading = {"t": t, "dt": dt, "time_unit": time_unit, "by": by}
    options = {"observe": observe, "x0": x0, "t0": t0, "particles": particles, "threads": threads}
    study = study_of(model, x, fixed, reading, noise, method=method, seed=seed, **options)
    study.sample.check_varies()
    return fitted(study, prior)


def fit_gaussian(
    process: Any,
    x: Any,
    *,
    t: Any = None,
    dt: float | None = None,
    time_unit: Any = None,
    by: Any = None,
    method: str | None = None,
    fixed: Any = None,
    noise: Any = None,
    prior: Any = None,
    x0: Any = None,
    threads: int | None = None,
) -> Fit:
    reading = {"t": t, "dt": spacing(process, x, t, dt, time_unit), "time_unit": time_unit, "by": by}
    study = study_of(_prior_process(process), x, fixed, reading, noise, method=method, x0=x0, threads=threads)
    study.sample.check_varies()
    return fitted(_given_origin(study), prior)


def _given_origin(study: Study) -> Study:
    """Where a process such as Brownian motion has no variance yet, an exact value is its mean and no more."""
    process, sample = study.model, study.sample
    firsts = sample.edges[:-1]
    certain = firsts[np.atleast_1d(process.var(sample.t[firsts])) == 0]
    is_exact = "noise" not in study.options and (sample.noise is None or not sample.noise[certain].any())
    if len(certain) == 1 and "noise" in study.options and "mean" in process.params.keys() - study.fixed:
        # The mean could match that value while the noise shrinks, so the likelihood would have no maximum.
        rest = sample.pick(np.delete(np.arange(len(sample)), certain))
        return Study(process, rest, study.fixed, study.options)
    if not (len(certain) and is_exact and "mean" in process.params) or np.ptp(sample.x[certain]):
        return study
    level = float(sample.x[certain[0], 0])
    if "mean" in study.fixed and process.params["mean"] != level:
        return study
    rest = sample.pick(np.delete(np.arange(len(sample)), certain))
    options = {name: value for name, value in study.options.items() if name != "x0"}
    return Study(process.with_params(mean=level), rest, tuple({*study.fixed, "mean"}), options)


def _prior_process(process: Any) -> Any:
    from itolab.gaussian.process import GaussianProcess, as_process

    process = as_process(process)
    if not isinstance(process, GaussianProcess):
        raise TypeError(
            f"a {type(process).__name__} has no parameters to fit; give its prior, with all of the data"
        )
    return process


def check_has_values(model: Any, names: Iterable[str]) -> None:
    if missing := [name for name in names if name not in model.params]:
        raise ValueError(
            f"there is no value for {', '.join(missing)}; give each in params=, or estimate it with il.fit"
        )


def loglik_sde(
    model: SDE,
    x: Any,
    *,
    seed: int,
    t: Any = None,
    dt: float | None = None,
    time_unit: Any = None,
    by: Any = None,
    noise: Any = None,
    observe: Any = None,
    x0: Any = None,
    t0: float | None = None,
    method: str | None = None,
    gradient: bool = False,
    particles: int | None = None,
    threads: int | None = None,
) -> LogLikelihood:
    check_has_values(model, model.wanted.required)
    reading = {"t": t, "dt": dt, "time_unit": time_unit, "by": by}
    options = {"observe": observe, "x0": x0, "t0": t0, "particles": particles, "threads": threads}
    study = study_of(
        model,
        x,
        None if gradient else list(model.params),
        reading,
        _given(noise),
        method=method,
        seed=seed,
        **options,
    )
    likelihood = likelihood_of(study)
    if (
        likelihood.method == "kalman"
        and len(study.sample.series) == 1
        and gradient
        and _is_one_array(x, t, time_unit, by)
    ):
        from itolab.gaussian.conditioning import loglik_sde as of_arrays

        return of_arrays(
            model, x, t=t, dt=dt, noise=noise, observe=observe, x0=x0, t0=t0, gradient=True, threads=threads
        )
    return evaluated(likelihood, gradient)


def loglik_gaussian(
    process: Any,
    x: Any,
    *,
    t: Any = None,
    dt: float | None = None,
    time_unit: Any = None,
    by: Any = None,
    noise: Any = None,
    observe: Any = None,
    x0: Any = None,
    method: str | None = None,
    params: Mapping[str, Any] | None = None,
    gradient: bool = False,
    threads: int | None = None,
) -> LogLikelihood:
    options: dict[str, Any] = {"method": method, "threads": threads}
    dt = spacing(process, x, t, dt, time_unit)
    is_one_series = (
        by is None and dt is None and x0 is None and (hasattr(x, "time_column") or getattr(x, "ndim", 0) == 1)
    )
    if is_one_series and not _is_one_array(x, t, time_unit, by):
        x, t, _ = undated(x, t, dt, time_unit, process)
    if is_one_series or (x0 is None and _is_one_array(x, t, time_unit, by)):
        from itolab.gaussian.conditioning import loglik_gaussian as of_arrays

        return of_arrays(
            process,
            x,
            t=t,
            dt=dt,
            noise=_given(noise),
            observe=observe,
            params=params,
            gradient=gradient,
            **options,
        )
    process = _prior_process(process)
    process = process.with_params(params) if params else process
    reading = {"t": t, "dt": dt, "time_unit": time_unit, "by": by}
    study = study_of(
        process, x, None if gradient else list(process.params), reading, _given(noise), x0=x0, **options
    )
    likelihood: Any = likelihood_of(study)
    result = evaluated(likelihood, gradient)
    for part in likelihood.parts if result.method != "kalman" else ():
        part.determined()
    return result


def _is_one_array(x: Any, t: Any, time_unit: Any, by: Any) -> bool:
    """Whether `itolab.gaussian` can take the data as they are. It also gives the gradient in the noise."""
    is_several = by is not None or (isinstance(x, list | tuple) and len(x) > 0 and np.size(x[0]) > 1)
    is_timed = hasattr(x, "time_column") or hasattr(x, "states") or (t is None and hasattr(x, "iloc"))
    return not (is_several or is_timed or time_unit or are_dates(t))


def _given(noise: Any) -> Any:
    if isinstance(noise, str):
        raise ValueError(f"noise must be a standard deviation here, got {noise!r}; il.fit can estimate it")
    return noise


def evaluated(likelihood: Any, gradient: bool = False) -> LogLikelihood:
    """At the model's own values."""
    point, facts = likelihood.unknowns.given, {}
    if np.isnan(point).any():
        raise ValueError("x0 must give each hidden state a value or a law here; il.fit can estimate them")
    if not likelihood.count and likelihood.method != "kalman":
        raise ValueError(
            "too few points: the likelihood is conditional on the first value, so it needs two or more"
        )
    if are_cut_short(likelihood, point):
        return evaluated(likelihood_of(_by_particles(likelihood.study)), gradient)
    signs = np.where(likelihood.unknowns.flat(likelihood.given_values()) * point < 0, -1, 1)
    with np.errstate(all="ignore"):
        likelihood.adapt(point)
        if likelihood.is_simulated:
            if gradient:
                raise ValueError("a particle filter has no gradient; leave gradient out")
            from itolab.inference.filtered import filtered_value

            value, facts["standard_error"] = filtered_value(likelihood, point)
        elif gradient:
            (value,), (slopes,) = likelihood(point[None])
            facts["gradient"] = likelihood.unknowns.named(slopes * signs)
        else:
            (value,) = likelihood.values(point[None])
        if np.isnan(value):
            raise ValueError(f"the likelihood is undefined at these parameters: {likelihood.explain(point)}")
    refuse_reflection(likelihood, point)
    for note in likelihood.doubts(point) if likelihood.has_floor else ():
        warn(note, AccuracyWarning)
    return LogLikelihood.of(value, method=likelihood.method, observations=likelihood.count, **facts)
