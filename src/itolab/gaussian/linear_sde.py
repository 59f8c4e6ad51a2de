"""A linear SDE as a `System`: how it starts, what is observed, and how all that moves with its parameters."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from itolab.core.checks import one_of, real_array, real_number
from itolab.core.density import Density
from itolab.core.laws import MultivariateNormal, Normal
from itolab.core.summary import abridged
from itolab.expr.derivatives import push_forward
from itolab.expr.nodes import Node, symbol
from itolab.expr.walk import symbols_in
from itolab.gaussian.conversion import StateSpaceModel
from itolab.gaussian.equilibrium import is_stable, stationary_law
from itolab.gaussian.system import Start, System, layout_of
from itolab.sde.binding import bind
from itolab.sde.coefficients import TIME
from itolab.sde.equation import Equation
from itolab.sde.linear import laws_between, rate_nodes, rates_at
from itolab.sde.model import SDE
from itolab.sde.parameters import PerPath
from itolab.sde.problem import Problem
from itolab.sde.start import component_number, is_law, pieces, starting_values

STARTS = ("stationary", "diffuse")


class LinearSDE:
    """A model that has been checked to be linear, with its start.

    ``x0`` is a state or a normal law at ``t0``, one of `STARTS`, or None for the first of those that applies.
    ``size`` is the dimension to assume if neither the model nor ``x0`` gives one.
    """

    def __init__(
        self, model: SDE, x0: Any, t0: float | None, span: tuple[float, float], size: int = 1
    ) -> None:
        if isinstance(x0, str) and x0 in model.params:
            x0 = model.params[x0](t0 or 0.0) if callable(model.params[x0]) else model.params[x0]
        is_given = x0 is not None and not isinstance(x0, str)
        if t0 is not None and not is_given:
            raise ValueError("t0 is the time of x0, so it needs a state or a normal law as x0")
        self.model, self.origin = model, real_number(t0 or 0.0, "t0") if is_given else None
        states = model.states_for(x0 if is_given else None)
        self.known = _normal_start(x0, states) if is_given else None
        size = len(self.known[0]) if self.known else len(states) if states else _size(model, size)
        first = span[0] if self.origin is None else self.origin
        self._place = (
            np.full(size if size > 1 else (), 0.5),
            (first, span[1] if span[1] > first else first + 1),
        )
        self.states, self.size = self.problem.states, size
        self.is_constant = self.problem.structure.time_homogeneous
        self.start = "given" if is_given else "diffuse"
        if not is_given and (x0 is None or one_of(x0, "x0, if it is text,", STARTS) == "stationary"):
            if self.is_constant and is_stable((rates := self.rates(self.problem))[:, :size]):
                # A component that no noise reaches settles at a point, which would overrule its data.
                if x0 is not None or (stationary_law(rates)[1].diagonal() > 0).all():
                    self.start = "stationary"
            elif x0 is not None:
                raise ValueError(
                    "this model has no stationary law, since it does not settle or depends on time; "
                    "give a state or a normal law as x0"
                )

    @functools.cached_property
    def problem(self) -> Problem:
        return self.bind(self.model)

    def __getstate__(self) -> dict[str, Any]:
        """A graph is not pickled, but read again."""
        return {name: value for name, value in vars(self).items() if name != "problem"}

    def _own_laws(self, times: np.ndarray) -> np.ndarray:
        return _packed_laws(self.problem, times)

    def bind(self, model: SDE) -> Problem:
        for feature in "jumps", "boundary", "hurst":
            if getattr(model, feature, None) not in (None, (), 0.5):
                raise ValueError(f"the Kalman filter needs a linear SDE, and this model has {feature}=")
        if any(isinstance(value, PerPath) for value in model.params.values()):
            raise ValueError("a Gaussian law needs one value for each parameter, not an il.PerPath")
        try:
            problem = bind(model, self._place[0], 1, self._place[1], key=0)
        except ValueError:
            if (
                model.x0 is None
                or (problem := bind(model, model.x0, 1, self._place[1], key=0)).bounds is None
            ):
                raise
        if not problem.structure.linear or problem.bounds is not None:
            reason = (
                "its noise depends on the state"
                if not problem.structure.additive
                else "its drift is not linear in the state"
                if not problem.structure.linear
                else "its state is confined to a domain"
            )
            raise ValueError(f"this needs a linear SDE, which is a Gaussian process, but {reason}")
        return problem

    def rates(self, problem: Problem) -> np.ndarray:
        """``[F | G Gᵀ | b]``."""
        law = rates_at(problem, np.array(problem.span[:1]))
        return np.concatenate([law.growth[0], law.covariance[0], law.shift[0]], axis=1)

    def system(
        self, seen: np.ndarray, problem: Problem | None = None, rates: np.ndarray | None = None
    ) -> System:
        """With the model's own parameters, unless another problem or its rates are given."""
        varying = self._own_laws if problem is None else functools.partial(_packed_laws, problem)
        if rates is None and self.is_constant:
            rates = self.rates(problem or self.problem)
        law = self.known
        if self.start == "stationary":
            assert rates is not None
            law = stationary_law(rates)
        start = law and functools.partial(_always, law)
        return System(
            layout_of(self.size), rates, seen, start, self.origin, None if self.is_constant else varying
        )

    def seen(self, observe: Any, channels: int) -> np.ndarray:
        """The matrix that gives each column of x from the state."""
        if observe is None:
            if channels == self.size or (channels == 1 and isinstance(self.model, StateSpaceModel)):
                return np.eye(channels, self.size)
            raise ValueError(
                f"x has {channels} column(s) and the model has the states {', '.join(self.states)}; "
                f"say which are observed, as in observe={self.states[0]!r}"
            )
        names: list[Any] = [observe] if isinstance(observe, str | int | np.integer) else list(observe)
        is_numbers = channels == len(names) and all(isinstance(name, int | np.integer) for name in names)
        if is_numbers or all(isinstance(name, str) for name in names):
            matrix = np.eye(self.size)[[component_number(name, self.states, "observe") for name in names]]
        else:
            matrix = np.array(real_array(observe, "observe"), ndmin=2)
        if matrix.shape != (channels, self.size):
            raise ValueError(
                f"observe must name a state for each of the {channels} column(s) of x, or be a matrix of shape "
                f"({channels}, {self.size}); got {observe!r}"
            )
        return matrix

    def settled(self) -> Any:
        """The stationary process of the same model."""
        from itolab.gaussian.conditioning import unconditioned

        return unconditioned(self.model, "stationary", None, self.size)

    def describe_start(self) -> str:
        if self.known is None:
            return self.start
        mean = ", ".join(abridged([f"{x:.10g}" for x in self.known[0]]))
        return f"{'normal about ' * bool(self.known[1].any())}{mean} at t = {self.origin:g}"


