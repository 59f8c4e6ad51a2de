"""A network made ready for one run: its rates as graphs, its numbers and where its paths start."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.expr import ops
from itolab.expr.arguments import Arguments
from itolab.expr.nodes import TRUE, Node, constant, symbol
from itolab.expr.walk import dependents, depends_on, substitute
from itolab.markov.network import ReactionNetwork, changes_of, propensity
from itolab.markov.panels import make_panels, timed_parts, values_at
from itolab.markov.reactions import Reactions
from itolab.random.philox import LANE
from itolab.sde.binding import count_paths
from itolab.sde.coefficients import TIME
from itolab.sde.problem import start_arguments
from itolab.sde.reading import Reader, evaluator_of
from itolab.sde.start import starting_values


@dataclass(frozen=True)
class Kinetics:
    """Rates in `TIME` and ``counts``. ``changes`` and ``needs`` have a row for each reaction.

    ``coefficients`` are the factors of rates that no count enters, by reaction; they can be checked before
    a run. The ``doubtful`` rates might turn negative or infinite during one.
    """

    counts: tuple[Node, ...]
    rates: tuple[Node, ...]
    changes: tuple[tuple[Node, ...], ...]
    needs: tuple[tuple[int, ...], ...]
    coefficients: tuple[tuple[int, Node], ...]
    doubtful: tuple[int, ...]

    def __hash__(self) -> int:
        return hash(self.rates)  # the tables are as long as reactions times species

    @functools.cached_property
    def timed(self) -> tuple[Node, ...]:
        return timed_parts(self.rates, self.counts)


def count_symbols(size: int) -> tuple[Node, ...]:
    return tuple(symbol(f"$count{k}") for k in range(size))


@dataclass(frozen=True, eq=False)
class Reactor:
    """``start`` has one row, or one for each path."""

    network: ReactionNetwork
    kinetics: Kinetics
    arguments: Arguments
    start: np.ndarray
    paths: int
    span: tuple[float, float]
    per_path: bool

    @property
    def values(self) -> dict[str, Any]:
        return self.arguments.values

    def arguments_of_start(self) -> dict[str, Any]:
        return self.values | start_arguments(self.start)

    def run_arguments(self, slack: float) -> tuple[dict[str, Any], int]:
        """The arguments of a program, and the number of panels of time among them."""
        arguments = self.arguments_of_start()
        if not self.kinetics.timed:
            return arguments, 0
        panels = make_panels(self.kinetics.timed, self.values, self.span, slack)
        self.check_coefficients(
            panels.edges[:-1, None] + np.diff(panels.edges)[:, None] * np.linspace(0.01, 0.99, 7)
        )
        return arguments | panels.arguments(), len(panels.edges)

    def rates_at(self, t: Any, x: np.ndarray, path: int = 0) -> np.ndarray:
        """``(reactions, states)``, for the states in the rows of ``x``."""
        counts = {node.attr: column for node, column in zip(self.kinetics.counts, x.T, strict=True)}
        rates = evaluator_of(self.kinetics.rates)({**self.values, **counts, TIME.attr: t, LANE.attr: path})
        return np.array([np.broadcast_to(rate, len(x)) for rate in rates])

    def check_coefficients(self, times: np.ndarray | None = None) -> None:
        """Those that vary in time at these times, or else the others for every path."""
        varying = dependents([node for _, node in self.kinetics.coefficients], [TIME])
        chosen = [pair for pair in self.kinetics.coefficients if (pair[1] in varying) == (times is not None)]
        if not chosen:
            return
        numbers, nodes = zip(*chosen, strict=True)
        if times is None:
            lanes = np.arange(self.paths if self.per_path else 1)
            found: Any = evaluator_of(nodes)({**self.values, LANE.attr: lanes})
        else:
            found = np.nan_to_num(values_at(nodes, self.values, times.ravel()))
        for number, rate in zip(numbers, found, strict=True):
            if (is_bad := ~((rate >= 0) & (rate < np.inf))).any():
                where = "" if times is None else f" at t = {times.flat[is_bad.argmax()]:.6g}"
                raise self._refusal(number, np.ravel(rate)[is_bad.argmax()], where)

    def _refusal(self, reaction: int, rate: float, where: str) -> ValueError:
        subject = "" if len(self.kinetics.rates) == 1 else f" of {self.network.reactions[reaction]!r}"
        return ValueError(f"the rate{subject} is {rate:g}{where}, but must be finite and not negative")

    def fault(self, path: int, time: float, state: np.ndarray) -> ValueError:
        """Why a lane could not go on."""
        rates = self.rates_at(time, state[None], path)[:, 0]
        counts = ", ".join(
            f"{name} = {x:g}" for name, x in zip(self.network.species[:8], state, strict=False)
        )
        where = f" at t = {time:.6g} with {counts}"
        if (is_bad := ~((rates >= 0) & (rates < np.inf))).any():
            return self._refusal(int(is_bad.argmax()), rates[is_bad.argmax()], where)
        return ValueError(
            f"no bound could be found for the rates{where}: a rate has a pole, or a function that cannot be "
            "compiled has a very narrow peak; write it with NumPy's functions, or as a table for np.interp"
        )


def starting_counts(network: ReactionNetwork, x0: Any, paths: int | None, key: int) -> tuple[np.ndarray, int]:
    """One row or a row for each path, and the number of paths. Species that a dict leaves out are absent."""
    x0, species = network.x0 if x0 is None else x0, network.species
    if x0 is None:
        raise ValueError(f"x0 is missing: give the starting counts, such as x0={{{species[0]!r}: 100}}")
    paths = count_paths(network.ode(), x0, paths)
    return drawn_counts(x0, species, paths, key), paths


def drawn_counts(x0: Any, species: tuple[str, ...], paths: int, key: int) -> np.ndarray:
    if isinstance(x0, Mapping):
        x0 = dict.fromkeys(species, 0) | dict(x0)
    if hasattr(x0, "as_start"):
        rows, p = law_of_counts(x0, species)
        return np.random.default_rng(key).choice(rows, paths, p=p / p.sum()).astype(float)
    return starting_values(x0, species, paths, key)[0]


def law_of_counts(law: Any, species: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The states and the probabilities of an earlier result."""
    p = law.as_start()
    if getattr(law.space, "species", None) != tuple(species):
        raise ValueError(f"x0 is a law of other states than the counts of {', '.join(species)}")
    return law.space.rows[p > 0], p[p > 0]


