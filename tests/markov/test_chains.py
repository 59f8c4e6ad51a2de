"""Chains and CTMCs against closed forms and dense linear algebra."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from checks import assert_mean
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, sparse, stats

import itolab as il
from itolab.markov.alias import Rows, alias_cells

DATA = Path(__file__).parents[3] / "shared" / "data"
P3 = np.array([[0.1, 0.6, 0.3], [0.2, 0.2, 0.6], [0.7, 0.0, 0.3]])
Q3 = np.array([[-3.0, 2, 1], [0.5, -1, 0.5], [4, 0, -4]])
close = np.testing.assert_allclose
both_layouts = pytest.mark.parametrize("layout", [np.array, sparse.csr_array], ids=["dense", "sparse"])


def random_chain(size, seed=0, density=1.0):
    generator = np.random.default_rng(seed)
    weights = generator.random((size, size)) * (generator.random((size, size)) < density)
    weights += np.roll(np.eye(size), 1, axis=1) / 10
    return weights / weights.sum(axis=1, keepdims=True)


def generator_of(rates):
    return rates - sparse.diags_array(rates.sum(axis=1))


@both_layouts
def test_simulated_chain_follows_the_powers_of_its_matrix(layout):
    p = il.simulate(il.MarkovChain(layout(P3)), [0, 1, 2, 7], x0=0, paths=50_000, rng=1)
    expected = [np.linalg.matrix_power(P3, n)[0] for n in (0, 1, 2, 7)]
    assert_mean(p.x[..., None] == np.arange(3), expected)
    pairs = 3 * p.x[:, 1] + p.x[:, 2]
    assert_mean(pairs[:, None] == np.arange(9), (P3[0][:, None] * P3).ravel())


@both_layouts
def test_simulated_ctmc_follows_the_matrix_exponential(layout):
    t, start = [0, 0.1, 0.45, 2], np.array([0.2, 0, 0.8])
    p = il.simulate(il.CTMC(layout(Q3), "a b c"), t, x0={"a": 0.2, "c": 0.8}, paths=50_000, rng=2)
    expected = [start @ linalg.expm(Q3 * s) for s in t]
    assert_mean(p.x[..., None] == np.array(["a", "b", "c"]), expected)
    close(p.frequencies(), expected, atol=0.01)


def test_one_long_path_makes_each_move_at_its_probability():
    matrix = random_chain(7, density=0.6)
    x = il.simulate(il.MarkovChain(matrix), 400_000, x0=3, rng=3).x[0]
    for state in range(7):
        assert_mean(x[1:][x[:-1] == state, None] == np.arange(7), matrix[state])


def test_events_of_a_ctmc_agree_with_its_path_and_wait_exponentially():
    p = il.simulate(il.CTMC(Q3), np.linspace(0, 3000, 50), x0=0, paths=3, rng=4)
    times, states = p.jumps(2)
    assert (states[np.searchsorted(times, p.t, side="right") - 1] == p.x[2]).all()
    assert stats.kstest(np.diff(times) * -Q3.diagonal()[states[:-1]], "expon").pvalue > 1e-4
    close(p.occupation(), il.stationary(il.CTMC(Q3)).p, atol=0.02)


@pytest.mark.parametrize("model", [il.MarkovChain(P3), il.CTMC(Q3)], ids=["chain", "ctmc"])
def test_paths_depend_on_the_seed_alone(model):
    def run(**options):
        return il.simulate(model, [0, 1, 2, 9], x0={0: 0.5, 2: 0.5}, rng=5, **options).x

    many = run(paths=20_000, threads=2)
    assert (many == run(paths=20_000, threads=1)).all()
    assert (many[:9] == run(paths=9, engine="arrays")).all()


def test_given_uniforms_can_be_followed_by_hand():
    chain = il.MarkovChain(P3, "a b c")
    assert il.simulate(chain, 4, x0="a", noise=[0.65, 0.41, 0.7, 0.0]).x.tolist() == [list("abcca")]
    assert il.simulate(chain, 1, x0={"a": 0.5, "b": 0.5}, noise=[0.6, 1.0]).x.tolist() == [list("bc")]
    p = il.simulate(il.CTMC(Q3), 1, x0=0, noise=[0.5, 0.9, 0.3, 0.2, 0.999])
    close(p.events[0], np.cumsum([np.log(2) / 3, -np.log(0.7) / 4]))
    assert p.events.x.tolist() == [2, 0]
    with pytest.raises(ValueError, match="too few uniforms"):
        il.simulate(il.CTMC(Q3), 1, x0=0, noise=[0.5, 0.9])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.integers(1, 9),
    st.integers(0, 10**6),
    st.sampled_from([0.3, 1.0]),
    st.sampled_from([1, 30]),
    st.booleans(),
)
def test_alias_tables_hold_the_rows(size, seed, density, power, is_sparse):
    matrix = random_chain(size, seed, density) ** power
    matrix /= matrix.sum(axis=1, keepdims=True)
    rows = Rows.of(sparse.csr_array(matrix) if is_sparse else matrix)
    cells, shift, full = alias_cells(rows)
    widths, found = np.diff(rows.starts), np.zeros((size, size))
    origin, kept = np.repeat(np.arange(size), widths), (cells >> shift) / full
    own = np.arange(len(cells)) % size if rows.destinations is None else rows.destinations
    np.add.at(found, (origin, own), kept / widths[origin])
    np.add.at(found, (origin, cells & ((1 << shift) - 1)), (1 - kept) / widths[origin])
    close(found, matrix, atol=1e-14)
    assert not found[matrix == 0].any()


@both_layouts
def test_density_and_transition_matrix(layout):
    matrix = random_chain(40, density=0.2)
    chain, ctmc = il.MarkovChain(layout(matrix)), il.CTMC(layout(matrix - np.eye(40)))
    close(il.density(chain, [9, 0, 300], x0=2).p, [np.linalg.matrix_power(matrix, n)[2] for n in (9, 0, 300)])
    close(sparse.csr_array(chain.transition_matrix(11)).toarray(), np.linalg.matrix_power(matrix, 11))
    for t in 0.01, 3, 500:
        exact = linalg.expm((matrix - np.eye(40)) * t)
        close(il.density(ctmc, t, x0=2).p, exact[2], atol=1e-13)
        close(ctmc.snapshot_chain(t).P, exact, atol=1e-13)
    close(il.density(chain, 10**15, x0=0).p, il.stationary(chain).p)


@both_layouts
def test_rare_states_keep_their_relative_accuracy(layout):
    ladder = il.models.BirthDeathChain(0.001, 0.1, size=49)
    close(il.stationary(il.MarkovChain(layout(ladder.P))).p, 0.99 * 0.01 ** np.arange(50), rtol=1e-13)


@both_layouts
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)], ids=["rising", "falling"])
def test_probabilities_may_span_more_than_floating_point(layout, order):
    ladder = il.MarkovChain(
        layout(il.models.BirthDeathChain(1e-6, 0.1, size=499).P[order, order]), np.arange(500)[order]
    )
    close(il.stationary(ladder).p[order][:55], (1 - 1e-5) * 1e-5 ** np.arange(55), rtol=1e-12)
    close(il.first_passage(ladder, x0=490, lower=0, upper=499).p_upper, 1e-45, rtol=1e-10)


def test_nearly_decomposable_chain_across_blocks():
    generator = np.random.default_rng(0)
    flow = generator.random((250, 250))
    flow[:100, 100:] *= 1e-40
    flow[100:, :100] *= 1e-40
    mass = 10 ** generator.uniform(-30, 0, 250)
    order = generator.permutation(250)
    ctmc = il.CTMC(
        generator_of(np.triu(flow + flow.T, 1) / mass[:, None] + np.tril(flow + flow.T, -1) / mass[:, None])[
            order
        ][:, order]
    )
    close(il.stationary(ctmc).p, mass[order] / mass.sum(), rtol=1e-12)
    assert ctmc.is_reversible()


def test_large_sparse_stationary_laws():
    line = il.models.BirthDeathChain(1.0, 1.0001, size=49_999, continuous=True)
    weights = 1.0001 ** -np.arange(50_000)
    close(il.stationary(line).p, weights / weights.sum(), rtol=1e-9)
    side = il.models.BirthDeathChain(1.0, 1.05, size=129, continuous=True)
    law = il.stationary(il.CTMC(sparse.kronsum(*[sparse.csr_array(side.Q)] * 2)))
    close(law.p, np.outer(*[il.stationary(side).p] * 2).ravel(), rtol=1e-8)
    generator = np.random.default_rng(1)
    tangle = sum(sparse.eye_array(9000, format="csr")[generator.permutation(9000)] for _ in range(6))
    speeds = generator.uniform(1, 5, 9000)
    law = il.stationary(il.CTMC(generator_of(sparse.diags_array(speeds) @ tangle)))
    close(law.p, 1 / speeds / (1 / speeds).sum(), rtol=1e-8)


@both_layouts
def test_several_recurrent_classes_are_never_picked_from(layout):
    matrix = [[0.2, 0.1, 0.1, 0.6], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    chain = il.MarkovChain(layout(matrix), "a b c d")
    assert chain.communicating_classes() == [["a"], ["b", "c"], ["d"]]
    assert (chain.transient_states(), chain.absorbing_states(), chain.period()) == (["a"], ["d"], 2)
    laws = il.stationary(chain)
    close(laws.p, [[0, 0.5, 0.5, 0], [0, 0, 0, 1]])
    close(il.stationary(chain, x0="a").p, [0, 0.125, 0.125, 0.75])
    with pytest.raises(ValueError, match="2 recurrent classes"):
        il.simulate(chain, 3, x0=laws)
    assert (chain.spectral_gap(), chain.mixing_time()) == (0, np.inf)


def test_reversal():
    chain = il.MarkovChain(P3)
    law = il.stationary(chain).p
    assert not chain.is_reversible()
    close(il.reverse(chain).P, (law[:, None] * P3).T / law[:, None])
    close(il.reverse(il.reverse(il.CTMC(Q3))).Q, Q3)


def test_spectrum_and_mixing():
    flip = il.CTMC([[-1, 1], [3, -3]])
    close([flip.spectral_gap(), flip.relaxation_time(), flip.mixing_time(0.01)], [4, 0.25, np.log(75) / 4])
    close(flip.autocorrelation([0, 0.3]), np.exp([0, -1.2]))
    close(il.MarkovChain([[1 - 1e-14, 1e-14], [3e-14, 1 - 3e-14]]).spectral_gap(), 4e-14)
    close(np.sort_complex(il.MarkovChain(P3).eigenvalues()), np.sort_complex(np.linalg.eigvals(P3)))
    walk = il.models.RandomWalk(12, 0.4)
    far = [
        np.abs(np.linalg.matrix_power(walk.P, n) - il.stationary(walk).p).sum(axis=1).max() / 2
        for n in range(200)
    ]
    assert walk.mixing_time() == np.argmax(np.array(far) <= 0.25)
    line = il.models.BirthDeathChain(1, 1, size=1999, continuous=True)
    close(line.spectral_gap(), 2 - 2 * np.cos(np.pi / 2000), rtol=1e-6)


def test_ising_chain():
    chain, ctmc = il.models.IsingChain(0.5), il.models.IsingCTMC(0.5)
    for model in chain, ctmc:
        close(model.partition_function(10), 3018.460971)
        close(model.autocorrelation([1, 5]), [0.4621171573, 0.0210746546])
        close(model.correlation_length(), 1.2954427841)
    close([ctmc.flip_rate, il.CTMC.from_transition_matrix(chain).Q[0, 1]], 0.3859684165)
    spins = il.simulate(chain, 9, paths=50_000, rng=6).x
    assert_mean(spins[:, 2] * spins[:, 3], 0.4621171573)


def test_gamblers_ruin():
    ruin = il.models.GamblersRuin(20, 0.49)
    passage = il.first_passage(ruin, x0=10, lower=0, upper=20)
    close([passage.p_upper, passage.mean()], [0.4012995230, 98.70047703])
    close(il.first_passage(ruin, x0=10).absorption[20], 0.4012995230)
    odds = 0.51 / 0.49
    close(passage.committor, (odds ** np.arange(21) - 1) / (odds**20 - 1))
    steps = np.arange(4000)
    pmf = passage.pmf(steps)
    close([pmf @ steps, pmf @ (steps - passage.mean()) ** 2], [passage.mean(), passage.var()])
    assert passage.quantile(0.5) == np.argmax(np.cumsum(pmf) >= 0.5)
    one_way = il.first_passage(ruin, x0=10, target=20)
    assert (one_way.mean(), round(one_way.p_hit, 9)) == (np.inf, 0.401299523)


def test_passage_through_stages_is_a_gamma_time():
    stages = il.CTMC(generator_of(2 * sparse.eye_array(5, k=1, format="csr")))
    passage, exact, t = il.first_passage(stages, x0=0, target=4), stats.gamma(4, scale=0.5), [-1, 0.5, 2, 6]
    close([passage.mean(), passage.var(), passage.quantile(0.9)], [2, 1, exact.ppf(0.9)])
    close([passage.pdf(t), passage.cdf(t)], [exact.pdf(t), exact.cdf(t)])
    close(il.first_passage(stages, target=4).mean(), [2, 1.5, 1, 0.5, 0])


def test_passage_over_a_high_barrier():
    ladder = il.models.BirthDeathChain(0.001, 0.1, size=40)
    steps_up = np.cumsum(100.0 ** np.arange(40)) / 0.001
    close(il.first_passage(ladder, x0=0, target=40).mean(), steps_up.sum(), rtol=1e-12)


def test_an_absorbing_state_ends_a_path():
    ctmc = il.CTMC([[-1, 1], [0, 0]])
    assert ctmc.jump_chain().P.tolist() == [[0, 1], [0, 1]]
    p = il.simulate(ctmc, 1e9, x0=0, paths=5000, rng=7)
    assert (p.events.count == 1).all()
    assert_mean(p.events.first, 1)


def test_a_generator_is_recovered_exactly():
    found = il.CTMC.from_transition_matrix(linalg.expm(0.5 * Q3), dt=0.5)
    assert found.embedding.exact
    close(found.Q, Q3, atol=1e-12)
    cycle = np.array(
        [[-3.9, 3.9, 0], [0, -4, 4], [4.1, 0, -4.1]]
    )  # it turns by more than π, so it has aliases
    close(il.CTMC.from_transition_matrix(linalg.expm(cycle)).transition_matrix(1), linalg.expm(cycle))
    assert "determinant" in il.CTMC.from_transition_matrix([[0.2, 0.8], [0.9, 0.1]]).embedding.reason


@pytest.mark.skipif(not DATA.exists(), reason="needs the published data files")
def test_rating_matrix():
    chain = il.MarkovChain.read(DATA / "JLT.csv")
    assert 0 < chain.correction < 3e-4
    defaults = [0.00137692, 0.00430599, 0.01301668, 0.04474588, 0.15339725, 0.31426727, 0.62487257]
    close(chain.transition_matrix(5)[:7, 7], defaults, atol=1e-8)
    for method, distance in {"one-jump": 0.116460, "diagonal": 0.0027363, "weighted": 0.0026866}.items():
        close(il.CTMC.from_transition_matrix(chain, method=method).embedding.distance, distance, rtol=3e-5)
    nearest = il.CTMC.from_transition_matrix(chain)
    assert not nearest.embedding.exact
    assert nearest.embedding.distance < 0.0026866
    close(np.abs(linalg.expm(nearest.Q) - chain.P).sum(), nearest.embedding.distance)


def test_a_data_frame_is_read_by_its_labels():
    frame = pd.DataFrame(P3, list("abc"), list("abc"))[list("cab")]
    close(il.MarkovChain(frame).P, P3)
    assert il.stationary(il.MarkovChain(frame)).to_pandas().index.tolist() == list("abc")


def test_rounded_rows_are_mended_and_recorded():
    chain = il.MarkovChain([[0.333, 0.333, 0.333], [0.5, 0.5, 0], [0, 0, 1]])
    close([chain.correction, chain.P[0, 0]], [0.001, 1 / 3])
    assert "corrected for rounding" in repr(il.density(chain, 1, x0=0))


@both_layouts
@pytest.mark.parametrize(
    ("kind", "matrix", "message"),
    [
        (il.MarkovChain, [[0.5, 0.5], [1.2, -0.2]], "negative probability in row 1"),
        (il.MarkovChain, [[0.5, 0.5], [0.5, 0.4]], "row 1 of P sums to 0.9"),
        (il.MarkovChain, P3.T, "transposed"),
        (il.MarkovChain, 100 * P3, "percentages"),
        (il.MarkovChain, Q3, "il.CTMC"),
        (il.MarkovChain, [[1, 0], [0, 0]], "1 on the diagonal"),
        (il.MarkovChain, [[1, 0], [np.nan, 1]], "finite"),
        (il.MarkovChain, [[1, 0]], "square"),
        (il.CTMC, Q3.T, "transposed"),
        (il.CTMC, P3, "from_transition_matrix"),
        (il.CTMC, [[1, -1], [0, 0]], "negative rate in row 0"),
    ],
)
def test_bad_matrices(layout, kind, matrix, message):
    with pytest.raises(ValueError, match=message):
        kind(layout(matrix))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"t": 3}, "x0 is missing"),
        ({"t": 3, "x0": "Dry"}, "Did you mean 'dry'"),
        ({"t": 3, "x0": {"dry": 0.5}}, "sum to 0.5"),
        ({"t": 2.5, "x0": "dry"}, "whole"),
        ({"t": 3, "x0": "dry", "dt": 0.1}, "no use for dt"),
        ({"t": 3, "x0": "dry", "noise": [0.5, 0.5]}, "take 3"),
        ({"t": 1, "x0": "dry", "noise": [-0.3]}, "between 0 and 1"),
    ],
)
def test_bad_calls(options, message):
    with pytest.raises(ValueError, match=message):
        il.simulate(il.MarkovChain([[0.9, 0.1], [0.5, 0.5]], ["dry", "wet"]), **options)


def test_models_and_results_pickle():
    ctmc = il.CTMC(Q3, "a b c")
    paths = il.simulate(ctmc, 2, x0="a", paths=3, rng=1)
    for thing in ctmc, paths, il.density(ctmc, [1, 2], x0="a"), il.first_passage(ctmc, x0="a", target="c"):
        assert repr(pickle.loads(pickle.dumps(thing))) == repr(thing)
    close(pickle.loads(pickle.dumps(paths)).events.times, paths.events.times)


@pytest.mark.parametrize("seed", range(40))
def test_classes_and_periods_are_those_of_the_matrix_powers(seed):
    rng, size = np.random.default_rng(seed), 12
    links = np.eye(size, dtype=bool)[rng.permutation(size)] | (rng.random((size, size)) < 0.002 * seed)
    if seed % 2:
        links[rng.integers(size)] = np.arange(size) == rng.integers(size)
    powers = np.array([np.linalg.matrix_power(links, k) for k in range(1, 3 * size)])
    reaches = powers.any(axis=0) | np.eye(size, dtype=bool)
    groups = sorted({tuple(np.flatnonzero(row)) for row in reaches & reaches.T})
    periods = [np.gcd.reduce(np.flatnonzero(powers[:, k, k]) + 1) for k in range(size)]
    recurrent = [group for group in groups if reaches[group[0]].sum() == len(group)]
    for kind in np.array, sparse.csr_array:
        chain = il.MarkovChain(kind(links / links.sum(axis=1, keepdims=True)))
        assert chain.communicating_classes() == list(map(list, groups))
        assert chain.recurrent_classes() == list(map(list, recurrent))
        assert [chain.period(k) for k in range(size)] == periods
        assert chain.period() == np.lcm.reduce([periods[group[0]] for group in recurrent])


@pytest.mark.parametrize("t", [0, 0.01, 3, 200])
def test_the_transition_matrix_of_a_thin_generator_is_scipys(t):
    from scipy.linalg import expm

    rng = np.random.default_rng(1)
    rates = rng.random((133, 133)) * (rng.random((133, 133)) < 0.025) * (1 - np.eye(133))
    generator = rates - np.diag(rates.sum(axis=1))
    for kind in np.array, sparse.csr_array:
        found = il.CTMC(kind(generator)).transition_matrix(t)
        np.testing.assert_allclose(found, expm(t * generator), rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize("kind", ["ctmc", "lazy"])
def test_the_slowest_mode_of_a_large_chain_may_oscillate(kind):
    """A one-way ring beside a slow walk on a line. The walk's eigenvalues lie nearer to 0, but decay sooner."""
    ring = sparse.eye_array(400, k=1) + sparse.eye_array(400, k=-399) - sparse.eye_array(400)
    line = sparse.diags_array([np.ones(7), [-1.0, *[-2] * 6, -1], np.ones(7)], offsets=[-1, 0, 1])
    rates, slowest = sparse.kronsum(ring, 0.002 * line, format="csr"), np.expm1(2j * np.pi / 400)
    if kind == "ctmc":
        assert il.CTMC(rates).spectral_gap() == pytest.approx(-slowest.real)
    else:
        chain = il.MarkovChain(sparse.eye_array(3200) + rates / 2)
        assert chain.spectral_gap() == pytest.approx(1 - abs(1 + slowest / 2))
