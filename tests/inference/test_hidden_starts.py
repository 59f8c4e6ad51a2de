"""Nonlinear models whose hidden states start far from equilibrium."""

import numpy as np
import pytest
from checks import SIGMAS
from scipy import stats

import itolab as il

OUTBREAK = "dS = -b*S*I/1000*dt - s*I*dW1; dI = (b*S*I/1000 - g*I)*dt + s*I*dW2"
DOSE = "dA = -k*A^2*dt; dB = (k*A^2 - m*B)*dt + s*dW"
CASES = {
    "outbreak": (OUTBREAK, {"b": 0.4, "g": 0.1, "s": 0.02}, {"S": 990, "I": 5}, np.arange(80.0), "I", 4),
    "dose": (DOSE, {"k": 0.05, "m": 0.1, "s": 0.05}, {"A": 20, "B": 0}, np.arange(100) * 0.3, "B", None),
    "volatility": (
        "dX = exp(H)*dW1; dH = k*(m - H)*dt + s*dW2",
        {"k": 1.0, "m": 0.0, "s": 0.4},
        {"X": 0, "H": 3},
        np.arange(400) * 0.02,
        "X",
        None,
    ),
}


def measured(case, count=1):
    text, params, x0, t, seen, noise = CASES[case]
    model = il.SDE.parse(text)
    y = il.simulate(model, t, x0=x0, params=params, paths=count, rng=2)[seen]
    y = y + (noise or 0) * np.random.default_rng(2).normal(size=y.shape)
    truth = params | {f"{name}(0)": value for name, value in x0.items() if name != seen}
    return model, y, {"t": t, "observe": seen, "noise": noise, "rng": 1}, truth


def assert_recovered(fit, truth):
    assert set(fit.stderr) == set(truth)
    for name, value in truth.items():
        assert np.all(np.abs(fit.params[name] - value) < SIGMAS * fit.stderr[name]), name


@pytest.mark.parametrize("case", CASES)
def test_the_first_hidden_value_is_recovered_with_the_parameters(case):
    model, y, options, truth = measured(case)
    fit = il.fit(model, y[0], **options)
    assert_recovered(fit, truth)
    assert all(fit.stderr[name] < 0.2 * value for name, value in truth.items() if "(0)" in name)
    assert fit.residuals.pvalue > 1e-3


def test_each_series_has_its_own_first_value_and_a_saved_fit_keeps_them(tmp_path):
    model, y, options, truth = measured("outbreak", 2)
    fit = il.fit(model, list(y), **options)
    assert_recovered(fit, truth)
    fit.save(tmp_path / "fit.json")
    again = il.inference.load(tmp_path / "fit.json")
    assert again.params["S(0)"].tolist() == fit.params["S(0)"].tolist()
    ahead = again.forecast(1, paths=200, rng=1)
    assert abs(ahead["I"][:, 0].mean() - y[1, -1]) < SIGMAS * options["noise"]


def test_a_given_first_value_is_held():
    model, y, options, truth = measured("dose")
    fit = il.fit(model, y[0], x0={"A": truth.pop("A(0)")}, **options)
    assert_recovered(fit, truth)
    with pytest.raises(ValueError, match=r"il\.fit can estimate"):
        il.loglik(fit.model, y[0], x0="fit", **options)


def test_a_likelihood_does_not_invent_an_equilibrium():
    model = il.SDE.parse("dS = -b*S*I*dt; dI = (b*S - g)*I*dt + s*I*dW", b=4e-4, g=0.1, s=0.03)
    ill = il.simulate(model, np.arange(60), x0=[990, 5], rng=1)["I"][0]
    with pytest.raises(ValueError, match="S has no stationary law"):
        il.loglik(model, ill, dt=1, observe="I", rng=1)
    # The ridge of b*S(0) is curved, which says nothing against the error of either.
    fit = il.fit(model, ill, dt=1, observe="I", rng=1)
    assert np.ptp(fit.confidence_interval(method="wald")["b"]) < 2 * 2.3 * fit.stderr["b"]


def test_a_likelihood_starts_in_an_equilibrium_that_there_is():
    """With a faint cubic term, Kalman's stationary likelihood is the answer."""
    text, t = "dx = (y - x - c*x^3)*dt + dW1; dy = -0.5*y*dt + dW2", np.arange(30) * 0.3
    options = {"observe": "x", "noise": 0.3, "rng": 1}
    found = il.loglik(il.SDE.parse(text, c=1e-9), 2 * np.cos(t), t, **options)
    exact = il.loglik(il.SDE.parse(text.replace("- c*x^3", "")), 2 * np.cos(t), t, **options)
    assert found.method == "particle"
    assert abs(found - exact) < SIGMAS * found.standard_error + 0.05


