"""What lies beyond the reach of a mesh, a quadrature or a sample, and so whether a moment exists."""

import math
from typing import NamedTuple

import numpy as np

from itolab.core.errors import AccuracyWarning, warn

CUT_CHANCE = 1e-10
"""Random starts and jumps are cut off at a chance of 1e-12, so tails thinner than this may be missing."""

_SLACK = 0.03  # of an exponent
_CLEARANCE = 30.0  # an open end thins the density within about this factor of its distance
_DRAWS_PER_EXTREME = 400


class Remainder(NamedTuple):
    """What a tail adds to the first two moments of the distance along it, and how far off that may be."""

    added: np.ndarray
    doubt: np.ndarray


def remainder(distances: np.ndarray, masses: np.ndarray, heights: np.ndarray, floor: float) -> Remainder:
    """From the nodes on one side of the median, outwards. A chance below ``floor`` is not to be trusted."""
    nothing, beyond = Remainder(np.zeros(2), np.zeros(2)), masses[::-1].cumsum()[::-1]
    if len(distances) < 8 or beyond[0] <= max(floor, 0):
        return nothing
    u, logs = np.log(distances), np.log(np.maximum(heights * distances, 1e-300))
    end, bulk = u[beyond > floor][-1], u[beyond > 0.04 * beyond[0]][-1]
    cut = end - math.log(_CLEARANCE)
    if cut < bulk - 1:
        return nothing
    stride = max((cut - bulk) / 4, 0.3)
    places = np.array([cut - 2 * stride, cut - stride, cut, end - math.log(5), end - math.log(2)])
    levels = np.interp(places, u, logs)
    # The chance of a greater distance falls as its power -inner, then -power, and at last -outer.
    inner, power, _, outer = -np.diff(levels) / np.diff(places)
    if power <= 0 or outer > min(power + 1.3, 6) or levels[-1] < -600:
        return nothing
    orders = np.array([1, 2])
    with np.errstate(all="ignore"):
        tail = np.exp(levels[2] - power * (end - cut) + orders * end) / (power - orders)
        held = masses[u > end] @ distances[u > end, None] ** orders
    tail = np.where(power > orders + _SLACK, tail, math.inf)
    if power - inner > 0.1 * power + _SLACK:  # it steepens, as a lognormal tail does, so this is a bound
        return Remainder(np.zeros(2), tail)
    shifted = (abs(power - inner) + _SLACK) / np.maximum(power - orders, _SLACK)
    return Remainder(tail - held, np.where(np.isinf(tail), 0, tail * shifted))


def vetted(value: float, doubt: float, scale: float, name: str) -> float:
    """NaN if tails out of reach may govern a moment."""
    if not (math.isfinite(value) and doubt > 1e-3 * scale):
        return value
    if doubt < 0.2 * scale:
        warn(f"far tails leave the {name} in doubt by about {doubt:.1e}", AccuracyWarning)
        return value
    warn(
        f"tails out of reach govern the {name}, which may be infinite, so it is given as NaN", AccuracyWarning
    )
    return math.nan


def carried_remainder(offsets: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What tails add to a mean vector and a matrix of second moments, if each goes on as a power.

    ``offsets[tail, k]`` is the vector at the k-th of two ``chances``, at the second of which the tail was heaped.
    """
    with np.errstate(all="ignore"):
        growth = np.log(offsets[:, 1] / offsets[:, 0]) / math.log(chances[0] / chances[1])
        growth, last = np.nan_to_num(growth, posinf=0).clip(0), offsets[:, 1]

        def total(sizes: np.ndarray, growths: np.ndarray) -> np.ndarray:
            return np.where(
                growths < 1 - _SLACK / 3, chances[1] * sizes * growths / (1 - growths), sizes * math.inf
            ).sum(0)

        return total(last, growth), total(
            last[:, None] * last[..., None], growth[:, None] + growth[..., None]
        )


def sampled_powers(draws: np.ndarray) -> np.ndarray:
    """For each column, the order from which its moments may not exist, by Hill's estimate less a margin."""
    count = max(len(draws) // _DRAWS_PER_EXTREME, 24)
    if len(draws) < 20 * count:
        return np.full(draws.shape[1], math.inf)
    columns = np.ascontiguousarray(draws.T)
    distances = np.abs(columns - np.median(columns[:, :4096], axis=1, keepdims=True))
    largest = np.partition(distances, -count - 1)[:, -count - 1 :]
    with np.errstate(all="ignore"):
        powers = 0.84 / np.log(largest[:, 1:] / largest[:, :1]).mean(axis=1)
    return np.where(largest[:, 0] > 0, powers, math.inf)


def without_cross_terms(covariance: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """With these variances, and NaN for each covariance of a component whose variance is not finite."""
    is_known = np.isfinite(variances)
    result = np.where(is_known[:, None] & is_known, covariance, math.nan)
    np.fill_diagonal(result, variances)
    return result
