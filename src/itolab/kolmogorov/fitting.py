"""Fitting a mesh to a trial solution: how far it must reach, and how fine it must be where."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from itolab.engine.staged import Variable, maximum, minimum, rounds, routine, select
from itolab.engine.staged.layout import reshaped
from itolab.expr.nodes import Node
from itolab.kolmogorov.chain import Chain
from itolab.kolmogorov.ends import ENTRANCE, OPEN, PERIODIC, RESET
from itolab.kolmogorov.evaluation import kinks, switches
from itolab.kolmogorov.features import narrow_features
from itolab.kolmogorov.field import Field
from itolab.kolmogorov.meshes import Mesh, cells_needed, graded, mesh_with, wide_mesh
from itolab.kolmogorov.starts import Start

FITTED_PECLET = 3.0
"""On the coarsest mesh, once fluxes may be central."""

_MOST_EXTENSIONS = 8


class Goal(NamedTuple):
    """What the coarsest solution must meet, for two halvings and an extrapolation to reach ``tol``."""

    tol: float
    resolution: float
    tail: float
    step_error: float
    most_cells: int

    @staticmethod
    def of(tol: float, field: Field) -> Goal:
        if len(field.axes) > 1:
            strain = min(max(1e-3 / tol, 0.3), 30)
            return Goal(tol, 2.7 * strain**0.25, 1e-4 * min(tol, 1e-3), 0.014 / strain**0.5, 110)
        strain = min(max(1e-4 / tol, 0.05), 1e3)
        most = 250 if field.problem.equation.stated.jumps else 2000
        return Goal(tol, 3.2 * strain**0.25, max(1e-6 * min(tol, 1e-4), 1e-14), 3e-4 / strain, most)


def first_chain(field: Field, start: Start, first: float, last: float, pinned: Collection[Any] = ()) -> Chain:
    """Far wider than the mass could need, and fine only near the start."""
    t0, size, meshes = field.problem.span[0], len(field.axes), []
    middle = [
        [min(max(z, axis.limits[0]), axis.limits[1]) for z in field.to_mesh(k, t0, start.middle[k]).tolist()]
        for k, axis in enumerate(field.axes)
    ]
    for k, axis in enumerate(field.axes):
        low, centre, high = middle[k]
        at_start = field.coefficients(k, t0 + 0.01 * (first - t0), [np.float64(row[1]) for row in middle])
        drift, noise = (abs(float(value)) if math.isfinite(value) else 0.0 for value in at_start)
        scale = math.hypot(0.5 * (high - low), math.sqrt(noise * (first - t0)))
        scale = scale or (0.5 if field.frames[k] else 0.1 * (drift * (first - t0) or abs(centre) or 1))
        if not (axis.chart.is_identity or field.frames[k]):
            scale = min(scale, 1.0)
        scale = max(min(scale, (axis.limits[1] - axis.limits[0]) / 4), 1e-12 * abs(centre))
        reach = (
            10 ** (5 - 2 * size + 1) * (scale + math.sqrt(noise * (last - t0)) + drift * (last - t0)) / size
        )
        if not (axis.chart.is_identity or field.frames[k]):
            reach = min(reach, 60 + abs(centre))
        ends = [max(centre - reach, axis.limits[0]), min(centre + reach, axis.limits[1])]
        for side in 0, 1:
            if _is_pinned(field, k, side, pinned):
                ends[side] = axis.limits[side]
        meshes.append(wide_mesh(centre, scale, ends[0], ends[1], 0.25 * size))
        if axis.target is not None:
            anchor = np.array([field.to_mesh(k, t0, axis.target)])
            meshes[k] = mesh_with(meshes[k].nodes, meshes[k].widths, anchor, math.inf)
    return Chain(field, tuple(meshes))


def even_meshes(field: Field, boxes: np.ndarray) -> tuple[Mesh, ...]:
    meshes = []
    for k, axis in enumerate(field.axes):
        anchors = np.array(
            [] if axis.target is None else [field.to_mesh(k, field.problem.span[0], axis.target)]
        )
        ends = np.append(boxes[k], anchors).clip(*axis.limits)
        box = np.where(np.isin(axis.kinds, (PERIODIC, RESET)), axis.limits, [ends.min(), ends.max()])
        meshes.append(mesh_with(box, np.full(2, np.ptp(box) / 40), anchors, math.inf))
    return tuple(meshes)


def _is_pinned(field: Field, k: int, side: int, pinned: Collection[Any]) -> bool:
    return (k, side) in pinned or field.axes[k].kinds[side] in (PERIODIC, RESET)


@routine
def _add_bends(nodes: Any, masses: Any, volumes: Any, emphasis: Any, scales: Any, result: Any) -> None:
    n, count = volumes.shape
    for k in rounds(masses.shape[0]):
        peak, total = Variable(1e-300), Variable(0.0)
        for at in rounds(n * count):
            mass, volume = reshaped(masses[k])[at], reshaped(volumes)[at]
            peak.set(maximum(peak, mass * volume))
            total += select(volume > 0.0, mass, 0.0)
        weight, per_peak = scales[k] * minimum(1.0, 1e4 * abs(total)), 1.0 / peak
        for i in rounds(1, n - 1):
            below, above = 1.0 / (nodes[i] - nodes[i - 1]), 1.0 / (nodes[i + 1] - nodes[i])
            across, most = 2.0 / (nodes[i + 1] - nodes[i - 1]), Variable(result[i])
            for j in rounds(count):
                low, here, high = (masses[k, i + step, j] * volumes[i + step, j] for step in (-1, 0, 1))
                near = maximum(maximum(abs(low), abs(here)), maximum(abs(high), 1e-300))
                bend = across * ((high - here) * above - (here - low) * below) / near
                most.set(maximum(most, bend * bend * weight * minimum(1.0, near * emphasis[i, j] * per_peak)))
            result[i] = most
    result[0], result[n - 1] = result[1], result[n - 2]


def _sharpness(nodes: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
    """The fourth power of the inverse length over which the density bends, discounted where it is small."""
    _add_bends(nodes, *arrays, result := np.zeros(len(nodes)))
    return result


@dataclasses.dataclass
class Fitter:
    """Revises a chain's meshes after each trial. ``pinned`` holds the ``(axis, side)`` ends that must stay.

    ``importance`` gives the size, on the nodes, of what will be averaged; by default the square of the state.
    """

    field: Field
    goal: Goal
    pinned: Collection[Any] = ()
    importance: Callable[[Chain], np.ndarray] | None = None
    payoff: Sequence[Node] = ()
    trials: int = 0
    extended: dict[tuple[int, int], list[tuple[bool, float]]] = dataclasses.field(default_factory=dict)
    spacings: dict[int, tuple[np.ndarray, np.ndarray]] = dataclasses.field(default_factory=dict)
    anchors: dict[int, tuple[float, float, np.ndarray]] = dataclasses.field(default_factory=dict)

    def emphasis(self, chain: Chain, masses: np.ndarray) -> np.ndarray:
        """At least 1, and more where a far tail would count for more than its mass."""
        problem = self.field.problem
        if self.importance is None and self.field.has_light_tails:
            return np.ones(chain.shape)
        masses = np.maximum(masses, 0) + 1e-300
        if self.importance is None:
            x = self.field.states(problem.span[1], chain.points)
            sizes = [
                np.minimum(np.abs(part - (part * masses).sum() / masses.sum()), 1e100) ** 2 for part in x
            ]
        else:
            sizes = [np.minimum(np.nan_to_num(np.abs(self.importance(chain))), 1e200)]
        shares = sum(size / ((size * masses).sum() / masses.sum() + 1e-100) for size in sizes)
        return 1 + np.minimum(0.1 * shares, 1e10 if len(chain.meshes) == 1 else 1e3) + np.zeros(chain.shape)

    def revised(
        self,
        chain: Chain,
        masses: np.ndarray,
        scales: np.ndarray,
        emphasis: np.ndarray,
        rough: bool = False,
        may_extend: bool = True,
        sealed: Collection[tuple[int, int]] = (),
    ) -> tuple[Chain, float]:
        """A better chain, or this one if it will do; and by how much its worst cell was too large.

        ``masses`` are snapshots, whose resolution matters as ``scales`` says. ``sealed`` ends go no farther.
        """
        self.trials += may_extend and not rough
        meshes, worst, weighted, volumes = list(chain.meshes), 0.0, masses * emphasis, inverse_volumes(chain)
        ripple = -np.minimum(weighted[-1], 0).sum() * chain.is_closed if may_extend else math.inf
        is_weighted = emphasis.max() > 1
        for k, mesh in enumerate(chain.meshes):
            marginals = weighted.sum(axis=2 - k)
            for side in (side for side in (0, 1) if chain.kinds[k][side] == OPEN and is_weighted):
                # Paths that touch a far end but are never found near it would have come straight back.
                near = np.abs(marginals[:, -4:-1] if side else marginals[:, 1:4]).sum(axis=1).max()
                lost = np.abs(masses.take(-side, k + 1)).sum(axis=1)
                marginals[:, -side] = np.clip(marginals[:, -side], -lost - 1e3 * near, lost + 1e3 * near)
            lower, upper = (
                self._end(chain, k, side, marginals, rough, math.inf if (k, side) in sealed else ripple)
                for side in (0, 1)
            )
            arrays = [
                np.ascontiguousarray(a.swapaxes(-1, -2) if k else a) for a in (masses, volumes, emphasis)
            ]
            sharpness = _sharpness(mesh.nodes, *arrays, scales * scales)
            if (
                len(meshes) > 1
            ):  # with noise in one component, the earliest laws are ridges thinner than any mesh
                late = _sharpness(mesh.nodes, *arrays, scales * scales * (scales > 0.5))
                sharpness = np.minimum(sharpness, 16 * late.max())
            for side in [side for side in (0, 1) if chain.kinds[k][side] in (ENTRANCE, OPEN)]:
                # That node stands for all that lies beyond it.
                sharpness[[-side, 1 - 3 * side]] = sharpness[2 - 5 * side]
            if len(meshes) == 1 and chain.cap == math.inf and not rough:
                sharpness = np.maximum(sharpness, self._barriers(mesh, marginals[scales == 1]))
            widest = (upper - lower) / 10
            spacing = 1 / np.maximum(self.goal.resolution * np.sqrt(np.sqrt(sharpness)), 1 / widest)
            current = np.concatenate([mesh.cells[:1], mesh.widths[1:-1], mesh.cells[-1:]])
            inside = (mesh.nodes >= lower) & (mesh.nodes <= upper)
            excess = (current / spacing)[inside].max()
            if self.trials > 3:
                spacing = np.minimum(spacing, current)
            nodes, spacing = mesh.nodes[inside], spacing[inside]
            if lower < nodes[0]:
                nodes, spacing = np.append(lower, nodes), np.append(widest, spacing)
            if upper > nodes[-1]:
                nodes, spacing = np.append(nodes, upper), np.append(spacing, widest)
            if len(meshes) == 1:
                spacing = np.minimum(spacing, _spacing_for_growth(self.field, nodes))
            spacing = graded(nodes, np.maximum(spacing, 1e-11 * np.abs(nodes)))
            needed, self.spacings[k] = (
                min(cells_needed(nodes, spacing), self.goal.most_cells),
                (nodes, spacing),
            )
            is_full = len(mesh) > self.goal.most_cells and self.trials > 5
            is_wasteful = len(mesh) > 1.5 * needed + 2 * len(mesh.breaks) and self.trials <= 3
            is_short = lower < mesh.nodes[0] or upper > mesh.nodes[-1]
            if rough or is_short or is_wasteful or (excess > 1.7 and not is_full):
                meshes[k] = self.mesh(k, nodes, spacing)
            worst = max(worst, excess)
        is_same = all(new is old for new, old in zip(meshes, chain.meshes, strict=True))
        return chain if is_same else dataclasses.replace(chain, meshes=tuple(meshes)), worst

    def mesh(self, k: int, nodes: np.ndarray, spacing: np.ndarray) -> Mesh:
        """With a break at a reset's target, and wherever a coefficient or the payoff has a kink."""
        field, (t0, end), axis = self.field, self.field.problem.span, self.field.axes[k]
        steady = () if field.frames[k] else (*field.problem.equation.stated.roots, *field.rates)
        low, high, anchors = self.anchors.get(k, (math.inf, -math.inf, np.empty(0)))
        if (nodes[0] < low or nodes[-1] > high) and switches((*steady, *self.payoff)):
            probes = Mesh.through(nodes).halved.halved.halved.nodes
            found = [
                field.to_mesh(k, t, kinks(field.problem, roots, t, k, field.to_state(k, t, probes)))
                for roots, t in ((steady, t0), (self.payoff, end))
            ]
            anchors = np.concatenate(found)
            self.anchors[k] = nodes[0], nodes[-1], anchors
        if axis.target is not None:
            anchors = np.append(anchors, field.to_mesh(k, t0, axis.target))
        return mesh_with(nodes, spacing, np.sort(anchors), self.goal.most_cells)

    def around_features(self, chain: Chain, roots: Sequence[Node]) -> Chain:
        """Finer at any narrow peak that a formula has along an axis."""
        meshes = list(chain.meshes)
        for k, (centres, widths) in enumerate(narrow_features(chain.field, [m.nodes for m in meshes], roots)):
            if not len(centres):
                continue
            mesh = meshes[k]
            nodes = np.union1d(
                mesh.nodes, np.clip([centres - widths, centres + widths], *mesh.nodes[[0, -1]])
            )
            spacing = np.interp(nodes, mesh.nodes, mesh.widths)
            for centre, width in zip(centres, widths, strict=True):
                spacing[np.abs(nodes - centre) <= 1.01 * width] = width / self.goal.resolution
            self.anchors.clear()
            meshes[k] = self.mesh(k, nodes, graded(nodes, spacing))
            chain = dataclasses.replace(chain, meshes=tuple(meshes))
        return chain

    def _end(
        self, chain: Chain, k: int, side: int, marginals: np.ndarray, rough: bool, ripple: float
    ) -> float:
        """Where the tail becomes negligible; or farther out than now, if more than a ripple reaches the end."""
        axis, outward, nodes = self.field.axes[k], 2 * side - 1, chain.meshes[k].nodes
        limit, history = axis.limits[side], self.extended.setdefault((k, side), [])
        if _is_pinned(self.field, k, side, self.pinned):
            return limit
        if side:
            nodes, marginals = nodes[::-1], marginals[:, ::-1]
        beyond = np.abs(marginals.cumsum(axis=1)).max(axis=0)
        allowed = (
            1e-3 if rough else self.goal.tail * (10 if chain.cap == math.inf else 100 / len(chain.meshes))
        )
        if beyond[0] > allowed and nodes[0] != limit and (flown := self._flown(chain, k, nodes, outward)):
            return nodes[flown - 1]
        is_escaping = len(history) > 2 and 0 < 100 * abs(history[-2][1] - beyond[0]) < beyond[0] < 0.999
        if (
            nodes[0] != limit
            and beyond[0] > allowed + ripple
            and len(history) < _MOST_EXTENSIONS
            and not is_escaping
        ):
            growth = 1e3 if rough else 0.25 * 4.0 ** sum(not was_rough for was_rough, _ in history)
            bulk = nodes[max(int((beyond > 0.9 * beyond[-1]).argmax()), len(nodes) // 4)]
            end = nodes[0] + outward * abs(bulk - nodes[0]) * growth * 2
            history.append((rough, beyond[0]))
        else:
            end = nodes[max(int((beyond > self.goal.tail).argmax()) - 1, 0)]
            if rough and len(chain.meshes) > 1:  # a circling drift gives rough solutions far too heavy a tail
                inner, middle = np.interp(
                    np.array([0.01, 0.5]) * beyond[-1], np.maximum.accumulate(beyond), nodes
                )
                end = outward * min(outward * end, outward * (2 * inner - middle))
            end = nodes[0] if history and not history[-1][0] else end
        if axis.target is not None:
            target = self.field.to_mesh(k, self.field.problem.span[0], axis.target)
            end = outward * max(outward * end, outward * target + 0.1 * abs(nodes[-1] - target))
        return limit if outward * (limit - end) <= 0 else end

    def _flown(self, chain: Chain, k: int, nodes: np.ndarray, outward: int) -> int:
        """How many of an axis's outermost nodes lie where the drift carries mass to infinity almost at once."""
        if chain.is_closed or self.field.problem.structure.linear:
            return 0
        t0, end = self.field.problem.span
        distances = np.abs(nodes - self.field.to_mesh(k, t0, self.field.problem.start[0, k]))
        z = [nodes if j == k else mesh.nodes[:, None] for j, mesh in enumerate(chain.meshes)]
        drift, noise = self.field.coefficients(k, 0.5 * (t0 + end), z)
        is_flung = (outward * drift * (end - t0) > 3e3 * distances) & (
            outward * drift * distances > 30 * noise
        )
        return int(np.logical_and.accumulate(np.atleast_2d(is_flung).all(axis=0)).sum())

    def _barriers(self, mesh: Mesh, marginals: np.ndarray) -> np.ndarray:
        """The hills between the places where mass lies set how fast it crosses, however little is on them."""
        result = np.zeros(len(mesh))
        occupied = np.flatnonzero(marginals.max(axis=0, initial=0) > 1e-3)
        if len(occupied) and occupied[-1] - occupied[0] >= len(occupied):
            drift, noise = self.field.coefficients(0, self.field.problem.span[1], [mesh.faces])
            with np.errstate(all="ignore"):
                bend = np.nan_to_num(
                    np.diff(drift / noise + 0 * mesh.faces) / mesh.widths, posinf=0, neginf=0
                )
            hull = slice(occupied[0], occupied[-1] + 1)
            result[hull] = np.minimum(0.4 * np.abs(bend[hull]), 1 / mesh.widths[hull] ** 2) ** 2
        return result


def _spacing_for_growth(field: Field, nodes: np.ndarray) -> float:
    """Wide cells fatten the tails, which a negative discount would then make grow without end."""
    t0, end = field.problem.span
    if field.discount is None:
        return math.inf
    growth = -field.value(field.discount, end, [nodes]) + 0 * nodes
    is_steep = growth - max(growth.min(), 0) > 10 / (end - t0)
    with np.errstate(all="ignore"):
        spacing = np.sqrt(field.coefficients(0, end, [nodes])[1] / growth)
    return float(spacing[is_steep & (spacing > 0)].min(initial=math.inf))


def inverse_volumes(chain: Chain) -> np.ndarray:
    """Zero at an end that keeps what reaches it."""
    factors = [1 / mesh.widths for mesh in chain.meshes]
    for factor, kinds in zip(factors, chain.kinds, strict=True):
        factor[0], factor[-1] = factor[0] * (kinds[0] > RESET), factor[-1] * (kinds[1] > RESET)
    return factors[0][:, None] * (factors[1] if len(factors) > 1 else 1.0)


def leak(chain: Chain, masses: np.ndarray) -> np.ndarray:
    """The mass that has left through open ends, at each time."""
    return masses[:, chain.is_outside].sum(axis=1)
