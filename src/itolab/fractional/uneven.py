"""Cholesky's method for fractional noise on many uneven steps, in linear time.

Increments covary by the double integral of ``H (2H - 1) x^(2H - 2)``, and a power is a mixture of exponentials.
The trapezium rule in the logarithm of their rates gives it to about 1e-9 with some 70 of them, and each
exponential's memory of the past is one number.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.checks import check_memory
from itolab.engine.staged import across, maximum, rounds, routine, scratch, sqrt, summed
from itolab.gaussian.layout import combine, fill

_AT_ONCE = 256
_SPACING = 0.38
_SLOWEST, _FASTEST = 1e-5, 30


@dataclass(frozen=True, eq=False)
class Recurrence:
    """``terms[step]`` holds how the step reads the memories, how they fade, and what its normal adds to them."""

    terms: np.ndarray
    deviations: np.ndarray
    scale: float

    def __call__(self, normals: np.ndarray) -> np.ndarray:
        """The increments, from a row of standard normals for each path."""
        values = np.multiply(normals.T, self.scale, order="C")
        _apply(self.terms, self.deviations, values)
        return values.T


def recurrence(t: np.ndarray, hurst: float) -> Recurrence:
    span, power = t[-1] - t[0], 2 * hurst
    gaps = np.diff(t) / span
    rates = np.exp(np.arange(math.log(_SLOWEST), math.log(_FASTEST / gaps.min()), _SPACING))
    check_memory(
        24 * len(gaps) * len(rates),
        f"fractional noise on {len(gaps):,} uneven steps",
        "give times that are multiples of one gap",
    )

    def beyond(rate: float, exponent: float) -> float:  # the sum of this power over the rule's further rates
        return rate**exponent / math.expm1(abs(exponent) * _SPACING)

    # All the slower rates act as their mean, and the faster ones reach only the next step.
    slow = beyond(rates[0], 2 - power)
    weights = np.concatenate([[slow], rates ** (2 - power), [beyond(rates[-1], -power)]])
    weights *= _SPACING * hurst * (power - 1) / math.gamma(2 - power)
    rates = np.append(beyond(rates[0], 3 - power) / slow, rates)
    terms = np.empty((len(gaps), 3, len(weights)))
    for first in range(0, len(gaps), _AT_ONCE):
        part, exponents = terms[first : first + _AT_ONCE], np.outer(gaps[first : first + _AT_ONCE], -rates)
        part[:, 1, :-1], part[:, 1, -1] = np.exp(np.maximum(exponents, -100)), 0
        part[:, 2, :-1], part[:, 2, -1] = np.expm1(exponents) / -rates, 1
        np.multiply(part[:, 2], weights, out=part[:, 0])
    deviations = gaps**power
    _factorise(terms, deviations)
    return Recurrence(terms, deviations, span**hurst)


@routine
def _factorise(terms: Any, variances: Any) -> None:
    """In place. The variances become the deviations given the past."""
    size = terms.shape[2]
    covariance, pulled = scratch(size, size), scratch(size)
    fill(covariance, 0.0, size, size)
    for i in rounds(terms.shape[0]):
        reads, fades, adds = terms[i, 0], terms[i, 1], terms[i, 2]
        combine(reads.__getitem__, covariance, 0, size, pulled, size)
        rest = variances[i] - summed(size, lambda k: reads[k] * pulled[k])  # noqa: B023
        variances[i] = deviation = sqrt(maximum(rest, 1e-13 * variances[i]))
        for k in across(size):
            adds[k] = (adds[k] - fades[k] * pulled[k]) / deviation
        for j in rounds(size):
            fade, add = fades[j], adds[j]
            for k in across(size):
                covariance[j, k] = fade * fades[k] * covariance[j, k] + add * adds[k]


@routine
def _apply(terms: Any, deviations: Any, values: Any) -> None:
    size, paths = terms.shape[2], values.shape[1]
    memories, normals = scratch(size, paths), scratch(paths)
    fill(memories, 0.0, size, paths)
    for i in rounds(terms.shape[0]):
        for n in across(paths):
            normals[n] = values[i, n]
            values[i, n] *= deviations[i]
        for k in rounds(size):
            reads, fades, adds = terms[i, 0, k], terms[i, 1, k], terms[i, 2, k]
            for n in across(paths):
                values[i, n] += reads * memories[k, n]
                memories[k, n] = fades * memories[k, n] + adds * normals[n]
