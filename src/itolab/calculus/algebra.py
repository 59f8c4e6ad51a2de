"""Predictable algebra on SymPy expressions: sums of like terms, short forms and exact numbers."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from typing import TypeAlias

import sympy
from sympy import Add, Mul, S, cos, exp, log, sin
from sympy.polys.fields import FracField

from itolab.calculus import factoring
from itolab.calculus.budget import within
from itolab.calculus.common_factors import pulled_out
from itolab.calculus.trees import Expr, length, symbols_of, uses
from itolab.expr.symbolic import to_number

Terms: TypeAlias = dict[Expr, Expr]
"""A sum, as the coefficient of each part that varies. The constant's part is 1."""

_LARGEST_EXPANDED_POWER = 64
_WORTH_SIMPLIFYING = 60
_NEGLIGIBLE = 1e-22
_CIRCULAR = (sin, cos, sympy.tan, sympy.sinh, sympy.cosh, sympy.tanh)
NOT_FINITE = (S.NaN, S.ComplexInfinity, S.Infinity, S.NegativeInfinity)


def exact(value: float) -> Expr:
    """The number that was meant: 0.1 is 1/10, and 0.31622776601683794 is its square root."""
    value = float(value)
    number = to_number(value)
    if not number.is_Float or not math.isfinite(value):
        return number
    decimal, square = f"{value:.15g}", f"{value * value:.6g}"
    if float(f"{value:.12g}") != float(decimal) and math.sqrt(float(square)) == abs(value):
        return sympy.sqrt(sympy.Rational(square)) * (1 if value > 0 else -1)
    return sympy.Rational(decimal)


def exactly(expr: Expr) -> Expr:
    return expr.xreplace({number: exact(number) for number in expr.atoms(sympy.Float)})


