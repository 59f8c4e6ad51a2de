"""The law of an SDE at given times: in closed form, by the Fokker-Planck equation, or from simulation."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from itolab.core.checks import one_of, real_array
from itolab.core.density import Density
from itolab.core.errors import DivergenceError
from itolab.core.laws import Distribution, normal_law
from itolab.core.paths import Paths
from itolab.kolmogorov.axes import UnsupportedError
from itolab.kolmogorov.closed import SERVED, closed_laws
from itolab.kolmogorov.ends import ABSORB, EXIT
from itolab.kolmogorov.families import Product
from itolab.kolmogorov.sampled import Empirical
from itolab.kolmogorov.starts import Start, bind_start
from itolab.sde.model import SDE
from itolab.sde.parameters import PerPath
from itolab.sde.problem import Problem
from itolab.sde.recipe import check_horizon
from itolab.sde.simulation import simulate_sde
from itolab.sde.start import pieces

_METHODS = ("exact", "pde", "simulation")
_BAND = 1.36  # Kolmogorov and Smirnov's, at 95%
_MOST_DRAWS = 2**26


class Found(NamedTuple):
    """What a method gives for the rising times after the start."""

    method: str
    detail: str
    laws: list[Distribution]
    error: float = 0.0
    absorbed: Any = 0.0
    escaped: Any = 0.0


@dataclasses.dataclass(frozen=True)
class Question:
    """All that `itolab.density` was asked, but for the times."""

    model: SDE
    x0: Any
    t0: float
    method: str | None
    tol: float | None
    seed: int

    def paths(self, t: np.ndarray, count: int) -> Paths:
        """To draw. One that explodes ends there."""
        try:
            return self._sample_paths(t, count)
        except DivergenceError:
            return self._sample_paths(t, count, dt=np.ptp(t) / 2**14, method="euler", check=False)

    def _sample_paths(self, t: np.ndarray, count: int, **options: Any) -> Paths:
        x0 = self.model.x0 if self.x0 is None else self.x0
        if any(isinstance(piece, PerPath) for piece in pieces(x0)):
            x0 = Density(None, [bind_start(self.model, x0, (self.t0, t[-1]), "density")[1].law])
        return simulate_sde(self.model, t, seed=self.seed, x0=x0, paths=count, **options)

    def bound(self, span: tuple[float, float]) -> tuple[Problem, Start]:
        check_horizon(self.model, span)
        return bind_start(self.model, self.x0, span, "density")

    def density(self, t: ArrayLike) -> Density:
        asked = real_array(t, "t")
        if asked.ndim > 1:
            raise ValueError(f"t must be a time or a list of times, got shape {asked.shape}")
        times, rows = np.unique(asked, return_inverse=True) if asked.ndim else (asked[None], np.zeros(1, int))
        if times[0] < self.t0:
            raise ValueError(f"t must not come before the start, t0 = {self.t0:g}, but it holds {times[0]:g}")
        later = times[times > self.t0]
        span = self.t0, float(later[-1]) if len(later) else self.t0 + max(1, abs(self.t0)) * 1e-6
        problem, start = self.bound(span)
        found = self._find(problem, start, later) if len(later) else Found("exact", "the start", [])
        laws = [law if problem.is_scalar or law.shape else Product([law]) for law in (start.law, *found.laws)]
        skipped = int(len(later) == len(times))

        def in_order(masses: Any) -> Any:
            values = np.append(0.0, masses + 0 * later)[rows + skipped]
            return values if asked.ndim else float(values[0])

        return Density(
            asked.copy() if asked.ndim else float(asked),
            [laws[row + skipped] for row in rows],
            problem.states,
            found.method,
            found.error,
            self.model.describe(),
            dict(self.model.params),
            found.detail,
            in_order(found.absorbed),
            in_order(found.escaped),
            origin=self,
        )

    def _find(self, problem: Problem, start: Start, times: np.ndarray) -> Found:
        if self.method in (None, "exact") and (closed := closed_laws(problem, start, times)):
            return Found("exact", *closed, 0.0 if problem.structure.time_homogeneous else 1e-8)
        if self.method == "exact":
            raise ValueError(f"method='exact' serves only {SERVED}; leave method out")
        reason = ""
        if self.method != "simulation":
            try:
                return _by_equation(problem, start, times, self.tol)
            except UnsupportedError as error:
                if self.method == "pde":
                    raise ValueError(
                        f"method='pde' cannot serve this model: {error}; leave method out"
                    ) from None
                reason = f", as {error}"
        return self._simulated(problem, times, reason)

    def _simulated(self, problem: Problem, times: np.ndarray, reason: str) -> Found:
        affordable = max(_MOST_DRAWS // (len(times) * problem.equation.size) // 4, 1000)
        count = min(100_000, affordable) if self.tol is None else math.ceil((_BAND / self.tol) ** 2)
        paths = self._sample_paths(np.append(self.t0, times), count)
        laws: list[Distribution] = [Empirical(paths.x[:, k]) for k in range(1, len(times) + 1)]
        absorbed = np.zeros(len(times))
        for wall in (wall for wall in problem.equation.walls if wall.action == "absorb"):
            events = paths.events
            met = np.sort(events.times[(events.component == wall.component) & (events.side == wall.side)])
            absorbed += np.searchsorted(met, times, side="right") / count
        detail = f"marginals from {count:,} paths{reason}"
        return Found("simulation", detail, laws, _BAND / math.sqrt(count) + (paths.bias or 0), absorbed)


def _by_equation(problem: Problem, start: Start, times: np.ndarray, tol: float | None) -> Found:
    is_flow = problem.structure.deterministic and not problem.equation.stated.jumps
    if problem.equation.size > 2 and not (is_flow and start.is_point):
        raise UnsupportedError(
            f"the Kolmogorov solvers take two dimensions, and this has {problem.equation.size}"
        )
    if not is_flow:
        from itolab.kolmogorov.fokker_planck import field_of, solve_forward

        field = field_of(problem, start)
        ends = zip(field.axes[0].levels, field.axes[0].kinds, strict=True)
        is_stuck = any(problem.start[0, 0] == level and kind in (ABSORB, EXIT) for level, kind in ends)
        if is_stuck and start.is_point and len(field.axes) == 1:
            return Found("exact", "a start that it cannot leave", [start.law] * len(times), absorbed=1.0)
        solved, detail = solve_forward(field, start, times, tol)
        return Found("pde", detail, list(solved.laws), solved.error, solved.absorbed, solved.escaped)
    from itolab.kolmogorov.flow import SAMPLING_ERROR, carry, flowed

    if problem.equation.walls:
        raise UnsupportedError("the continuity equation is solved only with no boundary")
    if start.is_point:
        states = carry(problem, problem.start.T, np.append(problem.span[0], times))[..., 0]
        laws = [normal_law(x[0], 0) if problem.is_scalar else normal_law(x, np.diag(0 * x)) for x in states]
        return Found("pde", "a point that follows the flow", laws, 1e-8)
    detail = "the continuity equation, along its characteristics"
    if start.law.shape:
        detail += f"; marginals and cdf from draws, to {SAMPLING_ERROR:.0e}"
    return Found("pde", detail, *flowed(problem, start, times))


def density_of_sde(
    model: SDE,
    t: ArrayLike,
    *,
    seed: int,
    x0: Any = None,
    t0: float = 0.0,
    method: str | None = None,
    tol: float | None = None,
) -> Density:
    return Question(model, x0, t0, method and one_of(method, "method", _METHODS), tol, seed).density(t)
