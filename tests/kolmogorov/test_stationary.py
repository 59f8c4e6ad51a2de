import math

import numpy as np
import pytest
from checks import assert_law, assert_mean
from scipy import integrate, stats

import itolab as il

parse = il.SDE.parse
WELL = parse("dX = (X - X^3)*dt + sqrt(2*D)*dW", D=0.125)
RING = il.Periodic(-math.pi, math.pi)

KNOWN = {
    "normal": (parse("dX = 2*(10000 - X)*dt + 0.003*dW"), stats.norm(1e4, 0.0015)),
    "gamma": (parse("dX = 0.5*(0.04 - X)*dt + sqrt(X)*dW"), stats.gamma(0.04)),
    "beta": (parse("dX = (0.3 - X)*dt + sqrt(X*(1 - X))*dW"), stats.beta(0.6, 1.4)),
    "logistic growth": (parse("dX = X*(1 - X)*dt + 0.5*X*dW"), stats.gamma(7, scale=1 / 8)),
    "no variance": (parse("dX = (1 - X)*dt + 2*X*dW"), stats.invgamma(1.5, scale=0.5)),
    "student": (parse("dX = -X*dt + sqrt(1 + X^2)*dW"), stats.t(3, scale=3**-0.5)),
    "barely a variance": (parse("dX = -1.525*X/(2.05 + X^2)*dt + dW"), stats.t(2.05)),
    "barely a mean": (parse("dX = (1 - 0.05*X)*dt + sqrt(2)*X*dW"), stats.invgamma(1.05)),
    "laplace": (parse("dX = -sign(X)*dt + dW"), stats.laplace(0, 0.5)),
    "on a floor": (il.SDE(-1, 1, boundary=il.Reflect(3)), stats.expon(3, 0.5)),
    "von Mises": (parse("dX = -sin(X)*dt + dW").replace(boundary=RING), stats.vonmises(2)),
}


@pytest.mark.parametrize("method", [None, "quadrature"])
@pytest.mark.parametrize(("model", "truth"), KNOWN.values(), ids=KNOWN)
def test_known_laws(model, truth, method):
    law, levels = il.stationary(model, method=method), np.array([0.001, 0.1, 0.5, 0.9, 0.999])
    x = truth.ppf(levels)
    np.testing.assert_allclose(law.pdf(x), truth.pdf(x), rtol=1e-7)
    np.testing.assert_allclose(law.cdf(x), levels, atol=1e-8)
    np.testing.assert_allclose(truth.cdf(law.quantile(levels)), levels, atol=1e-8)
    assert (law.mean(), law.var()) == pytest.approx((truth.mean(), truth.var()), rel=1e-7, abs=1e-10)


def test_double_well_values():
    law = il.stationary(WELL)
    assert (math.exp(law.log_z), law.var()) == pytest.approx((10.42532789, 0.8521361522), rel=1e-9)
    assert il.stationary(WELL, params={"D": 0.05}).var() == pytest.approx(0.9368339404, rel=1e-9)
    assert il.stationary(WELL, params={"D": 1e-5}).cdf(0) == pytest.approx(0.5, abs=1e-8)
    assert il.stationary(WELL, method="pde").var() == pytest.approx(0.8521361522, rel=1e-5)
    np.testing.assert_allclose(law.score([-2, 0.5, 7]), [48, 3, -2688], rtol=1e-8)


def test_it_serves_as_a_start_and_stays():
    law = il.stationary(WELL)
    paths = il.simulate(WELL, [0, 1], x0=law, paths=20_000, rng=1)
    assert_law(paths.x[:, 0], law.cdf)
    assert_mean(paths.x[:, 1] ** 4, 0.9771361522, bias=0.005)
    x = np.linspace(-2, 2, 21)
    np.testing.assert_allclose(il.density(WELL, 1, x0=law).pdf(x), law.pdf(x), atol=1e-4)


def test_lyapunov_with_noise_in_one_coordinate():
    law = il.stationary(parse("dX = Y*dt; dY = (4 - 4*X - 0.5*Y)*dt + dW"))
    np.testing.assert_allclose(law.mean(), [1, 0], atol=1e-14)
    np.testing.assert_allclose(law.cov(), [[0.25, 0], [0, 1]], atol=1e-14)


def test_langevin_models_have_boltzmanns_law():
    law = il.stationary(il.models.Langevin(lambda q: q**4 / 4 - q**2 / 2 + 1, friction=0.3, beta=8, mass=2))
    np.testing.assert_allclose(law.var(), [0.8521361522, 0.25], rtol=1e-8)
    assert law.log_z == pytest.approx(math.log(10.42532789 * math.sqrt(math.pi / 2)) - 8, abs=1e-8)
    hat = il.stationary(il.models.OverdampedLangevin(lambda q: (q @ q - 1) ** 2, beta=3, dim=2))
    assert hat.log_z == pytest.approx(
        math.log(math.pi * math.sqrt(math.pi / 3) * stats.norm.cdf(6**0.5)), abs=1e-5
    )
    moving = il.stationary(il.models.Langevin(lambda q: (q @ q - 1) ** 2, beta=3, dim=2))
    np.testing.assert_allclose(moving.var(), [*hat.var(), 1 / 3, 1 / 3], rtol=1e-6)
    assert moving.sample(5, rng=0).shape == (5, 4)


