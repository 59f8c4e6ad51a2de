import numpy as np
import pytest
from checks import assert_law
from scipy import integrate, stats

import itolab as il


@pytest.mark.parametrize("theta", [2.0, -0.5])
def test_a_linear_equation_has_the_variance_of_its_wiener_integral(theta):
    law = il.density(
        il.SDE.parse("dX = k*(1 - X)*dt + 0.7*dW", k=1, hurst=0.8), 2.5, t0=1, x0=3, params={"k": theta}
    )

    def inner(s):
        return (
            np.exp(-theta * s)
            * integrate.quad(lambda u: np.exp(-theta * u), 0, s, weight="alg", wvar=(0, -0.4))[0]
        )

    assert law.method == "exact"
    assert law.mean() == pytest.approx(1 + 2 * np.exp(-1.5 * theta))
    assert law.std() ** 2 == pytest.approx(0.49 * 2 * 0.8 * 0.6 * integrate.quad(inner, 0, 1.5)[0], rel=1e-6)


@pytest.mark.parametrize(
    "model",
    [il.models.FractionalOU(2, 1, 0.5, 0.2), il.models.FractionalGBM(0.1, 0.4, 0.3)],
    ids=["ou", "gbm"],
)
def test_paths_follow_the_closed_form(model):
    assert_law(il.simulate(model, [0, 3], x0=2, paths=20_000, rng=1).x[:, -1], il.density(model, 3, x0=2).cdf)


def test_the_law_settles():
    model = il.models.FractionalOU(2, 1, 0.5, 0.2)
    settled, late = il.stationary(model), il.density(model, 1e4, x0=0)
    assert (settled.mean(), settled.std()) == pytest.approx((late.mean(), late.std()))
    with pytest.raises(ValueError, match="only for the Ornstein-Uhlenbeck"):
        il.stationary(il.models.FractionalBrownian(hurst=0.3))


def test_other_models_are_simulated():
    law = il.density(il.SDE.parse("dX = sqrt(1 + X^2)*dW", hurst=0.7), 2, x0=0, tol=0.01, rng=1)
    x = np.linspace(-5, 5, 21)
    assert law.method == "simulation"
    assert np.abs(law.cdf(x) - stats.norm.cdf(np.arcsinh(x), scale=2**0.7)).max() < 1.5 * law.error < 0.03

    rough = il.density(il.models.RoughBergomi(0.1, 1, -0.5, 0.04), 1, x0=1, tol=0.02, rng=1).marginal("V")
    v = np.geomspace(0.002, 0.3, 21)
    assert np.abs(rough.cdf(v) - stats.norm.cdf(np.log(v / 0.04) + 0.5)).max() < 0.03
