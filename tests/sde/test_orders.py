"""Every scheme's declared orders, and separately its limit, on each kind of noise and in both calculi.

The truth owes nothing to the library. Each problem is a system in Z whose moments obey closed equations,
which SymPy derives and SciPy solves. The schemes are given the nonlinear equation of X = asinh(Z).
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
import pytest
import sympy as sp
from numpy.polynomial.hermite_e import hermegauss
from scipy.integrate import solve_ivp

import itolab as il
from itolab.core.grid import Grid, Times
from itolab.expr.nodes import symbol
from itolab.expr.tensor import Tensor
from itolab.sde.coefficients import TIME
from itolab.sde.increments import Increments
from itolab.sde.schemes import deterministic
from itolab.sde.schemes.choice import choose_scheme
from itolab.sde.schemes.runge_kutta import CLASSICAL, SHARK, SYMMETRIC
from itolab.sde.simulation import prepare

START, END = 0.3, 1.7
t, U, V = sp.symbols("t U V")


class System(NamedTuple):
    """``dZ = drift dt + noise dW``. ``only`` names the schemes that it is for, if not all the general ones."""

    drift: str
    noise: str
    z0: tuple = (0.8, -0.5)
    rho: float = 0.0
    warped: bool = True
    only: tuple = ()


SYSTEMS = {
    "additive": System("[cos(t) - U, U**2 - V]", "[[1 + sin(2*t)/2, 0], [t/3, 0.8]]", rho=0.5, warped=False),
    "additive-own": System("[cos(t) - U, U**2 - V]", "[[1 + sin(2*t)/2, 0], [0, t/2]]", warped=False),
    "scalar": System("[cos(t) - U/2]", "[[0.6*U + 0.5 + t/3]]", (0.8,)),
    "shared": System("[V - U/2, t - U/3 - V]", "[[0.5*U + 0.6*V], [0.7 - 0.4*t*U]]"),
    "diagonal": System("[V - U/2, t - U/3 - V]", "[[0.6*U + t/2, 0], [0, 0.8 - 0.5*V]]"),
    "commutative": System(
        "[V - U, t - U/3 - V]", "[[0.5*U + 0.6*V, 0.6*t*V], [0.2*V - 0.3*U, -0.3*t*(U + V)]]", rho=-0.4
    ),
    "general": System("[V - U/2, t - U/3 - V]", "[[0.4*U + 0.7*V, 0.3*t], [0.5, 0.3*V - 0.7*U]]", rho=0.4),
    "ode": System("[2*V - t*U, cos(t) - 3*U]", "[[0], [0]]", only=("dopri5", "extrapolation")),
    "langevin": System("[V, cos(t) - 2*U - 0.7*V]", "[[0], [1 + t/3]]", warped=False, only=("baoab",)),
    "cir": System("[0.6 - 1.5*U]", "[[0.9*sqrt(U)]]", (0.8,), warped=False, only=("qe", "exact")),
    "cir-at-zero": System("[0.2 - U]", "[[1.2*sqrt(U)]]", (0.8,), warped=False, only=("qe", "exact")),
    "heston": System(
        "[0.1 - V/2, 0.5 - 2*V]", "[[sqrt(V), 0], [0, 0.9*sqrt(V)]]", (0.2, 0.5), -0.7, False, ("qe",)
    ),
    "constant": System("[1, -0.5]", "[[1, 0.5], [0, 2]]", rho=0.3, warped=False, only=("exact",)),
    "geometric": System("[U/5, -V]", "[[U/3, U/5], [0, V/2]]", rho=-0.6, warped=False, only=("exact",)),
    "ou": System("[1 - U, -3*V]", "[[1, 0], [0, 2]]", warped=False, only=("exact",)),
    "linear": System("[t*V - U, 1 - 2*U]", "[[1, t], [0, 2]]", rho=0.3, warped=False, only=("exact",)),
}
SPECIAL = {name for system in SYSTEMS.values() for name in system.only}


class Benchmark:
    def __init__(self, system, calculus):
        self.system, size = system, len(system.z0)
        self.z = z = sp.Matrix([U, V][:size])
        drift, noise = sp.Matrix(sp.sympify(system.drift)), sp.Matrix(sp.sympify(system.noise))
        corr = sp.Matrix(noise.cols, noise.cols, lambda i, j: 1 if i == j else system.rho)
        self.covariance, self.drift = noise * corr * noise.T, drift
        if calculus == "stratonovich":
            for j, k in itertools.product(range(noise.cols), repeat=2):
                self.drift += corr[j, k] * noise[:, j].jacobian(z) * noise[:, k] / 2

        slope = sp.diag(*[1 / sp.sqrt(1 + v**2) if system.warped else 1 for v in z])
        drift, noise = slope * drift, slope * noise
        if calculus == "ito":
            drift += sp.Matrix([slope[i, i].diff(z[i]) * self.covariance[i, i] / 2 for i in range(size)])
        warp = {v: sp.sinh(v) for v in z if system.warped}
        lines = [
            f"d{z[i]} = ({drift[i].xreplace(warp)})*dt"
            + "".join(f" + ({g.xreplace(warp)})*dW{k}" for k, g in enumerate(noise[i, :]) if g != 0)
            for i in range(size)
        ]
        lines += [f"dW0*dW1 = {system.rho}*dt"] * bool(system.rho)
        self.model = il.SDE.parse("\n".join(lines), calculus=calculus)
        self.x0 = list(np.arcsinh(system.z0) if system.warped else system.z0)
        self.problem = prepare(self.model, self.x0, 1, Times(START, END, 1), 0)
        self.powers = [p for p in itertools.product(range(4), repeat=size) if 0 < sum(p) <= 3]

    def monomials(self, x):
        z = np.sinh(x) if self.system.warped else x
        return np.prod(z.reshape(len(z), 1, -1) ** np.array(self.powers), axis=2)

    @functools.cached_property
    def _moment_equations(self):
        powers, rows = list(self.powers), []
        for power in powers:  # it grows until the equations close
            f = sp.Matrix([sp.prod(v**k for v, k in zip(self.z, power, strict=True))])
            rate = (f.jacobian(self.z) * self.drift)[0] + (
                sp.hessian(f[0], self.z) * self.covariance
            ).trace() / 2
            rows.append(sp.Poly(sp.expand(rate), *self.z).as_dict())
            powers += [p for p in rows[-1] if p not in powers]
        return powers, sp.lambdify(t, sp.Matrix([[row.get(p, 0) for p in powers] for row in rows]))

    @functools.cache  # noqa: B019
    def moments(self, end):
        powers, matrix = self._moment_equations
        first = np.prod(np.array(self.system.z0) ** np.array(powers), axis=1)
        solved = solve_ivp(lambda s, m: matrix(s) @ m, (START, end), first, "DOP853", rtol=1e-13, atol=1e-14)
        return solved.y[: len(self.powers), -1]


@functools.cache
def benchmark(name, calculus):
    return Benchmark(SYSTEMS[name], calculus)


def cases():
    for (name, system), calculus in itertools.product(SYSTEMS.items(), ("ito", "stratonovich")):
        problem = benchmark(name, calculus).problem
        for scheme in il.schemes():
            is_meant = scheme.name in system.only if system.only else scheme.name not in SPECIAL
            if is_meant and scheme.applies(problem) and choose_scheme(problem, scheme.name) is scheme:
                yield scheme, name, calculus


CASES = list(cases())


def strong_order(scheme, bench):
    counts = [8, 16, 32, 64] if scheme.embedded else [32, 64, 128, 256]
    return il.convergence(
        bench.model,
        (START, END),
        x0=bench.x0,
        method=scheme.name,
        dt=(END - START) / np.array(counts),
        paths=None if scheme.embedded else 512,
        rng=1,
    ).strong.order


def weak_order(scheme, bench):
    """One less than the order of one step's error in the moments. Quadrature leaves no sampling noise."""
    equation, h = bench.problem.equation, symbol("h")
    m = equation.noises
    rules = [hermegauss(8)] * m + [hermegauss(4)] * m
    nodes, weights = (np.array(list(itertools.product(*part))) for part in zip(*rules, strict=True))
    weights = weights.prod(axis=1) / weights.prod(axis=1).sum()
    normals = [symbol(f"normal{k}") for k in range(2 * m)]
    w = Increments(h, Tensor.of(normals[:m]), Tensor.of(normals[m:]))
    step, errors = scheme.step(equation, TIME, equation.x, h, w).parts(), []
    for length in 2.0**-8, 2.0**-10:
        scaled = nodes * np.repeat([length**0.5, (length / 12) ** 0.5], m)
        inputs = {node.attr: values for node, values in zip(normals, scaled.T, strict=True)}
        inputs |= scheme.arguments(bench.problem, Grid(Times(START, END, 1), 1), given=False, replay=False)
        x = bench.problem.evaluate(step, START, bench.problem.start, h=length, **inputs)
        errors.append(np.linalg.norm(weights @ bench.monomials(x) - bench.moments(START + length)))
    return math.log(errors[0] / errors[1], 4) - 1


