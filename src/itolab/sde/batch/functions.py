"""A model's coefficients as functions of a scalar time and a batch of states."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.engine.frameworks import Array, Framework

Field = Callable[[Array, Array], Array]


def unchanged(x: Array) -> Array:
    return x


def like_state(function: Callable[..., Any], label: str, framework: Framework) -> Field:
    """The function, refusing any result that is not shaped like the batch."""

    def checked(t: Array, x: Array) -> Array:
        try:
            value = as_result(function(t, x), label, framework)
        except (IndexError, RuntimeError, TypeError) as error:
            error.add_note(
                f"{label} was called on the whole batch, of shape {tuple(x.shape)} and type {x.dtype}, whose first "
                f"axis runs over the paths, with t of shape {tuple(np.shape(t))}"
            )
            raise
        if value.shape != x.shape:
            raise ValueError(
                f"{label} has shape {tuple(value.shape)}, but the batch of states has shape {tuple(x.shape)}; "
                "it is called on the whole batch, and must return an array like x"
            )
        return value

    return checked


def as_result(value: Any, label: str, framework: Framework) -> Array:
    if value is None or isinstance(value, list | tuple):
        raise TypeError(
            f"{label} returned {'None' if value is None else 'a list'}, but it is called on the whole batch and "
            "must return one array; a component is x[:, k], and stack([...], axis=-1) joins them"
        )
    return framework.array(value)


@dataclass(frozen=True, eq=False)
class Functions:
    """``dX = drift dt + diffusion dW`` on a batch.

    Attributes
    ----------
    diffusion : None for an ODE. With ``shared``, its last axis runs over the noises.
    shared : the shape of the increments if the diffusion is a matrix; None if each number has its own.
    is_elementwise : whether each number's diffusion is known to depend on that number alone.
    is_steady : whether the diffusion is a constant.
    settle, show : bring a state back into the model's domain after a step, and for output.
    continuity : for a small ODE in NumPy, compiled: a row of the drift and then its divergence, for each state.
    """

    framework: Framework
    drift: Field
    diffusion: Field | None = None
    shared: tuple[int, ...] | None = None
    is_additive: bool = True
    is_elementwise: bool = False
    is_steady: bool = False
    calculus: str = "ito"
    settle: Callable[[Array], Array] = unchanged
    show: Callable[[Array], Array] = unchanged
    continuity: Field | None = None

    def noise_shape(self, x: Array) -> tuple[int, ...]:
        return self.shared or tuple(x.shape)

    def applied(self, g: Array, increment: Array) -> Array:
        if self.shared is None:
            return g * increment
        if g.ndim == 2 and increment.ndim == 3:
            return increment[:, 0] @ g.T
        return (g * increment).sum(-1)

    def times_variance(self, g: Array, v: Array) -> Array:
        """``G Gᵀ v``."""
        if self.shared is None or self.is_elementwise:
            return self.applied(g, g) * v
        return self.applied(g, (g * v[..., None]).sum(-2)[:, None])

    def drift_in(self, calculus: str, t: Array, x: Array) -> Array:
        if calculus == self.calculus or self.is_additive:
            return self.drift(t, x)
        return self.drift(t, x) + self._slopes(t, x, whole=False) * (0.5 if calculus == "ito" else -0.5)

    def variance_divergence(self, t: Array, x: Array) -> Array:
        """The divergence of each row of ``G Gᵀ``."""
        return 0.0 if self.is_additive else self._slopes(t, x, whole=True)

    def _slopes(self, t: Array, x: Array, *, whole: bool) -> Array:
        """``Σ (Gₖ·∇) Gₖ`` over the columns; the whole divergence has ``Σ Gₖ div Gₖ`` as well."""
        framework, diffusion = self.framework, self.diffusion
        assert diffusion is not None
        g, derivative = framework.linearized(lambda y: diffusion(t, y), x)
        ones = framework.module.ones_like(x)
        if self.is_elementwise:
            return self.applied(g, derivative(ones)) * (1 + whole)
        if self.shared is None:
            return g * framework.total(lambda e: derivative(e * ones) * e, tuple(x.shape[1:])) * (1 + whole)

        def term(e: Array) -> Array:
            change = derivative(e * ones)
            row, its_change = ((matrix * e[:, None]).sum(-2)[:, None] for matrix in (g, change))
            return self.applied(change, row) + (self.applied(g, its_change) if whole else 0.0)

        return framework.total(term, tuple(x.shape[1:]))

    def acts_elementwise(self, t: Array, x: Array) -> bool:
        """Whether the noise is diagonal. If that is not known, it is tested near these states."""
        if self.shared is not None or self.diffusion is None:
            return False
        if self.is_elementwise or self.is_additive or math.prod(x.shape[1:]) == 1:
            return True
        framework, diffusion = self.framework, self.diffusion
        shift, direction = map(framework.array, np.random.default_rng(0).uniform(0.5, 1.5, (2, *x.shape)))
        derivative = framework.linearized(lambda y: diffusion(t, y), x * shift + 0.01 * shift)[1]
        along, summed = derivative(direction), derivative(framework.module.ones_like(x)) * direction
        excess = framework.known(abs(along - summed).max() - 100 * framework.epsilon * abs(along).max())
        return excess is not None and bool(excess <= 0)
