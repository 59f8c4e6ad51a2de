"""The drift and the diffusion of a scalar SDE with no model, by local linear regression of its increments."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from itolab.core.checks import one_of, positive_number, real_array
from itolab.core.errors import AccuracyWarning, warn
from itolab.core.summary import Summarised, aligned, counted
from itolab.inference.distributions import half_width
from itolab.inference.sample import Sample, read_sample

_BINS, _GRID, _FEWEST = 400, 101, 50
_LONGEST = 4.0
"""A step of more than so many usual ones is left out, since the state has moved on during it."""

_UNDERSMOOTHING = 0.75
"""At the bandwidth of least error the bias is half the standard error, and a band would cover too seldom."""

_BLOCK = 10_000
"""OpenBLAS wakes its threads for a longer dot product, which costs far more than the product."""


@dataclass(frozen=True, eq=False, repr=False)
class Nonparametric(Summarised):
    """``drift`` and ``diffusion`` at the states ``x``. They are NaN where there are too few data.

    Attributes
    ----------
    drift_error, diffusion_error : standard errors, from which `band` is made.
    bandwidth : the kernel's standard deviation for each of the two, by name.
    observations : the number of steps used.
    """

    x: np.ndarray
    drift: np.ndarray
    diffusion: np.ndarray
    drift_error: np.ndarray
    diffusion_error: np.ndarray
    bandwidth: dict[str, float]
    observations: int
    name: str

    def band(self, which: str, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The pointwise band of the ``"drift"`` or the ``"diffusion"``."""
        if one_of(which, "which", ("drift", "diffusion")) == "drift":
            reach = half_width(level) * self.drift_error
            return self.drift - reach, self.drift + reach
        factor = np.exp(half_width(level) * self.diffusion_error / self.diffusion)
        return self.diffusion / factor, self.diffusion * factor

    @property
    def drift_band(self) -> tuple[np.ndarray, np.ndarray]:
        return self.band("drift")

    @property
    def diffusion_band(self) -> tuple[np.ndarray, np.ndarray]:
        return self.band("diffusion")

    def plot(self, model: Any = None, *, ax: Any = None) -> Any:
        """Both curves with their 95% bands, and those of a model or a fit to compare."""
        from itolab.plot.estimates import plot_coefficients

        return plot_coefficients(self, getattr(model, "model", model), ax=ax)

    def _headline(self) -> str:
        return f"the drift and the diffusion of {self.name} from {counted(self.observations, 'step')}"

    def _facts(self) -> dict[str, list[str]]:
        rows = [
            (
                f"{self.x[k]:.4g}",
                f"{self.drift[k]:.4g} ± {self.drift_error[k]:.2g}",
                f"{self.diffusion[k]:.4g} ± {self.diffusion_error[k]:.2g}",
            )
            for k in np.unique(np.linspace(0, len(self.x) - 1, 7).round().astype(int))
        ]
        widths = ", ".join(f"{width:.3g} for the {name}" for name, width in self.bandwidth.items())
        return {"estimates": aligned([(self.name, "drift", "diffusion"), *rows]), "bandwidth": [widths]}


class _Curve(NamedTuple):
    value: np.ndarray
    slope: np.ndarray
    error: np.ndarray


