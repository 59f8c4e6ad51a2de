"""Choosing the step under fractional noise: halve it until the mean and variance settle, on shared noise."""

from __future__ import annotations

import functools
import math

import numpy as np

from itolab.core.errors import DivergenceError
from itolab.core.grid import Grid, Times
from itolab.fractional.noise import Driver
from itolab.fractional.schemes import Method, Step
from itolab.sde.pilot import PILOT_KEY, TOLERANCE, moment_gaps
from itolab.sde.problem import Problem
from itolab.sde.runs import Run
from itolab.sde.stability import drift_modes
from itolab.sde.time_features import time_knots

_CHECKS = 8
_MOST_STEPS = 2**18
_NUMBERS, _PATHS = 2**23, 1024
_ENOUGH_FOR_NOISE = 512


class _ByValue:
    """A problem that is equal to another with the same numbers, so that its pilot runs once."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self._key = problem, problem.fingerprint() or object()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByValue) and self._key == other._key


def choose_step(problem: Problem, method: Method, driver: Driver) -> Step:
    return _choose_step(_ByValue(problem), method, driver)


@functools.lru_cache(maxsize=32)
def _choose_step(subject: _ByValue, method: Method, driver: Driver) -> Step:
    problem, (start, end) = subject.problem, subject.problem.span
    if method.own_pilot:
        return method.own_pilot(problem, method, driver)
    length, times, noises = end - start, Times(start, end, _CHECKS), problem.equation.noises
    panels = length / np.diff(time_knots(problem)).min()
    steps, spread = 2 ** math.ceil(math.log2(np.clip(2 * panels, 4 * _CHECKS, 2**14)) - 1e-6), math.inf
    while True:
        paths = int(np.clip(_NUMBERS // (steps * noises), 16, _PATHS))
        few, noise = problem.with_paths(np.arange(paths) % problem.paths), np.empty((paths, steps, noises))
        driver.on(np.linspace(0, length, steps + 1))(noise, PILOT_KEY, 0, None)
        coarse, fine = (
            Run(few, method.scheme, Grid(times, increments.shape[1] // _CHECKS), 0, noise=increments)
            .fixed_steps()
            .x[:, 1:]
            for increments in (noise[:, ::2] + noise[:, 1::2], noise)
        )
        bias = math.inf
        if (
            np.isfinite(coarse).all()
            and np.isfinite(fine).all()
            and _resolves(few, method, fine, length / steps)
        ):
            with np.errstate(all="ignore"):
                gap, scatter = (
                    part / max(2**method.order - 1, 0.4) for part in moment_gaps(coarse, fine, paths)
                )
            bias = float(np.nan_to_num(np.maximum(gap - scatter, scatter).max(), nan=math.inf))
            # Where shorter steps no longer bring the two grids closer, as in chaos, only a clear gap counts.
            earlier, spread = spread, float(scatter.max())
            is_stuck = steps >= _ENOUGH_FOR_NOISE and spread > 0.75 * earlier
            if bias <= TOLERANCE or (is_stuck and (gap <= TOLERANCE + 3 * scatter).all()):
                return Step(length / steps, bias)
        if steps >= _MOST_STEPS:
            if bias == math.inf:
                raise DivergenceError(
                    f"method {method.scheme.name!r} blows up or is unstable even with {steps:,} steps "
                    f"from t = {start:g} to {end:g}; the solution may explode. For a stiff drift, try 'implicit'"
                )
            return Step(length / steps, bias)
        steps *= 2


def _resolves(problem: Problem, method: Method, x: np.ndarray, dt: float) -> bool:
    """Both grids may miss a quick decay alike, and then agree."""
    if method.scheme.name == "implicit":
        return True
    return bool(dt * np.median(np.abs(drift_modes(problem, problem.span[1], x[:16, -1])).max(axis=-1)) <= 1)
