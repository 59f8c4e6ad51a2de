"""An SDE as a source of samples."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from itolab.core.grid import Grid
from itolab.core.summary import brief
from itolab.expr.tensor import Tensor
from itolab.expr.walk import depends_on
from itolab.montecarlo.first_grid import watched_panels
from itolab.montecarlo.heston_marginal import MARGINAL, MOST_TIMES, marginal_arguments, tables
from itolab.montecarlo.heston_series import FIRST_TERMS, MOST_DATES, Series, series, series_arguments
from itolab.montecarlo.payoff import Payoff, Question
from itolab.montecarlo.schedule import Schedule
from itolab.montecarlo.sde_program import Design, watchers_of
from itolab.montecarlo.sde_sampler import SdeSampler
from itolab.montecarlo.source import Draw, Source
from itolab.montecarlo.steering import shared_start
from itolab.random.seeds import derive_key
from itolab.sde.binding import bind
from itolab.sde.coefficients import Frozen
from itolab.sde.corridors import longest_step
from itolab.sde.domain import check_start, restrictions
from itolab.sde.dynamics import Dynamics
from itolab.sde.model import SDE
from itolab.sde.parameters import PerPath, checked_params
from itolab.sde.problem import Problem, start_arguments
from itolab.sde.recipe import check_horizon
from itolab.sde.runs import Run
from itolab.sde.schemes.choice import choose_scheme, stepping_scheme
from itolab.sde.schemes.exact import TABULATED
from itolab.sde.schemes.implicit import THETA
from itolab.sde.schemes.scheme import Scheme
from itolab.sde.schemes.square_root import QE
from itolab.sde.simulation import PILOT_STARTS, START_PURPOSE, chosen_step
from itolab.sde.stability import check_step
from itolab.sde.start import is_random, pieces, starting_values
from itolab.sde.time_features import time_knots

_FEWEST_STEPS = 4
_LONG_RUN = 128
_FEW_STATES = 8


def split_params(
    model: Any, params: Mapping[str, Any] | None, accepted: Sequence[str] | None
) -> tuple[Any, dict[str, Any]]:
    """The model with the values that are its own, and those that only the caller's functions take."""
    if not isinstance(params, Mapping | None):
        checked_params(params, None)
    given = dict(params or {})
    known = model.wanted.accepted if isinstance(model, SDE) else getattr(model, "params", ())
    extra = {
        name: given.pop(name)
        for name in list(given)
        if known is not None and name not in known and (accepted is None or name in accepted)
    }
    if given and not hasattr(model, "with_params"):
        checked_params(given, accepted)
    return model.with_params(given) if given else model, checked_params(extra, None)


