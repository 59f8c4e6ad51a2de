"""Simulating an equation with fractional noise: blocks of exact noise pass through the compiled step."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.checks import check_memory
from itolab.core.errors import DivergenceError
from itolab.core.grid import Grid, output_times
from itolab.core.paths import Paths
from itolab.engine.blocks import Blocks, used_arguments
from itolab.engine.ordered import Poll, in_order
from itolab.engine.placement import HERE, ONE_THREAD, Placement
from itolab.engine.program import Job, allocate
from itolab.engine.run import choose_engine
from itolab.engine.threads import available_threads
from itolab.fractional.driven import driven, grid_within
from itolab.fractional.noise import Driver, Fill
from itolab.fractional.pilot import choose_step
from itolab.gaussian.spacing import from_zero
from itolab.random.seeds import derive_key
from itolab.sde import simulation as ordinary
from itolab.sde.binding import count_paths
from itolab.sde.increments import GIVEN
from itolab.sde.problem import START
from itolab.sde.runs import Outcome, Replay, Run, has_diverged
from itolab.sde.stability import check_step

_BLOCK_NUMBERS = 2**18


def simulate_fractional(
    model: Any,
    t: Any,
    *,
    seed: int,
    x0: Any = None,
    paths: int | None = None,
    dt: float | None = None,
    method: str | None = None,
    noise: Any = None,
    check: bool = True,
    dtype: Any = np.float64,
    place: Placement = HERE,
    engine: str | None = None,
    report: ordinary.Report = None,
) -> Paths:
    options = ordinary.Options(seed, paths, dt, noise=noise, single=ordinary.is_single(dtype), place=place)
    if noise is not None:
        noise = ordinary.checked_noise(options)
        paths = len(noise)
    times = output_times(t, dt, steps=None if noise is None else noise.shape[1])
    equations, x0, driver, choose = driven(model, x0, times.start)
    paths = count_paths(equations, x0, paths)
    ordinary.check_size(paths, times, len(equations.states or "x"), options)
    problem = ordinary.prepare(equations, x0, paths, times, derive_key(seed, ordinary.START_PURPOSE))
    ordinary.check_size(paths, times, problem.equation.size, options)
    chosen = choose(problem, method)
    grid, bias = ordinary.requested_grid(times, dt, noise), 0.0 if chosen.scheme.is_exact else None
    if noise is None and dt is None and bias is None:
        step, bias = choose_step(ordinary.pilot_problem(problem, equations, x0, times), chosen, driver)
        grid = grid_within(times, step)
        ordinary.warn_if_doubtful(bias, grid.dt)
    elif noise is None and dt is not None:
        grid = grid_within(times, dt)
    run = Run(problem, chosen.scheme, grid, derive_key(seed), options.single, place=place, engine=engine)
    if noise is None:
        blocks = _Blocks(driver, grid, run.key, problem.equation.noises, paths)
        outcome = _run_blocks(run, blocks, report)
        replay: Any = functools.partial(blocks.motion, _mixing(run), problem.is_scalar)
    else:
        run = dataclasses.replace(run, noise=ordinary.independent_noise(noise, problem))
        outcome, replay = run.fixed_steps(report), Replay(run)
    if check and has_diverged(outcome.x):
        _raise_divergence(outcome.x, run)
    if check and dt is not None and chosen.scheme.name in ("euler", "heun", "splitting"):
        check_step(problem, chosen.scheme, grid, outcome.x, functools.partial(_first_paths, run, driver))
    return Paths(
        x=outcome.x[..., 0] if problem.is_scalar else outcome.x,
        clock=times,
        start=times.start,
        end=times.end,
        states=problem.states,
        model=model.describe(),
        params=dict(model.params),
        method=chosen.scheme.name,
        dt=grid.dt,
        steps=grid.steps,
        seed=seed,
        engine=outcome.engine,
        bias=bias,
        replay=replay,
    )


@dataclass(frozen=True, eq=False)
class _Blocks:
    """The noise of a run, a few paths at a time. A path's noise is made whole, so memory grows with its steps."""

    driver: Driver
    grid: Grid
    key: int
    noises: int
    paths: int

    @property
    def size(self) -> int:
        return max(
            2, _BLOCK_NUMBERS // (self.grid.steps * self.noises) // 32 * 32, min(32, 2**22 // self.grid.steps)
        )

    def __iter__(self) -> Iterator[range]:
        return (range(self.paths)[first : first + self.size] for first in range(0, self.paths, self.size))

    def filler(self) -> Fill:
        check_memory(
            100 * self.grid.steps * self.noises,
            f"fractional noise of {self.grid.steps:,} steps",
            "give a larger dt",
        )
        return self.driver.on(from_zero(self.grid.step_times()))

    def noise(self, fill: Fill, rows: range, threads: int | None) -> np.ndarray:
        increments = np.empty((len(rows), self.grid.steps, self.noises))
        fill(increments, self.key, rows.start, threads)
        return increments

    def motion(self, mixing: np.ndarray | None, is_scalar: bool) -> np.ndarray:
        """The driving paths at the output times."""
        fill, outputs = self.filler(), self.grid.times.intervals
        ends = np.cumsum(np.broadcast_to(self.grid.counts, outputs)) - 1
        values = np.zeros((self.paths, outputs + 1, self.noises))
        for rows in self:
            values[rows.start : rows.stop, 1:] = self.noise(fill, rows, None).cumsum(axis=1)[:, ends]
        values = values if mixing is None else values @ mixing.mT
        return values[..., 0] if self.noises == 1 else values


