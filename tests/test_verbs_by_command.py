"""Every command on every kind of process that can be typed: the library's own answers, options and errors."""

import json
from pathlib import Path

import numpy as np
import pytest

import itolab as il
from itolab.cli import main

MATRIX, GENERATOR = [[0.8, 0.2], [0.3, 0.7]], [[-0.4, 0.4], [0.6, -0.6]]
NOISY, REACTIONS = "dX = k*(1 - X)*dt + 0.5*sqrt(1 + X^2)*dW", "0 -> X @ 3; X -> 0 @ 1"

# The words, the same model, and its start.
MODELS = {
    "sde": ([NOISY, "-p", "k=1"], il.SDE.parse(NOISY, k=1), 0),
    "walls": (["dX = dW", "--reflect", "-1,2"], il.SDE.parse("dX = dW", boundary=il.Reflect(-1, 2)), 0),
    "named": (["ou", "-p", "theta=1,mu=1,sigma=0.5"], il.models.OrnsteinUhlenbeck(1, 1, 0.5), 0),
    "ode": (["dX = (1 - X)*dt"], il.SDE.parse("dX = (1 - X)*dt"), 0),
    "motion": (["fbm", "-p", "hurst=0.3"], il.models.FractionalBrownian(hurst=0.3), None),
    "kernel": (["matern32", "-p", "mean=2"], il.GaussianProcess(il.kernels.Matern32(), mean=2), None),
    "chain": (["chain.csv"], il.MarkovChain(MATRIX), 0),
    "ctmc": (["ctmc.csv"], il.CTMC(GENERATOR), 0),
    "network": ([REACTIONS], il.ReactionNetwork.parse(REACTIONS), 0),
    "poisson": (["poisson", "-p", "rate=2"], il.PoissonProcess(2), None),
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("chain.csv", MATRIX, delimiter=",")
    np.savetxt("ctmc.csv", GENERATOR, delimiter=",")


@pytest.fixture
def answer(capsys):
    def run(*words):
        assert main([*words, "--json"]) == 0, capsys.readouterr().err
        result = json.loads(capsys.readouterr().out)
        assert result["format_version"] == 1
        return result

    return run


def mean_of(law):
    return law["mean"] if "mean" in law else np.ravel(law["states"]) @ np.array(law["p"])


@pytest.mark.parametrize("name", MODELS)
def test_commands_give_the_answers_of_the_functions(name, answer):
    words, process, x0 = MODELS[name]
    words = [*words, "--seed", "1", *["--x0", "0"] * (x0 is not None)]
    sampled = [*words, "-T", "2", "--paths", "500"]
    p = il.simulate(process, [0, 2], x0=x0, paths=500, rng=1)
    assert np.ravel(answer("simulate", *sampled, "--points", "2")["mean"]) == pytest.approx(p.mean().ravel())
    e = il.expect(process, f"{p.states[0]}^2", 2, x0=x0, paths=500, rng=1)
    assert answer("expect", *sampled, f"{p.states[0]}^2")["value"] == pytest.approx(e.value)
    assert mean_of(answer("density", *words, "-T", "2")) == pytest.approx(
        il.density(process, 2, x0=x0, rng=1).mean()
    )
    if name not in ("ode", "motion", "poisson"):
        settled = il.stationary(process, x0=x0).mean()
        assert mean_of(answer("density", *words, "--stationary")) == pytest.approx(settled)


@pytest.mark.parametrize(
    ("name", "word"),
    [("named", "ou"), ("motion", "fbm"), ("kernel", "matern32"), ("chain", "chain"), ("ctmc", "ctmc")],
)
def test_what_is_simulated_can_be_fitted(name, word, answer):
    words, process, x0 = MODELS[name]
    answer(
        "simulate",
        *words,
        *["--x0", "0"] * (x0 is not None),
        "-T",
        "300",
        "--points",
        "301",
        "--seed",
        "1",
        "--out",
        "x.csv",
    )
    p = il.simulate(process, np.arange(301), x0=x0, rng=1)
    fit = answer("fit", "x.csv", "--model", word, "--column", p.states[0])
    family = il.FractionalBrownianMotion(0.5) if name == "motion" else process
    assert fit["loglik"] == pytest.approx(il.fit(family, p.x[0], p.t).loglik, abs=1e-4)


@pytest.mark.parametrize("command", [["simulate"], ["expect", "X"], ["density"]], ids=lambda words: words[0])
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([NOISY, "--x0", "0", "-p", "kk=1"], "kk"),
        ([NOISY, "--x0", "zero", "-p", "k=1"], "--x0 needs a finite number"),
        (["dX = dW +", "--x0", "0"], "incomplete"),
        (["dX = dW", "--x0", "0", "--absorb", "1"], "a lower and an upper level"),
        ([REACTIONS, "--x0", "0", "--reflect", "0,5"], "are for equations"),
        (["dX = dW", "--x0", "0", "--plot", "x.gif"], ".png"),
    ],
)
def test_commands_refuse_alike(command, words, cause, capsys):
    assert main([command[0], words[0], *command[1:], *words[1:]]) == 2
    out, err = capsys.readouterr()
    assert not out
    assert err.startswith("itolab: ")
    assert cause in err
    assert not Path("x.gif").exists()


def test_walls_given_one_at_a_time_all_count(answer):
    words = ["density", "dX = dW", "--x0", "0.2", "-T", "5", "--reflect"]
    apart, together = answer(*words, "0,", "--reflect", ",1"), answer(*words, "0,1")
    assert np.ravel(apart["mean"]) == pytest.approx(0.5, abs=1e-4)
    assert apart["std"] == together["std"]
