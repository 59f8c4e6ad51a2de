"""One step of a particle, drawn towards the next observation, as a program for the engine.

The step is normal given its start: a midpoint rule for the mean and for the noise's loadings. Its noise is drawn
from its law given the observation, as if the coefficients stayed as they are until then (Golightly and
Wilkinson's bridge). The weight corrects for that, so exact and nearly exact data cost no more than noisy ones.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from itolab.engine.program import Program, Record
from itolab.expr import elementary, loops, ops
from itolab.expr.derivatives import push_forward
from itolab.expr.nodes import INT, ONE, UNSIZED, ZERO, Node, constant, is_constant, symbol
from itolab.expr.solve import cholesky, solve_lower
from itolab.expr.tensor import Tensor
from itolab.expr.walk import depends_on, substitute
from itolab.inference.densities import LOG_ROOT_TWO_PI, growth
from itolab.inference.expansions import is_smooth, normals_in, second_order
from itolab.random.philox import LANE
from itolab.sde.coefficients import TIME
from itolab.sde.domain import finite_ends, mirrored
from itolab.sde.equation import Equation

QUANTILES, GUIDED_STEPS = 2**15, 8
NOW, LENGTH, REST, EAGER, COLUMNS = range(5)
"""Places in a step's numbers. Each column then has its value, whether it is present, and its noise."""

_EAGER_SHARES, _FAR = (0.25, 0.08), 4.0
_NUDGE, _STRIDE, _MOST_AIMS = 1e-3, 1.5, 12
_TABLES = ("$particles", "$points", "$numbers", "$quantiles")
_PARTICLES, _POINTS, _NUMBERS, _QUANTILES = (symbol(name, size=UNSIZED) for name in _TABLES)
_LATTICE, _SHIFT = symbol("$lattice", INT, UNSIZED), symbol("$shift", INT)


class Design(NamedTuple):
    """``logs`` says which states are held as logarithms; ``noise`` is None, "given" or "fit"."""

    equation: Equation
    symbols: tuple[Node, ...]
    seen: tuple[tuple[float, ...], ...]
    logs: tuple[bool, ...]
    noise: str | None


