"""Ranking fits of several models to the same observations."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.checks import one_of
from itolab.core.summary import Summarised, aligned, counted
from itolab.inference.result import Fit


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarised):
    """``fits`` holds the fits by name, best first."""

    fits: Mapping[str, Fit]
    by: str

    def __getitem__(self, name: str) -> Fit:
        return self.fits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.fits)

    @property
    def best(self) -> Fit:
        return next(iter(self.fits.values()))

    def columns(self) -> dict[str, list[Any]]:
        """The table. ``weight`` is each model's share of ``exp(-difference/2)``."""
        fits, scores = self.fits.values(), np.array([_score(fit, self.by) for fit in self.fits.values()])
        weights = np.exp(-0.5 * (scores - scores[0]))
        columns = {"parameters": [fit.likelihood.freedom for fit in fits]}
        columns |= {name: [getattr(fit, name) for fit in fits] for name in ("loglik", "aic", "bic")}
        columns |= {"log_evidence": (-0.5 * scores).tolist()} if self.by == "evidence" else {}
        return columns | {
            "difference": (scores - scores[0]).tolist(),
            "weight": (weights / weights.sum()).tolist(),
        }

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(self.columns(), list(self.fits))

    def _headline(self) -> str:
        criterion = "evidence" if self.by == "evidence" else self.by.upper()
        return f"{counted(len(self.fits), 'model')} by {criterion} on {counted(self.best.observations, 'observation')}"

    def _facts(self) -> dict[str, list[str]]:
        columns = self.columns()
        rows = [
            [name, fit.method, str(count), *(f"{x:.2f}" for x in numbers), f"{weight:.3f}"]
            for (name, fit), (count, *numbers, weight) in zip(
                self.fits.items(), zip(*columns.values(), strict=True), strict=True
            )
        ]
        notes = [f"{name}: {note}" for name, fit in self.fits.items() for note in fit.warnings]
        notes += [
            f"{name}: its density is a normal approximation, which may rank it too low"
            for name, fit in self.fits.items()
            if not (fit.likelihood.is_true_density or fit.likelihood.is_rough)
        ]
        return {"ranking": aligned([["model", "method", *columns], *rows]), "warning": notes}


def _score(fit: Fit, by: str) -> float:
    return -2 * fit.log_evidence if by == "evidence" else float(getattr(fit, by))


def compare(*fits: Fit | Sequence[Fit] | Mapping[str, Fit], by: str = "aic") -> Comparison:
    """Rank fits, given in a row, a list or a dict by name, by ``"aic"``, ``"bic"`` or ``"evidence"``.

    Their likelihoods must be densities of the same observations.

    >>> import itolab as il
    >>> x = il.simulate(il.models.CIR(2.0, 0.04, 0.3), 100.0, dt=1 / 12, x0=0.04, rng=1).x[0]
    >>> list(compare([il.fit(model(), x, dt=1 / 12) for model in (il.models.Vasicek, il.models.CIR)]))
    ['Cox-Ingersoll-Ross', 'Vasicek']
    """
    one_of(by, "by", ("aic", "bic", "evidence"))
    given: Any = fits[0] if len(fits) == 1 and isinstance(fits[0], Mapping | list | tuple) else fits
    items = list(given.values() if isinstance(given, Mapping) else given)
    if not items or not all(isinstance(fit, Fit) for fit in items):
        raise TypeError("compare takes the results of il.fit, in a list or in a dict by name")
    names = (
        list(map(str, given))
        if isinstance(given, Mapping)
        else [fit.model.describe().splitlines()[0] for fit in items]
    )
    names = [f"{name} ({k + 1})" if names.count(name) > 1 else name for k, name in enumerate(names)]
    for name, fit in zip(names[1:], items[1:], strict=True):
        _check_comparable(names[0], items[0], name, fit)
    return Comparison(dict(sorted(zip(names, items, strict=True), key=lambda pair: _score(pair[1], by))), by)


def _check_comparable(name: str, fit: Fit, other_name: str, other: Fit) -> None:
    a, b = sorted([fit.likelihood.sample, other.likelihood.sample], key=len)
    if len(a) == len(b) - len(b.series) == fit.observations == other.observations:
        # A process that starts at its first value has left that out.
        b = b.pick(np.delete(np.arange(len(b)), b.edges[:-1]))
    is_alike = fit.likelihood.study.options.get("exact") == other.likelihood.study.options.get("exact")
    if not (is_alike and np.array_equal(a.x, b.x, equal_nan=True) and np.array_equal(a.edges, b.edges)):
        raise ValueError(
            f"{name} and {other_name} were fitted to different data, so their likelihoods cannot be ranked"
        )
    if fit.observations != other.observations:
        raise ValueError(
            f"{name} is a density of {fit.observations:,} observations and {other_name} of "
            f"{other.observations:,}, so they "
            "cannot be ranked: one is conditional on its first values. For a Gaussian process, or a linear SDE "
            "with noise=, x0='diffuse' makes it so too"
        )
