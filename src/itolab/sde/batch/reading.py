"""From a model to its `Functions`: the caller's own are called on the batch, and graphs are evaluated on it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from itolab.core.checks import real_array
from itolab.engine.frameworks import Array, DifferentiableEvaluator, Framework, carries_gradient
from itolab.expr.nodes import Node
from itolab.expr.tensor import Tensor
from itolab.expr.walk import symbols_in
from itolab.random.philox import LANE
from itolab.sde.batch.functions import Field, Functions, as_result, like_state, unchanged
from itolab.sde.binding import bind
from itolab.sde.coefficients import TIME
from itolab.sde.correlation import factor_of, for_noises
from itolab.sde.equation import Equation
from itolab.sde.model import SDE
from itolab.sde.parameters import PerPath, Wanted, check_given
from itolab.sde.reading import state_inputs
from itolab.sde.recipe import Recipe, check_horizon

_COMPILED_SIZE = 8
_UNKNOWN = 0.37
"""Stands for a number that JAX is tracing, while the model's structure is read."""


def functions_of(model: SDE, framework: Framework, x: Array, span: tuple[float, float]) -> Functions:
    """For batches like ``x``. With NumPy, the model's functions see one state at a time, as always."""
    if model.jumps or model.boundary or model.kind == "fractional":
        feature = "jumps" if model.jumps else "a boundary" if model.boundary else "fractional noise"
        raise ValueError(
            f"a model with {feature} cannot run on a batch of {framework.name} arrays; "
            "simulate it from x0=il.PerPath(array)"
        )
    check_horizon(model, span)
    check_given(model.wanted, model.params)
    is_graph = model.system is not None or any(isinstance(f, str) for f in (model.drift, model.diffusion))
    if is_graph or framework.name == "numpy":
        return _from_graph(model, framework, x, span)
    if isinstance(model.drift, Recipe):
        return model.drift.functions(model, framework, x, span) or _from_graph(model, framework, x, span)
    return _from_callables(model, framework, x, span)


def with_parameters(function: Any, wants: Wanted, params: Mapping[str, Any], framework: Framework) -> Field:
    """A function of ``(t, x)`` alone."""
    named = {}
    for name in params if wants.accepted is None else params.keys() & wants.accepted:
        value = params[name].values if isinstance(params[name], PerPath) else params[name]
        is_real = isinstance(value, np.ndarray) and value.dtype.kind == "f"
        named[name] = framework.array(value) if is_real else value
    return lambda t, x: function(t, x, **named)


def _from_callables(model: SDE, framework: Framework, x: Array, span: tuple[float, float]) -> Functions:
    if model.domain is not None:
        raise ValueError("domain= cannot be kept for functions of a batch; clip x inside them")

    def read(label: str) -> Field:
        given = getattr(model, label)
        if callable(given):
            function = with_parameters(given, model.wants[label], model.params, framework)
            return lambda t, y: as_result(function(t, y), label, framework)
        constant = framework.array(given if carries_gradient(given) else real_array(given, label))
        return lambda t, y: constant + 0 * y if label == "drift" else constant

    drift = like_state(read("drift"), "drift", framework)
    is_steady = not callable(model.diffusion)
    if is_steady and not carries_gradient(model.diffusion) and not np.any(np.asarray(model.diffusion)):
        return Functions(framework, drift)
    stated, t = read("diffusion"), framework.array(span[0])
    is_additive = is_steady or not framework.depends_on_input(lambda y: stated(t, y), x)
    noises = _shared_noises(lambda y: tuple(stated(t, y).shape), x, is_steady, is_additive)
    diffusion = stated
    if model.corr is not None:
        if x.ndim != 2:
            raise ValueError(f"corr needs a batch of vectors, (paths, d), but x0 has shape {tuple(x.shape)}")
        is_own, noises = noises is None, noises or x.shape[1]
        factor = framework.array(factor_of(for_noises(model.corr, noises), "corr"))

        def diffusion(t: Array, y: Array) -> Array:
            return stated(t, y)[..., None] * factor if is_own else stated(t, y) @ factor

    shared = None if noises is None else (len(x), 1, noises)
    return Functions(framework, drift, diffusion, shared, is_additive, x.ndim == 1, is_steady, model.calculus)


def _shared_noises(
    shape_at: Callable[[Array], tuple[int, ...]], x: Array, is_steady: bool, is_additive: bool
) -> int | None:
    """How many, if the diffusion is a matrix."""
    shape, batch = shape_at(x), tuple(x.shape)
    if x.ndim == 2 and len(shape) == 3 and shape[0] in (1, len(x)) and shape[1] == batch[1]:
        return shape[2]
    fits = len(shape) <= x.ndim and all(a in (1, b) for a, b in zip(shape[::-1], batch[::-1], strict=False))
    if x.ndim == len(shape) == 2 and shape[0] == batch[1]:
        if is_steady or not fits:
            return shape[1]
        # With as many paths as components, only another batch tells a matrix from a row for each path.
        if is_additive and shape_at(x[[0, *range(len(x))], :]) == shape:
            return shape[1]
    if not fits:
        raise ValueError(
            f"diffusion has shape {shape}, but for a batch of shape {batch} it must broadcast to that for a noise "
            "each, or be (paths, d, m) or (d, m) for m shared noises"
        )
    return None


