"""The verb ``condition``."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from itolab.core.checks import positive_integer
from itolab.core.process import Process
from itolab.inference.epoch import spacing, undated
from itolab.verbs.table import serve


def condition(
    process: Process,
    x: Any,
    t: ArrayLike | None = None,
    dt: float | None = None,
    *,
    noise: ArrayLike | None = None,
    time_unit: str | None = None,
    observe: Any = None,
    x0: Any = None,
    t0: float | None = None,
    method: str | None = None,
    params: Mapping[str, Any] | None = None,
    threads: int | None = None,
) -> Any:
    """A process given data. The result has ``mean``, ``var`` and ``covariance`` functions, and can be simulated.

    Parameters
    ----------
    process : a Gaussian process, a linear SDE, a `RandomFunction`, or an earlier result.
    x : the values, or for several components a column each or a dict by name. NaN is a gap.
    t, dt : their times, in any order, or their even spacing. A pandas index will do.
    time_unit : what dates are counted in, from the earliest; ``"years"`` by default. The result takes dates too.
    noise : the standard deviation of the measurement error: one number, or one for each value or column.
        Without it the values are exact.
    observe : the states of an SDE that the columns measure: names, or a matrix with a row for each column.
    x0, t0 : an SDE's start, as a state or a normal law at ``t0`` (0 by default), ``"stationary"`` or
        ``"diffuse"``. By default it is stationary if it can be. Exact values after time 0 make a bridge from
        the model's own ``x0``, if it has one.
    method : ``"kalman"``, ``"toeplitz"``, ``"recursive"`` or ``"dense"``, to overrule the choice.
    params : values that replace the model's, for this call.
    threads : the most to use; by default, every core.

    Examples
    --------
    >>> import itolab as il
    >>> bridge = il.condition(il.models.BrownianMotion(), 2.0, t=1.0)
    >>> bridge.mean([0.25, 0.5]), bridge.var([0.25, 0.5])
    (array([0.5, 1. ]), array([0.1875, 0.25  ]))
    """
    dt = spacing(process, x, t, dt, time_unit)
    x, t, epoch = undated(x, t, dt, time_unit, process)
    result = serve(
        "condition",
        process,
        x,
        t=t,
        dt=dt,
        noise=noise,
        observe=observe,
        x0=x0,
        t0=t0,
        method=method,
        params=params,
        threads=None if threads is None else positive_integer(threads, "threads"),
    )
    vars(result).update(epoch=epoch)
    return result
