import numpy as np
import pytest
import sympy
from checks import assert_covariance, assert_mean
from formulas import assert_same, formula
from scipy import linalg, stats

import itolab as il
from itolab.calculus import NoClosedFormError, moments


@pytest.mark.parametrize(
    ("model", "mean", "variance"),
    [
        (il.models.GeometricBrownianMotion(), "S_0*exp(mu*t)", "S_0**2*exp(2*mu*t)*(exp(sigma**2*t) - 1)"),
        (
            il.models.OrnsteinUhlenbeck(),
            "mu + (X_0 - mu)*exp(-theta*t)",
            "sigma**2*(1 - exp(-2*theta*t))/(2*theta)",
        ),
        (
            il.models.CIR(),
            "theta + (r_0 - theta)*exp(-kappa*t)",
            "sigma**2/kappa*(r_0*(exp(-kappa*t) - exp(-2*kappa*t)) + theta/2*(1 - exp(-kappa*t))**2)",
        ),
        ("dX = sqrt(X*(1 - X))*dW", "X_0", "X_0*(1 - X_0)*(1 - exp(-t))"),
        ("dX = X/2*dt + X ∘ dW", "X_0*exp(t)", "X_0**2*(exp(3*t) - exp(2*t))"),
        (il.models.BrownianBridge(), "0", "t*(1 - t)"),
        ("dX = -t*X*dt + sqrt(2*t)*dW", "X_0*exp(-t**2/2)", "1 - exp(-t**2)"),
        ("dX = W^2*dW", "X_0", "t**3"),
    ],
)
def test_formulas(model, mean, variance):
    found = moments(model)
    assert_same(found.mean(), mean)
    assert_same(found.var(), variance)
    assert not found.var().has(sympy.Integral)


@pytest.mark.parametrize(
    ("noise", "variance", "bond"),
    [
        ("0.02", 2.528482235e-4, 0.8094290808),
        ("0.1*sqrt(r)", 2.205997920e-4, 0.8094045909),
        ("0.4*sqrt(r)", 3.529596672e-3, 0.8274941712),
    ],
)
def test_short_rates_and_their_bonds(noise, variance, bond):
    text = f"dr = 0.5*(0.05 - r)*dt + {noise}*dW"
    found = moments(text, x0=0.03)
    assert (found.mean(1), found.var(1)) == pytest.approx((0.0378693868, variance), rel=1e-9)
    assert moments(f"{text}; dI = r*dt", "exp(-I)", x0=[0.03, 0]).mean(5) == pytest.approx(bond, rel=1e-9)


def test_higher_moments():
    scale = 0.16 * (1 - np.exp(-0.5)) / 2
    law = stats.ncx2(4 * 0.5 * 0.05 / 0.16, 0.03 * np.exp(-0.5) / scale, scale=scale)
    found = moments(il.models.CIR(0.5, 0.05, 0.4), x0=0.03)
    assert found.moment(3, 1) == pytest.approx(law.moment(3), rel=1e-9)
    assert found.moment(4, 1, central=True) == pytest.approx((law.stats("k") + 3) * law.var() ** 2, rel=1e-9)
    jacobi = moments(il.models.Jacobi(2, 0.25, 1), x0=0.9)
    assert jacobi.moment(4, 50) == pytest.approx(stats.beta(1, 3).moment(4), rel=1e-9)


@pytest.mark.parametrize(
    ("model", "x0"),
    [
        (il.models.Heston(0.03, 2, 0.09, 0.5, -0.7), [1.0, 0.04]),
        (il.models.Bates(0.03, 2, 0.09, 0.5, -0.7, 2, -0.1, 0.15), [1.0, 0.04]),
        (il.models.Kou(0.05, 0.2, 2, 0.4, 12, 5), 1.0),
        (il.models.OrnsteinUhlenbeck(2, lambda t: np.interp(t, [0, 0.5, 1], [0, 3, 1]), 0.3), stats.gamma(2)),
    ],
)
def test_against_simulation(model, x0):
    ends = il.simulate(model, [0, 1], x0=x0, paths=100_000, dt=1 / 128, rng=1).x[:, -1].reshape(100_000, -1)
    found = moments(model, x0=x0)
    assert_mean(ends, found.mean(1), bias=1e-4 if np.ndim(x0) else 0.01 * (x0 != 1.0))
    assert_covariance(ends, found.cov(1), bias=1e-3 * bool(np.ndim(x0) == 0 and x0 != 1.0))


def test_a_linear_system_reaches_lyapunovs_solution():
    theta, sigma = np.array([[1, 2, 0], [0.3, 1, 1], [0.5, 0, 2]]), np.array([[1, 0], [1, 2], [0, 3.0]])
    found = moments(il.models.OrnsteinUhlenbeck(theta, 0, sigma), x0=[1, 2, 3])
    steady = linalg.solve_continuous_lyapunov(theta, sigma @ sigma.T)
    assert found.cov(100) == pytest.approx(steady)
    assert found.mean(0.7) == pytest.approx(linalg.expm(-0.7 * theta) @ [1, 2, 3])
    assert found.autocov(100, 100.5) == pytest.approx(steady @ linalg.expm(-0.5 * theta).T)


