"""The payoff of a jump process as a Program. The state is constant between events, so trackers are exact.

Only a tracked function that itself varies in time needs more: each wait is then cut into pieces.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from itolab.engine.program import Program, Record, Variables
from itolab.expr import loops, ops
from itolab.expr.nodes import FLOAT, INT, TRUE, UNSIZED, Node, constant, symbol
from itolab.expr.tensor import Tensor
from itolab.expr.walk import depends_on, substitute
from itolab.markov.motion import ARRIVED, END_TIME, SLOT, START_TIME, Motion, timeline
from itolab.montecarlo.payoff import Watch
from itolab.montecarlo.sde_program import date_tables
from itolab.sde.coefficients import TIME, state_variable

SLOTS = symbol("$wanted_slots", INT, UNSIZED)
"""For each stop, its place among the wanted times, or -1."""

PIECE, SPLIT = symbol("$piece"), symbol("$split")
"""A wait is cut into pieces no longer than the first, and each of them into so many parts."""


def varies_between_events(watch: Watch, motion: Motion) -> bool:
    return watch.dates is None and not motion.in_lockstep and depends_on([watch.g], [TIME])


@functools.lru_cache(maxsize=64)
def jump_payoff_program(
    motion: Motion, watches: tuple[Watch, ...], columns: tuple[Node, ...], is_even: bool, may_settle: bool
) -> Program:
    """With ``may_settle`` the payoff needs only hitting times, so a lane ends when it has them all."""
    state = [ops.cast(x, FLOAT) for x in motion.state]
    at = state_variable(len(state)).matching(Tensor.of(state))
    memory: Variables = {}
    values = {}
    for watch in watches:
        old, (g,) = symbol(f"{watch.value.attr} so far"), substitute([watch.g], at)
        first = {"extreme": -math.inf, "hit": math.inf}.get(watch.kind, 0.0)
        if watch.dates is not None:
            length, count = (loops.gather(table, SLOT) for table in date_tables(watch.dates))
            taken = _taken(watch, old, g, TIME, length if watch.kind == "integral" else constant(1))
            now = later = ops.select(ARRIVED & (length >= 0), taken, old)
            mean = now / count
        else:
            is_sum = watch.kind in ("integral", "average")
            now = old if is_sum else _taken(watch, old, g, TIME)
            if varies_between_events(watch, motion):
                later = _by_pieces(watch, now, g, motion.until)
            else:
                later = now + g * (motion.until - TIME) if is_sum else now
            mean = ops.select(TIME > START_TIME, now / (TIME - START_TIME), g)
        memory[old] = first, later
        values[watch.value] = {"average": mean, "extreme": watch.side * now}.get(watch.kind, now)
    line, payoff = timeline(motion, is_even), substitute(columns, at | values)
    if not may_settle:
        return line.program(
            [Record("values", tuple(payoff), loops.gather(SLOTS, SLOT), ARRIVED), line.ending], memory
        )
    line = line._replace(
        settled=functools.reduce(operator.and_, [x < math.inf for x in values.values()], TRUE)
    )
    payoff = substitute(substitute(columns, {TIME: END_TIME}), values)
    return line.program([Record("values", tuple(payoff), when=line.ending.when), line.ending], memory)


def _taken(watch: Watch, old: Node, g: Node, t: Node, weight: Node | None = None) -> Node:
    """The memory, once it has seen the value ``g`` at time ``t``."""
    if watch.level is not None:
        return ops.select(watch.side * g >= watch.side * watch.level, ops.minimum(old, t), old)
    return ops.maximum(old, watch.side * g) if weight is None or watch.kind == "extreme" else old + g * weight


def _by_pieces(watch: Watch, memory: Node, g: Node, until: Node) -> Node:
    """Simpson's rule for a sum. An extreme is sought inside each piece too, and a crossing on a straight line."""
    count = (ops.floor((until - TIME) / PIECE) + 1) * SPLIT
    width = (until - TIME) / count

    def at(t: Node) -> Node:
        return substitute([g], {TIME: t})[0]

    def piece(k: Node, old: Node, before: Node) -> Sequence[Node]:
        end = TIME + (k + 1) * width
        middle, after = at(end - 0.5 * width), at(end)
        if watch.kind in ("integral", "average"):
            return k + 1, old + (before + 4 * middle + after) * (width / 6), after
        # Halving the pieces keeps their ends, so the levels alone would not show a peak between them.
        bend = ops.maximum(watch.side * (2 * middle - before - after), 1e-300)
        vertex = end - width * ops.clip(0.5 - 0.25 * watch.side * (after - before) / bend, 0, 1)
        new = old
        for t, value in (vertex, at(vertex)), (end, after):
            if watch.level is not None:
                t = t - (t - (end - width)) * (value - watch.level) / (value - before)
            taken = _taken(watch, new, value, t)
            new = taken if watch.level is None else ops.select(new < math.inf, new, taken)
        return k + 1, new, after

    return loops.while_loop(lambda k, *_: k < count, piece, [0.0, memory, g], cap=2**30)[1]
