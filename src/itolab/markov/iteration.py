"""Large sparse balance equations that elimination would fill in. Such chains tend to mix fast."""

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from itolab.core.errors import AccuracyWarning, warn
from itolab.markov.fronts import TINY
from itolab.markov.matrices import Matrix, scaled_rows

_WORRYING = 1e-6
_ITERATIONS = 5000


class Iteration:
    """The interface of `Elimination`, by BiCGSTAB on the chain of jumps, whose rows have one scale."""

    method, work = "BiCGSTAB", np.inf

    def __init__(self, rates: Matrix, exits: np.ndarray) -> None:
        self.error, self._leaving = 0.0, np.maximum(rates.sum(axis=1) + exits, TINY)
        self._system = sparse.eye_array(len(exits), format="csr") - scaled_rows(rates, 1 / self._leaving)

    def _report(self, error: float) -> None:
        self.error = max(self.error, error if np.isfinite(error) else 1.0)
        if self.error > _WORRYING:
            warn(
                f"{self.method} reached a relative error of about {self.error:.1g} only, because parts of "
                "this large chain barely communicate",
                AccuracyWarning,
            )

    def solve(self, right: np.ndarray) -> np.ndarray:
        return np.column_stack([self._solve_one(column / self._leaving) for column in right.T])

    def _solve_one(self, right: np.ndarray) -> np.ndarray:
        x = np.zeros(len(right))
        if not right.any():
            return x
        for _ in range(3):
            change = _iterate(self._system, right - self._system @ x, 1e-6)
            x += change
        self._report(np.abs(change).max() / np.abs(x).max())
        return np.maximum(x, 0)

    def stationary(self) -> np.ndarray:
        """Improve two far-apart guesses: where they still differ, the chain has not mixed."""
        count = len(self._leaving)
        guesses = [np.full(count, 1 / count), (np.arange(count) == count // 2).astype(float)]
        balance = self._system.T.tocsr()
        gaps: list[float] = []
        while len(gaps) < 2 or (len(gaps) < 8 and 1e-13 < gaps[-1] < gaps[-2] / 10):
            guesses = [
                _normalised(x - _iterate(balance, balance @ x, 1e-7, 1e-16 * np.linalg.norm(x)))
                for x in guesses
            ]
            laws = [_normalised(guess / self._leaving) for guess in guesses]
            gaps.append(float(np.abs(laws[0] - laws[1]).sum()))
        self._report(gaps[-1])
        return laws[0]


def _iterate(system: Matrix, right: np.ndarray, tolerance: float, floor: float = 0.0) -> np.ndarray:
    # BiCGSTAB tests for breakdown in absolute terms, and breaks down at once on a lone spike.
    size = np.linalg.norm(right)
    if size <= floor:
        return np.zeros(len(right))
    guess = np.random.default_rng(0).standard_normal(len(right)) * 1e-2 / np.sqrt(len(right))
    guess = system @ guess
    found, _ = linalg.bicgstab(
        system, right / size, guess, rtol=tolerance, atol=floor / size, maxiter=_ITERATIONS
    )
    return size * found


def _normalised(weights: np.ndarray) -> np.ndarray:
    weights = np.maximum(weights * np.sign(weights.sum()), 0)
    return weights / weights.sum()
