"""Functions held at the Gauss points of panels, and the laws that they describe."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from itolab.core.laws import Distribution
from itolab.engine.staged import Variable, rounds, routine
from itolab.kolmogorov.charts import Chart
from itolab.kolmogorov.lagrange import find_cell
from itolab.kolmogorov.tails import vetted

_NODES, _WEIGHTS = legendre.leggauss(12)
_TO_SERIES = np.linalg.inv(legendre.legvander(_NODES, len(_NODES) - 1))
_TO_INTEGRAL, _TO_SLOPE = legendre.legint(_TO_SERIES, lbnd=-1), legendre.legder(_TO_SERIES)
_RUNNING = legendre.legvander(_NODES, len(_NODES)) @ _TO_INTEGRAL
_RIMS = np.array([-1, 1]) * (1 - 1e-9)
_TO_RIMS = legendre.legvander(_RIMS, len(_NODES) - 1) @ _TO_SERIES
_MOST_UNCOMPILED = 2**13

DIVERGENT = 0.05
"""An integral is infinite if this share of it comes from the farthest panels."""


def _legendre(x: Any, coefficients: list[Any]) -> Any:
    """By Clenshaw's recurrence."""
    value, later = coefficients[-1], 0.0
    for k in range(len(coefficients) - 2, -1, -1):
        value, later = coefficients[k] - (k + 1) / (k + 2) * later + (2 * k + 1) / (k + 1) * x * value, value
    return value


@routine
def _evaluate(terms: tuple[int], edges: Any, series: Any, y: Any) -> None:
    for k in rounds(y.shape[0]):
        find_cell(edges, y[k], panel := Variable(0))
        local = 2.0 * (y[k] - edges[panel]) / (edges[panel + 1] - edges[panel]) - 1.0
        y[k] = _legendre(local, [series[panel, j] for j in range(*terms)])


