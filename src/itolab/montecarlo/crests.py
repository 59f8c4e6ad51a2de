"""The peak between the points of a path whose drift outweighs its noise.

No bridge reaches such a peak. Nor do the levels show it: halving the step keeps every point, so the highest can
stay the same on several grids in a row.
"""

from collections.abc import Callable, Mapping

from itolab.expr import ops
from itolab.expr.nodes import ZERO, Node, constant

_TINY = 1e-300
_DEVIATIONS = 4
_NEAR = 2.0**-16


def at_kink(height: Callable[[Node], Node], first: Node, last: Node) -> Node:
    """The ``height``, by the share of a step, where its tangents at the two ends meet. That needs no neighbours."""
    early, late = height(constant(_NEAR)) - first, last - height(constant(1 - _NEAR))
    meeting = ((last - first) * _NEAR - late) / ops.maximum(early - late, _TINY)
    return height(ops.clip(meeting, 0, 1))


def first_crest(height: Node) -> dict[str, Node]:
    zeros = dict.fromkeys(("steps", "h", "slope1", "slope2", "slope3", "room"), ZERO)
    return zeros | {"peak": height, "point": height}


def next_crest(
    old: Mapping[str, Node], first: Node, last: Node, h: Node, variance: Node
) -> tuple[dict[str, Node], Node]:
    """After a step from ``first`` to ``last``: the memory, and the highest that the path has been."""
    before, slope = old["h"], (last - first) * (1 / h)
    earlier = [old[f"slope{k}"] for k in (1, 2, 3)]
    bend = (earlier[0] - slope) * (2 / (before + h))
    tilt = slope + bend * (0.5 * h)
    offset = ops.clip(tilt / ops.maximum(bend, _TINY), -before, h)
    vertex = first + offset * (tilt - 0.5 * bend * offset)
    # A kink lies where the chords on either side meet, unless the path was already bending.
    late, early, prior = (ops.maximum(a - b, 0) for a, b in zip(earlier, [slope, *earlier], strict=False))
    rise = (earlier[0] + early) * late / (early + late + _TINY) - earlier[0] - 0.5 * prior
    corner = first + before * ops.select(old["steps"] < len(earlier), 0, rise)
    # Both overshoot at a jump or in noise, so they may add only what two steps in a row have each moved.
    rises = earlier[0] * before, last - first
    stride = ops.maximum(ops.minimum(*rises), -ops.maximum(*rises)) - _DEVIATIONS * ops.sqrt(variance)
    new = {
        "steps": old["steps"] + 1,
        "h": h,
        "slope1": slope,
        "slope2": earlier[0],
        "slope3": earlier[1],
        "room": ops.maximum(old["room"], stride),
        "peak": ops.maximum(old["peak"], ops.maximum(vertex, corner)),
        "point": ops.maximum(old["point"], last),
    }
    return new, ops.minimum(new["peak"], new["point"] + new["room"])
