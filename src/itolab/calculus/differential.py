"""The result of Itô's lemma, and of what follows from it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from sympy import S

from itolab.calculus.algebra import plain, tidy
from itolab.calculus.printing import Derived
from itolab.calculus.rewriting import Change
from itolab.calculus.roots import restricted
from itolab.calculus.system import NoClosedFormError, Row, System
from itolab.calculus.trees import Expr, uses
from itolab.sde.model import SDE


@dataclass(frozen=True, eq=False, repr=False)
class Differential(Derived):
    """``dY = drift dt + diffusion dW + jumps dN``, for one function of the state or several.

    For one function, the formulas below are SymPy expressions, and for several they are column matrices.
    """

    title: str
    system: System
    functions: Mapping[Expr, Expr]
    untidy: Mapping[Expr, Row]
    is_scalar: bool
    build: Callable[[], tuple[Change, SDE]]
    calculus: str = "ito"
    shows_new_variables: bool = False

    @functools.cached_property
    def rows(self) -> dict[Expr, Row]:
        return tidied(self.untidy, self.system)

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


def differential_of(
    title: str, system: System, functions: Mapping[Expr, Expr], is_scalar: bool, build: Any, **options: Any
) -> Differential:
    rows = {y: system.differential(f) for y, f in functions.items()}
    return Differential(title, system, functions, rows, is_scalar, build, **options)


def tidied(rows: Mapping[Expr, Row], system: System) -> dict[Expr, Row]:
    return {y: row.map(lambda entry: tidy(entry, system.variables)) for y, row in rows.items()}
