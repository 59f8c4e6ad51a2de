"""`moments`: means, variances and covariances over time, as formulas and as numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

import mpmath  # type: ignore[import-untyped]
import numpy as np
import sympy
from sympy import S

from itolab.calculus.algebra import collected, exact, fresh, plain, shortest, with_common_factor
from itolab.calculus.budget import within
from itolab.calculus.edges import (
    first_stretch,
    poles,
    refuse_boundary,
    refuse_held_ends,
    refuse_negative_rates,
)
from itolab.calculus.functions import read_functions
from itolab.calculus.moment_equations import MomentEquations
from itolab.calculus.numerics import as_function, given_values, require_values
from itolab.calculus.printing import Derived, Text
from itolab.calculus.reading import checked_model
from itolab.calculus.starts import Start, start_of
from itolab.calculus.system import NoClosedFormError, System
from itolab.calculus.trees import Expr
from itolab.core.checks import positive_integer, positive_number, real_array, real_number
from itolab.core.summary import model_facts
from itolab.sde.model import SDE
from itolab.sde.parameters import check_ranges

_SHORT_SECONDS = 1.5
_MOST_PRINTED = 4
_HIGHEST_ORDER = 200
_DIGITS = 60


def moments(
    model: SDE | str, f: Any = None, *, x0: Any = None, t0: float = 0.0, seconds: float = 10.0
) -> Moments:
    """The exact moments of a polynomial process, whose drift is linear and whose variance is quadratic.

    It also serves exponentials of affine processes, such as Heston's price.

    Parameters
    ----------
    f : functions of the state to take in place of the states themselves, as for `ito`.
    x0 : the start: numbers, formulas or SciPy distributions, as a list or by name. What is left out is a
        symbol such as ``X_0``.
    t0 : the first time.
    seconds : the processor time after which the search for one formula stops. Numbers need no formula.

    Raises
    ------
    NoClosedFormError : the moments' equations do not close. It is a `ValueError`.

    >>> m = moments("dX = -theta*X*dt + sigma*dW")
    >>> m.mean()
    X_0*exp(-t*theta)
    >>> m.var([1, 2], theta=0.5, sigma=1).round(4)
    array([0.6321, 0.8647])
    """
    sde, t0, seconds = checked_model(model), real_number(t0, "t0"), positive_number(seconds, "seconds")
    if isinstance(f, Number | np.ndarray) or (isinstance(f, list | tuple) and f and isinstance(f[0], Number)):
        raise TypeError(
            "f must be a formula such as 'X^2'; times go to the result, as in moments(model).mean(1.0)"
        )
    reading, functions, is_scalar = read_functions(sde, f, x0, t0)
    refuse_boundary(reading, "the formula for a moment", list(functions.values()))
    refuse_negative_rates(reading.system, list(functions.values()))
    start = start_of(reading, x0, t0, draws=True)
    result = Moments(sde, reading.system, start, tuple(functions.values()), is_scalar, seconds)
    result._quantities("mean", [(g,) for g in result.functions], lambda equations: equations.mean)
    return result


@dataclass(frozen=True, eq=False, repr=False)
class Moments(Derived):
    """Exact moments. Each method gives a SymPy formula in t, or numbers if it is given times.

    Symbols that are left take their values by name, as in ``m.mean(1.0, X_0=2, theta=0.5)``. Several functions
    give a column of formulas, or a last axis of numbers.
    """

    model: SDE
    system: System
    start: Start
    functions: tuple[Expr, ...]
    is_scalar: bool
    seconds: float

    def mean(self, t: Any = None, /, **values: Any) -> Any:
        return self.moment(1, t, **values)

    def moment(self, order: int, t: Any = None, /, *, central: bool = False, **values: Any) -> Any:
        """``E X^order``, or with ``central``, ``E (X - E X)^order``."""
        order, own = positive_integer(order, "order"), self._given(values)
        if order > _HIGHEST_ORDER:
            raise ValueError(f"order must be at most {_HIGHEST_ORDER}, got {order}")

        def of(equations: MomentEquations) -> Callable[[Expr], Expr]:
            if not central:
                return lambda g: equations.mean(g**order)
            return lambda g: sympy.Add(
                *[
                    sympy.binomial(order, k) * equations.mean(g**k) * (-equations.mean(g)) ** (order - k)
                    for k in range(order + 1)
                ]
            )

        label = "mean" if order == 1 else f"moment {order}"
        return own._answer(own._quantities(label, [(g,) for g in own.functions], of), t, cancels=central)

    def var(self, t: Any = None, /, **values: Any) -> Any:
        own = self._given(values)
        found = own._answer(own._covariances([(g, g) for g in own.functions]), t)
        return found if t is None else np.maximum(found, 0)

    def std(self, t: Any = None, /, **values: Any) -> Any:
        variance = self.var(t, **values)
        if t is not None:
            return np.sqrt(variance)
        return sympy.sqrt(variance) if self.is_scalar else variance.applyfunc(sympy.sqrt)

    def cov(self, t: Any = None, /, **values: Any) -> Any:
        """The matrix of covariances at one time."""
        own = self._given(values)
        return own._answer(
            own._covariances([(f, g) for f in own.functions for g in own.functions]), t, square=True
        )

    def autocov(self, s: Any = None, t: Any = None, /, **values: Any) -> Any:
        """``Cov(X(s), X(t))``. For a vector, rows belong to the time s. The formula is for ``s <= t``.

        >>> float(moments("dX = dW", x0=0).autocov(2, 3).round(12))
        2.0
        """
        own = self._given(values)
        if s is None and t is None:
            return own._two_time_formula()
        if s is None or t is None:
            raise TypeError("autocov takes two times, or none for its formula")
        s, t = np.broadcast_arrays(own._times(s), own._times(t))
        early, late, size = np.minimum(s, t).ravel(), np.maximum(s, t).ravel(), len(own.functions)
        found = np.empty((early.size, size, size))
        for time in np.unique(early):
            found[early == time] = own._two_time_values(time, late[early == time])
        found = np.where((s > t).reshape(-1, 1, 1), found.swapaxes(1, 2), found)
        return found.reshape(s.shape + (size, size) * (not own.is_scalar))[()]

    @functools.cached_property
    def _stretch(self) -> tuple[System, Expr | None]:
        return first_stretch(self.system, self.start.time)

    @functools.cached_property
    def _equations(self) -> MomentEquations:
        return MomentEquations(self._stretch[0], self.start, self.functions)

    def _given(self, values: Mapping[str, Any]) -> Moments:
        """The same with values for some symbols. The equations are made anew, so special values are right."""
        if not values:
            return self
        symbols = self.system.parameters.union(self.start.symbols, *(f.free_symbols for f in self.functions))
        given = given_values(values, symbols - {*self.system.variables, *self.start.laws})
        check_ranges({s.name: x for s, x in given.items()}, self.model.ranges)
        numbers = {s: exact(real_number(x, s.name)) for s, x in given.items()}
        for symbol, number in numbers.items():
            if symbol.is_positive and number < 0:
                raise ValueError(f"{symbol} must not be negative, got {float(number):g}")
        system, functions = self.system.at(numbers), tuple(f.xreplace(numbers) for f in self.functions)
        refuse_held_ends(system, "the formula for a moment", functions)
        refuse_negative_rates(system, functions)
        return replace(self, system=system, start=self.start.at(numbers), functions=functions)

    def _quantities(self, label: str, items: Sequence[tuple[Expr, ...]], of: Any) -> list[Expr]:
        found = []
        for item in items:
            try:
                found.append(of(self._equations)(*item))
            except NoClosedFormError as error:
                names = " and ".join(dict.fromkeys(map(Text(), item)))
                hint = "" if self.is_scalar else ", or leave it out with f=[...]"
                raise NoClosedFormError(
                    f"no exact {label} of {names} was found: {error}. Estimate it with il.expect{hint}"
                ) from None
        return found

    def _covariances(self, pairs: Sequence[tuple[Expr, Expr]]) -> list[Expr]:
        label = "variance" if all(f == g for f, g in pairs) else "covariance"
        return self._quantities(label, pairs, lambda equations: equations.covariance)

    def _answer(
        self, quantities: Sequence[Expr], t: Any, *, square: bool = False, cancels: bool = False
    ) -> Any:
        size = len(self.functions)
        if t is None:
            formulas = [plain(self._formula(quantity, self.seconds)) for quantity in quantities]
            return (
                formulas[0]
                if self.is_scalar
                else sympy.ImmutableMatrix(size, size if square else 1, formulas)
            )
        times = self._times(t)
        found = np.stack(self._values(quantities, times.ravel(), cancels), axis=-1)
        return found.reshape(times.shape + (size,) * (0 if self.is_scalar else 1 + square))[()]

    def _times(self, t: Any) -> np.ndarray:
        times = real_array(t, "t")
        if times.min() < float(self.start.time):
            raise ValueError(
                f"t must not be before the first time, {float(self.start.time):g}; got {times.min():g}"
            )
        return times

    def _formula(self, quantity: Expr, seconds: float) -> Expr:
        equations, t, rest = self._equations, self.system.t, self._stretch[1]
        transforms = {u: equations.transforms[u] for u in quantity.free_symbols if u in equations.transforms}

        def work() -> Expr:
            formula = equations.odes.formula(quantity)
            if transforms:
                return formula.xreplace({u: found.mean for u, found in transforms.items()})
            if quantity.is_Symbol or formula.has(sympy.Integral):
                return formula
            return shortest(formula, with_common_factor(collected(formula, [t])))

        try:
            if (formula := within(seconds, work)) is None:
                raise NoClosedFormError(f"the search stopped after {seconds:g} seconds")
        except NoClosedFormError as error:
            raise NoClosedFormError(
                f"no formula was found: {error}. With times, the same method gives numbers"
            ) from None
        if explosions := [time for found in transforms.values() for time in found.explosions]:
            formula = sympy.Piecewise((formula, t < min(explosions)), (S.Infinity, True))
        return formula if rest is None else formula.xreplace({t: sympy.Min(t, rest)})

    def _values(
        self, quantities: Sequence[Expr], times: np.ndarray, cancels: bool = False
    ) -> list[np.ndarray]:
        equations, t = self._equations, self.system.t
        (system, rest), is_fragile = self._stretch, False
        for gap in [*poles(system, self.start.time), *([] if rest is None else [rest - t])]:
            require_values([gap], [t])
            end = float(gap.xreplace({t: S.Zero}))
            if rest is None and end < times.max():
                raise ValueError(
                    f"a coefficient of the model is infinite at t = {end:g}, so t cannot be later"
                )
            is_fragile |= end <= times.max()
        found: dict[Expr, np.ndarray] = {}
        for quantity in dict.fromkeys(quantities):
            if is_fragile or not quantity.free_symbols.isdisjoint(equations.transforms):
                found[quantity] = _precisely(self._formula(quantity, self.seconds), t, times)
            elif cancels and (formula := self._short_formula(quantity)) is not None:
                found[quantity] = _precisely(formula, t, times)
        others = [quantity for quantity in dict.fromkeys(quantities) if quantity not in found]
        found |= zip(others, equations.odes.values(others, times) if others else [], strict=True)
        for quantity in others:
            if (overflowed := ~np.isfinite(found[quantity])).any():
                if (formula := self._short_formula(quantity)) is None:
                    raise ValueError(f"the moments overflow by t = {times[overflowed].min():g}")
                found[quantity] = found[quantity].copy()
                found[quantity][overflowed] = _precisely(formula, t, times[overflowed])
        return [found[quantity] for quantity in quantities]

    def _short_formula(self, quantity: Expr) -> Expr | None:
        try:
            formula = self._formula(quantity, _SHORT_SECONDS)
        except NoClosedFormError:
            return None
        return None if formula.has(sympy.Integral) else formula

    def _carried(self, start: Expr, at_start: Callable[[Expr], Expr]) -> list[tuple[Any, Expr]]:
        """For each pair of functions, the equations that carry their covariance on from ``start``."""
        if self._stretch[1] is not None and not start.is_Symbol and start >= self._stretch[1]:
            start = self._stretch[1]

        def of(equations: MomentEquations) -> Callable[[Expr, Expr], tuple[Any, Expr]]:
            return lambda f, g: equations.propagator(
                g, lambda part: at_start(equations.covariance(f, equations.growth.back(part))), start
            )

        return self._quantities(
            "autocovariance", [(f, g) for f in self.functions for g in self.functions], of
        )

    def _two_time_formula(self) -> Expr:
        t, size = self.system.t, len(self.functions)
        s = sympy.Symbol(fresh("s", self.system.names), **t.assumptions0)
        pairs = self._carried(s, lambda quantity: self._formula(quantity, self.seconds).subs(t, s))
        formulas = within(self.seconds, lambda: [odes.formula(quantity) for odes, quantity in pairs])
        if formulas is None:
            raise NoClosedFormError("no formula was found in time. With times, the same method gives numbers")
        if (rest := self._stretch[1]) is not None:
            formulas = [formula.xreplace({t: sympy.Min(t, rest)}) for formula in formulas]
        return plain(formulas[0] if self.is_scalar else sympy.ImmutableMatrix(size, size, formulas))

    def _two_time_values(self, s: float, times: np.ndarray) -> np.ndarray:
        t, rest, size = self.system.t, self._stretch[1], len(self.functions)
        if rest is not None:
            require_values([rest], [])
            if s < rest:
                formulas = sympy.Matrix([self._two_time_formula()]).xreplace({sympy.Symbol("t"): t})
                early = dict.fromkeys(formulas.free_symbols - {t}, exact(s))
                self._values(self._covariances([(g, g) for g in self.functions]), np.array([s]))
                columns = [_precisely(formula.xreplace(early), t, times) for formula in formulas]
                return np.stack(columns, axis=-1).reshape(-1, size, size)
            return np.reshape(self.cov(s), (size, size))
        pairs = self._carried(exact(s), lambda quantity: S(self._values([quantity], np.array([s]))[0][0]))
        columns = [odes.values([quantity], times)[0] for odes, quantity in pairs]
        return np.stack(columns, axis=-1).reshape(-1, size, size)

    def _headline(self) -> str:
        return "exact"

    def _facts(self) -> dict[str, list[str]]:
        return model_facts(self.model.describe(), self.model.params)

    @functools.cached_property
    def _table(self) -> list[tuple[str, tuple[Expr, ...], Expr | None]]:
        """What printing shows: each mean, variance and covariance, or None where there is no formula."""
        shown = self.functions[:_MOST_PRINTED]
        wanted: list[tuple[str, tuple[Expr, ...]]] = [("E", (g,)) for g in shown] + [
            ("Var", (g,)) for g in shown
        ]
        wanted += [("Cov", (f, g)) for k, f in enumerate(shown) for g in shown[k + 1 :]]
        table, is_slow = [], False
        for name, item in wanted:
            equations, formula = self._equations, None
            try:
                quantity = equations.mean(*item) if name == "E" else equations.covariance(item[0], item[-1])
                formula = None if is_slow else self._formula(quantity, self.seconds)
            except NoClosedFormError as error:
                is_slow |= "seconds" in str(error)
            table.append((name, item, formula))
        return table

    def _lines(self, show: Any) -> list[str]:
        lines = []
        for name, item, formula in self._table:
            label = {"E": r"\mathbb{E}"}.get(name, rf"\operatorname{{{name}}}") if show.is_latex else name
            head = f"{label}[{', '.join(map(show, item))}]"
            lines.append(
                f"{head}{show.words(' was not found as a formula')}"
                if formula is None
                else f"{head} = {show(formula)}"
            )
        if len(self.functions) > _MOST_PRINTED:
            lines.append(show.words(f"and so on, for {len(self.functions)} components"))
        if any(found.may_explode for found in self._equations.transforms.values()):
            lines.append(
                show.words("for some parameters, a moment is infinite from the time its formula first is")
            )
        return lines


def _precisely(formula: Expr, t: Expr, times: np.ndarray) -> np.ndarray:
    """With many digits, since the terms of a closed form may nearly cancel."""
    require_values([formula], [t])
    function = as_function([t], [formula], "mpmath")
    with mpmath.workdps(17 if formula.has(sympy.Integral) else _DIGITS):
        return np.array([float(mpmath.re(function(mpmath.mpf(time))[0])) for time in times.tolist()])
