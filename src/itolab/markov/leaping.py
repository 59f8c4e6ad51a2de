"""Tau-leaping of weak order two, which never goes negative.

A leap fires each reaction a Poisson number of times in each of its halves: first at the starting rate, and
then at the rate extrapolated from half way (Anderson and Koyama, 2012). Reactions that change a scarce
species fire one at a time instead, by thinning, and so do all of them where a leap would hold only a few
events. A leap that still overdraws a species is tried again at half the length.
"""

import functools
import math
import operator
from collections.abc import Sequence

from itolab.engine.program import STEP
from itolab.expr import loops, ops
from itolab.expr.intervals import Interval, enclose
from itolab.expr.nodes import INT, TRUE, Node, constant, is_constant, symbol
from itolab.expr.walk import substitute, symbols_in
from itolab.markov.gillespie import MARGIN, are_sound, chosen, horizon, running_sums, variables_of
from itolab.markov.kinetics import Kinetics
from itolab.markov.motion import END_TIME, OTHER_STREAMS, START_TIME, STOP, Motion, event_draws, frozen, wait
from itolab.markov.panels import panel_bounds
from itolab.random.rejection import poisson
from itolab.sde.coefficients import TIME

LEAP = symbol("$leap")
"""The length of a fixed leap, or the share of any species that a chosen one may turn over."""

_LONGEST = symbol("$longest_leap")
_FEW = 10
_STEEPEST = 4  # how many times faster than the counts a rate may change
_NEGLIGIBLE = 1e-9  # events in the whole run


@functools.lru_cache(maxsize=64)
def leaping_motion(kinetics: Kinetics, is_fixed: bool) -> Motion:
    x, rates, end = kinetics.counts, kinetics.rates, horizon(kinetics)
    sizes = panel_bounds(rates, kinetics.timed) if kinetics.timed else rates
    is_single = _scarce_reactions(kinetics, constant(_FEW) if is_fixed else ops.maximum(1 / LEAP, _FEW))
    length = LEAP
    if not is_fixed:
        busy = _unless(is_single, sizes)
        length = _safe_length(kinetics, busy, end)
        is_short = ~(length * ops.total(busy) >= _FEW)
        is_single, length = [s | is_short for s in is_single], ops.select(is_short, math.inf, length)
    is_leaping, in_leaps = ops.total(_unless(is_single, sizes)) > 0, [~s for s in is_single]

    limit = TIME + ops.minimum(length, _LONGEST)
    limit = ops.select(limit + 1e-9 * (limit - TIME) < end, limit, end)
    room = ops.select(is_leaping, 1.5 if is_fixed else 1 + _STEEPEST * LEAP, MARGIN)
    (exponential, u), bound = event_draws(), ops.total(_unless(in_leaps, sizes)) * room
    rings, until = wait(exponential, bound, limit)
    tau = until - TIME
    first = substitute(rates, {TIME: TIME + 0.5 * tau})

    def half_leap(half: Node, *counts: Node) -> list[Node]:
        now = substitute(rates, _at(x, counts) | {TIME: TIME + 0.5 * tau})
        means = [ops.maximum(b - 0.5 * a, 0) * tau for a, b in zip(first, now, strict=True)]
        changes = _net(kinetics, _poisson_counts(_unless(is_single, means), 2 * STEP + half))
        return [half + 1, *map(operator.add, counts, changes)]

    _, *new = loops.while_loop(
        lambda half, *_: is_leaping & (half < 2), half_leap, [constant(0, INT), *x], cap=2
    )
    last = substitute(rates, _at(x, new) | {TIME: until})
    running = running_sums(_unless(in_leaps, last))
    is_by = [u * bound < total for total in running]
    for k, column in enumerate(zip(*kinetics.changes, strict=True)):
        new[k] += ops.select(rings & is_by[-1], chosen(is_by, column), 0)

    is_kept = functools.reduce(operator.and_, [count >= 0 for count in new])
    until, at_limit = ops.select(is_kept, until, TIME), is_kept & ~rings
    variables = variables_of(
        kinetics, [ops.select(is_kept, *pair) for pair in zip(new, x, strict=True)], until, at_limit
    )
    variables[_LONGEST] = math.inf, ops.select(is_kept, math.inf, tau / 2)
    is_sound = are_sound(kinetics, first) & (ops.total(first) + bound < math.inf)
    is_sound &= (functools.reduce(ops.maximum, x) < 2.0**53) & (is_leaping | ~rings | (running[-1] <= bound))
    return Motion(frozen(variables), x, until, at_limit & (until >= STOP), TRUE, fault=~is_sound)


