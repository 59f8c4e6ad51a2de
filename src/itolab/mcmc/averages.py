"""``average``: ergodic averages streamed through batch means, with control variates and extrapolation."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from itolab.core.autocorrelation import halves, plain_ess
from itolab.core.checks import positive_integer, real_number
from itolab.core.continuity import find_jump
from itolab.core.errors import AccuracyWarning, did_you_mean, warn
from itolab.core.progress import progress_bar
from itolab.core.summary import Summarised, abridged, counted
from itolab.core.tails import has_heavy_tails
from itolab.expr.evaluate import Evaluator
from itolab.expr.nodes import ZERO, Node, symbol
from itolab.expr.tensor import Tensor
from itolab.expr.walk import substitute
from itolab.mcmc.bounds import change_of_variables
from itolab.mcmc.chains import Chains, Stretch
from itolab.mcmc.density import inputs_of, unknowns
from itolab.mcmc.preparation import Options, Sampler
from itolab.mcmc.probe import Probe
from itolab.mcmc.program import Tally
from itolab.mcmc.run import Run, facts_of, failed_moves
from itolab.mcmc.sampling import WARMUP_SHARE
from itolab.mcmc.space import Point, Space

_SHORT_BATCHES = 4096
_BATCHES = 64
_ROUNDING = 1e-13
_LARGEST_FOR_DEGREE = {1: 400, 2: 20}
_UNMIXED = "the chains have not mixed: the batch means are correlated, so the error may be far larger. Take more draws."
_BLIND = (
    "every draw gave the same f, so the error only bounds the chance of another value, taken to differ by 1."
)
_HEAVY = (
    "a few draws dominate the sum, so the error is too narrow to trust: f has heavy tails and perhaps no "
    "expectation, or counts a rare event. Take more draws."
)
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
    degree = _degree(control, sampler)
    graph = sampler.reader.graph(f, "f")
    tally = _tally(Tensor.view(graph.array(), (graph.size,)).parts(), graph.size, degree)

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
        if degree and (objection := _against_controls(sampler.probe, stretch)):
            degree = 0
            warn(f"control variates were left out: {objection}", AccuracyWarning)
        value, variance, plain, batches, doubt = _estimate(stretch, degree)
        bias = None
        if extrapolate:
            chains.step /= 2
            chains.advance(1, max(draws // 10, 10))
            fine, fine_variance, fine_plain, _, fine_doubt = _estimate(run(2), degree)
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


def _against_controls(probe: Probe, stretch: Stretch) -> str:
    """Their mean is zero only if the density has no jump, at an edge or within."""
    if stretch.rate("outside"):
        return "the chains met an edge of the support, where they would be wrong. Give the edge in bounds"
    x = stretch.records["x"].reshape(-1, stretch.records["x"].shape[2])
    farthest = np.c_[x.argmin(axis=0), x.argmax(axis=0)][:16].ravel()
    corners = x[np.r_[farthest, np.linspace(0, len(x) - 1, 16, dtype=int)]]
    lines = np.linspace(corners[:-1], corners[1:], 5)
    found = find_jump(probe.at, np.concatenate(lines[:-1]), np.concatenate(lines[1:]), 1e-4)
    if found and np.isfinite(found[1]).all():
        place = np.array2string(found[0].round(12) + 0, precision=4, threshold=8)
        return f"logp jumps near {place}, which would make them wrong"
    return ""


def _degree(control: bool | int, sampler: Sampler) -> int:
    if control not in (0, 1, 2):
        raise ValueError(f"control must be True, False, 1 or 2, got {control!r}")
    size = sampler.layout.size
    degree = (2 if size <= 10 else 1) if control is True else int(control)
    if degree and not sampler.method.uses_gradient:
        raise ValueError(
            f"control variates need gradients, which method={sampler.method.name!r} does not compute"
        )
    if degree and size > _LARGEST_FOR_DEGREE[degree]:
        raise ValueError(
            f"control variates of degree {degree} serve up to {_LARGEST_FOR_DEGREE[degree]} unknowns, not {size}"
        )
    return degree


@functools.lru_cache(maxsize=64)
def _tally(f: tuple[Node, ...], count: int, degree: int) -> Tally:
    def tally(space: Space, here: Point) -> dict[str, Tensor]:
        size = here.u.size
        values = substitute(f, unknowns(size).matching(change_of_variables(here.u, space.sides).x))
        tallied = {"f": Tensor.from_parts(values, (count,))} | ({"linear": here.slope} if degree else {})
        if degree == 2:
            # Integration by parts gives E[u_i slope_j] = -L_ij.
            offset, factor = here.u - Tensor.view(symbol("centre", size=size), (size,)), space.factor()

            def entry(i: int, j: int) -> Node:
                return (
                    factor.at(i, j) if space.preconditioner == "dense" else factor.at(i) if i == j else ZERO
                )

            pairs = [(i, j) for i in range(size) for j in range(i + 1)]
            tallied["square"] = Tensor.of([offset.at(i) * here.slope.at(j) + entry(i, j) for i, j in pairs])
        return tallied

    return tally


def _estimate(stretch: Stretch, degree: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, str]:
    """The mean, its variance with and without the controls, the batches, and any doubt about them.

    Many short batches fit the controls; joined into a few long ones, they give the error.
    """
    means = adjusted = stretch.records["f"]
    if not np.isfinite(means).all():
        raise ValueError("f is not finite at some of the draws, so it has no average")
    rows, freedom = means[..., 0].size, 1.0
    if degree:
        controls = np.concatenate([stretch.records[name] for name in ("linear", "square")[:degree]], axis=2)
        if rows < 5 * controls.shape[2]:
            raise ValueError(
                f"{controls.shape[2]} control variates need at least {5 * controls.shape[2]} draws in all"
            )
        controls = controls / (controls.std(axis=(0, 1)) + 1e-300)
        design, response = ((x - x.mean(axis=(0, 1))).reshape(rows, -1) for x in (controls, means))
        adjusted = means - controls @ np.linalg.lstsq(design, response, rcond=1e-9)[0]
        freedom = rows / (rows - 2 * controls.shape[2])
    each = min(means.shape[1], -(-_BATCHES // len(means)))
    batches = each * len(means)

    def variance(series: np.ndarray) -> np.ndarray:
        long = np.concatenate([part.mean(axis=1) for part in np.array_split(series, each, axis=1)])
        return long.var(axis=0, ddof=1) / batches if batches > 1 else np.full(series.shape[2], math.nan)

    # A batch should be worth a few independent draws, and whole chains should agree.
    is_short = means.shape[1] >= 8 and bool((plain_ess(halves(means)) < 2 * batches).any())
    rounding = _ROUNDING**2 * np.square(means).mean(axis=(0, 1))  # all that is left when controls are exact
    noise = variance(adjusted) * freedom + rounding
    is_blind = np.ptp(means, axis=(0, 1)) == 0
    # By the rule of three, what no draw showed may have a chance of two such errors.
    unseen = is_blind * (1.5 / (len(means) * stretch.moves)) ** 2
    is_heavy = (
        has_heavy_tails(means) & has_heavy_tails(adjusted) & (variance(adjusted) > 1e-12 * variance(means))
    )
    doubt = _BLIND if is_blind.all() else _UNMIXED if is_short else _HEAVY if is_heavy.any() else ""
    return adjusted.mean(axis=(0, 1)), noise + unseen, variance(means) + rounding + unseen, batches, doubt
