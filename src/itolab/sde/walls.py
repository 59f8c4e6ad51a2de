"""Meeting a boundary within a step, by the Brownian bridge between the step's two ends."""

import math

from itolab.engine.program import Record, Variables
from itolab.expr import loops, ops
from itolab.expr.nodes import FALSE, FLOAT, INT, TRUE, Node, constant, symbol
from itolab.expr.tensor import Tensor, derived, elementwise
from itolab.sde import streams
from itolab.sde.boundaries import Wall
from itolab.sde.equation import Equation, with_component
from itolab.sde.increments import Increments, bridge_maximum
from itolab.sde.state import State

_RECORDED = symbol("$recorded_events", INT)
_OUT_OF_REACH = 19.0  # a crossing's chance is exp(-2 a b / variance), here below 1e-16


def first_memory(equation: Equation) -> dict[str, Node]:
    """How often the boundary was met; when and at which wall it last was; whether the path has stopped."""
    if not equation.walls:
        return {}
    zero = constant(0, INT)
    return {"events": zero, "event_time": constant(math.inf), "event_wall": zero, "stopped": FALSE}


def event_records(equation: Equation, state: State, at_end: Node) -> tuple[Variables, list[Record]]:
    """Records of the ``events`` and their ``count``. Several within one step share the time of the last."""
    if not equation.walls:
        return {}, []
    is_new = state.memory["events"] > _RECORDED
    count = _RECORDED + ops.cast(is_new, INT)
    event = state.memory["event_time"], ops.cast(state.memory["event_wall"], FLOAT)
    return {_RECORDED: (0, count)}, [
        Record("events", event, slot=_RECORDED, when=is_new),
        Record("count", (count,), when=at_end),
    ]


def event_summary(equation: Equation, state: State, start: Node) -> tuple[Node, ...]:
    """What a step must get right besides the state: when the path stopped, and how often it fired."""
    if not equation.walls:
        return ()
    actions, memory = {wall.action for wall in equation.walls}, state.memory
    # The root's two moments give the mean time, with less sampling noise than the time's own.
    stop = ops.select(memory["stopped"], ops.sqrt(memory["event_time"] - start), 0)
    summary = {"absorb": stop, "reset": ops.cast(memory["events"], FLOAT)}
    return tuple(value for action, value in summary.items() if action in actions)


def meet_walls(equation: Equation, t: Node, before: Tensor, after: State, w: Increments | None) -> State:
    """Apply the boundary to a move from ``before``. With no increments, the move is a jump at ``t``."""
    x, y, memory = before, after.x, dict(after.memory)
    earliest, met = constant(math.inf), memory["event_wall"]
    stops, unstopped = FALSE, None
    for number, wall in enumerate(equation.walls):
        # Reflections come in infinite bursts, so only a path's first contact counts as an event.
        is_event = memory["events"] < 1 if wall.action in ("reflect", "periodic") else TRUE
        if wall.action == "periodic" and w is None:  # a jump over the seam does not touch it
            continue
        if wall.action == "absorb" and unstopped is None:
            unstopped = y  # every such wall must see the whole move, to tell which is met first
        end = unstopped if wall.action == "absorb" and unstopped is not None else y
        overshoot, fraction = _crossing(equation, t, x, end, wall, number, w, is_event, ~memory["stopped"])
        fraction = ops.select(is_event, fraction, math.inf)
        is_first = fraction < earliest
        earliest, met = ops.minimum(earliest, fraction), ops.select(is_first, number, met)
        stops = ops.select(is_first, TRUE if wall.action == "absorb" else FALSE, stops)
        if wall.action == "reflect" and wall.momentum is None:
            y = with_component(
                y, wall.component, y.at(wall.component) - wall.side * ops.maximum(overshoot, 0)
            )
        elif wall.action == "reset":
            y = elementwise(ops.select, fraction <= 1, _reset(equation, t, y, wall, fraction, w), y)
        elif wall.action == "absorb":
            stopped = _at_the_wall(equation, t, x, after.x, wall, fraction, w)
            y = elementwise(ops.select, is_first, stopped, y)
    y, happened = equation.wrap(equation.within(equation.bounce(y), "reflect", "absorb")), earliest <= 1
    time = t if w is None else t + earliest * w.h
    memory["events"] += ops.cast(happened, INT)
    memory["event_time"] = ops.select(happened, time, memory["event_time"])
    memory["event_wall"] = met
    moved = State(y, {**memory, "stopped": stops})
    return State(before, after.memory).where(after.memory["stopped"], moved)


def shown(equation: Equation, x: Tensor) -> Tensor:
    """A path that is past its level again within one step fires at the start of the next."""
    return equation.within(x, "reset")


def _may_be_correlated(equation: Equation) -> bool:
    """Whether walls act on several components that could share a noise."""
    return not equation.has_separate_noises and len({wall.component for wall in equation.walls}) > 1


