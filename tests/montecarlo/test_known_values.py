"""Published values, each within the estimate's own error bar."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from options import (
    ASIAN,
    ASIAN_PRICE,
    CALL,
    CALL_PRICE,
    DRIFTING,
    GBM,
    HESTON,
    MONTHS,
    assert_near,
    heston_call,
)
from scipy import integrate, stats

import itolab as il

GEOMETRIC = "exp(-r)*max(exp(A) - 100, 0)"
KNOCKED_OUT = 8.6654716582


@pytest.mark.parametrize(
    ("payoff", "tracker", "truth"),
    [
        (CALL, None, CALL_PRICE),
        (GEOMETRIC, il.Average("log(S)"), 5.5468186338),
        (GEOMETRIC, il.Average("log(S)", at=MONTHS), 5.9402002216),
        (ASIAN, il.Average(at=MONTHS), 6.15604),
        (ASIAN, il.Average(), ASIAN_PRICE),
        (CALL + "*(A > 90)", il.Minimum(), KNOCKED_OUT),
        (CALL + "*(A > t)", il.HittingTime(90), KNOCKED_OUT),
        (CALL + "*(log(A) > log(90))", il.Minimum(), KNOCKED_OUT),
        ("exp(-r)*(S - A)", il.Minimum(), 17.2168022374),
        ("exp(-r)*(A - 100)", il.Maximum(), 19.1676252573),
    ],
)
def test_options_under_black_scholes(payoff, tracker, truth):
    e = il.expect(GBM, payoff, 1, x0=100, tol=2e-3, track=tracker and {"A": tracker}, rng=1)
    assert_near(e, truth, 2e-3)


def test_a_volatile_asian():
    e = il.expect(
        GBM,
        "exp(-r)*max(A - 2, 0)",
        1,
        x0=2,
        rtol=2e-4,
        track={"A": il.Average()},
        params={"sigma": 0.5},
        rng=1,
    )
    assert_near(e, 0.2464156905, 5e-5)


WAYS = pytest.mark.parametrize(("way", "tol"), [("fourier", 3e-4), ("series", 0.03)])
SEEING = {"fourier": "", "series": " + 0*V"}


@pytest.mark.parametrize(("way", "tol"), [("fourier", 1e-5), ("series", 4e-3), ("qe", 2e-2)])
def test_heston(way, tol):
    params = {"r": 0.0319, "kappa": 6.21, "theta": 0.019, "xi": 0.61, "rho": -0.7}
    payoff, method = CALL + SEEING.get(way, ""), None if way in SEEING else way
    e = il.expect(HESTON, payoff, 1, x0=[100, 0.010201], params=params, tol=tol, method=method, rng=1)
    assert_near(e, 6.8061133135, tol)
    assert e.method == way


@WAYS
def test_heston_far_from_fellers_condition(way, tol):
    model, strikes = HESTON.with_params(r=0, kappa=0.5, theta=0.04, xi=1, rho=-0.9), np.array([70, 100, 140])

    def calls(S, V):
        return np.maximum(S - strikes, 0) + (0 * V if way == "series" else 0)

    e = il.expect(model, calls, 10, x0=[100, 0.04], tol=tol, rng=1)
    assert_near(e, [35.8497697038, 13.0846701370, 0.2957744358], tol)
    assert e.method == way


@WAYS
def test_heston_at_uneven_times_in_the_log_price(way, tol):
    params, times = {"r": 0.02, "kappa": 2, "theta": 0.06, "xi": 0.3, "rho": 0.4}, [0.02, 0.3, 2]
    model = il.SDE.parse(
        "dV = kappa*(theta - V)*dt + xi*sqrt(V)*dB; dY = (r - V/2)*dt + sqrt(V)*dW; dW*dB = rho*dt"
    )
    payoff, tol = "exp(-r*t)*max(100*exp(Y) - 100, 0)" + SEEING[way], max(tol, 3e-3)
    e = il.expect(model, payoff, times, x0=[0.04, 0], params=params, tol=tol, rng=1)
    assert_near(e, [heston_call(100, 0.04, **params, T=T) for T in times], tol)
    assert e.method == way


@settings(max_examples=25, derandomize=True, deadline=None)
@given(*(st.floats(*ends) for ends in [(0.05, 5), (0.01, 0.3), (0.2, 8), (0.02, 0.2), (0.05, 1), (-0.95, 0)]))
def test_any_heston_price_by_its_quantiles(T, V, kappa, theta, xi, rho):
    params = {"r": 0.03, "kappa": kappa, "theta": theta, "xi": xi, "rho": rho}
    e = il.expect(
        HESTON, "exp(-r*t)*max(S - 100, 0)", [1, 1 + T], t0=1, x0=[100, V], params=params, tol=1e-3, rng=1
    )
    assert_near(e, [0, np.exp(-0.03) * heston_call(100, V, **params, T=T)], 1e-3)


@pytest.mark.parametrize(("T", "V", "kappa", "theta"), [(3, 0.27, 0.45, 0.125), (5, 0.3, 0.2, 0.2)])
def test_a_heston_call_with_no_variance(T, V, kappa, theta):
    params = {"r": 0.03, "kappa": kappa, "theta": theta, "xi": 1, "rho": 0}
    e = il.expect(HESTON, "exp(-r*t)*max(S - 100, 0)", T, x0=[100, V], params=params, tol=1e-4, rng=1)
    assert_near(e, heston_call(100, V, **params, T=T), 1e-4)
    with pytest.warns(il.AccuracyWarning):
        il.expect(HESTON, "S^2", T, x0=[100, V], params=params, rtol=1e-3, budget=0.2, rng=1)


def test_a_heston_tail_too_heavy_to_tabulate():
    params = {"r": 0.03, "kappa": 0.3, "theta": 0.08, "xi": 0.9, "rho": 0.6}
    e = il.expect(HESTON, "exp(-r*t)*max(100 - S, 0)", 4, x0=[100, 0.16], params=params, tol=0.05, rng=1)
    assert_near(e, heston_call(100, 0.16, **params, T=4) - 100 + 100 * np.exp(-0.12), 0.05)
    assert e.method == "series"


@pytest.mark.parametrize(
    ("noise", "truth"), [("0.02", 0.8094290808), ("0.1*sqrt(r)", 0.8094045909), ("0.4*sqrt(r)", 0.8274941712)]
)
def test_bonds(noise, truth):
    model = il.SDE.parse(f"dr = 0.5*(0.05 - r)*dt + {noise}*dW")
    assert_near(
        il.expect(model, "exp(-I)", 5, x0=0.03, tol=4e-4, track={"I": il.Integral()}, rng=1), truth, 4e-4
    )


def test_merton():
    model = il.models.Merton(mu=0.05, sigma=0.2, lam=1, jump_mean=-0.1, jump_std=0.15)
    assert_near(il.expect(model, "exp(-mu)*max(S - 100, 0)", 1, x0=100, tol=0.02, rng=1), 12.7612885936, 0.02)


def test_the_lowest_price_under_merton():
    """Spitzer's identity: the mean minimum of a Lévy process is the integral of ``E min(X, 0)/t``."""
    drift, counts = 0.03 - 2 * np.expm1(-0.1 + 0.15**2 / 2), np.arange(40)

    def integrand(t):
        mean, spread = drift * t - 0.1 * counts, np.sqrt(0.04 * t + 0.15**2 * counts)
        below = mean * stats.norm.cdf(-mean / spread) - spread * stats.norm.pdf(mean / spread)
        return stats.poisson.pmf(counts, 2 * t) @ below / t

    model, times = il.models.Merton(mu=0.05, sigma=0.2, lam=2, jump_mean=-0.1, jump_std=0.15), [0.3, 2]
    e = il.expect(model, "log(low)", times, x0=1, track={"low": il.Minimum()}, tol=5e-4, rng=1)
    assert_near(e, [integrate.quad(integrand, 0, t)[0] for t in times], 5e-4)
    assert not e.bias.any()


