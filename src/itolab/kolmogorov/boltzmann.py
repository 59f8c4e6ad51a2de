"""Stationary laws that carry no current: the speed measure, and Boltzmann's ``exp(-energy)/Z``."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from itolab.core.laws import Distribution, Normal
from itolab.kolmogorov.attractors import survey
from itolab.kolmogorov.axes import Axis, UnsupportedError, read_axes
from itolab.kolmogorov.charts import Chart
from itolab.kolmogorov.ends import PERIODIC, RESET
from itolab.kolmogorov.evaluation import evaluate, switches, terms_of
from itolab.kolmogorov.extrapolation import check_error
from itolab.kolmogorov.families import Product
from itolab.kolmogorov.field import Field
from itolab.kolmogorov.meshes import GAUSS_POINTS, GAUSS_WEIGHTS, Mesh, wide_mesh
from itolab.kolmogorov.panels import DIVERGENT, PanelLaw
from itolab.kolmogorov.profiles import NEGLIGIBLE, Coefficients, Profile, profile_of
from itolab.kolmogorov.tables import Basis, Table
from itolab.sde.problem import Problem

Force = Callable[[Sequence[Any]], Sequence[Any]]
"""Minus the energy's gradient, at arrays of each position that broadcast."""

_DEPTH = 32.0  # of energy, within the box of a table


class Balanced(NamedTuple):
    """``positions`` counts the components that have a potential energy; 0 if the law is no Boltzmann law."""

    law: Distribution
    error: float
    positions: int = 0


def no_law(cause: str) -> ValueError:
    return ValueError(f"there is no stationary law: {cause}; il.density gives the law at a given time")


def escape(name: str, axis: Axis, sides: Sequence[bool]) -> ValueError:
    if all(sides) and math.isinf(axis.levels[0]) and math.isinf(axis.levels[1]):
        return no_law(f"{name} spreads without end")
    ends = " or ".join(f"{level:g}" for level, is_open in zip(axis.levels, sides, strict=True) if is_open)
    return no_law(f"in the long run {name} goes to {ends.replace('inf', 'infinity')}")


def speed_law(
    coefficients: Coefficients, axis: Axis, start: float, name: str, field: Field | None = None
) -> Balanced | None:
    """None if a current runs round a periodic axis."""

    def relevant(profile: Profile) -> np.ndarray:
        floors = profile.panels.log_integrals(profile.log_speed) - profile.slack
        return profile.ceilings(profile.log_speed) > floors.max() - NEGLIGIBLE

    centre = float(np.clip(axis.chart.to_mesh(np.array(start)), *axis.limits))
    profile = profile_of(coefficients, axis, centre, relevant, True, field)
    panels, logs = profile.panels, profile.log_speed
    ends = panels.at(profile.potential, panels.edges[[0, -1]])
    if PERIODIC in axis.kinds and abs(ends[1] - ends[0]) > 1e-9:
        return None
    is_above = panels.edges[:-1] >= centre
    shares = [panels.share(logs, profile.is_far & side) for side in (~is_above, is_above)]
    if sum(shares) > DIVERGENT:
        raise escape(name, axis, [share > DIVERGENT / 2 for share in shares])
    if not profile.is_resolved:
        raise no_law(f"the density of {name} does not fall away within reach of the quadrature")
    law = PanelLaw(panels, logs - np.logaddexp.reduce(panels.log_integrals(logs)), axis.chart, axis.levels)
    return Balanced(law, 1e-9 + sum(shares))


def _energies(force: Force, meshes: Sequence[Mesh], centre: Sequence[float]) -> list[np.ndarray]:
    """On the nodes, by integrating along each axis first. The two agree if the force is a gradient."""
    zeros = [int(np.abs(mesh.nodes - c).argmin()) for mesh, c in zip(meshes, centre, strict=True)]
    along = []
    for k, mesh in enumerate(meshes):
        points, other = mesh.nodes[:-1, None, None] + mesh.cells[:, None, None] * GAUSS_POINTS, meshes[1 - k]
        pulls = force([points, other.nodes[:, None]][:: 1 - 2 * k])[k]
        rises = -np.broadcast_to(pulls, (len(points), len(other), 3)) @ GAUSS_WEIGHTS * mesh.cells[:, None]
        below, above = rises[: zeros[k]][::-1].cumsum(axis=0)[::-1], rises[zeros[k] :].cumsum(axis=0)
        along.append(np.vstack([-below, np.zeros(len(other)), above]))
    return [along[0][:, zeros[1], None] + along[1].T, along[1][:, zeros[0]] + along[0]]


