"""Noise that an estimator can steer: mirrored, shifted, or passing through a supplied skeleton.

The skeleton holds, for each path, the sum of its Brownian normals over each of a few runs of steps.
The path's own normals fill in between, by a Brownian bridge.
"""

from __future__ import annotations

import functools
import math
from collections import deque

import numpy as np

from itolab.engine.program import STEP, STEPS, Variables, step_exponentials, step_normals
from itolab.expr import elementary, loops, ops
from itolab.expr.nodes import FLOAT, INT, UNSIZED, ZERO, Node, symbol
from itolab.expr.tensor import Tensor, elementwise
from itolab.montecarlo.source import TILE, Bridge, Draw
from itolab.random.philox import LANE
from itolab.random.variates import BROWNIAN_STREAM
from itolab.sde import streams
from itolab.sde.increments import Drawn, Increments, Joined, Projection

FIRST_PATH = symbol("$first_path", INT)
SIGN, _SKELETON = symbol("$sign"), symbol("$skeleton", size=UNSIZED)
_DIMENSIONS, _RUN_BITS = symbol("$dimensions", INT), symbol("$run_bits", INT)
_MOST_DIMENSIONS = 64


def shared_start(size: int) -> list[Node]:
    return [symbol(f"$start{k}") for k in range(size)]


def supplied(dimension: Node | int) -> Node:
    path = LANE - FIRST_PATH
    return loops.gather(_SKELETON, (path >> 5) * (_DIMENSIONS * TILE) + (path & TILE - 1) + dimension * TILE)


class Steering:
    """The noise of a program whose step has ``parts``, each with ``count`` Brownian normals.

    ``skeleton`` is "none", "partial", or "whole" if it has every step. It also holds one normal for each of
    ``sums`` integrals, and the first exponential of each of ``bridges`` extremes.
    """

    def __init__(self, noises: int, count: int, parts: int, skeleton: str, sums: int, bridges: int) -> None:
        self.noises, self.count, self.parts, self.skeleton = noises, count, parts, skeleton
        self._sums, self._bridges = sums, bridges
        self._rest = self._left = Tensor.variable("$rest", count)

    def once(self) -> list[Node]:
        """The integrals' normals."""
        if self.skeleton != "none":
            return [supplied(k) for k in range(self._sums)]
        return [SIGN * loops.draw("normal", streams.INTEGRALS, k)[0] for k in range(self._sums)]

    def exponential(self, bridge: int, part: int) -> Node:
        own = loops.gather(
            step_exponentials(self._bridges * self.parts, streams.TRACKERS), part * self._bridges + bridge
        )
        if self.skeleton == "none" or part:
            return own
        return ops.select(ops.equal(STEP, 0), -ops.log(elementary.ndtr(supplied(self._sums + bridge))), own)

    def normals(self, part: int) -> Tensor:
        """Ask for each part once, in order."""
        number, extras = STEP * self.parts + part, self._sums + self._bridges
        own = Tensor.view(step_normals(self.count * self.parts), (self.count,), self.count * part) * SIGN
        if self.skeleton == "none":
            return own
        run = number >> _RUN_BITS

        def sums(zero: Node | int = 0) -> Tensor:
            return Tensor((self.count,), lambda j: supplied((run + zero) * self.count + extras + j))

        if self.skeleton == "whole":
            return sums()
        is_first = ops.equal(run << _RUN_BITS, number)
        if own.is_unrolled:
            left = Tensor.of(
                loops.only_where(is_first, lambda zero: sums(zero).scalars(), self._left.scalars())
            )
        else:
            left = elementwise(ops.select, is_first, sums(), self._left)
        share = 1 / ops.cast(ops.minimum(run + 1 << _RUN_BITS, STEPS * self.parts) - number, FLOAT)
        normals = (left * share + own * ops.sqrt(1 - share)).stored()
        self._left = left - normals
        return normals

    def variables(self) -> Variables:
        if self.skeleton != "partial":
            return {}
        zeros = Tensor.full((self.count,), 0.0).parts()
        return dict(zip(self._rest.parts(), zip(zeros, self._left.parts(), strict=True), strict=True))


