"""Simulating a model's jumps over a stretch of time, however many fall in it.

Each source has a clock that runs down at its rate from a unit exponential. Clocks and sizes are
numbered by the jump and not by the step, so a seed gives the same jumps at any step size.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence

from itolab.expr import loops, ops
from itolab.expr.nodes import INT, Node, constant
from itolab.expr.tensor import UNROLLED_SIZE, Tensor, elementwise
from itolab.expr.walk import substitute
from itolab.sde import streams
from itolab.sde.coefficients import TIME, Frozen
from itolab.sde.equation import Equation
from itolab.sde.jumps import jump_normal, many_normals
from itolab.sde.state import State

_MOST_JUMPS_IN_A_STEP = 10**7


def _wait(source: int, count: Node) -> Node:
    return loops.draw("exponential", streams.JUMPS + source * streams.PER_JUMP, count)[0]


def _normals(source: int, count: Node, change: Frozen) -> dict[Node, Node]:
    first = streams.JUMPS + source * streams.PER_JUMP + 1
    drawn = {jump_normal(k): loops.draw("normal", first + k // 2, count)[k % 2] for k in range(UNROLLED_SIZE)}
    for array in many_normals(change.parts):
        drawn[array] = Tensor((array.size or 0,), lambda k: loops.draw("normal", first, count, k)[0]).array()
    return drawn


def first_memory(equation: Equation) -> dict[str, Node]:
    zero, sources = constant(0, INT), range(len(equation.stated.jumps))
    return {f"clock{k}": _wait(k, zero) for k in sources} | {f"jumps{k}": zero for k in sources}


def jump(equation: Equation, state: State, t: Node, length: Node) -> State:
    """Let only the jumps act from ``t`` on. Rates follow the state, and are taken at the middle time."""
    return jump_after(equation, state, t, length, lambda count, wait, x: (x, []), [])[0]


def jump_after(
    equation: Equation,
    state: State,
    t: Node,
    length: Node,
    waiting: Callable[..., tuple[Tensor, list[Node]]],
    notes: Sequence[Node],
) -> tuple[State, Sequence[Node]]:
    """Before each jump, ``waiting(jumps so far, wait, x, *notes)`` gives the state and the notes anew."""
    terms = equation.confined.jumps
    sources = range(len(terms))

    def unpack(carried: tuple[Node, ...]) -> tuple[Node, list[Node], list[Node], Tensor]:
        left, *rest = carried[len(notes) :]
        x = Tensor.from_parts(rest[2 * len(terms) :], state.x.shape)
        return left, rest[: len(terms)], rest[len(terms) : 2 * len(terms)], x

    def rates(x: Tensor) -> list[Node]:
        at = {TIME: t + 0.5 * length, **equation.x.matching(x)}
        return [ops.maximum(rate, 0) for rate in substitute([term.rate for term in terms], at)]

    def is_due(*carried: Node) -> Node:
        left, clocks, _, x = unpack(carried)
        due = [
            (clock < rate * left) & (rate < math.inf) for clock, rate in zip(clocks, rates(x), strict=True)
        ]
        return ops.any_of(due)

    def fire(*carried: Node) -> list[Node]:
        left, clocks, counts, x = unpack(carried)
        speeds = rates(x)
        waits = [clock / rate for clock, rate in zip(clocks, speeds, strict=True)]
        wait = functools.reduce(ops.minimum, waits)
        y, noted = waiting(ops.total(counts), wait, x, *carried[: len(notes)])
        at = {TIME: t + (length - left + wait), **equation.x.matching(y)}
        for k in sources:
            fires = waits[k] <= wait
            change = terms[k].change.substituted(at | _normals(k, counts[k], terms[k].change)).thaw()
            landed = equation.domain.clip(y + change) if equation.domain else y + change
            y = elementwise(ops.select, fires, landed, y)
            counts[k] = counts[k] + ops.cast(fires, INT)
            clocks[k] = ops.select(fires, _wait(k, counts[k]), clocks[k] - speeds[k] * wait)
        return [*noted, left - wait, *clocks, *counts, *y.parts()]

    names = [f"{kind}{k}" for kind in ("clock", "jumps") for k in sources]
    start = [*notes, length, *(state.memory[name] for name in names), *state.x.parts()]
    ended = loops.while_loop(is_due, fire, start, cap=_MOST_JUMPS_IN_A_STEP)
    left, clocks, counts, x = unpack(ended)
    clocks = [clock - rate * left for clock, rate in zip(clocks, rates(x), strict=True)]
    # A clock below zero means a rate that exploded.
    is_sound = functools.reduce(operator.and_, [clock >= -1e-9 for clock in clocks])
    memory = {**state.memory, **dict(zip(names, [*clocks, *counts], strict=True))}
    return State(elementwise(ops.select, is_sound, x, math.nan), memory), ended[: len(notes)]
