"""The bias of the step, from the differences between grids that halve it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from itolab.montecarlo.source import Source
from itolab.montecarlo.terms import Term, reduce_variance

BIAS_SHARE = 0.5
"""Of the tolerance, how much the bias may take."""

_RESOLUTION = 0.35


class Verdict(NamedTuple):
    """Adding ``extrapolation`` times the last difference leaves this ``bias``, which is known to within ``noise``.

    ``weights`` are those of the last two differences in it.
    """

    extrapolation: np.ndarray
    bias: np.ndarray
    noise: np.ndarray
    weights: tuple[np.ndarray, np.ndarray]

    @property
    def likely_bias(self) -> np.ndarray:
        """Without what the noise adds to its square."""
        return np.sqrt(np.maximum(self.bias**2 - self.noise**2, self.bias**2 / 4))


def judge(earlier: Term, later: Term, source: Source, *, may_extrapolate: bool) -> Verdict:
    """The weak order is trusted for extrapolation only where the two differences confirm it."""
    a, b = earlier.tally.mean, later.tally.mean
    noise_a, noise_b, ratio = np.sqrt(earlier.variance()), np.sqrt(later.variance()), 2.0**source.order
    is_clear = (np.abs(a) > 4 * noise_a) & (np.abs(b) > 3 * noise_b) & (a * b > 0)
    # Where all paths meet an event at one time, the bias follows its place in the step, and no power of the step.
    is_erratic = source.seeks_events & (later.tally.path_variance < 0.1 * b * b)
    is_confirmed = is_clear & (np.abs(a - ratio * b) <= 0.2 * np.abs(a)) & ~is_erratic & may_extrapolate
    with np.errstate(all="ignore"):
        seen = np.where(
            is_clear, np.clip((np.abs(a) + noise_a) / np.abs(b), min(ratio, 2**0.4), ratio), ratio
        )
    # A difference can be small by chance, where the bias changes its sign; the one before it guards against that.
    is_lucky = np.abs(b) < (np.abs(a) - 2 * noise_a) / (2 * ratio)
    of_later = np.where(is_lucky, 0, 1 / (seen - 1))
    of_earlier = np.where(is_lucky, 1 / (2 * ratio * (ratio - 1)), 0)
    # Extrapolation leaves the next order; 1.5 is a margin for its being less than one higher.
    remainder = 1.5 / ((ratio - 1) * (2 * ratio - 1))
    of_earlier, of_later = (
        np.where(is_confirmed, -remainder, of_earlier),
        np.where(is_confirmed, ratio * remainder, of_later),
    )
    noise = np.hypot(of_earlier * noise_a, of_later * noise_b)
    return Verdict(
        is_confirmed / (ratio - 1), np.abs(of_earlier * a + of_later * b), noise, (of_earlier, of_later)
    )


def settle(
    differences: list[Term],
    new_level: Callable[[], Term],
    source: Source,
    tolerance: np.ndarray,
    *,
    may_extrapolate: bool,
    is_final: bool = True,
    most_levels: float = math.inf,
    most_paths: float = math.inf,
) -> Verdict:
    """Add levels and paths until the bias is seen to be within its share of the tolerance, or a limit is met.

    Unless this verdict ``is_final``, a bias that may be noise is left for a later one to resolve.
    """
    limit, resolution = BIAS_SHARE * tolerance, _RESOLUTION * tolerance
    while True:
        while len(differences) < 2:
            differences.append(new_level())
        pair = differences[-2:]
        verdict = judge(pair[0], pair[1], source, may_extrapolate=may_extrapolate)
        bias, noise = verdict.bias[0], verdict.noise[0]
        is_vague = (noise > resolution) & (bias + 2 * noise > limit)
        is_surely_large = (bias - 3 * noise > limit).any()
        if is_vague.any() and not is_surely_large and pair[-1].count < most_paths:
            allowed = np.where(is_vague, np.maximum(resolution, noise / 3), np.inf) ** 2
            reduce_variance(dict(zip(pair, verdict.weights, strict=True)), allowed * 0.99)
        elif (is_surely_large or ((bias - (0 if is_final else 2 * noise) > limit) & ~is_vague).any()) and len(
            differences
        ) < most_levels:
            differences.append(new_level())
        else:
            return verdict


def best_base(base: Term, differences: Sequence[Term], importance: np.ndarray) -> int:
    """The level from which a multilevel sum is cheapest, given the term of level 0."""

    def effort(term: Term) -> float:
        return math.sqrt(float((importance * term.variance()[0]).max()) * term.count * term.cost)

    efforts = [effort(term) for term in differences]
    return min(
        range(len(efforts) + 1), key=lambda level: effort(base) * 2 ** (level / 2) + sum(efforts[level:])
    )
