"""How the walls of a model and the edges of its domain bound what a tracker's bridge may reach."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from itolab.expr import ops
from itolab.expr.nodes import FALSE, TRUE, Node, is_constant
from itolab.expr.tensor import Tensor
from itolab.sde.equation import Equation, with_component
from itolab.sde.state import State

_TINY = 1e-300
OUT_OF_REACH = 1 - 1e-6


class Edge(NamedTuple):
    """The wall of this ``number``, or with no number an end of the domain. ``side`` is +1 for an upper one."""

    component: int
    side: int
    level: Node
    action: str = "domain"
    number: int | None = None

    @property
    def inside(self) -> Node:
        """The nearest level that is not the edge's, by enough to survive a square."""
        return self.level - self.side * (abs(self.level) * 2.0**-50 + 1e-100)

    def is_met(self, stages: Sequence[State]) -> Node:
        """Whether the model says that the step met this wall."""
        assert self.number is not None
        before, after = stages[0].memory, stages[-1].memory
        return (after["events"] > before["events"]) & ops.equal(after["event_wall"], self.number)

    def is_missed(self, stages: Sequence[State]) -> Node:
        """Whether the model says that it did not. Only a path's first reflection or wrap is an event."""
        if self.number is None:
            return FALSE
        is_known = stages[0].memory["events"] < 1 if self.action in ("reflect", "periodic") else TRUE
        return is_known & ~self.is_met(stages)

    def cut(self, x: Tensor, limit: Node) -> Tensor:
        nearer = ops.minimum if self.side > 0 else ops.maximum
        return with_component(x, self.component, nearer(x.at(self.component), limit))


def edges_of(equation: Equation, components: Sequence[int]) -> list[Edge]:
    domain = equation.domain
    ends = [
        Edge(k, side, level)
        for side, levels in (((-1, domain.lower), (1, domain.upper)) if domain else ())
        for k in components
        if not is_constant(level := levels.thaw().at(k), side * math.inf)
    ]
    return ends + [
        Edge(wall.component, wall.side, wall.level, wall.action, number)
        for number, wall in enumerate(equation.walls)
        if wall.component in components
    ]


def repulsion(equation: Equation, edge: Edge, t: Node, x: Tensor) -> Node:
    """Feller's test: near the edge, the scale density is the distance to minus this power.

    From 1 on, only a jump can arrive there. A variance that dies as a square counts as 1, unless the drift stays.
    """
    k, depth = edge.component, abs(edge.level) * 1e-9 + 1e-30
    points = [with_component(x, k, edge.level - edge.side * depth * n) for n in (1, 2)]
    variance, more = (equation.variance(t, point).at(k) for point in points)
    drift, further = (-edge.side * equation.drift(t, point).at(k) for point in points)
    is_still = (more > 3.99 * variance) & (further <= 1.99 * drift)
    return ops.select(variance > 0, ops.select(is_still, 1, 2 * depth * drift / variance), 0)


def is_pushed_back(equation: Equation, edge: Edge) -> Node:
    """Whether the edge reflects the noise."""
    if edge.number is not None:
        return TRUE if edge.action == "reflect" else FALSE
    assert equation.domain
    mirrors = equation.domain.upper_mirror if edge.side > 0 else equation.domain.lower_mirror
    return abs(mirrors.thaw().at(edge.component)) < math.inf


def conditioned(exponential: Node, gaps: Node, variance: Node, is_missed: Node, reflects: Node) -> Node:
    """A bridge's exponential, given that it missed an edge, or else that the edge may have reflected it.

    ``gaps`` is the product of the distances of its ends from the edge.
    """
    chance, tail = ops.exp(ops.maximum(gaps, 0) * (-2 / (variance + _TINY))), ops.exp(-exponential)
    shift = ops.select(is_missed, chance, ops.select(reflects, -chance, 0)) * (1 - tail)
    return -ops.log(ops.maximum(tail + shift, _TINY))
