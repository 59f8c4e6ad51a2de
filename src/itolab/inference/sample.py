"""Data as the likelihoods take it: one or more series in order of time, with their empty rows left out."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from itolab.core.checks import one_of
from itolab.core.paths import Paths
from itolab.core.summary import counted
from itolab.gaussian.observations import noise_places, with_gaps
from itolab.inference.times import Calendar, read_clock

_NAMED_ROWS = 3
_FEW_COLUMNS = 3


class Steps(NamedTuple):
    """Moves from ``x`` at ``t`` to ``y`` after ``h``. ``rows`` says where in the sample each ends."""

    t: np.ndarray
    h: np.ndarray
    x: np.ndarray
    y: np.ndarray
    rows: np.ndarray

    def pick(self, chosen: slice | np.ndarray) -> Steps:
        return Steps(*(part[chosen] for part in self))


@dataclass(frozen=True, eq=False)
class Sample:
    """Series ``k`` is rows ``edges[k]`` up to ``edges[k + 1]``.

    Attributes
    ----------
    t, x : the times, and a row of values at each, in which NaN is a gap.
    noise : the standard deviation of each value's measurement error, if the caller gave it.
    columns : the caller's names for the columns, if any.
    places : each row's position in the caller's data.
    calendar, unit : what date each time is, if the times were dates; and their unit, if it is known.
    gaps : how many empty rows were left out.
    """

    t: np.ndarray
    x: np.ndarray
    edges: np.ndarray
    places: np.ndarray
    noise: np.ndarray | None = None
    columns: tuple[str, ...] | None = None
    calendar: Calendar | None = None
    unit: str | None = None
    gaps: int = 0

    def __len__(self) -> int:
        return len(self.t)

    def replace(self, **changes: Any) -> Sample:
        return dataclasses.replace(self, **changes)

    @property
    def series(self) -> list[slice]:
        return [slice(*ends) for ends in zip(self.edges[:-1].tolist(), self.edges[1:].tolist(), strict=True)]

    def pick(self, rows: np.ndarray) -> Sample:
        """Some of the rows, by increasing number."""
        edges = np.unique(np.searchsorted(rows, self.edges))
        noise = None if self.noise is None else self.noise[rows]
        return self.replace(
            t=self.t[rows], x=self.x[rows], edges=edges, places=self.places[rows], noise=noise
        )

    def joined(self, count: int, gap: float) -> Sample:
        """With so many series at a time made one. Each starts ``gap`` times the longest span after the last."""
        lengths = np.diff(self.edges)
        t = self.t - np.repeat(self.t[self.edges[:-1]], lengths)
        t += np.repeat(np.arange(len(lengths)) % count, lengths) * (gap * t.max())
        return self.replace(t=t, edges=np.append(self.edges[:-1:count], len(self)))

    @cached_property
    def has_holes(self) -> bool:
        return self.x.shape[1] > 1 and bool(np.isnan(self.x).any())

    def complete(self) -> Sample:
        return self.pick(np.flatnonzero(~np.isnan(self.x).any(axis=1))) if self.has_holes else self

    @cached_property
    def steps(self) -> Steps:
        t, x = self.t, self.x
        steps = Steps(t[:-1], t[1:] - t[:-1], x[:-1], x[1:], np.arange(1, len(t)))
        return steps if len(self.edges) == 2 else steps.pick(np.delete(steps.rows, self.edges[1:-1] - 1) - 1)

    def where(self, row: int) -> str:
        """A row as the caller knows it."""
        series = int(np.searchsorted(self.edges, row, "right")) - 1
        place = f"row {self.places[row]} (t = {self.t[row]:.10g})"
        place = self.calendar.name(self.t[row]) if self.calendar else place
        return place if len(self.edges) == 2 else f"{place} of series {series}"

    def listed(self, rows: np.ndarray, column: int = 0) -> str:
        """The first few of these rows with their values, and how many more there are."""
        named = ", ".join(f"{self.x[row, column]:g} at {self.where(row)}" for row in rows[:_NAMED_ROWS])
        return named + f" and {len(rows) - _NAMED_ROWS:,} more" * (len(rows) > _NAMED_ROWS)

    def check_distinct_times(self, remedy: str = "keep one of each, or give noise=") -> None:
        if not self.steps.h.all():
            repeated = self.steps.rows[self.steps.h == 0]
            raise ValueError(
                f"the data have duplicate times: {counted(len(repeated), 'row')} with the time of another, "
                f"the first at {self.where(repeated[0])}; {remedy}"
            )

    def check_varies(self) -> None:
        for column, values in enumerate(self.x.T):
            known = values[~np.isnan(values)] if self.has_holes else values
            name = (
                f"column {self.columns[column] if self.columns else column}" if self.x.shape[1] > 1 else "x"
            )
            if not len(known):
                raise ValueError(f"{name} has no values: all are missing")
            if len(known) > 1 and known.min() == known.max():
                raise ValueError(
                    f"the data are constant: {name} is always {known[0]:g}, so there is nothing to fit"
                )

    def starts_apart(self, is_whole: bool) -> bool:
        """Whether the first values could hardly be draws from the law of each series' last third.

        If they are not the whole state, a hidden part may show its own start only later in the first third.
        """
        early = np.concatenate([self.x[rows][: (rows.stop - rows.start) // 3] for rows in self.series])
        late = np.concatenate([self.x[rows][2 * (rows.stop - rows.start) // 3 :] for rows in self.series])
        for firsts, opening, others in zip(self.x[self.edges[:-1]].T, early.T, late.T, strict=True):
            firsts, others = firsts[~np.isnan(firsts)], others[~np.isnan(others)]
            if len(firsts) and len(others) > 2:
                misses, variance = firsts - others.mean(), others.var(ddof=1)
                is_shifted = misses.sum() ** 2 > 9 * len(misses) * variance
                is_shifted |= not is_whole and ((opening - others.mean()) ** 2 > 30 * variance).any()
                if is_shifted or np.mean(misses**2) > (1 + 6 * np.sqrt(2 / len(misses))) * variance:
                    return True
        return False

    def describe(self) -> str:
        first, last = self.t.min(), self.t.max()
        span = f"from {first:.10g} to {last:.10g}"
        if self.calendar:
            span = f"from {self.calendar.name(first)} to {self.calendar.name(last)}"
        span += f"; time in {self.unit}" * bool(self.unit)
        several = f" in {len(self.edges) - 1:,} series" * (len(self.edges) > 2)
        return f"{counted(len(self), 'row')}{several} {span}" + f"; {counted(self.gaps, 'gap')}" * bool(
            self.gaps
        )


def read_sample(
    x: Any,
    t: Any = None,
    dt: float | None = None,
    *,
    by: Any = None,
    time_unit: Any = None,
    noise: Any = None,
    states: Sequence[str] | None = None,
    numbers: Callable[[Any], np.ndarray] = lambda values: with_gaps(values, "x")[0],
) -> Sample:
    """Read one series or several. ``states`` are the model's, and ``numbers`` makes an array of the values."""
    columns: tuple[str, ...] | None
    if hasattr(x, "iloc") and x.ndim == 2 and (isinstance(t, str) or isinstance(by, str)):
        named = [key for key in (t, by) if isinstance(key, str)]
        t, by = (
            x[one_of(key, option, list(map(str, x.columns)))] if isinstance(key, str) else key
            for option, key in (("t", t), ("by", by))
        )
        x = x.drop(columns=named)
    if isinstance(x, Paths):
        t, x = x.t if t is None and dt is None else t, list(x.x)
    if isinstance(x, Mapping) and all(
        hasattr(part, "time_column") and name not in (states or ()) for name, part in x.items()
    ):
        x = list(x.values())
    if isinstance(x, Mapping):
        lengths = {np.size(column) for column in x.values()}
        if len(lengths) != 1:
            raise ValueError("the columns of x must be equally long; fill what one lacks with NaN")
        pieces, columns = [np.column_stack([numbers(column) for column in x.values()])], tuple(map(str, x))
        sources = [next(iter(x.values()))]
    else:
        sources = _series_of(x, t, states)
        if states != ("state",):
            _check_numeric(sources[0])
        pieces, columns = [numbers(source) for source in sources], _names(sources[0])
    if not all(piece.ndim in (1, 2) and piece.shape[1:] == pieces[0].shape[1:] for piece in pieces):
        raise ValueError("x must have a value or a row of values for each time, alike in every series")
    counts = [len(piece) for piece in pieces]
    is_own = len(pieces) == 1 and states == ("state",)  # a chain's positions are no one else's array
    values = (pieces[0] if is_own else np.concatenate(pieces)).reshape(sum(counts), -1)
    owners = _owners(by, counts)
    times, calendar, unit = read_clock(sources, owners, t, dt, time_unit)
    places = np.arange(len(values))
    if len(counts) > 1:
        places -= np.repeat(np.cumsum(counts) - counts, counts)
    deviations = None if noise is None else _deviations(noise, counts, values)
    kept = ~(np.isnan(values).all(axis=1) if values.shape[1] > 1 else np.isnan(values[:, 0]))
    if not kept.any():
        raise ValueError("x has no values: all are missing")
    is_later = times[1:] >= times[:-1]
    if is_several := len(counts) > 1 or by is not None:
        is_later = is_later & (owners[1:] == owners[:-1]) | (owners[1:] > owners[:-1])
    rows: Any = slice(None) if kept.all() else kept
    if not is_later.all():
        rows = np.lexsort((times, owners))
        rows = rows[kept[rows]]
    owners = owners[rows]
    edges = np.array([0, *(1 + np.flatnonzero(owners[1:] != owners[:-1]) if is_several else ()), len(owners)])
    deviations = None if deviations is None else deviations[rows]
    gaps = len(kept) - len(owners)
    return Sample(times[rows], values[rows], edges, places[rows], deviations, columns, calendar, unit, gaps)


