"""The law of an exit time, from the mass that the forward equation carries into the barriers."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from itolab.core.errors import AccuracyWarning, warn
from itolab.expr.derivatives import derivative
from itolab.kolmogorov.axes import number
from itolab.kolmogorov.barriers import Barriers, check_continuous, fenced_field
from itolab.kolmogorov.chain import Run
from itolab.kolmogorov.ends import RESET
from itolab.kolmogorov.exit_moments import Moments, exit_moments
from itolab.kolmogorov.extrapolation import Ladder, check_error
from itolab.kolmogorov.fitting import Fitter, Goal, inverse_volumes
from itolab.kolmogorov.fokker_planck import field_of, work_of
from itolab.kolmogorov.meshes import Mesh
from itolab.kolmogorov.placing import masses_on
from itolab.kolmogorov.planning import Plan, knots_of, plan
from itolab.kolmogorov.starts import Start
from itolab.kolmogorov.steps import halved_steps
from itolab.sde.coefficients import TIME
from itolab.sde.problem import Problem

_GROWTH = 8
_TAIL_DOUBT = 0.02  # the mesh is not fitted to so little mass
_MOST_KNOTS = 1500
_LONGEST = {1: 1e16, 2: 1e7}  # horizons, in units of the earliest arrivals' time


class Record(NamedTuple):
    """``values[k, 0, side]`` is the chance of an exit there by the k-th time, and ``[k, 1, side]`` its density.

    If it ``is_final``, no more paths exit after its last time.
    """

    times: Mesh
    values: np.ndarray
    error: float
    is_final: bool

    def at(self, t: np.ndarray, row: int) -> np.ndarray:
        values = self.times.interpolate(self.values[:, row], t.ravel()).reshape(*t.shape, 2)
        is_dead = (t < 0) | ((t > self.times.nodes[-1]) & bool(row))
        return np.where(is_dead[..., None], 0.0, np.clip(values, 0, math.inf if row else 1))


def _outflow(run: Run, edges: np.ndarray, barriers: Barriers) -> np.ndarray:
    values = np.zeros((len(edges), 2, 2))
    for k, side in barriers.levels:
        values[1:, :, side] += run.outflow[:, :, k, side]
    values[0, 1] = np.maximum(
        values[1, 1] - (values[2, 1] - values[1, 1]) * edges[1] / (edges[2] - edges[1]), 0
    )
    return values


def _tail_powers(record: Record) -> np.ndarray | None:
    """Two estimates of ``a``, if the chance of a wait beyond t ends by falling as ``t^-a``."""
    densities = record.at(record.times.nodes[-1] / np.array([16.0, 4, 1]), 1).sum(axis=1)
    if not densities.all():
        return None
    powers = -np.diff(np.log(densities)) / math.log(4) - 1
    return powers if np.ptp(powers) < 0.1 * powers[-1] else None


class _Exits(Ladder):
    def __init__(self, chosen: Plan, start: Start, barriers: Barriers, first: float) -> None:
        self.plan, self.start, self.barriers, self.first, self.chain = (
            chosen,
            start,
            barriers,
            first,
            chosen.chain,
        )
        sudden = np.abs(np.diff(np.log(np.diff(chosen.edges)))) > math.log(5)
        self._breaks = np.flatnonzero(np.concatenate([[True], sudden, [True]]))

    def times(self, level: int) -> Mesh:
        return Mesh(halved_steps(self.plan.edges, level), self._breaks * 2**level)

    def solve(self, level: int) -> np.ndarray:
        edges, run = self.times(level).nodes, self.plan.run
        if level:
            self.chain = self.chain.halved
            run = self.chain.march(masses_on(self.chain, self.start), edges, np.empty(0, int))
        return _outflow(run, edges, self.barriers)

    def work(self, level: int) -> float:
        return work_of(self.plan.chain, len(self.plan.edges), level)

    def coarsened(self, values: np.ndarray) -> np.ndarray:
        return values[::2]

    def refined(self, values: np.ndarray, level: int) -> np.ndarray:
        return self.times(level - 1).interpolate(values, self.times(level).nodes)

    def _change(self, change: np.ndarray, values: np.ndarray, level: int, least: float) -> float:
        """In any probability, and in the density relative to its peak, or to ``least`` spread evenly."""
        t = self.times(level).nodes
        late = t >= self.first / 4
        peak = max(np.abs(values[late, 1]).max(), least / t[-1])
        return float(max(np.abs(change[late, 0]).max(), np.abs(change[late, 1]).max() / peak))

    def size(self, change: np.ndarray, values: np.ndarray, level: int) -> float:
        return self._change(change, values, level, 0.1)

    def effort(self, change: np.ndarray, values: np.ndarray, level: int) -> float:
        return 0.1 * self._change(change, values, level, 1e-9)


@dataclasses.dataclass(eq=False)
class ExitSolver:
    """Solves only as far ahead as it is asked to, and keeps the longest record."""

    problem: Problem
    start: Start
    barriers: Barriers
    tol: float
    _record: Record | None = None

    @property
    def is_steady(self) -> bool:
        return self.problem.structure.time_homogeneous and not self.barriers.moving

    @functools.cached_property
    def exact(self) -> Moments | None:
        if not self.is_steady or self.problem.equation.size > 1 or self.problem.equation.stated.jumps:
            return None
        field = field_of(self.problem, self.start)
        if RESET in field.axes[0].kinds:
            return None
        return exit_moments(field, self.start, [(0, side) in self.barriers.levels for side in (0, 1)])

    @functools.cached_property
    def first(self) -> float:
        """About when the first paths arrive."""
        field, rates, t = field_of(self.problem, self.start), [0.0], np.array([[0.0], [1e-3], [0.1]])
        pairs = enumerate(zip(field.axes, self.start.quantiles, strict=True))
        z = np.array([np.clip(field.to_mesh(k, 0.0, row), *axis.limits) for k, (axis, row) in pairs])
        centre = list(z[:, z.shape[1] // 2])
        for k, side in self.barriers.levels:
            outward, limit = 2 * side - 1, field.axes[k].limits[side]
            gap = max(abs(limit - z[k, -4 if side else 3]), 0.05 * abs(limit - centre[k]))
            gap = gap if field.axes[k].chart.is_identity else min(gap, 2.0)
            points = [*centre[:k], centre[k] + outward * gap * np.array([0, 0.3, 0.6]), *centre[k + 1 :]]
            drift, noise = field.coefficients(k, t, points)
            rates.append(np.nan_to_num(16 * noise / gap**2 + 2 * outward * drift / gap, posinf=0).max())
            rates.append(np.nan_to_num(16 * noise / gap**2, posinf=0).max())
        rates += [
            4 * float(field.value(term.rate, 0.0, centre)) for term in self.problem.equation.confined.jumps
        ]
        return 1 / (max(rates) or 100)

    def _plan(self, horizon: float, retries: int = 8) -> Plan:
        field = fenced_field(self.problem, self.start, self.barriers, horizon)
        end, knots = field.problem.span[1], knots_of(field.problem, self.barriers.moving)
        check_continuous(field.problem, self.barriers, knots)
        speeds = [number(field.problem, derivative(level, TIME)) for level in self.barriers.moving]
        if not np.isfinite(speeds).all():  # as a square root's is at time 0
            knots = np.union1d(knots, end * 0.25 ** np.arange(1, 21))
        fitter = Fitter(
            field,
            Goal.of(self.tol, field),
            set(self.barriers.levels),
            lambda chain: np.zeros(1),
        )
        chosen = plan(fitter, self.start, np.array([end]), knots, first := min(self.first, end / 4))
        taken = _outflow(chosen.run, chosen.edges, self.barriers)[:, 0].sum(axis=1)
        if not retries or np.interp(first / 4, chosen.edges, taken) < 0.02:
            return chosen
        # A barrier that comes closer, or a drift that grows, has brought the arrivals forward.
        self.first = min(first, chosen.edges[(taken > 0.01).argmax()]) / 4
        return self._plan(horizon, retries - 1)

    def _further(self, chosen: Plan) -> float:
        """By what factor to lengthen the horizon; 1 if too few paths are left, or ever fewer of them exit."""
        edges, little = chosen.edges, self.tol * 1e-3 * len(chosen.chain.meshes) ** 2
        inside = np.abs(chosen.run.states[:, inverse_volumes(chosen.chain) > 0].sum(axis=1))
        taken = _outflow(chosen.run, edges, self.barriers)[:, 0].sum(axis=1)
        gains = np.diff(np.interp(edges[-1] / _GROWTH ** np.array([2.0, 1, 0]), edges, taken))
        if self.exact:
            chance = self.exact.values[0].sum()
            has_faded = gains[1] <= little * chance and abs(taken[-1] - chance) <= 0.1 * chance
        else:
            has_waited = taken[-1] > 1e-9 or edges[-1] > 1e5 * self.first
            has_faded = (
                has_waited and gains[0] < 1e3 * little and gains[1] < min(little, 0.5 * gains[0] + 1e-14)
            )
        if has_faded or inside[-1] < little:
            return 1.0
        fall = math.log(max(np.interp(edges[-1] / 2, edges[chosen.kept], inside) / inside[-1], 1.01))
        return min(1.2 + 0.6 * math.log(inside[-1] / little) / fall, _GROWTH)

    def record(self, until: float) -> Record:
        known = self._record
        if known and (known.is_final or known.times.nodes[-1] >= until):
            return known
        horizon = (512 if until < math.inf else 32) * self.first
        if self.exact and not self.exact.never and math.isfinite(second := self.exact.values[2].sum()):
            mean = self.exact.values[1].sum()
            spread = math.sqrt(max(second - mean**2, 0))
            horizon, until = mean + 24 * spread * max(1, spread / mean), math.inf
        elif known:
            horizon, until = 2 * known.times.nodes[-1], max(until, 2 * known.times.nodes[-1])
        longest = max(_LONGEST[self.problem.equation.size] * self.first, horizon * _GROWTH**2)
        while True:
            chosen = self._plan(min(horizon, until))
            factor = 1.0 if chosen.edges[-1] < min(horizon, until) else self._further(chosen)
            is_spent = horizon > longest or len(chosen.edges) > _MOST_KNOTS
            if factor == 1 or horizon >= until or (is_spent and until == math.inf):
                break
            horizon *= factor
        ladder = _Exits(chosen, self.start, self.barriers, min(self.first, chosen.edges[-1] / 4))
        values, error, level = ladder.limit(self.tol)
        check_error(error, self.tol, "the law of the passage time")
        self._record = Record(ladder.times(level), values, error, factor == 1)
        return self._record

    @functools.cached_property
    def moments(self) -> Moments:
        if self.exact:
            return self.exact
        record = self.record(math.inf)
        (t, weights), end, chances = (
            record.times.gauss,
            record.times.nodes[-1],
            record.values[-1, 0].clip(0, 1),
        )
        waiting = chances - record.at(t, 0)
        total = waiting.sum(axis=1)
        weights = weights * np.logical_and.accumulate(total > 0)  # what follows is rounding
        values = np.array([chances, weights @ waiting, 2 * (t * weights) @ waiting]).clip(0)
        # A tail that falls as a power of the time is negligible long before its moments are.
        late = min(t[(total < 0.3 * self.tol * chances.sum()).argmax()], end if record.is_final else end / 64)
        before, after = np.interp([late / 4, late], t, total)
        left, error = max(1 - chances.sum(), 0), record.error
        decays = _tail_powers(record) if late > 100 * self.first else None
        for power in (1, 2) if late > 100 * self.first else ():
            if decays is None or not record.is_final:
                values[power, chances > 0] *= math.inf if before < after * 4 ** (power + 0.1) else 1
            elif decays.min() < power + 0.01 + np.ptp(decays):
                values[power, chances > 0] = math.inf
            else:
                tails = record.values[-1, 1].clip(0) * end ** (power + 1) / (decays[:, None] - power)
                values[power] += tails[-1]
                doubt = np.ptp(tails.sum(axis=1)) + _TAIL_DOUBT * tails[-1].sum()
                error = max(error, record.error + float(doubt / values[power].sum()))
        if not record.is_final and left > self.tol:
            error += left
            warn(
                f"a share {left:.3g} of the paths has met no barrier by time {end:.3g}, where the solver stops; "
                "they count as never meeting one",
                AccuracyWarning,
            )
        never = left if left > max(record.error, 1e-2 * self.tol) else 0.0
        return Moments(values, never, error)
