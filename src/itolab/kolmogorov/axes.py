"""Where each component can go, and what happens at each end: Feller's classification, done numerically."""

import math
from typing import Any, NamedTuple

import numpy as np

from itolab.expr.nodes import Node
from itolab.kolmogorov.charts import Chart
from itolab.kolmogorov.ends import ABSORB, ENTRANCE, EXIT, OPEN, PERIODIC, REFLECT, RESET
from itolab.kolmogorov.evaluation import evaluate, terms_of
from itolab.sde.coefficients import TIME
from itolab.sde.jumps import jump_normal
from itolab.sde.problem import Problem
from itolab.sde.time_features import crossings

_KINDS = {"absorb": ABSORB, "reflect": REFLECT, "periodic": PERIODIC, "reset": RESET}
_FARTHEST_LOG = 300.0
_DECADES = 10.0 ** np.arange(-130, 13)


class UnsupportedError(ValueError):
    """A mesh cannot hold this model."""


class Axis(NamedTuple):
    """``limits`` are in the mesh's coordinate. ``levels`` and a reset's ``target`` are states."""

    chart: Chart
    limits: tuple[float, float]
    kinds: tuple[int, int]
    levels: tuple[float, float]
    target: float | None = None


class Pole(NamedTuple):
    """A point where the noise dies. The mesh stops ``depth`` short of it."""

    level: float
    depth: float
    kind: int
    is_attainable: bool
    has_finite_speed: bool


class _Probe:
    """The coefficients along one axis, for a few times and a few values of the other component."""

    def __init__(self, problem: Problem, component: int) -> None:
        self.problem, self.component, self.start = problem, component, problem.start[0]
        first, last = problem.span
        self.t = first + (last - first) * np.array([[0.382], [0.05], [0.83]])
        self.around = [np.array([[1.0], [0.37], [2.3]]) * (value or 0.1) for value in self.start]
        terms = terms_of(problem.equation.unconfined)
        self._roots = terms.drift[component], terms.half_covariance[component][component]

    def value(self, root: Node, x: Any, **more: Any) -> np.ndarray:
        states = [x if k == self.component else other for k, other in enumerate(self.around)]
        return np.broadcast_to(evaluate(self.problem, root, self.t, states, more), (3, np.size(x)))

    def __call__(self, x: Any) -> list[np.ndarray]:
        return [self.value(root, np.atleast_1d(x)) for root in self._roots]


def number(problem: Problem, node: Node) -> float:
    return float(evaluate(problem, node, 0.0, []))


def read_axes(problem: Problem, count: int | None = None) -> tuple[Axis, ...]:
    """Those of all the components, or of the first few."""
    if count is None and any(wall.momentum is not None for wall in problem.equation.walls):
        raise UnsupportedError("a wall that reverses a momentum has no Kolmogorov solver")
    return tuple(_read_axis(problem, component) for component in range(count or problem.equation.size))


