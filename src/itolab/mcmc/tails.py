"""Tails that fall as a power, which decide whether a mean exists and whether it has an error.

No number of draws can settle that, but the density can be read as far out as one likes.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from itolab.core.errors import filtered
from itolab.mcmc.bounds import Box
from itolab.mcmc.probe import Probe
from itolab.mcmc.ridges import FAINTEST, RUNGS, STRIDE, follow_ridges

_NEAR, _FAR = np.array([1.0, 100.0]), np.array([1e10, 1e20, 1e30])
_STEEPEST, _STRETCHED = 16, 10
_FIRST_AXES, _SLANTS = 32, 6
_FIRST_RIDGES, _FEWEST_DRAWS = 4, 16


@dataclass(frozen=True)
class Tails:
    """Ways out, along which the mass beyond a distance r falls as ``r**-index``. A row for each.

    ``far`` lies ``ratio`` times as far out as ``near``, and ``directions`` is zero for a component that does not count.
    A stretch would bend a way that ``is_narrow``.
    """

    near: np.ndarray
    far: np.ndarray
    ratio: np.ndarray
    directions: np.ndarray
    index: np.ndarray
    is_narrow: np.ndarray

    @staticmethod
    def straight(origins: np.ndarray, directions: np.ndarray, index: np.ndarray) -> "Tails":
        near, far = (origins + r * directions for r in _FAR[:2])
        return Tails(
            near, far, np.full(len(index), _FAR[1] / _FAR[0]), directions, index, np.zeros(len(index), bool)
        )

    def joined(self, other: "Tails") -> "Tails":
        return Tails(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def by_side(self) -> np.ndarray:
        """The least index of each component, downwards and upwards; inf for a light tail."""
        rays = [np.where(side * self.directions > 0, self.index[:, None], math.inf) for side in (-1, 1)]
        return np.min(rays, axis=1, initial=math.inf)

    def stretched(self, box: Box, draws: np.ndarray) -> Box:
        """The box in which a chain crosses these tails in a few moves. Student's t is then log-concave."""
        index, (middle, spread) = self.by_side().min(axis=0), middle_and_spread(draws)
        is_due = (index <= _STRETCHED) & np.isinf(box.lower) & np.isinf(box.upper)
        is_due &= ~self.directions[self.is_narrow].any(axis=0)
        return replace(box, middle=middle, spread=np.where(is_due, spread * np.sqrt(2 * index), 0))

    def spare(self, box: Box, *, is_local: bool) -> np.ndarray:
        """For each ray, the index that is left for f² if its average is to have an error.

        A chain of short moves takes about r² of them to come back from r, unless it moves in the logarithm.
        """
        is_slow = (self.directions != 0) & np.isinf(box.lower) & np.isinf(box.upper) & (box.spread == 0)
        return self.index - 2 * (is_local & is_slow.any(axis=1))

    def limits(self, near: np.ndarray, far: np.ndarray, spare: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From quantities ``near`` and ``far``: a mean of 0, ±inf or NaN, and an error of 0 or inf, to add to each."""
        with np.errstate(all="ignore"):
            power = np.where(np.isinf(far), math.inf, np.log(abs(far / near)) / np.log(self.ratio)[:, None])
            power = np.nan_to_num(np.maximum(power, 0) * (near != 0)) + 1e-3
            mean = np.where(power >= self.index[:, None], np.sign(far) * math.inf, 0).sum(axis=0)
            return mean, np.where((2 * power >= spare[:, None]).any(axis=0), math.inf, 0)


def middle_and_spread(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median of each column, and half the distance between its quartiles."""
    low, middle, high = np.sort(draws, axis=0)[[len(draws) // 4, len(draws) // 2, 3 * len(draws) // 4]]
    return middle, np.where(high > low, (high - low) / 2, 1e-3 * abs(middle) + 1e-3)


def find_tails(probe: Probe, draws: np.ndarray, box: Box) -> Tails:
    draws = draws[:: -(-len(draws) // 256)]
    tails = _straight_tails(probe, draws, box)
    if draws.shape[1] == 1 or len(draws) < _FEWEST_DRAWS:
        return tails
    middle, spread = middle_and_spread(draws)
    farthest = np.argsort(-abs(draws - middle).max(axis=0) / spread)
    for axes in farthest[:_FIRST_RIDGES], farthest[_FIRST_RIDGES:_FIRST_AXES]:
        if not len((more := _ridge_tails(probe, draws, box, axes, tails.by_side())).index):
            break
        tails = tails.joined(more)
    return tails


def _ridge_tails(probe: Probe, draws: np.ndarray, box: Box, axes: np.ndarray, known: np.ndarray) -> Tails:
    """Those of these axes' margins that are heavier than is ``known``."""
    sides, chosen = np.nonzero((np.isinf([box.lower, box.upper]) & (known > 1))[:, axes])
    axes, size = axes[chosen], draws.shape[1]
    (middle, spread), free = middle_and_spread(draws), Box(box.lower, box.upper)
    directions = (axes[:, None] == np.arange(size)) * (2 * sides - 1)[:, None] * spread
    stops = free.freed(middle + RUNGS[:, None, None] * directions)[:, np.arange(len(axes)), axes].T

    def logp(points: np.ndarray) -> np.ndarray:
        x, volume = free.confined(points.reshape(-1, size))
        return (probe(x, np.arange(len(x)), -1, 0.0) + volume).reshape(points.shape[:-1])

    if len(axes):
        with _far_out():
            rays, *ends, index, is_narrow = follow_ridges(logp, free.freed(draws), axes, stops)
            if len(rays):
                near, far = (free.confined(end)[0] for end in ends)
                # A component that is dragged out as r^p has the index over p.
                powers = (np.log((far - middle) / (near - middle)) / math.log(STRIDE)).round(3)
                is_out = (powers > 0.25) & (abs(far - middle) > 100 * spread) & is_narrow[:, None]
                powers = np.where(directions[rays] != 0, 1, powers * is_out)
                indices, signs = (index[:, None] / powers).round(2), np.sign(far - middle)
                bounds = np.minimum(np.where(signs > 0, known[1], known[0]) - 0.02, _STEEPEST)
                rows, moved = np.nonzero((powers > 0) & (indices < bounds))
                ways, ratios = (
                    signs[rows] * (moved[:, None] == np.arange(size)),
                    STRIDE ** powers[rows, moved],
                )
                return Tails(near[rows], far[rows], ratios, ways, indices[rows, moved], is_narrow[rows])
    return Tails.straight(draws[:0], draws[:0], np.empty(0))


@contextlib.contextmanager
def _far_out() -> Iterator[None]:
    """A function that cannot be traced may refuse such places."""
    with np.errstate(all="ignore"), filtered("ignore"), contextlib.suppress(ArithmeticError, ValueError):
        yield


def _straight_tails(probe: Probe, draws: np.ndarray, box: Box) -> Tails:
    """Along each axis, and through some draws, since a joint law falls faster along an axis than its margin does."""
    (middle, spread), size = middle_and_spread(draws), draws.shape[1]
    is_open = np.stack([np.isinf(box.lower), np.isinf(box.upper)])

    def along(axes: np.ndarray) -> tuple[Tails, np.ndarray]:
        sides, chosen = np.nonzero(is_open[:, axes])
        axes, step = axes[chosen], (2 * sides - 1) * spread[axes[chosen]]
        found = _indices(
            lambda rays, r: probe(draws[-1], 0, axes[rays, None], (middle[axes] + r[:, None] * step).T[rays]),
            np.ones(len(axes)),
            size,
        )
        kept = found < _STEEPEST
        is_moved = axes[kept, None] == np.arange(size)
        tails = Tails.straight(
            np.where(is_moved, middle, draws[-1]), is_moved * step[kept, None], found[kept]
        )
        return tails, np.isin(np.arange(size), axes[np.isfinite(found)])

    farthest = np.argsort(-abs(draws - middle).max(axis=0) / spread)
    tails, is_power = along(farthest[:_FIRST_AXES])
    if not is_power.any():
        return tails
    if size > _FIRST_AXES:
        tails, is_power = along(farthest)
    if size == 1:
        return tails
    some = draws[np.linspace(0, len(draws) - 1, _SLANTS, dtype=int)]
    centre = np.where(is_open[0], np.where(is_open[1], middle, box.upper), box.lower)
    directions = np.concatenate([(some - centre) * moved for moved in (is_power, is_open.any(axis=0))])
    origins = np.concatenate([some, some]) - directions

    def slanting(rays: np.ndarray, r: np.ndarray) -> np.ndarray:
        points = origins[rays, None] + r[:, None] * directions[rays, None]
        return probe(points.reshape(-1, size), np.arange(len(rays) * len(r)), -1, 0.0).reshape(len(rays), -1)

    dimensions = np.repeat([is_power.sum(), is_open.any(axis=0).sum()], _SLANTS)
    index = _indices(slanting, dimensions, size)
    kept = index < _STEEPEST
    return tails.joined(Tails.straight(origins[kept], directions[kept], index[kept]))


def _indices(
    logp: Callable[[np.ndarray, np.ndarray], np.ndarray], dimensions: np.ndarray, size: int
) -> np.ndarray:
    """Of rays that move so many components; inf unless the log-density is a straight line in log r."""
    index, rays = np.full(len(dimensions), math.inf), np.arange(len(dimensions))
    with _far_out():
        start, near = logp(rays, _NEAR).T
        (rays,) = np.nonzero(start - near < (size + _STEEPEST) * math.log(_NEAR[1]) - FAINTEST)
        if len(rays):
            mass = logp(rays, _FAR) - start[rays, None] + dimensions[rays, None] * np.log(_FAR)
            first, last = (-np.diff(mass) / np.diff(np.log(_FAR))).T
            weight = mass[:, 0] + last * math.log(_FAR[0])
            is_power = (abs(first - last) < 0.1) & (last > 1e-3) & (weight > FAINTEST)
            index[rays[is_power]] = last[is_power].round(4)
    return index
