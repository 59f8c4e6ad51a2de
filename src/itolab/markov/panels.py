"""Bounds on rates that vary in time, over panels of time that are narrow wherever a bound is loose.

The bounds come from interval arithmetic on the graph, so no peak can hide between samples.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from itolab.core.quadrature import panel_rule
from itolab.expr import loops, ops
from itolab.expr.intervals import Interval, enclose
from itolab.expr.nodes import FLOAT, INT, UNSIZED, Node, symbol
from itolab.expr.walk import dependents, ordered
from itolab.random.philox import LANE
from itolab.sde.coefficients import TIME
from itolab.sde.reading import evaluator_of

PANEL = symbol("$panel", INT)
_EDGES, _BOUNDS = symbol("$panel_edges", size=UNSIZED), symbol("$panel_bounds", size=UNSIZED)
PANEL_END = loops.gather(_EDGES, PANEL + 1)

_FROM, _TO = symbol("$from"), symbol("$to")
_MOST_PANELS = 2**21
_SAMPLED_PANELS = 2**13
_INSIDE = 0.381966  # a place in a panel that is no round number

_Measure = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the ends of panels to an array ``(3, parts, panels)``: the least, the greatest and a typical value."""


class Panels(NamedTuple):
    """``bounds`` is ``(panels, parts, 2)``."""

    edges: np.ndarray
    bounds: np.ndarray

    def arguments(self) -> dict[str, np.ndarray]:
        return {_EDGES.attr: np.append(self.edges[:-1], np.inf), _BOUNDS.attr: self.bounds.ravel()}


@functools.lru_cache(maxsize=64)
def timed_parts(rates: tuple[Node, ...], state: tuple[Node, ...]) -> tuple[Node, ...]:
    """The largest subexpressions that depend on time, and not on the state or the path."""
    timed = dependents(rates, [TIME]) - dependents(rates, [*state, LANE])
    used = [*rates, *(arg for node in ordered(rates) if node not in timed for arg in node.args)]
    return tuple(dict.fromkeys(node for node in used if node in timed))


def panel_bounds(rates: Sequence[Node], parts: Sequence[Node]) -> list[Node]:
    """A bound on the size of each rate throughout the current panel, at the current state."""
    known = {}
    for k, part in enumerate(parts):
        ends = (loops.gather(_BOUNDS, PANEL * (2 * len(parts)) + (2 * k + side)) for side in (0, 1))
        known[part] = Interval(*[ops.cast(end, part.kind) for end in ends])
    return [interval.size() for interval in enclose(rates, known)]


