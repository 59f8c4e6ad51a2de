"""The extended Kalman filter: a smooth likelihood for hidden states whose law stays nearly normal.

The moment equations carry a mean and a covariance from one row to the next. Where the noise is small, as in an
epidemic or a decay, this is all but exact, while a particle filter's search is at its worst.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from itolab.engine.program import LAST_STEP, STEP, Job, Program, Record, Variables, allocate
from itolab.engine.run import run
from itolab.expr import loops, ops
from itolab.expr.derivatives import push_forward
from itolab.expr.nodes import FLOAT, INT, UNSIZED, ZERO, Node, symbol
from itolab.expr.walk import ordered, substitute
from itolab.inference import expansions
from itolab.inference.densities import LENGTH, LOG_ROOT_TWO_PI
from itolab.inference.diffusion import Diffusion
from itolab.inference.estimation import Objective, in_order_of_height
from itolab.inference.likelihood import Likelihood, Optimum, Starts, Study
from itolab.inference.magnitudes import magnitudes
from itolab.inference.openings import is_word, unseen_states
from itolab.inference.optimiser import climb, principal_axes
from itolab.inference.particles import ParticleLikelihood
from itolab.inference.starts import plain_start, scattered
from itolab.random.philox import LANE
from itolab.random.seeds import derive_key
from itolab.sde.coefficients import TIME
from itolab.sde.equation import Equation
from itolab.sde.start import is_random

_MOST_STATES, _SUBSTEP = 12, 0.2
_ROWS, _POINTS = symbol("$rows", size=UNSIZED), symbol("$points", size=UNSIZED)
_WAYS, _WIDTH, _SERIES = symbol("$ways", INT), symbol("$width", INT), symbol("$series", INT)
_FILTERS, _REACH, _SHIFT, _ROUGH = 4, 1.5, 1 / 3, 1.5
_SCATTERED = 64
_BLURS = (0.5, 4), (0.05, 3), (0.005, 3)
"""Noise that is added, as a share of the usual move, and from how many candidates of a family to climb."""


def _inside(value: Node, ends: tuple[float, float], least: tuple[Node, Node]) -> Node:
    """At least so far within each end of the domain."""
    value = ops.maximum(value, ends[0] + least[0]) if math.isfinite(ends[0]) else value
    return ops.minimum(value, ends[1] - least[1]) if math.isfinite(ends[1]) else value


@functools.lru_cache(maxsize=16)
def _program(
    equation: Equation,
    symbols: tuple[Node, ...],
    seen: tuple[int, ...],
    estimated: tuple[int, ...],
    fits_noise: bool,
    bounds: tuple[tuple[float, float], ...],
) -> Program:
    """A step for each row of the table. Lane ``point*ways + k`` also sums the derivative in unknown ``k``."""
    x, size, point = equation.x.scalars(), equation.size, LANE // _WAYS
    width = 3 + size + 5 * len(seen)
    t, h, series, *row = (loops.gather(_ROWS, STEP * width + k) for k in range(width))
    first, (y, present, noise, pinned, first_noise) = row[:size], (row[size + k :: 5] for k in range(5))
    places: dict[Node, Node | int] = {node: k for k, node in enumerate(symbols)}
    for j, k in enumerate(estimated):
        first[k] = symbol(f"$first{k}")
        places[first[k]] = len(symbols) + j * _SERIES + ops.cast(ops.maximum(series, 0), INT)
    if fits_noise:
        noise = first_noise = [symbol(f"$noise{c}") for c in range(len(seen))]
        places |= {node: _WIDTH - (len(seen) - c) for c, node in enumerate(noise)}
    first_spread = [ZERO] * size
    for k, is_pinned, deviation in zip(seen, pinned, first_noise, strict=True):
        measured = _inside(row[k], bounds[k], (0.3 * deviation,) * 2)
        first[k] = ops.select(is_pinned > 0, measured, first[k])
        first_spread[k] += is_pinned * deviation * deviation

    pairs = [(i, j) for i in range(size) for j in range(i + 1)]
    state = [symbol(f"$filtered{k}") for k in range(size + len(pairs) + 1)]
    opening = [*first, *(first_spread[i] if i == j else ZERO for i, j in pairs)]
    before = [ops.select(series >= 0, new, old) for new, old in zip(opening, state, strict=False)]
    moves, spread, failed = expansions.moments_after(equation, before[size:])
    at = dict(zip(x, before, strict=False)) | {TIME: t, LENGTH: h}
    term, *flat = substitute([failed, *moves, *(spread[i][j] for i, j in pairs)], at)
    mean = [old + move for old, move in zip(before[:size], flat, strict=False)]
    covariance = dict(zip(pairs, flat[size:], strict=True))
    for c, k in enumerate(seen):
        column = [covariance[max(i, k), min(i, k)] for i in range(size)]
        variance, miss = ops.select(present[c] > 0, column[k] + noise[c] * noise[c], 1), y[c] - mean[k]
        precision = present[c] / variance
        term -= 0.5 * (miss * miss * precision + ops.log(variance)) + LOG_ROOT_TWO_PI * present[c]
        mean = [
            _inside(old + share * miss * precision, ends, (1e-3 * (old - ends[0]), 1e-3 * (ends[1] - old)))
            for old, share, ends in zip(mean, column, bounds, strict=True)
        ]
        covariance = {(i, j): old - column[i] * column[j] * precision for (i, j), old in covariance.items()}

    after = [*mean, *covariance.values(), state[-1] + term]
    along = {node: symbol(f"$along {node.attr}") for node in (*state, *places)}
    inputs = {node: loops.gather(_POINTS, point * _WIDTH + place) for node, place in places.items()}
    inputs |= {along[node]: ops.cast(ops.equal(LANE - point * _WAYS, k), FLOAT) for node, k in places.items()}
    updates = substitute([*after, *push_forward(after, along)], inputs)
    names = [*state, *(along[node] for node in state)]
    variables: Variables = {name: (0.0, new) for name, new in zip(names, updates, strict=True)}
    return Program.of(variables, [Record("sums", (state[-1], along[state[-1]]), when=LAST_STEP)])


def is_served(diffusion: Diffusion) -> bool:
    """Whether the model is small, with a graph, and starts at a state or at its first values."""
    stated, x0 = diffusion.equation.stated, diffusion.options.get("x0")
    is_opened = x0 is not None and not is_word(x0, "stationary")
    return (
        is_opened
        and not (is_word(x0, "diffuse") and unseen_states(diffusion))
        and not is_random(list(x0.values()) if isinstance(x0, Mapping) else x0)
        and diffusion.size <= _MOST_STATES
        and not any(node.op == "call" for node in ordered(stated.roots))
        and not expansions.has_threshold(diffusion.equation, diffusion.symbols, True)
    )


class ExtendedLikelihood(ParticleLikelihood):
    """Only the value is its own: residuals, forecasts and replicas come from the particles."""

    method, is_simulated, is_rough = "extended", False, False
    substep_share, flat, tolerance = 0.3, 5e-3, 1e-4

    def __init__(self, study: Study, diffusion: Diffusion) -> None:
        if not is_served(diffusion):
            raise ValueError(
                f"method='extended' needs up to {_MOST_STATES} states with no thresholds, and numbers "
                "or 'fit' in x0; leave method out"
            )
        super().__init__(study, diffusion)
        sample, opening, seen, parts = self.sample, self.opening, self.observed, []
        is_pinned = self.pins_at(opening.origin)
        columns = np.stack([np.nan_to_num(sample.x), *np.moveaxis(self.columns, 2, 0)[1:]], axis=2)
        for number, rows in enumerate(sample.series):
            t, own = sample.t[rows], columns[rows]
            first = np.zeros(diffusion.size)
            if opening.given is not None:
                first = opening.draw(np.zeros((1, len(opening.unknowns))), number, 1, 0)[0, 0]
            pins = own[0, :, 1:] * is_pinned
            first[list(seen)] = np.where(pins[:, 0], own[0, :, 0], first[list(seen)])
            t, own = (t, own[1:]) if is_pinned else (np.append(opening.origin or 0.0, t), own)
            own = np.concatenate([own, np.broadcast_to(pins, (len(own), *pins.shape))], axis=2)
            starts = np.where(np.arange(len(own)), -1, number)
            firsts = np.tile(first, (len(own), 1))
            parts.append(
                np.column_stack([t[:-1], np.diff(t), starts, firsts, own.reshape(-1, 5 * len(seen))])
            )
        self._table = np.concatenate(parts)
        longest = math.inf if diffusion.structure.time_homogeneous else self.scales.step / 2
        self._arguments = diffusion.numbers | {
            _ROWS.attr: self._table.ravel(),
            _WIDTH.attr: len(self.unknowns),
            _SERIES.attr: len(sample.series),
            expansions.SUBSTEP.attr: _SUBSTEP,
            expansions.LONGEST_SUBSTEP.attr: longest,
        }
        bounds = tuple(map(tuple, diffusion.bounds.T.tolist()))
        self._program = _program(
            diffusion.equation, diffusion.symbols, seen, tuple(opening.estimated), self.fits_noise, bounds
        )

    def _sums(self, points: np.ndarray, ways: int) -> np.ndarray:
        lanes = len(points) * ways
        outputs = allocate(self._program, lanes)
        arguments = self._arguments | {_POINTS.attr: np.append(points, 0.0), _WAYS.attr: ways}
        job = Job(self._program, arguments, outputs, lanes, len(self._table))
        run(job, threads=1 if lanes * len(self._table) < 10**5 else self.study.options.get("threads"))
        return outputs["sums"].reshape(len(points), ways, 2)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums = self._sums(points, points.shape[1] or 1)
        return sums[:, 0, 0], sums[:, : points.shape[1], 1]

    def values(self, points: np.ndarray) -> np.ndarray:
        return self._sums(points, 1)[:, 0, 0]

    averaged, explain = Likelihood.averaged, Likelihood.explain

    def _driven_starts(self, usual: Starts) -> np.ndarray:
        """Many candidates for data that follow their drift with little noise, at each of several rates."""
        diffusion, scales, points = self.diffusion, self.scales, []
        states = np.repeat(self.opening.estimated, len(self.sample.series)).astype(int)
        for rate in np.geomspace(3 / scales.span, 0.5 / scales.step, 4):
            sizes, firsts = magnitudes(diffusion, scales, rate=rate, is_driven=True)
            noise = usual.points[0, self.first_values.stop :]
            centre = np.concatenate([plain_start(diffusion, sizes), firsts[states], noise])
            points += [centre[None], scattered(self.unknowns, centre, _SCATTERED, 1.0, 0.1)]
        return np.vstack(points)

    def starts(self) -> Starts:
        """Precise data make a rugged likelihood, so the search first sees them blurred, less and less."""
        starts, sample = self.scattered_starts(12), self.sample
        options = {name: value for name, value in self.study.options.items() if name != "noise"}
        own = slice(self.first_values.stop)
        families = [
            self.unknowns.inside(p, starts.sizes) for p in (starts.points, self._driven_starts(starts))
        ]
        move, found = np.sqrt(self.scales.variance * self.scales.step), [p[:, own] for p in families]
        is_noise = np.zeros(own.stop, bool)
        is_noise[: self.first_values.start] = self.diffusion.in_noise & (self.diffusion.unknowns.lower == 0)
        for share, kept in _BLURS[: 3 if self.design.noise is None else 1]:
            noise = np.hypot(
                share * move, 0 * np.nan_to_num(sample.x) if sample.noise is None else sample.noise
            )
            study = replace(self.study, sample=sample.replace(noise=noise), options=options)
            objective = Objective(ExtendedLikelihood(study, self.diffusion), None, starts.sizes[own])
            best = [in_order_of_height(objective, objective.chart.coordinates(p))[:kept] for p in found]
            firsts = np.vstack(best)
            ends = np.array([climb(objective, u, None, 0.1).u for u in firsts])
            # The blur hides the model's own noise, and no search brings back one that has all but vanished.
            found = [objective.point(np.where(is_noise, np.maximum(ends, firsts - 1), ends))]
        noises = np.tile(starts.points[0, own.stop :], (len(found[0]), 1))
        return Starts(np.vstack([np.hstack([found[0], noises]), starts.points]), starts.sizes, 3)

    def adapt(self, point: np.ndarray) -> bool:
        super().adapt(point)
        self.detail = "a Kalman filter on the moment equations" + self.conditioning
        return False

    def is_confirmed(self, optimum: Optimum) -> bool:
        """Whether particle filters find no higher value, and no peak more than a third of an error away.

        This likelihood is a true density, so on the model's own data the exact one is hardly lower. Filters that
        are, or that scatter widely, have lost track of the data and cannot place a peak.
        """
        point, is_known = optimum.point, np.isfinite(optimum.stderr)
        axes = principal_axes(np.where(np.outer(is_known, is_known), optimum.covariance, 0))
        room = np.minimum(point - self.unknowns.lower, self.unknowns.upper - point)
        reach = _REACH / np.maximum(1, 2 * _REACH * (np.abs(axes) / (room + 1e-300)).max(axis=1))
        # Along a curved ridge, a straight line soon leaves the values that fit.
        for _ in range(6):
            points = point + np.vstack([0 * point, reach[:, None] * axes, -reach[:, None] * axes])
            own = self.values(points)
            is_far = ~(own[1:].reshape(2, -1).min(axis=0) > own[0] - 3 * _REACH**2)
            reach = reach / (1 + 2 * is_far)
            if not is_far.any():
                break
        seeds = [derive_key(self.seed, 200 + k) for k in range(_FILTERS)]
        excess = np.array([self.fresh_values(points, seed) for seed in seeds]) - own
        # The logarithm of an unbiased estimate is too low by half of its variance.
        level = excess[:, 0] + excess[:, 0].var(ddof=1) / 2
        up, down = np.split(excess[:, 1:], 2, axis=1)
        shifts = (up - down) / (2 * np.maximum(reach, 0.5))
        is_lost = not (level.mean() > -2 and excess[:, 0].std(ddof=1) < _ROUGH)
        if is_lost:
            return not excess[:, 0].mean() > 1
        return _is_within(level[:, None], 1.0) and _is_within(shifts, _SHIFT)


def _is_within(misses: np.ndarray, limit: float) -> bool:
    """Whether each column's mean may be, given the scatter among the rows."""
    doubt = 3 * np.sqrt(misses.var(axis=0, ddof=1).sum() / max(misses.size, 1))
    return bool((np.abs(misses.mean(axis=0)) < limit + doubt).all())
