"""Any process that can be simulated, as a source of samples: blocks of its paths pass through the trackers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from itolab.core.paths import Paths
from itolab.expr.nodes import INT, UNSIZED, Node, symbol
from itolab.expr.tensor import Tensor
from itolab.montecarlo.payoff import Question
from itolab.montecarlo.schedule import Schedule
from itolab.montecarlo.sde_program import watchers_of
from itolab.montecarlo.sde_sampler import SdeSampler
from itolab.montecarlo.sde_source import SdeSource, split_params
from itolab.montecarlo.source import Draw, Source
from itolab.montecarlo.steering import FIRST_PATH
from itolab.random.philox import LANE
from itolab.random.seeds import derive_key
from itolab.sde.equation import Equation
from itolab.sde.increments import Increments
from itolab.sde.model import SDE
from itolab.sde.parameters import PerPath
from itolab.sde.problem import start_arguments
from itolab.sde.schemes.scheme import Scheme

Simulate = Callable[..., Paths]
"""``simulate(process, times, paths=, rng=)``."""

_PATHS, _POINTS = symbol("$paths", size=UNSIZED), symbol("$points", INT)
_FEWEST_STEPS = 16


def _next_point(equation: Equation, t: Node, x: Tensor, h: Node, w: Increments) -> Tensor:
    return Tensor.view(_PATHS, x.shape, ((LANE - FIRST_PATH) * _POINTS + w.index + 1) * equation.size)


_REPLAY = Scheme("exact", "paths that are given", {}, math.inf, _next_point)


class SimulatedSource(SdeSource):
    """The paths are taken as straight between their points, and the levels show what that misses."""

    is_brownian = False

    def __init__(
        self,
        process: Any,
        simulate: Simulate,
        question: Question,
        times: tuple[float, np.ndarray],
        extra: Mapping[str, Any],
    ) -> None:
        self._process, self._simulate = process, simulate
        first = simulate(process, np.array([times[0], times[1][-1]]), paths=64, rng=0)
        still = SDE(0.0, 0.0, states=first.states)
        super().__init__(still, question, times, PerPath(first.x[:, 0]), {**first.params, **extra})
        self.model, self.method, self._own = first.model, first.method, extra
        self.is_by_path, self.has_random_start, self.starts = False, True, ()
        self.may_vary[times[1] == times[0]] &= np.ptp(first.x[:, 0]) > 0

    def plan(self, method: str | None, dt: float | None, wrt: Any = ()) -> None:
        self._scheme, self._theta = _REPLAY, 1.0
        watchers = watchers_of(self._design(True))
        # A path's extreme is missed by the size of one step.
        self.order = (
            getattr(self._process, "hurst", 0.5)
            if watchers.bridges
            else min(watchers.order, 1 if watchers.sums else math.inf)
        )
        span = np.array(self.problem.span)
        panels = None if self.order == math.inf else (span, _FEWEST_STEPS)
        self.schedule = Schedule(*self._times, self.payoff.dates, dt, panels)

    def sampler(self, level: int, *, coupled: bool = False) -> SdeSampler:
        sampler = _Simulated(self, level, coupled)
        sampler.rows += ((sampler.steps or 0) + 1) * len(self.problem.states)
        sampler.cost += 100 * sampler.rows
        return sampler

    def block_arguments(self, level: int) -> Callable[[Draw], dict[str, Any]]:
        times = self.schedule.at(level).step_times()
        return functools.partial(_given_paths, self._simulate, self._process, times)

    def quantity(self, name: str) -> np.ndarray:
        return Source.quantity(self, name)

    def with_quantity(self, name: str, value: np.ndarray) -> Self:
        process, extra = split_params(self._process, {**self._own, name: value}, list(self._own))
        other = type(self)(process, self._simulate, self._question, self._times, extra)
        other._scheme, other._theta, other.schedule = self._scheme, self._theta, self.schedule
        return other

    def recipe(self, draw: Draw, path: int, level: int) -> str:
        times = self.schedule.at(level).step_times()
        listed = (
            f"np.linspace({times[0]:.15g}, {times[-1]:.15g}, {len(times)})"
            if self.schedule.grid.is_even
            else times.tolist()
        )
        return (
            f"Replay it with il.simulate(process, {listed}, paths={len(draw.paths)}, "
            f"rng={derive_key(draw.seed, draw.paths.start)}).x[{path - draw.paths.start}]"
        )


def _given_paths(simulate: Simulate, process: Any, times: np.ndarray, draw: Draw) -> dict[str, Any]:
    x = simulate(process, times, paths=len(draw.paths), rng=derive_key(draw.seed, draw.paths.start)).x
    return {_PATHS.attr: x.ravel(), _POINTS.attr: len(times), **start_arguments(x[:, 0].reshape(len(x), -1))}


class _Simulated(SdeSampler):
    has_mirror = False

    def is_smooth(self, nudge: Any) -> bool:
        return False
