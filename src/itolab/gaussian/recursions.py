"""The Kalman filter and its adjoint, which is also the smoother (Bryson and Frazier; de Jong, 1989).

An event is a time with one scalar observation, or NaN. A state is the matrix ``[P | m | spread]``. The
means ``m`` have a column for the data and one for each unknown of a diffuse start, and the spread is the
variance that rounding errors in P are relative to. An adjoint is ``[N | r]``, what later events know:
the smoothed mean is ``m + P r``, and the smoothed covariance ``P - P N P``.

``noise`` (variances) and ``channel`` (rows of ``seen``) have an entry for each event, or one for all.
"""

# ruff: noqa: B023 (each lambda is called before its loop moves on)

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from itolab.engine.staged import (
    Variable,
    across,
    downwards,
    maximum,
    minimum,
    repeat,
    rounded,
    rounds,
    routine,
    scratch,
    select,
    span,
    sqrt,
    summed,
    when,
)
from itolab.gaussian.layout import add_row, advance, block_of, combine, copy, dimensions, fill, retreat

_ROUNDING = 4e-16
_NEARLY_EXACT = 1e-5
_OCTAVES = 256


def packed_state(covariance: np.ndarray, means: np.ndarray) -> np.ndarray:
    return np.concatenate([covariance, means, covariance.diagonal()[:, None]], axis=1)


def each_or_all(values: Any) -> Callable[[Any], Any]:
    stride = select(values.shape[0] > 1, 1, 0)
    return lambda k: values[k * stride]


def faded(x: Any) -> Any:
    """Zero for what is about to become subnormal, and so slow."""
    return select(abs(x) < 1e-140, 0.0, x)


def _transpose(source: Any, out: Any, d: Any) -> None:
    for i in span(d):
        for j in span(d):
            out[j, i] = source[i, j]


def _predict(layout: Any, law: Any, state: Any, work: Any, turned: Any) -> None:
    (d, w), last = dimensions(layout), work.shape[1]
    advance(layout, law, state, work, last)
    _transpose(work, turned, d)
    advance(layout, law, turned, state, d)
    for i in span(d):
        start, size = block_of(layout, i)
        for j in across(size):
            state[i, start + j] += law[i, w + j]
        state[i, d] = work[i, d] + law[i, 2 * w]
        for j in span(d + 1, last):
            state[i, j] = faded(work[i, j])
        own = rounded(state[i, i])
        state[i, last] = select(law[i, w + i - start] > 0, own, maximum(own, rounded(state[i, last])))
        for j in span(i):
            state[j, i] = state[i, j]


def _fresh_variance(layout: Any, law: Any, h: Any) -> Any:
    """What a step's noise adds to the variance of an observation, unless that is only rounding."""
    (d, w), total, scale = dimensions(layout), Variable(0.0, is_plain=True), Variable(0.0, is_plain=True)
    for i in span(d):
        start, size = block_of(layout, i)
        total += h[i] * summed(size, lambda j: law[i, w + j] * h[start + j])
        scale += h[i] * h[i] * law[i, w + i - start]
    return select(total > 1e-10 * scale, total, 0.0)


