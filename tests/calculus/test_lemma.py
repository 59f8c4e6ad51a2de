import pickle

import numpy as np
import pytest
import sympy
from checks import assert_mean
from formulas import assert_same, formula
from hypothesis import given, settings
from hypothesis import strategies as st

import itolab as il
from itolab import calculus

GBM = "dX = mu*X*dt + sigma*X*dW"
PAIR = "dX = a*X*dt + p*X*dW1; dY = b*Y*dt + q*Y*dW2; dW1*dW2 = rho*dt"


@pytest.mark.parametrize(
    ("model", "f", "drift", "diffusion"),
    [
        (GBM, "log(X)", "mu - sigma**2/2", "sigma"),
        (GBM, "1/X", "(sigma**2 - mu)/X", "-sigma/X"),
        (GBM, lambda t, x: np.exp(-t) * x**2, "(2*mu + sigma**2 - 1)*exp(-t)*X**2", "2*sigma*exp(-t)*X**2"),
        (GBM, formula("X**n"), "n*X**n*(mu + (n - 1)*sigma**2/2)", "n*sigma*X**n"),
        ("W^3", None, "3*W", "3*W**2"),
        ("exp(a*W - a^2*t/2)", None, "0", "a*exp(a*W - a**2*t/2)"),
        ("t*B1*B2", None, "B1*B2", "[t*B2, t*B1]"),
        ("max(W, 0)^2", None, "1", "2*W"),
        ("dX = X ∘ dW", "log(X)", "0", "1"),
        (PAIR, "X*Y", "X*Y*(a + b + rho*p*q)", "[p*X*Y, q*X*Y]"),
        (PAIR, "X/Y", "X/Y*(a - b + q**2 - rho*p*q)", "[p*X/Y, -q*X/Y]"),
        (il.SDE(lambda t, x: -x, lambda t, x: 0.5), "X^2", "1/4 - 2*X**2", "X"),
    ],
)
def test_itos_lemma(model, f, drift, diffusion):
    found = calculus.ito(model, f)
    assert_same(found.drift, drift)
    assert_same(found.diffusion, diffusion)


TERMS = st.lists(
    st.sampled_from(["1", "X", "Y", "X*Y", "sin(X)", "t*Y^2", "exp(-X)"]), min_size=1, max_size=2
)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(TERMS.map(" + ".join), min_size=6, max_size=6))
def test_the_lemma_equals_its_matrix_form(parts):
    a, b, g, h, k, f = parts
    text = f"dX = ({a})*dt + ({g})*dW1 + ({h})*dW2; dY = ({b})*dt + ({k})*dW2; dW1*dW2 = 0.3*dt"
    a, b, g, h, k, function = map(formula, parts)
    function, state = function * formula("X"), sympy.symbols("X Y")
    noise, slope = sympy.Matrix([[g, h], [0, k]]), sympy.Matrix([function]).jacobian(state)
    spread = noise * sympy.Matrix([[1, 0.3], [0.3, 1]]) * noise.T
    drift = function.diff("t") + slope.dot([a, b]) + (spread * sympy.hessian(function, state)).trace() / 2
    found = calculus.ito(text, f"({f})*X")
    assert_same(found.drift, drift)
    assert_same(found.diffusion, slope * noise)


@pytest.mark.parametrize(
    ("model", "f", "x0", "forward"),
    [
        (il.models.Heston(0.03, 2, 0.09, 0.2, -0.7), "log(S)", [1.0, 0.09], lambda x: [np.log(x[0]), x[1]]),
        (il.models.CIR(2, 1, 0.3), "sqrt(r)", 1.0, np.sqrt),
        (il.models.OrnsteinUhlenbeck(1, 0.2, 0.3), "exp(t)*X^3 + 1", 2.0, None),
    ],
)
def test_the_new_model_follows_the_same_path(model, f, x0, forward):
    new = calculus.ito(model, f).model
    noise = np.random.default_rng(0).normal(0, 0.01, (5, 10_000, *np.shape(x0)))
    start = 9.0 if forward is None else forward(x0)
    old, mapped = (
        il.simulate(m, [0, 1], x0=x, dt=1e-4, method="euler", noise=noise, paths=5).x[:, -1].T
        for m, x in ((model, x0), (new, start))
    )
    assert mapped == pytest.approx(np.array(np.e * old**3 + 1 if forward is None else forward(old)), abs=0.02)


def test_jumps_pass_into_the_new_model():
    model = calculus.ito(il.models.Merton(0.05, 0.2, 3, -0.1, 0.15), "log(S)").model
    ends = il.simulate(model, [0, 1], x0=0, paths=20_000, rng=1).x[:, -1]
    assert_mean(np.exp(ends), np.exp(0.05))
    assert_mean((ends - ends.mean()) ** 2, 0.04 + 3 * (0.01 + 0.0225))


