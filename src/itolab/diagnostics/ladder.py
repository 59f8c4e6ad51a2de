"""One scheme at several step sizes at once, all on the same Brownian path.

The path is drawn on a fine grid. Each rung of the ladder adds the fine increments up until it has a whole
step of its own, so nothing is kept that grows with the number of steps.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from itolab.core.grid import Grid, Times
from itolab.engine.program import LAST_STEP, STEP, Job, Program, Record, Variables, allocate
from itolab.engine.run import run
from itolab.expr import loops, ops
from itolab.expr.nodes import FLOAT, INT, ZERO, Node, symbol
from itolab.expr.tensor import Tensor
from itolab.expr.walk import dependents, substitute
from itolab.sde.dynamics import Dynamics
from itolab.sde.increments import AREA_TERMS, Drawn, Increments, Joined, antisymmetric
from itolab.sde.problem import Problem, start_of_lane

_START, _FINE = symbol("$t0"), symbol("$h")


def _upper(areas: Tensor) -> list[Node]:
    return [areas.at(*pair) for pair in itertools.combinations(range(areas.shape[0]), 2)]


def _pending(name: str, noises: int, h: Node, has_areas: bool) -> Increments:
    """Increments that are made of symbols."""
    w = Increments(h, Tensor.variable(f"{name}.dW", noises), Tensor.variable(f"{name}.H", noises))
    if has_areas:
        w.areas = antisymmetric(
            noises, [symbol(f"{name}.area{k}") for k in range(noises * (noises - 1) // 2)]
        )
    return w


def _parts(w: Increments, has_areas: bool) -> list[Node]:
    return [*w.dW.parts(), *w.H.parts(), *(_upper(w.areas) if has_areas else [])]


def _rung(dynamics: Dynamics, number: int, fine: Increments) -> tuple[Variables, Record]:
    name, equation = f"$rung{number}", dynamics.equation
    ratio, waited = symbol(f"{name}.ratio", INT), symbol(f"{name}.waited", INT)
    is_due, has_areas = ops.equal(waited + 1, ratio), dynamics.scheme.uses_areas
    first = dynamics.start(start_of_lane(equation.size))
    state, t = first.variables(name), symbol(f"{name}.t")
    whole = _pending(name, equation.noises, ops.cast(ratio, FLOAT) * _FINE, has_areas)
    stepped = dynamics.advance(state, t, whole).parts()

    pending = _pending(name, equation.noises, ops.cast(waited, FLOAT) * _FINE, has_areas)
    sums = dict(zip(_parts(pending, has_areas), _parts(Joined(pending, fine), has_areas), strict=True))
    # The scheme decides which sums are worth keeping; those of H and of the areas need dW.
    sums = {v: new for v, new in sums.items() if v in pending.dW.parts() or dependents(stepped, [v]) - {v}}
    inputs = {**sums, t: _START + ops.cast(STEP - waited, FLOAT) * _FINE, **{v: v for v in state.parts()}}

    def step(zero: Node) -> Sequence[Node]:
        return substitute(stepped, {v: loops.pinned(value, zero) for v, value in inputs.items()})

    def where_due(due: Node, otherwise: Node) -> Node:
        return loops.map_arrays(lambda a, b: ops.select(is_due, a, b), due, otherwise)

    following: Sequence[Node]
    if any(v.size for v in inputs):  # only scalars can skip their work
        following = list(map(where_due, substitute(stepped, inputs), state.parts()))
    else:
        following = loops.only_where(is_due, step, state.parts())
    variables: Variables = {waited: (0, ops.select(is_due, 0, waited + 1))}
    variables |= zip(state.parts(), zip(first.parts(), following, strict=True), strict=True)
    variables |= {v: (loops.zeros_like(v), where_due(ZERO, new)) for v, new in sums.items()}
    return variables, Record(name, dynamics.position(state).parts(), when=LAST_STEP)


@functools.lru_cache(maxsize=32)
def _program(dynamics: Dynamics, rungs: int) -> Program:
    fine = Drawn(dynamics.equation.noises, _FINE)
    variables, records = zip(*(_rung(dynamics, number, fine) for number in range(rungs)), strict=True)
    return Program.of({v: values for rung in variables for v, values in rung.items()}, records)


def fine_grid(problem: Problem, steps: int) -> Grid:
    return Grid(Times(*problem.span, 1), steps)


def run_ladder(
    problem: Problem, dynamics: Dynamics, counts: Sequence[int], fine: int, key: int, threads: int | None
) -> np.ndarray:
    """The final states, ``(rungs, paths, d)``, after each count of steps. Every count must divide ``fine``."""
    program = _program(dynamics, len(counts))
    grid = fine_grid(problem, fine)
    arguments = problem.arguments | dynamics.scheme.arguments(problem, grid, given=False, replay=False)
    arguments |= {_START.attr: problem.span[0], _FINE.attr: grid.dt}
    arguments |= {f"$rung{number}.ratio": fine // count for number, count in enumerate(counts)}
    # A coarse area is almost all made of the fine increments, so the fine areas need no long series.
    arguments[AREA_TERMS.attr] = 0
    outputs = allocate(program, problem.paths)
    run(Job(program, arguments, outputs, problem.paths, fine, key), threads=threads)
    return np.array([output[:, 0] for output in outputs.values()])