def _series_of(x: Any, t: Any, states: Sequence[str] | None) -> list[Any]:
    """Tell a list of series from a list of rows."""
    if _is_table(x):
        return [x]
    if isinstance(x, Real) or getattr(x, "ndim", 1) == 0:
        return [np.atleast_1d(x)]
    if isinstance(x, str) or not hasattr(x, "__getitem__"):
        hint = "; for a file, use il.read_series(path)" if isinstance(x, str) or hasattr(x, "suffix") else ""
        raise TypeError(f"x must be an array or a table of values, got a {type(x).__name__}{hint}")
    if not len(x):
        raise ValueError("x is empty")
    if isinstance(x[0], str) or np.ndim(x[0]) == 0:
        return [x]
    is_ragged = not isinstance(x, np.ndarray) and len({np.shape(part) for part in x}) > 1
    if is_ragged or np.ndim(x[0]) > 1 or _is_table(x[0]):
        return list(x)
    rows, width = len(x), len(x[0])
    if t is not None and np.ndim(t) and len(t) and np.ndim(next(iter(t))):
        return list(x)
    if t is not None and rows != width:
        return list(x) if np.size(t) == width else [x]
    if width == 1 or (len(states) > 1 if states else rows > width):
        return [x]
    if t is None and rows > width and width <= _FEW_COLUMNS:
        raise ValueError(
            f"x has {width} columns, but the model has one state; pick a column, or give x.T to fit "
            "them as independent series"
        )
    return list(x)


