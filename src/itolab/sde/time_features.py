"""Finding the pulses and jumps of a model's coefficients in time, so that no step passes over one."""

import functools
from collections.abc import Callable

import numpy as np

from itolab.expr.nodes import COMPARISONS, FLOAT, Node
from itolab.expr.walk import dependents, ordered
from itolab.random.philox import LANE
from itolab.sde.coefficients import TIME, Coefficients, state_variable
from itolab.sde.problem import Problem

PANELS = 16
_SAMPLES = 2**13
_MOST_PROBES = 64
_MOST_KNOTS = 2**16
_BEND = 0.02


@functools.lru_cache(maxsize=32)
def _probes(stated: Coefficients, more: tuple[Node, ...]) -> tuple[list[Node], list[bool]]:
    """The subexpressions that depend on time and not on the state, and which of them move in jumps."""
    every = [*stated.roots, *more]
    nodes = ordered(every)
    if any(node.op == "call" for node in nodes):
        roots = [*stated.drift.parts, *stated.diffusion.parts, *more]
        return roots, [False] * sum(root.size or 1 for root in roots)
    others = [n for n in nodes if n.op == "symbol" and n.attr.startswith("$") and n not in (TIME, LANE)]
    timed = dependents(every, [TIME]) - dependents(every, [*state_variable(stated.size).parts(), *others])
    probes = [
        node
        for node in nodes
        if node in timed
        and node is not TIME
        and not (node.free or node.size)
        and (node.kind is FLOAT or node.op in COMPARISONS)
    ]
    probes = (
        probes if len(probes) <= _MOST_PROBES else probes[: _MOST_PROBES // 2] + probes[-_MOST_PROBES // 2 :]
    )
    return probes, [node.op in COMPARISONS or node.op in ("floor", "rint") for node in probes]


def time_knots(problem: Problem, more: tuple[Node, ...] = ()) -> np.ndarray:
    """Times between which the coefficients and ``more`` are nearly straight; at least `PANELS` even panels."""
    start, end = problem.span
    knots = np.linspace(start, end, PANELS + 1)
    is_steady = problem.structure.time_homogeneous and not more
    probes, is_stepped = ([], []) if is_steady else _probes(problem.equation.stated, more)
    if not probes:
        return knots
    paths = np.unique(np.linspace(0, problem.paths - 1, 8).astype(int)) if problem.per_path else [0]
    for path in paths:

        def sample(t: np.ndarray, path: int = path) -> np.ndarray:
            values = problem.evaluate(probes, t, problem.start[:1], path)[:, :_MOST_PROBES]
            return np.broadcast_to(values, (len(t), values.shape[1]))

        knots = np.union1d(knots, _knots(sample, np.array(is_stepped[:_MOST_PROBES]), start, end))
    if len(paths) < problem.paths and problem.per_path and len(knots) > PANELS + 1:
        # Other paths may have their pulses elsewhere, so the finest detail is resolved everywhere.
        finest = np.quantile(np.diff(knots), 0.25)
        return np.linspace(start, end, int(min((end - start) / finest, _MOST_KNOTS)) + 1)
    return knots


def _knots(
    sample: Callable[[np.ndarray], np.ndarray], is_stepped: np.ndarray, start: float, end: float
) -> np.ndarray:
    def labels(t: np.ndarray) -> np.ndarray:
        values = sample(t)
        return np.where(is_stepped, np.nan_to_num(values), values > 0)

    # A narrow pulse sits where something inside it crosses zero, as t - 5 does in exp(-((t - 5)/w)²).
    t = np.linspace(start, end, _SAMPLES + 1)
    zeros, _ = crossings(labels, t)
    nearby = (end - start) / _SAMPLES * 2.0 ** -np.arange(0, 24, 0.5 if len(zeros) < 512 else 4)
    t = np.union1d(t, (zeros[:, None] + np.concatenate([-nearby, [0], nearby])).clip(start, end))
    zeros, columns = crossings(labels, t)
    sliver = max((end - start) * 1e-12, 8 * np.spacing(max(abs(start), abs(end))))
    jumps = zeros[is_stepped[columns]]
    jumps = jumps[(jumps > start + 2 * sliver) & (jumps < end - 2 * sliver)]
    knots = np.union1d(np.linspace(start, end, PANELS + 1), [jumps - sliver, jumps + sliver])

    t = np.union1d(t, knots)
    values = sample(t)[:, ~is_stepped]
    values = np.where(np.isfinite(values), values, np.nan)
    allowed = _BEND * (np.fmax.reduce(values) - np.fmin.reduce(values)) + 1e-9 * np.fmax.reduce(
        np.abs(values)
    )
    while len(knots) < _MOST_KNOTS:
        ends, panel = sample(knots)[:, ~is_stepped], np.searchsorted(knots[1:-1], t, side="right")
        widths = np.diff(knots)
        with np.errstate(all="ignore"):
            line = ends[panel] + np.diff(ends, axis=0)[panel] * ((t - knots[panel]) / widths[panel])[:, None]
            bent = np.unique(panel[(np.abs(values - line) > allowed).any(axis=1)])
        bent = bent[widths[bent] > 4 * sliver]
        if not len(bent):
            break
        knots = np.union1d(knots, knots[bent] + widths[bent] / 2)
    return knots


def crossings(labels: Callable[[np.ndarray], np.ndarray], t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By repeated division, the times at which a column of labels changes, and which column it is."""
    values = labels(t)
    cells, columns = (found[: _MOST_KNOTS // 4] for found in np.nonzero(values[1:] != values[:-1]))
    low, high = t[cells], t[cells + 1]
    rows, bits = (
        np.arange(len(cells)),
        5 if len(cells) <= 32 else 1,
    )  # for a few, a call costs more than its points
    shares, before = np.arange(2**bits + 1)[:, None] / 2**bits, values[cells, columns]
    for _ in range(40 // bits if len(cells) else 0):
        grid = np.vstack([low + (high - low) * shares[:-1], high])
        inner = labels(grid[1:-1].ravel()).reshape(len(grid) - 2, len(cells), -1)[:, rows, columns]
        last = np.logical_and.accumulate(inner == before).sum(axis=0)
        low, high = grid[last, rows], grid[last + 1, rows]
    return high, columns
