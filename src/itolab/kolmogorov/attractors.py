"""Where a drift in one or two dimensions comes to rest or circles, found by following it from far and near."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Drift = Callable[[Sequence[Any]], Sequence[Any]]
"""From an array of each coordinate, the velocity of each."""

_SEEDS, _STEPS, _NEWTON_STEPS = 192, 360, 24
_FARTHEST, _RAMP = 1e13, 2e-3


class Attractor(NamedTuple):
    """A point on it, and the ends of the box that holds it on each axis."""

    point: np.ndarray
    box: np.ndarray


def _ramped(drift: Drift, units: np.ndarray) -> Drift:
    """Linear between the points of a fine lattice, so that a step in the drift can be a place of rest."""

    def interpolated(z: Sequence[Any]) -> list[Any]:
        sides = []
        for part, unit in zip(z, units, strict=True):
            cell = np.floor(np.arcsinh(part / unit) / _RAMP + 0.37) - 0.37
            low, high = unit * np.sinh(cell * _RAMP), unit * np.sinh((cell + 1) * _RAMP)
            share = (part - low) / (high - low)
            sides.append([(low, 1 - share), (high, share)])
        corners = [zip(*corner, strict=True) for corner in itertools.product(*sides)]
        terms = [[math.prod(weights) * v for v in drift(point)] for point, weights in corners]
        return [sum(each) for each in zip(*terms, strict=True)]

    return interpolated


class _Field:
    """Points are ``(2, lanes)``. A line is given a second coordinate that decays."""

    def __init__(self, drift: Drift, limits: np.ndarray, is_ring: np.ndarray, units: np.ndarray) -> None:
        self.drift, self.size, self.units = drift, len(limits), np.resize(units, (2, 1))
        self.lower, self.upper = np.vstack([limits, [-1, 1]])[:2].T[..., None]
        self.is_ring = np.append(is_ring, False)[:2, None]

    def kept(self, z: np.ndarray) -> np.ndarray:
        if self.is_ring.any():
            z = np.where(self.is_ring, self.lower + (z - self.lower) % (self.upper - self.lower), z)
        return np.minimum(np.maximum(z, self.lower), self.upper)

    def scales(self, z: np.ndarray) -> np.ndarray:
        return np.abs(z) + 1e-3 * self.units

    def velocity(self, z: np.ndarray) -> np.ndarray:
        result = -z
        for k, part in enumerate(self.drift(list(z[: self.size]))):
            result[k] = part
        return result

    def linear(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The velocity and its Jacobian. A coordinate that is pressed against an end stays there."""
        nudges = np.where(z + 1e-6 * self.scales(z) < self.upper, 1e-7, -1e-7) * self.scales(z)
        moved = z[:, None] + np.eye(2, 3)[..., None] * nudges[:, None]
        values = self.velocity(moved.reshape(2, -1)).reshape(moved.shape)
        v, jacobian = values[:, 2], (values[:, :2] - values[:, 2:]) / nudges
        is_held = (((z <= self.lower) & (v < 0)) | ((z >= self.upper) & (v > 0))) & ~self.is_ring
        if is_held.any():
            v, jacobian = v * ~is_held, np.where(is_held[:, None], -np.eye(2)[..., None], jacobian)
        return v, jacobian


def _solved(jacobian: np.ndarray, rate: Any, v: np.ndarray) -> np.ndarray:
    """``(rate - jacobian)⁻¹ v``."""
    (a, b), (c, d) = jacobian
    a, d = rate - a, rate - d
    return np.array([d * v[0] + b * v[1], c * v[0] + a * v[1]]) / (a * d - b * c)


def _growth(jacobian: np.ndarray) -> np.ndarray:
    """The greater real part of the eigenvalues."""
    (a, b), (c, d) = jacobian
    return 0.5 * (a + d) + np.sqrt(np.maximum(0.25 * (a - d) ** 2 + b * c, 0))


def _followed(field: _Field, z: np.ndarray) -> np.ndarray:
    """Rosenbrock's steps of second order, each lane with its own: ``(steps, 2, lanes)``."""
    gamma, (v, jacobian) = 1 - 0.5**0.5, field.linear(z)
    h = 0.1 / (np.abs(v / field.scales(z)).max(axis=0) + np.abs(jacobian).max(axis=(0, 1)) + 1e-30)
    trail = [z]
    for count in range(_STEPS):
        h = np.minimum(h, 1 / np.maximum(_growth(jacobian), 1e-100))
        first = _solved(jacobian, 1 / (gamma * h), v) / gamma
        bend = (field.velocity(field.kept(z + first)) * (first != 0) - 2 * first / h) / gamma
        second = _solved(jacobian, 1 / (gamma * h), bend)
        step = 1.5 * first + 0.5 * second
        reach = np.abs(z - trail[max(count - 12, 0)]) + np.abs(step)
        error = (np.abs(step - first) / (0.02 * reach + 1e-4 * field.scales(z))).max(axis=0)
        is_good = error < 2
        z = np.where(is_good, field.kept(z + step), z)
        h = h * np.minimum(np.fmax(0.9 / np.sqrt(error), 0.1), 4)
        trail.append(z)
        v, jacobian = field.linear(z)
        if count % 16 == 15:
            is_resting = ~(np.abs(z - trail[-12]) > 1e-5 * field.scales(z)).any(axis=0)
            if (is_resting | (np.abs(z) > _FARTHEST * field.units).any(axis=0)).all():
                break
    return np.array(trail)


