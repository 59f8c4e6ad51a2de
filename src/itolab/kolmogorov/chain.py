"""A model on a mesh, as a Markov chain that runs forwards on masses or backwards on values."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from itolab.core.checks import check_memory
from itolab.expr.nodes import Node
from itolab.expr.walk import depends_on
from itolab.kolmogorov.ends import EXIT, OPEN, PERIODIC, REFLECT, RESET
from itolab.kolmogorov.evaluation import switches
from itolab.kolmogorov.field import Field
from itolab.kolmogorov.jumps import landings
from itolab.kolmogorov.line_steps import STAGE_TIMES, Leaps, Log, step_line
from itolab.kolmogorov.lines import TAIL, VOLUME, Lines
from itolab.kolmogorov.meshes import GAUSS_POINTS, GAUSS_WEIGHTS, Mesh
from itolab.kolmogorov.plane_steps import Plane, Slopes, step_plane
from itolab.kolmogorov.rates import fitted_rates

_NUMBERS_AT_ONCE = 2**16
_WORK_AT_ONCE = 2**22
_LATTICE = 987, 610  # Fibonacci's, which is even in every direction
_NO_LEAPS = Leaps(None, None)


class Operator(NamedTuple):
    """The generator at some times: the lines of each axis, the cross term, the jumps and the running cost."""

    lines: list[Lines]
    cross: np.ndarray | None
    leaps: Leaps
    source: np.ndarray | None


class Run(NamedTuple):
    """The states that were kept; and for each step its error and its outflow, as in `Log`."""

    states: np.ndarray
    errors: np.ndarray
    outflow: np.ndarray


def filled(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    if isinstance(value, np.ndarray) and value.shape == shape and value.flags.carray:
        return value
    result = np.empty(shape)
    result[...] = value
    return result


@dataclass(frozen=True, eq=False)
class Chain:
    """States are ``(n, m)`` arrays, where m is 1 in one dimension. ``cap`` is as for `fitted_rates`.

    If it ``is_closed``, open ends reflect, so that it has a stationary law.
    """

    field: Field
    meshes: tuple[Mesh, ...]
    cap: float = math.inf
    is_closed: bool = False

    @functools.cached_property
    def shape(self) -> tuple[int, int]:
        return len(self.meshes[0]), len(self.meshes[1]) if len(self.meshes) > 1 else 1

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @functools.cached_property
    def halved(self) -> Chain:
        return Chain(self.field, tuple(mesh.halved for mesh in self.meshes), self.cap / 2, self.is_closed)

    @functools.cached_property
    def kinds(self) -> list[list[int]]:
        """What each end of each axis is. One that stops short of its limit is open."""
        kinds = [
            [axis.kinds[side] if mesh.nodes[-side] == axis.limits[side] else OPEN for side in (0, 1)]
            for axis, mesh in zip(self.field.axes, self.meshes, strict=True)
        ]
        return [[REFLECT if self.is_closed and k in (OPEN, EXIT) else k for k in pair] for pair in kinds]

    @functools.cached_property
    def is_outside(self) -> np.ndarray:
        """Which nodes lie on an open end."""
        found = np.zeros(self.shape, bool)
        for k, kinds in enumerate(self.kinds):
            for side in 0, 1:
                (found.T if k else found)[-side] |= kinds[side] == OPEN
        return found

    @property
    def points(self) -> list[np.ndarray]:
        return [mesh.nodes if k else mesh.nodes[:, None] for k, mesh in enumerate(self.meshes)]

    def _on_nodes(self, value: Any, times: int) -> np.ndarray:
        if not np.abs(value).max() < 1e120:
            value = np.clip(np.nan_to_num(value), -1e120, 1e120)
        return filled(value, (times if np.ndim(value) == 3 else 1, *self.shape))

    def averaged(self, root: Node, t: np.ndarray) -> np.ndarray:
        """A formula's mean under each node's hat, which keeps second order across a jump or a kink.

        A node where the process has stopped takes the value just there.
        """
        rules = []
        for k, (mesh, kinds) in enumerate(zip(self.meshes, self.kinds, strict=True)):
            sides = np.array([np.append(0, -mesh.cells), np.append(mesh.cells, 0)])
            offsets = (sides[:, None] * GAUSS_POINTS[:, None]).reshape(6, -1)
            offsets[:, [-side for side in (0, 1) if kinds[side] <= RESET]] = 0
            weights = np.abs(sides[:, None] * (GAUSS_WEIGHTS * (1 - GAUSS_POINTS))[:, None]).reshape(6, -1)
            shape = (6, 1, -1) if k else (6, -1, 1)
            z, weights = (mesh.nodes + offsets).reshape(shape), (weights / mesh.widths).reshape(shape)
            rules.append(list(zip(z, weights, strict=True)))
        total = np.zeros(self.shape)
        for parts in itertools.product(*rules):
            z, weights = zip(*parts, strict=True)
            total = total + math.prod(weights) * self.field.value(root, t, z)
        if len(self.meshes) > 1 and t.size == 1:
            self._resample(root, t.item(), total.reshape(self.shape))
        return total

    def _resample(self, root: Node, t: float, means: np.ndarray) -> None:
        """Sample far more densely the hats that a jump cuts, where no mesh line can follow it."""
        parts, is_cut = self.field.problem.equation.x.parts(), np.zeros(np.subtract(self.shape, 2), bool)
        for switch in switches((root,)):
            if all(depends_on([switch], [part]) for part in parts):
                around = sliding_window_view(
                    filled(self.field.value(switch, t, self.points), self.shape), (3, 3)
                )
                is_cut |= np.ptp(around, axis=(2, 3)) > 0
        nodes = np.argwhere(is_cut) + 1
        size, stride = _LATTICE if len(nodes) * _LATTICE[0] < 4 * _WORK_AT_ONCE else (55, 34)
        for batch in np.array_split(nodes, len(nodes) // 256 + 1) if len(nodes) else ():
            z = []
            for mesh, index, step in zip(self.meshes, batch.T[..., None], (1, stride), strict=True):
                u = (np.arange(size) * step % size + 0.5) / size
                below, above = mesh.cells[index - 1], mesh.cells[index]
                rising, falling = (
                    np.sqrt(u * below * (below + above)),
                    np.sqrt((1 - u) * above * (below + above)),
                )
                z.append(mesh.nodes[index] + np.where(rising < below, rising - below, above - falling))
            means[tuple(batch.T)] = self.field.value(root, t, z).mean(axis=1)

    def _rate(self, root: Node, t: np.ndarray) -> np.ndarray:
        return self.averaged(root, t) if switches((root,)) else self.field.value(root, t, self.points)

    def link(self, k: int) -> np.ndarray | None:
        kinds, last = self.kinds[k], len(self.meshes[k]) - 1
        if RESET in kinds:
            target = self.field.to_mesh(k, self.field.problem.span[0], self.field.axes[k].target)
            return np.array([np.abs(self.meshes[k].nodes - target).argmin(), last * kinds.index(RESET)])
        return np.array([0, last]) if PERIODIC in kinds else None

    def _stop(self, rates: np.ndarray, k: int) -> None:
        """Clear, along the last axis, the nodes where component k has stopped the whole process."""
        for side, kind in enumerate(self.kinds[k]):
            if kind <= RESET and kind != EXIT:
                rates[..., -side] = 0

    def _lines(self, k: int, t: np.ndarray, kill: np.ndarray | None) -> Lines:
        mesh, count = self.meshes[k], self.shape[1 - k]
        z = [other.nodes if j != k else mesh.faces[:, None] for j, other in enumerate(self.meshes)]
        drift, noise = self.field.coefficients(k, t, z)
        shape = (len(t), len(mesh) + 1, count)
        up, down, ends = fitted_rates(
            mesh.nodes, filled(drift, shape), filled(noise, shape), self.kinds[k], self.cap
        )
        for rates in (up, down) if len(self.meshes) > 1 else ():
            self._stop(rates, 1 - k)
        return Lines(up, down, kill, ends, self.link(k))

    @functools.cached_property
    def _landings(self) -> np.ndarray:
        return landings(self.field, self.meshes[0])

    def operator(self, times: np.ndarray) -> Operator:
        return self._frozen if self.field.is_frozen else self._operator(times)

    @functools.cached_property
    def _frozen(self) -> Operator:
        return self._operator(np.array(self.field.problem.span[:1]))

    def _operator(self, times: np.ndarray) -> Operator:
        field, t, leaps, cross = self.field, times[:, None, None], _NO_LEAPS, None
        kill, source = (
            None if root is None else self._on_nodes(self._rate(root, t), len(t))
            for root in (field.discount, field.cost)
        )
        if kill is not None:  # what has left the mesh must not grow at the rate of its edge
            kill = np.where(self.is_outside, np.maximum(kill, 0), kill)
        if terms := field.problem.equation.confined.jumps:
            values = [self._on_nodes(field.value(term.rate, t, self.points), len(t)) for term in terms]
            rates = np.maximum(np.stack(np.broadcast_arrays(*values), axis=1)[..., 0], 0)
            for side, kind in enumerate(self.kinds[0]):
                rates[..., -side] *= kind > RESET or kind == EXIT
            leaps, kill = (
                Leaps(rates, self._landings),
                rates.sum(axis=1)[..., None] + (0 if kill is None else kill),
            )
        if field.has_cross_term:
            cross = self._on_nodes(field.covariance(t, self.points), len(t))
        lines = [self._lines(k, t, None if k else kill) for k in range(len(self.meshes))]
        return Operator(lines, cross, leaps, source)

    @functools.cached_property
    def slopes(self) -> list[Slopes]:
        """Central differences. They vanish at an end, where the process stops or is pushed straight back."""
        result = []
        for mesh, kinds in zip(self.meshes, self.kinds, strict=True):
            n = len(mesh)
            nodes = np.arange(n)[:, None] + np.array([-1, 0, 1])
            nodes[0, 0], nodes[-1, 2] = n - 2, 1
            below, above = np.append(mesh.cells[-1], mesh.cells), np.append(mesh.cells, mesh.cells[0])
            weights = np.column_stack([-above / below, above / below - below / above, below / above])
            weights /= (below + above)[:, None]
            weights[[0, -1]] *= PERIODIC in kinds
            result.append(Slopes(nodes, weights, mesh.widths))
        return result

    def march(
        self,
        state: np.ndarray,
        edges: np.ndarray,
        keep: np.ndarray,
        *,
        weights: np.ndarray | None = None,
        rough: bool = False,
    ) -> Run:
        """Step through the times in ``edges``: masses if they rise, values if they fall.

        ``keep`` numbers the edges, after the first, whose states are wanted. ``weights`` asks for errors.
        """
        steps, backward, is_line = len(edges) - 1, bool(edges[-1] < edges[0]), len(self.meshes) == 1
        check_memory(72.0 * len(keep) * self.size, "the solution at every time", "ask for fewer times")
        rows, lengths = np.full(steps, -1), np.abs(edges[1:] - edges[:-1])
        rows[keep - 1] = np.arange(len(keep))
        run = Run(
            np.empty((len(keep), *self.shape)),
            np.zeros(0 if weights is None else steps),
            np.zeros((steps, 2, 2, 2)),
        )
        weights = np.ones(self.shape) if weights is None else filled(weights, self.shape)
        carried = np.zeros((2, *self.shape))
        carried[0] = state
        stages = STAGE_TIMES if is_line and not rough else np.ones(1)
        batch = max(
            4, (_WORK_AT_ONCE if self.field.is_frozen else _NUMBERS_AT_ONCE) // (self.size * len(stages))
        )
        for first in range(0, steps, batch):
            part, known = slice(first, first + batch), edges[first : first + batch + 1]
            if not self.field.is_frozen:
                known = np.append(known[0], known[:-1, None] + np.diff(known)[:, None] * stages)
                if not first:  # a coefficient may be infinite at the very start
                    known[0] += 1e-2 * (edges[1] - edges[0])
            lines, cross, leaps, source = self.operator(known)
            if rough and self.field.discount is not None:  # growth over a long step turns masses negative
                lines = [lines[0]._replace(kill=np.maximum(lines[0].kill, 0)), *lines[1:]]
            log = Log(rows[part], run.states, weights, run.errors[part], run.outflow[part])
            if is_line:
                previous = lengths[first - 1] if first else 0.0
                step_line(lines[0], leaps, source, lengths[part], carried, previous, log, backward, rough)
            else:
                plane = Plane(lines[0], lines[1], self.slopes[0], self.slopes[1], cross)
                step_plane(plane, source, lengths[part], carried, log, backward, rough)
        return run

    def densities(self, masses: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Densities on the nodes, bordered by the masses at or beyond each end; and the decay of those beyond.

        Shapes are ``(times, n + 2[, m + 2])`` and ``(times, axes, 2)``. A mass at an end has infinite decay.
        """
        size, lines = len(self.meshes), self.operator(times).lines
        values = np.zeros((len(masses), self.shape[0] + 2, self.shape[1] + 2))
        values[:, 1:-1, 1:-1], decays = masses, np.full((len(masses), size, 2), math.inf)
        for k, mesh in enumerate(self.meshes):
            along, ends = values.swapaxes(1, 2) if k else values, _bordered(lines[k].ends)
            along[:, 2:-2] /= mesh.widths[1:-1, None]
            for side, kind in enumerate(self.kinds[k]):
                node, beyond = (-2, -1) if side else (1, 0)
                if kind <= RESET:
                    along[:, beyond], along[:, node] = along[:, node], 0
                    continue
                along[:, node] /= ends[:, VOLUME + side]
                if ends[0, TAIL + side, 0]:
                    along[:, beyond] = along[:, node] / ends[:, TAIL + side]
                    decays[:, k, side] = np.median(ends[:, TAIL + side], axis=-1)
        return (values[..., 1] if size == 1 else values), decays


def _bordered(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[..., :1], values, values[..., -1:]], axis=-1)
