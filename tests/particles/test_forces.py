"""Energies and forces against NIST's values and against a sum over every pair."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import interpolate, optimize, spatial

from itolab.engine.llvm import jit
from itolab.engine.llvm.target import Target
from itolab.particles import LennardJones, PairPotential
from itolab.particles.kernel import Form, Kernel
from itolab.particles.neighbours import pair_histogram

NIST = Path(__file__).parents[3] / "shared" / "data" / "lj_sample_config_periodic4.xyz"


def lennard_jones(r):
    return 4 * (r**-12 - r**-6)


def every_pair(q, box, cutoff, u):
    """The energy and the forces, with the slope by a complex step."""
    apart = q[:, None] - q
    apart = apart if box is None else apart - box * np.rint(apart / box)
    r = np.linalg.norm(apart, axis=2) + np.eye(len(q))
    counts = (r < cutoff) & ~np.eye(len(q), dtype=bool)
    push = -u(r + 1e-30j).imag / 1e-30 / r
    return u(r)[counts].sum() / 2, (np.where(counts, push, 0)[..., None] * apart).sum(axis=1)


def shaken(system):
    return system.lattice() + np.random.default_rng(0).normal(0, 0.05, (system.n, system.dim))


@pytest.mark.skipif(not NIST.exists(), reason="needs NIST's configuration")
def test_nist_configuration():
    q = np.loadtxt(NIST, skiprows=2)[:, 1:]
    for system in LennardJones(30, 30 / 512, 3), PairPotential(lennard_jones, 30, box=8, cutoff=3):
        assert system.energy(q) == pytest.approx(-16.7903213046259, abs=1e-11)
        assert system.virial(q) == pytest.approx(-46.2491967463, abs=1e-9)
        assert system.tail_energy == pytest.approx(-0.545166001494571, abs=1e-12)
    with_tail = LennardJones(30, box=8, cutoff=3, tail=True)
    assert with_tail.energy(q + 8 * np.arange(-45, 45).reshape(30, 3)) == pytest.approx(
        -17.33548730612, abs=1e-9
    )
    tail = 16 / 3 * math.pi * (30 / 512) ** 2 * (2 / 3 / 3**9 - 1 / 3**3)
    assert with_tail.pressure(q, 2.0) == pytest.approx((60 - 46.2491967463 / 3) / 512 + tail, abs=1e-11)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.integers(1, 300),
    st.lists(st.sampled_from([2.0, 2.5, 3.0, 4.1, 9.0, 40.0]), min_size=2, max_size=3),
    st.sampled_from(["periodic", "open", "uncut"]),
    st.sampled_from([0.1, 1, 30]),
    st.integers(0, 99),
)
def test_lists_find_every_pair(n, sides, kind, spread, seed):
    def soft(r):
        return np.exp(-2 * r * r)

    box, generator = np.array(sides), np.random.default_rng(seed)
    q = generator.uniform(-spread, spread, (n, len(box))) * box
    q[0] *= 1e6 if kind == "open" and seed % 2 else 1
    cutoff, box = math.inf if kind == "uncut" else 1.0, box if kind == "periodic" else None
    system = PairPotential(soft, n, None, cutoff, box=box, dim=len(sides), periodic=box is not None)
    energy, forces = every_pair(q, box, cutoff, soft)
    assert system.energy(q) == pytest.approx(energy, rel=1e-11, abs=1e-200)
    apart = q[:, None] - q
    r = np.linalg.norm(apart if box is None else apart - box * np.rint(apart / box), axis=2)
    shells = np.histogram(r[~np.eye(n, dtype=bool)], 7, (0, 1))[0]
    assert pair_histogram(q, box, 1.0, 7).tolist() == shells.tolist()
    np.testing.assert_allclose(system.forces(q), forces, atol=1e-9)


def test_units_shift_and_tail_in_the_plane():
    system = LennardJones(200, 0.1, epsilon=3, sigma=2.5, dim=2, shift=True)
    q, cutoff = shaken(system), 6.25

    def u(r):
        return 3 * (lennard_jones(r / 2.5) - lennard_jones(2.5))

    energy, forces = every_pair(q, system.box, cutoff, u)
    assert system.energy(q) == pytest.approx(energy, rel=1e-12)
    np.testing.assert_allclose(system.forces(q), forces, atol=1e-9)
    tail = 12 * math.pi * 0.1 * 200 * cutoff**2 * (2.5**-12 / 10 - 2.5**-6 / 4)
    assert system.tail_energy == pytest.approx(tail, rel=1e-10)


def test_functions_with_branches_tables_and_parameters():
    def morse(r, a=2.0):
        return np.exp(-2 * a * (r - 1)) - 2 * np.exp(-a * (r - 1))

    grid = np.linspace(0.3, 2.6, 30_001)
    spline, table = interpolate.CubicSpline(grid, morse(grid), extrapolate=False), morse(grid)
    for function, params, tolerance in [
        (lambda r, a: math.exp(-2 * a * (r - 1)) - 2 * math.exp(a - a * r) if r < 3 else 0, {"a": 2}, 1e-11),
        (lambda r: spline(r), {}, 1e-7),
        (lambda r: np.interp(r, grid, table), {}, 5e-3),
    ]:
        system = PairPotential(function, 150, 0.8, 2.5, params=params)
        energy, forces = every_pair(q := shaken(system), system.box, 2.5, morse)
        assert system.energy(q) == pytest.approx(energy, rel=tolerance)
        np.testing.assert_allclose(system.forces(q), forces, atol=tolerance)


def test_thirteen_atoms_relax_to_the_icosahedron():
    cluster = pickle.loads(pickle.dumps(LennardJones(13, periodic=False, cutoff=None)))
    best = optimize.minimize(cluster, shaken(cluster).ravel(), jac=lambda q: -cluster.forces(q).ravel())
    assert best.fun == pytest.approx(-44.326801, abs=1e-6)  # Wales and Doye (1997)


@pytest.mark.parametrize(("n", "dim"), [(1, 3), (30, 3), (250, 3), (501, 3), (4000, 3), (7, 2), (401, 2)])
def test_a_lattice_keeps_any_number_apart(n, dim):
    system = LennardJones(n, 1.0, 0.5, dim=dim)
    q = system.lattice()
    assert q.shape == (n, dim)
    assert spatial.KDTree(q, boxsize=system.box).query(q, [2])[0].min() > (1.122 if n == 4000 else 0.9)


@pytest.mark.parametrize(
    "target",
    [
        Target("aarch64-unknown-linux-gnu", "generic"),
        Target("x86_64-unknown-linux-gnu", "x86-64"),
        Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+fma"),
    ],
)
def test_the_kernel_compiles_for_other_processors(target):
    pair = LennardJones(2, periodic=False).pair
    assert "run:" in jit.assembly(
        Kernel(Form(pair.energy, pair.push, 3, True, target.register_width), target).text, target
    )


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: LennardJones(32, 0.8), "cutoff = 2.5 is more than half the box.* n of 100 or more"),
        (lambda: LennardJones(32, box=[9, 9, 4]), "more than half the box, whose side is 4"),
        (lambda: LennardJones(32), "either density or box"),
        (lambda: LennardJones(32, 0.1, box=9), "either density or box"),
        (lambda: LennardJones(500, 0.8, None), "needs a cutoff"),
        (lambda: LennardJones(500, 0.8, dim=4), "dim must be 2 or 3"),
        (lambda: LennardJones(500, -1), "density must be positive"),
        (lambda: LennardJones(2.5, 0.1), "n must be a whole number"),
        (lambda: LennardJones(5, periodic=False, tail=True), "open system has no tail"),
        (lambda: LennardJones(2, box=9).energy(np.zeros((3, 2))), r"shape \(n, dim\) = \(2, 3\)"),
        (lambda: LennardJones(2, box=9).energy([[0, 0, 0], [1, np.nan, 0]]), "q must be finite"),
        (
            lambda: LennardJones(3, box=8).forces([[0, 0, 0], [1, 1, 1], [9, 1, 1]]),
            "particles 1 and 2 overlap",
        ),
        (lambda: PairPotential(lambda r: 1 / r, 9, 0.01, 3, tail=True), "no tail correction"),
        (lambda: PairPotential(lambda r, a: a / r, 9, 0.01, 3), "no value for the parameter 'a'"),
        (lambda: PairPotential(lambda r: [r, r], 9, 0.01, 3), "one number for one distance"),
        (lambda: PairPotential(lambda r: np.log(2 - r), 9, 0.01, 3), "nan at the cutoff"),
        (lambda: PairPotential(lambda r: 1 / r, 9, periodic=False).lattice(), "give the system density="),
        (lambda: PairPotential(9, 0.01, 3), "function must give the energy"),
    ],
)
def test_bad_input_is_named(make, words):
    with pytest.raises((ValueError, TypeError), match=words):
        make()
