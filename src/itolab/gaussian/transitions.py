"""The exact law of ``dX = (F X + b) dt + noise`` over millions of different gaps, and its derivative.

A law is the packed matrix ``[A | Q | c]``: ``X' = A X + c`` plus noise of covariance ``Q``. A gap is a
whole number of short units and a remainder. The remainder's law is a Taylor polynomial, and each digit of
the whole number has its law in a table. Nothing is inverted and nothing cancels, so the law is as exact
for a gap of 1e-12 as for one of 1e12. Tables hold ``A - I``, which keeps slow modes accurate beside fast.
"""

# ruff: noqa: B023 (each lambda is called before its loop moves on)

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from itolab.engine.staged import (
    Variable,
    across,
    downwards,
    floor,
    minimum,
    repeat,
    rounded,
    rounds,
    routine,
    scratch,
    select,
    span,
    summed,
    truncated,
    when,
)
from itolab.expr.nodes import INT
from itolab.gaussian.layout import ALWAYS_UNROLLED, add_row, block_of, copy, dimensions

TERMS = 8
_BATCH = 64
_WIDEST_PULLED = 4
_REACH = 1 / 64
_TABLE_NUMBERS = 2**16


class Transitions:
    """Laws for gaps up to ``reach``. ``rates`` is the packed ``[F | G Gᵀ | b]``; ``count`` sizes the tables."""

    def __init__(self, rates: np.ndarray, layout: Any, reach: float, count: int) -> None:
        self.layout, reach = layout, reach or 1.0
        # Straight code for these loops would take seconds to compile, and save next to nothing.
        self._for_table = layout if len(layout) <= ALWAYS_UNROLLED else np.asarray(layout)
        self._for_pulls = layout if layout[0][2] <= _WIDEST_PULLED else self._for_table
        speed = max(sum(map(abs, row)) for row in rates[:, : layout[0][2]].tolist())
        longest = math.frexp(reach)[1]
        power = min(longest, math.frexp(_REACH / speed)[1] - 1) if speed * reach > _REACH / 2 else longest
        self.unit = 2.0**power
        self.bits = min(
            max(count.bit_length() - 4, 2), 10, max((_TABLE_NUMBERS // rates.size).bit_length(), 3)
        )
        levels = -((power - longest) // self.bits)
        self.table = np.zeros((TERMS + levels * (2**self.bits - 1), *rates.shape))
        self.table[0] = rates * self.unit
        _tabulate(self._for_table, self.bits, self.table)

    def fill(self, previous: float, t: np.ndarray, laws: np.ndarray) -> None:
        """The law from each time to the next."""
        _fill(self.layout, self.table, self.unit, self.bits, previous, t, laws)

    def pull(self, previous: float, t: np.ndarray, pulls: np.ndarray, total: np.ndarray) -> None:
        """Add the derivative in the table to ``total``, given the derivative in each law."""
        _pull(self._for_pulls, self.table, self.unit, self.bits, previous, t, pulls, total)

    def rate_derivative(self, total: np.ndarray) -> np.ndarray:
        """From the derivative in the table, which it uses up, to that in the rates."""
        _untabulate(self._for_table, self.bits, self.table, total)
        return total[0] * self.unit


def _law_shape(layout: Any) -> tuple[Any, Any]:
    d, w = dimensions(layout)
    return d, 2 * w + 1


def _add(factor: Any, source: Any, target: Any, rows: Any, columns: Any) -> None:
    for i in span(rows):
        add_row(factor, source[i], target[i], columns)


def _carry(layout: Any, first: Any, later: Any, out: Any) -> None:
    """The later law's A times the first law."""
    d, columns = _law_shape(layout)
    copy(first, out, d, columns)
    for i in span(d):
        start, size = block_of(layout, i)
        for k in span(size):
            add_row(later[i, k], first[start + k], out[i], columns)


def _compose(layout: Any, first: Any, later: Any, out: Any, carried: Any) -> None:
    """One law and then another. ``out`` may be ``first``."""
    d, w = dimensions(layout)
    _carry(layout, first, later, carried)
    for i in span(d):
        start, size = block_of(layout, i)
        out[i, 2 * w] = carried[i, 2 * w] + later[i, 2 * w]
        for j in across(size):
            out[i, j] = carried[i, j] + later[i, j]
        for j in span(i - start + 1):
            both = carried[i, w + j] + later[i, w + j]
            out[i, w + j] = out[start + j, w + i - start] = summed(
                size, lambda k: carried[i, w + k] * later[start + j, k], both
            )


def _pull_through(layout: Any, first: Any, later: Any, pull: Any, later_pull: Any, work: Any) -> None:
    """Turn ``pull``, the derivative in a composed law, into that in ``first``, and add to ``later_pull``."""
    d, w = dimensions(layout)
    _carry(layout, first, later, work)
    _add(1.0, pull, later_pull, d, 2 * w + 1)
    for i in span(d):
        start, size = block_of(layout, i)
        for j in span(size):
            for k in across(size):
                later_pull[start + j, k] += pull[i, w + j] * work[i, w + k]
    copy(pull, work, d, 2 * w + 1)
    for i in span(d):
        start, size = block_of(layout, i)
        for j in span(size):
            for k in across(size):
                work[i, w + k] += pull[i, w + j] * later[start + j, k]
    copy(work, pull, d, 2 * w + 1)
    for i in span(d):
        start, size = block_of(layout, i)
        for k in span(size):
            later_pull[i, k] += summed(2 * w + 1, lambda j: work[i, j] * first[start + k, j])
            add_row(later[i, k], work[i], pull[start + k], 2 * w + 1)


def _unit_entry(entry: Any, bits: Any) -> Any:
    """Where the table has the digit 1 of this entry's level."""
    return entry - (entry - TERMS) % ((1 << bits) - 1)


@routine
def _tabulate(layout: Any, bits: Any, table: Any) -> None:
    """From the rates in its first entry, and zeros elsewhere."""
    (d, w), work = dimensions(layout), scratch(*_law_shape(layout))
    for n in rounds(1, TERMS):
        term, last, share = table[n], table[n - 1], 1.0 / (n + 1)
        for i in span(d):
            start, size = block_of(layout, i)
            for k in span(size):
                factor = table[0, i, k] * share
                add_row(factor, last[start + k], term[i], 2 * w + 1)
                for j in span(size):
                    term[start + j, w + i - start] += factor * last[start + k, w + j]
    with when(table.shape[0] > TERMS):
        for n in downwards(0, TERMS):
            _add(1.0, table[n], table[TERMS], d, 2 * w + 1)
    for entry in rounds(TERMS, table.shape[0] - 1):
        _compose(layout, table[entry], table[_unit_entry(entry, bits)], table[entry + 1], work)


@routine
def _untabulate(layout: Any, bits: Any, table: Any, pulls: Any) -> None:
    (d, w), work, is_used = dimensions(layout), scratch(*_law_shape(layout)), Variable(False)
    for entry in downwards(TERMS, table.shape[0]):
        pull = pulls[entry]
        for i in span(d):
            for j in span(2 * w + 1):  # unused entries of an unstable model may have overflowed
                is_used.set(is_used | (pull[i, j] != 0))
        with when(is_used & (entry > TERMS)):
            unit = _unit_entry(entry - 1, bits)
            _pull_through(layout, table[entry - 1], table[unit], pull, pulls[unit], work)
        for target in rounds(select(entry > TERMS, entry - 1, 0), entry):
            _add(1.0, pull, pulls[target], d, 2 * w + 1)
    for n in downwards(1, TERMS):
        own, share = pulls[n], 1.0 / (n + 1)
        for i in span(d):
            start, size = block_of(layout, i)
            for j in span(2 * w + 1):
                work[i, j] = own[i, j] * share
            for j in span(size):
                work[i, w + j] += own[start + j, w + i - start] * share
            for k in span(size):
                add_row(table[0, i, k], work[i], pulls[n - 1, start + k], 2 * w + 1)
                pulls[0, i, k] += summed(2 * w + 1, lambda j: table[n - 1, start + k, j] * work[i, j])


def _polynomial(terms: list[Any], x: Any) -> Any:
    total = terms[-1]
    for term in reversed(terms[:-1]):
        total = total * x + term
    return total * x


def _entries(units: Any, bits: Any) -> Iterator[Any]:
    """A loop over the table's entries for the digits of the whole part."""
    rest, base, mask = Variable(units), Variable(TERMS - 1), (1 << bits) - 1
    with repeat(lambda: rest >= 2.0**62):  # so large a float ends in zeros
        rest.set(rest / (mask + 1))
        base += mask
    digits = Variable(truncated(rest))
    with repeat(lambda: digits != 0):
        with when(digits & mask != 0):
            yield base + (digits & mask)
        digits.set(digits >> bits)
        base += mask


@routine
def _fill(layout: Any, table: Any, unit: Any, bits: Any, previous: Any, t: Any, laws: Any) -> None:
    d, columns = _law_shape(layout)
    law, work = scratch(d, columns), scratch(d, columns)
    units, parts, remainders = scratch(_BATCH), scratch(_BATCH), scratch(d, columns, _BATCH)
    per_unit, before, last_units = 1 / unit, Variable(previous), Variable(-1.0)
    for batch in rounds((t.shape[0] + _BATCH - 1) >> _BATCH.bit_length() - 1):
        first = batch * _BATCH
        count = minimum(_BATCH, t.shape[0] - first)
        for k in rounds(count):
            units[k] = gap = (t[first + k] - before) * per_unit
            parts[k] = gap - floor(gap)
            before.set(t[first + k])
        for i in rounds(d):
            for j in rounds(columns):
                terms = [table[n, i, j] for n in range(TERMS)]
                for k in across(count):
                    remainders[i, j, k] = _polynomial(terms, parts[k])
        for k in rounds(count):
            with when(units[k] != last_units):
                last_units.set(units[k])
                for i in span(d):
                    for j in span(columns):
                        law[i, j] = remainders[i, j, k]
                for entry in _entries(last_units, bits):
                    _compose(layout, law, table[entry], law, work)
                for i in span(d):
                    law[i, i - block_of(layout, i)[0]] += 1.0
            copy(law, laws[first + k], d, columns)


@routine
def _pull(
    layout: Any, table: Any, unit: Any, bits: Any, previous: Any, t: Any, pulls: Any, total: Any
) -> None:
    d, columns = _law_shape(layout)
    pull, work = scratch(d, columns), scratch(d, columns)
    stages, entries, before = scratch(64, d, columns), scratch(64, kind=INT), Variable(previous)
    for k in rounds(t.shape[0]):
        gap, following = t[k] - before, minimum(k + 1, t.shape[0] - 1)
        before.set(t[k])
        is_repeated = (following > k) & (t[following] - t[k] == gap)
        with when(is_repeated):
            _add(1.0, pulls[k], pulls[following], d, columns)
        with when(~is_repeated):
            units, count = gap / unit, Variable(0)
            x = units - floor(units)
            for entry in _entries(units, bits):
                entries[count] = entry
                count += 1
            for i in span(d):
                for j in across(columns):
                    stages[0, i, j] = _polynomial([table[n, i, j] for n in range(TERMS)], x)
            for n in rounds(1, count):
                copy(stages[n - 1], stages[n], d, columns)
                _compose(layout, stages[n], table[entries[n - 1]], stages[n], work)
            copy(pulls[k], pull, d, columns)
            for n in downwards(0, rounded(count)):
                _pull_through(layout, stages[n], table[entries[n]], pull, total[entries[n]], work)
            power = Variable(x)
            for n in rounds(TERMS):
                _add(power, pull, total[n], d, columns)
                power *= x
