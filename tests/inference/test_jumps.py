"""The density of a step with jumps of any law."""

import numpy as np
import pytest
from checks import SIGMAS
from scipy import integrate, stats

import itolab as il

KOU = {"mu": 0.05, "sigma": 0.2, "lam": 12.0, "p": 0.4, "eta1": 25.0, "eta2": 18.0}


def kou_loglik(prices, h, mu, sigma, lam, p, eta1, eta2, nodes=1500):
    """From the characteristic function in closed form."""
    trend = mu - lam * (p / (eta1 - 1) - (1 - p) / (eta2 + 1)) - sigma**2 / 2
    w = np.linspace(0, 9 / (sigma * h**0.5), nodes)
    jump = p * eta1 / (eta1 - 1j * w) + (1 - p) * eta2 / (eta2 + 1j * w)
    transform = np.exp(h * (1j * w * trend - (sigma * w) ** 2 / 2 + lam * (jump - 1)))
    waves = np.exp(-1j * np.outer(np.diff(np.log(prices)), w))
    return np.log(integrate.trapezoid((waves * transform).real, w) / np.pi / prices[1:]).sum()


def prices_of(model, t):
    return il.simulate(model, t, x0=100, rng=1).x[0]


def test_kous_estimates_are_the_peak_of_his_likelihood_with_its_curvature():
    prices = prices_of(il.models.Kou(**KOU), np.arange(600) / 252)
    fit = il.fit(il.models.Kou(), prices, dt=1 / 252)
    top = kou_loglik(prices, 1 / 252, **fit.params)
    assert (fit.method, fit.loglik) == ("fourier", pytest.approx(top, abs=2e-3))
    for name, row in zip(fit.free, fit.covariance, strict=True):
        assert abs(fit.params[name] - KOU[name]) < SIGMAS * fit.stderr[name]
        move = dict(zip(fit.free, 0.05 * row / fit.stderr[name], strict=True))
        up, down = (
            kou_loglik(prices, 1 / 252, **{k: fit.params[k] + side * move[k] for k in move})
            for side in (1, -1)
        )
        assert abs(up - down) / 0.1 < 0.01
        assert (2 * top - up - down) / 0.05**2 == pytest.approx(1, rel=0.02)


def test_normal_jumps_at_uneven_times_meet_mertons_series():
    model, t = il.models.Merton(0.05, 0.2, 8.0, -0.05, 0.08), np.cumsum([1, 1, 1, 1, 3, 30] * 40) / 365
    prices = prices_of(model, t)
    exact, found = (il.loglik(model, prices, t, method=name, gradient=True) for name in ("exact", "fourier"))
    assert found == pytest.approx(exact, abs=1e-3)
    assert found.gradient == pytest.approx(exact.gradient, rel=1e-3, abs=1e-3)
    with pytest.warns(il.AccuracyWarning, match="only about 10 jumps"):
        exact, found = (
            il.fit(model, prices, t, method=name, fixed=["jump_std"]) for name in ("exact", "fourier")
        )
    assert found.residuals.u == pytest.approx(exact.residuals.u, abs=1e-4)


def test_two_sizes_whose_chance_is_fitted():
    """The jumps stand far out of the noise and seldom meet, so the estimate is all but the binomial one."""
    model = il.SDE.parse("dX = s*dW + dN", jumps=il.Jumps(0.02, "uniform", "where(z < p, 1, -1.3)"))
    x = il.simulate(model, np.arange(4000), x0=0, params={"s": 0.05, "p": 0.3}, rng=1).x[0]
    up, count = (np.diff(x) > 0.5).sum(), (abs(np.diff(x)) > 0.5).sum()
    fit = il.fit(model, x, dt=1)
    assert fit.params["p"] == pytest.approx(up / count, abs=0.02)
    assert fit.stderr["p"] == pytest.approx(stats.bernoulli(up / count).std() / count**0.5, rel=0.05)


def test_a_move_that_rounding_hides_is_named():
    model = il.SDE.parse("dX = 0.1*dW + dN", jumps=il.Jumps(1.0, "exponential"))
    with pytest.warns(il.AccuracyWarning, match="can hardly give -5 at row 2"):
        il.loglik(model, [0, 0.1, -5], dt=1)


def pulled_loglik(x, h, k, s, rate, transform):
    """Of dX = -k*X*dt + s*dW + dN, from the characteristic function by quadrature."""
    variance = s**2 * -np.expm1(-2 * k * h) / (2 * k)
    w, (nodes, weights) = np.linspace(0, 9 / variance**0.5, 6000), np.polynomial.legendre.leggauss(60)
    jumps = h * (transform(np.outer(w, np.exp(-k * h * (nodes + 1) / 2))) - 1) @ weights / 2
    waves = np.exp(-1j * np.outer(x[1:] - x[:-1] * np.exp(-k * h), w))
    whole = np.exp(rate * jumps - variance * w**2 / 2)
    return np.log(integrate.trapezoid((waves * whole).real, w) / np.pi).sum()


def normal_transform(mean, spread):
    return lambda w: np.exp(1j * mean * w - (spread * w) ** 2 / 2)


