import subprocess
import sys

import numpy as np
import pytest
from checks import assert_mean

import itolab as il
from itolab.calculus import covariation, integral, quadratic_variation


@pytest.fixture(scope="module")
def w():
    return il.simulate(il.models.BrownianMotion(), 2.0, dt=0.01, paths=20_000, rng=1)


def test_left_middle_and_right_sums(w):
    variation = quadratic_variation(w)
    for calculus, sign in ("ito", -1), ("stratonovich", 0), ("backward", 1):
        assert np.allclose(integral(w, w, calculus=calculus), (w.x**2 + sign * variation) / 2)
    assert_mean(variation[:, -1], 2)


def test_the_isometry(w):
    ends = integral("t*X", w)[:, -1]
    assert_mean(ends, 0)
    assert_mean(ends**2, np.sum(w.t[:-1] ** 3) * 0.01)
    assert np.array_equal(ends, integral(lambda t, x: t * x, w)[:, -1])


def test_an_integral_over_time(w):
    assert_mean(integral(w, w.t, calculus="stratonovich")[:, -1] ** 2, 8 / 3)


def test_covariation_recovers_the_noise():
    noise = np.array([[1, 0], [1, 2], [0, 3.0]])
    paths = il.simulate(il.models.BrownianMotion(0, noise), 1.0, dt=0.01, paths=2000, rng=1)
    found = covariation(paths)
    assert_mean(found[:, -1], noise @ noise.T)
    assert np.allclose(found[..., 0, 1], covariation(paths[0], paths[1]))


def test_one_long_path_and_another_axis():
    x = np.random.default_rng(0).normal(size=(100_000, 2)).cumsum(axis=0)
    assert np.allclose(quadratic_variation(x, axis=0)[1:], np.cumsum(np.diff(x, axis=0) ** 2, axis=0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: integral(np.ones(5), np.ones(4)), "not increments"),
        (lambda: integral(np.array([0, np.nan, 1]), [0, 1, 2]), "finite"),
        (lambda: integral([0, 1], [0, 1], calculus="stratonovic"), "Did you mean"),
        (lambda: integral("Y", [0, 1]), "names 'Y'"),
        (lambda: quadratic_variation([1.0]), "two or more"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_sums_load_no_sympy():
    code = "import sys, itolab; itolab.calculus.integral('X', [0, 1]); assert 'sympy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_layout_in_memory_gives_the_same_sums(axis):
    x = np.random.default_rng(0).normal(size=(70, 80, 6)).transpose(2, 0, 1)[::-2]
    h = np.broadcast_to(x[:1, :, 5:6], x.shape)
    expected = (np.delete(h, -1, axis) * np.diff(x, axis=axis)).cumsum(axis)
    np.testing.assert_allclose(
        np.delete(il.calculus.integral(h, x, axis=axis), 0, axis), expected, atol=1e-12
    )


def test_sums_shared_among_threads_are_numpys():
    w = np.random.default_rng(1).normal(size=(2001, 300, 2))
    wanted = np.cumsum(w[:1, :-1] * np.diff(w, axis=1), axis=1)
    np.testing.assert_allclose(integral(w[:1], w)[:, 1:], wanted, atol=1e-10)
