"""Any kernel, by factorising its matrix: N³ time and N² memory."""

import functools
import math
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular

from itolab.gaussian.factor import ROUNDING, Factor
from itolab.gaussian.kernel import Kernel
from itolab.gaussian.last_digits import MOMENT_TOLERANCE, SINGULAR, undetermined
from itolab.gaussian.matrices import LINEAR, bands, check_dense, check_kernel, kernel_matrix
from itolab.gaussian.observations import Observations

_HARMLESS = 1e-9
_JITTERS = (0, 1e-13, 1e-11, 1e-9, 1e-7)


class Dense(Factor):
    """Cholesky's factor."""

    method = "dense"

    def __init__(self, kernel: Kernel, data: Observations) -> None:
        check_dense(len(data), 2, LINEAR if kernel.form(1e-6) is None else "give noise=, or method='kalman'")
        super().__init__(kernel, data)
        data = self.data
        if not len(data):  # a value that says nothing stands in, since LAPACK takes no empty matrix
            self.kept, self.data = np.zeros(1, int), self.whole.pick(slice(1))
            self.upper, self.weights = np.full((1, 1), 1e150), np.zeros(1)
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
        self.upper = upper
        self.weights = lapack.dpotrs(upper, data.y)[0]
        gain = float((variances / upper.diagonal() ** 2).max())
        if gain > 1e6:  # the pivots understate the inverse
            gain = 1 / lapack.dpocon(upper / np.sqrt(variances), 1.0)[0]
        self.rounding = ROUNDING * (gain + float(variances @ self.weights**2))
        misses = self.jitter * np.abs(self.weights)
        if self.jitter and misses.max() > 1e-3 * math.sqrt(scale) + 3 * math.sqrt(data.noise.max()):
            raise data.impossible(int(misses.argmax()))
        self._score(data.y @ self.weights, 2 * np.log(upper.diagonal()).sum())

    def _innovations(self) -> np.ndarray:
        return np.triu(self.upper) @ self.weights

    def _derivatives(self) -> tuple[Any, np.ndarray, np.ndarray]:
        t, weights, inverse = self.data.t, self.weights, lapack.dpotri(self.upper)[0].T
        total = np.zeros(len(self.kernel.params))
        for rows in bands(len(t), len(t)):
            pulls = np.tril(
                np.outer(weights[rows], weights[: rows.stop]) - inverse[rows, : rows.stop], rows.start
            )
            pulls[:, rows][np.diag_indices(len(pulls))] /= 2
            with np.errstate(under="ignore"):
                total += self.kernel.pull(t[rows, None], t[None, : rows.stop], pulls)
        return total, -weights, 0.5 * (weights**2 - inverse.diagonal())

    def _halves(self, cross: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        whitened = solve_triangular(self.upper, cross.T, trans="T", overwrite_b=True, check_finite=False)
        return whitened, whitened

    @functools.cached_property
    def _blurred(self) -> np.ndarray:
        """The values that the others fix more closely than the jitter lets them."""
        return self.jitter * lapack.dpotri(self.upper)[0].diagonal() > 1e-3

    def check_digits(self, t: np.ndarray, moment: int) -> None:
        if self.rounding < _HARMLESS:
            return
        sizes = np.sqrt(self.kernel.shared(self.data.t, self.data.t) + self.data.noise)
        for rows in self._runs(t):
            whitened = self._halves(self._cross(t[rows]))[0]
            shares = solve_triangular(self.upper, whitened, check_finite=False)
            prior = np.maximum(self.kernel.shared(t[rows], t[rows]), 0)
            reach = np.linalg.norm(sizes[:, None] * shares, axis=0)
            moves = ROUNDING * reach * (reach if moment else np.linalg.norm(sizes * self.weights))
            scale = prior if moment else np.sqrt(prior) + np.abs(self.data.y @ shares)
            is_lost, cause = moves > MOMENT_TOLERANCE * scale, f"it may be off by {moves.max():.0e}"
            if self.jitter:  # whatever variance is left may be what the blurred values would have explained
                is_near = np.abs(shares[self._blurred]).max(axis=0, initial=0) > 1e-6
                is_lost |= is_near & (prior - np.square(whitened).sum(axis=0) > 1e-6 * prior)
                cause = SINGULAR
            if is_lost.any():
                what = f"the {('mean', 'variance')[moment]} at t = {t[rows][is_lost.argmax()]:.15g}"
                raise undetermined(what, self.data, cause)
