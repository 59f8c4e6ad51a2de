"""Linear equations solved by variation of constants. With no noise, these are the equations of moments too."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import sympy
from sympy import Matrix, S, exp

from itolab.calculus.algebra import (
    NOT_FINITE,
    Terms,
    collected,
    fresh,
    is_zero,
    joined,
    merged,
    reduced,
    reduced_terms,
    shortest,
    terms,
    tidy,
    with_common_factor,
)
from itolab.calculus.antiderivatives import antiderivative, oriented, piecewise_integral
from itolab.calculus.matrices import exponential
from itolab.calculus.printing import Text
from itolab.calculus.probing import number, points
from itolab.calculus.system import NoClosedFormError, Row, System
from itolab.calculus.trees import Expr, uses


class Integrator:
    """Integrates differentials from the first time.

    An integral with no closed form becomes a new symbol in ``system``, with its differential as its row,
    so that Itô's lemma applies to whatever is built from it. ``first`` has each such symbol's first value.
    """

    def __init__(self, system: System, t0: Expr, taken: set[str]) -> None:
        self.system, self.t0, self.taken = system.with_rows({}), t0, taken
        self.first: dict[Expr, Expr] = dict.fromkeys(system.noises, S.Zero)

    @property
    def variables(self) -> list[Expr]:
        return self.system.variables

    def at_start(self, expr: Expr) -> Expr:
        first = expr.subs({self.system.t: self.t0, **self.first})
        if first.has(*NOT_FINITE):
            raise NoClosedFormError(
                f"a coefficient cannot be integrated from t = {Text()(self.t0)}; start later, with t0="
            )
        return first

    def new(self, row: Row, name: str | None = None, first: Expr = S.Zero) -> Expr:
        """The symbol for the process with this differential."""
        known = {x: self.system.rows[x] for x in self.system.states}
        for x, other in known.items():
            if other == row:
                return x
        is_rising = row.drift.is_positive and not any(row.noise + row.jumps)
        count = sum(x.name.startswith("I_") for x in known) + 1
        x = sympy.Symbol(
            fresh(name or f"I_{count}", self.taken | self.system.names),
            real=True,
            nonnegative=is_rising or None,
        )
        self.system, self.first[x] = self.system.with_rows(known | {x: row}), first
        return x

    def product(self, number: int, factor: Expr) -> Expr:
        """The product of a factor over one kind of jump."""
        source, still = self.system.sources[number], self.system.still
        if not uses(factor, self.variables) and factor.is_positive:
            return factor ** self._of_jumps(S.One, number)
        if isinstance(factor := merged(factor), exp):
            return exp(self._of_jumps(factor.args[0], number))
        count = sum(first == 1 for first in self.first.values()) + 1
        p = sympy.Symbol(fresh(f"P_{count}", self.taken | self.system.names), real=True)
        jumps = tuple(p * (factor - 1) if other is source else S.Zero for other in self.system.sources)
        return self.new(still._replace(jumps=jumps), p.name, S.One)

    def integral(self, row: Row) -> Expr:
        """The integral of a differential whose factors are formulas in time and the known processes."""
        row = row.map(lambda entry: joined(reduced_terms(self._cancelled(entry), self.variables)))
        total = sympy.Add(*[self._of_jumps(change, k) for k, change in enumerate(row.jumps)])
        row = row._replace(jumps=self.system.still.jumps)
        potential, rest = self._potential(row)
        total += potential - self.at_start(potential)
        parts = reduced_terms(rest.drift, self.variables)
        total += self._pop_derivatives(parts)
        for part, coefficient in parts.items():
            total += coefficient * self._over_time(part)
        for k, factor in enumerate(rest.noise):
            for part, coefficient in reduced_terms(factor, self.variables).items():
                unit = self.system.rows[self.system.noises[k]].map(part.__mul__)
                total += coefficient * (self.system.noises[k] if part == 1 else self.new(unit))
        return total

    def written_out(self, expr: Expr, depth: int = 1) -> Expr:
        """With SymPy's integrals in place of the symbols for integrals over time."""
        t, s = self.system.t, sympy.Symbol(fresh("s" if depth == 1 else f"s_{depth}", self.taken), real=True)

        def integral(x: Expr) -> Expr:
            integrand = self.written_out(self.system.rows[x].drift, depth + 1)
            return sympy.Integral(integrand.xreplace({t: s}), (s, self.t0, t))

        return expr.xreplace({x: integral(x) for x in self.system.states if x in expr.free_symbols})

    def _cancelled(self, entry: Expr) -> Expr:
        """Once a ratio of polynomials in time is split into terms, its factors can no longer cancel."""
        t = self.system.t
        is_ratio = entry.is_rational_function(t) and not entry.is_polynomial(t)
        return reduced(entry) if is_ratio else entry

    def _potential(self, row: Row) -> tuple[Expr, Row]:
        """A function of t and W that accounts for all the noise, if there is one, and what it leaves."""
        potential, rest = S.Zero, row
        if not uses(sympy.Tuple(*row.noise), self.system.noises) or row.symbols & set(self.system.states):
            return potential, row
        for k, w in enumerate(self.system.noises):
            primitives = {antiderivative(part, w): c for part, c in terms(rest.noise[k], [w]).items()}
            if None in primitives:
                return S.Zero, row
            potential += joined(primitives)
            pairs = zip(row.entries, self.system.differential(potential).entries, strict=True)
            rest = row.like([joined(reduced_terms(a - b, self.variables)) for a, b in pairs])
        is_clean = all(g == 0 for g in rest.noise) and not uses(rest.drift, self.system.rows)
        return (potential, rest) if is_clean else (S.Zero, row)

    def _pop_derivatives(self, parts: Terms) -> Expr:
        """Take out the terms that add up to ``c u' exp(u)``, which have no integral one by one."""
        total = S.Zero
        for power in {f for part in parts for f in sympy.Mul.make_args(part) if isinstance(f, exp)}:
            rate, *noise = self.system.differential(power.args[0]).entries
            if any(g != 0 for g in noise) or not uses(rate, self.variables):
                continue
            group = {part: c for part, c in parts.items() if power in sympy.Mul.make_args(part)}
            scale = reduced(joined({part / power: c for part, c in group.items()}) / rate)
            if not uses(scale, self.variables):
                total += scale * (power - self.at_start(power))
                for part in group:
                    del parts[part]
        return total

    def _over_time(self, part: Expr) -> Expr:
        t = self.system.t
        primitive = None if uses(part, self.system.rows) else antiderivative(part, t)
        if (
            primitive is None
            and (pieces := piecewise_integral(part, t, self.t0, self.system.rows)) is not None
        ):
            return pieces
        if primitive is None:
            return self.new(self.system.still._replace(drift=part))
        soon = next(points(primitive.free_symbols, 1)) | {t: self.t0 + number(1e-9)}
        primitive = oriented(primitive, t, soon)
        if primitive.subs(t, self.t0) is S.NaN:  # as t log(t) is at 0
            return primitive - self.at_start(sympy.limit(primitive, t, self.t0))
        return primitive - self.at_start(primitive)

    def _of_jumps(self, change: Expr, number: int) -> Expr:
        total, counter = S.Zero, self.system.sources[number].counter
        for part, coefficient in reduced_terms(change, self.variables).items():
            jumps = tuple(part if k == number else S.Zero for k in range(len(self.system.sources)))
            row = self.system.still._replace(jumps=jumps)
            total += coefficient * (self._counter(counter, row) if part == 1 else self.new(row))
        return total

    def _counter(self, counter: Expr, row: Row) -> Expr:
        known = {x: self.system.rows[x] for x in self.system.states}
        self.system, self.first[counter] = self.system.with_rows(known | {counter: row}), S.Zero
        return counter


