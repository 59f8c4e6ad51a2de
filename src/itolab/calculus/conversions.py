"""Between Itô's calculus and Stratonovich's."""

from __future__ import annotations

import functools
from typing import Any

from itolab.calculus.differential import Differential, tidied
from itolab.calculus.reading import Reading, checked_model
from itolab.calculus.rewriting import Change, as_model
from itolab.calculus.system import System
from itolab.sde.model import SDE


def to_ito(model: SDE | str, *, x0: Any = None) -> Differential:
    """The same process as an Itô equation: Stratonovich terms add ``½ Σ (∂ⱼGᵢₖ) Cₖₗ Gⱼₗ`` to the drift.

    >>> to_ito("dX = sigma*X ∘ dW")
    Differential: Itô form
      dX = sigma^2*X/2*dt + sigma*X*dW
    """
    return _converted(checked_model(model), x0, "ito")


def to_stratonovich(model: SDE | str, *, x0: Any = None) -> Differential:
    """The same process as a Stratonovich equation, for which the ordinary chain rule holds.

    >>> to_stratonovich("dX = mu*X*dt + sigma*X*dW").drift
    X*(mu - sigma**2/2)
    """
    return _converted(checked_model(model), x0, "stratonovich")


def _converted(model: SDE, x0: Any, calculus: str) -> Differential:
    is_ringed = calculus == "stratonovich"
    system = _in_calculus(Reading(model, x0).system, is_ringed)
    functions, rows = {x: x for x in system.states}, {x: system.rows[x] for x in system.states}
    title = "Stratonovich form" if is_ringed else "Itô form"
    build = functools.partial(_model_in_calculus, model, x0, is_ringed)
    return Differential(title, system, functions, rows, len(rows) == 1, build, calculus)


def _in_calculus(system: System, is_ringed: bool) -> System:
    rows = {x: system.rows[x] for x in system.states}
    if is_ringed:
        rows = {x: r._replace(drift=r.drift - system.correction(r.noise)) for x, r in rows.items()}
    return system.with_rows(rows)


def _model_in_calculus(model: SDE, x0: Any, is_ringed: bool) -> tuple[Change, SDE]:
    general = _in_calculus(Reading(model, x0, keep=True).system, is_ringed)
    general = general.with_rows(tidied({x: general.rows[x] for x in general.states}, general))
    start = model.params[model.x0] if isinstance(model.x0, str) else model.x0
    start = start(0.0) if callable(start) else start
    options = {"boundary": model.boundary, "name": model.name, "x0": start}
    return Change(general, {}), as_model(general, model, stratonovich=is_ringed, **options)
