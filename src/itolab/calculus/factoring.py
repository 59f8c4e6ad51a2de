"""Factoring ratios of polynomials, with the answer of `sympy.factor` in a fraction of its time.

Sums are formed on sparse polynomials, and most of those are shown to be irreducible with no search.
"""

import functools
import math
from collections import Counter, defaultdict
from fractions import Fraction
from typing import Any, TypeAlias

import sympy
from sympy.polys.rings import PolyRing

_Powers: TypeAlias = dict[Any, int]
"""Of irreducible polynomials over the integers, each with a positive leading coefficient."""


class _NotRational(Exception):
    pass


def factor(expr: Any) -> Any:
    if not expr.free_symbols:
        return sympy.factor(expr)
    ring = _ring(frozenset(expr.free_symbols))
    roots, ratio = sympy.sift(sympy.Mul.make_args(expr), _is_root, binary=True)
    try:
        number, powers = _factors(sympy.Mul(*ratio), ring)
    except (_NotRational, ZeroDivisionError):
        return sympy.factor(expr)
    product = sympy.Mul(*roots, *[polynomial.as_expr() ** power for polynomial, power in powers.items()])
    if product.is_Add and abs(number) != 1:
        return sympy.Mul(sympy.Rational(number), product, evaluate=False)
    return sympy.Rational(number) * product


def _is_root(expr: Any) -> bool:
    return bool(expr.is_Pow and expr.base.is_Symbol and expr.exp.is_Rational and not expr.exp.is_Integer)


@functools.lru_cache(maxsize=256)
def _ring(symbols: frozenset[Any]) -> Any:
    """In SymPy's own order, which decides each factor's sign."""
    return PolyRing(sympy.Poly(sympy.Add(*symbols), expand=False).gens, sympy.ZZ)


def _factors(expr: Any, ring: Any) -> tuple[Fraction, _Powers]:
    if expr.is_Rational:
        return Fraction(expr.p, expr.q), {}
    if expr.is_Symbol:
        return Fraction(1), {ring.gens[ring.symbols.index(expr)]: 1}
    if expr.is_Pow and expr.exp.is_Integer:
        number, powers = _factors(expr.base, ring)
        return number**expr.exp.p, {base: power * expr.exp.p for base, power in powers.items()}
    if not (expr.is_Add or expr.is_Mul):
        raise _NotRational
    numbers, parts = zip(*[_factors(arg, ring) for arg in expr.args], strict=True)
    if expr.is_Mul:
        return math.prod(numbers, start=Fraction(1)), _product(*parts)
    common = {base: min(part.get(base, 0) for part in parts) for base in set().union(*parts)}
    below, total = math.lcm(*(number.denominator for number in numbers)), ring.zero
    for number, part in zip(numbers, parts, strict=True):
        rest = [
            base ** (part.get(base, 0) - least) for base, least in common.items() if part.get(base, 0) > least
        ]
        total += math.prod(rest, start=ring(int(number * below)))
    if not total:
        return Fraction(0), {}
    content, total = total.primitive()
    sign = 1 if total.LC > 0 else -1
    return Fraction(sign * int(content), below), _product(common, _split(total * sign))


def _product(*parts: _Powers) -> _Powers:
    total: Counter[Any] = Counter()
    for part in parts:
        total.update(part)
    return {base: power for base, power in total.items() if power}


@functools.lru_cache(maxsize=4096)
def _split(polynomial: Any) -> _Powers:
    """A primitive polynomial with a positive leading coefficient."""
    ring, least = polynomial.ring, polynomial.tail_degrees()
    if any(least):
        rest = polynomial.quo_term((least, 1))
        return _product(dict(zip(ring.gens, least, strict=True)), _split(rest))
    if polynomial.is_ground:
        return {}
    degree, place = min((degree, k) for k, degree in enumerate(polynomial.degrees()) if degree)
    groups: dict[int, dict[Any, Any]] = defaultdict(dict)
    for monomial, coefficient in polynomial.items():
        groups[monomial[place]][(*monomial[:place], 0, *monomial[place + 1 :])] = coefficient
    coefficients = {power: ring.from_dict(group) for power, group in groups.items()}
    content = _common_divisor(sorted(coefficients.values(), key=len))
    if not content.is_ground:
        return _product(_split(content), _split(polynomial.exquo(content)))
    if degree == 1 or (degree == 2 and _has_no_roots(*(coefficients.get(k, ring.zero) for k in range(3)))):
        return {polynomial: 1}
    return {base * (1 if base.LC > 0 else -1): power for base, power in polynomial.factor_list()[1]}


def _common_divisor(polynomials: list[Any]) -> Any:
    """Of some that share no number and no variable."""
    divisor, *others = polynomials
    for other in others:
        if len(divisor) > 1:
            divisor = divisor.gcd(other)
    return divisor.ring.one if len(divisor) == 1 else divisor * (1 if divisor.LC > 0 else -1)


def _has_no_roots(*coefficients: Any) -> bool:
    """A quadratic's discriminant that is no square at one point is no square of a polynomial."""
    point = [101 + 37 * k * k for k in range(coefficients[0].ring.ngens)]
    c, b, a = (
        sum(int(weight) * math.prod(map(pow, point, monomial)) for monomial, weight in each.items())
        for each in coefficients
    )
    discriminant = b * b - 4 * a * c
    return discriminant < 0 or math.isqrt(discriminant) ** 2 != discriminant
