"""The stationary law of a linear system, and its derivative."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from itolab.gaussian.system import Start


def is_stable(drift: np.ndarray) -> bool:
    rates = drift[0] if len(drift) == 1 else np.linalg.eigvals(drift)
    return bool(rates.real.max() < -1e-13 * np.abs(rates).max())


def lyapunov(drift: np.ndarray, source: np.ndarray) -> np.ndarray:
    """``P`` with ``F P + P Fᵀ + source = 0``."""
    d = len(drift)
    if d == 1:
        return source / (-2 * drift)
    if d > 8:
        from scipy.linalg import solve_continuous_lyapunov

        solution = solve_continuous_lyapunov(drift, -source)
    else:
        half = drift[:, None, :, None] * np.eye(d)[None, :, None, :]
        operator = (half + half.transpose(1, 0, 3, 2)).reshape(d * d, -1)
        solution = np.linalg.solve(operator, -source.ravel()).reshape(d, d)
    return (solution + solution.T) / 2


def stationary_law(rates: np.ndarray) -> Start:
    drift, noise, shift = rates[:, : len(rates)], rates[:, len(rates) : -1], rates[:, -1]
    if not is_stable(drift):
        raise ValueError("the model has no stationary law at these parameters, so it cannot start from one")
    return -np.linalg.solve(drift, shift), lyapunov(drift, noise)


def stationary_derivative(
    rates: np.ndarray, law: Start, by_mean: np.ndarray, by_covariance: np.ndarray
) -> Any:
    """The derivative in the rates, from those in the stationary law."""
    turned = rates[:, : len(rates)].T
    by_shift, by_noise = -np.linalg.solve(turned, by_mean)[:, None], lyapunov(turned, by_covariance)
    return np.concatenate([2 * by_noise @ law[1] + by_shift * law[0], by_noise, by_shift], axis=1)
