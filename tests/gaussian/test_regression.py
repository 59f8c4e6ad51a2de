"""The likelihood and the posterior of kernels, against plain linear algebra, scikit-learn and published values."""

import pickle
import tracemalloc
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import itolab as il
from itolab.gaussian import filtering, system

K = il.kernels
DATA = Path(__file__).parents[3] / "shared" / "data"
EXACT = [
    K.Exponential(1.3, 0.7),
    K.Matern32(0.8, 1.7),
    K.Matern52(2.0, 0.9),
    K.DampedOscillator(1.1, 2.3, 6.0),
    K.DampedOscillator(1.1, 2.3, 0.5),
    K.DampedOscillator(1.1, 2.3, 0.1),
    K.Brownian(0.6) * 2 + K.Constant(1.5),
    K.Matern32(1.0, 3.0) * K.DampedOscillator(0.7, 1.1, 2.0) + K.Exponential(0.4, 0.3) + K.White(0.2),
]
APPROXIMATE = [K.SquaredExponential(1.2, 0.8), K.Periodic(0.9, 1.3, 2.2) * K.Matern32(1.0, 9.0)]


def awkward(offset=0.0, count=40):
    """Unsorted, repeated and far apart, with gaps, and with noise that differs and is sometimes zero."""
    rng = np.random.default_rng(0)
    t = rng.uniform(0.1, 12, count)
    t[3], t[4], t[5], t[6] = t[10], t[11] + 1e-7, 3000.0, 3000.5
    y, noise = rng.normal(size=count), rng.uniform(0.05, 0.4, count)
    y[[7, 20]], noise[[0, 3, 5]] = np.nan, 0
    return t + offset, y, noise, np.array([5.0, 0.05, t[10], 13.0, 5.0, 1500.0, 3001.0]) + offset


def by_hand(kernel, t, y, noise, s):
    kept = ~np.isnan(y)
    t, y, noise = t[kept], y[kept], noise[kept]
    matrix = kernel.shared(t[:, None], t) + np.diag(noise**2 + kernel.white(t))
    cross = kernel.shared(s[:, None], t)
    covariance = kernel.shared(s[:, None], s) + kernel.white(s) * np.eye(len(s))
    loglik = -0.5 * (y @ np.linalg.solve(matrix, y) + np.linalg.slogdet(2 * np.pi * matrix)[1])
    return loglik, cross @ np.linalg.solve(matrix, y), covariance - cross @ np.linalg.solve(matrix, cross.T)


@pytest.mark.parametrize("method", ["kalman", "dense"])
@pytest.mark.parametrize("kernel", EXACT, ids=repr)
def test_awkward_data(kernel, method):
    t, y, noise, s = awkward(2_450_000 * kernel.is_stationary)
    loglik, mean, covariance = by_hand(kernel, t, y - 0.3, noise, s)
    gp = il.GaussianProcess(kernel, mean=0.3)
    post, found = (
        il.condition(gp, y, t, noise=noise, method=method),
        il.loglik(gp, y, t, noise=noise, method=method),
    )
    assert (post.method, found.method, found.observations, found.jitter) == (method, method, 38, 0)
    assert_allclose([found, post.loglik], loglik, rtol=1e-10)
    assert_allclose(post.mean(s), mean + 0.3, atol=1e-9)
    assert_allclose(post.var(s), covariance.diagonal(), atol=1e-9)
    assert_allclose(post.covariance(s), covariance, atol=1e-9)
    assert_allclose(post.covariance(s[:2], s[2:]), covariance[:2, 2:], atol=1e-9)


