"""Where the rules of calculus stop: boundaries, walls that a domain implies, and kinks in a function."""

import itertools
from collections.abc import Sequence

import sympy
from sympy import S
from sympy.core.relational import Relational

from itolab.calculus.algebra import reduced, terms
from itolab.calculus.antiderivatives import slope
from itolab.calculus.laws import likely_range
from itolab.calculus.printing import Text
from itolab.calculus.probing import close, holds, number, points, value
from itolab.calculus.reading import Reading
from itolab.calculus.roots import restricted
from itolab.calculus.system import Source, System
from itolab.calculus.trees import Expr, derivative, symbols_of, uses, with_value

_ADVICE = "use il.density or il.expect, which honour it"
_KINKED = (sympy.Abs, sympy.Max, sympy.Min, sympy.sign, sympy.Heaviside, sympy.Piecewise)


def refuse_boundary(reading: Reading, what: str, formulas: Sequence[Expr] | None = None) -> None:
    """A path that a boundary pushes, stops or moves no longer obeys its equation."""
    if reading.given.boundary:
        raise ValueError(
            f"{what} does not hold with the boundary {reading.given.boundary[0]!r}; {_ADVICE}, "
            "or remove it with .replace(boundary=None)"
        )
    refuse_held_ends(reading.system, what, reading.system.states if formulas is None else formulas)


def refuse_held_ends(system: System, what: str, formulas: Sequence[Expr]) -> None:
    relevant = system.upstream(formulas)
    for x, side, end in held_ends(system):
        if x in relevant:
            raise ValueError(
                f"{what} does not hold here: the equation would carry {x} {'above' if side > 0 else 'below'} "
                f"{Text()(end)}, the end of its domain, which therefore acts as a wall; {_ADVICE}"
            )


def refuse_negative_rates(system: System, formulas: Sequence[Expr]) -> None:
    """A rate counts as 0 where its formula is negative, which no equation for moments allows for."""
    relevant = system.upstream(formulas)
    for k, source in enumerate(system.sources):
        for x in system.states if any(system.rows[x].jumps[k] != 0 for x in relevant) else ():
            signed, own = sympy.Dummy(real=True), _domain_ends(system, x)
            for side, end in _ends(with_value(source.rate, x, signed), signed):
                is_inside = not any(s == side and (side * (end - e)).is_nonnegative for s, e in own)
                if is_inside and _is_crossed(system, x, side, end):
                    raise ValueError(
                        f"the formula for a moment does not hold here: the jumps' rate {Text()(source.rate)} would "
                        f"be negative {'above' if side > 0 else 'below'} {x} = {Text()(end)}; {_ADVICE}"
                    )


def held_ends(system: System) -> list[tuple[Expr, int, Expr]]:
    """The state, side and level of each end of the domain that paths would cross if nothing held them."""
    ends = [(x, *end) for x in system.states for end in _domain_ends(system, x)]
    return [end for end in ends if _is_crossed(system, *end)]


def _domain_ends(system: System, x: Expr) -> list[tuple[int, Expr]]:
    declared = zip((-1, 1), system.bounds.get(x, (None, None)), strict=True)
    ends = [(side, end) for side, end in declared if end is not None]
    # Under a root, a symbol that is known to be positive would show no need of a wall.
    signed = sympy.Dummy(real=True)
    operands = [part for entry in system.rows[x].entries for part in restricted(with_value(entry, x, signed))]
    return list(dict.fromkeys([*ends, *(end for operand in operands for end in _ends(operand, signed))]))


def _is_crossed(system: System, x: Expr, side: int, end: Expr) -> bool:
    row = system.rows[x]
    if any(_leaps(system, *pair, x, side, end) for pair in zip(system.sources, row.jumps, strict=True)):
        return True
    drift, *noise = (with_value(entry, x, end) for entry in (row.drift, *row.noise))
    if any(entry.has(S.NaN, S.ComplexInfinity, S.Infinity, -S.Infinity) for entry in (drift, *noise)):
        return False
    return any(reduced(entry) != 0 for entry in noise) or _is_positive(side * drift)


def _leaps(system: System, source: Source, change: Expr, x: Expr, side: int, end: Expr) -> bool:
    """Whether a jump of a likely size passes the end from just inside. Unknown parameters leave it open."""
    if change == 0 or not symbols_of(change + end) <= set(system.variables):
        return False
    point = next(points(symbols_of(change) | symbols_of(source.rate), 1)) | {x: end - side * number(1e-3)}
    if not holds([source.rate], point):
        return False
    draws = itertools.product(*map(likely_range, source.laws.values()))
    sizes = (dict(zip(source.laws, map(number, draw), strict=True)) for draw in itertools.islice(draws, 64))
    return any(holds([side * (x + change - end)], point | size) for size in sizes)


