"""Chains, counting processes and reaction networks as sources of samples, and `itolab.expect` for them."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from itolab.core.grid import output_times
from itolab.engine.placement import ONE_THREAD, Placement
from itolab.engine.program import Program
from itolab.engine.residence import allocate_on, module_of
from itolab.markov.arrivals import counting_reactor, counting_run, is_bulky
from itolab.markov.batches import batched_if_busy
from itolab.markov.chains import FiniteChain
from itolab.markov.evolution import checked_durations
from itolab.markov.kinetics import Reactor, bind, check_counts, drawn_counts, starting_counts
from itolab.markov.leaping import LEAP
from itolab.markov.network import ReactionNetwork
from itolab.markov.reacting import START_PURPOSE, checked_leap, reactor_run
from itolab.markov.runs import MOST_EVENTS, Explain, Run
from itolab.markov.simulation import chain_start
from itolab.markov.walks import walk
from itolab.montecarlo.estimate import Estimate
from itolab.montecarlo.expectation import Task, estimate, expect_sde, one_value_each
from itolab.montecarlo.jump_program import PIECE, SLOTS, SPLIT, jump_payoff_program, varies_between_events
from itolab.montecarlo.labelled import LabelledPayoff
from itolab.montecarlo.payoff import NEVER_HIT, Payoff, Question
from itolab.montecarlo.schedule import Schedule, wanted_times
from itolab.montecarlo.sde_source import split_params
from itolab.montecarlo.source import Bridge, Draw, Sampler, Source, Values
from itolab.random.seeds import derive_key
from itolab.sde.parameters import PerPath, checked_params
from itolab.sde.problem import start_arguments
from itolab.sde.start import is_random, pieces

_PILOT_STARTS, _PILOT_PATHS, _PILOT_EVENTS = 256, 8, 10**4
_PIECES = 32


def expect_jumping(
    process: Any,
    task: Task,
    t: Any,
    *,
    t0: float = 0.0,
    x0: Any = None,
    dt: float | None = None,
    method: str = "exact",
    params: Mapping[str, Any] | None = None,
    max_events: int = MOST_EVENTS,
) -> Estimate:
    is_network = isinstance(process, ReactionNetwork)
    if is_network and method in ("langevin", "ode"):
        x0 = dict.fromkeys(process.species, 0) | dict(x0) if isinstance(x0, Mapping) else x0
        return expect_sde(getattr(process, method)(), task, t, t0=t0, x0=x0, dt=dt, params=params)
    if not is_network and (method != "exact" or dt is not None):
        raise ValueError(f"a {type(process).__name__} is simulated exactly, so leave out method and dt")
    leap = checked_leap(method, dt, None)
    if leap and (task.request.paths is None or task.request.multilevel):
        raise ValueError(
            "the bias of tau-leaping is known only to within the sampling error, so give it paths; "
            "tol takes the exact method"
        )
    process, extra = split_params(process, params, task.question.names().accepted)
    source = JumpSource(process, task.question, (t0, wanted_times(t, t0)), x0, extra, leap, max_events)
    if source.given_paths:
        task = task._replace(request=one_value_each(task.request, source.given_paths))
    return estimate(source, task, t)


class JumpSource(Source):
    """``extra`` holds the parameters that are not the model's. ``given_paths`` is the length of any PerPath."""

    def __init__(
        self,
        process: Any,
        question: Question,
        times: tuple[float, np.ndarray],
        x0: Any,
        extra: Mapping[str, Any],
        leap: tuple[bool, float] | None,
        max_events: int,
    ) -> None:
        self._question, self._times, self._leap, self._max_events = question, times, leap, max_events
        self._x0 = getattr(process, "x0", None) if x0 is None else x0
        self.model, self.times = process.describe(), len(times[1])
        self.method = "tau-leaping" if leap else "exact"
        self._read(process, extra)
        self.events = self._typical_events()

    def _read(self, process: Any, extra: Mapping[str, Any]) -> None:
        self._process, self._extra, (t0, times) = process, extra, self._times
        self.params = {**getattr(process, "params", {}), **extra}
        by_path = [x for x in (*pieces(self._x0), *self.params.values()) if isinstance(x, PerPath)]
        self.given_paths = len(by_path[0].entries) if by_path else None
        self._reactor: Reactor | None = None
        self._is_redrawn = False
        if isinstance(process, FiniteChain):
            start = chain_start(process, self._x0, None)[0]
            motion, arguments = walk(process, start, None)
            rows = (np.flatnonzero(start) if start.dtype.kind == "f" else start)[:, None].astype(float)
            self.payoff: Payoff = LabelledPayoff(
                process.space, self._question, extra, dict(arguments), rows, self._times
            )
        else:
            self._is_redrawn = not by_path and (is_random(self._x0) or hasattr(self._x0, "as_start"))
            self._reactor = reactor = self._started(_PILOT_STARTS if self._is_redrawn else None, 0)
            rows, names = reactor.start, reactor.network.species
            self.payoff = Payoff(
                self._question, names, len(names) == 1, self.params, dict(reactor.values), rows, self._times
            )
        payoff = self.payoff
        schedule = Schedule(t0, times, payoff.dates)
        stops, slots = output_times(schedule.edges, None), np.full(len(schedule.edges), -1)
        slots[np.searchsorted(schedule.edges, times)] = np.arange(len(times))
        if isinstance(process, FiniteChain):
            checked_durations(
                schedule.edges, "t, like a tracker's dates,", whole=process.is_discrete, start=t0
            )
            run = Run(motion, {}, stops, 1, 0)
        elif isinstance(process, ReactionNetwork):
            run = reactor_run(reactor, stops, 0, self._leap, max_events=self._max_events)
            if not self._leap and all(watch.dates is not None for watch in payoff.watches):
                run = batched_if_busy(run, reactor)
        else:
            is_bulk = all(w.dates is not None for w in payoff.watches) and is_bulky(process, reactor, stops)
            run = counting_run(process, reactor, stops, 0, is_bulk)
        arguments = run.arguments | payoff.values | schedule.arguments(0)
        arguments |= {SLOTS.attr: slots, PIECE.attr: (times[-1] - t0) / _PIECES, SPLIT.attr: 1.0}
        self._run = dataclasses.replace(
            run, arguments=arguments, max_events=self._max_events, place=ONE_THREAD
        )
        self.program = jump_payoff_program(
            run.motion, tuple(payoff.watches), tuple(payoff.columns), stops.is_even, payoff.ends_at_hits
        )
        self.has_pieces = any(varies_between_events(watch, run.motion) for watch in payoff.watches)
        self.order = 2 if self._leap or self.has_pieces else math.inf
        self.shape, self.control_means = payoff.shape, payoff.control_means
        self.seeks_events = payoff.seeks_events
        self.may_vary = np.outer((times > t0) | (len(rows) > 1), payoff.varies())

    def _started(self, paths: int | None, key: int) -> Reactor:
        process, span = self._process, (self._times[0], float(self._times[1][-1]))
        if not isinstance(process, ReactionNetwork):
            return counting_reactor(process, self._x0, paths, span, key)
        start, paths = starting_counts(process, self._x0, paths, key)
        check_counts(start, process.species)
        return bind(process, start, paths, span)

    def _typical_events(self) -> float:
        """From a few paths, which are cut short if they are long."""
        run = dataclasses.replace(self._run, max_events=_PILOT_EVENTS)
        if self.program.done is None:
            return run.steps
        if run.motion.in_lockstep:
            return min(run.steps, _PILOT_EVENTS)
        lanes = range(min(_PILOT_PATHS, self.given_paths or _PILOT_PATHS))
        events = run.typical_events(self.program, lanes) + run.times.intervals + run.spare_steps
        return events if run.motion.events is None else events / 32

    def columns(self) -> _Columns:
        reactor = self._reactor
        species = reactor.network.species if reactor and self._is_redrawn else None
        are_counts = getattr(self._process, "size", None) is None
        return _Columns(
            self._run,
            self.program,
            self.times,
            self._x0,
            species,
            are_counts,
            reactor.fault if reactor else None,
        )

    def sampler(self, level: int, *, coupled: bool = False) -> Sampler:
        return _JumpSampler(self, level, coupled)

    def with_quantity(self, name: str, value: np.ndarray) -> Self:
        other, change = copy.copy(self), checked_params({name: value}, None)
        if name in self._extra:
            other._read(self._process, {**self._extra, **change})
        else:
            other._read(self._process.with_params(change), self._extra)
        return other


