"""Functions that act element by element, by their names in NumPy, `math` and `scipy.special`."""

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from itolab.expr import elementary, ops
from itolab.expr.nodes import MASK, Node, is_simple_exponent
from itolab.expr.tensor import UNROLLED_SIZE, Tensor, elementwise
from itolab.expr.tracing.session import as_mask, as_real
from itolab.expr.tracing.values import Scalar, as_array, is_symbolic, tensor_of, traced

Rule = Callable[..., Any]


def mapped(function: Callable[..., Node], *operands: Any) -> Any:
    """A function of nodes, applied to traced or real operands with broadcasting."""
    if all(type(x) is Scalar for x in operands):
        return Scalar(function(*[x.node for x in operands]))
    return traced(elementwise(function, *[x if isinstance(x, Tensor) else tensor_of(x) for x in operands]))


def on_reals(function: Callable[..., Node], arity: int = 1) -> Rule:
    def rule(*operands: Any) -> Any:
        if len(operands) != arity:
            raise NotImplementedError
        if arity == 1 and type(operands[0]) is Scalar:
            return Scalar(function(as_real(operands[0].node)))
        return mapped(lambda *nodes: function(*map(as_real, nodes)), *operands)

    return rule


def _on_masks(function: Callable[[Node, Node], Node]) -> Rule:
    return lambda a, b: mapped(lambda x, y: function(as_mask(x), as_mask(y)), a, b)


def _on_either(on_numbers: Callable[[Node, Node], Node], on_masks: Callable[[Node, Node], Node]) -> Rule:
    def function(a: Node, b: Node) -> Node:
        return on_masks(a, b) if a.kind is MASK and b.kind is MASK else on_numbers(as_real(a), as_real(b))

    return lambda a, b: mapped(function, a, b)


def _bitwise(logical: Rule) -> Rule:
    def rule(*operands: Any) -> Any:
        if any(as_array(x).dtype != bool for x in operands):
            raise NotImplementedError
        return logical(*operands)

    return rule


