"""Integrals and quadratic variation along sampled paths. Nothing here loads SymPy."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from itolab.core.checks import one_of, real_array
from itolab.core.errors import did_you_mean
from itolab.core.paths import Paths

WEIGHTS = {"ito": 0.0, "itô": 0.0, "stratonovich": 0.5, "backward": 1.0}
"""The weight of the integrand's value at the right end of each step."""


def integral(
    integrand: Any, integrator: Any, *, calculus: str = "ito", axis: int | None = None
) -> np.ndarray:
    """The running integral ``∫ H dX`` along sampled paths: 0 at the first time, and the whole at the last.

    Parameters
    ----------
    integrand : H at the same times, as an array, a number or a `Paths`; or a formula or a function of
        ``(x)`` or ``(t, x)``, which is evaluated along the integrator.
    integrator : X, as a `Paths` or an array such as ``p.brownian()`` or ``p.t``. The components of a vector
        are integrated one by one.
    calculus : ``"ito"`` takes H at the left end of each step, ``"backward"`` at the right, and
        ``"stratonovich"`` the mean of the two.
    axis : the axis of time. By default it is as in ``Paths.x``: 1, or 0 for a single path.

    The sums differ from the integral by about the square root of the step, unless H is smooth in time.

    >>> integral([0, 1, 3], [0, 1, 3]), integral([0, 1, 3], [0, 1, 3], calculus="stratonovich")
    (array([0., 0., 2.]), array([0. , 0.5, 4.5]))
    """
    weight = WEIGHTS[one_of(calculus.lower() if isinstance(calculus, str) else calculus, "calculus", WEIGHTS)]
    if isinstance(integrand, str) or callable(integrand):
        integrand = _along(integrand, integrator)
    h, x, axis = _aligned(integrand, integrator, ("integrand", "integrator"), axis)
    return _checked(running_sum(h, x, weight, axis), axis, integrand=integrand, integrator=integrator)


def quadratic_variation(x: Any, *, axis: int | None = None) -> np.ndarray:
    """The running sum of squared increments, shaped like ``x``. ``axis`` is as for `integral`.

    For a diffusion it tends to ``∫ g² dt``, with a relative error of about ``sqrt(2 / steps)``.

    >>> quadratic_variation([0, 1, 3, 2])
    array([0., 1., 5., 6.])
    """
    values, _, axis = _aligned(x, None, ("x", "x"), axis)
    return _checked(_accumulated(values, values, axis, -1.0, 1.0), axis, x=x)


def covariation(x: Any, y: Any = None, *, axis: int | None = None) -> np.ndarray:
    """The running sum of products of increments. ``axis`` is as for `integral`.

    Without ``y``, the last axis of ``x`` holds components, and the result has a matrix for each time.

    >>> covariation([0, 1, 3], [0, -1, 1])
    array([ 0., -1.,  3.])
    """
    a, b, axis = _aligned(x, y, ("x", "y"), axis)
    if y is None:
        if axis == a.ndim - 1:
            raise ValueError("x has one component; give y too, or use quadratic_variation")
        shape = (*a.shape, a.shape[-1])
        a, b = np.broadcast_to(a[..., :, None], shape), np.broadcast_to(a[..., None, :], shape)
    return _checked(_accumulated(a, b, axis, -1.0, 1.0), axis, x=x, y=y)


def running_sum(h: np.ndarray, x: np.ndarray, weight: float, axis: int) -> np.ndarray:
    """`integral` for arrays of one shape, with no checks."""
    return _accumulated(h, x, axis, 1 - weight, weight)


def _accumulated(a: np.ndarray, b: np.ndarray, axis: int, left: float, right: float) -> np.ndarray:
    from itolab.calculus.sums import accumulated  # formulas need no compiler

    return accumulated(a, b, axis, left, right)


def _checked(sums: np.ndarray, axis: int, **given: Any) -> np.ndarray:
    """A NaN or inf among the inputs reaches the last sum, which saves looking at them all."""
    if not np.isfinite(sums.take(-1, axis)).all():
        for name, values in given.items():
            real_array(_values(values, name), name)
    return sums


