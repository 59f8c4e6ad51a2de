"""Running statistics of sampled values, in constant memory. Merging in a fixed order gives fixed bits."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from itolab.core.tails import is_heavy_tailed
from itolab.engine.residence import fetched
from itolab.montecarlo.source import TILE

_GROUPS = 128
_WIDEST_COVARIANCE = 256


def _products(a: np.ndarray) -> np.ndarray:
    """Of ``(..., size, n)``: the sums of products, or for a very long vector one column of squares."""
    if 1 < a.shape[-2] <= _WIDEST_COVARIANCE:
        return a @ a.swapaxes(-1, -2)
    return np.einsum("...n,...n->...", a, a)[..., None]


def _variances(products: np.ndarray) -> np.ndarray:
    return products[..., 0] if products.shape[-1] == 1 else np.diagonal(products, 0, -2, -1)


def _extremes(values: np.ndarray, which: str) -> np.ndarray:
    """In two stages, since NumPy is slow along short rows."""
    *shape, count = values.shape
    for width in 16 * _GROUPS, _GROUPS:
        if count > width and not count % width:
            values, count = getattr(values.reshape(*shape, -1, width), which)(axis=-2), width
    return values


class Reading(NamedTuple):
    """A mean of so many values, and its variance."""

    count: int  # type: ignore[assignment]
    mean: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True)
class Tally:
    """Of values ``(parts, times, size, paths)``.

    Attributes
    ----------
    squares : sums of products of the deviations from the mean.
    replicates : the sum of those deviations in each replicate, if the paths are not independent.
    highest, lowest : the extremes in each of many groups of paths, which show the tails.
    weights : the sums of the importance weights and of their squares.
    first : the payoffs of a run's first block, which show how the estimate began.
    """

    count: int
    mean: np.ndarray
    squares: np.ndarray
    replicates: np.ndarray | None
    highest: np.ndarray
    lowest: np.ndarray
    varied: np.ndarray
    weights: np.ndarray | None
    first: np.ndarray | None = None

    @staticmethod
    def of(values: np.ndarray, weights: np.ndarray | None, varied: np.ndarray, *, replicated: bool) -> Tally:
        """Arrays on a card are reduced there."""
        *shape, count = values.shape
        padded = values
        if missing := -count % _GROUPS:
            padded = np.concatenate([values, values[..., np.arange(missing) % count]], axis=-1)
        highest, lowest = _extremes(padded, "max"), _extremes(padded, "min")
        is_constant = highest.max(axis=-1) == lowest.min(axis=-1)
        mean = np.where(is_constant, values[..., 0], values.sum(axis=-1) / count)
        deviations = values - mean[..., None]
        replicates = np.einsum("...kr->...r", deviations.reshape(*shape, -1, TILE)) if replicated else None
        sums = None if weights is None else np.stack([weights.sum(), np.einsum("n,n", weights, weights)])
        found = mean, _products(deviations), replicates, highest, lowest, varied | ~is_constant, sums
        return Tally(count, *map(fetched, found))

    def __add__(self, other: Tally) -> Tally:
        count, gap = self.count + other.count, other.mean - self.mean
        return Tally(
            count,
            self.mean + gap * (other.count / count),
            self.squares + other.squares + _products(gap[..., None]) * (self.count * other.count / count),
            None if self.replicates is None else self.replicates + other.replicates,
            np.maximum(self.highest, other.highest),
            np.minimum(self.lowest, other.lowest),
            self.varied | other.varied | (gap != 0),
            None if self.weights is None else self.weights + other.weights,
            self.first,
        )

    @property
    def path_variance(self) -> np.ndarray:
        return _variances(self.squares) / max(self.count - 1, 1)

    @property
    def freedom(self) -> int:
        return max(self.count - 1, 1) if self.replicates is None else TILE - 1

    @cached_property
    def span(self) -> np.ndarray:
        return self.highest.max(axis=-1) - self.lowest.min(axis=-1)

    def covariance(self) -> np.ndarray:
        """Of the mean."""
        if self.replicates is None:
            return self.squares / (self.count * self.freedom)
        return _products(self.replicates) * (TILE / self.freedom / self.count**2)

    @cached_property
    def reading(self) -> Reading:
        return Reading(self.count, self.mean, _variances(self.covariance()).copy())

    def beginning(self, index: tuple[int, ...]) -> list[tuple[int, float, float]]:
        """The count, the mean and its variance for one value, at each power of two within the first block."""
        if self.first is None or self.first.shape[-1] <= _GROUPS:
            return []
        counts = _GROUPS << np.arange(((self.first.shape[-1] - 1) // _GROUPS).bit_length())
        centre = self.mean[0][index]
        tiles, starts = (
            (self.first[index][: counts[-1]] - centre).reshape(-1, TILE),
            np.append(0, counts[:-1] // TILE),
        )
        sums = np.add.reduceat(tiles, starts).cumsum(axis=0)
        means = sums.sum(axis=1) / counts
        if self.replicates is None:
            spread = (
                np.add.reduceat(np.einsum("kr,kr->k", tiles, tiles), starts).cumsum() / counts - means**2
            ) / (counts - 1)
        else:
            spread = sums.var(axis=1, ddof=1) * TILE / counts**2
        return list(
            zip(counts.tolist(), (centre + means).tolist(), np.maximum(spread, 0).tolist(), strict=True)
        )

    @cached_property
    def has_heavy_tails(self) -> np.ndarray:
        """Whether a few paths hold the variance, or the tail falls as slowly as an infinite variance's."""
        mean, squares = self.mean[..., None], _variances(self.squares)
        with np.errstate(all="ignore"):
            largest = np.sort(np.maximum(self.highest - mean, mean - self.lowest), axis=-1)
        is_rounding = largest[..., -1] <= 1e-9 * np.abs(self.mean)
        return (self.count >= 4 * _GROUPS) & ~is_rounding & is_heavy_tailed(largest, squares)