def test_an_oscillators_formula_serves_both_kinds_of_damping():
    variance = moments("dX = V*dt; dV = -(w^2*X + g*V)*dt + dW", "X").var()
    for g in 1, 5:
        late = complex(variance.subs({"w": 2, "g": g, "t": 60}))
        assert late == pytest.approx(1 / (8 * g))


@pytest.mark.parametrize(
    "model", [il.models.CIR(0.5, 0.05, 0.1), il.models.OrnsteinUhlenbeck([[1, 2], [0, 1]], 0, 1)]
)
def test_a_stationary_start_stays(model):
    law = il.stationary(model)
    found = moments(model, x0=law)
    assert found.var(0.7) == pytest.approx(law.var(), rel=1e-4)
    assert found.mean(0.7) == pytest.approx(law.mean(), rel=1e-4)


def test_two_times():
    assert moments("dX = dW", x0=0).autocov([2, 3], [3, 2]) == pytest.approx([2, 2])
    ou = moments("dX = -X*dt + dW", x0=0)
    assert ou.autocov(1, 2) == pytest.approx(0.159046, abs=1e-6)
    assert_same(ou.autocov(), "exp(-t)*sinh(s)")


def test_numbers_survive_special_and_extreme_values():
    found = moments("dX = -a*X*dt + dW")
    assert found.var([1, 1e3], a=0) == pytest.approx([1, 1e3])
    assert found.var(1, a=1e-14) == pytest.approx(1)
    assert found.var([1e-12, 1e9], a=1e3, X_0=1e9) == pytest.approx([1e-12, 5e-4], rel=1e-8, abs=0)
    assert moments(il.models.GeometricBrownianMotion(0.05, 0.2), x0=1).var(1e5) == np.inf
    pulse = moments("dX = 1000*where(t > 0.7 and t < 0.701, 1, 0)*dt + dW", x0=0)
    assert pulse.mean(10) == pytest.approx(1)


def test_hestons_variance_explodes_when_andersen_and_piterbarg_say():
    kappa, xi, rho = 0.5, 1.0, 0.7
    chi = 2 * rho * xi - kappa
    root = np.sqrt(2 * xi**2 - chi**2)
    time = 2 / root * np.arctan(root / chi)
    before, after = moments(il.models.Heston(0, kappa, 0.04, xi, rho), "S", x0=[1, 0.04]).var(
        [0.999 * time, 1.001 * time]
    )
    assert before < after == np.inf


def test_a_rate_with_no_formula_stays_a_function():
    found = moments(il.models.VariancePreserving(sympy.Function("beta")), x0=0).var()
    assert_same(
        found.replace(lambda f: f.is_Function and str(f.func) == "beta", lambda f: 3).doit(),
        formula("1 - exp(-3*t)"),
    )


@pytest.mark.parametrize("model", ["dX = X^2*dW", "dX = (X - X^3)*dt + dW", il.models.SABR()])
def test_other_processes_are_refused(model):
    # The first is a strict local martingale, whose mean falls though it has no drift.
    with pytest.raises(NoClosedFormError, match="not a polynomial process"):
        moments(model)


def test_bad_input():
    with pytest.raises(ValueError, match="value for X_0, a"):
        moments("dX = -a*X*dt + dW").mean(1)
    with pytest.raises(ValueError, match="outside the domain"):
        moments(il.models.CIR(), x0=-1)
    with pytest.raises(ValueError, match="acts as a wall"):
        moments("dX = -2*dt + sqrt(X)*dW", x0=1)
    with pytest.raises(ValueError, match="acts as a wall"):
        moments("dX = a*dt + sqrt(X)*dW", x0=1).mean(1, a=-2)
    with pytest.raises(ValueError, match="before the first time"):
        moments("dX = dW", x0=0).var(-1)


@pytest.mark.parametrize(
    ("text", "jumps", "cause"),
    [
        ("dX = (1 - X)*dt + 0.5*sqrt(X)*dW + dN", il.Jumps(3, -0.5), "acts as a wall"),
        ("dX = (1 - X)*dt + 0.5*sqrt(X)*dW + dN", il.Jumps("X", "normal"), "acts as a wall"),
        ("dX = -X*dt + dW + dN", il.Jumps("X", 0.5), "would be negative below X = 0"),
        ("dX = (1 - X)*dt + dN", il.Jumps("X", -0.5), "would be negative below X = 0"),
    ],
)
def test_jumps_that_leave_their_formulas_are_refused(text, jumps, cause):
    with pytest.raises(ValueError, match=cause):
        il.calculus.moments(il.SDE.parse(text, jumps=jumps), x0=1)


@pytest.mark.parametrize("noise", ["", "+ sqrt(X)*dW"])
def test_jumps_that_excite_themselves_keep_their_mean(noise):
    model = il.SDE.parse(f"dX = (1 - X)*dt {noise} + 0.5*dN", jumps=il.Jumps("X", "exponential"))
    assert il.calculus.moments(model, x0=1).mean(2) == pytest.approx(2 - np.exp(-1))
