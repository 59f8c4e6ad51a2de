"""The log-density along a flow, by the continuity equation: ``d log p/dt = -div v`` on each path."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.checks import one_of, positive_integer, positive_number, real_array
from itolab.core.summary import Summarised, counted
from itolab.engine.frameworks import Array, Framework, as_batch, carries_gradient, framework_of
from itolab.generative.reversal import Flow
from itolab.generative.schedules import Schedule
from itolab.sde.batch.control import controlled_steps, embedded_step
from itolab.sde.batch.functions import Field, Functions
from itolab.sde.batch.reading import functions_of
from itolab.sde.batched import Batched
from itolab.sde.model import SDE

_EXACT_SIZE = 64
_DROWNED = 10
"""The least ``sigma/alpha`` at which a schedule's law counts as its noise alone."""


@dataclass(frozen=True, eq=False, repr=False)
class Likelihood(Summarised):
    """Log-densities of a batch of states, in the batch's framework.

    Attributes
    ----------
    value : one for each state.
    standard_error : of each value, from Hutchinson's probes; zero with the exact trace, and NaN with one probe.
    error : the sum of the steps' estimated errors in each value.
    end : where the flow took the states.
    trace : ``"exact"`` or ``"hutchinson"``.
    steps : how many steps the batch took.
    """

    value: Array
    standard_error: Array
    error: Array
    end: Array
    trace: str
    steps: int

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(framework_of(self.value).known(self.value), dtype=dtype, copy=copy)

    def _headline(self) -> str:
        return f"{counted(len(self.value), 'state')}, mean log-density {np.mean(np.asarray(self)):.6g}"

    def _facts(self) -> dict[str, list[str]]:
        error, spread = (np.asarray(framework_of(v).known(v)) for v in (self.error, self.standard_error))
        return {
            "method": [f"{self.trace} trace, {counted(self.steps, 'step')}"],
            "step error": [f"about {error.max():.1e} at most"],
            "sampling": [f"a value's standard error is about {spread.mean():.2g}" if spread.any() else ""],
        }


def log_likelihood(
    flow: SDE,
    x: Array,
    t: Any = (0.0, 1.0),
    *,
    law: Any = None,
    trace: str | None = None,
    probes: int = 8,
    tol: float = 1e-5,
    rng: Any = None,
) -> Likelihood:
    """The log-density at time ``t[0]`` of each state in ``x``, given the law at ``t[1]``.

    Parameters
    ----------
    flow : an `ODE`, such as `itolab.probability_flow` makes.
    x : a batch, ``(n, *state)``. In JAX or PyTorch the flow's functions take the whole batch, and the
        result has gradients.
    law : anything with ``logpdf``, or that function itself. By default it is a schedule's noise for that
        schedule's probability flow, and a standard normal for an ODE that you wrote.
    trace : ``"exact"``, which costs a derivative for each component, or ``"hutchinson"``, which costs one for
        each of its ``probes``. By default, exact up to 64 components.
    tol : the error allowed in each step.

    Examples
    --------
    >>> import itolab as il
    >>> shrink = il.ODE(lambda t, x: -x)
    >>> log_likelihood(shrink, [0.0, 1.0]).value.round(4)
    array([-1.9189, -1.9866])
    """
    if not isinstance(flow, SDE):
        raise TypeError(f"flow must be an il.ODE or il.probability_flow(sde, score), got {flow!r:.60}")
    framework, x = as_batch(x, "x")
    times = real_array(t, "t")
    if times.shape != (2,) or times[0] == times[1]:
        raise ValueError(f"t must be two times, that of x and then that of law, got {t!r:.60}")
    functions = functions_of(flow, framework, x, (times[0], times[1]))
    if functions.diffusion is not None:
        raise ValueError("flow has noise; use il.probability_flow(sde, score), which has the same marginals")
    logpdf = _default_logpdf(flow, float(times[1])) if law is None else _logpdf_of(law, framework)
    if framework.known(functions.drift(framework.array(times[0]), x)) is None:
        raise ValueError(
            "log_likelihood chooses its steps as it goes, so it cannot run under jax.jit or jax.vmap"
        )
    if framework.name != "numpy":
        _check_derivative(functools.partial(functions.drift, framework.array(times.mean())), x)
    step = None
    if functions.continuity and trace != "hutchinson":
        augmented = Functions(framework, functions.continuity)

        def step(velocity: Field, signs: Array, *rest: Any) -> tuple[Array, Array, Array]:
            return embedded_step(augmented, *rest)

    return along_flow(functions.drift, x, times, logpdf, trace, probes, tol, rng, step)


def _check_derivative(velocity: Callable[[Array], Array], x: Array) -> None:
    """A part that is hidden from the framework's derivatives would be missing from the divergence."""
    framework = framework_of(x)
    x, direction = framework.detached(x), framework.array(np.random.default_rng(0).normal(size=x.shape))
    slopes = (
        framework.linearized(velocity, x)[1],
        *(framework.differenced(velocity, x, width) for width in (1, 0.3)),
    )
    own, wide, narrow = (np.asarray(framework.known(slope(direction)), float) for slope in slopes)
    # Rounding, kinks and dropout spoil differences, but not alike at two widths.
    if (abs(own - narrow) > 0.02 * abs(narrow) + 20 * abs(wide - narrow) + 1e-2).mean() > 0.5:
        raise ValueError(
            "the flow's derivative in x disagrees with its values, so its divergence would be wrong; remove any "
            "no_grad, detach or stop_gradient from it, and give autograd.grad create_graph=True"
        )


