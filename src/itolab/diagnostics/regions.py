"""Where a scheme is stable, found by applying its own step to ``dX = λ X dt + μ X dW``."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.typing import ArrayLike

from itolab.core.blockwise import in_blocks
from itolab.core.checks import real_array, real_number
from itolab.core.summary import Summarised
from itolab.diagnostics.methods import Method
from itolab.expr.evaluate import Evaluator
from itolab.expr.nodes import ONE, ZERO, symbol
from itolab.expr.tensor import Tensor
from itolab.sde import stability
from itolab.sde.binding import bind
from itolab.sde.increments import Increments
from itolab.sde.model import SDE
from itolab.sde.problem import Problem
from itolab.sde.schemes.choice import SCHEMES
from itolab.sde.schemes.implicit import THETA
from itolab.sde.schemes.scheme import Scheme

# Exact while a step is a polynomial of degree at most 7 in dW, and 2 in H.
_INCREMENT_NODES, _AREA_NODES = 8, 3
_SMALL = 2.0**-60


@functools.cache
def _test_problem(text: str) -> Problem:
    return bind(SDE.parse(text, rate=-2.0, noise=2.0), 1.0, None, (0.0, 1.0), key=0)


_NOISY, _CERTAIN = "dX = rate*X*dt + noise*X*dW", "dX = rate*noise*X*dt"


@functools.cache
def _test_step(scheme: Scheme) -> Evaluator:
    """What one step of length 1 multiplies a small state by."""
    equation = _test_problem(_NOISY).equation
    w = Increments(ONE, Tensor.of([symbol("dW")]), Tensor.of([symbol("H")]))
    y = scheme.step(equation, ZERO, equation.x, ONE, w) * (1 / _SMALL)
    return Evaluator(y.substituted(equation.x.matching(Tensor.of([_SMALL]))).parts())


def _mean_square(scheme: Scheme, theta: float, drift: np.ndarray, noise: np.ndarray) -> np.ndarray:
    inputs = _test_problem(_NOISY).values | {"rate": drift, "noise": np.sqrt(noise), THETA.attr: theta}
    total = np.zeros(len(drift))
    for increment, weight in zip(*hermegauss(_INCREMENT_NODES), strict=True):
        for area, other in zip(*hermegauss(_AREA_NODES), strict=True):
            (y,) = _test_step(scheme)(inputs | {"dW": increment, "H": area / math.sqrt(12)})
            total += weight * other * np.square(y)
    return total / (2 * math.pi)


def _complex_array(value: Any, name: str) -> np.ndarray:
    if np.iscomplexobj(value):
        return real_array(np.real(value), name) + 1j * real_array(np.imag(value), name)
    return real_array(value, name)


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Summarised):
    """A scheme's stability on the test equation ``dX = λ X dt + μ X dW``, with steps ``h``.

    Attributes
    ----------
    method : the scheme.
    theta : the weight of the step's end, if it is implicit.
    takes_noise : whether it can solve the test equation with μ ≠ 0. If not, it has only the deterministic region.
    """

    method: str
    theta: float
    takes_noise: bool
    scheme: Scheme = field(repr=False)

    def factor(self, lambda_h: ArrayLike, mu2_h: ArrayLike = 0.0) -> Any:
        """What one step multiplies ``E|X|²`` by. The step is stable where this is below 1.

        The arguments, ``λh`` and ``μ²h``, broadcast. ``λh`` may be complex if there is no noise.
        """
        drift, noise = np.broadcast_arrays(_complex_array(lambda_h, "λh"), real_array(mu2_h, "μ²h"))
        if noise.min() < 0:
            raise ValueError(f"μ²h must not be negative, got {noise.min():g}")
        if noise.any() and not self.takes_noise:
            raise ValueError(
                f"method {self.method!r} serves only {self.scheme.serves}, so it has no mean-square region "
                "for dX = λX dt + μX dW; leave the noise out for its deterministic one"
            )
        if noise.any() and drift.imag.any():
            raise ValueError(
                "λ may be complex only if there is no noise; give a real λ, or leave the noise out"
            )
        with np.errstate(all="ignore"):
            if noise.any():
                values = in_blocks(
                    functools.partial(_mean_square, self.scheme, self.theta), drift.real, noise
                )
            else:
                values = np.square(stability.amplification(self.scheme, drift.ravel(), self.theta))
        # At a pole, an implicit step has no solution.
        return np.where(np.isnan(values), np.inf, values).reshape(drift.shape)[()]

    def largest_step(self, lam: complex, mu: float = 0.0) -> float:
        """The step below which all steps are stable; infinite if every step is."""
        rate, variance = _complex_array(lam, "lam"), real_number(mu, "mu") ** 2
        if rate.ndim:
            raise ValueError(f"lam must be one number, got shape {rate.shape}")
        if 2 * rate.real + variance >= 0:
            raise ValueError(
                f"the equation itself does not decay in mean square: 2 Re(lam) + mu² is {2 * rate.real + variance:g}, "
                "and it must be negative"
            )
        steps = np.append(0, np.geomspace(1e-6, 1e8, 1400)) / (abs(rate) + variance)
        for _ in range(6):
            is_unstable = self.factor(rate * steps[1:], variance * steps[1:]) > 1 + 1e-12
            if not is_unstable.any():
                return math.inf
            first = int(is_unstable.argmax())
            steps = np.linspace(steps[first], steps[first + 1], 65)
        return float(steps[0])

    def plot(self, kind: str | None = None, *, limits: ArrayLike | None = None, ax: Any = None) -> Any:
        """Draw the stable region over the equation's own, and return the Axes.

        Parameters
        ----------
        kind : "mean-square" for the plane of λh and μ²h, or "deterministic" for the complex plane of λh.
            The default is the first, if the scheme takes noise.
        limits : ``(left, right, bottom, top)`` of the view.
        ax : the Axes to draw on.
        """
        return plot_stability([self], kind, limits=limits, ax=ax)

    def _headline(self) -> str:
        return f"{self.method} on dX = λX dt{' + μX dW' * self.takes_noise}, for λ < 0"

    def _facts(self) -> dict[str, list[str]]:
        facts = {}
        for ratio in [0.0, 1.0, 1.9] if self.takes_noise else [0.0]:
            step = self.largest_step(-1.0, math.sqrt(ratio))
            limit = "at any step" if step == math.inf else f"while |λ|h < {step:.4g}"
            facts[f"μ² = {ratio:g}|λ|" if ratio else "no noise"] = [f"stable {limit}"]
        return facts


def stability_of(method: Method) -> Stability:
    for text in _NOISY, _CERTAIN:
        for scheme in SCHEMES:
            if scheme.name == method.name and scheme.applies(_test_problem(text)):
                return Stability(method.label, method.theta, text is _NOISY, scheme)
    raise ValueError(
        f"method={method.name!r} cannot solve the test equation dX = λX dt + μX dW, so it has no stability region"
    )


def plot_stability(
    results: Sequence[Stability], kind: str | None = None, *, limits: Any = None, ax: Any = None
) -> Any:
    from itolab.plot.stability import draw_stability

    return draw_stability(results, kind, limits, ax)