@dataclasses.dataclass(frozen=True)
class _Columns:
    """If ``species`` are named, random starts are drawn a block at a time, with a key for each block."""

    run: Run
    program: Program
    times: int
    x0: Any
    species: tuple[str, ...] | None
    are_counts: bool
    explain: Explain | None

    def __call__(self, draw: Draw, level: int) -> np.ndarray:
        """``(times, columns, paths)``."""
        arguments, lanes, seed = self.run.arguments | {SPLIT.attr: 2.0**level}, draw.paths, draw.seed
        if LEAP.attr in arguments:
            arguments[LEAP.attr] /= 2**level
        if self.species:
            lanes, seed = range(len(lanes)), seed + (lanes.start << 64)
            start = drawn_counts(self.x0, self.species, len(lanes), derive_key(seed, START_PURPOSE))
            if self.are_counts:
                check_counts(start, self.species)
            arguments |= start_arguments(start)
        run = dataclasses.replace(
            self.run, arguments=arguments, key=derive_key(seed), place=Placement(1, device=draw.device)
        )
        outputs = allocate_on(draw.device, self.program, len(lanes), values=self.times)
        run.watched(self.program, outputs, lanes, self.explain, draw.poll)
        return outputs["values"].transpose(1, 2, 0)

    def detached(self) -> _Columns:
        run = Run(**{field.name: getattr(self.run, field.name) for field in dataclasses.fields(Run)})
        return dataclasses.replace(self, run=run, x0=self.x0 if self.species else None, explain=None)


class _JumpSampler(Sampler):
    has_mirror = False

    def __init__(self, source: JumpSource, level: int, coupled: bool) -> None:
        self._columns, self._level, self._coupled, program = source.columns(), level, coupled, source.program
        self._size, self._has_hits = source.payoff.size, any(w.kind == "hit" for w in source.payoff.watches)
        self.rows, self.is_serial = source.times * len(source.payoff.columns) + 3, program.is_opaque
        steps = source.events + source.has_pieces * (source.events + _PIECES) * 2**level / 2
        steps *= 2**level if source.method == "tau-leaping" else 1
        self.cost = (1 + coupled) * steps * program.cost * (1000 if program.is_opaque else 1) + 10 * self.rows

    def __call__(self, draw: Draw) -> Values:
        columns, size = self._columns(draw, self._level), self._size
        if self._coupled:
            columns = columns - self._columns(draw, self._level - 1)
        controls = columns[:, size:].reshape(-1, len(draw.paths)) if columns.shape[1] > size else None
        return Values(module_of(columns).ascontiguousarray(columns[None, :, :size]), controls)

    def detached(self, bridge: Bridge | None) -> Self:
        other = copy.copy(self)
        other._columns = self._columns.detached()
        return other

    def explain(self, draw: Draw, path: int, count: str) -> Exception:
        return ValueError(
            f"f is NaN or infinite on {count}; the first is path {path}.{NEVER_HIT * self._has_hits}"
        )
