"""Graph nodes. Equal expressions are the same object, so a graph is its own cache key.

A node is one value in one lane: a scalar, or a flat array of scalars. Nodes are never edited.
"""

from __future__ import annotations

import math
import operator
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from enum import StrEnum
from typing import Any, TypeAlias

UNSIZED = -1
"""The size of an array argument whose length is known only when it is run."""


class Kind(StrEnum):
    """What a node holds. The values are NumPy's names for the types."""

    FLOAT = "float64"
    SINGLE = "float32"
    INT = "int64"
    WORD = "uint32"
    MASK = "bool"


FLOAT, SINGLE, INT, WORD, MASK = Kind
REAL_KINDS = (FLOAT, SINGLE)
COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
TRANSCENDENTALS = frozenset(
    {"exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "atan", "pow", "erf", "erfc", "lgamma"}
)

Operand: TypeAlias = "Node | float"


def _forward(op: str) -> Callable[[Node, Operand], Node]:
    def method(self: Node, other: Operand) -> Node:
        return apply(op, self, other) if isinstance(other, Node | float | int) else NotImplemented

    return method


def _reflected(op: str) -> Callable[[Node, Operand], Node]:
    def method(self: Node, other: Operand) -> Node:
        return apply(op, other, self) if isinstance(other, Node | float | int) else NotImplemented

    return method


class Node:
    """One operation and its operands. ``==`` is identity; ``ops.equal`` compares values.

    Attributes
    ----------
    op, args, attr : the operation, its operands, and any fixed detail such as a constant's value.
    kind : the type of the value, or of each element.
    size : the length of an array, or None for a scalar.
    free : the loop variables (axes and carried values) that it uses and does not bind.
    """

    __slots__ = ("__weakref__", "args", "attr", "free", "kind", "op", "size")
    __array_ufunc__ = None

    op: str
    args: tuple[Node, ...]
    attr: Any
    kind: Kind
    size: int | None
    free: frozenset[Node]

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _forward("div"), _reflected("div")
    __pow__, __rpow__ = _forward("pow"), _reflected("pow")
    __floordiv__ = _forward("floordiv")
    __and__, __or__, __xor__ = _forward("and"), _forward("or"), _forward("xor")
    __lshift__, __rshift__ = _forward("shl"), _forward("shr")
    __lt__, __gt__ = _forward("lt"), _reflected("lt")
    __le__, __ge__ = _forward("le"), _reflected("le")

    def __neg__(self) -> Node:
        return apply("neg", self)

    def __abs__(self) -> Node:
        return apply("abs", self)

    def __invert__(self) -> Node:
        return apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError("a graph node has no truth value; use ops.select")

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, flattened([self])

    def __repr__(self) -> str:
        return _describe(self, depth=4)


def flattened(roots: Sequence[Node]) -> tuple[list[tuple[Any, ...]], list[int]]:
    """A row for each node, and the rows of the roots. Pickle would recurse once for each level of the graph."""
    from itolab.expr.walk import ordered

    row = {node: k for k, node in enumerate(ordered(roots))}
    return [(n.op, [row[arg] for arg in n.args], n.attr, n.kind, n.size) for n in row], [
        row[n] for n in roots
    ]


def rebuilt(rows: list[tuple[Any, ...]], roots: list[int]) -> list[Node]:
    nodes: list[Node] = []
    for op, places, *fields in rows:
        nodes.append(make(op, tuple(nodes[k] for k in places), *fields))
    return [nodes[k] for k in roots]


def _unpickle(rows: list[tuple[Any, ...]], roots: list[int]) -> Node:
    return rebuilt(rows, roots)[0]


def _describe(node: Node, depth: int) -> str:
    if node.op in ("const", "symbol"):
        return str(node.attr)
    inside = ", ".join(_describe(arg, depth - 1) for arg in node.args) if depth else "..."
    return f"{node.op}({inside})"


_NO_VARIABLES: frozenset[Node] = frozenset()
_interned: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def make(op: str, args: tuple[Node, ...], attr: Hashable, kind: Kind, size: int | None = None) -> Node:
    """The one node with these fields, with no simplification."""
    # In hexadecimal, -0.0 differs from 0.0 and NaN equals itself.
    key = (op, args, attr.hex() if type(attr) is float else attr, kind, size)
    node = _interned.get(key)
    if node is not None:
        return node
    node = Node()
    node.op, node.args, node.attr, node.kind, node.size = op, args, attr, kind, size
    node.free = frozenset((node,)) if op in ("axis", "carried") else _NO_VARIABLES
    for arg in args:
        if arg.free:
            node.free = node.free | arg.free
    if op in ("sum", "tabulate", "while"):
        node.free = node.free.difference(bound_by(node))
    with _lock:
        return _interned.setdefault(key, node)


def bound_by(loop: Node) -> tuple[Node, ...]:
    """The variables of a ``sum``, ``tabulate`` or ``while`` node."""
    variables: tuple[Node, ...] = loop.attr[0] if loop.op == "while" else loop.attr
    return variables


def constant(value: float, kind: Kind = FLOAT) -> Node:
    if kind in REAL_KINDS:
        value = float(value)
    elif kind is MASK:
        value = bool(value)
    elif value != int(value):
        raise TypeError(f"{value} is no integer; cast the other operand to a float")
    elif kind is WORD:
        value = int(value) % 2**32
    else:
        value = (int(value) + 2**63) % 2**64 - 2**63
    return make("const", (), value, kind)


def symbol(name: str, kind: Kind = FLOAT, size: int | None = None) -> Node:
    """A named input: a scalar, or with ``size`` an array."""
    return make("symbol", (), name, kind, size)


def as_node(value: Operand, kind: Kind = FLOAT) -> Node:
    return value if isinstance(value, Node) else constant(value, kind)


ZERO, ONE = constant(0.0), constant(1.0)
TRUE, FALSE = constant(True, MASK), constant(False, MASK)


def is_constant(node: Node, value: float) -> bool:
    return node.op == "const" and node.attr == value


def apply(op: str, *operands: Operand) -> Node:
    """An elementwise operation, simplified. Numbers take the kind of the nodes beside them."""
    values = operands[1:] if op == "select" else operands
    kind = next((value.kind for value in values if isinstance(value, Node)), FLOAT)
    args = tuple([value if isinstance(value, Node) else constant(value, kind) for value in values])
    for arg in args:
        if arg.kind is not kind or arg.size is not None:
            raise TypeError(f"{op} needs scalars of one kind, got {[(a.kind.name, a.size) for a in args]}")
    if op == "select":
        args = (as_node(operands[0], MASK), *args)
    if op in COMPARISONS:
        kind = MASK
    if op in _FOLD and all(arg.op == "const" for arg in args):
        try:
            return constant(_FOLD[op](*[arg.attr for arg in args]), kind)
        except (ArithmeticError, ValueError):
            pass  # Python raises where the engines give inf or NaN, so leave it to them.
    simpler = _SIMPLIFY[op](*args) if op in _SIMPLIFY else None
    return make(op, args, None, kind) if simpler is None else simpler


_FOLD: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "abs", "floordiv", "xor")},
    **{op: getattr(operator, op) for op in COMPARISONS},
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "mulhi": lambda a, b: a * b >> 32,
    "min": lambda a, b: a if a < b or a != a else b,
    "max": lambda a, b: a if a > b or a != a else b,
    "sqrt": math.sqrt,
    **{op: getattr(math, op) for op in TRANSCENDENTALS},
}


