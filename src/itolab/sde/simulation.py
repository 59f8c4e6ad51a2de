"""Simulating an SDE: choose the scheme and the steps, run, check, and pack the result."""

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from itolab.core.checks import check_memory, positive_number, real_array, real_number
from itolab.core.errors import AccuracyWarning, DivergenceError, warn
from itolab.core.grid import (
    MAX_STEPS,
    Grid,
    Times,
    grid_with_counts,
    grid_with_panels,
    grid_with_step,
    output_times,
)
from itolab.core.paths import Paths
from itolab.engine.placement import HERE, Placement
from itolab.random.seeds import derive_key
from itolab.sde.binding import bind, count_paths
from itolab.sde.corridors import longest_step
from itolab.sde.domain import restrictions
from itolab.sde.linear import tables_are_small
from itolab.sde.model import SDE
from itolab.sde.parameters import PerPath
from itolab.sde.problem import Problem
from itolab.sde.recipe import check_horizon
from itolab.sde.runs import Outcome, Replay, Run, has_diverged
from itolab.sde.schemes.choice import choose_scheme, stepping_scheme
from itolab.sde.schemes.exact import TABULATED, is_free
from itolab.sde.schemes.implicit import THETA
from itolab.sde.schemes.scheme import Scheme
from itolab.sde.schemes.square_root import QE
from itolab.sde.stability import check_step
from itolab.sde.start import is_random, pieces
from itolab.sde.time_features import time_knots

if TYPE_CHECKING:
    from itolab.sde.pilot import StepChoice

Report = Callable[[float], None] | None

START_PURPOSE = 2
PILOT_STARTS = 2048
_RETRIES = 3
_PROMISED, _DOUBTFUL = 0.005, 0.02
_choices: OrderedDict[Hashable, Any] = OrderedDict()


@dataclass(frozen=True)
class Options:
    """The checked options of `itolab.simulate`."""

    seed: int
    paths: int | None = None
    dt: float | None = None
    method: str | None = None
    noise: Any = None
    rtol: float | None = None
    atol: float | None = None
    theta: float = 1.0
    check: bool = True
    single: bool = False
    place: Placement = HERE
    engine: str | None = None

    @property
    def has_tolerance(self) -> bool:
        return self.rtol is not None or self.atol is not None


def simulate_sde(
    model: SDE,
    t: Any,
    *,
    seed: int,
    x0: Any = None,
    paths: int | None = None,
    dt: float | None = None,
    method: str | None = None,
    noise: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    theta: float | None = None,
    check: bool = True,
    dtype: Any = np.float64,
    place: Placement = HERE,
    engine: str | None = None,
    report: Report = None,
) -> Paths:
    tolerances = _tolerance(rtol, "rtol", atol), _tolerance(atol, "atol", rtol)
    options = Options(
        seed,
        paths,
        dt,
        method,
        noise,
        *tolerances,
        _theta(theta, method),
        check,
        is_single(dtype),
        place,
        engine,
    )
    return _simulate(model, t, x0, options, report)


def _tolerance(value: float | None, name: str, other: float | None) -> float | None:
    if value is None or (other and real_number(value, name) == 0):
        return value
    return positive_number(value, name)


def _theta(theta: float | None, method: str | None) -> float:
    if theta is None:
        return 1.0
    if method != "implicit":
        raise ValueError(
            "theta is an option of method='implicit'; for a model's parameter, use params={'theta': ...}"
        )
    if not 0 <= real_number(theta, "theta") <= 1:
        raise ValueError(f"theta must lie between 0 and 1, got {theta}")
    return float(theta)


def is_single(dtype: Any) -> bool:
    try:
        chosen = np.dtype(dtype)
    except TypeError:
        chosen = None
    if chosen is None or chosen not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float64 or float32, got {dtype!r}")
    return bool(chosen == np.float32)