def test_a_current_in_the_plane():
    """A rotation leaves the law of the radial motion as it is."""
    radial = "dX = ({}*Y + X - X*(X^2 + Y^2))*dt + 0.5*dW1; dY = ({}*X + Y - Y*(X^2 + Y^2))*dt + 0.5*dW2"
    turning, still = il.stationary(parse(radial.format(-1, 1))), il.stationary(parse(radial.format(0, 0)))
    assert (turning.method, still.method) == ("pde", "quadrature")
    x = still.sample(200, rng=0)
    np.testing.assert_allclose(turning.pdf(x), still.pdf(x), atol=1e-3 * still.pdf(x).max())


def test_a_cross_term():
    model = parse("dX = -X*dt + dW1; dY = -2*Y*dt + dW2; dW1*dW2 = 0.6*dt")
    np.testing.assert_allclose(il.stationary(model, method="pde").cov(), [[0.5, 0.2], [0.2, 0.25]], atol=1e-4)


def test_currents_on_a_line():
    tilted = il.stationary(parse("dX = (0.5 - sin(X))*dt + dW").replace(boundary=RING))

    def height(x):
        return integrate.quad(
            lambda y: math.exp(x - y + 2 * math.cos(x) - 2 * math.cos(y)), x, x + 2 * math.pi
        )[0]

    assert tilted.pdf(0.5) / tilted.pdf(-2) == pytest.approx(height(0.5) / height(-2), rel=1e-3)
    # The mean drift of a neuron that is reset by 1 is its firing rate.
    neuron = parse("dX = (1.2 - X)*dt + 0.3*dW").replace(boundary=il.Reset(1, 0))
    assert 1.2 - il.stationary(neuron).mean() == pytest.approx(
        1 / il.first_passage(neuron, x0=0).mean(), rel=1e-4
    )


FOLLOWER = "; dY = (X - Y)*dt + 0.1*dW2"


@pytest.mark.parametrize(("tilt", "noise"), [(0, 0.2), (0.02, 0.2), (0.1, 0.2)])
def test_a_second_well_in_the_plane(tilt, noise):
    alone = f"dX = (X - X^3 - {tilt})*dt + {noise}*dW1"
    mean = il.stationary(parse(alone)).mean()
    np.testing.assert_allclose(il.stationary(parse(alone + FOLLOWER)).mean(), mean, atol=1e-3)


def test_a_cold_second_well_of_a_potential():
    law = il.stationary(parse("dX = (X - X^3 - 0.1)*dt + 0.01*dW1; dY = -Y*dt + 0.01*dW2"))
    assert law.mean()[0] == pytest.approx(np.roots([-1, 0, 1, -0.1]).min(), abs=1e-4)


@pytest.mark.parametrize(
    ("text", "mean"),
    [
        ("dM = (100 - M)*dt + sqrt(100 + M)*dW1; dP = (50*M - 5*P)*dt + sqrt(50*M + 5*P)*dW2", [100, 1000]),
        ("dX = (300 - X)*dt + sqrt(X)*dW1; dY = (X - Y)*dt + dW2", [300, 300]),
    ],
)
def test_a_law_far_from_any_guess(text, mean):
    np.testing.assert_allclose(il.stationary(parse(text)).mean(), mean, rtol=1e-5)


def test_jumps():
    law = il.stationary(il.SDE(lambda t, x: -x, 0.5, jumps=il.Jumps(1, stats.norm(0.5, 0.3))))
    assert (law.mean(), law.var()) == pytest.approx((0.5, 0.125 + 0.17), abs=2e-4)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (parse("dX = dW"), "nothing pulls the state back"),
        (parse("dX = 0.1*X*dt + 0.2*X*dW"), "X goes to infinity"),
        (parse("dX = X*(1 - X)*dt + 2*X*dW"), "X goes to 0"),
        (parse("dX = -0.4*X/(1 + X^2)*dt + dW"), "spreads without end"),
        (parse("dX = -sin(X)*dt + dW"), "no stationary law"),
        (parse("dX = (sin(t) - X)*dt + dW"), "depend on time"),
        (WELL.replace(boundary=il.Absorb(2e-3)), "first_passage"),
        (il.models.Heston(0.05, 2, 0.04, 0.3, -0.7), "S goes to"),
        (parse("dX = (X - X^3 - 0.1)*dt + 0.1*dW + dN", jumps=il.Jumps(1, stats.norm(0, 0.02))), "its wells"),
        (parse("dX = (X - X^3 - 0.1)*dt + 0.1*dW1" + FOLLOWER), "its wells"),
        (parse("dX = (0.2 - sign(abs(X) - 1)*sign(X))*dt + 0.1*dW1" + FOLLOWER), "its wells"),
        (parse("dX = (X - X^3)*dt + 1e-4*dW1; dY = -Y*dt + 1e-4*dW2"), "too narrow"),
        (parse("dX = (X^2 - 1)*dt + 0.2*dW1" + FOLLOWER), "X goes to infinity"),
        (parse("dX = X*(X - 0.2)*(1 - X)*dt + 0.05*X*dW1" + FOLLOWER), "X goes to 0"),
        (il.ODE(lambda t, x: x - x**3), "no noise"),
        (parse("dX = -X^3*dt + dW1; dY = (X - Y)*dt; dZ = -Z*dt + dW2"), "two dimensions"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        il.stationary(model)


@pytest.mark.parametrize("text", ["dX = -X^3*dt + dW1; dY = dW2", "dX = (-X - X^3)*dt + dW; dY = X*dt"])
def test_a_component_that_spreads_freely_has_no_law(text):
    with pytest.raises(ValueError, match=r"no stationary law.* Y "):
        il.stationary(il.SDE.parse(text))