def test_the_extended_filter_is_kalmans_on_a_linear_model():
    model = il.SDE.parse("dx = v*dt; dv = (-w^2*x - g*v)*dt + s*dW", w=2.0, g=0.5, s=1.0)
    t = np.random.default_rng(0).exponential(0.2, 60).cumsum()
    options = {"observe": "x", "noise": 0.1, "x0": [1.0, 3.0], "gradient": True}
    exact, extended = (il.loglik(model, np.sin(t), t, method=name, **options) for name in (None, "extended"))
    assert extended == pytest.approx(exact, abs=0.05)
    assert extended.gradient == pytest.approx({k: exact.gradient[k] for k in model.params}, rel=0.01)


def test_a_hidden_start_is_found_through_jumps():
    model = il.SDE.parse(DOSE + " + dN", jumps=il.Jumps(0.3, stats.norm(0, 0.7)))
    t, params = np.arange(100) * 0.3, {"k": 0.05, "m": 0.1, "s": 0.05}
    y = il.simulate(model, t, x0={"A": 20, "B": 0}, params=params, rng=2)["B"][0]
    fit = il.fit(model, y, t, observe="B", rng=1)
    assert fit.method == "particle"
    assert_recovered(fit, params | {"A(0)": 20})
    assert fit.stderr["A(0)"] < 1


def test_narrow_peaks_between_wide_jumps_keep_their_density():
    """The fast state makes the filter take several steps to a value, and adds nothing."""
    model = il.SDE.parse("dX = 0.05*dW + dN; dY = -4*Y*dt", jumps=il.Jumps(0.3, stats.norm(0, 0.7)))
    moves, counts = np.array([0.01, 1.5, -0.02, -0.8, 0.1]), np.arange(8)[:, None]
    mixed = stats.poisson(0.09).pmf(counts) * stats.norm(0, np.sqrt(0.00075 + 0.49 * counts)).pdf(moves)
    x = np.append(0, moves.cumsum())
    found = il.loglik(model, x, dt=0.3, observe="X", x0={"Y": 1}, particles=8192, rng=1)
    assert found.standard_error < 0.2
    assert abs(found - np.log(mixed.sum(axis=0)).sum()) < SIGMAS * found.standard_error + 0.02


def test_a_hidden_start_is_found_among_seven_states():
    gut = "; ".join(f"dA{k} = m*(A{k - 1} - A{k})*dt" for k in range(3, 7))
    model = il.SDE.parse(f"dA1 = -k*A1^2*dt; dA2 = (k*A1^2 - m*A2)*dt; {gut}; dB = (m*A6 - g*B)*dt + s*dW")
    t, params, empty = (
        np.arange(100) * 0.3,
        {"m": 1.0, "g": 0.1, "s": 0.05},
        {f"A{k}": 0 for k in range(2, 7)},
    )
    y = il.simulate(model, t, x0=empty | {"A1": 20, "B": 0}, params=params | {"k": 0.05}, rng=2)["B"][0]
    fit = il.fit(model, y, t, observe="B", x0=empty, fixed={"k": 0.05}, rng=1)
    assert_recovered(fit, params | {"A1(0)": 20})


@pytest.mark.parametrize("cubic", ["- v^3/3", "- 2*v"])
@pytest.mark.filterwarnings("ignore:the optimum is on a bound")
def test_errors_allow_for_a_noise_that_is_estimated_as_none(cubic, tmp_path):
    """Even with w in view, a would be uncertain by q/√T. The curvature at q = 0 claims a fifth of that."""
    model = il.SDE.parse(f"dv = (v {cubic} - w)/e*dt + s*dW1; dw = (v + a)*dt + q*dW2")
    t, params = np.arange(300) * 0.05, {"e": 0.3, "a": 0.7, "s": 0.3, "q": 0.1}
    y = il.simulate(model, t, x0=[1, 0.5], params=params, rng=3)["v"][0]
    y = y + np.random.default_rng(3).normal(0, 0.01, len(t))
    fit = il.fit(model, y, t, observe="v", noise="fit", rng=1)
    assert fit.params["q"] < 0.05
    assert 0.5 < fit.stderr["a"] / (0.1 / t[-1] ** 0.5) < 3
    ends = fit.confidence_interval(0.999, names=["a", "q"])
    assert all(lower < params[name] < upper for name, (lower, upper) in ends.items())
    fit.save(tmp_path / "fit.json")
    assert il.inference.load(tmp_path / "fit.json").confidence_interval(0.999, names="a")["a"] == ends["a"]
