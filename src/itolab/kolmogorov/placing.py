"""A start's law as points with masses, and as masses on the nodes of a mesh."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from itolab.core.laws import Distribution, MultivariateNormal, Normal
from itolab.kolmogorov.ends import PERIODIC
from itolab.kolmogorov.families import Product
from itolab.kolmogorov.meshes import GAUSS_POINTS, GAUSS_WEIGHTS
from itolab.kolmogorov.sampled import Empirical
from itolab.kolmogorov.starts import LEVELS, Start

if TYPE_CHECKING:
    from itolab.kolmogorov.chain import Chain


def quadrature(law: Distribution, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points and masses that stand for a scalar law: its atoms, and three points between each two knots."""
    atoms, chances = law.atoms()
    if chances.sum() > 1 - 1e-12:
        return atoms, chances
    points = knots[:-1, None] + (knots[1:] - knots[:-1])[:, None] * GAUSS_POINTS
    weights = np.minimum(law.pdf(points), 1e300) * GAUSS_WEIGHTS + 1e-300
    below = law.cdf(knots)
    if len(atoms):
        below = below - (atoms <= knots[:, None]) @ chances
    weights *= ((below[1:] - below[:-1]) / weights.sum(axis=1))[:, None]
    beyond = below[0], min(max(1 - chances.sum() - below[-1], 0), LEVELS[0])  # what escaped is not put back
    return (
        np.concatenate([points.ravel(), knots[[0, -1]], atoms]),
        np.concatenate([weights.ravel(), beyond, chances]),
    )


def masses_on(chain: Chain, start: Start, order: int = 6) -> np.ndarray:
    """Masses whose first moments are the start's, however narrow it is beside the cells."""
    field, t, law = chain.field, chain.field.problem.span[0], start.law

    def on_mesh(k: int, x: np.ndarray) -> np.ndarray:
        if PERIODIC in field.axes[k].kinds:
            lower, upper = field.axes[k].levels
            x = lower + (x - lower) % (upper - lower)
        return field.to_mesh(k, t, x)

    def rule(k: int) -> tuple[np.ndarray, np.ndarray]:
        knots = start.quantiles[k]
        if start.is_point:
            return knots[:1], np.ones(1)
        if isinstance(part := start.marginals[k], Normal) and all(map(math.isinf, field.axes[k].levels)):
            scores, chances = _normal_rule(_lattice_size(chain, start, k))
            return part.centre + math.sqrt(part.variance) * scores, chances
        nodes = field.to_state(k, t, chain.meshes[k].nodes)
        if PERIODIC in field.axes[k].kinds:
            nodes = np.linspace(knots[0], knots[-1], 4 * len(nodes))
        knots = np.sort(np.concatenate([knots, nodes[(nodes > knots[0]) & (nodes < knots[-1])]]))
        return quadrature(start.marginals[k], knots)

    def spreader(k: int, z: np.ndarray) -> Any:
        from scipy.sparse import csc_array

        nodes, weights = chain.meshes[k].stencils(z, order)
        return csc_array(
            (weights.ravel(), nodes.ravel(), order * np.arange(len(z) + 1)), (chain.shape[k], len(z))
        )

    if not law.shape or isinstance(law, Product):
        parts = [
            mesh.spread(on_mesh(k, (r := rule(k))[0]), r[1], order) for k, mesh in enumerate(chain.meshes)
        ]
        return parts[0][:, None] * (parts[1] if len(parts) > 1 else 1.0)
    if isinstance(law, MultivariateNormal):
        points, chances = normal_points(law, max(_lattice_size(chain, start, k) for k in (0, 1)))
    elif isinstance(law, Empirical):
        points, chances = law.values, np.full(len(law.values), 1 / len(law.values))
    elif hasattr(law, "as_points"):
        points, chances = law.as_points()
    else:
        x, y, masses = law.as_grid()  # type: ignore[attr-defined]
        return (spreader(1, on_mesh(1, y)) @ (spreader(0, on_mesh(0, x)) @ masses).T).T
    z = [on_mesh(k, points[:, k]) for k in (0, 1)]
    if field.shear:  # any other start is upright
        z[field.shear.axis] = z[field.shear.axis] - field.shear.slant(t) * z[1 - field.shear.axis]
    return ((spreader(0, z[0]) * chances) @ spreader(1, z[1]).T).toarray()


def _lattice_size(chain: Chain, start: Start, k: int) -> int:
    """Enough for two points to a cell, where a normal start lies."""
    mesh, t = chain.meshes[k], chain.field.problem.span[0]
    z = chain.field.to_mesh(k, t, start.quantiles[k, 1 :: len(LEVELS) - 3]).tolist()
    first, last = mesh.nodes.searchsorted(z).tolist()
    finest = mesh.cells[min(max(first - 1, 0), len(mesh) - 2) : last + 1].min()
    return 24 + int(min(2 * (z[1] - z[0]) / finest, 2 * len(mesh) if start.law.shape else 2**15)) // 8 * 8


@functools.lru_cache(maxsize=32)
def _normal_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Even standard scores, and their masses."""
    scores = np.arange(count) * (14 / (count - 1)) - 7
    weights = np.exp(-0.5 * scores * scores)
    return scores, weights / weights.sum()


def normal_points(law: MultivariateNormal, count: int) -> tuple[np.ndarray, np.ndarray]:
    """An even lattice in the standard scores of two components."""
    (values, vectors), (scores, weights) = np.linalg.eigh(law.covariance), _normal_rule(count)
    scores = np.stack(np.meshgrid(scores, scores), axis=-1).reshape(-1, 2)
    return law.centre + scores * np.sqrt(np.maximum(values, 0)) @ vectors.T, np.outer(
        weights, weights
    ).ravel()
