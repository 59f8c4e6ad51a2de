import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from checks import SIGMAS
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import itolab as il

parse = il.SDE.parse
WELL = parse("dX = (X - X^3)*dt + 0.7*dW")
SPIRAL = parse("dX = (Y - X/2)*dt + 0.7*dW1; dY = (-X - Y/2)*dt + 0.7*dW2")
PATHS = 20_000

CLOSED = {
    "brownian": (il.SDE(0.3, 1.2), 2.0, 1.0),
    "ou": (parse("dX = 2*(1 - X)*dt + 0.3*dW"), 0.7, stats.norm(3, 0.001)),
    "travelling": (il.SDE(100.0, 0.1), 10.0, 0.0),
    "unstable": (parse("dX = X*dt + 0.2*dW"), 6.0, 1.0),
    "forced": (parse("dX = (sin(3*t) - X)*dt + 0.2*(1 + t)*dW"), 4.0, 0.0),
    "gbm": (parse("dX = 0.8*X*dt + 0.8*X*dW"), 2.0, 1.0),
    "stratonovich": (parse("dX = 0.5*X*dt + 0.4*X ∘ dW"), 1.5, -2.0),
    "cir": (parse("dX = 0.5*(0.05 - X)*dt + 0.1*sqrt(X)*dW"), 1.0, 0.03),
    "cir beyond Feller": (parse("dX = 0.5*(0.05 - X)*dt + 0.4*sqrt(X)*dW"), 1.0, 0.03),
    "merton": (il.SDE(0.1, 0.2, jumps=il.Jumps(1, stats.norm(-0.1, 0.15))), 1.0, 0.0),
    "spiral": (SPIRAL, 5.0, stats.multivariate_normal([1.5, 0], [[0.09, 0.03], [0.03, 0.09]])),
    "noise in one coordinate": (parse("dX = Y*dt; dY = (-X - Y)*dt + dW"), 2.0, [1.0, 0.0]),
    "integrated noise": (parse("dX = Y*dt; dY = 0.1*dW"), 1.0, [0.0, 3.0]),
    "correlated gbm": (parse("dX = 0.1*X*dt + 0.2*X*dW1; dY = 0.3*Y*dW2; dW1*dW2 = 0.5*dt"), 1.0, [100, 50]),
}
OPEN = {
    "well": (WELL, 2.0, -1.0),
    "neuron": (parse("dX = (1.2 - X)*dt + 0.3*dW").replace(boundary=il.Reset(1, 0)), 3.0, 0.0),
    "wright-fisher": (parse("dX = sqrt(X*(1 - X))*dW"), 1.0, 0.3),
    "layers": (il.SDE(0, lambda t, x: 1 if x > 0 else 2), 1.0, 0.3),
    "from a stationary law": (WELL, 0.3, il.stationary(parse("dX = -X^3*dt + dW"))),
    "box": (
        il.SDE(
            [0.5, 0], 1, states=2, boundary=[il.Reflect(-1, 1, component=0), il.Absorb(-1, 1, component=1)]
        ),
        0.5,
        [0, 0],
    ),
}


def assert_like_paths(law, model, t, x0, bias):
    ends = il.simulate(model, [0, t], x0=x0, paths=PATHS, rng=1).x[:, -1].reshape(PATHS, -1)
    for k, column in enumerate(ends.T):
        x = np.quantile(column, [0.03, 0.25, 0.5, 0.75, 0.97])
        seen = (column[:, None] <= x).mean(axis=0)
        allowed = SIGMAS * np.sqrt(seen * (1 - seen) / PATHS) + law.error + bias
        assert (np.abs(law.marginal(k).cdf(x) - seen) <= allowed).all()


@pytest.mark.parametrize(("model", "t", "x0"), CLOSED.values(), ids=CLOSED)
def test_closed_form_equation_and_paths_agree(model, t, x0):
    exact, solved = il.density(model, t, x0=x0), il.density(model, t, x0=x0, method="pde")
    assert (exact.method, solved.method) == ("exact", "pde")
    assert solved.error <= (1e-4 if len(exact.states) == 1 else 1e-3)
    x = exact.sample(300, rng=0)
    assert np.abs(solved.pdf(x) - exact.pdf(x)).max() <= solved.error * exact.pdf(x).max()
    for k in range(len(exact.states)):
        levels = np.array([0.001, 0.2, 0.5, 0.999])
        np.testing.assert_allclose(solved[k].cdf(exact[k].quantile(levels)), levels, atol=solved.error)
    np.testing.assert_allclose(solved.var(), exact.var(), rtol=5e-4)
    assert_like_paths(exact, model, t, x0, bias=0)


