"""The coarsest grid on which trackers see all that a path does.

Levels measure only what changes from one grid to the next. A pulse, a transient or an oscillation that all of them
step over would leave no trace, however exact the steps are.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from itolab.expr.walk import depends_on
from itolab.montecarlo.payoff import Payoff
from itolab.sde.coefficients import TIME
from itolab.sde.problem import Problem
from itolab.sde.stability import drift_modes
from itolab.sde.time_features import PANELS, time_knots

_MOST_STEPS = 2**16
_MOST_FOR_JUMPS = 2**10
_LIFETIMES = 8


def watched_panels(problem: Problem, payoff: Payoff, knots: np.ndarray, count: int) -> tuple[np.ndarray, int]:
    """At least as fine as ``count`` steps between each pair of ``knots``."""
    watches = [watch for watch in payoff.watches if watch.dates is None]
    if not watches:
        return knots, count
    (start, end), widest = problem.span, np.diff(knots).max()
    if problem.equation.stated.jumps and payoff.seeks_events:
        # A step gathers its jumps at its ends, which hides what lay between them.
        rates = [term.rate for term in problem.equation.stated.jumps]
        rate = np.nan_to_num(problem.evaluate(rates, knots, problem.start[:1])).sum(axis=1).max()
        count = max(count, math.ceil(widest * min(rate, _MOST_FOR_JUMPS / (end - start))))
    more = _mode_knots(problem, widest / count)
    timed = tuple(watch.g for watch in watches if depends_on([watch.g], [TIME]))
    if timed and len(pulses := time_knots(replace(problem, values=payoff.values), timed)) > PANELS + 1:
        more.append(pulses)
    if not more:
        return knots, count
    edges = knots[:-1, None] + np.diff(knots)[:, None] * (np.arange(count) / count)
    return np.unique(np.concatenate([edges.ravel(), [end], *more]).clip(start, end)), 1


def _mode_knots(problem: Problem, step: float) -> list[np.ndarray]:
    """They follow each mode of the drift that is faster than the step, for as long as it lives."""
    start, end = problem.span
    modes = drift_modes(problem, start, problem.start[:1], least=1 / step)[0]
    modes = modes[np.abs(modes) * step > 2]
    if not len(modes):
        return []
    first = 0.5 / np.abs(modes).max()
    offsets = [first * 2.0 ** np.arange(math.log2(step / first))]
    for mode in modes[modes.imag * step > 2]:
        life = _LIFETIMES / max(-mode.real, _LIFETIMES / (end - start))
        offsets.append(np.linspace(0, life, math.ceil(min(life * mode.imag / 2, _MOST_STEPS)) + 1)[1:-1])
    return [start + each for each in offsets]
