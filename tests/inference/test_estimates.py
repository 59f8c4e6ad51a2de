"""What the estimators recover from simulated data, and how often their intervals cover."""

import numpy as np
import pandas as pd
import pytest
from checks import SIGMAS, assert_mean
from scipy import stats

import itolab as il

OU = il.models.Vasicek(1.0, 2.0, 0.5)


def paths(model, steps, h, x0, count=1, **options):
    return il.simulate(model, np.arange(steps + 1) * h, x0=x0, paths=count, rng=3, **options).x


def assert_recovered(fit, model, bias=0.0):
    for name, error in fit.stderr.items():
        truth = model.params[name]
        assert np.all(np.abs(fit.params[name] - truth) < SIGMAS * error + bias * np.abs(truth)), name


def test_the_ornstein_uhlenbeck_fit_is_a_regression():
    x = paths(OU, 500, 0.2, 2.0)[0]
    slope, offset = np.polyfit(x[:-1], x[1:], 1)
    kappa, variance = -np.log(slope) / 0.2, np.var(x[1:] - slope * x[:-1])
    fit = il.fit(il.models.Vasicek(), x, dt=0.2)
    expected = [kappa, offset / (1 - slope), (2 * kappa * variance / (1 - slope**2)) ** 0.5]
    assert list(fit.params.values()) == pytest.approx(expected, rel=1e-7)
    assert (fit.aic, fit.bic) == pytest.approx((6 - 2 * fit.loglik, 3 * np.log(500) - 2 * fit.loglik))
    held = il.fit(OU, x, dt=0.2, fixed=["theta"])
    assert (held.params["theta"], held.free) == (2.0, ("kappa", "sigma"))


@pytest.mark.parametrize(("size", "clock", "offset"), [(1e-8, 1e6, 0), (1e9, 1e-7, 0), (1, 1, 1e5)])
def test_units_make_no_difference(size, clock, offset):
    x, model = paths(OU, 500, 0.2, 2.0)[0], il.SDE.parse("dX = (a + b*X)*dt + sqrt(2*D)*dW")
    plain, other = il.fit(model, x, dt=0.2), il.fit(model, x * size + offset, dt=0.2 * clock)
    for found in "params", "stderr":
        scaled = getattr(other, found)["b"] * clock, getattr(other, found)["D"] * clock / size**2
        assert scaled == pytest.approx((getattr(plain, found)["b"], getattr(plain, found)["D"]), rel=1e-3)
    assert other.loglik + 500 * np.log(size) == pytest.approx(plain.loglik, abs=1e-6)


def test_dates_count_in_the_chosen_unit():
    x = pd.Series(paths(OU, 300, 0.2, 2.0)[0], pd.date_range("2020-01-01", periods=301))
    years, days, steps = (il.fit(OU, x[::-1], **given) for given in ({}, {"time_unit": "days"}, {"dt": 1}))
    assert (
        years.params["kappa"]
        == pytest.approx(365.25 * days.params["kappa"])
        == pytest.approx(365.25 * steps.params["kappa"])
    )
    assert str(steps.forecast("2021-01-01", paths=10, rng=1).dates[-1]).startswith("2021-01-01")


def test_an_explosive_rate_is_found_across_zero():
    model = il.SDE.parse("dX = k*(m - X)*dt + s*dW", k=-0.01, m=0.0, s=0.01)
    assert_recovered(il.fit(il.SDE.parse(model.text), paths(model, 300, 1.0, 1.0)[0], dt=1), model)


def test_the_default_is_unbiased_where_euler_is_not():
    """The same data have an exact likelihood as CIR, so the expansion's bias shows without sampling error."""
    x = paths(il.models.CIR(1.0, 1.0, 0.7), 10_000, 0.4, 1.0)[0]
    exact, hidden = il.fit(il.models.CIR(), x, dt=0.4), il.fit(il.models.CKLS(), x, dt=0.4)
    assert hidden.method == "ait-sahalia"
    assert hidden.params == pytest.approx(exact.params | {"gamma": hidden.params["gamma"]}, rel=0.015)
    assert abs(hidden.params["gamma"] - 0.5) < SIGMAS * hidden.stderr["gamma"]
    with pytest.warns(il.AccuracyWarning, match="biased"):
        assert (
            il.fit(il.models.CIR(), x, dt=0.4, method="euler").params["kappa"] < 0.85 * exact.params["kappa"]
        )


def test_a_double_well_at_a_coarse_step():
    model = il.SDE.parse("dX = (a*X - b*X^3)*dt + s*dW", a=1, b=1, s=0.7)
    fit = il.fit(il.SDE.parse(model.text), paths(model, 2000, 0.2, 1.0, 32, dt=0.02), dt=0.2)
    assert_recovered(fit, model, bias=0.005)


