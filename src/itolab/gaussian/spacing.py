"""Whether times are even, or multiples of one gap."""

import math
from fractions import Fraction

import numpy as np

_FINEST_LATTICE = 4096


def even_gap(t: np.ndarray, most: float = 1e-6) -> float:
    """The gap between times that are even to rounding, or 0. That rounding may be the ``most`` share of the gap."""
    if len(t) < 2:
        return 0.0
    gap = float(t[-1] - t[0]) / (len(t) - 1)
    rounding = 1e-9 * gap / len(t) + min(8 * math.ulp(max(-t[0], t[-1])), most * gap)
    is_even = abs(t[1] - t[0] - gap) <= rounding and np.ptp(t[1:] - t[:-1]) <= rounding
    return gap if is_even else 0.0


def lattice(t: np.ndarray) -> np.ndarray | None:
    """The increasing times as whole multiples of one gap, if they are and that gap is not far too short."""
    if t[0] < 0 or t[-1] == 0:
        return None
    gaps = np.diff(t, prepend=0)
    counts = [round(t[-1] / gaps[gaps > 0].min())]
    if len(t) <= 64:
        counts.append(
            math.lcm(*(Fraction(x).limit_denominator(_FINEST_LATTICE).denominator for x in t / t[-1]))
        )
    for count in counts:
        if count <= max(_FINEST_LATTICE, 64 * len(t)):
            places = t * (count / t[-1])
            whole = np.rint(places)
            if np.abs(places - whole).max() <= 8e-16 * count + 1e-9 and (
                len(t) < 2 or np.diff(whole).min() > 0
            ):
                return whole.astype(np.int64)
    return None


def from_zero(t: np.ndarray) -> np.ndarray:
    """The times since the first. Even ones stay even, though a late start has rounded them."""
    return np.linspace(0, t[-1] - t[0], len(t)) if even_gap(t, 1) else t - t[0]
