"""Derivatives of an expectation, from the same noise as its value.

Where each path's payoff is continuous in a quantity, its own derivative is averaged. Elsewhere that would
be biased, often to zero, so five values of the quantity share the noise, and a difference of fourth order is taken.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from itolab.core.errors import DivergenceError
from itolab.engine.residence import beside
from itolab.montecarlo.estimator import Estimator
from itolab.montecarlo.hidden_jumps import misses_change
from itolab.montecarlo.source import Bridge, Draw, Nudge, Sampler, Slide, Source, Values
from itolab.montecarlo.tuning import pilot_size
from itolab.montecarlo.work import Work

# By the side on which a quantity may move. The rows weigh the values at 0 and at the offsets: the derivative,
# what it has more than the second-order one, and a fourth difference. The last two vanish with the width.
_STENCILS = {
    0: ((-2, -1, 1, 2), np.array([[0, 1, -8, 8, -1], [0, 1, -2, 2, -1], [6, 1, -4, -4, 1]]) / 12),
    1: ((1, 2, 3, 4), np.array([[-25, 48, -36, 16, -3], [-7, 24, -30, 16, -3], [1, -4, 6, -4, 1]]) / 12),
}
_NUDGE = 1e-6
_BIAS_OF_CHECK = 0.3
_MOST_KNOBS = 256
_PROBES = 512


@dataclass(eq=False)
class Knob:
    """One number to differentiate in. A ``width`` means differences, towards ``side`` or (0) both ways."""

    name: str
    index: tuple[int, ...]
    centre: np.ndarray
    width: float | None = None
    side: int = 0
    nudge: float = 0.0
    sources: list[Source] = field(default_factory=list)

    @property
    def size(self) -> float:
        return abs(float(self.centre[self.index]))

    def moved(self, source: Source, change: float) -> Source:
        value = self.centre.copy()
        value[self.index] += change
        return source.with_quantity(self.name, value)

    def spread(self, source: Source, width: float) -> None:
        """Take this width, or the largest below it that the model allows."""
        for _ in range(40):
            try:
                self.sources = [
                    self.moved(source, k * width * (self.side or 1)) for k in _STENCILS[abs(self.side)][0]
                ]
            except ValueError:
                width /= 2
            else:
                self.width = width
                return
        raise ValueError(f"wrt names {self.name!r}, but the model does not allow it to change")

    @property
    def weights(self) -> np.ndarray:
        return _STENCILS[abs(self.side)][1] / ((self.width or 1) * (self.side or 1))


class WithGradient(Source):
    """Its parts are the value, each knob's derivative, and two checks for each of the ``rough`` knobs."""

    def __init__(self, source: Source, names: Sequence[str], work: Work, paths: float) -> None:
        vars(self).update({name: getattr(source, name) for name in Source.__annotations__})
        self._source, self._work, self.names = source, work, names
        values = {name: np.array(source.quantity(name)) for name in names}
        self.knobs = [
            Knob(name, index, value) for name, value in values.items() for index in np.ndindex(value.shape)
        ]
        if len(self.knobs) > _MOST_KNOBS:
            raise ValueError(f"wrt names {len(self.knobs):,} numbers, and the most is {_MOST_KNOBS}")
        base = source.sampler(0)
        smooth = [knob for knob in self.knobs if self._seems_smooth(knob, base)]
        self.smooth = self._verified(smooth, base, paths)
        self.rough = [knob for knob in self.knobs if knob not in self.smooth]
        self.knobs = [*self.smooth, *self.rough]
        for knob in self.rough:
            self._choose_width(knob, base, paths)

    def _seems_smooth(self, knob: Knob, base: Sampler) -> bool:
        knob.nudge = _NUDGE * (knob.size or 1)
        for side in -1, 1:
            try:
                knob.sources.append(knob.moved(self._source, side * knob.nudge))
            except ValueError:
                knob.side = -side
        # A quantity may be tiny beside those that it is added to, and its nudge then lost to rounding.
        while not knob.side and knob.nudge < 1e-3 * _NUDGE and _is_lost(_nudge(knob, 0, False)):
            try:
                knob.sources = [knob.moved(self._source, side * 100 * knob.nudge) for side in (-1, 1)]
            except ValueError:
                break
            knob.nudge *= 100
        return not knob.side and base.is_smooth(_nudge(knob, 0, False))

    def _verified(self, knobs: list[Knob], base: Sampler, paths: float) -> list[Knob]:
        """Those whose derivative matches a tiny difference, and hides no jump."""
        count = min(pilot_size(base, paths / 256), _PROBES)
        # Twice the noise takes a few probes as far out as the rarest of a billion paths.
        noises = (1.0, 2.0) if paths > 8 * count and base.has_mirror else (1.0,)

        count = max(count // len(noises), 128)

        def is_sound(knob: Knob, slide: Slide) -> bool:
            firsts = {noise: slide(np.zeros(count), noise) for noise in noises}
            if not (np.isfinite(firsts[1.0]).all() and _matches(_nudge(knob, 0, False), *firsts[1.0])):
                return False
            if self.may_vary.any() and not any(np.ptp(first[0], axis=-1).any() for first in firsts.values()):
                return False  # all that matters is beyond the probes
            centre, room = float(knob.centre[knob.index]), self._room(knob)
            return not any(
                np.isfinite(first).all() and misses_change(slide, first, noise, centre, room)
                for noise, first in firsts.items()
            )

        slides = base.slides([_nudge(knob, 0, False) for knob in knobs]) if knobs else []
        with np.errstate(all="ignore"):
            return [knob for knob, slide in zip(knobs, slides, strict=True) if is_sound(knob, slide)]

    def _room(self, knob: Knob) -> Callable[[float], float]:
        def allowed(change: float) -> float:
            """Well short of the end of its range, where the model may be singular."""
            for _ in range(40):
                with suppress(ValueError):
                    knob.moved(self._source, 1.5 * change)
                    break
                change /= 2
            return change

        return allowed

    def _choose_width(self, knob: Knob, base: Sampler, paths: float) -> None:
        """As wide as the checks allow, since the variance at a jump falls with the width."""
        count, width, may_widen = pilot_size(base, max(2048, paths / 16)), 0.1 * knob.size or 0.01, True
        for _ in range(24):
            knob.spread(self._source, width)
            assert knob.width is not None
            sampler = _Differences(base, [([source.sampler(0) for source in knob.sources], knob.weights)])
            try:
                tally = Estimator().tally(self._work.sample(Estimator(), sampler, count))
            except (ValueError, DivergenceError):
                self._work.sample(
                    Estimator(), base, count
                )  # unless the fault is the width's, this reports it
                width, may_widen = knob.width / 4, False
                continue
            errors = np.sqrt(tally.reading.variance)
            excess = _excess(
                tally.mean[2:], errors[2:], errors[1] * min(count / paths, 1) ** 0.5, tally.mean[1]
            )
            change = (tally.path_variance[1] + tally.mean[1] ** 2) * knob.width**2
            if excess > 1:
                width, may_widen = knob.width / min(max(1.3 * excess**0.5, 1.5), 8), False
            elif may_widen and knob.width == width and (change < 1e-3 * tally.path_variance[0]).all():
                width *= 10
            else:
                return

    def narrowed(self, value: np.ndarray, error: np.ndarray) -> bool:
        """Whether a finished run shows that some width was too large. If so it is now smaller."""
        changed = False
        for k, knob in enumerate(self.rough):
            part, checks = self._parts(k)
            excess = _excess(value[checks], error[checks], error[part], value[part])
            if excess > 2 and knob.width is not None:
                knob.spread(self._source, knob.width / min(1.3 * excess**0.5, 8))
                changed = True
        return changed

    def _parts(self, k: int) -> tuple[int, slice]:
        first = 1 + len(self.knobs) + 2 * k
        return 1 + len(self.smooth) + k, slice(first, first + 2)

    def width_bias(self, value: np.ndarray) -> np.ndarray:
        """What the differences add to each part's bias."""
        bias = np.zeros(value.shape)
        for part, checks in map(self._parts, range(len(self.rough))):
            bias[part] = _BIAS_OF_CHECK * np.abs(value[checks][0])
        return bias

    def sampler(self, level: int, *, coupled: bool = False) -> Sampler:
        base = self._source.sampler(level, coupled=coupled)
        if self.smooth:
            base = base.differentiated([_nudge(knob, level, coupled) for knob in self.smooth])
        stencils = [
            ([s.sampler(level, coupled=coupled) for s in knob.sources], knob.weights) for knob in self.rough
        ]
        return _Differences(base, stencils) if stencils else base


def _nudge(knob: Knob, level: int, coupled: bool) -> Nudge:
    below, above = (source.sampler(level, coupled=coupled) for source in knob.sources)
    return Nudge(below, above, 2 * knob.nudge)


def _matches(nudge: Nudge, value: np.ndarray, slope: np.ndarray) -> bool:
    """A formula's own case for one value of a parameter, such as a rate of zero, has the wrong derivative."""
    below, above = (side(Draw(0, range(value.shape[-1]))).parts[0] for side in nudge[:2])
    slack = 1e-3 * np.abs(slope) + 1e-11 * np.abs(value).max(axis=-1, keepdims=True) / nudge.distance
    return bool((np.abs((above - below) / nudge.distance - slope) <= slack).mean(axis=-1).min() > 0.9)


def _is_lost(nudge: Nudge) -> bool:
    below, above = (side(Draw(0, range(64))).parts for side in nudge[:2])
    return bool(np.abs(above - below).max() < 1e-9 * np.abs(above).max())


def _excess(checks: np.ndarray, noise: np.ndarray, error: np.ndarray, slope: np.ndarray) -> float:
    """By what factor the checks that stand out from their noise exceed the derivative's standard error."""
    clear = np.where(np.abs(checks) > 3.5 * noise, np.abs(checks), 0)
    return float((clear / (error + 1e-7 * np.abs(slope) + 1e-300)).max())


class _Differences(Sampler):
    def __init__(self, base: Sampler, stencils: Sequence[tuple[Sequence[Sampler], np.ndarray]]) -> None:
        self._base, self._stencils = base, stencils
        self._others = [sampler for samplers, _ in stencils for sampler in samplers]
        self.steps, self.dt, self.is_serial, self.has_mirror = (
            base.steps,
            base.dt,
            base.is_serial,
            base.has_mirror,
        )
        self.terms, self.may_jump = base.terms, base.may_jump
        self.cost = base.cost + sum(sampler.cost for sampler in self._others)
        self.rows = base.rows + sum(sampler.rows for sampler in self._others)

    def bridge(self, *, detailed: bool) -> Bridge | None:
        return self._base.bridge(detailed=detailed)

    def spread(self) -> float:
        return self._base.spread()

    def detached(self, bridge: Bridge | None) -> Sampler:
        other = copy.copy(self)
        other._base, other._others = self._base.detached(bridge), []
        other._stencils = [([s.detached(bridge) for s in each], weights) for each, weights in self._stencils]
        return other

    def __call__(self, draw: Draw) -> Values:
        values = self._base(draw)
        with np.errstate(all="ignore"):
            results = [
                np.einsum(
                    "rk,k...->r...",
                    beside(values.parts, weights[:, 1:]),
                    np.stack([sampler(draw).parts[0] - values.parts[0] for sampler in samplers]),
                )
                for samplers, weights in self._stencils
            ]
        return values._replace(
            parts=np.concatenate([values.parts, *(r[:1] for r in results), *(r[1:] for r in results)])
        )

    def explain(self, draw: Draw, path: int, count: str) -> Exception:
        at = path - draw.paths.start
        failed = (s for s in (self._base, *self._others) if not np.isfinite(s(draw).parts[..., at]).all())
        return next(failed, self._base).explain(draw, path, count)
