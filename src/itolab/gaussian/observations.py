"""Data as the solvers take it: scalar observations in order of time, with the missing ones left out."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.checks import positive_number, real_array

_ONE_CHANNEL = np.zeros(1, np.int64)


@dataclass(frozen=True, eq=False)
class Observations:
    """``noise`` (variances) and ``channel`` (the column of y) have an entry for each value, or one for all.

    ``noise_places`` says which of the caller's standard deviations, ``given_noise``, each value has.
    ``offset`` is the mean that has been taken from the values.
    """

    t: np.ndarray
    y: np.ndarray
    noise: np.ndarray
    channel: np.ndarray
    channels: int = 1
    given_noise: np.ndarray | None = None
    noise_places: np.ndarray | None = None
    offset: Any = 0.0

    def __len__(self) -> int:
        return len(self.t)

    def replace(self, **changes: Any) -> Observations:
        other = object.__new__(Observations)  # several times quicker than dataclasses.replace
        vars(other).update(vars(self), **changes)
        return other

    @property
    def least_noise(self) -> float:
        return float(self.noise[0] if len(self.noise) == 1 else self.noise.min())

    def pick(self, rows: slice | np.ndarray) -> Observations:
        noise, channel = (part[rows] if len(part) > 1 else part for part in (self.noise, self.channel))
        offset = self.offset[rows] if np.ndim(self.offset) else self.offset
        return Observations(self.t[rows], self.y[rows], noise, channel, self.channels, offset=offset)

    def joined(self, other: Observations) -> Observations:
        """Both sets of data. Those of ``other`` come later among equal times."""

        def both(name: str) -> np.ndarray:
            return np.concatenate([np.broadcast_to(getattr(part, name), len(part)) for part in (self, other)])

        whole = Observations(both("t"), both("y"), both("noise"), both("channel"), other.channels)
        return whole.pick(np.argsort(whole.t, kind="stable"))

    def copied(self) -> Observations:
        """Safe from later changes to the caller's arrays."""
        return self.replace(t=self.t.copy(), y=self.y.copy())

    def with_noise(self, deviations: Any) -> Observations:
        """With other standard deviations, of the same shape as before. Nothing is checked."""
        given = np.asarray(deviations, float)
        places = slice(None) if self.noise_places is None else self.noise_places
        return self.replace(noise=np.square(given.ravel()[places]), given_noise=given)

    def noise_derivative(self, by_variance: np.ndarray) -> Any:
        """The derivative in the caller's standard deviations, from that in each value's variance."""
        assert self.given_noise is not None
        if self.given_noise.ndim == 0:
            return float(2 * self.given_noise * by_variance.sum())
        totals = np.bincount(
            np.broadcast_to(0 if self.noise_places is None else self.noise_places, len(self)),
            by_variance,
            self.given_noise.size,
        )
        return 2 * np.nan_to_num(self.given_noise) * totals.reshape(self.given_noise.shape)

    def impossible(self, index: int) -> ValueError:
        """The refusal of an exact observation that contradicts those before it."""
        time, channel = self.t[index], np.broadcast_to(self.channel, len(self))
        same = (self.t == time) & (channel == channel[index]) & (self.noise == 0)
        y = self.y + self.offset
        others = y[:index][same[:index]]
        if len(others):
            cause = (
                f"two exact observations at t = {time:.15g} disagree: {others[0]:.12g} and {y[index]:.12g}"
            )
        else:
            cause = (
                f"exact observations disagree: the model and the other values leave no room for "
                f"{y[index]:.12g} at t = {time:.15g}"
            )
        return ValueError(f"{cause}; give noise=, the standard deviation of the measurement error")


def no_observations() -> Observations:
    return Observations(np.empty(0), np.empty(0), np.zeros(1), _ONE_CHANNEL)


