"""A model's coefficients in the coordinates of a mesh, which may move."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from itolab.expr.nodes import Node, is_constant
from itolab.expr.walk import depends_on
from itolab.kolmogorov.axes import Axis
from itolab.kolmogorov.ends import ABSORB
from itolab.kolmogorov.evaluation import Terms, evaluate, terms_of
from itolab.sde.coefficients import TIME
from itolab.sde.problem import Problem

Frame = Callable[[np.ndarray], tuple[Any, Any, Any, Any]]
"""At given times, an offset, its rate, a scale and its rate. The chart's coordinate is offset + scale z."""


class Shear(NamedTuple):
    """The frame of one ``axis`` reads its z plus a slant times the other's. ``slant(t, 1)`` is that one's rate."""

    axis: int
    slant: Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Field:
    """Points are given as one array of mesh coordinates for each axis. They broadcast, with the times too."""

    problem: Problem
    axes: tuple[Axis, ...]
    frames: tuple[Frame | None, ...] = (None, None)
    discount: Node | None = None
    cost: Node | None = None
    may_have_long_tails: bool = False
    shear: Shear | None = None

    @functools.cached_property
    def terms(self) -> Terms:
        return terms_of(self.problem.equation)

    @property
    def is_moving(self) -> bool:
        return any(self.frames)

    @property
    def rates(self) -> list[Node]:
        return [root for root in (self.discount, self.cost) if root is not None]

    @functools.cached_property
    def is_frozen(self) -> bool:
        is_timed = bool(self.rates) and depends_on(self.rates, [TIME])
        return self.problem.structure.time_homogeneous and not (self.is_moving or is_timed)

    @property
    def has_cross_term(self) -> bool:
        if self.shear and not is_constant(
            self.terms.half_covariance[1 - self.shear.axis][1 - self.shear.axis], 0
        ):
            return True
        return len(self.axes) > 1 and not is_constant(self.terms.half_covariance[0][1], 0)

    @property
    def has_light_tails(self) -> bool:
        is_plain = self.problem.structure.additive and not self.problem.equation.stated.jumps
        return is_plain and not self.may_have_long_tails

    @functools.cached_property
    def _steady_noises(self) -> list[np.ndarray | None]:
        """Half of each variance rate, if it is one number throughout."""
        structure, start = self.problem.structure, list(self.problem.start[0])
        if not (structure.additive and structure.time_homogeneous):
            return [None, None]
        return [
            evaluate(self.problem, row[k], 0.0, start) for k, row in enumerate(self.terms.half_covariance)
        ]

    def placement(self, k: int, t: Any) -> tuple[Any, Any]:
        frame = self.frames[k]
        return frame(np.asarray(t, float))[::2] if frame else (0.0, 1.0)

    def to_state(self, k: int, t: Any, z: Any) -> Any:
        axis = self.axes[k]
        if self.frames[k]:
            offset, scale = self.placement(k, t)
            return axis.chart.to_state(offset + scale * z)
        x = axis.chart.to_state(z)
        for side in (0, 1) if not axis.chart.is_identity else ():
            if axis.kinds[side] == ABSORB and axis.levels[side] != axis.chart[side]:
                x = np.where(z == axis.limits[side], axis.levels[side], x)  # exactly, for a payoff's sake
        return x

    def to_mesh(self, k: int, t: Any, x: Any) -> Any:
        (offset, scale), y = self.placement(k, t), self.axes[k].chart.to_mesh(x)
        return (y - offset) / scale if self.frames[k] else y

    def _upright(self, t: Any, z: Sequence[Any]) -> Sequence[Any]:
        if self.shear is None:
            return z
        k, slant = self.shear
        return [z[1 - k], z[k] + slant(t) * z[1 - k]][:: 2 * k - 1]

    def _placed(self, t: Any, z: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The states at upright coordinates, and what each frame gives at these times."""
        frames = [frame and frame(np.asarray(t, float)) for frame in self.frames[: len(z)]]
        x = [
            self.axes[k].chart.to_state(frame[0] + frame[2] * z[k]) if frame else self.to_state(k, t, z[k])
            for k, frame in enumerate(frames)
        ]
        return x, frames

    def states(self, t: Any, z: Sequence[Any]) -> list[Any]:
        return self._placed(t, self._upright(t, z))[0]

    def value(self, root: Node, t: Any, z: Sequence[Any]) -> np.ndarray:
        return evaluate(self.problem, root, t, self.states(t, z))

    def coefficients(self, k: int, t: Any, z: Sequence[Any]) -> tuple[Any, Any]:
        """The drift of one coordinate and half its variance rate, by Itô's lemma."""
        x, frames = self._placed(t, z := self._upright(t, z))
        drift, noise = self._in_frame(k, t, z[k], x, frames[k])
        if self.shear is None or k != self.shear.axis:
            return drift, noise
        slant, (pull, other) = self.shear.slant(t), self._in_frame(1 - k, t, z[1 - k], x, frames[1 - k])
        drift = drift - (slant * pull + self.shear.slant(t, 1) * z[1 - k])
        return drift, noise + slant * (slant * other - self._between_frames(t, x, frames))

    def covariance(self, t: Any, z: Sequence[Any]) -> np.ndarray:
        """Of the two coordinates, per unit time."""
        x, frames = self._placed(t, self._upright(t, z))
        value = self._between_frames(t, x, frames)
        if self.shear is None:
            return value
        k = 1 - self.shear.axis
        scale = self.axes[k].chart.slopes(x[k])[0] / frames[k][2]
        return value - 2 * self.shear.slant(t) * self._noise(k, t, x) * scale**2

    def _noise(self, k: int, t: Any, x: Sequence[Any]) -> np.ndarray:
        steady = self._steady_noises[k]
        return evaluate(self.problem, self.terms.half_covariance[k][k], t, x) if steady is None else steady

    def _in_frame(self, k: int, t: Any, z: Any, x: Sequence[Any], frame: Any) -> tuple[Any, Any]:
        drift, noise = evaluate(self.problem, self.terms.drift[k], t, x), self._noise(k, t, x)
        if self.axes[k].chart.is_identity and not frame:
            return drift, noise
        with np.errstate(all="ignore"):
            if not self.axes[k].chart.is_identity:
                slope, bend = self.axes[k].chart.slopes(x[k])
                drift, noise = (drift + noise * bend) * slope, noise * slope * slope
            if frame:
                _, velocity, scale, growth = frame
                drift, noise = (drift - velocity) * (1 / scale) - (growth / scale) * z, noise / scale**2
        return drift, noise

    def _between_frames(self, t: Any, x: Sequence[Any], frames: Sequence[Any]) -> np.ndarray:
        value = 2 * evaluate(self.problem, self.terms.half_covariance[0][1], t, x)
        with np.errstate(all="ignore"):
            for axis, part, frame in zip(self.axes, x, frames, strict=True):
                value = value * (axis.chart.slopes(part)[0] / (frame[2] if frame else 1.0))
        return value
