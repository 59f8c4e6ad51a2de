"""The terms of an estimate: each a mean that can be given more paths, and how to share paths among them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import closing

import numpy as np

from itolab.montecarlo.estimator import Estimator
from itolab.montecarlo.source import Sampler
from itolab.montecarlo.tally import Reading, Tally
from itolab.montecarlo.tuning import BEST_RATE, QMC_RATE, cheapest
from itolab.montecarlo.work import Work

FIRST_PATHS = 1024
_MOST_GROWTH = 16
_MANY = 2**18
_PILOT_COST = 2e7
_SEARCH_COST = 1e9
SPREADS = 1e-140, 1e140
"""Beyond these, the squares of the values are no longer numbers."""


class Term:
    """The mean of one sampler.

    ``surprise`` is the size of a value that none of the paths has shown yet but the next one might.
    ``choices`` says what a pilot may still change: "any" estimator, only its "turn", or nothing.
    """

    tally: Tally

    def __init__(
        self, sampler: Sampler, estimator: Estimator, work: Work, surprise: np.ndarray, choices: str = ""
    ) -> None:
        self.sampler, self.estimator, self._work = sampler, estimator, work
        self._surprise, self._choices = surprise, choices
        self.seed, self.count = work.new_seed(), 0
        self.history: list[Reading] = []
        self._variance: tuple[Tally, np.ndarray] | None = None

    @property
    def paths(self) -> int:
        return self.count * (1 + self.estimator.antithetic)

    @property
    def cost(self) -> float:
        return self.estimator.cost(self.sampler)

    def extend(self, count: int) -> Term:
        """Sample until there are this many values."""
        with closing(
            self._work.tallies(self.estimator, self.sampler, self.seed, range(self.count, count))
        ) as tallies:  # type: ignore[type-var]
            for tally in tallies:
                self.tally = self.tally + tally if self.count else tally
                self.count = self.tally.count
                if not self.history or self.count >= 2 * self.history[-1].count:
                    self.history.append(self.tally.reading)
        if not (spread := self.tally.span.max()) < SPREADS[1]:
            raise ValueError(
                f"the values of f differ by {spread:.1g}, which is too much to square; divide f by a constant"
            )
        return self

    @property
    def is_blind(self) -> np.ndarray:
        """Where all the paths gave one value, although they need not have."""
        return ~self.tally.varied & ~self.tally.varied[0] & (self._surprise > 0)

    @property
    def is_sparse(self) -> np.ndarray:
        """Where so few paths differ from the rest that the variance is mostly luck."""
        return self.is_blind[0] | self.tally.has_heavy_tails[0]

    def search(self) -> bool:
        """Look for the paths that a sparse value lacks, if that is cheap. Say whether it did."""
        if self.count * self.cost > _SEARCH_COST / 4 or not self.is_sparse.any():
            return False
        self.extend(4 * self.count)
        return True

    def variance(self) -> np.ndarray:
        """Of the mean. It is never zero where it is unknown."""
        if self._variance is None or self._variance[0] is not self.tally:
            self._variance = self.tally, self._floored_variance()
        return self._variance[1]

    def _floored_variance(self) -> np.ndarray:
        tally = self.tally
        variance = tally.reading.variance
        if self.estimator.is_replicated:
            # At a step, a replicate gains or loses one point, and all may do alike by chance. About two are
            # assumed to differ, unless more are seen to. A derivative has steps wherever the payoff has kinks.
            step = 2 * (tally.span / self.count) ** 2
            step[0] *= self.sampler.may_jump | (variance[0] <= 1e-14 * tally.path_variance[0] / self.count**2)
            variance = np.hypot(variance, step)
        return np.where(self.is_blind, (self._surprise / self.count) ** 2, variance)

    def _excess(self, importance: np.ndarray) -> float:
        return float((importance * self.variance()[0]).max())

    def improve(self, importance: np.ndarray) -> bool:
        """Start again with a better estimator, if so many paths are needed that a pilot will pay."""
        excess = self._excess(importance)
        if (
            not self._choices
            or excess < 8
            or excess * self.count * self.cost < _PILOT_COST
            or self.is_blind[0].all()
        ):
            return False
        is_free, self._choices = self._choices == "any", ""
        plain = float((importance * self.tally.path_variance[0]).max())
        better, needed = cheapest(
            self.estimator, self.sampler, self._work, importance, plain, is_free=is_free
        )
        if better is not self.estimator:
            count = FIRST_PATHS << min(max(math.ceil(math.log2(needed / FIRST_PATHS + 1e-9)), 2), 5)
            fresh = Term(self.sampler, better, self._work, self._surprise).extend(count)
            # It must not forget a rare event that has been seen.
            while fresh.count < 8 * self.count and (fresh.is_blind & ~self.is_blind)[0].any():
                fresh.extend(4 * fresh.count)
            vars(self).update(vars(fresh))
        return True

    def grow(self, importance: np.ndarray) -> None:
        """Take a step towards ``importance * variance <= 1``."""
        if self.improve(importance):
            return
        excess = self._excess(importance)
        if self.estimator.is_replicated and excess < 2 and self.count >= _MANY and self._gains_little():
            part = 2 ** (self.count.bit_length() - 3)
            self.extend(part * math.ceil(self.count * max(excess, 1.01) ** (1 / QMC_RATE) / part))
        elif self.estimator.is_replicated:
            # Too few points cost nothing but another round, so assume the best rate.
            doublings = math.ceil(math.log2(min(max(excess, 1.01) ** (1 / BEST_RATE), _MOST_GROWTH)))
            self.extend(2 ** (int(math.log2(self.count)) + doublings))
        else:
            self.extend(math.ceil(self.count * min(max(1.05 * excess, 1.2), _MOST_GROWTH**2) / 128) * 128)

    def _gains_little(self) -> bool:
        """Whether the variance has fallen so slowly that a power of two is no better than any other count."""
        earlier = [tally for tally in self.history if 16 * tally.count <= self.count][-1:]
        return any(
            tally.variance[0].max() < self.variance()[0].max() * (self.count / tally.count) ** 1.5
            for tally in earlier
        )

    @property
    def rate(self) -> float:
        return QMC_RATE if self.estimator.is_replicated else 1.0


def reduce_variance(weights: Mapping[Term, np.ndarray], allowed: np.ndarray) -> None:
    """Sample until the weighted sum's variance is allowed, each term in proportion to its spread over its cost."""
    while True:
        # Few replicates give an uncertain variance, and stopping when it is low would favour luck.
        importance = {
            t: w[0] ** 2 * (1.3 if t.estimator.is_replicated else 1) / allowed for t, w in weights.items()
        }
        shares = {term: importance[term] * term.variance()[0] for term in weights}
        total = np.asarray(sum(shares.values()))
        if not total.max() > 1:
            return
        worst = np.unravel_index(total.argmax(), total.shape)
        efforts = {term: math.sqrt(shares[term][worst] * term.count * term.cost) for term in weights}
        term = max((t for t in weights if efforts[t]), key=lambda t: shares[t][worst] / efforts[t])
        term.grow(importance[term] * sum(efforts.values()) / efforts[term])
