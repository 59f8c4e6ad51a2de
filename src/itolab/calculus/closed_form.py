"""`solve`: one group of equations at a time, each linear or made so, and a check of the whole."""

from collections.abc import Sequence
from typing import Any

import sympy
from sympy import S

from itolab.calculus.algebra import (
    NOT_FINITE,
    around_functions,
    collected,
    is_zero,
    merged,
    reduced,
    shortest,
    tidy,
    with_common_factor,
)
from itolab.calculus.antiderivatives import slope
from itolab.calculus.budget import within
from itolab.calculus.edges import first_stretch, poles, refuse_boundary
from itolab.calculus.inversion import at_start, invert
from itolab.calculus.linear import Integrator, linear_parts, solve_linear
from itolab.calculus.matrices import blocks
from itolab.calculus.printing import Text
from itolab.calculus.probing import Point, close, holds, number, points, value
from itolab.calculus.reading import Reading, checked_model
from itolab.calculus.reduction import reductions
from itolab.calculus.rewriting import inside
from itolab.calculus.solution import Solution
from itolab.calculus.starts import Start, start_of
from itolab.calculus.system import NoClosedFormError, Row, System
from itolab.calculus.trees import Expr, uses
from itolab.core.checks import positive_number, real_number
from itolab.sde.model import SDE

_CHECKED_POINTS = 4
_TRIALS = 60


def solve(model: SDE | str, *, x0: Any = None, t0: float = 0.0, seconds: float = 5.0) -> Solution:
    """The solution of an equation in terms of time, its Brownian motions, and integrals along them.

    It serves linear equations, systems of them whose matrices commute, scalar equations that a change of
    variable makes linear, and chains of these. The answer is checked by Itô's lemma before it is returned.

    Parameters
    ----------
    x0 : the start: numbers or formulas, as a list or by name. What is left out is a symbol such as ``X_0``.
    t0 : the first time, at which each Brownian motion is 0.
    seconds : the processor time after which the search stops.

    Raises
    ------
    NoClosedFormError : none was found. It is a `ValueError`.

    >>> solve("dS = mu*S*dt + sigma*S*dW").expression
    S_0*exp(W*sigma + t*(mu - sigma**2/2))
    """
    sde, t0, seconds = checked_model(model), real_number(t0, "t0"), positive_number(seconds, "seconds")
    reading = Reading(sde, x0, t0)
    refuse_boundary(reading, "a closed form")
    start = start_of(reading, x0, t0)
    try:
        solution = within(seconds, lambda: _Search(reading.system, start).solution(sde))
        if solution is None:
            raise NoClosedFormError(f"the search stopped after {seconds:g} seconds")
    except NoClosedFormError as error:
        raise NoClosedFormError(
            f"no closed form was found: {error}. Paths can still be simulated, and their density computed"
        ) from None
    return solution