@pytest.mark.parametrize(
    ("scheme", "name", "calculus"), CASES, ids=[f"{s.name}-{name}-{calculus}" for s, name, calculus in CASES]
)
def test_declared_orders_and_limit(scheme, name, calculus):
    bench = benchmark(name, calculus)
    strong = scheme.weak_order if scheme.embedded else scheme.strong_order.get(bench.problem.noise_kind)
    if strong is not None:
        # A term of higher order may still show, but never enough to reach the next order.
        assert strong - 0.12 < strong_order(scheme, bench) < strong + 0.4
    if not (scheme.is_exact or scheme.embedded):
        assert weak_order(scheme, bench) > scheme.weak_order - 0.05

    # QE draws a square-root process with its exact mean and variance, however long the step.
    is_unbiased = scheme.is_exact or bench.problem.structure.square_root
    dt = 0.7 if is_unbiased else 2.0**-7 if scheme.weak_order == 1 else 2.0**-5
    paths = 2 if scheme.embedded else 30_000
    p = il.simulate(bench.model, [START, END], x0=bench.x0, method=scheme.name, dt=dt, paths=paths, rng=2)
    up_to_second = np.sum(bench.powers, axis=1) <= 2
    values, true = bench.monomials(p.x[:, -1])[:, up_to_second], bench.moments(END)[up_to_second]
    bias = 0 if is_unbiased else 2 * dt**scheme.weak_order * np.abs(true).max()
    np.testing.assert_array_less(
        np.abs(values.mean(axis=0) - true), 4 * values.std(axis=0) / paths**0.5 + bias
    )