class SdeSource(Source):
    """``extra`` holds the parameters that are not the model's. Call `plan` before asking for samplers.

    With ``aims``, importance sampling may send the paths to the farthest tails.
    """

    is_brownian = True

    def __init__(
        self,
        model: SDE,
        question: Question,
        times: tuple[float, np.ndarray],
        x0: Any,
        extra: Mapping[str, Any],
        shift: Any = None,
        aims: bool = False,
    ) -> None:
        self._question, self._times, self._shift, self._aims = question, times, shift, aims
        self.model, self.times = model.describe(), len(times[1])
        self._read(model, model.x0 if x0 is None else x0, extra)

    def _read(self, model: SDE, x0: Any, extra: Mapping[str, Any]) -> None:
        self._model, self._x0, self._extra = model, x0, extra
        self.params = {**model.params, **extra}
        self.is_by_path = any(isinstance(value, PerPath) for value in (*pieces(x0), *model.params.values()))
        self.has_random_start = is_random(x0) and not self.is_by_path
        (t0, times), paths = self._times, PILOT_STARTS if self.has_random_start else None
        check_horizon(model, (t0, float(times[-1])))
        self.problem = problem = bind(model, x0, paths, (t0, float(times[-1])), key=0)
        problem.values[THETA.attr] = 1.0
        self.payoff = payoff = Payoff(
            self._question,
            problem.states,
            problem.is_scalar,
            self.params,
            dict(problem.values),
            problem.start,
            self._times,
        )
        first = problem.start[0, :_FEW_STATES].tolist()
        payoff.values.update((node.attr, x) for node, x in zip(shared_start(len(first)), first, strict=True))
        self.shape, self.control_means = payoff.shape, payoff.control_means
        self.seeks_events = payoff.seeks_events
        self.starts = ("x0", *problem.states[:8])
        self._push = (
            None
            if self._shift is None
            else _checked_shift(payoff.of_time_and_state(self._shift, "shift"), problem)
        )
        is_noisy = not problem.structure.deterministic or bool(problem.equation.stated.jumps)
        self.may_vary = np.outer((is_noisy & (times > t0)) | (len(problem.start) > 1), payoff.varies())

    def plan(self, method: str | None, dt: float | None, wrt: Sequence[str] = ()) -> None:
        """Choose the scheme, and the steps of level 0."""
        problem, panels = self.problem, None
        self._scheme, self._theta = self._common_scheme(method, wrt), 1.0
        if method is None and dt is None and (leap := self._leap()):
            self._scheme = leap
            self.order, self.method = self._scheme.weak_order, self._scheme.name
            self.schedule = Schedule(*self._times, self.payoff.dates)
            return
        if self._push is not None and self._scheme is TABULATED:
            self._scheme = stepping_scheme(problem)
        if dt is None and not self._scheme.is_exact:
            choice = chosen_step(problem, self._scheme, may_switch=method is None)
            self._scheme, self._theta, panels = choice.scheme, choice.theta, (choice.knots, choice.steps // 2)
        is_slow = self._scheme.weak_order == 1 and problem.bounds is not None and self._scheme is not QE
        order = (
            0.5
            if is_slow and restrictions(problem.equation.stated).has_rough_noise
            else self._scheme.weak_order
        )
        watchers = watchers_of(self._design(True))
        self.order = min(order, watchers.order, 1 if problem.equation.walls else math.inf)
        if orders := watchers.orders_at_edges():
            at_start = problem.evaluate(orders, problem.span[0], problem.start[:1], **self.payoff.values)
            self.order = min(self.order, float(at_start.min()))
        if dt is None and panels is None and self.order < math.inf:
            knots = time_knots(problem)
            panels = knots, -(-_FEWEST_STEPS // (len(knots) - 1))
        if panels is not None:
            panels = watched_panels(problem, self.payoff, *panels)
        dt = None if dt is None else min(dt, longest_step(problem))
        self.schedule = Schedule(*self._times, self.payoff.dates, dt, panels)
        self.method = self._scheme.name
        if dt is not None and not self._scheme.is_exact and self._scheme is not QE:
            self._check_stability()

    def _leap(self) -> Scheme | None:
        """A step from each date to the next, if Heston's model is looked at on a few dates only."""
        problem, payoff, heston = self.problem, self.payoff, self.problem.structure.heston
        if self._scheme is not QE or heston is None or self._push is not None:
            return None
        sees_more = payoff.watches or depends_on(payoff.columns, [payoff.x.at(heston.variance)])
        is_few = self.times <= MOST_TIMES
        if (
            is_few
            and not (sees_more or self._aims)
            and MARGINAL.applies(problem)
            and tables(problem, self._times[1])
        ):
            return MARGINAL
        is_dated = all(watch.dates is not None for watch in payoff.watches)
        is_few = Schedule(*self._times, payoff.dates).grid.steps <= MOST_DATES
        return series(FIRST_TERMS) if is_dated and is_few and series(FIRST_TERMS).applies(problem) else None

    def terms(self, level: int) -> int | None:
        """Of the series, if it is those that the levels double and not the steps."""
        return FIRST_TERMS << level if isinstance(self._scheme, Series) else None

    def _common_scheme(self, method: str | None, wrt: Sequence[str]) -> Scheme:
        """A parameter that is zero may give a structure that its neighbours lack."""
        scheme = choose_scheme(self.problem, method)
        for name in wrt:
            value = self.quantity(name)
            if name in self._model.params and (np.isin(value, (0, 0.5, 1)).any()):
                for side in 1, -1:
                    try:
                        near = bind(
                            self._model.with_params({name: value + side * 1e-6}),
                            self._x0,
                            None,
                            self.problem.span,
                            key=0,
                        )
                    except ValueError:
                        continue
                    scheme = scheme if scheme.applies(near) else choose_scheme(near, method)
                    break
        return scheme

    def _check_stability(self) -> None:
        grid, few = self.schedule.grid, self.problem.with_paths(np.arange(4) % self.problem.paths)
        if not grid.is_even:
            grid = grid.watching(2)
        trial = Run(few, self._scheme, grid, 0)
        if np.isfinite(x := trial.fixed_steps().x).all():
            check_step(few, self._scheme, grid, x, trial.first_paths)

    def refined(self) -> Self:
        """With half the step at each level."""
        other = copy.copy(self)
        other.schedule = copy.copy(self.schedule)
        other.schedule.grid = self.schedule.at(1)
        return other

    def _design(self, is_even: bool, steps: int = 0, terms: int | None = None) -> Design:
        payoff, problem = self.payoff, self.problem
        return Design(
            Dynamics(problem.equation, series(terms) if terms else self._scheme),
            tuple(payoff.watches),
            tuple(payoff.columns),
            self._push,
            is_even,
            not self.has_random_start and bool(problem.start.min() > 0),
            self.has_random_start,
            payoff.ends_at_hits and steps >= _LONG_RUN,
            self.is_brownian,
            shares_start=len(problem.start) == 1 and 1 < problem.equation.size <= _FEW_STATES,
        )

    def sampler(self, level: int, *, coupled: bool = False) -> SdeSampler:
        return SdeSampler(self, level, coupled)

    def level_arguments(self, level: int, coupled: bool) -> tuple[Design, Grid, dict[str, Any]]:
        terms = self.terms(level)
        grid, clock = (self.schedule.at(0), 0) if terms else (self.schedule.at(level), level - coupled)
        arguments = self.problem.arguments | self.payoff.values | {THETA.attr: self._theta}
        arguments |= self._scheme.arguments(self.problem, grid, given=False, replay=False)
        arguments |= series_arguments(self.problem, grid, terms) if terms else {}
        arguments |= marginal_arguments(self.problem, self._times[1]) if self._scheme is MARGINAL else {}
        return self._design(grid.is_even, grid.steps, terms), grid, arguments | self.schedule.arguments(clock)

    def block_arguments(self, level: int) -> Callable[[Draw], dict[str, Any]] | None:
        if not self.has_random_start:
            return None
        given = self._x0, self._model.states_for(self._x0), self.problem.bounds, self.problem.states
        return functools.partial(_random_starts, *given)

    def quantity(self, name: str) -> np.ndarray:
        if name != "x0" and (name in self.params or name not in self.problem.states):
            return super().quantity(name)
        if len(self.problem.start) > 1:
            raise ValueError(f"wrt={name!r} needs a start that is the same for every path")
        start = self.problem.start[0]
        return start if name == "x0" and not self.problem.is_scalar else start[self._component(name)]

    def _component(self, name: str) -> int:
        return 0 if name == "x0" else self.problem.states.index(name)

    def with_quantity(self, name: str, value: np.ndarray) -> Self:
        model, x0, extra = self._model, self._x0, self._extra
        if name in extra:
            extra = {**extra, **checked_params({name: value}, None)}
        elif name in model.params:
            model = model.with_params({name: value})
        else:
            x0 = self.problem.start[0].copy()
            x0[slice(None) if name == "x0" else self._component(name)] = value
            x0 = x0[0] if self.problem.is_scalar else x0
        other = copy.copy(self)
        other._read(model, x0, extra)
        lacks_tables = self._scheme is MARGINAL and not tables(other.problem, self._times[1])
        if lacks_tables or not self._scheme.applies(other.problem):
            raise ValueError(f"method {self._scheme.name!r} does not serve {name}={value}")
        return other

    def recipe(self, draw: Draw, path: int, level: int) -> str:
        """How to see a path again."""
        if (
            self._push is not None
            or draw.normals is not None
            or draw.sign < 0
            or (self.has_random_start and draw.paths.start)
        ):
            return "With estimator='plain' and no shift, this message says how to replay it"
        if self.terms(level) or self._scheme is MARGINAL:
            return "With method='qe', this message says how to replay it"
        grid = self.schedule.at(level)
        if not grid.is_even:
            return "With one time in t and no dates, this message says how to replay it"
        return (
            "Replay it with il.simulate(model, "
            f"np.linspace({grid.times.start:.15g}, {grid.times.end:.15g}, {grid.steps + 1}), "
            f"x0={brief(self._x0) if not self.has_random_start else 'x0'}, dt={grid.dt:.15g}, method={self.method!r}, "
            f"paths={draw.paths.stop if self.has_random_start else path + 1}, rng={draw.seed}).x[{path}]"
        )


def _random_starts(x0: Any, named: Any, bounds: Any, states: tuple[str, ...], draw: Draw) -> dict[str, Any]:
    """They are drawn a block at a time. The first block's are those of `itolab.simulate`."""
    key = derive_key(draw.seed + (draw.paths.start << 64), START_PURPOSE)
    start = starting_values(x0, named, len(draw.paths), key)[0]
    if bounds is not None:
        check_start(bounds, start, states)
    return start_arguments(start)


def _checked_shift(shift: Tensor, problem: Problem) -> Frozen:
    noises = problem.equation.noises
    if shift.shape not in ((), (noises,)):
        raise ValueError(
            f"shift must be one number or one for each of the {noises} noise(s), got shape {shift.shape}"
        )
    return Frozen.of(shift if shift.shape else Tensor.full((noises,), shift.at()))
