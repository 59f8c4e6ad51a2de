"""Tails that no straight ray follows, as where one unknown drags another along or widens it.

One component moves ever farther out while its nearest relatives climb back to their peak. Laplace's approximation
there is its marginal density, given the rest.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Function = Callable[[np.ndarray], np.ndarray]
"""The log-density at points along the last axis; -inf outside the support."""

STRIDE = 4.0
RUNGS = STRIDE ** np.arange(1, 11)
FAINTEST = math.log(1e-7)
"""A tail with less of the mass than this does not count."""

_ROUGH, _MOST_ROUNDS = 3, 16
_RELATIVES = 8
_STEEPEST = 20
_PROBE = 0.05
_NARROW, _UNRESOLVED = 1e3, 1e7


class Ridges(NamedTuple):
    """A row for each: two far points a `STRIDE` apart, and the power at which the mass beyond them falls.

    On one that ``is_narrow``, a relative moves far more than its own width.
    """

    rays: np.ndarray
    near: np.ndarray
    far: np.ndarray
    power: np.ndarray
    is_narrow: np.ndarray


def follow_ridges(logp: Function, draws: np.ndarray, axes: np.ndarray, stops: np.ndarray) -> Ridges:
    """Of the rays that move these axes through these stops, one for each of the `RUNGS`, those that fall as a power."""
    middle, rays = np.median(draws, axis=0), np.arange(len(axes))
    frames, slopes, points = _first_guesses(draws, axes)
    own = axes[:, None] == np.arange(draws.shape[1])
    places, found = [points], []
    masses: list[np.ndarray] = []
    lengths = np.log(
        abs(np.diff(stops, prepend=(middle[axes] + (stops[:, 0] - middle[axes]) / STRIDE)[:, None]))
    )
    for rung in range(1, len(RUNGS) + 1):
        offsets = stops[rays, rung - 1, None] - middle[axes[rays], None]
        guesses = _predictions(places) if rung > 1 else np.stack([points, points + slopes * offsets], 1)
        guesses = np.where(own[rays, None], stops[rays, rung - 1, None, None], guesses)
        best = logp(guesses).argmax(axis=1)
        points, frames, mass = _climb(logp, guesses[np.arange(len(rays)), best], frames, rung > _ROUGH)
        places, masses = [*places[-2:], points], [*masses, mass + lengths[rays, rung - 1]]
        goes_on = np.isfinite(mass) & (masses[-2:][0] - masses[-1] < _STEEPEST * math.log(STRIDE))
        if rung >= _ROUGH + 3:
            widths = np.linalg.norm(frames, axis=1)
            reach = np.where(widths > 0, abs(points - middle) / widths, 0).max(axis=1)
            ends = goes_on & ((reach > _UNRESOLVED) | (rung == len(RUNGS)))
            first, last = -np.diff(masses[-3:], axis=0) / math.log(STRIDE)
            weight = masses[-1] - masses[0] + last * (rung - 1) * math.log(STRIDE)
            is_power = ends & (abs(first - last) < 0.01) & (last > 0.01) & (weight > FAINTEST)
            found.append([part[is_power] for part in (rays, *places[-2:], last.round(2), reach > _NARROW)])
            goes_on &= ~ends
        rays, frames = rays[goes_on], frames[goes_on]
        places, masses = [part[goes_on] for part in places], [part[goes_on] for part in masses]
        if not len(rays):
            break
    nothing = rays[:0], points[:0], points[:0], np.empty(0), np.empty(0, bool)
    return Ridges(*map(np.concatenate, zip(nothing, *found, strict=True)))


def _first_guesses(draws: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each ray: directions that whiten its relatives, their slopes on its axis, and a point to start from.

    Relatives are those whose ranks go most closely with its own, or with its distance from the middle.
    """
    ranks = draws.argsort(axis=0).argsort(axis=0) / (len(draws) - 1) - 0.5
    spreads = 2 * abs(ranks) - 0.5
    ties = np.sum(
        [abs(left[:, axes].T @ right) for left in (ranks, spreads) for right in (ranks, spreads)], 0
    )
    rays = np.arange(len(axes))[:, None]
    ties[rays[:, 0], axes] = -1
    relatives = np.argsort(-ties, axis=1)[:, : min(_RELATIVES, draws.shape[1] - 1)]
    centred = draws - (mean := draws.mean(axis=0))
    own, others = centred.T[axes, None], centred.T[relatives]
    gains = others @ own.mT / (own @ own.mT)
    rest = others - gains * own
    sizes = np.sqrt(np.square(rest).mean(axis=2, keepdims=True)) + 1e-9 * abs(others).max(
        axis=2, keepdims=True
    )
    values, vectors = np.linalg.eigh(np.nan_to_num((rest / sizes) @ (rest / sizes).mT / len(draws)))
    frames, slopes = (
        np.zeros((len(axes), draws.shape[1], relatives.shape[1])),
        np.zeros((len(axes), len(mean))),
    )
    frames[rays, relatives] = sizes * vectors * np.sqrt(np.maximum(values, 1e-12))[:, None]
    slopes[rays, relatives] = gains[..., 0]
    points = np.tile(draws[-1], (len(axes), 1))
    points[rays, relatives] = np.median(draws, axis=0)[relatives]
    return frames.mT, slopes, points


