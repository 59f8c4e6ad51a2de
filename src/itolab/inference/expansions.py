"""Densities of one step for any SDE, from derivatives of its graph."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from itolab.core.quadrature import unit_rule
from itolab.expr import loops, ops
from itolab.expr.derivatives import derivative, push_forward
from itolab.expr.nodes import ONE, ZERO, Node, constant, is_constant, symbol
from itolab.expr.tensor import Tensor
from itolab.expr.walk import dependents, rewrite, substitute, symbols_in
from itolab.inference.densities import LENGTH, LOG_ROOT_TWO_PI, Transition, arrival, growth, normal
from itolab.inference.diffusion import covariance_rate
from itolab.sde.coefficients import TIME, Coefficients, Frozen
from itolab.sde.equation import Equation
from itolab.sde.jumps import jump_normal

SUBSTEP, LONGEST_SUBSTEP = symbol("$substep"), symbol("$longest")
"""The limits on a step of the moment equations: times the local rate, and by itself."""

ENDS = symbol("$lower end"), symbol("$upper end")

_NODES, _HIGHEST = 4, 4.0
_MOST_SUBSTEPS = 500
_KINKS = frozenset({"select", "abs", "min", "max", "floor", "rint", "copysign", "gather", "call", "result"})


def is_smooth(equation: Equation, *more: Node) -> bool:
    """In the state, and in any more symbols."""
    stated = equation.stated
    return _KINKS.isdisjoint(node.op for node in dependents(stated.roots, [*equation.x.parts(), *more]))


@functools.lru_cache(maxsize=32)
def has_threshold(equation: Equation, unknowns: tuple[Node, ...], moves_state: bool) -> bool:
    """Whether the unknowns move a point at which a coefficient may jump, or move the state past one."""
    roots = equation.stated.roots
    places = dependents(roots, [*equation.x.parts(), TIME])
    moved = dependents(roots, [*unknowns, *equation.x.parts() * moves_state])
    return any(node.op in ("lt", "le", "floor", "rint", "copysign") for node in places & moved)


def _coefficients(equation: Equation) -> tuple[list[Node], list[list[Node]]]:
    """The drift and ``G Gᵀ``."""
    size, rates = equation.size, covariance_rate(equation, TIME, equation.x)
    flat = _plain(equation, [*equation.drift(TIME, equation.x).scalars(), *itertools.chain(*rates)])
    return flat[:size], [flat[size * k : size * (k + 1)] for k in range(1, size + 1)]


def _with_jumps(equation: Equation) -> tuple[list[Node], list[list[Node]]]:
    """`_coefficients` plus the jumps' first two moments, roughly: from two points along each of their normals."""
    drift, rates = _coefficients(equation)
    for term in equation.stated.jumps:
        used = normals_in(term)
        reach, centre = constant(math.sqrt(len(used))), dict.fromkeys(used, ZERO)
        points = [centre | {node: end} for node in used for end in (reach, -reach)] or [centre]
        for point in points:
            move, share = term.change.substituted(point).parts, term.rate / len(points)
            drift = [f + ops.times(a, share) for f, a in zip(drift, move, strict=True)]
            rates = [
                [old + ops.times(ops.times(a, b), share) for old, b in zip(row, move, strict=True)]
                for row, a in zip(rates, move, strict=True)
            ]
    return drift, rates


def normals_in(term: Any) -> list[Node]:
    """Those that a kind of jump draws."""
    used = symbols_in(term.change.parts)
    return [node for node in map(jump_normal, range(len(term.change.parts) + 1)) if node in used]


