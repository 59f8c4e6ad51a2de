"""Reaction networks against the DSMTS suite, closed forms and their own master equation."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from checks import assert_law, assert_mean, assert_variance
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import itolab as il

DATA = Path(__file__).parents[3] / "shared" / "data"
close = np.testing.assert_allclose
parse = il.ReactionNetwork.parse

# The network, its start, and the first species' published mean and deviation at t = 50.
DSMTS = {
    "001-01": (parse("X -> 2 X @ 0.1; X -> 0 @ 0.11"), {"X": 100}, 60.653066, 22.386772),
    "002-01": (parse("0 -> X @ 1; X -> 0 @ 0.1"), {"X": 0}, 9.932621, 3.151606),
    "003-01": (parse("2 P <-> P2 @ 0.001, 0.01"), {"P": 100}, 28.542298, 4.789331),
}


@pytest.mark.parametrize("case", DSMTS)
def test_dsmts_end_points(case):
    network, x0, mean, deviation = DSMTS[case]
    x = il.simulate(network, [0, 50], x0=x0, paths=20_000, rng=1)[0][:, -1]
    assert_mean(x, mean)
    assert_variance(x, deviation**2)
    law = il.density(network, 50, x0=x0)[network.species[0]]
    close([law.mean(), law.std()], [mean, deviation], rtol=1e-6)


@pytest.mark.skipif(not DATA.exists(), reason="needs the published data files")
@pytest.mark.parametrize("case", DSMTS)
def test_dsmts_at_every_time(case):
    network, x0, *_ = DSMTS[case]
    mean, sd = (
        np.loadtxt(DATA / f"dsmts-{case}-{x}.csv", delimiter=",", skiprows=1)[:, 1:].squeeze()
        for x in ("mean", "sd")
    )
    p = il.simulate(network, np.arange(51), x0=x0, paths=10_000, rng=2)
    assert_mean(p.x, mean)
    assert_variance(p.x, sd**2)
    law = il.density(network, np.arange(51), x0=x0)
    close([law.mean(), law.std()], [mean, sd], atol=2e-5)


def test_pairs_are_counted_so_that_no_count_turns_negative():
    p = il.simulate(parse("2 X -> Y @ 1"), 1e6, x0={"X": 5}, paths=20_000, rng=3)
    assert (p.x[:, -1] == [1, 2]).all()
    assert_mean(p.events.times[1::2], 0.433333)
    close(il.first_passage(parse("2 X -> Y @ 1"), x0={"X": 5}).mean(), 13 / 30)


def test_a_whole_propensity_does_not_fire_without_its_reactants():
    p = il.simulate(parse("2 M => 0 @ 50"), 10, x0=7, paths=100, rng=4)
    assert (p.x[:, -1] == 1).all()


def test_hill_feedback_agrees_with_detailed_balance():
    network = parse("0 -> X @ 1 + 20*X^4/(K^4 + X^4); X -> 0 @ 1", K=9)
    n = np.arange(100.0)
    weights = np.cumprod(np.append(1, (1 + 20 * n**4 / (9**4 + n**4)) / (n + 1)))
    law = il.stationary(network)
    close(law.pmf(range(40)), weights[:40] / weights.sum(), rtol=1e-8)
    assert_mean(il.simulate(network, [0, 5], x0=law, paths=20_000, rng=5).x[:, -1], law.mean())


def test_rates_that_vary_in_time_are_not_frozen_between_events():
    network = parse("X -> 0 @ k*t^2", k=3)
    p = il.simulate(network, [0, 5], x0=1, paths=10_000, rng=6)
    assert_law(p.events.times, lambda t: 1 - np.exp(-(t**3)))
    close(il.density(network, 1, x0=10).p, stats.binom(10, np.exp(-1)).pmf(range(11)), atol=1e-7)


@pytest.mark.parametrize("method", ["exact", "tau-leaping"])
def test_a_driven_source_gives_a_poisson_count(method):
    network = parse("0 -> X @ drive; X -> 0 @ 1", drive=lambda t: 2000 * np.sin(t) ** 2)
    mean = integrate.quad(lambda s: 2000 * np.sin(s) ** 2 * np.exp(s - 2), 0, 2)[0]
    x = il.simulate(network, [0, 2], x0=0, paths=2000, method=method, rng=7).x[:, -1]
    assert_mean(x, mean)
    assert_variance(x, mean)


def test_a_network_of_many_reactions():
    """Molecules walk along a line independently, so their counts are multinomial."""
    network = parse("; ".join(f"X{k} <-> X{k + 1} @ 2, 1" for k in range(29)))
    law = il.density(il.models.BirthDeathChain(2, 1, size=29, continuous=True), 4, x0=10).p
    for paths, molecules in (1000, 50), (1, 50_000):
        x = il.simulate(network, [0, 4], x0={"X10": molecules}, paths=paths, rng=8).x[:, -1]
        assert (x.sum(axis=1) == molecules).all()
        assert (np.abs(x.sum(axis=0) - 50_000 * law) < 4 * np.sqrt(50_000 * law) + 2).all()


def test_engines_and_threads_agree_and_events_replay():
    sir = parse("S + I -> 2 I @ beta; I -> R @ gamma", beta=0.01, gamma=0.3)

    def run(**options):
        return il.simulate(sir, [0, 1, 30], x0={"S": 99, "I": 2}, rng=9, **options)

    p = run(paths=5000, threads=2)
    assert (p.x == run(paths=5000, threads=1).x).all()
    assert (p.x[:5] == run(paths=5, engine="arrays").x).all()
    _, x = p.jumps(4321)
    assert (x[-1] == p.x[4321, -1]).all()
    assert (np.diff(x, axis=0) == sir.stoichiometry.T[p.events.reaction[p.events.rows_of(4321)]]).all()


def test_each_path_may_have_its_own_parameter():
    rates = np.repeat([0.5, 2], 4000)
    x = il.simulate(parse("X -> 0 @ k", k=il.PerPath(rates)), [0, 1], x0=30, rng=10).x[:, -1]
    assert_mean(x.reshape(2, -1).T, 30 * np.exp([-0.5, -2]))


def test_langevin_and_rate_equations():
    close(il.simulate(parse("2 P -> D @ k", k=0.2).ode(), [0, 3], x0=[10, 0])["P"][0, 1], 10 / 7, rtol=1e-5)
    x = il.simulate(parse("0 <-> X @ 100, 1"), [0, 1], x0=50, method="langevin", paths=20_000, rng=13).x[
        :, -1
    ]
    assert_mean(x, 100 - 50 / np.e, bias=0.05)
    assert_variance(x, (1 - 1 / np.e) * (100 + 50 / np.e), bias=0.01)


def test_queue():
    queue = il.models.MMc(0.8, 1.0)
    law, early = il.stationary(queue), il.density(queue, 10)
    close([law[0], law.mean(), early[0], early.mean()], [0.2, 4, 0.2864225933, 2.03028156])
    assert_mean(il.simulate(queue, [0, 10], paths=50_000, rng=14).x[:, -1], 2.03028156)
    erlang = stats.poisson(3).pmf(4) / stats.poisson(3).cdf(4)
    close(il.stationary(il.models.MMc(3, 1, servers=4, capacity=4))[4], erlang)
    close(il.first_passage(queue, x0=1, target=0).mean(), 5)
    with pytest.raises(ValueError, match="no stationary law"):
        il.stationary(il.models.MMc(1.5, 1))


def test_a_truncated_master_equation_reports_what_it_lost():
    law = il.density(parse("0 -> X @ 2"), 3, x0=0, bounds=8)
    close([law.lost, law.p.sum()], [stats.poisson(6).sf(8), stats.poisson(6).cdf(8)])


def test_a_growing_population_may_never_die_out():
    passage = il.first_passage(il.models.BirthDeath(2, 1), x0=3, target=0)
    assert (round(passage.p_hit, 9), passage.mean()) == (0.125, np.inf)


def test_a_network_as_a_chain():
    chain = parse("A <-> B @ 1, 2").to_ctmc({"A": 3})
    close([il.stationary(chain)[(k, 3 - k)] for k in range(4)], stats.binom(3, 2 / 3).pmf(range(4)))


def test_an_explosion_stops_at_the_limit():
    with pytest.raises(il.DivergenceError, match="limit of 10,000 events"):
        il.simulate(parse("2 X -> 3 X @ 1"), 100, x0=2, paths=1000, max_events=10_000)


@pytest.mark.parametrize(
    ("text", "x0", "message"),
    [
        ("X -> 0", 1, "rate is missing"),
        ("X -> 0 @ k*X", 1, "mass-action"),
        ("X -> Y -> Z @ 1", 1, "one arrow"),
        ("X <-> Y @ 1", 1, "two rates"),
        ("0.5 X -> 0 @ 1", 1, "whole number"),
        ("X -> 0 @ k", 1, "no value for the parameter 'k'"),
        ("X -> 0 @ -1", 1, "not negative"),
        ("0 -> X @ sin(9*t)", 1, "not negative"),
        ("0 => X @ 95 - 10*X", 1, "X = 10"),
        ("X -> 0 @ 1", 2.5, "whole"),
        ("X -> 0 @ 1", {"x": 2}, "Did you mean 'X'"),
        ("X -> 0 @ __import__('os')", 1, "in "),
    ],
)
def test_bad_networks(text, x0, message):
    with pytest.raises(ValueError, match=message):
        il.simulate(parse(text), 10, x0=x0, rng=1)


WORDS = "A B S I E N k λ t 0 2 3.5 1e400 + - * / ^ ( ) , ; @ = -> => <-> <=> → ∅ # exp min ² ' [ . lambda"
PIECES = WORDS.split()


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.sampled_from(["", "A -> B @", "A + B => 0 @ k;"]),
    st.lists(st.sampled_from([*PIECES, "\n"]) | st.text(max_size=2), max_size=9),
)
def test_any_text_is_read_or_refused(head, pieces):
    try:
        network = parse(" ".join([head, *pieces]))
    except ValueError:
        return
    assert network.stoichiometry.shape == (len(network.species), len(network.reactions))
    assert network.ode().states == network.species


SIDES = st.dictionaries(
    st.sampled_from(["S", "I", "E", "N", "P2", "mRNA", "gamma", "β"]), st.integers(1, 3), max_size=3
)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(SIDES, SIDES.filter(len)), min_size=1, max_size=4),
    st.sampled_from(["", " ", "*"]),
    st.sampled_from(["->", " → ", " --> "]),
    st.sampled_from([";", "\r\n", " # note\n"]),
)
def test_any_spelling_gives_the_same_stoichiometry(reactions, gap, arrow, separator):
    def side(counts):
        return " + ".join(f"{n}{gap}{name}" if n > 1 else name for name, n in counts.items()) or "0"

    network = parse(separator.join(f"{side(left)}{arrow}{side(right)} @ 1" for left, right in reactions))
    expected = [
        [right.get(name, 0) - left.get(name, 0) for left, right in reactions] for name in network.species
    ]
    assert network.stoichiometry.tolist() == expected
    assert pickle.loads(pickle.dumps(network)).species == network.species


@pytest.mark.parametrize("size", [3, 300])
def test_a_busy_network_keeps_its_law_and_its_events(size):
    """Such runs take their events in batches, which small counts often cut short."""
    network, t = parse("0 <-> X @ 300*size, 300; 0 -> Y @ 1", size=size), np.array([0, 1e-3, 3e-3, 6 / size])
    p = il.simulate(network, t, x0=0, paths=20_000, rng=15)
    means = np.column_stack([size * -np.expm1(-300 * t), t])
    assert_mean(p.x[:, 2:], means[2:])
    assert_mean(p["X"], means[:, 0])
    assert_variance(p["X"], means[:, 0])
    alone = il.simulate(network, t, x0=0, rng=15, engine="arrays")
    assert (alone.x[0] == p.x[0]).all()
    long = il.simulate(network, np.linspace(0, 30 / size, 4), x0=0, paths=2, rng=16)
    times, x = long.jumps(1)
    assert (x[np.searchsorted(times, long.t, side="right") - 1] == long.x[1]).all()
    assert_law(np.diff(times) * (300 * size + 300 * x[:-1, 0] + 1), "expon")


def test_a_lone_path_of_a_large_network_is_the_first_of_many():
    network = parse(
        "; ".join(f"X{k} + X{(k + 3) % 14} <-> X{(k + 1) % 14} @ 0.1, {k + 1}" for k in range(14))
    )
    alone, many = (il.simulate(network, [0, 1, 9], x0=20, paths=n, rng=17).x[0] for n in (1, 5))
    assert (alone == many).all()


def test_an_open_line_reversed_runs_the_other_way():
    """Kelly (1979): arrivals and departures change places, at the same rates."""
    back = il.reverse(parse("0 -> A @ 3; A -> B @ 2; B -> 0 @ 0.5"))
    other_way = parse("A -> 0 @ 2; B -> A @ 0.5; 0 -> B @ 3")
    law, wanted = il.density(back, 0.7, x0=(2, 5)), il.density(other_way, 0.7, x0=[2, 5])
    for state in (0, 3), (2, 5), (4, 9):
        close(law[state], wanted[state], rtol=1e-8)
    assert back.truncation < 1e-10
    assert back.is_irreducible()
    assert not back.is_reversible()
    close(il.density(back, 1)[1, 6], stats.poisson.pmf(1, 1.5) * stats.poisson.pmf(6, 6), rtol=1e-9)
    assert il.simulate(back, 1, paths=3, rng=1).x.shape[0] == 3
    assert "A from 0 to" in repr(back)
    assert "left out" in repr(back)


def test_a_reversed_network_keeps_to_its_recurrent_counts():
    cycle = parse("S -> A @ 1; A -> B @ 1; B -> C @ 2; C -> A @ 4")
    back = il.reverse(cycle, x0={"S": 1})
    assert back.states.tolist() == [(0, 0, 0, 1), (0, 0, 1, 0), (0, 1, 0, 0)]
    close(back.Q.toarray(), [[-4, 4, 0], [0, -2, 2], [1, 0, -1]])
    bursts = il.reverse(parse("0 -> 3 X @ 1; X -> 0 @ 1"))
    assert bursts.is_irreducible()
    assert bursts.Q[5, 2] > 0
    assert bursts.Q[5, 6] > 0
    assert bursts.Q[5, 4] == 0
    assert il.reverse(il.models.MMc(arrival=2, service=1, servers=1), bounds=9).states.max() == 9
    with pytest.raises(ValueError, match="comes to rest"):
        il.reverse(parse("S + I -> 2 I @ 0.1; I -> R @ 1"), x0={"S": 10, "I": 1})
