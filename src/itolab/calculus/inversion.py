"""Solving ``h(x) = y`` on the branch through a given point, by undoing one operation at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import sympy
from sympy import S, exp, log

from itolab.calculus.algebra import merged, reduced, terms
from itolab.calculus.probing import value
from itolab.calculus.trees import Expr, uses

_QUARTER_TURN = sympy.pi / 2
# Each function's inverse, and the open interval of the values that it takes.
_INVERSES = {
    exp: (log, 0, None),
    log: (exp, None, None),
    sympy.sin: (sympy.asin, -1, 1),
    sympy.cos: (sympy.acos, -1, 1),
    sympy.tan: (sympy.atan, None, None),
    sympy.asin: (sympy.sin, -_QUARTER_TURN, _QUARTER_TURN),
    sympy.acos: (sympy.cos, 0, sympy.pi),
    sympy.atan: (sympy.tan, -_QUARTER_TURN, _QUARTER_TURN),
    sympy.sinh: (sympy.asinh, None, None),
    sympy.cosh: (sympy.acosh, 1, None),
    sympy.tanh: (sympy.atanh, -1, 1),
    sympy.asinh: (sympy.sinh, None, None),
    sympy.acosh: (sympy.cosh, 0, None),
    sympy.atanh: (sympy.tanh, None, None),
}
_BRANCHES = {
    sympy.sin: (-_QUARTER_TURN, _QUARTER_TURN),
    sympy.tan: (-_QUARTER_TURN, _QUARTER_TURN),
    sympy.cos: (0, sympy.pi),
    sympy.cosh: (0, None),
    sympy.acosh: (1, None),
    log: (0, None),
    **dict.fromkeys((sympy.asin, sympy.acos, sympy.atanh), (-1, 1)),
}
_MOST_STEPS = 30


@dataclass
class Inverse:
    """``x`` in terms of ``y``. All of ``domain`` is positive on the branch, and all of ``image`` on its image."""

    x: Expr
    domain: list[Expr] = field(default_factory=list)
    image: list[Expr] = field(default_factory=list)


def invert(h: Expr, x: Expr, y: Expr, point: Mapping[Expr, Expr]) -> Inverse | None:
    """``point`` has a value for every symbol in ``h``."""
    found = Inverse(y)
    for _ in range(_MOST_STEPS):
        if h == x:
            return found
        if (inner := _undo(h, x, found, point)) is None:
            return None
        h = inner
    return None


def _sign(expr: Expr, point: Mapping[Expr, Expr]) -> int:
    found = value(expr, point)
    return -1 if found is not None and found < 0 else 1


def _between(expr: Expr, lower: Expr | None, upper: Expr | None) -> list[Expr]:
    return [*([] if lower is None else [expr - lower]), *([] if upper is None else [upper - expr])]


def _undo(h: Expr, x: Expr, found: Inverse, point: Mapping[Expr, Expr]) -> Expr | None:
    """Move the outermost operation to the other side, and return what is left."""
    y = found.x
    if h.is_Add or h.is_Mul:
        constant, rest = h.as_independent(x, as_Add=h.is_Add)
        if constant != (0 if h.is_Add else 1):
            found.x = y - constant if h.is_Add else y / constant
            return rest
        return _undo_combination(h, x, found, point)
    if h.is_Pow and not uses(h.base, [x]):
        found.image.append(y)
        found.x = log(y) / log(h.base)
        return h.exp
    if h.is_Pow and not uses(h.exp, [x]):
        return _undo_power(h, found, point)
    if h.func in _INVERSES:
        inverse, *image = _INVERSES[h.func]
        found.image += _between(y, *image)
        found.domain += _between(h.args[0], *_BRANCHES.get(h.func, (None, None)))
        found.x = inverse(y)
        return h.args[0]
    return None


def _undo_power(h: Expr, found: Inverse, point: Mapping[Expr, Expr]) -> Expr:
    base, power, y = h.base, h.exp, found.x
    if power == -1:
        found.x = 1 / y
        found.image.append(y / _frozen(h))
    elif power.is_odd and power > 0 and not base.is_positive:
        found.x = sympy.sign(y) * abs(y) ** (1 / power)
    else:
        side = _sign(base, point) if power.is_integer else 1
        y = y * side**power
        found.domain.append(side * base)
        found.image.append(y)
        found.x = side * y ** (1 / power)
    return base


class _frozen(sympy.Function):
    """The value at the start. A reciprocal stays on the side of its pole where it began, whichever that is."""


def at_start(expr: Expr, start: Mapping[Expr, Expr]) -> Expr:
    """One of `Inverse.image`, once the start is known."""
    return expr.replace(_frozen, lambda inner: inner.xreplace(start))


def is_relative(expr: Expr) -> bool:
    return bool(expr.has(_frozen))


def _undo_combination(h: Expr, x: Expr, found: Inverse, point: Mapping[Expr, Expr]) -> Expr | None:
    """Rewrite what has ``x`` in several places so that it has it in one."""
    parts = terms(h, [x])
    logs = {part.args[0]: c for part, c in parts.items() if isinstance(part, log)}
    if h.is_Add and len(logs) == len(parts) > 1:
        scale = next(iter(logs.values()))
        found.domain += logs
        found.x = exp(found.x / scale)
        return sympy.Mul(*[base ** reduced(c / scale) for base, c in logs.items()])
    if h.is_Mul and (single := _single(h, x)) is not None:
        return single
    kernels = [f for f in (*h.atoms(sympy.Function, sympy.Pow), x) if uses(f, [x])]
    u = sympy.Dummy(real=True)
    for kernel in sorted(kernels, key=lambda f: (-sympy.count_ops(f), str(f))):
        outer = h.subs(kernel, u)
        if not uses(outer, [x]) and outer.is_rational_function(u) and (once := _once(outer, u)) is not None:
            return once.xreplace({u: kernel})
    return None


def _single(product: Expr, x: Expr) -> Expr | None:
    """``sin/cos`` is a tangent, and ``a^p b^-p`` a power of a ratio."""
    (a, p), (b, q), *others = (factor.as_base_exp() for factor in product.args)
    if merged(product) != product:
        return merged(product)
    if others or p + q != 0:
        return None
    (a, p), (b, q) = sorted([(a, p), (b, q)], key=lambda pair: isinstance(pair[0], sympy.cos | sympy.cosh))
    if a.args == b.args and (a.func, b.func) in ((sympy.sin, sympy.cos), (sympy.sinh, sympy.cosh)):
        return (sympy.tan if a.func is sympy.sin else sympy.tanh)(*a.args) ** p
    return sympy.Pow(a / b, p, evaluate=False) if abs(p) != 1 else None


def _once(ratio: Expr, u: Expr) -> Expr | None:
    """A quadratic, or a ratio of linear functions, with its variable written once."""
    top, bottom = (sympy.Poly(side, u) for side in sympy.cancel(ratio).as_numer_denom())
    if bottom.degree() == 0 and top.degree() <= 2:
        c, b, a = ([k / bottom.LC() for k in top.all_coeffs()[::-1]] + [S.Zero] * 2)[:3]
        return b * u + c if a == 0 else a * (u + b / (2 * a)) ** 2 + reduced(c - b**2 / (4 * a))
    if bottom.degree() == 1 and top.degree() <= 1:
        quotient, remainder = (side.as_expr() for side in top.to_field().div(bottom.to_field()))
        return quotient + remainder / bottom.as_expr()
    return None
