"""The noises of the rough Bergomi model, by the hybrid scheme (Bennedsen, Lunde and Pakkanen 2017)."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import fft

from itolab.core.checks import check_memory
from itolab.engine.normals import fill_normals, normal_buffer
from itolab.engine.staged import Variable, rounds, routine
from itolab.fractional.noise import Fill
from itolab.gaussian.fourier import fast_length
from itolab.gaussian.spacing import even_gap

_AT_ONCE = 2**14


@dataclass(frozen=True)
class Volterra:
    """The price's own Brownian motion, the variance's ``B``, and ``Y``.

    Each increment of ``B`` is weighed by the kernel's mean over its step. One more normal makes up the rest of
    Y's variance, nearly all of it from the last step, so that variance and the covariance with ``B`` are exact.
    """

    hurst: float

    def weights(self, ends: np.ndarray, t: np.ndarray) -> np.ndarray:
        """Of the standard normal of each step between the times ``t``, in Y at each of the ``ends``."""
        power = self.hurst + 0.5
        areas = -np.diff(np.maximum(ends[:, None] - t, 0) ** power)
        return areas * (math.sqrt(2 * self.hurst) / power / np.sqrt(np.diff(t)))

    def on(self, t: np.ndarray) -> Fill:
        if even_gap(t):
            weights = self.weights(t[-1:], t)[0, ::-1]
            explained = np.cumsum(weights**2)
            weights = fft.rfft(weights, 2 * fast_length(len(weights)))
        else:
            check_memory(
                24 * len(t) ** 2, f"the kernel on {len(t):,} uneven steps", "give even times, or a larger dt"
            )
            weights = self.weights(t[1:], t)
            explained = (weights**2).sum(axis=1)
        rest = np.sqrt(np.maximum(t[1:] ** (2 * self.hurst) - explained, 0))
        return functools.partial(_fill, weights, np.column_stack([np.sqrt(np.diff(t)), rest]))


def _fill(
    weights: np.ndarray, scales: np.ndarray, out: np.ndarray, key: int, first_path: int, threads: int | None
) -> None:
    """``weights`` is a matrix, or for even steps the spectrum of its first column."""
    steps, is_matrix = len(scales), weights.ndim == 2
    stride, batch = 3 * steps + steps % 2, min(len(out), len(out) if is_matrix else max(4, _AT_ONCE // steps))
    buffer = normal_buffer(batch * stride)
    padded = np.zeros((batch, steps if is_matrix else 2 * len(weights) - 2))
    for first in range(0, len(out), batch):
        # All paths share one lane of noise, so that a batch is filled in one call.
        part = out[first : first + batch]
        normals = fill_normals(buffer, key, 0, (first_path + first) * stride, len(part) * stride)
        normals, shared = normals.reshape(len(part), stride), padded[: len(part)]
        shared[:, :steps] = normals[:, :steps]
        if is_matrix:
            y = shared @ weights.T
        else:
            spectrum = fft.rfft(shared)
            spectrum *= weights
            y = fft.irfft(spectrum)
        _increments(normals, y, scales, part)


@routine
def _increments(normals: Any, explained: Any, scales: Any, out: Any) -> None:
    """A row of ``normals`` has those of B, then the price's own, then those of the rest of Y."""
    steps = out.shape[1]
    for path in rounds(out.shape[0]):
        before = Variable(0.0)
        for k in rounds(steps):
            y = explained[path, k] + normals[path, 2 * steps + k] * scales[k, 1]
            out[path, k, 0] = normals[path, steps + k] * scales[k, 0]
            out[path, k, 1] = normals[path, k] * scales[k, 0]
            out[path, k, 2] = y - before
            before.set(y)