def _box(mesh: Mesh, heights: np.ndarray, axis: Axis) -> tuple[float, float]:
    """What holds the mass along one axis; wider than the mesh if the mass reaches its end."""
    held, width = np.flatnonzero(heights > math.exp(-_DEPTH)), np.ptp(mesh.nodes)
    nodes = np.concatenate([[mesh.nodes[0] - width / 2], mesh.nodes, [mesh.nodes[-1] + width / 2]])
    lower, upper = np.clip(nodes[[held[0], held[-1] + 2]], *axis.levels)
    return axis.levels if PERIODIC in axis.kinds else (lower, upper)


def plane_law(
    force: Force, axes: Sequence[Axis], start: Sequence[float], tol: float, *, has_steps: bool
) -> Balanced | None:
    """On an even mesh, shrunk onto the mass. None if the force is no gradient, or no such mesh will do."""
    centre, meshes = list(start), []
    for axis, middle in zip(axes, start, strict=True):
        unit = min(abs(middle) or 1, axis.levels[1] - axis.levels[0])
        lower, upper = np.clip([middle - 1e6 * unit, middle + 1e6 * unit], *axis.levels)
        meshes.append(wide_mesh(middle, 0.1 * unit, lower, upper, 0.2))
    limits, is_ring = np.array([a.levels for a in axes]), np.array([PERIODIC in a.kinds for a in axes])
    found = survey(force, limits, is_ring, np.array(start), np.zeros(2, bool), has_steps=has_steps)
    wells = np.reshape([each.point for each in found.attractors], (-1, 2))

    def heights_and_curl() -> tuple[np.ndarray, float]:
        with np.errstate(all="ignore"):
            energy, other = (np.nan_to_num(e, nan=1e300) for e in _energies(force, meshes, centre))
            lowest = np.unravel_index(energy.argmin(), energy.shape)
            heights = np.exp(energy[lowest] - energy)
            gap = np.minimum(np.abs(energy - other), 1) * heights
        centre[:] = [mesh.nodes[k] for mesh, k in zip(meshes, lowest, strict=True)]
        seams = [heights.take(0, k) - heights.take(-1, k) for k in (0, 1) if PERIODIC in axes[k].kinds]
        return heights, max(float(np.abs(part).max()) for part in (gap, *seams))

    for attempt in range(16):
        even = meshes  # a cold well is so narrow that only a node at its bottom shows its depth
        meshes = [
            Mesh.through(np.union1d(mesh.nodes, z.clip(*mesh.nodes[[0, -1]]) if attempt else z))
            for mesh, z in zip(even, wells.T, strict=True)
        ]
        heights, curl = heights_and_curl()
        boxes = [_box(meshes[k], heights.max(axis=1 - k), axes[k]) for k in (0, 1)]
        shares = [np.ptp(box) / np.ptp(mesh.nodes) for box, mesh in zip(boxes, meshes, strict=True)]
        if attempt and min(shares) > 0.7 and max(shares) < 1 + 1e-9:
            break
        meshes = [Mesh.through(np.linspace(*box, 129)) for box in boxes]
    else:
        return None
    meshes = even
    heights, curl = heights_and_curl()
    while True:
        guess, rough_curl = meshes[0].refined(meshes[1].refined(heights.T).T), curl
        meshes = [mesh.halved for mesh in meshes]
        heights, curl = heights_and_curl()
        error = max(np.abs(guess * (heights.sum() / guess.sum()) - heights).max() / 8, curl, 1e-9)
        if curl > max(1e-7, 0.6 * rough_curl):
            return None
        if error <= tol or len(heights) > 1000:
            break
    if not error < 0.02:
        raise UnsupportedError("its wells are too narrow for one mesh to hold them all")
    check_error(error, max(tol, 1e-3), "the stationary law")
    bases = [Basis(mesh, Chart(), mesh.nodes[[0, -1]].tolist()) for mesh in meshes]
    heights /= meshes[0].integrator @ heights @ meshes[1].integrator
    return Balanced(Table(bases, np.pad(heights, 1)), float(error), 2)


