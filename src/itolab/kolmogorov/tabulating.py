"""From masses on successively finer meshes to an extrapolated `Table`."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from itolab.core.laws import Distribution
from itolab.kolmogorov.chain import Chain
from itolab.kolmogorov.ends import OPEN
from itolab.kolmogorov.evaluation import switches
from itolab.kolmogorov.extrapolation import Ladder
from itolab.kolmogorov.fitting import leak
from itolab.kolmogorov.sheared import Sheared
from itolab.kolmogorov.tables import Basis, Table
from itolab.kolmogorov.tails import CUT_CHANCE


@dataclasses.dataclass(frozen=True)
class Tabulated:
    """A law for each time, and the mass that had been absorbed or had escaped by then."""

    laws: list[Distribution]
    absorbed: np.ndarray
    escaped: np.ndarray
    error: float
    chain: Chain
    level: int


class DensityLadder(Ladder):
    """Values are as `Chain.densities` gives them."""

    def __init__(self, chain: Chain, times: np.ndarray) -> None:
        self.chains, self.times = [chain], times

    def masses(self, chain: Chain, level: int) -> np.ndarray:
        raise NotImplementedError

    def solve(self, level: int) -> np.ndarray:
        if level:
            self.chains.append(self.chains[-1].halved)
        chain = self.chains[level]
        masses = self.masses(chain, level)
        values, self._decays = chain.densities(masses, self.times)
        self._masses = masses
        for k, kinds in enumerate(chain.kinds):
            for side in (side for side in (0, 1) if kinds[side] == OPEN):
                along = values.swapaxes(1, k + 1)  # an open end is no wall, so the density runs up to it
                along[:, -side], along[:, 1 - 3 * side] = 0, along[:, 2 - 5 * side]
        self._finest = values
        return values

    def coarsened(self, values: np.ndarray) -> np.ndarray:
        for axis in range(1, values.ndim):
            last = values.shape[axis] - 1
            values = values.take(np.concatenate([[0], np.arange(1, last, 2), [last]]), axis)
        return values

    def refined(self, values: np.ndarray, level: int) -> np.ndarray:
        for axis, mesh in enumerate(self.chains[level - 1].meshes, 1):
            along = values.swapaxes(0, axis)
            values = np.concatenate([along[:1], mesh.refined(along[1:-1]), along[-1:]]).swapaxes(0, axis)
        return values

    def _integrals(self, values: np.ndarray, level: int, exact: bool = False) -> np.ndarray:
        for mesh in self.chains[level].meshes[::-1]:
            values = (
                values[..., 1:-1] @ (mesh.integrator if exact else mesh.widths)
                + values[..., 0]
                + values[..., -1]
            )
        return values

    def size(self, change: np.ndarray, values: np.ndarray, level: int) -> float:
        """The larger of the integrated change and the largest change relative to the peak."""
        change, inside = np.abs(change), (slice(None), *[slice(1, -1)] * (values.ndim - 1))
        axes = tuple(range(1, values.ndim))
        whole = self._integrals(change, level).max()
        terms, chain = self.chains[0].field.terms, self.chains[level]
        for k, mesh in enumerate(chain.meshes):
            # The density jumps where the noise does. The cells there are tiny, and only their mass counts.
            for node in mesh.breaks[1:-1] if switches((terms.half_covariance[k][k],)) else ():
                change.swapaxes(1, k + 1)[:, max(node - 9, 0) : node + 12] = 0
        survival = heights = values[inside]
        for mesh in chain.meshes[::-1]:
            survival = np.abs(survival @ mesh.widths)
        change, heights, worst = change[inside], np.abs(heights), whole
        for stretch in 1.0, *self._stretches(heights, chain):
            peaks = (heights * stretch).max(axis=axes) * np.maximum(1, 0.01 / (survival + 1e-200)) + 1e-100
            worst = max(worst, ((change * stretch).max(axis=axes) / peaks).max())
        return float(worst)

    def _stretches(self, heights: np.ndarray, chain: Chain) -> list[np.ndarray]:
        """What makes densities those of the state, if the charts differ from it; but not in the thinnest tails."""
        if all(axis.chart.is_identity for axis in chain.field.axes):
            return []
        t, axes = self.times.reshape(-1, *[1] * len(chain.meshes)), tuple(range(1, heights.ndim))
        shares, stretch = heights / (heights.max(axis=axes, keepdims=True) + 1e-300), 1.0
        points = chain.points if len(axes) > 1 else [chain.meshes[0].nodes]
        for axis, x in zip(chain.field.axes, chain.field.states(t, points), strict=True):
            stretch = stretch * np.minimum(axis.chart.slopes(x)[0], 1e100)
        body, whole = (stretch * (shares > least) for least in (0.1, 1e-3))
        is_bounded = (whole * shares).max(axis=axes, keepdims=True) < 1.2 * (body * shares).max(
            axis=axes, keepdims=True
        )
        return [np.where(is_bounded, whole, body)]

    def effort(self, change: np.ndarray, values: np.ndarray, level: int) -> float:
        """The relative change of the last variances, which far tails may govern."""
        chain, worst = self.chains[level], 0.0
        if chain.field.has_light_tails:
            return 0.0
        z = [np.concatenate([mesh.nodes[:1], mesh.nodes, mesh.nodes[-1:]]) for mesh in chain.meshes]
        for x in chain.field.states(self.times[-1], np.ix_(*z)):
            squares = np.minimum(np.abs(x - self._integrals(values[-1] * x, level)), 1e100) ** 2
            variance = abs(self._integrals(values[-1] * squares, level)) + 1e-300
            worst = max(worst, abs(self._integrals(change[-1] * squares, level)) / variance)
        return worst

    def tabulated(self, tol: float, is_start_cut: bool = False) -> Tabulated:
        values, error, level = self.limit(tol)
        escaped = np.maximum(leak(self.chains[level], self._masses), 0)
        total = self._masses.sum(axis=(1, 2)) - escaped
        # Where a tail is steep, extrapolation overshoots zero. The correction then levels off instead.
        is_steep = (values < 0.5 * self._finest) & (self._finest > 0)
        fine = self._finest[is_steep]
        values[is_steep] = fine * (0.25 * fine / (fine - values[is_steep]))
        if values.min() < -0.1 * error * values.max() or (len(self.times) > 1 and values.min() < 0):
            error = max(error, self.size(np.minimum(values, 0), values, level))
        chain, values = self.chains[level], np.maximum(values, 0)
        # Interpolation must keep the mass that the scheme kept: no more, so a leak stays in sight.
        integrals = self._integrals(values, level, exact=True)
        error = max(error, float(np.abs(integrals - total).max())) + min(escaped.max(), 0.1 * tol)
        values *= (total / (integrals + 1e-300)).reshape(-1, *[1] * len(chain.meshes))
        absorbed = np.zeros(len(total))
        if any(kind != OPEN for kinds in chain.kinds for kind in kinds):
            stopped = np.zeros_like(values)
            for k, side in np.argwhere(np.isinf(self._decays[0])):
                stopped.swapaxes(1, k + 1)[:, -side] = values.swapaxes(1, k + 1)[:, -side]
            absorbed = self._integrals(stopped, level, exact=True)
        is_cut = is_start_cut or chain.field.problem.equation.stated.jumps
        floor = np.clip(escaped[-1], CUT_CHANCE, 1e-3) if is_cut else 0.0
        laws: list[Distribution] = []
        for number, t in enumerate(self.times):
            table, shear = (self._bases(chain, number), values[number]), chain.field.shear
            laws.append(Sheared(*table, shear.axis, float(shear.slant(t))) if shear else Table(*table, floor))
        return Tabulated(laws, absorbed, escaped, error, chain, level)

    def _bases(self, chain: Chain, number: int) -> list[Basis]:
        bases, t = [], self.times[number]
        for k, (mesh, axis) in enumerate(zip(chain.meshes, chain.field.axes, strict=True)):
            ends = chain.field.to_state(k, t, mesh.nodes[[0, -1]])
            is_wall = [kind != OPEN and mesh.nodes[-s] == axis.limits[s] for s, kind in enumerate(axis.kinds)]
            levels = [axis.levels[side] if is_wall[side] else ends[side] for side in (0, 1)]
            offset, scale = map(float, chain.field.placement(k, t))
            is_endless = [math.isinf(level) for level in axis.levels]
            bases.append(Basis(mesh, axis.chart, levels, self._decays[number, k], offset, scale, is_endless))
        return bases
