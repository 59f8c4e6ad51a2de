"""Doing the sampling: blocks of paths over threads or workers, within a budget of time."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from itolab.core.errors import DivergenceError
from itolab.engine.ordered import in_order
from itolab.engine.placement import Placement
from itolab.engine.threads import available_threads
from itolab.montecarlo.estimator import Estimator, Sample
from itolab.montecarlo.source import Sampler
from itolab.montecarlo.tally import Tally
from itolab.random.seeds import derive_key

# Costs count operations; a core does about ten million in a millisecond.
_BLOCK_COST, _TASK_COST, _THREAD_COST = 4e8, 4e8, 1e8
_BLOCK_NUMBERS, _MOST_NUMBERS = 2**18, 2**22
# A card needs a quarter of a million paths to fill it. Its blocks do not depend on which card it is.
_CARD_PATHS, _CARD_COST, _CARD_NUMBERS = (2**18, 2**22), 1e12, 2**25
_FIRST_PURPOSE = 1000
_PILOT_PATHS, _TALLY_BYTES = 4096, 2500
_BEFORE_DOUBLING, _DOUBLINGS = 256, 6

_Task = Callable[[range, Callable[[float], None]], Tally]


class OutOfTimeError(Exception):
    """The budget is spent."""


class Work:
    """One call's seeds, threads and clock. ``spent`` and ``expected`` are costs, for the progress bar."""

    def __init__(self, seed: int, place: Placement, report: Callable[[float], None] | None) -> None:
        self.seed, self.place, self._report = seed, place, report
        self._threads = place.threads or available_threads()
        self._purposes = itertools.count(_FIRST_PURPOSE)
        self.began, self.deadline = time.monotonic(), math.inf
        self.spent, self.expected, self.paths = 0.0, math.inf, 0

    def new_seed(self) -> int:
        return derive_key(self.seed, next(self._purposes)) >> 1

    def sample(self, estimator: Estimator, sampler: Sampler, paths: int, normals: Any = None) -> Sample:
        """A pilot, with all its values."""
        self.spent += paths * estimator.cost(sampler)
        return estimator.sample(sampler, self.new_seed(), range(paths), self._poll, normals=normals)

    def _poll(self, fraction: float = 0.0) -> None:
        if self._report:
            self._report(min(self.spent / self.expected, 0.99))
        if time.monotonic() > self.deadline:
            raise OutOfTimeError

    def tallies(self, estimator: Estimator, sampler: Sampler, seed: int, paths: range) -> Iterator[Tally]:
        """Of consecutive stretches of the paths. How they are cut does not depend on the threads."""
        cost, bridge = estimator.cost(sampler), estimator.bridge(sampler)
        rows = sampler.rows + (0 if bridge is None else bridge.dimensions)
        least = 32 if len(paths) < 2**13 or rows > 2**12 else 256
        # A tally has 256 numbers for each value, so a block of fewer paths spends its time in merging.
        shared = max(len(paths) / 16, _THREAD_COST / cost, min(rows, 256))
        cached = max(_BLOCK_NUMBERS / rows, min(256, _MOST_NUMBERS / rows))
        block = 2 ** int(math.log2(max(least, min(_BLOCK_COST / cost, cached, 2**16, shared))))
        if device := self.place.device:
            wanted = min(max(_CARD_COST / cost, _CARD_PATHS[0]), _CARD_PATHS[1], _CARD_NUMBERS / rows)
            block = 2 ** int(math.log2(max(least, wanted)))
        stretch = block * max(1, min(len(paths) // (64 * block), int(_TASK_COST / (block * cost))))
        stretches = _Stretches(paths, stretch)
        is_small = len(paths) <= block or len(paths) * cost < _THREAD_COST
        task = functools.partial(_tally, estimator, sampler, seed, block, device)
        if self.place.executor is None or (is_small and not device and len(paths) <= _PILOT_PATHS):
            tallies = in_order(
                task, stretches, 1 if is_small or device or sampler.is_serial else self._threads, self._poll
            )
        else:
            detached = functools.partial(_tally, estimator, sampler.detached(bridge), seed, block, device)
            tallies = self._from_workers(
                task, detached, stretches, stretch * cost, _TALLY_BYTES * sampler.rows
            )
        for tally in tallies:
            self.spent += tally.count * cost
            yield tally
            self._poll()

    def _from_workers(
        self, task: _Task, detached: _Task, stretches: _Stretches, cost: float, size: int
    ) -> Iterator[Tally]:
        from itolab.engine.remote import Workers

        bundle = functools.partial(_tallies, detached, stretches)
        shared = Workers(self.place.executor).share(
            bundle, len(stretches), self._poll, cost=cost, result_bytes=size
        )
        with closing(shared):
            for numbers, tallies in shared:
                yield from tallies
                # Only here, where the model is, can a failure be explained.
                yield from (task(stretches[k], self._poll) for k in numbers[len(tallies) :])


@dataclass(frozen=True)
class _Stretches(Sequence[range]):
    """They double in length a few times along a long run, so that merging keeps up with many workers."""

    paths: range
    first: int

    def _start(self, number: int) -> int:
        doublings = min(number // _BEFORE_DOUBLING, _DOUBLINGS)
        earlier = _BEFORE_DOUBLING * (2**doublings - 1)
        return self.first * (earlier + (number - doublings * _BEFORE_DOUBLING) * 2**doublings)

    def __len__(self) -> int:
        return bisect.bisect_left(range(len(self.paths)), len(self.paths), key=self._start)

    def __getitem__(self, number: Any) -> Any:
        if self._start(number) >= len(self.paths):
            raise IndexError(number)
        return self.paths[self._start(number) : self._start(number + 1)]


def _tallies(task: _Task, stretches: _Stretches, numbers: range) -> list[Tally]:
    """As far as the first that fails."""
    tallies = []
    with suppress(ValueError, DivergenceError):
        for number in numbers:
            tallies.append(task(stretches[number], lambda fraction: None))
    return tallies


def _tally(
    estimator: Estimator,
    sampler: Sampler,
    seed: int,
    block: int,
    device: str | None,
    paths: range,
    poll: Callable[[float], None],
) -> Tally:
    def of_block(first: int) -> Tally:
        if first:
            poll(0.0)
        rows = paths[first : first + block]
        return estimator.tally(estimator.sample(sampler, seed, rows, poll, device), is_first=not rows.start)

    return functools.reduce(operator.add, map(of_block, range(0, len(paths), block)))
