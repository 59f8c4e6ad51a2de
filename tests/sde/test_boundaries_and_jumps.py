import math

import numpy as np
import pytest
from checks import assert_covariance, assert_law, assert_mean, assert_variance
from scipy import special, stats

import itolab as il

parse = il.SDE.parse
DRIFTING = parse("dX = 0.5*dt + dW")


@pytest.mark.parametrize("dt", [0.1, 5])
def test_hitting_times_are_exact_for_constant_coefficients(dt):
    p = il.simulate(DRIFTING.replace(boundary=il.Absorb(upper=1)), [0, 150], x0=0, paths=40_000, dt=dt, rng=1)
    assert np.all(p.x[:, -1] == 1)
    assert_law(p.events.first, stats.invgauss(2).cdf)
    assert_mean(p.events.first <= 1, 0.4901383399)


def test_two_absorbing_walls():
    p = il.simulate(DRIFTING.replace(boundary=il.Absorb(0, 2)), [0, 16], x0=0.6, paths=50_000, rng=2)
    assert_mean(p.events.side > 0, 0.52180730, 0.002)
    assert_mean(p.events.times, 0.88722921, 0.004)
    assert np.array_equal(p.x[:, -1], p.events.side + 1)
    p = il.simulate(parse("dX = dW", boundary=il.Absorb(-1, 1)), [0, 1], x0=0, paths=50_000, rng=2)
    assert_mean(np.isinf(p.events.first), 0.3707774298)


def test_a_step_whose_noise_spans_two_walls_is_shortened():
    options = {"x0": 0.2, "paths": 40_000, "dt": 5, "rng": 1}
    stopped = il.simulate(il.SDE.parse("dX = dW", boundary=il.Absorb(0, 1)), [0, 5], **options)
    assert_mean(stopped.x[:, -1], 0.2)
    assert_mean(stopped.events.first, 0.2 * 0.8)

    mixed = il.SDE.parse("dX = dW", boundary=[il.Reflect(lower=0), il.Absorb(upper=1)])
    events = il.simulate(mixed, [0, 20], **options).events
    assert_mean(events.times[events.side > 0], 1 - 0.2**2)

    held = il.SDE.parse("dX = dW", boundary=il.Reflect(0, 1))
    assert_law(il.simulate(held, [0, 5], **options).x[:, -1], stats.uniform.cdf)
    square = il.expect(held, lambda x: x**2, 5, **options)
    assert abs(square.value - 1 / 3) < 4 * square.error
    with pytest.raises(ValueError, match=r"span the two walls.*at most 0\.0625"):
        il.simulate(held, [0, 5], x0=0.2, noise=np.zeros((1, 2)))
    with pytest.raises(ValueError, match="the walls are so close"):
        il.simulate(held.replace(boundary=il.Reflect(0, 1e-6)), 5, x0=0, dt=0.1)


def test_a_barrier_option_and_a_stopped_companion():
    model = parse("dS = 0.05*S*dt + 0.2*S*dW; dT = dt", boundary=il.Absorb(90, component="S"))
    p = il.simulate(model, [0, 1], x0=[100, 0], paths=200_000, rng=3)
    assert_mean(math.exp(-0.05) * np.maximum(p["S"][:, -1] - 100, 0), 8.6654716582, 0.02)
    np.testing.assert_allclose(p["T"][:, -1], np.minimum(p.events.first, 1), atol=1e-12)


def test_reflection():
    p = il.simulate(parse("dX = dW", boundary=il.Reflect(0)), [0, 1], x0=0.3, paths=50_000, dt=1, rng=4)
    assert_law(p.x[:, -1], stats.foldnorm(0.3).cdf)
    assert_mean(p.events.count, 2 * stats.norm.sf(0.3))
    p = il.simulate(parse("dX = -2*dt + dW", boundary=il.Reflect(0, 1)), [0, 3], x0=1, paths=50_000, rng=4)
    assert_law(p.x[:, -1], stats.truncexpon(4, scale=0.25).cdf)


def test_a_periodic_boundary_wraps_the_state_and_the_coefficients():
    p = il.simulate(
        parse("dX = -sin(X)*dt + dW", boundary=il.Periodic(-np.pi, np.pi)), [0, 15], x0=9, paths=40_000, rng=5
    )
    assert -np.pi <= p.x.min() < p.x.max() < np.pi
    assert_mean(np.cos(p.x[:, -1]), special.i1(2) / special.i0(2), 0.002)
    p = il.simulate(parse("dX = -X*dt + dW", boundary=il.Periodic(-1, 1)), [0, 4], x0=0, paths=40_000, rng=5)
    assert_variance(p.x[:, -1], stats.truncnorm(-(2**0.5), 2**0.5, scale=0.5**0.5).var(), 0.005)


