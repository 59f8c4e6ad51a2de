"""Chains, reaction networks and counting processes."""

import contextlib
import io
import math
import tempfile
from pathlib import Path

from harness import Call

DIMERS = "0 -> A @ 25; 2 A -> B @ 0.002; B -> 2 A @ 0.5; A -> 0 @ 0.05; B -> 0 @ 0.02"
SWITCH = "0 -> U @ v/(1 + (V/k)^2); 0 -> V @ v/(1 + (U/k)^2); U -> 0 @ 1; V -> 0 @ 1"


def banded(states):
    """A dense matrix whose chain mixes slowly, and is not reversible."""
    import numpy as np

    gaps = np.subtract.outer(np.arange(states), np.arange(states))
    weights = np.random.default_rng(3).random((states, states)) / (1 + gaps**2.0) ** 2
    return weights / weights.sum(axis=1, keepdims=True)


def generator_of(rates):
    from scipy import sparse

    return (rates - sparse.diags_array(rates.sum(axis=1))).tocsr()


def tandem(states, queues=2):
    """Queues in a row, each with the same room."""
    import functools

    from scipy import sparse

    side = round(states ** (1 / queues))
    up, down, stay = (sparse.eye_array(side, k=k) for k in (1, -1, 0))
    moves = [[stay] * queues for _ in range(queues + 1)]
    for k in range(queues):
        moves[k][k], moves[k + 1][k] = up, down
    return generator_of(sum((1 + k / side) * functools.reduce(sparse.kron, m) for k, m in enumerate(moves)))


def web(states):
    """Each state links to the next, and to four at random."""
    import numpy as np
    from scipy import sparse

    rows = np.arange(states)
    columns = np.column_stack([np.roll(rows, -1), np.random.default_rng(3).integers(0, states, (states, 4))])
    return sparse.csr_array((np.full(5 * states, 0.2), (rows.repeat(5), columns.ravel())))


def on_chain(matrix_of, use, kind="MarkovChain"):
    """The chain is made anew for each call, since it remembers what it has found."""

    def make(size):
        import itolab as il

        matrix = matrix_of(size)
        return lambda: use(il, getattr(il, kind)(matrix))

    return make


def on_quantecon(matrix_of, use):
    def make(size):
        import quantecon

        matrix = matrix_of(size)
        return lambda: use(quantecon.MarkovChain(matrix))

    return make


def on_scipy(matrix_of, use):
    def make(size):
        import numpy as np
        import scipy.linalg
        import scipy.sparse.linalg

        matrix = matrix_of(size)
        return lambda: use(np, scipy, matrix)

    return make


