"""Markov chains on finitely many states, in discrete and in continuous time."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from itolab.core.checks import positive_number
from itolab.core.process import Process
from itolab.core.summary import Summarised, counted
from itolab.markov import classes, equilibrium, evolution, spectrum
from itolab.markov.matrices import (
    Matrix,
    checked_generator,
    checked_transitions,
    is_sparse,
    read_square,
    row_sums,
    scaled_rows,
    with_diagonal,
)
from itolab.markov.states import States

if TYPE_CHECKING:
    from itolab.markov.embedding import Embedding

_PRINTED = 8


class FiniteChain(Process, Summarised):
    """What `MarkovChain` and `CTMC` share. Models are immutable.

    Attributes
    ----------
    states : the labels, in the order of the rows.
    correction : the largest amount by which a row's sum was off, and was mended; 0 if none was.
    """

    is_discrete: ClassVar[bool]
    matrix: Matrix
    space: States
    correction: float
    name: str | None
    x0: Any

    def __init__(self, matrix: Any, states: Any, name: str | None, x0: Any) -> None:
        given, space = read_square(matrix, states, "P" if self.is_discrete else "Q")
        checked, correction = (checked_transitions if self.is_discrete else checked_generator)(given, space)
        (checked.data if is_sparse(checked) else checked).flags.writeable = False
        if x0 is not None:
            space.start(x0)
        vars(self).update(matrix=checked, space=space, correction=correction, name=name, x0=x0)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """From a table in a text file, with or without labels along its top and its side."""
        from itolab.io.matrices import read_matrix

        return cls(*read_matrix(path), name=os.path.basename(path), x0=None)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a chain cannot be changed; make a new one from a copy of its matrix")

    @property
    def states(self) -> np.ndarray:
        return self.space.labels

    @property
    def labels(self) -> np.ndarray | None:
        """The ``states=`` that give another chain the same states."""
        return None if self.space.are_positions else self.states

    def transition_matrix(self, t: float = 1) -> Matrix:
        """The probabilities of each state (column) after ``t`` steps or units of time from each (row)."""
        return evolution.transition_matrix(self, t)

    @cached_property
    def partition(self) -> tuple[np.ndarray, np.ndarray]:
        """The number of each state's class, and which classes are closed."""
        return classes.communicating(self.matrix)

    def communicating_classes(self) -> list[list[Any]]:
        """The groups of states that all lead to one another."""
        member, is_closed = self.partition
        return classes.members(member, np.ones_like(is_closed), self.states)

    def recurrent_classes(self) -> list[list[Any]]:
        """The communicating classes that are never left."""
        return classes.members(*self.partition, self.states)

    def transient_states(self) -> list[Any]:
        member, is_closed = self.partition
        return list(self.states[~is_closed[member]].tolist())

    def absorbing_states(self) -> list[Any]:
        return list(self.states[self.leaving == 0].tolist())

    def is_irreducible(self) -> bool:
        return len(self.partition[1]) == 1

    @cached_property
    def leaving(self) -> np.ndarray:
        """The rate, or the probability, of leaving each state."""
        return row_sums(with_diagonal(self.matrix, 0.0))

    @cached_property
    def balance(self) -> equilibrium.Balance:
        return equilibrium.balance(self)

    def is_reversible(self) -> bool:
        """Whether, once stationary, each move is as frequent as its opposite."""
        return equilibrium.is_reversible(self)

    def eigenvalues(self, count: int | None = None) -> np.ndarray:
        """The matrix's eigenvalues, slowest mode first: all, or the first ``count``."""
        return spectrum.eigenvalues(self, count)

    def spectral_gap(self) -> float:
        """``1 - |λ₂|`` for a chain and ``-Re λ₂`` for a CTMC; 0 if the start is never forgotten."""
        return spectrum.spectral_gap(self)

    def relaxation_time(self) -> float:
        """The inverse of the spectral gap."""
        return 1 / gap if (gap := self.spectral_gap()) else np.inf

    def mixing_time(self, distance: float = 0.25, *, x0: Any = None) -> float:
        """When the law from the worst start, or from ``x0``, is this near stationary in total variation."""
        return spectrum.mixing_time(self, distance, x0)

    def autocorrelation(self, lags: ArrayLike, f: Any = None) -> Any:
        """The stationary correlation of ``f(X)`` with itself at these lags.

        ``f`` is a function of the label, a dict by label or an array; by default the label itself.
        """
        return spectrum.autocorrelation(self, lags, f)

    def plot(self, kind: str | None = None, *, ax: Any = None) -> Any:
        """Draw the ``"graph"`` of states, the default for up to 12, or the ``"matrix"`` as a heat map."""
        from itolab.plot.chains import plot_chain

        return plot_chain(self, kind, ax=ax)

    def describe(self) -> str:
        what = "Markov chain" if self.is_discrete else "continuous-time Markov chain"
        lines = [f"{self.name or what} on {counted(len(self.space), 'state')}: {self.space}"]
        if self.correction:
            lines.append(f"rows corrected for rounding by up to {self.correction:.2g}")
        return "\n".join(lines)

    def _headline(self) -> str:
        return self.name or counted(len(self.space), "state")

    def _facts(self) -> dict[str, list[str]]:
        facts = {"states": [str(self.space)]}
        if len(self.space) <= _PRINTED:
            rows = self.matrix.toarray() if is_sparse(self.matrix) else self.matrix
            cells = [[f"{x:.4g}" for x in row] for row in rows]
            width = max(len(cell) for row in cells for cell in row)
            facts["P" if self.is_discrete else "Q"] = [
                "  ".join(c.rjust(width) for c in row) for row in cells
            ]
        if self.correction:
            facts["correction"] = [f"rows missed their sum by up to {self.correction:.2g}, and were mended"]
        return facts