def read_observations(y: Any, t: Any, dt: float | None, noise: Any) -> Observations:
    """``y`` has a value for each time, or a row of values. NaN is a gap."""
    values, has_gaps = with_gaps(y, "x")
    if t is None and dt is None and hasattr(y, "iloc") and type(y.index).__name__ != "RangeIndex":
        t = y.index
    values = np.atleast_1d(values) if t is None or np.ndim(t) else np.array(values, ndmin=2)
    if values.ndim > 2:
        raise ValueError(f"x must have a value or a row of values for each time, got shape {values.shape}")
    times, is_sorted = _times(t, dt, len(values))
    if len(times) != len(values):
        raise ValueError(f"x has {len(values):,} values in time, but t has {len(times):,}")
    channels = values.size // len(values)
    given = None if noise is None else with_gaps(noise, "noise")[0]
    places = None if given is None or given.ndim == 0 else noise_places(given.shape, len(values), channels)
    values, channel = values.ravel(), _ONE_CHANNEL
    if channels > 1 or has_gaps or not is_sorted:
        order = np.arange(len(times)) if is_sorted else np.argsort(times, kind="stable")
        order = (order[:, None] * channels + np.arange(channels)).ravel() if channels > 1 else order
        order = order[~np.isnan(values[order])] if has_gaps else order
        if not len(order):
            raise ValueError("x has no values: all are missing")
        times, values = times[order // channels if channels > 1 else order], values[order]
        channel = order % channels if channels > 1 else channel
        places = None if places is None else places[order]
    data = Observations(np.ascontiguousarray(times), values, np.zeros(1), channel, channels, None, places)
    if given is None:
        return data
    used = given if places is None else given.ravel()[places]
    if not (used.min() if used.ndim else float(used)) >= 0:
        k = int(np.argmin(np.ravel(used) >= 0))
        where = "" if places is None else f" at t = {times[k]:.15g}"
        raise ValueError(
            f"noise is a standard deviation, so it must be 0 or more; got {used.flat[k]:g}{where}"
        )
    return data.with_noise(given)


def read_column(y: Any, t: Any, dt: float | None, noise: Any) -> Observations:
    data = read_observations(y, t, dt, noise)
    if data.channels > 1:
        raise ValueError(f"x must have one value for each time, but it has {data.channels} columns")
    return data


def with_gaps(value: Any, name: str) -> tuple[np.ndarray, bool]:
    """Numbers with NaN for what is missing, masked or None, and whether there is any."""
    if hasattr(value, "isna"):
        value = value.to_numpy(na_value=np.nan) if np.any(value.isna().to_numpy()) else value.to_numpy()
    elif hasattr(value, "filled"):
        value = value.astype(float).filled(np.nan)
    if isinstance(value, float) and math.isfinite(value):
        return np.array(value), False
    try:
        array = np.asarray(value)
    except ValueError:
        return real_array(value, name), False
    if array.dtype.kind == "O":
        array = np.where(np.equal(array, np.array(None)), np.nan, array)
        array = array.astype(float) if all(hasattr(item, "__float__") for item in array.flat) else array
    if array.dtype.kind != "f" or not array.size:
        return real_array(array, name), False
    array = array.astype(float, copy=False)
    if _all(np.isfinite(array)):
        return array, False
    real_array(np.where(np.isnan(array), 0, array), name)
    return array, True


def _all(truths: np.ndarray) -> bool:
    return np.count_nonzero(truths) == truths.size  # a third of the time of .all(), on a short series


def _times(t: Any, dt: float | None, count: int) -> tuple[np.ndarray, bool]:
    if (t is None) == (dt is None):
        raise ValueError("give the times of x as t=, or their even spacing as dt=, but not both")
    if t is None:
        return np.arange(count) * positive_number(dt, "dt"), True
    is_plain = isinstance(t, np.ndarray) and t.dtype == float and t.ndim == 1 and len(t) > 1
    if (
        is_plain
        and type(t) is np.ndarray
        and math.isfinite(t[0])
        and math.isfinite(t[-1])
        and _all(t[1:] >= t[:-1])
    ):
        return t, True
    times = np.atleast_1d(read_times(t))
    return times, bool((times[1:] >= times[:-1]).all())


def read_times(t: Any, name: str = "t") -> np.ndarray:
    """One time, or a list of them."""
    if getattr(getattr(t, "dtype", None), "kind", "") in ("M", "m"):
        raise TypeError(
            f"{name} must be numbers, not dates, unless the process was conditioned on dates; "
            f"convert them in the model's unit, as in "
            f"({name} - {name}[0]) / np.timedelta64(1, 'D')"
        )
    times = real_array(t, name)
    if times.ndim == 2 and times.shape[1] == 1:
        return times[:, 0]
    if times.ndim > 1:
        raise ValueError(f"{name} must be one time or a list of times, got shape {times.shape}")
    return times


def noise_places(shape: tuple[int, ...], count: int, channels: int) -> np.ndarray:
    if shape == (count,) == (channels,) and count > 1:
        raise ValueError(
            f"noise has {count} values, as many as x has rows and columns; give it the shape ({count}, 1) "
            f"for one at each time, or (1, {count}) for one for each column"
        )
    places = np.arange(np.prod(shape)).reshape((count, 1) if shape == (count,) else shape)
    try:
        return np.broadcast_to(places, (count, channels)).ravel()
    except ValueError:
        more = f", one for each of its {channels} columns," if channels > 1 else ""
        raise ValueError(
            f"noise must be one number{more} or one for each of the {count:,} times of x; got shape {shape}"
        ) from None