def _plain(equation: Equation, roots: Sequence[Node]) -> list[Node]:
    """In a form with cheap derivatives: all powers of a state share one logarithm, and roots have no guard."""
    moving = dependents(roots, equation.x.parts())

    def rule(node: Node, args: list[Node]) -> Node | None:
        if (
            node.op == "pow"
            and node.args[0] in moving
            and not (args[1].op == "const" and args[1].attr % 1 == 0)
        ):
            return ops.exp(args[1] * ops.log(args[0]))
        if node.op == "sqrt" and node.args[0] in moving:
            return ops.exp(0.5 * ops.log(args[0])) if args[0].op != "max" or is_smooth(equation) else None
        if node.op == "max" and is_constant(args[1], 0) and is_smooth(equation):
            return args[0]
        return None

    return rewrite(roots, rule)


class Lamperti:
    """A scalar model in the coordinate in which its noise is 1, with integrals over the step by quadrature.

    The nodes are evenly spread in the logarithm of the distance from each end of the domain that
    ``has_ends``, so a power of the state is integrated almost exactly however large the move.
    """

    def __init__(self, equation: Equation, has_ends: tuple[bool, bool]) -> None:
        self.x, self.y = equation.x.at(0), arrival(1).at(0)
        (self.drift,), ((variance,),) = _coefficients(equation)
        loading = _plain(equation, [equation.loadings(TIME, equation.x).at(0, 0)])[0]
        self.noise = loading if equation.noises == 1 else ops.exp(0.5 * ops.log(variance))
        self.trend = ops.times(self.drift, 1 / self.noise) - ops.times(derivative(self.noise, self.x), 0.5)
        self._has_ends = has_ends
        places, weights = unit_rule(_NODES)
        self._rule = [
            (*self.moved(u * self.reach), w) for u, w in zip(places.tolist(), weights.tolist(), strict=True)
        ]

    def along(self, value: Node) -> Node:
        return ops.times(derivative(value, self.x), self.noise)

    def at(self, value: Node, state: Node) -> Node:
        return substitute([value], {self.x: state})[0]

    def _odds(self, state: Node) -> Node:
        above, below = state - ENDS[0], ENDS[1] - state
        return (above if self._has_ends[0] else ONE) / (below if self._has_ends[1] else ONE)

    @property
    def reach(self) -> Node:
        """The move in the coordinate of the nodes."""
        return ops.log(self._odds(self.y) / self._odds(self.x)) if any(self._has_ends) else self.y - self.x

    def moved(self, offset: Node) -> tuple[Node, Node]:
        """The state so far on from the start in the coordinate of the nodes, and its derivative in that."""
        if not any(self._has_ends):
            return self.x + offset, ONE
        odds = self._odds(self.x) * ops.exp(offset)
        if all(self._has_ends):
            above = (ENDS[1] - ENDS[0]) * odds / (1 + odds)
            return ENDS[0] + above, above / (1 + odds)
        return (ENDS[0] + odds, odds) if self._has_ends[0] else (ENDS[1] - 1 / odds, 1 / odds)

    @functools.cached_property
    def speed(self) -> Node:
        """The derivative of the nodes' coordinate in Lamperti's."""
        return self.along(ops.log(self._odds(self.x)) if any(self._has_ends) else self.x)

    def integral(self, value: Node) -> Node:
        """Over the step in Lamperti's coordinate, divided by `reach`."""
        density = ops.times(value, 1 / self.noise)
        return ops.total(
            ops.times(self.at(density, state), pace * weight) for state, pace, weight in self._rule
        )

    @property
    def jacobian(self) -> Node:
        return -ops.log(abs(self.at(self.noise, self.y)))

    @functools.cached_property
    def potential(self) -> tuple[Node, Node, Node]:
        """The rate at which Girsanov's weight grows along a Brownian bridge, and its two derivatives."""
        value = ops.times(ops.times(self.trend, self.trend) + self.along(self.trend), -0.5)
        return value, self.along(value), self.along(self.along(value))


lamperti = functools.lru_cache(maxsize=32)(Lamperti)