def _read_axis(problem: Problem, component: int) -> Axis:
    name, walls = problem.states[component], {}
    for wall in problem.equation.walls:
        if wall.additions:
            raise UnsupportedError("a Reset that adds to other components has no Kolmogorov solver")
        if wall.component == component:
            walls[(wall.side + 1) // 2] = wall
    if sum(wall.action == "reset" for wall in walls.values()) > 1:
        raise UnsupportedError(f"{name} has two Resets, and the Kolmogorov solvers take one")
    ends, poles = natural_ends(problem, component)
    levels, kinds = list(ends), [REFLECT if math.isfinite(end) else OPEN for end in ends]
    for side, wall in walls.items():
        level, pole, outward = number(problem, wall.level), poles[side], 2 * side - 1
        if outward * (level - ends[side]) < 0 or (level == ends[side] and pole is None):
            levels[side], kinds[side], poles[side] = level, _KINDS[wall.action], None
        elif pole is not None and level == pole.level and wall.action != "periodic":
            poles[side] = pole._replace(kind=_kind_at_pole(pole, wall.action, name))
        elif wall.action != "reflect":
            raise ValueError(
                f"{name} stays {'below' if side else 'above'} {ends[side]:g}, so it cannot meet "
                f"{wall.action.title()} at {level:g}; move that level or leave it out"
            )
    chart = Chart(*(pole.level if pole else (2 * k - 1) * math.inf for k, pole in enumerate(poles)))
    limits = []
    for side, pole in enumerate(poles):
        if pole:
            kinds[side] = pole.kind
        limit = float(chart.to_mesh(pole.level + (1 - 2 * side) * pole.depth if pole else levels[side]))
        limits.append(limit if chart.is_identity else min(max(limit, -_FARTHEST_LOG), _FARTHEST_LOG))
    target = next((number(problem, wall.target) for wall in walls.values() if wall.action == "reset"), None)
    return Axis(chart, (limits[0], limits[1]), (kinds[0], kinds[1]), (levels[0], levels[1]), target)


def _kind_at_pole(pole: Pole, action: str, name: str) -> int:
    if action == "reflect" and pole.has_finite_speed:
        return ENTRANCE
    if action != "reflect" and pole.is_attainable:
        return _KINDS[action]
    cause = "can never leave it" if pole.is_attainable else "never reaches it without a jump"
    raise ValueError(
        f"{name} cannot have {action.title()} at {pole.level:g}: its noise dies there, and it {cause}; "
        f"leave that boundary {'or barrier ' * (action == 'absorb')}out"
    )


def natural_ends(problem: Problem, component: int) -> tuple[list[float], list[Pole | None]]:
    """The ends that the equation itself sets, whatever its walls, and which of them are poles."""
    ends = [-math.inf, math.inf] if problem.bounds is None else problem.bounds[:, component].tolist()
    poles: list[Pole | None] = [None, None]
    if problem.bounds is None and problem.structure.additive and problem.equation.size == 1:
        if abs(problem.start[0, 0]) > 0 and not problem.structure.linear and _repels_from_zero(problem):
            ends[int(problem.start[0, 0] < 0)] = 0.0
        else:
            return ends, poles
    probe = _Probe(problem, component)
    start = probe.start[component]
    for level in _silent_levels(probe):
        side = int(level > start) if level != start else int(probe(level)[0].max() < 0)
        if ends[0] < level < ends[1] and _is_impassable(probe, level, 1 - 2 * side):
            ends[side] = level
    for side, end in enumerate(ends):
        if math.isfinite(end):
            ends[side] = 0.0 if abs(end) < 1e-300 else end
            poles[side] = _pole(probe, ends[side], 1 - 2 * side, ends[1] - ends[0])
    return ends, poles


def _repels_from_zero(problem: Problem) -> bool:
    """As a Bessel process does, by a drift that is infinite there."""
    drift = terms_of(problem.equation.unconfined).drift[0]
    near = math.copysign(1e-100, problem.start[0, 0])
    return bool(evaluate(problem, drift, problem.span[0], [near]) * near > 1e-50)


def _silent_levels(probe: _Probe) -> list[float]:
    """Zero, and wherever the noise of a scalar model changes sign."""
    equation, start = probe.problem.equation.unconfined, probe.start[probe.component]
    if equation.size > 1 or probe.problem.structure.geometric or probe.problem.structure.square_root:
        return [0.0]
    loading = equation.loadings(TIME, equation.x).at(0, 0)
    x = start + (abs(start) or 1) * 1e-3 * np.sinh(np.linspace(-16, 16, 400))
    x = x[np.isfinite(values := probe.value(loading, x)[0]) & (values != 0)]
    found = crossings(lambda x: probe.value(loading, x)[0, :, None] > 0, x)[0]
    found = found[np.argsort(np.abs(found - start))[:8]]
    return [0.0, *(float(f"{level:.11g}") for level in found if abs(level) > 1e-11 * (abs(start) or 1))]


def _is_impassable(probe: _Probe, level: float, inward: int) -> bool:
    reach = abs(probe.start[probe.component] - level) or 1.0
    drift, noise = probe(level + inward * reach * np.array([0, 0.3]))
    slack = 1e-9 if level else 0.0
    if not (noise[:, 0] <= slack**2 * noise[:, 1]).all():
        return False
    is_still = (np.abs(drift[:, 0]) <= slack * np.abs(drift[:, 1])).all()
    if not (is_still or ((inward * drift[:, 0] >= 0).all() and noise[:, 1].all())):
        return False
    x = level + inward * reach * np.array([1e-6, 0.1, 1, 10])
    for term in probe.problem.equation.stated.jumps:
        for score in -7.0, 7.0:
            change = probe.value(term.change.parts[probe.component], x, **{jump_normal(0).attr: score})
            if (inward * (x + change - level) < 0).any():
                return False
    return True


def _pole(probe: _Probe, level: float, inward: int, width: float) -> Pole | None:
    """None if the end is an ordinary one, at which the coefficients are regular."""
    reach = abs(probe.start[probe.component] - level)
    depths = _DECADES[(1e-12 * abs(level) <= _DECADES) & (1e-4 * min(reach or 1e12, width) > _DECADES)]
    depths = depths if len(depths) > 1 else np.array([1, 10]) * max(1e-12 * abs(level), 1e-6 * reach)
    x = level + inward * depths
    drift, noise = (value[0] for value in probe(x))
    depths = np.abs(x - level)
    with np.errstate(all="ignore"):
        pushes = inward * drift * depths / noise
        powers = np.log(noise[1:] / noise[:-1]) / np.log(depths[1:] / depths[:-1])
        rates = np.fmax(noise / depths**2, np.abs(drift) / depths)
    usable = np.flatnonzero(np.isfinite(pushes[:-1] + powers))
    if not len(usable):  # there is no noise on this axis
        is_still = not probe(level)[0].any()
        return Pole(level, depths[0], EXIT, False, False) if is_still else None
    # Near the pole the scale density is x^-push, and the speed density x^(push - power).
    push, power = pushes[usable[0]], powers[usable[0]]
    if abs(push) < 1e-4 and power < 0.01:
        return None
    precision = 1e-8 if probe.problem.equation.size == 1 else 1e-4
    is_attainable = push < 1 - 1e-6 and power < 2 - 1e-3
    is_quick = rates * (probe.problem.span[1] - probe.problem.span[0]) > 1e2 / precision
    if reach:
        is_quick &= depths < reach * precision ** (1 / min(max(1 - push, 0.25), 1) if is_attainable else 1)
    has_finite_speed = push - power + 1 > 1e-4 and abs(power - 2) > 1e-3
    kind = ENTRANCE if push > 1e-4 and has_finite_speed else EXIT
    return Pole(level, depths[is_quick].max(initial=depths[usable[0]]), kind, is_attainable, has_finite_speed)
