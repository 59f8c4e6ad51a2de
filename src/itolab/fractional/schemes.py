"""Steps for an equation that is read path by path, and which of them converge for a Hurst exponent."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from itolab.core.checks import one_of
from itolab.expr.nodes import Node
from itolab.expr.tensor import Tensor
from itolab.sde.equation import Equation
from itolab.sde.increments import Increments
from itolab.sde.problem import Problem
from itolab.sde.schemes.exact import CONSTANT, GEOMETRIC
from itolab.sde.schemes.implicit import IMPLICIT
from itolab.sde.schemes.low_order import HEUN
from itolab.sde.schemes.scheme import Scheme


def euler(equation: Equation, t: Node, x: Tensor, h: Node, w: Increments) -> Tensor:
    return x + equation.noise(t, x, w.dW) + equation.stratonovich_drift(t, x) * h


def splitting(equation: Equation, t: Node, x: Tensor, h: Node, w: Increments) -> Tensor:
    """Half of the drift, the noise's own flow to fourth order, and the other half.

    The drift never sees a point between two of the noise's, which a straight line would make too smooth.
    """

    def drifted(time: Node, y: Tensor) -> Tensor:
        middle = y + equation.stratonovich_drift(time, y) * (0.25 * h)
        return (y + equation.stratonovich_drift(time + 0.25 * h, middle) * (0.5 * h)).stored()

    now, y = t + 0.5 * h, drifted(t, x)
    moves = [equation.noise(now, y, w.dW).stored()]
    if equation.structure.additive:
        return drifted(now, y + moves[0])
    for share in 0.5, 0.5, 1.0:
        moves.append(equation.noise(now, y + moves[-1] * share, w.dW).stored())
    return drifted(now, (y + (moves[0] + moves[3] + (moves[1] + moves[2]) * 2) * (1 / 6)).stored())


EULER = Scheme("euler", "fractional noise", {}, 1, euler)
SPLITTING = Scheme("splitting", "fractional noise", {}, 1, splitting)


class Step(NamedTuple):
    dt: float
    bias: float


class Method(NamedTuple):
    """``order`` is the strong one, which also bounds the bias.

    ``own_pilot`` chooses the step, where two grids differ too much path by path for the usual one.
    """

    scheme: Scheme
    order: float
    own_pilot: Callable[[Problem, Any, Any], Step] | None = None


def methods_for(problem: Problem, hurst: float) -> list[Method]:
    """In order of preference. An order that is not positive means that the scheme diverges."""
    best, structure = min(hurst + 0.5, 1), problem.structure
    exact = [
        Method(s, math.inf)
        for s in (CONSTANT, GEOMETRIC)
        if structure.time_homogeneous and s.applies(problem)
    ]
    if structure.additive:
        return [*exact, *(Method(scheme, best) for scheme in (SPLITTING, HEUN, EULER, IMPLICIT))]
    # Noises that do not commute would need their Lévy areas to do better.
    best = best if problem.is_commutative else min(best, 2 * hurst - 0.5)
    return [
        *exact,
        Method(SPLITTING, min(best, 6 * hurst - 1) if hurst >= 0.25 else 0),
        Method(HEUN, min(best, 4 * hurst - 1 if problem.is_commutative else 3 * hurst - 1)),
        Method(EULER, min(best, 2 * hurst - 1)),
    ]


def choose_method(problem: Problem, hurst: float, method: str | None) -> Method:
    usable = {m.scheme.name: m for m in reversed(methods_for(problem, hurst)) if m.order > 0}
    if not usable:
        raise ValueError(
            f"hurst={hurst:g} is too rough for noise that depends on the state: no scheme here converges unless "
            f"it is {'at least' if problem.is_commutative else 'above'} 0.25. "
            "Change variables so that the noise is additive"
        )
    if method is None:
        return next(m for m in methods_for(problem, hurst) if m.order > 0)
    if method not in usable:
        one_of(method, "method, with fractional noise,", ("exact", "splitting", "heun", "euler", "implicit"))
        cause = "diverges" if method in ("euler", "heun", "splitting") else "does not apply"
        raise ValueError(
            f"method={method!r} {cause} for this model, with {problem.noise_kind} noise and hurst={hurst:g}; "
            f"it can use {', '.join(map(repr, reversed(usable)))}, or leave method out"
        )
    return usable[method]
