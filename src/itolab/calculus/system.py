"""A model as SymPy formulas, and Itô's lemma on it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sympy
from sympy import Add, Mul, S

from itolab.calculus.trees import Expr, derivative, symbols_of

_NO_CORRELATION = sympy.ImmutableMatrix(0, 0, [])


class NoClosedFormError(ValueError):
    """No formula was found. The message says why, and what can give numbers instead."""


class Row(NamedTuple):
    """One differential: the factor of dt, that of each dW, and the change at each kind of jump."""

    drift: Expr
    noise: tuple[Expr, ...] = ()
    jumps: tuple[Expr, ...] = ()

    @property
    def entries(self) -> tuple[Expr, ...]:
        return (self.drift, *self.noise, *self.jumps)

    @property
    def symbols(self) -> set[Expr]:
        return set().union(*[symbols_of(entry) for entry in self.entries if entry is not S.Zero])

    def map(self, function: Callable[[Expr], Expr]) -> Row:
        """Zeros stay, and most of a large model's entries are."""
        return self.like([entry if entry is S.Zero else function(entry) for entry in self.entries])

    def at(self, values: Mapping[Expr, Expr]) -> Row:
        return self.map(lambda entry: entry.xreplace(values))

    def like(self, entries: Sequence[Expr]) -> Row:
        return Row(entries[0], tuple(entries[1 : 1 + len(self.noise)]), tuple(entries[1 + len(self.noise) :]))


class Source(NamedTuple):
    """A kind of jump: its counter, its rate, and the law of each random number that a jump draws."""

    counter: Expr
    rate: Expr
    laws: Mapping[Expr, Any]


@dataclass(frozen=True)
class System:
    """Itô equations for the symbols in ``rows``, which hold the Brownian motions as well as the states.

    ``bounds`` has the declared ends of the states' domains, with None for no end.
    """

    t: Expr
    states: tuple[Expr, ...]
    rows: Mapping[Expr, Row]
    noises: tuple[Expr, ...] = ()
    correlation: Expr = _NO_CORRELATION
    sources: tuple[Source, ...] = ()
    bounds: Mapping[Expr, tuple[Expr, ...]] = field(default_factory=dict)

    @functools.cached_property
    def variables(self) -> list[Expr]:
        return [self.t, *self.rows, *(z for source in self.sources for z in source.laws)]

    @functools.cached_property
    def symbols(self) -> set[Expr]:
        formulas = [*self.correlation.values(), *(source.rate for source in self.sources)]
        formulas += [end for ends in self.bounds.values() for end in ends if end is not None]
        found = [*(row.symbols for row in self.rows.values()), *(f.free_symbols for f in formulas)]
        return set(self.variables).union(*found)

    @property
    def parameters(self) -> set[Expr]:
        return self.symbols.difference(self.variables)

    @property
    def names(self) -> set[str]:
        return {symbol.name for symbol in (*self.symbols, *(source.counter for source in self.sources))}

    @property
    def still(self) -> Row:
        """The differential of a constant."""
        return Row(S.Zero, (S.Zero,) * len(self.noises), (S.Zero,) * len(self.sources))

    def with_rows(self, rows: Mapping[Expr, Row], states: Iterable[Expr] | None = None) -> System:
        """Other equations, on the same noises and jumps."""
        still = self.still
        motions = {
            w: still._replace(noise=(*still.noise[:k], S.One, *still.noise[k + 1 :]))
            for k, w in enumerate(self.noises)
        }
        states = tuple(rows if states is None else states)
        return dataclasses.replace(self, states=states, rows={**rows, **motions})

    def at(self, values: Mapping[Expr, Expr]) -> System:
        """With other formulas in place of some parameters."""
        return dataclasses.replace(
            self,
            rows={x: row.at(values) for x, row in self.rows.items()},
            correlation=self.correlation.xreplace(values),
            sources=tuple(s._replace(rate=s.rate.xreplace(values)) for s in self.sources),
            bounds={
                x: tuple(end if end is None else end.xreplace(values) for end in ends)
                for x, ends in self.bounds.items()
            },
        )

    def needs(self, x: Expr) -> set[Expr]:
        """The states and Brownian motions that one equation mentions."""
        row = self.rows[x]
        rates = [s.rate for s, change in zip(self.sources, row.jumps, strict=True) if change != 0]
        return row.symbols.union(*(rate.free_symbols for rate in rates)).intersection(self.rows)

    def upstream(self, formulas: Iterable[Expr]) -> list[Expr]:
        """All that the formulas depend on, directly or through the equations."""
        found: set[Expr] = set()
        pending = [x for formula in formulas for x in formula.free_symbols if x in self.rows]
        while pending:
            if (x := pending.pop()) not in found:
                found.add(x)
                pending += self.needs(x)
        return [x for x in self.rows if x in found]

    def behind(self, x: Expr) -> System:
        """The equation of one state, and those that it depends on."""
        rows = {y: self.rows[y] for y in self.upstream([x])}
        bounds = {y: ends for y, ends in self.bounds.items() if y in rows}
        return dataclasses.replace(self, states=(x,), rows=rows, bounds=bounds)

    def covariation(self, a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
        """The rate at which two sums of Brownian terms covary."""
        links = ((g, b[k], rho) for j, g in enumerate(a) if g is not S.Zero for k, rho in self._links[j])
        return Add(*[Mul(g, h, rho) for g, h, rho in links if h is not S.Zero])

    @functools.cached_property
    def _links(self) -> list[list[tuple[int, Expr]]]:
        """For each noise, those that it is correlated with, and by how much."""
        links: list[list[tuple[int, Expr]]] = [[] for _ in self.noises]
        for (j, k), rho in self.correlation.todok().items():
            links[j].append((k, rho))
        return links

    @functools.cached_property
    def _driven(self) -> list[list[Expr]]:
        """For each noise, the variables that it drives."""
        return [
            [x for x, r in self.rows.items() if r.noise[k] is not S.Zero] for k in range(len(self.noises))
        ]

    def differential(self, f: Expr) -> Row:
        """Itô's lemma."""
        rows = {x: self.rows[x] for x in symbols_of(f) if x in self.rows}
        slopes = {x: derivative(f, x) for x in rows}
        bends = [
            derivative(slopes[x], y) * self.covariation(rows[x].noise, rows[y].noise) / 2
            for x in rows
            for y in self.partners(rows[x].noise) & symbols_of(slopes[x])
        ]
        drift = Add(derivative(f, self.t), *[slopes[x] * row.drift for x, row in rows.items()], *bends)
        noise = [
            Add(*[slopes[x] * rows[x].noise[k] for x in driven if x in rows])
            for k, driven in enumerate(self._driven)
        ]
        jumps = [
            f.subs({x: x + row.jumps[k] for x, row in rows.items()}, simultaneous=True) - f
            for k in range(len(self.sources))
        ]
        return Row(drift, tuple(noise), tuple(jumps))

    def partners(self, noise: Sequence[Expr]) -> set[Expr]:
        """The variables that may covary with these Brownian terms."""
        return {
            x
            for j, g in enumerate(noise)
            if g is not S.Zero
            for k, _ in self._links[j]
            for x in self._driven[k]
        }

    def correction(self, noise: Sequence[Expr]) -> Expr:
        """What the drift gains when these Stratonovich terms are written as Itô's."""
        pairs = [
            (x, [g if g is S.Zero else derivative(g, x) for g in noise])
            for x in self.partners(noise) & set().union(*map(symbols_of, noise))
        ]
        return Add(*[self.covariation(slopes, self.rows[x].noise) for x, slopes in pairs]) / 2
