"""The start of a Kolmogorov problem as a law."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.density import Density
from itolab.core.errors import filtered
from itolab.core.laws import Distribution, MultivariateNormal, Normal, normal_law
from itolab.kolmogorov.families import Foreign, Product
from itolab.kolmogorov.sampled import Empirical
from itolab.sde.binding import bind
from itolab.sde.boundaries import Reset
from itolab.sde.model import SDE
from itolab.sde.parameters import PerPath
from itolab.sde.problem import Problem
from itolab.sde.start import in_order, is_law, pieces, starting_values

LEVELS = np.array([1e-12, 1e-9, 1e-6, 1e-4, 1e-3, 0.01, 0.04, 0.1587, 0.3])
LEVELS = np.concatenate([LEVELS, [0.5], 1 - LEVELS[::-1]])
_MOST_OUTSIDE = 1e-5


@dataclass(frozen=True, eq=False)
class Start:
    """``is_point`` tells a fixed start from a random one."""

    law: Distribution
    is_point: bool

    @functools.cached_property
    def marginals(self) -> list[Distribution]:
        return [self.law.marginal(k) for k in range(self.law.shape[0])] if self.law.shape else [self.law]

    @functools.cached_property
    def quantiles(self) -> np.ndarray:
        """A row for each component, from the far left to the far right."""
        if self.is_point:
            return np.repeat(np.reshape(self.law.mean(), (-1, 1)), len(LEVELS), axis=1)
        return np.array([law.quantile(LEVELS) for law in self.marginals])

    @functools.cached_property
    def middle(self) -> np.ndarray:
        """The median, and the quantiles a standard deviation to each side of it."""
        return self.quantiles[:, len(LEVELS) // 2 - 2 : len(LEVELS) // 2 + 3 : 2]

    @functools.cached_property
    def has_long_tails(self) -> bool:
        """Longer than an exponential law's."""
        rows = zip(self.quantiles.tolist(), self.middle.tolist(), strict=True)
        return any(row[-1] - row[0] > 20 * (middle[-1] - middle[0]) for row, middle in rows)

    @property
    def correlation(self) -> float:
        """Of two components, roughly; 0 for a law that is laid on a mesh one axis at a time."""
        if not (isinstance(self.law, MultivariateNormal | Empirical) or hasattr(self.law, "as_points")):
            return 0.0
        with np.errstate(all="ignore"), filtered("ignore"):
            (first, both), (_, second) = self.law.cov()
            return float(np.nan_to_num(both / np.sqrt(first * second)))

    def check_within(self, component: int, name: str, lower: float, upper: float, what: str) -> None:
        if lower <= self.quantiles[component, 0] and self.quantiles[component, -1] <= upper:
            return
        below, within = self.marginals[component].cdf(np.array([np.nextafter(lower, -math.inf), upper]))
        for outside, word, level in (below, "below", lower), (1 - within, "above", upper):
            if outside > _MOST_OUTSIDE and math.isfinite(level):
                raise ValueError(
                    f"x0 is outside {what}: {name} starts {word} {level:g} with probability {outside:.3g}"
                )


def bind_start(model: SDE, x0: Any, span: tuple[float, float], verb: str) -> tuple[Problem, Start]:
    check_shared(model, verb)
    x0 = model.x0 if x0 is None else x0
    if not any(is_law(piece) or isinstance(piece, PerPath) for piece in pieces(x0)):
        problem = bind(model, x0, None, span, key=0)
        points = [Normal(value, 0.0) for value in problem.start[0].tolist()]
        return problem, Start(points[0] if problem.is_scalar else Product(points), True)
    start = Start(_read(x0, model.states_for(x0)), False)
    median = start.middle[:, 1]
    problem = bind(model, median if start.law.shape else median[0], None, span, key=0)
    if problem.is_scalar and start.law.shape:
        start = Start(start.marginals[0], False)
    for k, (lower, upper) in enumerate(() if problem.bounds is None else problem.bounds.T):
        start.check_within(k, problem.states[k], lower, upper, "the model's domain")
    return problem, start