def _is_positive(expr: Expr) -> bool:
    """One value settles most cases, in a fraction of the time that a proof takes."""
    sample = value(expr, next(points(symbols_of(expr), 1)))
    return (sample is None or sample > 0) and bool(reduced(expr).is_positive)


def _ends(operand: Expr, x: Expr) -> list[tuple[int, Expr]]:
    """Where an operand that must stay positive changes its sign, if it is simple enough to tell."""
    if operand == x:
        return [(-1, S.Zero)]
    if not uses(operand, [x]) or not terms(operand, [x]).keys() <= {S.One, x, x**2}:
        return []
    ends = []
    for factor in sympy.Mul.make_args(reduced(operand)):
        if rate := slope(factor, x):
            end = reduced(x - factor / rate)
            rise = reduced(derivative(operand, x).subs(x, end))
            if rise.is_positive or rise.is_negative:
                ends.append((-1 if rise.is_positive else 1, end))
    return ends


def smooth(f: Expr, system: System, label: str = "f") -> Expr:
    """The function in a form that can be differentiated twice. One with a step or a kink is refused."""
    moving = [system.t, *system.rows]
    if any(uses(step, moving) for step in f.atoms(sympy.floor, sympy.ceiling, sympy.Mod)):
        raise ValueError(f"{label} has steps, and Itô's lemma needs a function with continuous slopes")
    if not any(uses(part, moving) for part in f.atoms(*_KINKED)):
        return f
    pieces = sympy.piecewise_fold(f.rewrite(sympy.Piecewise))
    noisy = [x for x, row in system.rows.items() if any(g != 0 for g in row.noise)]
    for test in sorted(pieces.atoms(Relational), key=str):
        if isinstance(test, sympy.Eq | sympy.Ne) or not uses(test, moving):
            continue
        if not _joins_smoothly(pieces, test, moving, noisy):
            raise ValueError(
                f"{label} has a kink or a step where {Text()(test.lhs)} = {Text()(test.rhs)}, so Itô's lemma "
                "does not hold: its differential has a term in local time, as in Tanaka's formula"
            )
    return pieces


def _joins_smoothly(pieces: Expr, test: Expr, moving: Sequence[Expr], noisy: Sequence[Expr]) -> bool:
    gap = test.lhs - test.rhs
    x = next((x for x in moving if slope(gap, x)), None)
    if x is None:
        return False
    root = reduced(x - gap / slope(gap, x))
    formulas = [pieces, *(pieces.diff(y) for y in noisy if uses(gap, [y]))]
    for point in points(pieces.free_symbols, 6):
        if (level := value(root, point)) is None:
            continue
        for formula in formulas:
            below, above = (value(formula, point | {x: level + number(step)}) for step in (-1e-30, 1e-30))
            if below is not None and above is not None and not close(below + 1, above + 1):
                return False
    return True


def first_stretch(system: System, t0: Expr) -> tuple[System, Expr | None]:
    """If the process rests from some time on, as a bridge does: the equations until then, and that time."""
    tests = {
        test for row in system.rows.values() for entry in row.entries for test in entry.atoms(Relational)
    }
    if len(tests) != 1:
        return system, None
    (test,) = tests
    gap = getattr(test, "gts", S.Zero) - getattr(test, "lts", S.Zero)
    rate = slope(gap, system.t)
    if uses(gap, system.rows) or rate not in (1, -1) or (reduced(system.t - gap / rate) - t0).is_nonpositive:
        return system, None
    before, after = (system.at({test: S(is_before == (rate == -1))}) for is_before in (True, False))
    if any(after.rows[x] != system.still for x in system.states):
        return system, None
    return before, reduced(system.t - gap / rate)


def poles(system: System, t0: Expr) -> list[Expr]:
    """Formulas in time that stay positive until a coefficient first becomes infinite."""
    found = []
    for entry in (entry for row in system.rows.values() for entry in row.entries):
        for power in sorted(entry.atoms(sympy.Pow), key=str):
            rate = slope(power.base, system.t)
            if power.exp.is_negative and rate and not uses(power.base, system.rows):
                wait = sympy.posify(reduced(system.t - power.base / rate) - t0)[0]
                if not wait.is_nonpositive:
                    found.append(reduced(-power.base / rate))
    return found
