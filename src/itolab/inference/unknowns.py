"""The parameters to be estimated as one flat vector, and coordinates in which they have no bounds."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from itolab.sde.parameters import Range, own_spelling


@dataclass(frozen=True, eq=False)
class Unknowns:
    """``given`` holds the caller's starting values, with NaN where there is none."""

    shapes: Mapping[str, tuple[int, ...]]
    lower: np.ndarray
    upper: np.ndarray
    given: np.ndarray

    @staticmethod
    def of(values: Mapping[str, Any], ranges: Mapping[str, Range]) -> Unknowns:
        arrays = {name: np.asarray(value, float) for name, value in values.items()}
        whole = Range()
        rows = [(*ranges.get(name, whole)[:2], x) for name, array in arrays.items() for x in array.flat]
        lower, upper, given = np.array(rows, float).reshape(-1, 3).T
        return Unknowns({name: array.shape for name, array in arrays.items()}, lower, upper, given)

    def __len__(self) -> int:
        return len(self.given)

    def __add__(self, other: Unknowns) -> Unknowns:
        parts = (np.append(getattr(self, name), getattr(other, name)) for name in ("lower", "upper", "given"))
        return Unknowns({**self.shapes, **other.shapes}, *parts)

    def within(self, lower: np.ndarray, upper: np.ndarray) -> Unknowns:
        return dataclasses.replace(
            self, lower=np.maximum(self.lower, lower), upper=np.minimum(self.upper, upper)
        )

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(
            f"{name}[{','.join(map(str, index))}]" if shape else name
            for name, shape in self.shapes.items()
            for index in itertools.product(*map(range, shape))
        )

    @cached_property
    def places(self) -> dict[str, slice]:
        ends = np.cumsum([0, *map(math.prod, self.shapes.values())]).tolist()
        return dict(zip(self.shapes, map(slice, ends[:-1], ends[1:]), strict=True))

    def named(self, flat: np.ndarray) -> dict[str, Any]:
        """The values by name. Leading dimensions stay."""
        parts = {
            name: flat[..., place].reshape(flat.shape[:-1] + self.shapes[name])
            for name, place in self.places.items()
        }
        return {name: part if part.ndim else float(part) for name, part in parts.items()}

    def flat(self, values: Mapping[str, Any]) -> np.ndarray:
        return np.array([x for name in self.shapes for x in np.ravel(values[name])], float)

    def inside(self, point: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The point, with whatever lies on or beyond a bound moved within by about its usual size."""
        room = np.minimum(sizes, (self.upper - self.lower) / 2)
        point = np.where(point > self.lower, point, self.lower + room)
        return np.where(point < self.upper, point, self.upper - room)


def held(fixed: Any, values: Mapping[str, Any], names: Collection[str] | None) -> dict[str, Any]:
    """Read ``fixed=``: values by name, or the names of parameters that keep the model's values."""
    if fixed is None:
        return {}
    if isinstance(fixed, Mapping):
        return {own_spelling(name, names): value for name, value in fixed.items()}
    if not isinstance(fixed, str | list | tuple | set | frozenset):
        raise TypeError(f"fixed must be a dict of values or a list of names, got a {type(fixed).__name__}")
    chosen = [own_spelling(name, names) for name in ([fixed] if isinstance(fixed, str) else fixed)]
    for name in chosen:
        if name not in values:
            raise ValueError(f"{name} has no value to be held at; write fixed={{{name!r}: 1.0}}")
    return {name: values[name] for name in chosen}


class Chart:
    """A logarithm beside one bound, a logit between two, and else the inverse sinh of the value over its size.

    A unit step is then a large relative change of any parameter, and a ridge along which a product stays
    constant is straight.
    """

    def __init__(self, unknowns: Unknowns, sizes: np.ndarray) -> None:
        has_lower, has_upper = np.isfinite(unknowns.lower), np.isfinite(unknowns.upper)
        self.is_bounded, self._has_both = has_lower | has_upper, has_lower & has_upper
        self._origin = np.where(has_lower, unknowns.lower, np.where(has_upper, unknowns.upper, 0.0))
        self._unit = np.where(self._has_both, unknowns.upper - unknowns.lower, sizes)
        self._unit[has_upper & ~has_lower] *= -1

    def points(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parameters at these coordinates, and their derivatives."""
        growth = np.exp(np.clip(u, -600, 600))
        damping = 1 + growth * self._has_both
        share = np.where(self.is_bounded, growth / damping, np.sinh(np.clip(u, -600, 600)))
        slope = np.where(self.is_bounded, share / damping, growth - share)
        return self._origin + self._unit * share, self._unit * slope

    def coordinates(self, points: np.ndarray) -> np.ndarray:
        share = (points - self._origin) / self._unit
        with np.errstate(all="ignore"):
            logit = np.log(np.maximum(share, 1e-200) / np.maximum(1 - share * self._has_both, 1e-16))
        return np.where(self.is_bounded, logit, np.arcsinh(share))