class _Bins:
    """Steps pooled by their start, so that the cost of smoothing does not grow with their number."""

    def __init__(self, x: np.ndarray) -> None:
        marks = np.quantile(x[:: 1 + len(x) // 50_000], np.linspace(0, 1, _BINS // 2))
        edges = np.union1d(marks, np.linspace(x.min(), x.max(), _BINS // 2))
        which = np.searchsorted(edges[1:-1], x)
        self.which = (np.cumsum(np.bincount(which) > 0) - 1)[which]
        self.counts = np.bincount(self.which)
        self.centres = np.bincount(self.which, x) / self.counts

    def _smoother(
        self, at: np.ndarray, weights: np.ndarray, width: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What each bin's weighted sum adds to the value and to the slope, and how many steps are in reach."""
        offsets = (self.centres - at[:, None]) / width
        kernel = np.exp(-0.5 * np.minimum(offsets * offsets, 200))
        mass = kernel @ weights
        lean = (kernel * offsets) @ weights / mass
        offsets -= lean[:, None]
        slope = kernel * offsets / ((kernel * offsets * offsets) @ weights + 1e-4 * mass)[:, None]
        return kernel / mass[:, None] - lean[:, None] * slope, slope / width, kernel @ self.counts

    def bandwidth(self, y: np.ndarray, weights: np.ndarray, variances: np.ndarray, spread: float) -> float:
        """The least of an unbiased estimate of the squared error (Mallows), in units of the local noise."""
        sums, total, noise = (
            np.bincount(self.which, part) for part in (weights * y, weights, weights**2 * variances)
        )
        share = np.cumsum(self.counts) / self.counts.sum()
        inner = np.flatnonzero((share > 0.01) & (share - self.counts / self.counts.sum() < 0.99))

        def risk(width: float) -> float:
            smoother = self._smoother(self.centres[inner], total, width)[0]
            misses, own = (
                sums[inner] - smoother @ sums * total[inner],
                smoother[np.arange(len(inner)), inner] * total[inner],
            )
            # A little more than the unbiased penalty, which now and then picks a far too narrow kernel.
            return float((misses * misses / noise[inner] + 2.8 * own).sum())

        return _UNDERSMOOTHING * min(spread * np.geomspace(0.04, 3, 16), key=risk)

    def curve(
        self, at: np.ndarray, y: np.ndarray, weights: np.ndarray, width: float, variances: Any = 0.0
    ) -> _Curve:
        value, slope, reach = self._smoother(at, np.bincount(self.which, weights), width)
        sums, noise = np.bincount(self.which, weights * y), np.bincount(self.which, weights**2 * variances)
        return _Curve(value @ sums, slope @ sums, np.where(reach < 3, np.nan, np.sqrt(value**2 @ noise)))

    def level(self, y: np.ndarray, width: float) -> np.ndarray:
        """A plain local mean at each step, which is positive if the values are."""
        kernel = np.exp(-0.5 * np.minimum(((self.centres - self.centres[:, None]) / width) ** 2, 200))
        return (kernel @ np.bincount(self.which, y) / (kernel @ self.counts))[self.which] + 1e-3 * y.mean()


def _scalar_sample(x: Any, t: Any, dt: float | None, time_unit: str | None, by: Any, fewest: int) -> Sample:
    sample = read_sample(x, t, dt, time_unit=time_unit, by=by, states=["x"])
    if sample.x.shape[1] > 1:
        raise ValueError(f"x must be one series or a list of them, but it has {sample.x.shape[1]} columns")
    sample.check_distinct_times("keep one of each")
    sample.check_varies()
    if len(sample.steps.h) < fewest:
        raise ValueError(
            f"too few points: this needs {fewest} steps or more, and there are {len(sample.steps.h)}"
        )
    return sample


def nonparametric(
    x: Any,
    t: Any = None,
    dt: float | None = None,
    *,
    grid: Any = None,
    bandwidth: float | None = None,
    time_unit: str | None = None,
    by: Any = None,
) -> Nonparametric:
    """Estimate ``f`` and ``g`` in ``dX = f(X) dt + g(X) dW``, with pointwise bands.

    Parameters
    ----------
    x, t, dt, time_unit, by : the data, as for `itolab.fit`.
    grid : the states at which to estimate; by default 101, over all but the outer 0.5% of the data at each end.
    bandwidth : the standard deviation of the normal kernel. Without it, one is chosen for each curve.

    >>> import itolab as il
    >>> path = il.simulate(il.SDE.parse("dX = (X - X^3)*dt + 0.7*dW"), 5000.0, dt=0.02, x0=1, rng=1)
    >>> found = nonparametric(path, grid=[-1.5, 0.0, 0.5])
    >>> found.drift.round(0) + 0, found.diffusion.round(1)
    (array([2., 0., 0.]), array([0.7, 0.7, 0.7]))
    """
    sample = _scalar_sample(x, t, dt, time_unit, by, _FEWEST)
    steps = sample.steps.pick(sample.steps.h <= _LONGEST * np.median(sample.steps.h))
    start, h = steps.x[:, 0], steps.h
    speeds, bins, spread = (steps.y[:, 0] - start) / h, _Bins(start), float(start.std())
    lowest, highest = np.quantile(start, [0.005, 0.995])
    at = np.linspace(lowest, highest, _GRID) if grid is None else np.atleast_1d(real_array(grid, "grid"))
    given, pilot = bandwidth and positive_number(bandwidth, "bandwidth"), 1.5 * spread * len(h) ** -0.2

    noise = bins.level(speeds * speeds * h, pilot) / h
    width = given or bins.bandwidth(speeds, h, noise, spread)
    squares = (speeds - bins.curve(bins.centres, speeds, h, width).value[bins.which]) ** 2 * h
    drift = bins.curve(at, speeds, h, width, bins.level(squares, pilot) / h)

    ones, level = np.ones(len(h)), bins.level(squares, pilot)
    scatter = level**2 * np.mean((squares / level - 1) ** 2)
    other = given or bins.bandwidth(squares, ones, scatter, spread)
    variance = bins.curve(at, squares, ones, other, scatter)

    # Over a step the pull relaxes, which shrinks both moments by a factor that the slope reveals.
    step = float(h @ h / h.sum())
    shrinkage = np.clip(bins.curve(at, speeds, h, max(width, pilot)).slope * step, -0.8, 0.8)
    if np.abs(shrinkage).mean() > 0.4:
        warn(
            "the steps are as long as the drift's own time scale, so the curves are biased; fit a model instead",
            AccuracyWarning,
        )
    rate = np.log1p(shrinkage) + 1e-12
    lift, gain = rate / np.expm1(rate), 2 * rate / np.expm1(2 * rate)
    # At an edge, a straight line through squares may dip below zero.
    floor = 0.5 * np.interp(
        at, bins.centres, np.bincount(bins.which, bins.level(squares, other)) / bins.counts
    )
    diffusion = np.where(np.isnan(variance.error), np.nan, np.sqrt(np.maximum(variance.value, floor) * gain))
    value = np.where(np.isnan(drift.error), np.nan, drift.value * lift)
    errors = drift.error * lift, 0.5 * variance.error * gain / diffusion
    name = sample.columns[0] if sample.columns else "x"
    return Nonparametric(
        at, value, diffusion, *errors, {"drift": float(width), "diffusion": float(other)}, len(h), name
    )


class Volatility(float):
    """A constant diffusion coefficient: a float with a ``standard_error``."""

    standard_error: float

    @property
    def value(self) -> float:
        return float(self)


def volatility(
    x: Any, t: Any = None, dt: float | None = None, *, time_unit: str | None = None, by: Any = None
) -> Volatility:
    """The root of the quadratic variation per unit time, which is ``sigma`` in ``dX = f dt + sigma dW``.

    It needs no model of the drift, and is biased unless the steps are short beside the drift's time scale.

    >>> import itolab as il
    >>> sigma = volatility(il.simulate(il.models.BrownianMotion(sigma=2), 1.0, dt=1e-5, rng=1))
    >>> round(sigma, 1), round(sigma.standard_error, 3)
    (2.0, 0.004)
    """
    second = fourth = span = math.nan
    if type(x) is np.ndarray and x.dtype == float and x.ndim == 1 and len(x) > 2 and dt and t is by is None:
        (second, fourth), span = _power_sums(x[:-1], x[1:]), (len(x) - 1) * positive_number(dt, "dt")
    # Gaps and faults show in the sums, so a plain array needs no look beforehand.
    if not 0 < fourth < math.inf:
        steps = _scalar_sample(x, t, dt, time_unit, by, 2).steps
        (second, fourth), span = _power_sums(steps.x[:, 0], steps.y[:, 0]), float(steps.h.sum())
    result = Volatility(math.sqrt(second / span))
    result.standard_error = math.sqrt(2 / 3 * fourth) / span / (2 * result)
    return result


def _power_sums(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """Of the moves' squares and fourth powers, in blocks that stay in the cache."""
    second = fourth = 0.0
    with np.errstate(all="ignore"):
        for first in range(0, len(before), _BLOCK):
            moves = after[first : first + _BLOCK] - before[first : first + _BLOCK]
            second += moves.dot(moves)
            moves *= moves
            fourth += moves.dot(moves)
    return float(second), float(fourth)
