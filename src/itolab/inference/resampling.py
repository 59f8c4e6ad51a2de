"""Systematic resampling of particles that are first put roughly in order.

Any order leaves the likelihood unbiased. This one lets neighbouring particles take neighbouring points of a
lattice, and makes the estimate change little when the parameters do.
"""

import math
from typing import Any

import numpy as np

from itolab.core.jit import loop


@loop
def resample(moved: Any, size: int, key: int, uniform: float, kept: Any, increments: Any) -> None:
    """For each filter, whose rows are ``[state | log-weight | ...]``: new states, and the log of the mean weight."""
    count = moved.shape[1]
    weights, keys, ends = np.empty(count), np.empty(count), np.empty(2 * count + 1, np.uint32)
    # Unsigned indices need no test for a negative one, and no branch below depends on the data.
    buckets, order = np.empty(count, np.uint32), np.empty(count, np.uint32)
    for number in range(len(moved)):
        rows, out, top, low, high = moved[number], kept[number], -math.inf, math.inf, -math.inf
        for j in range(count):
            weight, place = rows[j, np.uint32(size)], rows[j, np.uint32(key)]
            if not (abs(place) < math.inf and weight < math.inf):
                weight, place = -math.inf, math.nan
            weights[j], keys[j] = weight, place
            top = weight if weight > top else top
            low, high = place if place < low else low, place if place > high else high
        if top == -math.inf:
            increments[number] = -math.inf
            continue
        ends[:], total, scale = 0, 0.0, (2 * count - 1) / (high - low + 1e-300)
        for j in range(count):
            weights[j] = math.exp(weights[j] - top)
            total += weights[j]
        for j in range(count):
            place = (keys[j] - low) * scale
            buckets[j] = np.int32(place if place > 0 else 0.0)
        for j in range(count):
            ends[buckets[j]] += 1
        before = np.uint32(0)
        for k in range(2 * count):
            before, ends[k] = before + ends[k], before
        for j in range(count):
            order[ends[buckets[j]]] = j
            ends[buckets[j]] += 1
        increments[number] = top + math.log(total / count)
        # Each particle marks where its copies begin; one with no weight marks a spare place.
        ends[:], reached, scale = 0, uniform, count / total
        for rank in range(count):
            weight = weights[order[rank]]
            ends[np.uint32(np.int32(reached) if weight > 0 else count)] = rank
            reached += weight * scale
        last = np.uint32(0)
        for j in range(count):
            last = max(last, ends[j])
            buckets[j] = order[last]
        for k in range(size):
            for j in range(count):
                out[j, k] = rows[buckets[j], k]
        out[:, size] = 0.0