@functools.lru_cache(maxsize=32)
def ait_sahalia(equation: Equation, has_ends: tuple[bool, bool]) -> Transition:
    """The log-density to third order in the step.

    The higher terms are damped as they would be in a harmonic well, so that none grows without bound.
    """
    frame, h = lamperti(equation, has_ends), LENGTH
    potential, tilt, bend = frame.potential
    pace = frame.integral(ONE)
    move, middle = frame.reach * pace, frame.moved(0.5 * frame.reach)[0]
    # The curvature's mean over the bridge, from two points with the bridge's own spread about its middle.
    spread = 0.05 * move * move + 0.1 * h
    centre = 0.5 * frame.reach + ops.times(
        frame.at(frame.along(frame.speed), middle), 0.5 * spread - 0.125 * move * move
    )
    points = [frame.moved(centre + side * ops.sqrt(spread) / pace)[0] for side in (1, -1)]
    tilt = frame.at(tilt, middle)
    stiffness = ops.times(ops.total(frame.at(bend, point) for point in points), -0.5 * h * h)

    def damped(term: Node, onset: float) -> Node:
        return ops.times(term, 1 / ops.sqrt(ops.horner(stiffness, [1, 2 / onset, 2 / onset**2])))

    first = ops.times(frame.integral(frame.trend), frame.reach) + ops.times(
        frame.integral(potential), h / pace
    )
    third = ops.times(ops.times(tilt, tilt), h**3 / 24) + ops.times(stiffness**2, move * move / (1440 * h))
    value = first + damped(ops.times(stiffness, -1 / 12), 30) + damped(third, 10) - move * move * (0.5 / h)
    # A peak far above the normal one means that the expansion has broken down, and a search must not climb it.
    value = ops.select(value < _HIGHEST, value, math.nan)
    guide = frame.x + ops.times(frame.drift, h), abs(frame.noise) * ops.sqrt(h)
    return Transition(value + frame.jacobian - (0.5 * ops.log(h) + LOG_ROOT_TWO_PI), "quadrature", guide)


@functools.lru_cache(maxsize=32)
def shoji_ozaki(equation: Equation, has_ends: tuple[bool, bool]) -> Transition:
    """The drift is made linear in Lamperti's coordinate and in time."""
    frame, h = lamperti(equation, has_ends), LENGTH
    rate = frame.along(frame.trend)
    z, push = ops.times(rate, h), ops.times(frame.along(rate), 0.5) + derivative(frame.trend, TIME)
    second = ops.select(
        abs(z) < 1e-2, ops.horner(z, [1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720]), (growth(z) - 1) / z
    )
    miss = (
        frame.reach * frame.integral(ONE)
        - ops.times(frame.trend, h * growth(z))
        - ops.times(push, h * h * second)
    )
    found = normal([miss], [[h * growth(ops.times(z, 2))]], frame.jacobian)
    return found._replace(parts=(found.parts[0] * ops.copysign(1, frame.noise),))


def second_order(
    values: Sequence[Node], x: Sequence[Node], covariance: Sequence[Sequence[Node]]
) -> list[Node]:
    """``½ Σ covariance[i][j] ∂ᵢ∂ⱼ`` of each value."""
    totals = [ZERO] * len(values)
    for i in range(len(x)):
        slopes = push_forward(values, {x[i]: ONE})
        direction = {x[j]: ops.times(covariance[i][j], 0.5 if i == j else 1) for j in range(i + 1)}
        totals = [a + b for a, b in zip(totals, push_forward(slopes, direction), strict=True)]
    return totals


def _spread_by(
    jacobian: Sequence[Sequence[Node]], covariance: Sequence[Sequence[Node]], i: int, j: int
) -> Node:
    """An entry of ``J P + P Jᵀ``."""
    one = ops.total(map(ops.times, jacobian[i], covariance[j]))
    return ops.times(one, 2) if i == j else one + ops.total(map(ops.times, jacobian[j], covariance[i]))


def jacobian_of(drift: Sequence[Node], x: Sequence[Node]) -> list[list[Node]]:
    return [list(row) for row in zip(*[push_forward(drift, {own: ONE}) for own in x], strict=True)]


