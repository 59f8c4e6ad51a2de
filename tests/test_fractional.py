"""Fractional Brownian motion, equations that it drives, and rough Bergomi."""

import math
import pickle
import tracemalloc

import mpmath
import numpy as np
import pytest
from checks import assert_covariance, assert_mean, assert_variance
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from options import assert_near
from scipy import integrate, stats

import itolab as il
from itolab.cli.app import run
from itolab.fractional import bergomi
from itolab.fractional.noise import autocovariance, embedding

BERGOMI = il.models.RoughBergomi(hurst=0.07, eta=1.9, rho=-0.9, xi=0.235**2)


def covariance(t, hurst):
    t = np.asarray(t, float)
    return 0.5 * (t[:, None] ** (2 * hurst) + t ** (2 * hurst) - np.abs(t[:, None] - t) ** (2 * hurst))


def increments(hurst, paths, steps, seed=1):
    return np.diff(il.simulate(il.FractionalBrownianMotion(hurst), 1, dt=1 / steps, paths=paths, rng=seed).x)


@pytest.mark.parametrize(
    ("hurst", "truth"),
    [
        (0.25, [-0.2928932188, -0.0481881586, -0.0039652650]),
        (0.75, [0.4142135624, 0.2696490866, 0.1186597453]),
    ],
)
def test_the_noises_autocovariance(hurst, truth):
    noise = il.FractionalGaussianNoise(hurst)
    np.testing.assert_allclose(noise.covariance(0, [1, 2, 10]), truth, atol=1e-10)
    x = il.simulate(noise, np.arange(11), paths=50_000, rng=1).x
    assert_mean(x[:, :1] * x[:, [1, 2, 10]], truth)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.floats(0.001, 0.999), st.integers(1, 10**8), st.integers(1, 300))
def test_far_lags_lose_no_digits_and_every_embedding_is_exact(hurst, lag, length):
    with mpmath.workdps(50):
        exact = sum(c * mpmath.mpf(lag + k) ** (2 * hurst) for k, c in [(-1, 0.5), (0, -1), (1, 0.5)])
    assert autocovariance(np.array([float(lag)]), hurst)[0] == pytest.approx(
        float(exact), rel=1e-9, abs=1e-12 * (lag < 30)
    )
    assert embedding(hurst, length, 1.0).error == 0


@pytest.mark.parametrize(("hurst", "steps"), [(0.25, 900), (0.5, 900), (0.75, 900), (0.99, 8), (0.01, 1)])
@pytest.mark.parametrize("method", ["circulant", "dense"])
def test_every_method_gives_one_law(hurst, steps, method):
    t = np.linspace(0, 9, steps + 1)
    p = il.simulate(il.FractionalBrownianMotion(hurst), t, paths=4000, method=method, rng=1)
    assert (p.method, p.bias) == (method, 0)
    assert_variance(p.x[:, -1], 9 ** (2 * hurst))


@pytest.mark.parametrize(
    ("t", "method"),
    [([0.5, 1, 1.25, 7], "circulant"), ([3, 1, 2], "circulant"), ([0, 0.1, math.pi, 4], "dense")],
)
def test_the_covariance_at_any_times(t, method):
    p = il.simulate(il.FractionalBrownianMotion(0.3, sigma=2), t, paths=40_000, rng=1)
    assert p.method == method
    assert_covariance(p.x, 4 * covariance(t, 0.3))


@pytest.mark.parametrize("steps", [1, 2, 3, 4, 7])
def test_the_shortest_grids(steps):
    t = np.arange(steps + 1.0)
    assert_covariance(
        il.simulate(il.FractionalBrownianMotion(0.8), t, paths=20_001, rng=1).x, covariance(t, 0.8)
    )


def test_one_long_path_has_the_law():
    z = increments(0.1, 1, 2**18)[0] * 2**1.8
    assert np.mean(z * z) == pytest.approx(1, abs=0.015)
    assert np.mean(z[1:] * z[:-1]) == pytest.approx(2**-0.8 - 1, abs=0.012)