def _rests(field: _Field, z: np.ndarray) -> np.ndarray:
    """The stable points that Newton's steps reach."""
    for _ in range(_NEWTON_STEPS):
        v, jacobian = field.linear(z)
        step = _solved(jacobian, 1e-12 * np.abs(jacobian).max(axis=(0, 1)), v)
        z = field.kept(z + step)
    is_still = (np.abs(step) < 1e-4 * field.scales(z)).all(axis=0)
    return z[:, is_still & (_growth(jacobian) < 0) & (np.abs(z) < _FARTHEST * field.units).all(axis=0)]


def _cycles(trail: np.ndarray, units: np.ndarray) -> list[Attractor]:
    """Orbits that repeat, and that drew their lane in from well outside."""
    if len(trail) <= _STEPS:
        return []
    early, late = (np.stack([part.min(0), part.max(0)]) for part in np.array_split(trail, 3)[1:])
    widths, turns = late[1] - late[0], np.diff(np.sign(trail[-_STEPS // 3 :] - late.mean(axis=0)), axis=0)
    is_steady = (np.abs(late - early) < 0.01 * widths).all(axis=(0, 1)) & ((turns != 0).sum(0) > 1).all(0)
    is_drawn = (np.abs(trail[0] - late.mean(axis=0)) > widths).any(axis=0)
    is_wide = (widths > 1e-2 * np.abs(late).max(axis=0)).all(axis=0) & (widths > 1e-4 * units).all(axis=0)
    return [
        Attractor(trail[-1, :, k], late[..., k].T) for k in np.flatnonzero(is_steady & is_drawn & is_wide)
    ]


class Survey(NamedTuple):
    """``runaways`` are points from which the drift was still carrying a lane outwards, very far away."""

    attractors: list[Attractor]
    runaways: np.ndarray


def survey(
    drift: Drift,
    limits: np.ndarray,
    is_ring: np.ndarray,
    start: np.ndarray,
    is_log: np.ndarray,
    *,
    has_steps: bool,
) -> Survey:
    """The attractors come in the order of their distance from ``start``."""
    size, generator = len(limits), np.random.default_rng(0)
    units = np.where(is_log, 1, np.minimum(np.abs(start) + (start == 0), np.ptp(limits, axis=1)))
    field = _Field(_ramped(drift, units) if has_steps else drift, limits, is_ring, units)
    # Lanes lie at every distance from the start and from zero, or anywhere between two ends.
    distances = 10 ** (generator.uniform(-2, 4, _SEEDS) * generator.choice([0.4, 1], _SEEDS))
    offsets = generator.normal(size=(size, _SEEDS)) * np.where(is_log[:, None], 3, units[:, None] * distances)
    z = np.zeros((2, _SEEDS))
    with np.errstate(all="ignore"):
        z[:size] = start[:, None] * (generator.random(_SEEDS) < 0.5) + offsets
        is_beyond = (z < field.lower) | (z > field.upper)
        mirrored = np.where(z < field.lower, 2 * field.lower - z, 2 * field.upper - z)
        spread = field.lower + (field.upper - field.lower) * generator.random(z.shape)
        z = np.where(is_beyond, np.where(np.isfinite(spread), spread, mirrored), z)
        trail = _followed(field, z)
        rests = _rests(field, np.hstack([trail[-1], z]))
        found = [*(Attractor(p, np.column_stack([p, p])) for p in rests.T), *_cycles(trail, field.units)]
    distinct: list[Attractor] = []
    boxes = np.array([each.box for each in found]).reshape(-1, 2, 2)
    left = np.ones(len(found), bool)
    while left.any():
        point, box = found[int(left.argmax())]
        slack = 0.05 * np.ptp(box, axis=1, keepdims=True) + 1e-3 * (np.abs(box) + field.units)
        left &= (np.abs(boxes - box) > slack).any(axis=(1, 2))
        distinct.append(Attractor(point[:size], box[:size]))
    distinct.sort(key=lambda each: float(np.abs((each.point - start) / units).sum()))
    is_far = (np.abs(trail[-1]) > _FARTHEST * field.units).any(axis=0) & np.isfinite(trail[-1]).all(axis=0)
    is_far &= (np.abs(trail[-1][:size][is_log]) < 20).all(axis=0)  # or a long step threw it there
    return Survey(distinct, trail[-1][:size, is_far])
