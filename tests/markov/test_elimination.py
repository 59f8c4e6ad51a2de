"""Elimination without subtraction, on graphs of every shape."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.sparse.linalg import spsolve
from scipy.special import softmax

import itolab as il
from itolab.markov.reduction import Reduction


def lattice(*sides):
    lines = [sparse.diags_array([np.ones(n - 1)] * 2, offsets=[-1, 1]) for n in sides]
    return sparse.csr_array(functools.reduce(lambda a, b: sparse.kronsum(b, a), lines))


def with_hub(links):
    spokes = np.ones((1, links.shape[0]))
    return sparse.block_array([[links, spokes.T], [spokes, None]], format="csr")


def tree(size):
    links = sparse.csr_array(
        (np.ones(size - 1), (np.arange(1, size), np.arange(size - 1) // 2)), (size, size)
    )
    return links + links.T


def ctmc(rates):
    return il.CTMC(rates - sparse.diags_array(rates.sum(axis=1)))


def metropolis(links, energy):
    """Its law is in proportion to ``exp(-energy)``."""
    rows, columns = links.nonzero()
    return ctmc(sparse.csr_array((np.exp(np.minimum(energy[rows] - energy[columns], 0)), (rows, columns))))


SHAPES = {
    "line": lambda: lattice(3000),
    "square": lambda: lattice(150, 170),
    "cube": lambda: lattice(17, 18, 19),
    "hub": lambda: with_hub(lattice(40, 40)),
    "star": lambda: with_hub(sparse.csr_array((2000, 2000))),
    "tree": lambda: tree(20_000),
    "complete": lambda: sparse.csr_array(1 - np.eye(301)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_rare_states_keep_their_digits(shape):
    links = SHAPES[shape]()
    energy = np.random.default_rng(0).uniform(0, 200, links.shape[0])
    law = il.stationary(metropolis(links, energy))
    assert law.method == "GTH elimination"
    np.testing.assert_allclose(law.p, softmax(-energy), rtol=1e-11)


@pytest.mark.parametrize("shape", SHAPES)
def test_totals_before_an_exit_solve_their_equations(shape):
    rates, generator = SHAPES[shape](), np.random.default_rng(0)
    rates.data = generator.uniform(0.1, 5, rates.nnz)
    exits, right = generator.random(rates.shape[0]) * 0.1, generator.random((rates.shape[0], 2))
    x = Reduction(rates, exits).solve(right)
    np.testing.assert_allclose((rates.sum(axis=1) + exits)[:, None] * x, right + rates @ x, rtol=1e-12)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 500), st.floats(0.1, 4), st.integers(0, 1000))
def test_any_pattern_agrees_with_superlu(size, degree, seed):
    generator = np.random.default_rng(seed)
    places = generator.integers(0, size, (2, int(size * degree)))
    rates, exits = (
        sparse.csr_array((generator.random(places.shape[1]), places), (size, size)),
        np.full(size, 0.3),
    )
    right = generator.random(size)
    expected = spsolve(sparse.diags_array(rates.sum(axis=1) + exits) - rates, right)
    np.testing.assert_allclose(Reduction(rates, exits).solve(right), expected, rtol=1e-10)


def test_two_deep_wells_on_a_large_grid_are_weighed():
    x, y = np.meshgrid(np.linspace(-1.5, 1.5, 120), np.linspace(-1, 1, 110), indexing="ij")
    energy = (150 * (x**2 - 1) ** 2 + 100 * y**2 + x).ravel()
    np.testing.assert_allclose(
        il.stationary(metropolis(lattice(120, 110), energy)).p, softmax(-energy), rtol=1e-11
    )


@pytest.mark.parametrize("corner", [(0, 0), (0, 89), (30, 70), (89, 89)], ids=str)
def test_tails_that_underflow_do_no_harm(corner):
    energy = 20.0 * np.abs(np.indices((90, 90)).reshape(2, -1).T - corner).sum(axis=1)
    law = il.stationary(metropolis(lattice(90, 90), energy))
    np.testing.assert_allclose(law.p, softmax(-energy), rtol=1e-11, atol=1e-250)


@pytest.mark.parametrize("size", [140, 1000])
@pytest.mark.parametrize("tilt", [-1, 1])
def test_wells_beyond_floating_point_are_refused(size, tilt):
    x = np.linspace(-1, 1, size)
    with pytest.raises(ValueError, match="cannot weigh"):
        il.stationary(metropolis(lattice(size), 1000 * (1 - np.abs(x)) + tilt * x))


def test_a_passage_beyond_floating_point_takes_for_ever():
    passage = il.first_passage(
        metropolis(lattice(101), 20.0 * np.abs(np.arange(101) - 50)), x0=50, lower=0, upper=100
    )
    assert (passage.mean(), passage.p_hit) == (np.inf, 1)
    with pytest.raises(ValueError, match="cannot tell where"):
        _ = passage.p_upper


@pytest.mark.parametrize("shape", SHAPES)
def test_times_in_each_state_balance_their_flows(shape):
    rates, generator = SHAPES[shape](), np.random.default_rng(0)
    rates.data = generator.uniform(0.1, 5, rates.nnz)
    exits, start = generator.random((2, rates.shape[0]))
    x = Reduction(rates, exits).occupation(start)
    np.testing.assert_allclose((rates.sum(axis=1) + exits) * x, start + x @ rates, rtol=1e-12)


@pytest.mark.parametrize("fast", [1e4, 1e13])
def test_a_drifting_count_beside_a_fast_switch_is_poisson(fast):
    rates = sparse.kronsum(np.array([[0, fast], [3 * fast, 0]]), sparse.eye_array(2000, k=1), format="csr")
    law = il.density(ctmc(rates), [3, 600], x0=0)
    expected = np.kron(stats.poisson.pmf(np.arange(2000), [[3], [600]]), [0.75, 0.25])
    assert law.method == "rational Krylov steps"
    assert np.abs(law.p - expected).sum(axis=1).max() < law.error < 1e-8


def test_a_critical_population_dies_out_with_no_mean_time():
    with pytest.warns(il.AccuracyWarning, match="critical"):
        passage = il.first_passage(il.models.BirthDeath(birth=1, death=1), x0=3, target=0)
    assert passage.mean() == np.inf
    assert 1 - passage.p_hit < 1.001 * passage.error < 1e-4
    t = np.array([0.5, 100])
    np.testing.assert_allclose(passage.cdf(t), (t / (1 + t)) ** 3, rtol=1e-9)


def test_a_nearly_critical_queue_empties_in_its_finite_mean_time():
    passage = il.first_passage(il.models.MMc(arrival=1 - 3e-4, service=1, servers=1), x0=2, target=0)
    assert passage.mean() == pytest.approx(2 / 3e-4, rel=1e-4)


def test_long_steps_do_not_smooth_a_clock_away():
    """A ring of 200 states has turned 30 times, and still shows the time."""
    ring = sparse.eye_array(200, k=1) + sparse.eye_array(200, k=-199)
    rates = sparse.kronsum(1e9 * lattice(12), ring, format="csr")
    law = il.density(ctmc(rates), 6000, x0=0)
    turns = stats.poisson.pmf(np.arange(8000), 6000).reshape(-1, 200).sum(axis=0)
    assert law.method == "rational Krylov steps"
    assert np.abs(law.p - np.repeat(turns / 12, 12)).sum() < law.error < 1e-8


def test_a_rare_passage_on_a_long_line_is_exponential():
    chain = metropolis(lattice(700), np.arange(700) / 10)
    passage = il.first_passage(chain, x0=0, target=699)
    mean = passage.mean()
    np.testing.assert_allclose(
        passage.cdf(mean * np.array([1e-15, 1e-8, 1])), -np.expm1([-1e-15, -1e-8, -1]), rtol=1e-4
    )
    assert passage.quantile(0.5) == pytest.approx(mean * np.log(2), rel=1e-7)


def test_a_dense_passage_large_enough_for_blas_is_lapacks():
    weights = np.random.default_rng(1).random((803, 803))
    moves = weights / weights.sum(axis=1, keepdims=True)
    wanted = np.linalg.solve(np.eye(802) - moves[1:, 1:], np.ones(802))
    np.testing.assert_allclose(
        il.first_passage(il.MarkovChain(moves), target=0).mean()[1:], wanted, rtol=1e-10
    )
