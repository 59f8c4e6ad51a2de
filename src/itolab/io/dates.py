"""Dates from text, and times from dates."""

import contextlib
import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..core.checks import one_of
from .cells import Column

_DAY = 86_400.0
SECONDS = {
    "years": 365.25 * _DAY,
    "quarters": 365.25 * _DAY / 4,
    "months": 365.25 * _DAY / 12,
    "weeks": 7 * _DAY,
    "days": _DAY,
    "hours": 3600.0,
    "minutes": 60.0,
    "seconds": 1.0,
    "milliseconds": 1e-3,
}
"""The length of each unit of time."""

_COUNTS = {"excel": ("D", "1899-12-30"), "unix": ("s", "unix"), "unix-ms": ("ms", "unix")}
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_ORDERS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%Y %m", "%m %Y")
_NAMED = ("%d %b %Y", "%d %b %y", "%b %d %Y", "%Y %b %d", "%Y %b", "%b %Y", "%b %y")
_PERIOD = re.compile(
    r"(?i)^(?:(?P<year>\d{4})[- ]?[QM](?P<number>\d\d?)|Q(?P<number_>\d)[- ]?(?P<year_>\d{4}))$"
)
_PLAIN_ISO = re.compile(rb"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?")
_FIELD = re.compile(r"\d+|[A-Za-z]+")


def checked_unit(time_unit: Any) -> str:
    """A key of `SECONDS`, from its name in the singular or the plural."""
    if isinstance(time_unit, str):
        time_unit = time_unit.lower().removesuffix("s") + "s"
    return one_of(time_unit, "time_unit", SECONDS)


def elapsed(dates: Any, time_unit: str | None = None, origin: Any = None) -> np.ndarray:
    """The times of dates, periods or durations: in years of 365.25 days by default, since the earliest.

    >>> elapsed(np.array(["2024-01-01", "2024-01-08"], dtype="datetime64[D]"), "weeks")
    array([0., 1.])
    """
    index = dates if isinstance(dates, pd.Index) else pd.Index(dates)
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    elif not isinstance(index, pd.TimedeltaIndex | pd.DatetimeIndex):
        index = pd.DatetimeIndex(index)
    if index.hasnans:
        raise ValueError(f"the date at position {int(index.isna().argmax())} is missing")
    spans = index.values - index.values.min() if origin is None else (index - origin).to_numpy()
    return spans / np.timedelta64(1, "s") / SECONDS[checked_unit(time_unit or "years")]


def _is_uniform_iso(column: Column) -> bool:
    """Whether all have the first's length and marks, with no offset, so that NumPy reads them as pandas would."""
    if not (column.is_bytes and _PLAIN_ISO.fullmatch(first := column.raw[0])):
        return False
    codes, marks = column.codes, range(4, len(first) + 1, 3)
    ends = np.stack([codes[:, 0], codes[:, len(first) - 1]]) - ord("0")
    return bool(ends.max() <= 9 and all((codes[:, k] == codes[0, k]).all() for k in marks))