def _values(given: Any, name: str) -> np.ndarray:
    values = given.x if isinstance(given, Paths) else given
    is_ready = type(values) is np.ndarray and values.dtype == np.float64 and values.size > 0
    return values if is_ready else real_array(values, name)


def _aligned(a: Any, b: Any, names: tuple[str, str], axis: int | None) -> tuple[np.ndarray, np.ndarray, int]:
    """Arrays of one shape, and the axis of time. One path serves many, and a scalar serves each component."""
    if isinstance(a, Paths) and isinstance(b, Paths) and not np.array_equal(a.t, b.t):
        raise ValueError(f"{names[0]} and {names[1]} were sampled at different times")
    x = _values(a, names[0])
    y = x if b is None else _values(b, names[1])
    rank = max(x.ndim, y.ndim)
    if axis is None:
        axis = min(1, rank - 1)
    if not (isinstance(axis, int | np.integer) and -rank <= axis < rank) or y.ndim == 0:
        raise ValueError(f"{names[1]} needs an axis of time, but has shape {y.shape} and axis={axis}")
    axis %= rank

    if x.shape == y.shape and x.shape[axis] > 1:
        return x, y, axis

    def padded(values: np.ndarray) -> np.ndarray:
        leading = (1,) * axis if values.ndim == 1 else ()
        return values.reshape(leading + values.shape + (1,) * (rank - len(leading) - values.ndim))

    try:
        shape = np.broadcast_shapes(padded(x).shape, padded(y).shape)
    except ValueError:
        raise ValueError(
            f"{names[0]} has shape {x.shape} and {names[1]} {y.shape}; give values at the same times, "
            "not increments"
        ) from None
    if padded(y).shape[axis] < 2:
        raise ValueError(f"{names[1]} needs two or more times along axis {axis}, got shape {y.shape}")
    return np.broadcast_to(padded(x), shape), np.broadcast_to(padded(y), shape), axis


def takes_time(function: Callable[..., Any], parameters: Collection[str] = ()) -> bool:
    """Whether a function is of ``(t, x)`` rather than of ``(x)`` and parameters."""
    try:
        first, second, *_ = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return False
    is_state = second.default is second.empty and second.name not in parameters
    return is_state and (first.name in ("t", "s", "time", "_") or second.name == "t")


def _along(f: Any, integrator: Any) -> np.ndarray:
    """A formula or function along the integrator. Functions get all values at once, with components first."""
    paths = integrator if isinstance(integrator, Paths) else None
    x = real_array(integrator if paths is None else paths.x, "integrator")
    if callable(f):
        state = np.moveaxis(x, -1, 0) if x.ndim == 3 else x
        if takes_time(f) and paths is None:
            raise ValueError("an array has no times, so the integrand cannot use t; give its values instead")
        values = np.asarray(f(paths.t, state) if paths is not None and takes_time(f) else f(state))
        return np.moveaxis(values, 0, -1) if values.ndim == 3 else values

    from itolab.expr.evaluate import evaluate
    from itolab.expr.text import parse_expression
    from itolab.expr.walk import symbols_in

    known: dict[str, Any] = dict.fromkeys(("W", "X", "x"), x)
    if paths is not None:
        known = {name: value for name, value in paths.params.items() if isinstance(value, int | float)}
        known |= {"t": paths.t, **{name: paths[name] for name in paths.states}}
    formula = parse_expression(f)
    names = [symbol.attr for symbol in symbols_in([formula])]
    for name in names:
        if name not in known:
            raise ValueError(
                f"the integrand names {name!r}, but only {', '.join(known)} have values.{did_you_mean(name, known)}"
            )
    inputs = np.broadcast_arrays(*[np.asarray(known[name], dtype=float) for name in names])
    (values,) = evaluate([formula], {name: value.ravel() for name, value in zip(names, inputs, strict=True)})
    return values.reshape(inputs[0].shape) if names else values.reshape(())
