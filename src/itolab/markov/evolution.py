"""Laws through time: powers of a transition matrix, and uniformisation of a generator."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from itolab.core.checks import check_memory, real_array, real_number
from itolab.markov import krylov
from itolab.markov.laws import DiscreteLaw
from itolab.markov.matrices import Matrix, is_sparse, with_diagonal
from itolab.markov.powers import after_poisson_steps, after_steps, square

if TYPE_CHECKING:
    from itolab.markov.chains import FiniteChain

# Seconds, roughly: for one call into NumPy, for an entry of a product with a vector, and for a flop in BLAS.
_CALL, _ENTRY, _FLOP = 5e-6, 1e-9, 2e-11
_PATIENCE = 1.0  # before long steps are tried, whose error is absolute
_MOST_DENSE = 6000
_TAIL = 1e-30


def checked_durations(t: Any, name: str, *, whole: bool, start: float = 0.0) -> np.ndarray:
    """How long after the start each time is."""
    times = real_array(t, name)
    if times.ndim > 1:
        raise ValueError(f"{name} must be a number or a list of numbers, got shape {times.shape}")
    if times.min() < start:
        raise ValueError(f"{name} must not be before {start:g}, got {times.min():g}")
    if whole and ((times - start) % 1).any():
        raise ValueError(
            f"{name} counts a chain's steps, so it must be whole, got {times.flat[((times - start) % 1).argmax()]:g}; "
            "for the times between, see il.CTMC.from_transition_matrix"
        )
    return times - start


class Flow:
    """Carries laws (row vectors) forwards in time, by the cheapest method for each stretch.

    If it ``keeps_tails``, tiny probabilities have their digits wherever a dense matrix could give them.
    """

    def __init__(self, matrix: Matrix, is_discrete: bool, *, keeps_tails: bool = False) -> None:
        self.is_discrete, self.size = is_discrete, matrix.shape[0]
        self.method, self.error = "matrix powers" if is_discrete else "uniformisation", 0.0
        self.rate, self._matrix, self._moves = 1.0, matrix, matrix
        if not is_discrete:
            self.rate = float(-matrix.diagonal().min()) or 1.0
            self._moves = with_diagonal(matrix / self.rate, 1 + matrix.diagonal() / self.rate)
        self._pull = self._moves.T.tocsr() if is_sparse(matrix) else self._moves.T
        self._has_long_steps = is_sparse(matrix) and not (
            is_discrete or (keeps_tails and self.size <= _MOST_DENSE)
        )
        self.long_steps: krylov.LongSteps | None = None
        self._last: tuple[float, np.ndarray] | None = None

    def matrix_over(self, duration: float) -> np.ndarray:
        check_memory(32.0 * self.size**2, "the transition matrix", "use il.density, which follows one start")
        if self.is_discrete:
            return after_steps(self._moves, int(duration))
        return after_poisson_steps(self._moves, self.rate * duration)

    def laws(self, start: np.ndarray, durations: np.ndarray) -> np.ndarray:
        """The law after each duration, in any order, along a first axis."""
        check_memory(8.0 * durations.size * self.size, "the laws at all those times", "ask for fewer times")
        result, law = np.empty((durations.size, self.size)), start
        for k, law in self.follow(start, durations):
            result[k] = law
        return result.reshape(*durations.shape, self.size)

    def follow(self, law: np.ndarray, durations: np.ndarray) -> Any:
        """Yield the flat position of each duration with its law, earliest first."""
        order = np.argsort(durations, axis=None)
        gaps = np.diff(durations.ravel()[order], prepend=0.0)
        repeats = len(gaps) if len(gaps) > 2 and np.ptp(gaps[1:]) <= 1e-13 * gaps[1] else 1
        for k, gap in zip(order, gaps, strict=True):
            law = self.advance(law, gap, repeats, _PATIENCE / len(gaps))
            yield k, law

    def advance(
        self, law: np.ndarray, duration: float, repeats: int = 1, patience: float = _PATIENCE
    ) -> np.ndarray:
        """``repeats`` says how often the same duration is coming, which a dense matrix would serve too."""
        if duration == 0:
            return law
        mean = self.rate * duration
        self.error += 1e-16 * (1 + math.sqrt(min(mean, 1e4)))
        if self._last is not None and abs(self._last[0] - duration) <= 1e-13 * duration:
            return law @ self._last[1]
        steps = mean if self.is_discrete else mean + 12 * math.sqrt(mean) + 20
        stepping = steps * (_CALL + _ENTRY * self._moves.size)
        squaring = (15 + math.log2(1 + mean)) * (3 * _CALL + 2 * _FLOP * self.size**3 + _ENTRY * self.size**2)
        squaring = squaring / repeats if self.size <= _MOST_DENSE else math.inf
        if self._has_long_steps and (exact := min(stepping, squaring)) > patience:
            self.long_steps = self.long_steps or krylov.LongSteps(self._matrix, self.rate)
            law, left, taken = self.long_steps.advance(law, duration, exact)
            if taken:
                self.method, self.error = "rational Krylov steps", self.error + taken * krylov.ERROR
                return self.advance(law, left, patience=math.inf)
        if squaring < stepping:
            self._last = duration, self.matrix_over(duration)
            return law @ self._last[1]
        return self._stepped(
            law, *((int(duration), np.ones(1)) if self.is_discrete else poisson_weights(mean))
        )

    def first_time(self, start: np.ndarray, is_early: Callable[[np.ndarray], bool]) -> float:
        """When a condition on the law stops holding for good, found bit by bit. ``start`` may hold many laws."""
        if not is_early(start):
            return 0
        law, after, top, elapsed = start, self._by_doubling(), 0, 0.0
        while is_early(later := after(law, top)):
            law, elapsed, top = later, elapsed + 2.0**top, top + 1
            if top > 1000:
                return math.inf
        for power in range(top - 1, -1 if self.is_discrete else -1000, -1):
            if 2.0**power < elapsed * (1e-16 if self.is_discrete else 5e-10):
                break
            if is_early(later := after(law, power)):
                law, elapsed = later, elapsed + 2.0**power
        return int(elapsed) + 1 if self.is_discrete else elapsed / self.rate

    def _by_doubling(self) -> Callable[[np.ndarray, int], np.ndarray]:
        """Advance by ``2**power`` mean waits, keeping the last few dozen squares once they pay."""
        squares: dict[int, np.ndarray] = {}
        step, squaring = _CALL + _ENTRY * self._moves.size, 3 * _CALL + 2 * _FLOP * self.size**3
        is_too_large = self.size > _MOST_DENSE or (self._has_long_steps and 100 * squaring > _PATIENCE)

        def after(law: np.ndarray, power: int) -> np.ndarray:
            if power not in squares:
                if law.ndim == 1 and (is_too_large or 2.0**power * step < 4 * squaring):
                    return self.advance(law, 2.0**power / self.rate, patience=_PATIENCE / 100)
                half = squares.get(power - 1)
                squares[power] = self.matrix_over(2.0**power / self.rate) if half is None else square(half)
                squares.pop(power - max(2, min(60, 2**27 // self.size**2)), None)
            return law @ squares[power]

        return after

    def _stepped(self, law: np.ndarray, first: int, weights: np.ndarray) -> np.ndarray:
        """The mixture of the laws after ``first`` steps and after each later one."""
        for step in range(first):
            law, before = self._pull @ law, law
            if step % 64 == 63:
                law[law < 1e-250] = 0
                if np.abs(law - before).sum() * (first + len(weights) - step) < 1e-14:
                    return law
        total = weights[0] * law
        for weight in weights[1:]:
            law = self._pull @ law
            total += weight * law
        return total


def poisson_weights(mean: float) -> tuple[int, np.ndarray]:
    """The first count that matters, and the probabilities from there on, built outwards from the mode."""
    mode, reach = int(mean), int(12 * math.sqrt(mean)) + 40
    above = np.cumprod(mean / np.arange(mode + 1, mode + reach))
    below = np.cumprod(np.arange(mode, max(mode - reach, 0), -1) / (mean or 1))
    above, below = above[above > _TAIL], below[below > _TAIL]
    weights = np.concatenate([below[::-1], [1.0], above])
    return mode - len(below), weights / weights.sum()


def transition_matrix(chain: FiniteChain, t: float) -> Matrix:
    duration = float(checked_durations(real_number(t, "t"), "t", whole=chain.is_discrete))
    if chain.is_discrete and is_sparse(chain.matrix):
        from scipy.sparse.linalg import matrix_power

        if len(chain.space) > _MOST_DENSE or duration <= 8:
            return matrix_power(chain.matrix, int(duration)).tocsr()
        return type(chain.matrix)(Flow(chain.matrix, True).matrix_over(duration))
    return Flow(chain.matrix, chain.is_discrete).matrix_over(duration)


def density_of_chain(
    chain: FiniteChain, t: Any, *, x0: Any = None, t0: float = 0.0, tol: float | None = None
) -> DiscreteLaw:
    durations = checked_durations(t, "t", whole=chain.is_discrete, start=t0)
    start, flow = (
        chain.space.starting_law(chain.x0 if x0 is None else x0),
        Flow(chain.matrix, chain.is_discrete),
    )
    p = flow.laws(start, durations)
    return DiscreteLaw(
        p=p,
        t=real_array(t, "t"),
        space=chain.space,
        model=chain.describe(),
        method=flow.method,
        error=flow.error,
    )
