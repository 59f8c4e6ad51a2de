"""The solvers of `itolab.loglik` and `itolab.condition` for Gaussian processes and linear SDEs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from itolab.gaussian.last_digits import determined
from itolab.gaussian.likelihood import KernelLikelihood, LogLikelihood, SDELikelihood, centred
from itolab.gaussian.linear_sde import LinearSDE
from itolab.gaussian.observations import Observations, no_observations, read_column, read_observations
from itolab.gaussian.posterior import FactoredPosterior, GaussianSDE, KalmanPosterior, Posterior
from itolab.gaussian.process import GaussianProcess, as_process
from itolab.sde.model import SDE
from itolab.sde.start import is_law

Params = Mapping[str, Any] | None


def loglik_gaussian(
    process: Any,
    y: Any,
    *,
    t: Any = None,
    dt: float | None = None,
    noise: Any = None,
    observe: Any = None,
    method: str | None = None,
    params: Params = None,
    gradient: bool = False,
    threads: int | None = None,
) -> LogLikelihood:
    if isinstance(process, Posterior):
        if gradient:
            raise ValueError("a posterior has no gradient; take that of its prior, with all of the data")
        options: dict[str, Any] = {"observe": observe, "method": method, "params": params, "threads": threads}
        whole = condition_gaussian(process, y, t=t, dt=dt, noise=noise, **options)
        both = whole.loglik
        result = LogLikelihood.of(both - process.loglik, **vars(both))
        result.observations -= process.loglik.observations
        return determined(result, whole.data)
    data = read_column(y, t, dt, noise)
    return KernelLikelihood(_prior(process, params, observe), data, method, threads).determined(
        gradient=gradient
    )


def condition_gaussian(
    process: Any,
    y: Any,
    *,
    t: Any = None,
    dt: float | None = None,
    noise: Any = None,
    observe: Any = None,
    method: str | None = None,
    params: Params = None,
    threads: int | None = None,
) -> Posterior:
    earlier = process if isinstance(process, Posterior) else None
    if earlier and params:
        raise ValueError("a posterior's parameters are fixed; give params= with its prior")
    if isinstance(earlier, KalmanPosterior) and isinstance(earlier.prior, LinearSDE):
        _only_kalman(method)
        y, observe = _by_name(y, observe, earlier.prior.states)
        data = read_observations(y, t, dt, noise)
        is_own = observe is None and data.channels == len(earlier.shown)
        old, new = (
            earlier.smoother.system.seen,
            earlier.shown if is_own else earlier.prior.seen(observe, data.channels),
        )
        data = earlier.data.joined(data.replace(channel=data.channel + len(old)))
        return KalmanPosterior(earlier.prior, earlier.prior.system(np.vstack([old, new])), data, threads)
    prior, data = _prior(earlier.prior if earlier else process, params, observe), read_column(y, t, dt, noise)
    data = earlier.data.joined(data) if earlier else data.copied()
    system = prior.system(method, len(data), centred(prior, data).least_noise)
    if system is None:
        return FactoredPosterior(prior, data, method)
    return KalmanPosterior(prior, system, data, threads)


def _prior(process: Any, params: Params, observe: Any) -> GaussianProcess:
    if observe is not None:
        raise ValueError("observe= picks among the states of an SDE, and this process has one; leave it out")
    process = as_process(process)
    if not isinstance(process, GaussianProcess):
        process = process.to_gaussian_process()
    return process.with_params(params) if params else process


def _only_kalman(method: str | None) -> None:
    if method not in (None, "kalman", "exact"):
        raise ValueError(f"method must be 'kalman' for a linear SDE, got {method!r}")


def _by_name(y: Any, observe: Any, states: Any) -> tuple[Any, Any]:
    """Take ``observe`` from the keys of a dict, or from a table's columns if they are all states."""
    if isinstance(y, Mapping):
        if observe is not None:
            raise ValueError("the keys of x already say what is observed; leave observe= out")
        if len({np.shape(column) for column in y.values()}) != 1:
            raise ValueError("the series in x must be equally long; fill the times that one lacks with NaN")
        return np.column_stack(list(y.values())), list(y)
    names = list(getattr(y, "columns", [getattr(y, "name", None)]))
    return y, names if observe is None and set(names) <= set(states or ()) else observe


def observed_sde(
    model: SDE,
    y: Any,
    t: Any,
    dt: float | None,
    noise: Any,
    observe: Any,
    x0: Any,
    t0: float | None,
    *,
    bridge: bool,
) -> tuple[LinearSDE, np.ndarray, Observations]:
    """The model with its start, the matrix that it is seen through, and the data.

    The model's own ``x0`` counts only for a ``bridge``, or if it is a law and there is no stationary one.
    """
    y, observe = _by_name(y, observe, model.states_for(model.x0))
    data = read_observations(y, t, dt, noise)
    size = np.shape(observe)[1] if np.ndim(observe) == 2 else data.channels
    span = float(data.t[0]), float(data.t[-1])
    if x0 is None and (t0 is not None or (bridge and span[0] > 0 and not data.noise.any())):
        x0 = model.x0
    linear = LinearSDE(model, x0, t0, span, size)
    if x0 is None and noise is None and not bridge and data.channels == linear.size:
        linear.start = "diffuse"
    elif x0 is None and linear.start == "diffuse" and is_law(model.x0):
        linear = LinearSDE(model, model.x0, None, span, size)
    return linear, linear.seen(observe, data.channels), data


def loglik_sde(
    model: SDE,
    y: Any,
    *,
    t: Any = None,
    dt: float | None = None,
    noise: Any = None,
    observe: Any = None,
    x0: Any = None,
    t0: float | None = None,
    method: str | None = None,
    gradient: bool = False,
    threads: int | None = None,
) -> LogLikelihood:
    _only_kalman(method)
    linear, seen, data = observed_sde(model, y, t, dt, noise, observe, x0, t0, bridge=False)
    return SDELikelihood(linear, seen, data, threads)(gradient=gradient)


def condition_sde(
    model: SDE,
    y: Any,
    *,
    t: Any = None,
    dt: float | None = None,
    noise: Any = None,
    observe: Any = None,
    x0: Any = None,
    t0: float | None = None,
    method: str | None = None,
    threads: int | None = None,
) -> Posterior:
    _only_kalman(method)
    linear, seen, data = observed_sde(model, y, t, dt, noise, observe, x0, t0, bridge=True)
    return KalmanPosterior(linear, linear.system(seen), data.copied(), threads)


def unconditioned(model: SDE, x0: Any, t0: float | None, size: int = 1) -> KalmanPosterior:
    if not isinstance(model, SDE):
        raise TypeError(f"model must be a linear il.SDE, got a {type(model).__name__}")
    x0 = next(value for value in (x0, model.x0, "stationary") if value is not None)
    linear = LinearSDE(model, x0, t0, (t0 or 0.0, t0 or 0.0), size)
    if linear.start == "diffuse":
        raise ValueError("a diffuse start has no mean or covariance until there are data; use il.condition")
    return GaussianSDE(linear, linear.system(np.eye(linear.size)), no_observations())
