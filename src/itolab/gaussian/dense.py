"""Any kernel, by factorising its matrix: N³ time and N² memory."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular

from itolab.core.checks import check_memory
from itolab.core.loglik import LogLikelihood
from itolab.engine.threads import available_threads, share_lanes
from itolab.gaussian.kernel import Kernel
from itolab.gaussian.last_digits import MOMENT_TOLERANCE, SINGULAR, undetermined
from itolab.gaussian.observations import Observations

_AT_ONCE = 2**15
_NEGATIVE = 1e-8
_ROUNDING, _HARMLESS = 4e-16, 1e-9
_JITTERS = (0, 1e-13, 1e-11, 1e-9, 1e-7)
_LINEAR = (
    "use a kernel with a state-space form, such as Matern52, which takes memory in proportion to the points"
)


def check_dense(count: int, matrices: int, instead: str = _LINEAR) -> None:
    check_memory(8 * matrices * count**2, f"the dense covariance matrix of {count:,} points", instead)


def _bands(rows: int, columns: int) -> list[slice]:
    """Rows in runs whose values stay in the cache."""
    step = max(1, _AT_ONCE // columns)
    return [slice(first, min(first + step, rows)) for first in range(0, rows, step)]


def kernel_matrix(kernel: Kernel, s: np.ndarray, t: np.ndarray, *, lower: bool = False) -> np.ndarray:
    """Without white noise. With ``lower``, what lies above the diagonal may be left at zero."""
    matrix = np.zeros((len(s), len(t)))
    bands = _bands(len(s), len(t) if kernel.is_trusted else max(1, len(t) // 2))

    def fill(numbers: range) -> Iterator[float]:
        for rows in (bands[k] for k in numbers):
            columns = slice(rows.stop if lower else None)
            with np.errstate(under="ignore"):
                matrix[rows, columns] = kernel.shared(s[rows, None], t[None, columns])
            yield 0

    threads = available_threads() if kernel.is_trusted and len(bands) > 8 else 1
    share_lanes(lambda: fill, range(len(bands)), 1, threads, None)
    return matrix


def covariance_factor(matrix: np.ndarray, times: np.ndarray, scale: float = 0.0) -> tuple[np.ndarray, float]:
    """``R`` with ``R Rᵀ = matrix``, and the error of that as a share of the variance. No jitter is needed.

    This is Cholesky's method with pivots, which stops when only rounding is left. ``scale`` is the variance
    that rounding errors are relative to, if that is more than the matrix shows.
    """
    variances, is_own_scale = matrix.diagonal(), not scale
    scale = max(scale, np.abs(variances).max()) or 1.0
    if np.abs(matrix - matrix.T).max() > _NEGATIVE * scale:
        i, j = np.unravel_index(np.abs(matrix - matrix.T).argmax(), matrix.shape)
        raise ValueError(
            f"the kernel is not symmetric, so it is not positive semidefinite: k({times[i]:g}, {times[j]:g}) is "
            f"{matrix[i, j]:g}, but k({times[j]:g}, {times[i]:g}) is {matrix[j, i]:g}"
        )
    if is_own_scale and ((variances > 0) & (variances < 1e-2 * scale)).any():
        # Small variances keep their digits among correlations, unless they are only rounding themselves.
        units = np.sqrt(np.where(variances > 0, variances, scale))
        factor, error = _pivoted_factor(matrix / units / units[:, None], 1.0)
        if error < 1e-11:
            return factor * units[:, None], 0.0
    factor, error = _pivoted_factor(matrix, scale)
    if error > _NEGATIVE:
        few = np.arange(0, len(matrix), 1 + len(matrix) // 1000)
        least = np.linalg.eigvalsh(matrix[np.ix_(few, few)])[0]
        proof = f"has the eigenvalue {least:.3g}" if least < 0 else "has a negative eigenvalue"
        raise ValueError(
            f"the kernel is not positive semidefinite, so it is no covariance: its matrix on times from "
            f"{times.min():g} to {times.max():g} {proof}"
        )
    return factor, error if error > 1e-12 else 0.0


def _pivoted_factor(matrix: np.ndarray, scale: float) -> tuple[np.ndarray, float]:
    triangle, order, rank, _ = lapack.dpstrf(matrix.T, tol=1e-14 * scale, lower=1)
    factor, rest = np.zeros((len(matrix), max(rank, 1))), order[rank:] - 1
    factor[order - 1, :rank] = np.tril(triangle[:, :rank])
    errors = (
        np.abs(matrix[np.ix_(rest[rows], rest)] - factor[rest[rows]] @ factor[rest].T).max()
        for rows in _bands(len(rest), 1 + len(rest) // 64)
    )
    return factor, float(max(errors, default=0) / scale)


def check_kernel(kernel: Kernel, t: np.ndarray) -> None:
    """Noise on the diagonal would hide that a user's function is no covariance."""
    if not kernel.is_trusted:
        check_dense(len(t), 4)
        matrix = kernel_matrix(kernel, t, t)
        slack = _NEGATIVE * np.abs(matrix.diagonal()).max()
        lifted = matrix - matrix.T
        if lifted.max() <= slack:
            lifted[:] = matrix
            lifted[np.diag_indices(len(t))] += slack
            if not lapack.dpotrf(lifted.T, overwrite_a=True, clean=False)[1]:
                return
        covariance_factor(matrix, t)  # which says what is wrong


