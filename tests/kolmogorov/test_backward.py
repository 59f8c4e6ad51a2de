import math
import pickle

import numpy as np
import pytest
from scipy import special, stats

import itolab as il

parse = il.SDE.parse
GBM = parse("dS = r*S*dt + 0.2*S*dW", r=0.05)
BROWNIAN = il.SDE(0, 1)
PAIR = "dX = dW1; dY = dW2"
CALL = "max(S - 100, 0)"
X = np.linspace(-3, 3, 7)


@pytest.mark.parametrize(
    ("model", "f", "T", "discount", "x", "value"),
    [
        (GBM, CALL, 1, "r", 100, 10.4505835722),
        (GBM, "S > 100", 1, None, 100, stats.norm.cdf(0.15)),
        (GBM.replace(boundary=il.Absorb(90)), lambda x: max(x - 100, 0), 1, 0.05, 100, 8.6654716582),
        (parse("dX = 0.5*(0.05 - X)*dt + 0.02*dW"), 1, 5, lambda t, x: x, 0.03, 0.8094290808),
        (parse("dX = 0.5*(0.05 - X)*dt + 0.1*sqrt(X)*dW"), 1, 5, "X", 0.03, 0.8094045909),
        (parse("dX = 0.5*(0.05 - X)*dt + 0.4*sqrt(X)*dW"), 1, 5, "X", 0.03, 0.8274941712),
        (parse("dX = 0.2*(0.05 - X)*dt + 0.4*sqrt(X)*dW"), 1, 5, "X", 0.05, 0.824249),
        (il.models.Merton(0.05, 0.2, 1, -0.1, 0.15), CALL, 1, 0.05, 100, 12.7612885936),
        (BROWNIAN, 1, 1, "x > 0", 0, math.exp(-0.5) * np.i0(0.5)),  # the arcsine law
        (BROWNIAN, "1000*exp(-(x - 0.37)^2/2e-6)", 1, None, 0, math.exp(-(0.37**2) / 2)),
        (BROWNIAN, "abs(x - 0.37) < 1e-3", 1, None, 0, 2e-3 * stats.norm.pdf(0.37)),
        (il.SDE(100, 0.1), np.cos, 10, None, 0, math.cos(1000) * math.exp(-0.05)),
        (parse("dX = sin(t)*dt + t*dW"), "X^2", 2, None, X, (X + 1 - math.cos(2)) ** 2 + 8 / 3),
        (il.SDE(1, 1, boundary=il.Periodic(0, 2 * math.pi)), np.cos, 1, None, X, np.cos(X + 1) / math.e**0.5),
        (GBM, "S", 1, "2*t", X, X * math.exp(0.05 - 1)),
        (il.ODE(lambda t, x: -x), "x", 1, 1, X, X * math.exp(-2)),
    ],
)
def test_values(model, f, T, discount, x, value):
    u = il.backward(model, f, T, discount=discount)
    np.testing.assert_allclose(u(x), value, atol=1e-5, rtol=0)


@pytest.mark.parametrize("left", [1, 1e-3])
def test_black_scholes_over_a_wide_range(left):
    u = il.backward(GBM, lambda x, K: np.maximum(x - K, 0), 1, discount=0.05, params={"K": 100})
    s, t = np.linspace(5, 300, 60), 1 - left
    d = (np.log(s / 100) + 0.07 * left) / (0.2 * left**0.5)
    price = s * stats.norm.cdf(d) - 100 * math.exp(-0.05 * left) * stats.norm.cdf(d - 0.2 * left**0.5)
    assert np.abs(u(s, t) - price).max() <= u.error(s, t).max() < 1e-4
    np.testing.assert_allclose(u.gradient(s, t), stats.norm.cdf(d), atol=1e-4)
    assert u([90, 110], 1).tolist() == [0, 10]


