"""The null vector of a chain's forward operator."""

import functools
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.linalg import splu

from itolab.kolmogorov.chain import Chain
from itolab.kolmogorov.lines import SEAM, Lines
from itolab.kolmogorov.plane_steps import DAMPING, FIFTH_DIFFERENCE

NOW = np.zeros(1)


def _along(chain: Chain, k: int, matrix: Any) -> Any:
    factors = [matrix, sparse.eye_array(chain.shape[1 - k])]
    return sparse.kron(*factors[:: 1 - 2 * k], format="csr")


def _scaling(k: int, values: np.ndarray) -> Any:
    """A diagonal matrix, from values that have axis k first."""
    return sparse.diags_array((values.T if k else values).ravel())


def _axis_term(chain: Chain, k: int, lines: Lines) -> Any:
    """As `lines.apply` and `plane_steps._damp` have it."""
    n, widths, up, down = chain.shape[k], chain.meshes[k].widths, lines.up[0], lines.down[0]
    fluxes = _scaling(k, up) - _along(chain, k, sparse.eye_array(n, k=1)) @ _scaling(k, down)
    strength = np.zeros_like(up)
    strength[3:-4] = (
        np.maximum(-np.minimum(up[3:-4], down[4:-3]), 0) * np.minimum(widths[1:-6], widths[6:-1])[:, None]
    )
    if strength.any():
        fifth = sparse.diags_array(list(FIFTH_DIFFERENCE), offsets=range(-2, 4), shape=(n, n))
        fluxes -= _scaling(k, DAMPING * strength) @ _along(chain, k, fifth @ sparse.diags_array(1 / widths))
    return _along(chain, k, sparse.eye_array(n, k=-1) - sparse.eye_array(n)) @ fluxes


def null_vector(chain: Chain, guess: np.ndarray) -> np.ndarray:
    """By inverse iteration, so that it is the law of the region where ``guess`` lies. There may be several."""
    lines, cross, leaps, _ = chain.operator(NOW)
    matrix: Any = sum(_axis_term(chain, k, each) for k, each in enumerate(lines))
    if cross is not None:
        slopes = [
            sparse.csc_array(
                (s.weights.ravel(), s.nodes.ravel(), 3 * np.arange(len(s.nodes) + 1)), (len(s.nodes),) * 2
            )
            for s in chain.slopes
        ]
        matrix = matrix + sparse.kron(*slopes) @ _scaling(0, cross[0])
    if leaps.rates is not None:
        matrix = (
            matrix - _scaling(0, lines[0].kill[0]) + (leaps.landings.mT * leaps.rates[0, :, None]).sum(axis=0)
        )
    scales = abs(matrix).sum(axis=0)
    matrix, merges = matrix - sparse.diags_array(1e-14 * scales + 1e-100), []
    for k, each in enumerate(lines):
        if (
            each.link is not None
        ):  # node b's balance joins node a's, and gives way to the ratio of their masses
            (a, b), n = each.link, chain.shape[k]
            own, moved, tied = (
                sparse.coo_array(([1.0], ([i], [j])), (n, n)) for i, j in ((b, b), (a, b), (b, a))
            )
            seam = _scaling(k, np.broadcast_to(each.ends[0, SEAM], each.up[0].shape))
            merges.append(_along(chain, k, sparse.eye_array(n) - own + moved))
            matrix = merges[-1] @ matrix + _along(chain, k, own) - _along(chain, k, tied) @ seam
    if sparse.issparse(matrix):
        solve = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 1e-4, options={"SymmetricMode": True}).solve
    else:
        solve = functools.partial(lu_solve, lu_factor(matrix))
    masses = guess.reshape(-1, chain.size).T
    for _ in range(3):
        masses = solve(functools.reduce(lambda value, merge: merge @ value, merges, masses))
        masses /= masses.sum(axis=0)
    return np.ascontiguousarray(masses.T).reshape(-1, *chain.shape)