@pytest.mark.parametrize("method", ["kalman", "dense"])
@pytest.mark.parametrize("kernel", EXACT + APPROXIMATE, ids=repr)
def test_gradient(kernel, method):
    t, y, noise, _ = awkward()
    t, noise, gp = np.minimum(t, 30), noise + 0.1, il.GaussianProcess(kernel, mean=0.3)
    gradient = il.loglik(gp, y, t, noise=noise, method=method, gradient=True).gradient

    def slope(name, h=1e-6):
        def at(shift):
            moved = gp if name == "noise" else gp.with_params({name: gp.params[name] + shift})
            own = noise + shift * np.arange(len(t)) * (name == "noise")
            return by_hand(moved.kernel, t, y - moved.level, own, t[:1])[0]

        return (at(h) - at(-h)) / (2 * h)

    gradient["noise"] = gradient["noise"] @ np.arange(len(t))
    assert_allclose(list(gradient.values()), [slope(name) for name in gradient], rtol=1e-5, atol=1e-5)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(EXACT[:6]), min_size=3, max_size=3),
    st.lists(st.floats(-9, 4), min_size=1, max_size=12),
    st.floats(-2, 1),
    st.integers(-30, 30),
)
def test_any_gaps_and_units(terms, log_gaps, log_noise, power):
    t, unit = np.cumsum(10.0 ** np.array(log_gaps)), 2.0**power
    kernel, y, noise = (
        (terms[0] * terms[1] + terms[2]) * unit**2,
        unit * np.cos(t),
        np.full(len(t), unit * 10**log_noise),
    )
    loglik, mean, covariance = by_hand(kernel, t, y, noise, 1.1 * t)
    post = il.condition(kernel, y, t, noise=noise)
    assert_allclose(post.loglik, loglik, atol=1e-8)
    assert_allclose(post.mean(1.1 * t), mean, atol=1e-8 * unit)
    assert_allclose(post.var(1.1 * t), covariance.diagonal(), atol=1e-8 * unit**2)


def test_a_vague_level_does_not_swamp_the_smoother():
    t, s = np.arange(10.0), [-0.5, 0.0, 4.5]
    wide, wider = (il.condition(K.Constant(c) + K.Exponential(), np.sin(t), t, noise=0.1) for c in (1e3, 1e4))
    assert_allclose(wider.var(s), wide.var(s), atol=1e-6)


def test_exact_values_that_are_too_close_for_a_dense_matrix():
    t = np.arange(12) * 1e-3
    with mpmath.workdps(60):
        x = [[abs(mpmath.mpf(a) - b) * mpmath.sqrt(5) for a in t] for b in t]
        matrix, y = (
            mpmath.matrix([[(1 + r + r * r / 3) * mpmath.exp(-r) for r in row] for row in x]),
            np.sin(t),
        )
        column = mpmath.matrix(y.tolist())
        truth = -((column.T * matrix**-1 * column)[0] + mpmath.log(mpmath.det(2 * mpmath.pi * matrix))) / 2
    found = il.loglik(K.Matern52(), y, t)
    assert found.observations == 12
    assert_allclose(found, float(truth), rtol=1e-5)


@pytest.mark.parametrize("method", ["kalman", "dense"])
def test_scikit_learn_agrees(method):
    sk = pytest.importorskip("sklearn.gaussian_process")
    rng = np.random.default_rng(1)
    t, s = rng.uniform(0, 10, 60), np.linspace(-1, 11, 25)
    y = np.sin(t) + 0.2 * rng.normal(size=60)
    for ours, theirs in [
        (K.Exponential(1.5, 2.0), sk.kernels.Matern(2.0, nu=0.5)),
        (K.Matern32(1.5, 2.0), sk.kernels.Matern(2.0, nu=1.5)),
        (K.Matern52(1.5, 2.0), sk.kernels.Matern(2.0, nu=2.5)),
        (K.SquaredExponential(1.5, 2.0), sk.kernels.RBF(2.0)),
        (K.Periodic(1.5, 0.8, 6.0), sk.kernels.ExpSineSquared(0.8, 6.0)),
    ]:
        peer = sk.GaussianProcessRegressor(2.25 * theirs, alpha=0.04, optimizer=None).fit(t[:, None], y)
        post, tolerance = il.condition(ours, y, t, noise=0.2, method=method), 1e-9
        tolerance += 1e3 * post.error
        assert post.error < 1e-7
        assert_allclose(post.loglik, peer.log_marginal_likelihood_value_, atol=tolerance)
        assert_allclose(
            [post.mean(s), post.std(s)], peer.predict(s[:, None], return_std=True), atol=tolerance
        )


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_long_gaps(order):
    t, y = 2_450_000 + np.array([0.0, 700, 1500]), np.array([1, -2, 0.5])
    post = il.condition(K.Exponential(1, 0.2), y[order], t=t[order], noise=0.5)
    assert_allclose(
        [post.loglik, *post.mean(t), *post.var(t)], [-5.191531, 0.8, -1.6, 0.4, 0.2, 0.2, 0.2], 1e-6
    )


@pytest.mark.skipif(not DATA.exists(), reason="needs the data files")
def test_quasar_light_curve():
    table = pd.read_csv(DATA / "HE0435_Bonvin2016.rdb", sep="\t")
    gp = il.GaussianProcess(K.Exponential(0.2, 1000), mean=-11)
    found = il.loglik(gp, table["mag_A"], table["mhjd"], noise=table["magerr_A"])
    assert_allclose(found, 2250.912658, atol=1e-6)


