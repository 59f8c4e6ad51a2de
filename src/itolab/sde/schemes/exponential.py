"""An exponential integrator, for a stiff linear part such as the Laplacian of a field on a mesh.

The drift is split into a symmetric matrix that decays, and the rest. Along the matrix's eigenvectors a step
is an Ornstein-Uhlenbeck one, exact at any length, and the rest takes Cox and Matthews' two stages.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from itolab.core.errors import DivergenceError
from itolab.core.grid import Grid
from itolab.expr import ops
from itolab.expr.nodes import Node, symbol
from itolab.expr.tensor import Tensor, elementwise
from itolab.sde.coefficients import TIME
from itolab.sde.equation import Equation, along
from itolab.sde.increments import Increments, Joined
from itolab.sde.problem import Problem
from itolab.sde.schemes.exact import mean_growth
from itolab.sde.schemes.scheme import NOISE_KINDS, Scheme, orders

MOST_COMPONENTS = 2000
_RATES, _INTO, _BACK = "$mode_rates", "$into_modes", "$from_modes"


def _rates(size: int) -> Tensor:
    return Tensor.view(symbol(_RATES, size=size), (size,))


def _turned(matrix: str, vector: Tensor) -> Tensor:
    size = vector.size
    return (Tensor.view(symbol(matrix, size=size * size), (size, size)) @ vector.stored()).stored()


def _spread(z: Tensor) -> Tensor:
    """The standard deviation that a mode keeps of a step's noise, for ``z`` its rate times the step."""
    return elementwise(lambda z: ops.sqrt(mean_growth(2 * z)), z).stored()


def _ramp(z: Node) -> Node:
    """The mean of ``s exp(z (1 - s))`` for s from 0 to 1."""
    return ops.select(abs(z) < 1e-4, 0.5 + z * (1 / 6 + z * (1 / 24)), (mean_growth(z) - 1) / z)


def two_stages(equation: Equation, t: Node, x: Tensor, h: Node, w: Increments) -> Tensor:
    rates = _rates(equation.size)
    z, drift = rates * h, _turned(_INTO, equation.drift(t, x))
    move = drift * (elementwise(mean_growth, z) * h).stored()
    if not equation.structure.deterministic:
        move = move + _spread(z) * _turned(_INTO, equation.noise(t + 0.5 * h, x, w.dW))
    move = move.stored()
    y = (x + _turned(_BACK, move)).stored()
    unexplained = _turned(_INTO, equation.drift(t + h, y)) - drift - rates * move
    return y + _turned(_BACK, unexplained * (elementwise(_ramp, z) * h).stored())


def _joined(equation: Equation, early: Increments, late: Increments) -> Increments:
    """A fast mode forgets the early half, so it is given the late half's noise. That is still white."""
    joined = Joined(early, late)
    if equation.noises == equation.size:
        z = _rates(equation.size) * early.h
        felt = _turned(_INTO, early.dW) * elementwise(ops.exp, z).stored() + _turned(_INTO, late.dW)
        joined.dW = _turned(_BACK, felt * (_spread(z) / _spread(z * 2)).stored())
    return joined


@functools.lru_cache(maxsize=32)
def _slope(equation: Equation) -> tuple[Node, ...]:
    direction = Tensor.view(symbol("vector", size=equation.size), (equation.size,))
    return along(equation.drift(TIME, equation.x), equation.x, direction).parts()


def _jacobian(problem: Problem, equation: Equation, t: float, x: np.ndarray, row: int = 0) -> np.ndarray:
    return problem.evaluate(_slope(equation), t, x[None], row, vector=np.eye(equation.size)).T


def _linear_part(problem: Problem) -> np.ndarray:
    """The Jacobian where every component is 0, or else 1. Any matrix would give a consistent scheme."""
    equation = problem.equation.unconfined
    for level in 0.0, 1.0:
        matrix = _jacobian(problem, equation, problem.span[0], np.full(equation.size, level))
        if np.isfinite(matrix).all():
            return (matrix + matrix.T) / 2
    return np.zeros_like(matrix)


@functools.lru_cache(maxsize=2)
def _modes(matrix: bytes, size: int) -> tuple[np.ndarray, np.ndarray]:
    rates, vectors = np.linalg.eigh(np.frombuffer(matrix).reshape(size, size))
    return np.minimum(rates, 0), vectors


