"""Running paths that choose their own steps: tolerances, stiffness, and steps that vanish."""

import dataclasses
from collections.abc import Callable

import numpy as np

from itolab.core.errors import DivergenceError
from itolab.core.events import Events
from itolab.engine.program import Program
from itolab.sde import adaptive
from itolab.sde.coefficients import TIME
from itolab.sde.runs import Outcome, Run
from itolab.sde.schemes.deterministic import EXTRAPOLATION
from itolab.sde.stability import drift_modes

ODE_RTOL, SDE_RTOL = 1e-9, 1e-3
_GLANCE_STEPS, _GLANCE_PATHS, _TRIAL_STEPS = 400, 32, 20_000
_MOST_STEPS = 10**9


def _default_atol(run: Run, rtol: float) -> float:
    """A small part of the state's own scale, so that the answer does not depend on its units."""
    problem = run.problem
    sizes = np.abs(problem.start).max(axis=0)
    if not sizes.any():
        equation, (start, end) = problem.equation, problem.span
        roots = [*equation.drift(TIME, equation.x).parts(), *equation.variance(TIME, equation.x).parts()]
        rates = np.nan_to_num(
            problem.evaluate(roots, np.linspace(start, end, 17), problem.start[:1]), posinf=0, neginf=0
        )
        drift, variance = np.abs(rates).max(axis=0).reshape(2, -1) * (end - start)
        sizes = drift + np.sqrt(variance)
    smallest = sizes[sizes > 0].min(initial=np.inf if sizes.any() else 1)
    return float(
        rtol * (1e-3 * min(smallest, 1) if run.scheme.embedded else max(smallest, 0.01 * sizes.max()))
    )


def _program(run: Run) -> Program:
    equation = run.problem.equation
    if run.scheme.embedded and not (equation.stated.jumps or equation.walls):
        return adaptive.embedded_program(run.dynamics, run.scheme.embedded, run.grid.is_even, run.single)
    return adaptive.tree_program(run.dynamics, run.grid.is_even, run.single)


def _unfinished(outputs: dict[str, np.ndarray]) -> np.ndarray:
    return np.flatnonzero(outputs["outcome"][:, 0, 0] == adaptive.EXHAUSTED)


def _is_stiff(run: Run, outputs: dict[str, np.ndarray], patience: int) -> bool:
    """Whether stability holds an unfinished path to a pace that needs more steps than this."""
    (start, end), slow = run.problem.span, _unfinished(outputs)[:16]
    _, reached, steps = outputs["outcome"][slow, 0].T
    is_long = steps * (end - start) > patience * (reached - start)
    if not is_long.any():
        return False
    decay = -drift_modes(run.problem, reached, outputs["last"][slow, 0], slow).real.min(axis=1)
    return bool((is_long & (decay * (reached - start) > 0.5 * steps)).any())


def adaptive_steps(
    run: Run,
    rtol: float | None,
    atol: float | None,
    report: Callable[[float], None] | None,
    *,
    may_switch: bool,
) -> tuple[Run, Outcome]:
    """The outcome, and the run that gave it, whose scheme is another if the model proved stiff."""
    roots, equation = run.grid.steps, run.problem.equation
    rtol = (ODE_RTOL if run.scheme.embedded else SDE_RTOL) if rtol is None else rtol
    arguments = run.arguments() | {
        adaptive.RTOL.attr: rtol,
        adaptive.ATOL.attr: max(_default_atol(run, rtol) if atol is None else atol, 1e-300),
        adaptive.END.attr: run.problem.span[1],
        adaptive.ROOTS.attr: roots,
        adaptive.TREE_DEPTH.attr: min(adaptive.DEEPEST, 46 - roots.bit_length()),
    }

    def attempt(steps: int) -> tuple[dict[str, np.ndarray], str, Events | None]:
        return run.record(_program(run), arguments, steps + roots, report)

    found = None
    if may_switch and EXTRAPOLATION.applies(run.problem):
        patience = _TRIAL_STEPS * (1 if equation.size <= 12 else 50)  # large systems compile slowly
        if run.problem.paths <= _GLANCE_PATHS:
            glance = (found := attempt(_GLANCE_STEPS))[0]
        else:
            lanes, steps = range(_GLANCE_PATHS), _GLANCE_STEPS + roots
            glance = run.execute(_program(run), arguments, steps, lanes=lanes, x=0, events=0)[0]
        is_stiff = _is_stiff(run, glance, patience)
        if not is_stiff and (found is None or _unfinished(glance).size):
            found = attempt(patience + 3 * roots)
            is_stiff = _is_stiff(run, found[0], 0)
        if is_stiff:
            run = dataclasses.replace(run, scheme=EXTRAPOLATION)
    outputs, engine, events = found if found and not _unfinished(found[0]).size else attempt(_MOST_STEPS)
    status, reached, steps = outputs["outcome"][:, 0].T
    failed = np.flatnonzero(status != adaptive.FINISHED)
    if len(failed):
        path = int(failed[reached[failed].argmin()])
        time = float(reached[path]) * run.problem.direction
        cause = (
            "the adaptive step vanished"
            if status[path] == adaptive.VANISHED
            else f"the steps became so short that {_MOST_STEPS:.0e} would not reach the end"
        )
        raise DivergenceError(
            f"{cause} on {len(failed):,} of {len(status):,} paths; path {path} at t = {time:.9g}. The solution may "
            "explode, leave the model's domain or chatter across a jump in the drift; "
            "if not, loosen rtol and atol, or give dt",
            time,
            len(failed),
        )
    return run, Outcome(outputs["x"], engine, int(steps.max()), events, is_adaptive=True)
