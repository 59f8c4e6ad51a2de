"""Where a few simulated paths go. Rough trials cannot tell, since a circling drift smears their mass without end."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from itolab.core.grid import grid_with_counts, output_times
from itolab.kolmogorov.field import Field
from itolab.kolmogorov.starts import Start
from itolab.sde.runs import Run
from itolab.sde.schemes.choice import choose_scheme

_PATHS, _LOOKS, _STEPS_BETWEEN = 256, 32, 64
_MARGIN = 1.25


class Scouts(NamedTuple):
    """``x`` is ``(paths, times, 2)``."""

    t: np.ndarray
    x: np.ndarray

    def _coordinates(self, field: Field) -> np.ndarray:
        z = np.array([field.to_mesh(k, self.t, self.x[..., k]) for k in (0, 1)])
        if field.shear:
            z[field.shear.axis] -= field.shear.slant(self.t) * z[1 - field.shear.axis]
        return z

    def box(self, field: Field) -> np.ndarray | None:
        """The ends of each axis. Room for a tail comes from its own width, as the law's may be a whole orbit's."""
        with np.errstate(all="ignore"):
            low, inner, outer, high = np.quantile(self._coordinates(field), [0, 0.05, 0.95, 1], axis=1)
            lower, upper = (low - _MARGIN * (inner - low)).min(1), (high + _MARGIN * (high - outer)).max(1)
        ends = np.column_stack([lower, upper])
        return ends if np.isfinite(ends).all() and (lower < upper).all() else None

    def _emptiness(self, field: Field) -> float:
        """The area of the box over that which the paths typically fill at one time."""
        box = self.box(field)
        if box is None:
            return math.nan
        spreads = np.median(self._coordinates(field).std(axis=1), axis=1)
        return float(np.prod(np.ptp(box, axis=1) / (spreads + 1e-300)))

    def stray_from(self, moving: Field, fixed: Field) -> bool:
        """Frames follow a normal law, and lose one that splits or bends along an orbit."""
        return self._emptiness(moving) > self._emptiness(fixed)


def scouts_of(field: Field, start: Start) -> Scouts:
    x0 = start.law.sample(_PATHS, np.random.default_rng(0))
    problem = field.problem.with_paths(np.zeros(_PATHS, int), x0)
    t = np.linspace(*problem.span, _LOOKS + 1)
    grid = grid_with_counts(output_times(t, None), _STEPS_BETWEEN)
    return Scouts(t, Run(problem, choose_scheme(problem, "euler"), grid, 0).fixed_steps().x)
