"""Values that nearly coincide or were already certain, variances of very different sizes, and dates."""

import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
from checks import assert_variance
from numpy.testing import assert_allclose
from scipy import stats

import itolab as il
from itolab.gaussian import filtering

K = il.kernels
DAYS = pd.Series(np.sin(np.arange(20.0)), pd.date_range("2024-03-01", periods=20, tz="UTC"))


def matern52(r):
    x = mpmath.sqrt(5) * abs(r)
    return (1 + x + x * x / 3) * mpmath.exp(-x)


def given(kernel, t, y, s, noise=0):
    """The posterior's mean and covariance and the log-likelihood, with 100 digits."""

    def matrix(rows, columns):
        return mpmath.matrix([[kernel(mpmath.mpf(a) - mpmath.mpf(b)) for b in columns] for a in rows])

    with mpmath.workdps(100):
        own, values = matrix(t, t) + mpmath.eye(len(t)) * mpmath.mpf(noise) ** 2, mpmath.matrix(y.tolist())
        gain = matrix(s, t) * own**-1
        penalty = values.T * own**-1 * values + mpmath.log(mpmath.det(2 * mpmath.pi * own))
        parts = gain * values, matrix(s, s) - gain * matrix(t, s), -penalty / 2
        return [np.array(part.tolist(), float).squeeze() for part in parts]


def cluster(spacing):
    t = np.array([-3, *spacing * np.arange(4), 2])
    return t, np.sin(t + 0.3), np.array([-4, -1, -0.1, 0.3, 1, 4])


@pytest.mark.parametrize("spacing", [1e-3, 1e-4, 1e-5, 1e-6])
def test_exact_values_that_nearly_coincide_keep_their_digits(spacing):
    t, y, s = cluster(spacing)
    mean, covariance, loglik = given(matern52, t, y, s)
    post = il.condition(K.Matern52(1, 1), y, t=t)
    assert_allclose(post.mean(s), mean, atol=1e-9)
    assert_allclose(post.var(s), covariance.diagonal(), atol=1e-9)
    assert_allclose(post.covariance(s), covariance, atol=1e-9)
    assert il.loglik(K.Matern52(1, 1), y, t=t) == pytest.approx(loglik, abs=1e-9)


@pytest.mark.parametrize("method", ["kalman", "dense"])
@pytest.mark.parametrize(
    ("kernel", "exact"),
    [(K.Matern52(1, 1), matern52), (K.SquaredExponential(1, 1), lambda r: mpmath.exp(-r * r / 2))],
    ids=["matern", "smooth"],
)
def test_a_cluster_is_right_or_refused(kernel, exact, method):
    refusals = {}
    for spacing in 0.1, 1e-2, 1e-3, 1e-5, 1e-7, 1e-9:
        t, y, s = cluster(spacing)
        mean, covariance, loglik = given(exact, t, y, s)
        truths = {"mean": mean, "var": covariance.diagonal(), "covariance": covariance, "loglik": loglik}
        for name, truth in truths.items():
            try:
                verb = il.loglik if name == "loglik" else il.condition
                found = verb(kernel, y, t=t, method=method)
                found = found if name == "loglik" else getattr(found, name)(s)
            except ValueError as error:
                refusals[spacing, name] = str(error)
            else:
                assert_allclose(found, truth, atol=1e-2 if name == "loglik" else 1e-4)
    assert all("rounding decides" in message for message in refusals.values())
    assert max(refusals)[0] < 0.1
    assert (1e-7, "loglik") in refusals


@pytest.mark.parametrize(
    ("kernel", "exact", "noise"),
    [
        (K.Matern52() + K.Constant(1e4), lambda r: matern52(r) + 10**8, 1e-3),
        (K.Matern52() + K.Constant(1e5), lambda r: matern52(r) + 10**10, 1e-2),
        (K.Matern52() + K.Constant(1e7), lambda r: matern52(r) + 10**14, 0),
        (
            K.Matern52() + K.Exponential(1e4, 1e9),
            lambda r: matern52(r) + 1e8 * mpmath.exp(-abs(r) / 1e9),
            1e-3,
        ),
        (K.Matern52(1e4), lambda r: matern52(r) * 10**8, 1e-3),
        (K.Constant(1e5), lambda r: 10**10, 0.5),
    ],
)
def test_a_vague_prior_leaves_small_variances_their_digits(kernel, exact, noise):
    t, s = np.arange(12.0), np.array([-1, -1e-3, 1e-3, 3.001, 3.5, 15, *[0, 3] * bool(noise)])
    mean, covariance, _ = given(exact, t, np.sin(t), s, noise)
    post, variances = il.condition(kernel, np.sin(t), t, noise=noise), covariance.diagonal()
    assert_allclose(post.mean(s), mean, atol=1e-7)
    assert_allclose(post.var(s), variances, rtol=1e-5)
    assert_allclose(post.covariance(s).diagonal(), variances, rtol=1e-5)
    assert_variance((il.simulate(post, s, paths=5000, rng=1).x - mean) / np.sqrt(variances), 1)