def fresh(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def plain(expr: Expr) -> Expr:
    """With symbols that carry no assumptions, so that they equal the caller's own of the same name."""
    return expr.xreplace({symbol: sympy.Symbol(symbol.name) for symbol in expr.atoms(sympy.Symbol)})


def terms(expr: Expr, variables: Collection[Expr]) -> Terms:
    """Multiply out what depends on the variables, and leave the coefficients as they are.

    Powers of one base merge, and products of sines and cosines become sums, so like terms always meet.
    """
    if not uses(expr, variables):
        return {S.One: expr} if expr != 0 else {}
    if expr.is_Symbol or (expr.is_Pow and expr.base.is_Symbol and expr.exp.is_Rational):
        return {expr: S.One}
    if expr.is_Add:
        return _sum(pair for arg in expr.args for pair in terms(arg, variables).items())
    if expr.is_Mul:
        fixed = Mul(*[arg for arg in expr.args if not uses(arg, variables)])
        varying = functools.reduce(_product, [terms(a, variables) for a in expr.args if uses(a, variables)])
        return varying if fixed is S.One else {part: fixed * c for part, c in varying.items()}
    if isinstance(expr, sympy.sinh | sympy.cosh):
        return terms(expr.rewrite(exp, deep=False), variables)
    if isinstance(expr, exp):
        return _exponential(expr.args[0], variables)
    if isinstance(expr, sin | cos):
        phase, angle = sympy.expand_mul(expr.args[0]).as_independent(*variables, as_Add=True)
        turned = expr.func(phase), expr.func(phase + sympy.pi / 2)
        return _sum([_signed(cos(angle), turned[0]), _signed(sin(angle), turned[1])])
    if expr.is_Pow and not uses(expr.base, variables):
        return _exponential(expr.exp * log(expr.base), variables)
    if expr.is_Pow and expr.exp.is_Integer and 1 < expr.exp <= _LARGEST_EXPANDED_POWER:
        return functools.reduce(_product, [terms(expr.base, variables)] * int(expr.exp))
    if isinstance(expr, log) and (split := sympy.expand_log(expr)) != expr and not isinstance(split, log):
        return terms(split, variables)
    return {expr: S.One}


def _signed(part: Expr, coefficient: Expr) -> tuple[Expr, Expr]:
    number, rest = part.as_coeff_Mul()
    return rest, number * coefficient


def _sum(pairs: Iterable[tuple[Expr, Expr]]) -> Terms:
    gathered = defaultdict(list)
    for part, coefficient in pairs:
        gathered[part].append(coefficient)
    return {part: total for part, items in gathered.items() if (total := Add(*items)) != 0}


def _exponential(exponent: Expr, variables: Collection[Expr]) -> Terms:
    parts = terms(exponent, variables)
    constant = parts.pop(S.One, S.Zero)
    powers = [part.args[0] ** parts.pop(part) for part in list(parts) if isinstance(part, log)]
    rest = {exp(sympy.expand_mul(joined(parts))): merged(exp(constant))}
    return functools.reduce(_product, [terms(power, variables) for power in powers], rest)


def _product(a: Terms, b: Terms) -> Terms:
    return _sum(
        _signed(part, weight * x * y)
        for p, x in a.items()
        for q, y in b.items()
        for part, weight in _parts_of_product(p, q)
    )


@functools.lru_cache(maxsize=4096)
def _parts_of_product(p: Expr, q: Expr) -> list[tuple[Expr, Expr]]:
    waves: list[Expr] = [
        next((f for f in Mul.make_args(part) if isinstance(f, sin | cos)), None) for part in (p, q)
    ]
    if waves[0] is None or waves[1] is None:
        return [(merged(p * q), S.One)]
    first, second = sorted(waves, key=lambda wave: isinstance(wave, cos))
    rest, (x,), (y,) = merged((p / waves[0]) * (q / waves[1])), first.args, second.args
    kind = cos if first.func is second.func else sin
    sign = -1 if isinstance(second, sin) else 1
    return [(rest * kind(x - y), S.Half), (rest * kind(x + y), sign * S.Half)]


def merged(product: Expr) -> Expr:
    """With one power of each base."""
    exponents: dict[Expr, Expr] = defaultdict(lambda: S.Zero)
    for factor in Mul.make_args(product):
        base, exponent = factor.as_base_exp()
        exponents[base] += exponent
    if len(exponents) == len(Mul.make_args(product)) and all(e.is_Rational for e in exponents.values()):
        return product
    return Mul(
        *[base ** (sympy.expand_mul(e) if base is S.Exp1 else reduced(e)) for base, e in exponents.items()]
    )


def joined(parts: Mapping[Expr, Expr]) -> Expr:
    return Add(*[coefficient * part for part, coefficient in parts.items()])


@functools.lru_cache(maxsize=4096)
def reduced(coefficient: Expr) -> Expr:
    """A coefficient in lowest terms, so that one that vanishes is 0."""
    if coefficient.is_Atom or all(map(_is_plain_power, Mul.make_args(coefficient))):
        return coefficient
    if coefficient.has(sympy.Float):
        parts = terms(coefficient.evalf(30), coefficient.free_symbols)
        return joined({part: c for part, c in parts.items() if not (c.is_Float and abs(c) < _NEGLIGIBLE)})
    if coefficient.is_number:
        return sympy.expand(sympy.radsimp(coefficient), power_exp=False)
    if len(coefficient.atoms(exp)) > 1:
        coefficient = coefficient.replace(
            lambda e: e.is_Mul and sum(isinstance(f, exp) for f in e.args) > 1, merged
        )
    return around_functions(_factored, coefficient)


def _is_plain_power(factor: Expr) -> bool:
    base, exponent = factor.as_base_exp()
    return bool(factor.is_Rational or (base.is_Symbol and exponent.is_Integer))


def _factored(expr: Expr) -> Expr:
    """Not under square roots, where factors would give one discriminant many spellings."""
    roots = [f for f in expr.atoms(sympy.Pow) if f.base.is_Add and (2 * f.exp).is_odd]
    if not roots:
        return factoring.factor(expr)
    names = {base: sympy.Dummy() for base in sympy.ordered({f.base for f in roots})}
    fractions = FracField([*names.values(), *sympy.ordered(expr.free_symbols)], sympy.QQ)
    try:
        ratio = fractions.from_expr(expr.xreplace({f: names[f.base] ** f.exp.p for f in roots}))
        relations = [fractions.ring.from_expr(name**2 - base) for base, name in names.items()]
    except ValueError:  # it is more than a ratio of polynomials and their roots
        return sympy.factor(expr)
    top, bottom = (factoring.factor(side.rem(relations).as_expr()) for side in (ratio.numer, ratio.denom))
    return (top / bottom).xreplace({name: sympy.sqrt(base) for base, name in names.items()})


def around_functions(rewrite: Callable[[Expr], Expr], expr: Expr) -> Expr:
    """Left in view, SymPy would take ``exp(a + b)`` apart and move the pieces into denominators."""
    hidden = {f: sympy.Dummy() for f in sympy.ordered(expr.atoms(sympy.Function))}
    return rewrite(expr.xreplace(hidden)).xreplace({dummy: f for f, dummy in hidden.items()})


def is_zero(expr: Expr) -> bool:
    number = reduced(expr)
    return bool(number == 0 or (number.is_Float and abs(number) < _NEGLIGIBLE))


def reduced_terms(expr: Expr, variables: Collection[Expr]) -> Terms:
    return {part: short for part, c in terms(expr, variables).items() if not is_zero(short := reduced(c))}


def shortest(*forms: Expr) -> Expr:
    return min((form for form in forms if form is not None), key=length)


def readable(coefficient: Expr) -> Expr:
    """``mu - sigma²/2`` rather than ``(2 mu - sigma²)/2``."""
    short = reduced(coefficient)
    if short.is_Atom or length(short) > _WORTH_SIMPLIFYING:
        return short
    expanded = joined(terms(short, symbols_of(short)))
    return shortest(expanded, merged(short), coefficient)


def collected(expr: Expr, variables: Collection[Expr]) -> Expr:
    """As a sum over the parts that vary, each with a short coefficient."""

    def term(part: Expr, coefficient: Expr) -> Expr:
        powers = [f for f in Mul.make_args(part) + Mul.make_args(coefficient) if isinstance(f, exp)]
        if not any(uses(power, variables) for power in powers):
            return coefficient * part
        rest = Mul(*[f for f in Mul.make_args(part) + Mul.make_args(coefficient) if f not in powers])
        exponent = Add(*[power.args[0] for power in powers])
        return rest * exp(with_common_factor(collected(exponent, variables)))

    return Add(*[term(part, readable(c)) for part, c in terms(expr, variables).items() if not is_zero(c)])


def simplified_inside(expr: Expr) -> Expr:
    """With the operands of roots and logarithms in factors, where like ones can cancel."""

    def is_target(e: Expr) -> bool:
        return bool(isinstance(e, log) or (e.is_Pow and not e.exp.is_Integer)) and not e.args[0].is_Atom

    return merged(expr.replace(is_target, lambda e: e.func(merged(reduced(e.args[0])), *e.args[1:])))


def with_common_factor(expr: Expr) -> Expr:
    """``a b + a c`` as ``a (b + c)``, if that is shorter."""
    if not expr.is_Add:
        return expr
    return shortest(expr, pulled_out(expr))


def tidy(expr: Expr, variables: Collection[Expr]) -> Expr:
    """The shortest of a few equal forms."""
    if expr.is_Atom or all(map(_is_plain_power, Mul.make_args(expr))):
        return expr
    variables = symbols_of(expr).intersection(variables)
    summed = within(
        1.0,
        lambda: [with_common_factor(collected(e, variables)) for e in {expr: 0, simplified_inside(expr): 0}],
    )
    best = shortest(*summed or (), expr)
    is_plain = all(part.is_polynomial(*variables) for part in Add.make_args(best))
    if is_plain or length(best) > 4 * _WORTH_SIMPLIFYING:
        return best
    best = shortest(best, within(0.5, lambda: merged(reduced(best))))
    varying = [f for f in best.atoms(sympy.Function, sympy.Pow) if uses(f, variables)]
    is_rational = all(f.is_Pow and f.exp.is_Integer for f in varying)
    if is_rational or len(varying) < 2 or length(best) > _WORTH_SIMPLIFYING or best.has(sympy.Piecewise):
        return best
    if any(isinstance(f, _CIRCULAR) for f in varying):
        return shortest(best, within(0.5, lambda: sympy.trigsimp(best)))
    return best
