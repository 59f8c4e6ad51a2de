"""When a network first enters a set of counts, from its master equation."""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

from itolab.core.errors import AccuracyWarning, warn
from itolab.markov import classes
from itolab.markov.counts import Counts
from itolab.markov.equilibrium import first_entries
from itolab.markov.lattice import Lattice
from itolab.markov.network import ReactionNetwork
from itolab.markov.passage import DiscretePassage, ends_of_passage
from itolab.markov.projection import CHEAP, TOLERANCE, Projection


def passage_of_network(
    network: ReactionNetwork,
    *,
    x0: Any = None,
    lower: Any = None,
    upper: Any = None,
    target: Any = None,
    tol: float | None = None,
) -> DiscretePassage:
    tol = tol or TOLERANCE
    problem = Projection(network, x0, None, (0.0, 1.0))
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
        if size > CHEAP and passage.lost > tol:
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
