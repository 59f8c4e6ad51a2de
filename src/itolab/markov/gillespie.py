"""Gillespie's direct method. Rates that vary in time are thinned under a bound, which keeps it exact."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from itolab.engine.program import Variables
from itolab.expr import loops, ops
from itolab.expr.nodes import FALSE, INT, TRUE, ZERO, Node, constant, is_constant
from itolab.expr.walk import substitute
from itolab.markov.kinetics import Kinetics
from itolab.markov.motion import STOP, Motion, event_draws, frozen, wait
from itolab.markov.panels import PANEL, PANEL_END, panel_bounds
from itolab.sde.coefficients import TIME
from itolab.sde.problem import start_of_lane

MARGIN = 1 + 1e-9  # for the rounding of a bound


def are_sound(kinetics: Kinetics, rates: Sequence[Node]) -> Node:
    return functools.reduce(operator.and_, [rates[k] >= 0 for k in kinetics.doubtful], TRUE)


def _blocks(rates: Sequence[Node]) -> tuple[list[Node], list[list[Node]]]:
    """The sum before each block of rates, and the running sums within it. Short chains of additions overlap."""
    size = math.isqrt(len(rates))
    within = [list(itertools.accumulate(rates[k : k + size])) for k in range(0, len(rates), size)]
    return [ZERO, *itertools.accumulate(block[-1] for block in within[:-1])], within


def running_sums(rates: Sequence[Node]) -> list[Node]:
    return [
        x if is_constant(before, 0) else before + x
        for before, block in zip(*_blocks(rates), strict=True)
        for x in block
    ]


def _searched(rates: Sequence[Node], level: Node) -> Node:
    """How many of the `running_sums` are at most the level: first by blocks, and then within one."""
    before, within = _blocks(rates)
    block = _count([level >= total for total in before[1:]])
    sums, offset = loops.stack([x for each in within for x in each]), loops.gather(loops.stack(before), block)
    first, others = block * len(within[0]), range(len(within[0]) - 1)
    return first + _count([level >= offset + loops.gather(sums, first + k) for k in others])


def _count(masks: Sequence[Node]) -> Node:
    if len(masks) == 1:
        return ops.cast(masks[0], INT)
    return _count(masks[::2]) + _count(masks[1::2])


def chosen(is_by: Sequence[Node], values: Sequence[Node]) -> Node:
    """The value of the first reaction whose mask holds. A run of equal values costs one choice."""
    breaks = [k for k in range(len(values) - 1) if values[k] is not values[k + 1]]
    if not breaks:
        return values[0]
    k = breaks[len(breaks) // 2]
    return ops.select(
        is_by[k], chosen(is_by[: k + 1], values[: k + 1]), chosen(is_by[k + 1 :], values[k + 1 :])
    )


def horizon(kinetics: Kinetics) -> Node:
    """How far the current bounds hold, up to the stop."""
    return ops.minimum(STOP, PANEL_END) if kinetics.timed else STOP


def variables_of(kinetics: Kinetics, counts: Sequence[Node], until: Node, at_limit: Node) -> Variables:
    start = start_of_lane(len(counts))
    variables: Variables = {own: (start.at(k), counts[k]) for k, own in enumerate(kinetics.counts)}
    if kinetics.timed:
        variables[PANEL] = 0, ops.select(at_limit & (until >= PANEL_END), PANEL + 1, PANEL)
    return variables


@functools.lru_cache(maxsize=64)
def exact_motion(kinetics: Kinetics, by_table: bool = False) -> Motion:
    """A lone path of a large network is quicker ``by_table``: it looks its reaction up, and gets the same one."""
    x, limit, (exponential, u) = kinetics.counts, horizon(kinetics), event_draws()
    rates: Sequence[Node] = kinetics.rates
    bound = (
        ops.total(panel_bounds(rates, kinetics.timed)) * MARGIN if kinetics.timed else running_sums(rates)[-1]
    )
    rings, until = wait(exponential, bound, limit)
    rates = substitute(rates, {TIME: until})
    # The level is strictly under the bound, so a reaction with no rate is never chosen.
    running, level = running_sums(rates), u * bound
    is_by = [level < total for total in running]
    is_sound, fires, reaches_stop = are_sound(kinetics, rates), rings, ~rings
    fault = ~(is_sound & (bound < math.inf)) if kinetics.doubtful else FALSE
    if kinetics.timed:
        fault = ~(bound < math.inf) | (rings & ~(is_sound & (running[-1] <= bound)))
        fires, reaches_stop = rings & is_by[-1], ~rings & (until >= STOP)
    if by_table:
        reaction = _searched(rates, level)
        table = loops.table([[step.attr for step in row] for row in kinetics.changes])
        changes = [loops.gather(table, reaction * len(x) + k) for k in range(len(x))]
    else:
        reaction = chosen(is_by, [constant(k, INT) for k in range(len(rates))])
        changes = [chosen(is_by, column) for column in zip(*kinetics.changes, strict=True)]
    counts = [
        n if is_constant(c, 0) else ops.select(fires, n + c, n) for n, c in zip(x, changes, strict=True)
    ]
    return Motion(
        frozen(variables_of(kinetics, counts, until, ~rings)), x, until, reaches_stop, fires, reaction, fault
    )
