"""How many jumps a fitted model expects in the data, and whether the domain cuts them short."""

from typing import Any

import numpy as np

from itolab.expr.walk import depends_on
from itolab.sde.jumps import jump_normal

_FEW, _CUT_SHARE = 20, 0.01
_STEPS, _SCORES = 64, np.linspace(-4, 4, 81)


def _has_seen_jumps(likelihood: Any) -> bool:
    diffusion = getattr(likelihood, "diffusion", None)
    return bool(diffusion and diffusion.equation.stated.jumps and diffusion.is_whole)


def are_cut_short(likelihood: Any, point: np.ndarray) -> bool:
    """Whether many end at an edge of the domain, which only a particle filter allows for."""
    if likelihood.is_simulated or not _has_seen_jumps(likelihood):
        return False
    diffusion, steps = likelihood.diffusion, likelihood.sample.steps
    lower, upper = diffusion.bounds[:, 0]
    if lower == 0 and diffusion.structure.geometric and diffusion.structure.commuting_jumps:
        lower = -np.inf  # a path that lands there stays, as the likelihood has it
    if np.isinf([lower, upper]).all():
        return False
    rows = np.repeat(np.linspace(0, len(steps.h) - 1, _STEPS, dtype=int), len(_SCORES))
    z, x = np.tile(_SCORES, _STEPS), steps.x[rows]
    cut = total = 0.0
    for term in diffusion.equation.stated.jumps:
        roots = term.rate, term.change.parts[0]
        rate, change = diffusion.evaluate(roots, point, steps.t[rows], x, **{jump_normal(0).attr: z})
        weights, landed = rate * np.exp(-0.5 * z * z), x[:, 0] + np.ravel(change)
        cut, total = cut + weights @ ((landed < lower) | (landed > upper)), total + weights.sum()
    return bool(cut > _CUT_SHARE * total)


def scarcity_notes(likelihood: Any, point: np.ndarray) -> list[str]:
    """The spread of a few sizes is often underestimated, and with it every error of their law."""
    if not _has_seen_jumps(likelihood):
        return []
    diffusion, steps = likelihood.diffusion, likelihood.sample.steps
    terms = diffusion.equation.stated.jumps
    rates = [term.rate for term in terms if depends_on(term.change.parts, diffusion.symbols)]
    x = steps.x[:, np.argsort(diffusion.seen)]
    found = diffusion.evaluate(rates, point[: len(diffusion.symbols)], steps.t, x)
    count = min((np.nansum(rate * steps.h) for rate in found), default=np.inf)
    return [
        f"the data hold only about {count:.2g} jumps, so the intervals of their rate and sizes are too narrow"
    ] * bool(count < _FEW)
