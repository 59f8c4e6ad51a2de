"""Exact draws of a stationary Gaussian sequence by circulant embedding (Davies and Harte; Wood and Chan)."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from itolab.core.checks import check_memory
from itolab.engine.normals import fill_normals, normal_buffer
from itolab.engine.threads import available_threads, share_lanes
from itolab.gaussian.fourier import TILE, fast_length, join, plan, transform

LONG = 300_000
"""From this many points on, a transform no longer fits in the cache, and is done in two stages."""

_NEGLIGIBLE = 1e-10
_AT_ONCE = 2**15
_ROWS = 32


def embed(
    autocovariance: Callable[[np.ndarray], np.ndarray], length: int, *, patient: bool = False
) -> Circulant | None:
    """A sampler of ``length`` values, or None if no embedding of a reasonable size is positive semidefinite.

    ``autocovariance`` takes an array of whole lags, which may reach well beyond the length.
    """
    half = 2 * fast_length(max(length // 2, 4))
    if length >= LONG:
        half = _ROWS * TILE * fast_length(-(-(length - 1) // (_ROWS * TILE)))
    largest = max(64 * half, 2**22) if patient else max(4 * half, min(64 * half, 2**14))
    while half <= largest:
        check_memory(80 * half, f"a circulant embedding of {length:,} points", "give fewer times")
        covariances = autocovariance(np.arange(half + 1.0))
        spectrum = np.fft.hfft(covariances)[: half + 1]
        # Dropping the negative eigenvalues changes each covariance by at most this.
        lost = -float(spectrum[spectrum < 0].sum()) / half
        if lost <= _NEGLIGIBLE * covariances[0]:
            error = lost / covariances[0] if lost > 1e-13 * covariances[0] else 0.0
            return Circulant(length, np.sqrt(np.maximum(spectrum, 0) / (2 * half)), error)
        half *= 2
    return None


@dataclass(frozen=True, eq=False)
class Circulant:
    """``amplitudes`` run from frequency 0 to the highest. ``error`` is a share of the variance."""

    length: int
    amplitudes: np.ndarray
    error: float

    def draw(
        self,
        out: np.ndarray,
        key: int,
        first_path: int = 0,
        *,
        stream: int = 0,
        cumulative: bool = False,
        threads: int | None = None,
        report: Callable[[float], None] | None = None,
    ) -> None:
        """Fill the ``(paths, length)`` array, which may be a view, with the values or their running sums.

        A path depends only on its number, the key and the stream.
        """
        threads = min(threads or available_threads(), 1 + out.size // 2**16)
        if self.length >= LONG:
            each = 1 if len(out) >= 2 * threads else threads  # threads for each path
            worker = functools.partial(self._draw_long, out, key, first_path, stream, cumulative, each)
            share_lanes(lambda: worker, range(first_path, first_path + len(out)), 1, threads // each, report)
            return
        size, end = 2 * (len(self.amplitudes) - 1), first_path + len(out)
        batch, (order, *stages) = min(max(1, _AT_ONCE // size), len(out) // 2 + 1), plan(size)
        weights = self._summed if cumulative else self._weights
        line = np.arange(1.0, self.length + 1) * self.amplitudes[0] if cumulative else None

        def work(pairs: range) -> Iterator[float]:
            # The real and imaginary parts of one transform are two independent paths. All the pairs share
            # one lane of noise, so that a batch is filled in one call.
            buffer, spare = normal_buffer(2 * size * batch), np.empty((2 * batch, self.length))
            room = np.empty((2, size + 40))  # apart by no power of two, which would crowd the cache's sets
            for first in range(pairs.start, pairs.stop, batch):
                count = min(batch, pairs.stop - first)
                noise = fill_normals(buffer, key, 0, 2 * size * first, 2 * size * count, stream)
                begin = max(2 * first, first_path)
                rows = out[begin - first_path : min(2 * (first + count), end) - first_path]
                values = rows if len(rows) == 2 * count and rows.flags.c_contiguous else spare[: 2 * count]
                noise = noise.reshape(count, 2, *order.shape)
                transform(noise, weights, *stages, line, room, values.reshape(count, 2, -1))
                if values is not rows:
                    rows[:] = values[begin - 2 * first :][: len(rows)]
                yield first + count - pairs.start

        share_lanes(lambda: work, range(first_path // 2, (end + 1) // 2), batch, threads, report)

    @functools.cached_property
    def _weights(self) -> np.ndarray:
        """The amplitude of each number of the noise."""
        whole = np.concatenate([self.amplitudes, self.amplitudes[-2:0:-1]])
        return whole[plan(len(whole)).order]

    @functools.cached_property
    def _summed(self) -> np.ndarray:
        """Likewise for the running sums, whose frequency 0 is a straight line and is added apart."""
        size = self._weights.size
        gains = np.append(0, 0.5 / np.sin(np.arange(1, size) * (math.pi / size)))
        return self._weights * gains[plan(size).order]

    @functools.cached_property
    def _folded(self) -> np.ndarray:
        """The weights of frequencies ``row + rows*column``, for the half of the rows that a real sequence needs."""
        rows = _ROWS if self.length < 2**22 else 2 * _ROWS
        whole = np.concatenate([self.amplitudes, self.amplitudes[-2:0:-1]]).reshape(-1, rows)
        return np.moveaxis(whole[plan(len(whole)).order, : rows // 2 + 1], 2, 0).copy()

    def _draw_long(
        self,
        out: np.ndarray,
        key: int,
        first_path: int,
        stream: int,
        cumulative: bool,
        threads: int,
        paths: range,
    ) -> Iterator[float]:
        """One path at a time: a transform of each row, and then those joined."""
        folded, size = self._folded, self._folded[0].size
        rows, stages, kept = len(folded), plan(size)[1:], -(-self.length // size)
        first_turns = np.exp(np.arange(size) * (-1j * math.pi / (size * (rows - 1))))
        mix = np.exp(np.outer(np.arange(kept + -kept % 4), np.arange(rows)) * (1j * math.pi / (rows - 1)))
        mix[:, 1:-1] *= math.sqrt(2)
        middle, result = np.empty((rows, 2, size)), np.empty((len(mix), size))

        def along(numbers: range) -> Iterator[float]:
            buffer, room = normal_buffer(2 * size), np.empty((2, size + 40))
            for row in numbers:
                noise = fill_normals(buffer, key, path, 2 * size * row, 2 * size, stream)
                transform(noise.reshape(1, 2, 4, -1), folded[row], *stages, None, room, middle[row : row + 1])
                yield 0

        def down(tiles: range) -> Iterator[float]:
            join(middle, first_turns.view(float), mix.view(float), tiles.start, tiles.stop, result)
            yield 0

        for path in paths:
            share_lanes(lambda: along, range(rows), 1, threads, None)
            share_lanes(lambda: down, range(size // TILE), 16, threads, None)
            if cumulative:
                np.cumsum(result.ravel()[: self.length], out=out[path - first_path])
            else:
                out[path - first_path] = result.ravel()[: self.length]
            yield path + 1 - paths.start
