"""Paths of Gaussian processes have their laws, by every method."""

import numpy as np
import pytest
from checks import assert_covariance, assert_law, assert_mean
from numpy.testing import assert_allclose
from scipy import stats

import itolab as il
from itolab.engine.normals import standard_normals
from itolab.gaussian import circulant

K = il.kernels
EVEN, UNEVEN = np.linspace(0.5, 3, 6), np.array([2.0, 0.3, 0.31, 5.0, 2.0, 900.0])
CAUCHY = K.Function(lambda s, t: 1 / (1 + (s - t) ** 2) ** 2, stationary=True)


@pytest.mark.parametrize(
    ("kernel", "t", "asked", "method"),
    [
        (K.Exponential(1.3, 0.7), UNEVEN, None, "kalman"),
        (K.Matern32(0.8, 1.7), EVEN, None, "kalman"),
        (K.Matern52(2.0, 0.9), UNEVEN, None, "kalman"),
        (K.DampedOscillator(1.1, 2.3, 6.0), UNEVEN, None, "kalman"),
        (K.Brownian(0.6) + K.White(0.5), UNEVEN, None, "kalman"),
        (K.Brownian(0.6), EVEN, None, "kalman"),
        (K.Matern32() * K.DampedOscillator() + K.Exponential(), UNEVEN, None, "kalman"),
        (K.White(0.5), UNEVEN, None, "kalman"),
        (K.SquaredExponential(1.2, 0.8), EVEN, None, "circulant"),
        (K.SquaredExponential(1.2, 0.8), UNEVEN, None, "dense"),
        (K.SquaredExponential(1.2, 0.8), UNEVEN, "kalman", "kalman"),
        (K.Periodic(0.9, 1.3, 2.2), EVEN, "dense", "dense"),
        (K.Periodic(0.9, 2.5, 2.2), UNEVEN, "kalman", "kalman"),
        (K.Matern32(0.8, 1.7), EVEN, "circulant", "circulant"),
        (CAUCHY, EVEN, None, "circulant"),
        (K.Brownian() * K.Exponential(), EVEN, None, "dense"),
    ],
)
def test_paths_have_the_kernels_covariance(kernel, t, asked, method):
    gp = il.GaussianProcess(kernel, mean=np.cos)
    p = il.simulate(gp, t, paths=20_000, method=asked, rng=1)
    assert p.method == method
    assert_mean(p.x, np.cos(t))
    assert_covariance(p.x, kernel.shared(t[:, None], t) + kernel.white(t) * np.eye(len(t)))
    assert_mean((p.x[::2, 0] - np.cos(t[0])) * (p.x[1::2, 0] - np.cos(t[0])), 0)
    assert_allclose(il.simulate(gp, t, paths=3, method=asked, rng=1, threads=1).x, p.x[:3], atol=1e-13)


@pytest.mark.parametrize("method", ["kalman", "dense"])
def test_posterior_paths(method):
    gp, s = il.GaussianProcess(K.Matern52(1.5, 2.0), mean=1.0), np.array([4.0, -1.0, 1.0, 1.001, 2.5, 40.0])
    post = il.condition(gp, [0.5, 2.0, -1.0], [0, 1, 3], noise=[0.3, 0, 0.1], method=method)
    x = il.simulate(post, s, paths=20_000, rng=2).x
    assert_allclose(x[:, 2], 2.0, atol=1e-7)
    assert_mean(x, post.mean(s), 1e-9)
    assert_covariance(x, post.covariance(s), 1e-12)
    assert_law(x[:, 0], il.density(post, 4.0).cdf)
    assert_allclose([il.stationary(post).mean(), il.stationary(post).std()], [1.0, 1.5])


def test_a_smooth_path_on_a_fine_grid_stays_smooth():
    t = 1 + np.arange(2000) * 1e-4
    for process in K.Matern52(), il.condition(K.Matern52(), [0.5, 1.0], [0, 2], noise=0.1):
        curvature = np.diff(il.simulate(process, t, paths=400, rng=3).x, 2) / 1e-8
        roughness = np.diff(curvature).var(axis=1)
        # Third differences of twice-integrated Brownian motion: 0.55 q dt, with q = 16 √5⁵/3.
        assert_mean(roughness, 0.55 * 16 * 5**2.5 / 3 * 1e-4, 0.02 * roughness.mean())


def test_a_singular_matrix_needs_no_jitter():
    t = np.linspace(0, 5, 50)
    p = il.simulate(K.SquaredExponential(), t, paths=5000, method="dense", rng=4)
    assert p.bias < 1e-10
    assert_covariance(p.x[:, ::12], np.exp(-0.5 * (t[::12, None] - t[::12]) ** 2))


def test_a_long_circulant_path():
    sampler = circulant.embed(lambda lags: 0.6**lags, circulant.LONG + 77)
    x, again = np.empty((2, 4, sampler.length))
    sampler.draw(x, key=5, threads=2)
    sampler.draw(again[1:], key=5, first_path=1, threads=2)
    assert np.array_equal(x[1:], again[1:])
    shocks = (x[:, 1:] - 0.6 * x[:, :-1]) / 0.8
    assert_law(shocks.ravel(), stats.norm.cdf)
    for lag in 1, 2, 256, 512, 30_000:
        assert_mean((shocks[:, lag:] * shocks[:, :-lag]).ravel(), 0)


def test_normals_depend_only_on_lane_and_number():
    many, long = standard_normals(7, 10, 50, 5, stream=3), standard_normals(7, 12, 2, 40_001, stream=3)
    assert np.array_equal(many[2:4], long[:, :5])
    assert_law(long.ravel(), stats.norm.cdf)


def test_expectations():
    gp = il.GaussianProcess(K.Matern32(1.5, 2.0), mean=1.0)
    decay = il.RandomFunction(lambda t, u: np.exp(-u * t), u=stats.uniform())
    for process in gp, il.condition(gp, 0.5, t=0.5), il.karhunen_loeve(gp, 1, 2), decay:
        found = il.expect(process, lambda x: x**2, 1.0, paths=20_000, rng=7)
        assert abs(found.value - process.var(1) - process.mean(1) ** 2) < 4 * found.standard_error


def test_independent_normals():
    x = il.simulate(il.IndependentNormal(np.sin, lambda t: t / 4), [1, 1.001, 4], paths=20_000, rng=6).x
    assert_mean(x, np.sin([1, 1.001, 4]))
    assert_covariance(x, np.diag([1, 1.001, 4]) / 4)
