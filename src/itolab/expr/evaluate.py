"""What each node means on NumPy or JAX arrays: the reference for every other engine.

Lanes run along the last dimension, each axis of the graph owns one dimension before it, and the
elements of an array node lie along the first. A value has length 1 wherever it does not vary.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from itolab.expr import loops
from itolab.expr.nodes import FLOAT, WORD, Kind, Node
from itolab.expr.walk import dependents, ordered

Values = dict[Node, Any]

_OPERATORS: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "abs", "floordiv", "xor")},
    **{op: getattr(operator, op) for op in ("lt", "le", "eq", "ne")},
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "fma": lambda a, b, c: a * b + c,
}
_LIBRARY_NAMES = {"min": "minimum", "max": "maximum", "select": "where", "pow": "power", "atan": "arctan"}
_SPECIAL_NAMES = {"erf": "erf", "erfc": "erfc", "lgamma": "gammaln"}


class Backend:
    """NumPy. Another array library overrides what it does differently."""

    xp: Any = np

    def dtype(self, kind: Kind) -> Any:
        return np.dtype(kind.value)

    def special(self) -> Any:
        import scipy.special

        return scipy.special

    def cast(self, value: Any, kind: Kind) -> Any:
        return value.astype(self.dtype(kind))

    def mulhi(self, a: Any, b: Any) -> Any:
        return (np.multiply(a, b, dtype=np.uint64) >> 32).astype(np.uint32)

    def repeat(self, unfinished: Callable[[Any], Any], advance: Callable[[Any], Any], state: Any) -> Any:
        while unfinished(state):
            state = advance(state)
        return state


NUMPY = Backend()


class Evaluator:
    """A graph prepared for evaluating many times.

    Inputs are keyed by symbol name. A scalar input is a number or ``(lanes,)``; an array input is
    ``(size,)`` or ``(size, lanes)``. A scalar root comes back as ``()`` or ``(lanes,)``, and an array
    root as ``(size, 1)`` or ``(size, lanes)``.
    """

    def __init__(self, roots: Sequence[Node], backend: Backend = NUMPY) -> None:
        self.roots, self._backend, self._xp = tuple(roots), backend, backend.xp
        nodes = ordered(roots)
        axes = dict.fromkeys(
            v for node in nodes for v in (node.attr if node.op == "tabulate" else [node]) if v.op == "axis"
        )
        self._dimension = {index: -2 - k for k, index in enumerate(axes)}
        self._rank = len(axes) + 2
        self._contracted = _products_only_summed(nodes, self.roots)
        self.symbols = [node for node in nodes if node.op == "symbol"]
        self._known: Values = {
            node: self._leaf(node) for node in nodes if node.op in ("const", "table", "axis")
        }
        self._rules = {node: self._rule(node) for node in nodes if node.args}
        self._schedule = self._runnable(nodes, frozenset())
        self._bodies = {node: self._body(node) for node in nodes if node.op == "while"}
        self._functions: Mapping[str, Any] = {}
        self._splits: dict[tuple[Node, ...], tuple[list[Node], list[Node]]] = {}

    def __call__(self, inputs: Mapping[str, Any]) -> list[Any]:
        values = self._run(self._schedule, self._start(self.symbols, inputs))
        return [self._exported(root, values[root]) for root in self.roots]

    def given(self, inputs: Mapping[str, Any]) -> "Evaluator":
        """An evaluator of the remaining symbols, with all that these inputs decide done once."""
        rest = object.__new__(Evaluator)
        vars(rest).update(vars(self), _functions=inputs, _splits={})
        rest.symbols = [node for node in self.symbols if node.attr not in inputs]
        decided, rest._schedule = self._split(tuple(rest.symbols))
        rest._known = rest._run(
            decided, self._start([node for node in self.symbols if node.attr in inputs], inputs)
        )
        return rest

    def _split(self, unknown: tuple[Node, ...]) -> tuple[list[Node], list[Node]]:
        """What can be computed without these symbols, and what cannot."""
        if unknown not in self._splits:
            waiting = dependents(self.roots, unknown)
            self._splits[unknown] = (
                [node for node in self._schedule if node not in waiting],
                [node for node in self._schedule if node in waiting],
            )
        return self._splits[unknown]

    def widest_value(self) -> int:
        """The most numbers that one lane holds in one value, for sizing a batch."""
        held = [node for node in (*self._schedule, *self.symbols) if not self._is_fixed_table(node)]
        return max([(node.size or 1) * loops.repeats(node) for node in held], default=1)

    def _is_fixed_table(self, node: Node) -> bool:
        return node.kind is not FLOAT or (node.op == "gather" and node.args[0].size == -1)

    def _start(self, symbols: Sequence[Node], inputs: Mapping[str, Any]) -> Values:
        values: dict[Any, Any] = {**self._known, "inputs": inputs}
        for node in symbols:
            value = self._xp.asarray(inputs[node.attr], dtype=self._backend.dtype(node.kind))
            values[node] = value if node.size is None else self._as_array(value)
        return values

    def _run(self, schedule: Sequence[Node], values: Values) -> Values:
        rules = self._rules
        with np.errstate(all="ignore"):
            for node in schedule:
                if node.op in ("while", "sum", "call"):
                    values[node] = getattr(self, f"_{node.op}")(node, values)
                else:
                    values[node] = rules[node](*[values[arg] for arg in node.args])
        return values

    def _runnable(self, nodes: Sequence[Node], carried: frozenset[Node]) -> list[Node]:
        """The nodes that can be computed when just these carried values are known."""
        return [
            node
            for node in nodes
            if node.args
            and node not in self._contracted
            and all(v.op == "axis" or v in carried for v in node.free)
        ]

    def _body(self, loop: Node) -> tuple[list[Node], list[Node]]:
        _, condition, updates = loops.loop_parts(loop)
        own = frozenset(loop.attr[0])

        def schedule(roots: Sequence[Node]) -> list[Node]:
            return [node for node in self._runnable(ordered(roots), own | loop.free) if node.free & own]

        return schedule([condition]), schedule(updates)

    def _leaf(self, node: Node) -> Any:
        dtype = self._backend.dtype(node.kind)
        if node.op == "const":
            with np.errstate(over="ignore"):
                return self._xp.asarray(node.attr, dtype=dtype)
        if node.op == "table":
            return self._as_array(self._xp.asarray(loops.table_values(node), dtype=dtype))
        indices = self._xp.arange(loops.axis_size(node), dtype=dtype)
        return indices.reshape((-1,) + (1,) * (-1 - self._dimension[node]))

    def _rule(self, node: Node) -> Any:
        op = node.op
        if op in _OPERATORS:
            return _OPERATORS[op]
        if op in _SPECIAL_NAMES:
            return getattr(self._backend.special(), _SPECIAL_NAMES[op])
        match op:
            case "mulhi":
                return self._backend.mulhi
            case "cast":
                return lambda value: self._backend.cast(value, node.kind)
            case "bitcast":
                return lambda value: value.view(self._backend.dtype(node.kind))
            case "result":
                return operator.itemgetter(node.attr)
            case "gather" | "tabulate":
                return lambda *args: getattr(self, f"_{op}")(node, *args)
            case "stack" | "unit" | "while" | "sum" | "call":
                return getattr(self, f"_{op}")
            case "draw":
                raise ValueError("draws must be expanded into Philox before they are evaluated")
        return getattr(self._xp, _LIBRARY_NAMES.get(op, op))

    def _as_array(self, value: Any) -> Any:
        return value.reshape((value.shape[0],) + (1,) * (self._rank - 2) + (-1,))

    def _full_rank(self, value: Any) -> Any:
        return value.reshape((1,) * (self._rank - value.ndim) + value.shape)

    def _exported(self, node: Node, value: Any) -> Any:
        if node.size is not None:
            return value.reshape(value.shape[0], value.shape[-1])
        return value.reshape(-1) if value.ndim > 1 else value

    def _unit(self, high: Any, low: Any) -> Any:
        real = self._backend.dtype(FLOAT)
        shift = self._xp.asarray(12, dtype=self._backend.dtype(WORD))
        return (high.astype(real) + ((low >> shift).astype(real) + 0.5) * 2.0**-20) * 2.0**-32

    def _stack(self, *elements: Any) -> Any:
        return self._xp.concatenate([self._full_rank(x) for x in self._xp.broadcast_arrays(*elements)])

    def _spread(self, value: Any, axes: Sequence[Node]) -> Any:
        value = self._full_rank(value)
        shape = list(value.shape)
        for index in axes:
            shape[self._dimension[index]] = loops.axis_size(index)
        return value if tuple(shape) == value.shape else self._xp.broadcast_to(value, shape)

    def _tabulate(self, node: Node, element: Any) -> Any:
        element = self._spread(element, node.attr)
        dimensions = [self._dimension[index] for index in node.attr]
        shape = [node.size, *element.shape[1:]]
        for dimension in dimensions:
            shape[dimension] = 1
        return self._xp.moveaxis(element, dimensions, range(len(dimensions))).reshape(shape)

    def _gather(self, node: Node, array: Any, index: Any) -> Any:
        source, position = node.args
        length = array.shape[0]
        if position.op == "axis" and position not in source.free and loops.axis_size(position) == length:
            return self._xp.swapaxes(array, 0, self._dimension[position])
        index = self._full_rank(index)
        if not source.free and index.shape[-1] == 1:
            return self._xp.take(array.reshape(length, -1), index[..., 0], axis=0, mode="clip")
        if array.size == length:
            return self._xp.take(array.reshape(length), index, mode="clip")
        return self._xp.take_along_axis(array, self._xp.clip(index, 0, length - 1), axis=0)

    def _sum(self, node: Node, values: Values) -> Any:
        (term,), dimension = node.args, self._dimension[node.attr[0]]
        if term not in self._contracted:
            return self._spread(values[term], node.attr).sum(axis=dimension, keepdims=True)
        a, b = (self._spread(values[factor], node.attr) for factor in term.args)
        shape = list(np.broadcast_shapes(a.shape, b.shape))
        shape[dimension] = 1
        operands: list[Any] = []
        for factor in a, b:
            kept = [k for k, size in enumerate(factor.shape) if size > 1]
            operands += [factor.reshape([factor.shape[k] for k in kept]), kept]
        output = [k for k, size in enumerate(shape) if size > 1]
        return self._xp.einsum(*operands, output, optimize=True).reshape(shape)

    def _while(self, loop: Node, outer: Values) -> Any:
        xp, (carried, cap) = self._xp, loop.attr
        start, condition, updates = loops.loop_parts(loop)
        test, body = self._bodies[loop]
        # Carried values keep one shape throughout, which a compiled array library needs.
        used = [outer[arg] for node in (*test, *body, loop) for arg in node.args if arg in outer]
        shapes = [part.shape for x in used for part in (x if isinstance(x, list) else [x])]
        shape = [1, *np.broadcast_shapes((1,) * (self._rank - 1), *[s[1 - self._rank :] for s in shapes])]
        for index in self._dimension.keys() - loop.free:
            shape[self._dimension[index]] = 1

        def run(schedule: Sequence[Node], current: Sequence[Any]) -> Values:
            return self._run(schedule, {**outer, **dict(zip(carried, current, strict=True))})

        def entering(rounds: Any, current: Sequence[Any]) -> Any:
            current = [
                xp.broadcast_to(value, (variable.size or 1, *shape[1:]))
                for value, variable in zip(current, carried, strict=True)
            ]
            return rounds, xp.broadcast_to(run(test, current)[condition], shape), current

        def advance(state: Any) -> Any:
            rounds, active, current = state
            values = run(body, current)
            new = [
                xp.where(active, values[update], old) for update, old in zip(updates, current, strict=True)
            ]
            return entering(rounds + 1, new)

        state = entering(0, [outer[value] for value in start])
        return self._backend.repeat(lambda state: state[1].any() & (state[0] < cap), advance, state)[2]

    def _call(self, node: Node, values: dict[Any, Any]) -> Any:
        function = values["inputs"].get(node.attr) or self._functions[node.attr]
        inputs = [self._full_rank(values[arg]) for arg in node.args]
        batch = np.broadcast_shapes(*[value.shape[1:] for value in inputs])
        flat = [np.broadcast_to(value, (len(value), *batch)).reshape(len(value), -1) for value in inputs]
        result = function(*[x if arg.size else x[0] for x, arg in zip(flat, node.args, strict=True)])
        return np.reshape(result, (node.size, *batch))


def _products_only_summed(nodes: Sequence[Node], roots: Sequence[Node]) -> set[Node]:
    """Products that never need to exist, because a matrix product gives their sums directly."""
    sums = [node for node in nodes if node.op == "sum"]
    products = {
        term
        for node in sums
        for term in node.args
        if term.op == "mul"
        and all(node.attr[0] in factor.free for factor in term.args)
        and any(factor.free != term.free for factor in term.args)
    }
    needed = {arg for node in nodes if node.op != "sum" for arg in node.args}
    return products - needed - set(roots)


def evaluate(roots: Sequence[Node], inputs: Mapping[str, Any]) -> list[Any]:
    """The value of each root on NumPy; see `Evaluator` for the shapes."""
    return Evaluator(roots)(inputs)
