"""Observations in order of time, as a file gave them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..core.summary import Summarised, counted
from .dates import show_date


@dataclass(frozen=True, eq=False, repr=False)
class TimeSeries(Summarised):
    """What `read_series` found.

    Attributes
    ----------
    x : the values, oldest first, with NaN in each gap; ``(rows,)``, or ``(rows, k)`` for a list of columns.
    t : the time of each row, or None if the data have none. Dates count from the first.
    dates : a pandas ``DatetimeIndex``, or None.
    columns, time_column : the names of the columns used.
    time_unit : the unit of ``t``, or None if it is not known.
    notes : what else was decided in reading.
    labels : for a column of words, the distinct ones. ``x`` then holds positions among them.
    """

    x: np.ndarray
    t: np.ndarray | None
    dates: pd.DatetimeIndex | None
    columns: tuple[str, ...]
    time_column: str | None
    time_unit: str | None
    source: str | None = None
    notes: tuple[str, ...] = ()
    labels: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        for array in self.x, self.t:
            if array is not None:
                array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.x)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.labels is not None:
            return np.array([*self.labels, None], object)[np.nan_to_num(self.x, nan=-1).astype(int)]
        return np.array(self.x, dtype=dtype, copy=copy)

    @property
    def gaps(self) -> int:
        """The number of values that are missing."""
        return int(np.isnan(self.x).sum())

    def label(self, row: int) -> str:
        """A row as a message should name it: by its date, else its time, else its position."""
        if self.dates is not None:
            return show_date(self.dates[row])
        return f"position {row}" if self.t is None else f"t = {self.t[row]:.10g}"

    def take(self, rows: Any) -> TimeSeries:
        """Some rows, by a slice, a mask or positions. Their times stay as they are."""
        t, dates = (None if index is None else index[rows] for index in (self.t, self.dates))
        return replace(self, x=self.x[rows], t=t, dates=dates)

    def to_pandas(self) -> pd.Series | pd.DataFrame:
        """Indexed by the dates, or else the times."""
        times = self.t if self.dates is None else self.dates
        index = None if times is None else pd.Index(times, name=self.time_column)
        if self.x.ndim == 1:
            return pd.Series(np.asarray(self), index, name=self.columns[0], copy=True)
        return pd.DataFrame(self.x, index, list(self.columns), copy=True)

    def plot(self, ax: Any = None) -> Any:
        """The values over time. Returns the axes."""
        from ..plot.series import plot_series

        return plot_series(self, ax)

    def _headline(self) -> str:
        return f"{counted(self.x.size - self.gaps, 'value')} of {', '.join(self.columns)}"

    def _facts(self) -> dict[str, list[str]]:
        time = ["none; the rows are taken in order"]
        if self.t is not None and len(self):
            time = [f"{self.time_column or 'the index'}, from {self.label(0)} to {self.label(-1)}"]
        unit = self.time_unit or "that of the data"
        if self.dates is not None:
            unit += " of 365.25 days" * (self.time_unit == "years")
        gaps = "none"
        if self.gaps:
            first = int(np.isnan(self.x).reshape(len(self), -1).any(axis=1).argmax())
            gaps = f"{self.gaps:,}, left as NaN; the first is at {self.label(first)}"
        return {
            "file": [self.source or ""],
            "time": time,
            "time unit": [unit * (self.t is not None)],
            "gaps": [gaps],
            "notes": list(self.notes),
        }


def in_order(series: TimeSeries, sort: bool, where: Callable[[int], str], advice: str) -> TimeSeries:
    """Oldest first. Without ``sort``, times that repeat or turn back are refused, since they hint at a fault."""
    if series.t is None or ((steps := np.diff(series.t)) > 0).all():
        return series
    if (steps < 0).all():
        return replace(series.take(slice(None, None, -1)), notes=(*series.notes, "the newest row came first"))
    if sort:
        return replace(
            series.take(np.argsort(series.t, kind="stable")), notes=(*series.notes, "sorted by time")
        )
    row = int((steps * np.sign(np.sign(steps).sum() + 0.5) <= 0).argmax())
    if steps[row] == 0:
        raise ValueError(
            f"{where(row)} and {where(row + 1)} have the same time, {series.label(row)}; {advice}"
        )
    raise ValueError(
        f"the times are out of order: {where(row + 1)} has {series.label(row + 1)}, after {series.label(row)}; "
        + advice
    )
