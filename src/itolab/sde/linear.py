"""The Gaussian law of one step of ``dX = (A X + b) dt + G dW``, for any A and any length of step."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from itolab.core.checks import check_memory
from itolab.core.errors import AccuracyWarning, warn
from itolab.core.grid import Grid
from itolab.expr.nodes import Node
from itolab.expr.tensor import Tensor
from itolab.expr.walk import depends_on
from itolab.random.philox import LANE
from itolab.sde.coefficients import TIME
from itolab.sde.equation import Equation, along
from itolab.sde.problem import Problem
from itolab.sde.time_features import time_knots

_TAYLOR_TERMS = 12
_TAYLOR_REACH = 1 / 16
_TOLERANCE = 1e-8
_DEEPEST = 44
_BATCH_NUMBERS = 2**17


class Law(NamedTuple):
    """``X' = X + growth X + shift + ξ``, where ξ has ``covariance``, and covariance ``cross`` with ΔW.

    Each has a leading batch dimension. The same fields hold the rates ``A, b, G Gᵀ, G``. Keeping the
    growth apart from the identity keeps slow modes accurate beside fast ones.
    """

    growth: np.ndarray
    shift: np.ndarray
    covariance: np.ndarray
    cross: np.ndarray

    def then(self, later: Law) -> Law:
        def carried(value: np.ndarray) -> np.ndarray:
            return value + later.growth @ value

        return Law(
            carried(self.growth) + later.growth,
            carried(self.shift) + later.shift,
            carried(carried(self.covariance).mT) + later.covariance,
            carried(self.cross) + later.cross,
        )

    def pick(self, rows: np.ndarray | slice) -> Law:
        return Law(*(part[rows] for part in self))

    def put(self, rows: np.ndarray, other: Law) -> None:
        for part, new in zip(self, other, strict=True):
            part[rows] = new


def _joined(laws: list[Law]) -> Law:
    return Law(*map(np.concatenate, zip(*laws, strict=True)))


def constant_law(rates: Law, lengths: np.ndarray) -> Law:
    """A Taylor series over a short time, doubled up. Nothing is inverted, and nothing grows when stiff."""
    reach = (np.abs(rates.growth).sum(axis=-1).max(axis=-1) * lengths).max()
    doublings = math.ceil(math.log2(reach / _TAYLOR_REACH)) if _TAYLOR_REACH < reach < math.inf else 0
    h = lengths[:, None, None] * 2.0**-doublings
    term = total = Law(*(rate * h for rate in rates))
    a = term.growth
    for k in range(2, _TAYLOR_TERMS + 1 if reach else 0):
        growth, shift, half, cross = (a @ part / k for part in term)
        term = Law(growth, shift, half + half.mT, cross)
        total = Law(*map(np.add, total, term))
    for _ in range(doublings):
        total = total.then(total)
    return total


@functools.lru_cache(maxsize=32)
def rate_nodes(equation: Equation) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
    equation, x = equation.unconfined, equation.x
    at = Tensor.full(x.shape, 0.0 if equation.structure.linear else 1.0)
    shift, loadings = equation.drift(TIME, at), equation.loadings(TIME, at)
    if not equation.structure.linear:
        return (*(shift - equation.variance(TIME, at) * 0.5).parts(), *loadings.parts()), ()
    # The drift is affine, so its derivative along x is A x wherever it is taken.
    return (*shift.parts(), *loadings.parts()), along(equation.drift(TIME, x), x, x).parts()


@functools.lru_cache(maxsize=32)
def varies_by_path(equation: Equation) -> bool:
    offsets, slopes = rate_nodes(equation)
    return depends_on([*offsets, *slopes], [LANE])


def tables_are_small(problem: Problem, lengths: int = 1) -> bool:
    """Whether a law for each path, at this many lengths of step, costs no more than a pilot would."""
    d, m = problem.equation.size, problem.equation.noises
    return not problem.per_path or problem.paths * lengths * d * (d + m) <= 2 * _BATCH_NUMBERS


def rates_at(problem: Problem, times: np.ndarray, paths: np.ndarray | int = 0) -> Law:
    """For a geometric model, these are the rates of its logarithm."""
    d, count = problem.equation.size, len(times)
    offsets, slopes = rate_nodes(problem.equation)
    values = problem.evaluate(offsets, times, np.zeros((count, d)), paths)
    growth = np.zeros((count, d, d))
    if slopes:
        units, owners = np.tile(np.eye(d), (count, 1)), np.repeat(paths, d) if np.ndim(paths) else paths
        growth = problem.evaluate(slopes, np.repeat(times, d), units, owners).reshape(count, d, d).mT
    loadings = values[:, d:].reshape(count, d, -1)
    return Law(growth, values[:, :d, None], loadings @ loadings.mT, loadings)


def _magnus(rates: Callable[[np.ndarray], Law], starts: np.ndarray, ends: np.ndarray) -> Law:
    """Two constant-rate halves, weighted so that the error is of fourth order (Blanes and Moan, 2006)."""
    # Just inside the ends, where a coefficient may jump or, as for a bridge, be infinite.
    inset = np.maximum((ends - starts) * 1e-9, np.minimum(2 * np.spacing(np.abs(ends)), (ends - starts) / 2))
    samples = [rates(t) for t in (starts + inset, (starts + ends) / 2, ends - inset)]
    mean = Law(*((a + 4 * b + c) / 6 for a, b, c in zip(*samples, strict=True)))
    tilt = [(c - a) / 3 for a, _, c in zip(*samples, strict=True)]
    first, second = (
        constant_law(Law(*map(f, mean, tilt)), (ends - starts) / 2) for f in (np.subtract, np.add)
    )
    return first.then(second)


def _varying_law(
    rates: Callable[[np.ndarray], Law],
    starts: np.ndarray,
    ends: np.ndarray,
    whole: Law,
    kept: np.ndarray,
    depth: int,
    budget: list[int],
) -> Law:
    """Halve each interval until its law no longer changes, or the later ones damp the change by ``kept``."""
    middles = (starts + ends) / 2
    starts, ends = np.concatenate([starts, middles]), np.concatenate([middles, ends])
    parts, count = _magnus(rates, starts, ends), len(middles)
    law = parts.pick(slice(count)).then(parts.pick(slice(count, None)))
    rough = np.zeros(count, bool)
    for old, new, piece in zip(whole, law, parts, strict=True):
        size = np.abs(piece).max(axis=(1, 2)).reshape(2, count).sum(axis=0)
        change = np.fmin(*(np.abs(gap).max(axis=(1, 2)) for gap in (new - old, kept @ (new - old))))
        rough |= ~(change <= _TOLERANCE * 2 ** (depth / 2) * size)
    rough &= ends[count:] - starts[:count] > 64 * np.spacing(np.abs(ends[count:]))
    budget[0] -= count
    if depth < _DEEPEST and budget[0] > 0 and rough.any():
        both = np.tile(rough, 2)
        late, kept = count + np.flatnonzero(rough), kept[rough]
        # An estimate of the damping is trusted only where the rates hardly vary.
        early_rates, late_rates = rates(starts[late]).growth, rates(ends[late]).growth
        is_steady = (np.abs(late_rates - early_rates) <= 0.5 * np.abs(early_rates)).all(axis=(1, 2))
        kept = np.concatenate([kept + np.where(is_steady[:, None, None], kept @ parts.growth[late], 0), kept])
        finer = _varying_law(rates, starts[both], ends[both], parts.pick(both), kept, depth + 1, budget)
        law.put(rough, finer.pick(slice(rough.sum())).then(finer.pick(slice(rough.sum(), None))))
    return law


def _composed(law: Law, owners: np.ndarray) -> Law:
    """One law for each run of equal owners, by joining neighbours in pairs."""
    while True:
        is_first = np.append(True, owners[1:] != owners[:-1])
        if is_first.all():
            return law
        positions = np.arange(len(owners))
        is_late = (positions - np.maximum.accumulate(positions * is_first)) % 2 == 1
        late = positions[is_late]
        law.put(late - 1, law.pick(late - 1).then(law.pick(late)))
        law, owners = law.pick(~is_late), owners[~is_late]


def step_laws(problem: Problem, grid: Grid) -> tuple[Law, np.ndarray, np.ndarray]:
    """The laws, the length of each, and which one each interval uses; one for each step if they vary in time.

    Where they vary by path, an interval's row is that of path 0, and the other paths follow it.
    """
    d, m = problem.equation.size, problem.equation.noises
    with np.errstate(all="ignore"):
        if problem.structure.time_homogeneous:
            lengths, rows = np.unique(grid.step_sizes, return_inverse=True)
            paths = problem.paths if varies_by_path(problem.equation) else 1
            check_memory(
                80 * len(lengths) * paths * d * (d + m),
                "the exact law of each step",
                "give evenly spaced times" if paths == 1 else "leave method out",
            )
            rates = rates_at(problem, np.full(paths, problem.span[0]), np.arange(paths))
            if paths > 1:
                rates = rates.pick(np.tile(np.arange(paths), len(lengths)))
                lengths, rows = np.repeat(lengths, paths), rows * paths
            law = constant_law(rates, lengths)
        else:
            check_memory(
                48 * grid.steps * d * (d + m), "the exact law of each step", "give a method such as 'sra'"
            )
            steps, rows = grid.step_times(), np.zeros(1, np.int64)
            law, lengths = laws_between(problem, steps), np.diff(steps)
    # An unstable mode that overflows must give paths that diverge, not a failed factorisation.
    overflowed = ~np.isfinite(law.covariance).all(axis=(1, 2))
    law.shift[overflowed], law.covariance[overflowed], law.cross[overflowed] = math.nan, 0, 0
    return law, lengths, np.ravel(rows)


def laws_between(problem: Problem, steps: np.ndarray) -> Law:
    edges = np.union1d(steps, time_knots(problem))
    owners = np.searchsorted(steps, edges[:-1], side="right")
    rates, d = functools.partial(rates_at, problem), problem.equation.size
    batch, laws = max(16, _BATCH_NUMBERS // (16 * d * d)), []
    for first in range(0, len(owners), batch):
        part, budget = edges[first : first + batch + 1], [max(2**12, 4 * _BATCH_NUMBERS // (d * d))]
        whole, kept = _magnus(rates, part[:-1], part[1:]), np.broadcast_to(np.eye(d), (len(part) - 1, d, d))
        laws.append(_varying_law(rates, part[:-1], part[1:], whole, kept, 0, budget))
        if budget[0] <= 0:
            warn(
                "the coefficients change too fast for their exact law to be fully resolved; give a smaller dt",
                AccuracyWarning,
            )
    return _composed(_joined(laws), owners)