def make_panels(
    parts: tuple[Node, ...], values: Mapping[str, Any], span: tuple[float, float], slack: float
) -> Panels:
    """Panels in each of which a bound exceeds its part by an area of at most ``slack`` times the whole."""
    is_sampled = any(node.op in ("call", "while") for node in ordered(parts))
    measure = functools.partial(_sampled if is_sampled else _enclosed, parts, values)
    least_width = 1e-30 * (span[1] - span[0])

    def middle(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        is_sliver = right - left <= np.maximum(2e-15 * np.abs(right), least_width)
        return np.where(is_sliver, left, (left + right) / 2)

    first = np.linspace(*span, _SAMPLED_PANELS + 1 if is_sampled else 2)
    edges, fine = _refined(np.unique(first), measure, middle, lambda left, right: right - left, slack)
    _close_slivers(edges, fine, parts, values)
    areas = np.abs(fine[2]) * np.diff(edges)

    def joined(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        order = np.argsort(left)
        cuts, found = np.column_stack([left, right])[order].ravel(), np.empty((3, len(parts), len(left)))
        for k, (reduction, table) in enumerate(
            [(np.minimum, fine[0]), (np.maximum, fine[1]), (np.add, areas)]
        ):
            found[k][:, order] = reduction.reduceat(np.pad(table, [(0, 0), (0, 1)]), cuts, axis=1)[:, ::2]
        found[2] /= edges[right] - edges[left]
        return found

    # Most of the fine panels only led up to a step or a peak, and would slow every path.
    ends = np.array([0, len(edges) - 1])
    kept, coarse = _refined(ends, joined, lambda a, b: (a + b) // 2, lambda a, b: edges[b] - edges[a], slack)
    return Panels(edges[kept], np.ascontiguousarray(coarse[:2].T))


def _refined(
    edges: np.ndarray, measure: _Measure, middle: _Measure, width: _Measure, slack: float
) -> tuple[np.ndarray, np.ndarray]:
    left, right = edges[:-1], edges[1:]
    found = measure(left, right)
    while len(left) < _MOST_PANELS:
        widths, cuts = width(left, right), middle(left, right)
        with np.errstate(all="ignore"):
            whole = np.where(np.isfinite(found[2]), np.abs(found[2]), 0) @ widths
            is_tight = (found[1] - found[0]) * widths <= slack * whole[:, None]
        split = ~is_tight.all(axis=0) & (cuts > left)
        if not split.any():
            break
        halves = np.concatenate([left[split], cuts[split]]), np.concatenate([cuts[split], right[split]])
        left, right = np.concatenate([left[~split], halves[0]]), np.concatenate([right[~split], halves[1]])
        found = np.concatenate([found[..., ~split], measure(*halves)], axis=-1)
    order = np.argsort(left)
    return np.append(left[order], edges[-1]), found[..., order]


def values_at(
    parts: Sequence[Node], values: Mapping[str, Any], t: np.ndarray, **more: np.ndarray
) -> np.ndarray:
    """Nodes in time alone, as ``(parts, *t.shape)``."""
    found = evaluator_of(tuple(parts))({**values, **more, TIME.attr: t.ravel(), LANE.attr: 0})
    return np.array([np.broadcast_to(x, t.size).reshape(t.shape) for x in found], dtype=float)


@functools.lru_cache(maxsize=64)
def _enclosure(parts: tuple[Node, ...]) -> list[Node]:
    lows, highs = zip(*enclose(parts, {TIME: Interval(_FROM, _TO)}), strict=True)
    return [ops.cast(node, FLOAT) for node in (*lows, *highs, *parts)]


def _enclosed(
    parts: tuple[Node, ...], values: Mapping[str, Any], left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    inside = left + _INSIDE * (right - left)
    found = values_at(_enclosure(parts), values, inside, **{_FROM.attr: left, _TO.attr: right})
    return _checked(found.reshape(3, len(parts), -1), left, right)


def _sampled(
    parts: tuple[Node, ...], values: Mapping[str, Any], left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """For a function with no graph: five samples and a margin. The kernel reports a rate that exceeds it."""
    samples = values_at(parts, values, left + np.array([0, 0.2, _INSIDE, 0.7, 1])[:, None] * (right - left))
    low, high = samples.min(axis=1), samples.max(axis=1)
    with np.errstate(invalid="ignore"):
        return _checked(
            np.array([low - (high - low) / 2, high + (high - low) / 2, samples[:, 2]]), left, right
        )


def _checked(found: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    is_bad = ~np.isfinite(found[2]).all(axis=0) & (right - left > 1e-9 * np.abs(right))
    if is_bad.any():
        raise ValueError(f"a rate is not finite at t = {(left + _INSIDE * (right - left))[is_bad].min():.6g}")
    return found


def _close_slivers(
    edges: np.ndarray, found: np.ndarray, parts: Sequence[Node], values: Mapping[str, Any]
) -> None:
    """Where even the narrowest panel has no bound, as at a table's knot or a pole, its ends give one."""
    unknown = np.flatnonzero(~np.isfinite(found).all(axis=(0, 1)))
    if not len(unknown):
        return
    ends = values_at(parts, values, edges[np.array([unknown, unknown + 1])])
    ends[~np.isfinite(ends)] = np.nan
    low, high = np.fmin.reduce(ends, axis=1), np.fmax.reduce(ends, axis=1)
    found[..., unknown] = low, high, high
    areas = np.abs(found[2]) * np.diff(edges)
    is_heavy = ~(areas[:, unknown] <= 1e-5 * areas.sum(axis=1, keepdims=True)).all(axis=0)
    if is_heavy.any():
        raise ValueError(
            f"a rate grows without bound near t = {edges[unknown[is_heavy][0]]:.6g}, too steeply to be followed; "
            "choose times that avoid it"
        )


def integral(rate: Node, values: Mapping[str, Any], times: np.ndarray) -> np.ndarray:
    """The integral of a rate in time alone from the first of some rising times to each, to about 1e-8."""
    span = float(times[0]), float(times[-1])
    parts = timed_parts((rate,), ()) if span[0] < span[1] else ()
    edges = np.union1d(times, make_panels(parts, values, span, 1e-8).edges if parts else [])
    nodes, weights = panel_rule(edges, 6)
    samples = values_at([rate], values, nodes)[0]
    areas = (np.where(np.isfinite(samples), samples, 0) * weights).sum(axis=1)
    return np.append(0, np.cumsum(areas))[np.searchsorted(edges, times)]
