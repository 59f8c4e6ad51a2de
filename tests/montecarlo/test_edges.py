"""Trackers and jumps beside walls and the ends of a domain."""

import numpy as np
import pytest
from checks import assert_mean
from options import assert_near
from scipy import stats

import itolab as il

BROWNIAN = il.SDE.parse("dX = dW")
WALLS = [il.Reflect(0), il.Absorb(0), il.Reset(0, to=1)]


@pytest.mark.parametrize("wall", WALLS)
@pytest.mark.parametrize("g", ["X", "X + X^3"])
def test_a_level_behind_a_wall_is_never_met_and_the_walls_own_is(wall, g):
    track = {"far": il.HittingTime(-100, g), "near": il.HittingTime(-0.01, g), "own": il.HittingTime(0, g)}
    e = il.expect(
        BROWNIAN.replace(boundary=wall),
        lambda far, near, own: [far < 1, near < 1, own < 1],
        1,
        x0=0.5,
        track=track,
        tol=5e-3,
        rng=1,
    )
    assert list(e.value[:2]) == [0, 0]
    assert abs(e.value[2] - 2 * stats.norm.cdf(-0.5)) < 1e-2


def test_the_maximum_of_a_reflected_path_is_that_of_an_absolute_value():
    model = BROWNIAN.replace(boundary=il.Reflect(0))
    e = il.expect(model, "top", 1, x0=0, track={"top": il.Maximum()}, tol=3e-3, rng=1)
    assert_near(e, np.sqrt(np.pi / 2), 3e-3)


@pytest.mark.parametrize(("start", "level"), [(0.1, 0.8), (0.9, 0.2), (0.3, 0.6)])
def test_a_level_on_a_circle_is_met_by_either_way_round(start, level):
    model, gap = BROWNIAN.replace(boundary=il.Periodic(0, 1)), abs(level - start)
    e = il.expect(model, "min(tau, 3)", 3, x0=start, track={"tau": il.HittingTime(level)}, tol=3e-3, rng=1)
    assert_near(e, gap * (1 - gap), 3e-3)


def test_a_wrap_crosses_no_level():
    model = il.SDE.parse("dX = -dt + 1e-6*dW", boundary=il.Periodic(0, 1))
    e = il.expect(model, "min(tau, 1)", 1, x0=0.1, track={"tau": il.HittingTime(0.5)}, paths=1000, rng=1)
    assert e.value == pytest.approx(0.6, abs=1e-4)


def test_an_edge_that_fellers_test_rules_out_is_never_met():
    model = il.SDE.parse("dX = 0.6*dt + sqrt(X)*dW")
    with pytest.warns(il.AccuracyWarning, match="gave the same value"):
        e = il.expect(model, "tau < 1", 1, x0=0.1, track={"tau": il.HittingTime(0)}, paths=20_000, rng=1)
    assert e.value == 0


def test_a_squared_bessel_process_meets_zero_by_the_gamma_law():
    model = il.SDE.parse("dX = dt + 2*sqrt(X)*dW")
    e = il.expect(model, "tau < 1", 1, x0=0.4, track={"tau": il.HittingTime(0)}, tol=2e-2, rng=1)
    assert_near(e, stats.gamma(0.5).sf(0.2), 2e-2)


def test_components_with_one_noise_have_one_maximum():
    model, track = il.SDE.parse("dX = dW; dY = 2*dW"), {"a": il.Maximum("X"), "b": il.Maximum("Y")}
    e = il.expect(model, "1e9*abs(2*a - b) + a", 1, x0=[0, 0], track=track, dt=0.25, paths=1000, rng=1)
    assert_near(e, np.sqrt(2 / np.pi), 0.05)


def test_a_jump_ends_at_a_reflecting_wall_on_paths_and_on_meshes():
    rng, x = np.random.default_rng(1), np.full(100_000, 0.5)
    left = np.ones_like(x)
    while (left > 0).any():
        wait = rng.exponential(size=len(x))
        x = abs(x + 0.3 * np.sqrt(np.minimum(wait, left)) * rng.normal(size=len(x)))
        x, left = np.where(wait < left, np.maximum(x - 0.8, 0), x), np.maximum(left - wait, 0)
    model = il.SDE.parse("dX = 0.3*dW + dN", jumps=il.Jumps(1, -0.8), boundary=il.Reflect(0))
    assert_mean(x, il.density(model, 1, x0=0.5).mean(), 1e-3)
    assert_mean(x, il.expect(model, "X", 1, x0=0.5, tol=1e-3, rng=1).value, 2e-3)


def test_jumps_to_a_wall_are_resets_whose_passage_time_is_known():
    """From the wall, (cosh(k*L) - 1)/rate with k = sqrt(2*rate)."""
    model = il.SDE.parse("dX = dW + dN", jumps=il.Jumps(1, -5.0), boundary=il.Reflect(0))
    assert il.first_passage(model, x0=0, target=1).mean() == pytest.approx(np.cosh(2**0.5) - 1, rel=1e-3)
    assert il.stationary(model).mean() == pytest.approx(2**-0.5, rel=1e-3)


def test_a_jump_ends_at_the_edge_of_the_domain():
    model = il.SDE.parse("dX = (1 - X)*dt + 0.5*sqrt(X)*dW + dN", jumps=il.Jumps(1, -50.0))
    truth = (1 + np.exp(-2)) / 2
    assert il.density(model, 1, x0=1).mean() == pytest.approx(truth, abs=2e-3)
    assert_near(il.expect(model, "X", 1, x0=1, tol=3e-3, rng=1), truth, 3e-3)


def test_a_start_on_both_sides_of_its_target_is_refused():
    with pytest.raises(ValueError, match="one side of its target"):
        il.first_passage(BROWNIAN, x0=stats.norm(), target=0)


def test_a_jump_over_the_seam_of_a_circle_visits_neither_end():
    model = il.SDE.parse("dX = 1e-6*dW + dN", jumps=il.Jumps(1, 0.25), boundary=il.Periodic(0, 1))
    e = il.expect(model, "top", 1, x0=0.85, track={"top": il.Maximum()}, paths=1000, rng=1)
    assert e.value == pytest.approx(0.85, abs=1e-4)


def test_a_path_stops_on_one_wall_only():
    model = il.SDE.parse("dX = dW1; dY = dW2", boundary=il.Absorb(0))
    ends = il.simulate(model, [0, 1], x0=[0.3, 0.3], dt=0.1, paths=100_000, rng=1).x[:, -1]
    assert (ends.max(axis=1) > 0).all()
    assert_mean(ends == 0, (1 - (2 * stats.norm.cdf(0.3) - 1) ** 2) / 2)
    assert_mean(ends[:, 0] - ends[:, 1], 0)
