"""Richardson's extrapolation over meshes and steps that halve together, and its estimate of the error."""

from typing import NamedTuple

import numpy as np

from itolab.core.errors import AccuracyWarning, warn

_MOST_WORK = 4e8


class Limit(NamedTuple):
    values: np.ndarray
    error: float
    level: int


class Ladder:
    """Solutions of second order. Each level halves the one before; by default they have the same shape.

    After `limit`, ``errors`` holds an estimate for each value. ``caution`` multiplies it, where
    what extrapolation leaves is often of low order.
    """

    caution = 1.0

    def solve(self, level: int) -> np.ndarray:
        raise NotImplementedError

    def work(self, level: int) -> float:
        """In units of about ten nanoseconds."""
        raise NotImplementedError

    def size(self, change: np.ndarray, values: np.ndarray, level: int) -> float:
        """How much a change of the values matters."""
        raise NotImplementedError

    def effort(self, change: np.ndarray, values: np.ndarray, level: int) -> float:
        """A stricter `size`, worth meeting where that is cheap."""
        return 0.0

    def coarsened(self, values: np.ndarray) -> np.ndarray:
        return values

    def refined(self, values: np.ndarray, level: int) -> np.ndarray:
        """The values of the level before, on this one."""
        return values

    def limit(self, tol: float) -> Limit:
        """Two successive extrapolations differ by 15 times the error of the later, if it is of fourth order.

        A third of their difference is reported, and more unless the levels clearly converge at second order.
        Where another level would be costly, less is reported if those differences are seen to fall quickly.
        """
        fine, level, best, earlier, gaps = self.solve(0), 0, np.empty(0), 0.0, []
        while True:
            level += 1
            coarse, fine, before = fine, self.solve(level), best
            change = self.refined(self.coarsened(fine) - coarse, level)
            best = fine + change / 3
            latest = self.size(change, best, level)
            if level > 1:
                gap, ratio = best - self.refined(before, level), earlier / (latest + 1e-300)
                gain, is_cheap = 3.0 if 3.5 < ratio < 4.6 else 2.0, self.work(level + 1) < _MOST_WORK / 20
                gaps.append(self.size(gap, best, level) + 1e-300)
                if level > 2 and 3.2 < ratio < 4.6 and not is_cheap and gaps[-1] * self.caution > gain * tol:
                    gain = min(max(0.65 * gaps[-2] / gaps[-1], gain), 6)
                self.errors = np.abs(gap) / gain * self.caution
                if ratio > 64:  # the coarser levels were far off, and would only spoil this one
                    best, self.errors = fine, np.abs(change)
                elif ratio <= 3:
                    self.errors = np.maximum(np.abs(gap), np.abs(change) / max(ratio - 1, 0.3))
                error = self.size(self.errors, best, level)
                is_done = error <= tol and not (is_cheap and self.effort(gap, best, level) / 3 > tol)
                if is_done or self.work(level + 1) > _MOST_WORK or level > 11:
                    return Limit(best, max(error, 1e-13), level)
            earlier = latest


def check_error(error: float, tol: float, what: str) -> None:
    if not error <= tol:
        warn(
            f"{what} has an estimated error of {error:.1e}, above the tolerance of {tol:g}; a finer mesh "
            "would take too long",
            AccuracyWarning,
        )
