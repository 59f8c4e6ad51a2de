"""Turning a solver's sum into an `Estimate`, and warning of what makes it doubtful."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from itolab.core.errors import AccuracyWarning, warn
from itolab.montecarlo.estimate import Estimate, Level, Progress
from itolab.montecarlo.gradients import WithGradient
from itolab.montecarlo.solver import Request, Solver, Sum
from itolab.montecarlo.source import Source
from itolab.montecarlo.terms import SPREADS


def make_estimate(source: Source, solver: Solver, total: Sum, seed: int, t: np.ndarray | None) -> Estimate:
    """``t`` is None unless the caller gave an array of times."""
    base, value, variance = total.base, total.value, total.variance
    if 0 < (spread := base.tally.span[0].max()) < SPREADS[0]:
        raise ValueError(
            f"the values of f differ by only {spread:.1g}, which is too little to square; multiply f by a constant"
        )
    bias = None if total.bias is None else np.broadcast_to(total.bias, value.shape)
    shape = (*(() if t is None else t.shape), *source.shape)
    with np.errstate(all="ignore"):  # Welch and Satterthwaite's rule
        spread = sum(
            (w**2 * term.variance() / variance) ** 2 / term.tally.freedom for term, w in total.weights.items()
        )
        freedom = np.where(base.is_blind, 0, np.where(variance > 0, 1 / spread, 1))
    finest = (
        solver.differences[total.level + len(total.weights) - 2]
        if len(total.weights) > 1 and total.level < len(solver.differences)
        else base
    )
    is_multilevel = finest is not base
    name = base.estimator.name
    common: dict[str, Any] = {
        "t": t,
        "model": source.model,
        "params": dict(source.params),
        "paths": sum(term.paths for term in total.weights),
        "estimator": f"mlmc+{name}".removesuffix("+plain") if is_multilevel else name,
        "method": source.method,
        "dt": finest.sampler.dt,
        "steps": finest.sampler.steps,
        "seed": seed,
        "complete": not solver.trouble,
    }

    def fields(parts: list[int], more: tuple[int, ...], biases: np.ndarray | None) -> dict[str, Any]:
        def shaped(array: np.ndarray) -> Any:
            result = np.moveaxis(array[parts], 0, -1).reshape((*shape, *more))
            return result if result.ndim else float(result)

        arrays = {"value": value, "standard_error": np.sqrt(variance), "bias": biases, "freedom": freedom}
        return {key: None if array is None else shaped(array) for key, array in arrays.items()}

    gradient = {}
    if isinstance(source, WithGradient):
        biases = None if bias is None else bias + source.width_bias(value)
        for quantity in source.names:
            knobs = sorted(
                (knob for knob in source.knobs if knob.name == quantity), key=lambda knob: knob.index
            )
            how = tuple(dict.fromkeys("pathwise" if knob.width is None else "differences" for knob in knobs))
            parts = [1 + source.knobs.index(knob) for knob in knobs]
            gradient[quantity] = Estimate(
                **fields(parts, knobs[0].centre.shape, biases), reductions=how, **common
            )
    weights, worst = base.tally.weights, (0, *np.unravel_index(variance[0].argmax(), variance[0].shape))
    return Estimate(
        **fields([0], (), bias),
        **common,
        covariance=_covariance(total, shape, source.shape),
        gradient=gradient,
        reductions=_reductions(total),
        effective_sample_size=None if weights is None else float(weights[0] ** 2 / max(weights[1], 1e-300)),
        levels=_levels(solver, worst),
        history=_history(total, worst),
    )


def _history(total: Sum, worst: tuple[Any, ...]) -> tuple[Progress, ...]:
    """As the first term grew, with the others at their final values."""
    base = total.base
    shift, floor = (total.value - base.tally.mean)[worst], max((total.variance - base.variance())[worst], 0)
    tallies = [*(past for past in base.history if past.count < base.count), base.tally.reading]
    later = [(tally.count, tally.mean[worst], tally.variance[worst]) for tally in tallies]
    return tuple(
        Progress(count * (base.paths // base.count), float(mean + shift), math.sqrt(variance + floor))
        for count, mean, variance in [*base.tally.beginning(worst[1:]), *later]
    )


def _covariance(total: Sum, shape: tuple[int, ...], own: tuple[int, ...]) -> Any:
    size = math.prod(own)
    if total.base.tally.squares.shape[-1] != size:
        return None
    matrices: Any = sum(
        term.tally.covariance()[0] * w[0, ..., None] * w[0, :, None] for term, w in total.weights.items()
    )
    matrices[:, range(size), range(size)] = total.variance[0]
    return matrices.reshape(*shape, *own) if shape else matrices.item()


def _reductions(total: Sum) -> tuple[str, ...]:
    estimator = total.base.estimator
    used = {
        "control variates": estimator.slopes is not None,
        "importance sampling": total.base.tally.weights is not None,
        "extrapolation": any((w[0] != 1).any() for w in total.weights.values()),
    }
    return tuple(name for name, is_used in used.items() if is_used)


def _levels(solver: Solver, worst: tuple[Any, ...]) -> tuple[Level, ...]:
    return tuple(
        Level(
            term.sampler.dt or math.nan,
            term.paths,
            float(term.tally.mean[worst]),
            math.sqrt(term.variance()[worst]),
            float(term.tally.path_variance[worst]),
            term.sampler.terms,
        )
        for term in ([solver.coarsest, *solver.differences] if solver.differences else [])
    )


def warn_of_doubts(result: Estimate, solver: Solver, total: Sum, request: Request, parts: int) -> None:
    base, error = total.base, float(np.max(result.error))
    if solver.trouble == "interrupt":
        warn(f"Interrupted: this is the estimate from the {result.paths:,} paths so far.", AccuracyWarning)
    elif solver.trouble:
        cost = "" if math.isnan(solver.needed) else f" It would take roughly {_duration(solver.needed)}."
        advice = f"{cost} Raise budget=, or ask for less."
        if request.rtol and not request.tol and (np.abs(total.value[0]) < 3 * total.error[0]).any():
            advice = " A value cannot be told from zero, where no rtol can be met: give tol as well."
        unmeasured = ", without the step's bias" * (total.bias is None and not request.has_fixed_steps)
        goal = "tolerance" if request.paths is None else "number of paths"
        warn(
            f"The {goal} is out of reach within the budget of {request.budget:g} seconds; "
            f"the error is {error:.2g}{unmeasured}.{advice}",
            AccuracyWarning,
        )
    weights = base.tally.weights
    if base.is_blind[0].all():
        warn(
            f"All {base.paths:,} paths gave the same value, so the error bar only bounds the chance of another, "
            "taken to differ by 1. For a rare event, try shift='auto'.",
            AccuracyWarning,
        )
    elif (heavy := base.tally.has_heavy_tails[:parts]).any() and (
        heavy[0].all() or not _is_rare(base, heavy)
    ):
        warn(
            f"{'f' if heavy[0].any() else 'A derivative of f'} has heavy tails: a few of the {base.paths:,} paths "
            "dominate the sum, so the error bar is too narrow to trust, and the expectation may not exist. "
            + (
                "Try more paths, or shift='auto'."
                if weights is None
                else "Try a smaller shift, or a wider proposal."
            ),
            AccuracyWarning,
        )


def _is_rare(base: Any, heavy: np.ndarray) -> bool:
    """Whether those values are small beside the others, as a probability is at early times."""
    variance = base.tally.path_variance[: len(heavy)]
    return bool((np.where(heavy, variance, 0).max(axis=(1, 2)) < 0.01 * variance.max(axis=(1, 2))).all())


def _duration(seconds: float) -> str:
    units = {"years": 3.156e7, "days": 86400, "hours": 3600, "minutes": 60, "seconds": 0}
    name, length = next(unit for unit in units.items() if seconds >= 2 * unit[1])
    return f"{float(f'{seconds / (length or 1):.2g}'):,g} {name}"
