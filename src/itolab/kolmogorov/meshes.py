"""A mesh along one axis: how it is laid out, halved and interpolated on."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.engine.staged import downwards, maximum, minimum, rounds, routine, select, sqrt
from itolab.kolmogorov.lagrange import stencils, weighted_rows

STENCIL = 6
GAUSS_POINTS = 0.5 + math.sqrt(0.15) * np.array([-1.0, 0, 1])
GAUSS_WEIGHTS = np.array([5, 8, 5]) / 18
_SMOOTHING = np.array([0.25, 0.5, 0.25])
_GROWTH = 0.25  # the most by which a cell may exceed its neighbour


@dataclass(frozen=True, eq=False)
class Mesh:
    """``breaks`` numbers both ends and the nodes where the solution may have a kink. No stencil spans one."""

    nodes: np.ndarray
    breaks: np.ndarray

    @staticmethod
    def through(nodes: np.ndarray) -> Mesh:
        return Mesh(nodes, np.array([0, len(nodes) - 1]))

    def __len__(self) -> int:
        return len(self.nodes)

    @functools.cached_property
    def cells(self) -> np.ndarray:
        return self.nodes[1:] - self.nodes[:-1]

    @functools.cached_property
    def widths(self) -> np.ndarray:
        """Each node's share of the axis."""
        widths = np.zeros(len(self))
        widths[1:] = self.cells
        widths[:-1] += self.cells
        return 0.5 * widths

    @functools.cached_property
    def faces(self) -> np.ndarray:
        """The midpoints, between a point just inside each end."""
        faces = np.empty(len(self) + 1)
        faces[1:-1] = self.nodes[:-1] + 0.5 * self.cells
        faces[0], faces[-1] = self.nodes[0] + 1e-7 * self.cells[0], self.nodes[-1] - 1e-7 * self.cells[-1]
        return faces

    @functools.cached_property
    def halved(self) -> Mesh:
        _halve(self.nodes, self.breaks, finer := np.empty(2 * len(self.nodes) - 1))
        return Mesh(finer, 2 * self.breaks)

    @functools.cached_property
    def gauss(self) -> tuple[np.ndarray, np.ndarray]:
        """Three points in each cell, and their weights."""
        cells = self.cells[:, None]
        return (self.nodes[:-1, None] + cells * GAUSS_POINTS).ravel(), (cells * GAUSS_WEIGHTS).ravel()

    @functools.cached_property
    def integrator(self) -> np.ndarray:
        """The weights that integrate the interpolant."""
        return _summed(*self._gauss_stencils, self.gauss[1], len(self))

    @functools.cached_property
    def _gauss_stencils(self) -> tuple[np.ndarray, np.ndarray]:
        return self.stencils(self.gauss[0])

    def gauss_masses(self, heights: np.ndarray) -> np.ndarray:
        """At the `gauss` points, for each column of a density on the nodes."""
        return weighted_rows(*self._gauss_stencils, np.ascontiguousarray(heights)) * self.gauss[1][:, None]

    def stencils(self, points: np.ndarray, order: int = STENCIL) -> tuple[np.ndarray, np.ndarray]:
        """For each point, the nodes and the weights of Lagrange's interpolation."""
        return stencils(self.nodes, self.breaks, np.ascontiguousarray(points, float), order)

    def interpolate(self, values: np.ndarray, points: np.ndarray, axis: int = 0) -> np.ndarray:
        moved = values.swapaxes(0, axis)
        rows = np.ascontiguousarray(moved).reshape(len(self), -1)
        result = weighted_rows(*self.stencils(points), rows)
        return result.reshape(len(points), *moved.shape[1:]).swapaxes(0, axis)

    def refined(self, values: np.ndarray) -> np.ndarray:
        """Values along the first axis, on the nodes of `halved`."""
        rows = np.ascontiguousarray(values).reshape(len(self), -1)
        return weighted_rows(*self._halving, rows).reshape(-1, *values.shape[1:])

    @functools.cached_property
    def _halving(self) -> tuple[np.ndarray, np.ndarray]:
        return self.stencils(self.halved.nodes)

    def spread(self, points: np.ndarray, masses: np.ndarray, order: int = STENCIL) -> np.ndarray:
        """Masses on the nodes with the same first moments as these: the transpose of `interpolate`."""
        return _summed(*self.stencils(points, order), masses, len(self))


