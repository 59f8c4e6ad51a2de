"""How a state starts that is not seen exactly: in equilibrium, as given, or at values that are estimated."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from itolab.core.checks import real_number
from itolab.expr.walk import depends_on
from itolab.inference.diffusion import Diffusion
from itolab.inference.sample import Sample
from itolab.inference.unknowns import Unknowns
from itolab.sde.parameters import Range
from itolab.sde.start import component_number, starting_values

MOST_ESTIMATED = 32
_WINDOW = 20


class NoEquilibrium(ValueError):
    """A hidden state has no stationary law, so its first value must be given or estimated."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} has no stationary law, or is too slow to reach it; give its first value, as in "
            f"x0={{{name!r}: 1.0}}, or let il.fit estimate it"
        )

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return ValueError, self.args


def is_word(x0: Any, word: str) -> bool:
    return isinstance(x0, str) and x0 == word


def unseen_states(diffusion: Diffusion) -> list[int]:
    """Those that the first row of some series does not measure."""
    sample = diffusion.sample
    is_there = ~np.isnan(sample.x[sample.edges[:-1]]).any(axis=0)
    return sorted(set(range(diffusion.size)).difference(np.compress(is_there, diffusion.seen or []).tolist()))


def drives_the_seen(diffusion: Diffusion) -> bool:
    """Whether a hidden state stands in the drift of one that is seen, and not only in its noise."""
    x, seen = diffusion.equation.x.parts(), diffusion.seen or []
    drifts = [diffusion.equation.stated.drift.parts[k] for k in seen]
    return depends_on(drifts, [own for k, own in enumerate(x) if k not in seen])


def is_unusually_lively(sample: Sample) -> bool:
    """Whether the first moves of a series are well larger, or smaller, than in any stretch of its later part."""
    for rows in sample.series:
        for values in sample.x[rows].T:
            t, x = sample.t[rows][~np.isnan(values)], values[~np.isnan(values)]
            if (count := (len(x) - 1) // _WINDOW) >= 3:
                squares = np.diff(np.log(x) if x.min() > 0 else x) ** 2 / np.maximum(np.diff(t), 1e-300)
                means = squares[: count * _WINDOW].reshape(count, -1).mean(axis=1)
                if not means[count // 3 :].min() / 1.5 <= means[0] <= 1.5 * means[count // 3 :].max():
                    return True
    return False


class Opening:
    """What ``x0=`` and ``t0=`` say.

    Attributes
    ----------
    given : the start, with a stand-in for each value that is estimated or measured; None for equilibrium.
    origin : its time, or None if it is that of the first row, whose values then complete it.
    estimated, unknowns : the states whose first values are free, and those values, one for each series.
    """

    def __init__(self, diffusion: Diffusion, x0: Any) -> None:
        states, unseen, series = diffusion.states, unseen_states(diffusion), len(diffusion.sample.series)
        self._states, self._series, self.estimated, is_whole = states, series, [], True
        x0 = dict.fromkeys(unseen, "fit") if is_word(x0, "fit") else x0
        if isinstance(x0, Mapping):
            named = {component_number(name, states, "x0"): value for name, value in x0.items()}
            if missing := [states[k] for k in unseen if k not in named]:
                raise ValueError(f"x0 has no value for {', '.join(missing)}, which the first row lacks too")
            self.estimated = [k for k in sorted(named) if is_word(named[k], "fit")]
            is_whole = len(named) == len(states)
            x0 = {name: 1.0 if k in self.estimated else named.get(k, 1.0) for k, name in enumerate(states)}
        if len(self.estimated) * series > MOST_ESTIMATED:
            name = states[self.estimated[0]]
            raise ValueError(
                f"{name} does not start in equilibrium, and {series} series have too many first values to "
                f"estimate; give one value or law for all, as in x0={{{name!r}: 1.0}}"
            )
        self.given = None if isinstance(x0, str) else x0
        t0 = diffusion.options.get("t0", 0.0)
        self.origin = real_number(t0, "t0") if is_whole and self.given is not None else None
        if self.origin is not None and self.origin > diffusion.sample.t.min():
            raise ValueError(
                f"the process starts at t0 = {self.origin:g}, after the first value; give an earlier t0"
            )
        ranges = {f"{states[k]}(0)": Range(*diffusion.bounds[:, k]) for k in self.estimated}
        self.unknowns = Unknowns.of(
            dict.fromkeys(ranges, np.full(series if series > 1 else (), np.nan)), ranges
        )

    def draw(self, values: np.ndarray, series: int, count: int, key: int) -> np.ndarray:
        """``(points, count, states)``, from a row of the estimated values for each point."""
        states = np.tile(starting_values(self.given, self._states, count, key)[0], (len(values), 1, 1))
        states[:, :, self.estimated] = values[:, None, series :: self._series]
        return states
