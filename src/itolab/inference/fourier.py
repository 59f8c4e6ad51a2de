"""The likelihood of a linear or geometric equation with jumps of any law, by Fourier transform.

A move over ``h`` has the transform ``exp(h*exponent)``. Cubic B-splines carry the jumps onto a grid and the
density off it, and their own transform is divided out, so the grid can be as coarse as a sixth of the noise.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from itolab.expr.nodes import ZERO, Node
from itolab.expr.walk import dependents, ordered, symbols_in
from itolab.inference import densities
from itolab.inference.diffusion import Diffusion
from itolab.inference.distributions import normal_cdf
from itolab.inference.likelihood import Study
from itolab.inference.transitions import Transitions, usual_lengths
from itolab.sde.coefficients import TIME
from itolab.sde.jumps import jump_normal
from itolab.sde.reading import evaluator_of
from itolab.sde.schemes.exact import slope

_CELLS_IN_THE_NOISE, _MOST_CELLS = 6, 2**22
_MANY_CELLS = 2**15
"""A search gets more only for a noise that is not far below the data's usual move."""

_FLOOR = 1e-14
"""Rounding hides a density below this share of the peak."""

_NORMAL, _MARGIN = jump_normal(0), 128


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
        return np.fft.rfft(binned) * _box(self.cells)

    def read(self, spline: tuple[np.ndarray, np.ndarray], table: np.ndarray) -> np.ndarray:
        return (table[spline[0]] * spline[1]).sum(axis=0)

    @property
    def frequencies(self) -> np.ndarray:
        return np.arange(self.cells // 2 + 1) * (2 * math.pi / (self.cells * self.width))


class _Law:
    """Of one kind of jump, as atoms. Those beyond the grid lead to no move that was seen."""

    def __init__(self, grid: _Grid, atoms: np.ndarray, masses: np.ndarray) -> None:
        self.grid, self.atoms, self.masses = grid, atoms, masses
        self.edge = grid.width * (grid.cells // 2 - _MARGIN)

    def _scaled(self, factor: float) -> np.ndarray:
        is_near = np.abs(atoms := factor * self.atoms) < self.edge
        return self.grid.spread(self.grid.spline(atoms[is_near]), self.masses[is_near]) - 1

    @functools.cached_property
    def _fresh(self) -> np.ndarray:
        return self._scaled(1.0)

    def exponent(self, growth: float) -> np.ndarray:
        """Its transform less 1, averaged over the step, in which the drift scales it by up to ``exp(growth)``.

        An atom is smeared along its way with a density of 1/x, so x times the density is a sum of plain boxes.
        """
        grid, w = self.grid, self.grid.frequencies
        if not growth:
            return self._fresh
        if abs(growth) * grid.cells < 1:
            return sum(self._scaled(math.exp(growth * (0.5 + side / 12**0.5))) for side in (-1, 1)) / 2  # type: ignore[return-value]
        first, last = (np.clip(self.atoms * factor, -self.edge, self.edge) for factor in (1, np.exp(growth)))
        ends = grid.spread(grid.spline(np.append(first, last)), np.append(self.masses, -self.masses))
        boxes = np.append(self.masses @ (last - first), ends[1:] / (1j * w[1:]))
        moments = np.fft.irfft(boxes * _taper(grid.cells)) / growth
        masses = np.append(0, moments[1:] / np.fft.fftfreq(grid.cells, 1 / (grid.cells * grid.width))[1:])
        kept = self.masses @ np.where(first == 0, 1, np.log(last / first) / growth)
        return np.fft.rfft(masses) - 1j * moments[0] * w + (kept - 1 - masses.sum())


@functools.lru_cache(maxsize=16)
def _taper(cells: int) -> np.ndarray:
    """Falls smoothly to 0 at frequencies that the noise wipes out, so that a box's edge rings only nearby."""
    return normal_cdf((0.36 - np.fft.rfftfreq(cells)) * 56)


@functools.lru_cache(maxsize=16)
def _box(cells: int) -> np.ndarray:
    """The transform of a cubic B-spline, inverted."""
    return np.sinc(np.fft.rfftfreq(cells)) ** -4


@functools.lru_cache(maxsize=8)
def _edges(atoms: int) -> np.ndarray:
    """Normal scores out to 8.3, closest where the mass is."""
    return np.sinh(np.linspace(-2.81, 2.81, atoms + 1))


@functools.lru_cache(maxsize=8)
def _tails(atoms: int) -> np.ndarray:
    return normal_cdf(-np.abs(_edges(atoms)))


def _with_edges(edges: np.ndarray, tails: np.ndarray, more: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    places = np.searchsorted(edges, more)
    return np.insert(edges, places, more), np.insert(tails, places, normal_cdf(-np.abs(more)))


class _Motion(NamedTuple):
    """The coefficients at a point. The ``trend`` is the drift at the middle of the data."""

    slope: float
    trend: float
    variance: float
    rates: list[float]


class _Part(NamedTuple):
    """The steps of one length. A density is at least ``floor``."""

    number: int
    transform: np.ndarray
    moves: np.ndarray
    spline: tuple[np.ndarray, np.ndarray]
    density: np.ndarray
    floor: float


def _growth(z: Any) -> Any:
    return np.expm1(z) / z if np.all(z) else 1.0


class JumpLikelihood(Transitions):
    flat, tolerance, has_floor = 1e-4, 1e-6, True
    detail = "each step is normal with compound Poisson jumps"

    def __init__(self, study: Study, diffusion: Diffusion) -> None:
        super().__init__(study, diffusion)
        rates, self._sizes = densities.jump_diffusion(diffusion.equation)
        x, y, self._jacobians = self.steps.x[:, 0], self.steps.y[:, 0], np.zeros(len(self.steps.h))
        self._is_pulled = not diffusion.structure.commuting_jumps
        pull = slope(diffusion.equation, TIME).at(0) if self._is_pulled else ZERO
        self._rates, self._middle = (pull, *rates), float(np.median(x)) if len(x) else 0.0
        is_geometric = diffusion.structure.geometric and not self._is_pulled
        self._moves, self._offsets = np.log(y / x) if is_geometric else y - x, x - self._middle
        if is_geometric:
            self._jacobians = -np.log(np.abs(y))
        self._lengths, which = usual_lengths(self.steps.h)
        self._groups = [np.flatnonzero(which == k) for k in range(len(self._lengths))]
        # Lengths that share an exponent for each unit of time.
        numbers = list(range(len(self._lengths)))
        self._families = [[k] for k in numbers] if self._is_pulled else [numbers]
        self._widest = float(np.abs(self._moves).max(initial=0))
        self._shapes = np.isin(np.arange(len(self.unknowns)), _places(diffusion.symbols, self._sizes))
        self._tests = [_thresholds(size, diffusion) for size in self._sizes]
        self._splines: tuple[tuple[_Grid, float], dict[int, Any]] | None = None
        self.forecast_points = 100

    def adapt(self, point: np.ndarray) -> bool:
        return False

    def graph(self, unknowns: Sequence[Node], arguments: dict[str, Any]) -> None:
        return None

    def _at(self, roots: Sequence[Node], point: np.ndarray, z: np.ndarray) -> list[np.ndarray]:
        found = evaluator_of(tuple(roots))(self.diffusion.inputs(point) | {_NORMAL.attr: z})
        return [
            value.ravel() if np.size(value) == len(z) else np.full(len(z), value)
            for value in map(np.asarray, found)
        ]

    def _motion(self, point: np.ndarray) -> _Motion:
        pull, trend, variance, *rates = map(float, evaluator_of(self._rates)(self.diffusion.inputs(point)))
        return _Motion(pull, trend + pull * (self._middle - 1), variance, rates)

    def _pulled(self, rows: Any, length: Any, pull: float) -> np.ndarray:
        """The moves, less what the drift owes to their starts."""
        return self._moves[rows] - self._offsets[rows] * np.expm1(pull * length)

    @functools.cached_property
    def _usual_move(self) -> float:
        moves = self._moves[self._groups[0]]
        return float(np.median(np.abs(moves - np.median(moves))))

    def _grid(self, point: np.ndarray) -> _Grid | None:
        """In powers of two, so that it seldom changes during a search. None if it would be too large."""
        (pull, trend, variance, rates), z = self._motion(point), np.linspace(-5, 5, 41)
        sizes, chances = np.array(self._at(self._sizes, point, z)), np.exp(-0.5 * z * z) / 10
        shortest, longest = self._lengths[[0, -1]]
        noise = math.sqrt(max(variance, 0) * shortest * _growth(2 * pull * shortest))
        widest = np.abs(self._pulled(slice(None), self.steps.h, pull)).max() if pull else self._widest
        sizes = np.clip(np.nan_to_num(sizes, nan=-np.inf), -8 * widest - 8 * noise, 8 * widest + 8 * noise)
        mean, spread = trend + rates @ (sizes @ chances), variance + rates @ (sizes**2 @ chances)
        reach = widest + abs(mean) * longest * _growth(pull * longest) + np.abs(sizes).max()
        reach += 8 * np.sqrt(spread * longest * _growth(2 * pull * longest))
        if not (min(rates) >= 0 and 0 < 4 * _CELLS_IN_THE_NOISE * reach < _MOST_CELLS * noise):
            return None
        width = 2.0 ** math.floor(math.log2(noise / _CELLS_IN_THE_NOISE))
        cells = 2 * (reach / width + _MARGIN)
        if cells > _MANY_CELLS and noise < 0.01 * self._usual_move and (point != self.unknowns.given).any():
            return None
        # Neighbouring atoms must lie well within the noise of each other.
        atoms = np.clip(200 * np.abs(np.diff(sizes)).max() / noise, 2048, max(2**15, cells / 2))
        return _Grid(width, *(2 ** math.ceil(math.log2(count)) for count in (cells, atoms)))

    def _jump_laws(self, point: np.ndarray, grid: _Grid) -> list[_Law]:
        """An edge is put at each threshold, so that a law is smooth in the parameters, and at each discrete step."""
        laws = []
        for size, tests in zip(self._sizes, self._tests, strict=True):
            edges, tails = _edges(grid.atoms), _tails(grid.atoms)
            for test in tests:
                edges, tails = _with_edges(edges, tails, self._roots(test, point, edges))
            (atoms,) = self._at([size], point, z := (edges[1:] + edges[:-1]) / 2)
            if not tests and 0 < len(k := np.flatnonzero(np.abs(np.diff(atoms)) > 0)) < len(z) / 4:
                edges, tails = _with_edges(edges, tails, self._leaps(size, point, z[k], z[k + 1], atoms[k]))
                (atoms,) = self._at([size], point, (edges[1:] + edges[:-1]) / 2)
            laws.append(_Law(grid, np.where(np.isnan(atoms), np.inf, atoms), np.abs(np.diff(tails))))
        return laws

    def _leaps(
        self, size: Node, point: np.ndarray, low: np.ndarray, high: np.ndarray, first: np.ndarray
    ) -> np.ndarray:
        """Where the size first leaves its value at each ``low``."""
        for _ in range(12):
            stays = self._at([size], point, middle := (low + high) / 2)[0] == first
            low, high = np.where(stays, middle, low), np.where(stays, high, middle)
        return (low + high) / 2

    def _roots(self, test: Node, point: np.ndarray, z: np.ndarray) -> np.ndarray:
        (values,) = self._at([test], point, z)
        k = np.flatnonzero(values[1:] * values[:-1] < 0)
        run = (z[k + 1] - z[k]) / (values[k + 1] - values[k])
        roots = z[k] - values[k] * run
        return np.clip(roots - self._at([test], point, roots)[0] * run, z[k], z[k + 1])

    def _exponent(self, motion: _Motion, laws: list[_Law], family: list[int]) -> np.ndarray:
        growth, w = motion.slope * self._lengths[family[0]], laws[0].grid.frequencies
        jumps = sum(rate * law.exponent(growth) for rate, law in zip(motion.rates, laws, strict=True))
        return jumps - w * (
            1j * motion.trend * _growth(growth) + 0.5 * motion.variance * _growth(2 * growth) * w
        )

    def _densities(self, motion: _Motion, laws: list[_Law], family: list[int]) -> Iterator[_Part]:
        exponent, grid = self._exponent(motion, laws, family), laws[0].grid
        if self._splines is None or self._splines[0] != (grid, motion.slope):
            self._splines = (grid, motion.slope), {}
        splines = self._splines[1]
        for k in family:
            if k not in splines:
                moves = self._pulled(self._groups[k], self._lengths[k], motion.slope)
                splines[k] = moves, grid.spline(moves)
            transform = np.exp(self._lengths[k] * exponent)
            table = np.fft.irfft(transform * _box(grid.cells)) / grid.width
            (moves, spline), floor = splines[k], _FLOOR * table.max()
            yield _Part(k, transform, moves, spline, np.maximum(grid.read(spline, table), floor), floor)

    def _neighbours(
        self, point: np.ndarray, laws: list[_Law]
    ) -> Iterator[tuple[float, list[tuple[_Motion, list[_Law]]]]]:
        """For each unknown: a nudge, and the model above and below."""
        room = np.minimum(point - self.unknowns.lower, self.unknowns.upper - point)
        nudges = 1e-3 * np.minimum(np.where(point == 0, 1e-2, np.abs(point)), np.where(room > 0, room, 1e-2))
        for nudge, move, is_shape in zip(nudges, np.diag(nudges), self._shapes, strict=True):
            yield (
                nudge,
                [
                    (self._motion(moved), self._jump_laws(moved, laws[0].grid) if is_shape else laws)
                    for moved in (point + move, point - move)
                ],
            )

    def _evaluated(self, point: np.ndarray, grid: _Grid | None, gradient: bool) -> tuple[float, np.ndarray]:
        if grid is None:
            return math.nan, np.full(len(point), np.nan)
        motion, laws = self._motion(point), self._jump_laws(point, grid)
        value, slopes = self._jacobians.sum(), np.zeros(len(point))
        neighbours = list(self._neighbours(point, laws)) if gradient else []
        for family in self._families:
            pull, lever = 0j, 0.0
            for number, transform, _, spline, density, floor in self._densities(motion, laws, family):
                value, length = value + np.log(density).sum(), self._lengths[number]
                shares = (density > 100 * floor) / density
                if gradient:
                    pull += length * transform * grid.spread(spline, shares).conj()
                if gradient and self._is_pulled:
                    rises = np.fft.irfft(1j * grid.frequencies * transform * _box(grid.cells)) / grid.width
                    scores = grid.read(spline, rises) * shares
                    lever = (
                        -length
                        * np.exp(motion.slope * length)
                        * (scores @ self._offsets[self._groups[number]])
                    )
            for k, (nudge, (up, down)) in enumerate(neighbours):
                change = (pull * (self._exponent(*up, family) - self._exponent(*down, family))).real
                slopes[k] += (change.sum() - change[0] / 2) / (grid.cells * grid.width * nudge)
                slopes[k] += lever * (up[0].slope - down[0].slope) / (2 * nudge)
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

    def _parts(self, point: np.ndarray) -> tuple[_Grid, Iterator[_Part]]:
        grid = self._grid(point)
        assert grid is not None
        motion, laws = self._motion(point), self._jump_laws(point, grid)
        return grid, (part for family in self._families for part in self._densities(motion, laws, family))

    def doubts(self, point: np.ndarray) -> list[str]:
        with np.errstate(all="ignore"):
            lost = [
                self._groups[part.number][part.density < 100 * part.floor] for part in self._parts(point)[1]
            ]
        rows = np.sort(self.steps.rows[np.concatenate(lost)])
        return [
            f"the model can hardly give {self.sample.listed(rows)}, so the log-likelihood is only an upper bound"
        ] * bool(len(rows))

    def residuals(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (grid, parts), uniform = self._parts(point), np.empty(len(self._moves))
        with np.errstate(all="ignore"):
            for number, transform, moves, *_ in parts:
                below = np.fft.fftshift(np.fft.irfft(transform * _box(grid.cells) ** 0.75)).cumsum()
                uniform[self._groups[number]] = grid.read(
                    grid.spline(moves - grid.width / 2), np.fft.ifftshift(below)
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
