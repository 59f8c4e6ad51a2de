"""The Kalman filter over a whole series, and the derivative of its likelihood.

The series is cut into segments. Only the state between segments is kept, and a backward pass runs each
segment forwards again, so memory does not grow with the size of the state times the length of the series.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from itolab.engine.threads import available_threads, share_lanes
from itolab.gaussian import recursions
from itolab.gaussian.last_digits import nudged, undetermined
from itolab.gaussian.observations import Observations
from itolab.gaussian.recursions import packed_state
from itolab.gaussian.system import System
from itolab.gaussian.wide_starts import run_diffuse, run_from_law

SEGMENT_NUMBERS = 2**19
_WARM_UP = 4096
_CARRIED = 1e-6
_SHARP = 1e10

Stretch = tuple[Observations, float, np.ndarray, Any]
"""Events, the time and the state before them, and a tag."""


class Trace(NamedTuple):
    """All that a forward pass over some events found."""

    events: Observations
    previous: float
    laws: np.ndarray
    states: np.ndarray
    updates: np.ndarray


class Derivatives(NamedTuple):
    """Of the log-likelihood. ``scores`` has those in each value and in its noise's variance."""

    rates: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray
    scores: np.ndarray


class _Pass(NamedTuple):
    before: np.ndarray
    after: np.ndarray
    products: np.ndarray
    logs: float
    used: int
    impossible: int
    largest: float
    least: float