def test_the_other_verbs_serve_the_motion():
    motion, t, y = il.FractionalBrownianMotion(0.3), [1.0, 2.5, 3.0], [0.2, -0.4, 0.1]
    assert float(il.loglik(motion, y, t=t)) == pytest.approx(
        stats.multivariate_normal(cov=covariance(t, 0.3)).logpdf(y)
    )
    assert il.density(motion, 4).var() == pytest.approx(4**0.6)
    area = il.expect(motion, "I^2", 1, track={"I": il.Integral()}, paths=20_000, rng=1)
    assert_near(area, 1 / 2.6, 0.006)


def strong_order(model, hurst, method, exact=None, noises=1):
    noise = np.stack([increments(hurst, 400, 2048, seed) for seed in range(noises)], axis=-1)

    def end(steps):
        coarse = noise.reshape(400, steps, -1, noises).sum(axis=2)
        return il.simulate(model.replace(hurst=hurst), [0, 1], x0=0.5, noise=coarse, method=method).x[:, -1]

    truth, counts = end(2048) if exact is None else exact(noise.sum(axis=1)[:, 0]), [32, 64, 128, 256]
    errors = [np.abs(end(steps) - truth).mean() for steps in counts]
    return -np.polyfit(np.log(counts), np.log(errors), 1)[0], errors[-1]


@pytest.mark.parametrize("method", [None, "euler"])
@pytest.mark.parametrize("hurst", [0.1, 0.4, 0.75])
def test_the_rate_with_additive_noise(hurst, method):
    order, _ = strong_order(il.SDE.parse("dX = -2*sin(X)*dt + dW"), hurst, method)
    assert order > min(hurst + 0.5, 1) - 0.08


@pytest.mark.parametrize(
    ("hurst", "method", "rate"),
    [(0.26, None, 0.56), (0.4, None, 1), (0.6, None, 1), (0.4, "heun", 0.6), (0.75, "euler", 0.5)],
)
def test_the_rate_and_the_limit_with_scalar_noise(hurst, method, rate):
    model = il.SDE.parse("dX = sqrt(1 + X^2)*dW")
    order, error = strong_order(model, hurst, method, lambda b: np.sinh(np.arcsinh(0.5) + b))
    assert order > rate - 0.1
    assert error < 0.1


@pytest.mark.parametrize(
    ("text", "noises", "hurst", "rate"),
    [("dX = (1 - X)*dt + cos(X)*dW", 1, 0.3, 0.8), ("dX = dW1; dY = X*dW2", 2, 0.4, 0.3)],
)
def test_the_rate_where_terms_do_not_commute(text, noises, hurst, rate):
    assert strong_order(il.SDE.parse(text), hurst, None, noises=noises)[0] == pytest.approx(rate, abs=0.17)


@pytest.mark.parametrize(("hurst", "truth"), [(0.25, 0.4431134627), (0.75, 0.6646701941)])
def test_fractional_ou_settles_at_its_variance(hurst, truth):
    model = il.models.FractionalOU(1, 0, 1, hurst)
    p = il.simulate(model, [0, 12], x0=0, paths=20_000, rng=1)
    assert (p.engine, p.method) == ("llvm", "splitting")
    assert_variance(p.x[:, -1], truth, 0.005)
    assert_near(il.expect(model, "X^2", 12, x0=0, tol=0.005, rng=1), truth, 0.005)


@pytest.mark.parametrize("hurst", [0.1, 0.8])
def test_fractional_gbm_is_exact_on_its_own_noise(hurst):
    t = np.array([2, 2.3, 2 + math.e])
    p = il.simulate(il.models.FractionalGBM(0.1, 0.4, hurst), t, x0=3, paths=20_000, rng=1)
    np.testing.assert_allclose(p.x, 3 * np.exp(0.1 * (t - 2) + 0.4 * p.brownian()), rtol=1e-12)
    assert_covariance(pickle.loads(pickle.dumps(p)).brownian(), covariance(t - 2, hurst))


def test_half_is_ordinary_brownian_motion():
    model = il.SDE.parse("dX = X*dW", hurst=0.5)
    assert_mean(il.simulate(model, [0, 1], x0=1, paths=20_000, rng=1).x[:, -1], 1)


