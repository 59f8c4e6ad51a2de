"""Ways to sample with less variance. Each leaves the expectation as it is."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from itolab.engine.residence import beside, fetched
from itolab.montecarlo.normals import MOST_SOBOL_DIMENSIONS, by_dimension, normal_block
from itolab.montecarlo.source import Bridge, Draw, Sampler, Values
from itolab.montecarlo.tally import Tally
from itolab.random.seeds import derive_key

MOST_ROTATED = 90
"""Up to this many dimensions, the linear-algebra library multiplies a tile without starting threads."""

_LINEAR_CONTROLS = 16
_LOT_PURPOSE = 42
_FIRST_PATHS = 2**16
_KNOTS = np.linspace(-1.5, 1.5, 7)[:, None]
_MEANS_BEYOND = np.array(
    [
        [math.exp(-c * c / 2) / math.sqrt(2 * math.pi) - c * math.erfc(c / math.sqrt(2)) / 2]
        for c in _KNOTS.flat
    ]
)
Poll = Callable[[float], None] | None


class Sample(NamedTuple):
    """``normals`` are those that were supplied, ``(tiles, dimensions, TILE)``, before any turn or shift."""

    values: Values
    varied: np.ndarray
    normals: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Estimator:
    """How a sampler's paths are drawn and combined.

    Attributes
    ----------
    points : "independent", "stratified" (Sobol points for the paths' ends) or "qmc" (for all their features).
    direction : among the bridge's normals, the one that the payoff follows most. It becomes the first.
    shift : how far importance sampling moves the normals along it.
    spread : by what factor it widens the first normal instead.
    others : further shifts, as rows in the turned normals. Each path then takes one of them all, at random.
    noise_controls : whether the normals, and a broken line in the first, serve as controls.
    control_means : of the sampler's own controls.
    slopes : of each value on each control. They come from a separate pilot, so they add no bias.
    """

    points: str = "independent"
    antithetic: bool = False
    direction: np.ndarray | None = None
    shift: float = 0.0
    spread: float = 1.0
    others: np.ndarray | None = None
    noise_controls: bool = False
    control_means: np.ndarray | float = 0.0
    slopes: np.ndarray | None = None

    @property
    def is_replicated(self) -> bool:
        return self.points != "independent"

    @property
    def name(self) -> str:
        words = [self.points] * self.is_replicated + ["antithetic"] * self.antithetic
        return "+".join(words) or "plain"

    def bridge(self, sampler: Sampler) -> Bridge | None:
        if not (self.is_replicated or self.noise_controls or self.direction is not None):
            return None
        return sampler.bridge(detailed=self.points != "stratified")

    def cost(self, sampler: Sampler) -> float:
        bridge = self.bridge(sampler)
        return (1 + self.antithetic) * sampler.cost + (0 if bridge is None else 30 * bridge.dimensions)

    def sample(
        self,
        sampler: Sampler,
        seed: int,
        paths: range,
        poll: Poll = None,
        device: str | None = None,
        normals: np.ndarray | None = None,
    ) -> Sample:
        """``normals`` are those of an earlier sample, to use again."""
        bridge = self.bridge(sampler)
        if bridge is not None and normals is None:
            sobol = {"independent": 0, "stratified": bridge.strata, "qmc": bridge.dimensions}[self.points]
            normals = normal_block(seed, paths, bridge.dimensions, min(sobol, MOST_SOBOL_DIMENSIONS), device)
        draw = Draw(seed, paths, normals, bridge, 1.0, poll, device)
        values, varied = self._one_side(sampler, draw)
        if self.antithetic:
            mirrored = draw._replace(normals=None if normals is None else -normals, sign=-1.0)
            other = self._one_side(sampler, mirrored)[0]
            values = values.halfway_to(other)
        return Sample(values, varied, normals)

    def _one_side(self, sampler: Sampler, draw: Draw) -> tuple[Values, np.ndarray]:
        normals, count = draw.normals, len(draw.paths)
        ratio = None
        if normals is not None and draw.bridge is not None:
            moved, ratio = self._shifted(normals, draw) if self.shift or self.spread > 1 else (normals, None)
            draw = draw._replace(normals=self._placed(moved, draw.bridge))
        values = sampler(draw)
        if not np.isfinite(values.parts.sum() + (0 if values.controls is None else values.controls.sum())):
            raise _failure(sampler, draw, values)
        varied = (values.parts[..., :64] != values.parts[..., :1]).any(axis=-1)
        parts, controls, weights = values
        controls = None if controls is None else controls - beside(parts, self.control_means).reshape(-1, 1)
        if ratio is not None:
            ratio = ratio.ravel()[:count]
            parts, controls = parts * ratio, None if controls is None else controls * ratio
            weights = ratio if weights is None else weights * ratio
        if normals is not None and self.noise_controls:
            z = by_dimension(normals[:, :_LINEAR_CONTROLS], count)
            own = [z, z[:1] ** 2 - 1, np.maximum(z[:1] - beside(z, _KNOTS), 0) - beside(z, _MEANS_BEYOND)]
            controls = np.vstack(own if controls is None else [controls, *own])
        return Values(parts, controls, weights), varied

    @functools.cached_property
    def turn(self) -> np.ndarray | None:
        """An orthogonal matrix whose first column is the direction, and which changes little else."""
        if self.direction is None:
            return None
        if len(self.direction) == 1:
            return self.direction[None]
        side = 1.0 if self.direction[0] >= 0 else -1.0
        axis = self.direction + side * np.eye(len(self.direction))[0]
        reflection = np.eye(len(axis)) - np.outer(axis, axis) * (2 / (axis @ axis))
        reflection[:, 0] *= -side
        return reflection

    def _shifted(self, normals: np.ndarray, draw: Draw) -> tuple[np.ndarray, np.ndarray]:
        """The normals, and the ratio of their true density to the one that they now have."""
        if self.others is None:
            moved = normals.copy()
            moved[:, 0] = z = normals[:, 0] * self.spread + self.shift
            return moved, np.exp(0.5 * (normals[:, 0] ** 2 - z * z) + math.log(self.spread))
        centres = np.vstack([np.eye(1, normals.shape[1]) * self.shift, self.others])
        edges = [NormalDist().inv_cdf(k / len(centres)) for k in range(1, len(centres))]
        lots = normal_block(derive_key(draw.seed, _LOT_PURPOSE), draw.paths, 1, 0, draw.device)[:, 0]
        centres = beside(normals, centres)
        moved = normals + centres[np.searchsorted(beside(lots, edges), lots)].transpose(0, 2, 1)
        logs = centres @ moved - 0.5 * (centres * centres).sum(axis=1)[:, None]
        return moved, 1 / np.exp(logs).mean(axis=1)

    def _placed(self, normals: np.ndarray, bridge: Bridge) -> np.ndarray:
        turn = self.turn
        matrix = bridge.matrix if turn is None else turn if bridge.matrix is None else bridge.matrix @ turn
        if matrix is None:
            return normals
        matrix = beside(normals, matrix)
        return normals * matrix if len(matrix) == 1 else matrix @ normals

    def tally(self, sample: Sample, *, is_first: bool = False) -> Tally:
        parts, controls, weights = sample.values
        if self.slopes is not None and controls is not None:
            parts = parts - np.einsum("...k,kn->...n", beside(parts, self.slopes), controls)
        tally = Tally.of(parts, weights, sample.varied, replicated=self.is_replicated)
        return replace(tally, first=fetched(parts[0, ..., :_FIRST_PATHS])) if is_first else tally


def _failure(sampler: Sampler, draw: Draw, values: Values) -> Exception:
    rows = [part.reshape(-1, len(draw.paths)) for part in values[:2] if part is not None]
    failed = np.flatnonzero(fetched(~np.isfinite(np.vstack(rows)).all(axis=0)))
    if not len(failed):
        return ValueError("the values of f are so large that their sum overflows; rescale f")
    count = f"{len(failed):,} of the first {draw.paths.stop:,} paths"
    return sampler.explain(draw, draw.paths[failed[0]], count)