def linear_parts(rows: Sequence[Row], states: Sequence[Expr]) -> list[tuple[Expr, Expr]] | None:
    """For each differential, the matrix and the vector in ``matrix @ states + vector``; None if not linear."""
    found = []
    for entries in zip(*(row.entries for row in rows), strict=True):
        parts = [reduced_terms(entry, states) for entry in entries]
        if any(not row.keys() <= {S.One, *states} for row in parts):
            return None
        matrix = Matrix([[row.get(x, S.Zero) for x in states] for row in parts])
        found.append((matrix, Matrix([row.get(S.One, S.Zero) for row in parts])))
    return found


def solve_linear(parts: Sequence[tuple[Expr, Expr]], first: Sequence[Expr], over: Integrator) -> list[Expr]:
    """``Φ (x0 + ∫ Φ⁻¹ dF)``, where Φ solves the equation without its forcing F."""
    system, size = over.system, len(first)
    (a, c), noise, jumps = parts[0], parts[1 : 1 + len(system.noises)], parts[1 + len(system.noises) :]
    for (j, (b, _)), (k, (other, d)) in itertools.product(enumerate(noise), repeat=2):
        if system.correlation[j, k] != 0 and any(b):
            a, c = a - system.correlation[j, k] * b * other / 2, c - system.correlation[j, k] * b * d
    flow, back = _flow([a, *(b for b, _ in noise)], over)
    forcing = [c, *(d for _, d in noise)]
    for k, (e, f) in enumerate(jumps):
        if any(e):
            factor = joined(reduced_terms(1 + e[0], over.variables))
            if size > 1 or (factor == 0 and any(any(vector) for _, vector in parts)):
                raise NoClosedFormError(
                    "jumps that reset a state, or multiply several coupled ones, have none"
                )
            product = over.product(k, factor)
            flow, back, f = flow * product, back / product, f / factor if any(f) else f
        forcing.append(f)
    pulled = [back * vector if any(vector) else vector for vector in forcing]
    inner = [x + over.integral(system.still.like([v[i] for v in pulled])) for i, x in enumerate(first)]
    results = [_arranged(x, over) for x in flow * Matrix(inner)]
    if size == 1:
        return [shortest(results[0], merged(flow[0] * collected(inner[0], over.variables)))]
    return results


