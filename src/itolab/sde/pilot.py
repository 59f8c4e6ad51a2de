"""Choosing the step: a small run with a fixed seed halves it until the mean and variance settle.

Coarse and fine steps share their noise, so their difference shows the bias with little sampling error.
Where chaos or rare hops part the two, shorter windows from the states that were visited decide.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from itolab.expr.tensor import UNROLLED_SIZE
from itolab.random.seeds import derive_key
from itolab.sde.coefficients import TIME
from itolab.sde.coupled import coupled_program, run_coupled
from itolab.sde.dynamics import Dynamics
from itolab.sde.problem import Problem
from itolab.sde.relaxation import unrelaxed_bias
from itolab.sde.schemes import exponential
from itolab.sde.schemes.implicit import IMPLICIT, THETA
from itolab.sde.schemes.low_order import EULER
from itolab.sde.schemes.scheme import Scheme
from itolab.sde.stability import drift_modes
from itolab.sde.time_features import PANELS, time_knots

PILOT_KEY = derive_key(0, purpose=1)
TOLERANCE = 0.0035
"""On the difference between the two grids, which is at least the fine grid's own bias."""

# Costs are operations in one lane; a core does about 1e10 in a second.
_RUN_COST = 4e8
_MOST_COST = 5e10
_MOST_LANES, _FEWEST_LANES = 2048, 16
_GROUPS = 8
_PARTS = 64
_EFFORTS = 1, 4, 8, 16
"""Each time that sampling noise hides the bias, the step is halved and the run may be this much larger."""

_STIFF_STEPS = 1024


class StepChoice(NamedTuple):
    """``steps`` steps between each two knots leave about this ``bias``."""

    scheme: Scheme
    theta: float
    knots: np.ndarray
    steps: int
    bias: float


class _Verdict(NamedTuple):
    """The bias that was seen; None where sampling noise hid it."""

    bias: float | None
    noise: float = 0.0


def _differences(coarse: np.ndarray, fine: np.ndarray, paths: int) -> np.ndarray:
    """Each path's share in the differences in mean and in variance, over their scales.

    Those two run along the second axis. Neighbouring lanes that start on one path count as one.
    """
    moments = coarse - fine, *(np.square(x - x.mean(axis=0)) for x in (coarse, fine))
    shift, a, b = (x.reshape(paths, -1, *x.shape[1:]).mean(axis=1) for x in moments)
    # A common factor between the variances is no sampling noise, unless a few paths make up all of it.
    dominance = np.square(b / (b.sum(axis=0) + 1e-300)).sum(axis=0)
    excess = (np.clip(a.mean(axis=0) / (b.mean(axis=0) + 1e-300), 0.5, 2) - 1) * (1 - dominance)
    level, variance = _scales(fine)
    return np.stack([shift / level, (a - b - excess * (b - b.mean(axis=0))) / variance], axis=1)


