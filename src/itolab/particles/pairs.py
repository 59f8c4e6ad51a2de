"""A pair potential as graphs in the squared distance."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.errors import PerformanceWarning, filtered
from itolab.core.quadrature import unit_rule
from itolab.expr import loops, ops
from itolab.expr.arguments import Arguments
from itolab.expr.derivatives import derivative
from itolab.expr.evaluate import evaluate
from itolab.expr.nodes import FLOAT, INT, UNSIZED, Node, is_constant, symbol
from itolab.expr.tensor import Tensor
from itolab.expr.walk import ordered, rewrite, substitute

SQUARED = symbol("$r2")
_DISTANCE = symbol("$r")
_KNOTS = 8192


@dataclass(frozen=True, eq=False)
class Pair:
    """``energy`` is u(r) and ``push`` is -u'(r)/r, both in `SQUARED` and the symbols that ``values`` holds."""

    energy: Node
    push: Node
    values: Mapping[str, Any]

    def at(self, r: Any) -> tuple[np.ndarray, np.ndarray]:
        """The energy and the repulsive force at these distances, with no cutoff."""
        r = np.asarray(r, dtype=float)
        with np.errstate(all="ignore"):
            values = evaluate([self.energy, self.push], {**self.values, SQUARED.attr: np.square(r.ravel())})
            energy, push = (np.broadcast_to(value, r.size).reshape(r.shape) for value in values)
            return energy, push * r

    def stiffness(self, r: np.ndarray) -> np.ndarray:
        """The larger of the curvatures along and across the pair."""
        near, far = self.at(np.multiply.outer([1 - 1e-4, 1 + 1e-4], r))[1]
        with np.errstate(all="ignore"):
            return np.maximum(np.abs(near - far) / (2e-4 * r), np.abs(near) / r)

    @property
    def is_opaque(self) -> bool:
        return any(node.op == "call" for node in ordered([self.energy]))


def lennard_jones(epsilon: float, sigma: float) -> Pair:
    """Written out, since it needs no square root and only one division."""
    inverse = 1 / SQUARED
    sixth = (inverse * inverse) * (inverse * symbol("sigma6"))
    strength = symbol("strength")
    push = (sixth * (12 * strength) - 6 * strength) * (sixth * inverse)
    return Pair(strength * sixth * (sixth - 1), push, {"strength": 4 * epsilon, "sigma6": sigma**6})


def traced_pair(function: Callable[..., Any], params: Mapping[str, Any], scale: float) -> Pair:
    from itolab.expr.tracing import trace

    arguments = Arguments()
    named = {
        name: Tensor.full((), arguments.number(value, name)) if type(value) in (int, float) else value
        for name, value in params.items()
    }
    samples = [{_DISTANCE.attr: scale * share} for share in (0.37, 0.52, 0.71, 0.93)]
    with filtered("ignore", PerformanceWarning):  # a table takes its place, at full speed
        value = trace(
            function, [Tensor.full((), _DISTANCE)], named, arguments, lambda: samples, "the pair potential"
        )
    if value.size != 1:
        raise ValueError(
            f"the pair potential must give one number for one distance, but gave shape {value.shape}"
        )
    return _differentiated(value.scalars()[0], arguments.values)


def _differentiated(energy: Node, values: Mapping[str, Any]) -> Pair:
    (energy,) = _sharing_reciprocals([energy])
    roots = _sharing_reciprocals([energy, -derivative(energy, _DISTANCE) / _DISTANCE])
    energy, push = substitute(roots, {_DISTANCE * _DISTANCE: SQUARED, _DISTANCE: ops.sqrt(SQUARED)})
    return Pair(energy, push, values)


def _sharing_reciprocals(roots: Sequence[Node]) -> list[Node]:
    """Division is the slowest instruction in the force loop, so divide by each value only once."""

    def rule(node: Node, args: list[Node]) -> Node | None:
        return args[0] * (1 / args[1]) if node.op == "div" and not is_constant(args[0], 1) else None

    return rewrite(roots, rule)


def tabulated(pair: Pair, cutoff: float) -> Pair:
    """A cubic spline through the energy, for a function that cannot be compiled."""
    from scipy.interpolate import CubicSpline

    if math.isinf(cutoff):
        raise ValueError("a pair potential that cannot be traced is read from a table, so it needs a cutoff")
    step = cutoff / _KNOTS
    energy = pair.at(step * np.arange(1, _KNOTS + 1))[0]
    first = 1 + int(np.flatnonzero(~np.isfinite(energy)).max(initial=-1))
    if first > _KNOTS - 4:
        raise ValueError(
            f"the pair potential is {energy[first - 1]} at r = {step * first:g}, inside the cutoff"
        )
    # Nearer than its first finite value, the potential stays undefined.
    table = np.full((_KNOTS, 4), math.nan)
    table[first + 1 :] = CubicSpline(np.arange(first, _KNOTS), energy[first:]).c[::-1].T
    place = _DISTANCE * symbol("density")
    knot = ops.minimum(ops.floor(place), _KNOTS - 1)
    row, part = ops.cast(knot, INT) * 4, place - knot
    a, b, c, d = (loops.gather(symbol("spline", FLOAT, UNSIZED), row + k) for k in range(4))
    return _differentiated(
        a + part * (b + part * (c + part * d)), {"density": 1 / step, "spline": table.ravel()}
    )


def integral_beyond(pair: Pair, cutoff: float, dim: int) -> float:
    """The energy of one particle with all space beyond the cutoff, at unit density."""
    estimates = []
    for order in 100, 200:
        root, weights = unit_rule(order)  # r = cutoff/root² makes a power's decay a polynomial, or nearly so
        r = cutoff / root**2
        estimates.append(float(weights @ (pair.at(r)[0] * r**dim / root)) * 4 * (dim - 1) * math.pi)
    within = np.nan_to_num(pair.at(cutoff * np.linspace(0.5, 1, 9))[0], posinf=0, neginf=0)
    negligible = 1e-12 * abs(within).max() * cutoff**dim
    if not abs(estimates[0] - estimates[1]) <= 1e-3 * abs(estimates[1]) + negligible:
        raise ValueError(
            f"the pair potential has no tail correction: beyond the cutoff it must be defined, and fall faster "
            f"than 1/r^{dim}. Use tail=False"
        )
    return estimates[1]
