import numpy as np
import pytest
from checks import assert_mean, assert_variance

import itolab as il

parse = il.ReactionNetwork.parse


@pytest.mark.parametrize(
    ("text", "x0", "t"),
    [
        ("0 <-> X @ 3, 1", 0, 6),
        ("0 => X @ 1e4*exp((1e4 - X)/10); X -> 0 @ 1", 10_000, 0.03),
        ("0 => X @ where(X < 1e4, 3e4, 0); X -> 0 @ 1", 9000, 0.07),
    ],
    ids=["scarce", "steep", "switch"],
)
def test_leaps_keep_the_law_where_one_molecule_matters(text, x0, t):
    """The busy bystander B tempts the method to leap."""
    law = il.density(parse(text), t, x0=x0)
    p = il.simulate(parse(text + "; 0 -> B @ 1e4"), [0, t], x0={"X": x0}, paths=2000, method="tau", rng=1)
    assert_mean(p["X"][:, 1], law.mean())
    assert_variance(p["X"][:, 1], law.var())
    assert 0 < p.bias < 0.005


def test_fixed_leaps_have_weak_order_two():
    """At a tenth of the lifetime, a first-order leap would add 10% to the variance."""
    p = il.simulate(parse("0 <-> X @ 1e4, 1"), [0, 4], x0=10**4, paths=20_000, method="tau", dt=0.1, rng=2)
    assert_variance(p.x[:, 1], 1e4 * (1 - np.exp(-8)), bias=0.003)
    assert p.bias is None


def test_a_bias_that_adds_up_over_many_cycles_is_measured_and_held():
    cycle = parse("X -> 2 X @ 1; X + Y -> 2 Y @ 1e-12; Y -> 0 @ 1")
    times, x0 = np.linspace(0, 400, 9), [3 * 10**12, 10**12]
    truth = il.simulate(cycle.ode(), times, x0=x0, dt=0.002).x[0]
    p = il.simulate(cycle, times, x0=x0, method="tau", rng=3)
    miss = (np.abs(p.x[0] - truth) / np.ptp(truth, axis=0)).max()
    assert miss < p.bias < 0.005


def test_tau_leaping_is_accurate_and_never_negative():
    decay = parse("X -> 0 @ 1")
    p = il.simulate(decay, [0, 1, 12], x0=10**6, paths=4000, method="tau-leaping", rng=11)
    kept = np.exp([0, -1, -12])
    assert_mean(p.x, 1e6 * kept, bias=2e-4 * 1e6 * kept)
    assert_variance(p.x, 1e6 * kept * (1 - kept))
    assert p.steps < 2000
    rivals = parse("A + B -> C @ 1; 2 A -> D @ 3; B -> 0 @ 40")
    p = il.simulate(rivals, 5, x0={"A": 300, "B": 200}, paths=500, method="tau-leaping", dt=1, rng=12)
    assert p.x.min() == 0
    assert (p["A"] + p["C"] + 2 * p["D"] == 300).all()
