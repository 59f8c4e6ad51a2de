"""Nonlinear models whose hidden states start far from equilibrium."""

import numpy as np
import pytest
from checks import SIGMAS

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