def standard_logpdf(x: Array) -> Array:
    return -0.5 * (x * x + math.log(2 * math.pi)).reshape(len(x), -1).sum(1)


def _default_logpdf(flow: SDE, t: float) -> Callable[[Array], Array]:
    if isinstance(flow.drift, Batched):
        raise ValueError(
            "a learnt flow does not end in a standard normal; use model.log_prob(x), or give law="
        )
    if not isinstance(flow.drift, Flow):
        return standard_logpdf
    schedule = getattr(flow.drift.model.drift, "__self__", None)
    if not isinstance(schedule, Schedule) or schedule.sigma(t) < _DROWNED * schedule.alpha(t):
        raise ValueError(
            f"law is missing: give the SDE's law at t = {t:g}, such as scipy.stats.norm() or the result of il.density"
        )
    sd = math.hypot(schedule.alpha(t), schedule.sigma(t))
    return lambda x: standard_logpdf(x / sd) - math.prod(x.shape[1:]) * math.log(sd)


def _logpdf_of(law: Any, framework: Framework) -> Callable[[Array], Array]:
    function = getattr(law, "logpdf", None) or getattr(law, "log_prob", law)
    if not callable(function):
        raise TypeError(f"law must have a logpdf method, or be that function; got {law!r:.60}")
    is_numpy = type(law).__module__.startswith(("scipy", "itolab.core"))

    def logpdf(x: Array) -> Array:
        # A law of one number stands for each component.
        return framework_of(x).array(function(x)).reshape(len(x), -1).sum(1)

    def in_numpy(x: Array) -> Array:
        points = np.asarray(framework.known(x), float)
        value = framework.array(logpdf(points))
        if not carries_gradient(x):
            return value
        plain = Framework()
        slope, column = plain.differenced(logpdf, points), (len(x), *[1] * (x.ndim - 1))
        score = framework.array(plain.total(lambda e: slope(e).reshape(column) * e, points.shape[1:]))
        return value + (score * (x - framework.detached(x))).reshape(len(x), -1).sum(1)

    return in_numpy if is_numpy else logpdf


def continuity_step(
    velocity: Field, signs: Array, tol: float, atol: Array, t: Array, h: Array, state: Array
) -> tuple[Array, Array, Array]:
    """The state is the flattened batch, then the integral of each estimate of the divergence.

    ``signs`` holds Hutchinson's probes, each like the batch, or none for the exact trace.
    """
    framework, shape = framework_of(state), tuple(signs.shape[1:])
    xp = framework.module

    def augmented(t: Array, state: Array) -> Array:
        y = state[:, : math.prod(shape[1:])].reshape(shape)
        v, derivative = framework.linearized(lambda y: velocity(t, y), y)

        def quadratic(direction: Array) -> Array:
            return (derivative(direction * xp.ones_like(y)) * direction).reshape(len(y), -1).sum(1)[:, None]

        traces = [quadratic(signs[k]) for k in range(len(signs))] or [framework.total(quadratic, shape[1:])]
        return xp.concatenate([v.reshape(len(y), -1), *traces], axis=1)

    return embedded_step(Functions(framework, augmented), tol, atol, t, h, state)


def along_flow(
    velocity: Field,
    x: Array,
    times: np.ndarray,
    logpdf: Callable[[Array], Array],
    trace: str | None,
    probes: int,
    tol: float,
    rng: Any,
    compiled_step: Callable[..., Any] | None = None,
) -> Likelihood:
    """``compiled_step`` is a `continuity_step` that keeps its code from call to call."""
    framework, size, tol = framework_of(x), math.prod(x.shape[1:]), positive_number(tol, "tol")
    trace = one_of(
        trace or ("exact" if size <= _EXACT_SIZE else "hutchinson"), "trace", ("exact", "hutchinson")
    )
    xp, count = framework.module, 1 if trace == "exact" else positive_integer(probes, "probes")
    signs = framework.array(np.empty((0, *x.shape)))
    if trace != "exact":
        signs = xp.sign(framework.noise(framework.seed(rng))(0, (count, *x.shape)))
    state = xp.concatenate([x.reshape(len(x), -1), framework.array(np.zeros((len(x), count)))], axis=1)
    start = np.asarray(framework.known(x))
    spread = float(start.std()) or float(np.abs(start).max()) or 1.0
    atol = framework.array(tol * np.append(np.full(size, min(spread, 1.0)), np.ones(count)))
    attempt: Any = functools.partial(compiled_step or continuity_step, velocity, signs, tol, atol)
    error, steps = 0.0, 0
    for step in controlled_steps(attempt if compiled_step else framework.compiled(attempt), state, times):
        state, error, steps = step.x, error + abs(framework.detached(step.error)[:, size:].mean(1)), steps + 1
    end, integrals = state[:, :size].reshape(x.shape), state[:, size:]
    scatter = ((framework.detached(integrals - integrals.mean(1)[:, None])) ** 2).sum(1)
    factor = 0.0 if trace == "exact" else 1 / (count * (count - 1)) if count > 1 else math.nan
    return Likelihood(logpdf(end) + integrals.mean(1), (scatter * factor) ** 0.5, error, end, trace, steps)