def _check_numeric(table: Any) -> None:
    for name, dtype in table.dtypes.items() if hasattr(table, "iloc") and table.ndim == 2 else ():
        first = next(iter(table[name].dropna()), 0) if dtype.kind in "OM" else 0
        if isinstance(first, str) or hasattr(first, "isoformat"):
            raise TypeError(
                f"the column {name!r} holds no numbers; drop it, or name it as t={name!r} or by={name!r}"
            )


def _is_table(x: Any) -> bool:
    return hasattr(x, "iloc") or hasattr(x, "time_column")


def _names(source: Any) -> tuple[str, ...] | None:
    if hasattr(source, "columns"):
        return tuple(map(str, source.columns))
    return None if getattr(source, "name", None) is None else (str(source.name),)


def _owners(by: Any, counts: list[int]) -> np.ndarray:
    """The number of each row's series, in order of their first rows."""
    if by is None:
        if len(counts) == 1:
            return np.zeros(counts[0], np.uint8)
        return np.repeat(np.arange(len(counts), dtype=np.min_scalar_type(len(counts))), counts)
    if len(counts) > 1 or np.shape(by) != (counts[0],):
        raise ValueError(f"by must name a series for each row of one table, which has {counts[0]:,}")
    labels = np.asarray(by).tolist()
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    if any(map(is_missing, numbers)):
        raise ValueError("by has missing values; every row must belong to a series")
    return np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels))


def is_missing(label: Any) -> bool:
    return label is None or type(label).__name__ == "NAType" or bool(label != label)


def _deviations(noise: Any, counts: list[int], values: np.ndarray) -> np.ndarray:
    is_by_series = (
        len(counts) > 1
        and np.iterable(noise)
        and [np.size(n) and np.shape(n)[:1] for n in noise] == [(count,) for count in counts]
    )
    given = with_gaps(np.concatenate(list(noise)) if is_by_series else noise, "noise")[0]
    if given.ndim:
        given = given.ravel()[noise_places(given.shape, *values.shape)].reshape(values.shape)
    deviations = np.where(np.isnan(values), 0.0, given)
    if not deviations.min() >= 0:
        row = int(np.argmin((deviations >= 0).all(axis=1)))
        raise ValueError(
            f"noise is a standard deviation, so it must be 0 or more; got {deviations[row].min():g} in row {row}"
        )
    return deviations


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those that occur, and which each is. NumPy's own way is ten times slower."""
    order = np.lexsort(rows.T)
    is_first, which = np.append(True, np.diff(rows[order], axis=0).any(axis=1)), np.empty(len(rows), np.int64)
    which[order] = np.cumsum(is_first) - 1
    return rows[order[is_first]], which
