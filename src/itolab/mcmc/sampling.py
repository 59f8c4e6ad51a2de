"""``sample``: draws from a log-density."""

from typing import Any

from itolab.core.checks import check_memory, positive_integer
from itolab.core.errors import AccuracyWarning, warn
from itolab.core.progress import progress_bar
from itolab.mcmc.chains import Chains
from itolab.mcmc.preparation import Options, Sampler
from itolab.mcmc.run import facts_of
from itolab.mcmc.samples import Samples
from itolab.random.seeds import Seed

WARMUP_SHARE = 0.3
"""How much of a progress bar the warm-up takes."""

# Thinning that nobody asked for may take about a second or two.
_THINNING_OPERATIONS = 2 * 10**10
_THINNING_CALLS = 60_000
_MOST_THINNING = 50


def sample(
    logp: Any,
    x0: Any = None,
    draws: int = 1000,
    *,
    chains: int | None = None,
    warmup: int | None = None,
    method: str | None = None,
    step: float | None = None,
    rng: Seed = None,
    thin: int | None = None,
    grad: Any = None,
    prior: Any = None,
    bounds: Any = None,
    preconditioner: Any = None,
    leapfrogs: int | None = None,
    friction: float | None = None,
    proposal: Any = None,
    log_q: Any = None,
    threads: int | None = None,
    executor: Any = None,
    device: str | None = None,
    engine: str | None = None,
    progress: bool | None = None,
) -> Samples:
    """Draw from the density ``exp(logp(x))``, which need not be normalised.

    Parameters
    ----------
    logp : a function of one point, in plain NumPy; it is -inf or NaN outside the support. Or a SciPy
        distribution, a list of them for their product, or a dict of them by name.
    x0 : the start: a number, a vector, or a dict of named arrays, which ``logp`` then takes by name.
        A matrix or a `PerPath` has a start for each chain, and a SciPy distribution draws one.
    draws : how many to keep of each chain.
    chains : four, unless ``x0`` has another number of starts.
    warmup : the moves to tune with and discard. By default, as many as tuning needs, or 1,000 with a given step.
    method : "hmc", "mala" or "rwm", which are exact; "ula" or "underdamped", which are biased.
        The default is "hmc", or "rwm" if there is no gradient.
    step : used as it is, with no tuning. A Langevin move is ``x + step*grad + sqrt(2*step)*z``, a random-walk
        move is ``x + step*z``, and for "hmc" and "underdamped" it is the time step.
    rng : a seed or a NumPy generator. A seed gives the same draws on any number of threads.
    thin : keep one move in so many. It is 1 if a method or a step is given, and else chosen in warm-up.
    grad : the gradient of a ``logp`` that cannot be traced; or True if ``logp`` returns both.
    prior : SciPy distributions, given as for ``logp``, whose log-density is added to it.
    bounds : ``(lower, upper)``, a list of such pairs, or a dict of them. Tuning finds most by itself.
    preconditioner : "diagonal", "dense" or "none"; or variances or a covariance matrix to use as they are.
    leapfrogs : the steps in each trajectory of "hmc". By default they vary.
    friction : of "underdamped".
    proposal, log_q : for Metropolis-Hastings: ``proposal(x, rng)`` gives a point y, and ``log_q(y, x)`` its
        log-density, or ``log_q="symmetric"``.
    threads, executor, device, engine, progress : as for `simulate`.

    Examples
    --------
    >>> import itolab as il
    >>> s = il.mcmc.sample(lambda x: -0.5 * (x[0] ** 2 + (x[1] - x[0]) ** 2), [0, 0], draws=20_000, rng=1)
    >>> s.x.shape, s.var().round(1), s.mixed
    ((4, 20000, 2), array([1., 2.]), True)
    """
    draws = positive_integer(draws, "draws")
    thin = None if thin is None else positive_integer(thin, "thin")
    options = Options(
        chains, warmup, method, step, rng, grad, prior, bounds, preconditioner, leapfrogs, friction,
        proposal, log_q, threads, executor, device, engine,
    )  # fmt: skip
    sampler = Sampler(logp, x0, options)
    check_memory(
        8.0 * sampler.chain_count * draws * (sampler.layout.size + 1),
        f"keeping {draws:,} draws of {sampler.chain_count:,} chains",
        "keep fewer with thin, or use il.mcmc.average, which keeps none",
    )
    with progress_bar(progress, "sampling") as report:
        running = sampler.warm_up(lambda done: report(WARMUP_SHARE * done))
        warmed = running.moves
        thin = thin or (_thinning(running, sampler.correlation_time, draws) if method is None else 1)
        stretch = running.advance(
            draws,
            thin,
            keep=("x", "logp"),
            report=lambda done: report(WARMUP_SHARE + (1 - WARMUP_SHARE) * done),
        )
    sampler.check_stability(running, stretch)
    x = stretch.records["x"]
    tails, spare = sampler.tails(running, lambda: x[:32, :: -(-draws // 256)])
    samples = Samples(
        **facts_of(sampler, running, stretch, warmed),
        x=x[..., 0] if sampler.layout.is_scalar else x,
        logp=stretch.records["logp"][..., 0],
        thin=thin,
        layout=sampler.layout,
        tail_index=tails.by_side(),
        has_error=tails.directions[spare <= 2].astype(bool).sum(axis=0) == 0,
    )
    if trouble := samples.trouble():
        warn(trouble, AccuracyWarning)
    return samples


def _thinning(chains: Chains, correlation_time: float, draws: int) -> int:
    """Enough that two or three draws are worth an independent one, if that is cheap."""
    steps = chains.steps_in(draws)
    if chains.program.is_opaque:
        affordable = _THINNING_CALLS / (steps * max(len(chains.u), 4))
    else:
        affordable = _THINNING_OPERATIONS / (steps * (chains.program.cost + 500) * max(len(chains.u), 16))
    return int(max(1, min(correlation_time / 2, affordable, _MOST_THINNING)))