def _always(law: Start, time: float) -> Start:
    return law


def _size(model: SDE, default: int) -> int:
    if model.x0 is None or isinstance(model.x0, str):
        return default
    return max(default, starting_values(model.x0, None, 1, 0)[0].shape[1])


def _packed_laws(problem: Problem, times: np.ndarray) -> np.ndarray:
    """``[A | Q | c]`` from each of some increasing times to the next."""
    with np.errstate(all="ignore"):
        law = laws_between(dataclasses.replace(problem, span=(float(times[0]), float(times[-1]))), times)
    return np.concatenate([law.growth + np.eye(law.growth.shape[-1]), law.covariance, law.shift], axis=2)


def _normal_start(x0: Any, states: Sequence[str] | None) -> Start:
    if is_law(x0):
        mean, covariance = _normal_moments(x0)
        if len(mean) == 1 and states:
            return np.full(len(states), mean[0]), np.eye(len(states)) * covariance
        if states and len(mean) != len(states):
            raise ValueError(f"x0 has {len(mean)} components, but the model has {len(states)}")
        return mean, covariance
    if any(isinstance(piece, PerPath) for piece in pieces(x0)):
        raise ValueError("a Gaussian law needs one start, not an il.PerPath")

    def moment(order: int) -> np.ndarray:
        def one(piece: Any) -> Any:
            return _normal_moments(piece)[order].item() if is_law(piece) else np.multiply(piece, 1 - order)

        if not any(map(is_law, pieces(x0))):
            return starting_values(x0, states, 1, 0)[0][0] * (1 - order)
        values = {k: one(v) for k, v in x0.items()} if isinstance(x0, Mapping) else list(map(one, x0))
        return starting_values(values, states, 1, 0)[0][0]

    return moment(0), np.diag(moment(1))


def _normal_moments(law: Any) -> Start:
    kind = getattr(getattr(law, "dist", None), "name", type(law).__name__)
    if (
        isinstance(law, Density)
        and len(law.laws) == 1
        and isinstance(law.laws[0], Normal | MultivariateNormal)
    ):
        mean, covariance = law.laws[0].mean(), law.laws[0].cov()
    elif kind == "multivariate_normal_frozen":
        mean, covariance = law.mean, law.cov
    elif kind in ("norm", "Normal", "StandardNormal"):
        mean, covariance = law.mean(), np.diag(np.ravel(law.var() if kind == "norm" else law.variance()))
    else:
        raise ValueError(f"x0 must be a state or a normal law, or the process is not Gaussian; got {kind}")
    return np.array(mean, float, ndmin=1), np.array(covariance, float, ndmin=2)


@functools.lru_cache(maxsize=32)
def _slope_nodes(equation: Equation, names: tuple[str, ...]) -> tuple[Node, ...]:
    roots = [node for part in rate_nodes(equation) for node in part]
    used = {node.attr for node in symbols_in(roots)} - {TIME.attr}
    direction = {symbol(name): symbol(f"$along {name}") for name in names if name in used}
    return (*roots, *push_forward(roots, direction))


def rates_with_slopes(problem: Problem, values: Mapping[str, float]) -> tuple[np.ndarray, np.ndarray]:
    """The rates at other values of some of the graph's symbols, and their derivative in each of those."""
    d, count = problem.equation.size, len(values)
    # A lane for each symbol, at the origin and at each unit vector.
    x = np.tile(np.eye(d + 1, d, -1), (count, 1))
    along = dict(zip([f"$along {name}" for name in values], np.eye(count).repeat(d + 1, axis=1), strict=True))
    found = problem.evaluate(_slope_nodes(problem.equation, tuple(values)), 0.0, x, 0, **values, **along)
    found = found.reshape(count, d + 1, 2, -1).transpose(2, 0, 1, 3)
    loadings = found[:, :, 0, d:-d].reshape(2, count, d, -1)
    noise = loadings @ loadings[0].mT
    noise[1] += noise[1].mT.copy()
    both = np.concatenate([found[:, :, 1:, -d:].mT, noise, found[:, :, 0, :d, None]], axis=3)
    return both[0, 0], both[1]
