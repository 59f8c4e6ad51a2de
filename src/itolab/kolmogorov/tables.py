"""Laws given by their density on a mesh, in one or two dimensions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.laws import Distribution
from itolab.kolmogorov.charts import Chart
from itolab.kolmogorov.meshes import GAUSS_POINTS, GAUSS_WEIGHTS, Mesh
from itolab.kolmogorov.tails import remainder, vetted, without_cross_terms

_POINTS_AT_ONCE = 2**15


@dataclass(frozen=True, eq=False)
class Basis:
    """One axis of a table. Its values are a mass, the density at each node, and a mass.

    Each of those masses lies at its end's ``level``, or else beyond the end and thinning at a finite ``decay``.
    The chart's coordinate is ``offset + scale * node``. A side ``is_endless`` if the states go on for ever.
    """

    mesh: Mesh
    chart: Chart
    levels: Sequence[float]
    decays: Sequence[float] = (math.inf, math.inf)
    offset: float = 0.0
    scale: float = 1.0
    is_endless: Sequence[bool] = (False, False)

    def to_mesh(self, x: np.ndarray) -> np.ndarray:
        return (self.chart.to_mesh(x) - self.offset) / self.scale

    def to_state(self, z: np.ndarray) -> np.ndarray:
        return self.chart.to_state(self.offset + self.scale * z)

    def stretch(self, x: np.ndarray) -> np.ndarray:
        """What turns a density in the mesh's coordinate into one in the state."""
        slope = self.chart.slopes(x)[0] / self.scale
        return slope if self.chart.is_identity else np.where(np.isfinite(slope), slope, 0.0)

    def weights(self) -> np.ndarray:
        """Those that turn values into their mass."""
        return np.concatenate([[1], self.mesh.integrator, [1]])

    def rule(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """States, and for each column of values the masses there that integrate a smooth function."""
        x = np.concatenate([self.levels[:1], self.to_state(self.mesh.gauss[0]), self.levels[1:]])
        return x, np.concatenate([values[:1], self.mesh.gauss_masses(values[1:-1]), values[-1:]])

    def _tails(self, z: np.ndarray) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """For each side with a tail, the points in it and the share of it that lies beyond each."""
        tails = []
        for side in (side for side in (0, 1) if math.isfinite(self.decays[side])):
            depth = (2 * side - 1) * (z - self.mesh.nodes[-side])
            tails.append((side, depth > 0, np.exp(-self.decays[side] * depth[depth > 0])))
        return tails

    def stencils(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which values give the density at each point, and with what weights."""
        nodes, weights = self.mesh.stencils(z)
        slack = 1e-9 * self.mesh.cells[0], 1e-9 * self.mesh.cells[-1]
        weights[(z < self.mesh.nodes[0] - slack[0]) | (z > self.mesh.nodes[-1] + slack[-1])] = 0
        nodes += 1
        for side, chosen, share in self._tails(z):
            nodes[chosen, 0], weights[chosen] = -side, 0
            weights[chosen, 0] = self.decays[side] * share
        return nodes, weights

    def cumulative(self, values: np.ndarray, x: np.ndarray) -> np.ndarray:
        """For each column of values, its mass up to each state: ``(len(x), columns)``."""
        mesh, z = self.mesh, self.to_mesh(x)

        def integrals(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
            points = starts[:, None] + lengths[:, None] * GAUSS_POINTS
            heights = mesh.interpolate(values[1:-1], points.ravel()).reshape(len(starts), 3, -1)
            return lengths[:, None] * (GAUSS_WEIGHTS @ heights)

        inside = np.clip(z, mesh.nodes[0], mesh.nodes[-1])
        cell = np.searchsorted(mesh.nodes, inside, side="right") - 1
        whole = np.vstack([0 * values[0], integrals(mesh.nodes[:-1], mesh.cells).cumsum(axis=0)])
        shares = np.array([x >= level for level in self.levels], float)
        for side, chosen, share in self._tails(z):
            shares[side] = 1 - side
            shares[side, chosen] = 1 - share if side else share
        return (
            whole[cell] + integrals(mesh.nodes[cell], inside - mesh.nodes[cell]) + shares.T @ values[[0, -1]]
        )

    def pieces(self, values: np.ndarray, parts: int) -> tuple[np.ndarray, np.ndarray]:
        """The edges of each cell's equal parts, and the masses before, between and after them."""
        edges = np.interp(
            np.arange(parts * (len(self.mesh) - 1) + 1) / parts, np.arange(len(self.mesh)), self.mesh.nodes
        )
        heights = self.mesh.interpolate(values[1:-1], 0.5 * (edges[1:] + edges[:-1]))
        return edges, np.maximum(np.vstack([values[0], heights * np.diff(edges)[:, None], values[-1]]), 0)

    def within(self, edges: np.ndarray, piece: np.ndarray, share: np.ndarray) -> np.ndarray:
        """The state at a share of the way through the mass of each of the `pieces`."""
        z = np.interp(piece - 1 + share, np.arange(len(edges)), edges)
        for side, chosen in enumerate((piece == 0, piece == len(edges))):
            with np.errstate(divide="ignore", invalid="ignore"):
                depth = -np.log(1 - share[chosen] if side else share[chosen]) / self.decays[side]
            z[chosen] += (2 * side - 1) * np.nan_to_num(depth)
        x = np.clip(self.to_state(z), *(np.where(np.isinf(self.decays), self.levels, [-math.inf, math.inf])))
        for side, chosen in enumerate((piece == 0, piece == len(edges))):
            x[chosen & math.isinf(self.decays[side])] = self.levels[side]
        return x


@dataclass(frozen=True, eq=False)
class Table(Distribution):
    """``values`` has an axis for each `Basis`. Mass that escaped the mesh is missing from it.

    Tails that hold less than ``floor`` were cut short.
    """

    bases: Sequence[Basis]
    values: np.ndarray
    floor: float = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return (2,) * (len(self.bases) - 1)

    def _columns(self, x: np.ndarray) -> list[np.ndarray]:
        return list(x.reshape(-1, len(self.bases)).T)

    def _like(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        return values.reshape(x.shape[: x.ndim - len(self.shape)])

    def _heights(self, z: Sequence[np.ndarray]) -> np.ndarray:
        """The density in the mesh's coordinates."""
        result = np.empty(len(z[0]))
        for part in (
            slice(first, first + _POINTS_AT_ONCE) for first in range(0, len(result), _POINTS_AT_ONCE)
        ):
            rows, weights = self.bases[0].stencils(z[0][part])
            if self.shape:
                columns, across = self.bases[1].stencils(z[1][part])
                near = np.einsum("kij,kj->ki", self.values[rows[:, :, None], columns[:, None, :]], across)
            result[part] = np.einsum("ki,ki->k", near if self.shape else self.values[rows], weights)
        if result.min(initial=1) < 0:  # a polynomial undershoots in a steep tail; the lowest corner does not
            dips = result < 0
            corners = [
                b.mesh.stencils(column[dips], 2)[0] + 1 for b, column in zip(self.bases, z, strict=True)
            ]
            cell = self.values[(corners[0][:, :, None], *(c[:, None] for c in corners[1:]))]
            result[dips] = cell.min(axis=(1, 2))
        return result

    def pdf(self, x: np.ndarray) -> np.ndarray:
        pairs = list(zip(self.bases, self._columns(x), strict=True))
        heights = self._heights([basis.to_mesh(column) for basis, column in pairs])
        return self._like(
            x, math.prod((np.abs(basis.stretch(column)) for basis, column in pairs), start=heights)
        )

    def score(self, x: np.ndarray) -> np.ndarray:
        """Where the density is too small to trust, this passes over to the score of a like normal law."""
        columns = self._columns(x)
        z = [basis.to_mesh(column) for basis, column in zip(self.bases, columns, strict=True)]
        plain = Table(
            [Basis(b.mesh, Chart(), b.mesh.nodes[[0, -1]].tolist()) for b in self.bases], self.values
        )
        offsets = np.nan_to_num(np.array(z).T) - plain.mean()
        normal = -np.linalg.solve(np.atleast_2d(plain.cov()), offsets.T)
        floor = self.values[(slice(1, -1),) * len(z)].max() * (1e-6 if self.shape else 1e-9)
        heights, result = self._heights(z), []
        for k, (basis, column) in enumerate(zip(self.bases, columns, strict=True)):
            nodes = basis.mesh.nodes
            step = 1e-4 * np.interp(z[k], nodes, basis.mesh.widths)
            is_inside = (z[k] >= nodes[0]) & (z[k] <= nodes[-1])
            low, high = (
                np.where(is_inside, np.clip(z[k] + s, *nodes[[0, -1]]), z[k] + s) for s in (-step, step)
            )
            rise = self._heights([*z[:k], high, *z[k + 1 :]]) - self._heights([*z[:k], low, *z[k + 1 :]])
            with np.errstate(all="ignore"):
                trust = heights / (heights**2 + floor**2)
                slope = trust * rise / (high - low) + (1 - trust * heights) * normal[k]
                result.append(slope * basis.stretch(column) + basis.chart.slopes(column)[1])
        return np.array(result).T.reshape(x.shape)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        columns = self._columns(x)
        result = np.empty(len(columns[0]))
        for part in (slice(first, first + 2048) for first in range(0, len(result), 2048)):
            masses = self.bases[0].cumulative(self.values.reshape(len(self.values), -1), columns[0][part])
            if self.shape:
                masses = masses * self.bases[1].cumulative(np.eye(masses.shape[1]), columns[1][part])
            result[part] = masses.sum(axis=1)
        return self._like(x, np.clip(result, 0, 1))

    @functools.cached_property
    def _marginals(self) -> list[Table]:
        first, second = self.bases
        return [
            Table([first], self.values @ second.weights(), self.floor),
            Table([second], first.weights() @ self.values, self.floor),
        ]

    def marginal(self, component: int) -> Table:
        return self._marginals[component] if self.shape else self

    @functools.cached_property
    def mass(self) -> float:
        return self.marginal(0).mass if self.shape else float(self.bases[0].weights() @ self.values)

    @functools.cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Of a number: its mean and variance, with what far tails add; their doubts; and its mean deviation."""
        (basis,), mass, doubts = self.bases, self.mass or math.nan, np.zeros(2)
        points, chances = basis.rule(self.values[:, None] / mass)
        x, masses = basis.to_state(basis.mesh.nodes), self.values[1:-1] * basis.mesh.widths
        below = masses.cumsum()
        middle, heights = (
            int(below.searchsorted(0.5 * below[-1])),
            self.values[1:-1] * np.abs(basis.stretch(x)),
        )
        with np.errstate(over="ignore", invalid="ignore"):
            offsets = np.abs(points - (mean := points @ chances[:, 0]))
            moments = np.array([mean, max(offsets**2 @ chances[:, 0], 0.0)])
            for sign, is_endless in zip((-1, 1), basis.is_endless, strict=True):
                if is_endless:
                    distances = sign * (x[::sign] - x[middle])
                    far = distances > 0
                    added, doubt = remainder(
                        distances[far], masses[::sign][far], heights[::sign][far], self.floor
                    )
                    moments, doubts = moments + added * [sign, 1] / mass, doubts + doubt / mass
            return moments, doubts, offsets @ chances[:, 0]

    def mean(self) -> Any:
        """Of the mass that has not escaped, as `cov` is."""
        if self.shape:
            return np.array([law.mean() for law in self._marginals])
        moments, doubts, deviation = self._moments
        return vetted(moments[0], doubts[0], deviation, "mean")

    def cov(self) -> Any:
        if not self.shape:
            moments, doubts, _ = self._moments
            return vetted(moments[1], doubts[1], moments[1], "variance")
        mean, (x, masses) = [law._moments[0][0] for law in self._marginals], self.bases[0].rule(self.values)
        with np.errstate(over="ignore", invalid="ignore"):
            y, products = self.bases[1].rule(((x - mean[0]) @ masses)[:, None])
            both = (y - mean[1]) @ products[:, 0] / (self.mass or math.nan)
        return without_cross_terms(np.full((2, 2), both), np.array([law.cov() for law in self._marginals]))

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        if self.shape:
            return super().atoms()
        is_atom = np.isinf(self.bases[0].decays) & (self.values[[0, -1]] > 0)
        return np.array(self.bases[0].levels, float)[is_atom], self.values[[0, -1]][is_atom]

    @functools.cached_property
    def _pieces(self) -> tuple[list[np.ndarray], np.ndarray]:
        if not self.shape:
            edges, masses = self.bases[0].pieces(self.values[:, None], max(4, 2**14 // len(self.values)))
            return [edges], masses[:, 0]
        parts = max(1, 768 // max(self.values.shape))
        first, masses = self.bases[0].pieces(self.values, parts)
        second, masses = self.bases[1].pieces(masses.T, parts)
        return [first, second], masses.T

    def _locate(self, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        masses = self._pieces[1].ravel()
        below = np.cumsum(masses)
        level = np.clip(q, 1e-300, 1 - 1e-15) * below[-1]
        piece = np.minimum(np.searchsorted(below, level), len(masses) - 1)
        return piece, np.clip(1 - (below[piece] - level) / (masses[piece] + 1e-300), 1e-300, 1 - 1e-16)

    def quantile(self, q: np.ndarray) -> np.ndarray:
        return self.bases[0].within(self._pieces[0][0], *self._locate(q.ravel())).reshape(q.shape)

    def sample(self, count: int, generator: np.random.Generator) -> np.ndarray:
        if not self.shape:
            return super().sample(count, generator)
        pieces = np.unravel_index(self._locate(generator.random(count))[0], self._pieces[1].shape)
        parts = zip(self.bases, self._pieces[0], pieces, strict=True)
        return np.column_stack(
            [basis.within(edges, piece, generator.random(count)) for basis, edges, piece in parts]
        )

    def as_grid(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """States along each of two axes, and the mass near each pair."""
        edges, masses = self._pieces
        x, y = (
            basis.within(ends, np.arange(len(ends) + 1), np.full(len(ends) + 1, 0.5))
            for basis, ends in zip(self.bases, edges, strict=True)
        )
        return x, y, masses * (self.mass / masses.sum())