class _Normals:
    """Particle j takes point j of a randomly shifted lattice, which covers the law more evenly than chance."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self) -> Node:
        self.count += 1
        stride, offset = (loops.gather(_LATTICE, 2 * self.count - k) for k in (2, 1))
        own = LANE - ((LANE >> _SHIFT) << _SHIFT)
        return loops.gather(_QUANTILES, (own * stride + offset) & (QUANTILES - 1))


def _dot(a: Sequence[Node | float], b: Sequence[Node]) -> Node:
    return ops.total(map(ops.times, a, b))


def _true_state(design: Design) -> Tensor:
    return Tensor.of(
        [
            ops.exp(s) if is_log else s
            for s, is_log in zip(design.equation.x.scalars(), design.logs, strict=True)
        ]
    )


@functools.lru_cache(maxsize=16)
def coefficients(design: Design) -> tuple[list[Node], list[list[Node]]]:
    """The drift and the columns of the loadings, for the state as it is held."""
    equation, x = design.equation, _true_state(design)
    shrink = [1 / x.at(k) if is_log else ONE for k, is_log in enumerate(design.logs)]
    columns = [
        list(map(ops.times, equation.column(TIME, x, k).scalars(), shrink)) for k in range(equation.noises)
    ]
    drift = list(map(ops.times, equation.drift(TIME, x).scalars(), shrink))
    for k, row in enumerate(zip(*columns, strict=True)):
        drift[k] -= ops.times(_dot(row, row), 0.5 * design.logs[k])
    return drift, columns


def _aimed(
    normal: Node, scores: Callable[[Node], list[Node]], happens: Node, is_aimed: Node
) -> tuple[Node, Node]:
    """A jump's normal, drawn around its likeliest value given the observation, which Gauss-Newton steps find.

    There may be other peaks, so half of the draws are left as they are. Also gives the log-weight for that mixture.
    """

    def improve(z: Node, _: Node, left: Node, low: Node, high: Node) -> tuple[Node, ...]:
        here = scores(z)
        slopes = [(a - b) * (1 / _NUDGE) for a, b in zip(here, scores(z + _NUDGE), strict=True)]
        precision = 1 + _dot(slopes, slopes)
        step = (_dot(slopes, here) - z) / precision
        low, high = ops.select(step > 0, z, low), ops.select(step > 0, high, z)
        new, left = z + ops.clip(step, -_STRIDE, _STRIDE), step * step * precision
        is_within = (low <= new) & (new <= high)
        is_known = precision < math.inf
        return (
            ops.select(is_known, ops.select(is_within, new, 0.5 * (low + high)), ZERO),
            ops.select(is_known, precision, ONE),
            left,
            low,
            high,
        )

    start = ZERO, ONE, ops.select(happens, 2.0, 0.0), constant(-8.0), constant(8.0)
    mean, precision, *_ = loops.while_loop(lambda *state: state[2] > 1, improve, start, cap=_MOST_AIMS)
    root = ops.sqrt(precision)
    z = ops.select(is_aimed, mean + normal / root, normal)
    own = (z - mean) * root
    return z, -ops.log(0.5 + 0.5 * root * ops.exp(0.5 * (z * z - own * own)))


def _jumping(design: Design) -> list[Node]:
    """The states that some jump moves."""
    terms, states = design.equation.stated.jumps, design.equation.x.scalars()
    return [own for k, own in enumerate(states) if not all(is_constant(t.change.parts[k], 0) for t in terms)]


def _carried(design: Design, jump: list[Node], h: Node, normals: _Normals) -> list[Node]:
    """What the drift has made of a jump by the end of the step, in which it fell at a uniform time."""
    s, drift = design.equation.x.scalars(), coefficients(design)[0]
    moved = [own for own, part in zip(s, jump, strict=True) if not is_constant(part, 0)]
    if not depends_on(drift, moved):
        return jump

    def pulls(gaps: list[Node]) -> list[Node]:
        there = substitute(drift, {own: own + gap for own, gap in zip(s, gaps, strict=True)})
        return [new - old for new, old in zip(there, drift, strict=True)]

    left, first = h * elementary.ndtr(normals()), pulls(jump)
    ahead = pulls([gap + pull * (1e-3 * left) for gap, pull in zip(jump, first, strict=True)])
    # Where a far jump meets a steep drift, the pull is taken to die away exponentially.
    bends = [(new - old) * 1e3 for new, old in zip(ahead, first, strict=True)]
    fade = ops.minimum(_dot(bends, first) / (_dot(first, first) + 1e-300), 0)
    share = growth(fade)
    return [
        gap + left * (share * pull + 0.5 * (bend - fade * pull))
        for gap, pull, bend in zip(jump, first, bends, strict=True)
    ]


def _flowed(state: list[Node], s: Sequence[Node], drift: Sequence[Node], h: Node, rest: Node) -> list[Node]:
    """Where the steps that follow this one would take a state, with no noise."""

    def step(gone: Node, *now: Node) -> list[Node]:
        rates = substitute(drift, dict(zip(s, now, strict=True)) | {TIME: TIME + gone})
        return [gone + h, *(own + ops.times(f, h) for own, f in zip(now, rates, strict=True))]

    return list(
        loops.while_loop(lambda gone, *_: gone < rest + 0.5 * h, step, [h, *state], cap=GUIDED_STEPS)[1:]
    )


def _held(design: Design, k: int, x: Node, moved: Node, change: Node) -> Node:
    """A jump of a state as it is held. It ends at the edge of the domain."""
    if design.logs[k]:
        is_share = change.op == "mul" and x in change.args
        share = change.args[change.args[0] is x] if is_share else change / x
        return share.args[0] if share.op == "expm1" else ops.log1p(share)
    if (domain := design.equation.domain) and not is_constant(change, 0):
        for end, choose in finite_ends(domain.lower.parts[k], domain.upper.parts[k]):
            change = choose(change, end - x - moved)
    return change


def _jumps(
    design: Design, h: Node, eager: Node, normals: _Normals, scores: Callable[[Sequence[Node]], list[Node]]
) -> tuple[list[Node], Node]:
    """Up to two of each kind. On the way to an observation they are tried often, and weighted down.

    ``scores`` gives the whitened misses of the observation after some moves.
    """
    equation, x = design.equation, _true_state(design)
    moves, weight = [ZERO] * equation.size, ZERO
    for term in equation.confined.jumps:
        expected = ops.maximum(substitute([term.rate], equation.x.matching(x))[0], 0) * h
        none = ops.exp(-expected)
        one, two = expected * none, ops.maximum(-ops.expm1(-expected) - expected * none, 0)
        more = ops.select(expected > 0, eager, 0)
        tried = [
            p + more * (share - sum(_EAGER_SHARES) * p)
            for share, p in zip(_EAGER_SHARES, (one, two), strict=True)
        ]
        uniform = elementary.ndtr(normals())
        happen = uniform < tried[0] + tried[1], uniform < tried[1]
        ratio = ops.select(happen[0], one / tried[0], none / (1 - tried[0] - tried[1]))
        weight += ops.log(ops.select(happen[1], two / tried[1], ratio))

        used, change = normals_in(term), term.change.substituted(equation.x.matching(x)).parts
        for is_first, happens in (False, happen[1]), (True, happen[0]):
            draws = {node: normals() for node in used}
            held = [_held(design, k, x.at(k), moves[k], c) for k, c in enumerate(change)]
            after = [old + new for old, new in zip(moves, _carried(design, held, h, normals), strict=True)]
            if is_first and used:

                def at(z: Node, after: Any = after, draws: Any = draws, aimed: Node = used[0]) -> list[Node]:
                    return scores(substitute(after, draws | {aimed: z}))

                is_aimed = (uniform < tried[1] / 2) | (uniform > tried[1] + tried[0] / 2)
                draws[used[0]], ratio = _aimed(draws[used[0]], at, happens, is_aimed)
                weight += ops.select(happens, ratio, 0)
            moves = [
                ops.select(happens, new, old)
                for old, new in zip(moves, substitute(after, draws), strict=True)
            ]
    return moves, weight


def _scores(misses: Sequence[Node], factor: Sequence[Sequence[Node]]) -> tuple[list[Node], Node]:
    """Whitened misses, and their normal log-density less its constant."""
    scores = solve_lower(factor, misses)
    return scores, -0.5 * _dot(scores, scores) - ops.log(
        functools.reduce(ops.times, [row[-1] for row in factor])
    )


@functools.lru_cache(maxsize=16)
def step_program(design: Design, is_last: bool) -> tuple[Program, int]:
    """Records each particle's new state, log-weight and scores. Also gives how many normals it takes.

    A step that ``is_last`` ends at the observation. With no column present, a step is blind.
    """
    equation, normals, channels = design.equation, _Normals(), range(len(design.seen))
    s, size = equation.x.scalars(), equation.size
    h, eager = loops.gather(_NUMBERS, LENGTH), loops.gather(_NUMBERS, EAGER)
    rest = ZERO if is_last else loops.gather(_NUMBERS, REST)
    y, present, noise = ([loops.gather(_NUMBERS, COLUMNS + 3 * c + k) for c in channels] for k in range(3))
    width, point = len(design.symbols) + len(channels) * (design.noise == "fit"), LANE >> _SHIFT
    if design.noise != "given":
        noise = [
            loops.gather(_POINTS, point * width + (len(design.symbols) + c)) if design.noise else ZERO
            for c in channels
        ]

    drift, columns = coefficients(design)
    middle = {own: own + ops.times(f, 0.5 * h) for own, f in zip(s, drift, strict=True)} | {
        TIME: TIME + 0.5 * h
    }
    if is_smooth(equation) and not any(design.logs):
        rates = [[_dot(a, b) for b in zip(*columns, strict=True)] for a in zip(*columns, strict=True)]
        drift = [
            f + ops.times(bend, 0.5 * h) for f, bend in zip(drift, second_order(drift, s, rates), strict=True)
        ]
    carried = [push_forward(coefficients(design)[0], dict(zip(s, column, strict=True))) for column in columns]
    columns = [
        [g + ops.times(more, 0.5 * h) for g, more in zip(*pair, strict=True)]
        for pair in zip(columns, carried, strict=True)
    ]
    drift, *columns = (substitute(part, middle) for part in (drift, *columns))

    w = [normals() for _ in columns][::-1]
    seen = [[ops.times(_dot(design.seen[c], column), present[c]) for column in columns] for c in channels]

    def factor(time: Node) -> list[list[Node]]:
        own = [ops.times(ops.times(noise[c], noise[c]), present[c]) + (1 - present[c]) for c in channels]
        return cholesky(
            [
                [ops.times(_dot(seen[i], seen[j]), time) + ops.times(own[i], i == j) for j in range(i + 1)]
                for i in channels
            ]
        )

    before, root = factor(h + rest), ops.sqrt(h)

    # A jump takes the state far from rest, where a drift that stayed as it is would miss by many noises.
    follows = not is_last and depends_on(coefficients(design)[0], _jumping(design))

    def missed(jumps: Sequence[Node]) -> list[Node]:
        time = h if follows else h + rest
        ahead = [own + ops.times(f, time) + jump for own, f, jump in zip(s, drift, jumps, strict=True)]
        ahead = _flowed(ahead, s, drift, h, rest * ops.minimum(ops.total(present), 1)) if follows else ahead
        return [present[c] * (y[c] - _dot(design.seen[c], ahead)) for c in channels]

    jumps, weight = _jumps(design, h, eager, normals, lambda jumps: solve_lower(before, missed(jumps)))
    mean = [own + ops.times(f, h) + jump for own, f, jump in zip(s, drift, jumps, strict=True)]
    misses = missed(jumps)
    scores, density = _scores(misses, before)
    # Matheron's rule: move a free draw by the regression on what it would have missed.
    later = [ZERO if is_last else ops.sqrt(rest) * normals() for _ in columns]
    errors = [ops.times(noise[c] * present[c], normals()) if design.noise else ZERO for c in channels]
    whole = [root * a + b for a, b in zip(w, later, strict=True)]
    short = solve_lower(before, [misses[c] - _dot(seen[c], whole) - errors[c] for c in channels])
    # A particle that is far from the observation does better to wait for a jump than to be pulled there.
    is_waiting = None if is_last or not equation.stated.jumps else _dot(scores, scores) > _FAR**2
    short = short if is_waiting is None else [ops.select(is_waiting, 0, own) for own in short]
    pulls = [solve_lower(before, column) for column in zip(*seen, strict=True)]
    dW = [root * own + ops.times(_dot(pull, short), h) for own, pull in zip(w, pulls, strict=True)]
    if is_last:
        weight += density - LOG_ROOT_TWO_PI * ops.total(present)
    else:
        ratio = density - _scores([misses[c] - _dot(seen[c], dW) for c in channels], factor(rest))[1]
        weight += ratio if is_waiting is None else ops.select(is_waiting, 0, ratio)
    new = [own + _dot(row, dW) for own, row in zip(mean, zip(*columns, strict=True), strict=True)]
    if equation.domain:
        for k, ends in enumerate(zip(equation.domain.lower.parts, equation.domain.upper.parts, strict=True)):
            new[k] = new[k] if design.logs[k] else mirrored(new[k], *ends)

    stride = constant(size + 1 + len(channels), INT)
    inputs = {own: loops.gather(_PARTICLES, LANE * stride + k) for k, own in enumerate(s)}
    inputs |= {node: loops.gather(_POINTS, point * width + k) for k, node in enumerate(design.symbols)}
    weight += loops.gather(_PARTICLES, LANE * stride + size)
    values = substitute([*new, weight, *scores], inputs | {TIME: loops.gather(_NUMBERS, NOW)})
    return Program.of({}, [Record("particles", tuple(values))]), normals.count
