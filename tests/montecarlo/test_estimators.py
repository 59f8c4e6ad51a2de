"""Each estimator is unbiased, lowers the variance, and gives intervals that hold their level."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from options import ASIAN, ASIAN_PRICE, CALL, CALL_PRICE, DRIFTING, GBM, MONTHS, assert_near
from scipy import special, stats

import itolab as il
from itolab.engine.compiled import evaluate_compiled
from itolab.expr.nodes import symbol
from itolab.montecarlo.normals import by_dimension, normal_block
from itolab.montecarlo.tally import Tally
from itolab.random.variates import normal_quantile

SEEDS = 500
AVERAGE = {"track": {"A": il.Average()}}


@pytest.mark.parametrize(
    ("payoff", "truth", "options"),
    [
        *(
            (CALL, CALL_PRICE, {"paths": 2048, "estimator": name})
            for name in ("plain", "antithetic", "stratified")
        ),
        (CALL, CALL_PRICE, {"paths": 2048, "estimator": "qmc", "dt": 1 / 8}),
        (CALL, CALL_PRICE, {"paths": 2048, "control": ("exp(-r)*S", 100)}),
        (CALL, CALL_PRICE, {"paths": 2**14, "control": "noise"}),
        (CALL, CALL_PRICE, {"paths": 2048, "shift": 1.0}),
        (CALL, CALL_PRICE, {"tol": 3e-3}),
        (ASIAN, ASIAN_PRICE, {"tol": 0.2, "estimator": "mlmc", **AVERAGE}),
        (CALL, CALL_PRICE, {"tol": 0.2, "method": "euler", "estimator": "mlmc"}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_intervals_cover_at_their_level(payoff, truth, options):
    runs = [il.expect(GBM, payoff, 1, x0=100, rng=seed, **options) for seed in range(SEEDS)]
    lower, upper = np.transpose([e.confidence_interval(0.95) for e in runs])
    assert 0.92 <= np.mean((lower < truth) & (truth < upper)) <= 0.98
    assert np.sqrt(np.mean([(e.value - truth) ** 2 for e in runs])) <= 1.12 * options.get("tol", np.inf)


def test_sobols_intervals_cover_at_a_step():
    """At one strike the count of points beyond it has few values, so each seed has its own."""
    strikes, covered = np.linspace(-1.5, 1.5, SEEDS), 0
    for seed, K in enumerate(strikes):
        options = {"params": {"mu": 0, "K": K}, "paths": 2048, "estimator": "qmc"}
        lower, upper = il.expect(DRIFTING, "X > K", 1, x0=0, rng=seed, **options).confidence_interval(0.95)
        covered += lower < stats.norm.sf(K) < upper
    assert 0.92 <= covered / SEEDS <= 0.98


@pytest.mark.parametrize(
    ("options", "gain"),
    [
        ({"estimator": "antithetic"}, 1.3),
        ({"estimator": "stratified"}, 1.5),
        ({"estimator": "qmc"}, 15),
        ({"estimator": "qmc+antithetic", "shift": 0.5}, 8),
        ({"control": "noise"}, 5),
        ({"control": ("exp(-r)*max(exp(G) - 100, 0)", 5.9402002216)}, 25),
        ({"shift": "auto"}, 2.5),
        ({"shift": lambda t, x: 2 * (1 - t)}, 2.5),
    ],
)
def test_variance_is_reduced(options, gain):
    track = {"A": il.Average(at=MONTHS), "G": il.Average("log(S)", at=MONTHS)}
    e = il.expect(GBM, ASIAN, 1, x0=100, paths=2**15, track=track, rng=2, **options)
    assert_near(e, 6.15604, 8.5 / np.sqrt(2**15) / gain)


@pytest.mark.parametrize("shift", [6, "auto"])
def test_a_rare_event_by_a_shift(shift):
    e = il.expect(DRIFTING, "X > 6", 1, x0=0, params={"mu": 0}, shift=shift, rng=1)
    assert_near(e, stats.norm.sf(6), 2e-11)
    assert e.effective_sample_size < 100


def test_a_rare_event_to_a_tolerance_takes_sobol_points():
    e = il.expect(DRIFTING, "X > 4", 1, x0=0, params={"mu": 0}, tol=5e-7, rng=1)
    assert_near(e, stats.norm.sf(4), 5e-7)
    assert e.estimator == "qmc"


def test_a_proposal_and_its_effective_sample_size():
    e = il.expect(stats.norm(), lambda x: x > 2, proposal=stats.norm(0.8), rng=1)
    assert_near(e, stats.norm.sf(2), 3e-4)
    assert e.effective_sample_size == pytest.approx(e.paths * np.exp(-0.64), rel=0.05)


def test_a_tolerance_removes_eulers_bias_and_a_fixed_step_admits_it():
    model = il.SDE.parse("dX = X*dt + 0.3*X*dW")
    assert_near(il.expect(model, "X", 1, x0=1, method="euler", tol=1e-3, rng=1), np.e, 1e-3)
    fixed = il.expect(model, "X", 1, x0=1, method="euler", dt=0.25, paths=10**5, rng=1)
    assert_near(fixed, 1.25**4, 0.003)
    assert fixed.bias is None
    assert "not estimated" in repr(fixed)


def test_the_levels_show_the_weak_order():
    e = il.expect(
        il.SDE.parse("dX = X*dt + 0.3*X*dW"),
        "X",
        1,
        x0=1,
        method="euler",
        dt=0.25,
        tol=1e-3,
        estimator="mlmc",
        rng=1,
    )
    for level in e.levels[1:]:
        exact = (1 + level.dt) ** (1 / level.dt) - (1 + 2 * level.dt) ** (0.5 / level.dt)
        assert abs(level.mean - exact) <= 4 * level.standard_error
    assert "extrapolation" in e.reductions


def test_plain_paths_are_those_of_simulate():
    options = {"x0": 100, "paths": 5000, "dt": 0.1, "method": "milstein", "rng": 3}
    x = il.simulate(GBM, [0, 1], **options).x[:, -1]
    e = il.expect(GBM, "S", 1, **options)
    assert (e.value, e.standard_error) == pytest.approx((x.mean(), stats.sem(x)), rel=1e-12)
    np.testing.assert_allclose(
        e.history, [(n, x[:n].mean(), stats.sem(x[:n])) for n in (*2 ** np.arange(7, 13), 5000)]
    )


def test_threads_do_not_change_the_bits():
    one, three = (il.expect(GBM, ASIAN, 1, x0=100, tol=1e-3, rng=1, threads=n, **AVERAGE) for n in (1, 3))
    assert (one.value, one.standard_error, one.paths) == (three.value, three.standard_error, three.paths)


def test_a_smooth_integrand_keeps_sobols_narrow_error():
    e = il.expect(stats.uniform(), lambda x: 3 * x * x, paths=4096, estimator="qmc", rng=1)
    assert_near(e, 1, 2e-4)


@pytest.mark.parametrize("copies", [1, 20])
@pytest.mark.parametrize("estimator", ["plain", "antithetic", "qmc"])
def test_independent_laws_of_several_kinds(copies, estimator):
    laws = [stats.uniform(1, 2), stats.expon(1, 3), stats.norm(2), stats.gamma(3), stats.uniform()] * copies
    e = il.expect(laws, lambda x: [*x[:5] ** 2, np.prod(x[-5:])], paths=2**15, estimator=estimator, rng=1)
    truth = np.array([13 / 3, 25, 5, 12, 1 / 3, 24])
    assert_near(e, truth, 0.02 * truth)


def test_a_small_variance_survives_a_large_mean():
    e = il.expect(DRIFTING, "1e9 + X", 1, x0=0, rng=1)
    assert e.standard_error * np.sqrt(e.paths) == pytest.approx(1, rel=0.01)


def test_scrambled_points_keep_sobols_strata():
    u = special.ndtr(by_dimension(normal_block(5, range(32 * 256), 6, sobol=6), 32 * 256)).reshape(6, 256, 32)
    assert (np.sort(np.floor(u * 256), axis=1) == np.arange(256)[:, None]).all()
    assert all(len(set(np.floor(u[0, :, k] * 16) * 16 + np.floor(u[1, :, k] * 16))) == 256 for k in range(32))
    assert stats.kstest(u[:, 0].ravel(), "uniform").pvalue > 1e-4
    later = normal_block(5, range(32 * 96, 32 * 160), 6, sobol=6)
    np.testing.assert_array_equal(later, normal_block(5, range(32 * 256), 6, sobol=6)[96:160])


def test_the_normal_quantile():
    u = np.concatenate([np.geomspace(2.0**-53, 0.5, 300), 1 - np.geomspace(2.0**-53, 0.5, 300)])
    (z,) = evaluate_compiled([normal_quantile(symbol("u"))], {"u": u})
    np.testing.assert_allclose(z, special.ndtri(u), rtol=2e-9)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 300), min_size=2, max_size=5), st.floats(-1e6, 1e6))
def test_tallies_merge_as_one(counts, offset):
    x = offset + np.random.default_rng(0).normal(size=(1, 1, 2, sum(counts)))
    blocks = np.split(x, np.cumsum(counts)[:-1], axis=-1)
    first, *others = (Tally.of(b, None, np.zeros((1, 1, 2), bool), replicated=False) for b in blocks)
    total = sum(others, first)
    np.testing.assert_allclose(total.mean, x.mean(axis=-1), atol=1e-8)
    np.testing.assert_allclose(total.covariance()[0, 0] * total.count, np.cov(x[0, 0]), atol=1e-7)
