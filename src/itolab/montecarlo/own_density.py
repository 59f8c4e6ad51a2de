"""A SciPy distribution from the caller's own density.

It is sampled in a coordinate that covers the whole line, where a pole at an end or a slow tail is a plain bump.
SciPy's inversion stops where a density all but vanishes, so each stretch between such gaps has its own sampler.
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

from itolab.core.checks import one_of, real_array
from itolab.core.errors import filtered
from itolab.core.pickling import Portable
from itolab.expr.arguments import Arguments
from itolab.expr.evaluate import Evaluator
from itolab.expr.nodes import symbol
from itolab.expr.tensor import Tensor
from itolab.expr.tracing import trace

_TINY, _NEAR, _FAR = 1e-30, 20.0, 200.0
_NEGLIGIBLE = 1e-13
_MOST_STRETCHES = 200
_BLOCK = 2**13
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
    return _OwnLaw(
        _Stretched(density, float(ends[0]), float(ends[1]), log),
        method,
        a=ends[0],
        b=ends[1],
        name="from_density",
    )()


def _in_blocks(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    """Its temporary arrays then stay in the cache."""
    flat, result = x.ravel(), np.empty(x.size)
    for first in range(0, x.size, _BLOCK):
        result[first : first + _BLOCK] = function(flat[first : first + _BLOCK])
    return result.reshape(x.shape)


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
            values = self._on_arrays(x) if np.ndim(x) else self.density(float(x))
            if not self.is_log and np.any(values < 0):
                raise ValueError(
                    f"density is negative at x = {np.ravel(x)[np.argmin(values)]:g}; "
                    "give its support, or log=True if it is a logarithm"
                )
            return (values if self.is_log else np.log(values)) - self.offset

    def logpdf(self, y: Any) -> Any:
        x = self.x(y)
        return np.where(
            (x > self.lower) & (x < self.upper), self.log_density(x) + self.log_slope(y), -math.inf
        )

    def pdf(self, y: Any) -> Any:
        if isinstance(y, float):  # SciPy asks for thousands, one at a time
            x = float(self.x(y))
            value = self.density(x) if self.lower < x < self.upper else math.nan
            if self.is_log or value > 0:
                log = (value if self.is_log else math.log(value)) - self.offset + self.log_slope(y)
                return np.exp(log) if log > -math.inf else 0.0
        return np.exp(np.fmax(self.logpdf(y), -math.inf))

    def stretches(self) -> list[np.ndarray]:
        """A fine grid over each range of ``y`` that holds mass."""
        far = np.linspace(_NEAR, _FAR, 2**12)[1:]
        y = np.concatenate([-far[::-1], np.linspace(-_NEAR, _NEAR, 2**18), far])
        if not self._finite_ends:  # otherwise the coordinate is already a logarithm
            tiny = np.geomspace(_TINY, 1, 2**17)
            y = np.concatenate([y[y < -1], -tiny[::-1], tiny, y[y > 1]])
        logs = _in_blocks(self.logpdf, y)
        if np.isnan(logs[np.abs(y) < 2]).any():
            raise ValueError(
                f"density is NaN at x = {self.x(y[np.isnan(logs) & (np.abs(y) < 2)][0]):g}; give its support"
            )
        logs = np.fmax(logs, -math.inf)  # far out, inf times zero stands for zero
        if logs.max() == -math.inf:
            raise ValueError(
                "density is zero wherever it was tried; give a support around its mass, or use log=True"
            )
        holds = logs >= logs.max() + math.log(_NEGLIGIBLE)
        if holds[0] or holds[-1] or logs.max() == math.inf:
            place = self.x(y[0 if holds[0] else -1 if holds[-1] else logs.argmax()])
            raise ValueError(
                f"density has no finite integral, or one that converges too slowly, near x = {place:.3g}; "
                "check its support"
            )
        edges = np.flatnonzero(np.diff(holds)).reshape(-1, 2)
        if len(edges) > _MOST_STRETCHES:
            raise ValueError(
                f"density has {len(edges):,} separate stretches, and the most is {_MOST_STRETCHES}"
            )
        grids = [self._zoomed(y[first], y[last + 1]) for first, last in edges]
        self.offset += max(float(self.logpdf(grid).max()) for grid in grids)
        return grids

    def _zoomed(self, first: float, last: float) -> np.ndarray:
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


class _Stretch:
    def __init__(self, law: _Stretched, grid: np.ndarray) -> None:
        self._law, self._ends, heights = law, (grid[0], grid[-1]), law.pdf(grid)
        self._mode = grid[heights.argmax()]
        reach = 1.1 * (grid - self._mode) * np.sqrt(heights)
        self._box = {"umax": 1.1 * math.sqrt(heights.max()), "vmin": reach.min(), "vmax": reach.max()}
        with (
            filtered("ignore"),
            np.errstate(all="ignore"),
        ):  # of kinks and jumps, near which it takes shorter pieces
            try:
                self.inverse = sampling.NumericalInversePolynomial(
                    law, center=self._mode, domain=self._ends, u_resolution=1e-11
                )
            except sampling.UNURANError:
                between = " and ".join(f"{law.x(end):.3g}" for end in self._ends)
                raise ValueError(
                    f"density is too irregular to invert between {between}; a pole must be at an end of the support"
                ) from None
        # The ratio of the density to the probability near the mode is the whole mass.
        near = self.inverse.ppf(np.clip(self.inverse.cdf(self._mode) + np.array([-0.2, 0.2]), 0, 1))
        part = integrate.quad(law.pdf, *near, epsabs=0, epsrel=1e-11, limit=200, full_output=True)[0]
        self.mass = part / float(np.diff(self.inverse.cdf(near))[0])

    def by_rejection(self, count: int, generator: Any) -> np.ndarray:
        def pdf(y: np.ndarray) -> np.ndarray:
            return self._law.pdf(np.clip(y, *self._ends)) * (y >= self._ends[0]) * (y <= self._ends[1])

        return sampling.RatioUniforms(pdf, **self._box, c=self._mode, random_state=generator).rvs(count)


class _OwnLaw(stats.rv_continuous):
    def __init__(
        self, law: _Stretched, method: str, stretches: list[_Stretch] | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self._law, self._method = law, method
        self._stretches = stretches or [_Stretch(law, grid) for grid in law.stretches()]
        masses = np.array([stretch.mass for stretch in self._stretches])
        self._total, self._shares = masses.sum(), masses / masses.sum()

    def _updated_ctor_param(self) -> dict[str, Any]:
        """What freezing it passes on."""
        return super()._updated_ctor_param() | {
            "law": self._law,
            "method": self._method,
            "stretches": self._stretches,
        }

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return np.fmax(self._law.log_density(x), -math.inf) - math.log(self._total)

    def _pdf(self, x: np.ndarray) -> np.ndarray:
        return np.exp(self._logpdf(x))

    def _cdf(self, x: np.ndarray) -> Any:
        y = self._law.y(x)
        return sum(
            share * each.inverse.cdf(y) for share, each in zip(self._shares, self._stretches, strict=True)
        )

    def _ppf(self, q: np.ndarray) -> np.ndarray:
        return _in_blocks(self._quantiles, np.asarray(q))

    def _quantiles(self, q: np.ndarray) -> np.ndarray:
        if len(self._stretches) == 1:
            return self._law.x(self._stretches[0].inverse.ppf(q))
        before, y = np.cumsum(self._shares) - self._shares, np.empty(np.shape(q))
        which = np.searchsorted(before, q, side="right") - 1
        for k, stretch in enumerate(self._stretches):
            y[which == k] = stretch.inverse.ppf(np.clip((q[which == k] - before[k]) / self._shares[k], 0, 1))
        return self._law.x(y)

    def _munp(self, n: int) -> float:
        """Over the normal scores of the quantiles, so that no mode is missed."""
        scores = np.linspace(-7, 7, 2**16 + 1)
        weights = np.exp(-0.5 * scores**2)
        moments = [
            self._law.x(each.inverse.ppf(special.ndtr(scores))) ** n @ weights for each in self._stretches
        ]
        return float(self._shares @ moments / weights.sum())

    def _rvs(self, size: Any = None, random_state: Any = None) -> np.ndarray:
        if self._method == "inversion":
            return self._ppf(np.asarray(random_state.uniform(size=size)))
        which = np.asarray(random_state.choice(len(self._shares), size=size, p=self._shares))
        y = np.empty(which.shape)
        for k in np.unique(which):
            y[which == k] = self._stretches[k].by_rejection(int((which == k).sum()), random_state)
        return self._law.x(y)
