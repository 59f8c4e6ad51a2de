"""``E exp(u·X(t)) = exp(A(t) + B(t)·X(0))`` for an affine process, where B solves Riccati equations."""

from collections.abc import Mapping
from typing import NamedTuple

import sympy
from sympy import S, exp

from itolab.calculus.algebra import collected, joined, reduced, reduced_terms, terms
from itolab.calculus.growth import is_affine
from itolab.calculus.laws import Mean, expectation
from itolab.calculus.linear import Integrator, linear_parts, solve_linear
from itolab.calculus.matrices import blocks
from itolab.calculus.system import NoClosedFormError, Row, System
from itolab.calculus.trees import Expr, uses


class Transform(NamedTuple):
    """A mean in terms of the first state, and the times after which it is infinite.

    ``may_explode`` says that there could be such a time, for some values of the symbols.
    """

    mean: Expr
    explosions: list[Expr]
    may_explode: bool


class _Riccati(NamedTuple):
    value: Expr
    integral: Expr
    explosion: Expr | None


def transform(system: System, part: Expr, t0: Expr) -> Transform | None:
    """The mean of a monomial times an exponential, or None if this method does not serve."""
    variables = system.upstream([part])
    power = next((f for f in sympy.Mul.make_args(part) if isinstance(f, exp)), None)
    if power is None or not (part / power).is_polynomial(*variables) or not is_affine(system, variables):
        return None
    # The monomial comes from derivatives with respect to the exponent.
    orders = {x: int(sympy.degree(part / power, x)) for x in variables}
    nudges = {x: sympy.Dummy(real=True) for x in variables if orders[x]}
    first = {x: terms(power.args[0], variables).get(x, S.Zero) + nudges.get(x, 0) for x in variables}
    needed = set().union(*map(system.needs, variables))
    b = {x: sympy.Dummy(real=True) if x in needed else first[x] for x in variables}
    rates = reduced_terms(_log_rate(system, b), variables)
    if any(rate.has(S.Infinity, -S.Infinity, S.NaN) for rate in rates.values()):
        raise NoClosedFormError("it is infinite, because large jumps are too likely")
    equations = {b[x]: rates.get(x, S.Zero) for x in variables if x in needed}
    if any(uses(rate, [system.t]) for rate in equations.values()) or sympy.Tuple(*rates.values()).has(Mean):
        return None
    if not all(rate.is_polynomial(*equations) for rate in rates.values() if equations):
        return None

    span = sympy.Dummy("tau", positive=True)
    over = Integrator(System(span, (), {}), S.Zero, system.names)
    unnudged = dict.fromkeys(nudges.values(), S.Zero)
    found = _solved(equations, {b[x]: first[x] for x in needed}, over, unnudged)
    if found is None:
        return None
    values, riccatis = found
    exponent = sympy.Add(*[b[x].xreplace(values) * x for x in variables])
    for unknown, weight in terms(rates.get(S.One, S.Zero), riccatis).items():
        weight = weight.xreplace(values).subs(system.t, system.t - span)
        if unknown == 1:
            exponent += over.written_out(over.integral(Row(weight)))
        elif unknown in riccatis and not uses(weight, [span]):
            exponent += weight * riccatis[unknown].integral
        else:
            return None
    factor = (
        exp(exponent).diff(*[(nudges[x], orders[x]) for x in nudges]) / exp(exponent) if nudges else S.One
    )
    elapsed = {span: system.t - t0}
    factor, exponent = (f.xreplace(unnudged).xreplace(elapsed) for f in (sympy.powsimp(factor), exponent))
    moving = [system.t, *variables]
    mean = (
        factor * exp(exponent) if riccatis else collected(factor, moving) * exp(collected(exponent, moving))
    )
    times = [r.explosion for r in riccatis.values()]
    return Transform(mean, [t0 + time for time in times if time not in (None, S.Infinity)], None in times)


def _log_rate(system: System, b: Mapping[Expr, Expr]) -> Expr:
    """The generator applied to ``exp(b·x)``, divided by that."""
    row = system.differential(joined(b))
    jumps = [
        source.rate * (expectation(exp(sympy.expand_mul(change)), source.laws) - 1)
        for source, change in zip(system.sources, row.jumps, strict=True)
    ]
    return sympy.Add(row.drift, system.covariation(row.noise, row.noise) / 2, *jumps)


def _solved(
    equations: Mapping[Expr, Expr],
    first: Mapping[Expr, Expr],
    over: Integrator,
    unnudged: Mapping[Expr, Expr],
) -> tuple[dict[Expr, Expr], dict[Expr, _Riccati]] | None:
    values: dict[Expr, Expr] = {}
    riccatis: dict[Expr, _Riccati] = {}
    for group in blocks({b: rate.free_symbols for b, rate in equations.items()}):
        rows = [Row(equations[b].xreplace(values)) for b in group]
        if any(uses(equations[b], riccatis) for b in group):
            return None
        if (parts := linear_parts(rows, group)) is not None:
            values |= zip(group, solve_linear(parts, [first[b] for b in group], over), strict=True)
            continue
        b, quadratic = group[0], reduced_terms(rows[0].drift, group)
        if len(group) > 1 or uses(rows[0].drift, over.variables):
            return None
        coefficients = [quadratic.get(b**k, S.Zero) for k in (2, 1, 0)]
        riccatis[b] = _riccati(coefficients, first[b], over.system.t, unnudged)
        values[b] = riccatis[b].value
    return values, riccatis


def _riccati(coefficients: list[Expr], first: Expr, t: Expr, unnudged: Mapping[Expr, Expr]) -> _Riccati:
    """``B' = a B² + b B + c``, which ``B = -(b/2 + y'/y)/a`` makes linear. B is infinite where y is 0."""
    a, b, c = coefficients
    square, pull = reduced(b**2 / 4 - a * c), reduced(b / 2 + a * first)
    sign, lead = square.xreplace(unnudged), pull.xreplace(unnudged)
    root = sympy.sqrt(-square if sign.is_negative else square)
    if square == 0:
        even, odd, explosion = S.One, t, 1 / lead if lead.is_positive else S.Infinity
    elif sign.is_negative:
        even, odd, explosion = sympy.cos(root * t), sympy.sin(root * t) / root, sympy.atan2(root, lead) / root
    else:
        even, odd = sympy.cosh(root * t), sympy.sinh(root * t) / root
        explosion = (
            sympy.atanh(root / lead) / root if (lead - root.xreplace(unnudged)).is_positive else S.Infinity
        )
    y = even - pull * odd
    is_known = sign.is_number and lead.is_number
    value = (first * even + reduced(c + b * first / 2) * odd) / y
    return _Riccati(
        value, -(b * t / 2 + sympy.log(y)) / a, explosion.xreplace(unnudged) if is_known else None
    )
