"""Forecasts that carry the uncertainty of the parameters as well as that of the path."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from itolab.core.checks import check_memory, positive_integer, positive_number, real_array
from itolab.core.paths import Paths
from itolab.core.summary import aligned
from itolab.inference.distributions import half_width
from itolab.inference.optimiser import principal_axes
from itolab.inference.sample import Sample
from itolab.inference.times import are_dates
from itolab.random.seeds import derive_key

if TYPE_CHECKING:
    from itolab.inference.result import Fit

_INTERVALS = 64


def _no_replay() -> NoReturn:
    raise ValueError("a forecast keeps no Brownian motion")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Forecast(Paths):
    """`Paths` of the true state, without measurement error.

    Attributes
    ----------
    draws : how many values of the parameters the paths share.
    history, observed : the series that it continues, and the state that each of its columns measures.
    """

    draws: int
    history: Sample
    observed: tuple[int, ...]

    @property
    def dates(self) -> np.ndarray | None:
        """The date of each time, if the data had dates."""
        return self.history.calendar.dates_at(self.t) if self.history.calendar else None

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper end of the central band at each time."""
        half_width(level)
        lower, upper = self.quantile([0.5 - level / 2, 0.5 + level / 2])
        return lower, upper

    def table(self, rows: int = 5, level: float = 0.95) -> list[list[Any]]:
        """At a few of the times: when, the state, the mean, and the median between the band's ends."""
        places = np.unique(np.linspace(0, len(self.t) - 1, min(rows, len(self.t))).round().astype(int))
        x, calendar = self.x[:, places].reshape(len(self.x), len(places), -1), self.history.calendar
        shares = [0.5 - level / 2, 0.5, 0.5 + level / 2]
        numbers = np.concatenate([x.mean(axis=0)[None], np.quantile(x, shares, axis=0)])
        digits = 6 + int(np.log10(1 + abs(self.t[-1]) / (1e3 * np.ptp(self.t) or np.inf)))
        names = [calendar.name(t) if calendar else f"{t:.{digits}g}" for t in self.t[places]]
        return [
            [name, state, *numbers[:, j, k]]
            for k, state in enumerate(self.states)
            for j, name in enumerate(names)
        ]

    def plot(self, *, ax: Any = None) -> Any:  # type: ignore[override]
        """The end of the data, and the fan of the 50, 80 and 95% bands."""
        from itolab.plot.fits import plot_forecast

        return plot_forecast(self, ax=ax)

    def _facts(self) -> dict[str, list[str]]:
        rows = [[*row[:2], *(f"{x:.5g}" for x in row[2:])] for row in self.table()]
        uncertainty = (
            f"{self.draws:,} draws around the estimates" if self.draws > 1 else "held at the estimates"
        )
        return {
            "model": super()._facts()["model"],
            "parameters": [uncertainty],
            "forecast": aligned([["time", "state", "mean", "2.5%", "median", "97.5%"], *rows]),
            "run": [f"seed {self.seed}"],
        }


def parameter_draws(fit: Fit, count: int, seed: int) -> np.ndarray:
    """From the normal approximation, less the draws that are out of range or that the data rule out.

    Along a curved ridge, as for a slow pull towards a distant level, most of a normal law lies far off it.
    """
    optimum, objective, generator = fit.optimum, fit.objective, np.random.default_rng(seed)
    covariance, size = fit.likelihood.full_covariance(optimum), len(optimum.point)
    axes, is_held = principal_axes(covariance), covariance.diagonal() == 0
    lowest = objective.values(objective.chart.coordinates(optimum.point)[None])[0] - (
        0.5 * size + 3 * size**0.5 + 4
    )
    kept = np.empty((0, size))
    for _ in range(12):
        moves = generator.normal(size=((count - len(kept)) // 2 + 4, len(axes))) @ axes
        points = optimum.point + np.stack([moves, -moves], axis=1).reshape(-1, size)
        is_inside = ((objective.unknowns.lower < points) & (points < objective.unknowns.upper)) | is_held
        points = points[is_inside.all(axis=1)]
        if len(points) and not fit.likelihood.is_simulated:
            points = points[objective.values(objective.chart.coordinates(points)) > lowest]
        if len(kept := np.vstack([kept, points])) >= count:
            break
    return kept[:count] if len(kept) else optimum.point[None]


def _times(t: Any, history: Sample) -> np.ndarray:
    last, calendar = float(history.t[-1]), history.calendar
    if are_dates(t):
        if calendar is None:
            raise ValueError("the data had no dates, so t must be numbers")
        times = calendar.times_at(t)
        if not np.ndim(t) and times[0] > last:
            return np.linspace(last, times[0], _INTERVALS + 1)
    elif not np.ndim(t):
        return last + np.linspace(0, positive_number(t, "t"), _INTERVALS + 1)
    else:
        times = real_array(t, "t").copy()
    times[np.abs(times - last) <= 1e-12 * abs(last)] = last
    if times.ndim > 1 or times[0] < last or not (np.diff(times) > 0).all():
        end = calendar.name(last) if calendar and are_dates(t) else f"t = {last:.10g}"
        raise ValueError(
            f"t must be increasing times from the last observation on, which is at {end}; for how far ahead, "
            "give one number"
        )
    return times


def forecast(fit: Fit, t: Any, paths: int, uncertainty: bool, series: int, seed: int) -> Any:
    likelihood, sample, paths = fit.likelihood, fit.likelihood.sample, positive_integer(paths, "paths")
    if not -len(sample.series) <= series < len(sample.series):
        raise ValueError(f"series must be below {len(sample.series)}, the number of series; got {series}")
    history = sample.pick(np.arange(len(sample))[sample.series[series]])
    if fit.model.kind in ("chain", "ctmc"):
        from itolab.inference.chains import forecast_chain

        is_counted = fit.model.is_discrete and not np.ndim(t)
        times = history.t[-1] + np.arange(positive_integer(t, "t") + 1) if is_counted else _times(t, history)
        with np.errstate(all="ignore"):
            return forecast_chain(fit, times, history, uncertainty, seed)
    times = _times(t, history)
    check_memory(
        16.0 * paths * len(times) * len(likelihood.states), "the forecast", "ask for fewer paths or times"
    )
    with np.errstate(all="ignore"):
        count = min(paths, likelihood.forecast_points)
        points = parameter_draws(fit, count, derive_key(seed, 7)) if uncertainty else fit.optimum.point[None]
    x = likelihood.future(points, series % len(sample.series), times, -(-paths // len(points)), seed)[:paths]
    return Forecast(
        x=np.ascontiguousarray(x if x.shape[2] > 1 else x[:, :, 0]),
        clock=functools.partial(np.array, times),
        start=float(times[0]),
        end=float(times[-1]),
        states=likelihood.states,
        model=fit.model.describe(),
        params=fit.params,
        method=fit.method,
        dt=None,
        steps=len(times) - 1,
        seed=seed,
        engine="llvm",
        bias=None,
        replay=_no_replay,
        draws=len(points),
        history=history,
        observed=likelihood.observed,
    )
