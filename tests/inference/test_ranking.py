"""Gaussian processes beside diffusions, at the command line."""

import json

import numpy as np
import pandas as pd
import pytest
from checks import SIGMAS

import itolab as il
from itolab.cli import main


def dated(process, folder):
    x = il.simulate(process, np.arange(300), rng=1).x[0]
    series = pd.Series(x, pd.date_range("2001-01-01", periods=len(x), name="date"), name="x")
    series.to_csv(folder / "x.csv")
    return series, ["fit", str(folder / "x.csv"), "--json"]


def test_a_kernel_given_its_first_value_is_the_same_diffusion():
    t, y = np.array([0, 0.4, 1.5, 2, 3.3]), np.array([2.0, 1.1, -0.3, 0.4, 0.9])
    kernel = il.GaussianProcess(il.kernels.Exponential(sigma=0.5, lengthscale=2.0), mean=0.3)
    found = il.loglik(kernel, y, t, x0="diffuse", gradient=True)
    expected = il.loglik(il.models.OrnsteinUhlenbeck(theta=0.5, mu=0.3, sigma=0.5), y, t, gradient=True)
    assert (found, found.observations) == (pytest.approx(expected), 4)
    assert found.gradient["mean"] == pytest.approx(expected.gradient["mu"])


def test_kernels_and_diffusions_are_ranked_on_the_same_values(tmp_path, capsys):
    _, words = dated(il.GaussianProcess(il.kernels.Matern32(1.0, 8.0)), tmp_path)
    assert main([*words, "-m", "ou", "-m", "matern32", "-m", "fbm"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["ranking"]["model"][0], found["observations"]) == ("matern32", 299)


@pytest.mark.parametrize("more", [[], ["--dt", "1/365"]])
def test_a_row_is_one_increment_of_fractional_noise(more, tmp_path, capsys):
    series, words = dated(il.FractionalGaussianNoise(0.8), tmp_path)
    assert main([*words, "-m", "fgn", *more]) == 0
    found = json.loads(capsys.readouterr().out)
    assert abs(found["params"]["hurst"] - 0.8) < SIGMAS * found["stderr"]["hurst"] < 0.2
    assert il.loglik(il.FractionalGaussianNoise(**found["params"]), series) == pytest.approx(found["loglik"])


def test_a_fractional_equation_is_refused_at_once(capsys):
    assert main(["fit", "any.csv", "-m", "fractional-ou"]) == 2
    assert "no likelihood" in capsys.readouterr().err