def test_correlated_noises_threads_and_a_start_for_each_path():
    model = il.SDE(lambda t, x: -0 * x, 1.0, states=2, corr=0.6, hurst=0.3)
    starts = il.PerPath(np.arange(10_000.0)[:, None] * [1, 1])
    one, two = (il.simulate(model, [0, 1, 2], x0=starts, dt=1 / 32, rng=1, threads=n) for n in (1, 2))
    np.testing.assert_array_equal(one.x, two.x)
    np.testing.assert_allclose(one.x - one.x[:, :1], one.brownian(), atol=1e-9)
    assert_covariance(one.brownian()[:, -1], 2**0.6 * np.array([[1, 0.6], [0.6, 1]]))


def test_a_stiff_drift_is_resolved_by_default():
    p = il.simulate(il.models.FractionalOU(200, 0, 1, 0.3), [0, 0.5], x0=0, paths=4000, rng=1)
    assert_variance(p.x[:, -1], math.gamma(1.6) / 2 / 200**0.6, 0.005)


def test_sensitivities_under_fractional_noise():
    e = il.expect(il.models.FractionalGBM(0, 0.3, 0.3), "S", 2, x0=1, wrt=["x0", "sigma", "hurst"], rng=1)
    variance = 0.09 * 2**0.6
    for name, factor in {"x0": 1, "sigma": variance / 0.3, "hurst": variance * math.log(2)}.items():
        assert_near(e.gradient[name], factor * math.exp(variance / 2), 0.02 * factor)


def test_trackers_add_no_brownian_bridge():
    model = il.models.FractionalBrownian(hurst=0.8)
    track = {"I": il.Integral(), "M": il.Maximum()}
    e = il.expect(model, lambda I, M: [I * I, M], 1, dt=0.5, paths=50_000, track=track, rng=1)  # noqa: E741
    x = il.simulate(model, 1, dt=0.5, paths=50_000, rng=1).x
    assert e.value[0] == pytest.approx(np.mean(np.trapezoid(x, dx=0.5) ** 2), rel=1e-9)
    finer = il.simulate(model, 1, dt=1 / 32, paths=50_000, rng=2).x
    assert x.max(axis=1).mean() <= e.value[1] < finer.max(axis=1).mean()


def test_a_rough_bergomi_call():
    e = il.expect(BERGOMI, "max(S - 1, 0)", 1, x0=1, paths=100_000, dt=1 / 128, control=("S", 1), rng=1)
    assert abs(e.value - 0.07895) < 4 * e.error + 1e-4 < 0.0014
    assert_near(il.expect(BERGOMI, "max(S - 1, 0)", 1, x0=1, tol=2e-3, rng=1), 0.07895, 2e-3)


@pytest.mark.parametrize("t", [[0, 0.5, 1], [0, 1 / math.e, 1]])
def test_rough_bergomis_variance_has_its_law(t):
    model = BERGOMI.with_params(xi=lambda t: 0.04 + 0.02 * t, r=0.05)
    p, t = il.simulate(model, t, x0=1, paths=20_000, dt=1 / 64, rng=1), np.array(t[1:])
    y = (np.log(p["V"][:, 1:] / (0.04 + 0.02 * t)) + 1.9**2 / 2 * t**0.14) / 1.9
    shared = 0.14 * integrate.quad(lambda s: (1 - s) ** -0.43, 0, t[0], weight="alg", wvar=(0, -0.43))[0]
    assert_mean(y, 0)
    assert_covariance(y, [[t[0] ** 0.14, shared], [shared, 1]])
    assert_mean(p["S"][:, 1:], np.exp(0.05 * t))


def test_rough_bergomi_needs_no_options():
    p = il.simulate(BERGOMI, [0, 1], x0=100, paths=4000, rng=1)
    assert_mean(np.maximum(p["S"][:, -1] - 100, 0), 7.895)


