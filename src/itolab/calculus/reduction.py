"""Changes of variable that make a scalar equation linear.

If the noise is ``γ(t) G(x)``, then ``h = ∫ dx/G`` has additive noise. Its drift is linear in h, or else it
is ``α + β exp(-k h)`` and ``exp(k h)`` obeys a linear equation.
With no noise, G may be the drift's own shape, or x as for Bernoulli.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sympy
from sympy import S, exp

from itolab.calculus.algebra import joined, merged, reduced, shortest, terms, tidy
from itolab.calculus.antiderivatives import antiderivative, oriented
from itolab.calculus.budget import within
from itolab.calculus.probing import Point, close, is_constant, value
from itolab.calculus.system import Row, System
from itolab.calculus.trees import Expr, uses


class Reduction(NamedTuple):
    """A function ``h`` of the state, and its differential in terms of the symbol ``y`` for it."""

    h: Expr
    y: Expr
    row: Row


def common_shape(factors: Sequence[Expr], x: Expr) -> Expr | None:
    """The function of the state to which all the factors are proportional."""
    nonzero = [g for g in factors if g != 0]
    if not nonzero:
        return None
    shape = shortest(*[form.as_independent(x, as_Add=False)[1] for form in (nonzero[0], reduced(nonzero[0]))])
    return shape if all(is_constant(g / shape, [x]) for g in nonzero) else None


def straightened(shape: Expr, x: Expr) -> Expr | None:
    """``∫ dx / shape``."""
    for integrand in merged(1 / shape), 1 / tidy(shape, [x]):
        scale, part = integrand.as_independent(x, as_Add=False)
        if (found := antiderivative(part, x)) is not None:
            return scale * found
    return None


def _without(expr: Expr, variables: Sequence[Expr], point: Point) -> Expr | None:
    """The expression with the variables gone, if it does not really depend on them."""
    if not is_constant(expr, variables):
        return None
    if not uses(short := tidy(expr, variables), variables):
        return short
    # Any value will do. A simple one keeps the formula simple.
    for level in S.One, S.Zero, S.Half, S(2), sympy.nsimplify(point[variables[0]], tolerance=0.01):
        fixed = expr.subs(dict.fromkeys(variables, level))
        if close(value(fixed, point), value(expr, point)):
            return shortest(fixed, within(0.5, functools.partial(sympy.simplify, fixed)))
    return None


def reductions(system: System, x: Expr, point: Point) -> Iterator[Reduction]:
    """``system`` has the row of ``x``, and those of the known processes. ``point`` lies near the start."""
    row, others = system.rows[x], [v for v in system.variables if v != x]
    if any(change != 0 for change in row.jumps):
        return
    has_noise = any(g != 0 for g in row.noise)
    shapes = [common_shape(row.noise, x)] if has_noise else [x, S.One, common_shape([row.drift], x)]
    for shape in shapes:
        if shape is None or uses(shape, others):
            continue
        sizes = [_without(g / shape, [x], point) if g != 0 else g for g in row.noise]
        if None in sizes or (h := straightened(shape, x)) is None:
            continue
        h, variance = oriented(h, x, point), system.covariation(sizes, sizes)
        drift = row.drift / shape - variance * shape.diff(x) / 2
        rise, y = shape * drift.diff(x), sympy.Dummy("y", real=True)
        if (a := _without(rise, [x], point)) is not None:
            if (c := _without(drift - a * h, [x], point)) is not None:
                scale, bare = h.as_independent(x, as_Add=False)
                noise = tuple(size / scale for size in sizes)
                yield Reduction(bare, y, Row(a * y + c / scale, noise, row.jumps))
        elif (k := _without(-shape * rise.diff(x) / rise, [x, *others], point)) is not None and k != 0:
            power = joined(terms(exp(k * h), [x]))
            a, c = _without(k * drift + rise, [x], point), _without(-rise * power, [x], point)
            if a is not None and c is not None:
                noise = tuple(k * size * y for size in sizes)
                yield Reduction(power, y, Row((a + k**2 * variance / 2) * y + c, noise, row.jumps))
