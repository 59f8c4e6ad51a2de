"""From a model, and from the caller's formulas, to SymPy. Both pass through the graph."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy
from sympy import S
from sympy.core.function import UndefinedFunction
from sympy.utilities.lambdify import implemented_function

from itolab.calculus.algebra import NOT_FINITE, exact, exactly, fresh
from itolab.calculus.graphs import check_size, is_opaque, written_out
from itolab.calculus.laws import standardised
from itolab.calculus.pathwise import takes_time
from itolab.calculus.roots import implied_positive
from itolab.calculus.system import Row, Source, System
from itolab.calculus.trees import Expr
from itolab.core.density import Density
from itolab.core.errors import did_you_mean
from itolab.expr.nodes import FLOAT, Node, is_constant, symbol
from itolab.expr.symbolic import to_sympy
from itolab.expr.tensor import UNROLLED_SIZE, Tensor
from itolab.expr.text import canonical, parse_expression
from itolab.expr.walk import ordered, substitute, symbols_in
from itolab.random.philox import LANE
from itolab.sde.boundaries import walls_of
from itolab.sde.coefficients import TIME, Frozen
from itolab.sde.correlation import for_noises
from itolab.sde.domain import read_domain
from itolab.sde.jumps import Jumps, jump_normal
from itolab.sde.model import SDE, default_states
from itolab.sde.parameters import PerPath, Range, wanted_by
from itolab.sde.potential import Inertial
from itolab.sde.reading import Reader, evaluator_of
from itolab.sde.start import is_law

_DIFFERENTIAL = re.compile(r"d(t|[WB]_?\d*)")


def checked_model(model: Any) -> SDE:
    if isinstance(model, str):
        return SDE.parse(model)
    if not isinstance(model, SDE):
        raise TypeError(
            f"calculus needs an il.SDE, or its equations as text, got a {type(model).__name__}; "
            "for other processes use il.density or il.expect"
        )
    if getattr(model, "hurst", None) not in (None, 0.5):
        raise ValueError("Itô's calculus does not hold for fractional noise; use il.simulate or il.expect")
    return model


class Reading(Reader):
    """A model's `system`, and the means to read more formulas in the same symbols.

    Parameters
    ----------
    x0 : gives the dimension if the model has no ``states``.
    t0 : the first time, if only later ones matter.
    keep : in a text model, leave even the parameters that have values as symbols.
    positive : names of states that are known to be positive.
    """

    def __init__(
        self,
        model: SDE,
        x0: Any = None,
        t0: float | None = None,
        *,
        keep: bool = False,
        positive: Sequence[str] = (),
    ) -> None:
        self.given, self.keep = model, keep and model.system is not None
        named = model.states_for(model.x0 if x0 is None else x0)
        size = len(named) if named else _size(model.x0 if x0 is None else x0)
        if (size or 1) > UNROLLED_SIZE:
            raise ValueError(f"calculus serves up to {UNROLLED_SIZE} components, and this model has {size}")
        self.states = named or default_states(size or 1)
        is_scalar = size is None or (size == 1 and model.states is not None)
        symbolic = [name for name in model.wanted.required if name not in model.params]
        symbolic += [name for name, value in model.params.items() if self._stays_symbol(value)]
        self.trial = {name: _inside(model.ranges.get(name, Range())) for name in symbolic}
        sizes = [_unit_sizes(source.size) for source in model.jumps]
        drawn = [Jumps(j.rate, unit, j.effect) for j, (unit, _) in zip(model.jumps, sizes, strict=True)]
        first = t0 or 0.0
        start = np.full((1, len(self.states)), 0.5)
        super().__init__(
            model.replace(jumps=drawn).with_params(self.trial), start, is_scalar, (first, first + 1)
        )
        for name in symbolic:
            del self.arguments.values[name]

        t = sympy.Symbol("t", real=True, positive=True if t0 is not None and t0 >= 0 else None)
        self.symbols: dict[str, Expr] = {TIME.attr: t}
        for name in symbolic:
            value, is_positive = model.params.get(name), model.ranges.get(name, Range()).lower >= 0
            self.symbols[name] = (
                sympy.Function(value.name, real=True)(t)
                if isinstance(value, UndefinedFunction)
                else _real(name, is_positive and not self._has_value(name, 0))
            )
        self.curves: dict[Node, Node] = {}
        try:
            self.stated = self.coefficients()
        except (ValueError, TypeError) as error:
            if size is None and model.system is None and "states=" not in str(error):
                error.args = (f"{error} If the state is a vector, give the model states=.",)
            raise
        self.noises: tuple[Expr, ...] = ()
        self.laws = [laws for _, laws in sizes]
        self.system = self._system(set(positive))
        # A root or a logarithm of a state shows only in the formulas that it is positive.
        entries = [entry for row in self.system.rows.values() for entry in row.entries]
        if implied := implied_positive(entries, self.system.states):
            self.system = self._system({*positive, *implied})

    def _stays_symbol(self, value: Any) -> bool:
        if isinstance(value, PerPath):
            if value.values.ndim > 1:
                raise ValueError("calculus takes a PerPath parameter as one symbol, so it cannot be an array")
            return True
        return isinstance(value, UndefinedFunction) or (self.keep and type(value) in (int, float))

    def _has_value(self, name: str, number: float) -> bool:
        value = self.given.params.get(name)
        return type(value) in (int, float) and value == number

    def _samples(self) -> list[dict[str, Any]]:
        return [sample | self.trial for sample in super()._samples()]

    def _meaning(self, name: str) -> Node:
        node = super()._meaning(name)
        if node.op != "symbol" and is_opaque(self._bound(node)):
            self.curves[node] = self._curve(self._bound(node), name)
        return node

    def _bound(self, node: Node) -> Node:
        return written_out(node, self.arguments.values)

    def _curve(self, node: Node, name: str) -> Node:
        """A symbol for a function of time that has values but no formula, such as a table."""
        evaluator, values = evaluator_of((node,)), self.arguments.values

        def at(times: Any) -> np.ndarray:
            found = evaluator({**values, LANE.attr: 0, TIME.attr: np.ravel(times).astype(float)})[0]
            return np.broadcast_to(found, np.size(times)).reshape(np.shape(times))

        function = implemented_function(sympy.Function(name, real=True), at)
        self.symbols[f"${name}"] = function(self.symbols[TIME.attr])
        return symbol(f"${name}")

    def _named_curves(self, root: Node, label: str) -> Node:
        """With a symbol for each largest part that depends on time alone and has no formula."""
        if not is_opaque(root):
            return root

        def is_curve(node: Node) -> bool:
            known = {TIME.attr, LANE.attr, *self.arguments.values}
            is_number = node.kind is FLOAT and node.size is None and not node.free
            return is_number and all(name.attr in known for name in symbols_in([node]))

        for node in ordered([root], operands=lambda node: () if is_curve(node) else node.args):
            if node not in self.curves and is_curve(node) and is_opaque(node):
                name = fresh(f"curve{len(self.curves) + 1}", self.given.wanted.required)
                self.curves[node] = self._curve(node, name)
        root = substitute([root], self.curves)[0]
        if is_opaque(root):
            raise ValueError(
                f"{label} has no formula, since it looks up a table, loops, or calls what cannot be traced; "
                "write it with arithmetic and elementary functions"
            )
        return root

    def _expression(self, node: Node, label: str, more: Mapping[str, Expr] | None = None) -> Expr:
        if is_constant(node, 0):
            return S.Zero
        node = self._named_curves(self._bound(substitute([node], self.curves)[0]), label)
        numbers = {s.attr: self.arguments.values.get(s.attr) for s in symbols_in([node])}
        names = {name: exact(x) for name, x in numbers.items() if x is not None} | self.symbols
        check_size(node, label, self.arguments.values)
        expr = exactly(to_sympy(node, {**names, **(more or {})}))
        if expr.has(S.NaN, S.ComplexInfinity, S.ImaginaryUnit) or expr in NOT_FINITE:
            raise ValueError(
                f"{label} is not a finite real number; look for a division by zero, or a root or logarithm "
                "of a negative number"
            )
        return expr

    def _matrix(self, coefficient: Frozen, label: str) -> list[tuple[Expr, ...]]:
        tensor, count = coefficient.thaw(), len(self.noises)
        if len(tensor.shape) == 2:
            return [
                tuple(self._expression(tensor.at(i, k), label) for k in range(count))
                for i in range(self.size)
            ]
        own = [self._expression(tensor.at(i), label) for i in range(self.size)]
        return [tuple(own[i] if i == k else S.Zero for k in range(count)) for i in range(self.size)]

    def _system(self, positive: set[str]) -> System:
        model, stated = self.given, self.stated
        bounds = self._bounds()
        states = [
            _real(name, name in positive or (lower is not None and bool(lower.is_nonnegative)))
            for name, (lower, _) in zip(self.states, bounds, strict=True)
        ]
        self.symbols |= {self.variable.at(k).attr: x for k, x in enumerate(states)}
        taken = {"t", *self.states, *model.wanted.required, *model.params}
        # In dX = W dW, a name that has no value is the Brownian motion itself.
        names = self._noise_names()
        motions = {p: w for w in names for p in (w, f"{w}_t") if p in self.trial and p not in model.params}
        self.noises = tuple(_real(fresh(name, taken - motions.keys())) for name in names)
        self.symbols |= {p: self.noises[names.index(w)] for p, w in motions.items()}
        sources, changes = self._sources(taken)
        noise = self._matrix(stated.diffusion, "the diffusion")
        drift = [self._expression(part, "the drift") for part in stated.drift.parts]
        rows = {x: Row(drift[k], noise[k], tuple(c[k] for c in changes)) for k, x in enumerate(states)}
        declared = {x: ends for x, ends in zip(states, bounds, strict=True) if ends != (None, None)}
        empty = System(self.symbols[TIME.attr], (), {}, self.noises, self._correlation(), sources, declared)
        system = empty.with_rows(rows)
        if stated.circled is None:
            return system
        circled = zip(rows.items(), self._matrix(stated.circled, "the diffusion"), strict=True)
        return empty.with_rows({x: r._replace(drift=r.drift + system.correction(g)) for (x, r), g in circled})

    def _noise_names(self) -> list[str]:
        if self.given.system is not None:
            return [name[1:] for name in self.given.system.noises]
        if all(part.op == "const" and part.attr == 0 for part in self.stated.diffusion.parts):
            return []
        return ["W"] if self.stated.noises == 1 else [f"W{k}" for k in range(self.stated.noises)]

    def _sources(self, taken: set[str]) -> tuple[tuple[Source, ...], list[list[Expr]]]:
        counters = [name[1:] for name in self.given.system.counters] if self.given.system else []
        several = len(self.laws) > 1
        sources, changes = [], []
        for number, (term, sizes) in enumerate(zip(self.stated.jumps, self.laws, strict=True)):
            suffix = str(number + 1) * several
            laws, drawn = {}, {}
            for k, (law, shift, scale) in sizes.items():
                z = _real(
                    fresh(f"z{suffix}{'_' * several * (len(sizes) > 1)}{str(k) * (len(sizes) > 1)}", taken)
                )
                laws[z], drawn[jump_normal(k).attr] = law, shift + scale * z
            counter = _real(fresh(counters[number] if counters else f"N{suffix}", taken))
            sources.append(Source(counter, self._expression(term.rate, "a jump's rate"), laws))
            changes.append([self._expression(part, "a jump", drawn) for part in term.change.parts])
        return tuple(sources), changes

    def _of_parameters(self, node: Node) -> Expr:
        names = [name.attr for name in symbols_in([node])]
        expr = self._expression(substitute([node], self.meanings(names))[0], "a correlation or a bound")
        if expr.has(self.symbols[TIME.attr]):
            raise ValueError("a parameter that sets a correlation or a bound cannot vary in time")
        return expr

    def _correlation(self) -> Expr:
        matrix = sympy.eye(len(self.noises))
        pairs = self.given.system.correlations if self.given.system else {}
        if self.given.corr is not None or not any(
            name.attr in self.trial for name in symbols_in(pairs.values())
        ):
            self.mixing(self.stated.noises)  # it refuses correlations that no noises can have
        if self.given.corr is not None and self.noises:
            matrix = sympy.Matrix(for_noises(self.given.corr, len(self.noises))).applyfunc(exact)
        else:
            for (i, j), node in pairs.items():
                matrix[i, j] = matrix[j, i] = self._of_parameters(node)
        return sympy.ImmutableMatrix(matrix)

    def _bounds(self) -> list[tuple[Expr | None, Expr | None]]:
        stated = self.given.system.bounds if self.given.system else {}
        bounds = []
        for name, numbers in zip(self.states, read_domain(self.given.domain, self.states).T, strict=True):
            lower, upper = (
                self._of_parameters(node) if node is not None else exact(x) if math.isfinite(x) else None
                for node, x in zip(stated.get(name, (None, None)), numbers, strict=True)
            )
            bounds.append((lower, upper))
        return bounds

    def walls(self) -> list[tuple[str, Expr, int, Expr, dict[Expr, Expr]]]:
        """Each wall's action, state, side and level, and where a reset puts the states."""
        found, states = [], self.system.states
        anywhere, is_inertial = np.full((1, self.size), np.nan), isinstance(self.given.drift, Inertial)
        for wall in walls_of(self.given.boundary, self.states, anywhere, self.arguments, is_inertial):
            x, level = states[wall.component], self._expression(wall.level, "a level")
            if wall.momentum is not None:
                p = states[wall.momentum]
                found.append(("reset", x, wall.side, level, {x: level, p: -p}))
                continue
            moves = {states[k]: states[k] + self._expression(step, "a reset") for k, step in wall.additions}
            moves[x] = self._expression(wall.target, "a reset")
            found.append((wall.action, x, wall.side, level, moves))
        return found

    def formula(self, f: Any, label: str = "f") -> Expr:
        """Text, a SymPy expression, a number, or a function of ``(x)`` or ``(t, x)``."""
        if isinstance(f, sympy.Expr):
            return exactly(f.xreplace({s: self._named(s.name, label) for s in f.free_symbols}))
        if isinstance(f, str):
            node = parse_expression(f)
            names = {s.attr: self._named(s.attr, label) for s in symbols_in([node])}
            renamed = substitute([node], {symbol(name): symbol(f"@{name}") for name in names})[0]
            return self._expression(renamed, label, {f"@{name}": expr for name, expr in names.items()})
        if isinstance(f, int | float):
            return exact(f)
        if not callable(f):
            raise TypeError(
                f"{label} must be a formula such as 'log(X)', or a function, got a {type(f).__name__}"
            )
        found = self.formulas_of(f, label)
        if len(found) > 1:
            raise ValueError(f"{label} must give one number, but it gives {len(found)}")
        return found[0]

    def formulas_of(self, function: Callable[..., Any], label: str) -> list[Expr]:
        from itolab.expr.tracing import trace

        leading = ("t", "x") if takes_time(function, self.named) else ("x",)
        wanted = wanted_by(function, label, leading)
        accepted = self.named if wanted.accepted is None else wanted.accepted
        named = {name: self.named[name] for name in accepted if name in self.named}
        for name in wanted.required:
            if name not in named:
                named[name], self.trial[name] = Tensor.full((), symbol(name)), 0.7
        given = [Tensor.full((), TIME), self.state][-len(leading) :]
        result = trace(function, given, named, self.arguments, self._samples, label)
        return [self._expression(node, label) for node in result.scalars()]

    def _named(self, name: str, label: str) -> Expr:
        """What a name in a formula stands for. One that the model does not have is a new parameter."""
        system = self.system
        known = {canonical(x.name): x for x in (system.t, *system.noises, *system.states)}
        if self.given.states is None and self.size == 1:
            known["x"] = system.states[0]
        if canonical(name) in known:
            return known[canonical(name)]
        if name.endswith("_t") and canonical(name[:-2]) in known:
            return known[canonical(name[:-2])]
        for parameter in self.named:
            if canonical(parameter) == canonical(name):
                return self._expression(self._meaning(parameter), f"parameter {parameter}")
        if _DIFFERENTIAL.fullmatch(name) or (name[:1] == "d" and name[1:] in known):
            raise ValueError(
                f"{label} holds the differential {name}, but a Brownian path has no derivative: "
                "write a function of t, the states and W, and Itô's lemma gives its differential"
            )
        if label != "x0" and any(name.lower() == x.name.lower() for x in system.states):
            raise ValueError(f"{label} names {name!r}, which is no state.{did_you_mean(name, self.states)}")
        return _real(name)


