import math

import numpy as np
import pytest
from mcmc_support import assert_average, normal, sample
from scipy import stats

import itolab as il

INF = math.inf


def student(x):
    return -3 * np.log1p(x * x / 5)


def test_moments_that_do_not_exist_are_not_numbers():
    s = sample([stats.cauchy(3, 1e3), stats.halfcauchy(), stats.t(2), stats.t(3, 5), stats.lognorm(1)])
    np.testing.assert_array_equal(s.tail_index, [[1, INF, 2, 3, INF], [1, 1, 2, 3, INF]])
    np.testing.assert_array_equal(s.mean()[:2], [math.nan, INF])
    for values in s.var(), s.standard_error, s.summary()["sd"]:
        assert np.isinf(values).tolist() == [True, True, True, False, False]
    assert_average(s.x[..., 3:], [5, math.exp(0.5)])
    assert_average(s.x[..., 0] > 3 + 1e5, stats.cauchy.sf(100))
    assert "none; heavy tails, with median" in repr(s)


def test_a_joint_law_has_the_tails_of_its_margins():
    s = sample(lambda x: -2 * np.log1p(x[:3] @ x[:3]) + normal(x[3]), np.zeros(4))
    np.testing.assert_array_equal(s.tail_index, [[1, 1, 1, INF]] * 2)


DATA = np.array([1.0, 2, 4])
RIDGES = {
    "dragged": (lambda x: stats.t.logpdf(x[0], 1.5) + normal(x[1] - x[0]), [[1.5, 1.5], [1.5, 1.5]]),
    "curved": (lambda x: student(x[0]) + normal(x[1] - x[0] ** 2 / 9), [[5, INF], [5, 2.5]]),
    "log scale": (lambda x: stats.norm.logpdf(DATA, x[0], np.exp(x[1])).sum(), [[2, INF], [2, INF]]),
    "variance": (lambda x: -2.5 * np.log(x[1]) - ((DATA - x[0]) ** 2).sum() / x[1] / 2, [[2, INF], [2, 1]]),
    "precision": (lambda x: np.log(x[1]) / 2 - ((DATA - x[0]) ** 2).sum() * x[1] / 2, [[2, INF], [2, INF]]),
    "cut off": (lambda x: stats.norm.logpdf(DATA, x[0], np.exp(x[1])).sum() + normal(x[0] / 100), INF),
    "funnel": (lambda x: normal(x[0]) - x[0] / 2 + normal(x[1] * np.exp(-x[0] / 2)), INF),
}


@pytest.mark.filterwarnings("ignore::itolab.AccuracyWarning")
@pytest.mark.parametrize(("logp", "index"), RIDGES.values(), ids=RIDGES)
def test_tails_off_the_axes(logp, index):
    s = sample(logp, np.ones(2), 200)
    np.testing.assert_array_equal(s.tail_index, np.broadcast_to(index, (2, 2)))
    assert np.isinf(s.var()).tolist() == (s.tail_index.min(axis=0) <= 2).tolist()


def test_an_average_along_a_ridge_has_no_value():
    with pytest.warns(il.AccuracyWarning, match="no finite expectation"):
        a = il.mcmc.average(RIDGES["log scale"][0], lambda x: x * x, np.ones(2), rng=1)
    assert np.isinf(a.value).tolist() == [True, False]


def test_a_tail_that_bounds_cut_off_does_not_count():
    s = sample(stats.cauchy(), bounds=(None, 5))
    assert s.mean() == -INF


def test_errors_of_a_second_moment_cover_it():
    """Unstretched, a chain's excursions give x² an infinite variance, and the scores a spread of 1.5."""
    s = sample(student, 0.0, 2000, chains=400, thin=1)
    squares = s.x[..., None].swapaxes(0, 2) ** 2
    scores = (squares.mean(axis=(0, 1)) - 5 / 3) / il.mcmc.standard_error(squares)
    assert (abs(scores) < 2).mean() > 0.9 - 3 * math.sqrt(0.09 / 400)


def test_averages_that_have_no_value_or_no_error():
    with pytest.warns(il.AccuracyWarning, match="no finite expectation"):
        a = il.mcmc.average(student, lambda x: np.array([x * x, x**4, x**5, -np.cosh(x / 9)]), 0.0, rng=1)
    assert abs(a.value[0] - 5 / 3) < 4 * a.standard_error[0] < 0.5
    np.testing.assert_array_equal([*a.standard_error[1:], *a.value[2:]], [INF, INF, INF, math.nan, -INF])
    with pytest.warns(il.AccuracyWarning, match="Leave out step"):
        assert il.mcmc.average(student, np.square, 0.0, method="mala", step=1, rng=1).standard_error == INF


def test_controls_serve_a_given_step():
    a = il.mcmc.average(normal, np.square, 0.0, method="mala", step=0.5, control=True, rng=1)
    assert a.value == pytest.approx(1)
