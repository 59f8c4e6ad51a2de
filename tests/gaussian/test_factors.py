"""The Toeplitz and recursive factorisations, against the dense one and SciPy."""

import numpy as np
import pytest
from scipy import stats

import itolab as il

K = il.kernels
RNG = np.random.default_rng(5)
EVEN = 3.7 + 0.25 * np.arange(301)
WEEKDAYS = np.flatnonzero(np.arange(420) % 7 < 5).astype(float)
SCATTERED = np.sort(RNG.uniform(-3, 8, 250))
REPEATED = np.sort(np.append(WEEKDAYS, WEEKDAYS[[0, 7, 7, 100]]))
CAUCHY = K.Function(lambda s, t, width: 1 / (1 + ((s - t) / width) ** 2), stationary=True, width=0.6)
MOTION, NOISE = il.FractionalBrownianMotion, il.FractionalGaussianNoise

CASES = [
    (il.GaussianProcess(CAUCHY, 0.4), EVEN, None, "toeplitz"),
    (il.GaussianProcess(CAUCHY * K.Periodic(2, 1, 3) + K.White(0.2)), EVEN, 0.1, "toeplitz"),
    (il.GaussianProcess(K.SquaredExponential(1.3, 0.7)), EVEN, 0.002, "toeplitz"),
    (NOISE(0.8, 1.4, 0.3), EVEN, None, "toeplitz"),
    (NOISE(0.05, 1.4, 0.3), 0.1 + np.arange(300), None, "recursive"),
    (NOISE(0.9, 0.7), WEEKDAYS, 0.3, "recursive"),
    (NOISE(0.3), np.cumsum(1 + RNG.exponential(0.1, 220)), None, "recursive"),
    (MOTION(0.02, 1.4, 0.3), EVEN, None, "recursive"),
    (MOTION(0.5), WEEKDAYS, None, "recursive"),
    (MOTION(0.97, 0.01, 2.0), 1 + WEEKDAYS, None, "recursive"),
    (MOTION(0.3, 0.8), SCATTERED, None, "recursive"),
    (MOTION(0.7, 0.8), SCATTERED, RNG.uniform(0, 0.2, 250), "recursive"),
    (MOTION(0.35, 0.8, 1.0), REPEATED, 0.2, "recursive"),
]


def measured(process, t, noise):
    errors = np.random.default_rng(2).normal(size=len(t)) * (0 if noise is None else noise)
    return il.simulate(process, t, method="dense", rng=1).x[0] + errors


@pytest.mark.parametrize(("process", "t", "noise", "method"), CASES)
def test_the_likelihood_and_its_gradient_are_the_dense_ones(process, t, noise, method):
    y = measured(process, t, noise)
    quick, dense = (il.loglik(process, y, t, noise=noise, gradient=True, method=m) for m in (None, "dense"))
    assert (quick.method, quick.observations) == (method, dense.observations)
    assert quick == pytest.approx(dense, abs=2e-6)
    for name, slope in dense.gradient.items():
        assert quick.gradient[name] == pytest.approx(slope, rel=1e-6, abs=1e-5), name


@pytest.mark.parametrize(("process", "t", "noise", "method"), CASES)
def test_the_posterior_is_the_dense_one(process, t, noise, method):
    y, s = measured(process, t, noise), np.array([-4, 0, t[5], t[40] + 0.01, t[40] + 0.02, t[-1] + 0.3, 500])
    quick, dense = (il.condition(process, y, t, noise=noise, method=m) for m in (None, "dense"))
    assert quick.method == method
    assert quick.mean(s) == pytest.approx(dense.mean(s), abs=1e-7)
    assert quick.var(s) == pytest.approx(dense.var(s), rel=1e-7, abs=1e-9)
    assert quick.covariance(s) == pytest.approx(dense.covariance(s), rel=1e-7, abs=1e-9)
    assert quick.covariance(s, s[2:5]) == pytest.approx(dense.covariance(s, s[2:5]), rel=1e-7, abs=1e-9)
    assert il.simulate(quick, s, paths=2, rng=1).x.shape == (2, 7)


