"""A network as a CTMC on its counts, forwards or reversed."""

from typing import Any

import numpy as np

from itolab.core.summary import abridged
from itolab.markov import classes
from itolab.markov.chains import CTMC
from itolab.markov.equilibrium import ROUNDING, reversed_moves
from itolab.markov.lattice import TooManyStatesError
from itolab.markov.master import settled
from itolab.markov.matrices import block, generator_of, with_diagonal
from itolab.markov.network import ReactionNetwork
from itolab.markov.projection import TOLERANCE, Projection

_LEAST_WEIGHT = 1e-200


def reversed_network(
    network: ReactionNetwork, *, x0: Any = None, tol: float | None = None, bounds: Any = None
) -> CTMC:
    """The reversed chain on the counts that the stationary law weighs. It starts from that law."""
    law, chain = settled(network, x0, tol or TOLERANCE, bounds)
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


def network_as_chain(network: ReactionNetwork, x0: Any, bounds: Any) -> CTMC:
    problem = Projection(network, x0, bounds, (0.0, 1.0))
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
