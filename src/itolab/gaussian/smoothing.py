"""A linear system's law at any times, given all of the data. The work is linear in the number of times."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from itolab.core.checks import check_memory
from itolab.gaussian import joint
from itolab.gaussian.filtering import Filter, Stretch, Trace
from itolab.gaussian.last_digits import MOMENT_TOLERANCE, nudged, undetermined
from itolab.gaussian.observations import Observations
from itolab.gaussian.system import System, unpacked

_MOST_GROWTH = 12
_VAGUE, _NOISY = 1e-7, 1e-24


class Chain(NamedTuple):
    """The smoothed state at increasing times.

    The covariance of a later state with an earlier one is ``leads[j] transfers[j] ... transfers[i + 1]
    filtered[i]``, plus ``loadings[j] loadings[i]ᵀ`` for a diffuse start. ``scales`` are the variances that
    rounding errors are relative to.
    """

    means: np.ndarray
    leads: np.ndarray
    transfers: np.ndarray
    filtered: np.ndarray
    loadings: np.ndarray
    scales: np.ndarray

    def covariance(
        self, left: np.ndarray, right: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Of ``left · X`` at the times numbered ``rows``, with ``right · X`` at those numbered ``columns``."""
        later = self._onwards(left, right, rows, columns)
        is_mirror = rows is columns and np.array_equal(left, right)
        earlier = (later if is_mirror else self._onwards(right, left, columns, rows)).T
        np.copyto(later, earlier, where=rows[:, None] < columns)
        if self.loadings.shape[2]:
            later += (left @ self.loadings[rows]) @ (right @ self.loadings[columns]).T
        return later

    def _onwards(
        self, left: np.ndarray, right: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """The covariances where the row is no earlier than the column."""
        (ends, row_places), (starts, places) = (np.unique(x, return_inverse=True) for x in (rows, columns))
        result = np.zeros((len(ends), len(starts)))
        joint.spread(
            self.transfers, self.filtered[starts] @ right, starts, left @ self.leads[ends], ends, result
        )
        is_in_order = np.array_equal(ends, rows) and np.array_equal(starts, columns)
        return result if is_in_order else result[np.ix_(row_places, places)]

    def steps(self, layout: Any) -> np.ndarray:
        """``[A | S]`` at each time, such that the departures from the means follow ``x' = A x + S z``."""
        count, d = self.means.shape
        steps = np.zeros((count, d, 2 * d))
        for begin in range(0, count, batch := max(16, 2**16 // d**2)):
            rows = np.arange(begin - 1, min(begin + batch, count)).clip(0)
            leads, filtered, loadings = self.leads[rows], self.filtered[rows], self.loadings[rows]
            own = leads @ filtered + loadings @ loadings.mT
            pairs = np.empty((len(rows) - 1, 2 * d, 2 * d))
            pairs[:, :d, :d], pairs[:, d:, d:] = own[:-1], own[1:]
            cross = leads[1:] @ self.transfers[rows[1:]] @ filtered[:-1] + loadings[1:] @ loadings[:-1].mT
            cross[: int(begin == 0)] = 0
            pairs[:, d:, :d], pairs[:, :d, d:] = cross, cross.mT
            scales = self.scales[rows]
            joint.factor_steps(layout, pairs, np.hstack([scales[:-1], scales[1:]]), steps[begin:])
        return steps


class Smoother:
    """Keeps the filter's state and its adjoint between segments, so that a question costs only those it is in."""

    def __init__(
        self, system: System, data: Observations, threads: int | None = None, *, in_pairs: bool = False
    ) -> None:
        self.system, self.data = system, data
        self.filter = Filter(system, data, threads=threads, in_pairs=in_pairs) if len(data) else None
        self._adjoints: dict[int, np.ndarray] = {}

    def _filter_for(self, asked: np.ndarray, joined: bool) -> tuple[Filter, dict[int, np.ndarray]]:
        first, last, known = float(asked[0]), float(asked[-1]), self.filter
        if known is None:
            return Filter(self.system, self.data, first=first, last=last, more=len(asked)), {}
        is_earlier, first, last = first < known.first, min(first, known.first), max(last, known.last)
        # A vague start, such as a large constant's, leaves no digits before the data, nor in a joint law.
        is_vague = known.narrowing < _VAGUE and self.system.start is not None
        if (is_earlier and self.system.start is None) or (
            is_vague and (joined or (is_earlier and not known.in_pairs))
        ):
            options: Any = {"threads": known.threads, "in_pairs": known.in_pairs}
            carried = min(100 * known.narrowing, 1e-6) if is_vague else None
            return Filter(self.system, self.data, first=first, last=last, carried=carried, **options), {}
        return known.widened(first, last, len(asked)), self._adjoints

    def _check_growth(self, asked: np.ndarray, first: float) -> None:
        """Between two values, the smoother takes back nearly all of the variance that an unstable model gains."""
        system, t = self.system, self.data.t
        if system.rates is None or not len(t) or asked[0] >= t[-1]:
            return
        rate = np.linalg.eigvals(unpacked(system.rates[:, : system.layout[0, 2]], system.layout)).real.max()
        if rate * (t[-1] - first) > _MOST_GROWTH:
            inside = asked[asked < t[-1]]
            since = inside - np.append(first, t)[np.searchsorted(t, inside, "right")]
            if rate * since.max() > _MOST_GROWTH:
                raise ValueError(
                    f"the model is unstable, and grows by exp({rate * since.max():.0f}) from the last value to "
                    f"t = {inside[since.argmax()]:.15g}, so rounding would swamp the law there; ask for times "
                    f"within {_MOST_GROWTH / rate:.3g} after a value"
                )

    def _windows(
        self, asked: np.ndarray, *, joined: bool
    ) -> Iterator[tuple[Filter, Trace, slice, np.ndarray, list]]:
        """Traces from the last to the first, each with its part of the times and their events.

        The list holds the adjoint after the trace, and the caller leaves there the one before it.
        """
        found, adjoints = self._filter_for(asked, joined)
        self._check_growth(asked, found.first)
        adjoints.setdefault(found.segments, np.zeros_like(found.states[0][:, :-1], order="C"))
        pieces, carried = _pieces(found, asked, set(adjoints), joined), [adjoints[found.segments]]
        for trace, (number, is_first, is_last, part, stops) in found.traces(
            pieces, len(self.data) + len(asked)
        ):
            if is_last:
                carried[0] = adjoints[number + 1]
            yield found, trace, part, stops, carried
            if is_first:
                adjoints.setdefault(number, carried[0])

    def moments(self, asked: np.ndarray, shown: np.ndarray) -> np.ndarray:
        """At sorted times, the mean and the variance of each row of ``shown``: ``(times, 2, rows)``."""
        result = np.empty((len(asked), 2, len(shown)))
        for found, trace, part, stops, carried in self._windows(asked, joined=False):
            carried[0] = found.backward(trace, carried[0], stops=stops, shown=shown, moments=result[part])
        return _finite(result)

    @property
    def is_delicate(self) -> bool:
        return self.filter is not None and self.filter.in_pairs

    @functools.cached_property
    def _twin(self) -> Smoother:
        assert self.filter is not None
        return Smoother(*nudged(self.system, self.data), self.filter.threads, in_pairs=True)

    def check_digits(self, asked: np.ndarray, shown: np.ndarray, found: np.ndarray, moment: int) -> None:
        """Refuse the means (0) or the variances (1) among those ``found``, if rounding decides any of them."""
        other, deviations = self._twin.moments(asked, shown), np.sqrt(found[:, 1])
        moves = np.abs(other[:, moment] - found[:, moment])
        # Near an exact value the law shrinks to a point, beside which any rounding error would be large.
        floor = 1e-6 * np.abs(self.data.y).max()
        sizes = np.square(deviations + floor) if moment else np.abs(found[:, 0]) + deviations + floor
        if (moves > MOMENT_TOLERANCE * sizes).any():
            worst = np.unravel_index(np.argmax(moves - MOMENT_TOLERANCE * sizes), moves.shape)
            what = f"the {('mean', 'variance')[moment]} at t = {asked[worst[0]]:.15g}"
            raise undetermined(what, self.data, f"a change in the last digits moves it by {moves[worst]:.0e}")

    def chain(self, asked: np.ndarray) -> Chain:
        """The joint law at increasing times."""
        count, d, chain = len(asked), self.system.size, None
        check_memory(
            48 * count * d * (d + 1), f"the law of {d} states at {count:,} times", "give fewer times"
        )
        for found, trace, part, stops, carried in self._windows(asked, joined=True):
            pulled, states = np.empty((len(stops), *carried[0].shape)), trace.states[stops + 1].real
            carried[0] = found.backward(trace, carried[0], stops=stops, pulled=pulled)
            means = states[:, :, d:-1] + pulled[:, :, d:]
            transfers = np.empty((len(stops) + 1, d, d))
            ends, channel = np.append(stops, len(trace.events) - 1), trace.events.channel
            joint.transfer(
                found.layout, trace.laws, channel, self.system.seen, trace.updates, ends, transfers
            )
            # Only exact values can leave a variance that is all rounding of an earlier one.
            is_noisy = len(self.data) > 0 and self.data.least_noise > _NOISY * states[:, :, -1].max(initial=0)
            scales = np.abs(states.diagonal(0, 1, 2)) if is_noisy else states[:, :, -1]
            scales = scales + np.square(means[:, :, 1:]).sum(axis=2)
            parts = (
                means[:, :, 0],
                np.eye(d) - pulled[:, :, :d],
                transfers[:-1],
                states[:, :, :d],
                means[:, :, 1:],
            )
            chain = chain or Chain(*(np.empty((count, *new.shape[1:])) for new in (*parts, scales)))
            for whole, new in zip(chain, (*parts, scales), strict=True):
                whole[part] = _finite(new)
            if part.stop < count:
                chain.transfers[part.stop] = chain.transfers[part.stop] @ transfers[-1]
        assert chain is not None
        return chain


def _pieces(found: Filter, asked: np.ndarray, known: set[int], joined: bool) -> Iterator[Stretch]:
    """From the last to the first. A segment is left out if nothing is asked of it and its adjoint is ``known``.

    Each is tagged with its segment, whether it begins and ends that, its part of the times, and their events.
    """
    # A segment ends at its last observation, since that is where the next one's adjoint holds.
    ends = found.data.t[found.length - 1 : -1 : found.length]
    bounds = [0, *np.searchsorted(asked, ends, "right").tolist(), len(asked)]
    for number in reversed(range(found.segments)):
        begin, end = bounds[number : number + 2]
        if end == 0:
            return
        if begin == end and number in known and not (joined and end < len(asked)):
            continue
        events, previous = found.segment(number)
        events, stops = _merged(events, asked[begin:end])
        cuts = range(0, len(events), found.longest)
        pieces = [events.pick(slice(cut, cut + cuts.step)) for cut in cuts] if len(cuts) > 1 else [events]
        starts = [(previous, found.states[number])]
        for piece in pieces[:-1]:
            starts.append((float(piece.t[-1]), found.after(piece, *starts[-1])))
        for cut, piece, start in zip(cuts[::-1], pieces[::-1], starts[::-1], strict=True):
            low, high = np.searchsorted(stops, [cut, cut + cuts.step]).tolist()
            place = number, cut == 0, cut == cuts[-1]
            yield piece, *start, (*place, slice(begin + low, begin + high), stops[low:high] - cut)


def _finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ValueError("the variance overflows at some of these times, which lie too far from the data")
    return values


def _merged(events: Observations, asked: np.ndarray) -> tuple[Observations, np.ndarray]:
    """The events with a gap at each time that they lack, and the event of each time."""
    stops = np.empty(len(asked), np.int64)
    if not len(asked):
        return events, stops
    times, places = np.empty(len(events) + len(asked)), np.empty(len(events), np.int64)
    joint.merge(events.t, np.ascontiguousarray(asked), times, places, stops)
    count = 1 + int(places[-1:].max(initial=stops[-1]))

    def spread(values: np.ndarray, filler: float) -> np.ndarray:
        result = np.full(count, filler, values.dtype)
        result[places] = values
        return result

    if count == len(events):
        return events, stops
    noise, channel = (spread(part, 0) if len(part) > 1 else part for part in (events.noise, events.channel))
    return Observations(times[:count], spread(events.y, np.nan), noise, channel, events.channels), stops