def _guesses(model: SDE) -> Iterator[Any]:
    """States that the process may visit, the likeliest first."""
    yield from (0.5, 0.01, 2.0, -0.5, 100.0)
    for boundary in model.boundary:
        if isinstance(boundary, Reset):
            yield boundary.to
            continue
        lower, upper = boundary.ends()
        with np.errstate(invalid="ignore"):
            yield np.nan_to_num(0.5 * (lower + upper), posinf=0, neginf=0).clip(lower, upper)
    if model.domain is not None or model.system is not None:
        yield from (sign * 10.0 ** (k / 4) for k in range(-24, 25) for sign in (1, -1))


def bind_anywhere(model: SDE, x0: Any, span: tuple[float, float], verb: str) -> tuple[Problem, Start]:
    if x0 is not None or model.x0 is not None:
        return bind_start(model, x0, span, verb)
    guesses = _guesses(model)
    try:
        return bind_start(model, next(guesses), span, verb)
    except ValueError as error:
        if "x0 is outside" not in str(error):
            raise
    for guess in guesses:
        with contextlib.suppress(ValueError):
            return bind_start(model, guess, span, verb)
    raise ValueError("x0 is missing: give any state that the process visits")


def check_shared(model: SDE, verb: str) -> None:
    for name, value in model.params.items():
        if isinstance(value, PerPath):
            raise ValueError(f"parameter {name} has a value for each path, but il.{verb} needs one value")


def _read(x0: Any, states: Sequence[str] | None) -> Distribution:
    if any(isinstance(piece, PerPath) for piece in pieces(x0)):
        paths = max(len(piece.values) for piece in pieces(x0) if isinstance(piece, PerPath))
        values, is_scalar = starting_values(x0, states, paths, 0)
        return Empirical(values[:, 0] if is_scalar else values, is_exact=True)
    if isinstance(x0, Mapping | list | tuple):
        laws = [_as_law(piece) for piece in (in_order(x0, states) if isinstance(x0, Mapping) else x0)]
        if any(law.shape for law in laws):
            raise ValueError("each component of x0 must be a number or a scalar distribution")
        return Product(laws)
    law = _as_law(x0)
    return Product([law] * len(states)) if states and len(states) > 1 and not law.shape else law


def _as_law(value: Any) -> Distribution:
    if isinstance(value, Distribution):
        return value
    if isinstance(value, Density):
        if len(value.laws) > 1:
            raise ValueError(f"x0 is a law at {len(value.laws)} times; choose one with .at(time)")
        return value.laws[0]
    if not is_law(value):
        return Normal(float(starting_values(value, ("x0",), 1, 0)[0].item()), 0.0)
    if type(value).__name__ == "multivariate_normal_frozen":
        if (value.cov == np.diag(value.cov.diagonal())).all():
            return Product([Normal(*pair) for pair in zip(value.mean, value.cov.diagonal(), strict=True)])
        return normal_law(value.mean, value.cov)
    arguments = [*getattr(value, "args", ()), *getattr(value, "kwds", {}).values()]
    if any(np.ndim(argument) for argument in arguments):  # one law for each component
        rows, count = zip(*np.broadcast_arrays(*arguments), strict=True), len(value.args)
        laws = [value.dist(*row[:count], **dict(zip(value.kwds, row[count:], strict=True))) for row in rows]
        return Product([_as_law(law) for law in laws])
    if getattr(getattr(value, "dist", None), "name", None) == "norm":
        given = {
            "loc": 0.0,
            "scale": 1.0,
            **dict(zip(("loc", "scale"), value.args, strict=False)),
            **value.kwds,
        }
        if given["scale"] > 0:
            return Normal(float(given["loc"]), float(given["scale"]) ** 2)
    if not (hasattr(value, "cdf") and (hasattr(value, "ppf") or hasattr(value, "icdf"))):
        raise TypeError(
            "x0 must be a state, a scalar distribution with a cdf and quantiles, a list of them, or a "
            "multivariate normal; for any other law, give draws from it as il.PerPath(array)"
        )
    law = Foreign(value)
    if not np.isfinite(law.quantile(np.array(0.5))):
        raise ValueError("the median of x0 is not finite; check the distribution's parameters")
    return law
