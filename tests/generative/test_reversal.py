"""Reversed models and flows, against the laws that they must retrace."""

import pickle

import numpy as np
import pytest
from checks import assert_covariance, assert_law, assert_mean, assert_variance
from scipy import stats

import itolab as il
from itolab.generative import GaussianMixture, VariancePreserving

MIXTURE = GaussianMixture([0.3, 0.7], [-2, 1], sd=[0.5, 0.2])
VP = VariancePreserving()
GBM = il.SDE.parse("dS = mu*S*dt + sigma*S*dW", mu=0.3, sigma=0.6)


def lognormal(t):
    return stats.lognorm(np.sqrt(0.09 + 0.36 * t), scale=np.exp(0.12 * t))


def lognormal_score(t, x):
    return -(1 + (np.log(x) - 0.12 * t) / (0.09 + 0.36 * t)) / x


def test_reversal_recovers_a_mixtures_weights_and_widths():
    back = il.reverse(VP.sde, MIXTURE.score_under(VP), 1.0)
    x = il.simulate(back, [0, 1], x0=MIXTURE.noised(VP, 1.0), paths=40_000, rng=1).x[:, -1]
    assert_mean(x < 0, 0.3)
    assert_variance(x[x < 0], 0.25, bias=0.01)
    assert_variance(x[x > 0], 0.04, bias=0.01)


def test_the_flow_keeps_each_quantile_both_ways():
    flow, levels = il.probability_flow(VP.sde, MIXTURE.score_under(VP)), np.array([0.05, 0.2, 0.5, 0.9])
    data, noised = MIXTURE.quantile(levels), MIXTURE.noised(VP, 0.4).quantile(levels)
    np.testing.assert_allclose(il.simulate(flow, [0, 0.4], x0=il.PerPath(data)).x[:, 1], noised, atol=1e-4)
    np.testing.assert_allclose(il.simulate(flow, [0.4, 0], x0=il.PerPath(noised)).x[:, 1], data, atol=1e-4)


@pytest.mark.parametrize(
    "model", [GBM, il.SDE.parse("dS = 0.12*S*dt + 0.6*S ∘ dW")], ids=["ito", "stratonovich"]
)
def test_noise_that_depends_on_the_state_needs_the_divergence(model):
    back = il.reverse(model, lognormal_score, 1)
    assert_law(il.simulate(back, [0, 1], x0=lognormal(1), paths=10_000, rng=2).x[:, 1], lognormal(0).cdf)
    moved = il.simulate(il.probability_flow(model, lognormal_score), [0, 1], x0=lognormal(0).ppf(0.8))
    assert moved.x[0, 1] == pytest.approx(lognormal(1).ppf(0.8), rel=1e-5)


def test_correlated_noise_that_depends_on_the_state():
    model = il.SDE(lambda t, x: 0 * x, lambda t, x: np.array([0.5, 0.3]) * x, corr=0.6, states=2)
    rate, start = np.array([[0.25, 0.09], [0.09, 0.09]]), np.diag([0.1, 0.2])

    def score(t, x):
        (a, b), (_, c) = start + t * rate
        return (
            -(1 + np.array([[c, -b], [-b, a]]) @ (np.log(x) + 0.5 * t * np.diag(rate)) / (a * c - b * b)) / x
        )

    logs = np.random.default_rng(3).multivariate_normal(-0.5 * np.diag(rate), start + rate, 20_000)
    p = il.simulate(il.reverse(model, score, 1), [0, 1], x0=il.PerPath(np.exp(logs)), dt=0.05, rng=3)
    assert_mean(np.log(p.x[:, 1]), 0, bias=1e-3)
    assert_covariance(np.log(p.x[:, 1]), start, bias=1e-3)


def test_with_no_score_a_point_start_gives_a_bridge():
    back = pickle.loads(pickle.dumps(il.reverse(il.SDE.parse("dX = dW"), T=2, x0=1)))
    p = il.simulate(back, [0, 0.5, 2], x0=3, paths=20_000, rng=4)
    assert_mean(p.x[:, 1], 2.5, bias=1e-3)
    assert_variance(p.x[:, 1], 0.375, bias=0.005)
    assert np.abs(p.x[:, 2] - 1).max() < 0.1


def test_with_no_score_a_linear_model_may_have_many_components():
    model = il.SDE(lambda t, x: [x[1], x[2], -x[0] - 2 * x[1] - 2 * x[2]], lambda t, x: [0.2, 0.3, 1.0])
    start = stats.multivariate_normal([1, 0, -1], np.diag([0.1, 0.2, 0.3]))
    x = il.simulate(il.reverse(model, T=1, x0=start), [0, 1], paths=20_000, dt=0.01, rng=5).x[:, 1]
    assert_mean(x, start.mean, bias=2e-3)
    assert_covariance(x, start.cov, bias=2e-3)


