"""The master equation of a network on a box of counts, which grows wherever mass leaves it.

This is the finite state projection of Munsky and Khammash (2006): the mass that is lost bounds the error.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from itolab.core.checks import real_array
from itolab.core.errors import AccuracyWarning, warn
from itolab.core.grid import output_times
from itolab.core.summary import abridged
from itolab.engine.placement import ONE_THREAD
from itolab.engine.program import allocate
from itolab.markov import classes
from itolab.markov.chains import CTMC
from itolab.markov.counts import Counts
from itolab.markov.equilibrium import ROUNDING, first_entries, reversed_moves
from itolab.markov.evolution import Flow, checked_durations
from itolab.markov.kinetics import bind, check_counts, law_of_counts, starting_counts
from itolab.markov.lattice import MOST_STATES, Lattice, TooManyStatesError, explore
from itolab.markov.laws import DiscreteLaw
from itolab.markov.matrices import block, generator_of, with_diagonal
from itolab.markov.motion import ending_program
from itolab.markov.network import ReactionNetwork
from itolab.markov.panels import make_panels
from itolab.markov.passage import DiscretePassage, ends_of_passage
from itolab.markov.reacting import reactor_run
from itolab.markov.timed import timed_laws
from itolab.sde.parameters import PerPath
from itolab.sde.start import component_number, is_law, pieces

_TOLERANCE = 1e-10
_FIRST_REACH = 24
_FAR_REACH, _SCOUTS = 500, 4
_CHEAP = 20_000  # states
_LEAST_WEIGHT = 1e-200
_Result = TypeVar("_Result")


class _Projection:
    """A network with its start, and the box that is being tried."""

    def __init__(self, network: ReactionNetwork, x0: Any, bounds: Any, span: tuple[float, float]) -> None:
        x0, self.network = network.x0 if x0 is None else x0, network
        if hasattr(x0, "as_start"):
            self.starts, self.weights = law_of_counts(x0, network.species)
        elif any(is_law(x) or isinstance(x, PerPath) for x in (*pieces(x0), *network.params.values())):
            raise ValueError(
                "the master equation takes one value for each parameter, and as x0 counts or an earlier law; "
                "for anything that differs between paths, use il.expect"
            )
        else:
            start = starting_counts(network, x0, 1, 0)[0]
            check_counts(start, network.species)
            self.starts, self.weights = start.astype(np.int64), np.ones(1)
        self.reactor = bind(network, self.starts[:1].astype(float), 1, span)
        self.core = np.column_stack([self.starts.min(axis=0), self.starts.max(axis=0)])
        self.reach, self.is_free = np.full(self.core.shape, _FIRST_REACH), np.ones(self.core.shape, bool)
        for k, bound in _checked_bounds(bounds, network.species).items():
            if bound < self.core[k, 1]:
                raise ValueError(
                    f"bounds keeps {network.species[k]} to {bound}, but it starts at {self.core[k, 1]}"
                )
            self.reach[k, 1], self.is_free[k, 1] = bound - self.core[k, 1], False

    def lattice(self) -> Lattice:
        return explore(self.reactor, self.starts, np.maximum(self.core + self.reach * [-1, 1], 0))

    def start_on(self, lattice: Lattice) -> np.ndarray:
        return np.bincount(lattice.sources, self.weights, len(lattice.rows) + self.core.size)

    def space(self, rows: np.ndarray) -> Counts:
        return Counts(rows, self.network.species, self.network.params)

    def grown(
        self, solve: Callable[[Lattice], tuple[_Result, np.ndarray]], tol: float, trouble: str
    ) -> _Result:
        """``solve`` gives a result, and how much is wrong at each face of the box."""
        while True:
            try:
                result, losses = solve(self.lattice())
            except TooManyStatesError:
                raise ValueError(
                    f"the master equation needs more than {MOST_STATES:,} states: {trouble}"
                ) from None
            losses = losses.reshape(self.core.shape) * self.is_free
            if losses.sum() <= tol:
                return result
            if np.isnan(losses).any():
                raise ValueError(f"the master equation's numbers overflow: {trouble}")
            # A face that loses little is near the tail already.
            growth = np.where(losses > 1e-4, 2, np.where(losses > tol / losses.size, 1.4, 1))
            self.reach = (self.reach * growth).astype(np.int64)

    def refuse_runaways(self) -> None:
        """A few paths show at once what ever wider boxes would take hours to."""
        times = output_times(list(self.reactor.span), None)
        run = reactor_run(self.reactor, times, 0, None, max_events=3 * MOST_STATES, place=ONE_THREAD)
        program = ending_program(run.motion, times.is_even)
        outputs = allocate(program, _SCOUTS)
        run.execute(program, outputs, range(_SCOUTS))
        ends, strides = outputs["last"][:, 0], np.abs(self.network.stoichiometry).max(axis=1)
        is_far = (np.abs(ends[:, 2:] - self.starts[0]) > MOST_STATES * strides) & self.is_free[:, 1]
        if is_far.any():
            path, k = np.argwhere(is_far)[0]
            raise ValueError(
                f"the master equation needs more than {MOST_STATES:,} states, since {self.network.species[k]} can "
                f"reach {ends[path, 2 + k]:,.0f} by t = {ends[path, 0]:.4g}; give bounds for the counts, or use "
                "il.expect if the network does not explode"
            )

    def require_steady_rates(self, what: str) -> None:
        if self.reactor.kinetics.timed:
            raise ValueError(f"{what} needs rates that do not vary in time; use il.density or il.expect")


def _checked_bounds(bounds: Any, species: tuple[str, ...]) -> dict[int, int]:
    if bounds is None:
        return {}
    by_name = bounds if isinstance(bounds, Mapping) else dict.fromkeys(species, bounds)
    counts = real_array(list(by_name.values()), "bounds")
    if counts.ndim != 1 or (counts % 1).any():
        raise ValueError("bounds must be the greatest count: one whole number, or a dict of them by species")
    return {
        component_number(name, species, "bounds"): int(n) for name, n in zip(by_name, counts, strict=True)
    }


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
    problem = _Projection(network, x0, bounds, (t0, t0 + float(durations.max())))
    reactor, edges = problem.reactor, None
    if reactor.kinetics.timed and durations.max() > 0:
        edges = np.union1d(
            make_panels(reactor.kinetics.timed, reactor.values, reactor.span, 1e-4).edges, t0 + durations
        )

    look_ahead = functools.cache(problem.refuse_runaways)

    def solve(lattice: Lattice) -> tuple[DiscreteLaw, np.ndarray]:
        start, size = problem.start_on(lattice), len(lattice.rows)
        if problem.reach[problem.is_free].max() > _FAR_REACH:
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
        solve, tol or _TOLERANCE, "give a larger tol, or bounds for the counts, or use il.expect"
    )


def stationary_of_network(
    network: ReactionNetwork,
    *,
    x0: Any = None,
    tol: float | None = None,
    bounds: Any = None,
) -> DiscreteLaw:
    """The law in the long run from ``x0``, which fixes whatever the reactions conserve."""
    return _settled(network, x0, tol or _TOLERANCE, bounds)[0]


def _settled(network: ReactionNetwork, x0: Any, tol: float, bounds: Any) -> tuple[DiscreteLaw, CTMC]:
    """The stationary law, and the chain on the box that holds it."""
    if (
        x0 is None
        and network.x0 is None
        and np.linalg.matrix_rank(network.stoichiometry) == len(network.species)
    ):
        x0 = _empty_start(network)
    problem = _Projection(network, x0, bounds, (0.0, 1.0))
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
        if size > 5 * _CHEAP and pressures[-1] > max(0.999 * pressures[-2], 1e-4):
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
        is_worth_a_look = (size < _CHEAP / 2 ** np.count_nonzero(is_open := rates[:, size:].sum(axis=0))) * (
            is_open > 0
        )
        return (law, chain), losses + at_faces * problem.reach.ravel() + is_worth_a_look

    trouble = (
        "the counts may grow for ever, with no stationary law; if they do not, give a larger tol or bounds"
    )
    return problem.grown(solve, tol, trouble)


def reversed_network(
    network: ReactionNetwork, *, x0: Any = None, tol: float | None = None, bounds: Any = None
) -> CTMC:
    """The reversed chain on the counts that the stationary law weighs. It starts from that law."""
    law, chain = _settled(network, x0, tol or _TOLERANCE, bounds)
    error = chain.balance.error
    kept = np.flatnonzero(law.p > (_LEAST_WEIGHT if error <= ROUNDING else error / len(law.p)))
    # Without its lighter neighbours, a state at the rim may no longer lead to the rest, or from it.
    member = classes.communicating(block(chain.matrix, kept, kept))[0]
    kept = kept[np.bincount(member, law.p[kept])[member] > error]
    rates, rows = with_diagonal(block(chain.matrix, kept, kept), 0.0), law.states[kept].reshape(len(kept), -1)
    if not rates.nnz:
        raise ValueError(
            "a network is reversed in its stationary law, but this one comes to rest, where no reaction fires; "
            "add what keeps it going, such as immigration"
        )
    ranges = zip(network.species, rows.min(axis=0), rows.max(axis=0), strict=True)
    name = f"reversed {network.name or 'network'}, with " + ", ".join(
        abridged([f"{species} from {least} to {most}" for species, least, most in ranges])
    )
    p = law.p[kept] / law.p[kept].sum()
    result = CTMC(generator_of(reversed_moves(rates, p)), _labels(rows), name=name, x0=p)
    vars(result).update(truncation=law.error)
    return result


def _labels(rows: np.ndarray) -> Any:
    """As a chain's states."""
    return rows[:, 0].tolist() if rows.shape[1] == 1 else list(map(tuple, rows.tolist()))


