"""Choosing the coarsest mesh and steps for a forward problem, by trial solutions."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from itolab.expr.nodes import Node
from itolab.kolmogorov.axes import UnsupportedError
from itolab.kolmogorov.chain import Chain, Run
from itolab.kolmogorov.fitting import FITTED_PECLET, Fitter, Goal, even_meshes, first_chain, leak
from itolab.kolmogorov.frames import following
from itolab.kolmogorov.placing import masses_on
from itolab.kolmogorov.scouting import Scouts, scouts_of
from itolab.kolmogorov.starts import Start
from itolab.kolmogorov.steps import divided, halved_steps
from itolab.sde.problem import Problem
from itolab.sde.time_features import PANELS, time_knots

_MOST_TRIALS = 24
_MOST_SNAPSHOTS = {1: 256, 2: 48}
MOST_WORK = 4e6
"""Nodes times steps, on the coarsest mesh."""


class Plan(NamedTuple):
    """``run`` is the last trial, which kept the states at the edges numbered in ``kept``."""

    chain: Chain
    edges: np.ndarray
    run: Run
    kept: np.ndarray
    fitter: Fitter


def knots_of(problem: Problem, more: tuple[Node, ...] = ()) -> np.ndarray:
    """Times that no step may pass over, if the coefficients change quickly enough to need any."""
    if problem.structure.time_homogeneous and not more:
        return np.empty(0)
    knots = time_knots(problem, more)
    return knots if len(knots) > PANELS + 1 else knots[::4]


def first_steps(t0: float, times: np.ndarray, knots: np.ndarray, earliest: float) -> np.ndarray:
    """Edges through the times and the knots, which at most double the elapsed time after ``earliest``."""
    edges = np.append(t0, times)
    if len(knots):
        after = np.searchsorted(edges, knots).clip(1, len(edges) - 1)
        gaps = np.minimum(np.abs(knots - edges[after]), np.abs(knots - edges[after - 1]))
        edges = np.union1d(
            edges, knots[(gaps > 1e-13 * (edges[-1] - t0)) & (knots > t0) & (knots < edges[-1])]
        )
    elapsed = edges - t0
    elapsed[0] = 0.5 * min(earliest, elapsed[1])
    doublings = np.ceil(np.log2(elapsed[1:] / elapsed[:-1]) - 1e-9).astype(int)
    added = [
        t0 + elapsed[k] * (elapsed[k + 1] / elapsed[k]) ** (np.arange(1, doublings[k]) / doublings[k])
        for k in np.flatnonzero(doublings > 1)
    ]
    return np.unique(np.concatenate([edges, *added]))


def finer_steps(edges: np.ndarray, errors: np.ndarray, chain: Chain, goal: Goal, first: float) -> np.ndarray:
    """Split the steps that erred too much. An error made long before ``first`` has mostly decayed by then."""
    is_line, elapsed = len(chain.meshes) == 1, np.abs(edges[1:] - edges[0])
    weights = np.minimum(elapsed / abs(first - edges[0]), 1) ** 1.5
    excess = errors * (weights if is_line else np.maximum(weights, 0.1)) / goal.step_error
    if chain.field.discount is not None:  # a long step throws mass far out, where it may then grow
        growth = np.nan_to_num(-chain.field.value(chain.field.discount, edges.max(), chain.points)).max()
        excess = np.maximum(excess, np.clip(growth * np.abs(np.diff(edges)), 0, 4) ** 4)
    room = min(MOST_WORK / chain.size, 20_000) / len(excess)
    if excess.max() <= 1.5 or room < 1.1:
        return edges
    parts = np.ceil(np.clip(np.nan_to_num(excess, nan=1e9) ** (0.25 if is_line else 0.5) - 0.1, 1, 4)).astype(
        int
    )
    parts[np.abs(np.diff(edges)) < 1e-10 * elapsed] = 1
    return (
        edges if parts.max() == 1 else divided(edges, parts if parts.mean() < room else np.minimum(parts, 2))
    )


def snapshots(edges: np.ndarray, chain: Chain) -> np.ndarray:
    steps, most = len(edges) - 1, _MOST_SNAPSHOTS[len(chain.meshes)]
    return np.arange(1, steps + 1) if steps <= most else np.linspace(1, steps, most).round().astype(int)


def _peclet(chain: Chain, masses: np.ndarray, times: np.ndarray) -> float:
    """The largest mean Péclet number of the cells. Fitted fluxes smear a moving mass once it nears 1."""
    chosen = slice(None, None, max(1, len(times) // 16))
    lines = chain.operator(times[chosen]).lines[0]
    bias = np.abs(lines.up - lines.down)[:, 1:-1] / (lines.up + lines.down + 1e-300)[:, 1:-1]
    return float(2 * (bias * np.abs(masses[chosen, 1:-1])).sum(axis=(1, 2)).max())


def _leaks(chain: Chain, run: Run) -> bool:
    return bool(abs(run.states[-1][chain.is_outside].sum()) > 2e-3)


def _on_finer(chosen: Plan, start: Start) -> np.ndarray:
    """The last masses, with the cells and the steps halved."""
    finer, steps = chosen.chain.halved, halved_steps(chosen.edges, 1)
    return finer.march(masses_on(finer, start), steps, np.array([len(steps) - 1])).states[0]


def _is_held(chosen: Plan, start: Start, most: float) -> bool:
    chain = chosen.chain
    return bool(
        abs(leak(chain, chosen.run.states[-1:])[0]) < most
        or (len(chain.meshes) > 1 and abs(leak(chain.halved, _on_finer(chosen, start)[None])[0]) < most)
    )


def _thinness(chosen: Plan) -> float:
    """Of the last law in the plane: a variance, over the part of it that the other component leaves open."""
    masses = chosen.run.states[-1] * ~chosen.chain.is_outside
    x, y = (z - (z * masses).sum() / (masses.sum() or 1) for z in chosen.chain.points)
    spreads = (x * x * masses).sum() * (y * y * masses).sum()
    return float(1 / max(1 - (x * y * masses).sum() ** 2 / spreads, 0.01)) if spreads > 0 else 1.0


def _trial(
    chain: Chain, start: Start, edges: np.ndarray, first: float, weights: np.ndarray | None = None
) -> tuple[Run, np.ndarray, np.ndarray]:
    """The run, the edges that it kept, and how much each matters. With no ``weights`` it is a rough one."""
    kept, rough = snapshots(edges, chain), weights is None
    run = chain.march(masses_on(chain, start, 2 if rough else 6), edges, kept, weights=weights, rough=rough)
    if rough and not np.isfinite(run.states).all():
        raise ValueError(
            "the solution is not finite; look for a coefficient that is infinite or undefined within reach of "
            "x0, and give the model a domain or a boundary that keeps clear of it"
        )
    return run, kept, np.minimum((edges[kept] - edges[0]) / (first - edges[0]), 1)


def _roughly_fitted(
    fitter: Fitter, start: Start, edges: np.ndarray, first: float, scouts: Callable[[], Scouts]
) -> Chain:
    field, is_line = fitter.field, len(fitter.field.axes) == 1
    chain = first_chain(field, start, first, edges[-1], fitter.pinned)
    refinement, is_held = int(len(edges) < 32), False
    for _ in range(8):
        run, _, scales = _trial(chain, start, halved_steps(edges, refinement), first)
        if not is_held and _leaks(chain, run):
            if not (is_line or fitter.pinned) and (box := scouts().box(field)) is not None:
                return Chain(field, even_meshes(field, box))
            if len(edges) * 2**refinement < 512:
                refinement += 3  # long implicit steps overstate growth
                run, _, scales = _trial(chain, start, halved_steps(edges, refinement), first)
        is_held = is_held or not _leaks(chain, run)
        chain, worst = fitter.revised(
            chain, run.states, scales, np.ones(chain.shape), True, is_line or not is_held
        )
        if worst < 1.2 * fitter.goal.resolution and is_held:
            break
    return chain


def plan(fitter: Fitter, start: Start, times: np.ndarray, knots: np.ndarray, first: float) -> Plan:
    """``times`` rise from after the start. The solution must be accurate from time ``first`` on."""
    field, goal, t0 = fitter.field, fitter.goal, fitter.field.problem.span[0]
    is_line, fresh = len(field.axes) == 1, dataclasses.replace(fitter, extended={}, spacings={}, anchors={})
    edges = first_steps(t0, times, knots, (first - t0) / 32)

    scouts = functools.cache(lambda: scouts_of(field, start))
    chain = _roughly_fitted(fitter, start, edges, first, scouts)
    if not is_line:
        chain = dataclasses.replace(chain, cap=FITTED_PECLET)
    if not field.is_moving:
        chain = fitter.around_features(chain, field.terms.roots)

    may_follow, weights, gross = not field.is_moving, np.ones(chain.shape), math.inf
    may_shear = not is_line and fitter.importance is None  # a payoff's kinks lie along the axes
    for attempt in range(_MOST_TRIALS):
        run, kept, scales = _trial(chain, start, edges, first, weights)
        result = Plan(chain, edges, run, kept, fitter)
        edges = finer_steps(edges, run.errors, chain, goal, first)
        earlier, gross = gross, np.abs(run.states[-1]).sum()
        if not gross < 1.3 * abs(run.states[-1].sum()) + 0.01 and edges is not result.edges:
            if is_line or not 0.8 * earlier < gross < min(1.1 * earlier, 10):
                continue  # such steps say nothing of the mesh
            edges, gross = result.edges, math.inf  # the ripples are the mesh's, and no step will calm them
        if not np.isfinite(run.states).all():
            raise UnsupportedError("its solution on a mesh is not finite")
        emphasis = fitter.emphasis(chain, run.states[-1])
        # Steps that are too long throw a little mass far out, which is no reason to reach for it.
        may_extend, sealed = len(edges) < 1.1 * len(result.edges), []
        if may_extend and not is_line and leak(chain, np.abs(run.states[-1:]) * emphasis) > goal.tail:
            # So do the ripples of central fluxes, which a finer mesh lacks.
            lost = _on_finer(result, start) * carried(emphasis, chain, chain.halved) * chain.halved.is_outside
            ends = itertools.product((0, 1), repeat=2)
            sealed = [(k, side) for k, side in ends if abs(lost.take(-side, k).sum()) < 0.01 * goal.tol]
            may_extend = len(sealed) < 4
        chain, _ = fitter.revised(chain, run.states, scales, emphasis, may_extend=may_extend, sealed=sealed)
        weights = emphasis if chain is result.chain else carried(emphasis, result.chain, chain)
        is_settled, is_fast = chain is result.chain and edges is result.edges, False
        if chain.cap == math.inf and (chain is result.chain or attempt > 4):
            is_fast = _peclet(result.chain, run.states[scales > 0.3], result.edges[kept][scales > 0.3]) > 0.8
        thinness = _thinness(result) if may_follow and may_shear else 1.0
        is_costly = thinness > 2 or chain.size * len(edges) > (500 if is_line else 4e3) * goal.resolution**2
        unsigned = np.abs(run.states[-1]).sum() / (abs(run.states[-1].sum()) or 1)
        is_costly = is_costly or (is_line and unsigned > 1.003)
        if may_follow and is_costly and (is_fast or chain.cap < math.inf):
            may_follow, moving = False, following(field, start, knots, first, may_shear)
            if moving is not None and (is_line or not scouts().stray_from(moving, field)):
                followed = plan(dataclasses.replace(fresh, field=moving), start, times, knots, first)
                # A fixed mesh that ripples, or holds a ridge, has far to go yet.
                future = min(unsigned, 10) ** 4 * (thinness**2 if moving.shear else 1)
                is_smaller = is_line or followed.chain.size * len(followed.edges) < future * chain.size * len(
                    edges
                )
                if is_smaller and _is_held(followed, start, 0.1 * goal.tol):
                    return followed
        if is_fast:
            chain, fitter.trials = dataclasses.replace(chain, cap=FITTED_PECLET), 0
        elif is_settled:
            break
    return result


def carried(values: np.ndarray, old: Chain, new: Chain) -> np.ndarray:
    """Values on one chain's nodes, at the nodes of another."""
    for k, (source, target) in enumerate(zip(old.meshes, new.meshes, strict=True)):
        values = values.take(np.minimum(np.searchsorted(source.nodes, target.nodes), len(source) - 1), axis=k)
    return values
