"""What follows from any factorisation of the data's covariance: the likelihood, and the law at other times."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from itolab.core.checks import check_memory
from itolab.core.loglik import LogLikelihood
from itolab.gaussian.kernel import Kernel
from itolab.gaussian.matrices import bands, kernel_matrix
from itolab.gaussian.observations import Observations

ROUNDING = 4e-16


class Factor:
    """Of some data of mean zero. A *target* is the process at a time, less any part that the data give directly.

    Attributes
    ----------
    whole, kept, data : the observations, which of them say anything new, and those.
    weights : the covariance's inverse times the values.
    jitter : the variance that had to be added to each value.
    rounding : about how far rounding may have moved the log-likelihood, or a variance as a share of itself.
    """

    method: ClassVar[str]
    weights: np.ndarray
    jitter = error = rounding = loglik = 0.0
    used = 0

    def __init__(self, kernel: Kernel, data: Observations) -> None:
        self.kernel, self.whole, self.kept = kernel, data, _informative(kernel, data)
        self.data = data if len(self.kept) == len(data) else data.pick(self.kept)

    def _score(self, squares: float, log_determinant: float) -> None:
        self.used = len(self.data)
        self.loglik = -0.5 * float(squares + log_determinant + self.used * math.log(2 * math.pi))

    def result(self) -> LogLikelihood:
        facts = {"error": self.error, "jitter": self.jitter, "rounding": self.rounding}
        return LogLikelihood.of(self.loglik, method=self.method, observations=self.used, **facts)

    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """In the kernel's parameters, and in each value and its noise's variance."""
        scores = np.zeros((len(self.whole), 2))
        total, scores[self.kept, 0], scores[self.kept, 1] = self._derivatives()
        return np.array(total), scores

    def innovations(self) -> np.ndarray:
        """Standardised, and NaN for the observations that do not count."""
        scores = np.full(len(self.whole), np.nan)
        scores[self.kept] = self._innovations()
        return scores

    def _derivatives(self) -> tuple[Any, np.ndarray, np.ndarray]:
        raise NotImplementedError

    def _innovations(self) -> np.ndarray:
        raise NotImplementedError

    def _halves(self, cross: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``A`` and ``B``, with a column for each row of ``cross``, such that ``Aᵀ B = cross K⁻¹ crossᵀ``."""
        raise NotImplementedError

    def _cross(self, t: np.ndarray) -> np.ndarray:
        """The covariance of each target with the values."""
        return kernel_matrix(self.kernel, t, self.data.t)

    def _prior(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        """The covariance of the targets, whose times are broadcast."""
        return self.kernel.shared(s, t)

    def _runs(self, t: np.ndarray) -> list[slice]:
        return bands(len(t), 1 + len(self.data) // 128 if len(self.data) < 2**13 else len(self.data) // 16)

    def check_digits(self, t: np.ndarray, moment: int) -> None:
        """Refuse the means (0) or the variances (1) at these times, if rounding or the jitter decides any."""

    def scale(self, t: np.ndarray) -> float:
        """The variance that rounding errors in the covariance at these times are relative to."""
        return float(self.kernel.shared(t, t).max())

    def mean(self, t: np.ndarray) -> np.ndarray:
        return np.concatenate([self._cross(t[rows]) @ self.weights for rows in self._runs(t)])

    def variance(self, t: np.ndarray) -> np.ndarray:
        prior = self._prior(t, t)
        result = np.array(prior)
        for rows in self._runs(t):
            result[rows] -= np.einsum("ij,ij->j", *self._halves(self._cross(t[rows])))
        if not self.kernel.is_trusted and (result < -1e-6 * np.abs(prior).max()).any():
            raise ValueError(
                f"the kernel is not positive semidefinite: it gives the variance {result.min():.3g} at "
                f"t = {t[result.argmin()]:g}"
            )
        return np.maximum(result, 0)

    def covariance(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        check_memory(16 * len(self.data) * (len(s) + len(t)), "this covariance", "give fewer times")
        left, right = self._halves(self._cross(s))
        result = left.T @ (right if t is s else self._halves(self._cross(t))[1])
        for rows in bands(len(s), len(t)):
            with np.errstate(under="ignore"):
                result[rows] = self._prior(s[rows, None], t[None]) - result[rows]
        return (result + result.T) / 2 if t is s and left is not right else result


Factorise = Callable[[Kernel, Observations], Factor]


def _informative(kernel: Kernel, data: Observations) -> Any:
    """Which observations to keep: an exact one says nothing new if it is repeated, or had no variance."""
    if data.least_noise > 0:
        return np.arange(len(data))
    exact = np.flatnonzero(np.broadcast_to(data.noise == 0, len(data)))
    is_repeat = np.diff(data.t[exact]) == 0
    earlier, later = exact[:-1][is_repeat], exact[1:][is_repeat]
    differs = np.abs(data.y[later] - data.y[earlier]) > 1e-9 * np.abs(data.y).max()
    if differs.any():
        raise data.impossible(int(later[differs.argmax()]))
    certain = exact[kernel.shared(data.t[exact], data.t[exact]) == 0] if len(exact) else exact
    differs = np.abs(data.y[certain]) > 1e-9 * np.abs(data.y + data.offset).max()
    if differs.any():
        raise data.impossible(int(certain[differs.argmax()]))
    return np.delete(np.arange(len(data)), np.append(later, certain))