class Steered(Drawn):
    """One part of a step, whose Brownian normals are given."""

    def __init__(self, steering: Steering, brownian: Tensor, h: Node, interval: Node, part: int) -> None:
        self._steering, self._brownian = steering, brownian
        super().__init__(steering.noises, h, interval, part, steering.parts)

    def normals(self, count: int, stream: int) -> Tensor:
        if stream == BROWNIAN_STREAM and count == self._brownian.size:
            return self._brownian
        return super().normals(count, stream) * SIGN

    def bridge_exponential(
        self, stream: int, zero: Node, project: Projection, rate: Node, drift: Node = ZERO
    ) -> Node:
        if stream < streams.TRACKERS:
            return super().bridge_exponential(stream, zero, project, rate, drift)
        return self._steering.exponential((stream - streams.TRACKERS) // 3, self._part)


class Coarse(Joined):
    """Two steps as one, with exactly the law of a single step, so that the levels' differences telescope.

    A bridge's height depends on how the halves differ. So then nothing else may: not the area, and not a
    second bridge. Without ``follows``, a bridge takes the first half's exponential.
    """

    def __init__(self, first: Increments, second: Increments, *, has_bridges: bool, follows: bool) -> None:
        super().__init__(first, second)
        self.interval, self._follows = first.interval, follows
        if has_bridges:
            self.H = first.H + second.H

    def bridge_exponential(
        self, stream: int, zero: Node, project: Projection, rate: Node, drift: Node = ZERO
    ) -> Node:
        if stream == streams.SPACE_TIME:  # taken from the halves, it would have their joint law
            return Increments.bridge_exponential(self, stream, zero, project, rate, drift)
        if self._follows or stream < streams.TRACKERS:
            return super().bridge_exponential(stream, zero, project, rate, drift)
        return self._halves[0].bridge_exponential(stream, zero, project, rate, drift)


def steering_arguments(draw: Draw) -> dict[str, object]:
    arguments: dict[str, object] = {SIGN.attr: draw.sign, FIRST_PATH.attr: draw.paths.start}
    if draw.normals is not None and draw.bridge is not None:
        arguments |= {_SKELETON.attr: draw.normals.ravel(), _DIMENSIONS.attr: draw.bridge.dimensions}
        arguments[_RUN_BITS.attr] = draw.bridge.detail
    return arguments


@functools.lru_cache(maxsize=64)
def brownian_bridge(steps: int, count: int, extras: int, detailed: bool) -> Bridge:
    """Its ``detail`` is the log of the length of a run."""
    most = max(_MOST_DIMENSIONS // count, 1) if detailed else 1
    bits = (-(-steps // most) - 1).bit_length()
    lengths = np.diff([*range(0, steps, 2**bits), steps])
    dimensions = len(lengths) * count + extras
    if dimensions == count and steps == 1:
        return Bridge(count, count, None, bits)
    matrix = np.zeros((dimensions, dimensions))
    # The extras come after the path's coarsest features.
    first = min(len(lengths), 2) * count
    matrix[:extras, first : first + extras] = np.eye(extras)
    matrix[extras:, np.r_[:first, first + extras : dimensions]] = np.kron(_bisections(lengths), np.eye(count))
    return Bridge(dimensions, count, matrix, bits)


def _bisections(lengths: np.ndarray) -> np.ndarray:
    """Column k is what normal k adds to each run's sum: first the whole, then ever finer halves."""
    columns, spans = [lengths / math.sqrt(lengths.sum())], deque([(0, len(lengths))])
    while spans:
        first, last = spans.popleft()
        if last - first > 1:
            middle = (first + last) // 2
            left, right = float(lengths[first:middle].sum()), float(lengths[middle:last].sum())
            column = np.zeros(len(lengths))
            column[first:middle], column[middle:last] = 1 / left, -1 / right
            columns.append(column * lengths * math.sqrt(left * right / (left + right)))
            spans += (first, middle), (middle, last)
    return np.array(columns).T
