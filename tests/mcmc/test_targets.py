"""Warm-up with no options, and the many ways to give a target."""

import math

import numpy as np
import pandas
import pytest
from checks import assert_law
from hypothesis import given, settings
from hypothesis import strategies as st
from mcmc_support import COVARIANCE, MEAN, assert_average, gaussian, sample
from scipy import special, stats

import itolab as il
from itolab.mcmc.density import Density, unknowns
from itolab.mcmc.preparation import Built, Options, Sampler


@pytest.mark.parametrize(("size", "method"), [(5, None), (5, "mala"), (5, "rwm"), (80, None)])
def test_scales_from_a_thousandth_to_a_thousand(size, method):
    scales = np.geomspace(1e-3, 1e3, size)
    s = sample(lambda x: -0.5 * np.sum(((x - 5) / scales) ** 2), np.zeros(size), 2000, method=method)
    assert s.mixed or method == "rwm"
    assert_average(((s.x - 5) / scales).mean(axis=2), 0)
    np.testing.assert_allclose(s.std(), scales, rtol=0.05)


@pytest.mark.parametrize("method", ["hmc", "mala", "rwm"])
def test_a_start_far_out_in_a_heavy_tail(method):
    scales = np.geomspace(1e-3, 1e3, 10)
    s = sample(stats.t(5, 5, scales), np.zeros(10), method=method, chains=8, thin=20)
    np.testing.assert_allclose(s.quantile(0.75) - 5, stats.t(5).ppf(0.75) * scales, rtol=0.15)


def test_correlated_scales_get_a_dense_preconditioner():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(20, 20)))[0]
    whitening = (rotation / np.geomspace(1e-3, 1e3, 20)).T
    s = sample(lambda x: -0.5 * np.sum((whitening @ x) ** 2), np.ones(20), chains=8)
    np.testing.assert_allclose(whitening @ s.preconditioner @ whitening.T, np.eye(20), atol=0.05)
    assert s.ess.min() > 2000


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(-1e4, 1e4), st.floats(-6, 6))
def test_any_place_and_scale(mean, exponent):
    scale = 10.0**exponent
    s = sample(lambda x: -0.5 * ((x - mean) / scale) ** 2, 0.0)
    assert_average(((s.x - mean) / scale) ** 2, 1)


@pytest.mark.parametrize("given", [COVARIANCE, np.diag(COVARIANCE)])
def test_a_given_preconditioner_is_kept(given):
    s = sample(gaussian, [0, 0], preconditioner=given)
    np.testing.assert_allclose(s.preconditioner, given)
    assert_average((s.x - MEAN).prod(axis=2), COVARIANCE[0, 1])


def test_a_given_warm_up_is_kept():
    assert sample(gaussian, [0, 0], warmup=333).warmup == 333


@pytest.mark.parametrize(
    "law",
    [
        stats.gamma(0.3),
        stats.beta(0.5, 0.5),
        stats.t(3, 10, 2),
        stats.cauchy(),
        stats.lognorm(2),
        stats.truncnorm(1, 3),
        stats.uniform(-3, 1),
        stats.vonmises(0.5, 1),
        stats.Normal(mu=1, sigma=2),
        stats.Uniform(a=1, b=4),
    ],
)
def test_scipy_laws(law):
    s = sample(law, draws=400, chains=400)
    assert_law(s.x[:, -1], law.cdf)


def test_products_and_joint_laws():
    assert_average(sample([stats.norm(1), stats.expon(scale=2)]).x, [1, 2])
    assert_average(sample({"a": stats.norm(1), "b": stats.expon(scale=2)})["b"], 2)
    assert_average(sample(stats.multivariate_normal(MEAN, COVARIANCE)).x, MEAN)
    assert_average(sample(stats.dirichlet([1, 2, 1])).x, [0.25, 0.5])


def test_a_law_without_a_formula_is_named():
    with pytest.warns(il.PerformanceWarning, match="SciPy's rice"):
        s = sample(stats.rice(2), draws=200, chains=16, warmup=100, thin=1)
    assert_average(s.x, stats.rice(2).mean())


def test_a_conjugate_posterior_by_name():
    counts = np.array([3, 0, 4, 2, 5])
    s = sample(lambda rate: stats.poisson.logpmf(counts, rate).sum(), prior={"rate": stats.gamma(2)})
    assert s.bounds == {"rate": (0, math.inf)}
    assert_average(s["rate"], 16 / 6)


def test_a_support_that_is_no_box():
    disc = sample(lambda x: 0.0 if x @ x < 1 else -np.inf, [0.5, 0.5])
    assert_average(disc.x**2, 0.25)
    ordered = sample(lambda x: -0.5 * x @ x if x[0] < x[1] else -np.inf, [0, 1])
    assert_average(ordered.x, np.array([-1, 1]) / math.pi**0.5)


def test_given_bounds_truncate():
    s = sample(lambda x: -0.5 * x @ x, [1, -1, 0], bounds=[(0, None), (None, 0), (-1, 2)])
    assert_average(s.x, [stats.halfnorm.mean(), -stats.halfnorm.mean(), stats.truncnorm(-1, 2).mean()])


