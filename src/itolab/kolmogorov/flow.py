"""With no noise: the continuity equation, solved along its characteristics."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.errors import DivergenceError
from itolab.core.laws import Distribution, MultivariateNormal
from itolab.expr import ops
from itolab.kolmogorov.evaluation import evaluate, terms_of
from itolab.kolmogorov.families import Product
from itolab.kolmogorov.placing import normal_points, quadrature
from itolab.kolmogorov.sampled import Empirical
from itolab.kolmogorov.starts import LEVELS, Start
from itolab.kolmogorov.tails import carried_remainder, without_cross_terms
from itolab.sde.coefficients import TIME
from itolab.sde.problem import Problem
from itolab.sde.time_features import PANELS, time_knots

Extra = Callable[[float, np.ndarray, np.ndarray], Sequence[Any]]
"""The rates of further rows, from the time, the state's rows and those rows."""

_DRAWS = 2**16


def carry(
    problem: Problem,
    rows: np.ndarray,
    times: Sequence[float] | np.ndarray,
    extra: Extra | None = None,
    brake: Callable[[np.ndarray], np.ndarray] | None = None,
    rtol: float = 1e-10,
) -> np.ndarray:
    """Columns of states, with any further rows, at each of the times after the first. ``brake`` scales rates."""
    from scipy.integrate import solve_ivp

    if times[0] == times[-1]:
        return rows[None]
    drift, knots = terms_of(problem.equation).drift, time_knots(problem)

    def rates(t: float, flat: np.ndarray) -> np.ndarray:
        x, others = flat.reshape(rows.shape)[: len(drift)], flat.reshape(rows.shape)[len(drift) :]
        result = np.empty(rows.shape)
        for k, rate in enumerate(
            [*(evaluate(problem, f, t, list(x)) for f in drift), *(extra(t, x, others) if extra else ())]
        ):
            result[k] = rate
        if brake and not np.isfinite(np.multiply(result, brake(x), out=result)).all():
            result = np.nan_to_num(result)
        return result.ravel()

    stops = np.union1d(
        times, knots[(knots > min(times)) & (knots < max(times))] if len(knots) > PANELS + 1 else []
    )
    stops, states, state = stops[:: 1 if times[-1] > times[0] else -1], [], rows.ravel()
    sizes = np.where(typical := np.median(np.abs(rows), axis=1), typical, np.abs(rows).max(axis=1))
    floor = np.repeat(1e-3 * rtol * np.where(sizes, sizes, 1), rows.shape[1])
    for k in range(1, len(stops)):
        with np.errstate(all="ignore"):
            solved = solve_ivp(
                rates, stops[k - 1 : k + 1], state, "DOP853", stops[k : k + 1], rtol=rtol, atol=floor
            )
        if not solved.success:
            raise DivergenceError(f"the flow blows up before time {stops[k]:g}; ask for an earlier time")
        state = solved.y[:, -1]
        states += [state.reshape(rows.shape)] * (stops[k] in times)
    return np.array(states)


def _rule(start: Start, panels: int) -> tuple[np.ndarray, np.ndarray]:
    """Columns of points, and their masses."""
    law = start.law
    if isinstance(law, MultivariateNormal):
        points, masses = normal_points(law, 3 * panels)
        return points.T, masses
    if law.shape and not isinstance(law, Product):
        return law.sample(9 * panels**2, np.random.default_rng(0)).T, np.full(
            9 * panels**2, 1 / (9 * panels**2)
        )
    where = np.linspace(0, start.quantiles.shape[1] - 1, 1 + panels * (1 if law.shape else 16))
    knots = []
    for row, (low, median, high) in zip(start.quantiles, start.middle, strict=True):
        unit = high - low or 1  # far tails are divided geometrically
        knots.append(
            median + unit * np.sinh(np.interp(where, np.arange(len(row)), np.arcsinh((row - median) / unit)))
        )
    points, masses = zip(*map(quadrature, start.marginals, knots), strict=True)
    grids = np.meshgrid(*points, indexing="ij")
    return np.array([grid.ravel() for grid in grids]), functools.reduce(np.outer, masses).ravel()