def test_a_cluster_may_span_segments(monkeypatch):
    t, s = 1e-4 * np.arange(200), [-1.0, -0.1, 0.5]
    whole = il.condition(K.Matern52(1, 1), np.sin(t), t=t).var(s)
    monkeypatch.setattr(filtering, "SEGMENT_NUMBERS", 1)
    assert_allclose(il.condition(K.Matern52(1, 1), np.sin(t), t=t).var(s), whole, atol=1e-7)
    assert_allclose(whole[:2], given(matern52, t[:12], np.sin(t[:12]), s)[1].diagonal()[:2], atol=1e-6)


def test_the_dense_method_owns_up_to_its_rounding():
    t = cluster(1e-2)[0]
    dense = il.loglik(K.Matern52(1, 1), np.sin(t), t=t, method="dense")
    assert abs(dense - il.loglik(K.Matern52(1, 1), np.sin(t), t=t)) < dense.rounding < 1
    assert "rounding, which is about" in repr(il.condition(K.Matern52(1, 1), np.sin(t), t=t, method="dense"))


@pytest.mark.parametrize("process", [K.Brownian(), il.FractionalBrownianMotion(0.5)])
def test_a_value_that_was_certain_does_not_count(process):
    value = il.loglik(process, [0, 1, 1.5], t=[0, 1, 2], method="dense")
    assert value == pytest.approx(stats.norm.logpdf([1, 0.5]).sum(), abs=1e-12)
    assert (value.observations, value.jitter) == (2, 0)
    assert il.condition(process, 0.0, t=0.0, method="dense").var(2.0) == 2
    with pytest.raises(ValueError, match=r"no room for 0\.1 at t = 0"):
        il.condition(process, [0.1, 1], t=[0, 1], method="dense")


def test_a_small_variance_is_drawn_as_well_as_a_large_one():
    t = np.geomspace(1e-15, 1e3, 7)
    x = il.simulate(il.GaussianProcess(np.minimum), t, paths=4000, rng=1).x
    for time, values in zip(t, x.T, strict=True):
        assert_variance(values, time)


@pytest.mark.parametrize("process", [K.Matern32(1, 3), il.SDE.parse("dX = -X*dt + dW")])
def test_a_posterior_of_dated_values_takes_dates(process):
    plain = il.condition(process, DAYS.to_numpy(), dt=1, noise=0.1)
    post = pickle.loads(pickle.dumps(il.condition(process, DAYS, noise=0.1, time_unit="days")))
    dates, t = pd.to_datetime(["2024-02-28 00:00", "2024-03-25 12:00"]), [-2, 24.5]
    assert_allclose(post.mean(dates), plain.mean(t))
    assert_allclose(post.covariance(dates), plain.covariance(t))
    assert post.var("2024-03-05") == pytest.approx(plain.var(4))
    assert_allclose(il.density(post, dates).std(), plain.std(t))
    assert_allclose(il.simulate(post, dates, rng=1).x, il.simulate(plain, t, rng=1).x)
    assert post.loglik == pytest.approx(il.loglik(process, DAYS, noise=0.1, time_unit="days"))
    assert post.plot(("2024-03-01", "2024-04-01")).get_xlabel() == "days since 2024-03-01"

    early = il.condition(process, DAYS[:10], noise=0.1, time_unit="days")
    assert_allclose(il.condition(early, DAYS[10:], noise=0.1).mean(dates), plain.mean(t))
    with pytest.raises(ValueError, match="counts time in days"):
        il.condition(early, DAYS[10:], time_unit="weeks")
    with pytest.raises(ValueError, match="plain numbers"):
        il.condition(plain, DAYS, noise=0.1)


def test_a_posterior_scores_dated_values_on_its_own_clock():
    options = {"noise": 0.1, "time_unit": "days"}
    early, kernel = il.condition(K.Matern32(1, 3), DAYS[:10], **options), K.Matern32(1, 3)
    truth = il.loglik(kernel, DAYS, **options) - early.loglik
    assert il.loglik(early, DAYS[10:], noise=0.1) == pytest.approx(truth)


def test_a_series_from_a_file_is_conditioned_on_its_own_times(tmp_path):
    (path := tmp_path / "flux.csv").write_text("date,flux\n2024-01-01,1.0\n2024-01-03,\n2024-01-08,2.0\n")
    post = il.condition(K.Brownian() + K.Constant(), il.read_series(path), time_unit="days")
    assert post.mean("2024-01-03") == pytest.approx(1 + 2 / 7)


def test_an_unstable_model_across_a_long_gap_is_right_or_refused():
    post = il.condition(il.SDE.parse("dX = X*dt + dW"), [1, 2], t=[0, 100])
    assert post.var(11.0) == pytest.approx(0.5, rel=1e-4)
    with pytest.raises(ValueError, match=r"grows by exp\(50\)"):
        post.var(50.0)
