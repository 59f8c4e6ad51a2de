"""Fitting reaction networks: reading counts, what both likelihoods share, and that of data with every event."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from itolab.core.loglik import LogLikelihood
from itolab.expr import ops
from itolab.expr.derivatives import derivative
from itolab.expr.nodes import symbol
from itolab.expr.walk import depends_on
from itolab.inference.drawing import onwards
from itolab.inference.likelihood import Likelihood, Starts, Study
from itolab.inference.optimiser import climb
from itolab.inference.sample import Sample, distinct_rows, read_sample
from itolab.inference.unknowns import Chart, Unknowns, held
from itolab.markov.kinetics import bind
from itolab.markov.network import ReactionNetwork
from itolab.markov.paths import JumpPaths
from itolab.markov.reacting import simulate_network
from itolab.random.seeds import derive_key
from itolab.sde.coefficients import TIME
from itolab.sde.parameters import PerPath, Range
from itolab.sde.reading import evaluator_of
from itolab.sde.start import component_number

if TYPE_CHECKING:
    from itolab.inference.result import Fit

INSTEAD = "fit network.langevin(), which takes observe= and noise= too"


def _whole_paths(paths: Any, numbers: Any) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The times and the counts after every event, and at the end."""
    whole = [paths.jumps(k) for k in numbers]
    counts = [np.concatenate([x, x[-1:]]).reshape(len(x) + 1, -1).astype(float) for _, x in whole]
    return [np.append(t, paths.end) for t, _ in whole], counts


def network_study(
    network: ReactionNetwork, x: Any, fixed: Any, reading: dict[str, Any], observe: Any, exact: Any
) -> Study:
    if exact not in (None, True, False):
        raise ValueError("for a network, exact must be True, which says that the data have every event")
    if isinstance(x, JumpPaths):
        observe = observe or (x.states if set(x.states) <= set(network.species) else None)
        if x.events is not None and reading["t"] is None and reading["dt"] is None and exact is not False:
            (times, x), exact = _whole_paths(x, range(len(x.x))), True
            reading["t"] = times if len(x) > 1 else times[0]
    names = network.species if observe is None else [observe] if isinstance(observe, str) else list(observe)
    sample = read_sample(x, **reading, states=names)
    if observe is None and sample.columns and set(sample.columns) <= set(names):
        names = sample.columns
    if len(set(names)) != sample.x.shape[1]:
        raise ValueError(
            f"x has {sample.x.shape[1]} column(s) and the network has the species {', '.join(network.species)}; "
            f"say which they are, as in observe={network.species[0]!r}"
        )
    for column, values in enumerate(sample.x.T):
        if len(rows := np.flatnonzero((values < 0) | (values % 1 > 0) | (values > 2**53))):
            raise ValueError(
                f"a network's data are counts, which are whole and not negative: {sample.listed(rows, column)}; "
                f"for concentrations, {INSTEAD}"
            )
    if exact and sample.has_holes:
        raise ValueError("exact=True needs every count after every event, but some are missing")
    sample = sample.complete()
    sample.check_distinct_times("keep one of each, or give by= if they are of different series")
    values = held(fixed, network.params, network.parsed.parameters)
    options = {"observe": [component_number(name, network.species, "observe") for name in names]}
    return Study(
        network.with_params(values), sample, tuple(values), options | {"exact": exact} if exact else options
    )


def network_likelihood(study: Study) -> Likelihood:
    from itolab.inference.visits import Visits

    return Events(study) if study.options.get("exact") else Visits(study)


