"""Itô's lemma."""

from __future__ import annotations

import functools
import re
from typing import Any

from itolab.calculus.algebra import exact
from itolab.calculus.differential import Differential, differential_of
from itolab.calculus.edges import refuse_boundary
from itolab.calculus.functions import PLACEHOLDER, read_functions
from itolab.calculus.reading import checked_model
from itolab.calculus.rewriting import Change, as_model, changed
from itolab.calculus.system import NoClosedFormError
from itolab.sde.model import SDE

_MOTION = re.compile(r"\b([WB]\d*)(?:_t)?\b")


def ito(model: SDE | str, f: Any = None, *, x0: Any = None) -> Differential:
    """Itô's lemma: the differential of a function of time, the states and the Brownian motions.

    ``df = (∂f/∂t + Σ aᵢ ∂ᵢf + ½ Σ (G C Gᵀ)ᵢⱼ ∂ᵢ∂ⱼf) dt + Σ ∂ᵢf Gᵢₖ dWₖ``, where C is the noises'
    correlation. A jump adds the change that it makes in f.

    Parameters
    ----------
    model : an `SDE`, or its equations. In a formula alone, W, B, W1 and so on are Brownian motions.
    f : a formula such as ``"log(X)"`` or ``"Y = log(X)"``, a SymPy expression, a function of ``(x)`` or
        ``(t, x)``, a list of them, or a dict of them by name.
    x0 : gives the dimension of a model that has no ``states``.

    >>> ito("dX = mu*X*dt + sigma*X*dW", "log(X)").drift
    mu - sigma**2/2
    >>> ito("W^3")
    Differential: Itô's lemma
      Y = W^3
      dY = 3*W*dt + 3*W^2*dW
    """
    if f is None:
        if isinstance(model, SDE) or (isinstance(model, str) and re.match(r"\s*d\w+[^=]*=", model)):
            raise TypeError("ito needs a function of the state, as in ito(model, 'log(X)')")
        motions = sorted(set(_MOTION.findall(str(model)))) or ["W"]
        model, f = f"d{PLACEHOLDER} = " + " + ".join(f"d{w}" for w in motions), model
    sde = checked_model(model)
    reading, functions, is_scalar = read_functions(sde, f, x0)
    refuse_boundary(reading, "Itô's lemma", list(functions.values()))

    build = functools.partial(_model_of_functions, sde, f, x0)
    return differential_of("Itô's lemma", reading.system, functions, is_scalar, build)


def _model_of_functions(model: SDE, f: Any, x0: Any) -> tuple[Change, SDE]:
    # With the parameters kept as symbols, the new model has them too.
    general, maps, _ = read_functions(model, f, x0, keep=True)
    known = {p: model.params.get(p.name) for p in general.system.parameters}
    known = {p: exact(x) for p, x in known.items() if isinstance(x, int | float)}
    try:
        change = changed(general.system, maps, known)
    except NoClosedFormError:
        reading, maps, _ = read_functions(model, f, x0)
        change = changed(reading.system, maps, {})
    return change, as_model(change.system, model)
