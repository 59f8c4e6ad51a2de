"""A kernel's matrix, its square root, and the check that it is a covariance."""

from collections.abc import Iterator

import numpy as np

from itolab.core.checks import check_memory
from itolab.engine.threads import available_threads, share_lanes
from itolab.gaussian.kernel import Kernel

NEGATIVE = 1e-8
"""An eigenvalue below minus this share of the variance is no rounding error."""

LINEAR = (
    "use a kernel with a state-space form, such as Matern52, which takes memory in proportion to the points"
)
_AT_ONCE = 2**15


def check_dense(count: int, matrices: int, instead: str = LINEAR) -> None:
    check_memory(8 * matrices * count**2, f"the dense covariance matrix of {count:,} points", instead)


def bands(rows: int, columns: int) -> list[slice]:
    """Rows in runs whose values stay in the cache."""
    step = max(1, _AT_ONCE // columns)
    return [slice(first, min(first + step, rows)) for first in range(0, rows, step)]


def kernel_matrix(kernel: Kernel, s: np.ndarray, t: np.ndarray, *, lower: bool = False) -> np.ndarray:
    """Without white noise. With ``lower``, what lies above the diagonal may be left at zero."""
    matrix = np.zeros((len(s), len(t)))
    runs = bands(len(s), len(t) if kernel.is_trusted else max(1, len(t) // 2))

    def fill(numbers: range) -> Iterator[float]:
        for rows in (runs[k] for k in numbers):
            columns = slice(rows.stop if lower else None)
            with np.errstate(under="ignore"):
                matrix[rows, columns] = kernel.shared(s[rows, None], t[None, columns])
            yield 0

    threads = available_threads() if kernel.is_trusted and len(runs) > 8 else 1
    share_lanes(lambda: fill, range(len(runs)), 1, threads, None)
    return matrix


def covariance_factor(matrix: np.ndarray, times: np.ndarray, scale: float = 0.0) -> tuple[np.ndarray, float]:
    """``R`` with ``R Rᵀ = matrix``, and the error of that as a share of the variance. No jitter is needed.

    This is Cholesky's method with pivots, which stops when only rounding is left. ``scale`` is the variance
    that rounding errors are relative to, if that is more than the matrix shows.
    """
    variances, is_own_scale = matrix.diagonal(), not scale
    scale = max(scale, np.abs(variances).max()) or 1.0
    if np.abs(matrix - matrix.T).max() > NEGATIVE * scale:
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
    if error > NEGATIVE:
        few = np.arange(0, len(matrix), 1 + len(matrix) // 1000)
        least = np.linalg.eigvalsh(matrix[np.ix_(few, few)])[0]
        proof = f"has the eigenvalue {least:.3g}" if least < 0 else "has a negative eigenvalue"
        raise ValueError(
            f"the kernel is not positive semidefinite, so it is no covariance: its matrix on times from "
            f"{times.min():g} to {times.max():g} {proof}"
        )
    return factor, error if error > 1e-12 else 0.0


def _pivoted_factor(matrix: np.ndarray, scale: float) -> tuple[np.ndarray, float]:
    from scipy.linalg import lapack

    triangle, order, rank, _ = lapack.dpstrf(matrix.T, tol=1e-14 * scale, lower=1)
    factor, rest = np.zeros((len(matrix), max(rank, 1))), order[rank:] - 1
    factor[order - 1, :rank] = np.tril(triangle[:, :rank])
    errors = (
        np.abs(matrix[np.ix_(rest[rows], rest)] - factor[rest[rows]] @ factor[rest].T).max()
        for rows in bands(len(rest), 1 + len(rest) // 64)
    )
    return factor, float(max(errors, default=0) / scale)


def check_kernel(kernel: Kernel, t: np.ndarray) -> None:
    """Noise on the diagonal would hide that a user's function is no covariance."""
    if not kernel.is_trusted:
        from scipy.linalg import lapack

        check_dense(len(t), 4)
        matrix = kernel_matrix(kernel, t, t)
        slack = NEGATIVE * np.abs(matrix.diagonal()).max()
        lifted = matrix - matrix.T
        if lifted.max() <= slack:
            lifted[:] = matrix
            lifted[np.diag_indices(len(t))] += slack
            if not lapack.dpotrf(lifted.T, overwrite_a=True, clean=False)[1]:
                return
        covariance_factor(matrix, t)  # which says what is wrong


def check_stationary(kernel: Kernel, t: np.ndarray) -> None:
    few = t[np.linspace(0, len(t) - 1, 16).astype(int)]
    values = kernel.shared(few[:, None], few)
    if (
        np.abs(values - kernel.shared(few[:, None] * 0, np.abs(few[:, None] - few))).max()
        > 1e-8 * abs(values).max()
    ):
        raise ValueError("the kernel has stationary=True, but it does not depend on |s - t| alone")
