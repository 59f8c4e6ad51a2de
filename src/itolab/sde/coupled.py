"""The same Brownian path stepped on two grids at once, which shows the bias of the step."""

import functools
from collections.abc import Sequence

import numpy as np

from itolab.core.grid import Grid, Times
from itolab.engine.program import STEP, Job, Program, Record, Variables, allocate
from itolab.engine.run import run
from itolab.expr import loops, ops
from itolab.expr.nodes import FLOAT, INT, UNSIZED, symbol
from itolab.random.philox import LANE
from itolab.sde.dynamics import Dynamics
from itolab.sde.increments import Drawn
from itolab.sde.problem import Problem, start_of_lane
from itolab.sde.walls import event_summary

_KNOTS, _FIRST_STEPS = symbol("$knots", size=UNSIZED), symbol("$first_steps", INT, UNSIZED)
_CHECKPOINTS, _SLOT = symbol("$checkpoints", INT, UNSIZED), symbol("$slot", INT)
_LEVEL, _FRACTION = symbol("$level", INT), symbol("$fraction")


@functools.lru_cache(maxsize=32)
def coupled_program(dynamics: Dynamics) -> Program:
    """Each step of it is one coarse step and two fine ones. Lanes may start at different times."""
    number = loops.gather(_FIRST_STEPS, LANE) + STEP
    panel = number >> _LEVEL
    knot = loops.gather(_KNOTS, panel)
    h = (loops.gather(_KNOTS, panel + 1) - knot) * _FRACTION
    t = knot + ops.cast(number - (panel << _LEVEL), FLOAT) * h
    early, late = (Drawn(dynamics.equation.noises, 0.5 * h, part=part, parts=2) for part in (0, 1))
    whole = dynamics.scheme.joined(dynamics.equation, early, late)
    first = dynamics.start(start_of_lane(dynamics.equation.size))
    coarse, fine = first.variables("$coarse"), first.variables("$fine")
    is_checkpoint = ops.equal(STEP, loops.gather(_CHECKPOINTS, _SLOT))
    variables: Variables = {
        _SLOT: (0, _SLOT + ops.cast(is_checkpoint, INT)),
        **coarse.evolving(first, dynamics.advance(coarse, t, whole)),
        **fine.evolving(first, dynamics.advance(dynamics.advance(fine, t, early), t + 0.5 * h, late)),
    }
    records = []
    for name, state in ("coarse", coarse), ("fine", fine):
        records.append(Record(name, dynamics.position(state).parts(), _SLOT, is_checkpoint))
        if events := event_summary(dynamics.equation, state, loops.gather(_KNOTS, 0)):
            records.append(Record(f"{name}_events", events, _SLOT, is_checkpoint))
    return Program.of(variables, records)


def run_coupled(
    problem: Problem,
    dynamics: Dynamics,
    knots: np.ndarray,
    level: int,
    first_steps: np.ndarray,
    checkpoints: Sequence[int],
    key: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The coarse and the fine states after each checkpoint's number of coarse steps.

    What a boundary's events add up to follows the state, as further components.
    The coarse grid cuts each panel between two knots into ``2**level`` steps.
    """
    program, panels = coupled_program(dynamics), len(knots) - 1
    grid = Grid(Times(knots[0], knots[-1], panels), min(2 << level, 64))
    arguments = problem.arguments | dynamics.scheme.arguments(problem, grid, given=False, replay=False)
    arguments |= {_KNOTS.attr: knots, _LEVEL.attr: level, _FRACTION.attr: 2.0**-level}
    arguments |= {_FIRST_STEPS.attr: first_steps, _CHECKPOINTS.attr: np.array(checkpoints)}
    outputs = allocate(program, problem.paths, **{r.name: len(checkpoints) for r in program.records})
    run(Job(program, arguments, outputs, problem.paths, int(checkpoints[-1]), key))
    coarse, fine = (
        np.concatenate([values for name, values in outputs.items() if name.startswith(side)], axis=2)
        for side in ("coarse", "fine")
    )
    return coarse, fine
