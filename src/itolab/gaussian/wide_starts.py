"""A diffuse or very wide start, as a regression on unknown starting values (de Jong, 1991).

A diffuse likelihood is conditional on the first observations that determine them: unlike the integral over a flat
prior, that does not depend on the units of the state.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from itolab.core.linalg import covariance_root
from itolab.gaussian.recursions import packed_state

if TYPE_CHECKING:
    from itolab.gaussian.filtering import Filter, Trace

_INDEPENDENT = 1e-7


def run_diffuse(found: Filter) -> None:
    d, data = found.system.size, found.data
    basis = packed_state(np.zeros((d, d)), np.eye(d, d + 1, 1))
    for count in 4 * d, 256 * d, len(data):
        events = found.between(0, count)[0]
        trace = found.trace(events.replace(y=np.full(len(events), np.nan)), found.first, basis)
        rows = (
            found.system.seen[np.broadcast_to(events.channel, len(events)), None] @ trace.states[1:, :, d:-1]
        )
        found.head, known = _independent_rows(rows[:, 0, 1:])
        if len(known) == d or count >= len(data):
            break
    found.unknown = [k for k in range(d) if k not in known]
    design, offsets = rows[found.head, 0, 1:][:, known], rows[found.head, 0, 0]
    # Any covariance may be added to a flat prior. This one keeps exact observations off a point mass.
    covariance, mix = np.zeros((d, d)), np.linalg.inv(design)
    spread = np.square(data.y[: 64 * d] - data.y[0]).mean() or np.square(data.y[0]) or 1.0
    scales = _natural_variances(found, trace)[found.head]
    mix *= np.sqrt(np.where(scales > 0, scales, spread))
    means = np.zeros((d, 1 + len(known)))
    means[known, 0], means[known, 1:] = np.linalg.solve(design, data.y[found.head] - offsets), mix
    if (data.noise == 0).any():
        covariance = means[:, 1:] @ means[:, 1:].T
    penalty = _regress(found, packed_state(covariance, means), np.zeros((len(known) + 1,) * 2))
    found.used -= len(known)
    found.score(penalty - 2 * np.linalg.slogdet(design @ mix)[1])


def run_from_law(found: Filter, mean: np.ndarray, covariance: np.ndarray, carried: float) -> None:
    """A wide law would swamp the smoother. All but the ``carried`` share of it becomes a regression too."""
    means = np.column_stack([mean, covariance_root(covariance * (1 - carried))[0]])
    prior = np.diag([0.0] + [1.0] * len(mean))
    found.score(_regress(found, packed_state(covariance * carried, means), prior))


def _regress(found: Filter, start: np.ndarray, prior: np.ndarray) -> float:
    """Integrate over the unknowns, and leave them standard normal given the data. Returns the penalty.

    If the first fit was ill-conditioned, it is repeated from its own result.
    """
    d, determinant = len(start), 0.0
    for _ in range(4):
        products = found.run(start) + prior
        values, vectors = np.linalg.eigh(products[1:, 1:])
        is_sound = not len(values) or values[0] > 1e-4 * values[-1]
        whiten = vectors / np.sqrt(np.maximum(values, 1e-15 * values.max(initial=0)))
        explained = products[0, 1:] @ whiten
        change = np.eye(len(products))
        change[1:, 0], change[1:, 1:] = -whiten @ explained, whiten
        for state in found.states:
            state[:, d:-1] = state[:, d:-1] @ change
        start, prior = found.states[0], change.T @ prior @ change
        determinant -= 2 * np.linalg.slogdet(whiten)[1]
        if is_sound and explained @ explained < 1e3 * len(found.data):
            break
    return float(products[0, 0] - explained @ explained + determinant)


def _natural_variances(found: Filter, blind: Trace) -> np.ndarray:
    """For each event, what its noise and the motion of one early step add up to."""
    events, d, seen = blind.events, found.system.size, found.system.seen
    moves = min(int(np.searchsorted(found.data.t, found.first, "right")), len(events) - 1)
    variances = np.einsum("ij,jk,ik->i", seen, blind.states[moves + 1, :, :d], seen)
    return np.broadcast_to(variances[events.channel] + events.noise, len(events))


def _independent_rows(rows: np.ndarray) -> tuple[list[int], list[int]]:
    """The first rows that are no combination of earlier ones, and a column for each, by elimination."""
    rows = np.where(np.isfinite(rows), rows, 0)
    sizes, chosen, columns = np.abs(rows), [], []
    for _ in range(rows.shape[1]):
        # Each entry is judged beside the terms that made it, so the state's units do not matter.
        shares = np.abs(rows) / (sizes + 1e-300)
        is_new = (shares > _INDEPENDENT).any(axis=1)
        if not is_new.any():
            break
        chosen.append(row := int(is_new.argmax()))
        columns.append(column := int(shares[row].argmax()))
        removed = rows[:, column, None] * (rows[row] / rows[row, column])
        rows, sizes = rows - removed, sizes + np.abs(removed)
    return chosen, columns
