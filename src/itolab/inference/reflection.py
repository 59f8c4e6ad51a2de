"""Refusing data whose paths meet an end of the domain that reflects, which no transition density allows for."""

from typing import Any

import numpy as np

from itolab.sde.coefficients import TIME

_MOST_CONTACTS = 0.05
"""Steps expected to have touched the end. Each would change the log-likelihood by up to log 2."""


def refuse_reflection(likelihood: Any, point: np.ndarray) -> None:
    diffusion = getattr(likelihood, "diffusion", None)
    if diffusion is None or not diffusion.is_whole or not np.isfinite(diffusion.bounds).any():
        return
    if likelihood.is_simulated and (likelihood.fits_noise or likelihood.sample.noise is not None):
        return  # the filter's own paths are reflected
    equation, steps, order = diffusion.equation, likelihood.sample.steps, np.argsort(diffusion.seen)
    point = point[: len(diffusion.unknowns)]
    for side, k in zip(*np.nonzero(np.isfinite(diffusion.bounds)), strict=True):
        end, column = diffusion.bounds[side, k], order[k]
        roots = [part(TIME, equation.x).at(int(k)) for part in (equation.drift, equation.variance)]
        at_end = steps.x[:, order].copy()
        at_end[:, k] = end
        with np.errstate(all="ignore"):
            drift, variance = diffusion.evaluate(roots, point, steps.t, at_end)
            if not np.any(variance > 0):
                continue
            gaps = np.abs((steps.x[:, column] - end) * (steps.y[:, column] - end))
            # An infinite drift, as in Bessel's process, keeps the paths away by itself.
            contacts = np.nansum(np.exp(-2 * gaps / (variance * steps.h)) * np.isfinite(drift * variance))
        if contacts > _MOST_CONTACTS:
            raise ValueError(
                f"the paths are reflected at {diffusion.states[k]} = {round(end, 300):g}, the end of the domain, in "
                f"about {contacts:.2g} of these steps, and no likelihood allows for that; use a model whose noise "
                "dies there, or one with no domain"
            )
