"""The backward equation on a mesh that is fitted to the starts, and then to the solution."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from itolab.core.laws import Distribution, Normal
from itolab.expr.nodes import Node
from itolab.expr.walk import depends_on
from itolab.kolmogorov.axes import UnsupportedError
from itolab.kolmogorov.chain import Chain, Run
from itolab.kolmogorov.ends import OPEN, PERIODIC
from itolab.kolmogorov.extrapolation import Ladder, check_error
from itolab.kolmogorov.families import Product
from itolab.kolmogorov.field import Field
from itolab.kolmogorov.fitting import Fitter, Goal
from itolab.kolmogorov.fokker_planck import work_of
from itolab.kolmogorov.meshes import Mesh, graded
from itolab.kolmogorov.planning import Plan, carried, finer_steps, first_steps, knots_of, plan
from itolab.kolmogorov.starts import Start
from itolab.kolmogorov.steps import divided, halved_steps
from itolab.kolmogorov.tables import Basis, Table
from itolab.kolmogorov.truncation import Truncation, truncation
from itolab.sde.coefficients import TIME

_MOST_PROBES = 512
_COSTLY = 5e7
_DISAGREE = (
    "il.backward cannot solve this: finer meshes do not agree on one digit; the expectation may be infinite"
)

Payoffs = Callable[[Chain], np.ndarray]


class Surface(NamedTuple):
    """Values on a chain's nodes at the first time, and their estimated errors."""

    chain: Chain
    values: np.ndarray
    errors: np.ndarray

    def _coordinates(self, x: np.ndarray) -> list[np.ndarray]:
        field = self.chain.field
        return [field.to_mesh(k, field.problem.span[0], column) for k, column in enumerate(x.T)]

    def at(self, x: np.ndarray) -> np.ndarray:
        return _interpolated(self.chain, self.values, self._coordinates(x))

    def error(self, x: np.ndarray) -> np.ndarray:
        return _interpolated(self.chain, self.errors, self._coordinates(x), 2)

    def gradient(self, x: np.ndarray) -> np.ndarray:
        field, slopes = self.chain.field, []
        z = [
            c.clip(*mesh.nodes[[0, -1]])
            for c, mesh in zip(self._coordinates(x), self.chain.meshes, strict=True)
        ]
        for k, mesh in enumerate(self.chain.meshes):
            step = 1e-3 * np.interp(z[k], mesh.nodes, mesh.widths)
            ends = [np.clip(z[k] + s, *mesh.nodes[[0, -1]]) for s in (-step, step)]
            low, high = (_interpolated(self.chain, self.values, [*z[:k], end, *z[k + 1 :]]) for end in ends)
            states = [field.to_state(k, field.problem.span[0], end) for end in ends]
            slopes.append((high - low) / (states[1] - states[0]))
        return np.column_stack(slopes)


def _interpolated(chain: Chain, values: np.ndarray, z: Sequence[np.ndarray], order: int = 6) -> np.ndarray:
    rows, weights = chain.meshes[0].stencils(z[0], order)
    if len(z) == 1:
        return np.einsum("ki,ki->k", values[rows, 0], weights)
    columns, across = chain.meshes[1].stencils(z[1], order)
    return sum(
        np.einsum("ki,ki->k", values[rows, columns[:, j, None]], weights) * across[:, j] for j in range(order)
    )  # type: ignore[return-value]


def _spanning(field: Field, x: np.ndarray) -> Start:
    """A law that is even over the range of the starts."""
    laws: list[Distribution] = []
    for axis, column in zip(field.axes, x.T, strict=True):
        y = axis.chart.to_mesh(column)
        inner = y[np.isfinite(y)] if np.isfinite(y).any() else np.clip(y, *axis.limits)
        reach = np.clip(np.clip([y.min(), y.max()], inner.min() - 16, inner.max() + 16), *axis.limits)
        if np.ptp(reach) <= 1e-9 * np.abs(reach).max():
            laws.append(Normal(float(column[0]), 0.0))
            continue
        basis = Basis(
            Mesh.through(np.linspace(reach[0], reach[1], 3)), axis.chart, axis.chart.to_state(reach).tolist()
        )
        laws.append(Table([basis], np.pad(np.full(3, 1 / np.ptp(reach)), 1)))
    return Start(laws[0] if len(laws) == 1 else Product(laws), all(isinstance(law, Normal) for law in laws))


def _payoffs(chain: Chain, payoff: Node, cut: Truncation) -> np.ndarray:
    """At the last time. The two nodes of a seam or a reset are one state."""
    with np.errstate(invalid="ignore"):
        values = chain.averaged(payoff, np.array(chain.field.problem.span[1]))
    values = values.clip(-cut.cap, cut.cap)
    if not np.isfinite(values).all():
        where = np.argwhere(~np.isfinite(values))[0]
        state = [
            float(chain.field.to_state(k, chain.field.problem.span[1], m.nodes[where[k]]))
            for k, m in enumerate(chain.meshes)
        ]
        raise ValueError(
            f"f is {values[tuple(where)]} near {state if len(state) > 1 else state[0]:}, which the process can reach"
        )
    values = values * (cut.are_ends_paid or ~chain.is_outside)
    for k, kinds in enumerate(chain.kinds):
        if (link := chain.link(k)) is None:
            continue
        along, (a, b) = values.T if k else values, link
        if PERIODIC in kinds:
            along[a] = np.average(along[[a, b]], axis=0, weights=chain.meshes[k].widths[[a, b]])
        along[b] = along[a]
    return values