def test_rough_bergomi_knows_the_bias_of_its_steps(monkeypatch):
    model, seen, own = (
        BERGOMI.with_params(eta=1.2, xi=lambda t: 0.3 + 0.2 * t),
        [],
        bergomi.log_price_variances,
    )
    monkeypatch.setattr(bergomi, "log_price_variances", lambda *given: seen.append(given) or own(*given))
    p = il.simulate(model, [0, 1], x0=1, rng=1)
    few, chosen, many = (own(*seen[0][:3], np.linspace(0, 1, steps + 1))[-1] for steps in (8, p.steps, 1024))
    logs = np.log(il.simulate(model, [0, 1], x0=1, paths=400_000, dt=1 / 8, rng=1)["S"][:, -1])
    assert_mean((logs - logs.mean()) ** 2, few)
    assert abs(few / many - 1) > 0.04
    assert p.bias / 4 < abs(chosen / many - 1) < p.bias < 0.005


def test_a_rough_bergomi_price_spends_little_on_its_bias():
    e = il.expect(BERGOMI, "max(S - 1, 0)", 1, x0=1, tol=7e-4, rng=1)
    assert_near(e, 0.07895, 7e-4)
    assert sum(level.paths / level.dt for level in e.levels) < 2 * e.paths / e.dt


def test_the_command_line_has_the_fractional_models(capsys):
    for model in (
        ["fbm"],
        ["dX = -X*dt + dW", "--x0", "0"],
        ["rough-bergomi", "-p", "eta=1,rho=0,xi=0.04", "--x0", "1"],
    ):
        assert run(["simulate", *model, "-p", "hurst=0.3"]) == 0
        assert "hurst=0.3" in capsys.readouterr().out


def test_expect_holds_only_a_block_of_noise():
    tracemalloc.start()
    il.expect(BERGOMI, "S", 1, x0=1, paths=20_000, dt=1 / 256, rng=1, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: il.FractionalBrownianMotion(1), "between 0 and 1"),
        (lambda: il.SDE.parse("dX = dW", hurst=0), "between 0 and 1"),
        (lambda: il.SDE.parse("dX = dW", hurst=0.3, boundary=il.Reflect(0)), "boundary"),
        (
            lambda: il.simulate(il.SDE.parse("dX = X*dW", hurst=0.4), 1, x0=1, method="euler"),
            "diverges.*'splitting'",
        ),
        (lambda: il.simulate(il.SDE.parse("dX = sin(X)*dW", hurst=0.2), 1, x0=1), "too rough"),
        (
            lambda: il.first_passage(il.SDE.parse("dX = sin(X)*dW", hurst=0.7), x0=1, upper=2),
            "fractional noise.*il.simulate",
        ),
        (lambda: il.convergence(il.SDE.parse("dX = sin(X)*dW", hurst=0.2), 1, x0=1), "too rough"),
        (lambda: il.simulate(BERGOMI, 1, x0=[1, 0.04]), "first price"),
        (lambda: il.simulate(il.models.RoughBergomi(hurst=0.1), 1, x0=1), "no value for eta"),
        (
            lambda: il.simulate(il.FractionalBrownianMotion(0.3), np.sqrt(np.arange(10**6)), method="dense"),
            "dense covariance",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_an_unstable_step_is_refused():
    with pytest.raises(il.DivergenceError):
        il.simulate(
            il.SDE.parse("dX = -50*sin(X)*dt + 0.3*dW", hurst=0.7),
            5,
            x0=0,
            dt=0.05,
            method="euler",
            paths=50,
            rng=1,
        )


def test_the_scaling_plot_sets_samples_on_the_law():
    for panel in il.FractionalBrownianMotion(0.3).plot(kind="scaling", ax=Figure().subplots(2)):
        law, samples = (line.get_ydata() for line in panel.lines[-2:])
        np.testing.assert_allclose(samples, law, rtol=0.1, atol=0.015)


def test_rough_bergomi_has_no_stationary_law():
    with pytest.raises(ValueError, match="has no stationary law"):
        il.stationary(il.models.RoughBergomi(hurst=0.1, eta=1, rho=0, xi=0.04))


def test_noise_at_rounded_times_keeps_its_neighbours_covariance():
    t = 0.1 + np.arange(50)
    covariances = il.FractionalGaussianNoise(0.02).covariance(t).diagonal(1)
    assert covariances == pytest.approx(2**0.04 / 2 - 1, abs=1e-12)