def _mixing(run: Run) -> np.ndarray | None:
    return None if run.problem.equation.mixing is None else ordinary.mixing_matrices(run.problem)


@dataclass(frozen=True, eq=False)
class _Solver:
    """``job`` has no lanes yet. ``by_path`` holds the arguments that have a row for each path."""

    job: Job
    by_path: dict[str, np.ndarray]
    blocks: _Blocks
    fill: Fill
    engine: str

    def __call__(self, rows: range, place: Placement, report: ordinary.Report) -> dict[str, np.ndarray]:
        like, size = self.job.outputs["x"], self.blocks.size
        x, firsts = np.empty((len(rows), *like.shape[1:]), like.dtype), range(0, len(rows), size)
        threads = 1 if self.job.program.is_opaque else min(place.threads or available_threads(), len(firsts))
        own = place.local if threads == 1 else ONE_THREAD

        done = np.zeros(len(firsts))

        def show(_: float) -> None:
            if report:
                report(min(done.sum() * size / len(rows), 1))

        def solve(first: int, poll: Poll) -> None:
            def watch(fraction: float) -> None:
                done[first // size] = fraction
                poll(fraction)

            part = rows[first : first + size]
            arguments = {name: value[part.start : part.stop].ravel() for name, value in self.by_path.items()}
            arguments[GIVEN.attr] = self.blocks.noise(self.fill, part, own.threads).ravel()
            outputs = {"x": x[first : first + size]}
            job = dataclasses.replace(
                self.job, arguments={**self.job.arguments, **arguments}, outputs=outputs, lanes=len(part)
            )
            own.run(job, watch, self.engine)
            done[first // size] = 1

        for _ in in_order(solve, firsts, threads, show):
            show(0)
        return {"x": x}


def _run_blocks(run: Run, blocks: _Blocks, report: ordinary.Report) -> Outcome:
    problem, place, given = run.problem, run.place, dataclasses.replace(run, noise=np.empty(0))
    program = given.program()
    arguments = used_arguments(program, given.arguments())
    names = [*problem.per_path, *[START.attr] * (len(problem.start) > 1)]
    by_path = {name: arguments.pop(name).reshape(problem.paths, -1) for name in names if name in arguments}
    lanes, slots = min(blocks.size, problem.paths), run.grid.times.intervals + 1
    job = Job(program, arguments, allocate(program, 0, x=slots), 0, run.grid.steps, run.key)
    engine = run.engine or choose_engine(
        dataclasses.replace(job, outputs=allocate(program, lanes), lanes=lanes)
    )
    solver = _Solver(job, by_path, blocks, blocks.filler(), engine)
    if not place.is_in_blocks:
        return Outcome(solver(range(problem.paths), place, report)["x"], engine, run.grid.steps)
    outputs = place.allocate(program, problem.paths, problem.is_scalar, x=slots)
    cost = run.grid.steps * (program.cost + 150 * blocks.noises)
    recipe = (program, arguments, by_path, run.grid.steps, repr(blocks.driver))
    shared = Blocks(solver, problem.paths, cost, recipe, blocks.size, is_serial=program.is_opaque)
    place.fill(shared, outputs, report)
    return Outcome(outputs["x"], engine, run.grid.steps)


def run_with_noise(run: Run, driver: Driver) -> Outcome:
    problem = run.problem
    return _run_blocks(run, _Blocks(driver, run.grid, run.key, problem.equation.noises, problem.paths), None)


def _first_paths(run: Run, driver: Driver, paths: int, grid: Grid) -> np.ndarray:
    if run.noise is None:
        blocks = _Blocks(driver, run.grid, run.key, run.problem.equation.noises, paths)
        run = dataclasses.replace(run, noise=blocks.noise(blocks.filler(), range(paths), run.place.threads))
    return run.first_paths(paths, grid)


def _raise_divergence(x: np.ndarray, run: Run) -> None:
    is_finite = np.isfinite(x).all(axis=2)
    count, time = int((~is_finite[:, -1]).sum()), float(run.grid.times()[is_finite.all(axis=0).argmin()])
    raise DivergenceError(
        f"{count:,} of {len(x):,} paths blew up, the first by t = {time:g}, with method {run.scheme.name!r} and "
        f"dt = {run.grid.dt:.4g}. Give a smaller dt; check=False returns them as they are",
        time,
        count,
    )
