"""The stand-in for a number: each operation on it writes an instruction."""

from __future__ import annotations

import math
from contextvars import ContextVar
from typing import Any

from itolab.engine.llvm.ir import Function, Module, literal
from itolab.engine.staged import pairs
from itolab.engine.staged.pairs import Parts
from itolab.expr.nodes import FLOAT, INT, MASK, Kind, symbol


class Code(Function):
    """The routine being written. If it ``has_pairs``, its own floats are pairs of doubles."""

    def __init__(self, module: Module, *, has_pairs: bool) -> None:
        super().__init__(module)
        self.has_pairs, self.work = has_pairs, ""
        self.used: Any = 0  # the words of scratch, from the address ``work``


writing: ContextVar[Code] = ContextVar("writing")


def kind_of(x: Any) -> Kind:
    if isinstance(x, Number):
        return x.kind
    return MASK if isinstance(x, bool) else INT if isinstance(x, int) else FLOAT


def parts_of(x: Any, kind: Kind) -> Parts:
    if not isinstance(x, Number):
        return (literal(x, kind),)
    if x.kind is kind:
        return x.parts
    if (x.kind, kind) != (INT, FLOAT):
        raise TypeError(f"a {x.kind} is no {kind}")
    return (writing.get().convert("sitofp", x.parts[0], FLOAT),)


def _alike(a: Any, b: Any) -> tuple[Parts, Parts]:
    kind = FLOAT if FLOAT in (kind_of(a), kind_of(b)) else kind_of(a)
    return parts_of(a, kind), parts_of(b, kind)


def padded(parts: Parts, count: int) -> Parts:
    """Rounded to one double, or widened to a pair."""
    return (*parts, literal(0.0, FLOAT))[:count]


def _operator(on_floats: str, on_others: str, on_pairs: Any = None) -> tuple[Any, Any]:
    def apply(a: Any, b: Any) -> Any:
        code, (left, right) = writing.get(), _alike(a, b)
        if on_pairs and len(left + right) > 2:
            return Number(on_pairs(code, left, right))
        value = code.binary(on_floats if left[0].kind is FLOAT else on_others, left[0], right[0])
        is_run = on_others == "add nsw" and any(isinstance(x, Run) for x in (a, b))
        return (Run if is_run else Number)((value,))

    return apply, lambda a, b: apply(b, a)


class Number:
    """A float, an integer or a truth value. Truth values combine by ``&``, ``|`` and ``~``."""

    def __init__(self, parts: Parts) -> None:
        self._parts, self.kind = parts, parts[0].kind

    @property
    def parts(self) -> Parts:
        return self._parts

    __add__, __radd__ = _operator("fadd contract", "add nsw", pairs.add)
    __sub__, __rsub__ = _operator("fsub contract", "sub nsw", pairs.subtract)
    __mul__, __rmul__ = _operator("fmul contract", "mul nsw", pairs.multiply)
    __truediv__, __rtruediv__ = _operator("fdiv", "", pairs.divide)
    __mod__, __rmod__ = _operator("", "srem")
    __and__, __rand__ = _operator("", "and")
    __or__, __ror__ = _operator("", "or")
    __lshift__, __rlshift__ = _operator("", "shl")
    __rshift__, __rrshift__ = _operator("", "ashr")
    __lt__, __gt__ = _operator("fcmp olt", "icmp slt")
    __le__, __ge__ = _operator("fcmp ole", "icmp sle")
    __eq__ = _operator("fcmp oeq", "icmp eq")[0]
    __ne__ = _operator("fcmp une", "icmp ne")[0]
    __hash__ = None  # type: ignore[assignment]

    def __neg__(self) -> Any:
        return Number(pairs.negate(writing.get(), self.parts)) if self.kind is FLOAT else 0 - self

    def __invert__(self) -> Any:
        return select(self, False, True)

    def __abs__(self) -> Any:
        """Of a pair, rounded."""
        return Number((writing.get().intrinsic("fabs", self.parts[0]),))

    def __bool__(self) -> bool:
        raise TypeError("this is not known until the routine runs; use when or select")


class Run(Number):
    """An index that stands for a vector of neighbouring elements."""


def select(condition: Any, a: Any, b: Any) -> Any:
    if not isinstance(condition, Number):
        return a if condition else b
    code, (mask,), both = writing.get(), condition.parts, _alike(a, b)
    left, right = (padded(parts, max(map(len, both))) for parts in both)
    return Number(tuple(code.select(mask, *pair) for pair in zip(left, right, strict=True)))


def maximum(a: Any, b: Any) -> Any:
    """``a`` if either is NaN."""
    return select(b > a, b, a)


def minimum(a: Any, b: Any) -> Any:
    return select(b < a, b, a)


def rounded(x: Any) -> Any:
    """As one double, and fixed at the value that it has now."""
    return Number(x.parts[:1]) if isinstance(x, Number) else x


def sqrt(x: Any) -> Any:
    """Of a pair, rounded."""
    return Number((writing.get().intrinsic("sqrt", x.parts[0]),)) if isinstance(x, Number) else math.sqrt(x)


def exp(x: Any) -> Any:
    """Of a pair, rounded."""
    from itolab.engine.llvm.scope import Scope
    from itolab.expr.vectormath import IMPLEMENTATIONS

    return Number(
        tuple(Scope(writing.get(), {(own := symbol("x")): x.parts[0]})(IMPLEMENTATIONS["exp"](own)))
    )


def floor(x: Any) -> Any:
    return Number((writing.get().intrinsic("floor", x.parts[0]),))


def truncated(x: Any) -> Any:
    """As an integer."""
    return Number((writing.get().convert("fptosi", x.parts[0], INT),))
