"""What every likelihood offers to the optimiser and to the result of a fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from itolab.expr.nodes import Node
from itolab.inference.sample import Sample
from itolab.inference.unknowns import Unknowns
from itolab.sde.parameters import Range

Function: TypeAlias = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From points in rows, to the value at each and its gradient. Where a point is impossible, it is not finite."""


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where a likelihood peaks, and how sharply.

    Attributes
    ----------
    covariance : has zero rows for parameters on a bound. It is the diagonal alone if it is one-dimensional.
    on_bound, unidentified : the numbers of the parameters that are so.
    error : the Monte Carlo error of the value, if it is simulated.
    is_widened : whether the covariance is averaged over the sizes of a faint noise. It then has a row for that too.
    """

    point: np.ndarray
    value: float
    covariance: np.ndarray
    on_bound: tuple[int, ...] = ()
    unidentified: tuple[int, ...] = ()
    error: float = 0.0
    is_widened: bool = False

    @property
    def stderr(self) -> np.ndarray:
        errors = np.sqrt(self.covariance if self.covariance.ndim == 1 else self.covariance.diagonal())
        errors[list(self.on_bound)], errors[list(self.unidentified)] = np.nan, np.inf
        return errors


def numbers_of(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(np.flatnonzero(mask).tolist())


class Starts(NamedTuple):
    """Candidates in rows, each parameter's usual size, and from how many of the best to climb."""

    points: np.ndarray
    sizes: np.ndarray
    tries: int = 1


@dataclass(frozen=True, eq=False)
class Study:
    """A model with its data, and all else that defines a likelihood. ``fixed`` values are in the model."""

    model: Any
    sample: Sample
    fixed: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)


def with_noise(study: Study, unknowns: Unknowns) -> Unknowns:
    """With the measurement noise of each column last, if it is to be fitted."""
    if study.options.get("noise") != "fit":
        return unknowns
    if "noise" in study.model.params or "noise" in unknowns.shapes:
        raise ValueError(
            "noise='fit' adds a parameter named noise, and the model has one already; rename that"
        )
    columns = study.sample.x.shape[1]
    return unknowns + Unknowns.of(
        {"noise": np.full(columns if columns > 1 else (), np.nan)}, {"noise": Range(0)}
    )


class Likelihood:
    """The log-likelihood of a study as a function of its `unknowns`.

    Attributes
    ----------
    method : its name for ``method=``.
    detail : the same in words.
    count : how many observations it is the density of.
    states, observed : the model's states, and the one that each column measures.
    is_simulated : whether its values are random estimates, with no gradient.
    is_rough : whether it jumps as the parameters move, as it does if it is simulated.
    expects_bounds : whether an estimate on a bound is routine, as for a move that was never counted.
    has_floor : whether a tiny density is lost in rounding, which `doubts` then reports.
    forecast_points : how many draws of the parameters a forecast can afford.
    flat, tolerance : a change of its value that counts as none, and the gain that a search may leave.
    """

    study: Study
    unknowns: Unknowns
    method: str
    detail: str = ""
    count: int
    states: tuple[str, ...]
    observed: tuple[int, ...] = (0,)
    is_simulated = is_rough = expects_bounds = has_floor = False
    forecast_points = 500
    flat, tolerance = 2e-6, 1e-9

    @property
    def fits_noise(self) -> bool:
        return self.study.options.get("noise") == "fit"

    @property
    def sample(self) -> Sample:
        return self.study.sample

    @property
    def freedom(self) -> int:
        return len(self.unknowns)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def values(self, points: np.ndarray) -> np.ndarray:
        return self(points)[0]

    def terms(self, points: np.ndarray, attempt: int, effort: int) -> np.ndarray:
        """For a rough likelihood: a row for each observation, with its term at each point."""
        raise NotImplementedError

    def averaged(self, point: np.ndarray) -> tuple[float, float]:
        """The value, and its Monte Carlo error."""
        return float(self.values(point[None])[0]), 0.0

    def starts(self) -> Starts:
        raise NotImplementedError

    def adapt(self, point: np.ndarray) -> bool:
        """Make the choices that depend on the parameters, such as a series' length. True if one changed."""
        return False

    def retreat(self) -> bool:
        """After a failed search, turn to a sturdier approximation at the next `adapt`. False if there is none."""
        return False

    def closed_form(self) -> Optimum | None:
        return None

    def closed_intervals(self, optimum: Optimum, z: float) -> np.ndarray | None:
        """Likelihood intervals of so many standard errors, in rows, if they need no search."""
        return None

    def graph(self, unknowns: Sequence[Node], arguments: dict[str, Any]) -> Node | None:
        """Itself as one node, if it is one, after adding the numbers that it needs to the arguments."""
        return None

    def explain(self, point: np.ndarray) -> str:
        """Why the value is not finite here, if more can be said."""
        return ""

    def doubts(self, point: np.ndarray) -> list[str]:
        """Reasons to distrust an estimate at this point."""
        return []

    @property
    def noise_scales(self) -> tuple[int, ...]:
        """The unknowns that scale a noise of the model's which the data show only in a mixture with others."""
        return ()

    def covariance(self, optimum: Optimum) -> np.ndarray:
        """Of the estimate. For a true likelihood, that is the inverse of the information."""
        return optimum.covariance

    def full_covariance(self, optimum: Optimum) -> np.ndarray:
        return np.diag(optimum.covariance) if optimum.covariance.ndim == 1 else optimum.covariance.copy()

    @property
    def is_true_density(self) -> bool:
        """Whether differences of its values have the usual chi-square law, so that it can be profiled."""
        return not self.is_rough

    def describe(self, point: np.ndarray) -> str:
        return str(self.model_at(point).describe())

    def model_at(self, point: np.ndarray) -> Any:
        return self.study.model.with_params(self.model_values(point))

    def allows(self, point: np.ndarray) -> bool:
        """Whether the model takes these values, which may lie on the open end of a range."""
        try:
            self.model_at(point)
        except ValueError:
            return False
        return True

    def model_values(self, points: np.ndarray) -> dict[str, Any]:
        """The unknowns by name, less the measurement noise."""
        values = self.unknowns.named(points)
        if self.fits_noise:
            del values["noise"]
        return values

    def noise_at(self, point: np.ndarray) -> Any:
        """The measurement noise: None, or what broadcasts to the sample's values."""
        return self.unknowns.named(point)["noise"] if self.fits_noise else self.sample.noise

    def given_values(self) -> Mapping[str, Any]:
        return self.study.model.params

    def fixed_values(self) -> dict[str, Any]:
        params = self.given_values()
        return {name: params[name] for name in params if name not in self.unknowns.shapes}

    def residuals(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows of the sample, and for each value the probability that the model gave to a smaller one."""
        raise NotImplementedError

    def future(self, points: np.ndarray, series: int, t: np.ndarray, repeats: int, seed: int) -> np.ndarray:
        """``(paths, times, states)`` on from the end of a series, with ``repeats`` paths for each point."""
        raise NotImplementedError

    def replicas(self, point: np.ndarray, count: int, seed: int) -> list[Sample]:
        """Data drawn from the model, at the sample's times and with its gaps."""
        raise NotImplementedError
