"""Ordinary integrals: the common kinds by rule, and the rest by a short search of SymPy's."""

import functools
import itertools
from collections.abc import Collection, Mapping

import sympy
from sympy import Mul, S, cos, exp, log, sin
from sympy.core.function import AppliedUndef

from itolab.calculus.algebra import NOT_FINITE, Terms, is_zero, joined, reduced, terms
from itolab.calculus.budget import within
from itolab.calculus.probing import value
from itolab.calculus.trees import Expr, uses

_SEARCH_SECONDS = 1.0
_MOST_PIECES = 4
_FAMILIAR = (
    *(exp, log, sin, cos, sympy.tan, sympy.asin, sympy.acos, sympy.atan, sympy.erf, sympy.erfc, sympy.erfi),
    *(sympy.sinh, sympy.cosh, sympy.tanh, sympy.asinh, sympy.acosh, sympy.atanh, sympy.Abs),
)


def slope(expr: Expr, x: Expr) -> Expr | None:
    """``b`` if the expression is ``a + b x``."""
    parts = terms(expr, [x])
    return parts.get(x, S.Zero) if parts.keys() <= {S.One, x} else None


def power_and_rate(part: Expr, x: Expr) -> tuple[int, Expr] | None:
    """``n`` and ``a`` if the part is ``x^n exp(a x)``."""
    power, rate = 0, S.Zero
    for factor in Mul.make_args(part):
        base, exponent = factor.as_base_exp()
        if base == x and exponent.is_Integer and exponent > 0:
            power += int(exponent)
        elif base is S.Exp1 and (found := slope(exponent, x)) is not None:
            rate += found
        elif factor != 1:
            return None
    return power, rate


@functools.lru_cache(maxsize=2048)
def antiderivative(part: Expr, x: Expr) -> Expr | None:
    """One for general values of the parameters. A logarithm in it may still need `oriented`."""
    for rule in _of_wave, _of_power, _of_quadratic:
        if (found := rule(part, x)) is not None:
            return found
    if part.has(AppliedUndef, sympy.Piecewise, sympy.Max, sympy.Min, sympy.floor, sympy.sign):
        return None
    return within(_SEARCH_SECONDS, lambda: _searched(part, x))


def _of_wave(part: Expr, x: Expr) -> Expr | None:
    """Of ``x^n exp(a x)``, alone or times a sine or cosine, by parts."""
    wave = next((f for f in Mul.make_args(part) if isinstance(f, sin | cos)), cos(0, evaluate=False))
    angle = wave.args[0]
    envelope, b = part / wave if angle != 0 else part, slope(angle, x)
    found = power_and_rate(envelope, x)
    if found is None or b is None:
        return None
    n, a = found[0], reduced(found[1])
    if is_zero(a) and is_zero(b):
        return x ** (n + 1) / (n + 1)
    growth, total = envelope / x**n, S.Zero
    p, q = (S.Zero, S.One) if isinstance(wave, sin) else (S.One, S.Zero)
    for k in range(n, -1, -1):
        p, q = (a * p - b * q) / (a**2 + b**2), (b * p + a * q) / (a**2 + b**2)
        total += x**k * growth * (p * cos(angle) + q * sin(angle))
        p, q = -k * p, -k * q
    return total


def _of_power(part: Expr, x: Expr) -> Expr | None:
    """Of ``u^p u'``."""
    for factor in Mul.make_args(part):
        base, power = factor.as_base_exp()
        rate = base.diff(x)
        if power.has(x) or rate == 0 or (scale := reduced(part / factor / rate)).has(x):
            continue
        return scale * (log(base) if is_zero(power + 1) else base ** (power + 1) / (power + 1))
    return None


def _of_quadratic(part: Expr, x: Expr) -> Expr | None:
    """Of ``1/q`` and ``1/sqrt(q)``, where ``q = c ((x - m)² + k)``."""
    for power in 1, 2:
        parts = terms(part**-power, [x])
        if not (x**2 in parts and parts.keys() <= {S.One, x, x**2}):
            continue
        c = parts[x**2]
        m = reduced(-parts.get(x, S.Zero) / (2 * c))
        k = reduced(parts.get(S.One, S.Zero) / c - m**2)
        u, width = x - m, sympy.sqrt(abs(k))
        if power == 1 and k.is_positive:
            return sympy.atan(u / width) / (c * width)
        if power == 1 and k.is_negative:
            return (log(u - width) - log(u + width)) / (2 * c * width)
        if power == 2 and c.is_negative and k.is_negative:
            return sympy.asin(u / width) / sympy.sqrt(-c)
        if power == 2 and c.is_positive and (k.is_positive or k.is_negative):
            return (sympy.asinh if k.is_positive else sympy.acosh)(u / width) / sympy.sqrt(c)
    return None


def _searched(part: Expr, x: Expr) -> Expr | None:
    from sympy.integrals.manualintegrate import manualintegrate

    if part.is_rational_function(x):
        searches = [lambda: sympy.integrate(part, x, conds="none")]
    else:
        searches = [lambda: manualintegrate(part, x), lambda: sympy.integrate(part, x, meijerg=False)]
    for search in searches:
        try:
            found = search()
        except (ArithmeticError, NotImplementedError, TypeError, ValueError, sympy.PolynomialError):
            continue
        found = found.xreplace(dict.fromkeys(found.atoms(sympy.Ne), S.true))
        if found.has(sympy.Integral, sympy.RootSum, S.ImaginaryUnit, *NOT_FINITE):
            continue
        # The arctangent of a tangent jumps once a period, which a derivative would not show.
        is_broken = any(f.has(sympy.tan) for f in found.atoms(sympy.atan))
        if not is_broken and all(isinstance(f, _FAMILIAR) for f in found.atoms(sympy.Function)):
            return found
    return None


def piecewise_integral(part: Expr, x: Expr, lower: Expr, forbidden: Collection[Expr]) -> Expr | None:
    """The integral from ``lower`` of a function with a few pieces that meet at known places."""
    tests = part.atoms(sympy.core.relational.Relational)
    gaps = {test: test.lhs - test.rhs for test in tests}
    if not tests or uses(part, forbidden) or not all(slope(gap, x) for gap in gaps.values()):
        return None
    places = {reduced(x - gap / slope(gap, x)) for gap in gaps.values()}
    if len(places) > _MOST_PIECES or not all(place.is_number for place in (*places, lower)):
        return None
    edges: list[Expr] = [lower, *sorted(place for place in places if place > lower), None]
    total = S.Zero
    for left, right in itertools.pairwise(edges):
        middle = left + 1 if right is None else (left + right) / 2
        piece = part.xreplace({test: test.subs(x, middle) for test in tests})
        primitives: Terms = {antiderivative(term, x): c for term, c in terms(piece, [x]).items()}
        if None in primitives or any(primitive.has(log) for primitive in primitives):
            return None
        reach = x if left == lower else sympy.Max(x, left)
        reach = reach if right is None else sympy.Min(reach, right)
        total += joined(primitives).xreplace({x: reach}) - joined(primitives).xreplace({x: left})
    return None if total.has(*NOT_FINITE) else total


def oriented(expr: Expr, x: Expr, point: Mapping[Expr, Expr]) -> Expr:
    """The antiderivative whose logarithms are real around a point."""

    def turned(argument: Expr) -> Expr:
        found = value(argument, point) if argument.has(x) else None
        return log(-argument if found is not None and found < 0 else argument)

    return expr.replace(log, turned)
