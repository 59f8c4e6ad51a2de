"""Reading the barriers of a first passage, and making them ends of the mesh's axes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from itolab.core.checks import real_array
from itolab.expr.nodes import Node, constant
from itolab.expr.walk import depends_on
from itolab.kolmogorov.axes import UnsupportedError, number, read_axes
from itolab.kolmogorov.ends import RESET
from itolab.kolmogorov.evaluation import evaluate
from itolab.kolmogorov.field import Field
from itolab.kolmogorov.fokker_planck import field_of
from itolab.kolmogorov.frames import between
from itolab.kolmogorov.starts import Start
from itolab.montecarlo.payoff import Payoff, Question
from itolab.sde.boundaries import Wall
from itolab.sde.coefficients import TIME
from itolab.sde.problem import Problem
from itolab.sde.start import component_number
from itolab.sde.time_features import crossings

SIDES = ("lower", "upper")


class Barriers(NamedTuple):
    """Each level by its component and its side, which is 0 below the start and 1 above it."""

    levels: dict[tuple[int, int], Node]

    @property
    def moving(self) -> tuple[Node, ...]:
        return tuple(level for level in self.levels.values() if depends_on([level], [TIME]))

    def describe(self, problem: Problem) -> list[str]:
        return [
            f"{SIDES[side]}: {problem.states[k]} = {number(problem, level):g}"
            + " at first" * (level in self.moving)
            for (k, side), level in sorted(self.levels.items())
        ]


def entries(value: Any) -> list[Any]:
    """The levels within an argument, whatever their components."""
    return list(
        value.values()
        if isinstance(value, Mapping)
        else value
        if isinstance(value, list | tuple)
        else [value]
    )


def _by_component(value: Any, label: str, states: tuple[str, ...]) -> dict[int, Any]:
    if isinstance(value, Mapping):
        return {component_number(name, states, label): level for name, level in value.items()}
    if isinstance(value, list | tuple) or np.ndim(value):
        if len(value) != len(states):
            raise ValueError(f"{label} has {len(value)} levels for {len(states)} component(s)")
        return dict(enumerate(value))
    if value is not None and len(states) > 1:
        raise ValueError(f"{label} must say which component it bounds, as in {label}={{{states[0]!r}: ...}}")
    return {0: value}


def read_barriers(
    problem: Problem, start: Start, given: Mapping[str, Any], params: Mapping[str, Any]
) -> tuple[Problem, Barriers]:
    """The problem with absorbing walls where the barriers begin. With none given, its own walls serve."""
    values, levels = dict(problem.values), {}
    reader = Payoff(
        Question("0", {}), problem.states, problem.is_scalar, params, values, problem.start, (0, np.ones(1))
    )
    problem = dataclasses.replace(problem, values=values)
    for label, value in given.items():
        for k, item in _by_component(value, label, problem.states).items():
            is_function = callable(item) or isinstance(item, str)
            if item is None or (
                not is_function and np.isinf(real_array(item, label, allow_infinite=True)).all()
            ):
                continue
            level = reader.of_time(item, label)
            first = number(problem, level)
            if not math.isfinite(first):
                raise ValueError(f"{label} is {first} at time 0; a barrier must be finite")
            side = int(first > problem.start[0, k]) if label == "target" else SIDES.index(label)
            _check_side(problem, start, label, k, side, first)
            if (k, side) in levels:
                raise ValueError(f"target and {SIDES[side]} both give a barrier on that side; keep one")
            levels[k, side] = level
    walls = {(wall.component, (wall.side + 1) // 2): wall for wall in problem.equation.walls}
    if not levels:
        levels = {key: wall.level for key, wall in walls.items() if wall.action in ("absorb", "reset")}
        if not levels:
            raise ValueError("there is no barrier: give lower=, upper= or target=, or a model with il.Absorb")
    for (k, side), level in levels.items():
        first, wall = number(problem, level), walls.get((k, side))
        if wall and (2 * side - 1) * (first - number(problem, wall.level)) > 0:
            raise ValueError(
                f"{problem.states[k]} cannot reach {first:g}: its {wall.action.title()} boundary at "
                f"{number(problem, wall.level):g} is in the way"
            )
        if wall and wall.action == "periodic" and (k, 1 - side) not in levels:
            raise ValueError(
                f"{problem.states[k]} is periodic, so it needs a barrier on each side of its start"
            )
        walls[k, side] = Wall("absorb", k, 2 * side - 1, constant(first))
    for (k, side), wall in walls.items():
        far = walls.get((k, 1 - side))
        if (
            wall.action == "reset"
            and far
            and wall.side * (number(problem, far.level) - number(problem, wall.target)) >= 0
        ):
            raise ValueError(
                f"{problem.states[k]} is reset to beyond its barrier; make the Reset's level a barrier"
            )
    equation = dataclasses.replace(problem.equation, walls=tuple(walls.values()))
    return dataclasses.replace(problem, equation=equation), Barriers(levels)


def _check_side(problem: Problem, start: Start, label: str, k: int, side: int, level: float) -> None:
    name, x0 = problem.states[k], problem.start[0, k]
    if not start.is_point:
        bounds = (-math.inf, level) if side else (level, math.inf)
        hint = " (a start must lie on one side of its target)" * (label == "target")
        start.check_within(k, name, *bounds, f"the barriers{hint}")
    if x0 == level:
        raise ValueError(f"{name} starts on its barrier, {label} = {level:g}, so the passage takes no time")
    if (x0 > level) == side:
        raise ValueError(
            f"{label} = {level:g} is on the wrong side: it is {'below' if side else 'above'} the start, "
            f"{name} = {x0:g}; give it as {SIDES[1 - side]}= or target="
        )


def fenced_field(problem: Problem, start: Start, barriers: Barriers, horizon: float) -> Field:
    """In frames where the barriers stand still. Its span ends early if two of them meet."""
    for k in {k for (k, _), level in barriers.levels.items() if level in barriers.moving}:
        horizon = _open_until(problem, barriers, k, horizon)
    field = field_of(dataclasses.replace(problem, span=(0.0, horizon)), start)
    axes, frames = list(field.axes), list(field.frames)
    for k, axis in enumerate(axes):
        pair = [barriers.levels.get((k, side)) for side in (0, 1)]
        if any(level in barriers.moving for level in pair):
            if RESET in axis.kinds or problem.equation.stated.jumps:
                raise UnsupportedError("a moving barrier cannot be solved for together with jumps or a Reset")
            frames[k], limits = between(field, k, pair)
            axes[k] = axis._replace(limits=limits)
    return dataclasses.replace(field, axes=tuple(axes), frames=tuple(frames))


def _open_until(problem: Problem, barriers: Barriers, k: int, horizon: float) -> float:
    """The last time before a barrier meets the other end of its axis."""
    ends = read_axes(problem)[k].levels if len(barriers.levels.keys() & {(k, 0), (k, 1)}) < 2 else (0, 0)

    def gap(t: np.ndarray) -> np.ndarray:
        lower, upper = (
            evaluate(problem, barriers.levels[k, side], t, []) if (k, side) in barriers.levels else ends[side]
            for side in (0, 1)
        )
        return upper - lower + 0 * t

    t = np.linspace(0, horizon, 1025)
    gaps = gap(t)
    least = 1e-5 * gaps[0] if math.isfinite(gaps[0]) else 0.0
    if (gaps > least).all():
        return horizon
    first = int((gaps > least).argmin())
    last = crossings(lambda t: (gap(t) > least)[:, None], t[first - 1 : first + 1])[0][:1] * (1 - 1e-9)
    if np.isnan(gaps[first]) and not gap(last)[0] < 100 * least:
        raise ValueError(
            f"a barrier is undefined after time {last[0]:g}; it must have a value until all paths stop"
        )
    return float(last[0])


def check_continuous(problem: Problem, barriers: Barriers, knots: np.ndarray) -> None:
    for level in barriers.moving:
        values = evaluate(problem, level, knots, [])
        leaps = (np.diff(knots) < 1e-10 * knots[-1]) & (np.abs(np.diff(values)) > 1e-4 * np.ptp(values))
        if leaps.any():
            raise ValueError(
                f"a barrier jumps at time {knots[leaps.argmax()]:g}; make it continuous, as a steep ramp is"
            )
