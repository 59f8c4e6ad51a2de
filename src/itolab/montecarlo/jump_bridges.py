"""The exact extreme of Brownian or geometric Brownian motion with jumps, however many fall in a step.

The step's diffusion is shared out among the waits by a bridge, and each wait has its own extreme.
"""

from collections.abc import Sequence

from itolab.expr import loops, ops
from itolab.expr.nodes import INT, Node, constant
from itolab.expr.tensor import Tensor
from itolab.random.variates import normal_quantile
from itolab.sde import streams
from itolab.sde.dynamics import Dynamics
from itolab.sde.equation import with_component
from itolab.sde.increments import Increments, bridge_maximum
from itolab.sde.jumping import jump_after
from itolab.sde.schemes.exact import GEOMETRIC
from itolab.sde.state import State
from itolab.sde.walls import hitting_fraction


def across_jumps(
    dynamics: Dynamics,
    move: tuple[Node, Increments, Sequence[State]],
    followed: tuple[int, int, Node],
    levels: Sequence[Node],
    seen: Sequence[Node],
) -> tuple[State, list[Node]]:
    """The state and ``seen`` after the move. That is the highest value so far, then when it first met each level.

    ``followed`` is the component, the sign with which it is watched, and the variance per unit time of it or
    of its logarithm.
    """
    (t, w, stages), (k, side, rate), is_geometric = move, followed, dynamics.scheme is GEOMETRIC

    def wait(stream: int, index: Node, length: Node, x: Tensor, *notes: Node) -> tuple[Tensor, list[Node]]:
        left, rest, top, *times = notes
        rise, start, variance = rest, side * x.at(k), rate * length
        u, v = loops.draw("uniform", stream, index)
        if length is not left:
            share = ops.select(length < left, length / left, 1)
            rise = rest * share + ops.sqrt(variance * (1 - share)) * normal_quantile(u)
        upwards = ops.copysign(1, start) if is_geometric else constant(side)
        height = bridge_maximum(upwards * rise, variance, -ops.log(v))
        highest = start * ops.exp(upwards * height) if is_geometric else start + height
        for j, level in enumerate(levels):
            gap = ops.select(
                start < level, upwards * ops.log(level / start) if is_geometric else level - start, 0
            )
            part = hitting_fraction(gap, gap - upwards * rise, variance, stream + 2, index, constant(0, INT))
            met = ops.minimum(times[j], t + (w.h - left + length * part))
            times[j] = ops.select(highest >= level, met, times[j])
        moved = x.at(k) * ops.exp(rise) if is_geometric else x.at(k) + rise
        return with_component(x, k, moved), [left - length, rest - rise, ops.maximum(top, highest), *times]

    before, after = (stage.x.at(k) for stage in stages[1:3])
    rise = ops.select(ops.equal(before, 0), 0, ops.log(after / before)) if is_geometric else after - before
    ended, notes = jump_after(
        dynamics.equation, stages[0], t, w.h, lambda *given: wait(streams.WAITS, *given), [w.h, rise, *seen]
    )
    x, (_, _, *seen) = wait(streams.WAITS + 4, w.index, notes[0], ended.x, *notes)
    # With no other component or wall to move, the step's own loop over the jumps is not needed.
    return (ended._replace(x=x) if x.size == 1 and not dynamics.equation.walls else stages[-1]), list(seen)
