"""The parametric bootstrap: what the estimator does to data for which the estimates are the truth."""

from __future__ import annotations

import dataclasses
import math
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from itolab.core.checks import positive_integer
from itolab.core.errors import AccuracyWarning, FitError, warn
from itolab.core.progress import progress_bar
from itolab.core.summary import Summarised, abridged, aligned, counted
from itolab.engine.placement import Placement
from itolab.inference.distributions import half_width, normal_cdf, normal_scores
from itolab.inference.estimation import estimate
from itolab.inference.likelihood import Starts
from itolab.inference.studies import likelihood_of
from itolab.random.seeds import derive_key

if TYPE_CHECKING:
    from itolab.inference.result import Fit

_NUMBERS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Summarised):
    """Estimates from simulated data.

    Attributes
    ----------
    points : a row of estimates for each replicate, in the order of the fit's ``free``.
    failures : how many more replicates could not be fitted.
    """

    fit: Fit
    points: np.ndarray
    failures: int
    seed: int

    def _named(self, flat: np.ndarray) -> dict[str, Any]:
        return self.fit.likelihood.unknowns.named(flat)

    @property
    def draws(self) -> dict[str, np.ndarray]:
        return self._named(self.points)

    @property
    def _tamed(self) -> np.ndarray:
        """A level whose pull is estimated near zero can be anything, and one such value would rule a mean."""
        lower, upper = np.quantile(self.points, [0.1, 0.9], axis=0)
        return np.clip(self.points, lower - 3 * (upper - lower), upper + 3 * (upper - lower))

    @property
    def _corrected(self) -> np.ndarray:
        point, mean, unknowns = self.fit.optimum.point, self._tamed.mean(axis=0), self.fit.objective.unknowns
        corrected = 2 * point - mean
        # Where subtracting the bias would leave the range, the distance from its end is divided instead.
        for end, is_beyond in (
            (unknowns.lower, corrected <= unknowns.lower),
            (unknowns.upper, corrected >= unknowns.upper),
        ):
            for k in np.flatnonzero(is_beyond & (mean != end)):
                corrected[k] = end[k] + (point[k] - end[k]) ** 2 / (mean[k] - end[k])
        return corrected

    @property
    def params(self) -> dict[str, Any]:
        """The estimates with their bias removed."""
        return self._named(self._corrected) | self.fit.likelihood.fixed_values()

    @property
    def model(self) -> Any:
        return self.fit.likelihood.model_at(self._corrected)

    @property
    def bias(self) -> dict[str, Any]:
        return self._named(self._tamed.mean(axis=0) - self.fit.optimum.point)

    @property
    def stderr(self) -> dict[str, Any]:
        return self._named(self._tamed.std(axis=0, ddof=1))

    def confidence_interval(self, level: float = 0.95) -> dict[str, Any]:
        """Efron's bias-corrected percentile intervals."""
        point, count = self.fit.optimum.point, len(self.points)
        below = ((self.points < point).sum(axis=0) + 0.5 * (self.points == point).sum(axis=0) + 0.5) / (
            count + 1
        )
        shares = normal_cdf(2 * normal_scores(below)[:, None] + half_width(level) * np.array([-1, 1]))
        ends = np.array([np.quantile(column, own) for column, own in zip(self.points.T, shares, strict=True)])
        lower, upper = map(self._named, ends.T)
        return {name: (lower[name], upper[name]) for name in lower}

    def _headline(self) -> str:
        return counted(len(self.points), "replicate") + f", and {self.failures} that failed" * bool(
            self.failures
        )

    def _facts(self) -> dict[str, list[str]]:
        point, spread = self.fit.optimum.point, self._tamed.std(axis=0, ddof=1)
        columns = (
            point,
            self._tamed.mean(axis=0) - point,
            spread / len(self.points) ** 0.5,
            self._corrected,
            spread,
        )
        rows = [
            (label, f"{x:.6g}", f"{bias:.3g} ± {error:.2g}", f"{corrected:.6g}", f"{stderr:.4g}")
            for label, x, bias, error, corrected, stderr in zip(self.fit.free, *columns, strict=True)
        ]
        header, *lines = aligned([("", "estimate", "bias", "corrected", "stderr"), *rows])
        return {"parameters": [header, *abridged(lines)], "run": [f"seed {self.seed}"]}


class _Refits:
    """The estimates from some replicates, by their numbers; or for one that fails, the reason."""

    def __init__(self, fit: Fit, replicates: int, seed: int, **options: Any) -> None:
        self._fit, self._replicates, self._seed, self._options = fit, replicates, seed, options
        self._batch = max(1, _NUMBERS_AT_ONCE // fit.likelihood.study.sample.x.size)
        self._drawn: tuple[int, list[Any]] = -1, []

    def __call__(self, numbers: range) -> list[np.ndarray | str]:
        return [self._refit(number) for number in numbers]

    def _refit(self, number: int) -> np.ndarray | str:
        fit, first, drawn = self._fit, number - number % self._batch, self._drawn
        study, point = fit.likelihood.study, fit.optimum.point
        if drawn[0] != first:
            count, key = min(self._batch, self._replicates - first), derive_key(self._seed, first)
            drawn = self._drawn = first, list(fit.likelihood.replicas(point, count, key))
        study = dataclasses.replace(
            study, sample=drawn[1][number - first], options={**study.options, **self._options}
        )
        try:
            return estimate(likelihood_of(study), fit.prior, Starts(point[None], fit.sizes), errors=False)[
                0
            ].point
        except ValueError as error:
            return str(error)


def bootstrap(fit: Fit, replicates: int, seed: int, executor: Any, progress: bool | None) -> Bootstrap:
    if positive_integer(replicates, "replicates") < 2:
        raise ValueError("replicates must be at least 2")
    if fit.unidentified:
        raise ValueError(
            f"{fit.unidentified[0]} is not identified, so it has no bias to correct; hold it with {fit._holder}"
        )
    found: list[np.ndarray | str] = []
    with progress_bar(progress, "refitting") as report:

        def poll() -> None:
            report(len(found) / replicates)

        if Placement.checked(executor=executor).executor is None:
            refits = _Refits(fit, replicates, seed)
            parts = ((k, refits(k)) for k in (range(n, n + 1) for n in range(replicates)))
        else:
            from itolab.engine.remote import Workers

            parts = Workers(executor).share(
                _Refits(fit, replicates, seed, threads=1), replicates, poll, cost=math.inf
            )
        with closing(parts):
            for _, part in parts:
                found += part
                poll()
    points, reasons = [x for x in found if not isinstance(x, str)], [x for x in found if isinstance(x, str)]
    failures = replicates - len(points)
    if len(points) < max(2, replicates / 2):
        raise FitError(
            f"{failures} of the {replicates} replicates could not be fitted; the last said: {reasons[-1]}"
        )
    if failures > 0.02 * replicates:
        warn(
            f"{failures} of the {replicates} replicates could not be fitted, and are left out",
            AccuracyWarning,
        )
    return Bootstrap(fit, np.array(points), failures, seed)
