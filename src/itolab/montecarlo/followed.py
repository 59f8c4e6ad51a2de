"""What a tracker follows along a diffusion, and how the noise moves it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from itolab.expr import ops
from itolab.expr.derivatives import gradient, push_forward
from itolab.expr.nodes import COMPARISONS, FALSE, ONE, ZERO, Node, constant
from itolab.expr.tensor import Tensor
from itolab.expr.walk import dependents, depends_on, substitute
from itolab.montecarlo.edges import (
    OUT_OF_REACH,
    Edge,
    conditioned,
    edges_of,
    is_pushed_back,
    repulsion,
)
from itolab.sde.coefficients import TIME
from itolab.sde.dynamics import Dynamics
from itolab.sde.equation import with_component
from itolab.sde.schemes.square_root import QE
from itolab.sde.state import State

_FLATTEST = 4


class Followed:
    """A function of the state, in the coordinate in which its noise is most nearly constant."""

    def __init__(self, g: Node, dynamics: Dynamics, *, may_take_log: bool, is_brownian: bool) -> None:
        self.dynamics, self.equation = dynamics, dynamics.equation
        equation, x = self.equation, self.equation.x
        self.component = x.parts().index(g) if g in x.parts() else None
        used = [k for k, part in enumerate(x.parts()) if not part.size and depends_on([g], [part])]
        self.edges = edges_of(equation, used)
        self.is_log = may_take_log and self._keeps_its_sign()
        self._g = ops.log(g) if self.is_log else g
        at = with_component(x, self.component or 0, ONE) if self.is_log else x
        loadings = equation.loadings(TIME, at)
        if self.component is not None:
            self._response = loadings.row(self.component)
            self._rate = equation.variance(TIME, at).at(self.component)
        else:
            parts = x.parts()
            slopes = gradient(g, parts) if parts[0].size else [push_forward([g], {p: ONE})[0] for p in parts]
            self._response = Tensor.from_parts(slopes, x.shape) @ loadings
            self._rate = (self._response @ self._response).at()
        self._rate = self._rate if is_brownian else ZERO
        self.has_constant_noise = not depends_on([self._rate], x.parts())
        steps = (*COMPARISONS, "floor", "rint", "copysign")
        self.may_step = any(node.op in steps for node in dependents([g], x.parts()))
        bends = {node.op for node in dependents([g], [TIME, *x.parts()])}
        is_joined = all(wall.action in ("absorb", "reflect") for wall in equation.walls)
        self.may_kink = is_joined and not bends.isdisjoint(("abs", "min", "max", "sqrt", "select"))
        # A component whose drift depends on itself alone turns only by noise.
        others = [TIME, *(part for part in x.parts() if part is not g)]
        self.may_turn = (
            self.component is None
            or not is_brownian
            or depends_on([equation.drift(TIME, x).at(self.component)], others)
        )

    def _keeps_its_sign(self) -> bool:
        structure, scheme = self.equation.structure, self.dynamics.scheme
        has_wall = any(edge.number is not None for edge in self.edges)
        if self.component is None or self.equation.stated.jumps or has_wall:
            return False
        if scheme is QE and structure.heston:
            return structure.heston.price == self.component and not structure.heston.is_log
        return scheme.is_exact and structure.geometric and not structure.linear

    def _at(self, nodes: Sequence[Node], t: Node, state: State) -> list[Node]:
        return substitute(nodes, {TIME: t, **self.equation.x.matching(self.dynamics.visible(state))})

    def value(self, t: Node, state: State) -> Node:
        x = self.dynamics.visible(state)
        for edge in self.edges:
            if edge.number is None and not self.dynamics.scheme.is_exact:
                # A step may overshoot an edge that the process never meets. A jump or a start lies just on it.
                is_on = ops.equal(state.x.at(edge.component), edge.level)
                x = edge.cut(x, ops.select(is_on, edge.level, self._limit(edge, t, x)))
        return self._of(t, x)

    def _of(self, t: Node, x: Tensor) -> Node:
        return substitute([self._g], {TIME: t, **self.equation.x.matching(x)})[0]

    def _limit(self, edge: Edge, t: Node, x: Tensor) -> Node:
        return ops.select(repulsion(self.equation, edge, t, x) >= OUT_OF_REACH, edge.inside, edge.level)

    def exponential_at_edges(
        self, exponential: Node, side: int, ends: tuple[Node, Node], variance: Node, stages: Sequence[State]
    ) -> Node:
        """That of a component's bridge between two heights, given what its edges did."""
        for edge in self.edges if self.component is not None and not self.is_log else ():
            is_missed, reflects = edge.is_missed(stages), is_pushed_back(self.equation, edge)
            if edge.side == side:
                gaps = (side * edge.level - ends[0]) * (side * edge.level - ends[1])
                exponential = conditioned(exponential, gaps, variance, is_missed, reflects)
        return exponential

    def confined(self, top: Node, side: int, t: Node, stages: Sequence[State]) -> Node:
        """The height of a bridge, which passes no edge, and no wall that the model says it missed."""
        x = self.dynamics.visible(stages[1])
        limits = [
            self._limit(edge, t, x)
            if edge.number is None
            else ops.select(edge.is_missed(stages), edge.inside, edge.level)
            for edge in self.edges
        ]
        if self.component is not None or not self.edges:
            for edge, limit in zip(self.edges, limits, strict=True):
                top = ops.minimum(top, side * self.height(limit)) if edge.side == side else top
            return top
        # The likeliest state at which g is so high, were g straight. One that flattens must go further.
        rate, rise = self.rate(t, stages[1]), side * top - self.value(t, stages[1])
        move = (
            self.equation.loadings(t, x) @ self.response(t, stages[1]) * ops.select(rate > 0, rise / rate, 0)
        )
        (is_cut, near), (may_be_cut, far) = (
            self._height_within(limits, side, t, x, x + move * stretch) for stretch in (1, _FLATTEST)
        )
        top = ops.select(is_cut & (near < top), near, top)
        return ops.select(may_be_cut & (near <= far) & (far < top), far, top)

    def _height_within(
        self, limits: Sequence[Node], side: int, t: Node, x: Tensor, peak: Tensor
    ) -> tuple[Node, Node]:
        """Whether an edge stops the move from ``x`` to ``peak``, and the height where it ends."""
        inside = peak
        for edge, limit in zip(self.edges, limits, strict=True):
            # A gap of one rounding error would be lost within g.
            margin = ops.select(ops.equal(limit, edge.level), 0, (x.at(edge.component) - limit) * 1e-6)
            inside = edge.cut(inside, limit + margin)
        height = side * self._of(t, inside)
        if any(edge.action == "periodic" for edge in self.edges):
            height = ops.maximum(height, side * self._of(t, self.equation.wrap(peak)))
        return ops.any_of(
            [edge.side * (peak.at(edge.component) - edge.level) > 0 for edge in self.edges]
        ), height

    def at_walls(self, side: int, stages: Sequence[State]) -> Node | None:
        """The highest value that the step took at a wall, or just after it; -inf if it met none."""
        walls, heights = [edge for edge in self.edges if edge.number is not None], constant(-math.inf)
        for edge in walls:
            x, k = self.dynamics.visible(stages[1]), edge.component
            if edge.action == "absorb":
                x = self.dynamics.visible(stages[-1])
            levels = [edge.level]
            if edge.action == "periodic":
                levels = [other.level for other in walls if other.component == k]
            elif edge.action == "reset":
                levels.append(self.equation.walls[edge.number or 0].target)
            for level in levels:
                height = side * self._of(stages[-1].memory["event_time"], with_component(x, k, level))
                heights = ops.select(edge.is_met(stages), ops.maximum(heights, height), heights)
        return heights if walls else None

    def on_chord(self, t: Node, h: Node, before: State, after: State, share: Node) -> Node:
        x, y = self.dynamics.visible(before), self.dynamics.visible(after)
        at = {TIME: t + h * share, **self.equation.x.matching(x + (y - x) * share)}
        return substitute([self._g], at)[0]

    def height(self, level: Node) -> Node:
        return ops.log(ops.maximum(level, 0)) if self.is_log else level

    def rate(self, t: Node, state: State) -> Node:
        """Its variance per unit time."""
        return ops.select(state.memory.get("stopped", FALSE), 0, self._at([self._rate], t, state)[0])

    def response(self, t: Node, state: State) -> Tensor:
        return Tensor.from_parts(self._at(self._response.parts(), t, state), self._response.shape)
