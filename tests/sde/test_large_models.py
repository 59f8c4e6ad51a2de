"""Jumps and stiff schemes on models too large to unroll."""

import numpy as np
import pytest
from checks import assert_mean, assert_variance
from scipy import integrate, linalg, stats

import itolab as il

SIZE = 60
START = np.cos(np.arange(SIZE) ** 2.0)


def heat(t, u):
    return 1e4 * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) - u**3


def decay_chain(t, u):
    return 1e3 * (np.append(0, u[:-1]) - u)


def rotation(t, u):
    return 100 * (np.roll(u, 1) - np.roll(u, -1))


@pytest.mark.parametrize(("drift", "x0"), [(decay_chain, np.eye(SIZE)[0]), (rotation, START)])
@pytest.mark.parametrize("engine", ["llvm", "arrays"])
def test_an_implicit_step_solves_its_linear_system(drift, x0, engine):
    noise = np.random.default_rng(1).normal(size=(3, 1, SIZE)) * [[[0]], [[0.1]], [[1]]]
    p = il.simulate(il.SDE(drift, 1.0), [0, 0.01], x0=x0, noise=noise, method="implicit", engine=engine)
    matrix = np.eye(SIZE) - 0.01 * np.column_stack([drift(0, unit) for unit in np.eye(SIZE)])
    np.testing.assert_allclose(p.x[:, -1], linalg.solve(matrix, (x0 + noise[:, 0]).T).T, atol=1e-9)


def test_an_implicit_step_solves_its_nonlinear_system():
    noise = np.random.default_rng(1).normal(size=(5, 1, SIZE))
    y = il.simulate(il.SDE(heat, 1.0), [0, 1], x0=START + 3, noise=noise, method="implicit").x[:, -1]
    np.testing.assert_allclose([u - heat(1, u) for u in y], START + 3 + noise[:, 0], atol=1e-6)


def test_a_stiff_ode_switches_scheme():
    def drift(t, u):
        return heat(t, u) + np.cos(t) * START + 1

    p = il.simulate(il.ODE(drift), [0, 200], x0=START)
    truth = integrate.solve_ivp(drift, (195, 200), np.ones(SIZE), "BDF", rtol=1e-9, atol=1e-11).y[:, -1]
    assert p.method == "extrapolation"
    np.testing.assert_allclose(p.x[0, -1], truth, atol=1e-6)


@pytest.mark.parametrize(
    ("size", "effect", "mean", "square", "product"),
    [
        (stats.norm(1, 2), None, 1, 5, 5),
        (np.full(SIZE, 2.0), None, 2, 4, 4),
        ([stats.expon()] * SIZE, lambda t, x, z: 2 * z, 2, 8, 4),
        (stats.multivariate_normal(np.ones(SIZE), 0.5 + np.eye(SIZE)), None, 1, 2.5, 1.5),
    ],
)
def test_shot_noise_has_campbells_moments(size, effect, mean, square, product):
    model = il.SDE(lambda t, x: -x, 1.0, states=SIZE, jumps=il.Jumps(3, size, effect))
    x = il.simulate(model, [0, 1], x0=0, paths=4000, dt=0.05, rng=1).x[:, -1]
    share = -np.expm1(-2) / 2
    assert_mean(x[:, -1], -3 * mean * np.expm1(-1), 0.01)
    assert_variance(x[:, -1], (1 + 3 * square) * share, 0.01)
    assert_variance(x[:, 0] - x[:, -1], 2 * (1 + 3 * (square - product)) * share, 0.01)


def test_engines_agree_on_jumps_that_follow_the_state():
    jumps = il.Jumps(lambda t, x: 5 + (x**2).mean(), "normal", lambda t, x, z: z * np.roll(x, 1))
    model = il.SDE(lambda t, x: -x, 0.3, jumps=jumps)
    a, b = (il.simulate(model, 0.3, x0=START, paths=5, dt=0.1, rng=1, engine=e).x for e in ("llvm", "arrays"))
    np.testing.assert_allclose(a, b, atol=1e-10)


