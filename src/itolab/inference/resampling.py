"""Systematic resampling of particles that are first put roughly in order.

Any order leaves the likelihood unbiased. This one lets neighbouring particles take neighbouring points of a
lattice, and makes the estimate change little when the parameters do.
"""

import math
from typing import Any

from itolab.engine.staged import (
    Variable,
    across,
    maximum,
    minimum,
    rounds,
    routine,
    scratch,
    select,
    truncated,
    when,
)
from itolab.expr.nodes import INT

_HALVINGS, _DEGREE, _FAINTEST = 8, 7, -50.0


def _share(x: Any) -> Any:
    """``exp(x)`` to within 1e-13 for x ≤ 0, as a Taylor polynomial that is squared again and again."""
    small, found = maximum(x, _FAINTEST) * 0.5**_HALVINGS, 0.0
    for power in range(_DEGREE, -1, -1):
        found = found * small + 1 / math.factorial(power)
    for _ in range(_HALVINGS):
        found = found * found
    return select(x > _FAINTEST, found, 0.0)


@routine
def resample(moved: Any, layout: tuple[int, int], uniform: float, kept: Any, levels: Any) -> None:
    """New states for each filter, whose rows are ``[state | log-weight | ...]``.

    ``layout`` has the size of the state, and the component to order by. A filter's row of ``levels`` gets its
    greatest log-weight, and its mean weight as a share of that.
    """
    (size, key), count = layout, moved.shape[1]
    weights, keys = scratch(count), scratch(count)
    ends, buckets, order = (scratch(length, kind=INT) for length in (2 * count + 1, count, count))
    for number in rounds(moved.shape[0]):
        rows, out = moved[number], kept[number]
        top, low, high = Variable(-math.inf), Variable(math.inf), Variable(-math.inf)
        for j in rounds(count):
            weight, place = rows[j, size], rows[j, key]
            is_alive = (abs(place) < math.inf) & (weight < math.inf)
            weights[j] = weight = select(is_alive, weight, -math.inf)
            keys[j] = place = select(is_alive, place, math.nan)
            top.set(maximum(top, weight))
            low.set(minimum(low, place))
            high.set(maximum(high, place))
        levels[number, 0], levels[number, 1] = top, 1.0
        with when(top > -math.inf):
            # No branch below depends on the data.
            total, scale = Variable(0.0), (2 * count - 1) / (high - low + 1e-300)
            for j in across(count):
                weights[j] = _share(weights[j] - top)
            for k in across(2 * count):
                ends[k] = 0
            for j in rounds(count):
                total += weights[j]
                buckets[j] = bucket = truncated(maximum(0.0, (keys[j] - low) * scale))
                ends[bucket] += 1
            before = Variable(0)
            for k in rounds(2 * count):
                own, ends[k] = ends[k], before
                before += own
            for j in rounds(count):
                bucket = buckets[j]
                rank = ends[bucket]
                order[rank], ends[bucket] = j, rank + 1
            levels[number, 1] = total / count
            # Each particle marks where its copies begin; one with no weight marks a spare place.
            for k in across(count):
                ends[k] = 0
            reached, scale, last = Variable(uniform), count / total, Variable(0)
            for rank in rounds(count):
                weight = weights[order[rank]]
                ends[select(weight > 0, truncated(reached), count)] = rank
                reached += weight * scale
            for j in rounds(count):
                chosen = order[last.set(maximum(last, ends[j]))]
                for k in range(size):
                    out[j, k] = rows[chosen, k]
                out[j, size] = 0.0