class Dense:
    """The Cholesky factor for some data of mean zero. ``jitter`` is the variance that it had to add.

    ``rounding`` is about how far rounding may have moved the log-likelihood, or a variance as a share of itself.
    """

    def __init__(self, kernel: Kernel, data: Observations) -> None:
        check_dense(len(data), 2, _LINEAR if kernel.form(1e-6) is None else "give noise=, or method='kalman'")
        self.kernel, self.whole = kernel, data
        self.kept = _informative(kernel, data)
        self.data = data = data.pick(self.kept)
        if not len(data):  # a value that says nothing stands in, since LAPACK takes no empty matrix
            self.kept, self.data = np.zeros(1, int), self.whole.pick(slice(1))
            self.upper, self.weights = np.full((1, 1), 1e150), np.zeros(1)
            self.jitter, self.rounding, self.loglik, self.used = 0.0, 0.0, 0.0, 0
            return
        for share in _JITTERS:
            matrix = kernel_matrix(kernel, data.t, data.t, lower=True)
            scale = float(matrix.diagonal().max())
            self.jitter = share * scale
            matrix[np.diag_indices(len(data))] += data.noise + self.jitter
            variances = matrix.diagonal().copy()
            upper, failure = lapack.dpotrf(matrix.T, overwrite_a=True)
            # A pivot at the level of rounding is as good as a negative one.
            if not failure and (upper.diagonal() ** 2 > 1e-14 * variances).all():
                break
        else:
            check_kernel(kernel, data.t)
            raise ValueError(
                "the kernel's matrix cannot be factorised, since it has no variance; give noise="
            )
        self.upper, self.used = upper, len(data)
        self.weights = lapack.dpotrs(upper, data.y)[0]
        gain = float((variances / upper.diagonal() ** 2).max())
        if gain > 1e6:  # the pivots understate the inverse
            gain = 1 / lapack.dpocon(upper / np.sqrt(variances), 1.0)[0]
        self.rounding = _ROUNDING * (gain + float(variances @ self.weights**2))
        misses = self.jitter * np.abs(self.weights)
        if self.jitter and misses.max() > 1e-3 * math.sqrt(scale) + 3 * math.sqrt(data.noise.max()):
            raise data.impossible(int(misses.argmax()))
        logs = 2 * np.log(upper.diagonal()).sum()
        self.loglik = -0.5 * float(data.y @ self.weights + logs + len(data) * math.log(2 * math.pi))

    def result(self) -> LogLikelihood:
        return LogLikelihood.of(
            self.loglik, method="dense", observations=self.used, jitter=self.jitter, rounding=self.rounding
        )

    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """In the kernel's parameters, and in each value and its noise's variance."""
        t, weights, scores = self.data.t, self.weights, np.zeros((len(self.whole), 2))
        inverse = lapack.dpotri(self.upper)[0].T
        scores[self.kept] = np.column_stack([-weights, 0.5 * (weights**2 - inverse.diagonal())])
        total = np.zeros(len(self.kernel.params))
        for rows in _bands(len(t), len(t)):
            pulls = np.tril(
                np.outer(weights[rows], weights[: rows.stop]) - inverse[rows, : rows.stop], rows.start
            )
            pulls[:, rows][np.diag_indices(len(pulls))] /= 2
            with np.errstate(under="ignore"):
                total += self.kernel.pull(t[rows, None], t[None, : rows.stop], pulls)
        return total, scores

    def _whitened(self, cross: np.ndarray) -> np.ndarray:
        return solve_triangular(self.upper, cross.T, trans="T", overwrite_b=True, check_finite=False)

    @functools.cached_property
    def _blurred(self) -> np.ndarray:
        """The values that the others fix more closely than the jitter lets them."""
        return self.jitter * lapack.dpotri(self.upper)[0].diagonal() > 1e-3

    def check_digits(self, t: np.ndarray, moment: int) -> None:
        """Refuse the means (0) or the variances (1) at these times, if rounding or the jitter decides any."""
        if self.rounding < _HARMLESS:
            return
        sizes = np.sqrt(self.kernel.shared(self.data.t, self.data.t) + self.data.noise)
        for rows in _bands(len(t), 1 + len(self.data) // 128):
            whitened = self._whitened(kernel_matrix(self.kernel, t[rows], self.data.t))
            shares = solve_triangular(self.upper, whitened, check_finite=False)
            prior = np.maximum(self.kernel.shared(t[rows], t[rows]), 0)
            reach = np.linalg.norm(sizes[:, None] * shares, axis=0)
            moves = _ROUNDING * reach * (reach if moment else np.linalg.norm(sizes * self.weights))
            scale = prior if moment else np.sqrt(prior) + np.abs(self.data.y @ shares)
            is_lost, cause = moves > MOMENT_TOLERANCE * scale, f"it may be off by {moves.max():.0e}"
            if self.jitter:  # whatever variance is left may be what the blurred values would have explained
                is_near = np.abs(shares[self._blurred]).max(axis=0, initial=0) > 1e-6
                is_lost |= is_near & (prior - np.square(whitened).sum(axis=0) > 1e-6 * prior)
                cause = SINGULAR
            if is_lost.any():
                what = f"the {('mean', 'variance')[moment]} at t = {t[rows][is_lost.argmax()]:.15g}"
                raise undetermined(what, self.data, cause)

    def mean(self, t: np.ndarray) -> np.ndarray:
        bands = _bands(len(t), 1 + len(self.data) // 128)
        return np.concatenate([kernel_matrix(self.kernel, t[k], self.data.t) @ self.weights for k in bands])

    def variance(self, t: np.ndarray) -> np.ndarray:
        prior = self.kernel.shared(t, t)
        result = np.array(prior)
        for rows in _bands(len(t), 1 + len(self.data) // 128):
            whitened = self._whitened(kernel_matrix(self.kernel, t[rows], self.data.t))
            result[rows] -= np.einsum("ij,ij->j", whitened, whitened)
        if not self.kernel.is_trusted and (result < -1e-6 * np.abs(prior).max()).any():
            raise ValueError(
                f"the kernel is not positive semidefinite: it gives the variance {result.min():.3g} at "
                f"t = {t[result.argmin()]:g}"
            )
        return np.maximum(result, 0)

    def covariance(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        check_memory(8 * len(self.data) * (len(s) + len(t)), "this covariance", "give fewer times")
        left = self._whitened(kernel_matrix(self.kernel, s, self.data.t))
        right = left if t is s else self._whitened(kernel_matrix(self.kernel, t, self.data.t))
        return kernel_matrix(self.kernel, s, t) - left.T @ right


def _informative(kernel: Kernel, data: Observations) -> Any:
    """Which observations to keep: an exact one says nothing new if it is repeated, or had no variance."""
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
