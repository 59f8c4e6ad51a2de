"""Users' functions of time, applied to whole arrays."""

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
    arrays = np.broadcast_arrays(*inputs, *varying.values())
    shape, count = arrays[0].shape, len(inputs)
    if not arrays[0].size:
        return np.empty(shape)

    def call(*values: Any) -> Any:
        return function(*values[:count], **{**named, **dict(zip(varying, values[count:], strict=True))})

    places = [np.unravel_index(k, shape) for k in np.linspace(0, arrays[0].size - 1, _PROBES).astype(int)]
    points = [[array[place] for array in arrays] for place in places]
    with np.errstate(all="ignore"):
        expected = [_one_number(call(*point), label) for point in points]
        try:
            values = np.broadcast_to(np.asarray(call(*inputs, *varying.values()), float), shape)
            slack = 1e-9 * np.abs(expected).max(where=np.isfinite(expected), initial=0)
            is_right = np.allclose([values[k] for k in places], expected, 0, slack, equal_nan=True)
        except (TypeError, ValueError, IndexError):
            is_right = False
        if not is_right:
            fixed = {name: value for name, value in named.items() if name not in varying}
            values = _traced(function, label, arrays, list(varying), fixed, points)
    if finite and not np.isfinite(values).all():
        place = np.unravel_index(np.argmin(np.isfinite(values)), shape)
        point = ", ".join(f"{array[place]:g}" for array in arrays)
        raise ValueError(f"{label} must be finite, but it is {values[place]} at ({point})")
    return values


def _one_number(value: Any, label: str) -> float:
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
