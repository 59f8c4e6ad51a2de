"""The factors of a matrix of rates, front by front, and the balance equations that they solve."""

from typing import Any

import numpy as np

from itolab.engine.staged import across, downwards, maximum, minimum, rounds, routine, scratch, summed, when
from itolab.markov.dissection import COUNT, SIZE, START
from itolab.markov.fronts import TINY, eliminate_all, width_for

PIVOTS, LOWER, STRIDE, UPPER = range(4, 8)
"""More of a front's row: where its pivots are, the columns of the states that it eliminates, how far apart the
rows of those lie, and where the rest of those states' rows are."""

_LARGEST_WEIGHT = 1e10


def too_rare(what: str) -> ValueError:
    return ValueError(
        f"parts of the chain exchange mass at rates below 1e-270, so floating point cannot {what}; "
        "study each part on its own"
    )


class Elimination:
    """Factors ``diag(rates.sum(1) + exits) - rates``, ignoring the diagonal of ``rates``, which are at most 1."""

    error = 0.0
    method = "GTH elimination"

    def __init__(
        self,
        fronts: np.ndarray,
        members: np.ndarray,
        pivots: np.ndarray,
        lower: np.ndarray,
        upper: np.ndarray,
    ) -> None:
        self._factors, self._upper = (fronts, members, pivots, lower), upper
        self._largest = int(fronts[:, SIZE].max())
        self.work = float(fronts[:, COUNT] @ fronts[:, SIZE] ** 2.0)  # roughly, in flops

    def solve(self, right: np.ndarray) -> np.ndarray:
        """The expected total of each column of ``right`` per unit of time before the exit, from each state."""
        x = np.array(right.T, dtype=float, order="C")
        for column in x:
            _solve(*self._factors, self._upper, column, self._largest)
        return x.T

    def occupation(self, start: np.ndarray) -> np.ndarray:
        """The expected time in each state before the exit, for this mass at the start."""
        x = np.array(start, dtype=float)
        _spread(*self._factors, self._upper, x, self._largest)
        _weigh(*self._factors, x, self._largest, -np.inf, np.inf)
        return x

    def stationary(self) -> np.ndarray:
        """The law that balances rates with no exits, among states that all communicate."""
        fronts, members, pivots, _ = self._factors
        # Nothing leaves the last state. If an earlier one is the trap, all that follow weigh nothing beside it.
        trap, *others = np.flatnonzero(pivots <= TINY)
        front = fronts[np.searchsorted(fronts[:, PIVOTS], trap, side="right") - 1]

        def weighed(least_flow: float) -> np.ndarray:
            law = np.zeros(len(pivots))
            law[members[front[START] + trap - front[PIVOTS]]] = TINY
            _weigh(*self._factors, law, self._largest, least_flow, _LARGEST_WEIGHT)
            return law / law.sum()

        law = weighed(0.0)
        # Beyond a valley in which flows underflow, there may be a peak of any height.
        if others or (law.min() < 1e-200 and np.abs(weighed(TINY) - law).sum() > 1e-12):
            raise too_rare("weigh one against another")
        return law


def dense_elimination(rates: np.ndarray, exits: np.ndarray | None, unit: float) -> Elimination:
    size, width = len(rates), width_for(len(rates))
    table, pivots = np.empty((size, width)), np.empty(size)
    np.multiply(rates, 1 / unit, out=table[:, :size])
    table[:, size:] = 0
    if exits is not None:
        table[:, size] = exits / unit
    eliminate_all(table, pivots)
    fronts = np.array([[0, size, size, 0, 0, 0, width, 0]])
    return Elimination(fronts, np.arange(size), pivots, table.reshape(-1), pivots[:0])


@routine
def _weigh(
    fronts: Any, members: Any, pivots: Any, lower: Any, law: Any, largest: Any, least_flow: Any, heaviest: Any
) -> None:
    """From the last state to the first, each weighs its inflow over its pivot. All shrink if one grows too heavy."""
    own = scratch(largest)
    for number in rounds(fronts.shape[0]):
        start, count, size, place, first, stride = (
            fronts[number, k] for k in (START, COUNT, SIZE, PIVOTS, LOWER, STRIDE)
        )
        for i in rounds(size):
            own[i] = law[members[start + i]]
        for i in downwards(0, size):
            with when(i < count):
                own[i] = weight = maximum(own[i], least_flow) / pivots[place + i]
                with when(weight > heaviest):
                    for weights, length in (own, size), (law, law.shape[0]):
                        for j in across(length):
                            weights[j] = weights[j] * (1 / weight)
            weight, row = own[i], first + i * stride
            for j in across(minimum(i, count)):
                own[j] = own[j] + weight * lower[row + j]
        for i in rounds(count):
            law[members[start + i]] = own[i]


@routine
def _spread(fronts: Any, members: Any, _: Any, lower: Any, upper: Any, mass: Any, largest: Any) -> None:
    """From the first state to the last, each passes its mass on."""
    own = scratch(largest)
    for number in downwards(0, fronts.shape[0]):
        start, count, size, first, stride, later = (
            fronts[number, k] for k in (START, COUNT, SIZE, LOWER, STRIDE, UPPER)
        )
        for i in rounds(size):
            own[i] = mass[members[start + i]]
        for i in rounds(count):
            weight, rest = own[i], size - count
            for factor, row, begin, length in (
                (lower, first + i * stride + i + 1, i + 1, count - i - 1),
                (upper, later + i * rest, count, rest),
            ):
                for j in across(length):
                    own[begin + j] = own[begin + j] + weight * factor[row + j]
        for i in rounds(size):
            mass[members[start + i]] = own[i]


@routine
def _solve(fronts: Any, members: Any, pivots: Any, lower: Any, upper: Any, x: Any, largest: Any) -> None:
    own = scratch(largest)

    def product(factor: Any, row: Any, first: Any, stop: Any) -> Any:
        return summed(stop - first, lambda j: factor[row + first + j] * own[first + j])

    for is_forward in True, False:
        for number in (downwards if is_forward else rounds)(0, fronts.shape[0]):
            start, count, size, place, first, stride, later = (
                fronts[number, k] for k in (START, COUNT, SIZE, PIVOTS, LOWER, STRIDE, UPPER)
            )
            for i in rounds(size):
                own[i] = x[members[start + i]]
            if is_forward:
                for i in rounds(size):
                    own[i] = own[i] + product(lower, first + i * stride, 0, minimum(i, count))
                    with when(i < count):
                        own[i] = own[i] / pivots[place + i]
            else:
                for i in downwards(0, count):
                    beyond = product(upper, later + i * (size - count) - count, count, size)
                    own[i] = own[i] + beyond + product(lower, first + i * stride, i + 1, count)
            for i in rounds(size):
                x[members[start + i]] = own[i]