@dataclass(frozen=True, eq=False)
class Panels:
    """Values have a row for each panel, and a column for each of its points."""

    edges: np.ndarray

    @functools.cached_property
    def halves(self) -> np.ndarray:
        return 0.5 * np.diff(self.edges)

    @functools.cached_property
    def points(self) -> np.ndarray:
        return self.edges[:-1, None] + self.halves[:, None] * (1 + _NODES)

    def integrals(self, values: np.ndarray) -> np.ndarray:
        return self.halves * (values @ _WEIGHTS)

    def running(self, values: np.ndarray) -> np.ndarray:
        """The integral from each panel's left edge."""
        return self.halves[:, None] * (values @ _RUNNING.T)

    @property
    def probes(self) -> np.ndarray:
        """The points, and then one just inside each edge, where a jump could hide from them."""
        return self.edges[:-1, None] + self.halves[:, None] * (1 + np.append(_NODES, _RIMS))

    def checked(self, probed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From values at the `probes`: those at the points, and about the error of interpolating them."""
        changes = probed - probed[:, :1]
        return probed[:, :-2], np.abs(changes[:, :-2] @ _TO_RIMS.T - changes[:, -2:]).max(axis=1)

    def log_integrals(self, logs: np.ndarray) -> np.ndarray:
        top = logs.max(axis=1)
        return top + np.log(self.integrals(np.exp(logs - top[:, None])))

    def log_running(self, logs: np.ndarray, side: int) -> np.ndarray:
        """The logarithm of the integral of ``exp(logs)`` between one end and each point."""
        if side:
            return Panels(-self.edges[::-1]).log_running(logs[::-1, ::-1], 0)[::-1, ::-1]
        top = logs.max(axis=1, keepdims=True)
        before = np.append(-math.inf, np.logaddexp.accumulate(self.log_integrals(logs))[:-1])
        within = np.maximum(self.running(np.exp(logs - top)), 1e-30 * self.halves[:, None])
        return np.logaddexp(before[:, None], top + np.log(within))

    def share(self, logs: np.ndarray, chosen: np.ndarray) -> float:
        """Of the integral of ``exp(logs)``, what the chosen panels hold."""
        parts = self.log_integrals(logs)
        parts = np.exp(parts - parts.max())
        return float(parts[chosen].sum() / parts.sum())

    def locate(self, y: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges[1:-1], y, side="right")

    def at(self, values: np.ndarray, y: np.ndarray, order: int = 0) -> np.ndarray:
        """The interpolant; its slope if ``order`` is 1; its integral from the panel's left edge if -1."""
        series = values @ (_TO_SERIES, _TO_SLOPE, _TO_INTEGRAL)[order].T * self.halves[:, None] ** -order
        flat = np.clip(np.ravel(y), *self.edges[[0, -1]])
        if len(flat) > _MOST_UNCOMPILED:
            _evaluate(series.shape[1:], np.ascontiguousarray(self.edges), series, flat)
            return flat.reshape(np.shape(y))
        panel = self.locate(flat)
        local = (flat - self.edges[panel]) / self.halves[panel] - 1
        return _legendre(local, list(series[panel].T)).reshape(np.shape(y))


@dataclass(frozen=True, eq=False)
class PanelLaw(Distribution):
    """``logs`` is the logarithm of the density in the chart's coordinate. ``levels`` bound the states."""

    panels: Panels
    logs: np.ndarray
    chart: Chart
    levels: tuple[float, float]

    def logpdf(self, x: np.ndarray) -> np.ndarray:
        y, slope = self.chart.to_mesh(x), self.chart.slopes(x)[0]
        is_inside = (x >= self.levels[0]) & (x <= self.levels[1]) & np.isfinite(y)
        return np.where(is_inside, self.panels.at(self.logs, y) + np.log(np.abs(slope) + 1e-320), -math.inf)

    def score(self, x: np.ndarray) -> np.ndarray:
        slope, bend = self.chart.slopes(x)
        with np.errstate(all="ignore"):
            return self.panels.at(self.logs, self.chart.to_mesh(x), 1) * slope + bend

    @functools.cached_property
    def _heights(self) -> np.ndarray:
        return np.exp(self.logs)

    @functools.cached_property
    def _below(self) -> np.ndarray:
        return np.append(0, self.panels.integrals(self._heights).cumsum())

    def _up_to(self, y: np.ndarray) -> np.ndarray:
        return np.clip(self._below[self.panels.locate(y)] + self.panels.at(self._heights, y, -1), 0, 1)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return np.where(x >= self.levels[1], 1, self._up_to(self.chart.to_mesh(x)) * (x > self.levels[0]))

    def quantile(self, q: np.ndarray) -> np.ndarray:
        """Newton's steps from a table, kept within its brackets."""
        known = np.append(
            np.column_stack([self.panels.edges[:-1], self.panels.points]), self.panels.edges[-1]
        )
        below = np.maximum.accumulate(self._up_to(known))
        level = np.clip(q, 1e-300, below[-1] * (1 - 1e-15))
        k = np.searchsorted(below, level).clip(1, len(known) - 1)
        low, high = known[k - 1], known[k]
        y = low + (high - low) * np.clip((level - below[k - 1]) / (below[k] - below[k - 1] + 1e-320), 0, 1)
        for _ in range(2):
            height = np.maximum(self.panels.at(self._heights, y), 1e-280)
            y = np.clip(y - (self._up_to(y) - level) / height, low, high)
        x = np.clip(self.chart.to_state(y), *self.levels)
        return np.where(q == 0, self.levels[0], np.where(q == 1, self.levels[1], x))

    def _power_tail(self, side: int, kept: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What lies beyond the ``kept`` panels of the first two moments of ``x``, as a power law; and its doubt."""
        edges = self.panels.edges[np.flatnonzero(kept)[[0, -1]] + np.arange(2)]
        states, y = x[kept].ravel()[:: 2 * side - 1], self.panels.points[kept].ravel()[:: 2 * side - 1]
        end = abs(self.chart.to_state(edges[side]))
        if math.isfinite(self.levels[side]) or end < 1e12 * self._width:
            return np.zeros(2), np.zeros(2)
        chosen = [np.flatnonzero(np.abs(states) < end * share)[-1] for share in (1e-6, 1e-3, 1)]
        u, slopes = np.log(np.abs(states[chosen])), self.chart.slopes(self.chart.to_state(y[chosen]))[0]
        logs = self.logs[kept].ravel()[:: 2 * side - 1][chosen] + np.log(np.abs(slopes)) + u
        inner, outer = -np.diff(logs) / np.diff(u)
        orders = np.array([1, 2])
        last = np.exp(logs[2] - outer * (math.log(end) - u[2]) + orders * math.log(end))
        tail = np.where(outer > orders + 1e-7, last / (outer - orders), np.where(last > 0, math.inf, 0))
        return tail, np.where(np.isfinite(tail), tail * 10 * abs(outer - inner) / np.abs(outer - orders), 0)

    @functools.cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """With their doubts. A tail that does not converge makes them infinite, or leaves the mean undefined."""
        median, ends = self.quantile(np.array(0.5)), self.chart.to_state(self.panels.edges)
        x, kept = self.chart.to_state(self.panels.points) - median, np.maximum(-ends[:-1], ends[1:]) < 1e100
        with np.errstate(all="ignore"):
            (low, low_doubt), (high, high_doubt) = (self._power_tail(side, kept, x) for side in (0, 1))
            sizes = np.log(np.abs(x) + 1e-300)
            mean = (
                self.panels.integrals(np.sign(x) * np.exp(self.logs + sizes))[kept].sum() + high[0] - low[0]
            )
            square = self.panels.integrals(np.exp(self.logs + 2 * sizes))[kept].sum() + high[1] + low[1]
        variance = square - mean**2 if math.isfinite(square) else math.inf
        return np.array([median + mean, variance]), low_doubt + high_doubt

    def mean(self) -> float:
        (mean, _), (doubt, _) = self._moments
        return vetted(mean, doubt, abs(mean) + self._width, "mean")

    def cov(self) -> float:
        (_, variance), (_, doubt) = self._moments
        return vetted(variance, doubt, variance, "variance")

    @functools.cached_property
    def _width(self) -> float:
        return float(np.ptp(self.quantile(np.array([0.25, 0.75]))))
