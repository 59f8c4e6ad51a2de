"""The stationary law of any model that a mesh can hold, as the null vector of its forward operator."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.linalg import splu

from itolab.kolmogorov.boltzmann import escape, no_law
from itolab.kolmogorov.chain import Chain
from itolab.kolmogorov.ends import EXIT, OPEN, PERIODIC, RESET
from itolab.kolmogorov.extrapolation import check_error
from itolab.kolmogorov.field import Field
from itolab.kolmogorov.fitting import FITTED_PECLET, Fitter, Goal, even_meshes, first_chain, leak
from itolab.kolmogorov.fokker_planck import TOLERANCES, describe, field_of
from itolab.kolmogorov.jumps import MOST_NODES
from itolab.kolmogorov.lines import SEAM, Lines
from itolab.kolmogorov.placing import masses_on
from itolab.kolmogorov.plane_steps import DAMPING, FIFTH_DIFFERENCE
from itolab.kolmogorov.starts import Start
from itolab.kolmogorov.tabulating import DensityLadder, Tabulated
from itolab.sde.problem import Problem

_NOW = np.zeros(1)
_MOST_BOXES = 24


def _along(chain: Chain, k: int, matrix: Any) -> Any:
    factors = [matrix, sparse.eye_array(chain.shape[1 - k])]
    return sparse.kron(*factors[:: 1 - 2 * k], format="csr")


def _scaling(k: int, values: np.ndarray) -> Any:
    """A diagonal matrix, from values that have axis k first."""
    return sparse.diags_array((values.T if k else values).ravel())


def _axis_term(chain: Chain, k: int, lines: Lines) -> Any:
    """As `lines.apply` and `plane_steps._damp` have it."""
    n, widths, up, down = chain.shape[k], chain.meshes[k].widths, lines.up[0], lines.down[0]
    fluxes = _scaling(k, up) - _along(chain, k, sparse.eye_array(n, k=1)) @ _scaling(k, down)
    strength = np.zeros_like(up)
    strength[3:-4] = (
        np.maximum(-np.minimum(up[3:-4], down[4:-3]), 0) * np.minimum(widths[1:-6], widths[6:-1])[:, None]
    )
    if strength.any():
        fifth = sparse.diags_array(list(FIFTH_DIFFERENCE), offsets=range(-2, 4), shape=(n, n))
        fluxes -= _scaling(k, DAMPING * strength) @ _along(chain, k, fifth @ sparse.diags_array(1 / widths))
    return _along(chain, k, sparse.eye_array(n, k=-1) - sparse.eye_array(n)) @ fluxes


def _null_vector(chain: Chain, guess: np.ndarray) -> np.ndarray:
    """By inverse iteration, so that it is the law of the region where ``guess`` lies."""
    lines, cross, leaps, _ = chain.operator(_NOW)
    matrix: Any = sum(_axis_term(chain, k, each) for k, each in enumerate(lines))
    if cross is not None:
        slopes = [
            sparse.csc_array(
                (s.weights.ravel(), s.nodes.ravel(), 3 * np.arange(len(s.nodes) + 1)), (len(s.nodes),) * 2
            )
            for s in chain.slopes
        ]
        matrix = matrix + sparse.kron(*slopes) @ _scaling(0, cross[0])
    if leaps.rates is not None:
        matrix = (
            matrix - _scaling(0, lines[0].kill[0]) + (leaps.landings.mT * leaps.rates[0, :, None]).sum(axis=0)
        )
    scales = abs(matrix).sum(axis=0)
    matrix, merges = matrix - sparse.diags_array(1e-14 * scales + 1e-100), []
    for k, each in enumerate(lines):
        if (
            each.link is not None
        ):  # node b's balance joins node a's, and gives way to the ratio of their masses
            (a, b), n = each.link, chain.shape[k]
            own, moved, tied = (
                sparse.coo_array(([1.0], ([i], [j])), (n, n)) for i, j in ((b, b), (a, b), (b, a))
            )
            seam = _scaling(k, np.broadcast_to(each.ends[0, SEAM], each.up[0].shape))
            merges.append(_along(chain, k, sparse.eye_array(n) - own + moved))
            matrix = merges[-1] @ matrix + _along(chain, k, own) - _along(chain, k, tied) @ seam
    if sparse.issparse(matrix):
        solve = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 1e-4, options={"SymmetricMode": True}).solve
    else:
        solve = functools.partial(lu_solve, lu_factor(matrix))
    masses = guess.ravel()
    for _ in range(3):
        masses = solve(functools.reduce(lambda value, merge: merge @ value, merges, masses))
        masses /= masses.sum()
    return masses.reshape(1, *chain.shape)


class _Stationary(DensityLadder):
    def __init__(self, chain: Chain, start: Start, coarse: np.ndarray) -> None:
        super().__init__(chain, _NOW)
        self.start, self.coarse = start, coarse

    def masses(self, chain: Chain, level: int) -> np.ndarray:
        return _null_vector(chain, masses_on(chain, self.start, 2)) if level else self.coarse

    def work(self, level: int) -> float:
        size = self.chains[0].size * 2.0 ** (level * len(self.chains[0].meshes))
        if self.chains[0].field.problem.equation.stated.jumps:
            return 20 * size**2 if size <= 2 * MOST_NODES else np.inf
        return 4 * size**1.5 if len(self.chains[0].meshes) > 1 else 200 * size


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
        masses, before = _null_vector(chain, masses_on(chain, start, 2)), chain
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
        masses = np.abs(_null_vector(chain, masses_on(chain, start, 2)))
        if before and attempt > 8 and np.abs(np.abs(_null_vector(chain, masses[0])) - masses).sum() > 0.1:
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


def null_space_law(problem: Problem, start: Start, tol: float | None) -> tuple[Tabulated, str]:
    field, tol = field_of(problem, start), tol or TOLERANCES[problem.equation.size]
    field = dataclasses.replace(field, may_have_long_tails=True)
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
    before, masses = chain, _null_vector(chain, masses_on(chain, start, 2))
    for _ in range(11):
        chain, _ = fitter.revised(chain, masses, scales, fitter.emphasis(chain, masses[0]))
        if chain is before:
            break
        revised = _null_vector(chain, masses_on(chain, start, 2))
        if 10 * _at_ends(before, masses) < min(_at_ends(chain, revised), 1e-4) > 1e-7:
            break  # so far out, the mass moves more slowly than rounding can follow
        before, masses = chain, revised
    _check_held(before, masses)
    solved = _Stationary(before, start, masses).tabulated(tol)
    check_error(solved.error, tol, "the stationary law")
    return solved, describe(solved.chain)
