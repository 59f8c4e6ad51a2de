from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from itolab.engine import staged
from itolab.engine.staged import (
    Variable,
    across,
    repeat,
    rounds,
    routine,
    scratch,
    select,
    span,
    summed,
    when,
)

quick = settings(max_examples=40, derandomize=True, deadline=None)


@routine
def product(shape, a, b, out):
    rows, inner = shape or a.shape
    total = scratch(b.shape[1])
    for i in span(rows):
        for j in across(b.shape[1]):
            total[j] = summed(inner, lambda k: a[i, k] * b[k, j]) if shape else 0.0  # noqa: B023
        for k in span(0 if shape else inner):
            for j in across(b.shape[1]):
                total[j] += a[i, k] * b[k, j]
        for j in across(b.shape[1]):
            out[i, j] = total[j]


@quick
@given(st.integers(0, 5), st.integers(0, 5), st.integers(0, 300))
def test_one_routine_serves_every_size(rows, inner, columns):
    rng = np.random.default_rng(columns)
    a, b, out = rng.normal(size=(rows, inner)), rng.normal(size=(inner, columns)), np.empty((rows, columns))
    product(None, a, b, out)
    np.testing.assert_allclose(out, a @ b, atol=1e-14)


def test_a_tuple_fixes_the_shapes():
    for columns in 2, 5:
        a, b, out = (
            np.arange(6.0).reshape(2, 3),
            np.arange(3.0 * columns).reshape(3, -1),
            np.empty((2, columns)),
        )
        product((2, 3), a, b, out)
        assert (out == a @ b).all()


def test_loops_and_conditions_follow_the_data():
    @routine
    def collatz(starts, counts):
        for k in staged.downwards(0, starts.shape[0]):
            n, count = Variable(starts[k]), Variable(0)
            with repeat(lambda: n > 1):  # noqa: B023
                n.set(select(n & 1 == 0, n >> 1, 3 * n + 1))
                count += 1
            with when(count > 0):
                counts[k] = count

    counts = np.full(4, -1)
    collatz(np.array([1, 6, 27, 97]), counts)
    assert counts.tolist() == [-1, 8, 111, 118]


@routine
def blend(x, out):
    for k in rounds(1):
        out[k] = (x[0] * x[1] + x[2]) / x[3] - x[4]


@quick
@given(st.lists(st.floats(0.1, 10), min_size=5, max_size=5))
def test_pairs_have_thirty_digits(values):
    out, (a, b, c, d, e) = np.empty(1, complex), map(Fraction, values)
    blend(np.array(values, complex), out)
    quotient = (a * b + c) / d
    assert abs(Fraction(out[0].real) + Fraction(out[0].imag) - quotient + e) < 1e-30 * (quotient + e)


def test_mistakes_are_refused_before_anything_runs():
    with pytest.raises(TypeError, match="C-ordered"):
        blend(np.ones(10)[::2], np.empty(1))
    with pytest.raises(TypeError, match="use when or select"):
        routine(lambda x: 1 if x[0] > 0 else 0)(np.ones(1))
