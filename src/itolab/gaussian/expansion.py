"""Karhunen-Loève expansions."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from itolab.core.checks import check_memory, one_of, positive_integer
from itolab.core.errors import AccuracyWarning, warn
from itolab.core.quadrature import panel_rule
from itolab.core.summary import abridged, counted, model_facts
from itolab.gaussian.eigenfunctions import Eigenpairs, galerkin_pairs, markov_pairs
from itolab.gaussian.kernel import Kernel
from itolab.gaussian.moments import Moments
from itolab.gaussian.process import GaussianProcess, IndependentNormal
from itolab.gaussian.simulation import with_given_params
from itolab.sde.model import SDE
from itolab.sde.start import is_law

if TYPE_CHECKING:
    from itolab.gaussian.samplers import Sampler

_MOST_KNOTS = 200
_MOST_SOUGHT = {"exact": 2**20, "quadrature": 2**9}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class KarhunenLoeve(Moments):
    """The truncated series ``mean(t) + Σ √λₖ Zₖ φₖ(t)`` with standard normal Z: itself a Gaussian process.

    Attributes
    ----------
    eigenvalues : from the largest down.
    explained : the share of `total_variance` in the first term, in the first two, and so on.
    total_variance : the integral of the whole process's variance over the ``interval``.
    method : ``"exact"`` or ``"quadrature"``.
    error : an estimate of the largest relative error in an eigenvalue, beyond 3e-14 of the first.
    """

    process: Moments
    interval: tuple[float, float]
    eigenvalues: np.ndarray
    total_variance: float
    method: str
    error: float
    functions: Any
    states: tuple[str, ...]

    @property
    def explained(self) -> np.ndarray:
        if not self.total_variance:
            return np.ones(len(self.eigenvalues))
        return np.minimum(np.cumsum(self.eigenvalues) / self.total_variance, 1)

    def eigenfunctions(self, t: ArrayLike) -> Any:
        """Their values, with a last axis for the terms. They are orthonormal, and start out positive."""
        return self._shaped(self._eigenfunctions, t)

    def truncate(self, terms: int) -> KarhunenLoeve:
        """The series of the first few terms. With the same seed, its paths have the same coefficients."""
        if (terms := positive_integer(terms, "terms")) > len(self.eigenvalues):
            raise ValueError(
                f"terms must be at most {len(self.eigenvalues)}, as many as were found; got {terms}"
            )
        return dataclasses.replace(self, eigenvalues=self.eigenvalues[:terms])

    def plot(  # type: ignore[override]
        self, kind: str = "eigenfunctions", *, terms: int | None = None, ax: Any = None, **options: Any
    ) -> Any:
        """Draw the first ``"eigenfunctions"`` or the ``"eigenvalues"``, and return the Matplotlib Axes.

        ``"paths"`` and ``"covariance"`` draw the series of so many terms, with the options of any process.
        """
        from itolab.plot.gaussian import plot_expansion

        if one_of(kind, "kind", ("eigenfunctions", "eigenvalues", "paths", "covariance")).startswith("eigen"):
            return plot_expansion(self, kind, terms=terms, ax=ax, **options)
        return Moments.plot(self if terms is None else self.truncate(terms), kind=kind, ax=ax, **options)

    def _eigenfunctions(self, t: np.ndarray) -> np.ndarray:
        (first, last), count = self.interval, len(self.eigenvalues)
        if (outside := np.abs(t - np.clip(t, first, last)) > 1e-12 * (last - first)).any():
            raise ValueError(
                f"the series holds from {first:.12g} to {last:.12g}, not at t = {t[outside][0]:.12g}"
            )
        check_memory(24 * len(t) * count, f"{count:,} terms at {len(t):,} times", "give fewer times")
        return self.functions(t, count)

    def loadings(self, t: np.ndarray) -> np.ndarray:
        return self._eigenfunctions(t) * np.sqrt(self.eigenvalues)

    def _mean(self, t: np.ndarray) -> np.ndarray:
        return self.process.mean(t)

    def _variance(self, t: np.ndarray) -> np.ndarray:
        return np.square(self.loadings(t)).sum(axis=1)

    def _covariance(self, s: np.ndarray, t: np.ndarray | None) -> np.ndarray:
        return self.loadings(s) @ self.loadings(s if t is None else t).T

    def sampler(self, t: np.ndarray, method: str | None) -> Sampler:
        from itolab.gaussian.samplers import FactorSampler

        if method is not None:
            one_of(method, "method, for a series,", ["series"])
        return FactorSampler(factor=self.loadings(t), mean=self._mean(t), error=self.error, method="series")

    def span(self) -> tuple[float, float]:
        return self.interval

    def to_gaussian_process(self) -> GaussianProcess:
        return GaussianProcess(_Series(self), self.mean)

    def describe(self) -> str:
        return f"{self.process.describe()}\nas a series of {self._headline()}"

    def _headline(self) -> str:
        return f"{counted(len(self.eigenvalues), 'term')} from {self.interval[0]:.12g} to {self.interval[1]:.12g}"

    def _facts(self) -> dict[str, list[str]]:
        return {
            **model_facts(self.process.describe(), self.process.params),
            "method": [self.method],
            "eigenvalues": [", ".join(abridged([f"{value:.8g}" for value in self.eigenvalues]))],
            "explained": [f"{100 * self.explained[-1]:.6g}% of the variance {self.total_variance:.8g}"],
            "error": [f"{self.error:.1e} of each eigenvalue" if self.error else "rounding only"],
        }


class _Series(Kernel):
    is_stationary = False

    def __init__(self, series: KarhunenLoeve) -> None:
        self._series, self._values = series, {}

    def _check(self) -> None:
        pass

    def shared(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        left, right = (self._series.loadings(x.ravel()).reshape(*x.shape, -1) for x in (s, t))
        return np.einsum("...k,...k->...", left, right)

    def __repr__(self) -> str:
        return f"a series of {self._series._headline()}"


def expand_sde(
    model: SDE,
    interval: tuple[float, float],
    *,
    terms: int | None = None,
    explained: float | None = None,
    x0: Any = None,
    component: str | int | None = None,
    method: str | None = None,
) -> KarhunenLoeve:
    from itolab.gaussian.conversion import StateSpaceModel

    if x0 is None and not is_law(model.x0):
        x0 = 0.0
    # A model's own law holds at time 0.
    t0 = None if isinstance(x0, str) else min(interval[0], 0.0) if x0 is None else interval[0]
    if component is None and isinstance(model, StateSpaceModel):
        component = 0
    process = GaussianProcess.from_sde(model, x0=x0, t0=t0)
    return expand(process, interval, terms=terms, explained=explained, component=component, method=method)


def expand(
    process: Any,
    interval: tuple[float, float],
    *,
    terms: int | None = None,
    explained: float | None = None,
    component: str | int | None = None,
    method: str | None = None,
    params: Mapping[str, Any] | None = None,
) -> KarhunenLoeve:
    process = with_given_params(process, params)
    if len(process.states) > 1:
        if component is None:
            raise ValueError(
                f"the series is of one component; choose it, as in component={process.states[0]!r}"
            )
        process = process[component]
    if np.any(process.white(np.array(interval))) or isinstance(
        getattr(process, "prior", process), IndependentNormal
    ):
        raise ValueError(
            "values that are independent at each time have no Karhunen-Loève series; leave White out"
        )
    ends = _markov_ends(process, interval)
    method = one_of(method or ("exact" if ends else "quadrature"), "method", _MOST_SOUGHT)
    if method == "exact" and not ends:
        raise ValueError("this process has no series in closed form; leave method out")
    knots, data = np.array(interval), process.observed(0) and process.data
    inside = np.unique(data.t[(data.t > knots[0]) & (data.t < knots[1])]) if data else knots[:0]
    knots = np.union1d(knots, inside[: len(inside) * (len(inside) <= _MOST_KNOTS)])

    def pairs(count: int) -> Eigenpairs:
        check_memory(200 * count, f"a series of {count:,} terms", "ask for fewer")
        return (
            markov_pairs(interval, count, *ends)
            if method == "exact"
            else galerkin_pairs(process, knots, count)
        )

    total, count = _total_variance(process, np.union1d(knots, inside)), terms or 16
    found = pairs(count)
    while explained is not None:
        count = 1 + int(np.searchsorted(np.cumsum(found.values), explained * total))
        if count <= len(found.values):
            break
        if count > _MOST_SOUGHT[method]:
            raise ValueError(
                f"{count - 1:,} terms explain only {found.values.sum() / total:.8g} of the variance; "
                "ask for less, or give terms="
            )
        found = pairs(2 * len(found.values))
    if found.error > 1e-4:
        warn(
            f"the eigenvalues are good to only {found.error:.1e}, since the covariance is so rough",
            AccuracyWarning,
        )
    return KarhunenLoeve(
        process=process,
        interval=interval,
        eigenvalues=found.values[:count],
        total_variance=total,
        method=method,
        error=found.error,
        functions=found.functions,
        states=process.states,
    )


def _total_variance(process: Moments, knots: np.ndarray) -> float:
    """The panels shrink towards the ends, where the variance may rise steeply from a fixed value."""
    shares = np.append(np.linspace(0, 0.5, 17), 2.0 ** -np.arange(6, 30))
    reach = shares * (knots[-1] - knots[0])
    nodes, weights = panel_rule(np.unique(np.concatenate([knots, knots[0] + reach, knots[-1] - reach])), 12)
    return float(process.var(nodes.ravel()) @ weights.ravel())


def _markov_ends(process: Any, interval: tuple[float, float]) -> tuple[float, ...]:
    """The arguments of `markov_pairs`, for a scalar Markov process that has data only at the ends."""
    prior, data = getattr(process, "prior", process), getattr(process, "data", None)
    if isinstance(prior, GaussianProcess):
        form = prior.kernel.form(1e-6)
        if form is None or form.size != 1 or form.error:
            return ()
        system, variance = form.system(), float(prior.var(interval[0]))
    elif hasattr(process, "smoother"):
        system = process.smoother.system
        if system.size != 1 or system.rates is None or (system.seen != 1).any():
            return ()
        if system.origin not in (None, interval[0]):
            return ()
        variance = system.start(interval[0])[1].item() if system.start else math.inf
    else:
        return ()
    if system.rates is None or not system.rates[0, 1] or (data and not np.isin(data.t, interval).all()):
        return ()
    rate, noise = -float(system.rates[0, 0]), float(system.rates[0, 1])
    with np.errstate(divide="ignore"):
        left, right = (
            (1 / np.broadcast_to(data.noise, len(data))[data.t == end]).sum() if data else 0.0
            for end in interval
        )
        left, right = noise * (left + np.divide(1, variance)) - rate, noise * right + rate
    return (rate, noise, float(left), float(right)) if left >= 0 and right >= 0 else ()
