"""Fitting chains: reading sequences of labels, and what the discrete and the continuous likelihoods share.

A move is free if the given chain has it, and impossible if not. Its parameter is named ``"from->to"``.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from itolab.core.checks import real_number
from itolab.core.loglik import LogLikelihood
from itolab.inference.likelihood import Likelihood, Study
from itolab.inference.sample import Sample, is_missing, read_sample
from itolab.inference.times import Calendar, are_dates
from itolab.inference.unknowns import Unknowns, held
from itolab.markov.chains import FiniteChain, chain_like
from itolab.markov.evolution import density_of_chain
from itolab.markov.matrices import is_sparse
from itolab.markov.paths import JumpPaths
from itolab.markov.simulation import simulate_chain
from itolab.random.seeds import derive_key
from itolab.sde.parameters import Range

if TYPE_CHECKING:
    from itolab.inference.result import Fit

_MOST_STATES = 1000


def _distinct(values: Any) -> tuple[list[Any], np.ndarray]:
    """The labels that occur, and which each value is."""
    array = np.asarray(values) if hasattr(values, "__array__") else np.fromiter(values, object)
    if array.dtype.kind in "iu" and array.size and 0 <= array.min() <= array.max() < 10**6:
        present = np.bincount(array.ravel()) > 0
        return np.flatnonzero(present).tolist(), array if present.all() else (np.cumsum(present) - 1)[array]
    if array.dtype.kind != "O":
        labels, which = np.unique(array, return_inverse=True)
        return labels.tolist(), which
    numbers: dict[Any, int] = {}
    which = np.array([numbers.setdefault(label, len(numbers)) for label in array.ravel().tolist()], np.int64)
    return list(numbers), which.reshape(array.shape)


def _sequences(x: Any) -> list[Any]:
    if isinstance(x, Mapping):
        return list(x.values())
    if isinstance(x, str):
        return [list(x)]
    is_nested = (
        isinstance(x, list | tuple)
        and len(x) > 0
        and hasattr(x[0], "__len__")
        and not isinstance(x[0], str | tuple)
    )
    return list(x) if is_nested else [x]


def unrestricted(kind: Any, x: Any) -> FiniteChain:
    """The chain with every move among the labels in the data."""
    if isinstance(x, JumpPaths) and x.space is not None:
        labels = x.space.labels.tolist()
    else:
        found = dict.fromkeys(
            label for part in _sequences(x) for label in _distinct(part)[0] if not is_missing(label)
        )
        labels = [int(label) if isinstance(label, float) and label.is_integer() else label for label in found]
        labels.sort(key=None if len({isinstance(label, str) for label in labels}) == 1 else str)
        count = sum(map(np.size, _sequences(x)))
        if len(labels) > max(20, count / 4) and all(isinstance(label, int | float) for label in labels):
            raise ValueError(
                f"the data have {len(labels):,} different values among {count:,}, too many to be states; "
                "group them into classes, or fit an SDE"
            )
    if not 2 <= len(labels) <= _MOST_STATES:
        fault = "are constant" if len(labels) < 2 else f"have {len(labels):,} different values"
        raise ValueError(f"the data {fault}, but a chain is fitted on 2 to {_MOST_STATES:,} states")
    ones = np.ones((len(labels), len(labels)))
    return kind(
        ones / len(ones) if kind.is_discrete else ones - len(ones) * np.eye(len(ones)),
        labels,
        name=UNRESTRICTED,
    )


UNRESTRICTED = "any moves"


def dense(chain: FiniteChain) -> np.ndarray:
    if len(chain.space) > _MOST_STATES:
        raise ValueError(
            f"a likelihood takes chains of up to {_MOST_STATES:,} states, and this has {len(chain.space):,}"
        )
    return np.array(chain.matrix.toarray() if is_sparse(chain.matrix) else chain.matrix)


def _in_steps(sample: Sample) -> Sample:
    """With the shortest interval as one step, so that a row that is absent stays a gap. Months count as equal."""
    steps = sample.steps
    lags = steps.h / steps.h[steps.h < 1.15 * steps.h.min()].mean()
    if (is_odd := np.abs(lags - np.rint(lags)) > 0.12 + 0.01 * lags).any():
        raise ValueError(
            f"the times are not whole steps apart, first at {sample.where(steps.rows[is_odd.argmax()])}; "
            "fit a CTMC, or give dt=1 to count each row as a step"
        )
    t = np.zeros(len(sample))
    t[steps.rows] = np.rint(lags)
    t = t.cumsum() - np.repeat(t.cumsum()[sample.edges[:-1]], np.diff(sample.edges))
    calendar = sample.calendar if len(sample.series) == 1 else None
    return sample.replace(t=t, calendar=calendar and Calendar(t, calendar.dates_at(sample.t)), unit="steps")


def chain_study(chain: FiniteChain, x: Any, fixed: Any, reading: dict[str, Any], exact: Any) -> Study:
    def positions(values: Any) -> np.ndarray:
        is_whole = isinstance(values, np.ndarray) and values.dtype.kind in "iu" and values.size
        is_whole = is_whole and chain.states.tolist() == list(range(len(chain.space)))
        if is_whole and 0 <= values.min() <= values.max() < len(chain.space):
            return values.astype(float)
        labels, which = _distinct(values)
        return np.array([np.nan if is_missing(v) else chain.space.position(v, "x") for v in labels], float)[
            which
        ]

    has_times, counts_steps = reading["t"] is not None or reading["dt"] is not None, False
    if isinstance(x, JumpPaths) and x.events is not None and not has_times and exact is None:
        whole = [x.jumps(k) for k in range(len(x.x))]
        reading["t"], exact = [np.append(times, x.end) for times, _ in whole], True
        reading["t"] = reading["t"] if len(whole) > 1 else reading["t"][0]
        x = [np.concatenate([states, states[-1:]]) for _, states in whole]
    elif not isinstance(x, JumpPaths):
        x = _sequences(x)
        is_timed = getattr(x[0], "time_column", None) or are_dates(getattr(x[0], "index", None))
        x = x if len(x) > 1 else x[0]
        if chain.is_discrete and not has_times:
            reading["dt"], counts_steps = None if is_timed else 1.0, bool(is_timed)
    sample = read_sample(x, **reading, states=("state",), numbers=positions)
    if sample.x.shape[1] > 1:
        raise ValueError(f"x must have one state for each time, but it has {sample.x.shape[1]} columns")
    sample.check_distinct_times("keep one of each, or give by= if they are of different series")
    if counts_steps and len(sample.steps.h):
        sample = _in_steps(sample)
    if exact is not None and not isinstance(exact, bool):
        exact = np.flatnonzero(chain.space.subset(exact, "exact")).tolist()
    if isinstance(fixed, Mapping):
        fixed = {
            "->".join(map(str, key)) if isinstance(key, tuple) else key: value for key, value in fixed.items()
        }
    options: dict[str, Any] = {"exact": exact} if exact else {}
    if fixed:
        matrix, labels = dense(chain), chain.states.tolist()
        given = {
            f"{a}->{b}": float(matrix[i, j])
            for i, a in enumerate(labels)
            for j, b in enumerate(labels)
            if i != j or chain.is_discrete
        }
        options["fixed"] = {
            name: real_number(value, name) for name, value in held(fixed, given, given).items()
        }
        if not all(0 <= value <= (1 if chain.is_discrete else np.inf) for value in options["fixed"].values()):
            raise ValueError(
                f"fixed must hold {'probabilities' if chain.is_discrete else 'rates of 0 or more'}"
            )
    return Study(chain, sample, tuple(options.get("fixed", ())), options)


def chain_likelihood(study: Study) -> Likelihood:
    if study.model.is_discrete:
        from itolab.inference.sequences import Sequences

        return Sequences(study)
    from itolab.inference.panels import FullPaths, Panel

    return FullPaths(study) if study.options.get("exact") is True else Panel(study)


class ChainLikelihood(Likelihood):
    """``free`` has the rows and the columns of the unknowns, and ``base`` the entries that are not."""

    states = ("state",)

    def __init__(self, study: Study) -> None:
        self.study, chain, steps = study, study.model, study.sample.steps
        self.size, self.count, self.labels = len(chain.space), len(steps.h), chain.states.tolist()
        self.h = steps.h
        if not self.count:
            raise ValueError("too few points: no series has two values, so no move was seen")
        matrix = dense(chain)
        is_free = matrix > 0
        if chain.name == UNRESTRICTED and not chain.is_discrete:
            is_free[np.bincount(self.source, minlength=self.size) == 0] = False
        self.base, self._held = np.zeros_like(matrix), study.options.get("fixed", {})
        if self._held:
            for i, j in np.ndindex(matrix.shape):
                if self.name(i, j) in self._held:
                    self.base[i, j], is_free[i, j] = self._held[self.name(i, j)], False
        if chain.is_discrete:
            is_lone = is_free & (is_free.sum(axis=1, keepdims=True) == 1)
            self.base, is_free = (
                np.where(is_lone, 1 - self.base.sum(axis=1, keepdims=True), self.base),
                is_free & ~is_lone,
            )
        self.free = np.nonzero(is_free)
        values = {self.name(i, j): float(matrix[i, j]) for i, j in zip(*self.free, strict=True)}
        self.unknowns = Unknowns.of(
            values, dict.fromkeys(values, Range(0, 1 if chain.is_discrete else np.inf))
        )

    @cached_property
    def source(self) -> np.ndarray:
        return self.sample.steps.x[:, 0].astype(np.int64)

    @cached_property
    def target(self) -> np.ndarray:
        return self.sample.steps.y[:, 0].astype(np.int64)

    def moves_among(self, chosen: Any) -> np.ndarray:
        """How many of these steps lead from each state to each. Blocks stay in the cache."""
        x, y = self.sample.steps.x[chosen, 0], self.sample.steps.y[chosen, 0]
        counts, block = np.zeros(self.size**2, np.int64), max(2**14, self.size**2)
        for first in range(0, len(x), block):
            cells = x[first : first + block] * self.size + y[first : first + block]
            counts += np.bincount(cells.astype(np.int64), minlength=len(counts))
        return counts.reshape(self.size, self.size)

    def name(self, i: int, j: int) -> str:
        return f"{self.labels[i]}->{self.labels[j]}"

    def matrix(self, point: np.ndarray) -> np.ndarray:
        matrix = self.base.copy()
        matrix[self.free] = point
        return matrix if self.study.model.is_discrete else matrix - np.diag(matrix.sum(axis=1))

    def model_at(self, point: np.ndarray) -> Any:
        chain = self.study.model
        return chain_like(
            chain, self.matrix(point), chain.labels, None if chain.name == UNRESTRICTED else chain.name
        )

    def given_values(self) -> Mapping[str, Any]:
        return self.unknowns.named(self.unknowns.given) | self._held

    def refuse_impossible(self, is_impossible: np.ndarray) -> None:
        if is_impossible.any():
            k = int(is_impossible.argmax())
            raise ValueError(
                f"the chain cannot make the move {self.name(self.source[k], self.target[k])} that the data have at "
                f"{self.sample.where(self.sample.steps.rows[k])}, or {int(is_impossible.sum()) - 1:,} more; "
                "give the chain a positive entry for each move that is possible"
            )

    def destinations(self, point: np.ndarray) -> np.ndarray:
        """The law of each step's end, in rows."""
        raise NotImplementedError

    def residuals(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A uniform draw from the observed state's share of the distribution function."""
        laws, steps = self.destinations(point), np.arange(self.count)
        own, spread = laws[steps, self.target], np.random.default_rng(0).random(self.count)
        return self.sample.steps.rows, (np.cumsum(laws, axis=1)[steps, self.target] - spread * own)[:, None]

    def draws(self, fit: Fit, count: int, seed: int) -> np.ndarray:
        from itolab.inference.forecast import parameter_draws

        return parameter_draws(fit, count, seed)

    def simulated(self, point: np.ndarray, count: int, seed: int) -> list[Any]:
        chain, sample = self.model_at(point), self.sample
        return [
            simulate_chain(
                chain,
                sample.t[rows],
                x0=self.labels[int(sample.x[rows.start, 0])],
                paths=count,
                seed=derive_key(seed, k),
            )
            for k, rows in enumerate(sample.series)
            if rows.stop > rows.start + 1
        ]

    def replicas(self, point: np.ndarray, count: int, seed: int) -> list[Sample]:
        lengths = np.diff(self.sample.edges)
        sample = self.sample.pick(np.flatnonzero(np.repeat(lengths > 1, lengths)))
        index = np.hstack([paths.index for paths in self.simulated(point, count, seed)])
        return [sample.replace(x=row[:, None].astype(float)) for row in index]


def forecast_chain(fit: Fit, t: Any, history: Sample, uncertainty: bool, seed: int) -> Any:
    """The law of the state, averaged over draws of the parameters."""
    likelihood: Any = fit.likelihood
    points = (
        likelihood.draws(fit, 200 if likelihood.size <= 50 else 20, seed)
        if uncertainty
        else fit.optimum.point[None]
    )
    now, start = float(history.t[-1]), likelihood.labels[int(history.x[-1, 0])]
    laws = [density_of_chain(likelihood.model_at(point), t, x0=start, t0=now) for point in points]
    return dataclasses.replace(
        laws[0], p=np.mean([law.p for law in laws], axis=0), model=fit.model.describe()
    )


def fit_chain(
    chain: FiniteChain,
    x: Any,
    *,
    t: Any = None,
    dt: float | None = None,
    time_unit: Any = None,
    by: Any = None,
    fixed: Any = None,
    prior: Any = None,
    exact: Any = None,
) -> Fit:
    from itolab.inference.solvers import fitted

    if chain.is_discrete and (prior is not None or exact is not None):
        raise ValueError(
            f"il.fit has no use for {'exact' if prior is None else 'prior'}= with a MarkovChain; leave it out"
        )
    study = chain_study(chain, x, fixed, {"t": t, "dt": dt, "time_unit": time_unit, "by": by}, exact)
    return fitted(study, prior)


def loglik_chain(
    chain: FiniteChain,
    x: Any,
    *,
    t: Any = None,
    dt: float | None = None,
    time_unit: Any = None,
    by: Any = None,
    exact: Any = None,
    gradient: bool = False,
) -> LogLikelihood:
    from itolab.inference.solvers import evaluated

    study = chain_study(chain, x, None, {"t": t, "dt": dt, "time_unit": time_unit, "by": by}, exact)
    return evaluated(chain_likelihood(study), gradient)
