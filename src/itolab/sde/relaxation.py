"""The bias from jumps that the drift undoes within a step.

A step's later jumps are shown at full size. They are rare in so short a time, so a pilot's few paths miss them.
"""

import functools

import numpy as np

from itolab.expr.nodes import Node
from itolab.expr.tensor import UNROLLED_SIZE
from itolab.sde.coefficients import TIME
from itolab.sde.equation import Equation, along
from itolab.sde.jumps import jump_normal, many_normals
from itolab.sde.problem import Problem
from itolab.sde.schemes.implicit import IMPLICIT, THETA
from itolab.sde.schemes.scheme import Scheme
from itolab.sde.stability import amplification


@functools.lru_cache(maxsize=16)
def _responses(equation: Equation) -> list[list[Node]]:
    """For each source: its rate, a jump, and what that adds to the drift."""
    drift, terms = equation.drift(TIME, equation.x), equation.confined.jumps
    return [[rate, *change.parts, *along(drift, equation.x, change.thaw()).parts()] for rate, change in terms]


def unrelaxed_bias(
    problem: Problem,
    scheme: Scheme,
    h: float,
    variance: np.ndarray,
    t: np.ndarray,
    x: np.ndarray,
    rows: np.ndarray,
) -> float:
    """The largest share by which they raise a component's ``variance``, on average over these states."""
    generator, horizon = np.random.default_rng(0), problem.span[1] - problem.span[0]
    excess, owed = np.zeros((2, problem.equation.size))
    for roots in _responses(problem.equation):
        arrays = [*map(jump_normal, range(UNROLLED_SIZE)), *many_normals(roots)]
        normals = {a.attr: generator.normal(size=(a.size, len(x)) if a.size else len(x)) for a in arrays}
        with np.errstate(all="ignore"):
            values = problem.evaluate(roots, t, x, rows, **normals)
            jump, response = np.hsplit(values[:, 1:], 2)
            z = np.nan_to_num(-h * response / jump, posinf=0, neginf=0).clip(1e-3, 1e9)
            power = np.nan_to_num(np.maximum(values[:, :1], 0) * jump**2, posinf=0)
        kept = amplification(scheme, -z, problem.values[THETA.attr]) if scheme is IMPLICIT else np.exp(-z)
        shown = h / 2 * (1 + kept**2) / (1 - kept**2)
        excess += (power * (shown - h / (2 * z)) * (z > 1e-3)).mean(axis=0)
        owed += (power * np.minimum(h / (2 * z), horizon)).mean(axis=0)
    return float((np.abs(excess) / np.maximum(variance, owed)).max())