@functools.lru_cache(maxsize=32)
def kessler(equation: Equation) -> Transition:
    """Normal, with the mean and the covariance to second order in the step."""
    (drift, rates), x, h = _coefficients(equation), equation.x.scalars(), LENGTH

    def generated(values: Sequence[Node]) -> list[Node]:
        first = push_forward(values, {TIME: ONE, **dict(zip(x, drift, strict=True))})
        return [a + b for a, b in zip(first, second_order(values, x, rates), strict=True)]

    moves, jacobian = (arrival(equation.size) - equation.x).scalars(), jacobian_of(drift, x)
    terms = zip(moves, drift, generated(drift), strict=True)
    misses = [move - ops.times(f + ops.times(change, 0.5 * h), h) for move, f, change in terms]
    changes = [generated(row) for row in rates]
    covariance = [
        [
            ops.times(a + ops.times(changes[i][j] + _spread_by(jacobian, rates, i, j), 0.5 * h), h)
            for j, a in enumerate(row)
        ]
        for i, row in enumerate(rates)
    ]
    return normal(misses, covariance)


def local_rate(equation: Equation, jacobian: Sequence[Sequence[Node]] | None = None) -> Node:
    """How fast the drift and the noise change the state's law. It does not depend on the states' units."""
    (drift, rates), x = _coefficients(equation), equation.x.scalars()
    jacobian, pairs = jacobian or jacobian_of(drift, x), itertools.product(range(len(x)), repeat=2)
    squares = [ops.times(jacobian[i][j], jacobian[j][i]) for i, j in pairs]
    if is_smooth(equation):
        bends = [derivative(derivative(rates[k][k], own), own) for k, own in enumerate(x)]
        squares += [ops.times(ops.times(bend, bend), 1 / 16) for bend in bends]
    return ops.sqrt(ops.sqrt(ops.total(ops.times(square, square) for square in squares)))


def _across_the_law(
    drift: Sequence[Node], x: Sequence[Node], variances: Sequence[Node], rates: Sequence[Node]
) -> tuple[list[Node], list[list[Node]]]:
    """The drift's mean and slopes from differences as wide as the law, for a drift with kinks or no graph.

    Its derivatives would jump, and so would the likelihood as a parameter moved a kink past a value.
    """
    means, columns = list(drift), []
    for own, variance, rate in zip(x, variances, rates, strict=True):
        squared = 3 * abs(variance) + ops.times(rate, 0.1 * LENGTH) + (1e-10 * own * own + 1e-200)
        stride = ops.sqrt(squared)
        sides = list(zip(*[substitute(drift, {own: own + side * stride}) for side in (1, -1)], strict=True))
        columns.append([ZERO if up is down else (up - down) / (2 * stride) for up, down in sides])
        for k, (up, down) in enumerate(sides):
            if up is not down:
                means[k] += (up + down - 2 * drift[k]) * (0.5 * variance / squared)
    return means, [list(row) for row in zip(*columns, strict=True)]