def _predictions(places: list[np.ndarray]) -> np.ndarray:
    """Each component may stay, grow as the logarithm, grow as a simple power, or go on as it did."""
    last = places[-1] - places[-2]
    growth = np.clip(np.nan_to_num(last / (places[-2] - places[0])), 0, STRIDE**3)
    factors = 0, 1, STRIDE, STRIDE**0.5, STRIDE**2, growth
    return places[-1][:, None] + np.stack([factor * last for factor in factors], axis=1)


@functools.cache
def _stencil(size: int) -> np.ndarray:
    """The centre, each axis and each sum of two, and their opposites."""
    rows, columns = np.tril_indices(size)
    moves = np.eye(size)[rows] + np.eye(size)[columns] * (rows != columns)[:, None]
    return _PROBE * np.vstack([np.zeros(size), moves, -moves])


def _climb(
    logp: Function, points: np.ndarray, frames: np.ndarray, is_exact: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Newton's method on differences, in frames that it keeps one standard deviation long.

    Returns the peaks, their frames and the logarithm of their mass, which is NaN where there is no peak.
    """
    points, frames, size = points.copy(), frames.copy(), frames.shape[1]
    masses, heights, moves = np.full(len(points), np.nan), np.full(len(points), -np.inf), 0 * points
    rays, (rows, columns), axes = np.arange(len(points)), np.tril_indices(size), np.arange(size)
    for left in reversed(range(_MOST_ROUNDS if is_exact else _MOST_ROUNDS // 3)):
        values = logp(points[rays, None] + _stencil(size) @ frames[rays])
        centre, (up, down) = values[:, 0], np.split(values[:, 1:], 2, axis=1)
        is_lower, is_cut = ~(centre >= heights[rays] - 0.01), ~np.isfinite(values.sum(axis=1))
        bends = np.zeros((len(rays), size, size))
        bends[:, rows, columns] = np.where(is_cut[:, None], 0, 2 * centre[:, None] - up - down) / _PROBE**2
        diagonal = bends[:, axes, axes]
        bends = (bends - diagonal[:, None] - diagonal[..., None]) / 2
        bends[:, axes, axes] = diagonal
        bend, turn = np.linalg.eigh(bends)
        slope = np.einsum("ri,rij->rj", (up - down)[:, rows == columns], turn) / (2 * _PROBE)
        scale = np.clip(abs(bend), 0.05, 1e4) ** -0.5
        step = slope * scale
        if is_exact:
            is_done = ~is_lower & (abs(step).max(axis=1) < 1e-3) & (abs(bend - 1).max(axis=1) < 2e-3)
        else:
            is_near = (abs(step).max(axis=1) < 0.5) & (bend.min(axis=1) > 0.1)
            is_done = ~is_lower & ~is_cut & (is_near | (centre < heights[rays] + 0.05) | (left == 0))
        # One that overshot goes half of the way back, and one that met an edge looks less far.
        back, on = rays[is_lower], ~is_lower & ~is_cut
        moves[back] /= 2
        points[back] -= moves[back]
        frames[rays[is_cut & ~is_lower]] /= 8
        frames[rays[on]] = frame = scale[on, :, None] * turn[on].mT @ frames[rays[on]]
        moves[rays[on]] = np.einsum("ri,rij->rj", np.where(bend > 0.25, step, step.clip(-2, 2))[on], frame)
        points[rays[on]] += moves[rays[on]]
        heights[rays[on]], done = centre[on], rays[is_done]
        volumes = np.linalg.qr(frames[done].mT).R.diagonal(0, 1, 2)
        masses[done] = (centre + np.square(step).sum(axis=1) / 2)[is_done] + np.log(abs(volumes)).sum(axis=1)
        if not len(rays := rays[~is_done & (np.isfinite(centre) | np.isfinite(heights[rays]))]):
            break
    return points, frames, masses
