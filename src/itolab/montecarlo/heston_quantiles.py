"""The quantiles of Heston's log price, from its moment generating function.

Each tail is a Fourier integral along its own line ``Re p = tilt``, which keeps its relative accuracy far out.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

CELLS, REACH = 1024, 7.5
"""The table cuts the normal scores from ``-REACH`` to ``REACH`` into cells, and has a straight one at each end."""

_WIDTH = 2 * REACH / CELLS
_LOG_TAILS = np.log([0.5 * math.erfc(k * _WIDTH / math.sqrt(2)) for k in range(CELLS // 2 + 1)])
_HAZARDS = np.exp(-0.5 * (_WIDTH * np.arange(CELLS // 2 + 1)) ** 2 - _LOG_TAILS) / math.sqrt(2 * math.pi)
_TILTS, _COUNTS = 2.0 ** np.arange(-6, 18, 0.5), 2 ** np.arange(9, 20)
_DECAY, _ACCURACY = 45, 2e-8
_MOST_BEYOND = 2e-4


class LogReturn(NamedTuple):
    """The law of ``X`` at time ``t``, from zero, where ``dV = (a + b V) dt + √(squared V) dB`` starts at ``start``.

    ``X`` has the drift ``trend + premium V``, the variance ``variance V`` and the covariance ``covariance V`` with V.
    """

    t: float
    start: float
    a: float
    b: float
    squared: float
    trend: float
    premium: float
    variance: float
    covariance: float

    def _riccati(self, p: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        source, damping = p * (self.premium + 0.5 * self.variance * p), -self.b - self.covariance * p
        return source, damping, np.sqrt(damping * damping - 2 * self.squared * source + 1e-200j)

    def log_moment(self, p: np.ndarray) -> np.ndarray:
        """Of ``E exp(p X)``, in the form whose logarithm keeps its branch (Lord and Kahl 2010)."""
        source, damping, root = self._riccati(p)
        limit, window = 2 * source / (damping + root), -np.expm1(-root * self.t) / root
        w = 0.5 * self.squared * limit * window
        # NumPy's complex log1p loses a small argument.
        log = 0.5 * np.log1p(w.real * (2 + w.real) + w.imag**2) + 1j * np.arctan2(w.imag, 1 + w.real)
        inflow = limit * self.t - log * (2 / self.squared)
        return p * (self.trend * self.t) + self.a * inflow + self.start * source * window / (1 + w)

    def has_moment(self, p: np.ndarray) -> np.ndarray:
        source, damping, root = self._riccati(p)
        turn = np.abs(root.imag)
        lifetime = np.where(
            turn > root.real, np.arctan2(turn, -damping) / turn, np.arctanh(root.real / -damping) / root.real
        )
        return (source <= 0) | ((damping > 0) & (turn <= root.real)) | (2 * lifetime > self.t)


@functools.lru_cache(maxsize=256)
def quantile_table(law: LogReturn) -> np.ndarray | None:
    """A cubic's four coefficients for each cell; None unless they give back the law's own moments."""
    with np.errstate(all="ignore"):
        mean = law.log_moment(np.array([1e-9j])).imag[0] * 1e9
        low, high = (_tail(law, mean, side) for side in (-1, 1))
        if low is None or high is None:
            return None
        x, slopes = (np.concatenate([a[:0:-1], b]) for a, b in zip(low[1:], high[1:], strict=True))
        slopes = np.abs(slopes) * _WIDTH
        ends = [x[0] - slopes[0], slopes[0], 0, 0], [x[-1], slopes[-1], 0, 0]
        table = np.vstack([ends[0], _cubics(x[:-1], x[1:], slopes[:-1], slopes[1:]).T, ends[1]])
        middles = table @ 0.5 ** np.arange(4)
        weights = np.exp(-0.5 * (_WIDTH * (np.arange(CELLS + 2) - 0.5) - REACH) ** 2)
        p = np.array([0.125 * low[0], 0.125 * high[0], 1.0])
        found = np.log(np.exp(p[:, None] * (middles - mean)) @ weights / weights.sum()) + p * mean
        errors = [*(found - law.log_moment(p + 1e-9j).real), (high[1][0] - low[1][0]) * _WIDTH / slopes.max()]
        if _ACCURACY / 100 < -errors[2] < _MOST_BEYOND:
            held = math.exp(middles[-1] - found[2]) * weights[-1] / weights.sum()
            table[-1, 1] = _last_slope(math.log(held + math.expm1(-errors[2])) + found[2] - x[-1])
            errors[2] = 0.0
    return table if np.abs(errors).max() < _ACCURACY else None


def _last_slope(log_mean: float) -> float:
    """Of the last cell, so that it has this share of the mean price. A call then loses nothing to a heavy tail."""
    from scipy import optimize, special

    def excess(k: float) -> float:
        return k * (0.5 * k - REACH) + special.log_ndtr(k - REACH) - log_mean

    return optimize.brentq(excess, -1e3, 30, xtol=1e-14) * _WIDTH


def _cubics(first: np.ndarray, last: np.ndarray, early: np.ndarray, late: np.ndarray) -> np.ndarray:
    rise = last - first
    return np.array([first, early, 3 * rise - 2 * early - late, early + late - 2 * rise])


def _tail(law: LogReturn, mean: float, side: int) -> tuple[float, np.ndarray, np.ndarray] | None:
    """The tilt; then the quantiles from the median outwards, and their slopes in the normal score."""
    doubled = 2 * side * _TILTS
    excess = law.log_moment(doubled + 1e-9j).real - doubled * mean
    is_safe = np.logical_and.accumulate(law.has_moment(doubled) & (excess < 18))
    if not is_safe[0]:
        return None
    tilt = _TILTS[is_safe][-1]
    period = _DECAY / tilt

    def spectrum(harmonics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p = tilt + harmonics * (2j * math.pi / period)
        return p, law.log_moment(side * p + 1e-200j) - p * (side * mean - 0.2 * period)

    heights = spectrum(np.append(0, _COUNTS))[1].real
    if not (is_spent := heights[1:] < heights[0] - 32).any():
        return None
    count = int(_COUNTS[is_spent.argmax()])
    p, logs = spectrum(np.arange(count))
    terms, size = np.exp(logs), max(min(16 * count, 2**20), 4 * count)
    density, tail = np.fft.irfft(np.conj([terms, terms / p]), size)
    spacing, first = period / size, size // 10
    logs = np.log(tail[first:] / spacing) - (tilt * spacing) * np.arange(first, size)
    logs = logs[: np.argmax(~(logs > _LOG_TAILS[-1])) + 1]
    after = np.searchsorted(-logs, -_LOG_TAILS).clip(1, len(logs) - 1)
    # The place as a cubic in the logarithm of the tail.
    gap, places = logs[after] - logs[after - 1], first + after
    early, late = (-gap * tail[k] / (density[k] * spacing) for k in (places - 1, places))
    c, s = _cubics(places - 1.0, places, early, late), (_LOG_TAILS - logs[after - 1]) / gap
    place, slope = c[0] + s * (c[1] + s * (c[2] + s * c[3])), c[1] + s * (2 * c[2] + 3 * s * c[3])
    return side * tilt, mean + side * (place * spacing - 0.2 * period), slope * spacing * _HAZARDS / gap
