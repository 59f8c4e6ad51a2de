"""The result of `itolab.loglik`."""

from __future__ import annotations

from typing import Any


class LogLikelihood(float):
    """A log-likelihood: a float that also says how it was found.

    Attributes
    ----------
    method : such as ``"exact"``, ``"kalman"`` or ``"particle"``.
    observations : how many values it is the density of. Those that fix a diffuse start, and exact ones that
        were already certain, do not count.
    error : the error of an approximate state-space form, as a share of the kernel's variance; else 0.
    standard_error : the Monte Carlo error of a particle filter; else 0.
    jitter : the variance that a fit had to add to each observation; usually 0.
    rounding : about how far rounding may have moved the value, where that could be noticed.
    gradient : if asked for, the derivative in each parameter by name, and in ``noise`` if that was given.
    """

    method: str = "kalman"
    observations: int = 0
    error: float = 0.0
    standard_error: float = 0.0
    jitter: float = 0.0
    rounding: float = 0.0
    gradient: dict[str, Any] | None = None

    @staticmethod
    def of(value: float, **facts: Any) -> LogLikelihood:
        result = LogLikelihood(value)
        vars(result).update(facts)
        return result

    @property
    def value(self) -> float:
        return float(self)