def test_an_integrate_and_fire_neuron():
    p = il.simulate(
        parse("dV = -V*dt + dW", boundary=il.Reset(1, 0)), np.linspace(0, 400, 11), x0=0, paths=2000, rng=6
    )
    assert p.x.max() <= 1
    assert_mean(np.concatenate([np.diff(times[:40], prepend=0) for times in p.events]), 4.03772833, 0.02)
    assert np.array_equal(p.events.path, np.repeat(np.arange(2000), p.events.count))


def test_a_reset_loses_no_time_and_no_event():
    model = parse(
        "dV = I*dt; dU = 0*dt", I=il.PerPath([1, 1, 1, 1, 30]), boundary=il.Reset(1, 0.3, add={"U": 2})
    )
    p = il.simulate(model, [0, 10.05], x0=[0.3, 0], dt=0.01)
    np.testing.assert_allclose(p.events[0], 0.7 * np.arange(1, 15))
    np.testing.assert_allclose(p.events[4], 0.7 / 30 * np.arange(1, 431))
    assert np.array_equal(p["U"][:, -1], 2 * p.events.count)


@pytest.mark.parametrize(
    "law",
    [
        stats.norm(1, 2),
        stats.gamma(0.5),
        stats.t(6),
        stats.uniform(-1, 3),
        stats.poisson(3),
        stats.rv_discrete(values=([-1, 0.5, 4], [0.2, 0.7, 0.1])),
    ],
)
def test_compound_poisson_with_many_jumps_in_one_step(law):
    p = il.simulate(parse("dX = dN", jumps=il.Jumps(20, law)), [0, 1], x0=0, paths=40_000, rng=7)
    assert (p.method, p.steps) == ("exact", 1)
    assert_mean(p.x[:, -1], 20 * law.mean())
    assert_variance(p.x[:, -1], 20 * law.moment(2))


def test_jump_sizes_follow_a_heavy_tailed_law():
    model = parse("dX = dN; dK = dN", jumps=il.Jumps(1, [stats.cauchy(), 1]))
    x, count = il.simulate(model, [0, 1], x0=0, paths=100_000, rng=8).x[:, -1].T
    assert_law(x[count == 1], stats.cauchy.cdf)
    assert_mean(count[:, None] == np.arange(4), stats.poisson.pmf(np.arange(4), 1))


def test_rates_and_sizes_that_depend_on_state_and_time():
    yule = il.SDE(0, 0, jumps=il.Jumps(lambda t, x, k: k * x), params={"k": 1})
    counts = il.simulate(yule, [0, 1], x0=1, dt=1, paths=50_000, rng=9).x[:, -1]
    assert_mean(counts[:, None] == np.arange(1, 6), stats.geom.pmf(np.arange(1, 6), 1 / math.e))
    halving = il.SDE(0, 0, jumps=il.Jumps("3*t^2", 0.5, lambda t, x, z: -z * x))
    assert_mean(
        il.simulate(halving, [0, 1.5], x0=1, paths=50_000, rng=9).x[:, -1], math.exp(-(1.5**3) / 2), 0.001
    )


def test_jumps_with_drift_and_noise_and_several_sources():
    model = parse(
        "dX = -X*dt + dW + dN1 - 2*dN2; dY = -Y*dt + dN1",
        jumps={"dN1": il.Jumps(3, "exponential"), "dN2": il.Jumps(1)},
    )
    ends = il.simulate(model, [0, 10], x0=0, paths=50_000, rng=10).x[:, -1]
    assert_mean(ends, [1, 3], 0.01)
    assert_covariance(ends, [[5.5, 3], [3, 3]], 0.03)


def test_a_seed_gives_the_same_jumps_at_any_step():
    model = parse("dX = dN", jumps=il.Jumps("1 + abs(X)", "normal"))
    coarse, fine = (il.simulate(model, [0, 1, 2], x0=0, paths=50, dt=dt, rng=11).x for dt in (1, 0.01))
    np.testing.assert_allclose(coarse, fine, atol=1e-12)


def test_ruin_by_jumps():
    model = parse("dX = 2*dt - dN", jumps=il.Jumps(1, stats.expon()), boundary=il.Absorb(0))
    p = il.simulate(model, [0, 60], x0=1, paths=40_000, rng=12)
    assert_mean(p.events.count, 0.5 * math.exp(-0.5), 0.003)  # Cramér and Lundberg


@pytest.mark.parametrize("end", [20, 1e3, 1e7])
def test_a_generous_horizon_does_not_blur_the_stopping_time(end):
    p = il.simulate(parse("dX = dW", boundary=il.Absorb(-1, 1)), [0, end], x0=0, paths=20_000, rng=1)
    assert_mean(p.events.first, 1, 0.005)
    assert p.steps < 5000