def _is_literal(number: float) -> bool:
    """Whether the number is written out in the code that is being traced."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return number in frame.f_code.co_consts


def _power(base: Any, exponent: Any) -> Any:
    """Exponents that are written out, or that need no logarithm, are part of the graph."""
    if type(base) is Scalar and type(exponent) in (int, float) and is_simple_exponent(exponent):
        return Scalar(as_real(base.node) ** exponent)
    if type(base) is float and base == math.e:
        return mapped(lambda power: ops.exp(as_real(power)), exponent)
    data = None if is_symbolic(exponent) else as_array(exponent).data
    if data is not None and 0 < data.size <= UNROLLED_SIZE:
        numbers = data.astype(float).ravel().tolist()
        if all(is_simple_exponent(number) or _is_literal(number) for number in numbers):
            exponent = Tensor.of(numbers, data.shape)
    return mapped(lambda a, b: as_real(a) ** as_real(b), base, exponent)


def _floor_divide(a: Node, b: Node) -> Node:
    return ops.rint((a - elementary.mod(a, b)) / b)


def _select(condition: Node, a: Node, b: Node) -> Node:
    return ops.select(as_mask(condition), *((a, b) if a.kind is b.kind else (as_real(a), as_real(b))))


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    return mapped(_select, condition, if_true, if_false)


def _is_nan(x: Node) -> Node:
    return ops.not_equal(x, x)


def _ignoring_nan(choose: Callable[[Node, Node], Node]) -> Rule:
    return on_reals(lambda a, b: ops.select(_is_nan(a), b, ops.select(_is_nan(b), a, choose(a, b))), 2)


def _times_log(log: Callable[[Node], Node]) -> Rule:
    return on_reals(lambda x, y: ops.select(ops.equal(x, 0) & ~_is_nan(y), 0.0, x * log(y)), 2)


def _log_gamma_beta(a: Node, b: Node) -> Node:
    return ops.lgamma(a) + ops.lgamma(b) - ops.lgamma(a + b)


_PRIMITIVES = "sqrt floor rint exp expm1 log log1p sin cos tanh atan erf erfc lgamma"
_COMPOSITES = (
    "tan asin acos sinh cosh asinh acosh atanh log2 log10 exp2 cbrt sign ceil trunc expit logit ndtr gamma"
)
_UNARY: dict[str, Callable[[Node], Node]] = {
    **{name: getattr(ops, name) for name in _PRIMITIVES.split()},
    **{name: getattr(elementary, name) for name in _COMPOSITES.split()},
    "gammaln": ops.lgamma,
    "negative": operator.neg,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "absolute": abs,
    "fabs": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "exp10": lambda x: 10.0**x,
    "exprel": lambda x: ops.select(ops.equal(x, 0), 1.0, ops.expm1(x) / x),
    "log_expit": lambda x: ops.minimum(x, 0) - ops.log1p(ops.exp(-abs(x))),
    "isnan": _is_nan,
    "isinf": lambda x: ops.equal(abs(x), math.inf),
    "isfinite": ops.is_finite,
    "signbit": lambda x: ops.copysign(1.0, x) < 0,
    **dict.fromkeys(["radians", "deg2rad"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["degrees", "rad2deg"], lambda x: x * (180 / math.pi)),
}
_BINARY: dict[str, Callable[[Node, Node], Node]] = {
    "subtract": operator.sub,
    "divide": operator.truediv,
    "floor_divide": _floor_divide,
    "remainder": elementary.mod,
    "fmod": lambda a, b: ops.copysign(elementary.mod(abs(a), abs(b)), a),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": ops.equal,
    "not_equal": ops.not_equal,
    "copysign": ops.copysign,
    "betaln": _log_gamma_beta,
    **{name: getattr(elementary, name) for name in ("atan2", "hypot", "heaviside", "logaddexp")},
}
_LOGICAL: dict[str, Rule] = {
    "and": _on_masks(operator.and_),
    "or": _on_masks(operator.or_),
    "xor": _on_masks(operator.xor),
    "not": lambda x: mapped(lambda node: ~as_mask(node), x),
}

UFUNCS: dict[str, Rule] = {
    **{name: on_reals(function) for name, function in _UNARY.items()},
    **{name: on_reals(function, 2) for name, function in _BINARY.items()},
    **{f"logical_{name}": rule for name, rule in _LOGICAL.items()},
    **{f"bitwise_{name}": _bitwise(_LOGICAL[name]) for name in ("and", "or", "xor")},
    "invert": _bitwise(_LOGICAL["not"]),
    "add": _on_either(operator.add, operator.or_),
    "multiply": _on_either(operator.mul, operator.and_),
    "maximum": _on_either(ops.maximum, operator.or_),
    "minimum": _on_either(ops.minimum, operator.and_),
    "fmax": _ignoring_nan(ops.maximum),
    "fmin": _ignoring_nan(ops.minimum),
    "power": _power,
    "float_power": _power,
    "divmod": lambda a, b: (a // b, a % b),
    "xlogy": _times_log(ops.log),
    "xlog1py": _times_log(ops.log1p),
}
UFUNCS |= {f"arc{name}": UFUNCS[f"a{name}"] for name in ["sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"]}


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


MATH: dict[str, Rule] = {
    # Python's remainder rounds to the nearest multiple, unlike NumPy's.
    **{name: rule for name, rule in UFUNCS.items() if hasattr(math, name) and name != "remainder"},
    "pow": _power,
    "log": _log,
    "hypot": lambda first, *rest: functools.reduce(np.hypot, rest, abs(first)),
}


def _round(a: Any, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(operator.index(decimals))
    if decimals < 0:
        return on_reals(lambda x: ops.rint(x / scale) * scale)(a)
    return on_reals(lambda x: ops.rint(x * scale) / scale)(a)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for name, bound in ("maximum", a_min), ("maximum", min), ("minimum", a_max), ("minimum", max):
        a = a if bound is None else UFUNCS[name](a, bound)
    return a


def _choose_first(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **options: Any) -> Any:
    x = as_array(x)
    conditions = condlist if isinstance(condlist, list | tuple) else [condlist]
    pieces = [piece(x, *args, **options) if callable(piece) else piece for piece in funclist]
    result = np.zeros_like(x) + (pieces.pop() if len(pieces) > len(conditions) else 0)
    for condition, piece in zip(conditions, pieces, strict=True):
        result = where(condition, piece, result)
    return result


def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    largest = sys.float_info.max
    conditions = [np.isnan(x), x == math.inf, x == -math.inf]
    values = [nan, largest if posinf is None else posinf, -largest if neginf is None else neginf]
    return _choose_first(conditions, values, x)


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    def close(a: Node, b: Node, rtol: Node, atol: Node) -> Node:
        return (abs(a - b) <= atol + rtol * abs(b)) & ops.is_finite(b) | ops.equal(a, b)

    return on_reals(close, 4)(a, b, rtol, atol)


def _polyval(p: Any, x: Any) -> Any:
    x, (first, *rest) = as_array(x), p
    return functools.reduce(
        lambda value, coefficient: value * x + coefficient, rest, np.zeros_like(x) + first
    )


FUNCTIONS: dict[Any, Rule] = {
    np.where: where,
    np.round: _round,
    np.around: _round,
    np.fix: UFUNCS["trunc"],
    np.clip: _clip,
    np.select: _choose_first,
    np.piecewise: _piecewise,
    np.nan_to_num: _nan_to_num,
    np.isclose: _isclose,
    np.polyval: _polyval,
    np.real: lambda x: x,
    np.sinc: on_reals(lambda x: ops.select(ops.equal(x, 0), 1.0, ops.sin(math.pi * x) / (math.pi * x))),
}