@pytest.mark.parametrize(("model", "t", "x0"), OPEN.values(), ids=OPEN)
def test_equation_and_paths_agree(model, t, x0):
    assert_like_paths(il.density(model, t, x0=x0), model, t, x0, bias=0.004)


@pytest.mark.parametrize("method", ["exact", "pde"])
def test_square_root_values(method):
    law = il.density(CLOSED["cir"][0], 1, x0=0.03, method=method)
    assert (law.pdf(0.04), law.mean(), law.var()) == pytest.approx(
        (24.92436659, 0.0378693868, 2.20599792e-4), 1e-4
    )
    law = il.density(CLOSED["cir beyond Feller"][0], 1, x0=0.03, method=method)
    assert (law.cdf(0.01), law.var()) == pytest.approx((0.4687643738, 3.529596672e-3), rel=1e-4)


@pytest.mark.parametrize("noise", [0.01, 0.1, 0.8])
def test_many_points_of_a_square_root_law_are_as_exact_as_few(noise):
    law = il.density(il.models.CIR(0.5, 0.05, noise), 1, x0=0.03)
    scale = noise**2 * -math.expm1(-0.5) / 2
    peer = stats.ncx2(0.1 / noise**2, 0.03 * math.exp(-0.5) / scale, scale=scale)
    x = np.geomspace(*peer.ppf([1e-3, 1 - 1e-9]), 20_000)
    np.testing.assert_allclose(law.pdf(x), peer.pdf(x), rtol=1e-10)


def test_heston_variance_has_the_square_root_law():
    law = il.density(il.models.Heston(0.05, 2, 0.04, 0.6, -0.7), 1, x0=[100, 0.04])
    exact = il.density(il.models.CIR(2, 0.04, 0.6), 1, x0=0.04)
    levels = np.array([0.01, 0.1, 0.5, 0.99])
    np.testing.assert_allclose(law["V"].cdf(exact.quantile(levels)), levels, atol=1e-3)
    assert law.mean()[0] == pytest.approx(100 * math.exp(0.05), rel=1e-4)


def test_walls_against_images():
    x = np.linspace(0, 3, 31)
    images = stats.norm(0.5).pdf(x), stats.norm(-0.5).pdf(x)
    reflected = il.density(il.SDE(0, 1, boundary=il.Reflect(0)), 1, x0=0.5)
    absorbed = il.density(il.SDE(0, 1, boundary=il.Absorb(0)), 1, x0=0.5)
    np.testing.assert_allclose(reflected.pdf(x), images[0] + images[1], atol=5e-5)
    np.testing.assert_allclose(absorbed.pdf(x), images[0] - images[1], atol=5e-5)
    assert absorbed.absorbed == pytest.approx(2 * stats.norm.cdf(-0.5), abs=1e-5)
    assert absorbed.mean() == pytest.approx(0.5, abs=1e-5)
    assert il.density(il.SDE(0, 1, boundary=il.Absorb(-1, 1)), 1, x0=0).mass == pytest.approx(
        0.37077743, abs=1e-5
    )
    ring = il.density(il.SDE(2, 0.5, boundary=il.Periodic(0, 3)), 1.2, x0=0.5)
    np.testing.assert_allclose(
        ring.pdf(x), sum(stats.norm(2.9 + 3 * k, 0.3**0.5).pdf(x) for k in range(-2, 2)), atol=1e-4
    )


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(-3, 3), st.floats(-4, 4), st.floats(-3, 1.5), st.floats(-20, 20))
def test_units_do_not_matter(clock, unit, horizon, start):
    rate, scale = 10**clock, 10**unit
    model = parse("dX = -a*X*dt + s*dW", a=rate, s=scale * rate**0.5)
    exact, solved = (
        il.density(model, 10**horizon / rate, x0=start * scale, method=m) for m in ("exact", "pde")
    )
    x = exact.quantile(np.linspace(0.001, 0.999, 21))
    np.testing.assert_allclose(solved.pdf(x), exact.pdf(x), atol=1e-4 * exact.pdf(x).max())


def test_a_tighter_tolerance_is_met():
    model, t, x0 = CLOSED["brownian"]
    x = np.linspace(-3, 6, 19)
    solved = il.density(model, t, x0=x0, method="pde", tol=1e-8)
    np.testing.assert_allclose(solved.pdf(x), stats.norm(1.6, 1.2 * 2**0.5).pdf(x), atol=3e-9)


def test_many_times_in_any_order():
    law = il.density(WELL, [2, 0, 1e-3, 0.5], x0=-1)
    x = np.linspace(-3, 3, 2001)
    assert law.pdf(x).shape == (4, 2001)
    assert (law.pdf(x) >= 0).all()
    np.testing.assert_allclose(
        law.mean()[[0, 1, 3]], [law.at(2).mean(), -1, il.density(WELL, 0.5, x0=-1).mean()], atol=1e-5
    )
    assert law.at(1).mean() == pytest.approx(il.density(WELL, 0.5, x0=law.at(0.5)).mean(), abs=2e-5)
    assert pickle.loads(pickle.dumps(law)).cdf(0.0) == pytest.approx(law.cdf(0.0))


