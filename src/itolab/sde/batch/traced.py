"""The check of a step under ``jax.jit``, where no error can be raised: a failed run becomes NaN, with a warning."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from itolab.core.errors import AccuracyWarning, DivergenceError, warn
from itolab.engine.frameworks import Array
from itolab.sde.batch.stability import WIDTHS, StepCheck
from itolab.sde.stability import DENSE_SIZE

_ITERATIONS = 24


def verdict(check: StepCheck, end: Array, watch: Callable[[np.ndarray], Array]) -> Array:
    """1 or NaN. The run is repeated only if its ``end`` shows a hint, as in `StepCheck.check`."""

    def has_hint(slopes: np.ndarray, failed: np.ndarray) -> bool:
        if failed:
            warn(
                f"{failed:,} of {len(end):,} paths blew up, with method {check.stepper.scheme.name!r} and "
                f"dt = {check.grid.dt:.4g}. Give a smaller dt",
                AccuracyWarning,
            )
        return not failed and check.has_hint(slopes)

    def is_stable(slopes: np.ndarray) -> bool:
        try:
            check.refuse(slopes)
        except DivergenceError as error:
            warn(f"the result is NaN, since {error}".replace(", or leave dt out", ""), AccuracyWarning)
            return False
        return True

    def looked() -> Array:
        seen, aheads = (array(check.times), watch(check.kept).swapaxes(0, 1)), check.aheads(is_hint=False)
        slopes = jax.lax.map(
            lambda width: jax.lax.map(lambda row: _slopes(check, row[0], row[1], width, aheads), seen),
            array(WIDTHS),
        )
        return _asked(is_stable, slopes)

    array = check.stepper.framework.array
    failed = (~jnp.isfinite(end).reshape(len(end), -1).all(axis=1)).sum()
    last = _slopes(check, array(check.times[-1]), end, 1, check.aheads(is_hint=True))
    is_gentle = jnp.linalg.norm(last, axis=-1).max() <= check.least  # no mode exceeds that norm
    hint = _only_if((failed > 0) | ~is_gentle, lambda: _asked(has_hint, last, failed))
    return jnp.where(_only_if(hint, lambda: ~looked()), jnp.nan, array(1))


def _only_if(condition: Array, answer: Callable[[], Array]) -> Array:
    """Otherwise false. Under vmap, a cond would always work out the answer."""
    no = jnp.array(False)
    return jax.lax.while_loop(lambda state: state[0], lambda _: (no, answer()), (condition, no))[1]


def _asked(question: Callable[..., bool], *values: Array) -> Array:
    def answer(*known: Array) -> np.ndarray:
        return np.array(question(*map(np.asarray, known)))

    answer_type = jax.ShapeDtypeStruct((), bool)
    return jax.pure_callback(answer, answer_type, *jax.lax.stop_gradient(values), vmap_method="sequential")


def _slopes(check: StepCheck, t: Array, x: Array, width: Array, aheads: np.ndarray) -> Array:
    array, states, rows = (
        check.stepper.framework.array,
        jax.lax.stop_gradient(x).reshape(len(x), -1),
        check.rows,
    )

    def drift(points: Array) -> Array:
        value = check.stepper.functions.drift(t, states.at[rows].set(points).reshape(x.shape))
        return jax.lax.stop_gradient(value).reshape(states.shape)[rows]

    def iterated(product: Callable[[Array], Array], state: tuple[Array, ...]) -> tuple[Array, ...]:
        vector = state[1] / jnp.linalg.norm(state[1], axis=1, keepdims=True)
        image = product(vector)
        return state[0] + 1, image, (image * vector).sum(axis=1, keepdims=True)

    def is_open(state: tuple[Array, ...]) -> Array:
        is_steep = 4 * jnp.linalg.norm(state[1], axis=1).max() > check.least
        return (state[0] < 3) | (is_steep & (state[0] < _ITERATIONS))

    def around(ahead: Array) -> Array:
        product = check.product(jnp, drift, states[rows] + ahead * move, width)
        if check.size <= DENSE_SIZE:
            return jnp.hstack(jax.lax.map(product, array(np.eye(check.size))))
        first = 0, array(np.random.default_rng(0).normal(size=move.shape)), jnp.zeros_like(ahead)
        return jax.lax.while_loop(is_open, functools.partial(iterated, product), first)[2]

    move = jnp.nan_to_num(check.sign * check.grid.dt * drift(states[rows]))
    return jax.lax.map(around, array(aheads))