@routine
def forward(
    layout: Any,
    laws: Any,
    previous: Any,
    t: Any,
    y: Any,
    noise: Any,
    channel: Any,
    seen: Any,
    carried: Any,
    products: Any,
    totals: Any,
    states: Any,
    updates: Any,
) -> None:
    """Carry a state over the events, and fill ``products`` with the standardised innovations' products.

    ``totals`` gets the product of the innovations' variances as a number and a power of two, how many there were, the
    first exact observation that is impossible (or -1), the largest scale of a variance, and the least variance. An
    observation that is certain does not count. Any ``updates`` get ``[gain | innovations | 1/variance]`` for each
    event, and ``states`` the state before and after each.
    """
    d, c = dimensions(layout)[0], products.shape[1]
    state, work, turned = scratch(d, d + c + 1), scratch(d, d + c), scratch(d, d)
    row, gain, sums = scratch(d + c), scratch(d), scratch(c, c, is_plain=True)
    copy(carried, state, d, d + c + 1)
    fill(sums, 0.0, c, c)
    if states is not None:
        copy(state, states[0], d, d + c + 1)
    noise_at, channel_at = each_or_all(noise), each_or_all(channel)
    before, product, largest, least = (Variable(x, is_plain=True) for x in (previous, 1.0, 0.0, math.inf))
    octaves, count, impossible, unseen_step = Variable(0), Variable(0), Variable(-1), Variable(-1)
    for k in rounds(t.shape[0]):
        with when(t[k] > before):
            _predict(layout, laws[k], state, work, turned)
            unseen_step.set(k)
        before.set(t[k])
        value, is_new = y[k], Variable(False)
        with when(value == value):
            h, own = seen[channel_at(k)], noise_at(k)
            combine(h.__getitem__, state, 0, d, row, d + c)
            row[d] -= value
            variance = Variable(summed(d, lambda i: row[i] * h[i], own))
            scale = rounded(summed(d, lambda i: h[i] * h[i] * rounded(state[i, d + c])))
            is_new.set(True)
            with when(variance <= _ROUNDING * scale + 0.5 * own):
                lowest = Variable(own)
                with when(unseen_step >= 0):
                    lowest += _fresh_variance(layout, laws[unseen_step], h)
                is_new.set(lowest > 0)
                variance.set(maximum(variance, lowest))
                is_off = abs(row[d]) > 1e-6 * sqrt(scale) + 1e-12 * abs(value)
                impossible.set(select(~is_new & is_off & (impossible < 0), k, impossible))
            unseen_step.set(select(own == 0, -1, unseen_step))
            with when(is_new):
                inverse = 1 / variance
                for i in span(d):
                    gain[i] = factor = row[i] * inverse
                    add_row(-factor, row, state[i], d + c)
                with when(own < _NEARLY_EXACT * rounded(variance)):
                    _refine(d, h, own, gain, state, work)
                for i in span(c):
                    for j in span(c):
                        sums[i, j] += rounded(row[d + i]) * rounded(inverse) * rounded(row[d + j])
                count += 1
                largest.set(maximum(largest, scale))
                least.set(minimum(least, variance))
                _multiply(product, octaves, rounded(variance))
                if updates is not None:
                    for i in span(d):
                        updates[k, i] = gain[i]
                    for j in span(d, d + c):
                        updates[k, j] = -row[j]
                    updates[k, d + c] = inverse
        if states is not None:
            copy(state, states[k + 1], d, d + c + 1)
            with when(~is_new):
                for j in span(d + c + 1):
                    updates[k, j] = 0.0
    copy(state, carried, d, d + c + 1)
    copy(sums, products, c, c)
    for n, total in enumerate([product, octaves, count, impossible, largest, least]):
        totals[n] = total


def _multiply(product: Any, octaves: Any, factor: Any) -> None:
    """Powers of two are moved out of the product, which spares a logarithm for each factor."""
    product *= factor
    large, small = 2.0**_OCTAVES, 2.0**-_OCTAVES
    with repeat(lambda: (product > large) & (product < math.inf) | (product < small) & (product > 0)):
        octaves += select(product > 1, _OCTAVES, -_OCTAVES)
        product *= select(product > 1, small, large)


def _refine(d: Any, h: Any, noise: Any, gain: Any, state: Any, work: Any) -> None:
    """The second half of Joseph's form, which restores what cancelled in the first."""
    for i in span(d):
        excess = summed(d, lambda j: state[i, j] * h[j], -gain[i] * noise)
        for j in across(d):
            work[i, j] = state[i, j] - excess * gain[j]
    for i in span(d):
        state[i, i] = work[i, i]
        for j in span(i):  # the observed component's column is the accurate one
            state[i, j] = state[j, i] = select(abs(h[j]) >= abs(h[i]), work[i, j], work[j, i])


