"""A log-density and its gradient as graphs, from a function or from SciPy's distributions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.errors import PerformanceWarning, filtered, warn
from itolab.expr.arguments import Arguments
from itolab.expr.derivatives import gradient, push_forward
from itolab.expr.nodes import ONE, Node
from itolab.expr.tensor import Tensor
from itolab.expr.tracing import trace
from itolab.expr.walk import dependents, ordered, substitute
from itolab.mcmc.laws import density_function, is_laws, untraceable
from itolab.mcmc.layout import Layout


@dataclass(frozen=True)
class Density:
    """A log-density of `unknowns`, with its gradient if there is one, as the parts of a vector.

    The values of its other symbols are kept apart, so that it serves as a key for compiled code.
    """

    size: int
    value: Node
    slope: tuple[Node, ...] | None

    @staticmethod
    def of(size: int, value: Node) -> Density:
        """With the gradient derived from the graph, unless an opaque function is in the way."""
        return _differentiated(size, value)

    @property
    def roots(self) -> list[Node]:
        return [self.value, *(self.slope or ())]

    @functools.cached_property
    def is_opaque(self) -> bool:
        return any(node.op == "call" for node in ordered(self.roots))

    def with_roots(self, roots: list[Node]) -> Density:
        return Density(self.size, roots[0], tuple(roots[1:]) or None)

    def at(self, x: Tensor) -> tuple[Node, Tensor | None]:
        value, *slope = substitute(self.roots, unknowns(self.size).matching(x))
        return value, Tensor.from_parts(slope, x.shape) if slope else None


@functools.lru_cache(maxsize=64)
def unknowns(size: int) -> Tensor:
    """The flat vector that a `Density` is a function of."""
    return Tensor.variable("x", size)


@functools.lru_cache(maxsize=64)
def _differentiated(size: int, value: Node) -> Density:
    parts = unknowns(size).parts()
    active = {node.op for node in dependents([value], parts)}
    if "call" in active or ("while" in active and parts[0].size):
        return Density(size, value, None)
    if "while" in active:
        return Density(size, value, tuple(push_forward([value], {part: ONE})[0] for part in parts))
    return Density(size, value, tuple(gradient(value, parts)))


def _from_joined(joined: Tensor) -> Density:
    size = joined.size - 1
    return Density(size, joined.at(0), Tensor((size,), lambda k: joined.at(k + 1)).parts())


class Reader:
    """Traces the caller's functions of the unknowns, and keeps the numbers that they use."""

    def __init__(self, layout: Layout, start: np.ndarray) -> None:
        self.layout, self.arguments, self._start = layout, Arguments(), start

    def beside_start(self) -> np.ndarray:
        """The start and two points near it."""
        wobble = np.sin(np.arange(1, len(self._start) + 1) * np.array([[0.0], [1.7], [4.1]]))
        return self._start + 0.05 * wobble * np.where(self._start == 0, 1, self._start)

    def points(self) -> list[dict[str, Any]]:
        """Inputs at which to check a graph."""
        return [inputs_of("x", row) for row in self.beside_start()]

    def graph(self, function: Callable[..., Any], label: str) -> Tensor:
        blocks = self.layout.tensors(unknowns(self.layout.size))
        if self.layout.is_named:
            return trace(self._by_name(function, label), [], blocks, self.arguments, self.points, label)
        return trace(function, [blocks["x"]], {}, self.arguments, self.points, label)

    def _by_name(self, function: Callable[..., Any], label: str) -> Callable[..., Any]:
        """A function that takes all the unknowns as keywords, from one that takes some of them, or a dict."""
        names, parameters = [name for name, _ in self.layout.shapes], inspect.signature(function).parameters
        if any(p.kind is p.VAR_KEYWORD for p in parameters.values()) or set(names) == set(parameters):
            return function
        required = [name for name, p in parameters.items() if p.default is p.empty]
        if len(required) == 1 and required[0] not in names:
            return lambda **values: function(values)
        for name in required:
            self.layout.place_of(name, f"an argument of {label}")
        taken = [name for name in names if name in parameters]
        return lambda **values: function(**{name: values[name] for name in taken})

    def number(self, function: Callable[..., Any], label: str) -> Node:
        result = self.graph(function, label)
        if result.size != 1:
            raise ValueError(
                f"{label} must return one number, but it returned shape {result.shape}; is a .sum() missing?"
            )
        return result.scalars()[0]

    def density(self, logp: Any, grad: Any, prior: Any) -> Density:
        size = self.layout.size
        if is_laws(logp):
            density = Density.of(size, self._laws(logp, "logp"))
        elif not callable(logp):
            raise TypeError(
                f"logp must be a log-density function or a SciPy distribution, got {type(logp).__name__}"
            )
        elif grad is None or grad is False:
            density = Density.of(size, self.number(logp, "logp"))
        else:
            density = self._with_gradient(logp, grad)
        return self.with_prior(density, prior)

    def with_prior(self, density: Density, prior: Any) -> Density:
        size = self.layout.size
        if prior is None:
            return density
        if not is_laws(prior):
            raise TypeError("prior must be a SciPy distribution, a list of them, or a dict of them by name")
        extra = Density.of(size, self._laws(prior, "prior"))
        if density.slope is None or extra.slope is None:
            return Density(size, density.value + extra.value, None)
        slope = Tensor.from_parts(density.slope, (size,)) + Tensor.from_parts(extra.slope, (size,))
        return Density(size, density.value + extra.value, slope.parts())

    def _with_gradient(self, logp: Callable[..., Any], grad: Any) -> Density:
        if grad is not True and not callable(grad):
            raise TypeError("grad must be a function, or True if logp returns the value and the gradient")
        size, names = self.layout.size, [name for name, _ in self.layout.shapes]

        @functools.wraps(logp)
        def joined(*args: Any, **named: Any) -> Any:
            if grad is True:
                value, slope = logp(*args, **named)
            else:
                value = logp(*args, **named)
                slope = grad(*args, **named) if np.isfinite(value) else np.zeros(size)
            if isinstance(slope, dict):
                slope = np.concatenate([np.ravel(slope[name]) for name in names])
            return np.append(value, slope)

        try:
            result = self.graph(joined, "logp")
        except ValueError as error:
            if "shape" not in str(error):
                raise
            raise ValueError(f"grad must give one number for each of the {size} unknowns. {error}") from error
        if result.shape != (size + 1,):
            raise ValueError(
                f"logp and grad must give one number and {size} more, but together they gave {result.size}"
            )
        return _from_joined(result)

    def _laws(self, laws: Any, label: str) -> Node:
        if not isinstance(laws, Mapping):
            if self.layout.is_named:
                raise ValueError(f"x0 names the unknowns, so {label} must be a dict of distributions by name")
            laws = {"x": laws}
        for name in laws:
            self.layout.place_of(name, label)
        shapes = dict(self.layout.shapes)
        parts = {name: density_function(law, shapes[name], label) for name, law in laws.items()}
        total = (
            (lambda **x: sum(parts[name](x[name]) for name in parts)) if self.layout.is_named else parts["x"]
        )
        if not (slow := untraceable(laws)):
            return self.number(total, label)
        warn(
            f"{label} cannot be compiled, and will run slowly: there is no formula for SciPy's {', '.join(slow)}. "
            "Write that log-density in NumPy.",
            PerformanceWarning,
        )
        with filtered("ignore", PerformanceWarning):
            return self.number(total, label)


def inputs_of(name: str, row: np.ndarray) -> dict[str, Any]:
    """The value of each symbol of a `Tensor.variable`."""
    parts = Tensor.variable(name, len(row)).parts()
    return {name: row} if parts[0].size else {part.attr: x for part, x in zip(parts, row, strict=True)}