@pytest.mark.parametrize("kernel", [K.Matern32(), K.Exponential(0.5) + K.Matern32()], ids=repr)
def test_segments_threads_and_unrolling_change_nothing(monkeypatch, kernel):
    rng = np.random.default_rng(2)
    t, s = rng.uniform(0, 1200, 12_000), rng.uniform(-5, 1205, 3000)
    y, few = np.sin(t) + 0.1 * rng.normal(size=len(t)), np.sort(s)[::300]

    def everything(threads):
        post = il.condition(kernel, y, t, noise=0.1, threads=threads)
        found = il.loglik(kernel, y, t, noise=0.1, gradient=True, threads=threads)
        return np.hstack(
            [found, *found.gradient.values(), post.mean(s), post.var(s), *post.covariance([*few, *few + 0.5])]
        )

    monkeypatch.setattr(system, "ALWAYS_UNROLLED", 0)
    monkeypatch.setattr(system, "UNROLLED_FROM", 10**9)
    whole = everything(1)
    monkeypatch.undo()
    monkeypatch.setattr(filtering, "SEGMENT_NUMBERS", 2**13)
    assert_allclose(everything(1), whole, rtol=1e-9, atol=1e-11)
    assert np.array_equal(everything(3), everything(1))


def test_memory_is_linear():
    t = np.arange(300_000.0)
    il.condition(K.Matern32(), t[:20_000], t[:20_000], noise=0.5).var(t[:9])
    tracemalloc.start()
    variance = il.condition(K.Matern32(), np.zeros(len(t)), t, noise=0.5).var(t + 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 120 * len(t)
    assert_allclose(
        variance[1000:-1000],
        il.condition(K.Matern32(), np.zeros(99), t[:99], noise=0.5, method="dense").var(49.5),
    )


def test_an_approximate_form_is_the_default_only_where_it_is_close():
    t = np.random.default_rng(3).uniform(0, 100, 1500)
    found, dense = (
        il.loglik(K.SquaredExponential(), np.sin(t), t, noise=0.1, method=m) for m in (None, "dense")
    )
    assert found.method == "kalman"
    assert 0 < found.error < 1e-6
    assert_allclose(found, dense, rtol=1e-7)
    assert il.loglik(K.SquaredExponential(), np.sin(t[:50]), t[:50], noise=0.1).method == "dense"
    assert il.GaussianProcess(K.SquaredExponential()).system(None, 10**4, 1e-14) is None


def test_data_may_come_in_batches():
    t, y, noise, s = awkward()
    gp = il.GaussianProcess(K.Matern52(), mean=np.cos)
    whole, first = il.condition(gp, y, t, noise=noise), il.condition(gp, y[:15], t[:15], noise=noise[:15])
    first = pickle.loads(pickle.dumps(first))
    assert_allclose(il.condition(first, y[15:], t[15:], noise=noise[15:]).mean(s), whole.mean(s))
    assert_allclose(first.loglik + il.loglik(first, y[15:], t[15:], noise=noise[15:]), whole.loglik)


def test_a_posterior_does_not_follow_the_callers_arrays():
    t, y, noise = np.arange(5.0), np.ones(5), np.full(5, 0.1)
    post, before = (
        il.condition(K.Matern32(), y, t, noise=noise),
        il.condition(K.Matern32(), 1 * y, 1 * t, noise=0.1),
    )
    t[:], y[:], noise[:] = 0, 0, 0
    assert_allclose(post.mean([0.5, 3]), before.mean([0.5, 3]))


def test_a_function_of_one_point_is_a_kernel():
    def ramp(s, t, slope):
        return slope * min(s, t) if s > 0 else 0.0

    t, y = np.array([0.5, 2.0, 1.0]), np.array([0.3, -1.0, 0.2])
    found = il.loglik(K.Function(ramp, slope=4.0), y, t, gradient=True)
    truth = il.loglik(K.Brownian(2.0), y, t, gradient=True)
    assert_allclose(found, stats.multivariate_normal(cov=4 * np.minimum.outer(t, t)).logpdf(y))
    assert_allclose(found.gradient["slope"], truth.gradient["sigma"] / 4)


def test_independent_normals():
    process = il.IndependentNormal(mean=np.sin, variance=lambda t: 0.25 * t)
    t, y = np.array([2.0, 1.0, 4.0]), np.array([0.3, -1.0, 0.2])
    assert_allclose(
        il.loglik(process, y, t, noise=0.3), stats.norm(np.sin(t), np.sqrt(t / 4 + 0.09)).logpdf(y).sum()
    )
    post = il.condition(process, y, t)
    assert_allclose([post.mean([1, 3]), post.var([1, 3])], [[-1, np.sin(3)], [0, 0.75]])
    found = il.loglik(il.IndependentNormal(0.0, 2.0), y, t, gradient=True)
    assert_allclose(found.gradient["variance"], (y @ y / 4 - 1.5) / 2)


def test_a_singular_matrix_serves_only_what_the_jitter_cannot_move():
    t = np.linspace(0, 5, 50)
    post = il.condition(K.SquaredExponential(), np.sin(t), t)
    assert 0 < post.jitter <= 1e-9
    assert "jitter" in repr(post)
    assert_allclose(post.mean(t[:-1] + 0.05), np.sin(t[:-1] + 0.05), atol=1e-6)
    assert_allclose([post.mean(30.0), post.var(30.0)], [0, 1], atol=1e-12)
    assert np.isnan(post.loglik)
    for question in post.mean, post.var, post.covariance, lambda s: il.simulate(post, s):
        with pytest.raises(ValueError, match=r"rounding decides the \w+ at t = 7.*about 1e-05"):
            question([1.0, 7.0])
    with pytest.raises(ValueError, match="singular to 16 digits"):
        il.loglik(K.SquaredExponential(), np.sin(t), t)
    with pytest.raises(ValueError, match="singular to 16 digits"):
        il.loglik(K.SquaredExponential(), [np.sin(t), np.cos(t)], [t, t])
    advised = il.condition(K.SquaredExponential(), np.sin(t), t, noise=1e-5)
    assert np.isfinite([advised.loglik, *advised.mean(np.arange(9)), *advised.var(np.arange(9))]).all()


@pytest.mark.parametrize("method", ["kalman", "dense"])
def test_exact_repeats(method):
    once = il.loglik(K.Matern32(), [1, 2], [0, 1], method=method)
    assert_allclose(il.loglik(K.Matern32(), [1, 2, 1], [0, 1, 0], method=method), once)
    with pytest.raises(ValueError, match=r"two exact observations at t = 0 disagree: 1 and 1\.5"):
        il.condition(il.GaussianProcess(K.Matern32(), mean=4), [1, 2, 1.5], [0, 1, 0], method=method)
    with pytest.raises(ValueError, match=r"no room for 3 at t = 0"):
        il.condition(K.Brownian(), [3, 2], [0, 1], method=method)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: il.loglik(il.GaussianProcess(lambda s, t: abs(s - t)), [1, 2], [0, 1], noise=9),
            "not positive semi",
        ),
        (
            lambda: il.simulate(il.GaussianProcess(lambda s, t: 1.0 * (abs(s - t) < 1)), 5),
            "not positive semi",
        ),
        (lambda: il.GaussianProcess(lambda s, t: s - t - 1).var([0, 1]), "not positive semi"),
        (lambda: il.simulate(il.GaussianProcess(lambda s, t: np.exp(s - t)), 1), "not symmetric"),
        (lambda: K.Matern32() + -1, "not positive semi"),
        (
            lambda: il.loglik(K.Function(lambda s, t: s * t), np.zeros(10**6), dt=1),
            r"1,000,000 points are too many",
        ),
        (lambda: K.Matern32(lengthscale=0), "lengthscale must be positive"),
        (lambda: K.Matern32().with_params(length=1), "Did you mean 'lengthscale'"),
        (lambda: il.GaussianProcess(K.Matern32), "needs its brackets"),
        (lambda: il.loglik(K.Matern32(), [1, 2], [0, 1, 2]), "x has 2 values"),
        (lambda: il.loglik(K.Matern32(), [1, 2]), "give the times"),
        (lambda: il.loglik(K.Matern32(), [1, np.inf], dt=1), "must be finite"),
        (lambda: il.loglik(K.Matern32(), [1, 2], [0, np.nan]), "must be finite"),
        (lambda: il.loglik(K.Matern32(), [np.nan, None], dt=1), "all are missing"),
        (lambda: il.loglik(K.Matern32(), [1, 2], dt=1, noise=[0.1, -1]), "0 or more"),
        (lambda: il.loglik(K.Brownian(), [1, 2], [-1, 1]), "starts at time 0"),
        (lambda: il.loglik(K.Function(np.minimum), [1], [1], method="kalman"), "state-space form"),
        (lambda: il.simulate(K.Matern32(), 1, x0=0), "x0"),
        (lambda: il.stationary(K.Brownian()), "no stationary law"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
