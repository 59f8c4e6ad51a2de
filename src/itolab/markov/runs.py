"""Running a motion: its states at the output times, and on demand its list of events."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, NoReturn, Self

import numpy as np

from itolab.core.checks import check_memory
from itolab.core.errors import DivergenceError
from itolab.core.grid import Times, output_times
from itolab.engine.placement import HERE, ONE_THREAD, Placement
from itolab.engine.program import Job, Program, allocate
from itolab.engine.residence import fetched
from itolab.engine.run import choose_engine
from itolab.expr.loops import gather
from itolab.expr.nodes import FALSE, FLOAT, INT, UNSIZED, symbol
from itolab.markov.motion import Motion, ending_program, event_program, path_program, time_arguments

MOST_EVENTS = 10**8
_BATCH_NUMBERS = 2**23
_PATIENCE, _FIRST_VECTOR = 0.5, 32  # seconds, and lanes

Report = Callable[[float], None] | None
Explain = Callable[[int, float, np.ndarray], Exception]
"""From the path, the time and the state of a fault to its error."""


class _Failed(Exception):
    """Stops the other lanes as soon as one has failed. Then it holds that lane's path, time and events."""


def _watching(intervals: int, engine: str | None, job: Job, place: Placement, report: Report) -> str:
    end = job.outputs["end"][:, 0]
    end[:, 0] = np.inf
    is_compiled = place.device is None and (engine or choose_engine(job)) == "llvm"
    may_stick = is_compiled and job.lanes > 2 and job.program.done is not None
    scout_at = None if may_stick else np.inf

    def look(fraction: float) -> None:
        nonlocal scout_at
        scout_at = scout_at or monotonic() + _PATIENCE  # from the first look, since compiling is no sticking
        if monotonic() > scout_at:
            scout_at = np.inf
            # A lane that is stuck in the first vector reaches the limit of events ten times sooner alone.
            if (row := int(np.argmax(end[:, 0]))) < _FIRST_VECTOR and end[row, 0] == np.inf:
                outputs = {name: np.zeros((1, *x.shape[1:]), x.dtype) for name, x in job.outputs.items()}
                alone = replace(job, outputs=outputs, lanes=1, first_lane=job.first_lane + row)
                _watching(intervals, engine, alone, ONE_THREAD, report and (lambda _: report(fraction)))
        if end[:, 0].min() < intervals:
            raise _Failed
        if report:
            report(fraction)

    try:
        engine = place.run(job, look, engine)
        look(1.0)
    except _Failed as failure:
        if failure.args:
            raise
        row = int(np.argmax(end[:, 0] < intervals))
        raise _Failed(job.first_lane + row, *fetched(end[row, 1:])) from None
    return engine


