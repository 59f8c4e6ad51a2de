"""The generator, and Kolmogorov's forward and backward equations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from sympy import Add, Derivative, S

from itolab.calculus.algebra import exactly, fresh, plain, tidy
from itolab.calculus.common_factors import pulled_out
from itolab.calculus.edges import held_ends
from itolab.calculus.functions import read_functions
from itolab.calculus.laws import Mean, mean_rate
from itolab.calculus.printing import Derived, Text
from itolab.calculus.probing import points, value
from itolab.calculus.reading import Reading, checked_model
from itolab.calculus.system import System
from itolab.calculus.trees import Expr, uses
from itolab.expr.symbolic import to_sympy
from itolab.expr.text import parse_expression
from itolab.sde.model import SDE

_Wall = tuple[str, Expr, int, Expr, Mapping[Expr, Expr]]


@dataclass(frozen=True, eq=False, repr=False)
class Generator(Derived):
    """The operator L with ``d/dt E f(X) = E L f(X)``. Call it on a formula.

    Attributes
    ----------
    expression : L applied to ``unknown``, an undefined function of the states.
    conditions : the equations that a function must meet at the model's boundary.
    """

    model: SDE
    x0: Any
    system: System
    unknown: Expr
    expression: Expr
    conditions: tuple[Expr, ...]

    def __call__(self, f: Any) -> Expr:
        return generator(self.model, f, x0=self.x0)

    def _headline(self) -> str:
        return f"of {', '.join(x.name for x in self.system.states)}"

    def _lines(self, show: Any) -> list[str]:
        name = r"\mathcal{L}" if show.is_latex else "L"
        line = f"{name} {show(self.unknown)} = {_by_order(self.expression, show)}"
        return [line, *_conditions(self.conditions, show), *show.jumps(self.system)]


@dataclass(frozen=True, eq=False, repr=False)
class PDE(Derived):
    """An equation ``∂u/∂t = rhs`` for a function of time and the states.

    Attributes
    ----------
    unknown : that function.
    rhs : the right side. Derivatives of products are left as they are; ``.doit()`` carries them out.
    conditions : the equations that hold at the model's boundary.
    flux : for a density, the probability current in each direction.
    """

    title: str
    system: System
    unknown: Expr
    rhs: Expr
    conditions: tuple[Expr, ...]
    flux: tuple[Expr, ...] = ()

    @property
    def lhs(self) -> Expr:
        return Derivative(self.unknown, self.unknown.args[0])

    @property
    def equation(self) -> Expr:
        return sympy.Eq(self.lhs, self.rhs)

    def residual(self, candidate: str | Expr) -> Expr:
        """The left side less the right for a candidate solution, which is 0 if it is one."""
        formula = exactly(to_sympy(parse_expression(candidate)) if isinstance(candidate, str) else candidate)
        gap = (self.lhs - self.rhs).replace(
            self.unknown.func, sympy.Lambda(self.unknown.args, plain(formula))
        )
        own = {plain(s): s for s in self.system.symbols}
        gap = gap.xreplace(own).doit()
        samples = [value(gap, point) for point in points(gap.free_symbols, 8, positive=True)]
        if any(x is not None for x in samples) and all(x is None or abs(x) < 1e-25 for x in samples):
            return S.Zero
        return plain(tidy(gap, self.system.variables))

    def _headline(self) -> str:
        return self.title

    def _lines(self, show: Any) -> list[str]:
        line = f"{show(self.lhs)} = {_by_order(self.rhs, show)}"
        return [line, *_conditions(self.conditions, show), *show.jumps(self.system)]


def _by_order(expr: Expr, show: Any) -> str:
    """The terms from the first derivatives up, each with its factor before it."""
    pairs = []
    for term in Add.make_args(expr):
        factor, rest = term.as_independent(sympy.core.function.AppliedUndef, Derivative, Mean, as_Add=False)
        derivative = next((f for f in sympy.Mul.make_args(rest) if isinstance(f, Derivative)), None)
        last = rest if derivative is None else derivative
        order = 3 if derivative is None else derivative.derivative_count
        pairs.append((order, show.grouped(last), factor * rest / last))
    return str(show.sum_of((factor, text) for _, text, factor in sorted(pairs, key=lambda pair: pair[:2])))


def _conditions(conditions: Sequence[Expr], show: Any) -> list[str]:
    return [f"{show(condition.lhs)} = {show(condition.rhs)}" for condition in conditions]


def generator(model: SDE | str, f: Any = None, *, x0: Any = None) -> Any:
    """``L f = Σ aᵢ ∂ᵢf + ½ Σ (G C Gᵀ)ᵢⱼ ∂ᵢ∂ⱼf``, plus each jump's rate times the mean change it makes in f.

    With a formula or a function ``f``, this is a SymPy expression; time is held fixed, so ``∂f/∂t`` is no
    part of it. Without one, it is the operator, as a `Generator`.

    >>> generator("dX = -theta*X*dt + sigma*dW", "X^2")
    -2*X**2*theta + sigma**2
    """
    sde = checked_model(model)
    if f is not None:
        reading, functions, is_scalar = read_functions(sde, f, x0)
        system = reading.system
        rates = [mean_rate(system, system.differential(g)) - g.diff(system.t) for g in functions.values()]
        column = plain(sympy.ImmutableMatrix([tidy(rate, system.variables) for rate in rates]))
        return column[0] if is_scalar else column
    reading = Reading(sde, x0)
    system = reading.system
    unknown = sympy.Function(fresh("f", system.names))(*system.states)
    conditions = _for_expectations(reading, unknown)
    return Generator(sde, x0, system, plain(unknown), plain(_applied(system, unknown)), conditions)


def backward(model: SDE | str, discount: Any = None, *, x0: Any = None) -> PDE:
    """Kolmogorov's backward equation ``∂u/∂t = -L u + discount u``.

    Its solution with ``u(T, x) = f(x)`` is ``E[exp(-∫ discount dt) f(X(T)) | X(t) = x]``, by Feynman and Kac.

    >>> backward("dS = r*S*dt + sigma*S*dW", discount="r")
    PDE: Kolmogorov's backward equation
      ∂u/∂t = -r*S*∂u/∂S - sigma^2*S^2/2*∂²u/∂S² + r*u(t, S)
    """
    reading = Reading(checked_model(model), x0)
    system = reading.system
    rate = S.Zero if discount is None else reading.formula(discount, "discount")
    unknown = sympy.Function(fresh("u", system.names))(system.t, *system.states)
    rhs = rate * unknown - _applied(system, unknown)
    conditions = _for_expectations(reading, unknown, rate)
    return PDE("Kolmogorov's backward equation", system, plain(unknown), plain(rhs), conditions)


def fokker_planck(model: SDE | str, *, x0: Any = None) -> PDE:
    """The equation of the density, ``∂p/∂t = -Σ ∂ᵢ(aᵢ p) + ½ Σ ∂ᵢ∂ⱼ((G C Gᵀ)ᵢⱼ p)``, and the jumps' terms.

    >>> fokker_planck("dX = -X*dt + sigma*dW")
    PDE: the Fokker-Planck equation
      ∂p/∂t = ∂[X*p(t, X)]/∂X + sigma^2/2*∂²p/∂X²
    """
    reading = Reading(checked_model(model), x0)
    system = reading.system
    p = sympy.Function(fresh("p", system.names))(system.t, *system.states)

    def derivative(coefficient: Expr, *variables: Expr) -> Expr:
        constant, varying = pulled_out(coefficient).as_independent(*variables, as_Add=False)
        return constant * Derivative(varying * p, *variables)

    spread, rhs = _spread(system), S.Zero
    drift = {x: tidy(system.rows[x].drift, system.variables) for x in system.states}
    rhs -= Add(*[derivative(a, x) for x, a in drift.items()])
    rhs += Add(*[derivative(a if x != y else a / 2, x, y) for (x, y), a in spread.items()])
    rhs += Add(*[_arrivals(system, k, p) - source.rate * p for k, source in enumerate(system.sources)])
    both = spread | {(y, x): a for (x, y), a in spread.items()}
    flux = {
        x: a * p - Add(*[derivative(both[x, y] / 2, y) for y in drift if (x, y) in both])
        for x, a in drift.items()
    }
    conditions = _for_densities(reading, p, flux, spread)
    return PDE(
        "the Fokker-Planck equation",
        system,
        plain(p),
        plain(rhs),
        conditions,
        tuple(map(plain, flux.values())),
    )


def _spread(system: System) -> dict[tuple[Expr, Expr], Expr]:
    """The entries of ``G C Gᵀ`` on and above the diagonal that are not zero."""
    states, rows = system.states, system.rows
    partners = {x: system.partners(rows[x].noise) for x in states}
    pairs = [(x, y) for k, x in enumerate(states) for y in states[k:] if y in partners[x]]
    rates = {
        (x, y): tidy(system.covariation(rows[x].noise, rows[y].noise), system.variables) for x, y in pairs
    }
    return {pair: rate for pair, rate in rates.items() if rate != 0}


def _applied(system: System, f: Expr) -> Expr:
    rows = {x: system.rows[x].map(lambda entry: tidy(entry, system.variables)) for x in system.states}
    total = Add(*[row.drift * Derivative(f, x) for x, row in rows.items()])
    total += Add(*[(a if x != y else a / 2) * Derivative(f, x, y) for (x, y), a in _spread(system).items()])
    for k, source in enumerate(system.sources):
        after = f.xreplace({x: tidy(x + row.jumps[k], system.variables) for x, row in rows.items()})
        total += source.rate * ((Mean(after) if source.laws else after) - f)
    return total


def _arrivals(system: System, number: int, p: Expr) -> Expr:
    """The rate at which one kind of jump brings density here: that where it came from, times a Jacobian."""
    source, states = system.sources[number], sympy.Matrix(system.states)
    change = sympy.Matrix([system.rows[x].jumps[number] for x in system.states])
    stretch = (states + change).jacobian(states).applyfunc(lambda entry: tidy(entry, system.variables))
    volume = tidy(stretch.det(), system.variables)
    if any(uses(entry, system.states) for entry in stretch) or volume == 0:
        raise ValueError(
            "the Fokker-Planck equation is written only for jumps that are one-to-one and linear in the state; "
            "calculus.backward serves all jumps"
        )
    origin = stretch.inv() * (states - change.xreplace(dict.fromkeys(system.states, S.Zero)))
    before = {x: tidy(y, system.variables) for x, y in zip(system.states, origin, strict=True)}
    constant, arriving = ((source.rate * p).xreplace(before) / abs(volume)).as_independent(
        *system.states, *source.laws, as_Add=False
    )
    return constant * (Mean(arriving) if source.laws else arriving)


def _walls(reading: Reading) -> list[_Wall]:
    """The model's boundary, and the ends of its domain that reflect."""
    system, walls = reading.system, list[_Wall](reading.walls())
    needed = set().union(*map(system.needs, system.states))
    if motions := [w for w in system.noises if w in needed]:
        raise ValueError(
            f"the coefficients depend on {motions[0]} itself, so the state is not Markov; "
            f"make it a state, with an equation such as dZ = d{motions[0]}"
        )
    taken = {(x, side) for _, x, side, _, _ in walls}
    walls += [("reflect", x, side, end, {}) for x, side, end in held_ends(system) if (x, side) not in taken]
    if walls and system.sources:
        raise ValueError(
            "with both jumps and a boundary, a path can land beyond it, and no condition on the boundary alone "
            "describes that; use il.simulate or il.expect"
        )
    return walls