def test_running_cost():
    np.testing.assert_allclose(il.backward(BROWNIAN, 0, 2, cost="x^2")(X), 2 * X**2 + 2, rtol=1e-6)
    stay = il.backward(BROWNIAN.replace(boundary=il.Absorb(-1, 1)), 0, 20, cost="abs(x) < 1")
    np.testing.assert_allclose(pickle.loads(pickle.dumps(stay))([0, 0.5, 1]), [1, 0.75, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("text", "f", "T", "terms", "x", "value"),
    [
        # One over a Bessel process has no drift, yet its mean falls.
        ("dX = X^2*dW", "X", 1, {}, 1, 2 * stats.norm.cdf(1) - 1),
        ("dX = X^2*dW", "X^2", 1, {}, 1, 2**0.5 * special.dawsn(0.5**0.5)),
        ("dX = dW", 1, 0.8, {"discount": "-X^2"}, 0, math.cos(0.8 * 2**0.5) ** -0.5),
        ("dX = 0.03*dW", 1, 30, {"discount": "X"}, 0.03, math.exp(-0.9 + 0.03**2 * 30**3 / 6)),
        ("dX = dW", 0, 10, {"cost": "100*exp(-((t - 3.3)/0.01)^2)"}, 0, math.pi**0.5),
        ("dX = X^2*dW1; dY = dW2; dW1*dW2 = 0.5*dt", "X", 1, {}, [1, 0], 2 * stats.norm.cdf(1) - 1),
        ("dY = dW2; dX = X^2*dW1", "X + Y", 1, {}, [1, 1], 2 * stats.norm.cdf(1)),
        (PAIR, "exp(X^2/4)", 1, {}, [0, 0], 2**0.5),
        (PAIR, "X + Y > 1", 1, {}, [0, 0], stats.norm.sf(0.5**0.5)),
        (PAIR, "exp(-((X - 0.7)^2 + (Y - 0.4)^2)/2e-6)/1e-6", 1, {}, [0, 0], math.exp(-0.325)),
    ],
)
def test_hard_values_and_their_stated_error(text, f, T, terms, x, value):
    u = il.backward(parse(text), f, T, **terms)
    assert abs(u(x) - value) <= u.error(x) + 1e-7 * value
    assert u.error(x) < 1e-3 * value


def test_heston_far_from_fellers_condition():
    u = il.backward(il.models.Heston(0, 0.5, 0.04, 1, -0.9), CALL, 10)
    assert u([100, 0.04]) == pytest.approx(13.0846701370, abs=2e-3)


def test_paths_that_explode_in_the_plane_are_paid_nothing():
    with pytest.warns(il.AccuracyWarning, match="may explode"):
        survival = il.backward(parse("dX = X^3*dt + X^2*dW1; dY = dW2"), 1, 1)([1, 0])
    assert survival == pytest.approx(2 * stats.norm.cdf(1) - 1, abs=1e-3)


def test_what_lies_beyond_the_mesh_is_named():
    with pytest.warns(il.AccuracyWarning, match="may explode"):
        survival = il.backward(parse("dX = X^3*dt + X^2*dW"), 1, 1)(1)  # X = 1/(1 - W)
    assert survival == pytest.approx(2 * stats.norm.cdf(1) - 1, abs=1e-3)
    with pytest.raises(ValueError, match="may be infinite"):
        il.backward(BROWNIAN, 1, 2, discount="-x^2")(0)


def test_the_plane():
    heston = il.backward(il.models.Heston(0.0319, 6.21, 0.019, 0.61, -0.7), CALL, 1, discount=0.0319)
    assert heston([100, 0.010201]) == pytest.approx(6.8061133135, abs=2e-3)
    pair = il.SDE(0, lambda t, x: np.array([0.2, 0.3]) * x, corr=0.5)
    exchange = il.backward(pair, lambda x: max(x[0] - x[1], 0), 1)
    assert exchange([100, 100]) == pytest.approx(100 * (2 * stats.norm.cdf(0.07**0.5 / 2) - 1), abs=2e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: il.backward(GBM, "S - K", 1), "asks for 'K'"),
        (lambda: il.backward(GBM, "S", -1), "before the start"),
        (lambda: il.backward(GBM, lambda x: [x, x], 1), "one number"),
        (lambda: il.backward(GBM, "S", 1)(1, t=2), "comes after"),
        (lambda: il.backward(BROWNIAN, "log(x)", 1)(1), "which the process can reach"),
        (lambda: il.backward(GBM.replace(boundary=il.Absorb(90)), "S", 1)([80, 100]), "outside the boundary"),
        (lambda: il.backward(parse("dX = dW1; dY = dW2; dZ = dW3"), 1, 1), "il.expect"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
