"""A SciPy distribution from the caller's own density.

It is sampled in a coordinate that covers the whole line, where a pole at an end or a slow tail is a plain bump.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate, special, stats
from scipy.stats import sampling

from itolab.core.blockwise import in_blocks
from itolab.core.checks import one_of, real_array
from itolab.core.pickling import Portable
from itolab.expr.arguments import Arguments
from itolab.expr.evaluate import Evaluator
from itolab.expr.nodes import symbol
from itolab.expr.tensor import Tensor
from itolab.expr.tracing import trace
from itolab.montecarlo.inversion import Inversion, IrregularError

_TINY, _NEAR, _FAR = 1e-30, 20.0, 200.0
_NEGLIGIBLE = 1e-13
_MOST_STRETCHES, _MOST_TURNS = 200, 4096
_X = symbol("$x")


def from_density(
    density: Callable[[float], float],
    support: tuple[float, float] = (-math.inf, math.inf),
    *,
    log: bool = False,
    method: str = "inversion",
) -> Any:
    """A frozen SciPy distribution with this density, for ``x0``, for a jump size and for `expect`.

    Parameters
    ----------
    density : a function of one number. It need not integrate to one.
    support : the ends, which may be infinite. Give them if the mass lies in a narrow range far from zero.
    log : whether ``density`` gives the logarithm.
    method : how ``rvs`` draws: by ``"inversion"``, good to 1e-10 in probability, or by ``"rejection"``.

    Examples
    --------
    >>> import numpy as np, itolab as il
    >>> law = il.from_density(lambda x: x * np.exp(-x), (0, np.inf))
    >>> round(float(law.median()), 5)
    1.67835
    """
    one_of(method, "method", ("inversion", "rejection"))
    if not callable(density):
        raise TypeError(f"density must be a function of one number, got a {type(density).__name__}")
    ends = real_array(support, "support", allow_infinite=True)
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise ValueError(f"support must be (lower, upper) with lower < upper, got {support}")
    law = _Stretched(density, float(ends[0]), float(ends[1]), log)
    stretches, edges = law.survey()
    try:
        inverse = Inversion(law.pdf, law.x, edges)
    except IrregularError as error:
        raise ValueError(
            f"density is too irregular to invert near x = {law.x(error.args[0]):.3g}; "
            "a pole must be at an end of the support"
        ) from None
    return _OwnLaw((law, stretches, inverse, method), a=ends[0], b=ends[1], name="from_density")()


@dataclass(eq=False)
class _Stretched(Portable):
    """The density of ``y``, which `x` maps onto the support. ``offset`` is taken from its logarithm."""

    density: Callable[[float], float]
    lower: float
    upper: float
    is_log: bool
    offset: float = 0.0

    def x(self, y: Any) -> Any:
        if math.isinf(self.lower):
            return np.sinh(y) if math.isinf(self.upper) else self.upper - np.exp(-y)
        if math.isinf(self.upper):
            return self.lower + np.exp(y)
        length = self.upper - self.lower
        return np.where(
            y < 0, self.lower + length * special.expit(y), self.upper - length * special.expit(-y)
        )

    def y(self, x: Any) -> Any:
        if math.isinf(self.lower) and math.isinf(self.upper):
            return np.arcsinh(x)
        return sum(side * np.log(side * (x - end)) for side, end in self._finite_ends)

    @functools.cached_property
    def _finite_ends(self) -> list[tuple[int, float]]:
        return [(side, end) for side, end in ((1, self.lower), (-1, self.upper)) if math.isfinite(end)]

    def log_slope(self, y: Any) -> Any:
        ends = self._finite_ends
        if len(ends) == 2:
            return math.log(self.upper - self.lower) - np.logaddexp(0, y) - np.logaddexp(0, -y)
        return ends[0][0] * y if ends else np.logaddexp(y, -y) - math.log(2)

    @functools.cached_property
    def _on_arrays(self) -> Callable[[np.ndarray], np.ndarray]:
        arguments = Arguments()
        points = [{_X.attr: float(self.x(y))} for y in (-1.3, 0.1, 0.7, 2.0)]
        value = trace(self.density, [Tensor.full((), _X)], {}, arguments, lambda: points, "density")
        if value.shape:
            raise ValueError(f"density must give one number, got shape {value.shape}")
        evaluator = Evaluator([value.at()])
        return lambda x: np.broadcast_to(
            evaluator({**arguments.values, _X.attr: x.ravel()})[0], x.size
        ).reshape(x.shape)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_on_arrays"}

    def log_density(self, x: Any) -> Any:
        with np.errstate(all="ignore"):
            values = self._on_arrays(x)
            if not self.is_log and np.any(values < 0):
                raise ValueError(
                    f"density is negative at x = {np.ravel(x)[np.argmin(values)]:g}; "
                    "give its support, or log=True if it is a logarithm"
                )
            return (values if self.is_log else np.log(values)) - self.offset

    def _inside(self, x: np.ndarray, log_slope: np.ndarray) -> np.ndarray:
        logs = self.log_density(x) + log_slope
        return np.where((x > self.lower) & (x < self.upper), logs, -math.inf) if self._finite_ends else logs

    def logpdf(self, y: np.ndarray) -> np.ndarray:
        return self._inside(self.x(y), self.log_slope(y))

    def pdf(self, y: np.ndarray) -> np.ndarray:
        return np.exp(np.fmax(self.logpdf(y), -math.inf))

    def survey(self) -> tuple[np.ndarray, np.ndarray]:
        """The ends of each range of ``y`` that holds mass; and edges between which no peak hides."""
        y, x, log_slopes = _search_grid(self.lower, self.upper)
        logs, middle = in_blocks(self._inside, x, log_slopes), slice(*y.searchsorted([-2, 2]))
        if (is_nan := np.isnan(logs[middle])).any():
            raise ValueError(f"density is NaN at x = {x[middle][is_nan][0]:g}; give its support")
        top = np.fmax.reduce(logs)  # far out, inf times zero stands for zero
        if not top > -math.inf:
            raise ValueError(
                "density is zero wherever it was tried; give a support around its mass, or use log=True"
            )
        holds = logs >= top + math.log(_NEGLIGIBLE)
        if holds[0] or holds[-1] or top == math.inf:
            place = x[0 if holds[0] else -1 if holds[-1] else holds.argmax()]
            raise ValueError(
                f"density has no finite integral, or one that converges too slowly, near x = {place:.3g}; "
                "check its support"
            )
        ends = np.flatnonzero(holds[1:] != holds[:-1]).reshape(-1, 2) + np.arange(2)
        if len(ends) > _MOST_STRETCHES:
            raise ValueError(
                f"density has {len(ends):,} separate stretches, and the most is {_MOST_STRETCHES}"
            )
        self.offset += float(top)
        # Edges at even steps of the logarithm's total variation crowd into any peak that the grid touched.
        first, last = ends[0, 0], ends[-1, 1]
        logs = np.fmax(logs[first : last + 1], top + math.log(_NEGLIGIBLE))
        changes = np.diff(logs)
        turns = np.flatnonzero((changes[1:] > 1e-9) & (changes[:-1] <= 1e-9))
        travel = np.abs(changes, out=changes).cumsum()
        steps = travel.searchsorted(np.linspace(0, travel[-1], 256))
        places = np.concatenate([steps, steps + 1, turns[:_MOST_TURNS] + 1]) + first
        edges = np.concatenate([y[places], y[ends.ravel()], np.linspace(y[first], y[last], 128)])
        return y[ends], np.unique(edges)

    def tail(self, end: float, middle: float, centre: float, order: int) -> float:
        """What lies beyond the value ``end``, seen from ``middle``, of a moment about ``centre``. It may be inf."""
        u, step = np.linspace(math.log(abs(end - middle)), _FAR, 2**14, retstep=True)
        x = middle + np.copysign(np.exp(u), end - middle)
        heights = np.fmax(self.log_density(x), -math.inf)
        # A power goes on as it was before the density underflowed.
        logs = (heights + u + order * np.log(np.abs(x - centre) + 1e-300))[
            heights + self.offset * (not self.is_log) > -600
        ]
        if len(logs) < 2:
            return 0.0
        total = integrate.simpson(np.exp(logs), dx=step)
        if len(logs) > 100 and logs[-1] > logs.max() - 30:
            decay = (logs[-101] - logs[-1]) / (100 * step)
            total += np.exp(logs[-1]) / decay if decay > 1e-7 else math.inf
        return float(total * np.sign(end - centre) ** order)

    def zoomed(self, first: float, last: float) -> np.ndarray:
        """Each end closes in on where the mass stops, which may be at a jump."""
        grid = np.linspace(first, last, 4096)
        logs = np.fmax(self.logpdf(grid), -math.inf)
        floor = logs.max() + math.log(_NEGLIGIBLE)
        ends = []
        for side in grid, grid[::-1]:
            for _ in range(5):
                k = int(np.argmax(self.logpdf(side) >= floor))
                side = np.linspace(side[max(k - 1, 0)], side[k], 512)
            ends.append(side[-1])
        return np.linspace(ends[0], ends[1], 4096)


@functools.lru_cache(maxsize=2)
def _search_grid(lower: float, upper: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Coordinates, their values and the logarithms of the slopes there."""
    chart, far = _Stretched(math.exp, lower, upper, False), np.linspace(_NEAR, _FAR, 2**12)[1:]
    y = np.concatenate([-far[::-1], np.linspace(-_NEAR, _NEAR, 2**18), far])
    if math.isinf(lower) and math.isinf(upper):  # otherwise the coordinate is already a logarithm
        tiny = np.geomspace(_TINY, 1, 2**17)
        y = np.concatenate([y[y < -1], -tiny[::-1], tiny, y[y > 1]])
    return y, chart.x(y), chart.log_slope(y)


