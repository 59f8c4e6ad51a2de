"""Dated data for `itolab.condition`, and the clock by which its result then reads dates."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from itolab.inference.times import are_dates, as_dates, own_clock, read_clock


class Epoch(NamedTuple):
    """Time 0 and the unit of time."""

    origin: np.datetime64
    unit: str

    def __call__(self, t: Any) -> Any:
        """Dates become times, and anything else stays as it is."""
        if not are_dates(t):
            return t
        from itolab.io.dates import elapsed

        return elapsed(as_dates(t), self.unit, self.origin).reshape(np.shape(t))

    def __str__(self) -> str:
        return f"{self.unit} since {np.datetime_as_string(self.origin, unit='auto')}"


def spacing(process: Any, y: Any, t: Any, dt: Any, time_unit: Any) -> Any:
    """``dt``. Each value of fractional noise is an increment, which for a dated series is one row and not a year."""
    if type(getattr(process, "kernel", None)).__name__ != "FractionalNoise" or t is not None:
        return dt
    first: Any = next(iter(y.values() if isinstance(y, Mapping) else y if isinstance(y, list) else [y]), None)
    clock = own_clock(first)
    if clock is None or dt is not None or time_unit is not None:
        return dt
    # Whole numbers count steps already, and keep their gaps.
    return None if np.asarray(clock).dtype.kind in "iuf" and (np.abs(np.diff(clock)) == 1).any() else 1.0


def undated(y: Any, t: Any, dt: Any, time_unit: Any, process: Any) -> tuple[Any, Any, Epoch | None]:
    """The values, their times as numbers, and any epoch. That of a posterior stays."""
    epoch = getattr(process, "epoch", None)
    source: Any = next(iter(y.values()), None) if isinstance(y, Mapping) else y
    is_read = hasattr(y, "time_column")
    clock = t
    if t is None and dt is None and (is_read or hasattr(source, "iloc")):
        clock = (y.t if y.dates is None else y.dates) if is_read else source.index
    if is_read:
        time_unit = time_unit or (y.time_unit if t is None and dt is None and not epoch else None)
        t, y = clock, y.x
    if clock is None or not (are_dates(clock) or getattr(getattr(clock, "dtype", 0), "kind", "") == "m"):
        if time_unit is not None and is_read and dt is None:
            t = read_clock([source], np.zeros(len(y), int), None, None, time_unit)[0]
        elif time_unit is not None:
            raise ValueError(
                "time_unit says what dates are counted in, but these times are plain numbers; leave it out"
            )
        return y, t, epoch
    from itolab.io.dates import checked_unit, elapsed

    unit = checked_unit(time_unit or (epoch.unit if epoch else "years"))
    if epoch and unit != epoch.unit:
        raise ValueError(f"this posterior counts time in {epoch.unit}; leave time_unit out")
    if not are_dates(clock):
        return y, elapsed(np.atleast_1d(clock), unit, np.timedelta64(0, "s")).reshape(np.shape(clock)), epoch
    if not epoch and getattr(process, "data", None):
        raise ValueError("this posterior's times are plain numbers, so those of more data must be too")
    epoch = epoch or Epoch(as_dates(clock).min(), unit)
    return y, epoch(clock), epoch
