"""Structure, and the exact laws that it unlocks."""

import math

import numpy as np
import pytest
from checks import assert_covariance, assert_law, assert_mean, assert_variance
from scipy import integrate, linalg, stats

import itolab as il
from itolab.core.grid import grid_with_counts, output_times
from itolab.sde.linear import step_laws
from itolab.sde.simulation import prepare

parse = il.SDE.parse
FLAGS = ["linear", "geometric", "additive", "diagonal", "commutative", "time_homogeneous", "square_root"]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (
            parse("dX = k*(m - X)*dt + s*dW", k=1, m=2, s=3),
            "linear additive diagonal commutative time_homogeneous",
        ),
        (parse("dX = sin(t)*X*dt + X/2*dW"), "geometric diagonal commutative"),
        (parse("dX = (a + X)*dt + X^g*dW", a=0, g=1), "geometric diagonal commutative time_homogeneous"),
        (parse("dX = (a + X)*dt + X^g*dW", a=1, g=0.5), "square_root diagonal commutative time_homogeneous"),
        (
            parse("dX = ((1 - b)*X^2 - X)*dt + dW", b=1),
            "linear additive diagonal commutative time_homogeneous",
        ),
        (parse("dX = -abs(X)*dt + dW"), "additive diagonal commutative time_homogeneous"),
        (parse("dX = -sqrt(X*X)*dt + X*dW"), "diagonal commutative time_homogeneous"),
        (parse("dX = dW1; dY = X*dW2"), "time_homogeneous"),
        (parse("dX = X*dW1 - Y*dW2; dY = Y*dW1 + X*dW2"), "commutative time_homogeneous"),
        (parse("dX = sin(X)*dW1; dY = cos(Y)*dW2; dW1*dW2 = 0.5*dt"), "commutative time_homogeneous"),
        (il.SDE(lambda t, x: -x if x > 0 else -2 * x, 1), "additive diagonal commutative time_homogeneous"),
        (il.SDE(lambda t, x: -x if t > 1 else -2 * x, 1), "linear additive diagonal commutative"),
        (
            il.SDE(lambda t, x: np.roll(x, 1) - x.mean(), 1, states=80),
            "linear additive diagonal commutative time_homogeneous",
        ),
        (
            il.SDE(lambda t, x: x, lambda t, x: 2 * x, states=80),
            "geometric diagonal commutative time_homogeneous",
        ),
        (il.SDE(lambda t, x: x, lambda t, x: np.roll(x, 1), states=80), "time_homogeneous"),
        (il.SDE(lambda t, x: x * x.sum(), lambda t, x: x.mean() * x, states=80), "time_homogeneous"),
    ],
)
def test_structure(model, expected):
    structure = model.structure()
    assert {flag for flag in FLAGS if getattr(structure, flag)} == set(expected.split())


def law_of(model, t, size):
    times = output_times(t, None)
    return step_laws(prepare(model, np.zeros(size), 1, times, 0), grid_with_counts(times, 1))[0]


@pytest.mark.parametrize(
    "matrix",
    [
        [[0, 1, 0], [0, 0, 1], [0, 0, 0]],
        [[-1, 1, 0], [0, -1, 1], [0, 0, -1]],
        [[0.3, 5, 0], [-4, 0, 1], [1, 1, -2]],
        np.zeros((3, 3)),
    ],
    ids=["singular", "defective", "general", "zero"],
)
def test_linear_law_against_quadrature(matrix):
    a, b, g = np.array(matrix, float), np.array([1, 0, 2.0]), np.array([[0, 0], [0, 0.5], [1, 2.0]])
    law = law_of(il.SDE(lambda t, x: a @ x + b, g), [0, 1.7], 3)
    flow = integrate.quad_vec(lambda s: linalg.expm(a * s), 0, 1.7)[0]
    covariance = integrate.quad_vec(lambda s: linalg.expm(a * s) @ g @ g.T @ linalg.expm(a * s).T, 0, 1.7)[0]
    for found, expected in zip(
        law, [linalg.expm(1.7 * a) - np.eye(3), flow @ b[:, None], covariance, flow @ g], strict=True
    ):
        np.testing.assert_allclose(found[0], expected, rtol=1e-10, atol=1e-12)


