"""Itô's lemma, and what follows at once from it: the two calculi and Lamperti's transform."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from sympy import S

from itolab.calculus.algebra import exact, fresh, plain, reduced, tidy
from itolab.calculus.antiderivatives import oriented
from itolab.calculus.edges import refuse_boundary, smooth
from itolab.calculus.printing import Derived, Text
from itolab.calculus.reading import Reading, checked_model, implied_positive, restricted
from itolab.calculus.reduction import common_shape, straightened
from itolab.calculus.rewriting import Change, as_model, changed, inside
from itolab.calculus.starts import start_of
from itolab.calculus.system import NoClosedFormError, Row, System
from itolab.calculus.trees import Expr, uses
from itolab.sde.model import SDE

_MOTION = re.compile(r"\b([WB]\d*)(?:_t)?\b")
_PLACEHOLDER = "Brownian"
_NAMED = re.compile(r"\s*([^\W\d]\w*)\s*=(?!=)(.*)", re.DOTALL)


@dataclass(frozen=True, eq=False, repr=False)
class Differential(Derived):
    """``dY = drift dt + diffusion dW + jumps dN``, for one function of the state or several.

    For one function, the formulas below are SymPy expressions, and for several they are column matrices.
    """

    title: str
    system: System
    functions: Mapping[Expr, Expr]
    rows: Mapping[Expr, Row]
    is_scalar: bool
    build: Callable[[], tuple[Change, SDE]]
    calculus: str = "ito"
    shows_new_variables: bool = False

    @property
    def function(self) -> Expr:
        """Y, in terms of the old states."""
        return self._public([[f] for f in self.functions.values()])

    @property
    def drift(self) -> Expr:
        """The factor of dt, in terms of the old states."""
        return self._public([[row.drift] for row in self.rows.values()])

    @property
    def diffusion(self) -> Expr:
        """The factor of dW. With several noises it is a matrix, with a column for each of `noises`."""
        return self._public([row.noise or [S.Zero] for row in self.rows.values()])

    @property
    def jumps(self) -> Expr:
        """The change at a jump, in terms of its size ``z``, with a column for each kind of jump."""
        return self._public([row.jumps or [S.Zero] for row in self.rows.values()])

    @property
    def noises(self) -> tuple[Expr, ...]:
        return tuple(map(plain, self.system.noises))

    @property
    def correlation(self) -> Expr:
        """The matrix of the noises' correlations."""
        return plain(self.system.correlation)

    @property
    def variance(self) -> Expr:
        """The rate of the Brownian terms' quadratic variation; a matrix for several functions."""
        system, rows = self.system, self.rows.values()
        return self._public(
            [[tidy(system.covariation(a.noise, b.noise), system.variables) for b in rows] for a in rows]
        )

    @property
    def model(self) -> SDE:
        """The equation in the new variables, with any old states that it still needs."""
        return self._built[1]

    @property
    def inverse(self) -> dict[str, Expr]:
        """Each old state that a new variable has replaced, by name, in terms of the new ones."""
        return {x.name: plain(f) for x, f in self._built[0].inverse.items()}

    @functools.cached_property
    def _built(self) -> tuple[Change, SDE]:
        try:
            return self.build()
        except NoClosedFormError as error:
            raise NoClosedFormError(f"this differential is no model of its own: {error}") from None

    def _public(self, rows: Sequence[Sequence[Expr]]) -> Expr:
        matrix = plain(sympy.ImmutableMatrix(rows))
        return matrix[0] if self.is_scalar and len(matrix) == 1 else matrix

    def _headline(self) -> str:
        return self.title

    def _lines(self, show: Any) -> list[str]:
        system, rows = self.system, self.rows
        show = type(show)(last=[*system.variables, *rows])
        if self.shows_new_variables:
            try:
                system = self._built[0].system
                rows = {y: system.rows[y] for y in rows}
            except NoClosedFormError:
                pass
        lines = [f"{show(y)} = {show(f)}" for y, f in self.functions.items() if y != f]
        ringed = self.calculus == "stratonovich"
        lines += [f"{show.d(y)} = {show.row(row, system, stratonovich=ringed)}" for y, row in rows.items()]
        used = [w for k, w in enumerate(system.noises) if any(row.noise[k] != 0 for row in rows.values())]
        operands = [x for f in self.functions.values() for x in restricted(f) if uses(x, self.system.rows)]
        operands = [x for x in dict.fromkeys(operands) if x.is_Symbol or not x.is_positive]
        return (
            lines + show.correlations(system, used) + show.jumps(system) + show.conditions("while", operands)
        )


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
        model, f = f"d{_PLACEHOLDER} = " + " + ".join(f"d{w}" for w in motions), model
    sde = checked_model(model)
    reading, functions, is_scalar = read_functions(sde, f, x0)
    refuse_boundary(reading, "Itô's lemma", list(functions.values()))

    build = functools.partial(_model_of_functions, sde, f, x0)
    return _differential("Itô's lemma", reading.system, functions, is_scalar, build)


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


def _differential(
    title: str, system: System, functions: Mapping[Expr, Expr], is_scalar: bool, build: Any, **options: Any
) -> Differential:
    rows = {y: system.differential(f).map(lambda e: tidy(e, system.variables)) for y, f in functions.items()}
    return Differential(title, system, functions, rows, is_scalar, build, **options)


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
        name = name or _new_name("" if is_scalar else str(k + 1), taken)
        taken.add(name)
        functions[sympy.Symbol(name, real=True)] = smooth(formula, system)
    return reading, functions, is_scalar


def _new_name(suffix: str, taken: set[str]) -> str:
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
            names = [x.name for x in reading.system.rows if x.name != _PLACEHOLDER]
            raise ValueError(f"f is {Text()(formula)}, which has none of t, {', '.join(names)}")
    return named, is_scalar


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
    return system.with_rows({x: r.map(lambda e: tidy(e, system.variables)) for x, r in rows.items()})


def _model_in_calculus(model: SDE, x0: Any, is_ringed: bool) -> tuple[Change, SDE]:
    general = _in_calculus(Reading(model, x0, keep=True).system, is_ringed)
    start = model.params[model.x0] if isinstance(model.x0, str) else model.x0
    start = start(0.0) if callable(start) else start
    options = {"boundary": model.boundary, "name": model.name, "x0": start}
    return Change(general, {}), as_model(general, model, stratonovich=is_ringed, **options)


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
    return _differential(title, system, functions, len(functions) == 1, build, shows_new_variables=True)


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
        name = _new_name("" if len(system.states) == 1 else str(k + 1), system.names)
        functions[sympy.Symbol(name, real=True)] = tidy(oriented(h, x, point) / size, system.variables)
    if all(y == f for y, f in functions.items()):
        raise ValueError("the model has no noise, so it has no Lamperti transform")
    return functions
