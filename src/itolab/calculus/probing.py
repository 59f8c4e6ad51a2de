"""Testing formulas by their values at random points, which is quick and sure where simplifying is neither."""

import contextlib
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import mpmath  # type: ignore[import-untyped]
import sympy
from sympy.core.function import AppliedUndef

from itolab.calculus.trees import Expr

Point = dict[Expr, Expr]

_DIGITS = 40
_TOLERANCE = 1e-15
_REALS = mpmath.mp.clone()
_REALS.dps = _DIGITS
_OPERATIONS: dict[type, Callable[..., Any]] = {
    sympy.Add: lambda *terms: _REALS.fsum(terms),
    sympy.Mul: lambda *factors: _REALS.fprod(factors),
    sympy.Pow: _REALS.power,
    **{getattr(sympy, name): getattr(_REALS, name) for name in ("exp", "log", "sin", "cos")},
}


def number(value: float) -> Expr:
    return sympy.Float(value, _DIGITS)


def points(symbols: Iterable[Expr], count: int, *, positive: bool = False) -> Iterator[Point]:
    """The same points on every call, of sizes from 0.02 to 8, and of either sign where that is allowed."""
    generator, names = random.Random(0), sorted(symbols, key=_printed)
    for k in range(count):
        reach = 1 if k % 2 == 0 else 3
        yield {
            symbol: number(
                0.4
                * 2.7 ** generator.uniform(-reach, reach * 0.9)
                * (1 if positive or symbol.is_nonnegative or k == 0 else generator.choice([-1, 1, 1]))
            )
            for symbol in names
        }


def _printed(symbol: Expr) -> str:
    return str(symbol) if symbol.is_Dummy else symbol.name


def value(expr: Expr, point: Mapping[Expr, Expr]) -> Expr | None:
    """The value, or None if it is not a finite real number. An unknown function is some smooth one."""
    if expr.is_Number and expr.is_finite:
        return expr if expr.is_Float else expr.evalf(_DIGITS)
    with contextlib.suppress(_Unusual, ArithmeticError):
        return number(_plain_value(expr, point))
    if expr.has(AppliedUndef):
        expr = expr.replace(lambda e: isinstance(e, AppliedUndef), _stand_in).doit(integrals=False)
    try:
        result = expr.xreplace(point)
        result = result if result.is_Float else result.evalf(_DIGITS)
    except (TypeError, ValueError, ArithmeticError):  # a comparison of complex numbers, or a pole
        return None
    if not result.is_number or not result.is_finite:
        return None
    real, imaginary = result.as_real_imag()
    return real if real.is_Number and abs(imaginary) <= _TOLERANCE * abs(real) else None


class _Unusual(Exception):
    """The value is left to SymPy, which knows every function, and how complex parts may cancel."""


def _plain_value(expr: Expr, point: Mapping[Expr, Expr]) -> Any:
    expr = point.get(expr, expr)
    if isinstance(expr, sympy.Rational | sympy.Float):
        return _REALS.mpf(expr.p) / expr.q if expr.is_Rational else _REALS.mpf(expr)
    if type(expr) not in _OPERATIONS:
        raise _Unusual
    result = _OPERATIONS[type(expr)](*[_plain_value(arg, point) for arg in expr.args])
    if not (isinstance(result, _REALS.mpf) and _REALS.isfinite(result)):
        raise _Unusual
    return result


def _stand_in(call: Expr) -> Expr:
    return 1 + sympy.sin(sum(call.args) + sum(call.name.encode())) / 3


def close(a: Expr | None, b: Expr | None) -> bool:
    return a is not None and b is not None and bool(abs(a - b) <= _TOLERANCE * (abs(a) + abs(b)) + 1e-22)


def holds(positives: Iterable[Expr], point: Mapping[Expr, Expr]) -> bool:
    return all((found := value(expr, point)) is not None and found > 0 for expr in positives)


def is_constant(expr: Expr, variables: Collection[Expr]) -> bool:
    """Whether the value stays the same as these variables move, wherever it is real."""
    if expr.free_symbols.isdisjoint(variables):
        return True
    if expr.has(sympy.Piecewise, sympy.Max, sympy.Min, sympy.Abs, sympy.sign, sympy.floor):
        return False  # the points could all fall on one piece
    matches = 0
    for point in points(expr.free_symbols, 24, positive=True):
        moved = point | {x: point[x] * number(0.83) for x in variables if x in point}
        here, there = value(expr, point), value(expr, moved)
        if here is not None and there is not None:
            if not close(here, there):
                return False
            matches += 1
            if matches == 3:
                return True
    return False