def test_a_start_that_cannot_be_left_and_a_vector_of_one():
    assert il.density(CLOSED["gbm"][0], 1, x0=0).mean() == 0
    vector = il.density(il.SDE(lambda t, x: -(x**3), 1), 1, x0=[1.0])
    assert (vector.mean().shape, vector.pdf([[0.0], [1.0]]).shape) == ((1,), (2,))


def test_score():
    exact, solved = (il.density(CLOSED["gbm"][0], 1, x0=1, method=m) for m in ("exact", "pde"))
    x = exact.quantile([0.01, 0.3, 0.99])
    np.testing.assert_allclose(solved.score(x), exact.score(x), rtol=1e-3)


def test_continuity_equation():
    law = il.density(il.ODE(lambda t, x: x * (1 - x)), 1, x0=stats.uniform(0.1, 0.4))
    x = np.array([0.1, 0.3, 0.6, 0.9])
    shrunk = x + math.e * (1 - x)
    np.testing.assert_allclose(
        law.pdf(x), stats.uniform(0.1, 0.4).pdf(x / shrunk) * math.e / shrunk**2, atol=1e-7
    )


def test_three_dimensions():
    chain = parse("dX = Y*dt; dY = Z*dt; dZ = dW")
    np.testing.assert_allclose(il.density(chain, 2, x0=0).var(), [32 / 20, 8 / 3, 2])
    law = il.density(parse("dX = -X^3*dt + dW1; dY = X*dt; dZ = dW2"), 1, x0=0, tol=0.02, rng=1)
    assert law.method == "simulation"
    assert law["Z"].cdf(1) == pytest.approx(stats.norm.cdf(1), abs=law.error)


def test_mass_that_explodes_is_not_put_back():
    model = parse("dX = X^2*dt + dW")
    with pytest.warns(il.AccuracyWarning, match="may explode"):
        law = il.density(model, 1, x0=0.5)
    assert law.escaped == pytest.approx(
        il.first_passage(model, x0=0.5, upper=10, tol=1e-3).cdf(0.9), abs=1e-3
    )
    assert law.cdf(np.inf) == pytest.approx(1 - law.escaped)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (CLOSED["cir"][0], {"x0": -1}, "outside"),
        (CLOSED["cir"][0], {"x0": stats.norm(0.03, 1)}, "starts below 0"),
        (WELL, {}, "x0 is missing"),
        (WELL, {"x0": 0, "t0": 2}, "before the start"),
        (WELL, {"x0": 0, "method": "exact"}, "serves only"),
        (WELL, {"x0": 0, "method": "pdf"}, "Did you mean 'pde'"),
        (WELL.replace(boundary=il.Reflect(0, 1)), {"x0": 2}, "outside the boundary"),
        (CLOSED["cir"][0].replace(boundary=il.Absorb(0)), {"x0": 1}, "never reaches it"),
        (OPEN["wright-fisher"][0].replace(boundary=il.Reflect(0)), {"x0": 0.5}, "can never leave it"),
    ],
)
def test_bad_input(model, options, message):
    with pytest.raises(ValueError, match=message):
        il.density(model, 1, **options)


def test_a_closed_form_loads_no_compiler_of_loops():
    code = (
        "import sys, itolab as il; il.density(il.SDE.parse('dX = -X*dt + dW'), 1, x0=0).pdf(0);"
        "assert not {'numba', 'sympy', 'matplotlib'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_paths_that_return_at_once_from_afar_do_not_spoil_the_variance():
    d = il.density(il.SDE.parse("dX = X^2*dW"), 1, x0=1)  # one over a Bessel process
    assert (d.mean(), d.var()) == pytest.approx((0.68268949, 0.25871352), abs=1e-4)


@pytest.mark.parametrize(
    "verb",
    [
        lambda model: il.first_passage(model, x0=0, target=1),
        lambda model: il.backward(model, "X", 1),
        lambda model: il.calculus.ito(model, "X^2"),
        *[
            "solve",
            "moments",
            "generator",
            "fokker_planck",
            "backward",
            "lamperti",
            "to_ito",
            "to_stratonovich",
        ],
    ],
)
def test_fractional_noise_is_refused(verb):
    with pytest.raises((TypeError, ValueError), match="fractional noise"):
        (verb if callable(verb) else getattr(il.calculus, verb))(il.SDE.parse("dX = -X*dt + dW", hurst=0.7))
