"""The verbs ``reverse`` and ``probability_flow``."""

from typing import Any

from itolab.core.checks import positive_number
from itolab.core.process import Process
from itolab.verbs.table import serve


def reverse(
    process: Process,
    score: Any = None,
    T: float | None = None,
    t_min: float | None = None,
    *,
    x0: Any = None,
    tol: float | None = None,
    bounds: Any = None,
) -> Any:
    """The process with time running backwards.

    For an `SDE` that is Anderson's reverse-time SDE, whose time ``s`` is ``T - t``: started from the law at
    ``T``, it has the model's law at ``T - s``. For a `MarkovChain` or a `CTMC` it is the chain whose stationary
    paths are the given one's, read from the end: ``P*[i, j] = π[j] P[j, i] / π[i]``. A `ReactionNetwork`
    gives that `CTMC` on the counts that hold its `stationary` law.

    Parameters
    ----------
    score : ``score(t, x)``, the gradient of the log-density at the model's own time ``t``. Without it, it is
        taken from `density`, and the result starts from the law at ``T`` unless told otherwise.
    T : the time to run back from.
    t_min : the coefficients and the score are never evaluated before this time; 0 by default.
    x0 : the model's start at time 0, if there is no score. A network's fixes what its reactions conserve.
    tol, bounds : for a network, as in `stationary`.

    Examples
    --------
    >>> import itolab as il
    >>> il.reverse(il.MarkovChain([[0, 1, 0], [0, 0, 1], [1, 0, 0]])).P[0].tolist()
    [0.0, 0.0, 1.0]
    >>> back = il.reverse(il.SDE.parse("dX = dW"), T=4, x0=0)
    >>> il.simulate(back, [0, 3], paths=20_000, rng=1).std().round(1)
    array([2., 1.])
    """
    tol = None if tol is None else positive_number(tol, "tol")
    return serve("reverse", process, score=score, T=T, t_min=t_min, x0=x0, tol=tol, bounds=bounds)


def probability_flow(
    process: Process, score: Any = None, T: float | None = None, t_min: float | None = None, *, x0: Any = None
) -> Any:
    """The `ODE` that has the same law as an SDE at each time ``t``. It runs forwards or backwards.

    The arguments are those of `reverse`; ``T`` is needed only if there is no score.

    Examples
    --------
    >>> import itolab as il
    >>> flow = il.probability_flow(il.SDE.parse("dX = dW"), lambda t, x: -x / (1 + t))
    >>> il.simulate(flow, [3, 0], x0=2).x.round(4)
    array([[2., 1.]])
    """
    return serve("probability_flow", process, score=score, T=T, t_min=t_min, x0=x0)