def _march(chain: Chain, payoff: Payoffs, edges: np.ndarray, weights: np.ndarray | None = None) -> Run:
    return chain.march(payoff(chain), edges, np.array([len(edges) - 1]), weights=weights)


def _sharpened(chain: Chain, fitter: Fitter, bends: np.ndarray | None, presence: np.ndarray) -> Chain:
    """Finer where the values bend, and around kinks and walls. ``bends`` holds values in units of their size."""
    meshes, (t0, end), resolution = list(chain.meshes), chain.field.problem.span, fitter.goal.resolution
    for k, mesh in enumerate(chain.meshes):
        current = np.concatenate([mesh.cells[:1], mesh.widths[1:-1], mesh.cells[-1:]])
        seen, spacing = (presence.T if k else presence), current.copy()
        if bends is None:
            noise = np.broadcast_to(
                chain.field.coefficients(k, end - 0.5 * (end - t0), chain.points)[1], chain.shape
            )
            spread = np.sqrt(
                2
                * (end - t0)
                * np.nan_to_num((noise.T if k else noise)[np.arange(len(mesh)), seen.argmax(axis=1)])
            )
            sharp = mesh.breaks[
                int(chain.kinds[k][0] == OPEN) : len(mesh.breaks) - (chain.kinds[k][1] == OPEN)
            ]
            sharp = sharp[(seen[sharp].max(axis=1) > 1e-4) & (spread[sharp] > 0)]
            spacing[sharp] = np.clip(spread[sharp] / resolution, 1e-4 * current[sharp], current[sharp])
        else:
            slopes = np.diff(bends.T if k else bends, axis=0) / mesh.cells[:, None]
            curvature = (np.abs(np.diff(slopes, axis=0)) * seen[1:-1]).max(axis=1) / mesh.widths[1:-1]
            spacing[1:-1] = np.minimum(current[1:-1], 1 / (resolution * np.sqrt(curvature) + 1e-300))
            spacing = np.maximum(spacing, current / 30)
        if (current / spacing).max() > 1.6:
            meshes[k] = fitter.mesh(k, mesh.nodes, graded(mesh.nodes, spacing))
    return (
        chain
        if all(new is old for new, old in zip(meshes, chain.meshes, strict=True))
        else dataclasses.replace(chain, meshes=tuple(meshes))
    )


class _Backward(Ladder):
    def __init__(
        self, chain: Chain, payoff: Payoffs, edges: np.ndarray, x: np.ndarray, typical: float
    ) -> None:
        self.chains, self.payoff, self.edges, self.typical = [chain], payoff, edges, typical
        self.caution = 2.0 if len(chain.meshes) > 1 else 1.0
        chosen = x[np.argsort(x[:, 0])[np.linspace(0, len(x) - 1, min(len(x), _MOST_PROBES)).astype(int)]]
        self.probes = [chain.field.to_mesh(k, edges[-1], column) for k, column in enumerate(chosen.T)]

    def solve(self, level: int) -> np.ndarray:
        if level:
            self.chains.append(self.chains[-1].halved)
        values = _march(self.chains[level], self.payoff, halved_steps(self.edges, level)).states[0]
        if level and self.work(level + 1) > _COSTLY:
            least = np.abs(_interpolated(self.chains[level], values, self.probes)).min()
            if least > 1e4 * self.typical:  # vast payoffs far out have swamped the steps
                raise ValueError(_DISAGREE)
        return values

    def work(self, level: int) -> float:
        return work_of(self.chains[0], len(self.edges), level)

    def coarsened(self, values: np.ndarray) -> np.ndarray:
        return values[::2, ::2]

    def refined(self, values: np.ndarray, level: int) -> np.ndarray:
        first, *second = self.chains[level - 1].meshes
        return first.refined(second[0].refined(values.T).T if second else values)

    def _errors(self, change: np.ndarray, level: int) -> np.ndarray:
        return _interpolated(self.chains[level], np.abs(change), self.probes, 2)

    def size(self, change: np.ndarray, values: np.ndarray, level: int) -> float:
        sizes = np.abs(_interpolated(self.chains[level], values, self.probes))
        floor = max(np.median(sizes), 1e-2 * self.typical, min(self.typical, 1))
        return float((self._errors(change, level) / np.maximum(sizes, floor)).max())

    def effort(self, change: np.ndarray, values: np.ndarray, level: int) -> float:
        """The absolute error, up to a point."""
        return min(float(self._errors(change, level).max()), 30 * self.size(change, values, level))