def _in_potential(problem: Problem, force: Force, axes: Sequence[Axis], tol: float) -> Balanced | None:
    start = problem.start[0].tolist()
    if any(RESET in axis.kinds or not axis.chart.is_identity for axis in axes):
        return None
    if len(axes) == 2:
        return plane_law(
            force, axes, start[:2], tol, has_steps=bool(switches(terms_of(problem.equation).drift))
        )
    found = speed_law(lambda q: (force([q])[0], 1.0), axes[0], start[0], problem.states[0])
    return found and found._replace(positions=1)


def _inertial(problem: Problem, noise: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Each momentum's variance and the inverse temperature, if the equation is Langevin's at one temperature."""
    size, count = problem.equation.size, problem.equation.size // 2
    if size % 2 or noise[:count].any() or (noise != np.diag(noise.diagonal())).any():
        return None
    x = problem.start[0] + np.random.default_rng(0).normal(size=(16, size)) * (np.abs(problem.start[0]) + 0.1)
    x[:, :count] = x[:, :count] if problem.bounds is None else x[:, :count].clip(*problem.bounds[:, :count])
    drifts = terms_of(problem.equation).drift
    at_rest = problem.evaluate(drifts, 0.0, x * (np.arange(size) < count))
    with np.errstate(all="ignore"):
        slopes = (problem.evaluate(drifts, 0.0, x) - at_rest) / np.tile(x[:, count:], 2)
        middle = np.median(slopes, axis=0)
        slack = 1e-9 * np.abs(middle) + 1e-13 * np.abs(at_rest / np.tile(x[:, count:], 2))
        variances = noise.diagonal()[count:] / -middle[count:]
        factors = 1 / (variances * middle[:count])
    is_affine = (np.abs(slopes - middle) <= slack).all() and not at_rest[:, :count].any()
    is_even = np.isfinite(factors).all() and np.allclose(factors, factors[0], rtol=1e-8, atol=0)
    return (variances, factors[0]) if is_affine and is_even and (variances > 0).all() else None


def balanced_law(problem: Problem, tol: float) -> Balanced | None:
    """The law of a model with no jumps, if it is one of these and has at most two positions."""
    size, terms = problem.equation.size, terms_of(problem.equation)
    if size > 4 or (size > 1 and not problem.structure.additive):
        return None
    axes = read_axes(problem, size)
    if size == 1:
        field, (axis,), name = Field(problem, axes), axes, problem.states[0]
        if RESET in axis.kinds:
            return None
        found = speed_law(lambda y: field.coefficients(0, 0.0, [y]), axis, problem.start[0, 0], name, field)
        return found and found._replace(positions=int(problem.structure.additive))
    noise = problem.evaluate(
        [entry for row in terms.half_covariance for entry in row], 0.0, problem.start[:1]
    )
    noise = noise.reshape(size, size)

    def drifts(x: Sequence[Any]) -> list[np.ndarray]:
        return [evaluate(problem, root, 0.0, x) for root in terms.drift]

    if size == 2 and np.linalg.det(noise) > 1e-12 * noise.diagonal().prod():
        if noise[0, 1] and problem.equation.walls:  # a wall then drives a current along itself
            return None
        inverse = np.linalg.inv(noise)

        def force(x: Sequence[Any]) -> list[Any]:
            first, second = drifts(x)
            return [row[0] * first + row[1] * second for row in inverse]

        return _in_potential(problem, force, axes, tol)
    count, inertial = size // 2, _inertial(problem, noise)
    has_wall = any(
        wall.momentum is None and (wall.action != "periodic" or wall.component >= count)
        for wall in problem.equation.walls
    )
    if inertial is None or has_wall or problem.bounds is not None:
        return None
    variances, beta = inertial
    found = _in_potential(
        problem, lambda q: [beta * f for f in drifts([*q, *[0.0] * count])[count:]], axes[:count], tol
    )
    return found and found._replace(law=Product([found.law, *(Normal(0.0, v) for v in variances)]))
