"""What a process offers to be averaged: a `Source`, and its `Sampler` at each length of step."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from itolab.core.checks import real_array
from itolab.core.errors import did_you_mean

TILE = 32
"""Blocks of paths start at a multiple of this. With Sobol points, each path of a tile is in its own replicate."""

Slide = Callable[[np.ndarray, float], np.ndarray]
"""From each path's change and a factor on its noise: values and derivatives, ``(2, times, size, paths)``."""


class Bridge(NamedTuple):
    """The normals that an estimator may supply for each path, the most important first.

    ``matrix`` turns them into what the sampler reads, and ``detail`` is the sampler's own note of what that is.
    """

    dimensions: int
    strata: int
    matrix: np.ndarray | None = None
    detail: Any = None


class Draw(NamedTuple):
    """A request for some paths.

    ``normals`` is ``(tiles, dimensions, TILE)``, as ``bridge`` describes. ``sign`` multiplies the normals that
    the sampler draws itself. ``poll`` must be called every so often in a long run, and may raise.
    With a ``device``, the normals are on it, and so are the values that come back.
    """

    seed: int
    paths: range
    normals: np.ndarray | None = None
    bridge: Bridge | None = None
    sign: float = 1.0
    poll: Callable[[float], None] | None = None
    device: str | None = None


class Values(NamedTuple):
    """``parts`` is ``(parts, times, size, paths)``: the payoff, then any derivatives of it.

    ``controls`` is ``(controls, paths)``. Both already hold the importance ``weights``, if there are any.
    """

    parts: np.ndarray
    controls: np.ndarray | None = None
    weights: np.ndarray | None = None

    def halfway_to(self, other: Values) -> Values:
        pairs = (self.controls, other.controls), (self.weights, other.weights)
        controls, weights = (None if a is None or b is None else (a + b) / 2 for a, b in pairs)
        return Values((self.parts + other.parts) / 2, controls, weights)


class Sampler:
    """Gives the payoff of each path, as a function of the seed and the path's number alone.

    Attributes
    ----------
    cost : machine operations for one path, roughly.
    rows : numbers held for one path.
    steps, dt : of a path, where it takes fixed steps.
    terms : of the series in each step, where there is one.
    is_serial : whether it calls the user's Python, and so stays on one thread.
    has_mirror : whether it heeds a draw's ``sign``.
    may_jump : False if the payoff is known to be continuous in the noise.
    """

    cost: float
    rows: int
    steps: int | None = None
    dt: float | None = None
    terms: int | None = None
    is_serial = False
    has_mirror = True
    may_jump = True

    def spread(self) -> float:
        """By what factor the first normal is best widened, where its tails are known to be heavy and safe."""
        return 1.0

    def __call__(self, draw: Draw) -> Values:
        raise NotImplementedError

    def bridge(self, *, detailed: bool) -> Bridge | None:
        """None if the paths are not made from normals. Without ``detailed``, only their ends are supplied."""
        return None

    def detached(self, bridge: Bridge | None) -> Sampler:
        """For a worker: the same values with this bridge, from graphs and numbers alone. It need not explain."""
        return self

    def explain(self, draw: Draw, path: int, count: str) -> Exception:
        """The error for a path whose values are not finite. ``count`` says how many such there are."""
        return ValueError(f"f is NaN or infinite on {count}; the first is path {path}")

    def is_smooth(self, nudge: Nudge) -> bool:
        """Whether each path's values are continuous in that direction, so that their derivative is unbiased."""
        return False

    def differentiated(self, nudges: Sequence[Nudge]) -> Sampler:
        """With the derivative in each smooth direction as one more part."""
        raise NotImplementedError

    def slides(self, nudges: Sequence[Nudge]) -> list[Slide]:
        """One for each smooth direction."""
        raise NotImplementedError


class Nudge(NamedTuple):
    """A direction, as the same sampler slightly below and above, and the distance between the two."""

    below: Sampler
    above: Sampler
    distance: float


class Source:
    """One expectation.

    Attributes
    ----------
    shape : of the value at one time.
    times : how many times there are.
    order : the weak order of the steps; infinite if no step leaves a bias.
    headroom : where two grids stay far apart path by path, their difference costs more than the value. The value
        then takes so many more halvings than the last difference, whose bias is carried there by the order.
    seeks_events : whether a tracker looks for a peak or a crossing between the steps.
    may_vary : ``(times, size)``: where the payoff is not plainly a constant.
    control_means : the known mean of each control.
    model, params, method : for the record.
    starts : the names for its start that ``wrt`` accepts.
    """

    shape: tuple[int, ...]
    times: int
    may_vary: np.ndarray
    model: str
    params: Mapping[str, Any]
    order: float = math.inf
    headroom: int = 0
    seeks_events: bool = False
    control_means: np.ndarray = np.zeros(0)
    method: str | None = None
    starts: Sequence[str] = ()

    def sampler(self, level: int, *, coupled: bool = False) -> Sampler:
        """Each level halves the step. ``coupled`` gives its difference from the level before, on one noise."""
        raise NotImplementedError

    def quantity(self, name: str) -> np.ndarray:
        """The value of something that ``wrt`` can name."""
        if name not in self.params:
            names = [*self.params, *self.starts]
            known = (
                f"It can name {', '.join(names)}"
                if names
                else "There are no parameters; give some in params="
            )
            raise ValueError(
                f"wrt names {name!r}, which is not a parameter.{did_you_mean(name, names)} {known}"
            )
        return real_array(self.params[name], f"a parameter in wrt, here {name},")

    def with_quantity(self, name: str, value: np.ndarray) -> Source:
        """The same steps with another value of it. ValueError if the model does not allow that."""
        raise NotImplementedError
