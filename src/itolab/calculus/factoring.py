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

from itolab.calculus.common_factors import scaled
from itolab.calculus.trees import symbols_of

_Powers: TypeAlias = dict[Any, int]
"""Of irreducible polynomials over the integers, each with a positive leading coefficient."""


class _NotRational(Exception):
    pass


def factor(expr: Any) -> Any:
    if not symbols_of(expr):
        return sympy.factor(expr)
    number, parts = Fraction(1), []
    try:
        for part in sympy.Mul.make_args(expr):
            base, power = part.args if part.is_Pow else (part, sympy.S.One)
            if base.is_Symbol and power.is_Rational:
                parts.append(part)
            elif power.is_Integer:
                own, bases = _factors_of_base(base)
                number *= own**power.p
                parts += [each ** (times * power.p) for each, times in bases]
            else:
                raise _NotRational
    except (_NotRational, ZeroDivisionError):
        return sympy.factor(expr)
    return scaled(number, sympy.Mul(*parts))


@functools.lru_cache(maxsize=4096)
def _factors_of_base(base: Any) -> tuple[Fraction, list[tuple[Any, int]]]:
    if base.is_Rational:
        return Fraction(base.p, base.q), []
    if not symbols_of(base):
        raise _NotRational
    number, powers = _factors(base, _ring(symbols_of(base)))
    return number, [(polynomial.as_expr(), power) for polynomial, power in powers.items()]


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
    # A shared factor would be huge at this point, and would divide every value.
    point = [pow(5, 41 + 3 * k * k, 2**61 - 1) for k in range(divisor.ring.ngens)]
    if len(divisor) == 1 or 0 < math.gcd(*(_value(each, point) for each in polynomials)) < 2**32:
        return divisor.ring.one
    for other in others:
        if len(divisor) > 1:
            divisor = divisor.gcd(other)
    return divisor.ring.one if len(divisor) == 1 else divisor * (1 if divisor.LC > 0 else -1)


def _value(polynomial: Any, point: list[int]) -> int:
    return sum(int(weight) * math.prod(map(pow, point, monomial)) for monomial, weight in polynomial.items())


def _has_no_roots(*coefficients: Any) -> bool:
    """A quadratic's discriminant that is no square at one point is no square of a polynomial."""
    point = [101 + 37 * k * k for k in range(coefficients[0].ring.ngens)]
    c, b, a = (_value(each, point) for each in coefficients)
    discriminant = b * b - 4 * a * c
    return discriminant < 0 or math.isqrt(discriminant) ** 2 != discriminant
