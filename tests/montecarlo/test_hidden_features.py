"""What a first sample or a first grid would miss, and so report with a narrow error bar."""

import numpy as np
import pytest
from options import GBM, assert_near, black_scholes
from scipy import stats

import itolab as il

WIENER, NORMAL = il.SDE.parse("dX = dW"), stats.norm()


def test_a_tolerance_is_not_met_by_missing_a_rare_payoff():
    e = il.expect(GBM, "1e4*exp(-r)*max(S - 220, 0)", 1, x0=100, tol=0.1, rng=2)
    assert_near(e, 1e4 * black_scholes(100, 0.05, 0.2, K=220), 0.1)


@pytest.mark.parametrize(
    ("equation", "x0", "tracker", "truth"),
    [
        ("dX = dW", 0, il.Integral("(t > 0.3)*(t < 0.301)*1000*X^2"), 0.3005),
        ("dX = -1e3*X*dt; dY = (1e3*X - 2e3*Y)*dt + 1e-4*dW", [1, 0], il.Maximum("Y"), 0.25),
        ("dX = 128*pi*V*dt; dV = -128*pi*X*dt + 1e-6*dW", [0, 1], il.Average("X^2"), 0.5),
    ],
    ids=["pulse", "transient", "oscillation"],
)
def test_trackers_see_what_even_grids_step_over(equation, x0, tracker, truth):
    e = il.expect(il.SDE.parse(equation), "y", 1, x0=x0, track={"y": tracker}, tol=0.01, rng=1)
    assert e.value == pytest.approx(truth, abs=0.03)


SPRING = il.SDE.parse("dX = V*dt; dV = -X*dt + 1e-9*dW")
PHASES = np.linspace(0.03, 1.4, 12)


@pytest.mark.parametrize(
    ("tracker", "truth"), [(il.Maximum("X"), 1), (il.Minimum("abs(X)"), 0)], ids=["peak", "kink"]
)
def test_an_extreme_between_the_steps_of_a_smooth_path(tracker, truth):
    for p in PHASES:
        e = il.expect(SPRING, "y", 3, x0=[np.cos(p), np.sin(p)], track={"y": tracker}, tol=1e-5, rng=1)
        assert_near(e, truth, 1e-5)


@pytest.mark.parametrize("gap", ["abs(X - {})", "max(X - {0}, {0} - X)", "sqrt((X - {})^2)"])
def test_a_closest_approach_in_the_first_or_last_step(gap):
    for target in 0.001, 0.005, 0.995:
        track = {"y": il.Minimum(gap.format(target))}
        e = il.expect(il.SDE.parse("dX = dt + 1e-6*dW"), "y", 1, x0=0, track=track, tol=1e-4, rng=1)
        assert e.value == pytest.approx(0, abs=1e-4)


def test_a_peak_in_time_alone():
    for p in PHASES[::2]:
        wave = il.RandomFunction(lambda t, a, p=p: a * np.cos(t - p), a=stats.uniform(1, 1e-12))
        track = {"y": il.Maximum(lambda t, x, p=p: np.cos(t - p))}
        assert_near(il.expect(wave, "y", 3, track={"y": il.Maximum()}, tol=1e-5, rng=1), 1, 1e-5)
        counted = il.expect(il.PoissonProcess(0.1), "y", 3, track=track, tol=1e-5, rng=1)
        assert counted.value == pytest.approx(1, abs=1e-9)


@pytest.mark.filterwarnings("ignore:All .* paths gave the same value")
@pytest.mark.parametrize("level", [0.9, 1 - 1e-5], ids=["crossed", "grazed"])
def test_when_a_smooth_path_meets_a_level(level):
    for p in PHASES[4:]:
        track = {"tau": il.HittingTime(level, "X")}
        e = il.expect(SPRING, "min(tau, t)", 3, x0=[np.cos(p), np.sin(p)], track=track, tol=1e-3, rng=1)
        assert_near(e, p - np.arccos(level), 1e-3)


def test_the_extreme_of_an_indicator():
    e = il.expect(WIENER, "y", 1, x0=0, track={"y": il.Maximum("X > 0.5")}, tol=0.02, rng=1)
    assert_near(e, 2 * NORMAL.sf(0.5), 0.02)


def test_ruin_between_jumps():
    """Cramér and Lundberg's chance, which is all but reached by this time."""
    reserve = il.SDE.parse("dX = 4*dt - dN", jumps=il.Jumps(2.0, stats.expon()))
    e = il.expect(reserve, "low < 0", 20, x0=1, track={"low": il.Minimum()}, rng=1)
    assert_near(e, 0.5 * np.exp(-0.5), 0.002)


@pytest.mark.parametrize(
    ("event", "truth"),
    [("abs(x) > 5", 2 * NORMAL.sf(5)), ("(x > 2) + (x < -3)", NORMAL.sf(2) + NORMAL.sf(3))],
)
def test_an_automatic_shift_finds_every_region(event, truth):
    assert_near(il.expect(NORMAL, event, shift="auto", rng=1), truth, 0.01 * truth)


