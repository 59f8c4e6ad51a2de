"""The stationary law of any model that a mesh can hold, with every well that its drift has."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from itolab.core.laws import Normal
from itolab.kolmogorov.attractors import Attractor, survey
from itolab.kolmogorov.axes import UnsupportedError
from itolab.kolmogorov.boltzmann import escape
from itolab.kolmogorov.chain import Chain
from itolab.kolmogorov.ends import ENTRANCE, PERIODIC, RESET
from itolab.kolmogorov.evaluation import switches
from itolab.kolmogorov.extrapolation import check_error
from itolab.kolmogorov.families import Product
from itolab.kolmogorov.field import Field
from itolab.kolmogorov.fitting import Fitter, Goal, inverse_volumes
from itolab.kolmogorov.fokker_planck import TOLERANCES, describe, field_of
from itolab.kolmogorov.jumps import MOST_NODES, mean_push
from itolab.kolmogorov.meshes import graded
from itolab.kolmogorov.null_space import NOW, null_vector
from itolab.kolmogorov.placing import masses_on
from itolab.kolmogorov.settling import settled
from itolab.kolmogorov.starts import Start
from itolab.kolmogorov.tabulating import DensityLadder, Tabulated
from itolab.sde.problem import Problem

_MOST_FITS = 8
_FAINT = 1e-4
"""Of the peak. A mesh that is fitted to the mass may pass too coarsely over a lower well, or stop short of it."""


def _state(field: Field, well: Attractor) -> np.ndarray:
    return np.array([field.to_state(k, 0.0, z * (abs(z) > 1e-9)) for k, z in enumerate(well.point)])


def _from(field: Field, well: Attractor) -> Start:
    points = [Normal(x, 0.0) for x in _state(field, well).tolist()]
    return Start(points[0] if len(points) == 1 else Product(points), True)


def _wells(field: Field) -> list[Attractor]:
    """A well that paths can leave for good holds no stationary law, however long they stay in it."""
    axes, has_jumps = field.axes, bool(field.problem.equation.stated.jumps)

    def drift(z: Sequence[Any]) -> list[Any]:
        push = mean_push(field, z[0]) if has_jumps else 0.0
        return [field.coefficients(k, 0.0, z)[0] + push for k in range(len(axes))]

    limits, kinds = np.array([axis.limits for axis in axes]), np.array([axis.kinds for axis in axes])
    start = np.clip([field.to_mesh(k, 0.0, x) for k, x in enumerate(field.problem.start[0])], *limits.T)
    is_log = np.array([not axis.chart.is_identity for axis in axes])
    found, runaways = survey(
        drift, limits, kinds[:, 0] == PERIODIC, start, is_log, has_steps=bool(switches(field.terms.drift))
    )
    at_ends = [each.point[:, None] == limits for each in found]
    has_pole = np.array([np.isfinite(axis.chart) for axis in axes]) | (kinds == RESET)
    is_special = has_pole | (is_log[:, None] & (np.abs(limits) >= 300))
    wells = [each for each, ends in zip(found, at_ends, strict=True) if not (ends & is_special).any()]
    for k, axis in enumerate(axes) if wells and not has_jumps else ():
        is_final = is_special[k] & ~np.isin(kinds[k], (ENTRANCE, RESET))
        sides = np.any([ends[k] & is_final for ends in at_ends], axis=0)
        pull, noise = field.coefficients(k, 0.0, list(runaways)) if runaways.size else (0.0, 0.0)
        is_flung = (pull * runaways[k] > 30 * noise) & (np.abs(runaways[k]) == np.abs(runaways).max(axis=0))
        sides |= [(is_flung & (side * runaways[k] > 0)).sum() > 2 for side in (-1, 1)]
        if sides.any():
            raise escape(field.problem.states[k], axis, sides)
    return wells


def _heights(chain: Chain, masses: np.ndarray, wells: Sequence[Attractor]) -> np.ndarray:
    """The density at each well, as a share of the peak."""
    density, heights = np.abs(masses[0]) * inverse_volumes(chain), []
    for well in wells:
        pairs = list(zip(chain.meshes, well.point, strict=True))
        near = tuple(slice(max((i := mesh.nodes.searchsorted(z)) - 1, 0), i + 1) for mesh, z in pairs)
        heights.append(density[near].max() * all(mesh.nodes[0] <= z <= mesh.nodes[-1] for mesh, z in pairs))
    return np.array(heights) / density.max()


def _joined(chains: Sequence[Chain], wells: Sequence[Attractor], tol: float) -> Chain:
    """As fine as any of them, and wider, since the ways between wells run where there is little mass."""
    field, meshes = chains[0].field, []
    for k, axis in enumerate(field.axes):
        own = [chain.meshes[k] for chain in chains]
        finest = min(mesh.widths[1:-1].min() for mesh in own)
        ends = [
            mesh.nodes[[0, -1]] + np.array([-1, 1]) * min(0.25 * np.ptp(mesh.nodes), 8 * finest)
            for mesh in own
        ]
        hull = np.concatenate([well.box[k] for well in wells])
        ends.append([hull.min() - 8 * finest, hull.max() + 8 * finest])
        span = np.clip([np.min(ends), np.max(ends)], *axis.limits)
        nodes = np.unique(np.concatenate([span, hull, *(mesh.nodes for mesh in own)]).clip(*span))
        spacing = np.min(
            [np.interp(nodes, mesh.nodes[1:-1], mesh.widths[1:-1], np.inf, np.inf) for mesh in own], 0
        )
        is_between = (nodes >= hull.min()) & (nodes <= hull.max())
        spacing = np.minimum(spacing, np.where(is_between, 1.5 * finest, np.ptp(span) / 10))
        meshes.append(Fitter(field, Goal.of(tol, field)).mesh(k, nodes, graded(nodes, spacing)))
    return dataclasses.replace(chains[0], meshes=tuple(meshes))


class _Stationary(DensityLadder):
    """Where there are several ``wells``, their shares of the mass must not depend on the guess or the mesh."""

    def __init__(
        self, chain: Chain, start: Start, wells: Sequence[Attractor], coarse: np.ndarray | None
    ) -> None:
        super().__init__(chain, NOW)
        self.starts, self.wells, self.coarse = [start], wells, coarse
        self.heights: list[np.ndarray] = []
        self.memory = 0.0
        if len(wells) > 1:
            self.starts += [_from(chain.field, well) for well in wells[:_MOST_FITS]]

    def masses(self, chain: Chain, level: int) -> np.ndarray:
        masses = self.coarse
        if level or masses is None:
            each = null_vector(chain, np.array([masses_on(chain, start, 2) for start in self.starts]))
            masses, self.memory = each[:1], np.abs(each - each[0]).sum(axis=(1, 2)).max()
        self.heights.append(_heights(chain, masses, self.wells))
        return masses

    def work(self, level: int) -> float:
        size = self.chains[0].size * 2.0 ** (level * len(self.chains[0].meshes))
        if self.chains[0].field.problem.equation.stated.jumps:
            return 20 * size**2 if size <= 2 * MOST_NODES else np.inf
        if level > 3 and not self.memory < 0.1:
            return np.inf
        return 4 * size**1.5 if len(self.chains[0].meshes) > 1 else 200 * size

    def check_weights(self, tol: float) -> None:
        """A share is an exponential of the mesh's error, so a well can look empty on every mesh and not be."""
        if len(self.wells) < 2:
            return
        before, last = np.log(np.array(self.heights[-2:]) + 1e-300)
        change = np.abs(last - before)
        is_known = (change < 0.3) | (
            np.maximum(last, before) + np.minimum(change, last - before) < np.log(tol)
        )
        if not (self.memory < 10 * tol and is_known.all()):
            places = (
                np.round(_state(self.chains[0].field, well), 3).squeeze().tolist() for well in self.wells[:4]
            )
            raise UnsupportedError(
                f"paths pass so seldom between its wells, near {' and '.join(map(str, places))}, "
                "that no mesh can weigh them"
            )