class MarkovChain(FiniteChain):
    """A chain in discrete time.

    Parameters
    ----------
    P : the probability of a step from each state (row) to each (column), as an array, a SciPy sparse
        matrix or a DataFrame. Rows that miss 1 by no more than printing explains are rescaled.
    states : a label for each row; by default a DataFrame's, or 0, 1, 2 and so on.
    name : what results call the model.
    x0 : the start to use when a verb is given none.

    >>> import itolab as il
    >>> weather = il.MarkovChain([[0.9, 0.1], [0.5, 0.5]], states=["dry", "wet"])
    >>> round(il.stationary(weather)["wet"], 4), round(weather.spectral_gap(), 4)
    (0.1667, 0.6)
    """

    kind, is_discrete = "chain", True

    def __init__(self, P: Any, states: Any = None, *, name: str | None = None, x0: Any = None) -> None:
        super().__init__(P, states, name, x0)

    @property
    def P(self) -> Matrix:
        return self.matrix

    def period(self, state: Any = None) -> int:
        """The period of a state, or the least common multiple of those of the recurrent classes."""
        member, is_closed = self.partition
        if state is not None:
            is_closed = np.arange(len(is_closed)) == member[self.space.position(state, "state")]
        return classes.period_of(self.matrix, member, is_closed)


class CTMC(FiniteChain):
    """A chain in continuous time.

    Parameters
    ----------
    Q : the rate of a jump from each state (row) to each other (column); the diagonal makes each row sum
        to 0. The other arguments are those of `MarkovChain`.

    Attributes
    ----------
    embedding : how well it reproduces the matrix that `from_transition_matrix` was given.
    truncation : for a reversed network, about how much stationary mass lies beyond its states.

    >>> import itolab as il
    >>> machine = il.CTMC([[-1, 1], [4, -4]], states=["up", "down"])
    >>> round(il.density(machine, 0.2, x0="up")["down"], 6)
    0.126424
    """

    kind, is_discrete = "ctmc", False
    embedding: Embedding | None = None
    truncation: float = 0.0

    def __init__(self, Q: Any, states: Any = None, *, name: str | None = None, x0: Any = None) -> None:
        super().__init__(Q, states, name, x0)

    @classmethod
    def from_transition_matrix(
        cls, P: Any, dt: float = 1.0, *, states: Any = None, method: str = "nearest"
    ) -> CTMC:
        """The CTMC that moves by ``P``, a matrix or a `MarkovChain`, in time ``dt``.

        If there is none, ``method`` picks a stand-in, and ``.embedding.distance`` says how near it is:
        the ``"nearest"``, the logarithm with negative rates moved to the ``"diagonal"`` or spread by
        size (``"weighted"``), or the ``"one-jump"`` formula of Jarrow, Lando and Turnbull.
        """
        from itolab.markov.embedding import embed

        chain = (
            P
            if isinstance(P, MarkovChain) and states is None
            else MarkovChain(getattr(P, "matrix", P), states)
        )
        generator, embedding = embed(chain.matrix, method)
        result = CTMC(generator / positive_number(dt, "dt"), chain.labels)
        vars(result).update(embedding=embedding, correction=chain.correction)
        return result

    @property
    def Q(self) -> Matrix:
        return self.matrix

    def jump_chain(self) -> MarkovChain:
        """The chain of the states visited, in which an absorbing state steps to itself."""
        is_stuck = self.leaving == 0
        moves = scaled_rows(self.matrix, 1 / np.where(is_stuck, 1, self.leaving))
        return MarkovChain(with_diagonal(moves, is_stuck.astype(float)), self.labels, x0=self.x0)

    def snapshot_chain(self, dt: float = 1.0) -> MarkovChain:
        """The chain of the states seen every ``dt``."""
        return MarkovChain(self.transition_matrix(positive_number(dt, "dt")), self.labels, x0=self.x0)

    def _facts(self) -> dict[str, list[str]]:
        cut = f"a stationary mass of up to about {self.truncation:.1g} is left out" if self.truncation else ""
        return super()._facts() | {"embedding": [str(self.embedding or "")], "truncation": [cut]}


def read_chain(path: str) -> FiniteChain:
    """A CTMC if the file's matrix has a negative diagonal entry, and otherwise a chain in discrete time."""
    from itolab.io.matrices import read_matrix

    matrix, states = read_matrix(path)
    return (CTMC if matrix.diagonal().min() < 0 else MarkovChain)(matrix, states, name=os.path.basename(path))


def chain_like(model: FiniteChain, matrix: Matrix, states: Any, name: str | None) -> FiniteChain:
    return (MarkovChain if model.is_discrete else CTMC)(matrix, states, name=name)
