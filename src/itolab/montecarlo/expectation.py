"""The solvers of `itolab.expect`: each makes a source of its kind of process, and hands it to `estimate`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from itolab.core.errors import DivergenceError
from itolab.montecarlo.estimate import Estimate
from itolab.montecarlo.gradients import WithGradient
from itolab.montecarlo.payoff import Question
from itolab.montecarlo.report import make_estimate, warn_of_doubts
from itolab.montecarlo.schedule import wanted_times
from itolab.montecarlo.sde_source import SdeSource, split_params
from itolab.montecarlo.solver import Request, Solver
from itolab.montecarlo.source import Source
from itolab.montecarlo.work import Work
from itolab.sde.model import SDE

DEFAULT_PATHS = 100_000
_RETRIES = 3


class Task(NamedTuple):
    """What `itolab.expect` passes to every solver. ``request.paths`` is 0 if neither it nor a tolerance was given."""

    question: Question
    request: Request
    wrt: Sequence[str]
    work: Work


def estimate(source: Source, task: Task, t: Any = None) -> Estimate:
    """``t`` is the caller's, which decides whether the result has an axis of times."""
    request, work = task.request, task.work
    if request.paths == 0:
        request = dataclasses.replace(request, paths=DEFAULT_PATHS)
    if task.wrt:
        source = WithGradient(source, task.wrt, work, request.paths or 10 * DEFAULT_PATHS)
    for _ in range(_RETRIES):
        solver = Solver(source, request, work)
        total = solver.solve()
        if solver.trouble or not (
            isinstance(source, WithGradient) and source.narrowed(total.value, total.variance**0.5)
        ):
            break
    result = make_estimate(source, solver, total, work.seed, np.array(t, float) if np.ndim(t) else None)
    warn_of_doubts(result, solver, total, request, 1 + len(getattr(source, "knobs", ())))
    return result


def expect_sde(
    model: SDE,
    task: Task,
    t: Any,
    *,
    t0: float = 0.0,
    x0: Any = None,
    dt: float | None = None,
    method: str | None = None,
    params: Mapping[str, Any] | None = None,
    shift: Any = None,
) -> Estimate:
    model, extra = split_params(model, params, task.question.names(shift).accepted)
    source = SdeSource(model, task.question, (t0, wanted_times(t, t0)), x0, extra, shift, task.request.aims)
    if source.is_by_path:
        task = task._replace(request=one_value_each(task.request, source.problem.paths))
    source.plan(method, dt, task.wrt)
    if source.is_by_path and dt is None and source.order < np.inf:
        source = source.refined()
    # Many paths reach places that the pilot's few did not, where its step may be unstable.
    for _ in range(_RETRIES if dt is None and source.method != "exact" else 0):
        try:
            return estimate(source, task, t)
        except DivergenceError:
            source = source.refined()
    return estimate(source, task, t)


def one_value_each(request: Request, paths: int) -> Request:
    if (
        request.paths not in (0, paths)
        or request.multilevel
        or (request.estimator and request.estimator.name != "plain")
    ):
        raise ValueError(
            f"a PerPath fixes the paths at {paths:,} plain ones, so leave out paths, tol and estimator; "
            "or give x0 as a distribution"
        )
    return dataclasses.replace(request, paths=paths, has_fixed_steps=True)


def expect_simulated(
    process: Any,
    task: Task,
    t: Any,
    *,
    simulate: Callable[..., Any],
    t0: float = 0.0,
    x0: Any = None,
    dt: float | None = None,
    method: str | None = None,
    params: Mapping[str, Any] | None = None,
) -> Estimate:
    """For a process whose `itolab.simulate` is exact at any times."""
    from itolab.montecarlo.simulated import SimulatedSource

    process, extra = split_params(process, params, task.question.names().accepted)
    paths_of = functools.partial(simulate, x0=x0, method=method, threads=1, progress=False)
    source = SimulatedSource(process, paths_of, task.question, (t0, wanted_times(t, t0)), extra)
    source.plan(method, dt)
    return estimate(source, task, t)


def expect_law(
    law: Any, task: Task, t: Any, *, params: Mapping[str, Any] | None = None, proposal: Any = None
) -> Estimate:
    from itolab.montecarlo.law_source import LawSource

    if t is not None or task.question.track:
        raise ValueError(
            "a distribution has no time, so leave out t and track; for the sample size, write paths="
        )
    return estimate(LawSource(law, task.question, params, proposal), task)