class _Search:
    def __init__(self, system: System, start: Start) -> None:
        self.system, rest = first_stretch(system, start.time)
        self.start = start
        self.over = Integrator(self.system, start.time, system.names | {s.name for s in start.symbols})
        self.found: dict[Expr, Expr] = {}
        self.methods: list[str] = []
        self.assumed: list[Expr] = []
        self.conditions = poles(self.system, start.time) + ([] if rest is None else [rest - system.t])

    def solution(self, model: SDE) -> Solution:
        system = self.system
        if any(uses(source.rate, system.states) for source in system.sources):
            raise NoClosedFormError("the rate of its jumps depends on the state")
        for group in blocks({x: system.needs(x) for x in system.states}):
            rows = [system.rows[x].at(self.found) for x in group]
            self.found |= zip(group, self._solved(group, rows), strict=True)
        conditions, assumed = _essential(self.conditions, self.assumed), _essential(self.assumed, [])
        self._check([*conditions, *assumed])
        formulas = {x: self.found[x] for x in system.states}
        needed = self.over.system.upstream([*formulas.values(), *conditions])
        processes = self.over.system.with_rows(
            {x: self.over.system.rows[x] for x in needed if x not in system.noises}
        )
        method = "; ".join(dict.fromkeys(self.methods))
        return Solution(model, processes, self.start, formulas, self.over.first, conditions, assumed, method)

    def _solved(self, group: Sequence[Expr], rows: Sequence[Row]) -> list[Expr]:
        first = [self.start.values[x] for x in group]
        if (parts := linear_parts(rows, group)) is not None:
            self.methods.append("variation of constants")
            return solve_linear(parts, first, self.over)
        at_first = dict(zip(group, first, strict=True))
        if all(is_zero(entry.subs(at_first)) for row in rows for entry in row.entries):
            self.methods.append("the start is a fixed point")
            return first
        if len(group) > 1:
            raise NoClosedFormError(
                f"the equations for {', '.join(map(str, group))} are coupled and not linear"
            )
        return [self._reduced(group[0], rows[0], first[0])]

    def _reduced(self, x: Expr, row: Row, first: Expr) -> Expr:
        known = self.over.system
        system = known.with_rows({**{p: known.rows[p] for p in known.states}, x: row})
        # Parameters are taken to be positive where a sign decides the form of an integral.
        signs = {
            p: sympy.Symbol(p.name, positive=True)
            for g in row.noise or row.entries
            for p in _inside_shape(g, x)
        }
        signs = {p: q for p, q in signs.items() if p in system.parameters and not p.is_positive}
        system, unsigned = system.at(signs), {q: p for p, q in signs.items()}
        point = self._near_start(system, x, first.xreplace(signs)) or {}
        for h, y, linear in reductions(system, x, point) if point else ():
            parts, inverse = linear_parts([linear.at(unsigned)], [y]), invert(h, x, y, point)
            y0 = h.xreplace(unsigned).subs(x, first)
            if parts is None or inverse is None or y0.has(*NOT_FINITE):
                continue
            (path,) = solve_linear(parts, [tidy(y0, list(y0.free_symbols))], self.over)
            self.methods.append(f"{Text()(h)} obeys a linear equation")
            self.assumed += [*signs, *(side.xreplace(unsigned).subs(x, first) for side in inverse.domain)]
            self.conditions += [
                at_start(side, {x: first}).xreplace(unsigned).xreplace({y: path}) for side in inverse.image
            ]
            return _neat(inverse.x.xreplace(unsigned), y, path, self.over.variables)
        raise NoClosedFormError(f"no change of variable makes the equation for {x} linear")

    def _near_start(self, system: System, x: Expr, first: Expr) -> Point | None:
        """Values for all symbols that are regular, with the state on the start's side of any zero of the noise."""
        for point in inside(system, [x, first], {}):
            if not first.is_Symbol:
                point[x] = value(first, point) + number(1e-6)
            sizes = [value(g, point) for g in system.rows[x].entries]
            if None not in sizes:
                return point
        return None

    def _check(self, positives: Sequence[Expr]) -> None:
        """Itô's lemma must give back the equation, and the first time the start, at random points."""
        known, system = self.over.system, self.system
        pairs: list[tuple[Expr, Expr]] = []
        initial = []
        for x, formula in self.found.items():
            pairs += zip(known.differential(formula).entries, system.rows[x].entries, strict=True)
            initial.append((formula, self.start.values[x]))
        symbols = known.symbols | system.parameters | self.start.symbols
        at_first = {system.t: self.start.time, **self.over.first}
        passed = 0
        for trial, point in enumerate(points(symbols, _TRIALS)):
            shrink = number(0.5 ** (trial // 4))
            point |= {
                v: first + shrink * (abs(point[v]) if v == system.t else point[v])
                for v, first in at_first.items()
            }
            if trial % 2:
                point |= {s: point[s] * shrink for s in self.start.symbols}
            states = {x: value(formula, point) for x, formula in self.found.items()}
            if not holds(positives, point) or None in states.values():
                continue
            point |= states
            stated = [value(b, point) for _, b in pairs]
            if None in stated:
                continue
            agrees = all(close(value(a, point), b) for (a, _), b in zip(pairs, stated, strict=True))
            if not (agrees and all(close(value(a, point | at_first), value(b, point)) for a, b in initial)):
                break
            if (passed := passed + 1) == _CHECKED_POINTS:
                return
        raise NoClosedFormError("the one candidate did not pass the check by Itô's lemma")


def _inside_shape(g: Expr, x: Expr) -> set[Expr]:
    """The symbols in a factor that are bound up with the state, other than as exponents."""
    shape = reduced(g).as_independent(x, as_Add=False)[1]
    return set().union(*(f.as_base_exp()[0].free_symbols for f in sympy.Mul.make_args(shape)))


def _neat(inverse: Expr, y: Expr, path: Expr, variables: Sequence[Expr]) -> Expr:
    plain = inverse.xreplace({y: path})
    joined = merged(around_functions(sympy.together, plain))
    if any(_divisors(divisor) for divisor in _divisors(plain)):
        top, bottom = joined.as_numer_denom()
        return shortest(joined, with_common_factor(collected(top, variables)) / collected(bottom, variables))
    return shortest(joined, plain, collected(plain, variables) if isinstance(plain, sympy.exp) else None)


def _divisors(expr: Expr) -> list[Expr]:
    return [power.base for power in expr.atoms(sympy.Pow) if power.exp == -1]


def _essential(positives: Sequence[Expr], assumed: Sequence[Expr]) -> tuple[Expr, ...]:
    """The conditions, less the factors and the whole ones that are positive anyway."""
    signs = {x: sympy.Dummy(positive=True) for x in assumed if x.is_Symbol}
    kept = []
    for condition in positives:
        if _follows(condition, assumed):
            continue
        rest = sympy.Mul(*[f for f in sympy.Mul.make_args(condition) if not f.xreplace(signs).is_positive])
        rest = shortest(sympy.expand_mul(rest), rest)
        if not (rest.is_number or rest.xreplace(signs).is_positive):
            kept.append(rest)
    return tuple(dict.fromkeys(kept))


def _follows(condition: Expr, assumed: Sequence[Expr]) -> bool:
    """Whether it is positive throughout an interval to which two assumptions confine one symbol."""
    for x in condition.free_symbols:
        lines = [(rate, a) for a in assumed if a.free_symbols == {x} and (rate := slope(a, x))]
        ends = {bool(rate > 0): -a.xreplace({x: S.Zero}) / rate for rate, a in lines}
        if len(ends) == 2:
            odds = sympy.Dummy(positive=True)
            if sympy.factor(
                condition.xreplace({x: (ends[True] + odds * ends[False]) / (1 + odds)})
            ).is_positive:
                return True
    return False