def test_time_dependent_law_against_the_moment_equations():
    def matrix(t):
        return np.array([[-t, np.cos(3 * t)], [-1, -0.5]])

    def moments(t, y):
        a, covariance = matrix(t), y[2:].reshape(2, 2)
        return [*(a @ y[:2] + [t, 1]), *(a @ covariance + covariance @ a.T + np.diag([0, 1 + t])).ravel()]

    law = law_of(il.SDE(lambda t, x: matrix(t) @ x + [t, 1], lambda t, x: [0, np.sqrt(1 + t)]), [1, 4], 2)
    truth = integrate.solve_ivp(moments, (1, 4), np.zeros(6), rtol=1e-12, atol=1e-14).y[:, -1]
    np.testing.assert_allclose([*law.shift.ravel(), *law.covariance.ravel()], truth, rtol=1e-7)


def test_stiff_and_slow_modes_together():
    p = il.simulate(
        parse("dX = -1e12*(X - Y)*dt + 1e6*dW1; dY = -1e-3*Y*dt + dW2"), [0, 1e3], x0=100, paths=50_000, rng=1
    )
    assert (p.method, p.steps, p.bias) == ("exact", 1, 0)
    assert_mean(p["Y"][:, -1], 100 / math.e)
    assert_variance(p["Y"][:, -1], 500 * (1 - math.exp(-2)))
    assert_variance(p["X"][:, -1] - p["Y"][:, -1], 0.5)


@pytest.mark.parametrize("rate", [0, 1e-12, 1.5, 1e9])
def test_ornstein_uhlenbeck(rate):
    p = il.simulate(parse("dX = -k*X*dt + dW", k=rate), [5, 6, 7], x0=0, paths=50_000, rng=2)
    first, second = (-math.expm1(-2 * rate * t) / (2 * rate) if rate else t for t in (1, 2))
    assert_covariance(p.x[:, 1:] / first**0.5, [[1, math.exp(-rate)], [math.exp(-rate), second / first]])


def test_a_large_linear_model():
    size = 80
    a = np.eye(size, k=1) - 2 * np.eye(size) + 0.5 * np.eye(size, k=-1)
    p = il.simulate(il.SDE(lambda t, x: a @ x, 1.0, states=size), [0, 100], x0=1, paths=10_000, rng=3)
    assert p.method == "exact"
    assert_covariance(p.x[:, -1, :3], linalg.solve_continuous_lyapunov(a, -np.eye(size))[:3, :3])


@pytest.mark.parametrize("text", ["dX = -2*X*dt + dW", "dX = -2*X*dt + dW; dY = X*dt"])
def test_brownian_motion_and_an_exact_step_have_their_joint_law(text):
    joint = [[(1 - math.exp(-4)) / 4, (1 - math.exp(-2)) / 2], [(1 - math.exp(-2)) / 2, 1]]
    p = il.simulate(parse(text), [0, 0.5, 1], x0=0, paths=50_000, rng=4)
    assert_covariance(np.column_stack([p["X"][:, -1], p.brownian()[:, -1]]), joint)
    dW = np.random.default_rng(5).normal(0, 0.5**0.5, (50_000, 2))
    p = il.simulate(parse(text), 1, x0=0, noise=dW, method="exact", rng=6)
    assert_covariance(np.column_stack([p["X"][:, -1], dW.sum(axis=1)]), joint)


def test_geometric_paths_are_the_closed_form():
    p = il.simulate(parse("dS = 0.3*S*dt + 0.8*S*dW"), [0, 0.4, 3], x0=-2, paths=5, rng=7)
    np.testing.assert_allclose(p.x, -2 * np.exp((0.3 - 0.32) * p.t + 0.8 * p.brownian()), rtol=1e-13)
    p = il.simulate(parse("dS = t*S*dt + t*S*dW"), [0, 2], x0=1, paths=50_000, rng=8)
    assert p.method == "exact"
    assert_law(np.log(p.x[:, -1]), stats.norm(2 - 4 / 3, (8 / 3) ** 0.5).cdf)


def test_a_bridge_reaches_its_singular_end():
    p = il.simulate(parse("dX = (2 - X)/(1 - t)*dt + dW"), [0, 0.25, 0.9, 1], x0=0, paths=50_000, rng=9)
    assert_covariance(p.x[:, 1:3], [[0.1875, 0.025], [0.025, 0.09]])
    np.testing.assert_allclose(p.x[:, -1], 2, atol=1e-5)


