"""The equation that schemes step: coefficients at any point, in either calculus, on independent noises."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property

from itolab.expr import ops
from itolab.expr.derivatives import push_forward
from itolab.expr.nodes import ZERO, Node, is_constant
from itolab.expr.tensor import Tensor, derived, elementwise
from itolab.sde.boundaries import Wall
from itolab.sde.coefficients import TIME, Coefficients, Frozen, state_variable
from itolab.sde.domain import Domain, guarded
from itolab.sde.structure import Structure

_SPARSE_ENTRIES = 600


def along(value: Tensor, x: Tensor, direction: Tensor) -> Tensor:
    """The derivative of a value in a direction. ``x`` must be made of symbols."""
    return Tensor.from_parts(push_forward(value.parts(), x.matching(direction)), value.shape)


def unit_vector(size: int, position: int) -> Tensor:
    return Tensor.of([float(k == position) for k in range(size)])


def with_component(x: Tensor, component: int, value: Node) -> Tensor:
    def element(index: Node | int) -> Node:
        if isinstance(index, Node):
            return ops.select(ops.equal(index, component), value, x.at(index))
        return value if index == component else x.at(index)

    return derived(x.shape, element, x)


@dataclass(frozen=True)
class Equation:
    """``dX = drift dt + noise(dW)``, where the components of W are independent.

    ``mixing`` makes the model's own correlated noises from them.
    """

    stated: Coefficients
    structure: Structure
    mixing: Frozen | None = None
    domain: Domain | None = None
    walls: tuple[Wall, ...] = ()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Without what it has derived, which holds closures."""
        return Equation, tuple(getattr(self, part.name) for part in fields(self))

    @property
    def size(self) -> int:
        return self.stated.size

    @property
    def noises(self) -> int:
        return self.stated.noises

    @property
    def has_separate_noises(self) -> bool:
        """Whether each component is written with a noise that no other shares or is correlated with."""
        return len(self.stated.diffusion.shape) == 1 and self.mixing is None

    @cached_property
    def x(self) -> Tensor:
        """The state's own symbols."""
        return state_variable(self.size)

    @cached_property
    def unconfined(self) -> Equation:
        """The same formulas, with no domain or boundary."""
        return Equation(self.stated, self.structure, self.mixing)

    def wrap(self, x: Tensor) -> Tensor:
        """Bring periodic components into their interval."""
        periodic = {
            (wall.component, wall.side): wall.level for wall in self.walls if wall.action == "periodic"
        }
        for component in dict.fromkeys(component for component, _ in periodic):
            lower, upper, value = periodic[component, -1], periodic[component, 1], x.at(component)
            value = value - (upper - lower) * ops.floor((value - lower) / (upper - lower))
            x = with_component(x, component, ops.select((value >= upper) | (value < lower), lower, value))
        return x

    def bounce(self, x: Tensor) -> Tensor:
        """Fold positions back between their mirrors, and reverse a momentum for each fold."""
        mirrors = {(wall.component, wall.side): wall for wall in self.walls if wall.momentum is not None}
        for (component, side), wall in mirrors.items():
            other = mirrors.get((component, -side))
            if other and side > 0:
                continue
            q = x.at(component)
            is_turned, folded = side * (q - wall.level) > 0, 2 * wall.level - q
            if other:
                period = 2 * (other.level - wall.level)
                folded = wall.level + abs(q - wall.level - period * ops.rint((q - wall.level) / period))
                is_outside = is_turned | (q > other.level)
                turns = (q - wall.level) / period
                is_turned = is_outside & (turns < ops.rint(turns))
            else:
                is_outside = is_turned
            assert wall.momentum is not None
            p = x.at(wall.momentum)
            x = with_component(x, component, ops.select(is_outside, folded, q))
            x = with_component(x, wall.momentum, ops.select(is_turned, -p, p))
        return x

    def within(self, x: Tensor, *actions: str) -> Tensor:
        """The nearest state that is not beyond a wall of these kinds."""
        for wall in self.walls:
            if wall.action in actions:
                nearer = ops.minimum if wall.side > 0 else ops.maximum
                x = with_component(x, wall.component, nearer(x.at(wall.component), wall.level))
        return x

    @cached_property
    def confined(self) -> Coefficients:
        """The coefficients, extended beyond the domain and the firing levels by values from within."""
        inside = self.domain.clip(self.domain.mirror(self.x)) if self.domain else self.x
        inside = self.wrap(self.within(inside, "reset"))
        return guarded(self.stated).substituted(self.x.matching(inside))

    def _at(self, value: Frozen, t: Node, x: Tensor) -> Frozen:
        return value.substituted({TIME: t, **self.x.matching(x)})

    def drift(self, t: Node, x: Tensor) -> Tensor:
        """The drift in Itô's sense."""
        return self._at(self._ito_drift, t, x).thaw()

    def stratonovich_drift(self, t: Node, x: Tensor) -> Tensor:
        return self._at(self._stratonovich_drift, t, x).thaw()

    def diffusion(self, t: Node, x: Tensor) -> Tensor:
        """As stated: a matrix, or a vector if each component has its own noise."""
        return self._at(self.confined.diffusion, t, x).thaw()

    def mix(self, increment: Tensor) -> Tensor:
        return increment if self.mixing is None else (self.mixing.thaw() @ increment).stored()

    def noise(self, t: Node, x: Tensor, increment: Tensor) -> Tensor:
        """The change of the state that an increment of the independent noises makes."""
        return _applied(self._at(self.confined.diffusion, t, x), self.mix(increment))

    def column(self, t: Node, x: Tensor, number: int) -> Tensor:
        """How the state responds to one noise."""
        return self.noise(t, x, unit_vector(self.noises, number))

    def loadings(self, t: Node, x: Tensor) -> Tensor:
        """The ``(d, m)`` matrix of all columns."""
        g = self.diffusion(t, x)
        if len(g.shape) == 2:
            return g if self.mixing is None else g @ self.mixing.thaw()
        if self.mixing is not None:
            mixing = self.mixing.thaw()
            return derived(mixing.shape, lambda i, j: ops.times(g.at(i), mixing.at(i, j)), g)
        return derived(g.shape * 2, lambda i, j: ops.select(ops.equal(i, j), g.at(i), 0), g)

    def variance(self, t: Node, x: Tensor) -> Tensor:
        """Each component's variance per unit time."""
        if len(self.stated.diffusion.shape) == 1:
            return self.diffusion(t, x) * self.diffusion(t, x)
        return (self.loadings(t, x) * self.loadings(t, x)).sum()

    def _correction(self, part: Frozen) -> Tensor:
        """What Itô's drift has more than Stratonovich's, on account of this part of the diffusion."""
        x, total = self.x, Tensor.full((self.size,), ZERO)
        if self.structure.additive:
            return total
        if self.structure.diagonal and len(part.shape) == 1:
            return along(part.thaw(), x, self.diffusion(TIME, x)) * 0.5
        for k in range(self.noises):
            response = _applied(part, self.mix(unit_vector(self.noises, k)))
            total = total + along(response, x, self.column(TIME, x, k))
        return total * 0.5

    @cached_property
    def _ito_drift(self) -> Frozen:
        drift, circled = self.confined.drift, self.confined.circled
        return drift if circled is None else Frozen.of(drift.thaw() + self._correction(circled))

    @cached_property
    def _stratonovich_drift(self) -> Frozen:
        if self.confined.circled == self.confined.diffusion:
            return self.confined.drift
        return Frozen.of(self._ito_drift.thaw() - self._correction(self.confined.diffusion))

    def jacobian(self, t: Node, x: Tensor) -> list[list[Node]]:
        """The rows of the Itô drift's derivative. Entries that are never used are the constant zero."""
        drift = self._ito_drift.thaw()
        columns = [along(drift, self.x, unit_vector(self.size, k)).scalars() for k in range(self.size)]
        flat = self._at(Frozen(tuple(entry for column in columns for entry in column), ()), t, x).parts
        return [list(flat[i :: self.size]) for i in range(self.size)]


def _applied(diffusion: Frozen, increment: Tensor) -> Tensor:
    g = diffusion.thaw()
    if len(g.shape) == 1:
        return elementwise(ops.times, g, increment)
    if (
        diffusion.parts[0].size is None
        and sum(not is_constant(p, 0) for p in diffusion.parts) <= _SPARSE_ENTRIES
    ):
        rows, columns = map(range, g.shape)
        return Tensor.of([ops.total(ops.times(g.at(i, j), increment.at(j)) for j in columns) for i in rows])
    return g @ increment
