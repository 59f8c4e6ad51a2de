"""A truncated Karhunen-Loève series, as a process."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from itolab.core.checks import check_memory, one_of, positive_integer
from itolab.core.summary import abridged, counted, model_facts
from itolab.gaussian.kernel import Kernel
from itolab.gaussian.moments import Moments
from itolab.gaussian.process import GaussianProcess

if TYPE_CHECKING:
    from itolab.gaussian.samplers import Sampler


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
