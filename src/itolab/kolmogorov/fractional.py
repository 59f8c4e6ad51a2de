"""The law of an equation with fractional noise: in closed form if it is linear, else from simulation."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import hyp1f1

from itolab.core.checks import one_of
from itolab.core.density import Density
from itolab.core.laws import Distribution, Normal
from itolab.core.paths import Paths
from itolab.fractional.driven import driven
from itolab.fractional.simulation import simulate_fractional
from itolab.kolmogorov.closed import normal_transition
from itolab.kolmogorov.families import Exponentiated
from itolab.kolmogorov.forward import Found, Question
from itolab.kolmogorov.starts import Start, bind_anywhere, bind_start
from itolab.sde.linear import rates_at
from itolab.sde.model import SDE
from itolab.sde.problem import Problem
from itolab.sde.schemes.exact import is_geometric, is_linear


def _is_simple(problem: Problem) -> bool:
    return (
        problem.is_scalar
        and problem.structure.time_homogeneous
        and (is_linear(problem) or is_geometric(problem))
    )


def _rates(problem: Problem) -> tuple[float, float, float]:
    """The drift's slope and offset, and the noise's square; for a geometric model, those of its logarithm."""
    rates = rates_at(problem, np.array(problem.span[:1]))
    return rates.growth.item(), rates.shift.item(), rates.covariance.item()


@dataclasses.dataclass(frozen=True)
class _Question(Question):
    def _sample_paths(self, t: np.ndarray, count: int, **options: Any) -> Paths:
        return simulate_fractional(self.model, t, seed=self.seed, x0=self.x0, paths=count, **options)

    def bound(self, span: tuple[float, float]) -> tuple[Problem, Start]:
        equations, x0, *_ = driven(self.model, self.x0, self.t0)
        return bind_start(equations, x0, span, "density")

    def _find(self, problem: Problem, start: Start, times: np.ndarray) -> Found:
        if (
            self.method != "simulation"
            and _is_simple(problem)
            and start.is_point
            and (is_linear(problem) or problem.start.all())
        ):
            return self._closed(problem, times)
        if self.method == "exact":
            raise ValueError(
                "with fractional noise, method='exact' serves only a linear or geometric equation in one dimension, "
                "with constant coefficients and from a point; leave method out"
            )
        return self._simulated(problem, times, "")

    def _closed(self, problem: Problem, times: np.ndarray) -> Found:
        x0, is_normal, (slope, _, square) = problem.start[0], is_linear(problem), _rates(problem)
        means = normal_transition(problem, times, x0 * is_normal, np.zeros((1, 1)))[0][:, 0]
        # The variance is square·H ∫ z^(2H-1) (exp(slope z) + exp(slope (2t - z))) dz, from 0 to t.
        power, lengths = 2 * (self.model.hurst or 0), times - self.t0
        z = slope * lengths
        variances = (
            square / 2 * lengths**power * (hyp1f1(power, power + 1, z) + np.exp(z) * hyp1f1(1, power + 1, z))
        )
        laws: list[Distribution] = list(map(Normal, means, variances))
        if is_normal:
            return Found("exact", "normal", laws)
        return Found("exact", "lognormal", [Exponentiated(x0.item(), law) for law in laws])


def density_of_fractional(
    model: Any,
    t: ArrayLike,
    *,
    seed: int,
    x0: Any = None,
    t0: float = 0.0,
    method: str | None = None,
    tol: float | None = None,
) -> Density:
    method = method and one_of(method, "method, with fractional noise,", ("exact", "simulation"))
    return _Question(model, x0, t0, method, tol, seed).density(t)


def stationary_of_fractional(model: Any, *, x0: Any = None) -> Density:
    if not isinstance(model, SDE):
        raise ValueError(
            "the rough Bergomi model has no stationary law: the variance of log V grows without bound, and S wanders "
            "too; use il.density at a given time"
        )
    problem = bind_anywhere(*driven(model, x0, 0.0)[:2], (0.0, 1.0), "stationary")[0]
    slope, offset, square = _rates(problem) if _is_simple(problem) else (0, 0, 0)
    if slope >= 0:
        raise ValueError(
            "with fractional noise, a stationary law is known only for the Ornstein-Uhlenbeck equation; "
            "use il.density at a late time"
        )
    power = 2 * (model.hurst or 0)
    law = Normal(-offset / slope, square * math.gamma(power + 1) / (2 * (-slope) ** power))
    return Density(None, [law], problem.states, "exact", 0.0, model.describe(), dict(model.params), "normal")