def _unless(masks: Sequence[Node], values: Sequence[Node]) -> list[Node]:
    return [ops.select(mask, 0, value) for mask, value in zip(masks, values, strict=True)]


def _at(x: Sequence[Node], counts: Sequence[Node]) -> dict[Node, Node]:
    return {own: ops.maximum(count, 0) for own, count in zip(x, counts, strict=True)}


def _scarce_reactions(kinetics: Kinetics, least: Node) -> list[Node]:
    """Those for which one firing is a sizeable change, up or down, in a count that some rate reads."""
    used = set(symbols_in(kinetics.rates))

    def is_scarce(change: Sequence[Node]) -> Node:
        steps = zip(kinetics.counts, change, strict=True)
        short = [count < least * abs(step) for count, step in steps if step.attr and count in used]
        return ops.any_of(short)

    return [is_scarce(change) for change in kinetics.changes]


def _net(kinetics: Kinetics, amounts: Sequence[Node], *, gross: bool = False) -> list[Node]:
    """What so much of each reaction adds to each species."""
    return [
        ops.total(
            amount * (abs(step) if gross else step)
            for amount, step in zip(amounts, column, strict=True)
            if not is_constant(step, 0)
        )
        for column in zip(*kinetics.changes, strict=True)
    ]


def _safe_length(kinetics: Kinetics, rates: Sequence[Node], end: Node) -> Node:
    """Gains and losses both count, because at equilibrium they cancel and a long leap is unstable."""
    used = set(symbols_in(kinetics.rates))
    flows = dict(zip(kinetics.counts, _net(kinetics, rates, gross=True), strict=True))
    flows = {count: flow for count, flow in flows.items() if count in used and not is_constant(flow, 0)}
    lengths = [ops.maximum(LEAP * count, 1) / abs(flow) for count, flow in flows.items()]
    length = functools.reduce(ops.minimum, lengths, constant(math.inf))
    plain = {number for number, _ in kinetics.coefficients}
    formulas = [rate for k, rate in enumerate(kinetics.rates) if k not in plain]
    if not formulas:
        return length
    formulas = substitute(formulas, {TIME: (TIME + end) / 2})

    def is_steep(length: Node) -> Node:
        """A formula may hide a switch anywhere in the counts that the leap can reach."""
        box = {}
        for count, flow in flows.items():
            reach = -ops.floor(-(flow * length + 3 * ops.sqrt(flow * length)))
            box[count] = Interval(ops.maximum(count - reach, 0), count + reach)
        slack = _NEGLIGIBLE / (END_TIME - START_TIME)
        even = [high - low <= 2 * _STEEPEST * LEAP * low + slack for low, high in enclose(formulas, box)]
        return ~functools.reduce(operator.and_, even) & (length * ops.total(rates) >= _FEW)

    longest = ops.minimum(length, END_TIME - START_TIME)
    return loops.while_loop(is_steep, lambda length: [length / 2], [longest], cap=100)[0]


def _poisson_counts(means: Sequence[Node], number: Node) -> list[Node]:
    """One loop, so that the sampler's code is there once."""
    index = loops.fresh_axis(len(means), *means)
    drawn = poisson(loops.gather(loops.stack(means), index), OTHER_STREAMS, number * len(means) + index)
    return [loops.gather(loops.tabulate([index], drawn), k) for k in range(len(means))]
