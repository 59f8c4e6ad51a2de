"""Simulating a fitted SDE or network: on from the end of the data, or afresh at their times."""

from typing import Any

import numpy as np

from itolab.inference.likelihood import Likelihood
from itolab.inference.sample import Sample
from itolab.random.seeds import derive_key
from itolab.sde.parameters import PerPath
from itolab.sde.simulation import simulate_sde


def simulated(model: Any, starts: np.ndarray, t: np.ndarray, count: int, seed: int) -> np.ndarray:
    """``(count, times, d)``, from one start or one for each path."""
    starts = starts if starts.shape[1] > 1 else starts[:, 0]
    if len(t) == 1:
        return np.broadcast_to(starts.reshape(len(starts), 1, -1), (count, 1, starts[0].size))
    x0 = PerPath(starts) if len(starts) > 1 else starts[0]
    simulate: Any = simulate_sde
    if model.kind == "network":
        from itolab.markov.reacting import simulate_network

        simulate = simulate_network
    return simulate(model, t, x0=x0, paths=count, seed=seed).x.reshape(count, len(t), -1)


def onwards(
    likelihood: Likelihood, points: np.ndarray, starts: np.ndarray, now: float, t: np.ndarray, seed: int
) -> np.ndarray:
    """A path for each point, at the times ``t``, from states at the time ``now``."""
    is_shared = (points == points[0]).all()
    values = likelihood.model_values(points[0] if is_shared else points)
    model = likelihood.study.model.with_params(
        values if is_shared else {k: PerPath(v) for k, v in values.items()}
    )
    return simulated(model, starts, np.union1d(now, t), len(points), seed)[:, -len(t) :]


def measured(
    likelihood: Likelihood, sample: Sample, point: np.ndarray, values: np.ndarray, seed: int
) -> list[Sample]:
    """Samples of these ``(count, rows, columns)`` true values, with the data's gaps and measurement error."""
    if (noise := likelihood.noise_at(point)) is not None:
        values = values + noise * np.random.default_rng(derive_key(seed, 1)).normal(size=values.shape)
    return [sample.replace(x=x) for x in np.where(np.isnan(sample.x), np.nan, values)]


def replicas_from(
    likelihood: Likelihood,
    sample: Sample,
    point: np.ndarray,
    firsts: Any,
    seen: np.ndarray,
    count: int,
    seed: int,
) -> list[Sample]:
    """``firsts`` has, for each series, its first state or one for each replica."""
    model, parts = likelihood.model_at(point), []
    for number, rows in enumerate(sample.series):
        times, places = np.unique(sample.t[rows], return_inverse=True)
        parts.append(
            simulated(model, firsts[number], times, count, derive_key(seed, 2 + number))[:, places] @ seen.T
        )
    return measured(likelihood, sample, point, np.concatenate(parts, axis=1), seed)
