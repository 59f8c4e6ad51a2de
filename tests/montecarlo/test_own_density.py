import math
import pickle

import numpy as np
import pytest
from checks import assert_law, assert_mean
from options import DRIFTING, assert_near
from scipy import stats

import itolab as il

LINE, HALF = (-np.inf, np.inf), (0, np.inf)


def bell(x):
    return math.exp(-x * x / 2)


def far_apart(x):
    return 0.25 * stats.norm.cdf(x, -40) + 0.75 * stats.norm.cdf(x, 300, 0.5)


@pytest.mark.parametrize(
    ("density", "support", "cdf"),
    [
        (bell, LINE, stats.norm.cdf),
        (lambda x: 1 / (1 + x * x), LINE, stats.cauchy.cdf),
        (lambda x: np.exp(-x) / np.sqrt(x), HALF, stats.gamma(0.5).cdf),
        (lambda x: np.exp(x), (-np.inf, 0), lambda x: np.exp(x)),
        (lambda x: x * (1 - x) ** 4, (0, 1), stats.beta(2, 5).cdf),
        (lambda x: 1.0 if 2 < x < 5 else 0.0, LINE, stats.uniform(2, 3).cdf),
        (lambda x: bell(x + 40) + 6 * bell(2 * (x - 300)), LINE, far_apart),
    ],
)
def test_both_methods_give_the_law(density, support, cdf):
    law, levels = il.from_density(density, support, method="rejection"), np.linspace(1e-4, 1 - 1e-4, 50)
    np.testing.assert_allclose(cdf(law.ppf(levels)), levels, atol=1e-8)
    np.testing.assert_allclose(law.cdf(law.ppf(levels)), levels, atol=1e-8)
    assert_law(law.rvs(size=20_000, random_state=1), cdf)


def test_it_serves_as_a_start_a_jump_and_in_expect():
    law = il.from_density(lambda x: 1000 + np.log(x) - x, HALF, log=True)
    assert (law.mean(), law.var(), law.pdf(1)) == pytest.approx((2, 2, math.exp(-1)), rel=1e-6)
    assert_near(il.expect(law, lambda x: x * x, tol=1e-3, rng=1), 6, 1e-3)
    jumping = DRIFTING.replace(jumps=il.Jumps(3, law))
    assert_mean(il.simulate(jumping, [0, 1], x0=law, paths=20_000, rng=1).x, [2, 8.5])


@pytest.mark.parametrize("freedom", [1.5, 2, 2.1, 5])
def test_moments_with_power_tails(freedom):
    law, truth = il.from_density(lambda x: (1 + x * x / freedom) ** (-0.5 * freedom - 0.5)), stats.t(freedom)
    assert law.var() == pytest.approx(truth.var(), rel=1e-6)


@pytest.mark.parametrize("share", [0.5, 1e-3, 1e-6])
def test_a_spike_on_a_broad_base(share):
    law = il.from_density(lambda x: (1 - share) * bell(x) + share * 1e3 * bell(1e3 * (x - 1.3)))
    x = np.array([-1, 1.299, 1.3005, 2])
    truth = (1 - share) * stats.norm.cdf(x) + share * stats.norm.cdf(x, 1.3, 1e-3)
    np.testing.assert_allclose(law.cdf(x), truth, atol=1e-10, rtol=0)
    np.testing.assert_allclose(law.ppf(truth), x, atol=1e-8)


def test_it_pickles():
    assert pickle.loads(pickle.dumps(il.from_density(bell))).ppf(0.9) == pytest.approx(stats.norm.ppf(0.9))


@pytest.mark.parametrize(
    ("density", "support", "message"),
    [
        (lambda x: x * np.exp(-x * x), LINE, "negative"),
        (lambda x: 1 / (1 + x), HALF, "no finite integral"),
        (lambda x: 0 * x, LINE, "zero wherever"),
        (np.sqrt, LINE, "NaN"),
        (bell, (1, 0), "lower < upper"),
    ],
)
def test_bad_densities(density, support, message):
    with pytest.raises(ValueError, match=message):
        il.from_density(density, support)