def _tails(problem: Problem, start: Start, span: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """At each time, what the start's tails beyond `_rule` add to the moments."""
    size, medians = len(start.middle), start.middle[:, 1]
    points = np.tile(medians[:, None], 4 * size + 1)
    for k, row in enumerate(start.quantiles):
        points[k, 4 * k : 4 * k + 4] = row[[1, 0, -2, -1]]
    clouds = carry(problem, points, span, rtol=1e-8)
    offsets = (clouds[..., :-1] - clouds[..., -1:]).mT.reshape(len(clouds), 2 * size, 2, size)
    return [carried_remainder(each, LEVELS[[1, 0]]) for each in offsets]


def flowed(problem: Problem, start: Start, times: np.ndarray) -> tuple[list[Distribution], float]:
    """The law at each time, and the error of its moments."""
    span, results = np.append(problem.span[0], times), []
    for panels, rtol in (18, 1e-8), (36, 1e-10):
        points, masses = _rule(start, panels * (1 + start.has_long_tails))
        clouds = carry(problem, points, span, rtol=rtol)
        means = clouds @ masses
        offsets = clouds - means[..., None]
        results.append((means, offsets * masses @ offsets.mT))
    (rough_means, rough_covariances), (means, covariances) = results
    spread = np.sqrt(np.diagonal(covariances, 0, 1, 2)) + 1e-6 * np.abs(means) + 1e-150
    gaps = np.abs(covariances - rough_covariances) / (spread[:, :, None] * spread[:, None, :])
    shifts = np.abs(means - rough_means) / spread
    for k, (first, second) in enumerate(_tails(problem, start, span) if start.has_long_tails else ()):
        means[k] += first
        covariances[k] = without_cross_terms(covariances[k] + second, (covariances[k] + second).diagonal())
    error = max(shifts[np.isfinite(means)].max(initial=1e-7), gaps[np.isfinite(covariances)].max(initial=0))
    visited = np.hstack(
        [points, *carry(problem, points[:, ::7], np.linspace(*problem.span, 17), rtol=1e-4), *clouds]
    )
    box = np.array([visited.min(axis=1), visited.max(axis=1)])
    parts = zip(times, means, covariances, strict=True)
    return [Flow(problem, start, t, mean, covariance, box) for t, mean, covariance in parts], float(error)


@dataclass(frozen=True, eq=False)
class Flow(Distribution):
    """The start's law, carried to time ``t``. ``box`` bounds the states on the way."""

    problem: Problem
    start: Start
    t: float
    centre: np.ndarray
    covariance: np.ndarray
    box: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.start.law.shape

    def _forwards(self, x: np.ndarray) -> np.ndarray:
        return carry(self.problem, x.reshape(-1, len(self.centre)).T, [self.problem.span[0], self.t])[
            0
        ].T.reshape(x.shape)

    def _origins(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each state came from, and the logarithm of how much its neighbourhood has shrunk since."""
        equation, centre = self.problem.equation, self.box.mean(axis=0)[:, None]
        reach = 4 * np.ptp(self.box, axis=0)[:, None] + 1e-300
        divergence = ops.total(row[k] for k, row in enumerate(equation.jacobian(TIME, equation.x)))
        columns = np.clip(x.reshape(-1, len(centre)).T, centre - reach, centre + reach)
        *states, shrinking = carry(
            self.problem,
            np.vstack([columns, 0 * columns[0]]),
            [self.t, self.problem.span[0]],
            lambda t, state, _: [evaluate(self.problem, divergence, t, list(state))],
            # Backwards, a state that no mass reaches may run off to infinity.
            lambda state: np.exp(-np.square((u := ((state - centre) / reach) ** 2) * u * u).sum(axis=0)),
        )[0]
        return np.array(states).T.reshape(x.shape), shrinking.reshape(x.shape[: x.ndim - len(self.shape)])

    def logpdf(self, x: np.ndarray) -> np.ndarray:
        origins, shrinking = self._origins(x)
        return self.start.law.logpdf(origins) + shrinking

    @functools.cached_property
    def _spread(self) -> np.ndarray:
        """Each component's, for a law that may have no variance."""
        draws = self.sample(64, np.random.default_rng(0)).reshape(64, -1)
        return np.ptp(np.quantile(draws, [0.25, 0.75], axis=0), axis=0)

    def score(self, x: np.ndarray) -> np.ndarray:
        steps = 1e-4 * self._spread
        shifts = np.diag(steps).reshape(len(steps), *[1] * (x.ndim - len(self.shape)), *self.shape)
        ahead, behind = self.logpdf(x + np.array([shifts, -shifts]))
        with np.errstate(invalid="ignore"):
            return (np.moveaxis(ahead - behind, 0, -1) / (2 * steps)).reshape(x.shape)

    @functools.cached_property
    def _draws(self) -> Empirical:
        return Empirical(self.sample(_DRAWS, np.random.default_rng(0)))

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self._draws.cdf(x) if self.shape else self.start.law.cdf(self._origins(x)[0])

    def quantile(self, q: np.ndarray) -> np.ndarray:
        return self._forwards(self.start.law.quantile(np.clip(q, 1e-15, 1 - 1e-15)))

    def mean(self) -> Any:
        return self.centre if self.shape else self.centre[0]

    def cov(self) -> Any:
        return self.covariance if self.shape else self.covariance[0, 0]

    def marginal(self, component: int) -> Distribution:
        return self._draws.marginal(component) if self.shape else self

    def sample(self, count: int, generator: np.random.Generator) -> np.ndarray:
        return self._forwards(self.start.law.sample(count, generator))


SAMPLING_ERROR = 1.36 / math.sqrt(_DRAWS)
