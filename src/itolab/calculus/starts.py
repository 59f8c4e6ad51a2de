"""Reading ``x0`` as formulas: numbers, symbols, or draws from a law."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy

from itolab.calculus.algebra import exact, fresh
from itolab.calculus.laws import standardised
from itolab.calculus.printing import Text
from itolab.calculus.reading import Reading
from itolab.calculus.roots import restricted
from itolab.calculus.trees import Expr, uses
from itolab.core.checks import real_number
from itolab.core.density import Density
from itolab.core.laws import MultivariateNormal, Normal
from itolab.core.linalg import covariance_root
from itolab.sde.parameters import PerPath
from itolab.sde.start import component_number, is_law


class Start(NamedTuple):
    """The first time, the value then of each state and Brownian motion, and the laws of any draws in those."""

    time: Expr
    values: dict[Expr, Expr]
    laws: dict[Expr, Any]

    @property
    def symbols(self) -> set[Expr]:
        return set().union(*(x.free_symbols for x in self.values.values()))

    def at(self, values: Mapping[Expr, Expr]) -> "Start":
        return self._replace(values={x: first.xreplace(values) for x, first in self.values.items()})


def start_of(reading: Reading, x0: Any, t0: float, *, draws: bool = False) -> Start:
    """What ``x0`` does not give is a symbol such as ``X_0``. So is a law, unless ``draws`` is set."""
    system, time = reading.system, exact(real_number(t0, "t0"))
    x0 = reading.given.x0 if x0 is None else x0
    values, laws = dict.fromkeys(system.noises, sympy.S.Zero), {}
    if draws and (normal := _normal_vector(x0, len(system.states))) is not None:
        laws = {sympy.Dummy(real=True): "normal" for _ in system.states}
        root = sympy.Matrix(covariance_root(normal[1])[0]).applyfunc(exact)
        drawn = sympy.Matrix(normal[0]).applyfunc(exact) + root * sympy.Matrix(list(laws))
        return Start(time, values | dict(zip(system.states, drawn, strict=True)), laws)
    for x, given in zip(system.states, _components(x0, reading.states), strict=True):
        if is_law(given) and draws:
            z = sympy.Dummy(real=True)
            laws[z], shift, scale = _scalar_law(given)
            values[x] = shift + scale * z
        elif draws and isinstance(given, PerPath):
            raise ValueError(
                f"moments take no PerPath start; leave x0 out, and give a value for {x}_0 to the result"
            )
        elif given is None or is_law(given) or isinstance(given, PerPath):
            values[x] = sympy.Symbol(fresh(f"{x.name}_0", system.names), **x.assumptions0)
        else:
            is_formula = isinstance(given, str | sympy.Expr)
            first = reading.formula(given, "x0") if is_formula else exact(real_number(given, "x0"))
            values[x] = _checked(first.subs(system.t, time), x, reading)
    return Start(time, values, laws)


class _MeanAndVariance:
    """A law of mean 0 and variance 1, of which no more is known exactly."""

    def moment(self, order: int) -> float:
        return {1: 0.0, 2: 1.0}.get(order, np.nan)


def _normal_vector(x0: Any, size: int) -> tuple[np.ndarray, np.ndarray] | None:
    if type(x0).__name__ == "multivariate_normal_frozen" and x0.dim == size:
        return x0.mean, x0.cov
    if (
        isinstance(x0, Density)
        and isinstance(x0.laws[0], MultivariateNormal)
        and np.shape(x0.mean()) == (size,)
    ):
        return x0.mean(), x0.cov()
    return None


def _scalar_law(law: Any) -> tuple[Any, Expr, Expr]:
    if isinstance(law, Density) and np.ndim(law.mean()) == 0:
        unit = "normal" if isinstance(law.laws[0], Normal) else _MeanAndVariance()
        return unit, exact(law.mean()), sympy.sqrt(exact(law.var()))
    if not hasattr(law, "support") or np.ndim(law.support()[0]):
        raise ValueError("x0 must be a scalar distribution, a list of them, or a multivariate normal")
    return standardised(law)


def _components(x0: Any, states: tuple[str, ...]) -> list[Any]:
    if isinstance(x0, Mapping):
        by_number = {component_number(name, states, "x0"): value for name, value in x0.items()}
        return [by_number.get(k) for k in range(len(states))]
    if not (isinstance(x0, list | tuple) or getattr(x0, "ndim", 0) > 0):
        return [x0] * len(states)
    if len(x0) != len(states):
        raise ValueError(f"x0 has {len(x0)} components, but the model has {len(states)}")
    return list(x0)


def _checked(first: Expr, x: Expr, reading: Reading) -> Expr:
    system = reading.system
    if uses(first, system.rows):
        raise ValueError(f"x0 is {Text()(first)}, but a start cannot depend on the states; name it {x}_0")
    lower, upper = system.bounds.get(x, (None, None))
    room = [x - lower] if lower is not None else []
    room += [upper - x] if upper is not None else []
    room += [operand for entry in system.rows[x].entries for operand in restricted(entry)]
    for operand in room + [x] * bool(x.is_positive):
        if operand.xreplace({x: first}).is_negative:
            raise ValueError(
                f"x0 is outside the domain: {x} starts at {Text()(first)}, and {Text()(operand)} must not be negative"
            )
    return first
