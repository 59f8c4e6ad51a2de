"""The likelihood of a Brownian motion with jumps of any law, or of its exponential, by Fourier transform.

A move over ``h`` has the transform ``exp(h*exponent)``. Cubic B-splines carry the jumps onto a grid and the
density off it, and their own transform is divided out, so the grid can be as coarse as a sixth of the noise.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from itolab.expr.nodes import Node
from itolab.expr.walk import dependents, ordered, symbols_in
from itolab.inference import densities
from itolab.inference.diffusion import Diffusion
from itolab.inference.distributions import normal_cdf
from itolab.inference.likelihood import Study
from itolab.inference.transitions import Transitions, usual_lengths
from itolab.sde.jumps import jump_normal
from itolab.sde.reading import evaluator_of

_CELLS_IN_THE_NOISE, _MOST_CELLS = 6, 2**17
_FLOOR = 1e-14
"""Rounding hides a density below this share of the peak."""

_NORMAL = jump_normal(0)


class _Grid(NamedTuple):
    """Periodic, with cell 0 at a move of 0. The law of a jump is cut into so many ``atoms``."""

    width: float
    cells: int
    atoms: int

    def spline(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each place, in columns: four cells and their weights."""
        cells = np.floor(places / self.width)
        u = places / self.width - cells
        v = 1 - u
        cubes = v * v * v, u * u * u
        weights = cubes[0], 3 * cubes[1] - 6 * u * u + 4, 3 * cubes[0] - 6 * v * v + 4, cubes[1]
        return (cells.astype(np.int64) + np.arange(-1, 3)[:, None]) & (self.cells - 1), np.array(weights) / 6

    def spread(self, spline: tuple[np.ndarray, np.ndarray], masses: np.ndarray) -> np.ndarray:
        """The transform of masses at the spline's places."""
        binned = np.bincount(spline[0].ravel(), (spline[1] * masses).ravel(), self.cells)
        return np.fft.rfft(binned) / _box(self.cells) ** 4

    def read(self, spline: tuple[np.ndarray, np.ndarray], table: np.ndarray) -> np.ndarray:
        return (table[spline[0]] * spline[1]).sum(axis=0)


@functools.lru_cache(maxsize=16)
def _box(cells: int) -> np.ndarray:
    return np.sinc(np.fft.rfftfreq(cells))


@functools.lru_cache(maxsize=8)
def _edges(atoms: int) -> np.ndarray:
    """Normal scores out to 8.3, closest where the mass is."""
    return np.sinh(np.linspace(-2.81, 2.81, atoms + 1))


