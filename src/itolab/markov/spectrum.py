"""How fast a chain forgets its start: eigenvalues, mixing time and autocorrelation."""

from __future__ import annotations

import contextlib
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from itolab.core.checks import positive_integer, real_array, real_number
from itolab.markov import classes
from itolab.markov.equilibrium import is_reversible, unique_law
from itolab.markov.evolution import Flow, checked_durations
from itolab.markov.matrices import Matrix, block, dense, is_sparse, with_diagonal

if TYPE_CHECKING:
    from itolab.markov.chains import FiniteChain

_MOST_DENSE = 6000
_ITERATED = 600  # from here on a few eigenvalues of a sparse matrix are found by iteration
_MOST_ITERATED = 256


def eigenvalues(chain: FiniteChain, count: int | None) -> np.ndarray:
    size = len(chain.space)
    count = size if count is None else min(positive_integer(count, "count"), size)
    matrix, is_symmetric = chain.matrix, chain.is_irreducible() and is_reversible(chain)
    if is_symmetric:  # similar to the matrix itself, whose own eigenvalues may be hopelessly ill-conditioned
        root = with_diagonal(matrix, 0.0) ** 0.5
        matrix = with_diagonal(root * root.T, matrix.diagonal())
    is_iterated = is_sparse(matrix) and size > _ITERATED and count < size // 10
    values = _slowest(matrix, count, chain.is_discrete, is_symmetric) if is_iterated else None
    if values is None and size > _MOST_DENSE:
        raise ValueError(
            "the slowest eigenvalues of this large chain cannot be told from the rest; "
            "use .autocorrelation or .mixing_time(x0=...) to see how fast it forgets"
            if is_iterated
            else f"all {size:,} eigenvalues are too many to find; ask a sparse chain for a few, as count=5"
        )
    if values is None and is_symmetric:
        values = np.linalg.eigvalsh(dense(matrix))
    elif values is None:
        member, is_closed = chain.partition
        parts = classes.members(member, np.ones_like(is_closed))
        values = np.concatenate([np.linalg.eigvals(dense(block(matrix, part, part))) for part in parts])
    speed = np.abs(values) if chain.is_discrete else values.real / (chain.leaving.max() or 1)
    values = values[np.lexsort([-values.imag, -values.real, -speed.round(13)])][:count]
    return values if values.imag.any() else values.real


