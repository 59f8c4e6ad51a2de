"""The rough Bergomi model: its step, and the choice of that step's length."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.checks import one_of
from itolab.core.process import Process
from itolab.expr import ops
from itolab.expr.nodes import Node
from itolab.expr.tensor import Tensor
from itolab.fractional.driven import Driven
from itolab.fractional.schemes import Method, Step
from itolab.fractional.volterra import Volterra
from itolab.sde.coefficients import TIME
from itolab.sde.equation import Equation
from itolab.sde.increments import Increments
from itolab.sde.model import SDE, checked_hurst
from itolab.sde.parameters import PerPath, Range
from itolab.sde.pilot import TOLERANCE
from itolab.sde.problem import Problem
from itolab.sde.schemes.scheme import Scheme
from itolab.sde.start import is_law

# Only `_step` reads these. The variance's row holds what it needs: V is its "drift" times exp(eta Y).
_COEFFICIENTS = """dS = r*S*dt + sqrt(V)*S*(sqrt(1 - rho^2)*dW1 + rho*dW2)
                   dV = xi*exp(-eta^2/2*abs(t)^(2*hurst))*dt + eta*dW3"""
_FEWEST_STEPS, _MOST_SUMMED, _MOST_STEPS = 128, 512, 2**13
_RANGES = {
    "hurst": Range(0, 1, is_open=True),
    "eta": Range(0),
    "rho": Range(-1, 1),
    "xi": Range(0, is_open=True),
}


def _step(equation: Equation, t: Node, x: Tensor, h: Node, w: Increments) -> Tensor:
    ones = Tensor.full((2,), 1.0)
    before, middle, after = (equation.drift(time, ones) for time in (t, t + 0.5 * h, t + h))
    shocks, variance = equation.noise(t, ones, w.dW), x.at(1)
    price = x.at(0) * ops.exp((middle.at(0) - 0.5 * variance) * h + ops.sqrt(variance) * shocks.at(0))
    return Tensor.of([price, variance * (after.at(1) / before.at(1)) * ops.exp(shocks.at(1))])


HYBRID = Scheme("hybrid", "the rough Bergomi model", {}, 1, _step)


@dataclass(frozen=True, eq=False, repr=False)
class RoughBergomiModel(Process):
    """What `itolab.models.RoughBergomi` returns."""

    kind = "fractional"
    states = ("S", "V")

    coefficients: SDE
    x0: Any = None

    @staticmethod
    def of(params: Mapping[str, Any], x0: Any) -> RoughBergomiModel:
        if "hurst" in params:
            checked_hurst(params["hurst"])
        return RoughBergomiModel(SDE.parse(_COEFFICIENTS).replace(params=params, ranges=_RANGES), x0)

    @property
    def params(self) -> Mapping[str, Any]:
        return self.coefficients.params

    def with_params(self, params: Mapping[str, Any] | None = None, /, **values: Any) -> RoughBergomiModel:
        """The same model with some parameters set anew."""
        return self.of(self.coefficients.with_params(params, **values).params, self.x0)

    def describe(self) -> str:
        return (
            "rough Bergomi\ndS = r*S*dt + sqrt(V)*S*dW\nV = xi*exp(eta*Y - eta^2*t^(2*hurst)/2)\n"
            "Y = sqrt(2*hurst) ∫ (t - s)^(hurst - 1/2) dB, with dW*dB = rho*dt"
        )

    def __repr__(self) -> str:
        return "\n  ".join(
            [*self.describe().splitlines(), ", ".join(f"{k}={v!r}" for k, v in self.params.items())]
        )

    def driven(self, x0: Any, t0: float) -> Driven:
        x0 = self.x0 if x0 is None else x0
        x0 = x0["S"] if isinstance(x0, Mapping) and set(x0) == {"S"} else x0
        if x0 is None or not (
            is_law(x0) or isinstance(x0, PerPath) or np.isscalar(x0) or getattr(x0, "ndim", 1) == 0
        ):
            raise ValueError(
                f"x0 must be the first price alone, such as x0=100, since the variance starts at xi; got {x0!r}"
            )
        if t0 != 0:
            raise ValueError(f"the rough Bergomi model starts at time 0, not {t0:g}")
        if missing := [name for name in _RANGES if name not in self.params]:
            raise ValueError(
                f"there is no value for {', '.join(missing)}; give one to the model, or in params"
            )
        hurst, xi = self.params["hurst"], self.params["xi"]

        def method(_: object, name: str | None) -> Method:
            one_of(name or "hybrid", "method, for the rough Bergomi model,", ("hybrid",))
            return Method(HYBRID, min(hurst + 0.5, 1), _choose_step)

        return Driven(self.coefficients, [x0, xi(0.0) if callable(xi) else xi], Volterra(hurst), method)


def _choose_step(problem: Problem, method: Method, driver: Volterra) -> Step:
    """The mean of S and the law of V are exact, so the step is chosen by the variance of log S."""
    few = problem.with_paths(
        np.unique(np.linspace(0, problem.paths - 1, 8 if problem.per_path else 1).astype(int))
    )
    fall, steps, bias = 2**method.order, _FEWEST_STEPS // 2, math.inf

    @functools.cache
    def variances(count: int) -> np.ndarray:
        t = np.linspace(0, problem.span[1], count + 1)
        return np.array([log_price_variances(few, row, driver, t) for row in range(few.paths)])

    while bias > TOLERANCE and steps < _MOST_STEPS:
        steps, bias = 2 * steps, bias / fall
        if steps <= _MOST_SUMMED:
            with np.errstate(all="ignore"):
                coarse, middle, fine = (variances(steps // k) for k in (4, 2, 1))
                # The earlier difference guards against a later one that is small by chance.
                gaps = np.maximum(np.abs(fine - middle), np.abs(middle - coarse) / (2 * fall)) / fine[:, -1:]
            bias = float(np.nan_to_num(gaps.max(), nan=math.inf)) / (fall - 1)
    return Step(problem.span[1] / steps, bias)


def log_price_variances(problem: Problem, row: int, driver: Volterra, t: np.ndarray) -> np.ndarray:
    """The scheme's own, at the end of each eighth of its steps. They are sums of lognormal moments."""
    equation, ones, starts, gaps = problem.equation, np.ones((1, 2)), t[:-1], np.diff(t)
    columns = [equation.column(TIME, equation.x, 1).at(0), equation.column(TIME, equation.x, 2).at(1)]
    rho, eta = problem.evaluate(columns, 0.0, ones, row)[0]
    medians = problem.evaluate([equation.drift(TIME, equation.x).at(1)], starts, ones, row)[:, 0]
    loadings, own = eta * driver.weights(starts, t), eta**2 * starts ** (2 * driver.hurst)
    shared, areas = loadings @ loadings.T, medians * np.exp(own / 2) * gaps
    np.fill_diagonal(shared, own)
    # Of each step's integrated variance: with that of another step, and with an earlier step's shock to the price.
    spread = np.tril(areas[:, None] * areas * np.expm1(shared))
    leverage = rho * areas[:, None] * np.sqrt(areas) * np.exp(shared / 2 - own / 8) * loadings
    added = areas + spread.sum(axis=1) / 2 - spread.diagonal() / 4 - leverage.sum(axis=1)
    return np.cumsum(added).reshape(8, -1)[:, -1]