class Filter:
    """The filter of some data, run from the time ``first``. Events may later be added up to ``last``.

    Attributes
    ----------
    loglik, used : the log-likelihood, and how many observations it is the density of.
    states : the state before each segment, and at the end.
    in_pairs : whether variances cancel so far that states and adjoints are pairs of doubles, in complex arrays.
    narrowing : the least variance of an observation given the earlier ones, over the largest variance before it.
    head : the first observations that determine a diffuse start, on which the likelihood is conditional.
    unknown : the components whose diffuse start the data do not determine.
    """

    def __init__(
        self,
        system: System,
        data: Observations,
        *,
        first: float | None = None,
        last: float | None = None,
        more: int = 0,
        threads: int | None = None,
        in_pairs: bool = False,
        carried: float | None = None,
    ) -> None:
        self.system, self.data, self.threads, self.in_pairs, d = system, data, threads, in_pairs, system.size
        self._cover(
            float(data.t[0] if first is None else first), float(data.t[-1] if last is None else last), more
        )
        self.length = max(64, SEGMENT_NUMBERS // (4 * d * (d + 2)))
        self.segments = max(1, -(-len(data) // self.length))
        self.head: list[int] = []
        self.unknown: list[int] = []
        if system.start is None:
            run_diffuse(self)
        else:
            mean, covariance = system.start(self.first)
            if (carried or (system.origin is not None and d > 1)) and covariance.any():
                run_from_law(self, mean, covariance, carried or _CARRIED)
            else:
                self.score(self.run(packed_state(covariance, mean[:, None]))[0, 0])

    def _cover(self, first: float, last: float, more: int) -> None:
        system, count = self.system, len(self.data) + more
        self.first, self.last = system.first_time(first), last
        self.steps = system.steps(last - self.first, count)
        self.layout = system.loop_layout(0 if self.in_pairs else count)

    def widened(self, first: float, last: float, more: int) -> Filter:
        """The same results, ready for more events from ``first`` to ``last``."""
        wider = copy.copy(self)
        wider._cover(first, last, more)
        if wider.first < self.first:
            assert self.system.start is not None
            mean, covariance = self.system.start(wider.first)
            wider.states = [
                packed_state(covariance, mean[:, None]).astype(self.states[0].dtype),
                *self.states[1:],
            ]
        return wider

    def segment(self, number: int) -> tuple[Observations, float]:
        """Its events, and the time before them."""
        return self.between(number * self.length, (number + 1) * self.length)

    def between(self, begin: int, end: int) -> tuple[Observations, float]:
        events = self.data if begin == 0 and end >= len(self.data) else self.data.pick(slice(begin, end))
        return events, float(self.data.t[begin - 1]) if begin else self.first

    def _forward(self, events: Observations, previous: float, state: np.ndarray, *room: np.ndarray) -> _Pass:
        laws, after, count = room[0], state.copy(), state.shape[1] - len(state) - 1
        products, totals = np.empty((count, count)), np.empty(6)
        self.steps.fill(previous, events.t, laws[: len(events)])
        parts = events.t, events.y, events.noise, events.channel, self.system.seen, after, products, totals
        recursions.forward(self.layout, laws, previous, *parts, *(room[1:] or (None, None)))
        product, octaves, used, impossible, largest, least = totals.tolist()
        logs = math.log(product) + octaves * math.log(2) if product else -math.inf
        return _Pass(state, after, products, logs, int(used), int(impossible), largest, least)

    def room(self, count: int, state: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Memory for the trace of so many events."""
        laws, states = (
            np.empty((count, *self.system.law_shape)),
            np.empty((count + 1, *state.shape), state.dtype),
        )
        return laws, states, np.empty((count, state.shape[1]), state.dtype)

    def trace(self, events: Observations, previous: float, state: np.ndarray, room: Any = None) -> Trace:
        count = len(events)
        laws, states, updates = room or self.room(count, state)
        trace = Trace(events, previous, laws[:count], states[: count + 1], updates[:count])
        self._forward(events, previous, state, *trace[2:])
        return trace

    def after(self, events: Observations, previous: float, state: np.ndarray) -> np.ndarray:
        return self._forward(events, previous, state, np.empty((len(events), *self.system.law_shape))).after

    @property
    def longest(self) -> int:
        """The most events in one of the `traces`."""
        return 3 * self.length

    def traces(self, stretches: Iterable[Stretch], count: int) -> Iterator[tuple[Trace, Any]]:
        """Each with its tag, and good until the next is asked for. For many events, a thread works one ahead."""
        size, threads = min(count, self.longest), self.threads or available_threads()
        if count <= 4 * self.length or self.system.rates is None or threads == 1:
            room = self.room(size, self.states[0])
            yield from ((self.trace(*stretch[:3], room), stretch[3]) for stretch in stretches)
            return
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as aside:
            rooms = itertools.cycle([self.room(size, self.states[0]) for _ in range(2)])
            begun = ((aside.submit(self.trace, *own[:3], next(rooms)), own[3]) for own in stretches)
            for (future, tag), _ in itertools.pairwise(itertools.chain(begun, [None])):  # type: ignore[misc]
                yield future.result(), tag

    def _segment_traces(self, numbers: Iterable[int]) -> Iterator[tuple[Trace, int]]:
        return self.traces(((*self.segment(k), self.states[k], k) for k in numbers), len(self.data))

    def backward(self, trace: Trace, adjoint: np.ndarray, **outputs: np.ndarray) -> np.ndarray:
        """The adjoint before a trace's events, from that after. See `recursions.backward` for the outputs."""
        adjoint, (events, previous, laws, states, updates) = adjoint.copy(), trace
        recursions.backward(
            *(
                self.layout,
                laws,
                previous,
                events.t,
                events.channel,
                self.system.seen,
                states,
                updates,
                adjoint,
            ),
            *map(outputs.get, ("stops", "shown", "moments", "pulled", "pulls", "scores")),
        )
        return adjoint

    def innovations(self) -> np.ndarray:
        """Standardised, and NaN for the observations that do not count."""
        traces = self._segment_traces(range(self.segments))
        updates = np.concatenate([trace.updates.real.copy() for trace, _ in traces])
        scores = np.where(updates[:, -1] > 0, updates[:, self.system.size] * np.sqrt(updates[:, -1]), np.nan)
        scores[self.head] = np.nan
        return scores

    def rounding(self) -> float:
        """How far the last bits of the data move the log-likelihood, where that may be noticed."""
        moved = 0.0
        for sign in (1, -1) * self.in_pairs:
            other = Filter(*nudged(self.system, self.data, sign), threads=self.threads, in_pairs=True)
            moved = max(moved, abs(other.loglik - self.loglik))
            if moved < 1e-7:
                break
        return moved

    def run(self, start: np.ndarray) -> np.ndarray:
        """Filter every segment, and return the products of the innovations.

        A filter forgets its start, so each thread begins in mid-series from a guess. Its work counts only from
        where its state equals the true one bit for bit, which makes the result that of one thread.
        """
        start = start.astype(complex) if self.in_pairs else start
        passes: list[Any] = [None] * self.segments
        count = min(self.threads or available_threads(), self.segments // 2) if self.segments > 3 else 1
        laws_shape = (min(len(self.data), max(self.length, _WARM_UP)), *self.system.law_shape)

        def guess(shares: range) -> Iterator[float]:
            laws = np.empty(laws_shape)
            for share in shares:
                numbers = range(share * self.segments // count, (share + 1) * self.segments // count)
                begin, state = numbers[0] * self.length, start
                if begin:
                    state = self._forward(*self.between(max(begin - _WARM_UP, 0), begin), start, laws).after
                for number in numbers:
                    passes[number] = self._forward(*self.segment(number), state, laws)
                    state = passes[number].after
                    yield 0

        if count > 1 and self.system.rates is not None:
            share_lanes(lambda: guess, range(count), 1, count, None)
        self.states, laws, largest, least = [start], np.empty(laws_shape), 0.0, math.inf
        for number, done in enumerate(passes):
            if done is None or not np.array_equal(done.before, self.states[-1]):
                done = passes[number] = self._forward(*self.segment(number), self.states[-1], laws)
            largest, least = max(largest, done.largest), min(least, done.least)
            if largest > _SHARP * least and len(start) > 1 and not self.in_pairs:
                self.in_pairs, self.layout = True, self.system.loop_layout(0)
                return self.run(start)
            if done.impossible >= 0:
                raise self.data.impossible(number * self.length + done.impossible)
            self.states.append(done.after)
        self.narrowing = least / largest if largest else 1.0
        self._logs, self.used = sum([done.logs for done in passes]), sum([done.used for done in passes])
        if error := self.system.error:
            is_certain = self.used < len(self.data) and self.used <= np.count_nonzero(np.diff(self.data.t))
            if is_certain or error * largest > 0.1 * least:
                cause = f"the state-space form is only within {error:.0e} of the kernel"
                raise undetermined("the answer", self.data, cause)
        products = sum([done.products for done in passes[1:]], passes[0].products)
        if not math.isfinite(self._logs + sum(products.flat)):
            raise ValueError(
                "the filter overflowed: the model grows too fast for the gaps between these times, or the "
                "values are out of all proportion to it"
            )
        return products

    def score(self, penalty: float) -> None:
        self.loglik = -0.5 * float(penalty + self._logs + self.used * math.log(2 * math.pi))

    def derivatives(self, visit: Callable[[Trace, np.ndarray], None] | None = None) -> Derivatives:
        """If the rates vary in time, ``visit`` is given each trace with the derivative in its laws."""
        found = self._derivatives(visit)
        if not self.head or self.data.t[self.head[-1]] == self.first:
            return found
        # The head alone has the flat prior's integral 1/|det|, by which the whole is divided.
        head = Filter(self.system, self.data.pick(np.array(self.head)), first=self.first)
        lost = head._derivatives(visit and (lambda trace, pulls: visit(trace, -pulls)))
        return found._replace(rates=found.rates - lost.rates)

    def _derivatives(self, visit: Callable[[Trace, np.ndarray], None] | None) -> Derivatives:
        d, state = self.system.size, self.states[0]
        adjoint = np.zeros((d, state.shape[1] - 1), state.dtype)
        all_pulls = np.empty((min(len(self.data), self.length), *self.system.law_shape))
        scores, rates = np.empty((len(self.data), 2)), np.zeros(self.system.law_shape)
        total = None if visit else np.zeros_like(self.steps.table)
        for trace, number in self._segment_traces(reversed(range(self.segments))):
            pulls, own = all_pulls[: len(trace.events)], scores[number * self.length :]
            adjoint = self.backward(trace, adjoint, pulls=pulls, scores=own)
            if visit:
                visit(trace, pulls)
            else:
                self.steps.pull(trace.previous, trace.events.t, pulls, total)
        if not visit:
            rates = self.steps.rate_derivative(total)
        r = adjoint.real[:, d:]
        return Derivatives(rates, r[:, 0], 0.5 * (r @ r.T - adjoint.real[:, :d]), scores)