@dataclass(frozen=True, eq=False)
class Run:
    """All that decides the paths. ``spare_steps`` allows for steps that end in no event."""

    motion: Motion
    arguments: dict[str, Any]
    times: Times
    paths: int
    key: int
    max_events: int = MOST_EVENTS
    spare_steps: int = 0
    place: Placement = HERE
    engine: str | None = None

    @property
    def steps(self) -> int:
        if self.motion.in_lockstep:
            return round(self.times.end - self.times.start)
        return self.max_events + self.times.intervals + self.spare_steps

    @property
    def local(self) -> Self:
        return replace(self, place=self.place.local)

    def _job(self, program: Program, outputs: dict[str, np.ndarray], lanes: range) -> Job:
        arguments = self.arguments | time_arguments(self.times)
        width = 1 if self.motion.events is None else 2
        return Job(
            program, arguments, outputs, len(lanes), self.steps, self.key, lanes.start, least_width=width
        )

    def execute(self, program: Program, outputs: dict[str, np.ndarray], lanes: range) -> None:
        self.place.local.run(self._job(program, outputs, lanes), None, self.engine)

    def typical_events(self, program: Program, lanes: range) -> float:
        """The mean of some lanes' events, scaled up for those that the limit of events cuts short."""
        outputs, times = allocate(program, len(lanes)), self.times
        self.execute(program, outputs, lanes)
        slot, time, events = outputs["end"][:, 0].T
        share = np.fmax((time - times.start) / (times.end - times.start), 1e-4)
        return float((events / np.where(slot < times.intervals, share, 1)).mean())

    def states(
        self, whole: bool, explain: Explain, report: Report, labels: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, str]:
        """The ``(paths, times, d)`` states, the number of events of each path, and the engine.

        A store takes the ``labels`` of a chain's states in place of their positions.
        """
        slots = self.times.intervals + 1
        check_memory(
            8.0 * (1 if self.place.store else self.paths) * slots * len(self.motion.state),
            f"a result of {self.paths:,} paths at {slots:,} times",
            "keep fewer times, such as t=[0, T], use il.expect, or write them to disk with store=",
        )
        program = path_program(self.motion, self.times.is_even, whole)
        if labels is not None:
            program, table = labelled(program, labels)
            self = replace(self, arguments=self.arguments | table)
        outputs = self.place.allocate(program, self.paths, len(self.motion.state) == 1, x=slots)
        engine = self.watched(program, outputs, range(self.paths), explain, report)
        return outputs["x"], outputs["end"][:, 0, 2].astype(np.int64), engine

    def watched(
        self,
        program: Program,
        outputs: dict[str, np.ndarray],
        lanes: range,
        explain: Explain | None,
        report: Report,
    ) -> str:
        """Run a program that records its `Timeline.ending`, and raise as soon as a lane ends too early."""
        runner = functools.partial(_watching, self.times.intervals)
        try:
            return self.place.run_by(runner, self._job(program, outputs, lanes), report, self.engine)
        except _Failed as failure:
            path, time, events = failure.args
        self._raise(path, time, events, explain)

    def _raise(self, path: int, time: float, events: float, explain: Explain | None) -> NoReturn:
        if explain and self.motion.fault is not FALSE and events < self.max_events:
            program = ending_program(self.motion, self.times.is_even)
            outputs = allocate(program, 1)
            self.execute(program, outputs, range(path, path + 1))
            until, is_fault, *state = outputs["last"][0, 0]
            if is_fault:
                raise explain(path, float(until if np.isfinite(until) else time), np.array(state))
        raise DivergenceError(
            f"path {path} reached the limit of {self.max_events:,} events at t = {time:.6g}, before the end at "
            f"{self.times.end:g}. If the process explodes, stop sooner or check its rates; if it is only "
            "busy, raise max_events, or for a network use the method tau-leaping",
            time,
        )

    def events(self, count: np.ndarray) -> np.ndarray:
        """A row for each event, of the first paths: its time, its reaction and the new state."""
        program, width = event_program(self.motion, self.times.is_even), 2 + len(self.motion.state)
        check_memory(24.0 * width * count.sum(), f"a list of {count.sum():,} events", "ask for fewer paths")
        rows, first, filled = np.empty((count.sum(), width)), 0, 0
        while first < len(count):
            most = np.maximum.accumulate(count[first : first + _BATCH_NUMBERS // width])
            lanes = max(
                1, int(np.count_nonzero(most * np.arange(1, len(most) + 1) * width <= _BATCH_NUMBERS))
            )
            outputs = allocate(program, lanes, events=int(most[lanes - 1]))
            self.execute(program, outputs, range(first, first + lanes))
            is_event = np.arange(most[lanes - 1]) < count[first : first + lanes, None]
            part = rows[filled : filled + is_event.sum()]
            np.compress(is_event.ravel(), outputs["events"].reshape(-1, width), axis=0, out=part)
            first, filled = first + lanes, filled + len(part)
        return rows


def labelled(program: Program, labels: np.ndarray) -> tuple[Program, dict[str, Any]]:
    """It records the label of each position, and needs this argument."""
    table = symbol("$labels", FLOAT if labels.dtype.kind == "f" else INT, UNSIZED)
    records = [
        replace(r, values=(gather(table, *r.values),)) if r.name == "x" else r for r in program.records
    ]
    return replace(program, records=tuple(records)), {table.attr: labels}


def forward_times(t: Any, dt: float | None = None) -> Times:
    times = output_times(t, dt)
    if times.end < times.start:
        raise ValueError(
            f"t must be increasing, but it runs from {times.start:g} to {times.end:g}; "
            "to run a chain backwards, simulate il.reverse(chain)"
        )
    return times