def _by_rejection(law: _Stretched, ends: np.ndarray, count: int, generator: Any) -> np.ndarray:
    """Coordinates in one stretch, by the ratio of uniforms."""
    grid = law.zoomed(*ends)
    heights = law.pdf(grid)
    mode = grid[heights.argmax()]
    reach = 1.1 * (grid - mode) * np.sqrt(heights)
    box = {"umax": 1.1 * math.sqrt(heights.max()), "vmin": reach.min(), "vmax": reach.max()}

    def pdf(y: np.ndarray) -> np.ndarray:
        return law.pdf(np.clip(y, grid[0], grid[-1])) * (y >= grid[0]) * (y <= grid[-1])

    return sampling.RatioUniforms(pdf, **box, c=mode, random_state=generator).rvs(count)


class _OwnLaw(stats.rv_continuous):
    def __init__(self, parts: tuple[_Stretched, np.ndarray, Inversion, str], **options: Any) -> None:
        super().__init__(**options)
        self._parts = self._law, self._stretches, self._inverse, self._method = parts

    def _updated_ctor_param(self) -> dict[str, Any]:
        """What freezing it passes on."""
        return super()._updated_ctor_param() | {"parts": self._parts}

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return np.fmax(self._law.log_density(np.asarray(x)), -math.inf) - math.log(self._inverse.mass)

    def _pdf(self, x: np.ndarray) -> np.ndarray:
        return np.exp(self._logpdf(x))

    def _cdf(self, x: np.ndarray) -> Any:
        return in_blocks(self._inverse.cdf, np.asarray(self._law.y(x)))

    def _ppf(self, q: np.ndarray) -> np.ndarray:
        return in_blocks(lambda part: self._inverse.quantiles(part).clip(self.a, self.b), np.asarray(q))

    def _munp(self, n: int, centre: float = 0.0) -> float:
        (y, chances), law, middle = self._inverse.rule(), self._law, float(self._ppf(np.array(0.5)))
        ends = law.x(self._inverse.ends)[np.isinf([self.a, self.b])]
        tails = sum(law.tail(end, middle, centre, n) for end in ends) / self._inverse.mass
        return float((law.x(y) - centre) ** n @ chances) + tails

    def _stats(self) -> tuple[float, float, None, None]:
        mean = self._munp(1)
        return mean, self._munp(2, mean) if math.isfinite(mean) else math.inf, None, None

    def _rvs(self, size: Any = None, random_state: Any = None) -> np.ndarray:
        if self._method == "inversion":
            return self._ppf(np.asarray(random_state.uniform(size=size)))
        shares = np.diff(self._inverse.cdf(self._stretches)).ravel().clip(0)
        which = np.asarray(random_state.choice(len(shares), size=size, p=shares / shares.sum()))
        y = np.empty(which.shape)
        for k in np.unique(which):
            y[which == k] = _by_rejection(
                self._law, self._stretches[k], int((which == k).sum()), random_state
            )
        return self._law.x(y)