def _simulate(model: SDE, t: Any, x0: Any, options: Options, report: Report) -> Paths:
    x0 = model.x0 if x0 is None else x0
    noise, paths = None, options.paths
    if options.noise is not None:
        noise = checked_noise(options)
        paths = len(noise)
    paths = count_paths(model, x0, paths)
    times = output_times(t, options.dt, steps=None if noise is None else noise.shape[1])
    check_size(paths, times, len(model.states or "x"), options)
    problem = prepare(model, x0, paths, times, derive_key(options.seed, START_PURPOSE), options.theta)
    check_size(paths, times, problem.equation.size, options)
    forwards = times if problem.direction > 0 else times.reversed()
    scheme = choose_scheme(problem, options.method, given=noise is not None, adaptive=options.has_tolerance)
    grid = requested_grid(forwards, options.dt, noise)
    if options.check and (options.dt is not None or noise is not None):
        grid = _between_walls(grid, longest_step(problem), is_fixed=noise is not None)
    if (
        scheme is TABULATED
        and options.method is None
        and problem.per_path
        and not tables_are_small(problem, len(np.unique(grid.step_sizes)))
    ):
        scheme = stepping_scheme(problem)
    if noise is not None:
        noise = independent_noise(noise, problem)
    run = Run(
        problem,
        scheme,
        grid,
        derive_key(options.seed),
        options.single,
        noise,
        options.place,
        options.engine,
    )

    def pilot() -> Problem:
        return pilot_problem(problem, model, x0, times)

    bias = 0.0 if scheme.is_exact else None
    has_steps = options.dt is not None or noise is not None
    if not scheme.is_exact and (
        options.has_tolerance or (scheme.embedded and is_free(problem) and not has_steps)
    ):
        if not has_steps:
            # A step's error says nothing of its crossings, so with walls the pilot sets the longest step.
            choice = _choice(pilot(), scheme, False) if problem.equation.walls else None
            knots, count = (choice.knots, choice.steps // 2) if choice else (time_knots(problem), 1)
            run = dataclasses.replace(run, grid=grid_with_panels(forwards, knots, count))
        run, outcome = _adaptive(run, options, report)
    elif scheme.is_exact or has_steps:
        outcome = run.fixed_steps(report)
        if options.check and has_diverged(outcome.x):
            run.raise_divergence(outcome.x, chosen=False)
        if options.check and not scheme.is_exact and scheme is not QE:
            check_step(problem, scheme, grid, outcome.x, run.first_paths)
            _check_firing(grid, outcome)
    else:
        run, outcome, bias = _with_chosen_step(run, pilot(), options, report)
    return Paths(
        x=outcome.x[..., 0] if problem.is_scalar else outcome.x,
        clock=times,
        start=times.start,
        end=times.end,
        states=problem.states,
        model=model.describe(),
        params=dict(model.params),
        method=run.scheme.name,
        dt=None if outcome.is_adaptive else run.grid.dt,
        steps=outcome.steps,
        seed=options.seed,
        engine=outcome.engine,
        bias=bias,
        replay=Replay(run),
        events=outcome.events,
    )


def prepare(model: SDE, x0: Any, paths: int | None, times: Times, key: int, theta: float = 1.0) -> Problem:
    check_horizon(model, (times.start, times.end))
    problem = bind(model, x0, paths, (times.start, times.end), key=key)
    problem.values[THETA.attr] = theta
    if problem.direction < 0 and not (problem.structure.deterministic and is_free(problem)):
        raise ValueError(
            f"t must be increasing, but it runs from {times.start:g} to {times.end:g}; "
            "only a model with no noise, jumps or boundary can run backwards"
        )
    return problem


def pilot_problem(problem: Problem, model: SDE, x0: Any, times: Times) -> Problem:
    """With starts of its own, since the step must not depend on the seed."""
    if not is_random(x0):
        return problem
    has_rows = problem.per_path or any(isinstance(piece, PerPath) for piece in pieces(x0))
    return prepare(
        model, x0, problem.paths if has_rows else PILOT_STARTS, times, 0, problem.values[THETA.attr]
    )


def warn_if_doubtful(bias: float, dt: float) -> None:
    if bias > _DOUBTFUL:
        warn(
            f"the step's bias could be bounded only to {bias:.0%}, because the pilot's paths "
            f"scatter too widely; compare with a dt below {dt:.2g}",
            AccuracyWarning,
        )


def check_size(paths: int, times: Times, size: int, options: Options) -> None:
    check_memory(
        (1 if options.place.store else paths) * (times.intervals + 1) * size * (4 if options.single else 8),
        f"a result of {paths:,} paths at {times.intervals + 1:,} times",
        "keep fewer times, such as t=[0, T] for the end points only, or write them to disk with store=",
    )


def checked_noise(options: Options) -> np.ndarray:
    noise = real_array(options.noise, "noise")
    if options.has_tolerance:
        raise ValueError("noise= fixes the steps, so it cannot be combined with rtol or atol")
    if noise.ndim not in (2, 3):
        raise ValueError(f"noise must have shape (paths, steps) or (paths, steps, m), got {noise.shape}")
    if options.paths not in (None, len(noise)):
        raise ValueError(f"noise has increments for {len(noise)} paths, but paths={options.paths}")
    return noise


def requested_grid(times: Times, dt: float | None, noise: np.ndarray | None) -> Grid:
    count = 1 if noise is None else max(1, noise.shape[1] // times.intervals)
    grid = grid_with_counts(times, count) if dt is None else grid_with_step(times, dt)
    if noise is not None and noise.shape[1] != grid.steps:
        needed = (
            f"dt = {dt:g} makes {grid.steps}"
            if dt
            else f"they must divide evenly among the {times.intervals} intervals of t"
        )
        raise ValueError(f"noise has increments for {noise.shape[1]} steps, but {needed}")
    return grid


def _between_walls(grid: Grid, longest: float, *, is_fixed: bool) -> Grid:
    if grid.dt <= longest:
        return grid
    if is_fixed:
        raise ValueError(
            f"the noise of a step of {grid.dt:.4g} can span the two walls, which biases the paths; "
            f"give increments for steps of at most {longest:.3g}, or check=False to run it anyway"
        )
    if (grid.times.end - grid.times.start) / longest > MAX_STEPS:
        raise ValueError(
            f"the walls are so close for this noise that a step may be at most {longest:.3g}, which makes over "
            f"{MAX_STEPS:.0e} steps; shorten the horizon, or use il.stationary for the law that the paths settle to"
        )
    return grid_with_step(grid.times, longest)


def independent_noise(noise: np.ndarray, problem: Problem) -> np.ndarray:
    """The increments of the independent noises behind the model's own."""
    equation = problem.equation
    if (noise.shape[2:] or (1,)) != (equation.noises,):
        raise ValueError(
            f"noise has shape {noise.shape}, but the model has {equation.noises} noise(s), so it must be "
            f"({len(noise)}, {noise.shape[1]}, {equation.noises})"
        )
    if equation.mixing is None:
        return np.ascontiguousarray(noise)
    return noise @ np.linalg.pinv(mixing_matrices(problem)).mT


def mixing_matrices(problem: Problem) -> np.ndarray:
    """What makes the model's noises from independent ones: one matrix, or one for each path."""
    mixing = problem.equation.mixing
    assert mixing is not None
    return problem.evaluate(mixing.parts, 0.0, problem.start[:1], np.arange(problem.paths)).reshape(
        -1, *mixing.shape
    )


def _check_firing(grid: Grid, outcome: Outcome) -> None:
    if outcome.events is not None and (count := int((outcome.events.count > 1 + 0.75 * grid.steps).sum())):
        raise DivergenceError(
            f"dt = {grid.dt:.4g} is too long: {count:,} paths fire at nearly every step, so firings are lost. "
            "Give a smaller dt, or leave dt out; check=False runs it anyway",
            count=count,
        )


def _adaptive(run: Run, options: Options, report: Report) -> tuple[Run, Outcome]:
    from itolab.sde.adaptive_runs import adaptive_steps

    return adaptive_steps(run, options.rtol, options.atol, report, may_switch=options.method is None)


def _choice(pilot: Problem, scheme: Scheme, may_switch: bool) -> "StepChoice | None":
    from itolab.sde.pilot import choose_step

    identity = pilot.fingerprint()
    key = identity, scheme, may_switch
    choice = _choices.get(key) or choose_step(pilot, scheme, may_switch=may_switch)
    if identity is not None:
        _choices[key] = choice
        while len(_choices) > 32:
            _choices.popitem(last=False)
    return choice


def chosen_step(pilot: Problem, scheme: Scheme, *, may_switch: bool) -> "StepChoice":
    return _choice(pilot, scheme, may_switch) or _refuse(pilot, scheme)


def _with_chosen_step(
    run: Run, pilot: Problem, options: Options, report: Report
) -> tuple[Run, Outcome, float | None]:
    problem, choice = run.problem, chosen_step(pilot, run.scheme, may_switch=options.method is None)
    problem.values[THETA.attr] = choice.theta
    found = restrictions(problem.equation.stated)
    may_adapt = options.method is None and not found.has_rough_noise
    first = grid = grid_with_panels(run.grid.times, choice.knots, choice.steps)
    # No fixed step is short enough for the few paths that come very near a pole of the drift.
    for retry in range(0 if may_adapt and found.has_pole and choice.bias > _PROMISED else _RETRIES + 1):
        if retry:  # many paths reach places that the pilot's few did not, where its step may be unstable
            grid = dataclasses.replace(grid, counts=2 * grid.counts)
        run = dataclasses.replace(run, scheme=choice.scheme, grid=grid)
        outcome = run.fixed_steps(report)
        if not (options.check and has_diverged(outcome.x)):
            warn_if_doubtful(choice.bias, grid.dt)
            return run, outcome, choice.bias
        if retry == _RETRIES and not may_adapt:
            run.raise_divergence(outcome.x, chosen=True)
    run = dataclasses.replace(run, scheme=choose_scheme(problem, None, adaptive=True), grid=first)
    return *_adaptive(run, options, report), None


def _refuse(problem: Problem, scheme: Scheme) -> NoReturn:
    """Say why the pilot found no step."""
    start, end = problem.span
    few = problem.with_paths(np.arange(256) % problem.paths)
    run = Run(few, scheme, Grid(Times(start, end, 1), 2**16), 0)
    x = run.fixed_steps().x
    if has_diverged(x):
        run.raise_divergence(x, chosen=True, noun="trial paths")
    raise DivergenceError(
        f"no affordable step keeps method {run.scheme.name!r} stable and within 0.5% from t = {start:g} to {end:g}; "
        "shorten the horizon, try another method, or give dt"
    )