def test_the_two_calculi():
    assert_same(calculus.to_ito("dX = sin(X) ∘ dW").drift, "sin(X)*cos(X)/2")
    ringed = calculus.to_stratonovich(il.models.Heston())
    assert_same(ringed.drift, "[S*(r - V/2 - rho*xi/4), kappa*(theta - V) - xi**2/4]")
    assert_same(calculus.to_ito(ringed.model).drift, "[r*S, kappa*(theta - V)]")


@pytest.mark.parametrize(
    ("model", "function", "drift"),
    [
        (GBM, "log(X)/sigma", "mu/sigma - sigma/2"),
        (il.models.CIR(), "2*sqrt(r)/sigma", "(2*kappa*theta/sigma**2 - 1/2)/Y - kappa*Y/2"),
        (
            il.models.Jacobi(),
            "asin(2*X - 1)/sigma",
            "kappa*(2*theta - 1 - sin(sigma*Y))/(sigma*cos(sigma*Y)) + sigma*tan(sigma*Y)/2",
        ),
    ],
)
def test_lamperti(model, function, drift):
    found = calculus.lamperti(model)
    assert_same(found.function, function)
    assert found.diffusion == 1
    assert_same(calculus.to_ito(found.model).drift, drift)


def test_the_generator():
    assert_same(calculus.generator(PAIR)("X*Y"), "X*Y*(a + b + rho*p*q)")
    assert_same(calculus.generator(il.models.Merton(), "S"), "mu*S")
    assert_same(calculus.generator(il.models.Kou(0.05, 0.2, 1, 0.4, 10, 5), "S"), "S/20")


def test_known_densities_solve_the_forward_equation():
    heat = calculus.fokker_planck("dX = mu*dt + sigma*dW")
    assert heat.residual("exp(-(X - mu*t)^2/(2*sigma^2*t))/sqrt(t)") == 0
    assert heat.residual("exp(-(X + mu*t)^2/(2*sigma^2*t))/sqrt(t)") != 0
    gamma = "r^(2*kappa*theta/sigma^2 - 1)*exp(-2*kappa*r/sigma^2)"
    assert calculus.fokker_planck(il.models.CIR()).residual(gamma) == 0
    correlated = calculus.fokker_planck("dX = dW1; dY = dW2; dW1*dW2 = rho*dt")
    assert correlated.residual("exp(-(X^2 - 2*rho*X*Y + Y^2)/(2*t*(1 - rho^2)))/t") == 0


def test_black_and_scholes_solve_the_backward_equation():
    d1, d2 = (f"(log(S/K) + (r {sign} sigma^2/2)*(9 - t))/(sigma*sqrt(2*(9 - t)))" for sign in "+-")
    call = f"S*erfc(-{d1})/2 - K*exp(-r*(9 - t))*erfc(-{d2})/2"
    assert calculus.backward("dS = r*S*dt + sigma*S*dW", discount="r").residual(call) == 0
    assert calculus.backward("dS = r*S*dt + sigma*S*dW").residual(call) != 0


def test_a_wall_gives_a_condition():
    model = il.SDE.parse("dX = -dt + dW", boundary=il.Reflect(0))
    pde = calculus.fokker_planck(model)
    (condition,) = pde.conditions
    assert condition.lhs.replace(pde.unknown.func, lambda t, x: sympy.exp(-2 * x)).doit() == 0
    assert "[∂u/∂X at X = 0] = 0" in repr(calculus.backward(model))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: calculus.ito("dW/dt"), "no derivative"),
        (lambda: calculus.ito("abs(W)"), "local time"),
        (lambda: calculus.ito(GBM, "floor(X)"), "steps"),
        (lambda: calculus.ito(GBM, "log(x)"), "Did you mean 'X'"),
        (lambda: calculus.ito(GBM, "__import__('os')"), "."),
        (lambda: calculus.ito("dX = -X*dt + dW", "X^2").model, "one-to-one"),
        (lambda: calculus.ito(il.SDE.parse("dX = dW", boundary=il.Reflect(0)), "X^2"), "boundary"),
        (lambda: calculus.ito("dX = dW; X >= 0", "X^2"), "acts as a wall"),
        (lambda: calculus.lamperti(il.models.Heston()), "noise in S depends on V"),
        (lambda: calculus.generator("dX = W*dW"), "not Markov"),
        (lambda: calculus.ito(GBM, "X^100000"), "exponent"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_results_print_as_latex_and_pickle():
    found = pickle.loads(pickle.dumps(calculus.ito(GBM, "log(X)")))
    assert r"dY = \left(\mu - \frac{\sigma^{2}}{2}\right)\, dt + \sigma\, dW" in found._repr_latex_()
    assert found.model.states == ("Y",)
    assert r"\frac{\partial}{\partial X}\left[X p" in calculus.fokker_planck(GBM).latex()


def test_jumps_bring_density_from_where_they_started():
    pde = calculus.fokker_planck(il.SDE.parse("dX = X*dN", jumps=il.Jumps(3, 1.0)))
    (_, x), p = pde.unknown.args, pde.unknown
    assert sympy.expand(pde.rhs.doit() - 3 * (p.subs(x, x / 2) / 2 - p)) == 0
    assert "E[" in repr(calculus.fokker_planck(il.models.Merton()))
