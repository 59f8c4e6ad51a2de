"""The times of the data, from numbers, a spacing or dates; and the way back from times to dates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from itolab.core.checks import positive_number
from itolab.gaussian.observations import read_times

_SECOND = np.timedelta64(1, "s")


@dataclass(frozen=True, eq=False)
class Calendar:
    """The date of each of some increasing times. Beyond the last, dates go on at their mean pace."""

    t: np.ndarray
    dates: np.ndarray

    @cached_property
    def _seconds(self) -> np.ndarray:
        return (self.dates - self.dates[0]) / _SECOND

    def dates_at(self, t: Any) -> np.ndarray:
        return self.dates[0] + np.round(1e3 * _extended(t, self.t, self._seconds)).astype("timedelta64[ms]")

    def times_at(self, dates: Any) -> np.ndarray:
        return _extended((as_dates(dates) - self.dates[0]) / _SECOND, self._seconds, self.t)

    def name(self, t: float) -> str:
        """To the day, if the data have no times of day."""
        date = self.dates_at(t)
        if (self.dates[:50] == self.dates[:50].astype("datetime64[D]")).all():
            date = (date + np.timedelta64(12, "h")).astype("datetime64[D]")
        return str(np.datetime_as_string(date, unit="auto"))


def _extended(at: Any, known: np.ndarray, values: np.ndarray) -> np.ndarray:
    pace = (values[-1] - values[0]) / (known[-1] - known[0] or 1)
    return np.interp(at, known, values) + pace * np.maximum(at - known[-1], 0)


def are_dates(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    if dtype is not None and dtype.kind not in "OU":
        return dtype.kind == "M"
    first = next(iter(value), None) if np.iterable(value) and not isinstance(value, str) else value
    return (
        isinstance(first, str | np.datetime64)
        or hasattr(first, "isoformat")
        or hasattr(first, "to_timestamp")
    )


def as_dates(value: Any) -> np.ndarray:
    """In UTC. Text must be in ISO 8601, in which day and month cannot be confused."""
    import pandas

    index = pandas.Index(value if np.ndim(value) else [value])
    try:
        index = index.to_timestamp() if hasattr(index, "to_timestamp") else index
        dates = pandas.to_datetime(index, utc=True, format="ISO8601" if isinstance(index[0], str) else None)
    except ValueError:
        raise ValueError(
            f"times given as text must be dates such as '2024-01-31', but they begin {index[0]!r}; convert them "
            "with pandas.to_datetime, or read the file with il.read_series"
        ) from None
    if dates.hasnans:
        raise ValueError(f"the date at position {int(dates.isna().argmax())} is missing")
    return dates.tz_localize(None).to_numpy().astype("datetime64[us]")


def own_clock(source: Any) -> Any:
    """What a `TimeSeries` or a pandas object has for times, if anything. A plain count of rows is none."""
    if hasattr(source, "time_column"):
        return source.t if source.dates is None else source.dates
    index: Any = source.index if hasattr(source, "iloc") else None
    return None if type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1) else index


def read_clock(
    sources: Sequence[Any], owners: np.ndarray, t: Any, dt: float | None, time_unit: Any
) -> tuple[np.ndarray, Calendar | None, str | None]:
    """For the rows of all the sources: their times, any calendar, and the unit if it is known.

    ``owners`` numbers each row's series. Without ``t`` or ``dt``, the sources' own times count.
    """
    if t is not None and dt is not None:
        raise ValueError("give the times of x as t=, or their even spacing as dt=, but not both")
    is_by_series = len(sources) > 1 and np.iterable(t) and np.ndim(next(iter(t), 0)) > 0
    clocks = list(t) if is_by_series else [own_clock(source) if t is None else t for source in sources]
    if dt is not None:
        return _spaced(clocks, owners, positive_number(dt, "dt"))
    if any(clock is None for clock in clocks):
        raise ValueError("x has no times of its own; give them as t=, or their even spacing as dt=")
    lengths = [np.size(clock) for clock in clocks]
    counts = [len(source) if np.ndim(source) else 1 for source in sources]
    if lengths != counts:
        have, want = (" + ".join(f"{n:,}" for n in sizes[:4]) for sizes in (counts, lengths))
        raise ValueError(f"x has {have} values in time, but t has {want}")
    unit = getattr(sources[0], "time_unit", None) if t is None else None
    is_duration = getattr(getattr(clocks[0], "dtype", None), "kind", "") == "m"
    if not (is_duration or are_dates(clocks[0])):
        if time_unit is not None and unit is None:
            raise ValueError(
                "time_unit says what dates are counted in, but these times are plain numbers; leave it out"
            )
        times = np.concatenate([np.atleast_1d(read_times(clock)) for clock in clocks])
        if time_unit is None:
            return times, None, unit
    from itolab.io.dates import SECONDS, checked_unit, elapsed

    new = checked_unit(time_unit or unit or "years")
    if is_duration:
        return elapsed(np.concatenate(clocks), new, np.timedelta64(0, "s")), None, new
    if not are_dates(clocks[0]):
        return times * (SECONDS[str(unit)] / SECONDS[new]), None, new
    dates = np.concatenate([as_dates(clock) for clock in clocks])
    times, ends = elapsed(dates, new), [dates.argmin(), dates.argmax()]
    marks = np.unique([*ends, *range(min(50, len(dates)))])
    marks = marks[np.unique(times[marks], return_index=True)[1]]
    return times, Calendar(times[marks], dates[marks]), new


def _spaced(
    clocks: Sequence[Any], owners: np.ndarray, step: float
) -> tuple[np.ndarray, Calendar | None, None]:
    """Each row is one step after the last of its series. Dates, if there are any, give the order and the names."""
    dates = None
    if all(
        clock is not None and getattr(clock.dtype, "kind", "") in "MO" and hasattr(clock, "year")
        for clock in clocks
    ):
        dates = np.concatenate([as_dates(clock) for clock in clocks])
    elif not owners.any():
        times = np.arange(len(owners), dtype=float)
        return times if step == 1 else np.multiply(times, step, out=times), None, None
    order = np.argsort(owners, kind="stable") if dates is None else np.lexsort((dates, owners))
    times, counts = np.empty(len(owners)), np.bincount(owners)
    times[order] = (np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)) * step
    return times, None if dates is None or owners.any() else Calendar(times[order], dates[order]), None
