"""The result of `itolab.fit`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from itolab.core.checks import one_of
from itolab.core.summary import Summarised, abridged, aligned, brief, counted
from itolab.inference import intervals
from itolab.inference.distributions import half_width
from itolab.inference.estimation import Objective
from itolab.inference.jump_counts import scarcity_notes
from itolab.inference.likelihood import Likelihood, Optimum
from itolab.random.seeds import Seed, resolve_seed

if TYPE_CHECKING:
    from itolab.inference.bayes import Evidence
    from itolab.inference.bootstrap import Bootstrap
    from itolab.inference.forecast import Forecast
    from itolab.inference.residuals import Residuals
    from itolab.io.files import FilePath

_MOST_LINES = 24
ROUGH_FILTER, ROUGH_NOTE = 1.0, "the filter's log-likelihood is rough (± {:.2g}); give more particles="


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Summarised):
    """Estimates with their errors, and the way on to intervals, diagnostics and forecasts.

    With a prior, the estimates are the posterior's mode.
    """

    likelihood: Likelihood
    optimum: Optimum
    sizes: np.ndarray
    prior: Any = None

    @cached_property
    def params(self) -> dict[str, Any]:
        """The estimates by name, then the values that were held."""
        return self.likelihood.unknowns.named(self.optimum.point.copy()) | self.likelihood.fixed_values()

    @cached_property
    def stderr(self) -> dict[str, Any]:
        """For the free parameters. It is NaN for one on a bound, and infinite for one that is not identified."""
        return self.likelihood.unknowns.named(self.optimum.stderr)

    @cached_property
    def model(self) -> Any:
        """The model with the estimates as its parameters."""
        return self.likelihood.model_at(self.optimum.point)

    @property
    def loglik(self) -> float:
        return self.optimum.value

    @property
    def loglik_error(self) -> float:
        """The Monte Carlo error of a particle filter's `loglik`; else 0."""
        return self.optimum.error

    @property
    def aic(self) -> float:
        return 2 * self.likelihood.freedom - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.observations) * self.likelihood.freedom - 2 * self.loglik

    @property
    def method(self) -> str:
        return self.likelihood.method

    @cached_property
    def observations(self) -> int:
        """How many values `loglik` is the density of."""
        return self.likelihood.count

    @property
    def free(self) -> tuple[str, ...]:
        """A label for each number that was estimated, in the order of `covariance`."""
        return self.likelihood.unknowns.labels

    @property
    def covariance(self) -> np.ndarray:
        matrix = self.likelihood.full_covariance(self.optimum)
        doubtful = [*self.optimum.on_bound, *self.optimum.unidentified]
        matrix[doubtful], matrix[:, doubtful] = np.nan, np.nan
        return matrix

    @property
    def on_bound(self) -> tuple[str, ...]:
        return tuple(self.free[k] for k in self.optimum.on_bound)

    @property
    def unidentified(self) -> tuple[str, ...]:
        return tuple(self.free[k] for k in self.optimum.unidentified)

    @property
    def _holder(self) -> str:
        """The option that holds what is not identified."""
        return " or ".join(dict.fromkeys("x0=" if "(0)" in name else "fixed=" for name in self.unidentified))

    @cached_property
    def warnings(self) -> list[str]:
        """Each reason to distrust an estimate."""
        notes, unknowns, point = [], self.objective.unknowns, self.optimum.point
        if self.on_bound and not self.likelihood.expects_bounds:
            ends = np.where(point - unknowns.lower < unknowns.upper - point, unknowns.lower, unknowns.upper)
            named = ", ".join(abridged([f"{self.free[k]} = {ends[k]:g}" for k in self.optimum.on_bound]))
            notes.append(
                f"the optimum is on a bound: {named}; a standard error means nothing there, so read the interval"
            )
        if self.unidentified:
            several = len(self.unidentified) > 1
            notes.append(
                f"{', '.join(abridged(self.unidentified))} {'are' if several else 'is'} not identified: "
                "other values fit "
                f"the data as well; hold {'one' if several else 'it'} with {self._holder}, or simplify the model"
            )
        if self.loglik_error > ROUGH_FILTER:
            notes.append(ROUGH_NOTE.format(self.loglik_error))
        return notes + scarcity_notes(self.likelihood, point) + self.likelihood.doubts(point)

    @cached_property
    def objective(self) -> Objective:
        return Objective(self.likelihood, self.prior, self.sizes)

    def confidence_interval(
        self, level: float = 0.95, *, method: str | None = None, names: str | Sequence[str] | None = None
    ) -> dict[str, Any]:
        """``(lower, upper)`` for each free parameter, or for those named.

        The default is the ``"profile"`` likelihood, which follows skew and bounds. ``"wald"`` is the estimate
        plus or minus so many standard errors, by Student's law where those are themselves uncertain. It serves
        where the likelihood is simulated or only a normal approximation. `bootstrap` has intervals too.
        """
        z, unknowns = half_width(level), self.objective.unknowns
        wanted = list(unknowns.shapes) if names is None else [names] if isinstance(names, str) else names
        numbers = [
            k
            for name in wanted
            for k in range(len(unknowns))[unknowns.places[one_of(name, "names", unknowns.shapes)]]
        ]
        usual = "profile" if self.likelihood.is_true_density else "wald"
        if one_of(method or usual, "method", ("profile", "wald")) == "wald":
            ends = intervals.wald(self.objective, self.optimum, z, numbers)
        elif self.likelihood.is_rough:
            raise ValueError("this likelihood is too rough to profile; use method='wald' or .bootstrap()")
        elif (ends := self.likelihood.closed_intervals(self.optimum, z)) is None:  # type: ignore[assignment]
            ends = intervals.profile(self.objective, self.optimum, z, numbers)
        if self.optimum.is_widened:
            ends = intervals.with_faint_noise(ends, unknowns, self.optimum, z)
        lower, upper = map(unknowns.named, ends.T)
        return {name: (lower[name], upper[name]) for name in wanted}

    def summary(self, level: float = 0.95) -> Any:
        """A pandas table of each estimate, its standard error and its confidence interval."""
        import pandas

        ends, unknowns = self.confidence_interval(level), self.likelihood.unknowns
        lower, upper = (unknowns.flat({name: pair[side] for name, pair in ends.items()}) for side in (0, 1))
        columns = {
            "estimate": self.optimum.point,
            "stderr": self.optimum.stderr,
            "lower": lower,
            "upper": upper,
        }
        return pandas.DataFrame(columns, list(self.free))

    @cached_property
    def residuals(self) -> Residuals:
        """For each value, the chance that the model gave to a smaller one; with tests that these are uniform."""
        from itolab.inference.residuals import Residuals

        with np.errstate(all="ignore"):
            rows, uniform = self.likelihood.residuals(self.optimum.point)
        return Residuals(self.likelihood.sample.t[rows], uniform if uniform.shape[1] > 1 else uniform[:, 0])

    def forecast(
        self, t: Any, *, paths: int = 4000, uncertainty: bool = True, series: int = -1, rng: Seed = None
    ) -> Forecast:
        """Paths on from the end of the data, each with its own draw of the parameters.

        Parameters
        ----------
        t : a number for how far ahead, or later times or dates on the data's own clock.
        paths : about how many.
        uncertainty : whether to carry that of the parameters; without it, all paths use the estimates.
        series : which one to continue, if there are several.
        rng : a seed or a NumPy generator.
        """
        from itolab.inference.forecast import forecast

        return forecast(self, t, paths, uncertainty, series, resolve_seed(rng))

    def bootstrap(
        self, replicates: int = 200, *, rng: Seed = None, executor: Any = None, progress: bool | None = None
    ) -> Bootstrap:
        """Fit data simulated from the estimates, to measure and remove their small-sample bias.

        The workers of an ``executor`` share the replicates, as in `itolab.simulate`.
        """
        from itolab.inference.bootstrap import bootstrap

        return bootstrap(self, replicates, resolve_seed(rng), executor, progress)

    def posterior(
        self, draws: int = 1000, *, chains: int = 4, rng: Seed = None, progress: bool | None = None
    ) -> Any:
        """Draws from the posterior by `itolab.mcmc.sample`, which returns them with their diagnostics."""
        from itolab.inference.bayes import posterior

        return posterior(self, draws, chains, resolve_seed(rng), progress)

    @cached_property
    def log_evidence(self) -> Evidence:
        """The log of the data's density under the prior: a float with a ``standard_error``."""
        from itolab.inference.bayes import log_evidence

        return log_evidence(self)

    def plot(self, kind: str | None = None, *, ax: Any = None, **options: Any) -> Any:
        """Draw the ``"diagnostics"``, the default; the ``"qq"`` plot alone; or the likelihood's ``"surface"``.

        The first takes ``forecast=``, and the last the ``names=`` of two parameters and ``posterior=`` draws.
        """
        from itolab.plot.fits import plot_fit

        return plot_fit(self, kind, ax=ax, **options)

    def save(self, path: FilePath) -> None:
        """Write the model, the data and the estimates as JSON, for `itolab.inference.load`."""
        from itolab.inference.saving import save

        save(self, path)

    def _headline(self) -> str:
        what = (
            "the posterior's mode"
            if self.prior
            else "classical estimates"
            if self.method == "girsanov"
            else "maximum likelihood"
        )
        return f"{what} from {counted(self.observations, 'observation')}"

    def _facts(self) -> dict[str, list[str]]:
        words = dict.fromkeys(self.optimum.on_bound, "on a bound") | dict.fromkeys(
            self.optimum.unidentified, "not identified"
        )
        cells = zip(self.free[:_MOST_LINES], self.optimum.point, self.optimum.stderr, strict=False)
        table = aligned(
            (label, f"{x:.6g}", words.get(k, f"± {error:.4g}")) for k, (label, x, error) in enumerate(cells)
        )
        table += [f"... {len(self.free) - _MOST_LINES:,} more"] * (len(self.free) > _MOST_LINES)
        error = f" ± {self.loglik_error:.2g}" * bool(self.loglik_error)
        return {
            "model": abridged(self.likelihood.describe(self.optimum.point).splitlines()),
            "data": [self.likelihood.sample.describe()],
            "method": [", ".join(filter(None, [self.method, self.likelihood.detail]))],
            "estimates": table,
            "fixed": [
                ", ".join(abridged([f"{k}={brief(v)}" for k, v in self.likelihood.fixed_values().items()]))
            ],
            "loglik": [f"{self.loglik:.{2 if error else 6}f}{error}; AIC {self.aic:.2f}, BIC {self.bic:.2f}"],
            "warning": self.warnings,
        }
