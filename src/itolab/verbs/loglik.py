"""The verb ``loglik``."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from itolab.core.checks import positive_integer
from itolab.core.process import Process
from itolab.random.seeds import Seed, resolve_seed
from itolab.verbs.table import serve


def loglik(
    model: Process,
    x: Any,
    t: ArrayLike | None = None,
    dt: float | None = None,
    *,
    noise: ArrayLike | None = None,
    time_unit: str | None = None,
    by: Any = None,
    observe: Any = None,
    x0: Any = None,
    t0: float | None = None,
    method: str | None = None,
    params: Mapping[str, Any] | None = None,
    gradient: bool = False,
    exact: Any = None,
    particles: int | None = None,
    rng: Seed = None,
    threads: int | None = None,
) -> Any:
    """The log-likelihood of data, with all its constants. The result is a float that says how it was found.

    Parameters
    ----------
    model : an SDE, a Gaussian process, a posterior, a chain or a network.
    x, t, dt, time_unit, by : the data and their times, as for `fit`. NaN is a gap.
    noise : the standard deviation of the measurement error: one number, or one for each value or column.
    observe : the states of an SDE that the columns measure: names, or a matrix with a row for each column.
    x0, t0 : an SDE's start, as a state or a normal law at ``t0`` (0 by default), ``"stationary"`` or
        ``"diffuse"``. By default it is stationary if it can be. Exact values of the whole state are
        conditional on the first.
    method : as for `fit`; for a Gaussian process, ``"kalman"``, ``"toeplitz"``, ``"recursive"`` or ``"dense"``.
    params : values that replace the model's, for this call.
    gradient : also find the result's ``gradient``, the derivative in each parameter and in the noise.
    exact, particles, rng : as for `fit`.
    threads : the most to use; by default, every core.

    Examples
    --------
    >>> import itolab as il
    >>> gp = il.GaussianProcess(il.kernels.Exponential(sigma=0.5**0.5, lengthscale=1.0))
    >>> value = il.loglik(gp, [0.5, -0.2, 0.3], t=[1, 2, 3], noise=0.1, gradient=True)
    >>> round(value, 6), value.method, list(value.gradient)
    (-2.1702, 'kalman', ['sigma', 'lengthscale', 'mean', 'noise'])
    """
    return serve(
        "loglik",
        model,
        x,
        t=t,
        dt=dt,
        noise=noise,
        time_unit=time_unit,
        by=by,
        observe=observe,
        x0=x0,
        t0=t0,
        method=method,
        params=params,
        gradient=True if gradient else None,
        exact=exact,
        particles=particles,
        seed=resolve_seed(rng),
        threads=None if threads is None else positive_integer(threads, "threads"),
    )
