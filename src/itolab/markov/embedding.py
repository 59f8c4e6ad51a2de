"""From a transition matrix back to a generator (Israel, Rosenthal and Wei, 2001)."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from itolab.core.checks import one_of
from itolab.core.errors import filtered
from itolab.markov.matrices import Matrix, dense, generator_of, with_diagonal

_METHODS = ("nearest", "weighted", "diagonal", "one-jump")
_EXACT = 1e-9
_MOST_STATES = 2000
_MOST_BRANCHES = 2000
_FASTEST = 50.0  # a state that is left at this rate is as good as never stayed in


@dataclass(frozen=True)
class Embedding:
    """How a generator ``Q`` was found for a transition matrix ``P``.

    Attributes
    ----------
    exact : whether ``expm(Q dt)`` is ``P``, to rounding.
    distance : the sum of the absolute entries of ``expm(Q dt) - P``.
    method : ``"logarithm"`` if that was a generator, else the method that stood in.
    reason : why no generator can be exact, where that is known.
    """

    exact: bool
    distance: float
    method: str
    reason: str | None = None

    def __str__(self) -> str:
        if self.exact:
            return "exact"
        return (
            f"{self.method}, at distance {self.distance:.5g}; {self.reason or 'no exact generator was found'}"
        )


def embed(matrix: Matrix, method: str) -> tuple[np.ndarray, Embedding]:
    one_of(method, "method", _METHODS)
    if matrix.shape[0] > _MOST_STATES:
        raise ValueError(
            f"a generator is found for up to {_MOST_STATES:,} states, and P has {matrix.shape[0]:,}"
        )
    target = dense(matrix)

    def distance(generator: np.ndarray) -> float:
        return float(np.abs(linalg.expm(generator) - target).sum())

    logarithms = _logarithms(target)
    principal = next(logarithms)
    for logarithm in itertools.chain([principal], logarithms):
        is_near = with_diagonal(logarithm, 0.0).min() > -1e-6
        if is_near and (miss := distance(exact := _balanced(logarithm))) < _EXACT:
            return exact, Embedding(True, miss, "logarithm")
    found = {
        "weighted": _weighted(principal),
        "diagonal": _balanced(principal),
        "one-jump": _one_jump(target),
    }
    if method == "nearest":
        start = min(found.values(), key=distance)
        found["nearest"] = min(start, _nearest(target, start), key=distance)
    miss = distance(found[method])
    return found[method], Embedding(miss < _EXACT, miss, method, _obstacle(target))


def _logarithms(target: np.ndarray) -> Iterator[np.ndarray]:
    """The real part of the principal logarithm, then the other real branches that could be generators."""
    sign, log_determinant = np.linalg.slogdet(target)
    with filtered("ignore"):
        shifted = target if sign else target + 1e-12 * np.eye(len(target))
        principal = np.nan_to_num(linalg.logm(shifted).real, posinf=0, neginf=0)
    yield principal
    # A generator's eigenvalues lie no further from the real axis than its trace is from zero.
    if sign <= 0 or -log_determinant < math.pi:
        return
    values, vectors = np.linalg.eig(target)
    if np.linalg.cond(vectors) > 1e8:
        return
    inverse, turns = np.linalg.inv(vectors), []
    wedge = 1 / math.tan(math.pi / len(target))
    for k in np.flatnonzero(values.imag > 0):
        reach = min(-log_determinant, -wedge * math.log(abs(values[k]))) + 1e-6
        angle, most = np.angle(values[k]), int(reach / math.tau) + 1
        counts = [n for n in range(-most, most + 1) if abs(angle + math.tau * n) <= reach]
        if counts != [0]:
            turn = -2 * math.tau * np.outer(vectors[:, k], inverse[k]).imag
            turns.append([n * turn for n in counts])
    for choice in itertools.islice(itertools.product(*turns), _MOST_BRANCHES):
        yield principal + sum(choice)


def _balanced(matrix: np.ndarray) -> np.ndarray:
    """The generator with the matrix's positive rates."""
    return generator_of(with_diagonal(np.maximum(matrix, 0), 0.0))


def _weighted(logarithm: np.ndarray) -> np.ndarray:
    """Take each row's negative rates out of its other entries, in proportion to their size."""
    rates = with_diagonal(logarithm, 0.0)
    negative = np.maximum(-rates, 0).sum(axis=1)
    whole = np.abs(logarithm.diagonal()) + np.maximum(rates, 0).sum(axis=1)
    return _balanced(np.maximum(rates, 0) * (1 - negative / np.where(whole > 0, whole, 1))[:, None])


def _one_jump(target: np.ndarray) -> np.ndarray:
    """The rates if no path jumped twice in one step."""
    moves = with_diagonal(target, 0.0)
    leaving = moves.sum(axis=1)
    rates = -np.log(np.maximum(target.diagonal(), math.exp(-_FASTEST)))
    return _balanced(moves * (rates / np.where(leaving > 0, leaving, 1))[:, None])


def _nearest(target: np.ndarray, start: np.ndarray) -> np.ndarray:
    """A local minimum of the distance, whose corners are rounded off less and less."""
    free = ~np.eye(len(target), dtype=bool) & (target.diagonal() < 1)[:, None]
    scale = np.abs(linalg.expm(start) - target).max()

    def generator(rates: np.ndarray) -> np.ndarray:
        matrix = np.zeros(target.shape)
        matrix[free] = rates * scale
        return _balanced(matrix)

    def cost(rates: np.ndarray, corner: float) -> tuple[float, np.ndarray]:
        matrix = generator(rates)
        miss = (linalg.expm(matrix) - target) / scale
        size = np.hypot(miss, corner)
        slope = linalg.expm_frechet(matrix.T, miss / size, compute_expm=False)
        return size.sum(), (slope - slope.diagonal()[:, None])[free]

    rates, rounds = start[free] / scale, int(np.clip(2e8 / len(target) ** 3, 2, 150))
    for corner in 1e-1, 1e-2, 1e-3, 1e-4:
        bounds = optimize.Bounds(0, max(_FASTEST, start.max()) / scale)
        options = {"maxiter": rounds, "ftol": 1e-12}
        rates = optimize.minimize(cost, rates, (corner,), "L-BFGS-B", True, bounds=bounds, options=options).x
    return generator(rates)


def _obstacle(target: np.ndarray) -> str | None:
    sign, log_determinant = np.linalg.slogdet(target)
    if sign <= 0:
        return "no generator is exact, since the determinant is not positive"
    if ((target == 0) & (target @ target > 0)).any():
        return "no generator is exact, since some moves of probability 0 can be made in two steps"
    if target.diagonal().min() == 0 or log_determinant > np.log(target.diagonal()).sum() + 1e-9:
        return "no generator is exact, since the determinant exceeds the product of the diagonal"
    return None