def check_counts(start: np.ndarray, species: Sequence[str]) -> None:
    if (is_bad := (start < 0) | (start % 1 != 0) | (start > 2**53)).any():
        row, column = np.argwhere(is_bad)[0]
        raise ValueError(
            f"x0 must hold counts, which are whole and not negative, but {species[column]} is {start[row, column]:g}; "
            "for concentrations, use the network's .langevin() or .ode()"
        )


def bind(network: ReactionNetwork, start: np.ndarray, paths: int, span: tuple[float, float]) -> Reactor:
    reader = Reader(network.ode(), start, False, span)
    meanings = reader.meanings(network.parsed.parameters)
    kinetics = _kinetics(network.parsed, tuple(meanings.items()))
    reactor = Reactor(network, kinetics, reader.arguments, start, paths, span, bool(reader.per_path))
    reactor.check_coefficients()
    return reactor


@functools.lru_cache(maxsize=64)
def _kinetics(parsed: Reactions, meanings: tuple[tuple[Node, Node], ...]) -> Kinetics:
    counts, names = count_symbols(len(parsed.species)), [symbol(name) for name in parsed.species]
    replacements = dict(meanings) | dict(zip(names, counts, strict=True))
    rates, coefficients, doubtful, step = [], [], [], functools.cache(constant)
    for number, reaction in enumerate(parsed.reactions):
        (factor,), rate = substitute([reaction.rate], replacements), propensity(reaction)
        if not depends_on([factor], counts):
            coefficients.append((number, factor))
        if depends_on([factor], [*counts, TIME]):
            doubtful.append(number)
        if not reaction.is_mass_action or depends_on([factor], counts):
            enough = [symbol(name) >= count for name, count in reaction.reactants.items()]
            rate = ops.select(functools.reduce(operator.and_, enough, TRUE), rate, 0)
        rates.append(rate)
    return Kinetics(
        counts,
        tuple(substitute(rates, replacements)),
        tuple(tuple(map(step, row)) for row in changes_of(parsed)),
        tuple(tuple(r.reactants.get(name, 0) for name in parsed.species) for r in parsed.reactions),
        tuple(coefficients),
        tuple(doubtful),
    )
