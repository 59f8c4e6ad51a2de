"""``average``: ergodic averages, with extrapolation in the step."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from itolab.core.checks import positive_integer, real_number
from itolab.core.errors import AccuracyWarning, did_you_mean, warn
from itolab.core.progress import progress_bar
from itolab.core.summary import Summarised, abridged, counted
from itolab.expr.evaluate import Evaluator
from itolab.expr.tensor import Tensor
from itolab.mcmc.batch_means import against_controls, control_degree, estimate, tally_of
from itolab.mcmc.chains import Chains, Stretch
from itolab.mcmc.density import inputs_of
from itolab.mcmc.preparation import Options, Sampler
from itolab.mcmc.run import Run, facts_of, failed_moves
from itolab.mcmc.sampling import WARMUP_SHARE

_SHORT_BATCHES = 4096
_NO_MEAN = "f has no finite expectation, since it grows as fast as the density's tail falls."
_NO_VARIANCE = (
    "f has no finite variance under this density, so its average converges slowly and has no error."
)
_SLOW = (
    "these moves are too short for the density's heavy tail, so the average has no error. Leave out step and "
    "preconditioner, and warm-up will stretch them, unless the tail runs along a narrow ridge."
)


@dataclass(frozen=True, eq=False, repr=False)
class Average(Run, Summarised):
    """An estimate of E f(X). It also has every attribute of `Run`.

    Attributes
    ----------
    value, standard_error : shaped as f is. The error is that of the noise, and leaves out a step's bias.
    draws, batches : the moves of each chain that count, and the batch means that give the error.
    control : the degree of the control variates that were used, or 0.
    variance_reduction : how many times smaller they made the variance.
    bias : after extrapolation, what it removed: the bias of the method at ``step``. Otherwise None.
    """

    value: Any
    standard_error: Any
    draws: int
    batches: int
    control: int
    variance_reduction: Any
    bias: Any

    def confidence_interval(self, level: float = 0.95) -> tuple[Any, Any]:
        from scipy.special import stdtrit

        if not 0 < real_number(level, "level") < 1:
            raise ValueError(f"level must lie between 0 and 1, got {level}")
        margin = stdtrit(self.batches - 1, (1 + level) / 2) * self.standard_error
        return self.value - margin, self.value + margin

    def _headline(self) -> str:
        pairs = zip(np.ravel(self.value), np.ravel(self.standard_error), strict=True)
        return ", ".join(abridged([f"{value:.6g} ± {error:.2g}" for value, error in pairs]))

    def _facts(self) -> dict[str, list[str]]:
        def listed(values: Any) -> str:
            return ", ".join(abridged([f"{x:.3g}" for x in np.ravel(values)]))

        chains = counted(len(self.chain_acceptance), "chain")
        return {
            "draws": [f"{self.draws:,} from each of {chains}, in {self.batches} batches"],
            "controls": [
                f"degree {self.control}; variance {listed(self.variance_reduction)} times less"
                if self.control
                else ""
            ],
            "bias": [
                "" if self.bias is None else f"{listed(self.bias)} at this step, removed by extrapolation"
            ],
            **self._how(),
        }


def average(
    logp: Any,
    f: Callable[..., Any],
    x0: Any = None,
    draws: int = 10_000,
    *,
    control: bool | int = False,
    extrapolate: bool = False,
    progress: bool | None = None,
    **options: Any,
) -> Average:
    """Estimate E f(X) under ``exp(logp)``, in memory that does not grow with the number of draws.

    Parameters
    ----------
    f : a function of the unknowns, as ``logp`` is, that gives a number or an array.
    draws : the moves of each chain, rounded up to whole batches.
    control : subtract zero-variance control variates, made from the gradient and polynomials of degree 1 or 2.
        True picks the degree. For a Gaussian they leave no error in a polynomial f of that degree.
    extrapolate : for a biased method, run again at half the step, and cancel the leading term of the bias.
    options : as for `sample`, without ``thin``.

    Examples
    --------
    >>> import itolab as il
    >>> a = il.mcmc.average(lambda x: -0.5 * (x - 1) ** 2, lambda x: x**2, 0.0, control=True, rng=1)
    >>> round(a.value, 6)
    2.0
    """
    known = [field.name for field in fields(Options)]
    for name in options.keys() - known:
        raise TypeError(f"average() has no option {name!r}.{did_you_mean(name, known)}")
    if not callable(f):
        raise TypeError(
            f"f must be a function of the unknowns, got {type(f).__name__}; the order is logp, f, x0"
        )
    draws, sampler = positive_integer(draws, "draws"), Sampler(logp, x0, Options(**options))
    order, size = sampler.method.bias_order, sampler.layout.size
    if extrapolate and not order:
        raise ValueError(f"method={sampler.method.name!r} is exact, and has no bias to extrapolate away")
    degree = control_degree(control, sampler)
    graph = sampler.reader.graph(f, "f")
    tally = tally_of(Tensor.view(graph.array(), (graph.size,)).parts(), graph.size, degree)

    def prepare(chains: Chains) -> None:
        chains.tally, chains.arguments["centre"] = tally, np.zeros(size)

    with progress_bar(progress, "averaging") as report:
        chains = sampler.warm_up(lambda done: report(WARMUP_SHARE * done), prepare)
        chains.arguments["centre"], warmed = chains.u.mean(axis=0), chains.moves
        slots = min(draws, max(2, -(-_SHORT_BATCHES // len(chains.u))))
        length, share = -(-draws // slots), (1 - WARMUP_SHARE) / (3 if extrapolate else 1)

        def run(times: int) -> Stretch:
            before = WARMUP_SHARE + share * (times - 1)
            keep = ("f", "linear", "square", "x") if degree else ("f",)
            stretch = chains.advance(
                -(-draws // length),
                length * times,
                keep=keep,
                report=lambda done: report(before + share * times * done),
            )
            sampler.check_stability(chains, stretch)
            return stretch

        stretch = run(1)
        facts = facts_of(sampler, chains, stretch, warmed)
        if degree and (objection := against_controls(sampler.probe, stretch)):
            degree = 0
            warn(f"control variates were left out: {objection}", AccuracyWarning)
        value, variance, plain, batches, doubt = estimate(stretch, degree)
        bias = None
        if extrapolate:
            chains.step /= 2
            chains.advance(1, max(draws // 10, 10))
            fine, fine_variance, fine_plain, _, fine_doubt = estimate(run(2), degree)
            doubt = doubt or fine_doubt
            weight = 2**order / (2**order - 1)
            bias = weight * (value - fine)
            variance, plain = (
                weight**2 * a + (weight - 1) ** 2 * b
                for a, b in [(fine_variance, variance), (fine_plain, plain)]
            )
            value, facts["evaluations"] = value - bias, chains.evaluations
    tails, spare = sampler.tails(chains, lambda: chains.advance(32, 4, keep=("x",), watched=8).records["x"])
    if len(spare):
        evaluator = Evaluator([graph.array()])
        near, far = (
            np.broadcast_to(evaluator(chains.arguments | inputs_of("x", x.T))[0].T, (len(x), graph.size))
            for x in (tails.near, tails.far)
        )
        beyond, error = tails.limits(near, far, spare)
        if error.any():
            is_slow = not tails.limits(near, far, tails.index)[1].any()
            doubt = _NO_MEAN if beyond.any() else _SLOW if is_slow else _NO_VARIANCE
        value, variance, plain = value + beyond, variance + error, plain * (error == 0)

    def shaped(values: np.ndarray) -> Any:
        return values.reshape(graph.shape) if graph.shape else float(values[0])

    with np.errstate(all="ignore"):
        reduction = np.where(plain > 0, plain / variance, 1.0)
    result = Average(
        **facts,
        value=shaped(value),
        standard_error=shaped(np.sqrt(variance)),
        draws=stretch.moves,
        batches=batches,
        control=degree,
        variance_reduction=shaped(reduction),
        bias=None if bias is None else shaped(bias),
    )
    if trouble := failed_moves(result, stretch.moves) or doubt:
        warn(trouble, AccuracyWarning)
    return result
