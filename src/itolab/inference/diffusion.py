"""An SDE as graphs in which its free parameters are symbols, with the ranges that the graphs imply."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from itolab.expr import ops
from itolab.expr.nodes import ONE, ZERO, Node, symbol
from itolab.expr.solve import cholesky
from itolab.expr.tensor import UNROLLED_SIZE, Tensor
from itolab.expr.walk import depends_on, symbols_in
from itolab.inference.likelihood import Study
from itolab.inference.unknowns import Unknowns
from itolab.sde.binding import bind
from itolab.sde.coefficients import TIME, Frozen
from itolab.sde.domain import restrictions, unbounded
from itolab.sde.equation import Equation
from itolab.sde.model import SDE
from itolab.sde.parameters import PerPath, Range
from itolab.sde.problem import Problem
from itolab.sde.reading import evaluator_of, state_inputs
from itolab.sde.start import component_number, starting_values

_LARGEST_ARRAY = 64


def free_values(model: SDE, fixed: Sequence[str]) -> dict[str, Any]:
    """Each parameter that can be estimated, with its value or NaN."""
    free = {}
    for name in dict.fromkeys([*model.wanted.required, *model.params]):
        value = model.params.get(name, math.nan)
        if isinstance(value, PerPath):
            raise ValueError(
                f"parameter {name} is an il.PerPath, but a likelihood needs one value for all series"
            )
        is_array = isinstance(value, np.ndarray) and value.dtype.kind in "fi"
        if name not in fixed and (is_array or type(value) in (int, float)):
            if np.size(value) > _LARGEST_ARRAY:
                raise ValueError(
                    f"parameter {name} has {np.size(value)} elements, and at most {_LARGEST_ARRAY} can be "
                    f"estimated; if it is data, hold it with fixed=[{name!r}]"
                )
            free[name] = value
    return free


class Diffusion:
    """What every likelihood of an SDE starts from.

    Attributes
    ----------
    equation, problem : the model with no regard to the values of its free parameters.
    symbols : those of the flat unknowns.
    seen : the state that each column measures, or None if they measure a mixture.
    bounds : the ``(2, d)`` ends of the domain, where they do not move with the parameters.
    """

    def __init__(self, study: Study) -> None:
        self.model, self.sample, self.options = study.model, study.sample, study.options
        free, model = free_values(self.model, study.fixed), self.model
        correlations = model.system.correlations.values() if model.system and model.corr is None else ()
        ranges = {node.attr: Range(-1, 1) for node in correlations if node.op == "symbol"} | dict(
            model.ranges
        )
        self.unknowns = Unknowns.of(free, ranges)
        self.symbols = tuple(
            symbol(f"{name}[{k}]" if np.ndim(value) else name)
            for name, value in free.items()
            for k in range(np.size(value))
        )
        self.size, self.seen = self._observed()
        self.problem = self._bound(0)
        self.states, self.structure = self.problem.states, self.problem.structure
        self.bounds = unbounded(self.size) if self.problem.bounds is None else self.problem.bounds
        stated = self.problem.equation.stated
        if self.problem.bounds is not None and (
            restrictions(stated).edges or (model.system and model.system.bounds)
        ):
            other = self._bound(1).bounds
            self.bounds = np.where(self.bounds == other, self.bounds, unbounded(self.size))
        self.equation = self.problem.equation.unconfined
        if correlations:
            self.equation = _correlated(self.equation, tuple(model.system.correlations.items()))
        self.numbers = {
            **{n: v for n, v in model.params.items() if type(v) in (int, float)},
            **self.problem.values,
        }
        self.unknowns = self._with_signs()

    def _observed(self) -> tuple[int, list[int] | None]:
        model, sample = self.model, self.sample
        observe: Any = self.options.get("observe")
        channels, states = sample.x.shape[1], model.states_for(self.options.get("x0", model.x0))
        if np.ndim(observe) == 2 or (observe is not None and np.asarray(observe).dtype.kind == "f"):
            return len(states) if states else np.shape(observe)[-1], None
        if states is None:
            start = self.options.get("x0", model.x0)
            is_known = start is not None and not isinstance(start, str)
            size = max(channels, starting_values(start, None, 1, 0)[0].shape[1] if is_known else 1)
            states = [f"X{k}" for k in range(size)]
        if observe is None and sample.columns and set(sample.columns) <= set(states):
            observe = sample.columns
        if observe is None and (channels == len(states) or (channels == 1 and self._shows_first())):
            observe = range(channels)
        names: Any = [observe] if isinstance(observe, str | int | np.integer) else list(observe or ())
        if len(names) != channels:
            remedy = "pick one" if len(states) == 1 else f"say which they are, as in observe={states[0]!r}"
            raise ValueError(
                f"x has {channels} column(s) and the model has the states {', '.join(states)}; {remedy}"
            )
        if len(states) > UNROLLED_SIZE:
            raise ValueError(
                f"a likelihood takes up to {UNROLLED_SIZE} states, and this model has {len(states)}"
            )
        return len(states), [component_number(name, states, "observe") for name in names]

    def _shows_first(self) -> bool:
        """Whether one column can only be the first state: a price beside its volatility, or a kernel's value."""
        system = self.model.system
        if system is None:
            return type(self.model).__name__ == "StateSpaceModel"
        first, *others = map(symbol, system.states)
        rest = [*system.drift[1:], *(entry for row in system.diffusion[1:] for entry in row)]
        return depends_on(system.diffusion[0], others) and not depends_on(rest, [first])

    def _bound(self, number: int) -> Problem:
        """The problem at parameters that are nothing special, so that none is taken for structure."""
        unknowns, t = self.unknowns, self.sample.t
        shares = (0.1234 + 0.0377 * number + 0.01 * np.arange(len(unknowns)) % 0.1) * (1 if number else 1.01)
        width = np.minimum(unknowns.upper - unknowns.lower, 1)
        plain = unknowns.inside(np.where(unknowns.lower == -1, shares, shares + 0.5), shares * width)
        near = np.where(np.isnan(unknowns.given), plain, unknowns.given * (1 - 1e-3 * shares) + 1e-9 * shares)
        span = float(t.min()), float(t.max()) if t.max() > t.min() else float(t.min()) + 1
        failure = None
        for probe in unknowns.inside(near, 1e-3 * shares * width), plain:
            model = self.model.with_params(unknowns.named(probe))
            for state in self._typical_states():
                try:
                    problem = bind(model, state if self.size > 1 else state[0], 1, span, key=0)
                except ValueError as error:
                    failure = failure or error
                else:
                    self._probe = probe
                    return problem
        assert failure is not None
        raise failure

    def _typical_states(self) -> Any:
        x = self.sample.x
        for pick in lambda column: column[len(column) // 2], np.max, np.min, lambda column: 0.5:
            state = np.full(self.size, 0.5)
            for column, component in enumerate(self.seen or ()):
                known = x[:, column][~np.isnan(x[:, column])] if self.sample.has_holes else x[:, column]
                state[component] = pick(known) if len(known) else 0.5
            yield state

    def inputs(self, point: np.ndarray) -> dict[str, Any]:
        return self.numbers | {node.attr: value for node, value in zip(self.symbols, point, strict=True)}

    def evaluate(
        self, roots: Sequence[Node], point: np.ndarray, t: Any, x: np.ndarray, **more: Any
    ) -> list[Any]:
        """On NumPy, at the states in the rows of ``x``. What is the same at all of them is one number."""
        return evaluator_of(tuple(roots))({**self.inputs(point), **state_inputs(x), TIME.attr: t, **more})

    def _with_signs(self) -> Unknowns:
        """A parameter is positive if its sign makes no difference, or if the other sign is impossible."""
        unknowns, count = self.unknowns, len(self.unknowns)
        if np.isfinite(unknowns.lower).all():
            return unknowns
        points = np.abs(self._probe) * np.vstack([np.ones(count), 1 - 2 * np.eye(count)])
        roots, rates = _signature(self.equation.stated), len(self.equation.stated.jumps)
        found = self.evaluate(roots, points.T, self.problem.span[0] + 0.1, self.problem.start * 1.0123)
        values = np.array([np.broadcast_to(value, count + 1) for value in found]).T
        values[(values[:, len(roots) - rates :] < 0).any(axis=1)] = np.nan
        used = np.array(
            [node in _symbols_of(roots[: len(roots) - rates] + roots) for node in self.symbols], bool
        )
        is_even = (values[1:] == values[0]).all(axis=1) & self.in_noise
        is_needed = (
            np.isnan(values[1:]).any(axis=1) & ~np.isnan(values[0]).any() & used & ~(unknowns.given < 0)
        )
        is_positive = (is_even | is_needed) & np.isinf(unknowns.lower) & (unknowns.upper > 0)
        signed = dataclasses.replace(
            unknowns, given=np.where(is_positive, np.abs(unknowns.given), unknowns.given)
        )
        return signed.within(np.where(is_positive, 0, -np.inf), np.full(count, np.inf))

    @property
    def in_noise(self) -> np.ndarray:
        """Which unknowns stand in the diffusion."""
        used = _symbols_of(self.equation.stated.diffusion.parts)
        return np.array([node in used for node in self.symbols], bool)

    @property
    def noise_scales(self) -> tuple[int, ...]:
        """The positive unknowns that stand in the diffusion alone."""
        drift, unknowns = _symbols_of(self.equation.stated.drift.parts), self.unknowns
        is_scale = self.in_noise & (unknowns.lower == 0) & np.isinf(unknowns.upper)
        return tuple(k for k, node in enumerate(self.symbols) if is_scale[k] and node not in drift)

    @cached_property
    def is_whole(self) -> bool:
        """Whether the columns are all the states."""
        return self.seen is not None and sorted(self.seen) == list(range(self.size))

    def _is_cut_at_zero(self, component: int, values: np.ndarray) -> bool:
        """Whether the values reach or cross 0, where the state has neither drift nor noise, as if extinct."""
        if self.equation.stated.jumps or values.min() > 0:
            return False
        if not (np.delete(values[1:] * values[:-1], self.sample.edges[1:-1] - 1) <= 0).any():
            return False
        x, equation = 0.731 * self.problem.start.reshape(-1, self.size)[:1] + 0.123, self.equation
        x[:, component] = 0
        roots = [part(TIME, equation.x).at(component) for part in (equation.drift, equation.variance)]
        with np.errstate(all="ignore"):
            return not np.any(np.hstack(self.evaluate(roots, self._probe, self.problem.span[0] + 0.1, x)))

    def check_domain(self) -> None:
        """Exact values must lie strictly inside, since a density on the edge is zero or infinite."""
        for column, component in enumerate(self.seen or ()):
            values, name = self.sample.x[:, column], self.states[component]
            lower, upper = self.bounds[:, component]
            if self.structure.geometric or self._is_cut_at_zero(component, values):
                lower, upper = (0, upper) if np.nanmax(values) > 0 or lower >= 0 else (lower, 0)
            rows = np.flatnonzero((values <= lower) | (values >= upper))
            if len(rows):
                needs = [
                    f"{name} {sign} {round(end, 300):g}"
                    for sign, end in ((">", lower), ("<", upper))
                    if np.isfinite(end)
                ]
                raise ValueError(
                    f"the data leave the model's domain, {' and '.join(needs)}: {self.sample.listed(rows, column)}; "
                    "leave those rows out, or use a model that allows them"
                )


@functools.lru_cache(maxsize=256)
def _symbols_of(roots: tuple[Node, ...]) -> frozenset[Node]:
    return frozenset(symbols_in(roots))


@functools.lru_cache(maxsize=64)
def _signature(stated: Any) -> tuple[Node, ...]:
    """The drift, the covariance of uncorrelated noises, and last the jump rates."""
    noise = stated.diffusion.thaw()
    covariance = noise * noise if len(noise.shape) == 1 else noise @ noise.transposed()
    return (*stated.drift.parts, *covariance.scalars(), *(term.rate for term in stated.jumps))


@functools.lru_cache(maxsize=64)
def _correlated(equation: Equation, pairs: tuple[tuple[tuple[int, int], Node], ...]) -> Equation:
    known: Mapping[tuple[int, int], Node] = dict(pairs)
    count = equation.noises
    factor = cholesky(
        [[ONE if i == j else known.get((j, i), ZERO) for j in range(i + 1)] for i in range(count)]
    )
    entries = [entry for row in factor for entry in [*row, *[ZERO] * (count - len(row))]]
    return Equation(equation.stated, equation.structure, Frozen.of(Tensor.of(entries, (count, count))))


def covariance_rate(equation: Equation, t: Node, x: Tensor) -> list[list[Node]]:
    """``G Gᵀ``, with constant zeros where two components share no noise."""
    size = equation.size
    if equation.has_separate_noises:
        variances = equation.variance(t, x).scalars()
        return [[variances[i] if i == j else ZERO for j in range(size)] for i in range(size)]
    loadings = equation.loadings(t, x)
    rows = [[loadings.at(i, k) for k in range(equation.noises)] for i in range(size)]
    return [
        [ops.total(map(ops.times, rows[max(i, j)], rows[min(i, j)])) for j in range(size)]
        for i in range(size)
    ]
