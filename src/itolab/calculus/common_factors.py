"""Taking out what the terms of a sum share."""

import functools
import math
from fractions import Fraction
from typing import Any

import sympy


def scaled(number: Fraction, product: Any) -> Any:
    """SymPy would multiply a lone sum out."""
    if product.is_Add and abs(number) != 1:
        return sympy.Mul(sympy.Rational(number), product, evaluate=False)
    return sympy.Rational(number) * product


def pulled_out(expr: Any) -> Any:
    """With what the terms of each sum share in front of it. Functions are left as they are."""
    if expr.is_Pow:
        return expr.func(*map(pulled_out, expr.args))
    if not (expr.is_Add or expr.is_Mul):
        return expr
    return scaled(*_content(expr))


@functools.lru_cache(maxsize=4096)
def _content(expr: Any) -> tuple[Fraction, Any]:
    """`pulled_out`, with its rational factor apart."""
    if expr.is_Rational:
        return Fraction(expr.p, expr.q), sympy.S.One
    if expr.is_Pow and expr.exp.is_Integer:
        number, rest = _content(expr.base)
        return number**expr.exp.p, expr if rest is expr.base else rest**expr.exp
    if not (expr.is_Add or expr.is_Mul):
        return Fraction(1), pulled_out(expr)
    numbers, rests = zip(*map(_content, expr.args), strict=True)
    if expr.is_Mul:
        is_same = all(rest is arg for rest, arg in zip(rests, expr.args, strict=True))
        return math.prod(numbers, start=Fraction(1)), expr if is_same else sympy.Mul(*rests)
    content = Fraction(math.gcd(*(x.numerator for x in numbers)), math.lcm(*(x.denominator for x in numbers)))
    if any((x / content.numerator).denominator == 1 for x in numbers):
        content = Fraction(content.numerator)  # x + y/2 stays
    content *= -1 if max(numbers) < 0 else 1
    parts = [_whole_powers(rest) for rest in rests]
    shared = {
        base: min((part[base] for part in parts), key=abs)
        for base in parts[0]
        if all(part.get(base, 0) * parts[0][base] > 0 for part in parts)
    }
    if not shared and content == 1 and all(map(_is_bare, expr.args, rests)):
        return content, expr
    common = sympy.Mul(*[base**power for base, power in shared.items()])
    inverse = [base**-power for base, power in shared.items()]
    terms = [
        sympy.Mul(sympy.Rational(x / content), rest, *inverse) for x, rest in zip(numbers, rests, strict=True)
    ]
    return content, common * sympy.Add(*terms)


def _is_bare(term: Any, rest: Any) -> bool:
    """Whether nothing but its own number was taken out of a term."""
    return bool(term.as_coeff_Mul(rational=True)[1] == rest)


def _whole_powers(product: Any) -> dict[Any, int]:
    """Of each base, or of its root: ``x^(3/2)`` is the cube of ``sqrt(x)``."""
    powers = {}
    for factor in sympy.Mul.make_args(product):
        if factor.is_Pow and factor.exp.is_Rational:
            powers[factor.base if factor.exp.q == 1 else sympy.root(factor.base, factor.exp.q)] = factor.exp.p
        elif not factor.is_Number:
            powers[factor] = 1
    return powers
