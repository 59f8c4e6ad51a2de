"""How long a step may be between two walls, since it meets each of them as if the other were not there."""

import functools
import itertools
import math

import numpy as np

from itolab.expr.nodes import Node
from itolab.sde.coefficients import TIME
from itolab.sde.equation import Equation, with_component
from itolab.sde.problem import Problem

_DEVIATIONS = 4
"""Of one step's noise, in a corridor's width."""

_ACROSS = np.linspace(0, 1, 9)
_MOST_ROWS = 4096


@functools.lru_cache(maxsize=32)
def _rates(equation: Equation) -> tuple[Node, ...]:
    """Variance over squared width, at points across each corridor."""
    walls = [wall for wall in equation.walls if wall.action != "periodic"]
    return tuple(
        equation.variance(
            TIME, with_component(equation.x, k, low.level + (high.level - low.level) * share)
        ).at(k)
        / (high.level - low.level) ** 2
        for low, high in itertools.permutations(walls, 2)
        if (k := low.component) == high.component and low.side < high.side
        for share in _ACROSS
    )


def longest_step(problem: Problem) -> float:
    """The step whose noise seldom spans a corridor, judged with the other components at their start."""
    if len(problem.equation.walls) < 2 or not (roots := _rates(problem.equation)):
        return math.inf
    varies = problem.per_path or len(problem.start) > 1
    rows = np.linspace(0, problem.paths - 1, min(problem.paths, _MOST_ROWS) if varies else 1).astype(int)
    start = problem.with_paths(rows).start
    times = problem.span[:1] if problem.structure.time_homogeneous else np.linspace(*problem.span, 17)
    with np.errstate(all="ignore"):
        rates = np.array([problem.evaluate(roots, t, start, rows) for t in times])
    rate = rates[np.isfinite(rates)].max(initial=0)
    return 1 / (_DEVIATIONS**2 * rate) if rate else math.inf
