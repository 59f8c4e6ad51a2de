"""Pilot runs that fit an estimator to a sampler, and pick the cheapest. Their samples are not reused."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from itolab.core.errors import AccuracyWarning, warn
from itolab.montecarlo.estimator import MOST_ROTATED, Estimator, Sample
from itolab.montecarlo.normals import by_dimension, normal_block
from itolab.montecarlo.source import Bridge, Draw, Sampler
from itolab.montecarlo.work import Work

QMC_RATE, BEST_RATE = 1.4, 3
"""How fast the variance is expected to fall with more Sobol points, and how fast for the smoothest payoff."""

_PILOT_NUMBERS = 2**22
_SAFE_SHIFT = 1.5
_MOST_REGIONS, _NEGLIGIBLE_MASS = 16, 1e-4
_REACH = 3.0
"""A shift serves the points whose log weight exceeds that of its centre by less than this."""


def pilot_size(sampler: Sampler, paths: float) -> int:
    """A power of two near ``paths``, whose values fit in memory."""
    return 2 ** int(math.log2(max(128, min(paths, 2**15, _PILOT_NUMBERS / sampler.rows))))


def with_slopes(estimator: Estimator, sampler: Sampler, work: Work, paths: int) -> Estimator:
    """Fit the controls."""
    if estimator.noise_controls and estimator.direction is None:
        estimator = _turned(estimator, work.sample(estimator, sampler, paths), None)
    parts, controls, _ = work.sample(estimator, sampler, paths).values
    assert controls is not None
    controls = controls - controls.mean(axis=1, keepdims=True)
    spread = controls.std(axis=1, keepdims=True)
    # A control that mirrored paths cancel has only rounding left.
    scales = np.where(spread > 1e-12 * np.abs(controls).max(), spread, np.inf)
    rows = parts.reshape(-1, paths)
    slopes = np.linalg.lstsq((controls / scales).T, (rows - rows.mean(axis=1, keepdims=True)).T, rcond=1e-10)[
        0
    ]
    return replace(estimator, slopes=(slopes / scales).T.reshape(*parts.shape[:-1], -1))


def _hardest(values: np.ndarray, importance: np.ndarray | None) -> np.ndarray:
    """The paths of the one value whose variance matters most."""
    rows = values[0].reshape(-1, values.shape[-1])
    if len(rows) == 1:
        return rows[0]
    return rows[np.argmax(rows.var(axis=1) * (1 if importance is None else importance.ravel()))]


def _turned(estimator: Estimator, sample: Sample, importance: np.ndarray | None) -> Estimator:
    """With the direction in which the values rise, by regression; what noise could explain is left out."""
    y = _hardest(sample.values.parts, importance)
    if sample.normals is None or sample.normals.shape[1] > MOST_ROTATED:
        return estimator
    z, y = by_dimension(sample.normals, len(y)), y - y.mean()
    slopes = np.einsum("kn,n->k", z, y) / len(y)
    if len(z) > 1:
        residual = y - np.einsum("k,kn->n", slopes, z)
        slopes += np.einsum("kn,n->k", z, residual) / len(y)
        slopes[np.abs(slopes) < 1.5 * residual.std() / math.sqrt(len(y))] = 0
    return replace(estimator, direction=slopes / np.linalg.norm(slopes)) if slopes.any() else estimator


def cheapest(
    start: Estimator, sampler: Sampler, work: Work, importance: np.ndarray, variance: float, *, is_free: bool
) -> tuple[Estimator, float]:
    """The variant of ``start`` that soonest brings ``importance`` times the variance of the mean down to one.

    ``variance`` is that product for one plain path. Unless ``is_free``, only a turn is considered.
    Beside it is a low guess at the paths that it needs.
    """
    if is_free and (spread := sampler.spread()) > 1:  # a pilot would miss the tail that calls for it
        return replace(start, points="qmc", spread=spread), 0
    paths = pilot_size(sampler, max(2048, min(variance / 1e5, 2e7 / sampler.cost)))
    bridge = sampler.bridge(detailed=True)
    costs: dict[Estimator, float] = {}
    needs: dict[Estimator, float] = {}

    def assess(estimator: Estimator, normals: np.ndarray | None = None) -> Sample:
        sample = work.sample(estimator, sampler, paths, normals)
        tally = estimator.tally(sample)
        excess = float((tally.reading.variance[0] * importance).max())
        is_rare = not tally.varied[0].any() or tally.has_heavy_tails[0].all()
        if is_rare and estimator.is_replicated and not estimator.shift and bridge and bridge.dimensions <= 2:
            # The pilot saw too little to judge, and in so few dimensions Sobol points always gain.
            costs[estimator] = paths * (variance / paths) ** (1 / QMC_RATE) * estimator.cost(sampler)
        elif tally.varied[0].any() and not (estimator.shift and tally.has_heavy_tails[0].any()):
            rate = QMC_RATE if estimator.is_replicated and excess * paths < variance / 4 else 1
            costs[estimator] = paths * excess ** (1 / rate) * estimator.cost(sampler)
            needs[estimator] = paths * excess ** (1 / BEST_RATE)
        return sample

    if is_free:
        costs[start] = variance * sampler.cost
        if sampler.has_mirror and (bridge is None or bridge.detail):
            assess(replace(start, antithetic=True))
    if bridge is not None:
        sobol = replace(start, points="qmc")
        sample = assess(sobol)
        turned = sobol if start.direction is not None else _turned(sobol, sample, importance)
        if turned is not sobol and turned.direction is not None and sample.normals is not None:
            if bridge.dimensions > 1:
                assess(turned, sample.normals)
            size = np.abs(_hardest(sample.values.parts, importance))
            centre = np.einsum("k,tkr->tr", turned.direction, sample.normals).ravel() @ size / size.sum()
            if is_free and abs(centre) > 0.2:
                assess(
                    replace(turned, shift=float(np.clip(centre, -_SAFE_SHIFT, _SAFE_SHIFT))), sample.normals
                )
    best = min(costs, key=costs.__getitem__, default=start)
    return best, needs.get(best, 0)


def aimed(estimator: Estimator, sampler: Sampler, work: Work) -> Estimator:
    """Shifted to each region in which the payoff has mass."""
    bridge = sampler.bridge(detailed=estimator.points != "stratified")
    if bridge is None or bridge.dimensions > MOST_ROTATED:
        raise ValueError(f"shift='auto' needs a process that is driven by 1 to {MOST_ROTATED} normal noises")
    centres, first_mass = np.zeros((0, bridge.dimensions)), -math.inf
    while len(centres) < _MOST_REGIONS:
        centre, mass = _region(sampler, bridge, work, centres)
        if not centre.any() or mass < first_mass + math.log(_NEGLIGIBLE_MASS):
            break
        centres, first_mass = np.vstack([centres, centre]), max(first_mass, mass)
    else:
        warn(
            f"shift='auto' found {_MOST_REGIONS} regions where f has mass, and would miss any others; "
            "split f into parts, or leave shift out.",
            AccuracyWarning,
        )
    if not len(centres):
        return estimator
    length = float(np.linalg.norm(centres[0]))
    estimator = replace(estimator, direction=centres[0] / length, shift=length)
    assert estimator.turn is not None
    return replace(estimator, others=centres[1:] @ estimator.turn) if len(centres) > 1 else estimator


def _region(sampler: Sampler, bridge: Bridge, work: Work, known: np.ndarray) -> tuple[np.ndarray, float]:
    """The centre and the log of the mass that the ``known`` centres do not reach, by cross-entropy rounds.

    Wider noise looks for a rare event.
    """
    paths, lengths = pilot_size(sampler, 2**13), np.linalg.norm(known, axis=1, keepdims=True)
    centre, spread = np.zeros((bridge.dimensions, 1)), np.ones((bridge.dimensions, 1))
    rounds, mass = 0, -math.inf
    for _ in range(12):
        seed = work.new_seed()
        z = normal_block(seed, range(paths), bridge.dimensions)
        moved = z * spread + centre
        placed = moved if bridge.matrix is None else bridge.matrix @ moved
        parts = np.nan_to_num(sampler(Draw(seed, range(paths), placed, bridge)).parts, posinf=0, neginf=0)
        z, moved, size = by_dimension(z, paths), by_dimension(moved, paths), np.abs(_hardest(parts, None))
        size = size * (known @ moved < lengths**2 - _REACH).all(axis=0)
        if np.count_nonzero(size) < 20 and not rounds:
            if len(known) and spread[0] > lengths.max():
                break
            spread[: 4 * bridge.strata] *= 1.5
            continue
        with np.errstate(divide="ignore"):
            logs = np.log(size) + 0.5 * (z * z - moved * moved).sum(axis=0) + np.log(spread).sum()
        if not np.isfinite(logs.max()):
            break
        weights = np.exp(logs - logs.max())
        mass = logs.max() + math.log(weights.mean())
        # Between two regions, the mean lies in neither.
        best = moved[:, logs.argmax()] * (spread[:, 0] > 1)
        weights *= best @ moved >= 0.5 * best @ best
        weights /= weights.sum()
        centre = (moved * weights).sum(axis=1, keepdims=True)
        centre[np.abs(centre) < min(2 * math.sqrt(weights @ weights), np.abs(centre).max())] = 0
        spread[:], rounds = 1, rounds + 1
        if rounds == 4:
            break
    return centre[:, 0], mass
