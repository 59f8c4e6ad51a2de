import numpy as np
import pytest
from options import (
    CALL,
    DRIFTING,
    GBM,
    HESTON,
    assert_near,
    black_scholes,
    digital,
    down_and_out,
    heston_call,
    slope,
)
from scipy import stats

import itolab as il

BASE = {"S": 100, "r": 0.05, "sigma": 0.2}


@pytest.mark.parametrize(
    ("payoff", "price", "way", "accuracy"),
    [
        (CALL, black_scholes, "pathwise", 0.002),
        ("exp(-r)*(S > 100)", digital, "differences", 0.02),
        (CALL + "*(low > 90)", down_and_out, "pathwise", 0.002),
        (CALL + "*(log(low) > log(90))", down_and_out, "differences", 0.05),
    ],
)
def test_black_scholes(payoff, price, way, accuracy):
    e = il.expect(
        GBM,
        payoff,
        1,
        x0=100,
        wrt=list(BASE),
        track={"low": il.Minimum()},
        estimator="qmc",
        paths=2**18,
        rng=1,
    )
    for name in BASE:
        truth = slope(price, BASE, name)
        assert_near(e.gradient[name], truth, accuracy * abs(truth))
        assert e.gradient[name].reductions == (way,)


def test_the_barrier_and_the_strike_as_parameters():
    values = {"B": 90, "K": 100}
    e = il.expect(
        GBM,
        "exp(-r)*max(S - K, 0)*(low > B)",
        1,
        x0=100,
        params=values,
        wrt="B",
        track={"low": il.Minimum()},
        rng=1,
    )
    assert_near(e.gradient["B"], slope(down_and_out, {**BASE, "B": 90}, "B"), 0.01)


@pytest.mark.parametrize(
    ("payoff", "options", "accuracy", "pathwise"),
    [
        (CALL, {}, 0.01, "S V r kappa theta xi rho"),
        (CALL + " + 0*V", {}, 0.2, "S r rho"),
        (CALL, {"method": "qe", "dt": 1 / 32}, 0.2, ""),
    ],
    ids=["fourier", "series", "qe"],
)
def test_every_heston_sensitivity_with_fellers_condition_violated(payoff, options, accuracy, pathwise):
    start, params = {"S": 100, "V": 0.04}, {"r": 0.03, "kappa": 1.5, "theta": 0.04, "xi": 0.7, "rho": -0.7}
    e = il.expect(
        HESTON,
        payoff,
        1,
        x0=start,
        params=params,
        wrt=[*start, *params],
        paths=2**17,
        estimator="qmc",
        rng=1,
        **options,
    )
    for name in (*start, *params):
        truth = slope(heston_call, start | params, name)
        assert_near(e.gradient[name], truth, accuracy * abs(truth))
    assert all(e.gradient[name].reductions == ("pathwise",) for name in pathwise.split())


def test_a_continuous_average_is_pathwise():
    e = il.expect(GBM, "A", 1, x0=100, wrt="r", track={"A": il.Average()}, estimator="qmc", rng=1)
    assert_near(e.gradient["r"], slope(lambda r: 100 * np.expm1(r) / r, {"r": 0.05}, "r"), 0.01)
    assert e.gradient["r"].reductions == ("pathwise",)


def test_a_drift_that_jumps():
    """The stationary law is Laplace's, of mean size 1/(2k)."""
    model = il.SDE(lambda t, x, k, c: -k * np.sign(x - c), 1.0, params={"k": 2.0, "c": 0.5})
    e = il.expect(model, "x", 6, x0=0, wrt="c", dt=0.02, paths=20_000, rng=1)
    assert_near(e.gradient["c"], 1, 0.05)


def test_the_rate_of_jumps():
    model = il.SDE.parse("dX = dW + dN").replace(jumps=il.Jumps("lam", 2.0)).with_params(lam=3)
    assert_near(il.expect(model, "X", 1, x0=0, wrt="lam", rng=1).gradient["lam"], 2, 0.05)


def test_a_parameter_at_zero():
    model = il.SDE.parse("dX = -k*X*dt + dW", k=0)
    assert_near(il.expect(model, "X^2", 1, x0=1, wrt="k", rng=1).gradient["k"], -3, 0.05)


def test_a_vector_start_and_a_vector_payoff():
    model = il.SDE.parse("dX = Y*dt; dY = -X*dt + dW")
    e = il.expect(model, lambda x: x, 1, x0=[1, 2], wrt="x0", paths=1000, rng=1)
    np.testing.assert_allclose(
        e.gradient["x0"].value, [[np.cos(1), np.sin(1)], [-np.sin(1), np.cos(1)]], atol=1e-7
    )


def test_a_hitting_time_and_a_distribution():
    e = il.expect(
        DRIFTING, "min(tau, 150)", 150, x0=0, dt=1, wrt="mu", track={"tau": il.HittingTime(1)}, rng=1
    )
    assert_near(e.gradient["mu"], -4, 0.2)
    tail = il.expect(stats.norm(), lambda x, c: x > c, params={"c": 1.0}, wrt="c", rng=1)
    assert_near(tail.gradient["c"], -stats.norm.pdf(1), 0.01)
