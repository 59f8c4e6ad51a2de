"""When the equations of moments can be trusted.

They drop the mean of each ``∫ g dW``, which is 0 only if g does not grow too fast: with ``dX = X² dW`` the
mean falls, though its equation says that it stays. Linear growth is enough, and so is an exponential of an
affine process, such as Heston's price.
"""

import math
from collections.abc import Collection, Sequence

import sympy
from sympy import S, exp, log

from itolab.calculus.algebra import joined, reduced_terms, simplified_inside, terms
from itolab.calculus.matrices import blocks
from itolab.calculus.printing import Text
from itolab.calculus.system import NoClosedFormError, Row, System
from itolab.calculus.trees import Expr, uses

_BOUNDED = (sympy.sin, sympy.cos, sympy.tanh, sympy.atan, sympy.erf, sympy.erfc, sympy.sign)


def degree(expr: Expr, variables: Collection[Expr]) -> float:
    """A power of the variables' size that the formula does not outgrow, or inf."""
    if not uses(expr, variables) or isinstance(expr, _BOUNDED):
        return 0
    if expr.is_Symbol:
        return 1
    if expr.is_Mul:
        return sum(degree(factor, variables) for factor in expr.args)
    if expr.is_Add or isinstance(expr, sympy.Abs | sympy.Max | sympy.Min):
        return max(degree(arg, variables) for arg in expr.args)
    if isinstance(expr, sympy.Piecewise):
        return max(degree(piece, variables) for piece, _ in expr.args)
    if expr.is_Pow and expr.exp.is_number and expr.exp > 0:
        return float(expr.exp) * degree(expr.base, variables)
    if expr.is_Pow and expr.exp.is_negative:
        floor, rest = expr.base.as_independent(*variables, as_Add=True)
        return 0 if floor.is_positive and rest.is_nonnegative else math.inf
    return math.inf


def is_affine(system: System, variables: Sequence[Expr]) -> bool:
    """Whether drifts, covariances and jump rates are affine in the variables, and jumps independent of them."""
    rows = [system.rows[x] for x in variables]
    formulas = [row.drift for row in rows] + [source.rate for source in system.sources]
    formulas += [system.covariation(a.noise, b.noise) for k, a in enumerate(rows) for b in rows[k:]]
    return all(reduced_terms(f, system.rows).keys() <= {S.One, *variables} for f in formulas) and not any(
        uses(change, system.rows) for row in rows for change in row.jumps
    )


class Growth:
    """The model with logarithms for those states that need them, and the checks on it."""

    def __init__(self, system: System, formulas: Sequence[Expr]) -> None:
        self.system = system
        self.logarithms: dict[Expr, Expr] = {}
        for x in system.upstream(formulas):
            is_plain = all(f.is_polynomial(x) for f in formulas) and self._excess([x]) is None
            if x in system.states and not is_plain and (row := self._in_logarithm(x)) is not None:
                y = self.logarithms[x]
                rows = {(y if z == x else z): self.system.rows[z] for z in self.system.states} | {y: row}
                self.system = self.system.at({x: exp(y)}).with_rows(
                    {z: r.at({x: exp(y)}) for z, r in rows.items()}
                )
        self.groups = blocks({x: self.system.needs(x) for x in self.system.rows})
        self.checked: set[Expr] = set()

    def forward(self, formula: Expr) -> Expr:
        return formula.xreplace({x: exp(y) for x, y in self.logarithms.items()})

    def back(self, formula: Expr) -> Expr:
        formula = formula.xreplace({y: log(x) for x, y in self.logarithms.items()})
        return joined(terms(formula, self.logarithms))

    def _in_logarithm(self, x: Expr) -> Row | None:
        """The equation of ``log x``, if the state moves in proportion to itself."""
        y, system = sympy.Dummy(f"log({x})", real=True), self.system
        relative = system.rows[x].map(
            lambda entry: joined(reduced_terms((entry / x).xreplace({x: exp(y)}), [y]))
        )
        if any(degree(entry, [y]) > 1 for entry in relative.entries):
            return None
        factors = [simplified_inside(1 + change) for change in relative.jumps]
        if not all(factor.is_positive or isinstance(factor, exp) for factor in factors):
            return None
        self.logarithms[x] = y
        drift = relative.drift - system.covariation(relative.noise, relative.noise) / 2
        return Row(drift, relative.noise, tuple(f.args[0] if isinstance(f, exp) else log(f) for f in factors))

    def _excess(self, group: Sequence[Expr]) -> Expr | None:
        """A term in the group's equations that grows faster than linearly, if there is one."""
        system = self.system
        free = [x for x in system.rows if None in system.bounds.get(x, (None, None))]
        own, others = [x for x in free if x in group], [x for x in free if x not in group]
        for row in (system.rows[x] for x in group):
            jumps = [source.rate * change for source, change in zip(system.sources, row.jumps, strict=True)]
            for entry in (row.drift, *row.noise, *jumps):
                for part in reduced_terms(entry, system.rows):
                    powers = [
                        f for f in sympy.Mul.make_args(part) if isinstance(f, exp) and not uses(f, group)
                    ]
                    inner, outer = degree(part, own), degree(part, others)
                    if powers and inner < 1 and self._is_exponential_of_affine(sympy.Mul(*powers)):
                        outer = degree(part / sympy.Mul(*powers), others)
                    if inner > 1 or (inner == 1 and outer > 0) or outer == math.inf:
                        return part
        return None

    def _is_exponential_of_affine(self, power: Expr) -> bool:
        system = self.system
        return degree(power.args[0], system.rows) <= 1 and is_affine(system, system.upstream([power]))

    def check(self, part: Expr) -> None:
        """Refuse a function of the state whose equation might not hold."""
        system = self.system
        for x in [x for x in part.free_symbols if x not in self.checked]:
            behind = system.upstream([x])
            for group in self.groups:
                if group[0] in behind and group[0] not in self.checked:
                    if (term := self._excess(group)) is not None:
                        raise NoClosedFormError(
                            f"the equation for {group[0].name} has a term in {Text()(self.back(term))}, "
                            "so this is not a polynomial process"
                        )
                    self.checked.update(group)
        for factor in sympy.Mul.make_args(part):
            base, power = factor.as_base_exp()
            is_wave = isinstance(factor, sympy.sin | sympy.cos) and degree(factor.args[0], system.rows) <= 1
            is_power = factor == 1 or (base.is_Symbol and power.is_Integer and power > 0)
            if not (
                is_power or is_wave or (isinstance(factor, exp) and self._is_exponential_of_affine(factor))
            ):
                raise NoClosedFormError(
                    f"it depends on the mean of {Text()(self.back(part))}, which is no polynomial"
                )