class JumpLikelihood(Transitions):
    flat, tolerance, has_floor = 1e-4, 1e-6, True
    detail = "each step is normal with compound Poisson jumps"

    def __init__(self, study: Study, diffusion: Diffusion) -> None:
        super().__init__(study, diffusion)
        self._rates, self._sizes = densities.jump_diffusion(diffusion.equation)
        x, y, self._jacobians = self.steps.x[:, 0], self.steps.y[:, 0], np.zeros(len(self.steps.h))
        self._moves = np.log(y / x) if diffusion.structure.geometric else y - x
        if diffusion.structure.geometric:
            self._jacobians = -np.log(np.abs(y))
        self._lengths, which = usual_lengths(self.steps.h)
        self._groups = [np.flatnonzero(which == k) for k in range(len(self._lengths))]
        self._widest = float(np.abs(self._moves).max(initial=0))
        self._shapes = np.isin(np.arange(len(self.unknowns)), _places(diffusion.symbols, self._sizes))
        self._tests = [_thresholds(size, diffusion) for size in self._sizes]
        self._splines: tuple[_Grid, list[Any]] | None = None
        self.forecast_points = 100

    def adapt(self, point: np.ndarray) -> bool:
        return False

    def graph(self, unknowns: Sequence[Node], arguments: dict[str, Any]) -> None:
        return None

    def _at(self, roots: Sequence[Node], point: np.ndarray, z: Any = 0.0) -> list[np.ndarray]:
        found = evaluator_of(tuple(roots))(self.diffusion.inputs(point) | {_NORMAL.attr: z})
        return [np.broadcast_to(value, np.shape(z)) for value in found]

    def _grid(self, point: np.ndarray) -> _Grid | None:
        """In powers of two, so that it seldom changes during a search. None if it would be too large."""
        (trend, variance, *rates), z = map(float, self._at(self._rates, point)), np.linspace(-5, 5, 41)
        sizes, chances = np.array(self._at(self._sizes, point, z)), np.exp(-0.5 * z * z) / 10
        noise, longest = math.sqrt(max(variance, 0) * self._lengths[0]), self._lengths[-1]
        sizes = np.clip(sizes, -8 * self._widest - 8 * noise, 8 * self._widest + 8 * noise)
        mean, spread = trend + rates @ (sizes @ chances), variance + rates @ (sizes**2 @ chances)
        reach = self._widest + abs(mean) * longest + 8 * np.sqrt(spread * longest) + np.abs(sizes).max()
        if not (min(rates) >= 0 and 0 < 4 * _CELLS_IN_THE_NOISE * reach < _MOST_CELLS * noise):
            return None
        width = 2.0 ** math.floor(math.log2(noise / _CELLS_IN_THE_NOISE))
        # Neighbouring atoms must lie well within the noise of each other.
        atoms = np.clip(200 * np.abs(np.diff(sizes)).max() / noise, 2048, 2**15)
        return _Grid(width, *(2 ** math.ceil(math.log2(count)) for count in (2 * reach / width, atoms)))

    def _jump_laws(self, point: np.ndarray, grid: _Grid) -> list[np.ndarray]:
        """The transform of each. An edge is put at each threshold, so that it is smooth in the parameters."""
        laws = []
        for size, tests in zip(self._sizes, self._tests, strict=True):
            edges = _edges(grid.atoms)
            for test in tests:
                edges = np.union1d(edges, self._roots(test, point, edges))
            (atoms,), tails = (
                self._at([size], point, (edges[1:] + edges[:-1]) / 2),
                normal_cdf(-np.abs(edges)),
            )
            is_near = np.abs(atoms) < grid.width * grid.cells / 2
            laws.append(grid.spread(grid.spline(atoms[is_near]), np.abs(np.diff(tails))[is_near]))
        return laws

    def _roots(self, test: Node, point: np.ndarray, z: np.ndarray) -> np.ndarray:
        (values,) = self._at([test], point, z)
        k = np.flatnonzero(values[1:] * values[:-1] < 0)
        run = (z[k + 1] - z[k]) / (values[k + 1] - values[k])
        roots = z[k] - values[k] * run
        return np.clip(roots - self._at([test], point, roots)[0] * run, z[k], z[k + 1])

    def _exponent(self, point: np.ndarray, grid: _Grid, laws: list[np.ndarray]) -> np.ndarray:
        trend, variance, *rates = self._at(self._rates, point)
        frequency = 2 * math.pi * np.fft.rfftfreq(grid.cells, grid.width)
        jumps = sum(rate * (law - 1) for rate, law in zip(rates, laws, strict=True))
        return jumps - 1j * trend * frequency - 0.5 * variance * frequency**2

    def _densities(self, exponent: np.ndarray, grid: _Grid) -> Any:
        """For each length: its transform, the spline of its moves, their densities, and the floor."""
        if self._splines is None or self._splines[0] != grid:
            self._splines = grid, [grid.spline(self._moves[rows]) for rows in self._groups]
        for length, spline in zip(self._lengths, self._splines[1], strict=True):
            transform = np.exp(length * exponent)
            table = np.fft.irfft(transform / _box(grid.cells) ** 4) / grid.width
            floor = _FLOOR * table.max()
            yield transform, spline, np.maximum(grid.read(spline, table), floor), floor

    def _evaluated(self, point: np.ndarray, grid: _Grid | None, gradient: bool) -> tuple[float, np.ndarray]:
        slopes = np.full(len(point), np.nan)
        if grid is None:
            return math.nan, slopes
        laws, value, pull = self._jump_laws(point, grid), self._jacobians.sum(), 0j
        exponent = self._exponent(point, grid, laws)
        for length, (transform, spline, density, floor) in zip(
            self._lengths, self._densities(exponent, grid), strict=True
        ):
            value += np.log(density).sum()
            if gradient:
                pull += length * transform * grid.spread(spline, (density > 100 * floor) / density).conj()
        room = np.minimum(point - self.unknowns.lower, self.unknowns.upper - point)
        nudges = 1e-3 * np.minimum(np.where(point == 0, 1e-2, np.abs(point)), np.where(room > 0, room, 1e-2))
        for k, move in enumerate(np.diag(nudges) if gradient else ()):
            up, down = (
                self._exponent(moved, grid, self._jump_laws(moved, grid) if self._shapes[k] else laws)
                for moved in (point + move, point - move)
            )
            change = (pull * (up - down)).real
            slopes[k] = (change.sum() - change[0] / 2) / (grid.cells * grid.width * nudges[k])
        return value, slopes

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Differences between near points would show a change of grid.
        is_near = np.allclose(points, points[0], rtol=1e-2, atol=0)
        grids = [self._grid(points[0])] * len(points) if is_near else map(self._grid, points)
        found = [self._evaluated(point, grid, True) for point, grid in zip(points, grids, strict=True)]
        return np.array([value for value, _ in found]), np.array([slopes for _, slopes in found])

    def values(self, points: np.ndarray) -> np.ndarray:
        return np.array([self._evaluated(point, self._grid(point), False)[0] for point in points])

    def explain(self, point: np.ndarray) -> str:
        return "a jump rate is negative, or the noise is too small beside the jumps; try method='particle'"

    def _parts(self, point: np.ndarray) -> tuple[_Grid, Any]:
        grid = self._grid(point)
        assert grid is not None
        found = self._densities(self._exponent(point, grid, self._jump_laws(point, grid)), grid)
        return grid, zip(self._groups, found, strict=True)

    def doubts(self, point: np.ndarray) -> list[str]:
        with np.errstate(all="ignore"):
            lost = [rows[density < 100 * floor] for rows, (*_, density, floor) in self._parts(point)[1]]
        rows = np.sort(self.steps.rows[np.concatenate(lost)])
        return [
            f"the model can hardly give {self.sample.listed(rows)}, so the log-likelihood is only an upper bound"
        ] * bool(len(rows))

    def residuals(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (grid, parts), uniform = self._parts(point), np.empty(len(self._moves))
        for rows, (transform, *_) in parts:
            below = np.fft.fftshift(np.fft.irfft(transform / _box(grid.cells) ** 3)).cumsum()
            uniform[rows] = grid.read(
                grid.spline(self._moves[rows] - grid.width / 2), np.fft.ifftshift(below)
            )
        return self.steps.rows, uniform.clip(0, 1)[:, None]


def _places(symbols: Sequence[Node], roots: Sequence[Node]) -> list[int]:
    used = set(symbols_in(roots))
    return [k for k, node in enumerate(symbols) if node in used]


def _thresholds(size: Node, diffusion: Diffusion) -> list[Node]:
    """What changes sign where a jump's formula changes, at a place that the parameters move."""
    moved = dependents([size], [_NORMAL]) & dependents([size], diffusion.symbols)
    return [
        node.args[0] - node.args[1] for node in ordered([size]) if node.op in ("lt", "le") and node in moved
    ]
