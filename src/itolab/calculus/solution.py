"""What `solve` returns: formulas, and their values along Brownian paths."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from itolab.calculus.algebra import NOT_FINITE, exact, fresh, plain
from itolab.calculus.numerics import as_function, given_values, require_values
from itolab.calculus.pathwise import WEIGHTS, running_sum
from itolab.calculus.printing import Derived
from itolab.calculus.starts import Start
from itolab.calculus.system import System
from itolab.calculus.trees import Expr, uses
from itolab.core.checks import real_array
from itolab.core.paths import Paths
from itolab.core.summary import model_facts
from itolab.sde.model import SDE
from itolab.sde.parameters import PerPath
from itolab.sde.start import component_number


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Derived):
    """A closed form that has passed the check by Itô's lemma. Call it to get its values along paths."""

    model: SDE
    system: System
    start: Start
    formulas: Mapping[Expr, Expr]
    first: Mapping[Expr, Expr]
    positives: tuple[Expr, ...]
    assumed: tuple[Expr, ...]
    method: str

    @property
    def expression(self) -> Expr:
        """The state in terms of t, the Brownian motions and the `integrals`; a column for a vector."""
        column = plain(sympy.ImmutableMatrix(list(self.formulas.values())))
        return column[0] if len(column) == 1 else column

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(x.name for x in self.formulas)

    def __getitem__(self, state: str | int) -> Expr:
        return plain(list(self.formulas.values())[component_number(state, self.states, "the subscript")])

    @property
    def integrals(self) -> dict[Expr, tuple[Expr, Expr]]:
        """Each symbol that stands for an integral, with its integrand and what that is integrated against."""
        return {plain(x): tuple(map(plain, self._integrand(x))) for x in self.system.states}

    @property
    def conditions(self) -> tuple[Expr, ...]:
        """Inequalities. The formula holds until the first time that one of them fails."""
        return tuple(plain(x) > 0 for x in (*self.assumed, *self.positives))

    def _integrand(self, x: Expr) -> tuple[Expr, Expr]:
        system = self.system
        against = [system.t, *system.noises, *(source.counter for source in system.sources)]
        return next(pair for pair in zip(system.rows[x].entries, against, strict=True) if pair[0] != 0)

    def __call__(self, t: Any, w: Any = None, /, **values: Any) -> np.ndarray:
        """The values along Brownian paths, shaped like ``Paths.x``, and NaN once a condition has failed.

        Give a `Paths`, whose times, noise, start and parameters are then used; or times ``t`` and Brownian
        values ``w`` shaped like ``Paths.brownian()``. Other symbols take their values by name. A function of
        t and W is exact. Integrals are sums over the times given, with an error in proportion to the step.
        """
        system = self.system
        if system.sources:
            raise ValueError("the solution depends on the jumps, which Brownian paths do not record")
        formulas = [*self.formulas.values(), *self.assumed, *self.positives]
        everything = formulas + [self._integrand(x)[0] for x in system.states]
        symbols = self._symbols
        known = given_values(values, symbols)
        if isinstance(t, Paths):
            known = self._recorded(t, symbols) | known
            t, w = t.t, t.brownian() if system.noises else np.zeros(t.x.shape[:2])
        known = {
            s: x.values[:, None] if isinstance(x, PerPath) else real_array(x, s.name)
            for s, x in known.items()
        }
        if (special := self._for_special_values(known)) is not None:
            rest = {s.name: x for s, x in known.items() if s in special._symbols}
            return special(t, w, **{name: PerPath(x[:, 0]) if x.ndim == 2 else x for name, x in rest.items()})
        known |= self._driving(t, w)
        require_values(everything, {*known, *system.states})
        with np.errstate(all="ignore"):
            for x in system.states:
                known[x] = self._summed(x, known)
            results = _evaluated(formulas, known)
        states = np.stack(results[: len(self.formulas)], axis=-1)
        failed = np.zeros(states.shape[:-1], dtype=bool)
        for result in results[len(self.formulas) :]:
            failed |= ~(result >= 0)
        if failed.ndim and np.ndim(t):
            failed = np.logical_or.accumulate(failed, axis=-1)
        if system.states and not np.isfinite(states[~failed]).all() and not self.positives:
            raise ValueError("an integral in the solution overflows over so long a time; use il.simulate")
        states[failed] = np.nan
        return states[..., 0][()] if len(self.formulas) == 1 else states

    @property
    def _symbols(self) -> set[Expr]:
        """Those that need a value."""
        formulas = [*self.formulas.values(), *self.assumed, *self.positives]
        return self.system.symbols.union(*(f.free_symbols for f in formulas)).difference(
            self.system.variables
        )

    def _for_special_values(self, known: Mapping[Expr, np.ndarray]) -> Solution | None:
        """The equation solved anew, if the general formula divides by zero at these values."""
        from itolab.calculus.closed_form import solve

        numbers = {s: exact(x.flat[0]) for s, x in known.items() if (x == x.flat[0]).all()}
        if not any(formula.xreplace(numbers).has(*NOT_FINITE) for formula in self.formulas.values()):
            return None
        params = {s.name: float(x) for s, x in numbers.items() if s.name in self.model.wanted.required}
        x0 = [self.start.at(numbers).values[x] for x in self.formulas]
        return solve(self.model.with_params(params), x0=x0, t0=float(self.start.time))

    def _recorded(self, paths: Paths, symbols: set[Expr]) -> dict[Expr, Any]:
        if len(paths.states) != len(self.states):
            raise ValueError(f"the paths are of {', '.join(paths.states)}, not of {', '.join(self.states)}")
        if paths.start != float(self.start.time):
            raise ValueError(f"the paths start at t = {paths.start:g}; solve with t0={paths.start:g}")
        known = {s: paths.params[s.name] for s in symbols if s.name in paths.params}
        for k, x in enumerate(self.formulas):
            first, recorded = self.start.values[x], paths[k][:, 0]
            if first.is_Symbol:
                known[first] = PerPath(recorded)
            elif first.is_number and not np.allclose(recorded, float(first), rtol=1e-6, atol=0):
                raise ValueError(
                    f"the solution starts {x} at {float(first):g}, and the paths at {recorded[0]:g}"
                )
        return known

    def _driving(self, t: Any, w: Any) -> dict[Expr, np.ndarray]:
        times, noises = real_array(t, "t"), self.system.noises
        if w is None and noises:
            raise TypeError(
                "give the Brownian motion too, as in solution(p.t, p.brownian()), or give the Paths"
            )
        w = np.zeros(times.shape) if w is None else real_array(w, "w")
        if len(noises) > 1 and w.shape[-1:] != (len(noises),):
            raise ValueError(f"w must hold the {len(noises)} noises along its last axis, got shape {w.shape}")
        columns = list(np.moveaxis(w, -1, 0)) if len(noises) > 1 else [w]
        if times.ndim > 1 or (times.ndim and columns[0].ndim and columns[0].shape[-1] != len(times)):
            raise ValueError(f"w has shape {w.shape}, which does not match t of shape {times.shape}")
        if times.min() < float(self.start.time):
            raise ValueError(f"t must not be before the first time, {float(self.start.time):g}")
        is_grid = times.size > 1 and times[0] == float(self.start.time) and (np.diff(times) > 0).all()
        if self.system.states and not is_grid:
            raise ValueError(
                "the solution has integrals, so t must be a fine grid that rises from the first time"
            )
        return {self.system.t: times, **dict(zip(noises or [sympy.Dummy()], columns, strict=True))}

    def _summed(self, x: Expr, known: Mapping[Expr, np.ndarray]) -> np.ndarray:
        """The trapezium rule, which errs less than left-hand sums, less what makes it Stratonovich's."""
        system, (integrand, against) = self.system, self._integrand(x)
        excess = (
            system.covariation(system.differential(integrand).noise, system.rows[against].noise) / 2
            if against != system.t
            else sympy.S.Zero
        )
        values, extra, motion, clock = _evaluated([integrand, excess, against, system.t], known)
        total = running_sum(values, motion, WEIGHTS["stratonovich"], -1)
        return total if excess == 0 else total - running_sum(extra, clock, WEIGHTS["stratonovich"], -1)

    def _headline(self) -> str:
        return "checked by Itô's lemma"

    def _facts(self) -> dict[str, list[str]]:
        return {**model_facts(self.model.describe(), self.model.params), "method": [self.method]}

    def _lines(self, show: Any) -> list[str]:
        system = self.system
        show = type(show)(self._spelt(type(show), system.t, set()))
        lines = [f"{show(x)}(t) = {show(formula)}" for x, formula in self.formulas.items()]
        lines += show.conditions("if", self.assumed) + show.conditions("while", self.positives)
        bare = type(show)()
        return lines + bare.correlations(system, system.noises) + bare.jumps(system)

    def _spelt(self, notation: Any, now: Expr, outer: set[str], only: Expr = None) -> dict[Expr, str]:
        """How each process is written at the time ``now``, inside integrals over the ``outer`` times."""
        system, show = self.system, notation()
        counters = [source.counter for source in system.sources]
        spelt = {system.t: show(now)} | {x: f"{show(x)}({show(now)})" for x in (*system.noises, *counters)}
        taken = (
            system.names
            | outer
            | {s.name for f in (*self.formulas, *self.formulas.values()) for s in f.free_symbols}
        )
        s = sympy.Symbol(next((name for name in "suvq" if name not in taken), fresh("s", taken)))
        for x in system.states:
            if x in counters or (only is not None and not uses(only, [x])):
                continue
            integrand, against = self._integrand(x)
            is_product = self.first[x] == 1
            integrand = sympy.expand_mul(1 + integrand / x) if is_product else integrand
            inner = notation(self._spelt(notation, s, outer | {s.name}, integrand))
            if is_product:
                spelt[x] = inner.product(show(against), show(now), inner(integrand))
            else:
                inside = inner.sum_of([(integrand, inner.d(against))])
                spelt[x] = inner.integral(show(self.start.time), show(now), inside)
        return spelt


def _evaluated(formulas: list[Expr], known: Mapping[Expr, np.ndarray]) -> list[np.ndarray]:
    """Real values of one shape. A formula may pass through complex numbers, as a damped oscillator's does."""
    function = as_function(list(known), formulas)
    results = function(*known.values())
    constant_roots = [p for f in formulas for p in f.atoms(sympy.Pow) if p.exp.is_Rational and p.exp.q == 2]
    if constant_roots and any(np.isnan(result).all() for result in results):
        results = [
            np.real_if_close(x, tol=1e7) for x in function(*[x.astype(complex) for x in known.values()])
        ]
        results = [np.where(np.iscomplex(x), np.nan, np.real(x)) for x in results]
    shape = np.broadcast_shapes(*(x.shape for x in known.values()))
    return [np.broadcast_to(np.asarray(result, dtype=float), shape) for result in results]
