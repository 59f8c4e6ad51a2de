import numpy as np
import pytest
from scipy import stats

import itolab as il

parse = il.SDE.parse
TWINS = "dX = -X*dt + dW1; dY = -Y/2*dt + dW2; dW1*dW2 = rho*dt"
RIDGES = {
    "correlated": (parse(TWINS, rho=0.99), 0.5, [0.3, 0]),
    "opposed": (parse("dX = 0.2*X*dW1; dY = 0.3*Y*dW2; dW1*dW2 = -0.95*dt"), 1, [100, 50]),
    "second follows first": (parse("dX = -X*dt + dW; dY = 10*(X - Y)*dt"), 0.7, [1, 0]),
    "thin start": (parse(TWINS, rho=0.9), 0.1, stats.multivariate_normal([1, 0], [[1, 1.97], [1.97, 4]])),
    "one random component": (parse(TWINS, rho=0.99), 2, [stats.norm(1, 0.2), 0]),
}


@pytest.mark.parametrize(("model", "t", "x0"), RIDGES.values(), ids=RIDGES)
def test_a_thin_law_meets_the_tolerance(model, t, x0):
    exact, solved = (il.density(model, t, x0=x0, method=method) for method in ("exact", "pde"))
    x, levels = exact.sample(200, rng=0), np.array([0.01, 0.3, 0.99])
    assert np.abs(solved.pdf(x) - exact.pdf(x)).max() / exact.pdf(x).max() <= solved.error <= 1e-3
    np.testing.assert_allclose(solved.cdf(x[:20]), exact.cdf(x[:20]), atol=2e-4)
    np.testing.assert_allclose(solved.cov(), exact.cov(), rtol=1e-3)
    np.testing.assert_allclose(solved.quantile(levels), exact.quantile(levels), atol=1e-3 * exact.std().max())
    assert np.median(np.abs(solved.score(x) / exact.score(x) - 1)) < 3e-3
    spread = np.linalg.solve(np.linalg.cholesky(exact.cov()), (solved.sample(20_000, rng=0) - exact.mean()).T)
    np.testing.assert_allclose(spread @ spread.T / 20_000, np.eye(2), atol=0.08)


def test_a_thin_law_serves_as_a_start_and_far_from_its_mass():
    model, t, x0 = RIDGES["correlated"]
    early = il.density(model, [t / 2, t], x0=x0, method="pde")
    later = il.density(model, 2 * t, x0=early.at(t), t0=t)
    exact = il.density(model, 2 * t, x0=x0)
    x = exact.sample(50, rng=0)
    np.testing.assert_allclose(later.pdf(x), exact.pdf(x), atol=2e-3 * exact.pdf(x).max())
    far = [[np.inf, np.inf], [-np.inf, 0], [np.inf, 0], [50, -50]]
    np.testing.assert_allclose(early.cdf(far), [[1, 0, 0.5, 0]] * 2, atol=1e-4)
    assert not early.pdf(far).any()


def test_a_law_that_bends_along_an_orbit():
    model = il.models.VanDerPol(1.0, 1.0)
    law = il.density(model, 5, x0=[2, 0], method="pde", tol=1e-2)
    x = il.simulate(model, [0, 5], x0=[2, 0], paths=100_000, dt=0.01, rng=1).x[:, -1]
    for point in [-1, 1], [0, 2.5], [1.5, 0]:
        share = (x <= point).all(axis=1).mean()
        assert abs(law.cdf(point) - share) < 4 * np.sqrt(share * (1 - share) / len(x))
