"""A law of two components on a slanted mesh, where a thin ridge is round."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from itolab.core.laws import Distribution
from itolab.kolmogorov.charts import Chart
from itolab.kolmogorov.meshes import Mesh
from itolab.kolmogorov.tables import Basis, Table
from itolab.kolmogorov.tails import without_cross_terms

_POINTS_AT_ONCE = 2**17


@dataclass(frozen=True, eq=False)
class Sheared(Distribution):
    """As a `Table`, but the state of component ``axis`` is read at its coordinate plus ``slant`` times the other."""

    bases: Sequence[Basis]
    values: np.ndarray
    axis: int
    slant: float

    @property
    def shape(self) -> tuple[int, ...]:
        return (2,)

    def _ordered(self, pair: Sequence) -> Sequence:
        """From the components' order to the slanted one last, or back."""
        return pair if self.axis else pair[::-1]

    @functools.cached_property
    def _round(self) -> Table:
        """The law of the mesh's coordinates, the slanted one last."""
        bases = [Basis(b.mesh, Chart(), b.mesh.nodes[[0, -1]].tolist()) for b in self._ordered(self.bases)]
        return Table(bases, np.ascontiguousarray(self.values if self.axis else self.values.T))

    def _to_mesh(self, x: np.ndarray) -> np.ndarray:
        along, w = self._ordered([basis.to_mesh(x[..., k]) for k, basis in enumerate(self.bases)])
        along = np.clip(along, -1e100, 1e100)
        return np.stack([along, np.clip(w, -1e150, 1e150) - self.slant * along], axis=-1)

    def _to_state(self, along: np.ndarray, across: np.ndarray) -> np.ndarray:
        z = self._ordered(np.broadcast_arrays(along, across + self.slant * along))
        return np.stack([basis.to_state(part) for basis, part in zip(self.bases, z, strict=True)], axis=-1)

    def _stretches(self, x: np.ndarray) -> np.ndarray:
        return np.stack(
            [basis.stretch(x[..., k]) + 0 * np.isnan(x[..., k]) for k, basis in enumerate(self.bases)], -1
        )

    def pdf(self, x: np.ndarray) -> np.ndarray:
        return self._round.pdf(self._to_mesh(x)) * np.abs(self._stretches(x).prod(axis=-1))

    def score(self, x: np.ndarray) -> np.ndarray:
        along, across = np.moveaxis(self._round.score(self._to_mesh(x)), -1, 0)
        result = np.stack(self._ordered([along - self.slant * across, across]), axis=-1) * self._stretches(x)
        for k, basis in enumerate(self.bases):
            result[..., k] += basis.chart.slopes(x[..., k])[1]
        return result

    def cdf(self, x: np.ndarray) -> np.ndarray:
        """The mass below the slanted edge, integrated along the ridge. Where that edge crosses it, points gather."""
        (first, second), values = self._round.bases, self._round.values
        below = np.pad(second.cumulative(values.T, second.mesh.nodes).T, [(0, 0), (1, 1)])
        ends, (low, high) = second.mesh.nodes[[0, -1]], first.mesh.nodes[[0, -1]]
        rows = x.reshape(-1, 2)
        along, w = self._ordered(
            [basis.to_mesh(rows[:, k]).clip(-1e100, 1e100) for k, basis in enumerate(self.bases)]
        )
        slant = self.slant or 1e-100
        crossing = np.sort((w[:, None] - ends) / slant).clip(low, along.clip(low, high)[:, None])
        whole = (low, crossing[:, 0]) if slant > 0 else (crossing[:, 1], along.clip(low, high))
        result = self._round.marginal(0).cdf(whole[1] + 0 * w) - self._round.marginal(0).cdf(whole[0] + 0 * w)
        shares, weights = Mesh.through(np.linspace(0, 1, 9 + max(values.shape) // 4)).gauss
        for part in np.array_split(np.arange(len(w)), len(w) * len(shares) // _POINTS_AT_ONCE + 1):
            lengths = np.diff(crossing[part])
            z = crossing[part, :1] + lengths * shares
            points = np.stack([z, (w[part, None] - slant * z).clip(*ends)], axis=-1)
            result[part] += (Table([first, second], below).pdf(points) * lengths) @ weights
        return result.clip(0, 1).reshape(x.shape[:-1])

    @functools.cached_property
    def _slanted_marginal(self) -> Table:
        """By integrating along whichever coordinate sees the wider ridge."""
        along, across = (basis.mesh for basis in self._round.bases)
        k, slant = int(abs(self.slant) > 1), self.slant
        leading = np.sort(slant * along.nodes) if k else across.nodes
        blur = across.nodes[[0, -1]] if k else np.sort(slant * along.nodes[[0, -1]])
        reach = np.linspace(0, 1, 17)[1:]
        margins = leading[0] + min(blur[0], -1e-9) * reach[::-1], leading[-1] + max(blur[1], 1e-9) * reach
        mesh = Mesh.through(np.concatenate([margins[0], leading, margins[1]]))
        summed, w = (across if k else along), mesh.nodes[:, None]
        z = ((w - summed.nodes) / slant, summed.nodes) if k else (summed.nodes, w - slant * summed.nodes)
        heights = self._round.pdf(np.stack(np.broadcast_arrays(*z), axis=-1)) @ summed.integrator
        heights = np.maximum(heights, 0) * (self._round.mass / (heights @ mesh.integrator))
        basis = self.bases[self.axis]
        levels = basis.to_state(mesh.nodes[[0, -1]]).tolist()
        return Table([dataclasses.replace(basis, mesh=mesh, levels=levels)], np.pad(heights, 1))

    def marginal(self, component: int) -> Table:
        if component == self.axis:
            return self._slanted_marginal
        return Table([self.bases[component]], self._round.marginal(0).values)

    def as_points(self) -> tuple[np.ndarray, np.ndarray]:
        """States, and the mass near each."""
        along, across, masses = self._round.as_grid()
        return self._to_state(along[:, None], across).reshape(-1, 2), masses.ravel()

    def mean(self) -> np.ndarray:
        return np.array([self.marginal(k).mean() for k in (0, 1)])

    def cov(self) -> np.ndarray:
        along, across = (basis.mesh for basis in self._round.bases)
        with np.errstate(over="ignore", invalid="ignore"):
            products = (self._to_state(along.nodes[:, None], across.nodes) - self.mean()).prod(axis=-1)
            both = along.integrator @ (products * self._round.values[1:-1, 1:-1]) @ across.integrator
        variances = np.array([self.marginal(k).cov() for k in (0, 1)])
        return without_cross_terms(np.full((2, 2), both / (self._round.mass or math.nan)), variances)

    def sample(self, count: int, generator: np.random.Generator) -> np.ndarray:
        return self._to_state(*self._round.sample(count, generator).T)