def _real(name: str, is_positive: bool = False) -> Expr:
    return sympy.Symbol(name, positive=True) if is_positive else sympy.Symbol(name, real=True)


def _size(x0: Any) -> int | None:
    if isinstance(x0, PerPath):
        return x0.values.shape[1] if x0.values.ndim == 2 else None
    if isinstance(x0, list | tuple) or getattr(x0, "ndim", 0) == 1:
        return len(x0)
    if isinstance(x0, Density):
        return len(x0.states) if x0.laws[0].shape else None
    return getattr(x0, "dim", None) if is_law(x0) else None


def _inside(allowed: Range) -> float:
    """A value with which to try a function out."""
    lower, upper = allowed[:2]
    if math.isfinite(lower):
        return lower + min(0.7, 0.7 * (upper - lower))
    return min(0.7, upper - 0.7)


def _unit_sizes(size: Any) -> tuple[Any, dict[int, tuple[Any, Expr, Expr]]]:
    """A size in which each random part is a bare `jump_normal`, and the true law behind each of those."""
    if type(size).__name__ == "multivariate_normal_frozen":
        return size, dict.fromkeys(range(size.dim), standardised("normal"))
    is_vector = isinstance(size, list | tuple | np.ndarray)
    parts = list(size) if is_vector else [size]
    laws = {k: standardised(part) for k, part in enumerate(parts) if isinstance(part, str) or is_law(part)}
    units = ["normal" if k in laws else part for k, part in enumerate(parts)]
    return units if is_vector else units[0], laws
