"""Long stretches of a stiff generator, by Arnoldi's method on its resolvent (van den Eshof and Hochbruck, 2006).

The resolvent gives the law after an exponential time. It comes from the elimination that never subtracts, so
a step's cost and error do not depend on how stiff the generator is.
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
_DEGREE, _PIECES = 6, 16
_FIRST_JUMPS, _STEPS_AFTER_FAILURE = 32, 4
_SECONDS, _SECONDS_OF_AN_ENTRY, _SECONDS_OF_A_FLOP = 5e-3, 1.5e-6, 5e-11  # of a step, roughly


class LongSteps:
    """Follows one law through time. ``rate`` is the fastest of the generator.

    A step cannot see a cycle that turns very many times within it, and would smooth it away. So steps start short
    and at most double, and such a cycle fails one of them first.
    """

    def __init__(self, generator: Matrix, rate: float) -> None:
        self._longest, self._delay = _FIRST_JUMPS / rate, 0
        self._cost = _SECONDS + _SECONDS_OF_AN_ENTRY * generator.nnz
        self._solver = functools.lru_cache(maxsize=1)(functools.partial(_resolvent, generator))

    def advance(self, law: np.ndarray, left: float, seconds: float) -> tuple[np.ndarray, float, int]:
        """The law after about so much work, the time that is then left, and the steps taken."""
        taken = 0
        while (step := min(self._longest, left)) and seconds > self._cost * (1 + math.log2(left / step)):
            self._cost = max(self._cost, _SECONDS_OF_A_FLOP * self._solver(step).work)
            if (seconds := seconds - self._cost) < 0:
                break
            if (later := _step(self._solver(step), law, _WAITS / step)) is None:
                self._longest, self._delay = step / 2, _STEPS_AFTER_FAILURE
                continue
            law, left, taken, self._delay = later, left - step, taken + 1, self._delay - 1
            if self._delay <= 0:
                self._longest = max(self._longest, 2 * step)
        return law, left, taken


def _resolvent(generator: Matrix, step: float) -> Reduction:
    return Reduction(generator, np.full(generator.shape[0], _WAITS / step))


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
                # The last result and this one differ in both approximations.
                later, rough = (
                    length * _exponential(small[:k, :k], pieces)[:, 0].real @ basis[:k]
                    for pieces in (2 * _PIECES, _PIECES)
                )
                change = np.abs(later - (rough if is_complete else before)).sum()
            if change < ERROR and abs(later.sum() - law.sum()) < ERROR:
                return np.maximum(later, 0)
            if is_complete:
                break
            before = rough
        basis[k] = vector / rest
    return None


def _exponential(resolvent: np.ndarray, pieces: int) -> np.ndarray:
    """``exp(_WAITS (1 - 1/resolvent))``, as a power of an L-stable Padé fraction.

    A stiff resolvent is singular to rounding, so each factor is written in it and not in its inverse.
    """
    tops, bottoms = ((1 - x) * resolvent + x * np.eye(len(resolvent)) for x in _pade_factors() / pieces)
    return np.linalg.matrix_power(functools.reduce(np.matmul, np.linalg.solve(bottoms, tops)), pieces)


@functools.cache
def _pade_factors() -> np.ndarray:
    """The length of a step over each zero, one of which is infinite, and over each pole."""
    top, bottom = (
        np.roots([sign**k * math.comb(n, k) / math.perm(2 * _DEGREE - 1, k) for k in range(_DEGREE + 1)])
        for n, sign in ((_DEGREE - 1, 1), (_DEGREE, -1))
    )
    return _WAITS * np.array([top, bottom])[:, :, None, None]
