"""What every scheme declares."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from itolab.core.grid import Grid
from itolab.expr.nodes import Node
from itolab.expr.tensor import Tensor
from itolab.sde.equation import Equation
from itolab.sde.increments import Increments, Joined
from itolab.sde.problem import Problem

Step = Callable[[Equation, Node, Tensor, Node, Increments], Tensor]
"""``step(equation, t, x, h, w)``: the state a time ``h`` later. ``x`` is made of symbols."""

NOISE_KINDS = ("additive", "diagonal", "commutative", "general")


def _no_arguments(problem: Problem, grid: Grid, *, given: bool, replay: bool) -> dict[str, Any]:
    return {}


def _same_path(equation: Equation, early: Increments, late: Increments) -> Increments:
    return Joined(early, late)


@dataclass(frozen=True, eq=False)
class Scheme:
    """A way to take one step. Several entries may share a name, each for its own kind of model.

    Attributes
    ----------
    name : what ``method=`` calls it.
    serves : the models that it can solve, in words.
    strong_order : by the kind of noise: "additive", "diagonal", "commutative" or "general".
        It is empty for a scheme that matches the law and not the path.
    weak_order : the order of its bias; infinite for an exact law.
    calculus : the form that it is written in. The equation is converted to it.
    follows_noise : whether a step is driven by the Brownian increment, so that ``noise=`` and
        ``brownian()`` make sense.
    uses_only_increments : whether the increments alone decide the step.
    uses_areas : whether the step needs the Lévy areas.
    check_step : raises if a given step is unstable, for a scheme that the scalar test equation cannot judge.
    carry : for a scheme that ends a step by computing what the next one starts with.
    joined : the noise of one step that keeps it closest to two half steps, for the pilot.
    """

    name: str
    serves: str
    strong_order: Mapping[str, float]
    weak_order: float
    step: Step = field(repr=False)
    applies: Callable[[Problem], bool] = field(default=lambda problem: True, repr=False)
    calculus: str = "ito"
    follows_noise: bool = True
    uses_only_increments: bool = True
    uses_areas: bool = False
    arguments: Callable[..., dict[str, Any]] = field(default=_no_arguments, repr=False)
    brownian: Callable[[Equation, Node, Increments], Tensor] | None = field(default=None, repr=False)
    embedded: Embedded | None = field(default=None, repr=False)
    check_step: Callable[..., None] | None = field(default=None, repr=False)
    carry: Carry | None = field(default=None, repr=False)
    joined: Callable[[Equation, Increments, Increments], Increments] = field(default=_same_path, repr=False)

    @property
    def is_exact(self) -> bool:
        return self.name == "exact"


@dataclass(frozen=True)
class Embedded:
    """A step of an ODE together with an estimate of its error, which shrinks as ``h**order``."""

    step: Callable[[Equation, Node, Tensor, Node], tuple[Tensor, Tensor]]
    order: int


@dataclass(frozen=True)
class Carry:
    """``first(equation, x)`` is the value at the start, or None if it cannot be carried.

    ``step`` is a `Step` that also takes that value, and gives the next beside the state.
    """

    first: Callable[[Equation, Tensor], Tensor | None]
    step: Callable[[Equation, Node, Tensor, Node, Increments, Tensor], tuple[Tensor, Tensor]]


def orders(*values: float) -> dict[str, float]:
    """Strong orders for additive, diagonal, commutative and general noise, as far as they are given."""
    return dict(zip(NOISE_KINDS, values, strict=False))


def combine(weights: tuple[float, ...], terms: list[Tensor], start: Tensor | float = 0.0) -> Tensor:
    """``start + Σ weight·term``, with no work for a weight of zero."""
    total = start if isinstance(start, Tensor) else Tensor.full(terms[0].shape, start)
    for weight, term in zip(weights, terms, strict=False):
        if weight:
            total = total + term * weight
    return total