def test_data_that_touch_zero_get_the_sturdier_likelihood():
    model = il.models.CKLS(1.0, 1.0, 1.6, 0.5)
    fit = il.fit(il.models.CKLS(), paths(model, 2000, 0.4, 1.0)[0], dt=0.4)
    assert fit.method == "moments"
    assert_recovered(fit, model)


@pytest.mark.parametrize(
    ("model", "x0", "h", "method"),
    [
        (il.models.Heston(0.05, 3.0, 0.04, 0.3, -0.7), [100, 0.04], 1 / 252, "moments"),
        (il.models.Merton(0.05, 0.2, 8.0, -0.05, 0.08), 100, 1 / 252, "exact"),
        (il.SDE.parse("dX = k*(a*sin(2*pi*t) - X)*dt + s*dW", k=5, a=300, s=200), 0, 1 / 52, "moments"),
    ],
)
def test_recovery_with_no_starting_values(model, x0, h, method):
    fit = il.fit(model.replace(params={}), paths(model, 3000, h, x0)[0], dt=h)
    assert fit.method == method
    assert_recovered(fit, model)
    assert fit.residuals.pvalue > 1e-4


@pytest.mark.parametrize("model", [OU, il.models.CIR(1.0, 2.0, 0.9)])
def test_intervals_cover(model):
    """With 400 trials, 92% and 98% lie 2.75 standard errors from 95%."""
    data, names = paths(model, 400, 0.25, 2.0, 400), list(model.params)
    fits = [il.fit(model, x, dt=0.25) for x in data]
    for method in "wald", "profile":
        wanted = names if method == "wald" else ["kappa"]
        found = [fit.confidence_interval(method=method, names=wanted) for fit in fits]
        for name in wanted:
            assert (
                0.92
                <= np.mean([ends[name][0] < model.params[name] < ends[name][1] for ends in found])
                <= 0.98
            )


def test_a_wald_interval_of_a_scale_from_ten_steps_is_nearly_the_chi_square_one():
    model = il.SDE.parse("dX = mu*dt + sigma*dW")
    x = il.simulate(model, np.arange(11), x0=0, params={"mu": 1, "sigma": 2}, rng=1).x[0]
    exact = np.diff(x).std() * np.sqrt(10 / stats.chi2(9).ppf([0.975, 0.025]))
    assert il.fit(model, x, dt=1).confidence_interval(method="wald")["sigma"] == pytest.approx(exact, rel=0.1)


def test_a_wald_interval_of_a_level_allows_for_the_doubt_in_the_rate():
    """Its error goes as one over the rate, so it has ``kappa*T/4`` degrees of freedom. A normal law covers 91%."""
    data = paths(OU, 120, 0.25, 2.0, 400)
    fits = [il.fit(OU, x, dt=0.25) for x in data]
    ends = np.array([fit.confidence_interval(method="wald", names="theta")["theta"] for fit in fits])
    covered = np.mean((ends[:, 0] < 2) & (ends[:, 1] > 2))
    assert abs(covered - 0.95) < 2.5 * (0.95 * 0.05 / len(fits)) ** 0.5
    fit = il.fit(OU, paths(OU, 3000, 0.01, 2.0)[0], dt=0.01)
    reach = np.ptp(fit.confidence_interval(method="wald")["theta"]) / 2 / fit.stderr["theta"]
    assert reach == pytest.approx(stats.t(fit.params["kappa"] * 30 / 4).ppf(0.975), rel=0.02)


def test_a_profile_interval_ends_where_the_likelihood_has_fallen():
    x = paths(OU, 150, 0.1, 2.0)[0]
    fit = il.fit(OU, x, dt=0.1)
    for name in "kappa", "sigma":
        for end in fit.confidence_interval(0.9)[name]:
            fall = fit.loglik - il.fit(OU, x, dt=0.1, fixed={name: end}).loglik
            assert 2 * fall == pytest.approx(stats.chi2.ppf(0.9, 1), abs=2e-3)


def test_the_bootstrap_removes_the_bias_of_mean_reversion():
    fits = [il.fit(OU, x, dt=0.2, fixed=["sigma"]) for x in paths(OU, 50, 0.2, 2.0, 60)]
    raw = np.array([fit.params["kappa"] for fit in fits])
    corrected = np.array([fit.bootstrap(6, rng=k).params["kappa"] for k, fit in enumerate(fits)])
    assert_mean(corrected, 1.0)
    assert (raw - corrected).mean() == pytest.approx(0.35, abs=0.15)