@pytest.mark.parametrize(
    ("model", "start"),
    [
        (il.SDE.parse("dX = (X - X^3)*dt + 0.7*dW"), GaussianMixture([0.3, 0.7], [-1.2, 0.6], sd=[0.3, 0.2])),
        (il.SDE.parse("dX = (1 - X)*dt + 0.5*sqrt(X)*dW"), stats.gamma(20, scale=0.1)),
        (il.SDE.parse("dX = dW", boundary=il.Reflect(0, 1)), stats.beta(4, 8)),
    ],
    ids=["double well", "square root", "walls"],
)
def test_with_no_score_the_fokker_planck_equation_gives_it(model, start):
    p = il.simulate(il.reverse(model, T=0.5, x0=start), [0, 0.5], paths=10_000, dt=1e-3, rng=6)
    assert_law(p.x[:, 1], start.cdf)


def test_with_no_score_a_model_in_the_plane():
    model = il.SDE(lambda t, x: [x[0] - x[0] ** 3 - x[1], x[0] - x[1]], 0.6)
    back = il.reverse(model, T=0.5, x0=[stats.norm(1, 0.3), stats.norm(0, 0.4)])
    x = il.simulate(back, [0, 0.5], paths=20_000, dt=0.01, rng=7).x[:, 1]
    assert_mean(x, [1, 0], bias=2e-3)
    assert_covariance(x, np.diag([0.09, 0.16]), bias=1e-3)


def test_parameters_reach_the_model_and_the_score():
    model = il.SDE.parse("dX = sigma*dW", sigma=1.0)
    flow = il.probability_flow(model, lambda t, x, sigma: -x / (1 + sigma**2 * t))
    assert il.simulate(flow, [0, 2], x0=1, params={"sigma": 2}).x[0, 1] == pytest.approx(3, rel=1e-5)
    with pytest.raises(ValueError, match="other parameters"):
        il.simulate(il.reverse(model, T=1, x0=0), 1, params={"sigma": 2})


def test_nothing_is_evaluated_before_t_min():
    back = il.reverse(il.SDE.parse("dX = dW"), lambda t, x: -x / t, 1, t_min=0.01)
    assert np.isfinite(il.simulate(back, [0, 1], x0=1, dt=0.005, method="heun", rng=1).x).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: il.reverse(GBM, lognormal_score), "T is missing"),
        (lambda: il.reverse(GBM, T=1), "x0 is needed"),
        (lambda: il.reverse(GBM, lognormal_score, 1, t_min=2), "t_min must lie"),
        (lambda: il.reverse(GBM.replace(boundary=il.Absorb(0.5)), lognormal_score, 1), "no boundary but"),
        (lambda: il.simulate(il.reverse(GBM, lognormal_score, 1), 2, x0=1), "only up to T = 1"),
        (lambda: il.expect(il.reverse(GBM, lognormal_score, 1), lambda x: x, 2, x0=1), "only up to T = 1"),
        (lambda: il.density(il.reverse(GBM, lognormal_score, 1), 2, x0=1), "only up to T = 1"),
        (
            lambda: il.generative.transport(il.reverse(GBM, lognormal_score, 1), [1.0], (0, 2)),
            "only up to T = 1",
        ),
        (
            lambda: il.simulate(il.reverse(VP.sde, lambda t, x: x[:2], 1), 1, x0=[1, 2, 3]),
            r"score has shape \(2,\)",
        ),
        (lambda: il.reverse(VP.sde, lambda x, t: -x, 1), "time comes first"),
        (lambda: il.reverse(il.SDE(lambda t, x: -(x**3), 1), T=1, x0=[0, 0, 0]), "one or two dimensions"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_no_equation_is_solved_past_the_end_of_a_reversal():
    back = il.reverse(il.SDE.parse("dX = -X*dt + dW"), lambda t, x: -2 * x, T=1)
    assert il.backward(back, "X", 1)(1.0) == pytest.approx(np.exp(-1), rel=1e-4)
    for call in lambda: il.backward(back, "X", 2), lambda: il.first_passage(back, x0=0, upper=1):
        with pytest.raises(ValueError, match="only up to T = 1"):
            call()


def test_no_time_is_clipped_into_the_range_of_a_score_or_a_path():
    tabulated = il.reverse(il.SDE.parse("dX = -X*dt + dW"), T=1, x0=0)
    with pytest.raises(ValueError, match="cannot start before 0"):
        il.simulate(tabulated, [-2, 0.5], x0=1)
    with pytest.raises(ValueError, match="only up to T = 1"):
        il.simulate(il.generative.LinearPath().sde, [0, 2], x0=1)


@pytest.mark.parametrize("verb", [il.reverse, il.probability_flow])
@pytest.mark.parametrize("text", ["dX = sqrt(X*(1 - X))*dW", "dX = sqrt(X)*dW", "dX = sqrt(0.5 - X)*dW"])
def test_paths_that_stop_at_an_edge_cannot_be_reversed(verb, text):
    with pytest.raises(ValueError, match="has stopped at X ="):
        verb(il.SDE.parse(text), T=2, x0=0.3)