@pytest.mark.parametrize(
    ("text", "x0", "level"),
    [
        ("dX = dt + 0.8*dW - dN", 0, 2),
        ("dX = -dt + 0.8*dW + dN", 0, -2),
        ("dX = 1.32*X*dt + 0.8*X*dW + X*dN", -1, -(np.e**2)),
    ],
)
def test_a_passage_time_between_jumps(text, x0, level):
    """Jumps away from the level leave no overshoot, so ``E exp(-ψ(u) τ) = exp(-2u)`` by optional stopping."""
    size = np.expm1(-0.3) if x0 else 0.3
    model, rate = il.SDE.parse(text, jumps=il.Jumps(1.5, size)), 0.5 + 0.32 * 0.25 + 1.5 * np.expm1(-0.15)
    e = il.expect(
        model, f"exp(-{rate}*tau)", 30, x0=x0, track={"tau": il.HittingTime(level)}, paths=30_000, rng=1
    )
    assert_near(e, np.exp(-1), 2e-3)


def test_crossings_between_long_steps_are_seen():
    e = il.expect(
        DRIFTING,
        lambda tau: [tau <= 1, min(tau, 200)],
        200,
        x0=0,
        dt=0.1,
        track={"tau": il.HittingTime(1)},
        rng=1,
    )
    assert_near(e, [0.4901383399, 2], [0.002, 0.01])


