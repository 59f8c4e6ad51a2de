"""Statistics over the first axis of a (paths, times[, components]) array, a tile at a time, in float64."""

from collections.abc import Iterator
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from .stored import StoredArray

_TILE = 1 << 16  # numbers summed at once: they stay in cache
_SORTED_AT_ONCE = 1 << 21


def _deviations(x: np.ndarray, centre: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Fresh float64 tiles of `x - centre`, each with the times it covers."""
    if isinstance(x, StoredArray):
        for first, piece in x.pieces():
            for when, tile in _deviations(piece, centre[first : first + piece.shape[1]]):
                yield slice(first + when.start, first + when.start + tile.shape[1]), tile
        return
    paths, times = x.shape[:2]
    components = prod(x.shape[2:])
    span = min(times, max(_TILE // (paths * components), 256 // components, 1))
    rows = max(_TILE // (span * components), 1)
    # NumPy is slow when its innermost loop is short, so narrow tiles are laid out along the paths.
    narrow = span * components < 16
    for first in range(0, times, span):
        when = slice(first, first + span)
        for row in range(0, paths, rows):
            tile = x[row : row + rows, when].astype(np.float64, order="F" if narrow else "K")
            tile -= centre[when]
            yield when, tile


def mean(x: np.ndarray, reach: np.ndarray | None = None) -> np.ndarray:
    """The mean. It is measured from the first path, so it is exact where all paths agree.

    If `reach` is given, it is raised in the same pass to the largest distance from that path.
    """
    centre = np.where(np.isfinite(x[0]), x[0], 0).astype(np.float64, copy=False)
    total = np.zeros(centre.shape)
    with np.errstate(invalid="ignore", over="ignore"):  # paths run with check=False may hold infinities
        for when, tile in _deviations(x, centre):
            total[when] += tile.sum(axis=0)
            if reach is not None:
                np.fmax(reach[when], np.abs(tile, out=tile).max(axis=0), out=reach[when])
    total /= len(x)
    total += centre
    return total


def standard_deviation(x: np.ndarray) -> np.ndarray:
    """The sample standard deviation of two or more paths."""
    reach = np.zeros(x.shape[1:])
    centre = mean(x, reach)
    # Squares are taken in units of the spread, or they would overflow beyond 1e154.
    inverse_unit = np.ldexp(1.0, -np.frexp(reach)[1].clip(-1000, 1000), out=reach)
    total = np.zeros(centre.shape)
    with np.errstate(invalid="ignore", over="ignore"):
        for when, tile in _deviations(x, centre):
            tile *= inverse_unit[when]
            total[when] += np.square(tile, out=tile).sum(axis=0)
        total /= len(x) - 1
        return np.divide(np.sqrt(total, out=total), inverse_unit, out=total)


def quantile(x: np.ndarray, q: ArrayLike) -> np.ndarray:
    """Quantiles by NumPy's default (linear) rule, with the axes of `q` first."""
    levels = np.asarray(q, dtype=np.float64)
    if not np.all((levels >= 0) & (levels <= 1)):
        raise ValueError(f"q must lie between 0 and 1, got {q!r}. The 95th percentile is q=0.95.")
    if isinstance(x, StoredArray):
        return np.concatenate([quantile(slab, levels) for slab in x.slabs()], axis=levels.ndim)
    rank = levels.ravel() * (len(x) - 1)
    below, above = np.floor(rank).astype(np.intp), np.ceil(rank).astype(np.intp)
    values = x if x.ndim == 3 else x[:, :, None]
    paths, times, components = values.shape
    width = min(components, max(_SORTED_AT_ONCE // paths, 1))
    span = max(_SORTED_AT_ONCE // (max(paths, levels.size) * width), 1)
    result = np.empty((levels.size, times, components))
    for first, component in np.ndindex(-(-times // span), -(-components // width)):
        part = np.s_[:, first * span : (first + 1) * span, component * width : (component + 1) * width]
        # A vectorised sort is quicker than np.quantile's selection of several ranks.
        ordered = np.moveaxis(values[part], 0, -1).copy()
        ordered.sort()
        low, high = ordered[..., below].astype(np.float64), ordered[..., above].astype(np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            between = np.where((low == high) | np.isinf(low), low, low + (rank - below) * (high - low))
        between[np.isnan(ordered[..., -1])] = np.nan  # NaN sorts last, and no path may be dropped
        result[part] = np.moveaxis(between, -1, 0)
        del ordered
    return result.reshape(levels.shape + x.shape[1:])
