"""The two training losses, for NumPy, JAX and PyTorch alike."""

from collections.abc import Callable
from typing import Any

from itolab.core.checks import one_of
from itolab.core.errors import AccuracyWarning, warn
from itolab.engine.frameworks import Array, as_batch
from itolab.generative.schedules import KINDS, Schedule, check_times, checked_schedule
from itolab.sde.batch.functions import Field, like_state
from itolab.sde.parameters import wanted_by

Weight = Callable[[Array], Array] | None


def score_matching_loss(
    field: Field,
    schedule: Schedule,
    data: Array,
    *,
    predicts: str = "score",
    t: Array = None,
    noise: Array = None,
    weight: Weight = None,
    rng: Any = None,
) -> Array:
    """Denoising score matching: the mean of ``(sigma(t) score(t, x) + noise)²`` at ``x = alpha data + sigma noise``.

    Parameters
    ----------
    field : a function of the batch, and first of its times, shaped ``(n, 1, ...)`` to broadcast against it.
    data : ``(n, *state)``. The loss is a scalar of the same framework, with gradients.
    predicts : what the field gives: ``"score"``, ``"noise"``, ``"denoiser"`` or ``"velocity"``.
    t : a time for each row; uniform between the schedule's ``t_min`` and ``t_max`` by default.
    noise : standard normals like the data; drawn by default.
    weight : a function of the times that multiplies each row's loss.
    rng : a seed, a NumPy or PyTorch generator, or a JAX key.
    """
    return _matching("noise", field, schedule, data, predicts, t, noise, weight, rng)


def flow_matching_loss(
    field: Field,
    schedule: Schedule,
    data: Array,
    *,
    predicts: str = "velocity",
    t: Array = None,
    noise: Array = None,
    weight: Weight = None,
    rng: Any = None,
) -> Array:
    """Conditional flow matching: the mean squared miss of the velocity of each path from data to noise.

    The arguments are those of `score_matching_loss`. For another coupling, give ``noise`` paired with the data.
    """
    return _matching("velocity", field, schedule, data, predicts, t, noise, weight, rng)


def _matching(
    kind: str,
    field: Field,
    schedule: Schedule,
    data: Array,
    predicts: str,
    t: Array,
    noise: Array,
    weight: Weight,
    rng: Any,
) -> Array:
    wanted_by(field, "field", ("t", "x"))
    checked_schedule(schedule)
    field_name = f"the {one_of(predicts, 'predicts', KINDS)}"
    framework, data = as_batch(data, "data")
    column = (len(data), *[1] * (data.ndim - 1))
    if is_drawn := t is None or noise is None:
        normals = framework.noise(framework.seed(rng))
    if t is None:
        uniform = 0.5 + 0.5 * framework.special().erf(normals(0, column) * 0.5**0.5)
        t = schedule.t_min + (schedule.t_max - schedule.t_min) * uniform
    elif (given := framework.known(framework.array(t))) is not None:
        check_times(given)
    t = framework.array(t)
    if t.reshape(-1).shape[0] not in (1, len(data)):
        raise ValueError(
            f"t must be one time or one for each of the {len(data)} rows, got shape {tuple(t.shape)}"
        )
    t = framework.module.broadcast_to(t.reshape(-1, *column[1:]), column)
    noise = normals(1, tuple(data.shape)) if noise is None else framework.array(noise)
    if noise.shape != data.shape:
        raise ValueError(f"noise has shape {tuple(noise.shape)}, but data has shape {tuple(data.shape)}")
    if rng is None and is_drawn and framework.known(noise) is None:
        warn("under jax.jit every call repeats the same noise; give rng= a JAX key", AccuracyWarning)
    x = schedule.noised(t, data, noise)
    value = schedule.convert(like_state(field, field_name, framework)(t, x), t, x, predicts, kind)
    squares = (value - (noise if kind == "noise" else schedule.velocity(t, data, noise))) ** 2
    return (squares if weight is None else squares * weight(t)).mean()