def test_the_table_reaches_every_declared_trait():
    reached = {(s, benchmark(name, calculus).problem.noise_kind, calculus) for s, name, calculus in CASES}
    assert {scheme for scheme, _, _ in reached} == set(il.schemes())
    for scheme in il.schemes():
        assert set(itertools.product([scheme], scheme.strong_order, ("ito", "stratonovich"))) <= reached


def square(rows):
    return np.array([np.pad(np.array(row, float), (0, len(rows) - len(row))) for row in rows])


def test_shark_meets_its_order_conditions():
    b, times, dw, area = map(np.array, (SHARK.b, square(SHARK.a).sum(axis=1), SHARK.increment, SHARK.area))
    # The stages must match ∫W dt = h (dW/2 + H) and, in the mean, ∫W² dt = h²/2.
    found = [b.sum(), b @ times, b @ dw, b @ area, b @ (dw**2 + area**2 / 12)]
    np.testing.assert_allclose(found, [1, 1 / 2, 1 / 2, 1, 1 / 2], atol=1e-14)


def test_the_classical_table_matches_the_mean_of_the_squared_path():
    a, b = square(CLASSICAL.a), np.array(CLASSICAL.b)
    shifts = np.array([CLASSICAL.increment, CLASSICAL.area, CLASSICAL.spread])
    # Given dW and H, the path is a parabola plus a part whose variance has the mean h/15.
    s, weights = np.polynomial.legendre.leggauss(4)
    s, weights = (s + 1) / 2, weights / 2
    parabola = np.array([s, 6 * s * (1 - s), 0 * s])
    for ours, true in (b, 1), (b * a.sum(axis=1), s), (b @ a, 1 - s):
        np.testing.assert_allclose(shifts @ ours, parabola @ (weights * true), atol=1e-14)
    squares = parabola * weights @ parabola.T + np.diag([0, 0, 1 / 15])
    np.testing.assert_allclose(shifts * b @ shifts.T, squares, atol=1e-14)


