"""Which factorisation serves a kernel with no state-space form."""

import functools

from itolab.gaussian.factor import Factor, Factorise
from itolab.gaussian.kernel import Kernel
from itolab.gaussian.matrices import check_kernel
from itolab.gaussian.observations import Observations
from itolab.gaussian.spacing import even_gap

FEWEST = 200
"""Below so many points, the dense method is as quick as any."""

_MOST = {"dense": (10_000, 4_000), "toeplitz": (200_000, 40_000)}
"""The points that take some seconds: for one answer, and for a fit."""


def factorisation(
    kernel: Kernel, data: Observations, method: str | None, *, for_fit: bool = False
) -> tuple[str, Factorise]:
    """The method, and what applies it to the same times with any parameters. A user's kernel is checked here."""
    recursion = kernel.recursion(data.t)
    is_toeplitz = kernel.is_stationary and data.least_noise == data.noise.max() and even_gap(data.t) > 0
    if method is None and len(data) >= FEWEST:
        name = "recursive" if recursion else "toeplitz" if is_toeplitz else "dense"
        _check_size(name, len(data), for_fit, kernel)
    else:
        name = method or "dense"
    if name == "recursive":
        if not recursion:
            raise ValueError(
                "method='recursive' is for fractional Brownian motion, and for its noise at times 1 or more apart; "
                "leave it out"
            )
        return name, recursion
    if name == "toeplitz":
        from itolab.gaussian.toeplitz import check_toeplitz

        if not is_toeplitz:
            raise ValueError(
                "method='toeplitz' is for a stationary kernel on even times, with no gap and one noise; leave it out"
            )
        check_toeplitz(kernel, data.t)
        return name, functools.partial(_toeplitz, for_fit)
    check_kernel(kernel, data.t)
    return name, _dense


def _check_size(method: str, count: int, for_fit: bool, kernel: Kernel, cause: str = "") -> None:
    if method not in _MOST or count <= (most := _MOST[method][for_fit]):
        return
    if kernel.form(1e-6) is not None:
        remedy = "give more noise=, or method='kalman' for an approximate form"
    elif method == "dense" and not cause and kernel.is_stationary:
        remedy = "give even times with no gap (dt=) and one noise"
    else:
        remedy = "give noise=" if cause else "use a kernel with a state-space form, such as Matern52"
    raise ValueError(
        f"{cause}{count:,} points are too many for the {method} method, which {'fits' if for_fit else 'takes'} "
        f"{most:,} by default, since its time grows as N{'³' if method == 'dense' else '²'}. Use fewer; "
        f"{remedy}; or give method={method!r} and wait"
    )


def _dense(kernel: Kernel, data: Observations) -> Factor:
    from itolab.gaussian.dense import Dense

    return Dense(kernel, data)


def _toeplitz(for_fit: bool, kernel: Kernel, data: Observations) -> Factor:
    from itolab.gaussian.toeplitz import Toeplitz

    if (found := Toeplitz(kernel, data)).is_sound:
        return found
    _check_size("dense", len(data), for_fit, kernel, "the covariance is nearly singular, and ")
    return _dense(kernel, data)
