"""Each parameter's likely size, by dimensional analysis of the graph.

The logarithm of a node's size is linear in those of the unknowns. Terms that are added should be alike in size,
the argument of an exponential should be near 1, and the coefficients should match the data. Least squares
settles the rest, so the answer scales with the units as the parameters themselves do.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from itolab.expr.nodes import FLOAT, Node
from itolab.expr.walk import ordered
from itolab.inference.diffusion import Diffusion
from itolab.sde.coefficients import TIME
from itolab.sde.reading import evaluator_of

_ALIKE = frozenset({"add", "sub", "min", "max", "select", "lt", "le"})
_ODD = frozenset({"neg", "abs", "expm1", "log1p"})
_DRIFT_WEIGHT, _FAINT, _QUIET = 0.05, 1e-4, 0.1


class Scales(NamedTuple):
    """Of each column: its size, its spread, and its variance per unit time. Then the usual step and the span."""

    level: np.ndarray
    spread: np.ndarray
    variance: np.ndarray
    step: float
    span: float


def scales_of(x: np.ndarray, moves: np.ndarray, h: np.ndarray, span: float) -> Scales:
    mean = np.nanmean if np.isnan(x).any() else np.mean
    centre = mean(x, axis=0)
    spread = np.sqrt(mean((x - centre) ** 2, axis=0))
    step = float(h.mean()) if len(h) else 1.0
    variance = np.nansum(moves * moves, axis=0) / np.maximum(h @ ~np.isnan(moves), 1e-300)
    level = np.hypot(centre, spread)
    level = np.where(level > 0, level, 1.0)
    spread = np.where(spread > 0, spread, 0.1 * level)
    return Scales(level, spread, np.where(variance > 0, variance, spread**2 / step), step, span or step)


_ordered = functools.lru_cache(maxsize=256)(ordered)


class _Analysis:
    def __init__(self, diffusion: Diffusion, variables: Sequence[Node], point: np.ndarray) -> None:
        self.inputs, self.unit = diffusion.inputs(point), np.eye(len(variables) + 1)
        self.forms: dict[Node, np.ndarray | None] = dict(zip(variables, self.unit, strict=False))
        self.rows: list[np.ndarray] = []

    def number(self, value: float) -> Any:
        return self.unit[-1] * math.log(abs(value)) if 0 < abs(value) < math.inf else None

    def require(self, roots: Sequence[Node], target: np.ndarray | None, weight: float) -> None:
        for node in _ordered(tuple(roots)):
            if node not in self.forms:
                self.forms[node] = self._form(node, [self.forms[arg] for arg in node.args], weight)
        self.rows += [weight * (form - target) for form in map(self.forms.get, roots) if form is not None]

    def _form(self, node: Node, args: list[np.ndarray | None], weight: float) -> np.ndarray | None:
        known, one = [form for form in args if form is not None], 0 * self.unit[-1]
        if node.op in _ALIKE:
            self.rows += [weight * (known[0] - other) for other in known[1:]]
            return sum(known, one) / len(known) if known and node.kind is FLOAT else None
        if node.op in ("const", "symbol"):
            value = node.attr if node.op == "const" else self.inputs.get(node.attr, 1.0)
            return self.number(value) if node.size is None and node.kind is FLOAT else None
        if len(known) < len(args) or node.kind is not FLOAT or node.size or node.op in ("gather", "sum"):
            return None
        if node.op in ("mul", "div"):
            return known[0] + known[1] if node.op == "mul" else known[0] - known[1]
        if node.op in _ODD or node.op == "sqrt":
            return known[0] * (0.5 if node.op == "sqrt" else 1)
        self.rows.append(weight * known[-1])
        if node.op != "pow":
            return one
        power = evaluator_of(node.args[1:])
        return known[0] * float(
            power({n.attr: self.inputs.get(n.attr, 1.0) for n in power.symbols})[0].flat[0]
        )


def magnitudes(
    diffusion: Diffusion,
    scales: Scales,
    known: np.ndarray | None = None,
    rate: float | None = None,
    *,
    is_driven: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """The size of each unknown, and of each state. ``known`` has NaN for the values that are not.

    Hidden states are taken to change at the given ``rate``, by default midway between the step and the span.
    Data that are ``is_driven`` owe their moves to the drift, and not to the noise.
    """
    equation, count = diffusion.equation, len(diffusion.symbols)
    states, stated = equation.x.parts(), equation.stated
    known = np.full(count, np.nan) if known is None else known
    analysis = _Analysis(diffusion, [*diffusion.symbols, *states], np.where(np.isnan(known), 1.0, known))
    number, unit = analysis.number, analysis.unit
    analysis.forms[TIME] = number(scales.span / (2 * math.pi))
    for k in np.flatnonzero(np.abs(known) > 0).tolist():
        analysis.rows.append(100 * (unit[k] - number(known[k])))
    hidden_rate = unit[-1] * math.log(rate or (scales.step * scales.span) ** -0.5)
    seen, columns = diffusion.seen or [0] * len(scales.level), len(stated.diffusion.parts) // len(states)
    drifts = []
    for k in range(len(states)):
        size = unit[count + k]
        noise, drift = size + 0.5 * hidden_rate, size + hidden_rate
        if k in seen:
            level, spread, variance = (part[seen.index(k)] for part in scales[:3])
            analysis.rows.append(100 * (size - number(level)))
            noise, drift = number(math.sqrt(variance)), number(0.5 * variance / spread)
            # A pull acts on the distance from a level, whose size the spread gives better than the value.
            drift = drift + 0.5 * number(level / spread)
            if is_driven:
                noise, drift = noise + number(_QUIET), number(math.sqrt(variance / scales.step))
        elif is_driven:
            noise = noise + number(_QUIET)
        analysis.require(
            stated.diffusion.parts[k * columns : (k + 1) * columns], noise, 1.0 if k in seen else 0.2
        )
        for term in stated.jumps:
            analysis.require([term.rate], number(0.05 / scales.step), 1.0)
            analysis.require([term.change.parts[k]], noise + number(2 * math.sqrt(scales.step)), 1.0)
        drifts.append(drift)
    for part, drift in zip(stated.drift.parts, drifts, strict=True):
        analysis.require([part], drift, 1.0 if is_driven else _DRIFT_WEIGHT)
    rows = np.vstack([*analysis.rows, _FAINT * unit[:-1]])
    sizes = np.exp(np.clip(np.linalg.lstsq(rows[:, :-1], -rows[:, -1])[0], -300, 300))
    return sizes[:count], sizes[count:]
