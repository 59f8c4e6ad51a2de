"""Exact values that nearly coincide make some answers hang on the last digits of the data.

The filter then works in pairs of doubles, and is run again with those digits changed. The dense method bounds its
errors instead. What may have moved is refused.
"""

import dataclasses
import math

import numpy as np

from itolab.core.loglik import LogLikelihood
from itolab.gaussian.observations import Observations
from itolab.gaussian.system import System

MOMENT_TOLERANCE = 1e-4
"""Of a posterior's mean and variance, beside their own size."""

SINGULAR = "the covariance matrix is singular to 16 digits"


def nudged(system: System, data: Observations, sign: int = 1) -> tuple[System, Observations]:
    """Each value is moved by its last bit, up and down by turns, which is what differences feel most.

    The rates move as little, so that the filter's own rounding errors differ too.
    """
    turns = sign - 2 * sign * (np.cumsum(np.diff(data.t, prepend=data.t[0]) > 0) & 1)
    bits = np.spacing(np.maximum(np.abs(data.y), np.abs(data.y + data.offset)))
    if system.rates is not None:
        system = dataclasses.replace(system, rates=system.rates * (1 + 2**-50))
    return system, data.replace(y=data.y + turns * bits)


def _is_doubtful(loglik: LogLikelihood) -> bool:
    return bool(loglik.jitter) or loglik.rounding > max(1e-2, 1e-7 * abs(loglik))


def determined(loglik: LogLikelihood, data: Observations) -> LogLikelihood:
    if _is_doubtful(loglik):
        cause = f"it may be off by {loglik.rounding:.0e}" if not loglik.jitter else SINGULAR
        raise undetermined("the log-likelihood", data, cause)
    return loglik


def or_nan(loglik: LogLikelihood) -> LogLikelihood:
    return LogLikelihood.of(math.nan, **vars(loglik)) if _is_doubtful(loglik) else loglik


def undetermined(what: str, data: Observations, cause: str) -> ValueError:
    noise = 1e-5 * (float(np.abs(data.y).max()) or 1.0)
    return ValueError(
        f"rounding decides {what}: {cause}. The values lie too close together, for so smooth a process, to be taken "
        f"as exact; give their real noise=, or at least about {noise:.0e}"
    )