# These rules hold for inf and NaN too, which is why x*0 and x-x are not among them.
def _add(a: Node, b: Node) -> Node | None:
    if a.op == "const" and b.op != "const":
        return b + a
    if b.op == "neg":
        return a - b.args[0]
    if a.op == "neg" and b.op != "const":
        return b - a.args[0]
    return a if is_constant(b, 0) else None


def _sub(a: Node, b: Node) -> Node | None:
    if b.op == "neg":
        return a + b.args[0]
    return a if is_constant(b, 0) else None


def _mul(a: Node, b: Node) -> Node | None:
    if a.op == "const" and b.op != "const":
        return b * a
    if is_constant(b, 0) and b.kind not in REAL_KINDS:
        return b
    return a if is_constant(b, 1) else -a if is_constant(b, -1) else None


def _div(a: Node, b: Node) -> Node | None:
    has_exact_reciprocal = b.op == "const" and abs(math.frexp(b.attr)[0]) == 0.5 and abs(b.attr) > 1e-30
    return a * (1 / b.attr) if has_exact_reciprocal else None


def _pow(base: Node, exponent: Node) -> Node | None:
    if is_constant(base, math.e):
        return apply("exp", exponent)
    if exponent.op != "const" or not is_simple_exponent(exponent.attr):
        return None
    power = exponent.attr
    if power < 0:
        return 1 / base**-power
    if power % 1:
        return base ** (power - 0.5) * apply("sqrt", base)
    if power < 2:
        return base if power else constant(1, base.kind)
    half = base ** (power // 2)
    return half * half * base if power % 2 else half * half


def is_simple_exponent(power: float) -> bool:
    """Whether a power is computed by multiplication and a square root."""
    return abs(power) <= 16 and (2 * power) % 1 == 0


def _select(condition: Node, a: Node, b: Node) -> Node | None:
    if condition.op == "const":
        return a if condition.attr else b
    if condition.op == "not":
        return apply("select", condition.args[0], b, a)
    return a if a is b else None


def _logical(neutral: bool) -> Callable[[Node, Node], Node | None]:
    def rule(a: Node, b: Node) -> Node | None:
        if a.kind is MASK and "const" in (a.op, b.op):
            known, other = (a, b) if a.op == "const" else (b, a)
            return other if known.attr == neutral else known
        return a if a is b else None

    return rule


_SIMPLIFY: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "div": _div,
    "pow": _pow,
    "select": _select,
    "and": _logical(True),
    "or": _logical(False),
    "xor": lambda a, b: a if is_constant(b, 0) else b if is_constant(a, 0) else None,
    "floordiv": lambda a, b: a if is_constant(b, 1) else None,
    "neg": lambda a: a.args[0] if a.op == "neg" else None,
    "not": lambda a: a.args[0] if a.op == "not" else None,
    "min": lambda a, b: a if a is b or is_constant(b, math.inf) else None,
    "max": lambda a, b: a if a is b or is_constant(b, -math.inf) else None,
}
