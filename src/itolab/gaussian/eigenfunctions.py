"""Eigenpairs of a covariance operator on an interval: in closed form, or by Galerkin's method."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from itolab.core.checks import check_memory
from itolab.core.quadrature import panel_rule, unit_rule
from itolab.gaussian.moments import Moments

_ORDER = 12
_USUAL_NODES = 2048
_TARGET = 1e-9
_ROUNDING = 3e-14


@dataclass(frozen=True, eq=False)
class Sines:
    start: float
    frequencies: np.ndarray
    phases: np.ndarray
    amplitudes: np.ndarray

    def __call__(self, t: np.ndarray, count: int) -> np.ndarray:
        angles = (t[:, None] - self.start) * self.frequencies[:count] + self.phases[:count]
        return np.sin(angles, out=angles) * self.amplitudes[:count]


@dataclass(frozen=True, eq=False)
class Polynomials:
    """``coefficients[panel, degree, function]`` are those of Legendre's polynomials."""

    edges: np.ndarray
    coefficients: np.ndarray

    def __call__(self, t: np.ndarray, count: int) -> np.ndarray:
        panels = np.searchsorted(self.edges[1:-1], t)
        local = 2 * (t - self.edges[panels]) / np.diff(self.edges)[panels] - 1
        basis, values = legendre.legvander(local, _ORDER - 1), np.empty((len(t), count))
        for panel in np.unique(panels):
            own = panels == panel
            values[own] = basis[own] @ self.coefficients[panel, :, :count]
        return values


class Eigenpairs(NamedTuple):
    """``error`` is the largest relative one among the eigenvalues that stand above rounding."""

    values: np.ndarray
    functions: Sines | Polynomials
    error: float = 0.0


def markov_pairs(
    interval: tuple[float, float], count: int, rate: float, noise: float, left: float, right: float
) -> Eigenpairs:
    """Of ``dX = -rate X dt + √noise dW``, whose eigenfunctions are sines.

    They obey ``φ' = left φ`` and ``φ' = -right φ`` at the ends, where each factor lies in [0, inf].
    """
    length, turns = interval[1] - interval[0], np.arange(count) * math.pi
    low, high = turns / length, (turns + math.pi) / length
    for _ in range(100):
        w = (low + high) / 2
        is_short = w * length - np.arctan2(left, w) - np.arctan2(right, w) < turns
        low, high = np.where(is_short, w, low), np.where(is_short, high, w)
    phases = np.arctan2(w, left)
    squares = length / 2 + (np.sin(2 * phases) + np.sin(2 * np.arctan2(w, right))) / (4 * w)
    return Eigenpairs(noise / (rate**2 + w**2), Sines(interval[0], w, phases, squares**-0.5))


def galerkin_pairs(process: Moments, knots: np.ndarray, count: int) -> Eigenpairs:
    """Halve the panels between the knots until the eigenvalues settle."""
    pieces = np.ceil(np.diff(knots) / (knots[-1] - knots[0]) * max(2, 3 * count / _ORDER)).astype(int)
    most, before, error = max(_USUAL_NODES, 2 * _ORDER * int(pieces.sum())), None, math.inf
    check_memory(40 * most**2, f"a quadrature for {count:,} terms", "ask for fewer")
    while True:
        edges = np.interp(np.arange(pieces.sum() + 1), np.append(0, pieces.cumsum()), knots)
        values, functions = _galerkin(process, edges, count)
        if before is not None:
            changes = np.maximum(np.abs(values - before) - _ROUNDING * values[0], 0)
            error, last = float((changes / (np.maximum(values, before) + 1e-300)).max()), error
            has_stalled = 0.5 * last < error < 1e3 * _TARGET
            if error < _TARGET or has_stalled or 2 * _ORDER * pieces.sum() > most:
                return Eigenpairs(values, functions, error)
        before, pieces = values, 2 * pieces


def _galerkin(process: Moments, edges: np.ndarray, count: int) -> tuple[np.ndarray, Polynomials]:
    """The basis is Lagrange's at each panel's Gauss nodes, so away from the diagonal this is Nyström's method."""
    from scipy.linalg import eigh

    nodes, weights = panel_rule(edges, _ORDER)
    roots, size = np.sqrt(weights), nodes.size
    matrix = process.covariance(nodes.ravel()) * roots.reshape(-1, 1) * roots.ravel()
    x, w = unit_rule(_ORDER)
    to_legendre = np.linalg.inv(legendre.legvander(2 * x - 1, _ORDER - 1))
    for panel, block in enumerate(_diagonal_blocks(process, edges, to_legendre / np.sqrt(w))):
        own = slice(panel * _ORDER, (panel + 1) * _ORDER)
        matrix[own, own] = block
    values, vectors = eigh(matrix, subset_by_index=(size - count, size - 1), overwrite_a=True)
    heights = vectors[:, ::-1] / roots.reshape(-1, 1)
    first_large = (np.abs(heights) > 1e-3 * np.abs(heights).max(axis=0)).argmax(axis=0)
    heights *= np.sign(heights[first_large, np.arange(count)])
    return np.maximum(values[::-1], 0), Polynomials(edges, to_legendre @ heights.reshape(-1, _ORDER, count))


def _diagonal_blocks(process: Moments, edges: np.ndarray, to_basis: np.ndarray) -> np.ndarray:
    """Integrate below the diagonal, where a kernel has no kink. Nodes crowd towards it, in case it is a cusp."""
    s, outer = unit_rule(_ORDER + 4)
    v, inner = unit_rule(2 * _ORDER + 4)
    t, weights = s[:, None] * (1 - v**3), (outer * s)[:, None] * (3 * v**2 * inner)
    starts, widths = edges[:-1, None], np.diff(edges)[:, None]
    values = process.row_covariances(
        (starts + widths * s).ravel(), (starts + widths * t.ravel()).reshape(-1, len(v))
    )
    left, right = (legendre.legvander(2 * x - 1, _ORDER - 1) @ to_basis for x in (s, t))
    half = left.T @ np.einsum("pij,ijn->pin", values.reshape(-1, *t.shape) * weights, right)
    return (half + half.mT) * widths[:, :, None]
