"""The score of `itolab.density`'s laws as a table in time and space, which compiles with the model.

Each time has its own box, which follows the law as it moves and spreads, so a normal law's score is exact
in space. A component that keeps to one side of a bound is tabulated in the logarithm of its distance.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.density import Density
from itolab.core.laws import Distribution, MultivariateNormal, Normal
from itolab.expr import loops, ops
from itolab.expr.nodes import INT, UNSIZED, Node, symbol
from itolab.expr.tensor import Tensor
from itolab.kolmogorov.forward import density_of_sde
from itolab.kolmogorov.starts import bind_start
from itolab.sde.coefficients import TIME
from itolab.sde.model import SDE
from itolab.sde.reading import Reader

_FINE, _COARSE = (1e-4, 0.1, None), (1e-2, 0.25, 5e-3)
"""The first time as a share of the horizon, the spacing on the clock and the tolerance; coarse in the plane.

Before the first time the score is held, since from a point it grows without bound.
"""

_EVEN_WEIGHT = 8.0
_MOST_STUCK = 1e-4
_NODES = {1: 1025, 2: 49}
_TAILS = {1: 1e-6, 2: 1e-4}


def _clock(t: Any, T: Any, log: Any) -> Any:
    """Even steps on this clock are geometric at first, and even in time later."""
    return log(t / T) + _EVEN_WEIGHT * t / T


def tabulate_score(model: SDE, x0: Any, t_min: float, T: float) -> tuple[TabulatedScore, Density]:
    """And the law at ``T``."""
    if x0 is None and model.x0 is None:
        raise ValueError(
            "with no score, x0 is needed: give the start at time 0, as a state, a distribution, or "
            "il.stationary(model)"
        )
    problem, _ = bind_start(model, x0, (0.0, T), "reverse")
    size = problem.equation.size
    earliest, spacing, tol = _COARSE if size == 2 and not problem.structure.linear else _FINE
    first = max(t_min, earliest * T)
    fine = np.geomspace(first, T, 2**14)
    clock = _clock(fine, T, np.log)
    times = np.interp(np.linspace(clock[0], clock[-1], math.ceil(np.ptp(clock) / spacing) + 2), clock, fine)
    found = None
    if size <= 2 or problem.structure.linear:
        found = density_of_sde(model, times, seed=0, x0=x0, tol=tol)
    is_normal = found is not None and all(isinstance(law, Normal | MultivariateNormal) for law in found.laws)
    if found is None or not (is_normal or size <= 2):
        raise ValueError(
            "il.density finds a score only in one or two dimensions, or for a linear model from a normal law or a "
            "point; give score="
        )
    if found.method == "simulation":
        raise ValueError(f"il.density found no score, only {found.detail}; give score=, or a later t_min")
    if is_normal:
        return TabulatedScore(first, T, *_affine(found.laws)), found.at(T)
    bounds = (
        np.array([[-np.inf], [np.inf]]).repeat(size, 1) if problem.bounds is None else problem.bounds.copy()
    )
    _refuse_stuck_paths(found.laws[-1], bounds, problem.states)
    for k in range(size):
        if bounds[0, k] == -np.inf and all(
            law.marginal(k).cdf(np.zeros(1)) < 1e-12 for law in found.laws[::8]
        ):
            bounds[0, k] = 0.0
    for wall in problem.equation.walls:
        bounds[:, wall.component] = -np.inf, np.inf
    charts = tuple(_Chart(*ends) for ends in bounds.T.tolist())
    centres, log_widths, values = map(
        np.array, zip(*(_on_grid(law, charts) for law in found.laws), strict=True)
    )
    return TabulatedScore(first, T, centres, log_widths, values, charts), found.at(T)


def _refuse_stuck_paths(law: Distribution, bounds: np.ndarray, states: tuple[str, ...]) -> None:
    for side, k in zip(*np.nonzero(np.isfinite(bounds)), strict=True):
        end, marginal = bounds[side, k], law.marginal(k)
        mass = 1 - marginal.cdf(np.nextafter([end], -np.inf)) if side else marginal.cdf(np.array([end]))
        if mass.item() > _MOST_STUCK:
            raise ValueError(
                f"time cannot be reversed: by T, a share {mass.item():.2g} of the paths has stopped at "
                f"{states[k]} = {end:g}, and no score leads them back; give an earlier T"
            )


@dataclass(frozen=True)
class _Chart:
    """``y = log(x - lower) - log(upper - x)``, with a term for each finite bound; or ``y = x``."""

    lower: float
    upper: float

    def gaps(self, x: Any) -> list[tuple[int, Any]]:
        return [
            (side, side * (x - end))
            for side, end in ((1, self.lower), (-1, self.upper))
            if math.isfinite(end)
        ]

    def state(self, y: np.ndarray) -> np.ndarray:
        if math.isfinite(self.lower) and math.isfinite(self.upper):
            return self.lower + (self.upper - self.lower) / (1 + np.exp(-y))
        if math.isfinite(self.lower):
            return self.lower + np.exp(y)
        return self.upper - np.exp(-y) if math.isfinite(self.upper) else y

    def terms(self, x: Any, log: Any, maximum: Any) -> tuple[Any, Any, Any]:
        """``y``, its slope, and the slope of that slope's logarithm."""
        gaps = [(side, maximum(gap, 1e-100)) for side, gap in self.gaps(x)]
        if not gaps:
            return x, 1.0, 0.0
        slope = sum(1 / gap for _, gap in gaps)
        return sum(side * log(gap) for side, gap in gaps), slope, sum(-side / gap for side, gap in gaps)