def test_the_diagonal_table_meets_roesslers_order_conditions():
    a0, b0, a1, b1 = map(square, SYMMETRIC[:4])
    alpha, beta, e = np.array(SYMMETRIC.alpha), np.array(SYMMETRIC.beta), np.ones(4)
    found = alpha @ np.array([e, a0 @ e, b0 @ e, (b0 @ e) ** 2]).T
    np.testing.assert_allclose(found, [1, 1 / 2, 1, 3 / 2], atol=1e-14)
    found = np.array([e, b1 @ e, a1 @ e, (b1 @ e) ** 2, b1 @ b1 @ e]) @ beta.T
    wanted = [[1, 0, 0, 0], [0, 1, 0, 0], [1, 0, -1, 0], [1, 0, -1, 2], [0, 0, 0, 1]]
    np.testing.assert_allclose(found, wanted, atol=1e-14)
    assert (beta[0] / 2 + beta[2] / 3) @ a1 @ b0 @ e == pytest.approx(0, abs=1e-14)


def rooted_trees(order):
    """Each tree is the sorted tuple of its root's subtrees."""
    if order == 1:
        return {()}
    return {
        tuple(sorted((*trunk, branch)))
        for k in range(1, order)
        for trunk in rooted_trees(order - k)
        for branch in rooted_trees(k)
    }


def test_dormand_prince_meets_butchers_conditions_to_orders_five_and_four():
    a = square(deterministic.STAGES)

    def terms(tree):
        """The tree's elementary weights, its size and its density."""
        weights, size, density = np.ones(len(a)), 1, 1
        for branch_weights, branch_size, branch_density in map(terms, tree):
            weights, size, density = (
                weights * (a @ branch_weights),
                size + branch_size,
                density * branch_density,
            )
        return weights, size, density * size

    def misfit(b, order):
        return max(abs(b @ weights - 1 / density) for weights, _, density in map(terms, rooted_trees(order)))

    assert [len(rooted_trees(order)) for order in range(1, 6)] == [1, 1, 2, 4, 9]
    np.testing.assert_allclose(a.sum(axis=1), deterministic._TIMES, atol=1e-14)
    assert max(misfit(a[-1], order) for order in range(1, 6)) < 1e-14
    embedded = a[-1] - deterministic.ERROR
    assert max(misfit(embedded, order) for order in range(1, 5)) < 1e-14 < 1e-5 < misfit(embedded, 5)


def assert_mean(values, true):
    assert abs(values.mean() - true) < 4 * values.std() / len(values) ** 0.5


@pytest.mark.parametrize("steps", [1, 3])
def test_levy_areas_have_the_moments_of_their_law(steps):
    model, h = il.SDE.parse("dX = dW1; dY = dW2; dA = -0.5*Y*dW1 + 0.5*X*dW2"), 0.7
    x, y, area = (
        il.simulate(model, [0, h], x0=0, method="milstein", dt=h / steps, paths=10**6, rng=3).x[:, -1].T
    )
    assert_mean(area**2, h**2 / 4)
    assert_mean(area**4, 5 * h**4 / 16)
    assert_mean((area + x * y / 2) ** 2, h**2 / 2)
    # Given the increments the variance is h (h + x² + y²)/12.
    assert_mean(area**2 * (x**2 + y**2), 5 * h**3 / 6)


def test_one_step_has_the_joint_law_of_w_and_its_time_integral():
    model, h = il.SDE.parse("dX = dW; dY = X*dt"), 0.7
    w, integral = il.simulate(model, [0, h], x0=0, method="sra", dt=h, paths=10**6, rng=4).x[:, -1].T
    assert_mean(w * integral, h**2 / 2)
    assert_mean((integral - w * h / 2) ** 2, h**3 / 12)
