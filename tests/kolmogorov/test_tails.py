import math

import numpy as np
import pytest
from scipy import stats

import itolab as il

DECAY, OU = il.SDE.parse("dX = -X*dt"), il.SDE.parse("dX = -X*dt + dW")
STARTS = {
    "cauchy": (stats.cauchy(), math.nan, math.inf),
    "half-cauchy": (stats.halfcauchy(), math.inf, math.inf),
    "pareto": (stats.pareto(1.5), 3, math.inf),
    "student": (stats.t(3, 1), 1, 3),
    "lognormal": (stats.lognorm(1), math.e**0.5, math.e * (math.e - 1)),
}


@pytest.mark.parametrize(("start", "mean", "variance"), STARTS.values(), ids=STARTS)
def test_a_start_with_long_tails_keeps_its_moments_or_its_lack_of_them(start, mean, variance):
    for model, added, rtol in (DECAY, 0, 1e-6), (OU, (1 - math.e**-2) / 2, 2e-3):
        law = il.density(model, 1, x0=start)
        expected = mean / math.e, variance / math.e**2 + added
        np.testing.assert_allclose((law.mean(), law.var()), expected, rtol=rtol)


def test_a_flow_that_gathers_the_tails_gives_moments():
    law = il.density(il.SDE.parse("dX = -X*abs(X)*dt"), 1, x0=stats.cauchy())  # X/(1 + |X|)
    assert (law.mean(), law.var()) == pytest.approx((0, 1 / math.pi), abs=1e-7)


def test_only_the_component_with_long_tails_loses_its_moments():
    law = il.density(il.SDE(0, 1, states=2), 1, x0=[stats.cauchy(), 0])
    np.testing.assert_allclose(law.mean(), [math.nan, 0], atol=1e-6)
    np.testing.assert_allclose(law.cov(), [[math.inf, math.nan], [math.nan, 1]], rtol=1e-3)


def test_a_sample_gives_no_mean_that_does_not_exist():
    law = il.density(OU, 1, x0=stats.cauchy(), method="simulation", rng=1)
    with pytest.warns(il.AccuracyWarning, match="may be infinite"):
        assert math.isnan(law.mean())


@pytest.mark.parametrize(("pull", "variance"), [(0.5, math.inf), (2, 1 / 3)])
def test_a_null_vector_with_students_tails(pull, variance):
    law = il.stationary(il.SDE.parse("dX = -a*X*dt + sqrt(1 + X^2)*dW", a=pull), method="pde")
    assert law.var() == pytest.approx(variance, rel=1e-4)


def test_extrapolation_leaves_no_holes_in_a_steep_tail():
    model, t = il.SDE(0, 1), np.array([0.05, 0.2, 1])
    x = np.linspace(-1, 1, 401) * 8 * t[0] ** 0.5
    law = il.density(model, t, x0=0, method="pde", tol=1e-2)
    assert np.isfinite(law.logpdf(x)).all()