def _blurred(errors: np.ndarray, level: int) -> np.ndarray:
    """The greatest within a coarsest cell, since an estimate vanishes where it changes sign."""
    for _ in range(2):
        errors = errors.T.copy()
        for shift in 1, *2 ** np.arange(level):
            errors[shift:] = np.maximum(errors[shift:], errors[:-shift])
            errors[:-shift] = np.maximum(errors[:-shift], errors[shift:])
    return errors


def _volumes(chain: Chain) -> np.ndarray:
    return np.asarray(math.prod(m.widths if k else m.widths[:, None] for k, m in enumerate(chain.meshes)))


def _presence(chosen: Plan, chain: Chain) -> np.ndarray:
    """On a chain's nodes: the most that the starts' density has been there, as a share of its peak."""
    heights = np.abs(
        chosen.run.states[
            chosen.kept >= np.searchsorted(chosen.edges, chosen.edges[0] + np.ptp(chosen.edges) / 8)
        ]
    ) / _volumes(chosen.chain)
    return carried(
        (heights / (heights.max(axis=(1, 2), keepdims=True) + 1e-300)).max(axis=0), chosen.chain, chain
    )


def solve_backward(field: Field, payoff: Node, x: np.ndarray, tol: float) -> Surface:
    """Accurate over the range of the rows of ``x``."""
    (t0, end), knots = (
        field.problem.span,
        knots_of(field.problem, tuple(r for r in field.rates if depends_on([r], [TIME]))),
    )

    def importance(chain: Chain) -> np.ndarray:
        paid = np.abs(chain.field.value(payoff, end, chain.points)) + np.zeros(chain.shape)
        if field.cost is not None:
            edges = np.union1d(knots[:: len(knots) // 256 + 1], [t0, end])
            for t, length in zip(edges[1:], np.diff(edges), strict=True):
                paid = paid + np.abs(chain.field.value(field.cost, t, chain.points)) * length
        return np.nan_to_num(paid, posinf=0)

    fitter = Fitter(
        dataclasses.replace(field, cost=None),
        Goal.of(tol, field),
        (),
        importance,
        [payoff, *field.rates],
    )
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            chosen = plan(fitter, start := _spanning(field, x), np.array([end]), knots, end)
            cut = truncation(chosen, start, importance, tol)
    except UnsupportedError as cause:
        raise ValueError(f"il.backward cannot solve this: {cause}; the expectation may be infinite") from None
    payoffs = functools.partial(_payoffs, payoff=payoff, cut=cut)
    chain = dataclasses.replace(cut.chain, field=dataclasses.replace(chosen.chain.field, cost=field.cost))
    chain = chosen.fitter.around_features(chain, fitter.payoff)
    heights = chosen.run.states[-1] / _volumes(chosen.chain) * ~chosen.chain.is_outside
    masses = carried(heights, chosen.chain, chain) * _volumes(chain)
    typical = abs(float((masses * np.minimum(importance(chain), cut.cap))[~chain.is_outside].sum()))
    typical += 1e-3 * min(importance(chain).max(), 1) + 1e-100
    chain = _sharpened(chain, chosen.fitter, None, _presence(chosen, chain))
    edges = -first_steps(-end, np.array([-t0]), -knots[::-1], (end - t0) / 32)
    if chain.field.is_moving:  # a frame changes fastest at the start
        edges = -first_steps(-end, -edges[1:], -chosen.edges[::-1], (end - t0) / 32)
    kill = chosen.chain.operator(np.array([end])).lines[0].kill
    does_grow = kill is not None and kill.min() * (end - t0) < -3
    if does_grow:
        edges = divided(edges, np.ceil(np.diff(edges) / (t0 - end) * len(chosen.edges)).astype(int))
    for _ in range(8):
        presence = _presence(chosen, chain)
        shares = presence * _volumes(chain)
        sizes: np.ndarray | float = typical
        if does_grow:  # values are then vast where paths arrive too late to collect them
            sizes = typical + 0.1 * np.abs(_march(chain, payoffs, edges).states[0])
        run, before = _march(chain, payoffs, edges, shares / (shares.sum() * sizes)), (chain, edges)
        edges = finer_steps(edges, run.errors, chain, fitter.goal, t0)
        chain = _sharpened(chain, chosen.fitter, run.states[0] / sizes, presence)
        if chain is before[0] and edges is before[1]:
            break
    if len(chain.meshes) > 1:  # the splitting's own estimate misses stiff corners that the mass does visit
        edges = divided(edges, np.full(len(edges) - 1, max(len(chosen.edges) // len(edges), 1)))
    ladder = _Backward(chain, payoffs, edges, x, typical)
    values, error, level = ladder.limit(tol)
    if not error < 0.5:
        raise ValueError(_DISAGREE)
    check_error(max(error, cut.doubt / typical), tol, "the expectation")
    return Surface(ladder.chains[level], values, _blurred(ladder.errors, level) + cut.doubt)