@pytest.mark.parametrize(
    ("s", "h", "law", "transform"),
    [
        (0.3, 0.5, stats.norm(), normal_transform(0, 1)),
        (0.1, 0.1, stats.norm(1, 2), normal_transform(1, 2)),
        (0.2, 1.0, stats.expon(), lambda w: 1 / (1 - 1j * w)),
        (0.2, 1.0, 1.5, normal_transform(1.5, 0)),
    ],
)
def test_jumps_that_the_drift_pulls_back(s, h, law, transform):
    model = il.SDE.parse("dX = -k*X*dt + s*dW + dN", k=1.0, s=s, jumps=il.Jumps(0.5, law))
    x = il.simulate(model, np.arange(200) * h, x0=1, dt=1e-3, rng=1).x[0]
    truth = pulled_loglik(x, h, 1, s, 0.5, transform)
    found = il.loglik(model, x, dt=h, gradient=True)
    assert found == pytest.approx(truth, abs=0.01)
    up, down = (pulled_loglik(x, h, 1 + move, s, 0.5, transform) for move in (1e-4, -1e-4))
    assert found.gradient["k"] == pytest.approx((up - down) / 2e-4, rel=0.01, abs=0.05)


@pytest.mark.parametrize(("s", "h", "mean", "spread"), [(0.3, 0.5, 0, 1), (0.1, 0.1, 1, 2)])
def test_particles_find_jumps_that_the_drift_pulls_back(s, h, mean, spread):
    model = il.SDE.parse(f"dX = -X*dt + {s}*dW + dN", jumps=il.Jumps(0.5, stats.norm(mean, spread)))
    x = il.simulate(model, np.arange(200) * h, x0=1, dt=1e-3, rng=1).x[0]
    found = il.loglik(model, x, dt=h, method="particle", rng=1)
    assert found.standard_error < 1
    truth = pulled_loglik(x, h, 1, s, 0.5, normal_transform(mean, spread))
    assert abs(found - truth) < SIGMAS * found.standard_error + 0.5


@pytest.mark.parametrize(
    "law", [stats.laplace(), stats.t(3), stats.gamma(2), stats.cauchy(), stats.poisson(2), stats.geom(0.5)]
)
def test_the_noise_is_found_beside_jumps_of_any_law(law):
    model = il.SDE.parse("dX = s*dW + dN", jumps=il.Jumps(0.5, law))
    fit = il.fit(model, il.simulate(model, np.arange(300), x0=0, params={"s": 0.3}, rng=1).x[0], dt=1)
    assert abs(fit.params["s"] - 0.3) < SIGMAS * fit.stderr["s"] < 0.15


def test_a_noise_far_below_the_jumps():
    model = il.models.Kou(0.05, 0.01, 5, 0.3, 5, 3)
    prices = prices_of(model, np.arange(150) / 252)
    truth = kou_loglik(prices, 1 / 252, 0.05, 0.01, 5, 0.3, 5, 3, nodes=40_000)
    assert il.loglik(model, prices, dt=1 / 252) == pytest.approx(truth, abs=0.01)


def test_jumps_that_end_at_the_edge_of_the_domain():
    """The last jump lands on zero, and the noncentral chi-square law goes on from there."""
    model = il.SDE.parse("dX = (1 - X)*dt + 0.3*sqrt(X)*dW + dN", jumps=il.Jumps(1, -5.0))
    since = np.linspace(1e-4, 0.25, 2000)
    from_zero = stats.chi2(4 / 0.09, scale=0.09 * -np.expm1(-since) / 4).pdf(0.1)
    found = il.loglik(model, [1, 0.1], dt=0.25, particles=4096, rng=1)
    assert found == pytest.approx(np.log(integrate.trapezoid(from_zero * np.exp(-since), since)), abs=0.15)


def test_particles_take_over_where_the_domain_cuts_jumps_short():
    model = il.SDE.parse("dX = (2 - X)*dt + 0.1*dW + dN\nX >= 0", jumps=il.Jumps(1, stats.norm(-2, 1)))
    found = il.loglik(model, [2, 0.6], dt=0.5, particles=4096, rng=1)
    ends = il.simulate(model, [0, 0.5], x0=2, dt=0.005, paths=400_000, rng=1).x[:, -1]
    assert found == pytest.approx(np.log(np.mean(abs(ends - 0.6) < 0.02) / 0.04), abs=0.1)
    assert il.loglik(model, [2, 0.6], dt=0.5, rng=1).method == "particle"
    with pytest.raises(ValueError, match="jumps end at the edge of the domain"):
        il.loglik(model, [2, 0.6], dt=0.5, method="fourier")


def test_percentage_jumps_whose_law_reaches_below_minus_one():
    model = il.SDE.parse("dS = 0.2*S*dW + S*dN", jumps=il.Jumps(2, stats.laplace(scale=0.08)))
    found, simulated = (
        il.loglik(model, [1, 1.01, 0.85], dt=0.05, method=method, rng=1) for method in (None, "particle")
    )
    assert found.method == "fourier"
    assert abs(found - simulated) < SIGMAS * simulated.standard_error < 0.1


@pytest.mark.parametrize("end", [0, 1, 6])
def test_a_discrete_law_keeps_its_chances(end):
    model, counts = il.SDE.parse("dX = 0.1*dW + dN", jumps=il.Jumps(1, stats.bernoulli(0.3))), np.arange(30)
    truth = np.log(stats.poisson(0.3).pmf(counts) @ stats.norm(counts, 0.1).pdf(end))
    assert il.loglik(model, [0, end], dt=1) == pytest.approx(truth, abs=3e-5)


def test_few_jumps_are_a_reason_to_doubt_their_law():
    model = il.SDE.parse("dX = 0.1*dW + dN", jumps=il.Jumps(0.05, "normal", "a + z"))
    x = il.simulate(model, np.arange(101), x0=0, params={"a": 3}, rng=1).x[0]
    with pytest.warns(il.AccuracyWarning, match="only about 5 jumps"):
        il.fit(model, x, dt=1)
