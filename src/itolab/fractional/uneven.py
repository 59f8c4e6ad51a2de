"""Cholesky's method for fractional noise on any steps, in linear time.

Increments covary by the double integral of ``H (2H - 1) x^(2H - 2)``, and a power is a mixture of exponentials.
The trapezium rule in the logarithm of their rates gives it to about 1e-10 with some 40 of them, and each
exponential's memory of the past is one number. The rates do not depend on ``H``; only their weights do.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from itolab.core.checks import check_memory
from itolab.engine.staged import across, downwards, maximum, minimum, rounds, routine, scratch, summed
from itolab.gaussian.functions import central_difference
from itolab.gaussian.layout import fill

ERROR = 1e-10
"""Of each covariance, as a share of the variances."""

_AT_ONCE = 512
_SPACING, _FASTEST = 0.38, 26
_SLOW = 0.5 + 0.5 * np.cos((np.arange(9) + 0.5) * (math.pi / 9))
"""Over the whole span, any rate below 1 is a combination of these."""

_SLOWER = np.exp(-_SPACING * np.arange(1, 76))
_SHARES = np.stack(
    [
        np.prod((np.append(_SLOWER, 0)[:, None] - _SLOW[x != _SLOW]) / (x - _SLOW[x != _SLOW]), 1)
        for x in _SLOW
    ]
)
_TILE = 4


class Steps:
    """Intervals of these lengths, each after a pause.

    ``table[kinds[step]]`` holds how the step reads the memories, how they fade, and what it adds to them. The first
    memory lasts for one step, and the second until any time passes.
    """

    def __init__(self, lengths: np.ndarray, pauses: np.ndarray | None = None) -> None:
        self.lengths = lengths
        distinct, self.kinds = np.unique(
            lengths if pauses is None else lengths + 1j * pauses, return_inverse=True
        )
        self.span = float(lengths.sum() + (0 if pauses is None else pauses.sum())) or 1.0
        gaps, rests = distinct.real / self.span, distinct.imag / self.span
        shortest = min(part[part > 0].min(initial=1) for part in (gaps, rests))
        fixed = 2 + len(_SLOW)
        size = _TILE * math.ceil((fixed + math.log(_FASTEST / shortest) / _SPACING) / _TILE)
        check_memory(
            8 * size * (3 * len(distinct) + len(lengths)),
            f"fractional noise on {len(lengths):,} steps",
            "give fewer times",
        )
        self.fast = np.exp(_SPACING * np.arange(size - fixed))
        self.table, rates = np.empty((len(distinct), 3, size)), np.append(_SLOW, self.fast)
        for first in range(0, len(distinct), _AT_ONCE):
            own = slice(first, first + _AT_ONCE)
            (reads, fades, adds), exponents = self.table[own].swapaxes(0, 1), np.outer(gaps[own], -rates)
            adds[:, 0], adds[:, 1], adds[:, 2:] = 1, gaps[own] > 0, np.expm1(exponents) / -rates
            fades[:, 0], fades[:, 1], fades[:, 2:] = 0, gaps[own] == 0, _faded(exponents)
            reads[:] = adds
            if pauses is not None:
                left = np.column_stack([rests[own] == 0, _faded(np.outer(rests[own], -rates))])
                reads[:, 1:] *= left
                fades[:, 1:] *= left

    def weights(self, hurst: float) -> np.ndarray:
        """Of the memories, but for the first."""
        power = 2 * hurst
        return self._shape(power) * (
            _SPACING * hurst * (power - 1) / math.gamma(3 - power) * self.span**power
        )

    def slopes(self, hurst: float) -> np.ndarray:
        """The derivative of the weights, by a complex step through all but the gamma function."""
        moved = hurst + 1e-30j
        gamma = math.gamma(3 - 2 * hurst) - 2e-30j * central_difference(math.gamma, 3 - 2 * hurst, 5e-4)
        weights = self._shape(2 * moved) * (
            _SPACING * moved * (2 * moved - 1) / gamma * self.span ** (2 * moved)
        )
        return weights.imag * 1e30

    def _shape(self, power: Any) -> np.ndarray:
        def beyond(rate: float, exponent: Any, sign: int) -> Any:  # this power's sum over the further rates
            return rate**exponent / np.expm1(sign * exponent * _SPACING)

        slow = _SHARES @ np.append(_SLOWER ** (2 - power), beyond(_SLOWER[-1], 2 - power, 1))
        return (2 - power) * np.concatenate(
            [[0, beyond(self.fast[-1], -power, -1)], slow, self.fast ** (2 - power)]
        )


def _faded(exponents: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(exponents, -100))  # which stays clear of subnormal numbers


class Recurrence:
    """The factor of the increments' covariance, with ``extra`` variances, and ``overlaps`` between neighbours.

    ``variances`` are those given the past.
    """

    def __init__(
        self, steps: Steps, hurst: float, variance: float = 1.0, extra: Any = 0.0, overlaps: Any = 0.0
    ) -> None:
        self.steps, self.own = steps, variance * steps.lengths ** (2 * hurst)
        self.variances = self.own + extra
        self._gains, overlaps = (
            np.empty((len(self.own), steps.table.shape[2])),
            np.zeros_like(self.own) + overlaps,
        )
        self._parts = steps.table, steps.kinds, self._gains
        _factorise(*self._parts, steps.weights(hurst) * variance, overlaps, self.variances)

    @functools.cached_property
    def _deviations(self) -> np.ndarray:
        return np.sqrt(self.variances)[:, None]

    def correlated(self, normals: np.ndarray) -> np.ndarray:
        """The increments, from a row of standard normals for each path."""
        values = np.multiply(normals.T, self._deviations, order="C")
        _apply(*self._parts, values, False)
        return values.T

    def whitened(self, increments: np.ndarray) -> np.ndarray:
        """The reverse, but with a column for each row."""
        values = np.array(increments.T, order="C")
        _apply(*self._parts, values, True)
        values /= self._deviations
        return values

    def solved(self, standardised: np.ndarray) -> np.ndarray:
        """The covariance's inverse times the increments that were whitened to these."""
        weights = standardised / self._deviations[:, 0]
        _pull(*self._parts, self.variances, weights, None, None)
        return weights

    def derivatives(self, standardised: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of their log-likelihood: in the memories' weights, in each variance, and in each overlap."""
        by_weights, by_steps = np.zeros(self._gains.shape[1]), np.empty((2, len(standardised)))
        _pull(*self._parts, self.variances, standardised / self._deviations[:, 0], by_weights, by_steps)
        return by_weights, by_steps[0], by_steps[1]


def _dot(a: Any, b: Any, size: Any) -> Any:
    """In four running sums, which need not wait for each other."""
    sums = scratch(_TILE)
    _clear(sums, _TILE)
    for tile in rounds(size >> 2):
        for k in range(_TILE):
            sums[k] += a[tile * _TILE + k] * b[tile * _TILE + k]
    return summed(_TILE, sums.__getitem__)


def _update(matrix: Any, fades: Any, pairs: list[tuple[Any, Any]], vector: Any, product: Any) -> None:
    """Fade a symmetric matrix on both sides, add the outer product of each pair, and multiply it by a vector."""
    size = matrix.shape[0]
    _clear(product, size)
    for tile in rounds(size >> 2):
        rows = [tile * _TILE + k for k in range(_TILE)]
        scalars = [(fades[j], [left[j] for left, _ in pairs], vector[j]) for j in rows]
        for k in across(size, is_whole=True):
            fade, rights, total = fades[k], [right[k] for _, right in pairs], product[k]
            for j, (own, lefts, share) in zip(rows, scalars, strict=True):
                entry = matrix[j, k] * fade * own
                for left, right in zip(lefts, rights, strict=True):
                    entry = left * right + entry
                matrix[j, k], total = entry, share * entry + total
            product[k] = total


def _clear(vector: Any, size: Any) -> None:
    for k in across(size, is_whole=True):
        vector[k] = 0.0


@routine
def _factorise(table: Any, kinds: Any, gains: Any, weights: Any, overlaps: Any, variances: Any) -> None:
    """The variances become those given the past. A gain is what a unit of surprise adds to the memories."""
    count, size = gains.shape
    covariance, pulled, scaled = scratch(size, size), scratch(size), scratch(size)
    fill(covariance, 0.0, size, size)
    _clear(pulled, size)
    for i in rounds(count):
        reads, fades, adds = (table[kinds[i], k] for k in range(3))
        variances[i] = variance = maximum(variances[i] - _dot(reads, pulled, size), 1e-13 * variances[i])
        inverse, weights[0] = 1 / variance, overlaps[i]
        for k in across(size, is_whole=True):
            scaled[k] = own = adds[k] * weights[k] - fades[k] * pulled[k]
            gains[i, k] = own * inverse
        _update(covariance, fades, [(scaled, gains[i])], table[kinds[minimum(i + 1, count - 1)], 0], pulled)


@routine
def _apply(table: Any, kinds: Any, gains: Any, values: Any, is_inverse: bool) -> None:
    """In place, from a column of surprises for each path to its increments, or back."""
    size, paths = gains.shape[1], values.shape[1]
    memories, surprises = scratch(size, paths), scratch(paths)
    fill(memories, 0.0, size, paths)
    for i in rounds(gains.shape[0]):
        reads, fades = table[kinds[i], 0], table[kinds[i], 1]
        for n in across(paths):
            surprises[n] = values[i, n]
        for tile in rounds(size >> 2):
            rows = [(k, reads[k]) for k in (tile * _TILE + k for k in range(_TILE))]
            for n in across(paths):
                expected = summed(_TILE, lambda k: rows[k][1] * memories[rows[k][0], n])  # noqa: B023
                values[i, n] = values[i, n] - expected if is_inverse else values[i, n] + expected
        for k in rounds(size):
            fade, gain, own = fades[k], gains[i, k], values[i] if is_inverse else surprises
            for n in across(paths):
                memories[k, n] = fade * memories[k, n] + gain * own[n]


@routine
def _pull(
    table: Any, kinds: Any, gains: Any, variances: Any, weights: Any, by_weights: Any, by_steps: Any
) -> None:
    """The adjoint of the factorisation, which is de Jong's smoother. ``weights`` start as surprises over variances."""
    count, size = gains.shape
    information, later, pulled, spread = scratch(size, size), scratch(size), scratch(size), scratch(size)
    fill(information, 0.0, size, size)
    _clear(later, size)
    _clear(pulled, size)
    for i in downwards(0, count):
        reads, fades, adds = (table[kinds[i], k] for k in range(3))
        weights[i] = weight = weights[i] - _dot(gains[i], later, size)
        if by_steps is not None:
            half = 0.5 * (1 / variances[i] + _dot(gains[i], pulled, size))
            by_steps[0, i], by_steps[1, i] = 0.5 * weight * weight - half, weight * later[0] + pulled[0]
            for k in across(size, is_whole=True):
                by_weights[k] += adds[k] * (weight * later[k] + pulled[k])
                spread[k] = half * reads[k] - fades[k] * pulled[k]
            _update(information, fades, [(reads, spread), (spread, reads)], gains[maximum(i - 1, 0)], pulled)
        for k in across(size, is_whole=True):
            later[k] = fades[k] * later[k] + weight * reads[k]
