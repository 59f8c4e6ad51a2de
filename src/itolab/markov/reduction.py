"""Balance equations of any size: eliminate what can be, without subtraction, and solve the rest by iteration.

Nested dissection serves chains shaped like lines, surfaces and small solids. A tree has no narrow cut at any depth,
so it first loses sets of states that are not neighbours, by two sparse products a round.
"""

from typing import Any, NamedTuple

import numpy as np

from itolab.markov.matrices import Matrix, dense, is_sparse, scaled_rows, with_diagonal

_SMALL = 150
_LEAST_RATE = 1e-100  # a state that is left more slowly is kept, so that nothing overflows


class _Round(NamedTuple):
    gone: np.ndarray
    into: Matrix
    onward: Matrix
    leaving: np.ndarray


class Reduction:
    """An `Elimination` for dense or sparse rates. After a solve, ``error`` estimates its relative error."""

    def __init__(self, rates: Matrix, exits: np.ndarray | None = None) -> None:
        self._rounds: list[_Round] = []
        self._unit = float(max(rates.max(), 0 if exits is None else exits.max())) or 1.0
        self._core: Any = self._factored(rates, exits)

    def _factored(self, rates: Matrix, exits: np.ndarray | None) -> Any:
        from itolab.markov.elimination import dense_elimination

        if not is_sparse(rates) or rates.shape[0] <= _SMALL:
            return dense_elimination(dense(rates), exits, self._unit)
        from itolab.markov.multifrontal import sparse_elimination

        rates, exits = with_diagonal(rates, 0.0) / self._unit, None if exits is None else exits / self._unit
        size, is_bushy = rates.shape[0], _is_bushy(rates)
        if is_bushy or (core := sparse_elimination(rates, exits)) is None:
            rates, rest = self._reduce(rates, np.zeros(size) if exits is None else exits)
            is_hopeful = is_bushy or rates.shape[0] < size / 2
            core = sparse_elimination(rates, None if exits is None else rest) if is_hopeful else None
        if core is None:
            from itolab.markov.iteration import Iteration

            return Iteration(rates, rest)
        return core

    @property
    def work(self) -> float:
        """The flops of the elimination; infinite if it was given up."""
        return float(self._core.work)

    @property
    def error(self) -> float:
        return float(self._core.error)

    @property
    def method(self) -> str:
        return str(self._core.method)

    def _reduce(self, rates: Matrix, exits: np.ndarray) -> tuple[Matrix, np.ndarray]:
        generator, budget = np.random.default_rng(0), 1.5 * rates.nnz + 10**6
        while rates.shape[0] > _SMALL:
            leaving = rates.sum(axis=1) + exits
            gone, fill = _cheap_and_apart(rates, leaving > _LEAST_RATE, generator)
            if gone.mean() < 0.05 or rates.nnz + fill > budget:
                break
            kept = rates[~gone]
            into, onward = kept[:, gone], scaled_rows(rates[gone][:, ~gone], 1 / leaving[gone])
            self._rounds.append(_Round(gone, into, onward, leaving[gone]))
            rates = with_diagonal(kept[:, ~gone] + into @ onward, 0.0)
            exits = exits[~gone] + into @ (exits[gone] / leaving[gone])
        return rates, exits

    def solve(self, right: np.ndarray) -> np.ndarray:
        """``right`` has a row for each state, and one column or several."""
        x, parts = right.reshape(len(right), -1) / self._unit, []
        for gone, into, _, leaving in self._rounds:
            parts.append(x[gone] / leaving[:, None])
            x = x[~gone] + into @ parts[-1]
        x = self._core.solve(x)
        for gone, _, onward, _ in reversed(self._rounds):
            x = _joined(gone, parts.pop() + onward @ x, x)
        return x.reshape(right.shape)

    def occupation(self, start: np.ndarray) -> np.ndarray:
        """The transposed solve, if its `work` is finite."""
        x, parts = start / self._unit, []
        for gone, _, onward, _ in self._rounds:
            parts.append(x[gone])
            x = x[~gone] + parts[-1] @ onward
        x = self._core.occupation(x)
        for gone, into, _, leaving in reversed(self._rounds):
            x = _joined(gone, (parts.pop() + x @ into) / leaving, x)
        return x

    def stationary(self) -> np.ndarray:
        law = self._core.stationary()
        for gone, into, _, leaving in reversed(self._rounds):
            law = _joined(gone, law @ into / leaving, law)
            law /= law.sum()
        return law


def _is_bushy(rates: Matrix) -> bool:
    """Whether many states are the tips of branches."""
    ways = np.maximum(np.diff(rates.indptr), np.bincount(rates.indices, minlength=rates.shape[0]))
    return bool((ways <= 1).mean() > 0.2)


def _joined(mask: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    whole = np.empty((len(mask), *inside.shape[1:]))
    whole[mask], whole[~mask] = inside, outside
    return whole


def _cheap_and_apart(
    rates: Matrix, allowed: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, int]:
    """States that cost less than each of their neighbours, and at most how many entries they would add."""
    out, count = np.diff(rates.indptr).astype(np.int64), rates.shape[0]
    into = np.bincount(rates.indices, minlength=count)
    fill = out * into - out - into
    cost = np.where(allowed, fill + generator.random(count), np.inf)
    rows, columns = np.repeat(np.arange(count), out), rates.indices
    chosen = allowed & (fill <= 2 * np.median(fill) + 4)
    chosen[np.where(cost[rows] > cost[columns], rows, columns)] = False
    return chosen, int(fill[chosen].sum())