def _empty_start(network: ReactionNetwork) -> Any:
    """With nothing conserved and something made from nothing, the start will be forgotten."""
    return 0 if any(not reaction.reactants for reaction in network.parsed.reactions) else None


def passage_of_network(
    network: ReactionNetwork,
    *,
    x0: Any = None,
    lower: Any = None,
    upper: Any = None,
    target: Any = None,
    tol: float | None = None,
) -> DiscretePassage:
    tol = tol or _TOLERANCE
    problem = _Projection(network, x0, None, (0.0, 1.0))
    problem.require_steady_rates("a first passage")
    chances, tails = [np.nan], []

    def solve(lattice: Lattice) -> tuple[DiscretePassage, np.ndarray]:
        rates, size, start = lattice.rates(0.0), len(lattice.rows), problem.start_on(lattice)
        stops, is_upper = ends_of_passage(problem.space(lattice.rows), lower, upper, target)
        member, is_closed = classes.communicating(rates)
        ends = is_closed[member][:size] if stops is None else stops
        is_final = np.append(ends, np.ones(problem.core.size, bool))
        is_final |= classes.steps_from(rates.T, is_final) < 0
        entries = first_entries(rates, start, is_final)
        chances.append(entries[:size] @ ends)
        common: dict[str, Any] = {
            "is_discrete": False,
            "model": network.describe(),
            "params": dict(network.params),
        }
        passage = DiscretePassage(
            rates=rates[:size, :size],
            space=problem.space(lattice.rows),
            stops=ends,
            is_upper=is_upper,
            start=start[:size],
            lost=float(entries[size:].sum()),
            **common,
        )
        # When a wider box changes nothing, what left it has left for good, as in a growing population.
        if passage.lost > max(tol, 1e-6) and abs(chances[-1] - chances[-2]) < tol * chances[-1]:
            return _with_escape(passage, rates[:size, size:].sum(axis=1), tol), np.zeros(problem.core.size)
        if size > _CHEAP and passage.lost > tol:
            tails.append((size, passage.lost, passage.mean()))
            if _is_critical(tails):
                warn(
                    f"the chance to pass {size:,} states first is still {passage.lost:.1g}, and falls only as a "
                    "power, as at a critical point; such paths count as never ending, so the mean is infinite",
                    AccuracyWarning,
                )
                escapes = rates[:size, size:].sum(axis=1)
                return _with_escape(passage, escapes, passage.lost), np.zeros(problem.core.size)
        return passage, entries[size:]

    return problem.grown(
        solve, tol, "the passage may take for ever; follow it for a time with il.expect and il.HittingTime"
    )


