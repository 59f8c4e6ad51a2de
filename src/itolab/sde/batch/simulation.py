"""Simulating an SDE from a JAX or PyTorch ``x0``, in that framework and under its derivatives."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from itolab.core.checks import check_memory, one_of, positive_number
from itolab.core.errors import AccuracyWarning, DivergenceError, warn
from itolab.core.grid import DEFAULT_INTERVALS, Grid, Times, grid_with_step, output_times
from itolab.engine.frameworks import Array, as_batch, namespace
from itolab.sde.batch.control import adaptive_steps, doubled_steps
from itolab.sde.batch.functions import Functions, unchanged
from itolab.sde.batch.reading import functions_of
from itolab.sde.batch.result import BatchPaths
from itolab.sde.batch.stability import StepCheck
from itolab.sde.batch.stepping import Stepper
from itolab.sde.model import SDE, default_states
from itolab.sde.schemes.choice import NAMES
from itolab.sde.schemes.deterministic import DOPRI5
from itolab.sde.schemes.low_order import EULER, HEUN
from itolab.sde.schemes.milstein import MILSTEIN
from itolab.sde.schemes.runge_kutta import SRA, SRA4, SRI
from itolab.sde.schemes.scheme import Scheme
from itolab.sde.simulation import requested_grid

_PILOT_PATHS, _PILOT_NUMBERS = 2048, 2**15


def simulate_batch(
    model: SDE,
    t: Any,
    *,
    x0: Array,
    rng: Any = None,
    paths: int | None = None,
    dt: float | None = None,
    method: str | None = None,
    noise: Array = None,
    rtol: float | None = None,
    atol: float | None = None,
    check: bool = True,
    report: Callable[[float], None] | None = None,
) -> BatchPaths:
    framework, x = as_batch(x0 if x0.ndim else namespace(x0).broadcast_to(x0, (paths or 1,)), "x0")
    if paths not in (None, len(x)):
        raise ValueError(
            f"paths={paths}, but x0 has shape {tuple(x.shape)}, and in {framework.name} its first axis runs over "
            "the paths; repeat the start along it, and leave paths out"
        )
    seed = framework.seed(rng)
    noise = None if noise is None else as_batch(framework.array(noise), "noise")[1]
    if noise is not None and noise.ndim < 2:
        raise ValueError(f"noise must have shape (paths, steps, ...), got {tuple(noise.shape)}")
    times = output_times(t, dt, steps=None if noise is None else noise.shape[1])
    span, sign = (times.start, times.end), 1 if times.start < times.end else -1
    check_memory(
        4 * math.prod(x.shape) * (times.intervals + 1),
        f"a result of {len(x):,} paths at {times.intervals + 1:,} times",
        "keep fewer times, such as t=[0, T] for the end points only",
    )
    functions = functions_of(model, framework, x, span)
    is_flow, has_steps = functions.diffusion is None, dt is not None or noise is not None
    if sign < 0 and not is_flow:
        raise ValueError("t must be increasing: only a model with no noise can run backwards; see il.reverse")
    first = framework.array(times.start)
    is_asked = framework.name == "jax" and (rng is None or not has_steps)
    is_known = not is_asked or framework.known(functions.drift(first, x)) is not None
    scheme = _scheme(functions, method, noise is not None, first, x)
    if (rtol is not None or atol is not None) and not (scheme is DOPRI5 and is_known and not has_steps):
        raise ValueError(
            f"on {framework.name} arrays, rtol and atol serve only an ODE, with no dt and outside jax.jit; give dt"
        )
    if not functions.is_additive and (scheme is MILSTEIN or scheme.calculus != functions.calculus):
        is_diagonal = functions.is_elementwise or functions.acts_elementwise(first, x)
        functions = dataclasses.replace(functions, is_elementwise=is_diagonal)
    stepper, forwards, bias = Stepper(functions, scheme), times if sign > 0 else times.reversed(), None
    if has_steps:
        grid = requested_grid(forwards, dt, noise)
    elif not is_known:
        message = (
            f"no step can be chosen under jax.jit, so {DEFAULT_INTERVALS} are taken, however coarse; give dt"
        )
        warn(message, AccuracyWarning)
        grid = grid_with_step(forwards, (forwards.end - forwards.start) / DEFAULT_INTERVALS)
    elif scheme is DOPRI5:
        grid = _adaptive_grid(functions, x, times, rtol, atol)
    else:
        steps, bias = doubled_steps(*_pilot(model, stepper, x, span), span)
        grid = grid_with_step(forwards, (forwards.end - forwards.start) / steps)
    if rng is None and not is_known and stepper.draws > (noise is not None):
        warn("under jax.jit every call repeats the same noise; give rng= a JAX key", AccuracyWarning)
    if check and grid.dt < framework.epsilon * max(map(abs, span)):
        raise ValueError(
            f"steps of {grid.dt:.3g} are lost to rounding near t = {max(span, key=abs):g} in {x.dtype}; give x0 "
            "more precision, start nearer t = 0, or give a larger dt"
        )
    kept = np.cumsum(np.broadcast_to(grid.counts, times.intervals))
    given = None if noise is None else _given(noise, functions, x)
    run = functools.partial(stepper.run, x, sign * grid.step_times(), seed=seed, given=given)
    later = run(kept, report=report)
    shown = functions.show(later.reshape(-1, *x.shape[1:])).reshape(later.shape)
    values = framework.module.concatenate([x[:, None], shown], axis=1)
    if check:
        _check_finite(values, functions, times, scheme, grid)
    if check and (has_steps or not is_known):
        step_check, end = StepCheck(stepper, grid, sign, tuple(x.shape)), framework.known(later[:, -1])
        if end is None:
            from itolab.sde.batch.traced import verdict

            values = values * verdict(step_check, later[:, -1], run)
        else:
            step_check.check(end, run)
    size = math.prod(x.shape[1:])
    return BatchPaths(
        x=values,
        clock=times,
        start=times.start,
        end=times.end,
        states=model.states if model.states and len(model.states) == size else default_states(size),
        model=model.describe(),
        params=dict(model.params),
        method=scheme.name,
        dt=grid.dt,
        steps=grid.steps,
        seed=seed,
        engine=framework.name,
        bias=bias,
        replay=_Replay(stepper, x, grid, kept, seed, given),
    )


def _scheme(functions: Functions, method: str | None, is_given: bool, t: Array, x: Array) -> Scheme:
    is_flow, is_additive = functions.diffusion is None, functions.is_additive
    if method is None:
        if is_flow:
            return DOPRI5
        if not is_given and (is_additive or (functions.is_elementwise and functions.shared is None)):
            is_rough = functions.show is not unchanged and not is_additive
            return EULER if is_rough else SRA if is_additive else SRI
        return HEUN if functions.calculus != "ito" else EULER
    one_of(method, "method", NAMES)
    usable = [EULER, HEUN, *([DOPRI5] if is_flow else [MILSTEIN, SRA, SRA4] if is_additive else [MILSTEIN])]
    if method not in [scheme.name for scheme in usable] and functions.acts_elementwise(t, x):
        usable.append(SRI)
    for scheme in usable:
        if scheme.name == method:
            return scheme
    raise ValueError(
        f"method={method!r} cannot run this model on {functions.framework.name} arrays. It can use "
        f"{', '.join(repr(scheme.name) for scheme in usable)}; or leave method out"
    )


def _adaptive_grid(functions: Functions, x: Array, times: Times, rtol: Any, atol: Any) -> Grid:
    """The steps are found first and then taken again, so that derivatives see one plain loop."""
    rtol = positive_number(rtol, "rtol") if rtol else 1e-7
    scale = float(np.abs(np.asarray(functions.framework.known(x))).max()) or 1.0
    atol = positive_number(atol, "atol") if atol else max(rtol, functions.framework.epsilon) * scale
    sign, outputs = np.sign(times.end - times.start), times()
    ends = sign * np.array(
        [times.start, *(step.t for step in adaptive_steps(functions, x, outputs, rtol, atol))]
    )
    return _Found(times, np.diff(np.searchsorted(ends, sign * outputs)), sign * outputs, None, ends)


@dataclasses.dataclass(frozen=True, eq=False)
class _Found(Grid):
    """The uneven steps that error control took."""

    ends: Any = None

    @property
    def dt(self) -> float:
        return float(np.diff(self.ends).max())

    def step_times(self) -> np.ndarray:
        return self.ends


def _pilot(model: SDE, stepper: Stepper, x: Array, span: tuple[float, float]) -> tuple[Stepper, Array]:
    """A batch of a useful size, unless the functions hold data for each of the caller's paths."""
    framework = stepper.framework
    count = int(np.clip(_PILOT_NUMBERS // math.prod(x.shape[1:]), 64, _PILOT_PATHS))
    rows = framework.detached(x)[np.linspace(0, len(x) - 1, count).round().astype(int)]
    try:
        functions = functions_of(model, framework, rows, span)
        functions.drift(framework.array(span[0]), rows)
    except (ValueError, TypeError, RuntimeError):
        if len(x) < 16:
            raise ValueError(
                "these functions take only this batch, which is too small to choose a step; give dt"
            ) from None
        return stepper, x
    functions = dataclasses.replace(functions, is_elementwise=stepper.functions.is_elementwise)
    return Stepper(functions, stepper.scheme), rows


def _given(noise: Array, functions: Functions, x: Array) -> Array:
    """With a first axis for the steps."""
    shape = functions.noise_shape(x)
    if (
        functions.diffusion is None
        or len(noise) != len(x)
        or math.prod(noise.shape[2:]) != math.prod(shape[1:])
    ):
        wanted = (len(x), noise.shape[1], *(size for size in shape[1:] if size > 1))
        raise ValueError(
            f"noise has shape {tuple(noise.shape)}, but "
            + ("the model has no noise" if functions.diffusion is None else f"it must be {wanted}")
        )
    return noise.swapaxes(0, 1).reshape(noise.shape[1], *shape)


def _check_finite(values: Array, functions: Functions, times: Times, scheme: Scheme, grid: Grid) -> None:
    framework = functions.framework
    if framework.known(framework.module.isfinite(values[:, -1]).all()) in (None, True):
        return
    failed: Any = ~np.isfinite(np.asarray(framework.known(values))).reshape(*values.shape[:2], -1).all(axis=2)
    time, count = float(times()[failed.any(axis=0).argmax()]), int(failed[:, -1].sum())
    raise DivergenceError(
        f"{count:,} of {len(values):,} paths blew up, the first by t = {time:g}, with method {scheme.name!r} and "
        f"dt = {grid.dt:.4g}. Give a smaller dt, or leave dt out; check=False returns them as they are",
        time,
        count,
    )


class _Replay:
    """Gives the run's independent Brownian motions when called. A pickled one has let the model go."""

    def __init__(self, *run: Any) -> None:
        self._run = run

    def __reduce__(self) -> tuple[Any, ...]:
        return _Replay, ()

    def __call__(self) -> Array:
        if not self._run or not self._run[0].draws:
            raise ValueError("there is no Brownian path: the model has no noise, or the paths were pickled")
        stepper, x, grid, kept, seed, given = self._run
        framework, shape = stepper.framework, stepper.functions.noise_shape(x)
        normals, zero = framework.noise(seed), framework.array(np.zeros(shape))

        def advance(state: tuple[Array], number: Any, root: Array, *dW: Array) -> tuple[Array]:
            return (state[0] + (dW or stepper.increments(normals, number, root, x))[0],)

        inputs = [framework.array(np.diff(grid.step_times()) ** 0.5), *([] if given is None else [given])]
        path = framework.module.concatenate(
            [zero[:, None], framework.scan(advance, (zero,), inputs, kept)], axis=1
        )
        return path[:, :, 0] if stepper.functions.shared and shape[1] == 1 else path