class NetworkLikelihood(Likelihood):
    """Reactions that change the columns alike count as one. ``changes`` has a row for each such kind."""

    def __init__(self, study: Study) -> None:
        self.study, network, self.steps = study, study.model, study.sample.steps
        self.seen, self.count = list(study.options["observe"]), len(self.steps.h)
        self.states, self.observed = (
            tuple(network.species[k] for k in self.seen),
            tuple(range(len(self.seen))),
        )
        if not self.count:
            raise ValueError("too few points: no series has two complete rows, so no move was seen")
        if any(isinstance(value, PerPath) for value in network.params.values()):
            raise ValueError("a parameter is an il.PerPath, but a likelihood needs one value for all series")
        given = {name: network.params.get(name, np.nan) for name in network.parsed.parameters}
        free = {name: x for name, x in given.items() if name not in study.fixed and not callable(x)}
        positive = {name: Range(0) for name, x in free.items() if not np.any(x < 0)}
        self.unknowns = Unknowns.of(free, positive | dict(network.ranges))
        self.probe = self.unknowns.inside(
            np.nan_to_num(self.unknowns.given, nan=0.7), np.full(len(free), 0.7)
        )
        span = float(self.sample.t.min()), float(self.sample.t.max())
        reactor = bind(self.model_at(self.probe), np.zeros((1, len(network.species))), 1, span)
        kinetics, self._numbers, changes = (
            reactor.kinetics,
            reactor.values,
            network.stoichiometry[self.seen].T,
        )
        if depends_on(kinetics.rates, [TIME]):
            raise ValueError(f"a network's likelihood needs rates that do not vary in time; {INSTEAD}")
        self.changes = np.unique(changes[changes.any(axis=1)], axis=0)
        rates = [
            ops.total(kinetics.rates[k] for k in np.flatnonzero((changes == change).all(axis=1)))
            for change in self.changes
        ]
        for k, count in enumerate(kinetics.counts):
            if k not in self.seen and depends_on(rates, [count]):
                raise ValueError(f"the rates depend on {network.species[k]}, which the data lack; {INSTEAD}")
        self._counts = [kinetics.counts[k].attr for k in self.seen]
        self._roots = (*rates, *(derivative(rate, symbol(name)) for name in free for rate in rates))

    def rates(self, point: np.ndarray, x: np.ndarray, *, slopes: bool = True) -> np.ndarray:
        """``(1 + unknowns, kinds, rows of x)``: the rates, then their derivatives. All NaN if one is impossible."""
        roots = self._roots if slopes else self._roots[: len(self.changes)]
        inputs = self._numbers | self.unknowns.named(point) | dict(zip(self._counts, x.T, strict=True))
        found: np.ndarray = np.empty((len(roots), len(x)))
        for row, value in zip(found, evaluator_of(roots)(inputs), strict=True):
            row[:] = value
        found = found.reshape(-1, len(self.changes), len(x))
        if not (found[0].min() >= 0 and found[0].max() < np.inf):
            return found * np.nan
        # The slope of a power in its exponent is 0 at a count of 0, where its formula has no value.
        return np.nan_to_num(found, copy=False)

    def counted(self, points: np.ndarray, x: np.ndarray, counts: np.ndarray, exposure: np.ndarray) -> Any:
        """Values and gradients, for ``counts`` of each kind of event in the time spent at each row of ``x``."""
        is_seen, sums = counts > 0, []
        for point in points:
            rates = self.rates(point, x)
            own = rates[:, is_seen]
            logs = np.vstack([np.log(own[0]), own[1:] / own[0]])
            sums.append(logs @ counts[is_seen] - rates.sum(axis=1) @ exposure)
        return np.array(sums)[:, 0], np.array(sums)[:, 1:]

    def counted_starts(self, x: np.ndarray, counts: np.ndarray, exposure: np.ndarray) -> Starts:
        """The peak for these counts, with half an event of each kind added so that no rate starts at 0."""
        is_possible = self.rates(self.probe, x, slopes=False)[0] > 0
        counts = (counts + 0.5 / np.maximum(is_possible.sum(axis=1, keepdims=True), 1)) * is_possible
        chart = Chart(self.unknowns, np.abs(self.probe) + (self.probe == 0))

        def height(u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            points, stretch = chart.points(u)
            values, slopes = self.counted(points, x, counts, exposure)
            return values, slopes * stretch

        point = chart.points(climb(height, chart.coordinates(self.probe), None, 0.05).u)[0]
        given = np.where(np.isnan(self.unknowns.given), point, self.unknowns.given)
        return Starts(np.array([point, given]), np.abs(point) + (point == 0))

    def refuse(self, is_impossible: np.ndarray, cause: str) -> None:
        if is_impossible.any():
            k = int(is_impossible.argmax())
            ends = zip(self.states, self.steps.x[k], self.steps.y[k], strict=True)
            move = ", ".join(f"{name} from {a:g} to {b:g}" for name, a, b in ends)
            raise ValueError(f"the data take {move} at {self.sample.where(self.steps.rows[k])}, but {cause}")

    def explain(self, point: np.ndarray) -> str:
        return "a rate is negative or infinite" * bool(np.isnan(self.rates(point, self.sample.x)).any())

    def whole(self, x: np.ndarray) -> np.ndarray:
        """Rows of counts, with none of the species that the data lack, on which nothing seen depends."""
        return x @ np.eye(len(self.study.model.species))[self.seen]

    def future(self, points: np.ndarray, series: int, t: np.ndarray, repeats: int, seed: int) -> np.ndarray:
        last = self.sample.series[series].stop - 1
        start, now = self.whole(self.sample.x[last, None]), float(self.sample.t[last])
        return onwards(self, points.repeat(repeats, axis=0), start, now, t, seed)[:, :, self.seen]


class Events(NetworkLikelihood):
    """Each row follows an event, or if the counts are the same, is a time until which there was none."""

    method, detail, expects_bounds = "counts", "every event is seen", True

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        moves = self.steps.y - self.steps.x
        self._x, self._which = distinct_rows(self.steps.x)
        self._is_kind = np.array([(moves == change).all(axis=1) for change in self.changes])
        self._exposure = np.bincount(self._which, self.steps.h)
        self._events = np.array([np.bincount(self._which, own) for own in self._is_kind])
        is_possible = self.rates(self.probe, self._x, slopes=False)[0] != 0
        self.refuse(
            moves.any(axis=1) & ~(self._is_kind & is_possible[:, self._which]).any(axis=0),
            "no one reaction does that; if events are missing, leave out exact=True",
        )

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = self.counted(points, self._x, self._events, self._exposure)
        return values, slopes

    def starts(self) -> Starts:
        return self.counted_starts(self._x, self._events, self._exposure)

    def residuals(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the waits. One that was cut short gets a draw from what it might have been."""
        survival = np.exp(
            -self.rates(point, self._x, slopes=False)[0].sum(axis=0)[self._which] * self.steps.h
        )
        survival *= np.where(self._is_kind.any(axis=0), 1, np.random.default_rng(0).random(self.count))
        return self.steps.rows, 1 - survival[:, None]

    def replicas(self, point: np.ndarray, count: int, seed: int) -> list[Sample]:
        model, sample, series = self.model_at(point), self.sample, []
        for k, rows in enumerate(rows for rows in sample.series if rows.stop > rows.start + 1):
            span, x0 = sample.t[[rows.start, rows.stop - 1]], self.whole(sample.x[rows.start])
            paths = simulate_network(model, span, x0=x0, paths=count, seed=derive_key(seed, k))
            series.append(zip(*_whole_paths(paths, range(count)), strict=True))
        samples = []
        for own in zip(*series, strict=True):
            (t, x), edges = (
                map(np.concatenate, zip(*own, strict=True)),
                np.cumsum([0, *(len(t) for t, _ in own)]),
            )
            samples.append(Sample(t, x[:, self.seen], edges, np.arange(len(t))))
        return samples


def fit_network(
    network: ReactionNetwork,
    x: Any,
    *,
    t: Any = None,
    dt: float | None = None,
    time_unit: Any = None,
    by: Any = None,
    fixed: Any = None,
    prior: Any = None,
    observe: Any = None,
    exact: Any = None,
) -> Fit:
    from itolab.inference.solvers import fitted

    reading = {"t": t, "dt": dt, "time_unit": time_unit, "by": by}
    return fitted(network_study(network, x, fixed, reading, observe, exact), prior)


def loglik_network(
    network: ReactionNetwork,
    x: Any,
    *,
    t: Any = None,
    dt: float | None = None,
    time_unit: Any = None,
    by: Any = None,
    observe: Any = None,
    exact: Any = None,
    gradient: bool = False,
) -> LogLikelihood:
    from itolab.inference.solvers import check_has_values, evaluated

    check_has_values(network, network.parsed.parameters)
    reading = {"t": t, "dt": dt, "time_unit": time_unit, "by": by}
    study = network_study(network, x, None if gradient else list(network.params), reading, observe, exact)
    return evaluated(network_likelihood(study), gradient)