def test_the_classical_estimators_are_their_formulas():
    x = paths(il.models.Vasicek(1.0, 0.0, 1.0), 100_000, 0.5, 0.0)[0]
    with pytest.warns(il.AccuracyWarning, match="biased"):
        fit = il.fit(il.SDE.parse("dX = -a*X*dt + s*dW"), x, dt=0.5, method="girsanov")
    assert fit.params["a"] == pytest.approx(-x[:-1] @ np.diff(x) / (0.5 * x[:-1] @ x[:-1]), rel=1e-9)
    assert fit.params["s"] == pytest.approx(il.inference.volatility(x, dt=0.5), rel=1e-7)
    assert (fit.params["a"], fit.params["s"] ** 2) == pytest.approx((0.787, 0.787), abs=0.02)


def test_noisy_data_agree_with_statsmodels():
    sarimax = pytest.importorskip("statsmodels.tsa.statespace.sarimax")
    y = paths(OU, 300, 0.2, 2.0)[0] + 0.3 * np.random.default_rng(0).normal(size=301)
    y[50:60] = np.nan
    fit = il.fit(il.models.Vasicek(), y, dt=0.2, noise="fit")
    kappa, theta, sigma, noise = fit.params.values()
    peer, decay = sarimax.SARIMAX(y - theta, order=(1, 0, 0), measurement_error=True), np.exp(-0.2 * kappa)
    own = [decay, noise**2, sigma**2 * (1 - decay**2) / (2 * kappa)]
    assert fit.loglik == pytest.approx(peer.loglike(own), abs=1e-6)
    assert peer.score(own) * own == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("model", "rate"),
    [
        (il.models.Vasicek(), 1.0),
        (il.models.Vasicek(), 1e-3),
        (il.GaussianProcess(il.kernels.Matern32()), 1.0),
    ],
)
def test_many_short_noisy_series_stay_independent(model, rate):
    generator, truth = np.random.default_rng(0), il.models.Vasicek(rate, 2.0, 0.5)
    x0 = il.PerPath(2 + 0.5 / (2 * rate) ** 0.5 * generator.normal(size=45))
    y = paths(truth, 11, 0.3, x0, 45) + 0.1 * generator.normal(size=(45, 12))
    fit = il.fit(model, list(y), dt=0.3, noise="fit")
    apart = [il.loglik(fit.model, own, dt=0.3, noise=fit.params["noise"], gradient=True) for own in y]
    assert fit.loglik == pytest.approx(sum(apart), abs=1e-6)
    for name, error in fit.stderr.items():
        assert abs(sum(part.gradient[name] for part in apart)) * error < 1e-3


def test_a_hidden_velocity():
    model = il.SDE.parse("dx = v*dt; dv = (-w^2*x - g*v)*dt + s*dW", w=3, g=0.5, s=1)
    y = paths(model, 1000, 0.1, [0, 0])[0, :, 0] + 0.05 * np.random.default_rng(0).normal(size=1001)
    fit = il.fit(il.SDE.parse(model.text), y, dt=0.1, observe="x", noise=0.05)
    assert_recovered(fit, model)
    assert fit.residuals.serial_pvalue > 1e-4


def test_a_kernel_with_its_noise():
    process, t = il.GaussianProcess(il.kernels.Matern32(200.0, 0.03), mean=-500.0), np.linspace(0, 2, 600)
    y = il.simulate(process, t, rng=1).x[0] + 30 * np.random.default_rng(0).normal(size=600)
    fit = il.fit(il.GaussianProcess(il.kernels.Matern32()), y, t, noise="fit")
    for name, truth in (process.params | {"noise": 30}).items():
        assert abs(fit.params[name] - truth) < SIGMAS * fit.stderr[name]


def test_fractional_motion_from_its_origin():
    process = il.FractionalBrownianMotion(0.3, 2.0, mean=5.0)
    fit = il.fit(il.FractionalBrownianMotion(0.5), il.simulate(process, np.arange(200) / 10, rng=1))
    assert (fit.params["mean"], fit.observations) == (5.0, 199)
    assert_recovered(fit, process)


def test_the_particle_filter_is_unbiased():
    model, data = il.SDE.parse("dX = -X*dt + dW"), {"x": [0.5, -0.2, 0.3], "t": [1, 2, 3], "noise": 0.1}
    values = [il.loglik(model, **data, method="particle", particles=8, rng=seed) for seed in range(40)]
    assert_mean(np.exp(np.array(values) + 2.170200), 1, bias=0.005)


