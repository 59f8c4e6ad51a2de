"""From a source to a sum of terms that meets a tolerance, or has a given number of paths."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from itolab.montecarlo.estimator import Estimator
from itolab.montecarlo.levels import BIAS_SHARE, Verdict, best_base, judge, settle
from itolab.montecarlo.source import TILE, Sampler, Source
from itolab.montecarlo.terms import FIRST_PATHS, Term, reduce_variance
from itolab.montecarlo.tuning import aimed, pilot_size, with_slopes
from itolab.montecarlo.work import OutOfTimeError, Work

_FIRST_STAGE_COST = 3e9
_MOST_LEVELS = 8
_HOPELESS = 10


@dataclass(frozen=True)
class Request:
    """The checked options of `itolab.expect` that are the same for every process.

    ``estimator`` is None if a pilot is to pick it. ``has_fixed_steps`` says that the bias is not to be sought.
    """

    paths: int | None
    tol: float
    rtol: float
    budget: float
    estimator: Estimator | None
    multilevel: bool
    aims: bool
    has_fixed_steps: bool

    def tolerance(self, value: np.ndarray) -> np.ndarray:
        return np.maximum(np.maximum(self.tol, self.rtol * np.abs(value)), 1e-150)


class Sum(NamedTuple):
    """An estimate: terms with their weights, the first of them at ``level`` and the others differences."""

    weights: dict[Term, np.ndarray]
    level: int = 0
    bias: np.ndarray | None = None

    @property
    def base(self) -> Term:
        return next(iter(self.weights))

    @property
    def value(self) -> np.ndarray:
        return np.asarray(sum(weight * term.tally.mean for term, weight in self.weights.items()))

    @property
    def variance(self) -> np.ndarray:
        return np.asarray(sum(weight**2 * term.variance() for term, weight in self.weights.items()))

    @property
    def error(self) -> np.ndarray:
        return np.sqrt(self.variance + (0 if self.bias is None else self.bias**2))


class Solver:
    """At any moment, `best` is a sound estimate, so that a run can be cut short.

    ``trouble`` says why it was; ``needed`` is then the seconds that the tolerance would take, if known.
    """

    def __init__(self, source: Source, request: Request, work: Work) -> None:
        self._source, self._request, self._work = source, request, work
        self._template = replace(request.estimator or Estimator(), control_means=source.control_means)
        self._choices = ""
        if request.paths is None:
            self._choices = "any" if request.estimator is None else "turn" * (self._template.points == "qmc")
        self._bases: dict[int, Term] = {}
        self._sums: list[Sum] = []
        self._slopes: np.ndarray | None = None
        self.differences: list[Term] = []
        self.trouble, self.needed = "", math.nan
        self._seeks_bias = source.order < math.inf and not request.has_fixed_steps

    @property
    def coarsest(self) -> Term:
        return self._bases[0]

    def best(self) -> Sum | None:
        ready = [total for total in self._sums if all(term.count > 1 for term in total.weights)]
        if self.trouble and len(ready) > 2 and ready[-2].error[0].max() < ready[-1].error[0].max():
            return ready[-2]
        return ready[-1] if ready else None

    def solve(self) -> Sum:
        self._work.deadline = self._work.began + self._request.budget
        try:
            self._to_tolerance() if self._request.paths is None else self._with_paths(self._request.paths)
        except KeyboardInterrupt:
            self.trouble = "interrupt"
            if self.best() is None:
                raise
        except OutOfTimeError:
            self.trouble = "budget"
        if (total := self.best()) is None:
            raise ValueError(
                f"budget={self._request.budget:g} seconds ran out before the first paths were done"
            )
        if self.trouble and total.bias is None and len(self.differences) > 1:
            a, b = self.differences[-2:]
            total = self._sum(self.coarsest, 0, judge(a, b, self._source, may_extrapolate=False))
        if self.trouble == "budget" and self._request.paths is None:
            growth = self._growth(total)
            self.trouble = (
                "" if growth == 1 and (total.bias is not None or not self._seeks_bias) else "budget"
            )
            if not self.needed > self._request.budget:
                self.needed = growth * self._request.budget
        return total

    def _growth(self, total: Sum) -> float:
        """By what factor the work must grow to meet the tolerance."""
        return max(float((total.error[0] / self._request.tolerance(total.value[0])).max()), 1) ** (
            2 / total.base.rate
        )

    def _term(self, sampler: Sampler, surprise: np.ndarray, *, is_base: bool) -> Term:
        estimator, work, known = self._template, self._work, len(self._source.control_means)
        if (estimator.is_replicated or estimator.noise_controls) and sampler.bridge(detailed=True) is None:
            if self._source.may_vary.any():
                option = "control='noise'" if estimator.noise_controls else repr(estimator.points)
                raise ValueError(
                    f"this process is not made from normal noises, so {option} cannot serve it; leave it out"
                )
            estimator = replace(estimator, points="independent", noise_controls=False)
        if estimator.antithetic and not sampler.has_mirror:
            raise ValueError(
                "this process is not made from normal noises, so 'antithetic' cannot serve it; leave it out"
            )
        if self._request.aims:
            estimator = aimed(estimator, sampler, work)
        pilot = pilot_size(sampler, min(2**13, max(1024, (self._request.paths or math.inf) / 4)))
        if known and self._slopes is None:
            self._slopes = with_slopes(replace(estimator, noise_controls=False), sampler, work, pilot).slopes
        # The caller's controls have their known means only in the limit, so every level gives them one slope.
        if is_base and estimator.noise_controls and not (known and self._seeks_bias):
            estimator = with_slopes(estimator, sampler, work, pilot)
        else:
            estimator = replace(estimator, noise_controls=False, slopes=self._slopes)
        if not is_base:
            estimator = replace(estimator, control_means=0.0)
        return Term(sampler, estimator, work, surprise, "" if estimator.noise_controls else self._choices)

    def _base(self, level: int) -> Term:
        if level not in self._bases:
            self._bases[level] = self._term(
                self._source.sampler(level), self._source.may_vary * 1.0, is_base=True
            )
        return self._bases[level]

    def _first(self, term: Term) -> Term:
        return term.extend(
            max(term.count, int(np.clip(2 ** int(math.log2(3e9 / term.cost + 1)), 128, FIRST_PATHS)))
        )

    def _new_level(self) -> Term:
        sampler = self._source.sampler(len(self.differences) + 1, coupled=True)
        return self._first(self._term(sampler, np.sqrt(self._bases[0].tally.path_variance[0]), is_base=False))

    def _sum(self, base: Term, level: int, verdict: Verdict | None = None) -> Sum:
        shape = (1, *self._source.may_vary.shape)
        weights = {term: np.ones(shape) for term in [base, *self.differences[level:]]}
        bias = np.zeros(shape) if self._source.order == math.inf else None
        if verdict is not None:
            bias, last = verdict.likely_bias, self.differences[-1]
            if verdict.extrapolation.any():
                weights[last] = weights.get(last, 0) + verdict.extrapolation
        self._sums = [*self._sums[-2:], Sum(weights, level, bias)]
        return self._sums[-1]

    def _with_paths(self, paths: int) -> None:
        request, level, verdict = self._request, 0, None
        count = -(-paths // (1 + self._template.antithetic))
        count = -(-count // TILE) * TILE if self._template.is_replicated else count
        if self._seeks_bias:
            pilot = self._first(self._base(0))
            self._sum(pilot, 0)
            error = np.sqrt(pilot.variance()[0] * (pilot.count / count) ** pilot.rate)
            error = np.maximum(error, 1e-7 * np.abs(pilot.tally.mean[0]) + 1e-150)
            verdict = settle(
                self.differences,
                self._new_level,
                self._source,
                error,
                may_extrapolate=False,
                most_levels=_MOST_LEVELS,
                most_paths=count / 2,
            )
            level = 0 if request.multilevel else len(self.differences)
        base = self._base(level)
        if not base.count:
            base.seed = self._work.seed
        total = self._sum(base, level, verdict)
        self._work.expected = self._work.spent + count * base.cost
        base.extend(max(count, base.count))
        if corrections := {term: weight for term, weight in total.weights.items() if term is not base}:
            reduce_variance(corrections, np.maximum(base.variance()[0], error**2 / 100))

    def _to_tolerance(self) -> None:
        """In stages of falling tolerance, each of which leaves a balanced estimate."""
        request, work = self._request, self._work
        first = self._first(self._base(0))
        total = self._sum(first, 0)
        stage = np.sqrt(
            first.variance()[0]
            * first.count
            * first.cost
            * (30 if self._seeks_bias else 1)
            / _FIRST_STAGE_COST
        )
        stage = np.maximum(stage, 1e-6 * np.abs(total.value[0]))
        while True:
            began, spent, goal = time.monotonic(), work.spent, request.tolerance(total.value[0])
            total = self._stage(np.maximum(stage, goal), bool((stage <= goal).all()))
            error, goal = total.error[0], request.tolerance(total.value[0])
            if (stage <= goal).all() and (error <= goal).all():
                while total.base.search():
                    pass
                if (total.error[0] <= request.tolerance(total.value[0])).all():
                    return
            work.expected = work.spent * self._growth(total)
            seconds = time.monotonic() - began
            self.needed = work.expected * seconds / max(work.spent - spent, 1)
            if (
                seconds > min(0.5, request.budget / 20)
                and work.spent - spent > 1e9
                and self.needed > _HOPELESS * request.budget
            ):
                raise OutOfTimeError
            stage = np.minimum(stage, error) / 3
            stage = np.where(stage < 1.5 * goal, 0, stage)

    def _stage(self, tolerance: np.ndarray, is_final: bool) -> Sum:
        verdict, level, allowed = None, 0, tolerance**2
        if self._seeks_bias:
            headroom = 0 if self._request.multilevel else self._source.headroom
            fall = 2 ** (headroom * self._source.order)
            verdict = settle(
                self.differences,
                self._new_level,
                self._source,
                tolerance * fall,
                may_extrapolate=not headroom,
                is_final=is_final,
            )
            verdict = verdict._replace(bias=verdict.bias / fall, noise=verdict.noise / fall)
            allowed = allowed - np.minimum(verdict.likely_bias[0], BIAS_SHARE * tolerance) ** 2
            level = 0 if self._request.multilevel else len(self.differences) + headroom
            if self._request.estimator is None and not headroom:
                self._bases[0].improve(1 / allowed)
                level = best_base(self._bases[0], self.differences, 1 / allowed)
        total = self._sum(self._first(self._base(level)), level, verdict)
        reduce_variance(total.weights, allowed)
        return total
