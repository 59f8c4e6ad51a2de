"""Every verb on every kind of process: one way to call, one kind of result, and answers that agree."""

import pickle

import numpy as np
import pytest
from checks import assert_mean
from options import assert_near

import itolab as il

# Each has its start, and its mean at time 2 and in the long run.
DECAY = np.exp(-2)
PROCESSES = {
    "sde": (il.SDE.parse("dX = k*(1 - X)*dt + 0.5*sqrt(1 + X^2)*dW", k=1.0), {"x0": 0}, 1 - DECAY, 1),
    "linear": (il.models.OrnsteinUhlenbeck(1.0, 1.0, 0.5), {"x0": 0}, 1 - DECAY, 1),
    "ode": (il.ODE(lambda t, x: 1 - x), {"x0": 0}, 1 - DECAY, None),
    "gaussian": (il.GaussianProcess(il.kernels.Matern32(), mean=1.0), {}, 1, 1),
    "motion": (il.FractionalBrownianMotion(0.3, mean=1.0), {}, 1, None),
    "chain": (il.MarkovChain([[0.8, 0.2], [0.3, 0.7]]), {"x0": 0}, 0.3, 0.4),
    "ctmc": (il.CTMC([[-0.4, 0.4], [0.6, -0.6]]), {"x0": 0}, 0.4 * (1 - DECAY), 0.4),
    "network": (il.ReactionNetwork.parse("0 -> X @ 3; X -> 0 @ 1"), {"x0": 0}, 3 * (1 - DECAY), 3),
}


@pytest.mark.parametrize("name", PROCESSES)
def test_paths_expectations_and_laws_agree(name):
    process, start, mean, settled = PROCESSES[name]
    p = il.simulate(process, [0, 2], paths=10_000, rng=1, **start)
    e = il.expect(process, lambda x: x, 2, paths=10_000, rng=1, **start)
    d = il.density(process, 2, **start)
    assert_mean(p.x[:, -1], mean, bias=0.005)
    assert_near(e, mean)
    assert d.mean() == pytest.approx(mean, abs=2e-3)
    assert 0 <= d.error < 1e-3
    if settled is not None:
        assert il.stationary(process).mean() == pytest.approx(settled, abs=1e-6)
    for result in p, e, d:
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
        assert "<table>" in result._repr_html_()


@pytest.mark.parametrize("name", ["sde", "linear", "chain", "ctmc", "network"])
def test_a_passage_agrees_with_a_tracked_hit(name):
    process, start, *_ = PROCESSES[name]
    chance = il.first_passage(process, target=1, **start).cdf(2)
    e = il.expect(process, "tau <= t", 2, track={"tau": il.HittingTime(1)}, paths=20_000, rng=1, **start)
    assert_near(e, chance, 0.01)


@pytest.mark.parametrize("name", ["sde", "linear", "gaussian", "motion", "chain", "ctmc"])
def test_a_fit_is_likelier_than_the_truth_but_not_by_much(name):
    process, start, *_ = PROCESSES[name]
    t = np.arange(300) * (1 if name == "chain" else 0.2)
    x = il.simulate(process, t, rng=1, **start).x[0, 1:]
    fit = il.fit(process, x, t[1:])
    assert -1e-6 < fit.loglik - float(il.loglik(process, x, t=t[1:])) < 11
    assert float(il.loglik(fit.model, x, t=t[1:])) == pytest.approx(fit.loglik, abs=1e-6)


@pytest.mark.parametrize("name", ["linear", "gaussian", "motion"])
def test_conditioned_paths_pass_through_the_data(name):
    process, start, *_ = PROCESSES[name]
    p = il.simulate(il.condition(process, [0.3, 2.0], t=[1, 2], **start), [0.5, 1, 2], paths=5, rng=1)
    np.testing.assert_allclose(p.x[:, 1:], [[0.3, 2.0]] * 5, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("gaussian", lambda process: il.first_passage(process, x0=0, target=1)),
        ("chain", lambda process: il.condition(process, 1, t=1)),
    ],
)
def test_a_verb_that_does_not_apply_names_those_that_do(name, call):
    with pytest.raises(TypeError, match=r"does not apply.*these do: il\.simulate"):
        call(PROCESSES[name][0])


@pytest.mark.parametrize("verb", [il.simulate, il.density, il.stationary, il.reverse])
def test_text_is_no_process(verb):
    with pytest.raises(TypeError, match=r"il\.SDE\.parse"):
        verb("dX = dW", *[1] * (verb in (il.simulate, il.density)))