def test_the_particle_filter_with_jumps_meets_mertons_density():
    model = il.models.Merton(0.05, 0.2, 8.0, -0.05, 0.04)
    x = paths(model, 200, 1 / 252, 100.0)[0]
    found = il.loglik(model, x, dt=1 / 252, method="particle", rng=1)
    assert found == pytest.approx(il.loglik(model, x, dt=1 / 252), abs=SIGMAS * found.standard_error + 0.02)


def test_heston_from_prices_alone():
    model = il.models.Heston(0.05, 4.0, 0.04, 0.5, -0.7)
    prices = paths(model, 1000, 1 / 252, [100, 0.04])[0, :, 0]
    fit = il.fit(il.models.Heston(), prices, dt=1 / 252, fixed={"r": 0.05}, particles=128, rng=1)
    assert fit.method == "particle"
    assert_recovered(fit, model)
    assert fit.loglik > il.fit(il.models.GeometricBrownianMotion(), prices, dt=1 / 252).loglik + 20
    assert fit.residuals.clustering_pvalue > 1e-4


@pytest.mark.parametrize("hurst", [0.1, 0.5, 0.85])
def test_the_hurst_exponent_of_a_path_and_of_its_increments(hurst):
    motions = il.simulate(il.FractionalBrownianMotion(hurst), np.arange(2001), paths=40, rng=1).x
    found = [il.inference.hurst(x) for x in motions]
    assert [h.value for h in found[:5]] == [il.inference.hurst(np.diff(x)).value for x in motions[:5]]
    assert_mean([h.value for h in found], hurst, bias=0.002)
    assert_mean([((h.value - hurst) / h.standard_error) ** 2 for h in found], 1)


def test_nonparametric_bands_cover():
    model, grid = il.SDE.parse("dX = (X - X^3)*dt + sqrt(0.5 + 0.2*X^2)*dW"), np.linspace(-1.3, 1.3, 9)
    found = [
        il.inference.nonparametric(x, dt=0.02, grid=grid)
        for x in paths(model, 20_000, 0.02, 1.0, 30, dt=0.01)
    ]
    for which, truth in ("drift", grid - grid**3), ("diffusion", (0.5 + 0.2 * grid**2) ** 0.5):
        lower, upper = np.transpose([each.band(which) for each in found], (1, 0, 2))
        assert 0.88 < np.mean((lower < truth) & (truth < upper)) < 0.995
        assert np.median(upper - lower) < (0.6 if which == "drift" else 0.05)


def test_a_kink_that_a_parameter_moves():
    model = il.SDE.parse("dX = -k*abs(X - m)*(X - m)*dt + s*dW", k=2.0, m=2.0, s=0.5)
    fit = il.fit(model, paths(model, 1000, 0.1, 2.0, dt=0.01)[0], dt=0.1)
    assert_recovered(fit, model)
    # The information in m is the time times the mean of (slope/s)², about 100*(1.3/0.5)².
    assert fit.stderr["m"] == pytest.approx(0.038, rel=0.25)


def test_a_drift_that_jumps():
    model = il.SDE.parse("dX = -k*sign(X - m)*dt + s*dW", k=0.5, m=2.0, s=0.5)
    fit = il.fit(il.SDE.parse(model.text), paths(model, 2000, 0.1, 2.0, dt=0.002)[0], dt=0.1)
    assert_recovered(fit, model)
    assert fit.stderr["k"] == pytest.approx(0.5 / 200**0.5, rel=0.3)


def test_noisy_growth_is_not_forced_to_be_stationary():
    model = il.SDE.parse("dX = -k*X*dt + s*dW", k=-0.02, s=0.05)
    y = paths(model, 200, 1.0, 1.0)[0] + 0.1 * np.random.default_rng(0).normal(size=201)
    assert_recovered(il.fit(il.SDE.parse(model.text), y, dt=1, noise=0.1), model)


def test_paths_that_a_domain_reflects_have_no_likelihood():
    model = il.SDE.parse("dX = (a - b*X)*dt + s*dW; X >= 0", a=0, b=1, s=1)
    x = il.simulate(model, np.arange(500) * 0.1, x0=1, dt=0.01, rng=1).x[0]
    for verb in il.fit, il.loglik:
        with pytest.raises(ValueError, match="reflected at X = 0"):
            verb(model, x, dt=0.1)
    free = il.fit(il.SDE.parse("dX = (a - b*X)*dt + s*dW"), x + 5, dt=0.1)
    assert il.fit(model, x + 5, dt=0.1).loglik == pytest.approx(free.loglik, abs=0.01)
