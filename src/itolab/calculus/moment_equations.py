"""The linear equations that the means and covariances of polynomials obey.

Covariances have equations of their own, so they are never a difference of large numbers.
"""

from collections.abc import Callable, Sequence

import sympy
from sympy import S

from itolab.calculus.affine import Transform, transform
from itolab.calculus.algebra import Terms, merged, reduced, reduced_terms, terms
from itolab.calculus.growth import Growth, degree
from itolab.calculus.laws import Mean, expectation, mean_rate
from itolab.calculus.odes import LinearODEs
from itolab.calculus.printing import Text
from itolab.calculus.starts import Start
from itolab.calculus.system import NoClosedFormError, Row, System
from itolab.calculus.trees import Expr

_MOST_UNKNOWNS = 5000
_MOST_WAVES = 40


class _NotClosed(NoClosedFormError):
    """Each moment needs a higher one."""


class MomentEquations:
    """Gives a mean or a covariance as a formula in unknowns: those of ``odes``, and those of ``transforms``."""

    def __init__(self, system: System, start: Start, formulas: Sequence[Expr]) -> None:
        self.growth, self.start = Growth(system, formulas), start
        self.system = self.growth.system
        self.odes = LinearODEs(system.t, start.time, system.names)
        self.transforms: dict[Expr, Transform] = {}
        self._unknowns: dict[object, Expr] = {}
        self._rows: dict[Expr, Row] = {}
        self._rates: dict[Expr, Terms] = {}
        self._closed: set[Expr] = {S.One}
        rows = self.system.rows
        powers = [degree(entry, rows) for row in rows.values() for entry in row.entries]
        self._steepest = max([1, *(power for power in powers if power < 100)])

    def parts(self, f: Expr) -> Terms:
        return terms(self.growth.forward(f), self.system.rows)

    def mean(self, f: Expr) -> Expr:
        return sympy.Add(*[c * self._mean(part) for part, c in self.parts(f).items()])

    def covariance(self, f: Expr, g: Expr) -> Expr:
        pairs = [(a, b, c * d) for a, c in self.parts(f).items() for b, d in self.parts(g).items()]
        return sympy.Add(*[weight * self.covariance_of_parts(a, b) for a, b, weight in pairs])

    def rate(self, part: Expr) -> Terms:
        """The generator applied to one part."""
        if part not in self._rates:
            self.growth.check(part)
            self._rows[part] = self.system.differential(part)
            self._rates[part] = self._checked(mean_rate(self.system, self._rows[part]))
        return self._rates[part]

    def _checked(self, rate: Expr) -> Terms:
        if rate.has(S.Infinity, -S.Infinity, S.NaN):
            raise NoClosedFormError("it is infinite, because large jumps are too likely")
        if rate.has(Mean):
            raise NoClosedFormError(f"no formula was found for {Text()(min(rate.atoms(Mean), key=str))}")
        return reduced_terms(rate, self.system.rows)

    def closure(self, part: Expr) -> list[Expr]:
        """The part, and all whose means its own mean depends on."""
        rows = self.system.rows

        def size(f: Expr) -> float:
            return degree(f.replace(sympy.exp, lambda _: S.One), rows)

        found, highest = {part: None}, (size(part) + 2) * self._steepest**2 + 2
        pending, waves = [part], 0
        while pending:
            for other in self.rate(pending.pop()):
                if other not in found and other != 1:
                    waves += not other.is_polynomial(*rows)
                    if (other not in self._closed and size(other) > highest) or waves > _MOST_WAVES:
                        raise _NotClosed("the equation of each moment needs a higher one")
                    found[other] = None
                    pending.append(other)
            if len(found) > _MOST_UNKNOWNS:
                raise NoClosedFormError(f"it depends on more than {_MOST_UNKNOWNS:,} other moments")
        self._closed.update(found)
        return list(found)

    def _unknown(self, key: object) -> Expr:
        if key not in self._unknowns:
            self._unknowns[key] = sympy.Dummy(real=True)
        return self._unknowns[key]

    def _at_start(self, f: Expr) -> Expr:
        first = expectation(self.growth.back(f).subs(self.start.values, simultaneous=True), self.start.laws)
        if first.has(S.Infinity, -S.Infinity, S.NaN, S.ComplexInfinity, S.ImaginaryUnit, Mean):
            raise NoClosedFormError(f"{Text()(self.growth.back(f))} has no known finite mean at the start")
        return first

    def _mean(self, part: Expr) -> Expr:
        if part == 1 or part in self._unknowns:
            return self._unknowns.get(part, S.One)
        try:
            closure = self.closure(part)
        except _NotClosed:
            if (found := transform(self.system, part, self.start.time)) is None:
                raise
            self.transforms[self._unknown(part)] = found._replace(mean=merged(self._at_start(found.mean)))
            return self._unknown(part)
        firsts = {other: self._at_start(other) for other in closure if other not in self._unknowns}
        for other, first in firsts.items():
            rate = {S.One if x == 1 else self._unknown(x): c for x, c in self.rate(other).items()}
            self.odes.add(self._unknown(other), rate, first)
        return self._unknown(part)

    def covariance_of_parts(self, a: Expr, b: Expr) -> Expr:
        if a == 1 or b == 1:
            return S.Zero
        if frozenset((a, b)) in self._unknowns:
            return self._unknowns[frozenset((a, b))]
        try:
            left, right = self.closure(a), self.closure(b)
            if len(left) * len(right) > 2 * _MOST_UNKNOWNS:
                raise NoClosedFormError(f"it depends on more than {_MOST_UNKNOWNS:,} other moments")
            pairs = {frozenset((x, y)): (x, y) for x in left for y in right}
            new = {
                key: (x, y, self._forcing(x, y)) for key, (x, y) in pairs.items() if key not in self._unknowns
            }
            firsts = {key: self._first_covariance(x, y) for key, (x, y, _) in new.items()}
        except _NotClosed:
            return self.mean(self.growth.back(a * b)) - self._mean(a) * self._mean(b)
        for key, (x, y, rate) in new.items():
            for one, other in (x, y), (y, x):
                for part, c in self.rate(one).items():
                    if part != 1:
                        unknown = self._unknown(frozenset((part, other)))
                        rate[unknown] = rate.get(unknown, 0) + c
            self.odes.add(self._unknown(key), rate, firsts[key])
        return self._unknown(frozenset((a, b)))

    def _first_covariance(self, x: Expr, y: Expr) -> Expr:
        if not self.start.laws:
            return S.Zero
        return reduced(self._at_start(x * y) - self._at_start(x) * self._at_start(y))

    def _forcing(self, x: Expr, y: Expr) -> Terms:
        """The mean rate at which noise and jumps make two parts covary."""
        system, a, b = self.system, self._rows[x], self._rows[y]
        both = Row(
            system.covariation(a.noise, b.noise),
            (),
            tuple(p * q for p, q in zip(a.jumps, b.jumps, strict=True)),
        )
        parts = self._checked(mean_rate(system, both))
        for part in parts.keys() - self._closed:
            self.closure(part)
        return {self._mean(part): c for part, c in parts.items()}

    def propagator(self, g: Expr, first: Callable[[Expr], Expr], start: Expr) -> tuple[LinearODEs, Expr]:
        """Equations for the covariance of g with something earlier, from that of each part at ``start``."""
        odes, parts = LinearODEs(self.system.t, start, self.odes.taken), self.parts(g)
        needed = dict.fromkeys(other for part in parts if part != 1 for other in self.closure(part))
        unknowns = {part: sympy.Dummy(real=True) for part in needed}
        for part, unknown in unknowns.items():
            odes.add(unknown, {unknowns[x]: c for x, c in self.rate(part).items() if x != 1}, first(part))
        return odes, sympy.Add(*[c * unknowns[part] for part, c in parts.items() if part != 1])