def modes(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The rates, and the eigenvectors as columns."""
    return _modes(_linear_part(problem).tobytes(), problem.equation.size)


def remaining_rates(problem: Problem, t: Any, x: np.ndarray, rows: Any) -> np.ndarray:
    """At each state, about the fastest rate by which the drift departs from the exact part, up or down."""
    (rates, vectors), fastest = modes(problem), np.zeros(len(x))
    for signs in np.random.default_rng(0).choice([-1.0, 1.0], (4, problem.equation.size)):
        slopes = problem.evaluate(_slope(problem.equation), t, x, rows, vector=signs[:, None])
        gaps = np.abs(slopes - vectors @ (rates * (signs @ vectors)))
        fastest = np.maximum(fastest, np.nan_to_num(gaps, posinf=0).max(axis=1))
    return fastest


def _arguments(problem: Problem, grid: Grid, *, given: bool, replay: bool) -> dict[str, Any]:
    rates, vectors = modes(problem)
    return {_RATES: rates, _INTO: vectors.T.ravel(), _BACK: vectors.ravel()}


def _linearised(
    problem: Problem, h: float, t: float, x: np.ndarray, row: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The Jacobian at a state times the step, and what one step makes of a small change there."""
    rates, vectors = modes(problem)
    z = np.minimum(rates * h, -1e-6)[:, None]
    first = np.expm1(z) / z
    slope = h * vectors.T @ np.nan_to_num(_jacobian(problem, problem.equation, t, x, row)) @ vectors
    move = first * slope
    return slope, np.eye(len(z)) + move + (first - 1) / z * (slope @ move - z * move)


def _check_step(
    problem: Problem, grid: Grid, x: np.ndarray, watch: Callable[[int, Grid], np.ndarray]
) -> None:
    """Raise if a step amplifies a mode at most states of one path, or anywhere holds back one that is free."""
    h, times = grid.dt, grid.times()
    sampled = np.linspace(0, problem.paths - 1, min(problem.paths, 64 if problem.per_path else 4)).astype(int)
    rows, slots = np.meshgrid(sampled, np.unique(np.linspace(0, len(times) - 1, 9).astype(int)))
    rows, slots = rows.ravel(), slots.ravel()
    states = np.concatenate([x[sampled, slot] for slot in np.unique(slots)]).astype(float)
    remaining = remaining_rates(problem, times[slots], states, rows)
    if remaining.max() * h <= 1:
        return

    def is_amplified(t: float, state: np.ndarray) -> bool:
        slope, step = _linearised(problem, h, t, state)
        allowed = max(np.linalg.eigvals(slope).real.max(), 0) + 1 / grid.steps
        return bool(np.log(np.abs(np.linalg.eigvals(step)).max()) > 1.5 * allowed)

    watched, worst = grid.watching(6), remaining.argmax()
    slope = _linearised(problem, h, times[slots[worst]], states[worst], rows[worst])[0]
    if np.mean(list(map(is_amplified, watched.times(), watch(1, watched)[0]))) >= 0.5:
        fault = "is unstable for method 'exponential': the drift is stiff beyond its symmetric linear part"
    elif (np.minimum(slope.diagonal(), -1) > 0.5 * h * modes(problem)[0]).any():
        fault = (
            f"is too long for method 'exponential': at t = {times[slots[worst]]:g} the drift is far less stiff "
            "than its linear part, so the paths would be held back"
        )
    else:
        return
    raise DivergenceError(
        f"dt = {h:.4g} {fault}. Give a smaller dt, leave dt out, or use method='implicit'; "
        "check=False runs it anyway",
        count=problem.paths,
    )


def _fits(problem: Problem) -> bool:
    return 2 <= problem.equation.size <= MOST_COMPONENTS


EXPONENTIAL = Scheme(
    "exponential",
    f"2 to {MOST_COMPONENTS:,} components with other noise",
    dict.fromkeys(NOISE_KINDS[1:], 0.5),
    1,
    two_stages,
    lambda problem: _fits(problem) and not problem.structure.additive,
    arguments=_arguments,
    check_step=_check_step,
    joined=_joined,
)
ADDITIVE_EXPONENTIAL = dataclasses.replace(
    EXPONENTIAL,
    serves=f"2 to {MOST_COMPONENTS:,} components with additive noise; for a stiff symmetric linear part",
    strong_order=orders(1),
    weak_order=2,
    applies=lambda problem: _fits(problem) and problem.structure.additive,
)
