"""Choosing the leaps: a few paths with a fixed seed measure the bias where it is large enough to see."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from itolab.core.grid import Times
from itolab.engine.placement import ONE_THREAD
from itolab.engine.program import allocate
from itolab.markov.motion import path_program
from itolab.markov.runs import Run
from itolab.sde.pilot import PILOT_KEY, TOLERANCE, moment_biases

_COARSE, _FINE = 8, 4  # times the turnover, so the pilot is cheap and its bias 64 and 16 times the run's
_FEWEST_LANES, _MOST_LANES = 16, 512
_LEAPS, _MOST_LEAPS = 5 * 10**4, 2 * 10**5  # of all lanes, and of one
_CHECKPOINTS, _ROUNDS = 12, 4


def choose_turnover(
    run_with: Callable[[Times, float], Run], times: Times, first: float
) -> tuple[float, float]:
    """A turnover whose bias in mean and variance is small enough, and that bias."""
    checkpoints = Times(times.start, times.end, _CHECKPOINTS)
    checkpoints = dataclasses.replace(checkpoints, given=checkpoints(), is_even=times.is_even)
    turnover = first
    for attempt in range(_ROUNDS):
        bias = _measured([run_with(checkpoints, factor * turnover) for factor in (_COARSE, _FINE)])
        if bias <= TOLERANCE or attempt == _ROUNDS - 1:
            break
        turnover /= 2 ** min(math.ceil(math.log(bias / TOLERANCE, 4)), 3)
    # Each leap's own error is too small for any pilot to see.
    return turnover, max(bias, turnover**2)


def _measured(runs: list[Run]) -> float:
    pair = [_states(run, _FEWEST_LANES) for run in runs]
    if (lanes := min(int(_LEAPS / pair[1][1]), _MOST_LANES)) > 2 * _FEWEST_LANES:
        pair = [_states(run, lanes) for run in runs]
    reached = min(x.shape[1] for x, _ in pair)
    coarse, fine = (x[:, :reached] for x, _ in pair)
    gap, error = moment_biases(coarse, fine)
    is_sure = gap > (3.5 + 24 / math.sqrt(len(fine))) * error
    return float(gap[is_sure].max(initial=0)) / (_COARSE**2 - _FINE**2)


def _states(run: Run, lanes: int) -> tuple[np.ndarray, float]:
    """At the times that all lanes reach, since the main run explains any failure; and the leaps of a lane."""
    run = dataclasses.replace(run, key=PILOT_KEY, max_events=_MOST_LEAPS, place=ONE_THREAD)
    program = path_program(run.motion, run.times.is_even, True)
    outputs = allocate(program, lanes, x=_CHECKPOINTS + 1)
    run.execute(program, outputs, range(lanes))
    slots, _, leaps = outputs["end"][:, 0].T
    return outputs["x"][:, : int(slots.min()) + 1].astype(float), float(leaps.mean() + 1)
