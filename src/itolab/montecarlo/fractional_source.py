"""An equation with fractional noise as a source of samples: its noise is the skeleton of the ordinary program."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from itolab.engine.program import Program
from itolab.fractional.driven import driven, even_step
from itolab.fractional.noise import Fill
from itolab.fractional.pilot import choose_step
from itolab.gaussian.spacing import from_zero
from itolab.montecarlo.estimate import Estimate
from itolab.montecarlo.expectation import Task, estimate, one_value_each
from itolab.montecarlo.payoff import Question
from itolab.montecarlo.schedule import Schedule, wanted_times
from itolab.montecarlo.sde_program import payoff_program, watchers_of
from itolab.montecarlo.sde_sampler import SdeSampler
from itolab.montecarlo.sde_source import SdeSource, split_params
from itolab.montecarlo.source import TILE, Bridge, Draw, Nudge
from itolab.random.seeds import derive_key
from itolab.sde.model import SDE

_FEWEST_STEPS = 16


def expect_fractional(
    model: Any,
    task: Task,
    t: Any,
    *,
    t0: float = 0.0,
    x0: Any = None,
    dt: float | None = None,
    method: str | None = None,
    params: Mapping[str, Any] | None = None,
) -> Estimate:
    model, extra = split_params(model, params, task.question.names().accepted)
    source = FractionalSource(model, task.question, (t0, wanted_times(t, t0)), x0, extra)
    if source.is_by_path:
        task = task._replace(request=one_value_each(task.request, source.problem.paths))
    source.plan(method, dt)
    return estimate(source, task, t)


class FractionalSource(SdeSource):
    """Trackers take the paths as straight between the steps, and the levels show what that misses."""

    is_brownian = False

    def __init__(
        self,
        model: Any,
        question: Question,
        times: tuple[float, np.ndarray],
        x0: Any,
        extra: Mapping[str, Any],
    ) -> None:
        self._whole, self._start = model, model.x0 if x0 is None else x0
        equations, x0, self.driver, self._choose = driven(model, x0, times[0])
        super().__init__(equations, question, times, x0, extra)
        self.model, self.params = model.describe(), {**self.params, "hurst": self.driver.hurst}

    def plan(self, method: str | None, dt: float | None, wrt: Sequence[str] = ()) -> None:
        chosen, (first, last) = self._choose(self.problem, method), self.problem.span
        self._scheme, self._theta, self.method = chosen.scheme, 1.0, chosen.scheme.name
        watchers = watchers_of(self._design(True))
        self.order = min(
            chosen.order, self.driver.hurst if watchers.bridges else 1 if watchers.sums else math.inf
        )
        if chosen.own_pilot and self.order == chosen.order:
            self.headroom = max(round(3.5 - 6 * self.driver.hurst), 0)
        if dt is None and self.order < math.inf:
            dt = (last - first) / _FEWEST_STEPS
            if not chosen.scheme.is_exact and not chosen.own_pilot:
                dt = min(dt, 2 * choose_step(self.problem, chosen, self.driver).dt)
        self.schedule = Schedule(*self._times, self.payoff.dates)
        if dt is not None:
            self.schedule = Schedule(*self._times, self.payoff.dates, even_step(self.schedule.edges, dt))

    def sampler(self, level: int, *, coupled: bool = False) -> SdeSampler:
        return _FractionalSampler(self, level, coupled)

    def quantity(self, name: str) -> np.ndarray:
        is_price = not isinstance(self._whole, SDE) and name in ("x0", "S", "V")
        if is_price and name == "V":
            raise ValueError("the variance starts at xi, so write wrt='xi'")
        return super().quantity("S" if is_price else name)

    def with_quantity(self, name: str, value: np.ndarray) -> Self:
        model, x0, extra = self._whole, self._start, self._extra
        if name in model.params:
            model = model.with_params({name: value})
        elif name == "hurst":
            model = model.replace(hurst=float(value))
        elif name in extra or isinstance(model, SDE):
            return super().with_quantity(name, value)
        else:
            x0 = value
        other = copy.copy(self)
        FractionalSource.__init__(other, model, self._question, self._times, x0, extra)
        if other._choose(other.problem, self.method).scheme is not self._scheme:
            raise ValueError(f"method {self.method!r} does not serve {name}={value}")
        return other


def _with_noise(
    arguments: Callable[[Draw], Mapping[str, Any]],
    fill: Fill,
    scales: np.ndarray,
    noises: int,
    extras: int,
    draw: Draw,
) -> Mapping[str, Any]:
    tiles, steps = -(-len(draw.paths) // TILE), len(scales)
    increments = np.empty((tiles * TILE, steps, noises))
    fill(increments, derive_key(draw.seed), draw.paths.start, 1)
    normals = np.zeros((tiles, extras + steps * noises, TILE))
    factors = draw.sign * scales.repeat(noises)[:, None]
    np.multiply(increments.reshape(tiles, TILE, -1).mT, factors, out=normals[:, extras:])
    return arguments(draw._replace(normals=normals, bridge=Bridge(normals.shape[1], 0, None, 0)))


class _FractionalSampler(SdeSampler):
    def __init__(self, source: FractionalSource, level: int, coupled: bool) -> None:
        super().__init__(source, level, coupled)
        t, watchers = from_zero(source.schedule.at(level).step_times()), watchers_of(self._design)
        self._driver, extras = source.driver, len(watchers.sums) + len(watchers.bridges)
        noise = source.driver.on(t), np.diff(t) ** -0.5, self._design.normals, extras
        self.block_arguments = functools.partial(_with_noise, self.block_arguments, *noise)
        numbers = (len(t) - 1) * self._design.normals
        self.rows, self.cost = self.rows + numbers, self.cost + 150 * numbers

    def program(self, draw: Draw | None) -> Program:
        return payoff_program(self._design, self._coupled, "whole")

    def bridge(self, *, detailed: bool) -> None:
        return None

    def is_smooth(self, nudge: Nudge) -> bool:
        return getattr(nudge.above, "_driver", None) == self._driver and super().is_smooth(nudge)
