"""The likelihood of a network's counts at some times: the master equation, on a box around each step.

Only the chance of the step's own end is wanted, so a box is far smaller than `itolab.density` would need. It is
solved by uniformisation, which never subtracts, so an unlikely step keeps its digits.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import gammaln

from itolab.engine.staged import across, maximum, rounds, routine, scratch, select
from itolab.inference.drawing import replicas_from, simulated
from itolab.inference.likelihood import Starts, Study
from itolab.inference.networks import INSTEAD, NetworkLikelihood
from itolab.inference.sample import Sample, distinct_rows
from itolab.random.seeds import derive_key

_MOST_STATES, _MOST_WORK = 3_000_000, 4e9
_GROWTH, _FARTHEST, _TOLERANCE = 1.5, 40.0, 1e-6
_RANKS, _FAINTEST = 199, 1e-280


@routine
def _follow(plans: Any, shifts: Any, stay: Any, move: Any, longest: int, trace: Any) -> None:
    """Record the chance of each box's end after each number of moves, then its derivatives in further rows.

    A plan has the box's first state and size, its start and its end, how many moves, and its place in the trace.
    """
    ways = stay.shape[0]
    laws = scratch(2, ways, longest)
    for box in rounds(plans.shape[0]):
        first, size, start, end, moves, place = (plans[box, k] for k in range(6))
        for way in rounds(ways):
            for i in across(size):
                laws[0, way, i] = 0.0
        laws[0, 0, start] = 1.0
        for number in rounds(moves):
            old, new = laws[number & 1], laws[1 - (number & 1)]
            for way in rounds(ways):
                trace[way, place + number] = old[way, end]
                # The product rule's second term, which the chance itself lacks.
                both = 1.0 * (way - maximum(way - 1, 0))
                for i in across(size):
                    chance = stay[0, first + i] * old[way, i] + both * stay[way, first + i] * old[0, i]
                    new[way, i] = select(abs(chance) > _FAINTEST, chance, 0.0)
                for kind in rounds(shifts.shape[1]):
                    shift, own, slope = shifts[box, kind], move[0, kind], move[way, kind]
                    low = maximum(0, 0 - shift)
                    for j in across(maximum(size - maximum(shift, 0) - low, 0)):
                        i = j + low
                        new[way, i + shift] += (
                            own[first + i] * old[way, i] + both * slope[first + i] * old[0, i]
                        )


class _Boxes:
    """The states around each distinct step, laid end to end. ``x`` has their counts."""

    def __init__(self, owner: Visits, reach: float) -> None:
        axes, changes = owner.axes, owner.changes[:, owner.axes]
        start, end = owner.start[:, axes].astype(np.int64), owner.end[:, axes].astype(np.int64)
        low, high = np.minimum(start, end), np.maximum(start, end)
        # A count that only rises, or only falls, cannot leave and come back.
        turns = (changes > 0).any(axis=0) & (changes < 0).any(axis=0)
        margin = np.ceil(reach * (np.sqrt(high) + np.abs(changes).max(axis=0))).astype(np.int64) * turns
        low = np.maximum(low - margin, 0)
        shapes = high + margin - low + 1
        if shapes.prod(axis=1, dtype=float).sum() > _MOST_STATES:
            raise ValueError(f"the master equation needs more than {_MOST_STATES:,} states; {INSTEAD}")
        strides = np.cumprod(np.column_stack([np.ones(len(low), np.int64), shapes]), axis=1)
        strides, self.sizes = strides[:, :-1], strides[:, -1]
        self.firsts = np.cumsum(self.sizes) - self.sizes
        self.box = box = np.repeat(np.arange(len(low)), self.sizes)
        places = (np.arange(len(box)) - self.firsts[box])[:, None] // strides[box] % shapes[box]
        x = np.rint(owner.start[box] + (places + (low - start)[box]) @ owner.follow)
        self.is_real, self.x = (x >= 0).all(axis=1), np.asfortranarray(np.maximum(x, 0))
        self.is_inside = np.array(
            [((places + c >= 0) & (places + c < shapes[box])).all(axis=1) for c in changes]
        )
        self.shifts = strides @ changes.T
        self.ends = [((own - low) * strides).sum(axis=1) for own in (start, end)]
        self.distances = np.abs(end - start).sum(axis=1)

    def chances(self, rates: np.ndarray, h: np.ndarray) -> np.ndarray:
        """A column for each step: its chance and the derivatives of that. NaN if it would take too long."""
        rates *= self.is_real
        total = rates.sum(axis=1)
        pace = np.maximum.reduceat(total[0], self.firsts) + 1e-9 / h
        mean = pace * h
        moves = np.ceil(mean + 7 * np.sqrt(mean) + 15 + 2 * self.distances)
        if not moves @ (self.sizes + 20) * len(self.shifts.T) < _MOST_WORK:
            return np.full((len(rates), len(h)), np.nan)
        moves, share = moves.astype(np.int64), 1 / pace[self.box]
        places, stay = np.cumsum(moves) - moves, total * -share
        stay[0] = np.maximum(stay[0] + 1, 0)
        rates *= self.is_inside * share
        plans, trace = (
            np.column_stack([self.firsts, self.sizes, *self.ends, moves, places]),
            np.empty((len(rates), moves.sum())),
        )
        _follow(plans, self.shifts, stay, rates, int(self.sizes.max()), trace)
        number = np.arange(moves.sum()) - np.repeat(places, moves)
        logs = number * np.repeat(np.log(mean), moves) - np.repeat(mean, moves)
        trace *= np.exp(logs - gammaln(np.arange(1, moves.max() + 1))[number])
        return np.add.reduceat(trace, places, axis=1)


class Visits(NetworkLikelihood):
    """The boxes lie along ``axes``, a set of columns from whose changes ``follow`` gives those of all."""

    method, forecast_points = "panel", 100

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        steps, changes, width = self.steps, self.changes, len(self.seen)
        # Rounding makes even steps differ in their last digits.
        keys, self._which = distinct_rows(
            np.column_stack([steps.x, steps.y, np.round(steps.h / steps.h.max(), 12)])
        )
        self.start, self.end = keys[:, :width], keys[:, width:-1]
        self._weights, self.axes = np.bincount(self._which), list[int]()
        self._h = np.bincount(self._which, steps.h) / self._weights
        for k in np.argsort((changes > 0).any(axis=0) & (changes < 0).any(axis=0), kind="stable").tolist():
            self.axes += [k] * int(np.linalg.matrix_rank(changes[:, [*self.axes, k]]) > len(self.axes))
        self.follow, moves = np.linalg.lstsq(changes[:, self.axes], changes)[0], steps.y - steps.x
        is_lost = (
            np.abs(moves[:, self.axes] @ self.follow - moves).max(axis=1) > 1e-6 + 1e-12 * np.abs(moves).max()
        )
        self.refuse(is_lost, "that changes a total which the reactions conserve")
        self._reach, self._boxes = 1.0, _Boxes(self, 1.0)

    def _chances(self, point: np.ndarray, boxes: _Boxes, *, slopes: bool = False) -> np.ndarray:
        return boxes.chances(self.rates(point, boxes.x, slopes=slopes), self._h)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = np.array([self._chances(point, self._boxes, slopes=True) for point in points])
        return np.log(found[:, 0]) @ self._weights, found[:, 1:] / found[:, :1] @ self._weights

    def values(self, points: np.ndarray) -> np.ndarray:
        return np.log([self._chances(point, self._boxes)[0] for point in points]) @ self._weights

    def adapt(self, point: np.ndarray) -> bool:
        """Widen the boxes until wider ones add nothing."""
        before, chances = self._reach, self._chances(point, self._boxes)[0]
        while np.isfinite(chances).all():
            boxes = _Boxes(self, self._reach * _GROWTH)
            more = self._chances(point, boxes)[0]
            if np.isnan(more).any():
                raise ValueError(self._trouble(point, boxes))
            is_level = np.nan_to_num(np.log(more / chances), posinf=1) @ self._weights < _TOLERANCE
            if is_level and (more.all() or self._reach > _FARTHEST or len(boxes.x) > _MOST_STATES / 30):
                self.refuse(
                    (more == 0)[self._which],
                    "the reactions cannot do that, or only with a chance under 1e-280",
                )
                break
            self._reach, self._boxes, chances = self._reach * _GROWTH, boxes, more
        self.detail = f"the master equation on up to {self._boxes.sizes.max():,} states"
        return self._reach > before

    def _trouble(self, point: np.ndarray, boxes: _Boxes) -> str:
        if np.isnan(self.rates(point, boxes.x, slopes=False)).any():
            return "a rate is negative or infinite at counts near those of the data"
        return f"so many events lie between the rows that the master equation would take too long; {INSTEAD}"

    def explain(self, point: np.ndarray) -> str:
        return self._trouble(point, self._boxes) * bool(np.isnan(self.values(point[None])[0]))

    def starts(self) -> Starts:
        """As if each step had been made by the fewest events."""
        steps = self.steps
        events = np.maximum(np.linalg.pinv(self.changes.T) @ (steps.y - steps.x).T, 0)
        return self.counted_starts(np.ceil((steps.x + steps.y) / 2), events, steps.h)

    def residuals(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rank of a step's end among simulated ones. The columns take turns, since they move together."""
        steps, model, ranks = self.steps, self.model_at(point), np.empty(self.count)
        columns, generator = np.resize(self.axes, self.count), np.random.default_rng(0)
        lengths, which = np.unique(np.round(steps.h / steps.h.max(), 9) * steps.h.max(), return_inverse=True)
        for number, h in enumerate(lengths):
            own = np.flatnonzero(which == number)
            starts = self.whole(steps.x[own]).repeat(_RANKS, axis=0)
            ends = simulated(model, starts, np.array([0, h]), len(starts), derive_key(0, number))[
                :, 1, self.seen
            ]
            drawn = ends.reshape(len(own), _RANKS, -1)[np.arange(len(own)), :, columns[own]]
            above = steps.y[own, columns[own], None] - drawn
            ranks[own] = (above > 0).sum(axis=1) + generator.random(len(own)) * (1 + (above == 0).sum(axis=1))
        return steps.rows, ranks[:, None] / (_RANKS + 1)

    def replicas(self, point: np.ndarray, count: int, seed: int) -> list[Sample]:
        firsts, seen = (
            self.whole(self.sample.x[self.sample.edges[:-1], None]),
            self.whole(np.eye(len(self.seen))),
        )
        return replicas_from(self, self.sample, point, firsts, seen, count, seed)