def test_a_sum_over_data_is_a_loop():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(10**5, 3))
    y = design @ [1, -2, 0.5] + rng.normal(size=10**5)

    def logp(beta):
        return -0.5 * np.sum((y - design @ beta) ** 2)

    chains = Sampler(logp, np.zeros(3), Options(step=1e-3, warmup=0)).warm_up(lambda done: None)
    assert len(chains.program.nodes) < 1000
    s = sample(logp, np.zeros(3), 500, chains=4)
    assert np.all(abs(s.mean() - np.linalg.lstsq(design, y)[0]) < 4 * s.standard_error)
    np.testing.assert_allclose(s.std(), 10**-2.5, rtol=0.1)


DATA = np.append(np.random.default_rng(0).normal(1, 1, 400), [0, 1, 1, -1])
COLUMN = pandas.Series(DATA)


def with_a_loop(m):
    total = 0
    for i, value in enumerate(DATA.tolist()):
        total -= 0.25 * (value - m) ** 2 + 0.25 * (DATA[i] - m) ** 2
    return total


@pytest.mark.parametrize(
    "logp",
    [
        with_a_loop,
        lambda m: sum(stats.norm.logpdf(value, m) for value in DATA),
        lambda m: -0.5 * np.sum([(value - m) ** 2 for value in DATA + 1e-9]),
        lambda m: -0.5 * ((COLUMN - m) ** 2).sum(),
    ],
)
def test_other_ways_to_sum_over_data(logp):
    assert (
        len(Sampler(logp, 0.0, Options(step=0.01, warmup=0)).warm_up(lambda done: None).program.nodes) < 500
    )
    s = sample(logp, 0.0)
    assert_average(s.x, DATA.mean())
    assert_average((s.x - DATA.mean()) ** 2, 1 / len(DATA))


def test_a_loop_over_the_unknowns():
    def walk(x):
        return -0.5 * x[0] ** 2 - 0.5 * sum((x[i] - 0.5 * x[i - 1]) ** 2 for i in range(1, 150))

    s = sample(walk, np.zeros(150), 300, chains=16)
    assert_average(np.mean(s.x[..., 21:] * s.x[..., 20:-1], axis=2), 0.5 / 0.75)


def test_a_hierarchy_that_starts_with_equal_groups():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(60, 1)) + rng.normal(size=(60, 5))
    s = sample(
        lambda tau, u: stats.norm.logpdf(y, u[:, None]).sum() + stats.norm.logpdf(u, 0, tau).sum(),
        {"tau": 1, "u": np.zeros(60)},
        chains=16,
    )
    grid = np.linspace(0.3, 3, 500)
    weights = np.exp(stats.norm.logpdf(y.mean(axis=1)[:, None], 0, np.sqrt(grid**2 + 0.2)).sum(axis=0))
    assert s.warmup < 1000
    assert_average(s["tau"], np.average(grid, weights=weights))


def bessel(x):
    """The exponential law, by a function that cannot be traced."""
    return math.log(special.kv(0.5, x) * math.sqrt(x))


@pytest.mark.parametrize(("grad", "method"), [(None, "rwm"), (lambda x: -1.0, "hmc")])
def test_a_density_that_cannot_be_traced(grad, method):
    with pytest.warns(il.PerformanceWarning, match="kv"):
        s = sample(bessel, 1.0, 300, chains=16, grad=grad, thin=2)
    assert s.method == method
    assert_average(s.x, 1)


@pytest.mark.parametrize(("size", "chains"), [(1, 3), (3, 4), (60, 2)])
def test_calling_back_agrees_with_the_array_engine(size, chains):
    def logp(a, b):
        return -special.iv(0, a) - np.sum((b - a) ** 2)

    options = {"x0": {"a": 0.5, "b": np.zeros(size)}, "chains": chains, "step": 0.1, "warmup": 0}
    with pytest.warns(il.PerformanceWarning):
        compiled, arrays = (sample(logp, draws=15, engine=e, **options) for e in ("llvm", "arrays"))
    assert compiled.acceptance > 0
    np.testing.assert_allclose(compiled.x, arrays.x, atol=1e-9)


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_error_in_mid_run_is_raised(error):
    def logp(x):
        value = -special.iv(0, x)
        if x > 1:
            raise error
        return value

    with pytest.warns(il.PerformanceWarning), pytest.raises((ValueError, error)) as caught:
        sample(logp, 0.1, 10**5, step=1.0)
    assert isinstance(caught.value.__cause__ or caught.value, error)


def test_a_gradient_by_name():
    s = sample(
        lambda a, b: -(a**2) - b @ b / 2, {"a": 0, "b": [0, 0]}, grad=lambda a, b: {"b": -b, "a": -2 * a}
    )
    assert_average(s.x**2, [0.5, 1, 1])


def test_a_density_built_by_the_library():
    built = Built(lambda arguments: Density.of(2, (unknowns(2) @ unknowns(2)).at() * -0.5))
    assert_average(sample(built, [0, 0], 300, chains=16).x ** 2, 1)


def test_named_arrays_and_a_start_for_each_chain():
    x0 = {"w": np.zeros((2, 3)), "b": il.PerPath(np.linspace(-1, 1, 32))}
    s = sample(lambda w, b: -0.5 * np.sum((w - np.arange(3)) ** 2) - 0.5 * b**2, x0)
    assert s["w"].shape == (32, 1000, 2, 3)
    assert_average(s["w[1, 2]"], 2)