def test_a_fast_neuron_loses_no_spike():
    neuron = parse("dX = 10*dt + dW", boundary=il.Reset(1, 0))
    assert_mean(il.simulate(neuron, [0, 100], x0=0, paths=300, rng=1).events.count, 999.55, 0.5)
    with pytest.raises(il.DivergenceError, match="firings are lost"):
        il.simulate(neuron, [0, 100], x0=0, dt=0.5, rng=1)


def test_a_drift_that_runs_away_before_the_reset():
    neuron = parse("dv = (exp(v) - v)*dt + 1e-3*dW", boundary=il.Reset(25, -2))
    v = np.linspace(-2, 25, 100_001)
    period = np.trapezoid(1 / (np.exp(v) - v), v)
    events = il.simulate(neuron, [0, 10], x0=-2, paths=20, dt=1e-3, rng=1).events
    np.testing.assert_allclose(np.diff(events[0]), period, rtol=5e-3)


def test_events_that_share_a_step_all_have_a_time():
    model = parse("dX = 5*dt + dN", jumps=il.Jumps(5, 0.6), boundary=il.Reset(1, 0))
    events = il.simulate(model, [1, 11], x0=0, paths=200, dt=0.05, rng=1).events
    assert 1 < events.times.min() < events.times.max() <= 11
    assert all((np.diff(events[path]) >= 0).all() for path in range(200))


def test_adaptive_steps_meet_boundaries():
    ou, options = parse("dX = -X*dt + dW"), {"x0": 0, "paths": 20_000, "rtol": 1e-2, "atol": 1e-3, "rng": 1}
    p = il.simulate(ou.replace(boundary=il.Absorb(upper=1)), [0, 100], **options)
    assert p.dt is None
    assert_mean(p.events.first, 4.03772833, 0.02)
    p = il.simulate(ou.replace(boundary=il.Reflect(0)), [0, 5], **options)
    assert_mean(p.x[:, -1], math.pi**-0.5, 0.002)
    clock = il.ODE(lambda t, x: 2 - x, boundary=il.Reset(1, 0))
    spikes = il.simulate(clock, [0, 3], x0=0, rtol=1e-6).events[0]
    np.testing.assert_allclose(spikes, math.log(2) * np.arange(1, 5), rtol=1e-3)


@pytest.mark.parametrize("rho", [0, 0.9, -1])
@pytest.mark.parametrize("dt", [1, 0.1])
def test_other_components_stop_where_they_were_at_the_hit(rho, dt):
    """By optional stopping Y has mean 0, and what X does not explain of it is normal, given the time."""
    model = il.SDE.parse(
        f"dX = dW1; dY = dW2; dW1*dW2 = {rho}*dt", boundary=il.Absorb(upper=0.5, component="X")
    )
    p = il.simulate(model, [0, 1], x0=[0, 0], dt=dt, paths=40_000, rng=1)
    (x, y), lasted = p.x[:, -1].T, np.minimum(p.events.first, 1)
    assert_mean(y, 0)
    if abs(rho) == 1:
        np.testing.assert_allclose(y, rho * x, atol=1e-7)
    else:
        assert_law((y - rho * x) / np.sqrt(lasted * (1 - rho**2)), stats.norm.cdf)


def test_a_jump_over_a_wall_takes_the_other_components_with_it():
    model = il.SDE(
        lambda t, x: 0 * x, 0.0, jumps=il.Jumps(50, [1.0, 3.0]), boundary=il.Absorb(upper=0.5, component=0)
    )
    np.testing.assert_array_equal(il.simulate(model, 1, x0=[0, 0], rng=1).x[0, -1], [0.5, 3])


@pytest.mark.parametrize("rho", [1, 0.5])
def test_correlated_components_cross_their_walls_together(rho):
    """The chance to stay in a wedge is a series of Bessel functions (Iyengar, 1985)."""
    angle, survival = np.arccos(-rho), 2 * stats.norm.cdf(0.5) - 1
    if rho < 1:
        r, n = 0.5 / np.sin(angle / 2), np.arange(1, 40, 2)
        bessels = sum(special.ive((n * np.pi / angle + side) / 2, r**2 / 4) for side in (-1, 1))
        survival = r * np.sqrt(2 / np.pi) * (np.sin(n * np.pi / 2) / n * bessels).sum()
    model = il.SDE.parse(f"dX = dW1; dY = dW2; dW1*dW2 = {rho}*dt", boundary=il.Absorb(upper=0.5))
    p = il.simulate(model, [0, 1], x0=[0, 0], dt=0.25, paths=200_000, rng=1)
    assert_mean(p.events.count == 0, survival)
    found = il.expect(model, "(X < 0.5)*(Y < 0.5)", 1, x0=[0, 0], tol=2e-3, rng=1)
    assert abs(found.value - survival) < 4 * found.error
