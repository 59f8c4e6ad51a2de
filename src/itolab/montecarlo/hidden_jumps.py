"""Whether paths' own derivatives miss part of a change, although the graph shows no comparison.

``atan(1/x)``, a very steep ramp and chaos all do that. Each path slides the quantity by its own amount, and closes in
by bisection on what its slopes explain least. So a jump shows however small it is beside the payoff's spread.
"""

from collections.abc import Callable

import numpy as np

from itolab.montecarlo.source import Slide

_ROUNDS, _COARSE_ROUNDS = 20, 10
_EXCESS, _ROUNDING = 0.05, 1e-11


def misses_change(
    slide: Slide, first: np.ndarray, noise: float, centre: float, allowed: Callable[[float], float]
) -> bool:
    """``first`` is the slide at rest, with that ``noise``. ``allowed`` cuts a change down to what the model accepts."""
    paths = first.shape[-1]
    first = first.reshape(2, -1, paths)
    spread, largest = first[0].std(axis=1), np.abs(first[0]).max(axis=1)
    varies = spread > _ROUNDING * largest
    scales = np.where(varies, spread, largest + 1e-300)
    # Any one mixture of the values jumps where one of them does.
    weights = np.random.default_rng(0).uniform(0.5, 1, len(scales)) / scales
    steepness = np.sqrt(np.square(first[1] / scales[:, None]).mean(axis=1)).max()
    size, shares = abs(centre) or 1.0, np.linspace(0, 1, paths)
    if not varies.any():
        offsets = size * 1e-3 * 0.1**shares
    elif steepness * size > 1e-6:
        offsets = 3 * 0.03**shares / steepness
    else:  # nothing says how far to move
        offsets = size * 10 ** (12 * shares - 3)
    # Half of the paths move towards zero, but not to it, since a model is often singular there.
    offsets[::2] = -np.minimum(offsets[::2], 0.5 * abs(centre) or np.inf)
    offsets *= np.copysign(1, centre)
    offsets = offsets.clip(allowed(offsets.min()), allowed(offsets.max()))

    def at(offsets: np.ndarray) -> np.ndarray:
        return np.vstack([offsets, weights @ slide(offsets, noise).reshape(2, -1, paths)])

    def residual(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.abs(b[1] - a[1] - 0.5 * (b[0] - a[0]) * (a[2] + b[2]))

    a, b = np.vstack([0 * offsets, weights @ first]), at(offsets)
    for count in range(_ROUNDS):
        width, left = np.abs(b[0] - a[0]), residual(a, b)
        rounding = _ROUNDING * (weights @ largest + np.abs(a[1]) + np.abs(a[0] * a[2]))
        slack = rounding + _EXCESS * width * (steepness + np.abs(a[2]) + np.abs(b[2]))
        # A bend or a kink leaves the chord's slope between those at its ends.
        if count >= _COARSE_ROUNDS and (left > 0.5 * width * np.abs(b[2] - a[2]) + slack).any():
            return True
        if not (left > rounding + (slack - rounding) * 0.5 ** (_ROUNDS - count)).any():
            break
        middle = at(0.5 * (a[0] + b[0]))
        is_early = residual(a, middle) > residual(middle, b)
        a, b = np.where(is_early, a, middle), np.where(is_early, middle, b)
    return False
