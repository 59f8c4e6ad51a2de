"""Users' functions of time, applied to whole arrays."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from itolab.core.checks import real_number

_PROBES = 4


def elementwise(
    function: Callable[..., Any],
    label: str,
    *inputs: Any,
    named: Mapping[str, Any] | None = None,
    finite: bool = True,
) -> np.ndarray:
    """``function(*inputs, **named)`` at each element of the broadcast arrays.

    A function written for one point, with ``min``, ``if`` or ``math.exp``, is traced.
    """
    named = named or {}
    varying = {name: value for name, value in named.items() if isinstance(value, np.ndarray)}
    whole, count = np.broadcast(*inputs, *varying.values()), len(inputs)
    shape, parts = whole.shape, whole.iters
    if not whole.size:
        return np.empty(shape)

    def call(*values: Any) -> Any:
        return function(*values[:count], **{**named, **dict(zip(varying, values[count:], strict=True))})

    places = [k * (whole.size - 1) // (_PROBES - 1) for k in range(_PROBES)]
    points = [[part[place] for part in parts] for place in places]
    with np.errstate(all="ignore"):
        expected = [_one_number(call(*point), label) for point in points]
        try:
            values = np.asarray(call(*inputs, *varying.values()), float)
            values = values.view() if values.shape == shape else np.broadcast_to(values, shape)
            values.flags.writeable = False  # it may be the caller's own array
            is_right = _agree([values.item(k) for k in places], expected)
        except (TypeError, ValueError, IndexError):
            is_right = False
        if not is_right:
            fixed = {name: value for name, value in named.items() if name not in varying}
            arrays = np.broadcast_arrays(*inputs, *varying.values())
            values = _traced(function, label, arrays, list(varying), fixed, points)
    if finite and not np.isfinite(values).all():
        place = int(np.argmin(np.isfinite(values)))
        point = ", ".join(f"{part[place]:g}" for part in parts)
        raise ValueError(f"{label} must be finite, but it is {values.item(place)} at ({point})")
    return values


def _agree(found: list[float], expected: list[float]) -> bool:
    slack = 1e-9 * max([abs(x) for x in expected if math.isfinite(x)], default=0)
    pairs = zip(found, expected, strict=True)
    return all(a == b or abs(a - b) <= slack or (math.isnan(a) and math.isnan(b)) for a, b in pairs)


def _one_number(value: Any, label: str) -> float:
    if isinstance(value, float):
        return float(value)
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "fiub":
        raise ValueError(f"{label} must return one real number for each point, got {value!r}")
    return float(array.flat[0])


def _traced(
    function: Callable[..., Any],
    label: str,
    arrays: Any,
    names: list[str],
    fixed: Mapping[str, Any],
    points: list[list[Any]],
) -> np.ndarray:
    from itolab.expr.arguments import Arguments
    from itolab.expr.nodes import symbol
    from itolab.expr.tensor import Tensor
    from itolab.expr.tracing import trace
    from itolab.sde.reading import evaluator_of

    keys, arguments, count = [f"$input{k}" for k in range(len(arrays))], Arguments(), len(arrays) - len(names)
    tensors = [Tensor.full((), symbol(key)) for key in keys]
    samples = [dict(zip(keys, point, strict=True)) for point in points]
    named = {**fixed, **dict(zip(names, tensors[count:], strict=True))}
    result = trace(function, tensors[:count], named, arguments, lambda: samples, label)
    inputs = {key: array.ravel() for key, array in zip(keys, arrays, strict=True)}
    (values,) = evaluator_of((result.scalars()[0],))({**arguments.values, **inputs})
    return np.broadcast_to(values, arrays[0].size).reshape(arrays[0].shape)


def is_nonzero(values: Any) -> bool:
    """`numpy.any`, without its microseconds for one number."""
    return bool(values.any() if isinstance(values, np.ndarray) else values)


def number_or_function(value: Any, name: str) -> Any:
    return value if callable(value) else real_number(value, f"{name}, if it is no function of time,")


def central_difference(function: Callable[[float], Any], x: float, step: float = 1e-3) -> Any:
    """The derivative to fourth order, for what has no graph. ``step`` is relative."""
    h = step * (abs(x) or 1e-2)
    near, far = (function(x + k * h) - function(x - k * h) for k in (1, 2))
    return (8 * near - far) / (12 * h)
