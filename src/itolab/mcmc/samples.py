"""The draws of a set of chains."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from itolab.core.errors import did_you_mean
from itolab.core.summary import Summarised, counted
from itolab.core.tails import has_heavy_tails
from itolab.mcmc import diagnostics
from itolab.mcmc.layout import Layout
from itolab.mcmc.run import UNMIXED, Run, failed_moves

_GOOD_RHAT = 1.01
_FEWEST_EFFECTIVE = 100
_QUICK_CHAINS, _QUICK_ROWS = 32, 1024
_MOST_LINES = 12


@dataclass(frozen=True, eq=False, repr=False)
class Samples(Run, Summarised):
    """Draws, with their diagnostics. It also has every attribute of `Run`, such as ``acceptance``.

    Attributes
    ----------
    x : (chains, draws) for a scalar unknown, else (chains, draws, components). ``s["name"]`` gives one unknown.
    logp : the log-density of each draw.
    thin : how many moves a chain made for each draw.
    tail_index : (2, components): the order from which moments are infinite, downwards and upwards; else inf.
    has_error : for each component, whether these chains' mean has a finite variance.
    """

    x: np.ndarray
    logp: np.ndarray
    thin: int
    layout: Layout
    tail_index: np.ndarray
    has_error: np.ndarray

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each component."""
        return self.layout.labels

    @property
    def components(self) -> np.ndarray:
        """``x`` with a third axis even for a scalar."""
        return self.x.reshape(*self.x.shape[:2], -1)

    def __getitem__(self, name: str) -> np.ndarray:
        """The draws of an unknown, or of one component such as ``"theta[2]"``."""
        known = self.layout.split(self.components)
        if name in known:
            return known[name]
        if name not in self.labels:
            raise KeyError(
                f"there is no {name!r}; the unknowns are {', '.join(known)}.{did_you_mean(str(name), known)}"
            )
        return self.components[..., self.labels.index(name)]

    def _shaped(self, values: np.ndarray) -> Any:
        return values.reshape(self.x.shape[2:])[()]

    def mean(self) -> Any:
        """Infinite or NaN where the tails are too heavy for a mean."""
        down, up = self.tail_index <= 1
        return self.x.mean(axis=(0, 1)) + self._shaped(np.array([0, np.inf, -np.inf, np.nan])[up + 2 * down])

    def var(self) -> Any:
        return self.x.var(axis=(0, 1), ddof=1) + self._shaped(np.where(self.tail_index.min(0) > 2, 0, np.inf))

    def std(self) -> Any:
        return np.sqrt(self.var())

    def quantile(self, q: ArrayLike) -> Any:
        return diagnostics.quantile(self.components, q).reshape(np.shape(q) + self.x.shape[2:])[()]

    @cached_property
    def rhat(self) -> Any:
        """Rank-normalised split R-hat, for each component."""
        return diagnostics.rhat(self.x)

    @cached_property
    def ess(self) -> Any:
        """The bulk effective sample size of all chains together, for each component."""
        return diagnostics.ess(self.x)

    @cached_property
    def ess_tail(self) -> Any:
        return diagnostics.ess(self.x, "tail")

    @cached_property
    def standard_error(self) -> Any:
        """The Monte Carlo error of `mean`; infinite where the tails are too heavy for one."""
        return diagnostics.standard_error(self.x) + self._shaped(np.where(self.has_error, 0, np.inf))

    @property
    def mixed(self) -> bool:
        """Whether every R-hat is at most 1.01, and every effective sample size at least 100."""
        return bool(np.all(self.rhat <= _GOOD_RHAT) and np.all(self.ess >= _FEWEST_EFFECTIVE))

    def summary(self) -> Any:
        """A pandas table with a row for each component."""
        import pandas

        low, median, high = self.quantile([0.05, 0.5, 0.95])
        columns = {"mean": self.mean(), "sd": self.std(), "5%": low, "50%": median, "95%": high}
        columns |= {
            "standard_error": self.standard_error,
            "ess": self.ess,
            "ess_tail": self.ess_tail,
            "rhat": self.rhat,
        }
        return pandas.DataFrame({name: np.ravel(x) for name, x in columns.items()}, list(self.labels))

    def trouble(self) -> str:
        """Why the draws cannot be trusted, or nothing. Unless a subset looks wrong, no rank is computed."""
        chains, draws = self.x.shape[:2]
        if reason := failed_moves(self, draws * self.thin):
            return reason
        if draws < 20:
            return ""
        some = self.components[:: -(-chains // _QUICK_CHAINS)]
        some = diagnostics.halves(some[:, :: max(1, draws * len(some) // _QUICK_ROWS)])
        quick = diagnostics.plain_rhat(np.concatenate([some, abs(some - some.mean(axis=(0, 1)))], axis=2))
        doubts = np.nan_to_num(quick, nan=np.inf).reshape(2, -1).max(axis=0)
        # Short chains give a high R-hat by chance, most of all among many components.
        limit = max(UNMIXED, 1 + 8 / draws)
        for k in np.argsort(-doubts)[:3]:
            if (
                doubts[k] > max(1.02, 1 + 1.5 / some.shape[1])
                and not (value := diagnostics.rhat(self.components[..., k])) <= limit
            ):
                return (
                    f"the chains have not mixed: R-hat is {value:.2f} for {self.labels[k]}. {self._remedy(k)}"
                )
        return ""

    def _remedy(self, component: int) -> str:
        _, draws, size = self.components.shape
        x = self.components[:_QUICK_CHAINS, :: -(-draws // _QUICK_ROWS)].reshape(-1, size)
        x = x - x.mean(axis=0)
        with np.errstate(all="ignore"):
            correlations = (
                abs(x[:, component] @ x) / np.linalg.norm(x, axis=0) / np.linalg.norm(x[:, component])
            )
        correlations[component] = 0
        if (tied := correlations > 1 - 1e-10).any() and self.acceptance > 0.1:
            return (
                f"It moves in step with {self.labels[tied.argmax()]}, so logp may fix only a combination of them. "
                "If so, give each a prior."
            )
        return "Take more draws or a larger thin, and look at .plot() for separate modes."

    def plot(self, kind: str = "trace", *, components: Any = None, ax: Any = None) -> Any:
        """Draw the chains, and return the Axes.

        Parameters
        ----------
        kind : "trace", "autocorrelation" or "pairs".
        components : names or numbers; by default the first six.
        ax : Axes to draw on, as many as the figure has.
        """
        from itolab.plot.draws import plot_draws

        return plot_draws(self, kind, components, ax)

    def to_arviz(self) -> Any:
        """The draws and their log-density for ArviZ, which the ``bayes`` extra installs."""
        try:
            import arviz
        except ImportError:
            raise ImportError("to_arviz needs ArviZ: install itolab with its [bayes] extra") from None
        groups = {"posterior": self.layout.split(self.components), "sample_stats": {"lp": self.logp}}
        data = arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)
        data.posterior.attrs.update(inference_library="itolab", method=self.method, seed=str(self.seed))
        return data

    def _headline(self) -> str:
        chains, draws, size = self.components.shape
        thinned = f", one for every {self.thin} moves" if self.thin > 1 else ""
        return f"{counted(chains, 'chain')} of {counted(draws, 'draw')}{thinned}; {counted(size, 'unknown')}"

    def _facts(self) -> dict[str, list[str]]:
        facts = self._how()
        if self.x.shape[1] < 4:
            return facts
        rhat, ess = np.ravel(self.rhat), np.ravel(self.ess)
        verdict = (
            "mixed"
            if self.mixed
            else "NOT MIXED"
            if not rhat.max() <= UNMIXED
            else "doubtful; take more draws"
        )
        facts["chains"] = [
            f"{verdict}: largest R-hat {rhat.max():.3f}, least effective size {ess.min():,.0f}"
        ]
        shown = self.components[..., :_MOST_LINES]
        errors = np.where(self.has_error[:_MOST_LINES], diagnostics.standard_error(shown), np.inf)
        numbers = np.ravel(self.mean()), errors, np.ravel(self.std())
        width = max(map(len, self.labels[:_MOST_LINES]))
        facts["mean"], is_dominated = [], has_heavy_tails(shown)
        for k, (mean, error, deviation) in enumerate(zip(*numbers, strict=False)):
            line = f"{mean:>10.4g} ± {error:<8.2g} sd {deviation:.3g}"
            if not self.has_error[k] or is_dominated[k]:
                low, median, high = np.quantile(shown[..., k], [0.25, 0.5, 0.75])
                line = line if np.isfinite(mean) else f"{mean:>10}".replace(" nan", "none")
                line += " (both may be far larger)" * bool(self.has_error[k])
                line += f"; heavy tails, with median {median:.4g} and quartiles {low:.4g} and {high:.4g}"
            facts["mean"].append(f"{self.labels[k]:<{width}} {line}")
        if len(rhat) > _MOST_LINES:
            facts["mean"].append(f"and {len(rhat) - _MOST_LINES:,} more, in .summary()")
        return facts