def _arranged(formula: Expr, over: Integrator) -> Expr:
    """A sum over what is random, with short functions of time as its coefficients."""
    t = over.system.t
    if any(uses(power, over.system.rows) for power in formula.atoms(exp)):
        return with_common_factor(collected(formula, over.variables))
    parts = {part: collected(c, [t]) for part, c in terms(formula, over.system.rows).items()}
    return joined(
        {
            part: tidy(c, [t]) if c.is_rational_function(t) else with_common_factor(c)
            for part, c in parts.items()
        }
    )


def _flow(matrices: Sequence[Expr], over: Integrator) -> tuple[Expr, Expr]:
    """The exponential of ``∫ M₀ dt + Σ ∫ Mₖ dWₖ`` and its inverse, for matrices that all commute."""
    still, size = over.system.still, matrices[0].rows
    if size == 1:
        exponent = over.integral(still.like([*(m[0] for m in matrices), *still.jumps]))
        flow = collected(exp(exponent), over.variables)
        flow = shortest(flow, reduced(flow)) if flow.is_rational_function(over.system.t) else flow
        return Matrix([flow]), Matrix([merged(1 / flow)])
    pieces: dict[tuple[int, Expr], Expr] = defaultdict(lambda: sympy.zeros(size))
    for k, matrix in enumerate(matrices):
        for place, entry in enumerate(matrix):
            for part, coefficient in reduced_terms(entry, over.variables).items():
                pieces[k, part][place] = coefficient
    for p, q in itertools.combinations(pieces.values(), 2):
        if not all(map(is_zero, p * q - q * p)):
            raise NoClosedFormError("the equations are linear, but their matrices do not commute")
    flow, back = sympy.eye(size), sympy.eye(size)
    for (k, part), matrix in pieces.items():
        clock = over.integral(still.like([part if j == k else S.Zero for j in range(len(still.entries))]))
        flow, back = flow * exponential(matrix, clock), back * exponential(matrix, -clock)
    return flow, back
