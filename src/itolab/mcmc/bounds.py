"""Bounds on the unknowns, and the change of variables that lets a chain ignore them.

A chain moves a free vector u. One bound makes x an exponential of u, and two make it a logistic. With none,
a tail that falls as a power makes it a hyperbolic sine.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from itolab.expr import ops
from itolab.expr.evaluate import Evaluator
from itolab.expr.nodes import FALSE, MASK, ONE, ZERO, Node, constant, symbol
from itolab.expr.tensor import UNROLLED_SIZE, Index, Tensor
from itolab.mcmc.density import inputs_of
from itolab.mcmc.layout import Layout

Sides = tuple[tuple[bool, bool, bool], ...]
"""Whether each component has a lower bound, an upper bound and a stretched tail; empty if none has any."""


@dataclass(frozen=True)
class Box:
    """Where ``spread`` is not zero, ``x = middle + spread*sinh(u)``."""

    lower: np.ndarray
    upper: np.ndarray
    middle: Any = 0.0
    spread: Any = 0.0

    @staticmethod
    def everywhere(size: int) -> Box:
        return Box(np.full(size, -math.inf), np.full(size, math.inf))

    @property
    def sides(self) -> Sides:
        flags = np.array([np.isfinite(self.lower), np.isfinite(self.upper), self.arguments["spread"] > 0])
        return tuple(map(tuple, flags.T.tolist())) if flags.any() else ()

    @property
    def arguments(self) -> dict[str, np.ndarray]:
        return {name: np.full(len(self.lower), value, float) for name, value in vars(self).items()}

    def freed(self, x: np.ndarray) -> np.ndarray:
        """The free vectors of some points. One that lies on a bound moves a little way in."""
        below, above = np.isfinite(self.lower), np.isfinite(self.upper)
        with np.errstate(all="ignore"):
            margin = 1e-2 * np.minimum(self.upper - self.lower, 1)
            gaps = [np.where(gap > 1e-14 * abs(x), gap, margin) for gap in (x - self.lower, self.upper - x)]
            free = np.where(self.spread, np.arcsinh((x - self.middle) / self.spread), x)
            return np.where(
                below,
                np.log(gaps[0]) - np.where(above, np.log(gaps[1]), 0),
                np.where(above, np.log(gaps[1]), free),
            )

    def confined(self, u: np.ndarray) -> tuple[np.ndarray, Any]:
        """The points of some rows of free vectors, and the logarithm of the Jacobian at each."""
        if not (sides := self.sides):
            return u, 0.0
        x, volume = _evaluator(sides)(self.arguments | inputs_of("u", u.T))
        return x.T, volume


@functools.lru_cache(maxsize=16)
def _evaluator(sides: Sides) -> Evaluator:
    change = change_of_variables(Tensor.variable("u", len(sides)), sides)
    return Evaluator([change.x.array(), change.log_volume])


class Change(NamedTuple):
    """x as a function of u, its derivative, and the log of the Jacobian with its gradient."""

    x: Tensor
    rate: Tensor
    log_volume: Node
    volume_slope: Tensor


def change_of_variables(u: Tensor, sides: Sides) -> Change:
    if not sides:
        return Change(u, Tensor.full(u.shape, 1), ZERO, Tensor.full(u.shape, 0))
    tables = [Tensor.view(symbol(field.name, size=u.size), u.shape) for field in fields(Box)]
    has_both, has_tails = (True, True, False) in sides, any(side[2] for side in sides)

    def component(k: Index) -> tuple[Node, Node, Node, Node]:
        v, lower, upper, middle, spread = (table.at(k) for table in (u, *tables))
        if isinstance(k, int) and u.size <= UNROLLED_SIZE:
            below, above, is_stretched = (constant(side, MASK) for side in sides[k])
        else:
            below, above = ops.is_finite(lower), ops.is_finite(upper)
            is_stretched = spread > 0 if has_tails else FALSE
        both = below & above if has_both else FALSE
        e, width = ops.exp(ops.select(both, -abs(v), v)), upper - lower
        share = e / (1 + e)
        between = (
            ops.select(v < 0, lower + width * share, upper - width * share),
            width * share / (1 + e),
            -abs(v) - 2 * ops.log1p(e),
            ops.copysign(1 - 2 * share, -v),
        )
        beyond = ops.select(below, lower + e, upper - e), ops.select(below, e, -e), v, ONE
        sinh, cosh = (e - 1 / e) / 2, (e + 1 / e) / 2
        stretched = middle + spread * sinh, spread * cosh, ops.log(cosh), sinh / cosh
        x, rate, volume, slope = (
            ops.select(both, two, ops.select(below | above, one, ops.select(is_stretched, tail, none)))
            for two, one, tail, none in zip(between, beyond, stretched, (v, ONE, ZERO, ZERO), strict=True)
        )
        return x, rate, volume, slope

    x, rate, volume, slope = (Tensor(u.shape, lambda k, j=j: component(k)[j]) for j in range(4))
    return Change(x.stored(), rate, volume.sum().at(), slope)


def read_bounds(bounds: Any, layout: Layout, starts: np.ndarray) -> Box:
    box = Box.everywhere(layout.size)
    if isinstance(bounds, Mapping):
        pairs = [(layout.place_of(name, "bounds"), pair) for name, pair in bounds.items()]
    elif np.iterable(bounds) and any(np.iterable(pair) for pair in bounds):
        pairs = [(slice(k, k + 1), pair) for k, pair in enumerate(bounds)]
        if len(pairs) != layout.size:
            raise ValueError(f"bounds has {len(pairs)} pairs, but there are {layout.size} unknowns")
    else:
        pairs = [(slice(None), bounds)]
    for place, pair in pairs:
        try:
            lower, upper = pair
            box.lower[place] = -math.inf if lower is None else lower
            box.upper[place] = math.inf if upper is None else upper
        except (TypeError, ValueError):
            raise ValueError(
                f"bounds must be a pair (lower, upper), a pair for each unknown, or a dict of pairs; got {pair!r}"
            ) from None
    for k, label in enumerate(layout.labels):
        lower, upper = box.lower[k], box.upper[k]
        if not lower < upper:
            raise ValueError(f"the bounds of {label} are {lower:g} and {upper:g}; the lower must come first")
        if not (lower <= starts[:, k].min() and starts[:, k].max() <= upper):
            raise ValueError(f"x0 puts {label} outside its bounds, {lower:g} to {upper:g}")
    return box
