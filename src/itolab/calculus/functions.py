"""The caller's functions of the state, as formulas with names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import sympy

from itolab.calculus.algebra import fresh
from itolab.calculus.edges import smooth
from itolab.calculus.printing import Text
from itolab.calculus.reading import Reading
from itolab.calculus.roots import implied_positive
from itolab.calculus.trees import Expr, uses
from itolab.sde.model import SDE

PLACEHOLDER = "Brownian"
_NAMED = re.compile(r"\s*([^\W\d]\w*)\s*=(?!=)(.*)", re.DOTALL)


def read_functions(
    model: SDE, f: Any, x0: Any, t0: float | None = None, *, keep: bool = False
) -> tuple[Reading, dict[Expr, Expr], bool]:
    """The model, the functions by a symbol for each, and whether one was given rather than several."""
    reading = Reading(model, x0, t0, keep=keep)
    named, is_scalar = _formulas(reading, f)
    if positive := implied_positive([formula for _, formula in named], reading.system.states):
        reading = Reading(model, x0, t0, keep=keep, positive=positive)
        named, is_scalar = _formulas(reading, f)
    system, functions = reading.system, {}
    taken = system.names.union(model.params, *({s.name for s in g.free_symbols} for _, g in named))
    for k, (name, formula) in enumerate(named):
        if formula in system.states and name in (None, formula.name):
            functions[formula] = formula
            continue
        if name in taken:
            raise ValueError(f"the name {name} is in use; give the new variable another")
        if name is not None and not name.isidentifier():
            raise ValueError(f"{name!r} cannot name a state; choose a name such as Y")
        name = name or new_name("" if is_scalar else str(k + 1), taken)
        taken.add(name)
        functions[sympy.Symbol(name, real=True)] = smooth(formula, system)
    return reading, functions, is_scalar


def new_name(suffix: str, taken: set[str]) -> str:
    return next(
        (name for letter in "YZU" if (name := letter + suffix) not in taken), fresh(f"Y{suffix}", taken)
    )


def _formulas(reading: Reading, f: Any) -> tuple[list[tuple[str | None, Expr]], bool]:
    if f is None:
        return [(None, x) for x in reading.system.states], len(reading.states) == 1
    if callable(f) and not isinstance(f, sympy.Basic):
        found = reading.formulas_of(f, "f")
        return [(None, formula) for formula in found], len(found) == 1
    is_scalar = not isinstance(f, Mapping | list | tuple | sympy.MatrixBase)
    given = f.items() if isinstance(f, Mapping) else [(None, item) for item in ([f] if is_scalar else f)]
    named = []
    for name, item in given:
        if isinstance(item, str) and (match := _NAMED.fullmatch(item)):
            name, item = match.groups()
        named.append((name, reading.formula(item)))
    if not named:
        raise ValueError("f is empty; give a formula such as 'log(X)'")
    for _, formula in named:
        if not uses(formula, reading.system.variables) and formula.free_symbols - reading.system.symbols:
            names = [x.name for x in reading.system.rows if x.name != PLACEHOLDER]
            raise ValueError(f"f is {Text()(formula)}, which has none of t, {', '.join(names)}")
    return named, is_scalar
