"""What chains tally for an average, and its value and error from batch means and control variates."""

import functools
import math

import numpy as np

from itolab.core.autocorrelation import halves, plain_ess
from itolab.core.continuity import find_jump
from itolab.core.tails import has_heavy_tails
from itolab.expr.nodes import ZERO, Node, symbol
from itolab.expr.tensor import Tensor
from itolab.expr.walk import substitute
from itolab.mcmc.bounds import change_of_variables
from itolab.mcmc.chains import Stretch
from itolab.mcmc.density import unknowns
from itolab.mcmc.preparation import Sampler
from itolab.mcmc.probe import Probe
from itolab.mcmc.program import Tally
from itolab.mcmc.space import Point, Space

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


def against_controls(probe: Probe, stretch: Stretch) -> str:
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


def control_degree(control: bool | int, sampler: Sampler) -> int:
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
def tally_of(f: tuple[Node, ...], count: int, degree: int) -> Tally:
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


def estimate(stretch: Stretch, degree: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, str]:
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
