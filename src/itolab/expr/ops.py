"""The scalar primitives that have no Python operator.

On integers ``//`` rounds down and ``>>`` keeps the sign. ``minimum`` and ``maximum`` propagate NaN.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable

from itolab.expr.nodes import (
    FALSE,
    FLOAT,
    REAL_KINDS,
    SINGLE,
    ZERO,
    Kind,
    Node,
    Operand,
    apply,
    as_node,
    constant,
    is_constant,
    make,
)


def _unary(op: str) -> Callable[[Operand], Node]:
    return lambda x: apply(op, x)


def _binary(op: str) -> Callable[[Operand, Operand], Node]:
    return lambda a, b: apply(op, a, b)


sqrt, floor = _unary("sqrt"), _unary("floor")
rint = _unary("rint")  # ties go to the even neighbour
exp, expm1, log, log1p = _unary("exp"), _unary("expm1"), _unary("log"), _unary("log1p")
sin, cos, tanh, atan = _unary("sin"), _unary("cos"), _unary("tanh"), _unary("atan")
erf, erfc, lgamma = _unary("erf"), _unary("erfc"), _unary("lgamma")
minimum, maximum, copysign = _binary("min"), _binary("max"), _binary("copysign")
equal, not_equal = _binary("eq"), _binary("ne")


def select(condition: Operand, if_true: Operand, if_false: Operand) -> Node:
    return apply("select", condition, if_true, if_false)


def fma(a: Operand, b: Operand, c: Operand) -> Node:
    """``a*b + c``, rounded once where the processor can, and twice elsewhere."""
    return apply("fma", a, b, c)


def mulhilo32(a: Node, b: Operand) -> tuple[Node, Node]:
    """The high and the low word of the 64-bit product of two words."""
    return apply("mulhi", a, b), a * b


def unit_interval(high: Node, low: Node) -> Node:
    """``(k + 1/2) / 2**52``, strictly inside (0, 1), where k is the top 52 bits of two words."""
    return make("unit", (high, low), None, FLOAT)


def cast(value: Node, kind: Kind) -> Node:
    """The same number as another kind. A float is truncated towards zero; a mask is 0 or 1."""
    if value.kind is kind:
        return value
    if value.op == "cast" and (value.args[0].kind, value.kind, kind) == (SINGLE, FLOAT, SINGLE):
        return value.args[0]
    if value.op == "const" and math.isfinite(value.attr):
        return constant(value.attr if kind in REAL_KINDS else int(value.attr), kind)
    return make("cast", (value,), None, kind)


def bitcast(value: Node, kind: Kind) -> Node:
    """The same 64 bits, read as a float or as an integer."""
    return make("bitcast", (value,), None, kind)


def clip(value: Node, lower: Operand, upper: Operand) -> Node:
    return minimum(maximum(value, lower), upper)


def is_finite(value: Node) -> Node:
    return abs(value) < math.inf


def times(a: Operand, b: Operand) -> Node:
    """A product in which a constant zero means "no such term", even beside inf or NaN."""
    return ZERO if is_constant(as_node(a), 0) or is_constant(as_node(b), 0) else apply("mul", a, b)


def any_of(conditions: Iterable[Node]) -> Node:
    return functools.reduce(operator.or_, conditions, FALSE)


def total(terms: Iterable[Node]) -> Node:
    """The sum of the terms from left to right."""
    remaining = iter(terms)
    result = next(remaining, ZERO)
    for term in remaining:
        result = result + term
    return result


def horner(x: Node, coefficients: Iterable[float]) -> Node:
    """The polynomial with these coefficients, lowest power first."""
    *lower, highest = coefficients
    result = constant(highest, x.kind)
    for coefficient in reversed(lower):
        result = fma(result, x, coefficient)
    return result
