"""The paths of an SDE at one level, and what to say when one fails."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from itolab.core.errors import DivergenceError
from itolab.engine.program import Program
from itolab.expr.nodes import Node
from itolab.montecarlo.compiled import ProgramSampler
from itolab.montecarlo.heston_marginal import MARGINAL, tail_spread
from itolab.montecarlo.payoff import NEVER_HIT
from itolab.montecarlo.sde_program import payoff_program, watchers_of
from itolab.montecarlo.source import Bridge, Draw
from itolab.montecarlo.steering import brownian_bridge, steering_arguments
from itolab.montecarlo.watching import SURVIVAL
from itolab.sde.domain import restrictions

if TYPE_CHECKING:
    from itolab.montecarlo.sde_source import SdeSource


def _steered(more: Callable[[Draw], dict[str, Any]] | None, draw: Draw) -> Mapping[str, Any]:
    return steering_arguments(draw) | (more(draw) if more else {})


class SdeSampler(ProgramSampler):
    def __init__(self, source: SdeSource, level: int, coupled: bool) -> None:
        self._source, self._level, self._coupled = source, level, coupled
        self._design, grid, arguments = source.level_arguments(level, coupled)
        self.block_arguments = functools.partial(_steered, source.block_arguments(level))
        self.steps, self.dt, self.terms = grid.steps, grid.dt, source.terms(level)
        super().__init__(
            arguments, grid.steps >> (coupled and not self.terms), source.times, source.payoff.size
        )

    @functools.cached_property
    def _programs(self) -> dict[str, Program]:
        return {}

    def program(self, draw: Draw | None) -> Program:
        skeleton = (
            "none" if draw is None or draw.bridge is None else "partial" if draw.bridge.detail else "whole"
        )
        if skeleton not in self._programs:
            self._programs[skeleton] = payoff_program(self._design, self._coupled, skeleton)
        return self._programs[skeleton]

    def bridge(self, *, detailed: bool) -> Bridge | None:
        if self._design.dynamics.equation.structure.deterministic:
            return None
        watchers = watchers_of(self._design)
        return brownian_bridge(
            self.steps, self._design.normals, len(watchers.sums) + len(watchers.bridges), detailed
        )

    def spread(self) -> float:
        source = self._source
        return (
            tail_spread(source.problem, source._times[1], source.payoff)
            if source._scheme is MARGINAL
            else 1.0
        )

    def breaks(self, node: Node) -> bool:
        if node.op in ("sqrt", "pow"):
            return restrictions(self._design.dynamics.equation.stated).has_rough_noise
        is_guard = any(arg.op == "symbol" and arg.attr.endswith(f".{SURVIVAL}") for arg in node.args)
        return super().breaks(node) and not is_guard

    def explain(self, draw: Draw, path: int, count: str) -> Exception:
        source, outputs = self._source, self.execute(draw, self.block_arguments(draw), seen=True)
        values, seen = (outputs[name][path - draw.paths.start] for name in ("values", "seen"))
        slot = int(np.isfinite(values).all(axis=1).argmin())
        time, recipe = float(source._times[1][slot]), source.recipe(draw, path, self._level)
        if not np.isfinite(seen[slot, 0]):
            return DivergenceError(
                f"{count} blew up; path {path} by t = {time:g}, with method {source.method!r} and dt = {self.dt:.4g}. "
                f"Give a smaller dt or leave it out; if that fails too, the solution itself may explode. {recipe}",
                time,
            )
        barrier = watchers_of(self._design).barrier
        watched = [w.value.attr for w in self._design.watches if not (barrier and w is barrier[0])]
        names = [
            *source.problem.states[:8],
            *(name.partition(".")[2].removesuffix("[0]") for name in watched),
        ]
        pairs = list(zip(names, seen[slot, 1:], strict=True))
        if source._scheme is MARGINAL and (heston := source.problem.structure.heston):
            del pairs[heston.variance]
        shown = ", ".join(f"{name} = {value:.6g}" for name, value in pairs)
        advice = NEVER_HIT * bool(np.isinf(seen[slot]).any())
        return ValueError(
            f"f is NaN or infinite on {count}; at t = {time:g}, path {path} has {shown}.{advice} {recipe}"
        )