def _slowest(matrix: Matrix, count: int, is_discrete: bool, is_symmetric: bool) -> np.ndarray | None:
    """Plain iteration serves a chain that mixes fast; a slow one has cheap factors, and is inverted."""
    from scipy.sparse import linalg

    size, least = matrix.shape[0], matrix.diagonal().min()
    solver = functools.partial(
        linalg.eigsh if is_symmetric else linalg.eigs,
        return_eigenvectors=False,
        v0=np.random.default_rng(0).random(size),
    )
    lift = 0.0 if is_discrete else -2 * least
    with contextlib.suppress(linalg.ArpackNoConvergence):
        moves = with_diagonal(matrix, matrix.diagonal() + lift)
        which = "LM" if is_discrete else "LA" if is_symmetric else "LR"
        return solver(moves, count + 1, which=which, ncv=2 * count + 30, maxiter=60, tol=1e-12) - lift

    def nearest(shift: float, wanted: int) -> np.ndarray:
        return solver(matrix.tocsc(), wanted, sigma=shift, ncv=2 * wanted + 28, maxiter=200, tol=1e-9)

    top, wanted = 1 + 1e-9 if is_discrete else -1e-9 * least, count + 1
    with contextlib.suppress(linalg.ArpackNoConvergence):
        values = nearest(top, wanted)
        if is_symmetric and is_discrete and 2 * least - 1 <= -np.abs(values).min():  # there is room near -1
            opposite = nearest(-top, wanted)
            return np.concatenate([values[values >= 0], opposite[opposite < 0]])
        # A slow mode that oscillates lies far from the shift, so the search widens until none can be left.
        while not is_symmetric and np.abs(values - top).max() < (
            reach := _reach(values, count, least, is_discrete)
        ):
            wanted *= 4
            if reach == np.inf or wanted > min(_MOST_ITERATED, size // 4, 5e7 / size):
                return None
            values = nearest(top, wanted)
        return values
    return None


def _reach(values: np.ndarray, count: int, least: float, is_discrete: bool) -> float:
    """How far from the first eigenvalue Gershgorin's disc lets one lie that is as slow as the last wanted."""
    if not is_discrete:
        return float(np.sqrt(2 * abs(least * np.sort(values.real)[-count])))
    lost = abs(1 - np.sort(np.abs(values))[-count] ** 2)
    return float(np.sqrt(lost * (1 - least) / least)) if least else np.inf


def _forgets(chain: Any) -> bool:
    return bool(chain.partition[1].sum() == 1 and not (chain.is_discrete and chain.period() > 1))


def spectral_gap(chain: FiniteChain) -> float:
    if not _forgets(chain):
        return 0.0
    if len(chain.space) == 1:
        return 1.0 if chain.is_discrete else np.inf
    second = eigenvalues(chain, 2)[1]
    gap = float(1 - abs(second) if chain.is_discrete else -second.real)
    if (
        gap < 1e-8 * (1 if chain.is_discrete else chain.leaving.max())
        and second.real > -0.5 * chain.is_discrete
    ):
        return _small_gap(chain) or max(gap, 0.0)
    return gap


def _small_gap(chain: FiniteChain) -> float | None:
    """A gap that rounding hides in an eigenvalue, by inverse iteration on the accurate elimination."""
    from scipy.sparse import linalg

    from itolab.markov.reduction import Reduction

    law = chain.balance.weights
    rest = np.arange(len(law)) != law.argmax()
    solver = Reduction(block(chain.matrix, rest, rest), block(chain.matrix, rest, ~rest).sum(axis=1))

    def invert(values: np.ndarray) -> np.ndarray:
        """Solve Poisson's equation for a function that is zero at the likeliest state."""
        centred = values.ravel() - law[rest] @ values.ravel()
        parts = solver.solve(np.column_stack([np.maximum(centred, 0), np.maximum(-centred, 0)]))
        return parts[:, 0] - parts[:, 1]

    size = len(law) - 1
    if size <= 20:
        values = np.linalg.eigvals(np.column_stack([invert(column) for column in np.eye(size)]))
    else:
        inverse = linalg.LinearOperator((size, size), invert, dtype=float)
        values = linalg.eigs(inverse, 1, v0=np.ones(size), tol=1e-10, return_eigenvectors=False)
    slowest = values[np.abs(values).argmax()]
    return None if slowest.imag else float(1 / slowest.real)


def mixing_time(chain: FiniteChain, distance: float, x0: Any) -> float:
    if not 1e-12 <= real_number(distance, "distance") < 1:
        raise ValueError(f"distance must lie between 1e-12 and 1, got {distance}")
    start = None if x0 is None else chain.space.starting_law(x0)
    if not _forgets(chain):
        return np.inf
    if start is None and len(chain.space) > _MOST_DENSE:
        raise ValueError(f"trying each of {len(chain.space):,} starts takes too long; give one, as x0")
    law, flow = chain.balance.weights, Flow(chain.matrix, chain.is_discrete)

    def is_far(laws: np.ndarray) -> bool:
        return bool(np.abs(laws - law).sum(axis=-1).max() / 2 > distance)

    return flow.first_time(np.eye(len(law)) if start is None else start, is_far)


def autocorrelation(chain: FiniteChain, lags: Any, f: Any) -> Any:
    durations = checked_durations(np.abs(real_array(lags, "lags")), "lags", whole=chain.is_discrete)
    law, values = unique_law(chain, "an autocorrelation"), chain.space.values(f)
    if np.ptp(values[law > 0]) == 0:
        raise ValueError("f is constant once the chain is stationary, so it has no autocorrelation")
    centred, result = values - law @ values, np.zeros(durations.size)
    for sign in 1, -1:  # a flow carries no negative mass
        part = np.maximum(sign * law * centred, 0)
        for k, later in Flow(chain.matrix, chain.is_discrete).follow(part / part.sum(), durations):
            result[k] += sign * part.sum() * (later @ centred)
    return (result / (law @ centred**2)).reshape(durations.shape)[()]