def balance_by_lu(np, scipy, generator):
    pull = generator.T.tocsc()
    factors = scipy.sparse.linalg.splu(pull[1:, 1:], "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    law = np.append(1, factors.solve(-pull[1:, [0]].toarray().ravel()))
    return law / law.sum()


def passage_by_lu(np, scipy, matrix):
    return np.linalg.solve(np.eye(len(matrix) - 1) - matrix[1:, 1:], np.ones(len(matrix) - 1))


def law_by_expm(np, scipy, generator):
    return scipy.sparse.linalg.expm_multiply(100 * generator.T, 1.0 * (np.arange(generator.shape[0]) == 0))


def chain_paths(paths):
    import itolab as il

    chain = il.MarkovChain(banded(30))
    return lambda: il.simulate(chain, 200, x0=0, paths=paths, rng=1).x


def chain_paths_quantecon(paths):
    import quantecon

    chain = quantecon.MarkovChain(banded(30))
    return lambda: chain.simulate_indices(201, init=0, num_reps=paths, random_state=1)


def ctmc_events(paths):
    import itolab as il

    chain = il.CTMC(tandem(400))
    return lambda: il.simulate(chain, [0, 50], x0=0, paths=paths, rng=1).occupation()


def chain_expect(paths):
    import itolab as il

    chain, track = il.MarkovChain(banded(30)), {"top": il.Maximum()}
    return lambda: il.expect(chain, lambda x, top: top - x, 200, x0=0, track=track, paths=paths, rng=1)


def embedding(states):
    import itolab as il

    matrix = banded(states)
    return lambda: il.CTMC.from_transition_matrix(matrix)


def matrix_file(states):
    import numpy as np

    path = Path(tempfile.mkdtemp()) / "chain.csv"
    np.savetxt(path, banded(states), "%.12g", ",")
    return path


def read(states):
    import itolab as il

    path = matrix_file(states)
    return lambda: il.MarkovChain.read(path)


def on_network(text, use, **values):
    def make(size):
        import itolab as il

        network = il.ReactionNetwork.parse(text, **{name: value(size) for name, value in values.items()})
        return lambda: use(il, network, size)

    return make


def dimers_rebop(end, runs=1):
    import rebop

    model = rebop.Gillespie()
    model.add_reaction(25, [], ["A"])
    model.add_reaction(0.001, ["A", "A"], ["B"])
    model.add_reaction(0.5, ["B"], ["A", "A"])
    model.add_reaction(0.05, ["A"], [])
    model.add_reaction(0.02, ["B"], [])
    return lambda: [model.run({"A": 0, "B": 0}, end, 100, rng=run) for run in range(runs)]


def dimers(end, **options):
    import numpy as np

    import itolab as il

    network = il.ReactionNetwork.parse(DIMERS)
    return lambda: il.simulate(network, np.linspace(0, end, 101), x0=0, rng=1, **options)


def cascade(reactions):
    import itolab as il

    text = "; ".join(f"X{k} -> X{k + 1} @ {1 + k % 3}" for k in range(reactions))
    return lambda: il.simulate(il.ReactionNetwork.parse(text), [0, 5], x0={"X0": 100}, paths=8, rng=1)


def critical_passage(level):
    import itolab as il

    model = il.models.BirthDeath(birth=1, death=1)
    return lambda: il.first_passage(model, x0=level // 2, lower=0, upper=level).quantile(0.5)


def critical_extinction(start):
    import itolab as il

    model = il.models.BirthDeath(birth=1, death=1)
    return lambda: repr(il.first_passage(model, x0=start, target=0))


def counting(kind, *arguments):
    def make(paths):
        import itolab as il

        process = getattr(il, kind)(*arguments)
        return lambda: il.simulate(process, [0, 50], paths=paths, rng=1).events.times

    return make


def compound(claims):
    from scipy import stats

    import itolab as il

    process = il.PoissonProcess(1.0, size=stats.gamma(2))
    return lambda: il.density(process, claims).quantile(0.99)


def command(words_of):
    def make(size):
        from itolab.cli import main

        words = list(map(str, words_of(size)))

        def run():
            with contextlib.redirect_stdout(io.StringIO()):
                main(words)

        return run

    return make


def figures(paths):
    import matplotlib.pyplot as plt

    import itolab as il

    result = dimers(5, paths=paths)()

    def run():
        for shown in result, il.MarkovChain(banded(6)):
            shown.plot()
            plt.gcf().canvas.draw()
            plt.close("all")

    return run


def structure(il, chain):
    return chain.communicating_classes(), chain.period()


CALLS = {
    "chain-paths": Call(
        "simulate", chain_paths, 1, 50_000, "paths", peers={"QuantEcon": chain_paths_quantecon}
    ),
    "ctmc-events": Call("simulate", ctmc_events, 1, 10_000, "paths"),
    "chain-expect": Call("expect", chain_expect, 100, 100_000, "paths"),
    "chain-balance": Call(
        "stationary",
        on_chain(banded, lambda il, chain: il.stationary(chain)),
        *(8, 400, "states", 3),
        {"QuantEcon": on_quantecon(banded, lambda chain: chain.stationary_distributions)},
    ),
    "grid-balance": Call(
        "stationary",
        on_chain(tandem, lambda il, chain: il.stationary(chain), "CTMC"),
        *(900, 40_000, "states", 1.5),
        {"SuperLU": on_scipy(tandem, balance_by_lu)},
    ),
    "cube-balance": Call(
        "stationary",
        on_chain(lambda states: tandem(states, 3), lambda il, chain: il.stationary(chain), "CTMC"),
        *(1000, 10_000, "states", 2),  # a cube is cut by planes, each of which fills in
        {"SuperLU": on_scipy(lambda states: tandem(states, 3), balance_by_lu)},
    ),
    "web-balance": Call("stationary", on_chain(web, lambda il, c: il.stationary(c)), 100, 30_000, "states"),
    "chain-passage": Call(
        "first_passage",
        on_chain(banded, lambda il, chain: il.first_passage(chain, target=0).mean()),
        *(8, 400, "states", 3),
        {"LAPACK": on_scipy(banded, passage_by_lu)},
    ),
    "ctmc-law": Call(
        "density",
        on_chain(tandem, lambda il, chain: il.density(chain, 100, x0=0), "CTMC"),
        *(100, 40_000, "states"),
        peers={"SciPy": on_scipy(tandem, law_by_expm)},
    ),
    "ctmc-matrix": Call(
        "",
        on_chain(lambda states: tandem(states).toarray(), lambda _, c: c.transition_matrix(3), "CTMC"),
        *(9, 200, "states", 3),
        {"SciPy": on_scipy(lambda states: tandem(states).toarray(), lambda _, s, q: s.linalg.expm(3 * q))},
    ),
    "chain-structure": Call(
        "",
        on_chain(web, structure),
        *(100, 100_000, "states"),
        peers={"QuantEcon": on_quantecon(web, lambda chain: (chain.communication_classes, chain.period))},
    ),
    "chain-reverse": Call("reverse", on_chain(banded, lambda il, c: il.reverse(c)), 8, 300, "states", 3),
    "chain-gap": Call("", on_chain(banded, lambda _, chain: chain.spectral_gap()), 8, 120, "states", 3),
    "grid-gap": Call("", on_chain(tandem, lambda _, c: c.spectral_gap(), "CTMC"), 100, 2500, "states", 1.5),
    "chain-mixing": Call("", on_chain(banded, lambda _, chain: chain.mixing_time()), 8, 100, "states", 3),
    "chain-autocorrelation": Call(
        "", on_chain(banded, lambda _, chain: chain.autocorrelation(range(100))), 8, 200, "states", 3
    ),
    "chain-embedding": Call("", embedding, 5, 12, "states", 3),
    "chain-read": Call("", read, 5, 100, "states", 2),
    "network-long": Call("simulate", dimers, 10, 20_000, "units of time", peers={"rebop": dimers_rebop}),
    "network-ensemble": Call(
        "simulate",
        lambda paths: dimers(100, paths=paths),
        *(2, 500, "paths"),
        peers={"rebop": lambda paths: dimers_rebop(100, paths)},
    ),
    "network-leaps": Call("simulate", lambda n: dimers(100, paths=n, method="tau-leaping"), 2, 500, "paths"),
    "network-size": Call("simulate", cascade, 3, 50, "reactions"),
    "network-expect": Call(
        "expect",
        on_network(DIMERS, lambda il, model, paths: il.expect(model, "A*B", 20, x0=0, paths=paths, rng=1)),
        *(100, 5000, "paths"),
    ),
    "network-law": Call(
        "density",
        on_network(
            SWITCH, lambda il, model, _: il.density(model, 5, x0=0), v=math.sqrt, k=lambda n: n**0.5 / 3
        ),
        *(100, 5000, "states", 1.5),
    ),
    "network-balance": Call(
        "stationary",
        on_network(SWITCH, lambda il, model, _: il.stationary(model), v=math.sqrt, k=lambda n: n**0.5 / 3),
        *(100, 5000, "states", 1.5),
    ),
    "critical-passage": Call("first_passage", critical_passage, 20, 300, "counts"),
    "critical-extinction": Call("first_passage", critical_extinction, 1, 10, "counts"),
    "poisson-events": Call("simulate", counting("PoissonProcess", "3 + 2*sin(t)"), 1, 10_000, "paths"),
    "hawkes-events": Call("simulate", counting("HawkesProcess", 1.0, 1.4, 2.0), 1, 10_000, "paths"),
    "compound-law": Call("density", compound, 2, 1000, "claims"),
    "command-reactions": Call(
        "", command(lambda n: ["simulate", DIMERS, "--x0", 0, "-T", 100, "--paths", n]), 2, 500, "paths"
    ),
    "command-chain": Call(
        "", command(lambda n: ["density", matrix_file(n), "--x0", 0, "-T", 50]), 5, 100, "states", 2
    ),
    "jump-plots": Call("", figures, 2, 2000, "paths"),
}