@pytest.mark.parametrize("hurst", [0.01, 0.3, 0.75, 0.99])
@pytest.mark.parametrize("method", ["toeplitz", "recursive"])
def test_fractional_noise_has_scipys_likelihood(hurst, method):
    lags = np.abs(np.arange(60.0) - np.arange(60)[:, None])
    matrix = ((lags + 1) ** (2 * hurst) + np.abs(lags - 1) ** (2 * hurst)) / 2 - lags ** (2 * hurst)
    law = stats.multivariate_normal(cov=matrix, seed=1)
    y = law.rvs()
    assert il.loglik(NOISE(hurst), y, dt=1, method=method) == pytest.approx(law.logpdf(y), abs=1e-7)


@pytest.mark.parametrize("hurst", [0.1, 0.9])
def test_a_long_motion_has_the_likelihood_of_its_increments(hurst):
    path = il.simulate(MOTION(hurst), 8000, dt=1, rng=3).x[0]
    exact = il.loglik(NOISE(hurst), np.diff(path), dt=1, method="toeplitz", gradient=True)
    found = il.loglik(MOTION(hurst), path, dt=1, gradient=True)
    assert found == pytest.approx(exact, abs=1e-5)
    assert found.gradient["hurst"] == pytest.approx(exact.gradient["hurst"], abs=1e-4)
    step = il.condition(NOISE(hurst), np.diff(path), dt=1, method="toeplitz")
    ahead = il.condition(MOTION(hurst), path, dt=1)
    assert ahead.var(8001) == pytest.approx(step.var(8000), rel=1e-6)
    assert ahead.mean(8001) - path[-1] == pytest.approx(step.mean(8000), abs=1e-6)


@pytest.mark.parametrize(("process", "t", "noise", "method"), [CASES[3], CASES[10], CASES[12]])
def test_a_fit_and_its_residuals_are_the_dense_ones(process, t, noise, method):
    t = t - min(t[0] - 0.1, 0) if noise is None else t
    y, noise = measured(process, t, noise), noise and "fit"
    quick, dense = (il.fit(process, y, t, noise=noise, method=m) for m in (None, "dense"))
    assert quick.method == method
    assert quick.params == pytest.approx(dense.params, rel=1e-4, abs=1e-5)
    assert quick.stderr == pytest.approx(dense.stderr, rel=1e-3)
    assert quick.residuals.statistic == pytest.approx(dense.residuals.statistic, abs=1e-4)


def test_a_nearly_singular_matrix_is_left_to_the_dense_method():
    assert il.condition(K.SquaredExponential(1, 2), np.sin(EVEN / 3), EVEN).method == "dense"


def test_a_users_kernel_is_checked_on_even_times():
    box = K.Function(lambda s, t: 1.0 * (np.abs(s - t) < 0.9), stationary=True)
    with pytest.raises(ValueError, match="not positive semidefinite"):
        il.loglik(box, np.sin(EVEN), EVEN, noise=3)
    with pytest.raises(ValueError, match="stationary=True"):
        il.loglik(K.Function(np.minimum, stationary=True), np.sin(EVEN), EVEN, noise=3)


def test_too_many_uneven_points_are_refused_with_the_way_out():
    t = np.sqrt(np.arange(10_001))
    with pytest.raises(ValueError, match=r"takes 10,000 by default.*even times.*method='dense'"):
        il.loglik(CAUCHY, np.sin(t), t, noise=0.1)
    with pytest.raises(ValueError, match="fits 4,000 by default"):
        il.fit(NOISE(0.7), np.sin(t[:4001]), t[:4001])
    for method in "toeplitz", "recursive":
        with pytest.raises(ValueError, match=f"method='{method}' is for"):
            il.loglik(CAUCHY, np.sin(t), t, noise=0.1, method=method)


def test_a_motion_with_no_noise_has_its_fitted_noise_at_the_bound():
    path = il.simulate(MOTION(0.7), 300, dt=1, rng=1).x[0]
    smoothed = np.convolve(path, [0.5, 0.5], "valid")
    with pytest.warns(il.AccuracyWarning, match="on a bound: noise = 0"):
        assert il.fit(MOTION(0.5), smoothed, dt=1, noise="fit").observations == 299


def test_a_kernels_only_scale_is_no_faint_noise():
    path = il.simulate(MOTION(0.5), 600, dt=1, rng=1).x[0]
    assert il.fit(NOISE(0.5), path, dt=1).stderr["hurst"] < 0.01