def _affine(laws: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each law's mean, the logarithm of its deviations, and its precision in units of those."""
    means = np.array([np.atleast_1d(law.mean()) for law in laws])
    covariances = np.array([np.atleast_2d(law.cov()) for law in laws])
    laws[-1].score(np.asarray(laws[-1].mean()))  # refuses a law with no density
    sd = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    return means, np.log(sd), np.linalg.inv(covariances / sd[:, :, None] / sd[:, None, :])


def _on_grid(law: Distribution, charts: tuple[_Chart, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The box's centre and the logarithm of its half-width, and the score in units of that at each node."""
    size, tail = len(charts), _TAILS[len(charts)]
    ends = [law.marginal(k).quantile(np.array([tail, 1 - tail])) for k in range(size)]
    low, high = np.array([c.terms(x, np.log, np.maximum)[0] for c, x in zip(charts, ends, strict=True)]).T
    axes = [
        chart.state(np.linspace(a, b, _NODES[size])) for chart, a, b in zip(charts, low, high, strict=True)
    ]
    x = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    score = law.score(x if law.shape else x[..., 0]).reshape(x.shape)
    for k, chart in enumerate(charts):
        _, slope, bend = chart.terms(x[..., k], np.log, np.maximum)
        score[..., k] = (score[..., k] - bend) / slope * (high[k] - low[k]) / 2
    return (low + high) / 2, np.log((high - low) / 2), np.nan_to_num(score, posinf=0, neginf=0)


@dataclass(frozen=True, eq=False)
class TabulatedScore:
    """Each array has a first axis for the times. With no ``charts``, ``values`` are precision matrices."""

    first: float
    horizon: float
    centres: np.ndarray
    log_widths: np.ndarray
    values: np.ndarray
    charts: tuple[_Chart, ...] = ()

    def graph(self, reader: Reader) -> Tensor:
        size, number = self.centres.shape[1], reader.arguments.number
        if reader.size != size:
            raise ValueError(f"the score was found for {size} component(s), but x0 has {reader.size}")
        start, end = (_clock(t, self.horizon, math.log) for t in (self.first, self.horizon))
        t = ops.clip(TIME, number(self.first), number(self.horizon))
        place = (_clock(t, number(self.horizon), ops.log) - number(start)) * number(1 / (end - start))
        row, later = _cell(place, len(self.centres))

        def at_time(name: str) -> Any:
            table = getattr(self, name)
            key, stride = f"#score {name} {len(reader.arguments.values)}", table[0].size
            reader.arguments.values[key], array = table.ravel(), symbol(key, size=UNSIZED)

            def read(offset: Any) -> Node:
                early, late = (loops.gather(array, (row + k) * stride + offset) for k in (0, 1))
                return early + (late - early) * later

            return read

        centre, log_width, value = map(at_time, ("centres", "log_widths", "values"))
        x = reader.variable
        if not self.charts:
            inverse = Tensor((size,), lambda k: ops.exp(-log_width(k))).stored()
            z = ((Tensor((size,), centre) - x) * inverse).stored()
            return ((Tensor((size, size), lambda i, j: value(i * size + j)) @ z) * inverse).stored()
        terms = [chart.terms(x.at(k), ops.log, ops.maximum) for k, chart in enumerate(self.charts)]
        inverses = [ops.exp(-log_width(k)) for k in range(size)]
        zs = [(y - centre(k)) * inverses[k] for k, (y, _, _) in enumerate(terms)]
        cells = [_cell((ops.clip(z, -1, 1) + 1) * 0.5, _NODES[size]) for z in zs]
        # Beyond the box the score goes on as a normal law's would, which leads a stray path back.
        totals = [(ops.clip(z, -1, 1) - z) * 16 for z in zs]
        for corner in itertools.product((0, 1), repeat=size):
            offset, weight = 0, 1.0
            for side, (index, part) in zip(corner, cells, strict=True):
                offset, weight = offset * _NODES[size] + index + side, weight * (part if side else 1 - part)
            totals = [total + weight * value(offset * size + k) for k, total in enumerate(totals)]
        return Tensor.of(
            [s * w * slope + bend for s, w, (_, slope, bend) in zip(totals, inverses, terms, strict=True)]
        )


def _cell(place: Node, nodes: int) -> tuple[Any, Any]:
    """For a place between 0 and 1, the node before it and how far it is towards the next."""
    before = ops.clip(ops.floor(place * (nodes - 1)), 0, nodes - 2)
    return ops.cast(ops.select(before >= 0, before, 0), INT), place * (nodes - 1) - before
