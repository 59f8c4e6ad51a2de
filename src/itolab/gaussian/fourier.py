"""The Fourier transform of weighted noise, by Cooley and Tukey's method on vectors.

The noise has no order of its own, so the weights are permuted once and the data never. With the real and imaginary
parts apart, that is about three times as quick as a general transform.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from itolab.engine.staged import Variable, across, rounds, routine, scratch, when
from itolab.engine.staged.layout import reshaped, transpose
from itolab.gaussian.layout import fill

Complex = tuple[Any, Any]

TILE = 64


@functools.lru_cache(maxsize=64)
def fast_length(least: int) -> int:
    """The least number from this one on with no prime factor above 5."""
    odd = (3**a * 5**b for a in range(5) for b in range(5))
    return min(factor << (-(-least // factor) - 1).bit_length() for factor in odd)


class Plan(NamedTuple):
    """``order`` is the frequency of each number of the noise. A row of ``stages`` is a radix and a count of blocks."""

    order: np.ndarray
    stages: np.ndarray
    turns: np.ndarray
    radices: frozenset[int]


@functools.lru_cache(maxsize=8)
def plan(size: int) -> Plan:
    """For a `fast_length` that is a multiple of 4, and at least 16."""
    order, stages, turns = np.arange(4), [], []
    while (done := len(order)) < size:
        radix = next(r for r in (4, 2, 3, 5) if size // done % r == 0)
        turns.append(np.outer(np.arange(1, radix), np.arange(done)).ravel() * (-2 * math.pi / (radix * done)))
        order = (np.arange(radix)[:, None] + radix * order).ravel()
        stages.append((radix, size // len(order)))
    angles, radices = np.concatenate(turns), frozenset(radix for radix, _ in stages)
    return Plan(
        order.reshape(-1, 4).T.copy(), np.array(stages), np.array([np.cos(angles), np.sin(angles)]), radices
    )


def _plus(a: Complex, b: Complex) -> Complex:
    return a[0] + b[0], a[1] + b[1]


def _minus(a: Complex, b: Complex) -> Complex:
    return a[0] - b[0], a[1] - b[1]


def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _butterfly(x: list[Complex]) -> list[Complex]:
    """The transform of 2 to 5 numbers."""
    radix = len(x)
    if radix == 2:
        return [_plus(*x), _minus(*x)]
    if radix == 4:
        (a, b), (c, d) = _butterfly(x[::2]), _butterfly(x[1::2])
        return [_plus(a, c), _plus(b, (d[1], -d[0])), _minus(a, c), _minus(b, (d[1], -d[0]))]
    pairs = [_butterfly([x[k], x[-k]]) for k in range(1, 1 + radix // 2)]
    result = [functools.reduce(_plus, [pair[0] for pair in pairs], x[0])] * radix
    for n in range(1, 1 + radix // 2):
        even, odds = x[0], []
        for k, (total, difference) in enumerate(pairs, 1):
            cosine, sine = math.cos(2 * math.pi * n * k / radix), math.sin(2 * math.pi * n * k / radix)
            even = _plus(even, (total[0] * cosine, total[1] * cosine))
            odds.append((difference[1] * sine, difference[0] * -sine))
        result[n], result[-n] = _butterfly([even, functools.reduce(_plus, odds)])
    return result


def _stage(radix: int, blocks: Any, done: Any, values: Any, turns: Any, first_turn: Any) -> None:
    """Join transforms of length ``done``, so many at a time."""
    real, imaginary = (reshaped(values[part], blocks, radix, done) for part in range(2))
    for block in rounds(blocks):
        for j in across(done, is_whole=True):
            x = [(real[block, k, j], imaginary[block, k, j]) for k in range(radix)]
            for k, value in enumerate(x[1:]):
                place = j + (first_turn + k * done)
                x[k + 1] = _times(value, (turns[0, place], turns[1, place]))
            for k, value in enumerate(_butterfly(x)):
                real[block, k, j], imaginary[block, k, j] = value


@routine
def transform(
    noise: Any, weights: Any, stages: Any, turns: Any, radices: Any, line: Any, values: Any, out: Any
) -> None:
    """Two real sequences in each ``out[n]``, from ``noise[n]``, which is ``(2, *weights.shape)`` and is used up.

    Any ``line`` asks for the changes since the first value, plus the noise of frequency 0 times that line.
    ``values`` is room for the two sequences in full.
    """
    quarter = weights.shape[1]
    for n in rounds(noise.shape[0]):
        real, imaginary, done, first_turn = noise[n, 0], noise[n, 1], Variable(4), Variable(0)
        slopes = real[0, 0], imaginary[0, 0]
        for j in across(quarter):
            x = [(real[k, j] * weights[k, j], imaginary[k, j] * weights[k, j]) for k in range(4)]
            for k, value in enumerate(_butterfly(x)):
                real[k, j], imaginary[k, j] = value
        for part in rounds(2):
            transpose(noise[n, part], reshaped(values[part], quarter, 4))
        for stage in rounds(stages.shape[0]):
            for radix in sorted(radices):
                with when(stages[stage, 0] == radix):
                    _stage(radix, stages[stage, 1], done, values, turns, first_turn)
            first_turn += (stages[stage, 0] - 1) * done
            done *= stages[stage, 0]
        for part, slope in enumerate(slopes):
            first = values[part, 0]
            for j in across(out.shape[2]):
                out[n, part, j] = (
                    values[part, j] if line is None else values[part, j + 1] - first + slope * line[j]
                )


@routine
def join(rows: Any, first_turns: Any, mix: Any, first: Any, end: Any, out: Any) -> None:
    """The last stage of a long transform, for some tiles of its columns; only the real part is made.

    Row ``r`` is turned by the ``r``-th power of the ``first_turns``. ``out[m]`` is then the product of their real and
    imaginary parts, by turns, with ``mix[m]``, which has a multiple of 4 rows.
    """
    count, width = rows.shape[0], Variable(TILE)
    turned, turns, powers, sums = (scratch(size, width) for size in (2 * count, 2, 2, 4))
    for tile in rounds(first, end):
        edge = tile * TILE
        for j in rounds(width):
            turns[0, j], turns[1, j] = first_turns[2 * (edge + j)], first_turns[2 * (edge + j) + 1]
            powers[0, j], powers[1, j] = 1.0, 0.0
        for r in rounds(count):
            for j in across(width, is_whole=True):
                power = powers[0, j], powers[1, j]
                turned[2 * r, j], turned[2 * r + 1, j] = _times(
                    (rows[r, 0, j + edge], rows[r, 1, j + edge]), power
                )
                powers[0, j], powers[1, j] = _times(power, (turns[0, j], turns[1, j]))
        for group in rounds(out.shape[0] >> 2):
            fill(sums, 0.0, 4, width)
            for r in rounds(count):
                shares = [(mix[4 * group + k, 2 * r], mix[4 * group + k, 2 * r + 1]) for k in range(4)]
                for j in across(width, is_whole=True):
                    real, imaginary = turned[2 * r, j], turned[2 * r + 1, j]
                    for k, (a, b) in enumerate(shares):
                        sums[k, j] = a * real + (b * imaginary + sums[k, j])
            for k in range(4):
                for j in across(width, is_whole=True):
                    out[4 * group + k, j + edge] = sums[k, j]
