"""Anderson's (1982) reverse-time SDE, and the ODE with the same marginals.

With ``a = G Gᵀ``, both shift the drift ``f`` by ``a score + div a``: backwards the drift is ``-f`` plus that
shift, and the flow is ``f`` less half of it.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from itolab.core.checks import positive_number, real_number
from itolab.engine.frameworks import Array, Framework
from itolab.expr import ops
from itolab.expr.nodes import ZERO
from itolab.expr.tensor import Tensor
from itolab.sde.batch.functions import Functions, like_state
from itolab.sde.batch.reading import functions_of, with_parameters
from itolab.sde.boundaries import Periodic, Reflect
from itolab.sde.coefficients import TIME, Coefficients, Frozen
from itolab.sde.equation import Equation, along, unit_vector
from itolab.sde.model import ODE, SDE
from itolab.sde.parameters import Wanted, wanted_by
from itolab.sde.reading import Reader
from itolab.sde.recipe import Recipe
from itolab.sde.structure import analyse

if TYPE_CHECKING:
    from itolab.generative.tabulated import TabulatedScore


def reverse_sde(
    model: SDE, *, score: Any = None, T: float | None = None, t_min: float = 0.0, x0: Any = None
) -> SDE:
    if T is None:
        raise ValueError(
            "T is missing: give the time from which to run back, as in il.reverse(sde, score, T=1.0)"
        )
    recipe, law = _recipe(Reversal, model, score, T, t_min, x0)
    return SDE(recipe, 0.0, model.params, x0=law, **_inherited(model))


def flow_of_sde(
    model: SDE, *, score: Any = None, T: float | None = None, t_min: float = 0.0, x0: Any = None
) -> ODE:
    if T is None and score is None:
        raise ValueError("with no score, give T and x0, so that il.density can find it from time 0 to T")
    recipe, _ = _recipe(Flow, model, score, T, t_min, x0)
    return ODE(recipe, model.params, x0=model.x0 if x0 is None else x0, **_inherited(model))


def _recipe(
    kind: type[Reversal], model: SDE, score: Any, T: Any, t_min: Any, x0: Any
) -> tuple[Reversal, Any]:
    """And the law at ``T``, if that had to be found."""
    if model.jumps or not all(isinstance(boundary, Reflect | Periodic) for boundary in model.boundary):
        raise ValueError(
            "time can be reversed only for a model with no jumps, and no boundary but Reflect or Periodic"
        )
    end, t_min = np.inf if T is None else positive_number(T, "T"), real_number(t_min, "t_min")
    if not 0 <= t_min < end:
        raise ValueError(f"t_min must lie between 0 and T = {end:g}, got {t_min:g}")
    if score is None:
        from itolab.generative.tabulated import tabulate_score

        table, law = tabulate_score(model, x0, t_min, end)
        return kind(model, table, end, t_min), law
    if not callable(score):
        raise TypeError(
            f"score must be a function of (t, x), or None to take it from il.density; got {score!r:.60}"
        )
    if x0 is not None:
        raise ValueError("x0 serves only to find the score; with a score, give the start to il.simulate")
    return kind(model, score, end, t_min), None


def _inherited(model: SDE) -> dict[str, Any]:
    domain = model.domain
    if model.system is not None and model.system.bounds and model.states:
        bounds = Reader(model, np.zeros((1, len(model.states))), False, (0, 1)).declared_bounds(model.states)
        domain = None if bounds is None else dict(zip(model.states, map(tuple, bounds.T), strict=True))
    return {"ranges": model.ranges, "states": model.states, "domain": domain, "boundary": model.boundary}


class Reversal(Recipe):
    """Its time ``s`` is the model's ``T - t``."""

    def __init__(
        self, model: SDE, score: Callable[..., Any] | TabulatedScore, T: float, t_min: float
    ) -> None:
        self.model, self.score, self.horizon, self.t_min = model, score, T, t_min
        self._own = wanted_by(score, "score", ("t", "x")) if callable(score) else Wanted()
        self.wanted = model.wanted | self._own

    def __str__(self) -> str:
        return f"the reversal from T = {self.horizon:g} of\n{self.model.describe()}"

    def states(self, x0: Any) -> tuple[str, ...] | None:
        return self.model.states_for(x0)

    def _forward_time(self, t: Any) -> Any:
        return self.horizon - t

    def _combined(self, drift: Any, shift: Any) -> Any:
        return shift - drift

    def _forward_model(self, derived: SDE) -> SDE:
        """With the derived model's values of its parameters."""
        accepted = self.model.wanted.accepted
        values = {k: v for k, v in derived.params.items() if accepted is None or k in accepted}
        changed = {k: v for k, v in values.items() if v is not self.model.params.get(k)}
        if not callable(self.score) and any(
            not np.array_equal(v, self.model.params[k]) for k, v in changed.items()
        ):
            raise ValueError("the score was found for other parameters; set them before il.reverse")
        return self.model.with_params(changed)

    def _forward_span(self, span: tuple[float, float]) -> tuple[float, float]:
        first, last = sorted(max(self._forward_time(t), self.t_min) for t in span)
        if not callable(self.score) and last > self.horizon * (1 + 1e-6):
            raise ValueError(
                f"the score was found only up to T = {self.horizon:g}, so t cannot start before 0"
            )
        return first, last

    def coefficients(self, reader: Reader) -> Coefficients:
        inner = copy.copy(reader)
        inner.model, inner.span = self._forward_model(reader.model), self._forward_span(reader.span)
        stated = inner.coefficients()
        mixing = inner.mixing(stated.noises)
        stated, structure = analyse(stated, reader.arguments.values, mixing is not None)
        equation = Equation(stated, structure, mixing)
        shift = _shift(equation, self._score(inner))
        diffusion = (
            stated.diffusion if mixing is None else Frozen.of(_unguarded(equation).loadings(TIME, equation.x))
        )
        forwards = Coefficients(Frozen.of(self._combined(equation.drift(TIME, equation.x), shift)), diffusion)
        clock = self._forward_time_node(reader)
        return self._finished(
            forwards.substituted({TIME: ops.maximum(clock, reader.arguments.number(self.t_min))})
        )

    def _forward_time_node(self, reader: Reader) -> Any:
        return reader.arguments.number(self.horizon) - TIME

    def _finished(self, stated: Coefficients) -> Coefficients:
        return stated

    def _score(self, reader: Reader) -> Tensor:
        if not callable(self.score):
            return self.score.graph(reader)
        value = reader.traced(self.score, [Tensor.full((), TIME), reader.state], self._own, "score")
        return reader.like_state(value, "score", broadcast=False).stored()

    def functions(self, model: SDE, framework: Framework, x: Array, span: tuple[float, float]) -> Functions:
        if not callable(self.score):
            raise ValueError(
                f"a score from il.density does not run on {framework.name} arrays; give x0 in NumPy"
            )
        inner = functions_of(self._forward_model(model), framework, x, self._forward_span(span))
        score = like_state(
            with_parameters(self.score, self._own, model.params, framework), "score", framework
        )
        if not inner.is_additive and inner.acts_elementwise(framework.array(self._forward_span(span)[1]), x):
            inner = dataclasses.replace(inner, is_elementwise=True)
        forward_diffusion = inner.diffusion

        def clock(s: Array) -> Array:
            return framework.module.clip(self._forward_time(s), self.t_min, None)

        def drift(s: Array, y: Array) -> Array:
            t, shift = clock(s), 0.0
            if forward_diffusion is not None:
                shift = inner.times_variance(
                    forward_diffusion(t, y), score(t, y)
                ) + inner.variance_divergence(t, y)
            return self._combined(inner.drift_in("ito", t, y), shift)

        if isinstance(self, Flow) or forward_diffusion is None:
            return Functions(framework, drift, settle=inner.settle, show=inner.show)
        return dataclasses.replace(
            inner, drift=drift, diffusion=lambda s, y: forward_diffusion(clock(s), y), calculus="ito"
        )


