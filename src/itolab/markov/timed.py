"""The master equation of rates that vary in time."""

import itertools
from collections.abc import Callable

import numpy as np

from itolab.markov.lattice import Lattice
from itolab.markov.matrices import Matrix, generator_of


def timed_laws(lattice: Lattice, law: np.ndarray, edges: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Panel by panel, so that no step passes over a pulse."""
    targets, size = lattice.targets.ravel(), len(lattice.rows)

    def slope(t: float, p: np.ndarray) -> np.ndarray:
        flux = lattice.flows(t) * p[:size]
        change = np.bincount(targets, flux.ravel(), len(p))
        change[:size] -= flux.sum(axis=0)
        return change

    laws = {edges[0]: law}
    for left, right in itertools.pairwise(edges):
        if right - left > 1e-12 * (edges[-1] - edges[0]):
            is_stiff = lattice.flows((left + right) / 2).sum(axis=0).max() * (right - left) > 2000
            pull = (lambda t: generator_of(lattice.rates(t)).T.tocsc()) if is_stiff else None
            # The ends are left out, since a rate may jump or be infinite there.
            sliver = 1e-13 * (right - left)
            law = _integrated(slope, law, max(left + sliver, np.nextafter(left, right)), right - sliver, pull)
        if (times == right).any():
            laws[right] = law
    return np.reshape([laws[time] for time in times.flat], (*times.shape, -1))


def _integrated(
    slope: Callable[[float, np.ndarray], np.ndarray],
    law: np.ndarray,
    start: float,
    end: float,
    pull: Callable[[float], Matrix] | None,
) -> np.ndarray:
    """Solve a forward equation to about 1e-7; implicitly, if given the transposed generator at each time."""
    from scipy.integrate import BDF, DOP853

    options = {"jac": lambda t, _: pull(t)} if pull else {"first_step": end - start}
    solver = (BDF if pull else DOP853)(slope, start, law, end, rtol=1e-9, atol=1e-11 / len(law), **options)
    while solver.status == "running":
        if failure := solver.step():
            raise ArithmeticError(
                f"the forward equation could not be solved past t = {solver.t:g}: {failure}"
            )
    return np.maximum(solver.y, 0)
