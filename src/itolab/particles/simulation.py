"""`itolab.simulate` for particles: the start, the steps, and what is recorded."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from itolab.core.checks import check_memory, one_of, real_array
from itolab.core.errors import DivergenceError
from itolab.core.grid import Grid, Times, grid_with_step, output_times
from itolab.engine.placement import HERE, Placement
from itolab.particles.bath import ParticleDynamics
from itolab.particles.safeguards import Ledger, check_continuity, check_overlap, natural_step, read_positions
from itolab.particles.stepper import Bath, Reading, Stepper
from itolab.particles.trajectory import Trajectory
from itolab.random.seeds import derive_key
from itolab.sde.parameters import PerPath
from itolab.sde.potential import phase_names

_START_PURPOSE = 2
_MOST_SAMPLES = 4000
_STEPS_OF_SKIN = 80
_RETRIES = 3
_FORGETTING = 50.0
"""Friction times step at which BAOAB keeps nothing of the momenta."""


@dataclass(frozen=True)
class _Motion:
    """A model's numbers as BAOAB takes them.

    Overdamped particles are its limit of infinite friction, which is Leimkuhler and Matthews' scheme: the
    friction plays the mass, and a step ``h`` covers the time ``h²/2``.
    """

    system: Any
    bath: Bath
    friction: float

    @property
    def has_momenta(self) -> bool:
        return self.friction < math.inf

    @property
    def freedom(self) -> int:
        """With no friction the total momentum is fixed."""
        return int(self.system.dim * (self.system.n - (self.friction == 0 and self.system.n > 1)))

    def stride(self, dt: float) -> tuple[float, float]:
        """BAOAB's step and friction."""
        return (
            (dt, self.friction) if self.has_momenta else (math.sqrt(2 * dt), _FORGETTING / math.sqrt(2 * dt))
        )

    def natural_dt(self, bath: Bath, nearest: float = math.inf) -> float:
        h = natural_step(self.system, bath, nearest)
        return min(h, 0.2 / (self.friction or 1e-300)) if self.has_momenta else 1.5 * h * h

    def start(self, x0: Any, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        system = self.system
        q = system.lattice() if x0 is None else real_array(x0, "x0")
        n, dim = system.n, system.dim
        if self.has_momenta and q.shape in ((2, n, dim), (2 * n, dim), (2 * n * dim,)):
            q, p = q.reshape(2, n, dim)
            return q, p
        if q.shape not in ((n, dim), (n * dim,)):
            both = f", or positions and then momenta, {(2, n, dim)} or flat" * self.has_momenta
            raise ValueError(f"x0 must be positions of shape {(n, dim)}{both}; got shape {q.shape}")
        spread = self.bath.mass * self.bath.temperature
        p = generator.normal(0, math.sqrt(spread), (n, dim))
        if self.freedom < n * dim:
            p -= p.mean(axis=0)
            p *= math.sqrt(self.freedom * spread / np.square(p).sum())
        return q.reshape(n, dim), p

    def hottest(self, p: np.ndarray) -> Bath:
        """The bath, or one as hot as these momenta."""
        own = float(np.square(p).mean()) / self.bath.mass
        is_hotter = own > self.bath.temperature * (1.5 + 10 / p.size)  # and not by chance
        return self.bath._replace(temperature=own) if is_hotter else self.bath


@dataclass(frozen=True, eq=False)
class _Run:
    """All that decides a simulation but its step. ``hottest`` allows for a start hotter than the bath."""

    motion: _Motion
    starts: list[tuple[np.ndarray, np.ndarray]]
    hottest: Bath
    suggested: float
    check: bool
    key: int
    threads: int | None
    report: Callable[[float], None] | None

    def _skin(self, dt: float) -> float:
        """How far the lists reach beyond the cutoff, so that they last about ten steps."""
        motion, cutoff = self.motion, self.motion.system.cutoff
        skin = _STEPS_OF_SKIN * motion.stride(dt)[0] * math.sqrt(self.hottest.temperature / motion.bath.mass)
        return float(min(max(skin, 0.05 * cutoff), (0.5 if motion.has_momenta else 0.25) * cutoff))

    def record(self, grid: Grid, x: np.ndarray) -> tuple[np.ndarray, Ledger]:
        """Fill in the frames, and return the samples and the worst of the paths' ledgers."""
        system, bath, skin = self.motion.system, self.motion.bath, self._skin(grid.dt)
        every = max(1, min(20, grid.steps // 50), -(-grid.steps // _MOST_SAMPLES))
        samples, ledgers = np.empty((len(x), grid.steps // every + 1, 5)), []
        for path, (q, p) in enumerate(self.starts):
            ledgers.append(Ledger(system, self.hottest, grid.dt, self.suggested))
            lane = path * system.n
            with Stepper(
                system, q, p, bath, skin=skin, key=self.key, first_lane=lane, threads=self.threads
            ) as stepper:
                for step, time, slot, reading in _readings(
                    stepper, self.motion, grid, every, ledgers[-1], self.check
                ):
                    if slot is not None:
                        x[path, slot] = [reading.rows(name) for name in "qp"[: x.shape[2]]]
                    if step % every == 0:
                        energies = system.energy_of(reading), reading.kinetic, reading.stirred
                        samples[path, step // every] = time, *energies, reading.virial
                    if self.report:
                        self.report((path + min(step / grid.steps, 1)) / len(x))
        return samples, max(ledgers, key=lambda ledger: abs(ledger.drift))

    def record_with_own_step(self, times: Times, x: np.ndarray) -> tuple[Grid, np.ndarray, Ledger]:
        """A system may collapse or heat up beyond what its start foretold, so a step that drifts is halved."""
        grid = grid_with_step(times, self.suggested)
        for _ in range(_RETRIES):
            with contextlib.suppress(DivergenceError):
                samples, ledger = self.record(grid, x)
                if not (self.check and ledger.is_doubtful):
                    return grid, samples, ledger
            grid = grid_with_step(times, grid.dt / 2)
        return grid, *self.record(grid, x)


def simulate_particles(
    model: ParticleDynamics,
    t: Any,
    *,
    seed: int,
    x0: Any = None,
    paths: int | None = None,
    dt: float | None = None,
    method: str = "baoab",
    check: bool = True,
    place: Placement = HERE,
    report: Callable[[float], None] | None = None,
) -> Trajectory:
    one_of(method, "for particles, method", ["baoab"])
    system, numbers = model.system, model.params
    bath = Bath(1 / numbers["beta"], numbers.get("mass", numbers["friction"]))
    motion = _Motion(system, bath, numbers["friction"] if "mass" in numbers else math.inf)
    times = output_times(t, dt)
    if times.end < times.start:
        raise ValueError(f"t must be increasing, but it runs from {times.start:g} to {times.end:g}")
    x0 = model.x0 if x0 is None else x0
    given = _each_start(x0, paths)
    shape = len(given), times.intervals + 1, 1 + motion.has_momenta, system.n, system.dim
    check_memory(
        8.0 * math.prod(shape),
        f"a result of {len(given) * system.n:,} particles at {shape[1]:,} times",
        "keep fewer times, such as t=np.linspace(0, T, 101); averages are still taken between them",
    )
    starts = [
        motion.start(x, np.random.default_rng([derive_key(seed, _START_PURPOSE), k]))
        for k, x in enumerate(given)
    ]
    hottest = max((motion.hottest(p) for _, p in starts), key=lambda bath: bath.temperature)
    longest, nearest = motion.stride(min(dt or math.inf, motion.natural_dt(hottest)))[0], math.inf
    for q, _ in starts if isinstance(x0, PerPath) else starts[:1]:
        reading = read_positions(system, q, "x0")
        if check and x0 is not None:
            check_overlap(system, q, reading, bath, longest)
        nearest = min(nearest, reading.closest()[1])
    if check:
        check_continuity(system, hottest, nearest)
    suggested = motion.natural_dt(hottest, nearest)
    run = _Run(motion, starts, hottest, suggested, check, derive_key(seed), place.threads, report)
    x = np.empty(shape)
    if dt is None:
        grid, samples, ledger = run.record_with_own_step(times, x)
    else:
        grid = grid_with_step(times, dt)
        samples, ledger = run.record(grid, x)
    if check:
        ledger.close()
    names = phase_names(2 * system.n * system.dim)
    return Trajectory(
        x=x.reshape(*shape[:2], -1),
        clock=times,
        start=times.start,
        end=times.end,
        states=names if motion.has_momenta else names[: len(names) // 2],
        model=model.describe(),
        params=dict(numbers),
        method="baoab",
        dt=grid.dt,
        steps=grid.steps,
        seed=seed,
        engine="llvm",
        bias=None,
        replay=_no_replay,
        system=system,
        samples=samples,
        freedom=motion.freedom,
        drift=ledger.drift,
    )


def _each_start(x0: Any, paths: int | None) -> list[Any]:
    if not isinstance(x0, PerPath):
        return [x0] * (paths or 1)
    if paths not in (None, len(x0.values)):
        raise ValueError(f"x0 has values for {len(x0.values)} paths, but there are {paths} paths")
    return list(x0.values)


def _readings(
    stepper: Stepper, motion: _Motion, grid: Grid, every: int, ledger: Ledger, check: bool
) -> Iterator[tuple[int, float, int | None, Any]]:
    """After each call of the kernel: its first step, that time, its place in the output, and any reading."""
    edges, intervals = grid.times(), grid.times.intervals
    counts, sizes = (np.broadcast_to(x, intervals).tolist() for x in (grid.counts, grid.step_sizes))
    first, renewals = 0, 0.0
    # The last output is read at the start of one more step.
    for slot, (count, dt) in enumerate(zip([*counts, 1], [*sizes, sizes[-1]], strict=True)):
        h, friction = motion.stride(dt)
        while (step := stepper.step) < first + count:
            time, last = edges[slot] + (step - first) * dt, min(first + count, step - step % every + every)
            reading: Reading | None = stepper.advance(
                last, h, friction, measure=step == first or step % every == 0
            )
            if reading is not None:
                ledger.enter(reading, renewals)
            if stepper.is_lost or (check and ledger.has_run_away):
                ledger.refuse(time if ledger.has_run_away else time + (stepper.step - step) * dt)
            renewals -= math.expm1(-2 * friction * h) * (stepper.step - step)
            yield step, time, slot if step == first else None, reading
        first += count


def _no_replay() -> NoReturn:
    raise ValueError("a run of particles does not replay its Brownian motion")
