"""The verb ``fit``."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from itolab.core.checks import positive_integer
from itolab.core.process import Process
from itolab.random.seeds import Seed, resolve_seed
from itolab.verbs.table import serve

if TYPE_CHECKING:
    from itolab.inference.result import Fit


def fit(
    model: Process | type[Process],
    x: Any,
    t: Any = None,
    dt: float | None = None,
    *,
    method: str | None = None,
    fixed: Any = None,
    noise: Any = None,
    prior: Mapping[str, Any] | None = None,
    time_unit: str | None = None,
    by: Any = None,
    observe: Any = None,
    x0: Any = None,
    t0: float | None = None,
    exact: Any = None,
    particles: int | None = None,
    rng: Seed = None,
    threads: int | None = None,
) -> "Fit":
    """Estimate a model's parameters from data, by maximum likelihood.

    Parameters
    ----------
    model : an SDE, a Gaussian process, a chain or a network. Any values that it has are only starts. The
        class `MarkovChain` or `CTMC` stands for a chain in which every move is possible.
    x : the values: an array, a pandas series or table, a dict of columns by state, or `Paths`. A list of these
        is several independent series. NaN is a gap, which lengthens the step across it.
    t, dt : the times or dates, or their even spacing. With neither, the index of ``x`` gives them.
    method : for an SDE, ``"exact"``, ``"fourier"``, ``"ait-sahalia"``, ``"moments"``, ``"kessler"``,
        ``"shoji-ozaki"``, ``"euler"``, ``"girsanov"``, ``"kalman"``, ``"extended"`` or ``"particle"``. Without it,
        the most accurate that applies.
    fixed : values to hold, by name; or the names of parameters that keep the model's values.
    noise : the standard deviation of the measurement error: a number, one for each value or column, or ``"fit"``.
    prior : SciPy distributions by parameter. The estimates are then the posterior's mode.
    time_unit : what dates are counted in, such as ``"day"``; by default years of 365.25 days.
    by : for one long table of several series, a label for the series of each row.
    observe : the states that the columns measure: names, or for a linear model a matrix.
    x0, t0 : the start of a state that is not observed exactly, as for `loglik`. In a nonlinear model, ``"fit"``
        estimates the first values of the hidden states.
    exact : for a CTMC, the states whose times of entry are known exactly; True if all are, or if a network's
        data have every event.
    particles : how many the particle filter has, rounded up to a power of two.
    rng : a seed or a NumPy generator, for the particle filter.
    threads : the most to use; by default, every core.

    Examples
    --------
    >>> import itolab as il
    >>> rates = il.simulate(il.models.CIR(2.0, 0.04, 0.3), 200.0, dt=1 / 12, x0=0.04, rng=1).x[0]
    >>> f = il.fit(il.models.CIR(), rates, dt=1 / 12)
    >>> f.method, round(f.params["sigma"], 2), round(f.stderr["sigma"], 3)
    ('exact', 0.3, 0.005)
    """
    if isinstance(model, type) and getattr(model, "kind", None) in ("chain", "ctmc"):
        from itolab.inference.chains import unrestricted

        model = unrestricted(model, x)
    elif callable(model) and not isinstance(model, Process):
        raise TypeError(
            f"model must be a model, not what makes one; write {getattr(model, '__name__', 'model')}()"
        )
    result: Fit = serve(
        "fit",
        model,
        x,
        t=t,
        dt=dt,
        method=method,
        fixed=fixed,
        noise=noise,
        prior=prior,
        time_unit=time_unit,
        by=by,
        observe=observe,
        x0=x0,
        t0=t0,
        exact=exact,
        particles=particles,
        seed=resolve_seed(rng),
        threads=None if threads is None else positive_integer(threads, "threads"),
    )
    return result
