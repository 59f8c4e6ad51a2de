"""Fitting a mesh to a stationary law, or to as much of it as lies around a start."""

import dataclasses
import math

import numpy as np

from itolab.kolmogorov.boltzmann import escape, no_law
from itolab.kolmogorov.chain import Chain
from itolab.kolmogorov.ends import EXIT, OPEN, PERIODIC, RESET
from itolab.kolmogorov.field import Field
from itolab.kolmogorov.fitting import FITTED_PECLET, Fitter, Goal, even_meshes, first_chain, leak
from itolab.kolmogorov.null_space import null_vector
from itolab.kolmogorov.placing import masses_on
from itolab.kolmogorov.starts import Start

_MOST_BOXES = 24


def _at_ends(chain: Chain, masses: np.ndarray) -> float:
    return float(leak(dataclasses.replace(chain, is_closed=False), np.abs(masses))[0])


def _check_held(chain: Chain, masses: np.ndarray) -> None:
    """Refuse a law that piles up where the mesh stops."""
    ends = dataclasses.replace(chain, is_closed=False).kinds
    for k, (axis, kinds) in enumerate(zip(chain.field.axes, ends, strict=True)):
        marginal = np.abs(masses[0].sum(axis=1 - k))
        sides = [kinds[side] in (OPEN, EXIT) and marginal[-side] > 1e-3 for side in (0, 1)]
        if any(sides):
            raise escape(chain.field.problem.states[k], axis, sides)


def _first_line(fitter: Fitter, start: Start) -> Chain:
    chain = dataclasses.replace(first_chain(fitter.field, start, 1.0, 1.0), is_closed=True)
    for attempt in range(12):
        masses, before = null_vector(chain, masses_on(chain, start, 2)), chain
        chain, worst = fitter.revised(chain, masses, np.ones(1), np.ones(chain.shape), rough=True)
        is_growing = np.ptp(chain.meshes[0].nodes) > 2 * np.ptp(before.meshes[0].nodes)
        if attempt > 1 and is_growing:
            _check_held(before, masses)
        if worst < 1.2 * fitter.goal.resolution and not is_growing:
            break
    return chain


def _first_plane(field: Field, start: Start, cap: float, least: float) -> Chain:
    """An even mesh that grows or shrinks to hold each node's mass above ``least``.

    On the far wider cells of `first_chain`, a circling drift would spread the mass without end.
    """
    pairs = enumerate(zip(field.axes, start.middle, strict=True))
    centres = np.array([[np.clip(field.to_mesh(k, 0.0, row[1]), *axis.limits)] for k, (axis, row) in pairs])
    boxes = centres + np.array([-1.0, 1.0]) * np.maximum(np.abs(centres), 1)
    before: tuple[Chain, np.ndarray] | None = None
    for attempt in range(_MOST_BOXES):
        chain, inner, changes = Chain(field, even_meshes(field, boxes), cap, is_closed=True), boxes.copy(), []
        masses = np.abs(null_vector(chain, masses_on(chain, start, 2)))
        if before and attempt > 8 and np.abs(np.abs(null_vector(chain, masses[0])) - masses).sum() > 0.1:
            _check_held(*before)  # the mass is still spreading, more slowly than rounding can follow
        before = chain, masses / masses.sum()
        for k, (axis, mesh) in enumerate(zip(field.axes, chain.meshes, strict=True)):
            held = np.flatnonzero(masses[0].sum(axis=1 - k) > least * masses.sum())[[0, -1]]
            is_short = (held == [0, len(mesh) - 1]) & (mesh.nodes[[0, -1]] != axis.limits)
            is_loose = np.ptp(held) < len(mesh) / 3 and not {PERIODIC, RESET} & {*axis.kinds}
            inner[k] = mesh.nodes[(held + np.array([-1, 1])).clip(0, len(mesh) - 1)]
            boxes[k] = inner[k] if is_loose else mesh.nodes[[0, -1]]
            boxes[k] += is_short * np.array([-0.25, 0.25]) * np.ptp(mesh.nodes) * 2 ** (attempt / 4)
            changes.append(is_loose or is_short.any())
        if not any(changes):
            return Chain(field, even_meshes(field, inner), FITTED_PECLET, is_closed=True)
    _check_held(chain, masses / masses.sum())
    raise no_law("the mass gathers on a point or a line, where it has no density")


def settled(field: Field, start: Start, tol: float) -> tuple[Chain, np.ndarray]:
    """The chain, and its masses."""
    fitter, scales = Fitter(field, Goal.of(tol, field)), np.ones(1)
    if len(field.axes) == 1:
        chain = _first_line(fitter, start)
    else:
        try:
            chain = _first_plane(field, start, math.inf, 1e-6)
        except (
            ValueError
        ):  # fitted fluxes never ripple, but they can heat a lightly damped motion without end
            chain = _first_plane(field, start, FITTED_PECLET, 1e-4)
    chain = fitter.around_features(chain, field.terms.roots)
    before, masses = chain, null_vector(chain, masses_on(chain, start, 2))
    for _ in range(11):
        chain, _ = fitter.revised(chain, masses, scales, fitter.emphasis(chain, masses[0]))
        if chain is before:
            break
        revised = null_vector(chain, masses_on(chain, start, 2))
        if 10 * _at_ends(before, masses) < min(_at_ends(chain, revised), 1e-4) > 1e-7:
            break  # so far out, the mass moves more slowly than rounding can follow
        before, masses = chain, revised
    _check_held(before, masses)
    return before, masses
