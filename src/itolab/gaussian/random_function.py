"""Functions of time and of a few random variables."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from itolab.core.checks import one_of, positive_integer, real_number
from itolab.core.errors import AccuracyWarning, warn
from itolab.core.summary import counted, model_facts
from itolab.gaussian.functions import elementwise
from itolab.gaussian.moments import Moments
from itolab.gaussian.observations import Observations, read_column
from itolab.gaussian.variables import Points, Variable, prior_points, values_at
from itolab.random.seeds import Seed, derive_key, resolve_seed
from itolab.sde.parameters import own_spelling, wanted_by

if TYPE_CHECKING:
    from itolab.gaussian.samplers import Report, Sampler

_AT_ONCE = 2**18
_BAND_PATHS = 2**13
_TRUSTED = 0.03


class RandomFunction(Moments):
    """``function(t, ...)``, whose named arguments are independent SciPy distributions, or fixed numbers.

    It need not be Gaussian. Its paths are exact, and its moments come from quadrature.

    >>> from scipy.stats import uniform
    >>> decay = RandomFunction(lambda t, u1, u2: u1 * np.exp(-u2 * t), u1=uniform(0, 2), u2=uniform(0, 1))
    >>> print(f"{decay.mean(1):.10f} {decay.var(1):.10f}")
    0.6321205588 0.1768667436
    """

    kind = "random function"
    function: Callable[..., Any]
    variables: dict[str, Variable]
    data: Observations | None = None
    _fixed: dict[str, float]

    def __init__(self, function: Callable[..., Any], /, **distributions: Any) -> None:
        if not callable(function):
            raise TypeError(f"function must be a function f(t, u, ...), got a {type(function).__name__}")
        wanted = wanted_by(function, "a random function", ("t",))
        given = {own_spelling(name, wanted.accepted): law for name, law in distributions.items()}
        if missing := [name for name in wanted.required if name not in given]:
            raise ValueError(
                f"{missing[0]} has no distribution; give one, as in {missing[0]}=scipy.stats.norm()"
            )
        variables = {
            name: Variable(law, name)
            for name, law in given.items()
            if hasattr(law, "mean") and not hasattr(law, "dtype")
        }
        if not variables:
            raise ValueError("a random function needs a distribution, as in u=scipy.stats.uniform(0, 1)")
        fixed = {
            name: real_number(x, f"{name}, if it is no distribution,")
            for name, x in given.items()
            if name not in variables
        }
        vars(self).update(function=function, variables=variables, _fixed=fixed)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a random function cannot be changed; use .with_params(...)")

    @property
    def params(self) -> dict[str, float]:
        """The arguments that are fixed numbers."""
        return dict(self._fixed)

    def with_params(self, params: Mapping[str, Any] | None = None, /, **values: Any) -> Self:
        """With other numbers or distributions, and the same data."""
        laws = {name: variable.law for name, variable in self.variables.items()}
        other = type(self)(self.function, **{**laws, **self._fixed, **(params or {}), **values})
        vars(other).update(epoch=self.epoch)
        return other if self.data is None else other.given(self.data)

    def sample(self, count: int = 1, rng: Seed = None) -> dict[str, np.ndarray]:
        """Draws of the variables by name: those behind the paths that the same seed gives."""
        values = self.draw(derive_key(resolve_seed(rng)), 0, positive_integer(count, "count"))
        return dict(zip(self.variables, values, strict=True))

    def moment_error(self, t: ArrayLike) -> Any:
        """An estimate of the error in `mean` and in `std` at these times, as a share of `std`."""
        return self._shaped(lambda times: self._moments(times, checked=False)[2], t)

    def given(self, data: Observations) -> Self:
        from itolab.gaussian.weighting import posterior_points

        data, posterior = data.copied() if self.data is None else self.data.joined(data), copy.copy(self)
        points = posterior_points(
            functools.partial(self.curves, finite=False), [*self.variables.values()], data
        )
        vars(posterior).update(
            data=data, points=points, error=float(_weighted(points.values, points)[2].max())
        )
        if posterior.error > _TRUSTED:
            warn(
                f"the data leave so few of the points any weight ({points.effective:.0f}) that the posterior may be "
                f"off by {posterior.error:.0%} of its spread; give every value some noise=, or narrower laws",
                AccuracyWarning,
            )
        return posterior

    @functools.cached_property
    def points(self) -> Points:
        return prior_points([*self.variables.values()])

    def scattered_points(self) -> Points:
        """Points on no grid, whose rows would look like atoms."""
        from itolab.gaussian.weighting import posterior_points

        variables, curves = [*self.variables.values()], functools.partial(self.curves, finite=False)
        if self.data is None:
            return prior_points(variables, scattered=True)
        return posterior_points(curves, variables, self.data, scattered=True)

    def curves(self, t: np.ndarray, values: np.ndarray, *, finite: bool = True) -> np.ndarray:
        """``(times, points)``."""
        named = {**self._fixed, **dict(zip(self.variables, values[:, None], strict=True))}
        return elementwise(self.function, "the random function", t[:, None], named=named, finite=finite)

    def draw(self, key: int, first_path: int, count: int) -> np.ndarray:
        from scipy.special import ndtr

        from itolab.engine.normals import standard_normals

        z = standard_normals(key, first_path, count, len(self.variables)).T
        return values_at([*self.variables.values()], z) if self.data is None else self._picked(ndtr(z[0]))

    def _picked(self, shares: np.ndarray) -> np.ndarray:
        return self.points.values[:, np.searchsorted(np.cumsum(self.points.weights)[:-1], shares)]

    def _in_runs(self, t: np.ndarray, values: np.ndarray) -> Iterator[np.ndarray]:
        step = max(1, _AT_ONCE // values.shape[1])
        return (self.curves(t[first : first + step], values) for first in range(0, len(t), step))

    def _moments(self, t: np.ndarray, *, checked: bool = True) -> np.ndarray:
        moments = np.hstack([_weighted(run, self.points) for run in self._in_runs(t, self.points.values)])
        if checked and not moments[2].max() <= max(_TRUSTED, 3 * self.error):
            warn(
                f"the moments at t = {t[moments[2].argmax()]:g} do not settle: they may not exist, or the function "
                "changes too quickly with its variables; use il.simulate or il.expect",
                AccuracyWarning,
            )
        return moments

    def _mean(self, t: np.ndarray) -> np.ndarray:
        return self._moments(t)[0]

    def _variance(self, t: np.ndarray) -> np.ndarray:
        return self._moments(t)[1]

    def _covariance(self, s: np.ndarray, t: np.ndarray | None) -> np.ndarray:
        times, (values, weights, _) = s if t is None else np.append(s, t), self.points
        means, total = self._mean(times)[:, None], np.zeros((len(s), len(s if t is None else t)))
        for first in range(0, len(weights), step := max(256, _AT_ONCE // len(times))):
            own = slice(first, first + step)
            scaled = (self.curves(times, values[:, own]) - means) * np.sqrt(weights[own])
            total += scaled[: len(s)] @ scaled[-total.shape[1] :].T
        return total

    def band(self, t: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        values, levels = self.draw(0, 0, _BAND_PATHS), [(1 - share) / 2, (1 + share) / 2]
        low, high = np.hstack([np.quantile(run, levels, axis=1) for run in self._in_runs(t, values)])
        return low, high

    def sampler(self, t: np.ndarray, method: str | None) -> Sampler:
        if method is not None:
            one_of(method, "method, for a random function,", ["exact"])
        return _Sampler(self, t, self.error, "exact" if self.data is None else "resampled")

    def span(self) -> tuple[float, float]:
        if self.data is None:
            return 0.0, 1.0
        first, last = float(self.data.t[0]), float(self.data.t[-1])
        return (first, last) if first < last else (min(first, 0.0), max(2 * last, 1.0))

    def observed(self, component: int) -> Observations | None:
        return self.data

    def describe(self) -> str:
        name = getattr(self.function, "__name__", "")
        laws = ", ".join(f"{key} ~ {variable}" for key, variable in self.variables.items())
        given = "" if self.data is None else f", given {counted(len(self.data), 'observation')}"
        return f"{name if name.isidentifier() else 'f'}(t) with {laws}{given}"

    def _headline(self) -> str:
        return self.describe()

    def _facts(self) -> dict[str, list[str]]:
        facts = model_facts("", self.params)
        if self.data is not None:
            moments = zip(self.variables, *_weighted(self.points.values, self.points)[:2], strict=True)
            facts["variables"] = [f"{name}: mean {m:.6g}, sd {v**0.5:.4g}" for name, m, v in moments]
            facts["method"] = [f"weighted points, worth {self.points.effective:,.0f} of equal weight"]
            facts["error"] = [f"about {self.error:.1e} of each sd" if self.error else "rounding only"]
        return facts


def _weighted(values: np.ndarray, points: Points) -> np.ndarray:
    """For each row: the mean, the variance, and the error in the mean or the sd as a share of the sd."""
    mean = values @ points.weights
    with np.errstate(over="ignore", invalid="ignore"):
        departures = values - mean[:, None]
        shift, squares = departures @ points.coarse, np.square(departures, out=departures)
        variance = squares @ points.weights
        error = np.maximum(np.abs(shift), np.abs(np.sqrt(variance) - np.sqrt(squares @ points.coarse)))
        is_fixed = variance <= np.square(1e-9 * mean)
        error = np.where(is_fixed, 0, error / np.sqrt(variance + is_fixed))
    return np.array([mean, np.where(variance <= np.square(1e-13 * mean), 0, variance), error])


@dataclass(frozen=True, eq=False)
class _Sampler:
    process: RandomFunction
    t: np.ndarray
    error: float
    method: str

    def draw(self, out: np.ndarray, key: int, first_path: int, threads: int | None, report: Report) -> None:
        values = self.process.draw(key, first_path, len(out))
        for first in range(0, len(out), step := max(1, _AT_ONCE // len(self.t))):
            out[first : first + step, :, 0] = self.process.curves(self.t, values[:, first : first + step]).T
            if report:
                report(first / len(out))


def condition_random_function(
    process: RandomFunction,
    y: Any,
    *,
    t: Any = None,
    dt: float | None = None,
    noise: Any = None,
) -> RandomFunction:
    return process.given(read_column(y, t, dt, noise))