def test_the_chance_of_a_hit_over_time():
    times = np.array([0.25, 1, 3])
    e = il.expect(DRIFTING, "tau <= t", times, x0=0, track={"tau": il.HittingTime(1)}, rng=1)
    assert_near(e, stats.invgauss(2).cdf(times), 0.002)
    earlier = il.expect(DRIFTING, "tau <= 1", 3, x0=0, track={"tau": il.HittingTime(1)}, rng=1)
    assert_near(earlier, 0.4901383399, 0.002)


def test_staying_between_two_levels():
    track = {"low": il.Minimum(), "high": il.Maximum()}
    e = il.expect(DRIFTING, "(low > -1)*(high < 1)", 1, x0=0, params={"mu": 0}, tol=2e-3, track=track, rng=1)
    assert_near(e, 0.3707774298, 2e-3)


@pytest.mark.parametrize(
    ("text", "x0", "level", "truth"),
    [("dX = -X*dt + sqrt(2)*dW", 0, 1, 2.09340665), ("dX = (X - X^3)*dt + 0.5*dW", -1, 0, 18.4261585)],
)
def test_mean_hitting_times(text, x0, level, truth):
    track = {"tau": il.HittingTime(level)}
    assert_near(
        il.expect(il.SDE.parse(text), "min(tau, t)", 20 * truth, x0=x0, rtol=0.015, track=track, rng=1),
        truth,
        0.016 * truth,
    )


def test_a_model_with_absorbing_walls():
    model = DRIFTING.with_params(mu=1).replace(boundary=il.Absorb(0, 2))
    track = {"up": il.HittingTime(2), "down": il.HittingTime(0)}
    e = il.expect(
        model, lambda x, up, down: [x > 1, min(up, down, 12)], 12, x0=1, tol=5e-3, track=track, rng=1
    )
    assert_near(e, [0.880797078, 0.761594156], 5e-3)


def test_dates_watch_only_those_dates():
    track = {
        "top": il.Maximum(at=[0.5, 1]),
        "area": il.Integral(lambda t, x: t, at=[0.25, 1]),
        "tau": il.HittingTime(0, direction="up", at=[0.5, 1]),
    }
    e = il.expect(
        DRIFTING, lambda top, area, tau: [top, area, tau < 0.7], 1, x0=0, params={"mu": 0}, track=track, rng=1
    )
    assert_near(e, [np.sqrt(0.25 / np.pi), 0.25**2 + 0.75, 0.5], 0.003)


def test_distributions():
    assert_near(il.expect([stats.uniform()] * 2, lambda x: 4 * (x @ x < 1), tol=5e-4, rng=1), np.pi, 5e-4)
    weights = 1 / np.arange(1, 101)
    product = il.expect([stats.uniform()] * 100, lambda x: np.prod(1 + weights * (x - 0.5)), tol=1e-4, rng=1)
    assert_near(product, 1, 1e-4)
    assert_near(il.expect([stats.poisson(3), stats.gamma(2)], lambda x: x[0] * x[1], rng=1), 6, 0.03)
    assert_near(il.expect(stats.dirichlet([1, 2, 3]), lambda x: x, rng=1), [1 / 6, 1 / 3, 1 / 2], 1e-3)


def test_a_vector_payoff_at_many_times_has_its_covariance():
    times = np.array([0, 0.3, 1])
    e = il.expect(
        DRIFTING, lambda x: [x, x * x], times, x0=stats.norm(), params={"mu": 0}, paths=400_000, rng=1
    )
    assert_near(e, np.column_stack([0 * times, 1 + times]))
    expected = [np.diag([1 + t, 2 * (1 + t) ** 2]) for t in times]
    np.testing.assert_allclose(e.covariance * e.paths, expected, rtol=0.03, atol=0.1)