def _is_critical(tails: list[tuple[int, float, float]]) -> bool:
    """From the size, the lost mass and the mean in each box: is the tail a power, and does the mean diverge?"""
    if len(tails) < 3 or not np.isfinite(tails[-3:]).all():
        return False
    sizes, losses, means = np.transpose(tails[-3:])
    powers, gains = np.diff([-np.log(losses), means]) / np.diff(np.log(sizes))
    return bool(abs(powers[1] - powers[0]) < 1e-4 * powers[1] and gains[1] > 0.999 * gains[0] > 0)


def _with_escape(passage: Any, escapes: np.ndarray, error: float) -> DiscretePassage:
    """With one more state, of counts -1, that stands for infinity."""
    space, moves = passage.space, sparse.hstack([passage.rates, escapes[:, None]], format="csr")
    moves.resize(len(space) + 1, len(space) + 1)
    return dataclasses.replace(
        passage,
        rates=moves,
        space=Counts(np.pad(space.rows, [(0, 1), (0, 0)], constant_values=-1), space.species, space.params),
        stops=np.append(passage.stops, False),
        is_upper=None if passage.is_upper is None else np.append(passage.is_upper, False),
        start=np.append(passage.start, 0),
        lost=error,
    )


def network_as_chain(network: ReactionNetwork, x0: Any, bounds: Any) -> CTMC:
    problem = _Projection(network, x0, bounds, (0.0, 1.0))
    problem.require_steady_rates("a CTMC")
    problem.reach[problem.is_free] = 2**53
    try:
        lattice = problem.lattice()
    except TooManyStatesError as error:
        raise ValueError(
            f"{error}; give bounds, the greatest count of each species that could grow"
        ) from None
    size, labels = len(lattice.rows), _labels(lattice.rows)
    start = labels[lattice.sources[0]] if len(lattice.sources) == 1 else None
    return CTMC(generator_of(lattice.rates(0.0)[:size, :size]), labels, name=network.name, x0=start)
