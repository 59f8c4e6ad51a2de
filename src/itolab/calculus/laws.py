"""Expectations over the laws of jump sizes and of random starts."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import sympy
from sympy import S, exp

from itolab.calculus.algebra import exact, is_zero, reduced, simplified_inside, terms
from itolab.calculus.antiderivatives import antiderivative, power_and_rate, slope
from itolab.calculus.system import Row, System
from itolab.calculus.trees import Expr
from itolab.core.errors import filtered

STANDARD = {"normal": "normal(0, 1)", "uniform": "uniform(0, 1)", "exponential": "exponential(1)"}


class Mean(sympy.Function):
    """The expectation of its argument over the size of a jump, where no formula for it was found."""

    def _sympystr(self, printer: Any) -> str:
        return f"E[{printer._print(self.args[0])}]"

    def _latex(self, printer: Any) -> str:
        return rf"\mathbb{{E}}\left[{printer._print(self.args[0])}\right]"

    def _eval_derivative(self, x: Expr) -> Expr:
        return Mean(self.args[0].diff(x))


def standardised(law: Any) -> tuple[Any, Expr, Expr]:
    """A law, a shift and a scale that make this one. The law is a name in `STANDARD` if it can be."""
    match getattr(getattr(law, "dist", None), "name", type(law).__name__):
        case "norm" | "Normal" | "StandardNormal":
            deviation = law.std() if hasattr(law, "std") else law.standard_deviation()
            return "normal", exact(law.mean()), exact(deviation)
        case "uniform" | "Uniform":
            lower, upper = map(exact, law.support())
            return "uniform", lower, upper - lower
        case "expon":
            return "exponential", exact(law.support()[0]), exact(law.std())
    return law, S.Zero, S.One


def likely_range(law: Any) -> tuple[float, float]:
    """The values that a `standardised` law passes about once in a million draws, on either side."""
    if isinstance(law, str):
        return {"normal": (-4.75, 4.75), "uniform": (1e-6, 1 - 1e-6), "exponential": (1e-6, 13.8)}[law]
    quantile = law.ppf if hasattr(law, "ppf") else law.icdf
    return float(quantile(1e-6)), float(quantile(1 - 1e-6))


def expectation(expr: Expr, laws: Mapping[Expr, Any]) -> Expr:
    """The mean over independent symbols. It holds `oo` if it diverges, and `Mean` if it is not known."""
    for z, law in laws.items():
        expr = sympy.Add(*[c * _mean(part, z, law) for part, c in terms(expr, [z]).items()])
    return expr


def mean_rate(system: System, row: Row) -> Expr:
    """The expected rate of change: the drift, and what the jumps add."""
    pairs = zip(system.sources, row.jumps, strict=True)
    return row.drift + sum(source.rate * expectation(change, source.laws) for source, change in pairs)


def _mean(part: Expr, z: Expr, law: Any) -> Expr:
    if part == 1 or isinstance(part, Mean):
        return part
    if not isinstance(law, str):
        found = _by_scipy(part, z, law)
    else:
        found = {"normal": _normal, "uniform": _uniform, "exponential": _exponential}[law](part, z)
    return Mean(part) if found is None else found


def _normal(part: Expr, z: Expr) -> Expr | None:
    found, u = power_and_rate(part, z), sympy.Dummy(real=True)
    return None if found is None else exp(u**2 / 2).diff(u, found[0]).xreplace({u: found[1]})


def _exponential(part: Expr, z: Expr) -> Expr | None:
    return _over_half_line(part * exp(-z), z)


def _over_half_line(integrand: Expr, u: Expr) -> Expr | None:
    total = S.Zero
    for part, coefficient in terms(integrand, [u]).items():
        if (found := power_and_rate(part, u)) is None:
            return None
        power, decay = found[0], reduced(-found[1])
        if decay.is_nonpositive:
            return S.Infinity
        total += coefficient * math.factorial(power) / decay ** (power + 1)
    return total


def _uniform(part: Expr, z: Expr) -> Expr | None:
    """Piece by piece. Near 0 or 1 a quantile function is usually simple in the logarithm of the distance."""
    tests = part.atoms(sympy.core.relational.Relational)
    if not tests:
        return _between(part, z, S.Zero, S.One)
    test = tests.pop()
    gap = getattr(test, "gts", S.Zero) - getattr(test, "lts", S.Zero)
    rate = slope(gap, z)
    if tests or rate is None or not (rate.is_positive or rate.is_negative):
        return None
    split = reduced(z - gap / rate)
    split = sympy.Max(0, sympy.Min(split, 1)) if split.is_number else split
    below, above = (part.xreplace({test: S(side == rate.is_positive)}) for side in (False, True))
    pieces = [_between(below, z, S.Zero, split), _between(above, z, split, S.One)]
    return None if None in pieces else sympy.Add(*pieces)


def _between(integrand: Expr, z: Expr, lower: Expr, upper: Expr) -> Expr | None:
    if is_zero(upper - lower):
        return S.Zero
    if power_and_rate(integrand, z) is not None:
        primitive: Expr = antiderivative(integrand, z)
        return primitive.xreplace({z: upper}) - primitive.xreplace({z: lower})
    u = sympy.Dummy(positive=True)
    distance = (upper - lower) * exp(-u)
    for place in lower + distance, upper - distance:
        mapped = sympy.powdenest(
            sympy.expand_log(simplified_inside(integrand.xreplace({z: place})), force=True), force=True
        )
        if (found := _over_half_line(sympy.expand_power_base(mapped, force=True) * distance, u)) is not None:
            return found
    return None


def _by_scipy(part: Expr, z: Expr, law: Any) -> Expr | None:
    found = power_and_rate(part, z)
    if found is not None and found[1] == 0:
        return _unless_doubted(lambda: law.moment(found[0]), S.Infinity)
    if part.free_symbols != {z} or not hasattr(law, "expect"):
        return None
    function = sympy.lambdify([z], part, "scipy")
    is_continuous = not hasattr(getattr(law, "dist", law), "pmf")
    # Far in a light tail the function may overflow where the density is already zero.
    integrand = (lambda x: function(x) if law.pdf(x) else 0.0) if is_continuous else function
    return _unless_doubted(lambda: law.expect(integrand), None)


def _unless_doubted(find: Callable[[], Any], otherwise: Expr | None) -> Expr | None:
    try:
        with filtered("error"):
            mean = float(find())
    except Warning:
        return otherwise
    return exact(mean) if math.isfinite(mean) else otherwise
