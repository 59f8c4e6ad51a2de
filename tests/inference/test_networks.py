"""Reaction networks, against closed forms and dense matrix exponentials."""

import numpy as np
import pandas as pd
import pytest
from checks import SIGMAS
from scipy import linalg, optimize, stats

import itolab as il
from itolab.cli import main

QUEUE = "0 -> X @ k; X -> 0 @ g"
SIR = "S + I -> 2 I @ b; I -> R @ g"


def immigration_death(k, g, x, t):
    """Binomial survivors plus Poisson newcomers."""
    stay, kept = np.exp(-g * np.diff(t)), np.arange(x.max() + 1)[:, None]
    terms = stats.binom.pmf(kept, x[:-1], stay) * stats.poisson.pmf(x[1:] - kept, k / g * (1 - stay))
    return np.log(terms.sum(axis=0)).sum()


def queue(count=60):
    t = np.append(0, np.random.default_rng(1).exponential(0.7, count).cumsum())
    return il.simulate(il.ReactionNetwork.parse(QUEUE, k=20, g=0.5), t, x0=3, rng=1)


def outbreak(t):
    return il.simulate(il.ReactionNetwork.parse(SIR, b=0.02, g=0.3), t, x0={"S": 40, "I": 4}, rng=1)


@pytest.mark.parametrize(("k", "g"), [(20, 0.5), (200, 6), (0.3, 2)])
def test_visits_have_the_closed_form_even_far_in_its_tail(k, g):
    x, t = queue().x[0], queue().t
    found = il.loglik(il.ReactionNetwork.parse(QUEUE, k=k, g=g), x, t, gradient=True)
    assert found == pytest.approx(immigration_death(k, g, x, t), abs=1e-5)
    slopes = optimize.approx_fprime([k, g], lambda p: immigration_death(*p, x, t), 1e-7)
    assert list(found.gradient.values()) == pytest.approx(slopes, rel=1e-3)


def test_a_fit_of_visits_is_the_peak_of_the_closed_form(tmp_path):
    x, t = queue().x[0], queue().t
    fit = il.fit(il.ReactionNetwork.parse(QUEUE), x, t)
    peak = optimize.minimize(lambda u: -immigration_death(*np.exp(u), x, t), np.log([20, 0.5]))
    assert [fit.params["k"], fit.params["g"]] == pytest.approx(np.exp(peak.x), rel=1e-4)
    assert fit.residuals.pvalue > 1e-3
    assert fit.bootstrap(8, rng=1).stderr["g"] == pytest.approx(fit.stderr["g"], rel=0.8)
    fit.save(tmp_path / "fit.json")
    ahead = il.inference.load(tmp_path / "fit.json").forecast(1, uncertainty=False, rng=1).x[:, -1]
    level = fit.params["k"] / fit.params["g"]
    mean = level + (x[-1] - level) * np.exp(-fit.params["g"])
    assert abs(ahead.mean() - mean) < SIGMAS * stats.sem(ahead)


def test_events_give_counts_over_exposures():
    paths = queue(20)
    t, x = paths.jumps()
    waits, births, deaths = np.diff(t, append=paths.end), (np.diff(x) > 0).sum(), (np.diff(x) < 0).sum()
    fit = il.fit(il.ReactionNetwork.parse(QUEUE), paths)
    k, g = births / waits.sum(), deaths / (x @ waits)
    assert fit.params == pytest.approx({"k": k, "g": g}, rel=1e-6)
    assert fit.stderr == pytest.approx({"k": k / births**0.5, "g": g / deaths**0.5}, rel=1e-3)
    assert fit.loglik == pytest.approx(np.log(np.where(np.diff(x) > 0, k, g * x[:-1])).sum() - len(x) + 1)
    assert fit.residuals.pvalue > 1e-3
    assert fit.bootstrap(30, rng=1).stderr["k"] == pytest.approx(fit.stderr["k"], rel=0.5)
    assert il.loglik(fit.model, np.append(x, x[-1]), np.append(t, paths.end), exact=True) == pytest.approx(
        fit.loglik
    )


def test_a_saturating_rate_is_recovered_from_several_paths():
    network = il.ReactionNetwork.parse("M => 0 @ v*M/(K + M)")
    fit = il.fit(network, il.simulate(network, [0, 30], x0=50, params={"v": 4, "K": 12}, paths=20, rng=1))
    assert all(
        abs(fit.params[name] - x) < SIGMAS * fit.stderr[name] < x for name, x in {"v": 4, "K": 12}.items()
    )


def test_an_outbreak_matches_the_matrix_exponential_with_or_without_its_idle_species():
    paths = outbreak(np.arange(8.0))
    network = il.ReactionNetwork.parse(SIR, b=0.02, g=0.3)
    chain = network.to_ctmc({"S": 40, "I": 4})
    places = [chain.space.position(tuple(row), "x") for row in paths.x[0].tolist()]
    expected = np.log(linalg.expm(chain.Q.toarray())[places[:-1], places[1:]]).sum()
    assert il.loglik(network, paths, exact=False) == pytest.approx(expected, abs=1e-6)
    assert il.loglik(network, {"I": paths["I"][0], "S": paths["S"][0]}, dt=1) == pytest.approx(
        expected, abs=1e-6
    )


def test_the_command_fits_reactions(tmp_path, capsys):
    paths = outbreak(np.arange(12.0))
    table = pd.DataFrame({"t": paths.t, "I": paths["I"][0], "S": paths["S"][0]})
    table.to_csv(tmp_path / "counts.csv", index=False)
    words = ["fit", str(tmp_path / "counts.csv"), "-m", SIR, "--column", "I", "--column", "S"]
    assert main([*words, "--plot", str(tmp_path / "fit.png")]) == 0
    assert f"{il.fit(il.ReactionNetwork.parse(SIR), table, 't').params['b']:.6g}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "x", "options", "message"),
    [
        (QUEUE, [1, 2.5, 3], {}, "whole and not negative: 2.5"),
        (QUEUE, [1, 3, 4], {"exact": True}, "X from 1 to 3 .* no one reaction"),
        ("X -> 0 @ g", [5, 3, 4], {}, "X from 3 to 4 .* cannot do that"),
        ("A -> B @ k", [[5, 0], [3, 2], [3, 3]], {}, "conserve"),
        (SIR, [5, 3, 4], {"observe": "I"}, "depend on S"),
        (SIR, [5, 3, 4], {}, "say which they are"),
        ("0 -> X @ k*t", [1, 2, 3], {}, "vary in time"),
        (QUEUE, [1e12, 2e12, 1e12], {}, "more than 3,000,000 states"),
    ],
)
def test_refusals(text, x, options, message):
    with pytest.raises(ValueError, match=message):
        il.fit(il.ReactionNetwork.parse(text), x, dt=1, **options)
