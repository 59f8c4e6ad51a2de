"""Long stretches of a stiff generator, by Arnoldi's method on its resolvent (van den Eshof and Hochbruck, 2006).

The resolvent gives the law after an exponential time. It comes from the elimination that never subtracts, so
the number of steps and their error do not depend on how stiff the generator is.
"""

import functools
import math

import numpy as np

from itolab.markov.matrices import Matrix
from itolab.markov.reduction import Reduction

ERROR = 1e-11
"""Of one step, summed over the states."""

_WAITS = 12  # mean exponential times in a step
_MOST_VECTORS, _CHECK = 48, 4
_DEGREE, _PIECES = 6, 64


def long_steps(
    generator: Matrix, law: np.ndarray, duration: float, most: float
) -> tuple[np.ndarray, float, int]:
    """The law, the time that is left if over ``most`` steps would be needed, and the steps taken.

    Mass that drifts far beside its spread needs several.
    """
    left, taken, solver = 1, 0, None
    while 0 < left <= most:
        if solver is None:
            solver = Reduction(generator, np.full(len(law), _WAITS / duration))
            if not solver.is_direct:
                break
        if (later := _step(solver, law, _WAITS / duration)) is None:
            left, duration, solver = 2 * left, duration / 2, None
            continue
        law, left, taken = later, left - 1, taken + 1
        if taken % 4 == 0 and left % 2 == 0:
            left, duration, solver = left // 2, 2 * duration, None
    return law, left * duration, taken


def _step(solver: Reduction, law: np.ndarray, rate: float) -> np.ndarray | None:
    basis, small = np.empty((_MOST_VECTORS + 1, len(law))), np.zeros((_MOST_VECTORS + 1, _MOST_VECTORS))
    length, before = np.linalg.norm(law), np.inf
    basis[0] = law / length
    for k in range(1, _MOST_VECTORS + 1):
        vector = rate * solver.occupation(basis[k - 1])
        for _ in range(2):
            small[:k, k - 1] += (overlaps := basis[:k] @ vector)
            vector -= overlaps @ basis[:k]
        small[k, k - 1] = rest = np.linalg.norm(vector)
        is_complete = rest < 1e-15
        if is_complete or k % _CHECK == 0:
            with np.errstate(all="ignore"):
                later = length * _exponential(small[:k, :k])[:, 0].real @ basis[:k]
                change, lost = np.abs(later - before).sum(), abs(later.sum() - law.sum())
            if lost < ERROR and (is_complete or change < ERROR):
                return np.maximum(later, 0)
            if is_complete:
                break
            before = later
        basis[k] = vector / rest
    return None


def _exponential(resolvent: np.ndarray) -> np.ndarray:
    """``exp(_WAITS (1 - 1/resolvent))``, as a power of an L-stable Padé fraction.

    A stiff resolvent is singular to rounding, so each factor is written in it and not in its inverse.
    """
    tops, bottoms = ((1 - x) * resolvent + x * np.eye(len(resolvent)) for x in _pade_factors())
    return np.linalg.matrix_power(functools.reduce(np.matmul, np.linalg.solve(bottoms, tops)), _PIECES)


@functools.cache
def _pade_factors() -> np.ndarray:
    """The length of a piece over each zero, one of which is infinite, and over each pole."""
    top, bottom = (
        np.roots([sign**k * math.comb(n, k) / math.perm(2 * _DEGREE - 1, k) for k in range(_DEGREE + 1)])
        for n, sign in ((_DEGREE - 1, 1), (_DEGREE, -1))
    )
    return _WAITS / _PIECES * np.array([top, bottom])[:, :, None, None]
