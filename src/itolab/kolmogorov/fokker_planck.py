"""The forward equation in one or two dimensions."""

import math

import numpy as np

from itolab.core.errors import AccuracyWarning, warn
from itolab.kolmogorov.axes import UnsupportedError, read_axes
from itolab.kolmogorov.chain import Chain
from itolab.kolmogorov.ends import PERIODIC
from itolab.kolmogorov.extrapolation import check_error
from itolab.kolmogorov.field import Field
from itolab.kolmogorov.fitting import Fitter, Goal
from itolab.kolmogorov.jumps import MOST_NODES, check_jumps
from itolab.kolmogorov.placing import masses_on
from itolab.kolmogorov.planning import Plan, knots_of, plan
from itolab.kolmogorov.starts import Start
from itolab.kolmogorov.steps import halved_steps
from itolab.kolmogorov.tabulating import DensityLadder, Tabulated
from itolab.sde.problem import Problem

TOLERANCES = {1: 1e-4, 2: 1e-3}
"""By the number of dimensions."""


def field_of(problem: Problem, start: Start) -> Field:
    """After checking that a mesh can hold the model, and that the start lies within it."""
    check_jumps(problem)
    field = Field(problem, read_axes(problem), may_have_long_tails=start.has_long_tails)
    for k, axis in enumerate(field.axes):
        if PERIODIC not in axis.kinds and not start.is_point:
            what = "the boundary" if problem.equation.walls else "the region that the process cannot leave"
            start.check_within(k, problem.states[k], *axis.levels, what)
    return field


def work_of(chain: Chain, steps: int, level: int) -> float:
    """For `Ladder.work`, given the coarsest chain and its steps."""
    size, is_line = chain.size * 2 ** (level * len(chain.meshes)), len(chain.meshes) == 1
    cost = (3.0 if is_line else 1.0) * (1 if chain.field.is_frozen else 6)
    if chain.field.problem.equation.stated.jumps:
        cost += size if size <= MOST_NODES else math.inf
    return cost * size * steps * 2**level


def describe(chain: Chain, steps: int | None = None) -> str:
    nodes = " × ".join(f"{len(mesh):,}" for mesh in chain.meshes)
    words = [f"{nodes} {'moving ' * chain.field.is_moving}nodes", *([f"{steps:,} steps"] if steps else [])]
    return ", ".join(words)


class _Forward(DensityLadder):
    def __init__(self, chosen: Plan, start: Start, times: np.ndarray) -> None:
        super().__init__(chosen.chain, times)
        self.plan, self.start, self.outputs = chosen, start, np.searchsorted(chosen.edges, times)

    def masses(self, chain: Chain, level: int) -> np.ndarray:
        if not level and len(self.plan.kept) == len(self.plan.edges) - 1:
            return self.plan.run.states[self.outputs - 1]
        edges = halved_steps(self.plan.edges, level)
        return chain.march(masses_on(chain, self.start), edges, self.outputs * 2**level).states

    def work(self, level: int) -> float:
        return work_of(self.plan.chain, len(self.plan.edges), level)


def solve_forward(field: Field, start: Start, times: np.ndarray, tol: float | None) -> tuple[Tabulated, str]:
    """The laws at rising times after the start, and a few words on the mesh."""
    tol = tol or TOLERANCES[len(field.axes)]
    chosen = plan(Fitter(field, Goal.of(tol, field)), start, times, knots_of(field.problem), times[0])
    solved = _Forward(chosen, start, times).tabulated(tol, start.has_long_tails)
    if len(field.axes) > 1 and not solved.error < 0.1:
        raise UnsupportedError("no mesh within reach resolves its law")
    if solved.escaped[-1] <= tol:
        check_error(solved.error, tol, "the density")
    else:
        warn(
            f"a mass of {solved.escaped[-1]:.3g} has escaped by time {times[-1]:g}, so the process may explode; "
            "the result leaves it out, and records it as .escaped",
            AccuracyWarning,
        )
    return solved, describe(solved.chain, (len(chosen.edges) - 1) * 2**solved.level)