def _summed(nodes: np.ndarray, weights: np.ndarray, masses: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(nodes.ravel(), (weights * masses[:, None]).ravel(), size)


@routine
def _halve(nodes: Any, breaks: Any, finer: Any) -> None:
    """Each cell splits as its neighbours grow, so that the spacing stays smooth."""
    for piece in rounds(breaks.shape[0] - 1):
        first, last = breaks[piece], breaks[piece + 1] - 1
        for i in rounds(first, last + 1):
            below, above = maximum(i - 1, first), minimum(i + 1, last)
            growth = (nodes[above + 1] - nodes[above]) / (nodes[below + 1] - nodes[below])
            ratio = sqrt(select(above - below < 2, growth, sqrt(growth)))
            finer[2 * i], finer[2 * i + 1] = nodes[i], nodes[i] + (nodes[i + 1] - nodes[i]) / (1.0 + ratio)
    finer[finer.shape[0] - 1] = nodes[nodes.shape[0] - 1]


def wide_mesh(centre: float, scale: float, lower: float, upper: float, stride: float) -> Mesh:
    """Even near the centre and geometric beyond ``scale``, so that few nodes reach very far."""
    low, high = (math.asinh((end - centre) / scale) for end in (lower, upper))
    count = max(math.ceil((high - low) / stride), 12)
    nodes = centre + scale * np.sinh(low + (high - low) / count * np.arange(count + 1))
    nodes[0], nodes[-1] = lower, upper
    return Mesh.through(nodes)


@routine
def _grade(nodes: Any, spacing: Any) -> None:
    for i in rounds(1, nodes.shape[0]):
        spacing[i] = minimum(spacing[i], spacing[i - 1] + _GROWTH * (nodes[i] - nodes[i - 1]))
    for i in downwards(0, nodes.shape[0] - 1):
        spacing[i] = minimum(spacing[i], spacing[i + 1] + _GROWTH * (nodes[i + 1] - nodes[i]))


def graded(nodes: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The spacing, made finer wherever it would change too quickly."""
    _grade(nodes, result := spacing.copy())
    return result


def _counts(nodes: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """How many cells lie between each two nodes, if the spacing is linear between them."""
    change = spacing[1:] / spacing[:-1] - 1 + 1e-100
    return (nodes[1:] - nodes[:-1]) / spacing[:-1] * (np.log1p(change) / change)


def _placed(nodes: np.ndarray, spacing: np.ndarray, counts: np.ndarray, cells: int) -> np.ndarray:
    """Nodes at equal counts. The lengths of the cells are then smoothed."""
    below = np.concatenate([[0], counts.cumsum()])
    wanted = np.arange(cells + 1) * (below[-1] / cells)
    i = below[1:-1].searchsorted(wanted)
    slopes = ((spacing[1:] - spacing[:-1]) / (nodes[1:] - nodes[:-1] + 1e-300))[i] + 1e-100
    placed = nodes[i] + spacing[i] * (np.expm1(slopes * (wanted - below[i])) / slopes)
    placed[-1] = nodes[-1]
    for _ in range(4):  # by exchanges between neighbours, so that no node moves far
        placed[1:-1] = np.correlate(placed, _SMOOTHING)
    return placed


def cells_needed(nodes: np.ndarray, spacing: np.ndarray) -> float:
    return float(_counts(nodes, spacing).sum())


def mesh_with(nodes: np.ndarray, spacing: np.ndarray, anchors: np.ndarray, most: float) -> Mesh:
    """A mesh over the range of ``nodes`` that has about that spacing, and a break at each anchor."""
    thinning = min(1.0, most / cells_needed(nodes, spacing))
    ends, sliver = [nodes[0]], 1e-6 * spacing.min()
    for anchor in anchors:
        ends += [anchor] if ends[-1] + sliver < anchor < nodes[-1] - sliver else []
    pieces, breaks = [nodes[:1]], [0]
    for low, high in zip(ends, [*ends[1:], nodes[-1]], strict=True):
        known, lengths = nodes, spacing
        if len(ends) > 1:
            known = np.concatenate([[low], nodes[(nodes > low) & (nodes < high)], [high]])
            lengths = np.interp(known, nodes, spacing)
        counts = _counts(known, lengths)
        cells = max(math.ceil(counts.sum() * thinning), 2)
        pieces.append(_placed(known, lengths, counts, cells)[1:])
        breaks.append(breaks[-1] + cells)
    return Mesh(np.concatenate(pieces), np.array(breaks))
