"""`read_series`: a column of a file, with its times."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..core.checks import one_of, positive_integer
from .cells import GAPS, Column, numbers, refuse_codes
from .clock import Clock, Numbers, date_parts, read_clock, row_counters, time_columns
from .dates import SECONDS, checked_unit, elapsed
from .layout import WORKBOOKS, Table, file_as_text, listed, read_table, sheet_as_text
from .series import TimeSeries, in_order

_ADVICE = "correct the file, give by= if it holds several series, or give sort=True to take it as it is"


def read_series(
    path: Any,
    column: str | int | Sequence[str | int] | None = None,
    *,
    time: str | int | Sequence[str | int] | bool | None = None,
    time_unit: str | None = None,
    date_format: str | None = None,
    backwards: bool | None = None,
    sort: bool = False,
    by: str | int | None = None,
    missing: Any = None,
    decimal: str | None = None,
    separator: str | None = None,
    header: int | None = None,
    names: Sequence[str] | None = None,
    sheet: str | int | None = None,
    encoding: str = "utf-8-sig",
    labels: bool = False,
) -> Any:
    """A `TimeSeries` from a CSV, TSV or whitespace table, or a workbook, as its publisher saved it.

    Where a file could be read in two ways, a `ValueError` names the option that settles it.

    Parameters
    ----------
    path : a file's name, or an open text file.
    column : a name, a position from 0, or a list of them. It is needed if several columns hold numbers.
    time : the column of times; a list for a date and a time of day, or for year, month and day; or False.
    time_unit : the unit of ``t``, such as ``"days"``. Dates count in years of 365.25 days by default.
    date_format : as for ``strptime``, or ``"excel"``, ``"unix"`` or ``"unix-ms"`` for counts.
    backwards : whether the times are ages. By default a name such as ``Age_BP`` says so.
    sort : accept times that repeat or are out of order, and sort them.
    by : a column that tells several series apart. The result is then a dict of them by its text.
    missing : numbers or words that mark a gap, beside blanks, ``.``, ``NA`` and the like.
    decimal, separator : the decimal mark, and the character between fields; ``" "`` is any run of spaces.
    header : the line that holds the names, counted from 1.
    names : the columns' names, in place of the header's.
    sheet : a workbook's sheet, by name or position.
    labels : the column may hold words, such as the states of a chain.

    >>> import io
    >>> read_series(io.StringIO("Datum;Kurs\\n15.01.2024;1,09\\n13.01.2024;.\\n12.01.2024;1,1")).x
    array([1.1 ,  nan, 1.09])
    """
    if not (hasattr(path, "read") or isinstance(path, str | os.PathLike)):
        raise TypeError(f"path must be a file's name or an open file, got a {type(path).__name__}")
    if separator is not None and not (isinstance(separator, str) and len(separator) == 1):
        raise ValueError(f"separator must be one character, got {separator!r}")
    if isinstance(names, str):
        raise TypeError("names must be a list, with a name for each column")
    unit = None if time_unit is None else checked_unit(time_unit)
    decimal = None if decimal is None else one_of(decimal, "decimal", (".", ","))
    header = None if header is None else positive_integer(header, "header")
    source = None if hasattr(path, "read") else os.fspath(path)
    file = path if source is None else Path(source).expanduser()
    try:
        if source is not None and file.suffix.lower() in WORKBOOKS:
            (text, sheet), separator = sheet_as_text(file, sheet), "\t"
            source = f"{source}, sheet {sheet}"
        else:
            text = file_as_text(file, encoding)
        table = read_table(text, separator, header, names)
        read = _number_reader(table, decimal, missing)
        groups = [] if by is None else [table.find(by, "by")]
        wanted, timing = _chosen(table, column, time, groups, read, labels)
        table = _timed_rows(table, wanted, timing)
        words = None
        if labels and len(wanted) == 1 and table.kinds[wanted[0]] == "text":
            own = table.columns[wanted[0]]
            codes, found = pd.factorize(np.where(own.gaps(_gap_words(missing)), np.nan, own.cells), sort=True)
            values, words, column = [np.where(codes < 0, np.nan, codes)], tuple(found), None
        else:
            values = [_values(table.columns[k], read, missing) for k in wanted]
        notes = [*table.notes, *["no header"] * (not table.has_names), *([] if timing else table.blanks)]
        clock = Clock()
        if timing:
            columns, kinds = [table.columns[k] for k in timing], [table.kinds[k] for k in timing]
            clock = read_clock(columns, kinds, read, date_format, backwards, unit is not None)
        t, unit = _times(clock, unit)
        series = TimeSeries(
            np.stack(values, axis=1) if isinstance(column, list | tuple) else values[0],
            t,
            clock.dates,
            tuple(table.columns[k].name or f"column {k}" for k in wanted),
            " + ".join(table.columns[k].name or f"column {k}" for k in timing) or None,
            unit,
            source,
            (*notes, *filter(None, [clock.note])),
            words,
        )

        def ordered(rows: Any) -> TimeSeries:
            lines = table.columns[0].lines[rows]
            return in_order(series.take(rows), sort, lambda row: f"line {lines[row]}", _ADVICE)

        if by is None:
            return ordered(slice(None))
        owners = pd.Series(table.columns[groups[0]].cells, dtype=object)
        return {owner: ordered(rows) for owner, rows in owners.groupby(owners, sort=False).indices.items()}
    except ValueError as error:
        raise ValueError(f"Cannot read {source or 'the file'}: {error}") from None


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | set) else [given]


def _gap_words(missing: Any) -> frozenset[str]:
    return GAPS.union(code.strip() for code in _as_list(missing) if isinstance(code, str))


def _number_reader(table: Table, decimal: str | None, missing: Any) -> Numbers:
    numeric = [column for column, kind in zip(table.columns, table.kinds, strict=True) if kind == "number"]
    has_commas = table.separator != "," and any("," in "".join(column.head(100)) for column in numeric)
    return functools.partial(
        numbers, decimal=decimal, doubts_points=table.separator == ";" or has_commas, gaps=_gap_words(missing)
    )


def _chosen(
    table: Table, column: Any, time: Any, groups: list[int], read: Numbers, labels: bool
) -> tuple[list[int], list[int]]:
    """The positions of the values' columns, and of the times'."""
    wanted = [] if column is None else [table.find(key, "column") for key in _as_list(column)]
    counters = row_counters(table, read)
    if time is None:
        timing = time_columns(table, wanted, groups + counters, read, bool(groups))
        for k in [] if timing else counters:
            steps = np.diff(read(table.columns[k]))
            if (steps > 1).any():
                raise ValueError(
                    f"{table.columns[k].at(int((steps > 1).argmax()) + 1)}, so rows are missing; give time={k} "
                    "to keep the gaps, or time=False"
                )
    else:
        timing = [] if time is False else [table.find(key, "time") for key in _as_list(time)]
    if wanted:
        return wanted, timing
    others = {*timing, *groups, *counters, *date_parts(table).values()}
    kinds = ("number", "text") if labels else ("number",)
    found = [k for k, kind in enumerate(table.kinds) if kind in kinds and k not in others]
    if not found:
        raise ValueError(f"no column of values was found among {listed([c.name for c in table.columns])}")
    if len(found) > 1:
        names = [table.columns[k].name for k in found]
        raise ValueError(
            f"each of {listed(names)} could be the series; choose one, as in column={names[0]!r}"
        )
    return found, timing


def _timed_rows(table: Table, wanted: list[int], timing: list[int]) -> Table:
    """Without the rows that have no time. In a table with no times, an empty row is a gap and stays."""
    if not timing:
        return table
    untimed = np.any([table.columns[k].gaps() for k in timing], axis=0)
    if not untimed.any():
        return table
    for column in (table.columns[k].take(untimed) for k in wanted):
        if not (blank := column.gaps()).all():
            raise ValueError(f"{column.at(int(blank.argmin()))}, but no time")
    return table._replace(columns=[column.take(~untimed) for column in table.columns])


def _values(column: Column, read: Numbers, missing: Any) -> np.ndarray:
    values = read(column)
    if missing is not None:
        codes = pd.to_numeric(pd.Series(_as_list(missing), dtype=object), errors="coerce")
        values[np.isin(values, codes.to_numpy(dtype=float))] = np.nan
    if np.isnan(values).all():
        raise ValueError(f"the column {column.name!r} has no values")
    if missing is None:
        refuse_codes(column, values)
    return values


def _times(clock: Clock, unit: str | None) -> tuple[np.ndarray | None, str | None]:
    """Times whose unit is known are converted to ``unit``, and others are taken to be in it."""
    if clock.dates is not None:
        return elapsed(clock.dates, unit), unit or "years"
    if clock.times is None:
        return None, unit
    if clock.unit and unit:
        return clock.times * (SECONDS[clock.unit] / SECONDS[unit]), unit
    return clock.times, unit or clock.unit