def parse_dates(column: Column, date_format: str | None) -> tuple[pd.DatetimeIndex, str]:
    """The dates, in UTC if they have offsets, and the one format that all of them follow."""
    if date_format is None and _is_uniform_iso(column):
        with contextlib.suppress(ValueError):  # the general way names the line
            return pd.DatetimeIndex(column.raw.astype("datetime64[us]"), copy=False), "ISO 8601"
    cells = pd.Index(column.cells, dtype=object)
    if date_format is None and _PERIOD.fullmatch(cells[0]):
        is_quarter, parts = "q" in cells[0].lower(), cells.str.extract(_PERIOD).astype(float)
        year, number = (parts[name].fillna(parts[f"{name}_"]).to_numpy() for name in ("year", "number"))
        dates = assembled({"year": year, "month": number * 3 - 2 if is_quarter else number}, column)
        return dates, "quarters" if is_quarter else "months"
    if date_format is None and re.search("[A-Za-z]{3}", cells[0]):
        cells = cells.str.replace(r"(?i)sept\b", "Sep", regex=True)
    formats = [date_format] if date_format else _formats(cells[0])
    parsed = {form: _parsed(cells, form) for form in formats}
    whole = {form: dates for form, dates in parsed.items() if not dates.hasnans}
    if not whole:
        row = max((int(dates.isna().argmax()) for dates in parsed.values()), default=0)
        like = (
            f"in the format {date_format!r}"
            if date_format
            else "like those above it"
            if row
            else "in a known form"
        )
        raise ValueError(f"{column.at(row)}, which is not a date {like}; correct it, or give date_format=")
    ordered = {form: d for form, d in whole.items() if d.is_monotonic_increasing or d.is_monotonic_decreasing}
    (form, dates), *others = (ordered or whole).items()
    for other, rival in others:
        if (differs := dates != rival).any():
            row = int(differs.argmax())
            raise ValueError(
                f"{column.at(row)}, which could be {dates[row]:%d %B %Y} or {rival[row]:%d %B %Y}; "
                f"give date_format={form!r} or date_format={other!r}"
            )
    return dates, "ISO 8601" if form == "ISO8601" else form


def _parsed(cells: pd.Index, form: str) -> pd.DatetimeIndex:
    if form in _COUNTS:
        unit, origin = _COUNTS[form]
        counts = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
        return pd.to_datetime(counts, unit=unit, origin=origin, errors="coerce").round("ms")
    dates = pd.to_datetime(cells, format=form, errors="coerce", utc=True, cache=False).tz_localize(None)
    if (
        "%y" in form
        and not dates.hasnans
        and np.abs(steps := np.diff(dates.year, prepend=dates.year[0])).max() > 90
    ):
        # Two digits are read as 1969 to 2068, so a longer record leaps a century where it passes 1969.
        leaps = np.cumsum(np.round(steps / 100))
        dates = dates.where(leaps == leaps.min(), dates - pd.DateOffset(years=100))
    return dates


def _formats(first: str) -> list[str]:
    """Those that fit the first date, with its own marks between the fields."""
    if re.match(r"\d{4}-\d\d(-\d\d|$)", first):
        return ["ISO8601"]
    if first.isdigit():
        return ["%Y%m%d%H%M%S"[: len(first) - 2]]
    day = re.sub(r"\s+\d\d?:.*", "", first)
    marks = _FIELD.split(day)[1:]
    orders = (
        [*_NAMED, *(form.replace("%b", "%B") for form in _NAMED)] if re.search("[A-Za-z]", day) else _ORDERS
    )
    # No country that writes dates with points puts the month first.
    fields = [order.split() for order in orders if not (order.startswith("%m %d") and marks[:1] == ["."])]
    days = ["".join(map(str.__add__, order, marks)) for order in fields if len(order) == len(marks)]
    forms = map("".join, itertools.product(days, _CLOCKS if day != first else [""]))
    return [form for form in forms if not _parsed(pd.Index([first], dtype=object), form).hasnans]


def assembled(parts: Mapping[str, np.ndarray], column: Column) -> pd.DatetimeIndex:
    """Dates from numbers for the year and the month, and perhaps the day, hour, minute and second."""
    dates = pd.DatetimeIndex(pd.to_datetime(pd.DataFrame({"day": 1, **parts}), errors="coerce"))
    if (wrong := dates.isna() | (parts["year"] % 1 > 0) | (parts["month"] % 1 > 0)).any():
        row = int(wrong.argmax())
        fields = ", ".join(f"{name} {values[row]:g}" for name, values in parts.items())
        raise ValueError(f"{column.at(row)}, and {fields} is no date")
    return dates


def show_date(date: Any) -> str:
    return str(date).removesuffix(" 00:00:00")
