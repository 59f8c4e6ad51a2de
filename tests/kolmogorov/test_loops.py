import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from itolab.engine.staged import routine, routines
from itolab.engine.staged.layout import transpose
from itolab.kolmogorov.ends import REFLECT
from itolab.kolmogorov.meshes import Mesh
from itolab.kolmogorov.rates import fitted_rates


@pytest.mark.parametrize("lanes", [2, 4])
def test_transposing_by_blocks(lanes, monkeypatch):
    monkeypatch.setattr(routines, "_MOST_LANES", lanes)
    turn = routine(lambda matrix, out: transpose(matrix, out))
    for n, m in (4, 4), (5, 11), (18, 7):
        turn(matrix := np.arange(1.0 * n * m).reshape(n, m), out := np.zeros((m, n)))
        np.testing.assert_array_equal(out, matrix.T)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(-40, 40), st.sampled_from([1, 6]))
def test_rates_balance_boltzmanns_law(peclet, lines):
    shape = 1, 10, lines
    up, down, _ = fitted_rates(
        np.arange(9.0), np.full(shape, peclet), np.ones(shape), [REFLECT] * 2, math.inf
    )
    np.testing.assert_allclose(up[0, 1:-2] / down[0, 2:-1], math.exp(peclet), rtol=1e-9)
    np.testing.assert_allclose(up[0, 1:-1] - down[0, 1:-1], peclet, atol=1e-13)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**16), st.integers(2, 20), st.integers(2, 20))
def test_interpolation_is_exact_on_each_side_of_a_break(seed, below, above):
    rng = np.random.default_rng(seed)
    nodes = rng.uniform(0.5, 1, below + above + 1).cumsum()
    mesh, x = Mesh(nodes, np.array([0, below, below + above])), rng.uniform(*nodes[[0, -1]], 50)

    def kinked(x):
        offset = x - nodes[below]
        return np.where(offset < 0, offset ** min(below, 5), offset - offset ** min(above, 5))

    np.testing.assert_allclose(mesh.interpolate(kinked(nodes), x), kinked(x), atol=1e-7)