@functools.lru_cache(maxsize=32)
def moments(equation: Equation) -> Transition:
    """Normal, with the mean and the covariance that solve their own equations."""
    size = equation.size
    means, covariance, failed = moments_after(equation, [ZERO] * (size * (size + 1) // 2))
    moves = (arrival(size) - equation.x).scalars()
    return normal([move - mean for move, mean in zip(moves, means, strict=True)], covariance, failed)


def moments_after(equation: Equation, first: Sequence[Node]) -> tuple[list[Node], list[list[Node]], Node]:
    """Closed as for a normal law: the mean's move, the covariance from a lower triangle, and NaN on failure.

    Runge-Kutta steps are as long as the local rate allows, and the last takes what is left. So the result is
    continuous in the parameters, and a long gap is as accurate as a short one.
    """
    (drift, rates), x = _with_jumps(equation), equation.x.scalars()
    size, pairs = len(x), [(i, j) for i in range(len(x)) for j in range(i + 1)]
    spread = [symbol(f"$P{i},{j}") for i, j in pairs]

    def symmetric(lower: Sequence[Node]) -> list[list[Node]]:
        entries = dict(zip(pairs, lower, strict=True))
        return [[entries[max(i, j), min(i, j)] for j in range(size)] for i in range(size)]

    covariance, noises, along = symmetric(spread), [rates[i][j] for i, j in pairs], range(size)

    def expected(values: Sequence[Node]) -> list[Node]:
        return [a + b for a, b in zip(values, second_order(values, x, covariance), strict=True)]

    if is_smooth(equation):
        means, noises, pace = expected(drift), expected(noises), local_rate(equation)
        jacobian = jacobian_of(means, x)
    else:
        means, jacobian = _across_the_law(
            drift, x, [covariance[k][k] for k in along], [rates[k][k] for k in along]
        )
        pace = local_rate(equation, jacobian)
    changes = [
        *means,
        *(
            noise + _spread_by(jacobian, covariance, i, j)
            for noise, (i, j) in zip(noises, pairs, strict=True)
        ),
    ]
    count, rate = len(changes), ops.minimum(SUBSTEP / (pace + 1e-300), LONGEST_SUBSTEP)

    def stage(number: Node, left: Node, step: Node, *carried: Node) -> list[Node]:
        """One of the four stages, so that the coefficients stand in the code only once."""
        base, trial, total = (carried[k * count : (k + 1) * count] for k in range(3))
        is_first, is_last = number < 0.5, number > 2.5
        elapsed = LENGTH - left + ops.select(is_first, 0, ops.select(is_last, step, 0.5 * step))
        states = [start + move for start, move in zip(x, trial, strict=False)]
        at = dict(zip([*x, *spread], [*states, *trial[size:]], strict=True)) | {TIME: TIME + elapsed}
        allowed, *slopes = substitute([rate, *changes], at)
        step = ops.select(is_first, ops.minimum(allowed, left), step)
        weight, reach = (
            step * ops.select(is_first | is_last, 1 / 6, 1 / 3),
            step * ops.select(number < 1.5, 0.5, 1),
        )
        total = tuple(old + ops.times(slope, weight) for old, slope in zip(total, slopes, strict=True))
        trial = tuple(
            ops.select(is_last, new, old + ops.times(s, reach))
            for new, old, s in zip(total, base, slopes, strict=True)
        )
        base = tuple(ops.select(is_last, new, old) for new, old in zip(total, base, strict=True))
        return [
            ops.select(is_last, 0, number + 1),
            ops.select(is_last, left - step, left),
            step,
            *base,
            *trial,
            *total,
        ]

    opening: list[Node | float] = [*(0.0 for _ in x), *first]
    start: list[Node | float] = [0.0, LENGTH, 0.0, *opening * 3]
    _, left, _, *ended = loops.while_loop(
        lambda _, left, *rest: left > 0, stage, start, cap=4 * _MOST_SUBSTEPS
    )
    return list(ended[:size]), symmetric(ended[size:count]), ops.select(left > 0, math.nan, 0)


@functools.lru_cache(maxsize=32)
def varying_geometric(equation: Equation) -> Transition:
    """The logarithms are normal, and their moment equations only integrate the coefficients over time."""
    ones, ends = Tensor.full((equation.size,), 1.0), arrival(equation.size).scalars()
    trend = equation.drift(TIME, ones) - equation.variance(TIME, ones) * 0.5
    logs = Coefficients(Frozen.of(trend), Frozen.of(equation.diffusion(TIME, ones)))
    found = moments(Equation(logs, equation.structure, equation.mixing))
    in_logs = {state: ops.log(abs(state)) for state in [*equation.x.scalars(), *ends]}
    value, *scores = substitute([found.log_density, *found.parts], in_logs)
    return Transition(value - ops.total(in_logs[end] for end in ends), "normal", tuple(scores))
