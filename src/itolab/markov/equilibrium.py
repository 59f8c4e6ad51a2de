"""Stationary laws, detailed balance and the reversed chain."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from itolab.core.checks import check_memory
from itolab.markov import classes
from itolab.markov.laws import DiscreteLaw, StationaryLaws
from itolab.markov.matrices import Matrix, block, is_sparse, scaled_rows, with_diagonal
from itolab.markov.reduction import Reduction
from itolab.markov.states import listed

if TYPE_CHECKING:
    from itolab.markov.chains import FiniteChain

ROUNDING = 1e-15
_LEAST_MASS = 1e-280


class Balance(NamedTuple):
    """``weights`` holds each recurrent class's own law in its place, and 0 at the transient states."""

    weights: np.ndarray
    method: str
    error: float


def balance(chain: FiniteChain) -> Balance:
    member, is_closed = chain.partition
    weights, method, error = is_closed[member].astype(float), "GTH elimination", ROUNDING
    for inside in classes.members(member, is_closed & (np.bincount(member) > 1)):
        solver = Reduction(
            chain.matrix if len(inside) == len(member) else block(chain.matrix, inside, inside)
        )
        weights[inside] = solver.stationary()
        if solver.error > 0:
            method, error = solver.method, max(error, solver.error)
    return Balance(weights, method, error)


def stationary_of_chain(chain: FiniteChain, *, x0: Any = None, tol: float | None = None) -> Any:
    """With several recurrent classes, the law of each; or from ``x0``, their mixture in the long run."""
    member, is_closed = chain.partition
    weights, method, error = chain.balance
    error = max(error, 1e-16 * len(member))  # rounding adds up along a line of states

    def law(p: np.ndarray) -> DiscreteLaw:
        return DiscreteLaw(p=p, space=chain.space, model=chain.describe(), method=method, error=error)

    if x0 is not None:
        entries = first_entries(chain.matrix, chain.space.starting_law(x0), is_closed[member])
        return law(weights * np.bincount(member, entries)[member])
    if is_closed.sum() == 1:
        return law(weights.copy())
    check_memory(8.0 * is_closed.sum() * len(member), "a law for each recurrent class", "give x0")
    return StationaryLaws(tuple(law(weights * (member == number)) for number in np.flatnonzero(is_closed)))


def first_entries(matrix: Matrix, start: np.ndarray, is_final: np.ndarray) -> np.ndarray:
    """The probability that each state is the first final one. Every other state must lead to one."""
    moves = scaled_rows(with_diagonal(matrix, 0.0), (~is_final).astype(float))
    passing, entries = (classes.steps_from(moves, start > 0) >= 0) & ~is_final, start * is_final
    if not passing.any():
        return entries
    if is_final.sum() == 1:  # however rarely it is approached
        return is_final * start.sum()
    # If a path starts again whenever it ends, the stationary law is in proportion to the time in each state.
    exits, inner = block(moves, passing, is_final), block(moves, passing, passing)
    ending, restart = exits.sum(axis=1)[:, None], start[None, passing] / start[passing].sum() * moves.max()
    if is_sparse(inner):
        from scipy.sparse import block_array, csr_array

        renewed = block_array([[inner, csr_array(ending)], [csr_array(restart), None]], format="csr")
    else:
        renewed = np.block([[inner, ending], [restart, np.zeros((1, 1))]])
    flow = Reduction(renewed).stationary()[:-1] @ exits
    entries[is_final] += flow / flow.sum() * start[passing].sum()
    return entries


def unique_law(chain: FiniteChain, purpose: str) -> np.ndarray:
    count = int(chain.partition[1].sum())
    if count > 1:
        raise ValueError(
            f"{purpose} needs one stationary law, but the chain has {count:,} recurrent classes; "
            "make a chain of one of its .recurrent_classes()"
        )
    return chain.balance.weights


def is_reversible(chain: FiniteChain) -> bool:
    weights, _, error = chain.balance
    flow = scaled_rows(with_diagonal(chain.matrix, 0.0), weights)
    floor = _LEAST_MASS if error <= ROUNDING else 10 * error * flow.max()
    return bool((abs(flow - flow.T) - 1e-9 * (flow + flow.T)).max() <= floor)


def reversed_chain(chain: FiniteChain) -> FiniteChain:
    """The stationary chain with time running backwards."""
    from itolab.markov.chains import chain_like

    if transient := chain.transient_states():
        raise ValueError(
            f"a chain is reversed in its stationary law, which gives no weight to the transient states "
            f"{listed(np.fromiter(transient, object))}; make a chain of one of its .recurrent_classes()"
        )
    name = chain.name and f"reversed {chain.name}"
    if is_reversible(chain):
        return chain_like(chain, chain.matrix, chain.labels, name)
    weights = chain.balance.weights
    if weights.min() < _LEAST_MASS:
        raise ValueError(
            f"the stationary probability of state {chain.space.name(int(weights.argmin()))} underflows, "
            "so the moves out of it cannot be reversed; leave such states out of the chain"
        )
    moves = reversed_moves(with_diagonal(chain.matrix, 0.0), weights)
    return chain_like(chain, with_diagonal(moves, chain.matrix.diagonal()), chain.labels, name)


def reversed_moves(rates: Matrix, weights: np.ndarray) -> Matrix:
    """Each state is left as fast as before, for the states that feed it. Nothing is on the diagonal."""
    inflow: Matrix = scaled_rows(rates, weights).T
    totals = inflow.sum(axis=1)
    return scaled_rows(inflow, rates.sum(axis=1) / np.where(totals > 0, totals, 1))