@pytest.mark.parametrize(
    ("theta", "sigma", "x0"),
    [(0.05, 0.1, 0.03), (0.05, 0.4, 0.03), (0.05, 0.4, 0), (0.09, 0.4, 0.1), (0.05, 0.02, 1)],
)
def test_cir_has_the_noncentral_chi_square_law(theta, sigma, x0):
    model = parse("dr = 0.5*(theta - r)*dt + sigma*sqrt(r)*dW", theta=theta, sigma=sigma)
    p = il.simulate(model, [0, 0.3, 1], x0=x0, paths=50_000, rng=10)
    scale = sigma**2 * (1 - math.exp(-0.5)) / 2
    assert p.method == "exact"
    assert_law(p.x[:, -1] / scale, stats.ncx2(2 * theta / sigma**2, x0 * math.exp(-0.5) / scale + 1e-12).cdf)


def test_feller_diffusion_dies_out_with_the_right_chance():
    p = il.simulate(il.SDE(0, lambda t, x: np.sqrt(np.maximum(x, 0))), [0, 1, 2], x0=1, paths=50_000, rng=11)
    assert_mean(p.x[:, 1:] == 0, np.exp([-2, -1]))


@pytest.mark.parametrize("method", [None, "qe", "euler"])
def test_a_square_root_model_is_not_biased_by_a_floor(method):
    model = parse("dr = 0.2*(0.05 - r)*dt + 0.4*sqrt(r)*dW")
    p = il.simulate(model, np.linspace(0, 5, 61), x0=0.05, paths=100_000, method=method, rng=12)
    assert p.x.min() >= 0
    assert_mean(p.x[:, -1], 0.05, bias=2e-4)
    assert_variance(p.x[:, -1], 0.017293, bias=0.005)
    assert_mean(np.exp(-np.trapezoid(p.x, p.t)), 0.824249, bias=2e-4)


@pytest.mark.parametrize("price", ["dS = sqrt(V)*S*dW1", "dS = -V/2*dt + sqrt(V)*dW1"])
def test_qe_prices_andersens_hard_case_and_is_a_martingale(price):
    model = parse(f"dV = 0.5*(0.04 - V)*dt + sqrt(V)*dW2; {price}; dW1*dW2 = -0.9*dt")
    is_log = "V/2" in price

    def prices(dt):
        p = il.simulate(model, [0, 10], x0={"S": 1 - is_log, "V": 0.04}, paths=200_000, dt=dt, rng=13)
        assert p.method == "qe"
        return 100 * (np.exp(p["S"][:, -1]) if is_log else p["S"][:, -1])

    assert_mean(
        np.maximum(prices(None)[:, None] - [70, 100, 140], 0), [35.8497697, 13.0846701, 0.2957744], bias=0.01
    )
    assert_mean(prices(5), 100)


def test_a_coupled_linear_model_keeps_its_exact_law_when_paths_differ():
    model = parse("dX = V*dt; dV = (1 - k*X - V)*dt + s*dW")
    stiffness, sizes, times = [0, 1, 1e8], [1, 0, 3], [0, 0.1, 0.3, 0.4, 2]
    swept = il.simulate(
        model, times, x0=1, params={"k": il.PerPath(stiffness), "s": il.PerPath(sizes)}, rng=1
    )
    assert swept.method == "exact"
    for path, (k, s) in enumerate(zip(stiffness, sizes, strict=True)):
        alone = il.simulate(model, times, x0=1, params={"k": k, "s": s}, paths=3, rng=1)
        np.testing.assert_allclose(swept.x[path], alone.x[path], rtol=1e-8, atol=1e-10)
    assert swept.brownian().shape == (3, 5)
    many = {"k": il.PerPath(np.linspace(1, 2, 2000)), "s": 1}
    assert il.simulate(model, np.geomspace(1, 2, 100), x0=1, params=many, dt=0.1).method == "sra"


@pytest.mark.parametrize("rate", ["1e7", "1e7*(1 + t)"])
def test_a_stiff_linear_model_follows_its_forcing(rate):
    p = il.simulate(il.SDE.parse(f"dy = -{rate}*(y - cos(t))*dt"), 10, x0=0)
    np.testing.assert_allclose(p.x[0, 1:], np.cos(p.t[1:]), rtol=0, atol=1.1e-6)
