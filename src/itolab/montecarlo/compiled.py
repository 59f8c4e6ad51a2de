"""Samplers that are Programs on an engine."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from itolab.engine.program import Job, Program
from itolab.engine.residence import allocate_on, module_of, run_on
from itolab.engine.tangents import moved_by, tangent_of, with_tangents
from itolab.expr import loops
from itolab.expr.nodes import INT, UNSIZED, Node, symbol
from itolab.expr.walk import dependents, rewrite
from itolab.montecarlo.source import Bridge, Draw, Nudge, Sampler, Slide, Values
from itolab.random.philox import LANE
from itolab.random.seeds import derive_key

_BREAKS = frozenset({"lt", "le", "eq", "ne", "floor", "rint", "copysign", "bitcast", "call", "while"})
_SLIDE, _OFFSETS = symbol("$slide"), symbol("$offsets", size=UNSIZED)


def _is_break(node: Node) -> bool:
    is_sign = node.op == "div" and any(arg.op == "abs" for arg in node.args)
    return is_sign or node.op in _BREAKS


@functools.lru_cache(maxsize=64)
def _noisy_breaks(program: Program) -> list[Node]:
    noisy = moved_by(program, [LANE, *program.variates])
    return [node for node in noisy if _is_break(node) and node.args[0].kind is not INT]


@functools.lru_cache(maxsize=32)
def _slid(program: Program, arguments: frozenset[Node]) -> Program:
    """In each lane, the arguments have gone at their speeds for that lane's offset."""
    offset = _SLIDE + loops.gather(_OFFSETS, LANE)

    def rule(node: Node, args: list[Node]) -> Node | None:
        if node.op == "gather" and args[0] in arguments:
            return loops.gather(*args) + loops.gather(_speed(args[0]), args[1]) * offset
        return node + _speed(node) * offset if node in arguments and node.size is None else None

    return program.transformed(lambda roots: rewrite(roots, rule))


def _speed(argument: Node) -> Node:
    return symbol(f"{argument.attr} speed", argument.kind, argument.size)


class ProgramSampler(Sampler):
    """Runs a program whose record ``values`` has a slot for each time: the payoff, then the controls.

    It may also record a ``weight``, and what was ``seen``, which is read only to explain a failure.
    """

    block_arguments: Callable[[Draw], Mapping[str, Any]]
    """The arguments that differ from block to block. It travels to workers, so it holds no source."""

    _sliding: frozenset[Node] = frozenset()

    def __init__(self, arguments: Mapping[str, Any], steps: int, times: int, size: int) -> None:
        self.arguments, self._steps, self._times, self._size = arguments, steps, times, size
        self._directions: tuple[tuple[Node, ...], ...] = ()
        program = self.program(None)
        self._nodes = program.nodes
        self.is_serial = program.is_opaque
        self.may_jump = any(map(self.breaks, _noisy_breaks(program)))
        self._width = program.records[0].width
        self.rows = times * self._width
        self.cost = (steps + 1) * program.cost * (1000 if program.is_opaque else 1) + 10 * self.rows

    def program(self, draw: Draw | None) -> Program:
        """The program for a draw; None stands for a plain one."""
        raise NotImplementedError

    def breaks(self, node: Node) -> bool:
        """Whether a path's values may jump at this node, or have a derivative with no variance."""
        return _is_break(node)

    def execute(self, draw: Draw, more: Mapping[str, Any], *, seen: bool = False) -> dict[str, np.ndarray]:
        program, paths = self.program(draw), len(draw.paths)
        if self._sliding:
            program = _slid(program, self._sliding)
        if self._directions:
            program = with_tangents(program, self._directions, "values")
        device = None if seen else draw.device
        outputs = allocate_on(device, program, paths, values=self._times, seen=self._times * seen)
        arguments = {**self.arguments, **more}
        job = Job(program, arguments, outputs, paths, self._steps, derive_key(draw.seed), draw.paths.start)
        run_on(draw.device, job, draw.poll)
        return outputs

    def __call__(self, draw: Draw) -> Values:
        return self.values(draw, self.block_arguments(draw))

    def values(self, draw: Draw, more: Mapping[str, Any]) -> Values:
        outputs, paths = self.execute(draw, more), len(draw.paths)
        columns = outputs["values"].reshape(paths, self._times, -1, self._width).transpose(2, 1, 3, 0)
        return Values(
            module_of(columns).ascontiguousarray(columns[:, :, : self._size]),
            columns[0, :, self._size :].reshape(-1, paths) if self._width > self._size else None,
            outputs["weight"].ravel() if "weight" in outputs else None,
        )

    def detached(self, bridge: Bridge | None) -> Sampler:
        return _Detached(self, bridge)

    def _speeds(self, nudge: Nudge) -> dict[Node, Any]:
        """How fast each argument changes. That follows a parameter into tables and correlation factors too."""
        assert isinstance(nudge.below, ProgramSampler)
        assert isinstance(nudge.above, ProgramSampler)
        below, above = nudge.below.arguments, nudge.above.arguments
        used = [node for node in self._nodes if node.op == "symbol" and node.attr in below]
        gaps = {node: np.subtract(above[node.attr], below[node.attr]) for node in used}
        return {node: gap / nudge.distance for node, gap in gaps.items() if gap.any()}

    def is_smooth(self, nudge: Nudge) -> bool:
        program = self.program(None)
        if any(not isinstance(side, ProgramSampler) or side.program(None) != program for side in nudge[:2]):
            return False
        moved = moved_by(program, self._speeds(nudge))
        changing = dependents(program.roots, [*program.changing, LANE])
        return not program.is_opaque and not any(
            node.kind is INT or (node in changing and self.breaks(node)) for node in moved
        )

    def differentiated(self, nudges: Sequence[Nudge]) -> Self:
        speeds, other = [self._speeds(nudge) for nudge in nudges], copy.copy(self)
        tangents = {
            tangent_of(n, k).attr: speed for k, each in enumerate(speeds) for n, speed in each.items()
        }
        other.arguments, other._directions = {**self.arguments, **tangents}, tuple(map(tuple, speeds))
        other.rows, other.cost = self.rows * (1 + len(nudges)), self.cost * (1 + 0.4 * len(nudges))
        return other

    def slides(self, nudges: Sequence[Nudge]) -> list[Slide]:
        speeds, other = [self._speeds(nudge) for nudge in nudges], copy.copy(self)
        other._sliding, other._directions = frozenset().union(*speeds), ((_SLIDE,),)
        still = {node: 0 * np.asarray(self.arguments[node.attr]) for node in other._sliding}

        def slide(own: Mapping[Node, Any], offsets: np.ndarray, noise: float) -> np.ndarray:
            other.arguments = {**self.arguments, _SLIDE.attr: 0.0, tangent_of(_SLIDE, 0).attr: 1.0}
            other.arguments |= {_speed(node).attr: speed for node, speed in {**still, **own}.items()}
            other.arguments[_OFFSETS.attr] = offsets
            return other(Draw(0, range(len(offsets)), sign=noise)).parts

        return [functools.partial(slide, each) for each in speeds]


class _Detached(ProgramSampler):
    def __init__(self, sampler: ProgramSampler, bridge: Bridge | None) -> None:
        kept = ("arguments", "block_arguments", "_steps", "_times", "_size", "_width", "_directions")
        vars(self).update({name: getattr(sampler, name) for name in kept})
        self._program, self._bridge = sampler.program(Draw(0, range(0), bridge=bridge)), bridge

    def program(self, draw: Draw | None) -> Program:
        return self._program

    def bridge(self, *, detailed: bool) -> Bridge | None:
        return self._bridge