@functools.lru_cache(maxsize=8)
def _drift_and_divergence(equation: Equation) -> tuple[Node, ...]:
    slopes = [row[k] for k, row in enumerate(equation.jacobian(TIME, equation.x))]
    return *equation.drift(TIME, equation.x).scalars(), sum(slopes[1:], slopes[0])


def _continuity(equation: Equation, values: Mapping[str, Any], t: Array, x: Array) -> Array:
    from itolab.engine.compiled import evaluate_compiled

    inputs = {**values, **state_inputs(x[:, : equation.size]), TIME.attr: t}
    columns = np.array(evaluate_compiled(_drift_and_divergence(equation), inputs))
    return np.broadcast_to(columns.T, (len(x), len(columns)))


def _from_graph(model: SDE, framework: Framework, x: Array, span: tuple[float, float]) -> Functions:
    states = model.states
    is_scalar = x.ndim == 1 if states is None else len(states) == 1
    if not is_scalar and (x.ndim != 2 or x.shape[1] != len(states or x[0])):
        raise ValueError(
            f"the batch must have shape (paths, {len(states) if states else 'd'}), got {tuple(x.shape)}"
        )
    size = 1 if is_scalar else x.shape[1]
    live = {name: value for name, value in model.params.items() if carries_gradient(value)}
    for name, value in live.items():
        if value.ndim:
            raise ValueError(f"parameter {name} must be one number, got shape {tuple(value.shape)}")
    numbers = {name: framework.known(value) for name, value in live.items()}
    plain = model.with_params(
        {name: _UNKNOWN if v is None or not v else float(v) for name, v in numbers.items()}
    )
    start = framework.known(x)
    start = np.full((1, size), _UNKNOWN) if start is None else start.reshape(-1, size)
    problem = bind(plain, PerPath(start[:, 0] if is_scalar else start), None, (min(span), max(span)), key=0)
    equation, xp = problem.equation, framework.module
    values = {**problem.values, **live, LANE.attr: np.arange(len(start)) if problem.per_path else 0}
    if live and equation.mixing is not None and model.system is not None:
        for name in live.keys() & {node.attr for node in symbols_in(model.system.correlations.values())}:
            raise ValueError(
                f"parameter {name} sets a correlation, which has no gradient; give a plain number"
            )

    def field(tensor: Tensor, columns: tuple[int, ...] = ()) -> Field:
        evaluator = DifferentiableEvaluator(tensor.parts(), framework)

        def evaluated(t: Array, y: Array) -> Array:
            rows = y.reshape(-1, size)
            parts = evaluator({**values, **state_inputs(rows), TIME.attr: t})
            if tensor.parts()[0].size:
                joined = xp.broadcast_to(parts[0].T, (len(rows), tensor.size))
            else:
                joined = xp.stack([xp.broadcast_to(part, (len(rows),)) for part in parts], axis=-1)
            return joined.reshape((*y.shape, *columns))

        return evaluated

    if framework.name != "numpy" and any(callable(value) for value in problem.values.values()):
        raise ValueError(f"part of this model cannot be traced, so it cannot run on {framework.name} arrays")
    drift = field(equation.drift(TIME, equation.x))
    settle, show = unchanged, unchanged
    if equation.domain:
        mirrored, clipped = field(equation.domain.mirror(equation.x)), field(equation.domain.clip(equation.x))
        settle, show = (lambda x: mirrored(0.0, x)), (lambda x: clipped(0.0, x) + 0 * x)
    structure = problem.structure
    if structure.deterministic:
        is_plain = not problem.per_path and not any(map(callable, values.values()))
        can_compile = framework.name == "numpy" and size <= _COMPILED_SIZE and is_plain
        continuity = functools.partial(_continuity, equation, values) if can_compile else None
        return Functions(framework, drift, settle=settle, show=show, continuity=continuity)
    if equation.has_separate_noises:
        diffusion, shared = field(equation.diffusion(TIME, equation.x)), None
    else:
        diffusion = field(equation.loadings(TIME, equation.x), (equation.noises,))
        shared = (*(x.shape if is_scalar else (len(x), 1)), equation.noises)
    is_elementwise = is_scalar or (shared is None and structure.diagonal)
    is_steady = structure.additive and structure.time_homogeneous
    return Functions(
        framework,
        drift,
        diffusion,
        shared,
        structure.additive,
        is_elementwise,
        is_steady,
        "ito",
        settle,
        show,
    )