def test_a_proposal_must_cover_the_payoff():
    with pytest.raises(ValueError, match="proposal never draws"):
        il.expect(NORMAL, "x^2", proposal=stats.expon())
    assert_near(il.expect(NORMAL, "x > 6", proposal=stats.expon(6, 1 / 6), rng=1), NORMAL.sf(6), 1e-12)


def test_the_slope_of_a_digital_at_a_tiny_start():
    e = il.expect(WIENER, "X > 0", 1, x0=1e-7, wrt="x0", rng=1)
    assert_near(e.gradient["x0"], NORMAL.pdf(0), 0.06)


def test_the_slope_in_a_tiny_coupling():
    model = il.SDE.parse("dX = (c*Y - X)*dt + dW1; dY = (c*X - Y)*dt + dW2", c=1e-13)
    assert_near(il.expect(model, "X", 1, x0=[1, 2], wrt="c", rng=1).gradient["c"], 2 / np.e, 0.002)


@pytest.mark.parametrize(("scale", "advice"), [(1e200, "divide f"), (1e-200, "multiply f")])
def test_values_whose_squares_are_no_numbers(scale, advice):
    with pytest.raises(ValueError, match=advice):
        il.expect(WIENER, "c*X^2", 1, x0=0, params={"c": scale}, rtol=1e-2, rng=1)


def test_a_relative_tolerance_at_zero():
    with pytest.warns(il.AccuracyWarning, match="give tol as well"):
        il.expect(WIENER, "X", 1, x0=0, rtol=1e-3, budget=0.5, rng=1)


def test_an_average_before_its_first_date():
    with pytest.raises(ValueError, match="before its first date"):
        il.expect(WIENER, "A", [0.25, 1], x0=0, track={"A": il.Average(at=[0.5, 1])})


def test_a_density_in_metres():
    assert il.from_density(lambda x: np.exp(-0.5 * (x / 1e-9) ** 2)).std() == pytest.approx(
        1e-9, rel=1e-6, abs=0
    )


@pytest.mark.parametrize(
    ("payoff", "truth"),
    [
        ("X/abs(X)", 2 * NORMAL.pdf(0)),
        ("tanh(1e7*X)", 2 * NORMAL.pdf(0)),
        ("atan(1/X)", NORMAL.expect(lambda x: 2 * x * np.arctan(1 / x), lb=0)),
    ],
)
def test_the_slope_at_a_jump_with_no_comparison(payoff, truth):
    assert_near(il.expect(WIENER, payoff, 1, x0=0, wrt="x0", rng=1).gradient["x0"], truth, 0.06)


@pytest.mark.parametrize("step", ["X/sqrt(X^2)", "tanh(1e7*X)", "min(max(1e6*X, -1), 1)"])
@pytest.mark.parametrize(("height", "x0"), [(1e-2, 0), (1e-5, 2.5)])
def test_the_slope_at_a_small_jump(step, height, x0):
    e = il.expect(WIENER, f"X + {height}*{step}", 1, x0=x0, wrt="x0", rng=1)
    assert_near(e.gradient["x0"], 1 + 2 * height * NORMAL.pdf(x0), 0.05 * height)


@pytest.mark.filterwarnings("ignore:.*heavy tails")
@pytest.mark.parametrize(("call", "strike"), [(0, 3.1), (0, 3.8), (1, 3.8)])
def test_the_slope_of_a_narrow_spread_that_few_paths_reach(call, strike):
    payoff = f"{call}*max(X, 0) + 1000*min(max(1e6*(X - {strike}), 0), 1)"
    e = il.expect(WIENER, payoff, 1, x0=0, wrt="x0", paths=10**6, rng=1)
    assert_near(e.gradient["x0"], call / 2 + 1000 * NORMAL.pdf(strike), 200 * NORMAL.pdf(strike) ** 0.85)


@pytest.mark.filterwarnings("ignore:.*heavy tails")
def test_the_slope_of_a_narrow_layer_in_a_tail():
    payoff = "a*x + 1000*min(max(1e6*(a*x - 9), 0), 1)"
    e = il.expect(stats.expon(), payoff, params={"a": 1.0}, wrt="a", paths=10**6, rng=1)
    assert_near(e.gradient["a"], 1 + 9000 * np.exp(-9), 0.2)


def test_a_small_jump_among_kinks_and_bends():
    payoff = "max(S - 100, 0) + sqrt(S) + c*atan(1/(S - 120))"
    slopes = [il.expect(GBM, payoff, 1, x0=100, params={"c": c}, wrt="x0", rng=1) for c in (0, 1e-3)]
    assert [e.gradient["x0"].reductions for e in slopes] == [("pathwise",), ("differences",)]


def test_the_slope_in_where_a_drift_turns():
    model = il.SDE.parse("dX = -(X - c)/abs(X - c)*dt + dW", c=0.1)
    assert_near(il.expect(model, "X", 16, x0=0, wrt="c", dt=0.05, paths=4000, rng=1).gradient["c"], 1, 0.2)


def test_sobol_replicates_that_agree_at_a_step():
    runs = [il.expect(WIENER, "X > 1", 1, x0=0, tol=1e-4, rng=seed) for seed in range(60)]
    assert max(abs(e.value - NORMAL.sf(1)) / e.error for e in runs) < 4
