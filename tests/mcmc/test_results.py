"""Diagnostics against ArviZ, what a result offers, and bad input."""

import pickle
import warnings

import matplotlib
import numpy as np
import pytest
from mcmc_support import banana, gamma, normal, sample
from scipy import signal, special, stats

import itolab as il


@pytest.fixture(scope="module")
def arviz():
    with warnings.catch_warnings(action="ignore"):
        return pytest.importorskip("arviz")


@pytest.fixture(scope="module")
def draws():
    return sample(banana, [0, 0], chains=4)


def autoregression(coefficient, chains, length):
    return signal.lfilter([1], [1, -coefficient], np.random.default_rng(0).normal(size=(chains, length)))


SERIES = {
    "slow": autoregression(0.95, 4, 1001),
    "antithetic": autoregression(-0.7, 4, 500),
    "tied": autoregression(0.5, 3, 400).round(),
    "apart": autoregression(0.5, 4, 300) + np.arange(4)[:, None],
    "heavy": np.sinh(2 * autoregression(0.8, 2, 800)),
    "long": autoregression(0.9, 3, 9001),
    "long and slow": autoregression(0.998, 2, 5000),
    "short": autoregression(0.3, 2, 11),
}


@pytest.mark.parametrize("name", SERIES)
def test_diagnostics_agree_with_arviz(arviz, name):
    x = SERIES[name]
    assert il.mcmc.rhat(x) == pytest.approx(float(arviz.rhat(x)), rel=1e-9)
    for kind in "bulk", "tail", "mean":
        options = {"prob": (0.05, 0.95)} if kind == "tail" else {}
        assert il.mcmc.ess(x, kind) == pytest.approx(float(arviz.ess(x, method=kind, **options)), rel=1e-9)
    assert il.mcmc.standard_error(x) == pytest.approx(arviz.mcse(x).item(), rel=1e-9)


def test_an_autoregressions_correlations():
    x = autoregression(0.8, 8, 20_000)
    np.testing.assert_allclose(il.mcmc.autocorrelation(x, 5), 0.8 ** np.arange(6), atol=0.02)
    assert il.mcmc.ess(x) == pytest.approx(x.size / 9, rel=0.1)


def test_to_arviz(arviz, draws):
    data = draws.to_arviz()
    np.testing.assert_array_equal(data.posterior["x"], draws.x)
    np.testing.assert_allclose(arviz.ess(data)["x"], draws.ess)


def test_a_result_prints_tabulates_and_pickles(draws):
    assert "exact" in str(draws)
    assert list(draws.summary().index) == ["x[0]", "x[1]"]
    np.testing.assert_array_equal(draws.summary()["rhat"], pickle.loads(pickle.dumps(draws)).rhat)


@pytest.mark.parametrize(("kind", "shape"), [("trace", (2, 2)), ("autocorrelation", (2,)), ("pairs", (2, 2))])
def test_plots(draws, kind, shape):
    matplotlib.use("Agg")
    from matplotlib import pyplot

    axes = draws.plot(kind)
    assert axes.shape == shape
    assert axes.reshape(2, -1)[1, 0].get_ylabel() == "x[1]"
    own = pyplot.subplots()[1]
    assert draws.plot(kind, components="x[1]", ax=own) is own
    pyplot.close("all")


def test_separate_modes_are_called_out():
    with pytest.warns(il.AccuracyWarning, match="not mixed"):
        s = sample(lambda x: np.logaddexp(normal(x - 20), normal(x + 20)), il.PerPath([-20, 20] * 16))
    assert not s.mixed
    assert "NOT MIXED" in str(s)


def test_a_funnel_is_called_out():
    with pytest.warns(il.AccuracyWarning):
        sample(
            lambda x: normal(x[0] / 3) + np.sum(normal(x[1:] / np.exp(x[0])) - x[0]), np.ones(10), chains=4
        )


def test_a_step_too_large():
    with pytest.warns(il.AccuracyWarning, match="step=10 is too large"):
        sample(normal, 1.0, step=10)
    for logp, step in (normal, 2.5), (lambda x: -(x**4), 1):
        with pytest.raises(il.DivergenceError, match="energy ran away"):
            sample(logp, 1.0, method="ula", step=step)


def test_a_wrong_gradient():
    with pytest.warns(il.AccuracyWarning, match="grad does not match"):
        sample(normal, 0.5, grad=lambda x: -1.5 * x)


@pytest.mark.parametrize(
    ("logp", "x0", "options", "message"),
    [
        (gamma, -1.0, {}, "not finite at the start"),
        (gamma, 0.0, {"step": 0.1}, "not finite at the start"),
        (gamma, il.PerPath([1, -1]), {}, "of chain 1"),
        (normal, np.nan, {}, "x0"),
        (normal, None, {}, "x0 is missing"),
        (normal, [0, 0], {}, "one number"),
        (np.square, 0.0, {}, "no finite integral"),
        (lambda x: normal(x[0]), [0, 0], {}, r"along x\[1\]"),
        (lambda x: -np.logaddexp(0, x), 0.0, {}, "no finite integral"),
        (normal, 0.0, {"method": "nuts"}, "hmc"),
        (normal, 0.0, {"step": 0}, "step"),
        (normal, 0.0, {"draws": 0}, "draws"),
        (normal, 0.0, {"draws": 10**12}, "il.mcmc.average"),
        (normal, 0.0, {"friction": 1}, "belongs to"),
        (normal, 0.0, {"bounds": (1, 2)}, "outside its bounds"),
        (normal, 0.0, {"preconditioner": -1}, "positive"),
        (normal, 0.0, {"proposal": lambda x, rng: -x}, "needs log_q"),
        (normal, 0.0, {"prior": [stats.norm()] * 2}, "2 distributions"),
        (lambda mu: normal(mu), {"mu": 0}, {"prior": {"m": stats.norm()}}, "mu"),
        (stats.multivariate_normal([1, 2]), 0.0, {}, r"shape \(2,\)"),
        (stats.gamma, 1.0, {}, "needs its parameters"),
        (stats.poisson(2), None, {}, "discrete"),
        (stats.dirichlet([1, 1]), [0.5, 0.5], {}, "all but the last"),
    ],
)
def test_bad_input(logp, x0, options, message):
    with pytest.raises(ValueError, match=message):
        il.mcmc.sample(logp, x0, rng=1, **options)


def test_a_gradient_method_without_a_gradient():
    with pytest.warns(il.PerformanceWarning), pytest.raises(ValueError, match="give grad"):
        sample(lambda x: -special.iv(0, x), 0.0, method="mala")