@routine
def backward(
    layout: Any,
    laws: Any,
    previous: Any,
    t: Any,
    channel: Any,
    seen: Any,
    states: Any,
    updates: Any,
    carried: Any,
    stops: Any,
    shown: Any,
    moments: Any,
    pulled: Any,
    pulls: Any,
    scores: Any,
) -> None:
    """Carry an adjoint back over the events, and fill whichever outputs are not None.

    At the events numbered in ``stops``, ``moments`` gets the smoothed mean and variance of each row of ``shown``, and
    ``pulled`` gets P times the adjoint. ``pulls`` gets the log-likelihood's derivative in each law, and ``scores``
    that in each observation and in its noise's variance.
    """
    (d, w), last = dimensions(layout), carried.shape[1]
    adjoint, work, turned = scratch(d, last), scratch(d, last), scratch(d, d)
    row, other, channel_at = scratch(last), scratch(last), each_or_all(channel)
    copy(carried, adjoint, d, last)
    if stops is not None:
        left, stop = Variable(stops.shape[0]), Variable(-1)
        _next_stop(stops, left, stop)
    for k in downwards(0, t.shape[0]):
        if stops is not None:
            with repeat(lambda: stop == k):
                if moments is not None:
                    _show(d, shown, states[k + 1], adjoint, row, other, moments[left])
                if pulled is not None:
                    for i in span(d):
                        combine(states[k + 1, i].__getitem__, adjoint, 0, d, row, last)
                        for j in span(last):
                            pulled[left, i, j] = row[j]
                _next_stop(stops, left, stop)
        if pulls is not None:
            scores[k, 0] = scores[k, 1] = 0.0
            fill(pulls[k], 0.0, d, 2 * w + 1)
        with when(updates[k, last] != 0):
            _take_in(d, seen[channel_at(k)], updates[k], adjoint, row, other, scores and scores[k])
        with when(t[k] > select(k > 0, t[maximum(k - 1, 0)], previous)):
            retreat(layout, laws[k], adjoint, work, last)
            if pulls is not None:
                _law_derivative(layout, states[k], adjoint, work, row, pulls[k])
            _transpose(work, turned, d)
            retreat(layout, laws[k], turned, adjoint, d)
            for i in span(d):
                for j in span(d, last):
                    adjoint[i, j] = work[i, j]
    copy(adjoint, carried, d, last)


def _next_stop(stops: Any, left: Any, stop: Any) -> None:
    left -= 1
    stop.set(-1)
    with when(left >= 0):
        stop.set(stops[left])


def _show(d: Any, shown: Any, state: Any, adjoint: Any, row: Any, other: Any, moments: Any) -> None:
    last = adjoint.shape[1]
    for n in rounds(shown.shape[0]):
        combine(shown[n].__getitem__, state, 0, d, row, last)
        combine(row.__getitem__, adjoint, 0, d, other, last)
        variance = Variable(summed(d, lambda i: row[i] * (shown[n, i] - other[i])))
        for j in span(d + 1, last):
            loading = row[j] + other[j]
            variance += loading * loading
        moments[0, n], moments[1, n] = row[d] + other[d], maximum(variance, 0.0)


def _take_in(d: Any, h: Any, update: Any, adjoint: Any, row: Any, other: Any, scores: Any) -> None:
    """Move the adjoint from after an observation to before it."""
    last = adjoint.shape[1]
    inverse = update[last]
    combine(update.__getitem__, adjoint, 0, d, row, last)
    for j in span(d, last):
        other[j] = update[j] * inverse - row[j]
    if scores is not None:
        weight = summed(d, lambda i: row[i] * update[i], inverse)
        scores[0], scores[1] = (
            -other[d],
            0.5 * summed(last - d, lambda j: other[d + j] * other[d + j], -weight),
        )
    # Joseph's form, one factor at a time: the second shrinks the rounding errors of the first.
    for i in span(d):
        add_row(-row[i], h, adjoint[i], d)
    combine(update.__getitem__, adjoint, 0, d, row, d)
    for j in across(d):
        other[j] = inverse * h[j] - row[j]
    for i in span(d):
        add_row(h[i], other, adjoint[i], last)
        for j in span(i):
            adjoint[j, i] = adjoint[i, j] = 0.5 * (adjoint[i, j] + adjoint[j, i])


def _law_derivative(layout: Any, before: Any, adjoint: Any, moved: Any, row: Any, pull: Any) -> None:
    """``moved`` is Aᵀ times the adjoint."""
    (d, w), last = dimensions(layout), adjoint.shape[1]
    for i in span(d):
        start, size = block_of(layout, i)
        for k in span(d):
            row[k] = summed(last - d, lambda n: adjoint[i, d + n] * moved[k, d + n], -moved[k, i])
        for n in span(d, last):
            row[n] = adjoint[i, n]
        for j in span(size):
            pull[i, j] = summed(last, lambda k: row[k] * before[start + j, k])
            pull[i, w + j] = 0.5 * summed(
                last - d, lambda n: adjoint[i, d + n] * adjoint[start + j, d + n], -adjoint[i, start + j]
            )
        pull[i, 2 * w] = adjoint[i, d]
