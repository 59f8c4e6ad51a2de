"""The first time at which an SDE meets a barrier."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from itolab.core.checks import one_of, positive_integer, real_array
from itolab.core.summary import Summarised, model_facts
from itolab.kolmogorov.axes import UnsupportedError
from itolab.kolmogorov.barriers import SIDES, check_continuous, entries, fenced_field, read_barriers
from itolab.kolmogorov.evaluation import switches
from itolab.kolmogorov.exit_times import ExitSolver
from itolab.kolmogorov.planning import knots_of
from itolab.kolmogorov.starts import bind_start
from itolab.montecarlo.payoff import Question
from itolab.montecarlo.sde_source import split_params
from itolab.sde.model import SDE
from itolab.sde.parameters import Wanted, wanted_by
from itolab.sde.recipe import Recipe

_TOLERANCES = {1: 1e-5, 2: 1e-3}


@dataclass(frozen=True, eq=False, repr=False)
class FirstPassage(Summarised):
    """The law of the time at which a barrier is first met. Each quantity is solved for when it is first asked.

    ``side`` is ``"lower"`` or ``"upper"``. With it, `pdf` and `cdf` count the exits there alone, so they add up
    to `p_lower` or `p_upper`; the moments, quantiles and draws are conditional on an exit there.
    """

    _solver: ExitSolver
    model: str
    params: Mapping[str, Any]

    def _sides(self, side: str | None) -> list[int]:
        if side is None:
            return [0, 1]
        if one_of(side, "side", SIDES) not in self.sides:
            raise ValueError(f"there is no {side} barrier")
        return [SIDES.index(side)]

    @property
    def sides(self) -> tuple[str, ...]:
        """Those that have a barrier."""
        return tuple(SIDES[side] for side in sorted({side for _, side in self._solver.barriers.levels}))

    @property
    def p_lower(self) -> float:
        return float(self._solver.moments.values[0, 0])

    @property
    def p_upper(self) -> float:
        return float(self._solver.moments.values[0, 1])

    @property
    def p_never(self) -> float:
        """The chance of meeting no barrier. Unless it is 0, the mean with no ``side`` is infinite."""
        return self._solver.moments.never

    @property
    def error(self) -> float:
        """An estimate of the error of the probabilities, and of the relative error of the moments."""
        return self._solver.moments.error

    @property
    def method(self) -> str:
        return "quadrature" if self._solver.exact else "pde"

    def _moment(self, power: int, side: str | None) -> float:
        values = self._solver.moments.values[:, self._sides(side)].sum(axis=1)
        if side is None and self.p_never:
            return math.inf
        return float(values[power] / values[0]) if values[0] else math.nan

    def mean(self, side: str | None = None) -> float:
        return self._moment(1, side)

    def var(self, side: str | None = None) -> float:
        second = self._moment(2, side)
        return second if math.isinf(second) else max(second - self.mean(side) ** 2, 0.0)

    def std(self, side: str | None = None) -> float:
        return math.sqrt(self.var(side))

    def _at(self, t: ArrayLike, side: str | None, row: int) -> Any:
        times, sides = real_array(t, "t", allow_infinite=True), self._sides(side)
        latest = times[times < math.inf].max(initial=0)
        values = self._solver.record(latest).at(times, row) if latest else np.zeros((*times.shape, 2))
        if np.isposinf(times).any():
            values[times == math.inf] = 0 if row else self._solver.moments.values[0]
        return np.minimum(values[..., sides].sum(axis=-1), math.inf if row else 1)[()]

    def pdf(self, t: ArrayLike, side: str | None = None) -> Any:
        return self._at(t, side, 1)

    def cdf(self, t: ArrayLike, side: str | None = None) -> Any:
        return self._at(t, side, 0)

    def sf(self, t: ArrayLike) -> Any:
        """The chance of having met no barrier yet."""
        return 1 - self.cdf(t)

    def quantile(self, q: ArrayLike, side: str | None = None) -> Any:
        """Infinite where the level is never reached."""
        levels, solver, sides = real_array(q, "q"), self._solver, self._sides(side)
        if levels.min() < 0 or levels.max() > 1:
            raise ValueError(f"q must lie between 0 and 1, got {q!r}")
        chances = levels * (1 if side is None else solver.moments.values[0, sides[0]])
        wanted = chances[levels < 1].max(initial=0)
        record = solver.record(64 * solver.first)
        for _ in range(16):
            if not record.is_final and record.values[-1, 0, sides].sum() < wanted:
                record = solver.record(8 * record.times.nodes[-1])
        t = record.times.halved.halved.halved.nodes
        below = np.maximum.accumulate(record.at(t, 0)[:, sides].sum(axis=1))
        is_never = (levels == 1) | (chances > below[-1] + max(record.error, 1e-2 * solver.tol))
        return np.where(is_never, math.inf, np.interp(chances, below, t) * (levels > 0))[()]

    def sample(
        self, count: int = 1, rng: int | np.random.Generator | None = None, side: str | None = None
    ) -> np.ndarray:
        return self.quantile(np.random.default_rng(rng).random(positive_integer(count, "count")), side)

    def plot(self, until: float | None = None, *, ax: Any = None) -> Any:
        """Draw the density of the time at each barrier, and return the Matplotlib Axes."""
        from itolab.plot.kolmogorov import plot_passage

        return plot_passage(self, until, ax)

    def _headline(self) -> str:
        return f"mean {self.mean():.7g}, sd {self.std():.7g}"

    def _facts(self) -> dict[str, list[str]]:
        chances = dict(zip(SIDES, (self.p_lower, self.p_upper), strict=True))
        exits = [
            f"{side}: probability {chances[side]:.7g}, mean time {self.mean(side):.7g}" for side in self.sides
        ]
        return {
            **model_facts(self.model, self.params),
            "barriers": self._solver.barriers.describe(self._solver.problem),
            "exits": [*exits, *[f"never: probability {self.p_never:.7g}"] * bool(self.p_never)],
            "method": [self.method],
            "error": [f"{self.error:.1e}"],
        }


def _wanted(level: Any, label: str) -> Wanted:
    if callable(level):
        return wanted_by(level, label, ("t",))
    return Question(level, {}).names() if isinstance(level, str) else Wanted()


def first_passage_of_sde(
    model: SDE,
    *,
    x0: Any = None,
    lower: Any = None,
    upper: Any = None,
    target: Any = None,
    tol: float | None = None,
    params: Mapping[str, Any] | None = None,
) -> FirstPassage:
    given = {"lower": lower, "upper": upper, "target": target}
    wants = [_wanted(level, label) for label, value in given.items() for level in entries(value)]
    model, extra = split_params(model, params, functools.reduce(Wanted.__or__, wants, Wanted()).accepted)
    problem, start = bind_start(model, x0, (0.0, 1.0), "first_passage")
    try:
        if isinstance(model.drift, Recipe) and model.drift.horizon < math.inf:
            raise UnsupportedError(f"this model is defined only up to T = {model.drift.horizon:g}")
        if problem.equation.size > 2:
            raise UnsupportedError(f"a mesh holds two dimensions, and this model has {problem.equation.size}")
        if problem.structure.deterministic and not problem.equation.stated.jumps:
            raise UnsupportedError("this model has no noise")
        problem, barriers = read_barriers(problem, start, given, {**model.params, **extra})
        solver = ExitSolver(problem, start, barriers, tol or _TOLERANCES[problem.equation.size])
        fenced = fenced_field(problem, start, barriers, solver.first).problem  # refuses bad barriers now
        if switches(barriers.moving):
            check_continuous(fenced, barriers, knots_of(fenced, barriers.moving))
    except UnsupportedError as error:
        raise ValueError(
            f"il.first_passage cannot solve this: {error}; use il.expect with il.HittingTime"
        ) from None
    return FirstPassage(solver, model.describe(), {**model.params, **extra})
