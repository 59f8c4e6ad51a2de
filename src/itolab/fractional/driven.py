"""A model with fractional noise, as an ordinary equation and the noises that drive it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from itolab.core.grid import Grid, Times, count_steps, grid_with_step
from itolab.fractional.noise import Driver, FractionalDriver
from itolab.fractional.schemes import Method, choose_method
from itolab.gaussian.spacing import from_zero, lattice
from itolab.sde.model import SDE
from itolab.sde.problem import Problem

if TYPE_CHECKING:
    from itolab.fractional.bergomi import RoughBergomiModel


class Driven(NamedTuple):
    """``method`` checks the caller's choice of scheme, or makes one."""

    equations: SDE
    x0: Any
    driver: Driver
    method: Callable[[Problem, str | None], Method]


def driven(model: SDE | RoughBergomiModel, x0: Any, t0: float) -> Driven:
    if not isinstance(model, SDE):
        return model.driven(x0, t0)
    hurst = model.hurst
    assert hurst is not None
    equations = model.replace(hurst=None, calculus="stratonovich")
    x0 = model.x0 if x0 is None else x0
    return Driven(
        equations, x0, FractionalDriver(hurst), lambda problem, name: choose_method(problem, hurst, name)
    )


def even_step(times: np.ndarray, dt: float) -> float:
    """The longest step within ``dt`` that divides every interval, if there is one: even steps allow an FFT."""
    places = lattice(from_zero(times))
    gap = dt if places is None else (times[-1] - times[0]) / places[-1]
    return float(gap / count_steps(gap, dt))


def grid_within(times: Times, dt: float) -> Grid:
    return grid_with_step(times, dt if times.is_even else even_step(times(), dt))
