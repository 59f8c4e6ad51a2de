"""When, and where, a chain first enters a set of states."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from itolab.core.checks import real_array
from itolab.core.summary import Summarised, counted, model_facts
from itolab.markov import classes
from itolab.markov.chains import FiniteChain
from itolab.markov.equilibrium import ROUNDING, first_entries
from itolab.markov.evolution import Flow
from itolab.markov.matrices import Matrix, block, scaled_rows, with_diagonal
from itolab.markov.reduction import Reduction
from itolab.markov.states import States, listed

_MOST_STARTS = 2000
_RARE = 1e-9  # a probability with too few digits left after long steps
_LONG, _TOO_LONG = 1e200, 1e280  # in the shortest waits


def passage_of_chain(
    chain: FiniteChain,
    *,
    x0: Any = None,
    lower: Any = None,
    upper: Any = None,
    target: Any = None,
    tol: float | None = None,
) -> DiscretePassage:
    x0 = chain.x0 if x0 is None else x0
    start = None if x0 is None else chain.space.starting_law(x0)
    stops, is_upper = ends_of_passage(chain.space, lower, upper, target)
    if stops is None:
        member, is_closed = chain.partition
        if len(is_closed) == 1:
            raise ValueError(
                "the chain is never absorbed, so say where the passage ends: give target, lower or upper"
            )
        stops = is_closed[member]
    if not stops.any():
        raise ValueError(f"no state is among those at which the passage ends; the states are {chain.space}")
    return DiscretePassage(
        rates=with_diagonal(chain.matrix, 0.0),
        is_discrete=chain.is_discrete,
        space=chain.space,
        stops=stops,
        is_upper=is_upper,
        start=start,
        model=chain.describe(),
    )


def ends_of_passage(space: States, lower: Any, upper: Any, target: Any) -> tuple[Any, Any]:
    """Masks of the states that end the passage and of the upper ones, or None where nothing is said."""
    if target is not None:
        if lower is not None or upper is not None:
            raise ValueError("give target, or lower and upper, but not both")
        return space.subset(target, "target"), None
    if lower is None and upper is None:
        return None, None

    def side(end: Any, name: str, beyond: Any) -> np.ndarray:
        if end is None:
            return np.zeros(len(space), bool)
        is_level = isinstance(end, Real) and space.are_numbers and space.labels.ndim == 1
        return beyond(space.labels, end) if is_level else space.subset(end, name)

    below, above = side(lower, "lower", np.less_equal), side(upper, "upper", np.greater_equal)
    if (below & above).any():
        raise ValueError(
            f"lower and upper must not overlap, but both hold state {space.name((below & above).argmax())}"
        )
    return below | above, above


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DiscretePassage(Summarised):
    """The first time in a set of states; 0 for a start inside it. Each quantity is solved for when asked.

    With no ``x0``, the moments and probabilities are arrays with an entry for each starting state.

    Attributes
    ----------
    lost : the probability of leaving a network's truncated space first. Such paths count as ended.
    """

    rates: Matrix
    is_discrete: bool
    space: States
    stops: np.ndarray
    is_upper: np.ndarray | None
    start: np.ndarray | None
    model: str
    params: Mapping[str, Any] = field(default_factory=dict)
    lost: float = 0.0

    @property
    def states(self) -> np.ndarray:
        return self.space.labels

    @cached_property
    def _moves(self) -> Matrix:
        """The rates, with none out of the states that end the passage."""
        return scaled_rows(self.rates, (~self.stops).astype(float))

    def _leads_to(self, goal: np.ndarray) -> np.ndarray:
        return classes.steps_from(self.rates.T, goal, self.stops) >= 0

    @cached_property
    def _open(self) -> np.ndarray:
        """The states from which the passage is yet to end, and can."""
        return self._leads_to(self.stops) & ~self.stops

    @cached_property
    def _is_certain(self) -> np.ndarray:
        can_end = self._open | self.stops
        return can_end if can_end.all() else ~self._leads_to(~can_end)

    @cached_property
    def _solver(self) -> Reduction:
        exits = block(self.rates, self._open, ~self._open).sum(axis=1)
        return Reduction(block(self.rates, self._open, self._open), exits)

    def _total(self, flux: np.ndarray) -> np.ndarray:
        """From each state, the expected sum of a non-negative flux until the passage ends or cannot."""
        result = np.zeros(len(self.stops))
        if self._open.any():
            result[self._open] = self._solver.solve(flux[self._open])
        return result

    @cached_property
    def _durations(self) -> np.ndarray:
        return self._total(np.ones(len(self.stops)))

    @cached_property
    def _is_trapped(self) -> bool:
        """Whether the way out of some states is so unlikely that its rate may have underflowed."""
        return not self._durations.max() < _TOO_LONG / max(self.rates.max(), 1e-20)

    def _ending_in(self, goal: np.ndarray) -> np.ndarray:
        if (goal | self._open).all():
            return np.ones(len(goal))
        if not goal.any():
            return np.zeros(len(goal))
        if self._is_trapped:
            from itolab.markov.elimination import too_rare

            raise too_rare("tell where the passage ends")
        return np.minimum(self._total(self.rates @ goal.astype(float)) + goal, 1)

    def _from_start(self, values: np.ndarray) -> Any:
        return values if self.start is None else float(self.start[self.start > 0] @ values[self.start > 0])

    @cached_property
    def _means(self) -> np.ndarray:
        longest = _LONG / self.rates.max() if self._is_trapped else np.inf
        return np.where(self._is_certain & (self._durations < longest), self._durations, np.inf)

    @property
    def p_hit(self) -> Any:
        """The probability that the passage ever ends."""
        is_plain = self._is_certain.all()
        return self._from_start(
            np.where(self._is_certain, 1.0, 0 if is_plain else self._ending_in(self.stops))
        )

    @cached_property
    def committor(self) -> np.ndarray:
        """From each state, the probability of entering ``upper`` before ``lower``."""
        return self._ending_in(self._upper)

    @property
    def _upper(self) -> np.ndarray:
        if self.is_upper is None:
            raise ValueError("no state is upper or lower: give lower= and upper=, or read .absorption")
        return self.is_upper

    @property
    def p_upper(self) -> Any:
        return self._from_start(self.committor)

    @property
    def p_lower(self) -> Any:
        return self._from_start(self._ending_in(self.stops & ~self._upper))

    @cached_property
    def absorption(self) -> dict[Any, Any]:
        """The probability that the passage ends in each state in which it can."""
        if self.start is None:
            ends = np.flatnonzero(self.stops)
            shares: Any = [self._ending_in(np.arange(len(self.stops)) == end) for end in ends]
        else:
            entries = first_entries(self.rates, self.start, ~self._open) * self.stops
            ends = np.flatnonzero(entries)
            shares = entries[ends].tolist()
        labels = [tuple(x) if isinstance(x, list) else x for x in self.states[ends].tolist()]
        return dict(zip(labels, shares, strict=True))

    def mean(self) -> Any:
        """Infinite if the passage may never end."""
        return self._from_start(self._means)

    def var(self) -> Any:
        means = np.where(self._is_certain, self._means, 0)
        with np.errstate(over="ignore", invalid="ignore"):
            squares = self._total(np.maximum(2 * means - self.is_discrete, 0))
            second = self._from_start(np.where(self._is_certain, squares, np.inf))
            spread = np.where(np.isfinite(second), np.maximum(second - np.square(self.mean()), 0), np.inf)
        return spread if spread.ndim else float(spread)

    def std(self) -> Any:
        return self.var() ** 0.5

    @property
    def error(self) -> float:
        """An estimate of the relative error of what has been solved for, and the mass that was lost."""
        return max(self._solver.error if "_solver" in vars(self) else 0.0, ROUNDING) + self.lost

    def _flow(self, keeps_tails: bool = False) -> Flow:
        """Of the chain that stops where the passage ends."""
        leaving = self._moves.sum(axis=1)
        staying = np.maximum(1 - leaving, 0) if self.is_discrete else -leaving
        return Flow(with_diagonal(self._moves, staying), self.is_discrete, keeps_tails=keeps_tails)

    def _times(self, t: ArrayLike) -> np.ndarray:
        """With a last axis for the starts, if there is no one start."""
        times = real_array(t, "t", allow_infinite=True)
        return times[..., None] if self.start is None else times

    def _watch(self, t: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The mean of a function of the stopped chain's state at each of `_times`; 0 before the start."""
        flow, wanted = self._flow(), (t >= 0) & (t < math.inf)
        if self.start is None:
            if len(weights) > _MOST_STARTS:
                raise ValueError(
                    f"{len(weights):,} starts are too many to follow; give il.first_passage an x0"
                )
            table = np.zeros((t.size, len(weights)))
            for k in np.flatnonzero(wanted):
                table[k] = flow.matrix_over(t.flat[k]) @ weights
            return table.reshape(*t.shape[:-1], -1)
        result, found = np.zeros(t.shape), np.zeros(wanted.sum())
        for k, law in flow.follow(self.start, t[wanted]):
            found[k] = law @ weights
        if flow.long_steps and len(rare := np.flatnonzero(found < _RARE * weights.max())):
            for k, law in self._flow(keeps_tails=True).follow(self.start, t[wanted][rare]):
                found[rare[k]] = law @ weights
        result[wanted] = found
        return result

    def cdf(self, t: ArrayLike) -> Any:
        """With no ``x0``, a last axis runs over the starts."""
        times = self._times(t)
        ended = np.minimum(self._watch(np.floor(times) if self.is_discrete else times, self.stops * 1.0), 1)
        return np.where(times == math.inf, self.p_hit, ended)[()] if times.max() == math.inf else ended[()]

    def pdf(self, t: ArrayLike) -> Any:
        """The density of the time; for a chain in discrete time, the probability of that many steps."""
        times, flux = self._times(t), self._moves @ (self.stops * 1.0)
        if not self.is_discrete:
            return self._watch(times, flux)[()]
        entering = self._watch(np.floor(times) - 1, flux) * (times == np.floor(times))
        return np.where(times == 0, self._from_start(self.stops * 1.0), entering)[()]

    pmf = pdf

    def quantile(self, q: ArrayLike) -> Any:
        """The first time at which `cdf` reaches ``q``."""
        levels, start = real_array(q, "q"), self.start
        if levels.min() < 0 or levels.max() > 1:
            raise ValueError(f"q must lie between 0 and 1, got {q!r}")
        if start is None:
            raise ValueError(
                "a quantile of the passage time depends on the start; give il.first_passage an x0"
            )
        ended, running = self.stops * 1.0, self._open * 1.0

        flows = {keeps_tails: self._flow(keeps_tails) for keeps_tails in (False, True)}

        def first(level: float) -> float:
            flow = flows[min(level, abs(self.p_hit - level)) < _RARE]
            if level < self.p_hit or start @ ended >= level:
                return float(flow.first_time(start, lambda law: law @ ended < level))
            # All the mass arrives in a finite time only if it can never come back to a state.
            member = classes.communicating(self._moves)[0]
            is_looping = (np.bincount(member)[member] > 1) | (self._moves.sum(axis=1) < 1 - 1e-14)
            is_reached = classes.steps_from(self._moves, start > 0) >= 0
            if level > self.p_hit or not self.is_discrete or (is_looping & is_reached & self._open).any():
                return math.inf
            return float(flow.first_time(start, lambda law: law @ running > 0))

        found = np.reshape([first(level) for level in levels.flat], levels.shape)
        return found if found.ndim else float(found)

    def plot(self, *, ax: Any = None) -> Any:
        """Draw the law of the time, or with no ``x0`` its mean from each state. Return the Axes."""
        from itolab.plot.discrete_laws import plot_passage

        return plot_passage(self, ax=ax)

    def _headline(self) -> str:
        return f"into {counted(int(self.stops.sum()), 'state')}: {listed(self.states[self.stops])}"

    def _facts(self) -> dict[str, list[str]]:
        def shown(value: Any) -> str:
            return listed(np.array([f"{x:.7g}" for x in np.ravel(value)[:9]])[:8]) + ", ..." * (
                np.size(value) > 8
            )

        facts = model_facts(self.model, self.params) | {
            "mean": [shown(self.mean())],
            "sd": [shown(self.std())],
        }
        if not self._is_certain.all():
            facts["p_hit"] = [shown(self.p_hit)]
        if self.is_upper is not None:
            facts["p_upper"] = [shown(self.p_upper)]
        return facts | {"error": [f"about {self.error:.2g}, relative"]}
