"""A stationary kernel on even times, by Schur's algorithm: N² time and N memory.

Its reflection coefficients also give the best predictor from all earlier values. The inverse is a difference of
products of that predictor (Gohberg and Semencul), so Fourier transforms apply it and sum its diagonals.
"""

from typing import Any

import numpy as np
from numpy import fft

from itolab.engine.staged import across, minimum, rounds, routine, select, when
from itolab.gaussian.factor import ROUNDING, Factor
from itolab.gaussian.fourier import fast_length
from itolab.gaussian.kernel import Kernel
from itolab.gaussian.matrices import NEGATIVE, check_kernel, check_stationary
from itolab.gaussian.observations import Observations

_NEGLIGIBLE = 1e-22
_PLAIN_GAIN, _MOST_GAIN, _MOST_ROUNDING = 1e3, 1e8, 1e-5
_MOST_CHECKED = 2000


class Toeplitz(Factor):
    """Where it is not ``is_sound``, the matrix is too nearly singular for it, and none of its results count."""

    method = "toeplitz"

    def __init__(self, kernel: Kernel, data: Observations) -> None:
        super().__init__(kernel, data)
        self.is_sound, count = False, len(data)
        self._lags, column = _first_column(kernel, data.t)
        column[0] += data.noise[0]
        if len(self.data) < count or not column[0] > 0:
            return
        variances, errors, self._predictor = _schur(column, data.y)
        if not variances.min() * _MOST_GAIN > column[0]:
            return
        self._size, self._variance = fast_length(2 * count), variances[-1]
        self._spectra = fft.rfft([self._predictor, np.append(0, self._predictor[:0:-1])], self._size)
        self._circulant = 2 * fft.rfft(column, self._size).real - column[0]
        self._gain = column[0] * np.abs(self._spectra[0]).max() ** 2 / self._variance
        self.weights, self._standardised = self._solve(data.y), errors / np.sqrt(variances)
        self.rounding = ROUNDING * float(self._gain + column[0] * self.weights @ self.weights)
        self.is_sound = self._gain < _MOST_GAIN and self.rounding < _MOST_ROUNDING
        self._score(self._standardised @ self._standardised, np.log(variances).sum())

    def _filtered(self, spectrum: np.ndarray) -> np.ndarray:
        return fft.irfft(spectrum, self._size)[..., : len(self._lags)]

    def _solve(self, rows: np.ndarray) -> np.ndarray:
        def once(values: np.ndarray) -> np.ndarray:
            spectrum = fft.rfft(values, self._size)
            first, second = (
                own * fft.rfft(self._filtered(own.conj() * spectrum), self._size) for own in self._spectra
            )
            return self._filtered(first - second) / self._variance

        solved = once(rows)
        if self._gain > _PLAIN_GAIN:  # the two products cancel, so the residual is solved for too
            solved += once(rows - self._filtered(self._circulant * fft.rfft(solved, self._size)))
        return solved

    def _halves(self, cross: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return cross.T, self._solve(cross).T

    def _innovations(self) -> np.ndarray:
        return self._standardised

    def _derivatives(self) -> tuple[Any, np.ndarray, np.ndarray]:
        predictor, own, places = self._predictor, self._spectra[0], np.arange(len(self._lags))
        weights, tilted = fft.rfft([self.weights, places * predictor], self._size)
        squares, plain, moment = self._filtered(np.conj([weights, own, tilted]) * [weights, own, own])
        pulls = squares - ((len(places) - places) * plain - 2 * moment) / self._variance
        pulls[0] /= 2
        diagonal = np.cumsum(predictor**2 - np.append(0, predictor[:0:-1]) ** 2) / self._variance
        with np.errstate(under="ignore"):
            total = self.kernel.pull(0 * self._lags, self._lags, pulls)
        return total, -self.weights, 0.5 * (self.weights**2 - diagonal)


def _first_column(kernel: Kernel, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lags = np.linspace(0, t[-1] - t[0], len(t))
    with np.errstate(under="ignore"):
        return lags, np.array(kernel.shared(0 * lags, lags))


def check_toeplitz(kernel: Kernel, t: np.ndarray) -> None:
    """As `check_kernel`, on even times."""
    if kernel.is_trusted:
        return
    check_stationary(kernel, t)
    column = _first_column(kernel, t)[1]
    column[0] += NEGATIVE * np.abs(column).max()
    if column.any() and not (is_positive := _schur(column, np.zeros(len(t)))[0] > 0).all():
        count = int(is_positive.argmin()) + 1
        check_kernel(kernel, t[: min(2 * count, _MOST_CHECKED)])  # which says what is wrong
        raise ValueError(
            f"the kernel is not positive semidefinite, so it is no covariance: its matrix on times from "
            f"{t[0]:g} to {t[count - 1]:g} has a negative eigenvalue"
        )


def _schur(column: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Given all the values before it, each one's variance and error; and the weights that make the last error."""
    count, is_felt = len(column), np.abs(column) > _NEGLIGIBLE * abs(column[0])
    band = count - int(is_felt[::-1].argmax())  # beyond it, subnormal numbers would only slow the sums
    backward, variances, errors = np.where(is_felt, column, 0), np.empty(count), values.copy()
    predictors = np.zeros((2, count))
    predictors[0, 0] = predictors[1, -1] = 1
    _reflect(band, np.append(backward, 0), backward, variances, errors, predictors)
    return variances, errors, predictors[0]


@routine
def _reflect(band: Any, forward: Any, backward: Any, variances: Any, errors: Any, predictors: Any) -> None:
    """``backward`` is the next column of the Cholesky factor, times its diagonal, and ``forward`` what remains.

    The rotation is in the mixed form that is as stable as Cholesky's method (Bojanczyk and others, 1995).
    """
    count, predictor, mirrored = variances.shape[0], predictors[0], predictors[1]
    for k in rounds(count):
        variances[k] = variance = backward[0]
        error, reflection = errors[k], forward[k + 1] / variance
        reflection = select(abs(reflection) < _NEGLIGIBLE, 0.0, reflection)
        share, kept = error / variance, (1 - reflection) * (1 + reflection)
        for j in across(minimum(band, count - k)):
            own = backward[j]
            errors[j + k] -= share * own
            forward[j + (k + 1)] = rest = forward[j + (k + 1)] - reflection * own
            backward[j] = kept * own - reflection * rest
        errors[k] = error
        with when((reflection != 0) & (k + 1 < count)):
            for j in across(k + 2):
                own, other = predictor[j], mirrored[j + (count - 2 - k)]
                predictor[j] = own - reflection * other
                mirrored[j + (count - 2 - k)] = other - reflection * own
