"""The solvers of `itolab.karhunen_loeve`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from itolab.core.checks import check_memory, one_of
from itolab.core.errors import AccuracyWarning, warn
from itolab.core.quadrature import panel_rule
from itolab.gaussian.eigenfunctions import Eigenpairs, galerkin_pairs, markov_pairs
from itolab.gaussian.moments import Moments
from itolab.gaussian.process import GaussianProcess, IndependentNormal
from itolab.gaussian.series import KarhunenLoeve
from itolab.gaussian.simulation import with_given_params
from itolab.sde.model import SDE
from itolab.sde.start import is_law

if TYPE_CHECKING:
    pass

_MOST_KNOTS = 200
_MOST_SOUGHT = {"exact": 2**20, "quadrature": 2**9}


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
