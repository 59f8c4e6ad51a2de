"""What paths are paid where a mesh stops short of the process, and how far it must reach for that not to matter.

Paying them as if they had stopped is wrong for a process that explodes, and for a local martingale such as
dX = X² dW, whose farthest paths come straight back. Paying nothing is always right in the limit of a wide mesh.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from itolab.core.errors import AccuracyWarning, warn
from itolab.kolmogorov.axes import UnsupportedError
from itolab.kolmogorov.chain import Chain
from itolab.kolmogorov.ends import OPEN
from itolab.kolmogorov.fokker_planck import work_of
from itolab.kolmogorov.meshes import Mesh
from itolab.kolmogorov.placing import masses_on
from itolab.kolmogorov.planning import Plan
from itolab.kolmogorov.starts import Start
from itolab.kolmogorov.steps import halved_steps
from itolab.kolmogorov.tails import CUT_CHANCE

_MOST_WIDENINGS = 8
_MOST_WORK = 4e7


class Truncation(NamedTuple):
    """Payoffs are clipped to ``cap``. ``doubt`` is the error that this and the open ends leave."""

    chain: Chain
    are_ends_paid: bool
    cap: float
    doubt: float


class _Shares(NamedTuple):
    """Where the paths end, and the size of the payoff there."""

    chain: Chain
    masses: np.ndarray
    sizes: np.ndarray

    def total(self, chosen: np.ndarray) -> float:
        return abs(float(self.masses[chosen] @ self.sizes[chosen]))

    @property
    def inside(self) -> float:
        return self.total(~self.chain.is_outside)

    @property
    def outside(self) -> float:
        return self.total(self.chain.is_outside)

    @property
    def remote(self) -> float:
        """What comes from tails so thin that they may be the mesh's own, or be cut off."""
        falling = np.argsort(-self.sizes, axis=None)
        masses = np.abs(self.masses * ~self.chain.is_outside).ravel()[falling]
        return float((masses * self.sizes.ravel()[falling])[masses.cumsum() < CUT_CHANCE].sum())

    @property
    def escaped(self) -> float:
        return abs(self.masses[self.chain.is_outside].sum())

    def is_held(self, tol: float) -> bool:
        return self.escaped <= 0.1 * tol and self.outside <= 0.1 * tol * self.inside

    def cap(self, spared: float) -> float:
        """Greater payoffs add no more than ``spared``, and their rounding errors."""
        falling = np.argsort(-self.sizes, axis=None)
        shares = np.abs(self.masses * self.sizes * ~self.chain.is_outside).ravel()[falling]
        needed = int((shares.cumsum() > spared).argmax())
        return float(self.sizes.ravel()[falling[needed - 1]]) if needed else math.inf


def _widened(chain: Chain) -> Chain:
    """Each open end up to thirty times as far out. The old nodes stay, so only the truncation changes."""
    meshes = []
    for k, (mesh, axis) in enumerate(zip(chain.meshes, chain.field.axes, strict=True)):
        is_log, added = not (axis.chart.is_identity or chain.field.frames[k]), [np.empty(0)] * 2
        for side in (side for side in (0, 1) if chain.kinds[k][side] == OPEN):
            end, cell, outward = mesh.nodes[-side], mesh.cells[-side], 2 * side - 1
            room = outward * (axis.limits[side] - end)
            reach = 3.5 if is_log else 30 * abs(end - mesh.nodes[len(mesh) // 2])
            growth = 1 if is_log else np.clip(cell / mesh.cells[1 - 3 * side], 1, 1.25)
            offsets = (cell * growth ** np.arange(1.0, 21)).cumsum()
            offsets = offsets[: offsets.searchsorted(reach) + 1]
            added[side] = end + outward * offsets[offsets < room]
        nodes = np.concatenate([added[0][::-1], mesh.nodes, added[1]])
        meshes.append(Mesh(nodes, np.array([0, *mesh.breaks[1:-1] + len(added[0]), len(nodes) - 1])))
    return dataclasses.replace(chain, meshes=tuple(meshes))


def truncation(chosen: Plan, start: Start, sizes_on: Callable[[Chain], np.ndarray], tol: float) -> Truncation:
    def solved(chain: Chain, level: int) -> _Shares:
        for _ in range(level):
            chain = chain.halved
        edges = halved_steps(chosen.edges, level)
        masses = chain.march(masses_on(chain, start), edges, np.array([len(edges) - 1])).states[0]
        return _Shares(chain, masses, sizes_on(chain))

    def settled(level: int) -> tuple[Chain, _Shares, float]:
        """The narrowest chain that widening hardly changes, and about how much all widening would."""
        chain, shares, change = chosen.chain, solved(chosen.chain, level), math.inf
        if shares.is_held(tol):
            return chain, shares, shares.outside
        for _ in range(_MOST_WIDENINGS):
            wider = solved(wide := _widened(chain), level)
            change, before = abs(wider.inside - shares.inside), change
            if change <= 0.05 * tol * shares.inside or not change < min(0.7 * before, shares.inside):
                break
            chain, shares = wide, wider
        return chain, shares, 2 * change

    shares = _Shares(chosen.chain, chosen.run.states[-1], sizes_on(chosen.chain))
    if shares.is_held(tol) and shares.remote <= tol * shares.inside:
        return Truncation(chosen.chain, True, math.inf, shares.outside)
    for level in itertools.count(3 - len(chosen.chain.meshes)):  # coarse cells and steps fatten the tails
        chain, shares, doubt = settled(level)
        if doubt <= 0.2 * tol * shares.inside or work_of(chain, len(chosen.edges), level + 1) > _MOST_WORK:
            break
    doubt += shares.remote if chain.field.problem.equation.stated.jumps else 0.0
    if not doubt <= 0.02 * shares.inside:
        raise UnsupportedError("tails beyond any mesh govern it")
    if shares.escaped > tol:
        warn(
            f"about {shares.escaped:.2g} of the paths escape, so the process may explode; f counts as 0 for them",
            AccuracyWarning,
        )
    spared = 1e-2 * tol * shares.inside
    return Truncation(chain, shares.is_held(tol), shares.cap(spared), doubt + spared)
