"""The box of counts that holds a network's master equation, which grows wherever mass leaves it.

This is the finite state projection of Munsky and Khammash (2006): the mass that is lost bounds the error.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from itolab.core.checks import real_array
from itolab.core.grid import output_times
from itolab.engine.placement import ONE_THREAD
from itolab.engine.program import allocate
from itolab.markov.counts import Counts
from itolab.markov.kinetics import bind, check_counts, law_of_counts, starting_counts
from itolab.markov.lattice import MOST_STATES, Lattice, TooManyStatesError, explore
from itolab.markov.motion import ending_program
from itolab.markov.network import ReactionNetwork
from itolab.markov.reacting import reactor_run
from itolab.sde.parameters import PerPath
from itolab.sde.start import component_number, is_law, pieces

TOLERANCE = 1e-10
_FIRST_REACH = 24
FAR_REACH, _SCOUTS = 500, 4
CHEAP = 20_000  # states
_Result = TypeVar("_Result")


class Projection:
    """A network with its start, and the box that is being tried."""

    def __init__(self, network: ReactionNetwork, x0: Any, bounds: Any, span: tuple[float, float]) -> None:
        x0, self.network = network.x0 if x0 is None else x0, network
        if hasattr(x0, "as_start"):
            self.starts, self.weights = law_of_counts(x0, network.species)
        elif any(is_law(x) or isinstance(x, PerPath) for x in (*pieces(x0), *network.params.values())):
            raise ValueError(
                "the master equation takes one value for each parameter, and as x0 counts or an earlier law; "
                "for anything that differs between paths, use il.expect"
            )
        else:
            start = starting_counts(network, x0, 1, 0)[0]
            check_counts(start, network.species)
            self.starts, self.weights = start.astype(np.int64), np.ones(1)
        self.reactor = bind(network, self.starts[:1].astype(float), 1, span)
        self.core = np.column_stack([self.starts.min(axis=0), self.starts.max(axis=0)])
        self.reach, self.is_free = np.full(self.core.shape, _FIRST_REACH), np.ones(self.core.shape, bool)
        for k, bound in _checked_bounds(bounds, network.species).items():
            if bound < self.core[k, 1]:
                raise ValueError(
                    f"bounds keeps {network.species[k]} to {bound}, but it starts at {self.core[k, 1]}"
                )
            self.reach[k, 1], self.is_free[k, 1] = bound - self.core[k, 1], False

    def lattice(self) -> Lattice:
        return explore(self.reactor, self.starts, np.maximum(self.core + self.reach * [-1, 1], 0))

    def start_on(self, lattice: Lattice) -> np.ndarray:
        return np.bincount(lattice.sources, self.weights, len(lattice.rows) + self.core.size)

    def space(self, rows: np.ndarray) -> Counts:
        return Counts(rows, self.network.species, self.network.params)

    def grown(
        self, solve: Callable[[Lattice], tuple[_Result, np.ndarray]], tol: float, trouble: str
    ) -> _Result:
        """``solve`` gives a result, and how much is wrong at each face of the box."""
        while True:
            try:
                result, losses = solve(self.lattice())
            except TooManyStatesError:
                raise ValueError(
                    f"the master equation needs more than {MOST_STATES:,} states: {trouble}"
                ) from None
            losses = losses.reshape(self.core.shape) * self.is_free
            if losses.sum() <= tol:
                return result
            if np.isnan(losses).any():
                raise ValueError(f"the master equation's numbers overflow: {trouble}")
            # A face that loses little is near the tail already.
            growth = np.where(losses > 1e-4, 2, np.where(losses > tol / losses.size, 1.4, 1))
            self.reach = (self.reach * growth).astype(np.int64)

    def refuse_runaways(self) -> None:
        """A few paths show at once what ever wider boxes would take hours to."""
        times = output_times(list(self.reactor.span), None)
        run = reactor_run(self.reactor, times, 0, None, max_events=3 * MOST_STATES, place=ONE_THREAD)
        program = ending_program(run.motion, times.is_even)
        outputs = allocate(program, _SCOUTS)
        run.execute(program, outputs, range(_SCOUTS))
        ends, strides = outputs["last"][:, 0], np.abs(self.network.stoichiometry).max(axis=1)
        is_far = (np.abs(ends[:, 2:] - self.starts[0]) > MOST_STATES * strides) & self.is_free[:, 1]
        if is_far.any():
            path, k = np.argwhere(is_far)[0]
            raise ValueError(
                f"the master equation needs more than {MOST_STATES:,} states, since {self.network.species[k]} can "
                f"reach {ends[path, 2 + k]:,.0f} by t = {ends[path, 0]:.4g}; give bounds for the counts, or use "
                "il.expect if the network does not explode"
            )

    def require_steady_rates(self, what: str) -> None:
        if self.reactor.kinetics.timed:
            raise ValueError(f"{what} needs rates that do not vary in time; use il.density or il.expect")


def _checked_bounds(bounds: Any, species: tuple[str, ...]) -> dict[int, int]:
    if bounds is None:
        return {}
    by_name = bounds if isinstance(bounds, Mapping) else dict.fromkeys(species, bounds)
    counts = real_array(list(by_name.values()), "bounds")
    if counts.ndim != 1 or (counts % 1).any():
        raise ValueError("bounds must be the greatest count: one whole number, or a dict of them by species")
    return {
        component_number(name, species, "bounds"): int(n) for name, n in zip(by_name, counts, strict=True)
    }
