"""Gillespie's law at half the cost, for small networks with many events between output times.

Candidates arrive at a constant rate a little above the total propensity, and each is a reaction or nothing
(uniformisation). A candidate then needs a quarter of a Philox block and no logarithm, and a batch of them
takes a gamma time. A batch ends early if the propensity outgrows its bound. One that passes a stop is run
again on the same uniforms, as far as the candidates that fall before the stop. All of this is exact.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.checks import check_memory
from itolab.engine.placement import ONE_THREAD
from itolab.engine.program import STEP, Program, Record, Variables, allocate
from itolab.expr import loops, ops
from itolab.expr.nodes import FLOAT, INT, TRUE, Node, constant, is_constant, symbol
from itolab.expr.walk import substitute
from itolab.markov.gillespie import are_sound, chosen, running_sums
from itolab.markov.kinetics import Kinetics, Reactor
from itolab.markov.motion import (
    BATCH_STREAM,
    EVENT_STREAM,
    EVENTS,
    OTHER_STREAMS,
    STOP,
    Motion,
    frozen,
    path_program,
    timeline,
)
from itolab.markov.runs import Run
from itolab.random.philox import random_words
from itolab.random.rejection import gamma
from itolab.sde.coefficients import TIME
from itolab.sde.problem import start_of_lane

_SIZE = 64
_MOST_REACTIONS, _MOST_STOPS = 16, 4096
_PILOT_EVENTS, _EVENTS_PER_STOP = 1024, 400
_MARGIN, _CAP = symbol("$margin"), symbol("$cap")
_BATCH, _LIMIT = symbol("$batch", INT), symbol("$most_events", INT)


def batched_if_busy(run: Run, reactor: Reactor) -> Run:
    """A pilot with a fixed seed decides, so that a path does not depend on how many others there are."""
    kinetics, times = reactor.kinetics, run.times
    if len(kinetics.rates) > _MOST_REACTIONS or times.intervals > _MOST_STOPS or kinetics.timed:
        return run
    if any(step.op != "const" for row in kinetics.changes for step in row):
        return run
    enough = max(_PILOT_EVENTS + 4 * times.intervals, _EVENTS_PER_STOP * times.intervals)
    pilot = dataclasses.replace(run, key=0, max_events=_PILOT_EVENTS + 4 * times.intervals, place=ONE_THREAD)
    # The pilot takes the likelier of the two kernels, so that as a rule only one is compiled.
    if reactor.rates_at(times.start, reactor.start[:1]).sum() * (times.end - times.start) > enough:
        pilot = _batched(pilot, reactor)
    lanes = range(1 if reactor.per_path or len(reactor.start) > 1 else 8)
    events = pilot.typical_events(path_program(pilot.motion, times.is_even, True), lanes)
    return run if events < enough else _batched(run, reactor)


def _batched(run: Run, reactor: Reactor) -> Run:
    changes: dict[str, Any] = {
        "spare_steps": run.times.intervals,
        "motion": _motion(reactor.kinetics)[0],
        "arguments": run.arguments | {_LIMIT.attr: run.max_events},
    }
    return _BatchedRun(**vars(run) | changes, reactor=reactor)


@functools.lru_cache(maxsize=64)
def _motion(kinetics: Kinetics, remembers: bool = False) -> tuple[Motion, list[Node]]:
    """If it ``remembers``: also the step's span, its candidates, whether it ends in one, and their reactions."""
    x, numbers = kinetics.counts, [constant(float(k)) for k in range(len(kinetics.rates))]
    bound = running_sums(kinetics.rates)[-1] * (1 + _MARGIN)

    def words(k: Node) -> tuple[Node, ...]:
        return random_words(constant(BATCH_STREAM, INT), _BATCH, k)

    # The batch's uniforms share their last 20 bits. Those decide two choices in one batch less often than
    # rounding to 52 bits decides one.
    last_bits = words(constant(_SIZE, INT))[0]

    def uniforms(k: Node) -> list[Node]:
        """Each round draws those of the next, so that its candidates need not wait for them."""
        return [ops.unit_interval(word, last_bits) for word in words(k)]

    def four_candidates(k: Node, taken: Node, events: Node, *rest: Node) -> list[Node]:
        counts, codes, drawn = list(rest[: len(x)]), list(rest[len(x) : -4]), rest[-4:]
        room = _CAP - 4 * ops.cast(k, FLOAT)
        for j, u in enumerate(drawn):
            rates = substitute(kinetics.rates, dict(zip(x, counts, strict=True)))
            running = running_sums(rates)
            is_by = [u * bound < total for total in running]
            # Once this fails the counts stay, so it fails for the rest of the batch.
            is_taken = (running[-1] <= ops.select(room > j, bound, -math.inf)) & are_sound(kinetics, rates)
            fires = is_taken & is_by[-1]
            changes = [chosen(is_by, column) for column in zip(*kinetics.changes, strict=True)]
            counts = [
                n if is_constant(c, 0) else ops.select(fires, n + c, n)
                for n, c in zip(counts, changes, strict=True)
            ]
            taken, events = taken + ops.cast(is_taken, FLOAT), events + ops.cast(fires, INT)
            codes = [*codes, ops.select(fires, chosen(is_by, numbers), -1)][1:]
        return [k + 1, taken, events, *counts, *codes, *uniforms(k + 1)]

    zero = constant(0, INT)
    first: list[Any] = [zero, 0.0, zero, *x, *[0.0] * (_SIZE * remembers), *uniforms(zero)]
    _, taken, events, *rest = loops.while_loop(lambda *_: TRUE, four_candidates, first, cap=_SIZE // 4)
    elapsed = gamma(ops.maximum(taken, 1), OTHER_STREAMS, STEP) / bound
    is_rerun, share = math.inf > _CAP, (STOP - TIME) / elapsed
    passes = ~is_rerun & ~(share > 1)
    is_whole = ~is_rerun & ~passes

    def count_one(k: Node, early: Node) -> list[Node]:
        u = loops.draw("uniform", EVENT_STREAM, STEP, ops.cast(k, INT))[0]
        return [k + 1, early + ops.cast(u < share, FLOAT)]

    _, early = loops.while_loop(
        lambda k, _: passes & (share > 0) & (k < taken), count_one, [1.0, 0.0], cap=_SIZE
    )
    fault = ~(are_sound(kinetics, kinetics.rates) & (bound < math.inf)) | (EVENTS >= _LIMIT)
    until = ops.select(is_rerun, STOP, ops.select(passes | fault, TIME, TIME + elapsed))
    margin = ops.clip(_MARGIN * ops.select(taken < _SIZE, 1.2, 0.95), 1e-3, 2)
    start = start_of_lane(len(x))
    variables: Variables = {own: (start.at(k), ops.select(passes, own, rest[k])) for k, own in enumerate(x)}
    variables[_MARGIN] = 0.2, ops.select(is_whole, margin, _MARGIN)
    variables[_CAP] = math.inf, ops.select(passes, early, math.inf)
    variables[_BATCH] = 0, ops.select(passes, _BATCH, _BATCH + 1)
    events = ops.select(passes, 0, events)
    motion = Motion(frozen(variables), x, until, is_rerun, TRUE, fault=fault, events=events)
    return motion, [TIME, until, ops.select(passes, 0, taken), ops.cast(is_whole, FLOAT), *rest[len(x) : -4]]


@functools.lru_cache(maxsize=16)
def _replay_program(kinetics: Kinetics, is_even: bool) -> Program:
    motion, notes = _motion(kinetics, True)
    kept: Variables = {symbol(f"$note{k}"): (0, note) for k, note in enumerate(notes)}
    return timeline(motion, is_even).program([Record("batches", tuple(kept), STEP)], kept)


@dataclass(frozen=True, eq=False, kw_only=True)
class _BatchedRun(Run):
    reactor: Reactor

    def events(self, count: np.ndarray) -> np.ndarray:
        """Given a batch's span, its candidates are uniform within it, but for one at the end."""
        start, changes = self.reactor.start, self.reactor.network.stoichiometry.T
        check_memory(
            8.0 * (count.sum() * (2 + start.shape[1]) + 12 * count.max()),
            f"a list of {count.sum():,} events",
            "ask for fewer paths",
        )
        rows, filled = np.empty((count.sum(), 2 + start.shape[1])), 0
        for path, total in enumerate(count.tolist()):
            notes = self._batches(path, total)
            (begin, end, taken, is_whole), codes = notes[:, :4].T[:, :, None], notes[:, 4:]
            places = np.random.Generator(np.random.Philox(key=self.key + (path << 64))).random(codes.shape)
            places[np.arange(_SIZE) >= taken - is_whole] = 1
            own = rows[filled : (filled := filled + total)]
            own[:, 0] = np.minimum(begin + (end - begin) * np.sort(places), end)[codes >= 0]
            own[:, 1] = reactions = codes[codes >= 0].astype(np.intp)
            own[:, 2:] = start[path % len(start)] + np.cumsum(changes[reactions], axis=0)
        return rows

    def _batches(self, path: int, events: int) -> np.ndarray:
        program = _replay_program(self.reactor.kinetics, self.times.is_even)
        slots = events // _SIZE + self.times.intervals + 8
        while True:
            outputs = allocate(program, 1, batches=(slots := 2 * slots))
            outputs["batches"].fill(0)
            self.execute(program, outputs, range(path, path + 1))
            notes = outputs["batches"][0][outputs["batches"][0, :, 2] > 0]
            if np.count_nonzero(notes[:, 4:] >= 0) >= events or slots > self.steps:
                return notes
