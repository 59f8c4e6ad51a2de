"""Simulated paths of a jump process, and their events."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from itolab.core.checks import check_memory
from itolab.core.events import Occurrences
from itolab.core.paths import Paths
from itolab.core.stored import blocks_of_paths
from itolab.core.summary import counted
from itolab.markov.states import States


class EventList(Occurrences):
    """Every jump, ordered by path and then by time. ``events[i]`` gives the times of path i.

    Only ``count`` is kept by the simulation. The rest is replayed from the seed when first read.

    Attributes
    ----------
    times, x, reaction : for each event: when, the state after it, and the number of its reaction.
    count : the number of events of each path.
    """

    def __init__(self, count: np.ndarray, replay: Callable[[np.ndarray], np.ndarray], like: Any) -> None:
        self.count, self._replay, self._like = count, replay, like

    def first_paths(self, paths: int) -> EventList:
        """The events of the first few paths, without replaying the others."""
        return self if paths >= len(self) else EventList(self.count[:paths], self._replay, self._like)

    @cached_property
    def _rows(self) -> np.ndarray:
        return self._replay(self.count)

    @property
    def times(self) -> np.ndarray:  # type: ignore[override]
        return self._rows[:, 0]

    @cached_property
    def reaction(self) -> np.ndarray:
        return self._rows[:, 1].astype(np.int64)

    @cached_property
    def index(self) -> np.ndarray:
        """For a chain, the position in its ``states`` of the state after each event."""
        return self._rows[:, 2].astype(np.int64)

    @cached_property
    def x(self) -> np.ndarray:
        if isinstance(self._like, States):
            return self._like.labels[self.index]
        values = self._rows[:, 2:].astype(self._like)
        return values[:, 0] if values.shape[1] == 1 else values


def stored_chain(stored: Any, space: States) -> dict[str, Any]:
    """A chain's fields of `JumpPaths`. A store holds labels that are numbers, and else positions."""
    if space.are_positions:
        x = index = stored
    elif space.are_numbers:
        x, index = stored, stored.converted(functools.partial(_positions_of, space.labels), np.int64)
    else:
        x, index = stored.converted(space.labels.take, space.labels.dtype), stored
    return {"x": x, "index": index, "space": space}


def _positions_of(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    order = labels.argsort()
    return order[np.searchsorted(labels[order], values)]


def no_brownian_motion() -> NoReturn:
    raise ValueError("a jump process has no Brownian motion behind it; its randomness is in .events")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class JumpPaths(Paths):
    """`Paths` that are constant between events. ``x`` holds labels or counts, and `events` every jump.

    Attributes
    ----------
    index : for a chain, the position in its ``states`` of each value of ``x``.
    detail : how the method ran, in words.
    """

    index: np.ndarray | None = None
    space: States | None = None
    detail: str = ""
    replay: Callable[[], np.ndarray] = no_brownian_motion

    @property
    def has_names(self) -> bool:
        return self.space is not None and not self.space.are_numbers

    def _numbers(self) -> Any:
        if self.has_names:
            raise ValueError("the states are names, not numbers; use .frequencies(), .occupation() or .index")
        return super()

    def mean(self) -> np.ndarray:
        return self._numbers().mean()

    def std(self) -> np.ndarray:
        return self._numbers().std()

    def quantile(self, q: ArrayLike) -> np.ndarray:
        return self._numbers().quantile(q)

    def _positions(self) -> tuple[np.ndarray, int]:
        if self.index is None or self.space is None:
            raise ValueError("only the paths of a chain have a list of states; for counts, use np.bincount")
        return self.index, len(self.space)

    def frequencies(self) -> np.ndarray:
        """For a chain, the share of the paths in each state (column) at each time (row)."""
        index, size = self._positions()
        check_memory(16.0 * size * index.shape[1], "a share for each state at each time", "keep fewer times")
        cells = size * np.arange(index.shape[1])
        counts = sum(
            np.bincount((part + cells).ravel(), minlength=size * len(cells))
            for part in blocks_of_paths(index)
        )
        return np.reshape(counts, (-1, size)) / len(index)

    def occupation(self) -> np.ndarray:
        """For a chain, the share of all time spent in each state; in discrete time, of the steps kept."""
        index, size = self._positions()
        if self.events is None:
            if self.dt is None:
                raise ValueError(
                    "a store holds no events, so the time in each state is unknown; use .frequencies()"
                )
            return (
                np.sum([np.bincount(part.ravel(), minlength=size) for part in blocks_of_paths(index)], 0)
                / index.size
            )
        events = self.events
        ends = np.append(events.times[1:], self.end)[: len(events.times)]
        ends[np.cumsum(events.count)[events.count > 0] - 1] = self.end
        first = np.bincount(index[:, 0], np.minimum(events.first, self.end) - self.start, size)
        return (first + np.bincount(events.index, ends - events.times, size)) / (
            len(index) * (self.end - self.start)
        )

    def jumps(self, path: int = 0, *, positions: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """One path in full: the start and each event's time, with the state (or its position) from then on."""
        x = self._positions()[0] if positions else self.x
        if self.events is None:
            return self.t, x[path]
        path = range(len(self.x))[path]
        events = self.events.first_paths(16) if path < 16 else self.events
        own = events.rows_of(path)
        return np.append(self.start, events.times[own]), np.concatenate(
            [x[path, :1], (events.index if positions else events.x)[own]]
        )

    def _facts(self) -> dict[str, list[str]]:
        facts = super()._facts() | {"method": [f"{self.method}, {self.detail}"]}
        if self.events is not None:
            facts["method"] = [f"{self.method}, {counted(int(self.events.count.sum()), 'event')}"]
        if self.bias is None:
            facts["step bias"] = ["not estimated; leave out dt and rtol to have it measured"]
        if self.has_names:
            facts.pop("sampling", None)
        return facts | {"run": [f"seed {self.seed}, {self.engine} engine"]}
