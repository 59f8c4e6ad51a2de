"""Exit probabilities and the moments of the exit time of a scalar diffusion, from its Green's function.

Every integrand is positive and is held as a logarithm, so a high barrier loses no accuracy.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from itolab.kolmogorov.ends import ABSORB, ENTRANCE, REFLECT
from itolab.kolmogorov.field import Field
from itolab.kolmogorov.panels import DIVERGENT
from itolab.kolmogorov.placing import quadrature
from itolab.kolmogorov.profiles import NEGLIGIBLE, Profile, profile_of
from itolab.kolmogorov.starts import Start


class Moments(NamedTuple):
    """``values[n, side]`` is the mean of the time's n-th power on the paths that end there, for n up to 2.

    ``never`` is the chance of meeting no barrier. ``error`` is relative for times and absolute for chances.
    """

    values: np.ndarray
    never: float
    error: float


def _relevant(profile: Profile, core: np.ndarray, kinds: tuple[int, int]) -> np.ndarray:
    """The core, and what lies beyond it until the process is sure not to go farther, or not to come back."""
    first, last = profile.panels.locate(core)
    wanted = np.zeros(len(profile.is_far), bool)
    wanted[first : last + 1] = True
    sizes = np.log(2 * profile.panels.halves)
    slowest = (profile.log_speed.min(axis=1) + sizes)[first : last + 1].min()

    def matters(logs: np.ndarray, beyond: slice, floor: float) -> np.ndarray:
        return np.maximum.accumulate(profile.ceilings(logs)[beyond][::-1])[::-1] > floor - NEGLIGIBLE

    for side, beyond in enumerate((slice(first, None, -1), slice(last, None))):
        wanted[beyond] |= matters(profile.log_speed, beyond, slowest) & (
            kinds[side] in (REFLECT, ENTRANCE)
            or matters(-profile.potential, beyond, sizes[beyond][0] - profile.potential[beyond][0].max())
        )
    return wanted


def exit_moments(field: Field, start: Start, is_barrier: list[bool]) -> Moments | None:
    """None if the quadrature would need too many panels."""
    (axis,) = field.axes
    low, centre, high = np.clip(axis.chart.to_mesh(start.quantiles[0, [0, 9, -1]]), *axis.limits)
    core = np.where(is_barrier, axis.limits, [low, high])
    profile = profile_of(
        lambda y: field.coefficients(0, 0.0, [y]),
        axis,
        centre,
        lambda p: _relevant(p, core, axis.kinds),
        field=field,
    )
    if not profile.is_resolved:
        return None
    wanted = np.flatnonzero(_relevant(profile, core, axis.kinds))
    profile = profile.between(wanted[0], wanted[-1] + 1)
    panels, log_scale, log_speed = profile.panels, -profile.potential, profile.log_speed
    is_above = panels.edges[:-1] >= centre
    halves, error, stops, reach = (~is_above, is_above), 1e-9, [], []

    def far_share(logs: np.ndarray, side: int) -> float:
        far = profile.is_far & halves[side]
        return panels.share(np.where(halves[side][:, None], logs, -1e300), far) if far.any() else 0.0

    for side, kind in enumerate(axis.kinds):
        # An open end takes paths for good if the scale density has a finite integral there.
        share = far_share(log_scale, side)
        is_open = profile.is_far[-side]
        stops.append((share < DIVERGENT and kind != ENTRANCE) if is_open else kind == ABSORB)
        stops[side] |= is_barrier[side]
        error += share * stops[side]
        reach.append(panels.log_running(log_scale, side) if stops[side] else np.zeros_like(log_scale))
    whole = np.logaddexp.reduce(panels.log_integrals(log_scale)) if all(stops) else 0.0

    points, masses = start.quantiles[0, :1], np.ones(1)
    if not start.is_point:
        inner = axis.chart.to_state(panels.edges[(panels.edges > low) & (panels.edges < high)])
        points, masses = quadrature(start.law, np.union1d(start.quantiles[0], inner))

    def at_start(logs: np.ndarray) -> float:
        y = axis.chart.to_mesh(points)
        tops = logs.max(axis=1)
        values = panels.at(np.exp(logs - tops[:, None]), y) * np.exp(tops[panels.locate(y)])
        return max(float(masses @ values), 0.0)

    chances = [reach[1 - side] - whole if all(stops) else np.zeros_like(log_scale) for side in (0, 1)]
    values, never = np.zeros((3, 2)), 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        for side, logs in enumerate(chances):
            if not is_barrier[side]:
                never += at_start(logs) if stops[side] else 0.0
                continue
            values[:, side] = at_start(logs), math.inf, math.inf
            for power in 1, 2:
                integrands = [reach[end] + log_speed + logs for end in (0, 1)]
                share = sum(far_share(integrands[end], end) for end in (0, 1))
                if share > DIVERGENT:
                    break
                parts = (reach[1 - end] + panels.log_running(integrands[end], end) for end in (0, 1))
                logs = math.log(power) + np.logaddexp(*parts) - whole
                values[power, side], error = at_start(logs), error + share
    values[0] = np.minimum(values[0], 1)
    return Moments(np.nan_to_num(values, nan=math.inf, posinf=math.inf), min(never, 1.0), error)
