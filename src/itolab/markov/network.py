"""The user's description of a reaction network, and its rate equations."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from itolab.core.process import Process
from itolab.expr import ops
from itolab.expr.nodes import Node, symbol
from itolab.expr.text import System
from itolab.expr.walk import substitute
from itolab.markov.reactions import Reaction, Reactions, parse_reactions
from itolab.sde.model import ODE, SDE
from itolab.sde.parameters import Range, check_ranges, checked_params, checked_ranges

if TYPE_CHECKING:
    from itolab.markov.chains import CTMC


class ReactionNetwork(Process):
    """Species whose counts change by reactions. Models are immutable.

    Parameters
    ----------
    text : reactions such as ``S + I -> 2 I @ beta``, parted by ``;`` or new lines. After ``->`` the rate is
        a mass-action coefficient, and after ``=>`` the whole propensity. ``A <-> B @ forward, back`` is two
        reactions, and ``name = formula`` defines a name.
    params : values by name: numbers, functions of time or `il.PerPath`.
    ranges : the values that parameters may take, as ``(lower, upper)`` by name.
    x0 : the counts to start from when a verb is given none.
    name : what results call the model.

    >>> import itolab as il
    >>> decay = il.ReactionNetwork.parse("2 X -> Y @ k", k=1)
    >>> il.simulate(decay, [0, 100], x0={"X": 5}).x[0].tolist()
    [[5, 0], [1, 2]]
    """

    kind = "network"

    text: str
    parsed: Reactions
    params: Mapping[str, Any]
    ranges: Mapping[str, Range]
    x0: Any
    name: str | None

    def __init__(
        self,
        text: str,
        params: Mapping[str, Any] | None = None,
        *,
        ranges: Mapping[str, Any] | None = None,
        x0: Any = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(text, str):
            raise TypeError(f"text must be a string such as 'A -> B @ k', got a {type(text).__name__}")
        parsed = parse_reactions(text)
        if isinstance(params, Mapping) and (species := [key for key in params if key in parsed.species]):
            raise ValueError(f"{species[0]} is a species, not a parameter; starting counts are given as x0")
        params, ranges = checked_params(params, parsed.parameters), checked_ranges(ranges, parsed.parameters)
        check_ranges(params, ranges)
        vars(self).update(
            text=text, parsed=parsed, params=MappingProxyType(params), ranges=ranges, x0=x0, name=name
        )

    @classmethod
    def parse(cls, text: str, /, params: Mapping[str, Any] | None = None, **values: Any) -> Self:
        """A network from reactions, with parameters' values by keyword or in ``params``."""
        return cls(text, {**(params or {}), **values})

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a model cannot be changed; use .with_params(...)")

    def _options(self) -> dict[str, Any]:
        return {"params": dict(self.params), "ranges": self.ranges, "x0": self.x0, "name": self.name}

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), self.text, **self._options()), ()

    def with_params(self, params: Mapping[str, Any] | None = None, /, **values: Any) -> Self:
        """The same network with some parameters set anew."""
        new = checked_params(params, self.parsed.parameters) | checked_params(values, self.parsed.parameters)
        return type(self)(self.text, {**self.params, **new}, ranges=self.ranges, x0=self.x0, name=self.name)

    @property
    def species(self) -> tuple[str, ...]:
        """In order of appearance."""
        return self.parsed.species

    states = species

    @property
    def reactions(self) -> tuple[str, ...]:
        return tuple(reaction.text for reaction in self.parsed.reactions)

    @property
    def stoichiometry(self) -> np.ndarray:
        """The change of each species (row) in each reaction (column)."""
        return np.array(changes_of(self.parsed)).T

    def ode(self) -> ODE:
        """The rate equations, which hold for large counts: ``2 P -> D @ k`` runs at ``k P²/2``."""
        return self._equations(ODE, "rate equations")

    def langevin(self) -> SDE:
        """The chemical Langevin equation, with a noise for each reaction. A count near zero may dip below."""
        return self._equations(SDE, "chemical Langevin equation")

    def _equations(self, kind: Any, what: str) -> Any:
        system = _system(self.parsed, kind is SDE)
        return kind.from_system(
            system, self.text, **self._options() | {"name": f"{what} of {self.name or 'the network'}"}
        )

    def to_ctmc(self, x0: Any = None, *, bounds: Any = None) -> CTMC:
        """The sparse chain on the counts that ``x0`` leads to. Reactions that would pass ``bounds`` are off."""
        from itolab.markov.network_chains import network_as_chain

        return network_as_chain(self, x0, bounds)

    def describe(self) -> str:
        statements = [
            part.strip() for line in self.text.splitlines() for part in line.partition("#")[0].split(";")
        ]
        return "\n".join(filter(None, [self.name, *statements]))

    def __repr__(self) -> str:
        values = [
            f"{name}={self.params[name]!r}" if name in self.params else f"{name}=?"
            for name in self.parsed.parameters
        ]
        return "\n  ".join(
            ["ReactionNetwork:", *self.describe().splitlines(), *filter(None, [", ".join(values)])]
        )


@functools.lru_cache(maxsize=64)
def changes_of(parsed: Reactions) -> tuple[tuple[int, ...], ...]:
    """A row for each reaction."""
    return tuple(
        tuple(r.products.get(name, 0) - r.reactants.get(name, 0) for name in parsed.species)
        for r in parsed.reactions
    )


def propensity(reaction: Reaction, *, macroscopic: bool = False) -> Node:
    if not reaction.is_mass_action:
        return reaction.rate
    rate = reaction.rate / math.prod(map(math.factorial, reaction.reactants.values()))
    for name, count in reaction.reactants.items():
        for taken in range(count):
            rate = rate * (symbol(name) - (0 if macroscopic else taken))
    return rate


@functools.lru_cache(maxsize=16)
def _system(parsed: Reactions, is_noisy: bool) -> System:
    rates = [propensity(reaction, macroscopic=not is_noisy) for reaction in parsed.reactions]
    rows = list(zip(*changes_of(parsed), strict=True))
    for k, reaction in enumerate(parsed.reactions):
        for name in () if reaction.is_mass_action else reaction.reactants:
            rates[k] = ops.select(symbol(name) > 0, rates[k], 0)
    if is_noisy:
        # A wall at zero would make molecules from nothing, so it is the rates that see no negative count.
        present = {symbol(name): ops.maximum(symbol(name), 0) for name in parsed.species}
        # Between whole numbers a product such as P (P - 1) can be negative.
        rates = [ops.maximum(rate, 0) for rate in substitute(rates, present)]
    noises = [ops.sqrt(rate) for rate in rates] if is_noisy else []
    return System(
        states=parsed.species,
        parameters=parsed.parameters,
        drift=tuple(ops.total(rate * n for rate, n in zip(rates, row, strict=True) if n) for row in rows),
        noises=tuple(f"dW{k + 1}" for k in range(len(noises))),
        diffusion=tuple(tuple(map(ops.times, noises, row)) for row in rows),
        stratonovich=((False,) * len(noises),) * len(rows),
        counters=(),
        jumps=((),) * len(rows),
        correlations={},
        bounds={},
    )