def _at(expr: Expr, x: Expr, level: Expr) -> Expr:
    return sympy.Subs(expr, x, level) if expr.has(Derivative) else expr.xreplace({x: level})


def _equations(pairs: Sequence[tuple[Expr, Expr]]) -> tuple[Expr, ...]:
    return tuple(sympy.Eq(plain(S(a)), plain(S(b)), evaluate=False) for a, b in pairs)


def _for_expectations(reading: Reading, u: Expr, discount: Expr = S.Zero) -> tuple[Expr, ...]:
    system, walls, pairs = reading.system, _walls(reading), []
    for action, x, side, level, moves in walls:
        if action == "reflect":
            pairs.append((_at(Derivative(u, x), x, level), 0))
        elif action == "absorb" and u.has(system.t):
            pairs.append((_at(Derivative(u, system.t), x, level), _at(discount * u, x, level)))
        elif action == "absorb":
            pairs.append((_at(_applied(system, u), x, level), 0))
        elif action == "reset":
            pairs.append((_at(u, x, level), u.xreplace(moves)))
        elif side > 0:
            lower = next(wall[3] for wall in walls if wall[1:3] == (x, -1))
            pairs += [(_at(f, x, lower), _at(f, x, level)) for f in (u, Derivative(u, x))]
    return _equations(pairs)


def _for_densities(
    reading: Reading, p: Expr, flux: Mapping[Expr, Expr], spread: Mapping[tuple[Expr, Expr], Expr]
) -> tuple[Expr, ...]:
    walls, pairs = _walls(reading), []
    for action, x, side, level, _ in walls:
        is_oblique = any(x in pair and pair[0] != pair[1] for pair in spread)
        if (
            action == "reset"
            or (action == "reflect" and is_oblique)
            or (action == "absorb" and (x, x) not in spread)
        ):
            raise ValueError(
                f"the wall at {x} = {Text()(level)} has no plain condition on the density, since it resets paths, "
                "or its noise is absent or correlated with another component's; calculus.backward serves it"
            )
        if action != "periodic":
            pairs.append((_at(flux[x] if action == "reflect" else p, x, level), 0))
        elif side > 0:
            lower = next(wall[3] for wall in walls if wall[1:3] == (x, -1))
            density = spread.get((x, x), S.One) * p
            pairs += [(_at(f, x, lower), _at(f, x, level)) for f in (density, flux[x])]
    return _equations(pairs)