def _estimate(shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The size of the mean over the lanes, and its standard error."""
    return np.abs(shares.mean(axis=0)), shares.std(axis=0) / math.sqrt(len(shares) - 1)


def moment_gaps(coarse: np.ndarray, fine: np.ndarray, paths: int) -> tuple[np.ndarray, np.ndarray]:
    """How far two grids differ in mean and variance, over their scales, and the sampling error of that."""
    return _estimate(_differences(coarse, fine, paths))


def moment_biases(coarse: np.ndarray, fine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The relative differences in mean and variance of two runs ``(lanes, times, d)``, and their errors."""
    with np.errstate(all="ignore"):
        return _estimate(_differences(coarse, fine, len(fine)))


def _scales(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What a bias in the mean, and in the variance, is measured against, for states ``(lanes, ..., d)``."""
    mean, variance, times = x.mean(axis=0), x.var(axis=0), tuple(range(x.ndim - 2))
    variance = np.maximum(variance, 0.1 * variance.max(axis=times))
    level = np.maximum(np.sqrt(variance), 0.1 * np.ptp(mean, axis=times)) + 1e-9 * np.abs(mean) + 1e-140
    return level, variance + np.square(1e-6 * level)


@dataclass(eq=False)
class _Search:
    """One scheme's way up the levels. Level L has ``2**L`` coarse steps in each panel."""

    problem: Problem
    scheme: Scheme
    theta: float
    knots: np.ndarray
    level: int = 0
    inconclusive: int = 0
    blew_up: bool = False
    stop_noise: float = 0.0

    def __post_init__(self) -> None:
        self.problem = dataclasses.replace(
            self.problem, values=self.problem.values | {THETA.attr: self.theta}
        )
        self.dynamics = Dynamics(self.problem.equation, self.scheme)
        program = coupled_program(self.dynamics)
        rounds = 6 if self.is_iterative else 3
        self.step_cost = program.cost * (rounds if self.scheme is IMPLICIT else 1)
        self.lane_cost = self.step_cost + (20_000 if program.is_opaque else 0)
        # At a boundary that the noise can reach, the bias falls slowly and the difference understates it.
        is_slow = self.scheme in (EULER, exponential.EXPONENTIAL) and self.problem.bounds is not None
        self.tolerance = TOLERANCE / 2 if is_slow else TOLERANCE
        self.visited = self._lanes(self._affordable(1, _FEWEST_LANES)).start[:, None], np.zeros(1)

    @property
    def is_iterative(self) -> bool:
        """Whether its linear solves take an unknown number of rounds, which makes it the last resort."""
        return self.scheme is IMPLICIT and self.problem.equation.size > UNROLLED_SIZE

    @property
    def steps(self) -> int:
        return (len(self.knots) - 1) << self.level

    @property
    def is_too_costly(self) -> bool:
        return self.steps * self.lane_cost * _FEWEST_LANES > _MOST_COST

    @property
    def _budget(self) -> float:
        """In steps of one lane."""
        return _EFFORTS[self.inconclusive] * _RUN_COST / self.lane_cost

    def _affordable(self, steps: int, fewest: int) -> int:
        most = max(_FEWEST_LANES * _GROUPS, min(_MOST_LANES, 2**14 // self.problem.equation.size))
        return int(np.clip(self._budget / steps, fewest, most * _EFFORTS[self.inconclusive])) // 16 * 16

    def _rows(self, lanes: int) -> np.ndarray:
        return np.linspace(0, self.problem.paths - 1, lanes).astype(int)

    def _lanes(self, lanes: int) -> Problem:
        return self.problem.with_paths(self._rows(lanes))

    def assess(self) -> _Verdict:
        lanes = self._affordable(self.steps, _FEWEST_LANES)
        with np.errstate(all="ignore"):
            if lanes < 128 and self.steps > _STIFF_STEPS:
                verdict = self._windows()
                if verdict.bias is not None and verdict.bias > self.tolerance:
                    return verdict
            verdict = self._whole_horizon(lanes)
            if verdict.bias is not None:
                return verdict
            verdict = self._windows()
            is_refuted = verdict.bias is not None and verdict.bias > self.tolerance
            if self.stop_noise > self.tolerance / 2 and not is_refuted:  # no window shows when paths stop
                return _Verdict(None, max(verdict.noise, self.stop_noise))
            return verdict

    def _run(
        self, problem: Problem, first_steps: np.ndarray, checkpoints: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray] | None:
        pair = run_coupled(
            problem, self.dynamics, self.knots, self.level, first_steps, list(checkpoints), PILOT_KEY
        )
        self.blew_up = not all(np.abs(x).max() < 1e150 for x in pair)
        return None if self.blew_up else pair

    def _significant(self, shares: np.ndarray) -> float:
        """The largest bias among those that are surely too large, or zero."""
        bias, error = _estimate(shares)
        is_sure = bias - (3.5 + 24 / math.sqrt(len(shares))) * error > self.tolerance
        return float(bias[is_sure].max(initial=0))

    def _whole_horizon(self, lanes: int) -> _Verdict:
        # Odd counts, because an oscillating scheme can agree with itself after every even one.
        spread = np.append(2 ** np.arange(0, self.level), np.linspace(0, self.steps, 24)).astype(int) | 1
        checkpoints = np.union1d(np.minimum(spread, self.steps), [0])
        pair = self._run(self._lanes(lanes), np.zeros(1, int), checkpoints)
        if pair is None:
            return _Verdict(math.inf)
        self.visited = pair[1][..., : self.problem.equation.size], checkpoints / self.steps
        shares = _differences(*pair, lanes)
        if worst := self._significant(shares):
            return _Verdict(worst)
        if any(wall.action == "absorb" for wall in self.problem.equation.walls):
            self.stop_noise = float(_estimate(shares[:, :, -1, self.problem.equation.size])[1].max())
        bias, error = (float(part.max()) for part in _estimate(shares))
        return _Verdict(bias if error <= self.tolerance / 2 else None, error)

    def _windows(self) -> _Verdict:
        states, fractions = self.visited
        share = self._affordable(64, _FEWEST_LANES * _GROUPS) // _GROUPS
        paths = min(share, len(states))
        share -= share % paths
        length = int(np.clip(self._budget / (share * _GROUPS), 8, self.steps // 2))
        firsts = np.rint(fractions * self.steps).astype(int)
        wanted = np.linspace(0, self.steps - length, _GROUPS)
        chosen = np.searchsorted(firsts, wanted, side="right") - 1
        lanes = np.linspace(0, len(states) - 1, paths).astype(int).repeat(share // paths)
        start = states[lanes][:, chosen]
        problem = self.problem.with_paths(
            np.repeat(self._rows(len(states))[lanes], _GROUPS), start.reshape(share * _GROUPS, -1)
        )
        checkpoints = np.unique(np.minimum(np.geomspace(1, length, 12).astype(int) | 1, length))
        pair = self._run(problem, np.tile(firsts[chosen], share), checkpoints)
        if pair is None:
            return _Verdict(math.inf)
        coarse, fine = (x.reshape(share, _GROUPS, len(checkpoints), -1) for x in pair)
        shares = _differences(coarse, fine, paths)
        pooled = shares.mean(axis=2)
        if worst := max(self._significant(shares), self._significant(pooled)):
            return _Verdict(worst)
        bias, noise = (part.max(axis=(0, 2)) for part in _estimate(pooled))
        # A window shows the lasting bias only if the state has had time to forget where it started.
        fine = fine[..., : start.shape[-1]]
        moved = np.square((fine - start[:, :, None]) / _scales(fine)[0]).mean(axis=(0, 1, 3))
        is_long = (moved >= 0.5) | (checkpoints == checkpoints[-1])
        usable = np.flatnonzero(is_long & (noise <= self.tolerance / 2))
        if not len(usable):
            return _Verdict(None, float(noise[is_long].min()))
        return _Verdict(float(bias[usable[-1]]))

    def advance(self) -> StepChoice | None:
        """Try the present level; if it is too coarse, move on to a likely one."""
        verdict = self.assess()
        if (verdict.bias or 0) <= self.tolerance and (unseen := self._unseen_bias()) > self.tolerance:
            verdict = _Verdict(unseen)
        self.inconclusive = self.inconclusive + 1 if verdict.bias is None else self.inconclusive
        bias = verdict.noise if verdict.bias is None else verdict.bias
        if self.inconclusive == len(_EFFORTS) if verdict.bias is None else bias <= self.tolerance:
            return StepChoice(self.scheme, self.theta, self.knots, 2 << self.level, max(bias, 1e-15))
        halvings = math.log2(min(bias, 1e6) / self.tolerance) / max(self.scheme.weak_order, 1.5)
        self.level += 1 if verdict.bias is None else int(np.clip(halvings, 1, 3))
        return None

    def _unseen_bias(self) -> float:
        """What no comparison of two grids shows, worked out at some of the visited states."""
        is_exponential = self.scheme.name == "exponential"
        if not (is_exponential or self.problem.equation.stated.jumps):
            return 0.0
        states, fractions = self.visited
        lanes = np.linspace(0, len(states) - 1, 16).astype(int)
        t = np.tile(np.interp(fractions, np.linspace(0, 1, len(self.knots)), self.knots), len(lanes))
        where = t, np.concatenate(states[lanes]), self._rows(len(states))[lanes].repeat(len(fractions))
        h, bias = np.diff(self.knots).max() / 2**self.level, 0.0
        # Both grids hold a mode back alike where the exact part overstates its rate.
        if is_exponential and (excess := exponential.remaining_rates(self.problem, *where).max() * h) > 1:
            bias = self.tolerance * (2 * excess) ** 2
        variance = _scales(states)[1].mean(axis=0)
        return max(bias, unrelaxed_bias(self.problem, self.scheme, h / 2, variance, *where))

    def stiffness(self) -> float:
        """The fastest decay among the visited states, in units of the coarse step."""
        states, fractions = self.visited
        t = np.interp(fractions, np.linspace(0, 1, len(self.knots)), self.knots)
        rate = -np.median(drift_modes(self.problem, t, states[0]).real.min(axis=1))
        return float(rate * np.diff(self.knots).max() / 2**self.level)


def _stopping_rate(problem: Problem, start: np.ndarray, rows: np.ndarray) -> float:
    """One over a time by which few paths have reached an absorbing wall."""
    equation, rates = problem.equation, []
    for wall in (wall for wall in equation.walls if wall.action == "absorb"):
        x, k = equation.x, wall.component
        gap = abs(wall.level - x.at(k))
        rates.append((abs(equation.drift(TIME, x).at(k)) + equation.variance(TIME, x).at(k) / gap) / gap)
    if not rates:
        return 0.0
    values = problem.evaluate(rates, problem.span[0], start, rows)
    return 16 * float(values[np.isfinite(values)].max(initial=0))


def _starting_rates(problem: Problem) -> tuple[float, float]:
    """The fastest mode of the drift at the start, and the `_stopping_rate`."""
    largest = np.abs(problem.start).max(axis=1).argmax()
    rows = np.unique(np.append(largest, np.linspace(0, problem.paths - 1, 8)).astype(int))
    start = problem.start[rows] if len(problem.start) > 1 else np.repeat(problem.start, len(rows), axis=0)
    fastest = np.abs(drift_modes(problem, problem.span[0], start, rows)).max()
    return float(fastest), _stopping_rate(problem, start, rows)


def _graded(knots: np.ndarray, rate: float) -> np.ndarray:
    """Add panels that double in length from the start, if the first one is too long for what happens there."""
    width = knots[1] - knots[0]
    if rate * width <= 8:
        return knots
    return np.union1d(knots, knots[0] + width * 0.5 ** np.arange(1, min(math.log2(rate * width) + 1, 60)))


def _exponential_rival(explicit: _Search, rate: float) -> _Search | None:
    """If a linear part makes the model stiff. The explicit search then skips the levels that are unstable."""
    problem, (start, end) = explicit.problem, explicit.problem.span
    scheme = exponential.ADDITIVE_EXPONENTIAL if problem.structure.additive else exponential.EXPONENTIAL
    if not scheme.applies(problem) or problem.equation.walls or rate * (end - start) <= _STIFF_STEPS:
        return None
    decay, rows = -exponential.modes(problem)[0].min(), np.arange(problem.paths if problem.per_path else 1)
    states = problem.start[rows % len(problem.start)]
    if decay < max(rate / 2, 4 * exponential.remaining_rates(problem, start, states, rows).max()):
        return None
    explicit.level = max(0, int(math.log2(decay * np.diff(explicit.knots).max())) - 1)
    return _Search(problem, scheme, explicit.theta, explicit.knots)


def choose_step(problem: Problem, scheme: Scheme, *, may_switch: bool) -> StepChoice | None:
    """The coarsest step that is accurate enough, if one is affordable. A stiff model may get another scheme."""
    choice = _race(problem, scheme, may_switch)
    if choice is not None or not problem.structure.time_homogeneous:
        return choice
    # A horizon too long for the pilot keeps the step of its first part, unless that step has failed already.
    start, end = problem.span
    brief = dataclasses.replace(problem, span=(start, start + (end - start) / _PARTS))
    choice = _race(brief, scheme, may_switch)
    if choice is None:
        return None
    knots = np.union1d(choice.knots, np.linspace(start, end, PANELS * _PARTS + 1)[PANELS + 1 :])
    level = choice.steps.bit_length()  # two more than its own, since a search may skip two
    is_untried = _Search(problem, choice.scheme, choice.theta, knots, level).is_too_costly
    return choice._replace(knots=knots) if is_untried else None


def _race(problem: Problem, scheme: Scheme, may_switch: bool) -> StepChoice | None:
    plain, (rate, stopping) = time_knots(problem), _starting_rates(problem)
    knots, theta = _graded(plain, max(rate, stopping)), problem.values[THETA.attr]
    first = _Search(problem, scheme, theta, knots)
    rival = _exponential_rival(first, rate) if may_switch else None
    searches, has_switched = [first, rival] if rival else [first], not may_switch
    patience = _STIFF_STEPS * (1 if problem.equation.size <= 12 else 16)  # large systems compile slowly
    while searches:
        search = min(searches, key=lambda other: (other.is_iterative, other.steps * other.step_cost))
        if search.is_too_costly:
            searches.remove(search)
        elif (choice := search.advance()) is not None:
            if len(knots) > len(plain) and search.level > 2:
                efforts = min(search.inconclusive, len(_EFFORTS) - 1)
                even = _Search(problem, search.scheme, search.theta, plain, search.level, efforts)
                if np.diff(plain)[0] / 2**search.level <= 8 * np.diff(knots)[0]:
                    plainer = even.advance()
                    if plainer is not None and plainer.bias <= max(choice.bias, TOLERANCE):
                        return plainer
            return choice
        if (
            has_switched
            or first.steps <= patience
            or (rival and rival in searches and rival.steps <= _STIFF_STEPS)
        ):
            continue
        if first.blew_up or first.stiffness() > 0.25:
            has_switched = True
            searches += [_Search(problem, IMPLICIT, weight, knots, 1) for weight in (0.5, 1.0)]
            if first.blew_up and scheme is not EULER and not problem.structure.time_homogeneous:
                searches.append(_Search(problem, EULER, theta, knots))  # it never looks at the final time
    return None
