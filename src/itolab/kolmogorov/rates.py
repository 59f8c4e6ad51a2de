"""A diffusion's rates of moving between the nodes of mesh lines: Scharfetter and Gummel's fitted fluxes."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from itolab.engine.staged import across, maximum, minimum, rounds, routine, select, when
from itolab.engine.staged.layout import reshaped
from itolab.kolmogorov.ends import ENTRANCE, PERIODIC, RESET
from itolab.kolmogorov.lines import SEAM, TAIL, VOLUME

_LARGEST = 1e120
_DOUBLINGS = 8


def _bernoulli(z: Any) -> Any:
    """``z/expm1(z)``, for z of at least 0. Doubling the argument of a short series needs no branch."""
    x, ratio = minimum(z, 700.0) * 0.5**_DOUBLINGS, 1 / math.factorial(8)
    for k in range(7, 0, -1):
        ratio = ratio * x + 1 / math.factorial(k)
    for k in range(_DOUBLINGS):
        ratio = ratio * (1.0 + x * 2.0 ** (k - 1) * ratio)
    return 1.0 / ratio


def _clipped(value: Any, least: Any, most: Any) -> Any:
    return minimum(maximum(value, least), most)


def _tamed(value: Any, least: float) -> Any:
    return select(value == value, _clipped(value, least, _LARGEST), max(least, 0.0))


def _places(first: int, end: Any, count: Any) -> Iterator[tuple[Any, Any]]:
    """Nodes, and their places in a flat array. Vectors run across the lines, or along the only one."""
    if isinstance(count, int):
        yield from ((i + first, i + first) for i in across(end - first))
    else:
        yield from ((i, j + i * count) for i in rounds(first, end) for j in across(count))


@routine
def _fit(nodes: Any, drift: Any, noise: Any, rates: Any, ends: Any, work: Any, *options: Any) -> None:
    lower, upper, cap, is_line = options
    n, count = nodes.shape[0], 1 if is_line else drift.shape[2]
    d, per_speed, per_volume, caps = (reshaped(work[k]) for k in range(4))
    for i in rounds(n):
        is_outlet = ((i == 0) & (lower <= RESET)) | ((i == n - 2) & (upper <= RESET))
        caps[i] = select(is_outlet, math.inf, cap)
    for k in rounds(drift.shape[0]):
        pushes, given, up, down = (reshaped(v) for v in (drift[k], noise[k], rates[0, k], rates[1, k]))
        for at in across((n + 1) * count):
            d[at] = _tamed(given[at], 1 / _LARGEST)
        for i, at in _places(1, n - 1, count):
            below, above = 0.5 * (nodes[i] - nodes[i + -1]), 0.5 * (nodes[i + 1] - nodes[i])
            per_speed[at] = d[at] * d[at + count] / (below * d[at + count] + above * d[at])
            per_volume[at] = 1.0 / (below + above)
        for side in rounds(2):
            cell, kind = side * (n - 2), select(side == 0, lower, upper)
            for j in rounds(count):
                at, face = side * (n - 1) * count + j, d[(cell + 1) * count + j]
                ratio = _clipped(d[side * n * count + j] / face, 1e-3, 1e3)
                ends[k, VOLUME + side, j] = volume = 0.5 * (nodes[cell + 1] - nodes[cell]) * ratio
                per_volume[at] = select(kind <= RESET, 0.0, 1.0 / volume)
                per_speed[at] = per_volume[at] * ratio * face
        with when(lower == PERIODIC):
            for j in rounds(count):
                ends[k, SEAM, j] = per_speed[j] / per_speed[(n - 1) * count + j]
        for i, at in _places(0, n - 1, count):
            h, after = nodes[i + 1] - nodes[i], at + count
            push, per_length = _tamed(pushes[after], -_LARGEST), 1.0 / h
            z = push * h / d[after]
            fitted = _clipped(z, -caps[i], caps[i])
            rest = select(fitted == z, 0.0, 0.5 * (push - fitted * d[after] * per_length))
            against = _bernoulli(abs(fitted))
            up[at] = (against + maximum(fitted, 0.0)) * per_speed[at] * per_length + rest * per_volume[at]
            falling = (against - minimum(fitted, 0.0)) * per_speed[after] * per_length
            down[after] = falling - rest * per_volume[after]


def fitted_rates(
    nodes: np.ndarray, drift: np.ndarray, half_variance: np.ndarray, kinds: list[int], cap: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ``up``, ``down`` and ``ends`` of `Lines`, from coefficients at both ends and all midpoints.

    Drift beyond a Péclet number of ``cap`` is differenced centrally, since fitting it would be of first order.
    """
    times, faces, count = drift.shape
    rates, ends = np.zeros((2, times, faces - 1, count)), np.zeros((times, 5, count))
    _fit(nodes, drift, half_variance, rates, ends, np.empty((4, faces, count)), *kinds, cap, count == 1)
    for side in (
        side for side in (0, 1) if kinds[side] == ENTRANCE
    ):  # that node holds all the tail beyond it
        volume, half = ends[:, VOLUME + side], 0.5 * abs(nodes[-side] - nodes[1 - 3 * side])
        inward = (1 - 2 * side) * np.nan_to_num(drift[:, -side]).clip(-_LARGEST, _LARGEST)
        slope = inward / np.fmax(half_variance[:, -side], 1 / _LARGEST) + np.log(volume / half) / half
        ends[:, TAIL + side] = decay = slope.clip(1e-6, 1e6)
        rates[side, :, -side] *= volume / (volume + 1 / decay)
        volume += 1 / decay
    return rates[0], rates[1], ends
