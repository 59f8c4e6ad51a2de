"""Lamperti's transform."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import sympy

from itolab.calculus.algebra import reduced, tidy
from itolab.calculus.antiderivatives import oriented
from itolab.calculus.differential import Differential, differential_of
from itolab.calculus.edges import refuse_boundary
from itolab.calculus.functions import new_name
from itolab.calculus.printing import Text
from itolab.calculus.reading import Reading, checked_model
from itolab.calculus.reduction import common_shape, straightened
from itolab.calculus.rewriting import Change, as_model, changed, inside
from itolab.calculus.roots import implied_positive, restricted
from itolab.calculus.starts import start_of
from itolab.calculus.system import NoClosedFormError, System
from itolab.calculus.trees import Expr, uses
from itolab.sde.model import SDE


def lamperti(model: SDE | str, *, x0: Any = None) -> Differential:
    """The change of variable ``Y = ∫ dx / g(t, x)``, after which the noise has unit size.

    In several dimensions, each component's noise must depend on that component alone. ``x0`` picks the
    interval where g has several between its zeros.

    >>> lamperti("dX = mu*X*dt + sigma*X*dW").function
    log(X)/sigma
    """
    sde = checked_model(model)
    reading = Reading(sde, x0)
    functions = _unit_noise_maps(reading, x0)
    if positive := implied_positive(list(functions.values()), reading.system.states):
        reading = Reading(sde, x0, positive=positive)
        functions = _unit_noise_maps(reading, x0)
    refuse_boundary(reading, "Lamperti's transform")
    system, title = reading.system, "Lamperti's transform"
    build = functools.partial(_model_with_unit_noise, sde, system, functions)
    return differential_of(title, system, functions, len(functions) == 1, build, shows_new_variables=True)


def _model_with_unit_noise(model: SDE, system: System, maps: Mapping[Expr, Expr]) -> tuple[Change, SDE]:
    change = changed(system, maps, {}, [x for f in maps.values() for x in restricted(f)])
    return change, as_model(change.system, model)


def _unit_noise_maps(reading: Reading, x0: Any) -> dict[Expr, Expr]:
    system, functions = reading.system, {}
    start = start_of(reading, x0, 0.0).values
    for k, x in enumerate(system.states):
        noise = system.rows[x].noise
        if all(g == 0 for g in noise):
            functions[x] = x
            continue
        shape = common_shape(noise, x)
        if shape is None or uses(shape, set(system.rows) - {x}):
            shape = sympy.sqrt(tidy(system.covariation(noise, noise), [x]))
        scales = [reduced(g / shape) for g in noise if g != 0]
        size = tidy(
            sympy.sqrt(tidy(system.covariation(*[[g if g == 0 else g / shape for g in noise]] * 2), [x])), [x]
        )
        size = scales[0] if len(scales) == 1 else size
        if others := [y.name for y in system.states if y != x and uses(shape * size, [y])]:
            raise ValueError(
                f"the noise in {x} depends on {others[0]}; Lamperti's transform needs each component's noise "
                "to depend on that component alone"
            )
        known = {x: start[x].evalf(40)} if start[x].is_number else {}
        point, h = next(inside(system.behind(x), [x, 1 / shape], known), None), straightened(shape, x)
        if h is None or point is None:
            raise NoClosedFormError(f"no formula was found for the integral of {Text()(1 / shape)} over {x}")
        name = new_name("" if len(system.states) == 1 else str(k + 1), system.names)
        functions[sympy.Symbol(name, real=True)] = tidy(oriented(h, x, point) / size, system.variables)
    if all(y == f for y, f in functions.items()):
        raise ValueError("the model has no noise, so it has no Lamperti transform")
    return functions
