"""What a tracker follows along a diffusion, and how the noise moves it."""

from __future__ import annotations

from collections.abc import Sequence

from itolab.expr import ops
from itolab.expr.derivatives import gradient, push_forward
from itolab.expr.nodes import COMPARISONS, FALSE, ONE, ZERO, Node
from itolab.expr.tensor import Tensor
from itolab.expr.walk import dependents, depends_on, substitute
from itolab.sde.coefficients import TIME
from itolab.sde.dynamics import Dynamics
from itolab.sde.equation import with_component
from itolab.sde.schemes.square_root import QE
from itolab.sde.state import State


class Followed:
    """A function of the state, in the coordinate in which its noise is most nearly constant."""

    def __init__(self, g: Node, dynamics: Dynamics, *, may_take_log: bool, is_brownian: bool) -> None:
        self.dynamics, self.equation = dynamics, dynamics.equation
        equation, x = self.equation, self.equation.x
        self.component = x.parts().index(g) if g in x.parts() else None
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
        if self.component is None or self.equation.stated.jumps:
            return False
        if scheme is QE and structure.heston:
            return structure.heston.price == self.component and not structure.heston.is_log
        return scheme.is_exact and structure.geometric and not structure.linear

    def _at(self, nodes: Sequence[Node], t: Node, state: State) -> list[Node]:
        return substitute(nodes, {TIME: t, **self.equation.x.matching(self.dynamics.visible(state))})

    def value(self, t: Node, state: State) -> Node:
        return self._at([self._g], t, state)[0]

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
