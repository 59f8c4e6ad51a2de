"""Which columns of a table tell the time, and the times that they tell."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .cells import Column
from .dates import SECONDS, assembled, parse_dates
from .layout import Table, listed

_QUARTERS = ("quarter", "qtr")
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_PARTS = {
    "year": ("year", "yr", "yyyy", "jahr"),
    "month": ("month", "mon", "mo", "monat", *_QUARTERS),
    "day": ("day", "dy", "dd", "tag"),
    "hour": ("hour", "hr", "hh"),
    "minute": ("minute", "min"),
    "second": ("second", "sec"),
}
_UNITS = {
    **{word: unit for unit in SECONDS for word in (unit, unit[:-1])},
    **dict.fromkeys(("yr", "yrs", "jahr", "bp", "b2k"), "years"),
    **dict.fromkeys(("jd", "mjd", "hjd", "mhjd", "bjd"), "days"),
    "sec": "seconds",
}
_SYMBOLS = {"s": "seconds", "ms": "milliseconds", "min": "minutes", "h": "hours", "d": "days"}
_DATE_WORDS = {"date", "datetime", "datum", "fecha"}
_TIME_WORDS = {*_UNITS, *_DATE_WORDS, "t", "time", "times", "timestamp", "zeit", "age", "period"}
_AGO = {"bp", "b2k", "ago", "before", "ka", "kya", "mya"}
_YEAR = re.compile(r"(?<!\d)(1[6-9]|20)\d\d(?!\d)")
_COUNTERS = {"", "#", "rownames", "index", "row", "id", "no", "no.", "nr", "obs", "unnamed: 0", "...1"}

Numbers = Callable[[Column], np.ndarray]


class Clock(NamedTuple):
    """The times as dates or as numbers in ``unit``. ``note`` says how they were read."""

    dates: pd.DatetimeIndex | None = None
    times: np.ndarray | None = None
    unit: str | None = None
    note: str | None = None


def _words(name: str) -> list[str]:
    return re.findall(r"b2k|[^\W\d_]+|\d+", name.lower())


def _is_called_time(name: str) -> bool:
    """By the whole of its name, units apart. A capital T may well be a temperature."""
    words = _words(re.split(r"[(\[/]", name)[0])
    return bool(words) and set(words) <= _TIME_WORDS and not re.match(r"T\b", name)


def date_parts(table: Table) -> dict[str, int]:
    """The columns that hold a date between them, from the year down."""
    names, found = [column.name.lower() for column in table.columns], {}
    for part, spellings in _PARTS.items():
        k = next((k for k, name in enumerate(names) if name in spellings), None)
        if k is None or (part == "minute" and "max" in names):
            break
        found[part] = k
    return found if len(found) > 1 else {}


def row_counters(table: Table, numbers: Numbers) -> list[int]:
    def counts(column: Column) -> bool:
        values = _known(numbers(column))
        return bool(values[0] in (0, 1) and (np.diff(values) > 0).all() and (values % 1 == 0).all())

    named = [k for k, column in enumerate(table.columns) if column.name.lower() in _COUNTERS]
    return [
        k for k in named if table.kinds[k] == "number" and len(table.columns) > 1 and counts(table.columns[k])
    ]


def _known(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _is_ordered(values: np.ndarray) -> bool:
    steps = np.diff(_known(values))
    return bool((steps > 0).all() or (steps < 0).all())


def time_columns(
    table: Table, wanted: Collection[int], taken: Collection[int], numbers: Numbers, is_grouped: bool
) -> list[int]:
    """One column, a date and a time of day, the parts of a date, or none. ``taken`` have other uses."""
    free = {k: column for k, column in enumerate(table.columns) if k not in (*wanted, *taken)}
    dated, timed, numeric = (
        [k for k in free if table.kinds[k] == kind] for kind in ("date", "clock", "number")
    )
    if dated or timed:
        varying = [k for k in dated if len(dated) > 1 and (free[k].raw != free[k].raw[0]).any()]
        return _only(table, varying or dated[:1]) + _only(table, timed)
    parts = date_parts(table)
    hinted = [
        k for k in numeric if k not in parts.values() and not _TIME_WORDS.isdisjoint(_words(free[k].name))
    ]
    if ordered := [k for k in hinted if _is_ordered(numbers(free[k]))]:
        return _only(table, [k for k in ordered if _is_called_time(free[k].name)] or ordered)
    if parts:
        return list(parts.values())
    if called := [k for k in free if _is_called_time(free[k].name) and table.kinds[k] != "gap"]:
        return _only(table, called)  # what is wrong with it is said later
    for column in (column for k, column in free.items() if table.kinds[k] == "text"):
        if len(set(first_cells := column.head(20))) > 1 and all(map(_YEAR.search, first_cells)):
            raise ValueError(
                f"{column.at(0)}, which may be a date; give time={column.name!r} with its date_format=, "
                "or time=False"
            )
    if is_grouped or not numeric or numeric[0] > min(free) or len(numeric) + len(wanted) < 2:
        return []
    first = free[numeric[0]]
    if not _is_ordered(values := numbers(first)):
        return []
    steps = np.diff(_known(values))
    if not (table.has_names and first.name) or np.allclose(steps, steps[:1], rtol=1e-3, atol=0):
        return numeric[:1]
    raise ValueError(
        f"the column {first.name!r} is in order, as times would be; give time={first.name!r} if it holds "
        "them, or time=False"
    )


def _only(table: Table, found: list[int]) -> list[int]:
    if len(found) > 1:
        names = [table.columns[k].name for k in found]
        raise ValueError(f"each of {listed(names)} could hold the times; choose one, as in time={names[0]!r}")
    return found


def read_clock(
    columns: list[Column],
    kinds: list[str],
    numbers: Numbers,
    date_format: Any,
    backwards: Any,
    has_unit: bool,
) -> Clock:
    """``columns`` have no gaps."""
    first = columns[0]
    if len(columns) > 1 and kinds[0] == "number" and "clock" not in kinds and date_format is None:
        parts = [numbers(first), _months(columns[1], kinds[1], numbers), *map(numbers, columns[2:])]
        return Clock(assembled(dict(zip(_PARTS, parts, strict=False)), first))
    for other in columns[1:]:
        first = replace(first, padded=first.cells + " " + other.cells)
    if kinds == ["clock"] and date_format is None:
        return _time_of_day(first)
    if kinds[0] != "number" or date_format is not None or _is_compact_date(first):
        dates, form = parse_dates(first, date_format)
        return Clock(dates, note=None if form == "ISO 8601" else f"dates read as {form}")
    times, words = numbers(first), _words(first.name)
    units = [_UNITS[word] for word in words if word in _UNITS] + [
        _SYMBOLS[w] for w in words[1:] if w in _SYMBOLS
    ]
    unit = None if {"ka", "kyr", "kya", "ma", "myr", "mya"} & set(words) else next(iter(units), None)
    could_be_days = words in ([], ["timestamp"]) and 15_000 < times.min() <= times.max() < 80_000
    if could_be_days and not has_unit:
        raise ValueError(
            f"{first.at(0)}, which could be a spreadsheet's date; give date_format='excel', or else time_unit="
        )
    if unit is None and _DATE_WORDS.intersection(words):
        if times.max() > 3000:
            raise ValueError(
                f"{first.at(0)}, a number in place of a date; give date_format='excel' for a spreadsheet's "
                "count of days, or 'unix' for seconds since 1970"
            )
        unit = "years" if times.min() > 1000 else None
    if bool(_AGO.intersection(words)) if backwards is None else backwards:
        return Clock(None, 0.0 - times, unit, f"{first.name} counts backwards, so t is its negative")
    return Clock(None, times, unit)


def _months(column: Column, kind: str, numbers: Numbers) -> np.ndarray:
    """From their numbers or names, or the first of each quarter."""
    if column.name.lower() in _QUARTERS:
        return (
            3 * numbers(replace(column, padded=np.array([q.lstrip("Qq") for q in column.cells], object))) - 2
        )
    if kind == "number":
        return numbers(column)
    return pd.Index(_MONTHS).get_indexer([name[:3].lower() for name in column.cells]) + 1.0


def _is_compact_date(column: Column) -> bool:
    """As numbers, 20240131 and 20240201 would be 70 apart."""
    month, day = "(1[6-9]|2[01])[0-9]{2}(0[1-9]|1[0-2])", "(0[1-9]|[12][0-9]|3[01])"
    pattern = re.compile(rf"\s*{month}({day}([0-9]{{2}}){{0,3}})?\s*")
    return bool(pattern.fullmatch(column.head(1)[0])) and all(map(pattern.fullmatch, column.cells))


def _time_of_day(column: Column) -> Clock:
    if (column.cells.astype(str).view("U1") == ":").sum() < 2 * len(column.cells):
        raise ValueError(
            f"{column.at(0)}, which could be hours or minutes; give date_format='%H:%M' or date_format='%M:%S'"
        )
    spans = pd.to_timedelta(column.cells, errors="coerce")
    if (wrong := spans.isna() | pd.Index(column.cells).str.contains("[A-Za-z]")).any():
        raise ValueError(f"{column.at(int(wrong.argmax()))}, which is not like 13:05:00; give date_format=")
    return Clock(None, spans.total_seconds().to_numpy(), "seconds")
