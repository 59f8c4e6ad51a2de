"""Compiled loops for the joint law at several times: merging times, covariances and sampling steps."""

# ruff: noqa: B023 (each lambda is called before its loop moves on)

from typing import Any

from itolab.engine.staged import (
    Variable,
    across,
    minimum,
    repeat,
    rounded,
    rounds,
    routine,
    scratch,
    select,
    span,
    sqrt,
    when,
)
from itolab.gaussian.layout import add_row, advance, block_of, combine, copy, dimensions, fill
from itolab.gaussian.recursions import each_or_all, faded

_PIVOT = 1e-14


def _identity(matrix: Any, rows: Any, columns: Any) -> None:
    fill(matrix, 0.0, rows, columns)
    for i in span(columns):
        matrix[i, i] = 1.0


@routine
def transfer(
    layout: Any, laws: Any, channel: Any, seen: Any, updates: Any, stops: Any, transfers: Any
) -> None:
    """The matrices that carry the filter's error up to each of the stops, from the one before."""
    d, channel_at, first = dimensions(layout)[0], each_or_all(channel), Variable(0)
    matrix, work, row = scratch(d, d), scratch(d, d), scratch(d)
    for n in rounds(stops.shape[0]):
        _identity(matrix, d, d)
        for k in rounds(rounded(first), stops[n] + 1):
            advance(layout, laws[k], matrix, work, d)
            combine(seen[channel_at(k)].__getitem__, work, 0, d, row, d)
            for i in span(d):
                for j in across(d):
                    matrix[i, j] = faded(work[i, j] - updates[k, i] * row[j])
        copy(matrix, transfers[n], d, d)
        first.set(stops[n] + 1)


@routine
def spread(transfers: Any, sources: Any, starts: Any, sinks: Any, ends: Any, result: Any) -> None:
    """Carry each source from its start to every later end, and take its product with the sink there."""
    d, count, rows, begun, row = transfers.shape[1], starts.shape[0], ends.shape[0], Variable(0), Variable(0)
    both = scratch(2, d, count)
    for n in rounds(starts[0], transfers.shape[0]):
        before, carried = both[n & 1], both[1 - (n & 1)]
        for i in rounds(d):
            combine(transfers[n, i].__getitem__, before, 0, d, carried[i], begun)
        with when((begun < count) & (starts[minimum(begun, count - 1)] == n)):
            for i in rounds(d):
                carried[i, begun] = sources[begun, i]
            begun += 1
        with repeat(lambda: (row < rows) & (ends[minimum(row, rows - 1)] <= n)):
            with when(ends[row] == n):
                combine(sinks[row].__getitem__, carried, 0, d, result[row], begun)
            row += 1


@routine
def merge(t: Any, asked: Any, merged: Any, places: Any, stops: Any) -> None:
    """Join sorted times, and say where each went. One that is asked goes to the last event at its time."""
    k, count, latest = Variable(0), Variable(0), Variable(float("nan"))

    def take_up_to(time: Any) -> None:
        def is_due() -> Any:
            answer = Variable(False)
            with when(k < t.shape[0]):
                answer.set(t[k] <= time)
            return answer

        with repeat(is_due):
            merged[count], places[k] = latest.set(t[k]), count
            k.set(k + 1)
            count.set(count + 1)

    for n in rounds(asked.shape[0]):
        take_up_to(asked[n])
        with when(latest != asked[n]):
            merged[count] = latest.set(asked[n])
            count += 1
        stops[n] = count - 1
    take_up_to(float("inf"))


def _eliminate(matrix: Any, scales: Any, size: Any, first: Any, count: Any, column: Any) -> Any:
    """One step of Cholesky's method, with a pivot among so many rows. Returns it, with its scale set to 0, or else -1.

    A variance that is a rounding error beside its scale is none.
    """
    pivot, best = Variable(-1), Variable(_PIVOT)
    for k in span(count):
        variance, scale = matrix[first + k, first + k], scales[first + k]
        is_better = (variance > best * scale) & (best * scale > 0)
        pivot.set(select(is_better, first + k, pivot))
        best.set(select(is_better, variance / scale, best))
    for i in span(size):
        column[i] = 0.0
    with when(pivot >= 0):
        inverse = 1 / sqrt(matrix[pivot, pivot])
        for i in span(size):
            column[i] = select(scales[i] != 0, matrix[i, pivot] * inverse, 0.0)
        scales[pivot] = 0.0
        for i in span(size):
            add_row(-column[i], column, matrix[i], size)
    return pivot


@routine
def factor_steps(layout: Any, joint: Any, all_scales: Any, steps: Any) -> None:
    """``[A | S]`` for ``x = A u + S z``, from each covariance of ``(u, x)``."""
    d = dimensions(layout)[0]
    weights, column, own = scratch(2 * d, d), scratch(2 * d), scratch(d)
    for n in rounds(joint.shape[0]):
        _identity(weights, 2 * d, d)
        for turn in rounds(2 * d):
            pivot = _eliminate(joint[n], all_scales[n], 2 * d, select(turn < d, 0, d), d, column)
            with when(turn >= d):
                for i in span(d):
                    steps[n, i, turn] = column[d + i]
            with when((turn < d) & (pivot >= 0)):
                inverse = 1 / column[pivot]
                for j in span(d):
                    own[j] = weights[pivot, j] * inverse
                for i in span(2 * d):
                    add_row(-column[i], own, weights[i], d)
        for i in span(d):
            for j in span(d):
                steps[n, i, j] = -weights[d + i, j]


@routine
def factor_noise(layout: Any, laws: Any) -> None:
    """Replace each law's covariance by a square root of it."""
    d, w = dimensions(layout)
    matrix, scales, column = scratch(w, w), scratch(w), scratch(w)
    for n in rounds(laws.shape[0]):
        for row in span(d):
            start, size = block_of(layout, row)
            if (is_first := row == start) is False:
                continue
            with when(is_first):
                trace = Variable(0.0)
                for i in span(size):
                    trace += laws[n, start + i, w + i]
                    for j in span(size):
                        matrix[i, j] = laws[n, start + i, w + j]
                for i in span(size):
                    scales[i] = trace * 0.01
                for turn in span(size):
                    _eliminate(matrix, scales, size, 0, size, column)
                    for i in span(size):
                        laws[n, start + i, w + turn] = column[i]
