"""A network's law at a time and in the long run, from its master equation."""

import functools
from typing import Any

import numpy as np

from itolab.core.checks import real_array
from itolab.markov.chains import CTMC
from itolab.markov.equilibrium import first_entries
from itolab.markov.evolution import Flow, checked_durations
from itolab.markov.lattice import Lattice
from itolab.markov.laws import DiscreteLaw
from itolab.markov.matrices import generator_of
from itolab.markov.network import ReactionNetwork
from itolab.markov.panels import make_panels
from itolab.markov.projection import CHEAP, FAR_REACH, TOLERANCE, Projection
from itolab.markov.timed import timed_laws


def density_of_network(
    network: ReactionNetwork,
    t: Any,
    *,
    x0: Any = None,
    t0: float = 0.0,
    tol: float | None = None,
    bounds: Any = None,
) -> DiscreteLaw:
    durations = checked_durations(t, "t", whole=False, start=t0)
    problem = Projection(network, x0, bounds, (t0, t0 + float(durations.max())))
    reactor, edges = problem.reactor, None
    if reactor.kinetics.timed and durations.max() > 0:
        edges = np.union1d(
            make_panels(reactor.kinetics.timed, reactor.values, reactor.span, 1e-4).edges, t0 + durations
        )

    look_ahead = functools.cache(problem.refuse_runaways)

    def solve(lattice: Lattice) -> tuple[DiscreteLaw, np.ndarray]:
        start, size = problem.start_on(lattice), len(lattice.rows)
        if problem.reach[problem.is_free].max() > FAR_REACH:
            look_ahead()
        if edges is None:
            flow = Flow(generator_of(lattice.rates(t0)), is_discrete=False)
            p, method, error = flow.laws(start, durations), flow.method, flow.error
        else:
            p, method, error = timed_laws(lattice, start, edges, t0 + durations), "integration", 1e-7
        lost = p[..., size:].sum(axis=-1)
        law = DiscreteLaw(
            p=p[..., :size],
            t=real_array(t, "t"),
            space=problem.space(lattice.rows),
            model=network.describe(),
            params=dict(network.params),
            method=f"master equation, by {method}",
            error=float(error + lost.max()),
            lost=lost if lost.ndim else float(lost),
        )
        return law, p[..., size:].reshape(durations.size, -1).max(axis=0)

    return problem.grown(
        solve, tol or TOLERANCE, "give a larger tol, or bounds for the counts, or use il.expect"
    )


def stationary_of_network(
    network: ReactionNetwork,
    *,
    x0: Any = None,
    tol: float | None = None,
    bounds: Any = None,
) -> DiscreteLaw:
    """The law in the long run from ``x0``, which fixes whatever the reactions conserve."""
    return settled(network, x0, tol or TOLERANCE, bounds)[0]


def settled(network: ReactionNetwork, x0: Any, tol: float, bounds: Any) -> tuple[DiscreteLaw, CTMC]:
    """The stationary law, and the chain on the box that holds it."""
    if (
        x0 is None
        and network.x0 is None
        and np.linalg.matrix_rank(network.stoichiometry) == len(network.species)
    ):
        x0 = _empty_start(network)
    problem = Projection(network, x0, bounds, (0.0, 1.0))
    problem.require_steady_rates("a stationary law")
    pressures = [0.0]

    def solve(lattice: Lattice) -> tuple[tuple[DiscreteLaw, CTMC], np.ndarray]:
        rates, size = lattice.rates(0.0), len(lattice.rows)
        chain = CTMC(generator_of(rates[:size, :size]))
        (member, is_closed), (weights, method, error) = chain.partition, chain.balance
        is_final = np.append(is_closed[member], np.ones(problem.core.size, bool))
        start = problem.start_on(lattice)
        losses = first_entries(rates, start, is_final)[size:]
        p = (
            weights
            * np.bincount(member, first_entries(chain.matrix, start[:size], is_closed[member]))[member]
        )
        at_faces = p @ (rates[:size, size:] > 0)
        pressures.append((at_faces + losses) @ problem.is_free.ravel())
        if size > 5 * CHEAP and pressures[-1] > max(0.999 * pressures[-2], 1e-4):
            raise ValueError(
                f"the mass follows the edge of {size:,} states as it moves out, so there seems to be no stationary "
                "law; if the counts do level off, give bounds beyond that level"
            )
        law = DiscreteLaw(
            p=p,
            space=problem.space(lattice.rows),
            model=network.describe(),
            params=dict(network.params),
            method=f"master equation, by {method}",
            error=min(1.0, float(error + losses.sum() + at_faces @ problem.reach.ravel())),
        )
        # A second mode may lie beyond a deep valley, so a box that is cheap to widen is widened.
        is_worth_a_look = (size < CHEAP / 2 ** np.count_nonzero(is_open := rates[:, size:].sum(axis=0))) * (
            is_open > 0
        )
        return (law, chain), losses + at_faces * problem.reach.ravel() + is_worth_a_look

    trouble = (
        "the counts may grow for ever, with no stationary law; if they do not, give a larger tol or bounds"
    )
    return problem.grown(solve, tol, trouble)


def _empty_start(network: ReactionNetwork) -> Any:
    """With nothing conserved and something made from nothing, the start will be forgotten."""
    return 0 if any(not reaction.reactants for reaction in network.parsed.reactions) else None
