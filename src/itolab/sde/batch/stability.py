"""Whether a given step amplifies what the equation damps, for a run on a batch.

The drift is differenced, since a caller's network may have no second derivative, and it is always given the whole
batch, since it may hold data for each path.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.grid import Grid
from itolab.engine.frameworks import Array
from itolab.sde.batch.stepping import Stepper
from itolab.sde.stability import (
    DENSE_SIZE,
    all_modes,
    largest_mode,
    least_unstable,
    refuse_growth,
    worst_growth,
)

WIDTHS = (1, 3)
_ROWS, _TIMES = 16, 12
_AHEAD = (0.0, 0.25, 0.5)
"""A step that swings across a steep well may never land in it, so the drift is followed this far too."""


@dataclass(frozen=True)
class StepCheck:
    """The slopes are taken in ``xp``, so that JAX can trace them. What follows from them is in NumPy."""

    stepper: Stepper
    grid: Grid
    sign: int
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def least(self) -> float:
        """The size of the smallest mode that could matter."""
        return least_unstable(self.grid, is_real=not 1 < self.size <= DENSE_SIZE)

    @property
    def rows(self) -> np.ndarray:
        return np.unique(np.linspace(0, self.shape[0] - 1, _ROWS).astype(int))

    @property
    def kept(self) -> np.ndarray:
        """The steps after which to look. An odd gap sees both phases of an oscillating step."""
        return np.arange(self.grid.steps, 0, -(self.grid.steps // _TIMES | 1))[::-1]

    @property
    def times(self) -> np.ndarray:
        return self.sign * self.grid.step_times()[self.kept]

    def aheads(self, *, is_hint: bool) -> np.ndarray:
        """A column for each look. For a hint, each of many paths looks only one distance ahead."""
        count = len(self.rows)
        if is_hint and count == _ROWS:
            return np.resize(_AHEAD, (1, count, 1))
        return np.broadcast_to(np.reshape(_AHEAD, (-1, 1, 1)), (len(_AHEAD), count, 1))

    def product(
        self, xp: Any, drift: Callable[[Array], Array], points: Array, width: Any
    ) -> Callable[[Array], Array]:
        """With the Jacobian at each point, in each component's own unit, which leaves the eigenvalues as they are."""
        unit = xp.maximum(abs(points), abs(points).mean(axis=0))
        step = width * 8 * self.stepper.framework.epsilon**0.5 * xp.where(unit > 0, unit, 1)
        if self.size > DENSE_SIZE:
            step = step.mean(axis=1, keepdims=True) * self.size**0.5
        here = drift(points)
        return lambda vector: (drift(points + step * vector) - here) / step

    def modes(self, slopes: np.ndarray) -> np.ndarray:
        """From ``(..., looks, rows, entries)``: whole Jacobians, or for a large model their largest modes."""
        modes = np.array(slopes, float)
        if self.size <= DENSE_SIZE:
            modes = all_modes(modes.reshape(-1, self.size**2), self.size, self.least).reshape(
                *modes.shape[:-1], -1
            )
            # What is left of an undamped mode's real part is the differences' error.
            modes = np.where(
                abs(modes.real) < 32 * self.stepper.framework.epsilon**0.5 * abs(modes), 0, modes
            )
        modes = np.nan_to_num(modes, posinf=0, neginf=0).swapaxes(-2, -3)
        return modes.reshape(*modes.shape[:-2], -1)

    def _growth(self, modes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return worst_growth(self.stepper.scheme, self.sign * modes, self.grid.dt)

    def has_hint(self, slopes: np.ndarray) -> bool:
        return bool(self._growth(self.modes(slopes))[0].any())

    def refuse(self, slopes: np.ndarray) -> None:
        """Raise if they show an unstable step. Their first axes are for the `WIDTHS` and the times."""
        modes, wider = (each.reshape(-1, each.shape[-1]) for each in self.modes(slopes))
        # Dropout or a jump in the drift looks steep, but only a true slope is the same at two widths.
        size, other = (abs(each).max(axis=1, keepdims=True) for each in (modes, wider))
        growths, worst = self._growth(np.where(abs(size - other) < 0.1 * size, modes, 0))
        at, scheme = self.times.repeat(len(self.rows)), self.stepper.scheme
        refuse_growth(scheme, self.grid, growths, at, worst, self.shape[0], remedy="or leave dt out")

    def check(self, end: np.ndarray, watch: Callable[[np.ndarray], Array]) -> None:
        """If the ``end`` states show a hint, ``watch(kept)`` supplies those after these numbers of steps."""
        if self.has_hint(self._slopes(self.times[-1], end, 1, self.aheads(is_hint=True))):
            seen = np.asarray(self.stepper.framework.known(watch(self.kept))).swapaxes(0, 1)
            pairs, aheads = list(zip(self.times, seen, strict=True)), self.aheads(is_hint=False)
            self.refuse(np.array([[self._slopes(t, x, width, aheads) for t, x in pairs] for width in WIDTHS]))

    def _slopes(self, t: float, x: np.ndarray, width: int, aheads: np.ndarray) -> np.ndarray:
        framework, states, rows = self.stepper.framework, x.reshape(len(x), -1).copy(), self.rows
        time, start = framework.array(t), states[rows].astype(float)

        def drift(points: np.ndarray) -> np.ndarray:
            states[rows] = points
            value = framework.known(
                self.stepper.functions.drift(time, framework.array(states.reshape(x.shape)))
            )
            return np.asarray(value).reshape(states.shape)[rows].astype(float)

        def around(points: np.ndarray) -> np.ndarray:
            product = self.product(np, drift, points, width)
            if self.size > DENSE_SIZE:
                return largest_mode(product, points.shape, self.least)
            return np.hstack([product(e) for e in np.eye(self.size)])

        with np.errstate(all="ignore"):
            move = np.nan_to_num(self.sign * self.grid.dt * drift(start))
            return np.array([around(start + ahead * move) for ahead in aheads])
