"""Trackers on a diffusion: what each remembers, and how a step and its Brownian bridge change that."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from itolab.expr import loops, ops
from itolab.expr.nodes import FALSE, FLOAT, ZERO, Node, constant
from itolab.expr.tensor import Tensor
from itolab.expr.walk import substitute
from itolab.montecarlo.crests import at_kink, first_crest, next_crest
from itolab.montecarlo.edges import OUT_OF_REACH, repulsion
from itolab.montecarlo.followed import Followed
from itolab.montecarlo.jump_bridges import across_jumps
from itolab.montecarlo.payoff import Watch
from itolab.sde import streams
from itolab.sde.coefficients import TIME
from itolab.sde.dynamics import Dynamics
from itolab.sde.equation import Equation, with_component
from itolab.sde.increments import Increments, Projection, bridge_maximum
from itolab.sde.schemes.exact import CONSTANT, GEOMETRIC
from itolab.sde.state import State
from itolab.sde.walls import hitting_fraction

Memory = dict[str, Node]
SURVIVAL = "survival"
_NEVER = constant(math.inf)


class Move(NamedTuple):
    """One step from ``t``. ``stages`` are the states before it, before and after its diffusion, and after it."""

    t: Node
    w: Increments
    stages: tuple[State, State, State, State]


def _prefixed(prefix: str, memory: Memory) -> Memory:
    return {prefix + key: value for key, value in memory.items()}


def _along(response: Tensor) -> Projection:
    return lambda dW: (response @ dW).at()


def _either_way(watch: Watch, equation: Equation) -> Watch:
    """With side 0, if it waits for a periodic component to arrive at a level from any direction."""
    periodic = {equation.x.at(wall.component) for wall in equation.walls if wall.action == "periodic"}
    if watch.has_direction or watch.dates is not None or watch.g not in periodic:
        return watch
    if equation.stated.jumps:
        raise ValueError(
            "a jump of a periodic state can pass a level either way round, so HittingTime needs "
            "direction='up' or 'down', for the first time at or beyond the level"
        )
    return watch._replace(side=0)


class Watchers:
    """All the watches of one path. Their memory is by name, beside the model's own.

    Each source of a bridge's randomness has a number: ``bridges`` for the extremes, ``sums`` for the integrals.
    A ``barrier`` needs none: the path keeps its chance of not having met it, which leaves the payoff continuous.
    """

    def __init__(
        self, watches: Sequence[Watch], dynamics: Dynamics, *, is_positive: bool, is_brownian: bool
    ) -> None:
        equation = dynamics.equation
        watches = [_either_way(watch, equation) for watch in watches]
        self.watches, self.dynamics = watches, dynamics
        continuous = [watch for watch in watches if watch.dates is None]
        self.bridges = list(dict.fromkeys((w.g, w.side) for w in continuous if w.kind in ("extreme", "hit")))
        self.sums = list(dict.fromkeys(w.g for w in continuous if w.kind in ("integral", "average")))
        self._extremes = [
            Followed(g, dynamics, may_take_log=is_positive, is_brownian=is_brownian) for g, _ in self.bridges
        ]
        self._integrands = [
            Followed(g, dynamics, may_take_log=False, is_brownian=is_brownian) for g in self.sums
        ]
        self._hits = [watch for watch in continuous if watch.kind == "hit"]
        self.barrier: tuple[Watch, Followed] | None = None
        # No bridge follows a g that has steps.
        orders = [1 / (1 + each.may_step) for each in self._extremes]
        self.order = min([math.inf, *orders, *(2 / (1 + each.may_step) for each in self._integrands)])
        are_apart = equation.has_separate_noises and all(
            each.component is not None for each in self._extremes
        )
        self._rise_together = is_brownian and len({g for g, _ in self.bridges}) > 1 and not are_apart
        self.follows_jumps = False
        if (
            is_brownian
            and len(self.bridges) == 1
            and not self.sums
            and dynamics.scheme in (CONSTANT, GEOMETRIC)
        ):
            (followed,), (watch, *others) = self._extremes, continuous
            if followed.component is not None and dynamics.equation.stated.jumps:
                self.order, self.follows_jumps = math.inf, True
            elif followed.component is not None and followed.has_constant_noise and not others:
                self.order = math.inf
                if watch.threshold is not None and not dynamics.equation.domain:
                    self.barrier, self.bridges, self._extremes, self._hits = (watch, followed), [], [], []

    def orders_at_edges(self) -> list[Node]:
        """At a state, those of the chances of arriving at the domain's edges, which a drift may all but prevent."""
        equation, orders = self.dynamics.equation, []
        for watch in self.watches:
            level = watch.level if watch.kind == "hit" else watch.threshold
            if watch.dates is not None or level is None or self.barrier:
                continue
            for edge in self._bridge_of(watch)[1].edges:
                if edge.number is None:
                    at_edge = equation.x.matching(with_component(equation.x, edge.component, edge.level))
                    power = repulsion(equation, edge, TIME, equation.x)
                    is_slow = ops.equal(substitute([watch.g], at_edge)[0], level) & (power < OUT_OF_REACH)
                    orders.append(ops.select(is_slow, ops.maximum(1 - power, 0.02), math.inf))
        return orders

    def _bridge_of(self, watch: Watch) -> tuple[int, Followed]:
        number = self.bridges.index((watch.g, watch.side))
        return number, self._extremes[number]

    def _height(self, watch: Watch) -> Node:
        assert watch.level is not None
        return self._bridge_of(watch)[1].height(watch.level) * watch.side

    def _gap(self, t: Node, state: State) -> Node:
        assert self.barrier is not None
        watch, followed = self.barrier
        assert watch.threshold is not None
        return ops.maximum(watch.side * (followed.height(watch.threshold) - followed.value(t, state)), 0)

    def start(self, t: Node, state: State) -> Memory:
        memory: Memory = {}
        if self.barrier:
            memory = {SURVIVAL: ops.minimum(self._gap(t, state) * 1e300, 1), "gap": self._gap(t, state)}
        for k, followed in enumerate(self._integrands):
            memory |= {f"sum{k}": ZERO, f"spread{k}": ZERO, f"integrand{k}": followed.value(t, state)}
        for k, (followed, (_, side)) in enumerate(zip(self._extremes, self.bridges, strict=True)):
            memory[f"top{k}"] = memory[f"height{k}"] = side * followed.value(t, state)
            if followed.may_turn:
                memory |= _prefixed(f"crest{k}.", first_crest(memory[f"top{k}"]))
        for watch in self._hits:
            is_there = memory[f"top{self._bridge_of(watch)[0]}"] >= self._height(watch)
            is_there = is_there if watch.side else FALSE
            memory[watch.value.attr] = ops.select(is_there, t, _NEVER)
        for watch in self.watches:
            if watch.dates is not None:
                memory[watch.value.attr] = {"extreme": -_NEVER, "hit": _NEVER}.get(watch.kind, ZERO)
        return memory

    def at_date(self, memory: Memory, t: Node, state: State, weights: Sequence[tuple[Node, Node]]) -> Memory:
        """Take in the present state. Each set of dates says whether this is one, and the time since its last."""
        memory = dict(memory)
        at = {TIME: t, **self.dynamics.equation.x.matching(self.dynamics.visible(state))}
        for watch in self.watches:
            if watch.dates is not None:
                (g,), (is_date, length), old = (
                    substitute([watch.g], at),
                    weights[watch.dates],
                    memory[watch.value.attr],
                )
                if watch.level is not None:
                    new = ops.select(watch.side * g >= watch.side * watch.level, ops.minimum(old, t), old)
                elif watch.kind == "extreme":
                    new = ops.maximum(old, watch.side * g)
                else:
                    new = old + (g * length if watch.kind == "integral" else g)
                memory[watch.value.attr] = ops.select(is_date, new, old)
        return memory

    def advance(self, memory: Memory, move: Move) -> tuple[State, Memory]:
        memory, h = dict(memory), move.w.h
        if self.barrier:
            gap, variance = (
                self._gap(move.t + h, move.stages[-1]),
                self.barrier[1].rate(move.t, move.stages[0]) * h,
            )
            memory[SURVIVAL] *= 1 - ops.exp(memory["gap"] * gap * (-2 / (variance + 1e-300)))
            memory["gap"] = gap
        for k, followed in enumerate(self._integrands):
            value = followed.value(move.t + h, move.stages[-1])
            memory[f"sum{k}"] += (memory[f"integrand{k}"] + value) * (0.5 * h)
            memory[f"spread{k}"] += ops.times(followed.rate(move.t, move.stages[0]), h * h * h / 12)
            memory[f"integrand{k}"] = value
        if self.follows_jumps:
            return self._cross_jumps(memory, move), memory
        for k, (_, side) in enumerate(self.bridges):
            (self._cross if side else self._circle)(memory, k, move)
        return move.stages[-1], memory

    def _cross_jumps(self, memory: Memory, move: Move) -> State:
        (followed,), ((_, side),), equation = self._extremes, self.bridges, self.dynamics.equation
        assert followed.component is not None
        rate = equation.unconfined.variance(move.t, Tensor.full(equation.x.shape, 1.0)).at(followed.component)
        names, levels = ["top0", *(w.value.attr for w in self._hits)], [*map(self._height, self._hits)]
        state, (top, *times) = across_jumps(
            self.dynamics, move, (followed.component, side, rate), levels, [memory[name] for name in names]
        )
        memory.update(zip(names, [top, *times], strict=True))
        return state

    def _cross(self, memory: Memory, number: int, move: Move) -> None:
        """Sample how high the bridge rose, and when it first met each level."""
        followed, (g, side), (t, w, stages) = self._extremes[number], self.bridges[number], move
        stream, first = streams.TRACKERS + 3 * number, memory[f"height{number}"]
        start = first if stages[1] is stages[0] else side * followed.value(t, stages[1])
        end, last = (side * followed.value(t + w.h, stage) for stage in stages[2:])
        early = followed.rate(t, stages[1])
        variance = (
            early if followed.has_constant_noise else 0.5 * (early + followed.rate(t + w.h, stages[2]))
        ) * w.h
        response = followed.response(t, stages[1]) * side
        source = streams.SPACE_TIME if self._rise_together else stream
        exponential = w.bridge_exponential(source, constant(0, w.index.kind), _along(response), early)
        if not (self._rise_together and self.dynamics.equation.walls):  # whose bridges may be these very ones
            exponential = followed.exponential_at_edges(exponential, side, (start, end), variance, stages)
        top = bridged = start + bridge_maximum(end - start, variance, exponential)
        if followed.may_turn:
            name = f"crest{number}."
            past = {key.removeprefix(name): value for key, value in memory.items() if key.startswith(name)}
            crest, peak = next_crest(past, first, last, w.h, variance)
            memory |= _prefixed(name, crest)
            top = ops.maximum(top, peak)
        if followed.may_kink:
            corner = at_kink(lambda share: side * followed.on_chord(t, w.h, *stages[1:3], share), start, end)
            top = ops.maximum(top, corner)
        if followed.edges:
            top = ops.maximum(followed.confined(top, side, t, stages), ops.maximum(start, end))
        at_wall = followed.at_walls(side, stages)
        highest = top if last is end else ops.maximum(top, last)
        highest = highest if at_wall is None else ops.maximum(highest, at_wall)
        memory[f"top{number}"] = ops.maximum(memory[f"top{number}"], highest)
        memory[f"height{number}"] = last
        for watch in self._hits:
            if (watch.g, watch.side) != (g, side):
                continue
            level, old = self._height(watch), memory[watch.value.attr]

            def time(zero: Node, level: Node = level) -> list[Node]:
                return [
                    t
                    + w.h * hitting_fraction(level - start, level - end, variance, stream + 1, w.index, zero)
                ]

            is_open = old >= math.inf
            (new,) = loops.only_where(is_open & (top >= level), time, [old])
            if followed.may_turn:
                # Only a crest met the level. A third is on no later grid, so the levels show how vague that time is.
                new = ops.select(is_open & (top >= level) & (bridged < level), t + w.h / 3, new)
            if at_wall is not None:
                wall_time = ops.minimum(stages[-1].memory["event_time"], t + w.h)
                by_wall = ops.select(at_wall > level, ops.minimum(new, wall_time), wall_time)
                new = ops.select(is_open & (at_wall >= level), by_wall, new)
            memory[watch.value.attr] = (
                new if last is end else ops.select(last >= level, ops.minimum(new, t + w.h), new)
            )

    def _circle(self, memory: Memory, number: int, move: Move) -> None:
        """When a periodic component first met each level, by either way round."""
        followed, (t, w, stages), equation = self._extremes[number], move, self.dynamics.equation
        lower, upper = (edge.level for edge in followed.edges if edge.action == "periodic")
        assert followed.component is not None
        k, x, period = followed.component, stages[1].x, upper - lower
        start, rise, rate = x.at(k), stages[2].x.at(k) - x.at(k), followed.rate(t, stages[1])
        # The number of turns is the one that leaves the step nearest to Euler's.
        guess = equation.drift(t, x).at(k) * w.h + equation.noise(t, x, w.dW).at(k)
        rise += period * ops.rint(ops.select(stages[1].memory["stopped"], 0, guess - rise) / period)
        stream = streams.TRACKERS + 3 * number
        for watch in self._hits:
            if (watch.g, watch.side) != self.bridges[number]:
                continue
            level, old = watch.level, memory[watch.value.attr]
            assert level is not None
            ahead = level - start - period * ops.floor((level - start) / period)
            way = ops.select(ahead * (ahead - rise) <= (period - ahead) * (period - ahead + rise), 1.0, -1.0)
            gap, response = ops.select(way > 0, ahead, period - ahead), followed.response(t, stages[1]) * way
            exponential = w.bridge_exponential(stream, constant(0, w.index.kind), _along(response), rate)

            def time(zero: Node, ends: tuple[Node, Node] = (gap, gap - way * rise)) -> list[Node]:
                return [t + w.h * hitting_fraction(*ends, rate * w.h, stream + 1, w.index, zero)]

            is_met = bridge_maximum(way * rise, rate * w.h, exponential) >= gap
            is_met &= (old >= math.inf) & (level >= lower) & (level <= upper)
            (memory[watch.value.attr],) = loops.only_where(is_met, time, [old])

    def values(
        self, memory: Memory, elapsed: Node, counts: Sequence[Node], normals: Sequence[Node]
    ) -> dict[Node, Node]:
        """What the payoff sees. ``counts`` are the dates so far, and each integral has one of the ``normals``."""
        values = {}
        for watch in self.watches:
            if watch.dates is None and self.barrier:
                continue
            if watch.dates is None and watch.kind == "extreme":
                number, followed = self._bridge_of(watch)
                value = watch.side * memory[f"top{number}"]
                value = ops.exp(value) if followed.is_log else value
            elif watch.dates is None and watch.kind != "hit":
                k = self.sums.index(watch.g)
                value = self._integral(memory, k, normals[k])
                if watch.kind == "average":
                    value = ops.select(elapsed > 0, value / elapsed, memory[f"integrand{k}"])
            else:
                value = memory[watch.value.attr] * (watch.side if watch.kind == "extreme" else 1)
                if watch.kind == "average" and watch.dates is not None:
                    value = value / ops.cast(counts[watch.dates], FLOAT)
            values[watch.value] = value
        return values

    def averaged(self, columns: list[Node], memory: Memory) -> list[Node]:
        """Over whether the barrier was met."""
        if not self.barrier:
            return columns
        watch, survival = self.barrier[0], memory[SURVIVAL]
        ends = (
            (math.inf, -math.inf) if watch.kind == "hit" else (-watch.side * math.inf, watch.side * math.inf)
        )
        missed, met = (substitute(columns, {watch.value: constant(end)}) for end in ends)
        return [
            ops.select(
                ops.equal(survival, 0), b, ops.select(ops.equal(survival, 1), a, b + survival * (a - b))
            )
            for a, b in zip(missed, met, strict=True)
        ]

    def _integral(self, memory: Memory, k: int, normal: Node) -> Node:
        """The trapezoids, plus one normal for the areas of all the bridges between them."""
        followed, total, spread = self._integrands[k], memory[f"sum{k}"], ops.sqrt(memory[f"spread{k}"])
        equation = followed.equation
        is_free = followed.has_constant_noise and not (equation.domain or equation.walls)
        if not (is_free or self.sums[k].op == "log"):
            # No normal is as large as 9, so the sign is kept. A quotient of abs would count as a jump.
            spread = ops.minimum(spread, abs(total) * (1 / 9))
        return total + spread * normal