class Flow(Reversal):
    """It keeps the model's own time."""

    def __str__(self) -> str:
        return f"the probability flow of\n{self.model.describe()}"

    def _forward_time(self, t: Any) -> Any:
        return t

    def _forward_time_node(self, reader: Reader) -> Any:
        return TIME

    def _combined(self, drift: Any, shift: Any) -> Any:
        return drift - shift * 0.5

    def _finished(self, stated: Coefficients) -> Coefficients:
        return stated._replace(diffusion=Frozen.of(Tensor.full((stated.size,), ZERO)))


def _unguarded(equation: Equation) -> Equation:
    """With its roots as they were stated, from which the reversed model finds its domain."""
    plain = dataclasses.replace(equation)
    vars(plain)["confined"] = equation.stated
    return plain


def _shift(equation: Equation, score: Tensor) -> Tensor:
    """``a score + div a``."""
    x, size, structure = equation.x, equation.size, equation.structure
    is_own = equation.has_separate_noises
    variance, g = equation.variance(TIME, x), equation.loadings(TIME, x)
    shift = variance * score if is_own else g @ (g.transposed() @ score).stored()
    if structure.additive:
        return shift
    if is_own and structure.diagonal:
        return shift + along(variance, x, Tensor.full((size,), 1.0))
    if is_own:
        return shift + Tensor.of([along(variance, x, unit_vector(size, k)).at(k) for k in range(size)])
    for k in range(size):
        shift = shift + along(g @ g.row(k), x, unit_vector(size, k))
    return shift