def damped_heat(t, u):
    return 1e4 * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) - u


def test_one_exponential_step_has_the_law_of_a_symmetric_linear_model():
    p = il.simulate(
        il.SDE(damped_heat, 1.0), [0, 0.5], x0=START + 1, paths=8000, dt=0.5, method="exponential", rng=1
    )
    matrix = np.column_stack([damped_heat(0, unit) for unit in np.eye(SIZE)])
    covariance = linalg.solve(2 * matrix, linalg.expm(matrix) - np.eye(SIZE))
    for weights in np.eye(SIZE)[0], np.ones(SIZE), (-1.0) ** np.arange(SIZE):
        assert_mean(p.x[:, -1] @ weights, weights @ linalg.expm(0.5 * matrix) @ (START + 1))
        assert_variance(p.x[:, -1] @ weights, weights @ covariance @ weights)


def test_a_stiff_field_takes_long_steps_to_its_gibbs_law():
    """So stiff a field moves as one, in a quartic well at a temperature of σ²/2 over its components."""
    p = il.simulate(
        il.SDE(lambda t, u: 100 * heat(t, u) + 99 * u**3, SIZE**0.5), [0, 4], x0=START, paths=4000, rng=1
    )
    assert p.method == "exponential"
    assert p.steps < 1000
    assert_mean(p.x[:, -1].mean(axis=1) ** 4, 0.5, 0.01)


def test_an_exponential_step_is_refused_where_the_rest_is_stiff():
    with pytest.raises(il.DivergenceError, match="stiff beyond its symmetric linear part"):
        il.simulate(il.SDE(rotation, 1.0), 0.2, x0=START, dt=0.02, method="exponential")


def ring(u):
    return np.roll(u, 1) - 2 * u + np.roll(u, -1)


# The slight cube keeps the exact law of linear models from serving.
RELEASED = il.SDE(lambda t, u: 1e5 * (t < 0.5) * ring(u) - u - 1e-9 * u**3, 1.0)
MIXED = il.SDE(
    lambda t, u, k: k * ring(u) - u - 1e-9 * u**3,
    1.0,
    params={"k": il.PerPath(np.append(1e4, np.zeros(3999)))},
)


@pytest.mark.parametrize(
    ("model", "variance"),
    [(RELEASED, (1 - np.exp(-1)) * (1 + np.exp(-1) / 4) / 2), (MIXED, (1 - np.exp(-2)) / 2)],
    ids=["in time", "by path"],
)
def test_stiffness_that_falls_away_holds_nothing_back(model, variance):
    run = {"t": [0, 1], "x0": np.zeros(4), "paths": 4000, "rng": 1}
    assert_variance(il.simulate(model, **run).x[1:, -1, 0], variance)
    with pytest.raises(il.DivergenceError, match="would be held back"):
        il.simulate(model, **run, method="exponential", dt=0.01)


def test_an_exponential_step_is_refused_where_the_paths_are_less_stiff_than_the_origin():
    model = il.SDE(lambda t, u: 1e4 * ring(u) - u / (1e-6 + u), 0.1)
    with pytest.raises(il.DivergenceError, match="would be held back"):
        il.simulate(model, 1, x0=np.full(4, 5.0), method="exponential", dt=0.01)


@pytest.mark.parametrize("size", [1, 4])
def test_rare_jumps_relax_in_a_stiff_model(size):
    """By Campbell's theorem the variance is (noise² + rate·jump²)/(2·decay). A few paths make up half of it."""
    model = il.SDE(lambda t, u: -3000 * u - u**3, 3.0, jumps=il.Jumps(9, np.ones(size)))
    x = il.simulate(model, np.linspace(0, 0.5, 51), x0=np.zeros(size), paths=4000, rng=1).x
    assert_variance(x[:, 1:, 0].ravel(), 18 / 6000)