def null_space_law(problem: Problem, start: Start, tol: float | None) -> tuple[Tabulated, str]:
    field, tol = field_of(problem, start), tol or TOLERANCES[problem.equation.size]
    field = dataclasses.replace(field, may_have_long_tails=True)
    wells = _wells(field)
    if (
        wells
        and (np.abs(_state(field, wells[0]) - problem.start[0]) > 4 * np.abs(problem.start[0]) + 1).any()
    ):
        start = _from(field, wells[0])
        problem = problem.with_paths(np.zeros(1, int), _state(field, wells[0])[None])
        field = dataclasses.replace(field, problem=problem)
    fits = [settled(field, start, tol)]
    for well in wells if len(wells) > 1 else ():
        if all(_heights(*fit, [well])[0] < _FAINT for fit in fits) and len(fits) <= _MOST_FITS:
            fits.append(settled(field, _from(field, well), tol))
    if len(fits) == 1:
        ladder = _Stationary(fits[0][0], start, wells, fits[0][1])
    else:
        ladder = _Stationary(_joined([chain for chain, _ in fits], wells, tol), start, wells, None)
    solved = ladder.tabulated(tol)
    ladder.check_weights(tol)
    if not solved.error < 0.1:
        raise UnsupportedError("no mesh within reach resolves it")
    solved = dataclasses.replace(solved, error=max(solved.error, ladder.memory / 2))
    check_error(solved.error, tol, "the stationary law")
    return solved, describe(solved.chain)