def _crossing(
    equation: Equation,
    t: Node,
    x: Tensor,
    y: Tensor,
    wall: Wall,
    number: int,
    w: Increments | None,
    timed: Node,
    moving: Node,
) -> tuple[Node, Node]:
    """How far the path went beyond the wall, and at what fraction of the step it first met it (or inf)."""
    start, end = (wall.side * (wall.level - z.at(wall.component)) for z in (x, y))
    if w is None:
        return -end, ops.select(end <= 0, 0, math.inf)
    rate = equation.variance(t, x).at(wall.component)
    variance, stream = rate * w.h, streams.WALLS + 3 * number

    def project(increment: Tensor) -> Node:
        return wall.side * equation.noise(t, x, increment).at(wall.component)

    def farthest(zero: Node) -> list[Node]:
        drift = wall.side * equation.drift(t, x).at(wall.component)
        source = streams.SPACE_TIME if _may_be_correlated(equation) else stream
        height = w.bridge_exponential(source, zero, project, rate, drift)
        return [bridge_maximum(start - end, variance, height) - start]

    is_near = moving & (start * end <= _OUT_OF_REACH * variance)
    if wall.action == "periodic":
        is_near &= timed
    (overshoot,) = loops.only_where(is_near, farthest, [ops.maximum(-start, -end)])

    def hitting_time(zero: Node) -> list[Node]:
        return [hitting_fraction(start, end, variance, stream + 1, w.index, zero)]

    return overshoot, loops.only_where(moving & timed & (overshoot >= 0), hitting_time, [math.inf])[0]


def hitting_fraction(start: Node, end: Node, variance: Node, stream: int, index: Node, zero: Node) -> Node:
    """When a bridge that meets a level first does, given its gaps to it at both ends. It uses two streams."""
    # The ratio of the times before and after the hit is inverse Gaussian.
    a, b = ops.maximum(start, 0), abs(end)
    p = 0.5 * variance * loops.draw("normal", stream, index, zero)[0] ** 2
    d = a * b + p + ops.sqrt(p * (p + 2 * a * b))
    is_early = loops.draw("uniform", stream + 1, index, zero)[0] * (d + a * b) <= d
    return ops.select(a > 0, ops.select(is_early, a * a / (a * a + d), d / (d + b * b)), 0)


def _at_the_wall(
    equation: Equation, t: Node, x: Tensor, y: Tensor, wall: Wall, fraction: Node, w: Increments | None
) -> Tensor:
    """The state at a hit: the bridge from ``x`` to ``y``, given that one component is then at the level."""
    k, state = wall.component, y if w is None else x + (y - x) * fraction
    if w is not None and equation.size > 1:
        # H is independent of both ends, so it serves as the bridge's normal.
        state = (state + equation.noise(t, x, w.H) * ops.sqrt(12 * fraction * (1 - fraction))).stored()
        loadings = equation.loadings(t, x)
        covariance = equation.noise(t, x, derived(w.H.shape, lambda j: loadings.at(k, j), loadings)).stored()
        own = covariance.at(k)
        state = state + covariance * ops.select(own > 0, (wall.level - state.at(k)) / own, 0)
        # The others have met no wall so far.
        for other in (each for each in equation.walls if each.component != k and each.action != "periodic"):
            gap = abs(other.level - state.at(other.component))
            state = with_component(state, other.component, other.level - other.side * gap)
    return with_component(state, k, wall.level)


def _reset(
    equation: Equation, t: Node, y: Tensor, wall: Wall, fraction: Node, w: Increments | None
) -> Tensor:
    """Restart from the target, and spend the rest of the step on the noise that followed the hit."""
    k, target = wall.component, wall.target
    at_level = with_component(y, k, wall.level)
    at_target = with_component(y, k, target)
    for component, amount in wall.additions:
        at_target = with_component(at_target, component, at_target.at(component) + amount)
    if w is None:
        return at_target
    now, left = t + fraction * w.h, (1 - fraction) * w.h
    (drift, variance), (new_drift, new_variance) = (
        (equation.drift(now, z), equation.variance(now, z).at(k)) for z in (at_level, at_target)
    )
    noise = y.at(k) - wall.level - drift.at(k) * left
    # Where the drift runs away towards the level, the overshoot is not noise.
    is_noise = noise * noise <= 2 * _OUT_OF_REACH * variance * w.h
    noise = ops.select(is_noise, noise, equation.noise(now, at_level, w.dW).at(k) * ops.sqrt(1 - fraction))
    noise = noise * ops.select(variance > 0, ops.sqrt(new_variance / variance), 0)
    restarted = at_target + (new_drift - drift) * left
    return with_component(restarted, k, at_target.at(k) + new_drift.at(k) * left + noise)
