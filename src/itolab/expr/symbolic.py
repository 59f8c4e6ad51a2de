"""Scalar graphs as SymPy expressions. SymPy is slow to import, so import this module only on demand."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import sympy

from itolab.expr import elementary
from itolab.expr.nodes import FLOAT, MASK, REAL_KINDS, Node
from itolab.expr.walk import ordered

_MAX_DENOMINATOR = 1000
_LARGEST_EXACT_INTEGER = 2**53


def _rint(x: Any) -> Any:
    """Ties go to the even neighbour."""
    up = x + sympy.S.Half
    return sympy.floor(up) - sympy.Piecewise((1, sympy.Eq(sympy.Mod(up, 2), 1)), (0, True))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "abs", "pow", "lt", "le")},
    **{op: getattr(sympy, op) for op in ("sqrt", "floor", "exp", "log", "sin", "cos", "tanh", "atan")},
    **{op: getattr(sympy, op) for op in ("erf", "erfc")},
    **{op: getattr(sympy, op.title()) for op in ("min", "max", "eq", "ne", "and", "or", "xor", "not")},
    "div": operator.truediv,
    "fma": lambda a, b, c: a * b + c,
    "expm1": lambda x: sympy.exp(x) - 1,
    "log1p": lambda x: sympy.log(1 + x),
    "lgamma": lambda x: sympy.loggamma(x) if x.is_positive else sympy.log(abs(sympy.gamma(x))),
    "rint": _rint,
    "copysign": lambda a, b: abs(a) * sympy.Piecewise((-1, b < 0), (1, True)),
    "select": lambda condition, a, b: sympy.Piecewise((a, condition), (b, True)),
}

# A composite's graph is arranged for accuracy, and would be unreadable as a formula. Each has its form,
# the operation that takes its first argument directly, and whether that also takes a second.
_COMPOSITES: dict[str, tuple[Callable[..., Any], str, bool]] = {
    **{name: (getattr(sympy, name), "copysign", False) for name in ("sinh", "cosh", "asinh", "atanh")},
    **{name: (getattr(sympy, name), "sub", False) for name in ("asin", "acos")},
    **{name: (getattr(sympy, name), "lt", False) for name in ("acosh", "sign")},
    "tan": (sympy.tan, "sin", False),
    "gamma": (sympy.gamma, "lgamma", False),
    "cbrt": (lambda x: sympy.sign(x) * sympy.cbrt(abs(x)), "copysign", False),
    "expit": (lambda x: 1 / (1 + sympy.exp(-x)), "lt", False),
    "logit": (lambda x: sympy.log(x / (1 - x)), "lt", False),
    "logaddexp": (lambda a, b: sympy.log(sympy.exp(a) + sympy.exp(b)), "lt", True),
    "atan2": (sympy.atan2, "lt", True),
    "hypot": (lambda x, y: sympy.sqrt(x**2 + y**2), "add", True),
}
_ALGEBRAIC = frozenset(
    {"symbol", "const", "add", "sub", "mul", "div", "neg", "fma", "pow", "sqrt", "exp", "log"}
)
"""No composite is made of these alone."""


def _composites(root: Node) -> dict[Node, tuple[Callable[..., Any], tuple[Node, ...]]]:
    """Nodes are interned, so a composite is found by building it again from likely arguments."""
    nodes = ordered([root])
    present, found = set(nodes), {}
    if all(node.op in _ALGEBRAIC for node in nodes):
        return {}
    for node in nodes:
        if not all(arg.kind is FLOAT and arg.size is None for arg in node.args):
            continue
        for name, (form, clue, is_binary) in _COMPOSITES.items():
            if node.op != clue:
                continue
            guesses: list[tuple[Node, ...]] = [(arg,) for arg in node.args if arg.op != "const"]
            if is_binary:
                sizes = tuple(arg.args[0] for arg in node.args if arg.op == "abs")
                pair = node.args if name == "logaddexp" else sizes
                guesses = [pair, pair[::-1]] if len(pair) == 2 else []
            for args in guesses:
                if (built := getattr(elementary, name)(*args)) in present and built not in args:
                    found[built] = form, args
    return found


def to_sympy(node: Node, names: Mapping[str, Any] | None = None) -> Any:
    """The expression of a scalar graph. A symbol is real, unless ``names`` gives what stands for it.

    >>> from itolab.expr.text import parse_expression
    >>> to_sympy(parse_expression("(mu - 0.5*sigma^2)*t + max(X, 0)/3"))
    t*(mu - sigma**2/2) + Max(0, X)/3
    >>> to_sympy(parse_expression("sinh(-a*X) + hypot(X, asin(Y))"))
    sqrt(X**2 + asin(Y)**2) - sinh(X*a)
    """
    values: dict[Node, Any] = {}
    known = _composites(node)
    for part in ordered([node], operands=lambda part: known[part][1] if part in known else part.args):
        if part.size is not None or part.kind not in (*REAL_KINDS, MASK):
            raise ValueError("a graph with arrays or integer arithmetic has no SymPy form")
        if part in known:
            form, args = known[part]
            values[part] = form(*[values[arg] for arg in args])
        else:
            values[part] = _converted(part, [values[arg] for arg in part.args], names or {})
    return values[node]


def _converted(node: Node, args: list[Any], names: Mapping[str, Any]) -> Any:
    match node.op:
        case "symbol" if node.attr in names:
            return sympy.sympify(names[node.attr], strict=True)
        case "symbol":
            return sympy.Symbol(node.attr, real=node.kind in REAL_KINDS or None)
        case "const":
            return sympy.S(node.attr) if node.kind is MASK else to_number(node.attr)
        case "cast" if node.kind is MASK:
            return sympy.Ne(args[0], 0)
        case "cast":
            return _FUNCTIONS["select"](args[0], 1, 0) if node.args[0].kind is MASK else args[0]
        case "select" if node.kind is MASK:
            return sympy.ITE(*args)
        case "log" if args[0].is_Add and args[0].free_symbols:
            return sympy.log(
                args[0], evaluate=False
            )  # it would stay as it is, after a long search for its sign
        case op if op in _FUNCTIONS:
            return _FUNCTIONS[op](*args)
    raise ValueError(f"a graph with a {node.op!r} operation has no SymPy form")


@functools.lru_cache(maxsize=1024)
def to_number(value: float) -> Any:
    """A simple fraction, alone or times a familiar constant, if one rounds to the value; else a Float."""
    if not math.isfinite(value) or abs(value) > _LARGEST_EXACT_INTEGER:
        return sympy.Float(value)
    if value.is_integer():
        return sympy.Integer(int(value))
    # The graph folds 2*pi and sqrt(2) into numbers, a rounding or two from the truth.
    for unit in sympy.S.One, sympy.pi, sympy.sqrt(2), sympy.sqrt(3), 1 / sympy.sqrt(sympy.pi), sympy.log(2):
        ratio = Fraction(value / float(unit)).limit_denominator(_MAX_DENOMINATOR)
        if abs(ratio.numerator) < 10**6 and abs(ratio * float(unit) - value) <= 2 * math.ulp(value) and ratio:
            return sympy.Rational(ratio.numerator, ratio.denominator) * unit
    return sympy.Float(value)
