"""Time steps in one dimension, by Kennedy and Carpenter's L-stable ESDIRK of fourth order (2003)."""

from typing import Any, NamedTuple

import numpy as np

from itolab.engine.staged import Variable, across, repeat, rounds, routine, select, summed, when
from itolab.engine.staged.layout import reshaped
from itolab.kolmogorov.lines import Lines, apply, at_slot, factor, fill, solve

GAMMA = 0.25
TABLEAU = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 4, GAMMA, 0, 0, 0, 0],
        [8611 / 62500, -1743 / 31250, GAMMA, 0, 0, 0],
        [5012029 / 34652500, -654441 / 2922500, 174375 / 388108, GAMMA, 0, 0],
        [15267082809 / 155376265600, -71443401 / 120774400, 730878875 / 902184768, 2285395 / 8070912, GAMMA, 0],
        [82889 / 524892, 0, 15625 / 83664, 69875 / 102672, -2260 / 8211, GAMMA],
    ]
)  # fmt: skip
EMBEDDED = np.array(
    [4586570599 / 29645900160, 0, 178811875 / 945068544, 814220225 / 1159782912, -3700637 / 11593932, 61727 / 225920]
)  # fmt: skip
STAGE_TIMES = np.array([1 / 2, 83 / 250, 31 / 50, 17 / 20, 1])
_WEIGHTS = np.vstack([TABLEAU, TABLEAU[5] - EMBEDDED])  # the last row gives the error
_MOST_ROUNDS = 60


class Leaps(NamedTuple):
    """Jumps: each kind's rate at each time and node, and where it lands from each node."""

    rates: Any
    landings: Any


class Log(NamedTuple):
    """What a run of steps writes down.

    ``rows`` says in which row of ``states`` to keep the state after each step, or is -1. ``errors`` gets each
    step's local error, summed with ``weights``. ``outflow`` gets the mass at each end of each axis,
    and then the flux into it.
    """

    rows: Any
    states: Any
    weights: Any
    errors: Any
    outflow: Any


def _add_arrivals(leaps: Leaps, slot: Any, c: Any, y: Any, out: Any, total: Any, backward: bool) -> None:
    """Backwards, the landings are transposed."""
    rates, n = at_slot(leaps.rates, slot), y.shape[0]
    for kind in rounds(leaps.landings.shape[0]):
        fill(total, lambda j: 0.0)
        for first in rounds((n + 3) >> 2):  # four rows to a pass
            rows = [select(4 * first + k < n, 4 * first + k, 0) for k in range(4)]
            sizes = [y[i] if backward else y[i] * rates[kind, i] for i in rows]
            sizes = [select(4 * first + k < n, size, 0.0) for k, size in enumerate(sizes)]
            landings = [leaps.landings[kind, i] for i in rows]
            for j in across(n):
                total[j] = sum((size * row[j] for size, row in zip(sizes, landings, strict=True)), total[j])
        for j in across(n):
            out[j] += c * total[j] * (rates[kind, j] if backward else 1.0)


@routine
def _steps(backward: bool, rough: Any, previous: Any, *arrays: Any) -> None:
    lines, leaps, log = Lines(*arrays[:5]), Leaps(*arrays[5:7]), Log(*arrays[7:12])
    source, lengths, carried, tableau, work = arrays[12:]
    n, has_leaps, is_rough = carried.shape[1], leaps.rates is not None, rough > 0
    state, last_slope, weights = reshaped(carried[0], n), reshaped(carried[1], n), reshaped(log.weights, n)
    factors, slopes = reshaped(work, 4, n, 1), reshaped(work[4], 6, n)
    known, guess, stage, spare = (work[k] for k in range(10, 14))
    stages, factored, previous, unsettled = (
        select(is_rough, 1, 5),
        Variable(-1.0),
        Variable(previous),
        Variable(0.0),
    )

    def combine(out: Any, row: Any, count: Any, dt: Any) -> None:
        for r in rounds(count):
            weight, slope = dt * tableau[row, r], slopes[r]
            for i in across(n):
                out[i] += weight * slope[i]

    def forced(slot: Any, c: Any, given: Any, out: Any, y: Any) -> None:
        forcing = None if source is None else reshaped(at_slot(source, slot), n)
        fill(out, lambda i: given[i] if forcing is None else given[i] + c * forcing[i])
        if has_leaps:
            _add_arrivals(leaps, slot, c, y, out, spare, backward)

    def implicit_stage(s: Any, slot: Any, dt: Any) -> None:
        c, now = select(is_rough, dt, GAMMA * dt), lines.at(slot, 1)
        with when(lines.varies | (abs(c - factored) > 1e-13 * c)):
            factor(now, c, factors)
            factored.set(c)
        fill(known, lambda i: state[i])
        combine(known, s, select(is_rough, 0, s), dt)
        if has_leaps:  # arrivals are iterated
            fill(guess, lambda i: select(is_rough, state[i], known[i] + c * slopes[s - 1, i]))
        change, left = Variable(1.0), Variable(_MOST_ROUNDS if has_leaps else 1)
        with repeat(lambda: (left > 0) & ~(change < 1e-11)):
            forced(slot, c, known, stage, guess)
            solve(now, factors, reshaped(stage, n, 1), backward)
            left -= 1
            if has_leaps:
                change.set(summed(n, lambda i: weights[i] * abs(stage[i] - guess[i])))
                fill(guess, lambda i: stage[i])
        if has_leaps:
            unsettled.set(select(left > 0, unsettled, 1e4 * change))
        rate = 1.0 / c
        fill(slopes[s], lambda i: (stage[i] - known[i]) * rate)

    for step in rounds(lengths.shape[0]):
        dt = lengths[step]
        unsettled.set(0.0)
        # A slope recovered from a much shorter step would bring its rounding error along.
        with when((dt > 64.0 * previous) & ~is_rough):
            apply(lines.at(stages * step, 1), reshaped(state, n, 1), reshaped(last_slope, n, 1), backward)
            forced(stages * step, 1.0, last_slope, last_slope, state)
        fill(slopes[0], lambda i: last_slope[i])
        for s in rounds(1, stages + 1):
            implicit_stage(s, stages * step + s, dt)
        for i in across(n):
            state[i], last_slope[i] = stage[i], slopes[stages, i]
        with when(log.rows[step] >= 0):
            fill(log.states[log.rows[step]], lambda i: state[i])
        for side in range(2):
            log.outflow[step, 0, 0, side] = state[side * (n - 1)]
            log.outflow[step, 1, 0, side] = last_slope[side * (n - 1)]
        previous.set(dt)
        with when((log.errors.shape[0] > 0) & ~is_rough):
            fill(stage, lambda i: 0.0)
            combine(stage, 6, 6, dt)
            solve(lines.at(stages * (step + 1), 1), factors, reshaped(stage, n, 1), backward)
            log.errors[step] = summed(n, lambda i: weights[i] * abs(stage[i]), unsettled)


def step_line(
    lines: Lines,
    leaps: Leaps,
    source: np.ndarray | None,
    lengths: np.ndarray,
    carried: np.ndarray,
    previous: float,
    log: Log,
    backward: bool,
    rough: bool,
) -> None:
    """Advance ``carried``, which is the state and its slope after a step of length ``previous``.

    Rough steps are implicit Euler's, which keep every mass positive whatever their length.
    """
    if backward and leaps.rates is not None:
        leaps = leaps._replace(landings=leaps.landings.mT.copy())
    work = np.empty((14, carried.shape[1]))
    _steps(backward, int(rough), previous, *lines, *leaps, *log, source, lengths, carried, _WEIGHTS, work)
