import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import itolab as il
from itolab.cli.app import run

WELL = "dX = (X - X^3)*dt + 0.7*dW"


@pytest.fixture
def ax():
    return Figure().subplots()


def test_heat_map_holds_the_density_and_paths(ax):
    il.density(il.SDE(0, 1), 2, x0=0, rng=1).plot("heatmap", samples=3, ax=ax)
    edges, heights = ax.collections[0].get_coordinates()[:, 0, 1], ax.collections[0].get_array()
    np.testing.assert_allclose(
        heights[:, -1], stats.norm(0, 2**0.5).pdf(0.5 * (edges[1:] + edges[:-1])), atol=1e-4
    )
    assert (len(ax.lines), ax.get_xlabel(), ax.get_ylabel()) == (3, "time", "X")


def test_slices_mark_absorbed_mass(ax):
    law = il.density(il.SDE(0, 1, boundary=il.Absorb(0)), 1, x0=1)
    x, heights = law.plot(ax=ax).lines[0].get_data()
    np.testing.assert_allclose(heights, law.pdf(x))
    assert [text.get_text() for text in ax.texts] == ["mass 0.317"]


def test_contours_enclose_their_shares(ax):
    il.stationary(il.SDE.parse("dA = -A*dt + dW1; dB = -B*dt + dW2")).plot(ax=ax)
    np.testing.assert_allclose(ax.collections[1].levels, np.array([0.01, 0.1, 0.5]) / np.pi, rtol=0.05)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("A", "B")


def test_passage_and_value_figures(ax):
    il.first_passage(il.SDE(0, 1), x0=0, upper=1).plot(ax=ax)
    t, heights = ax.lines[0].get_data()
    np.testing.assert_allclose(heights, stats.levy.pdf(t), atol=1e-5)
    x, values = il.backward(il.SDE(0, 1), "x^2", 1).plot(-1, 1, ax=Figure().subplots()).lines[0].get_data()
    np.testing.assert_allclose(values, x * x + 1, atol=1e-5)


def test_command_writes_a_table_and_a_figure(tmp_path, capsys):
    files = ["--out", str(tmp_path / "law.csv"), "--plot", str(tmp_path / "law.png")]
    assert run(["density", "dX = dW", "--x0", "1", "--absorb", "0,", *files]) == 0
    assert "absorbed    0.3173" in capsys.readouterr().out
    rows = pd.read_csv(tmp_path / "law.csv")
    np.testing.assert_allclose(rows.pdf, stats.norm(1).pdf(rows.x) - stats.norm(-1).pdf(rows.x), atol=1e-4)
    assert (tmp_path / "law.png").read_bytes().startswith(b"\x89PNG")


def test_command_gives_json(capsys):
    assert run(["density", "dX = (X - X^3)*dt + 0.5*dW", "--stationary", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["cov"], np.exp(result["log_z"])) == pytest.approx((0.8521361522, 10.42532789))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([WELL], "x0 is missing"),
        ([WELL, "--stationary", "-T", "1"], "give one of them"),
        ([WELL, "--x0", "0", "--reflect", "1"], "a lower and an upper level"),
        (["dX = dW", "--stationary"], "no stationary law"),
    ],
)
def test_command_refusals(words, message, capsys):
    assert run(["density", *words]) == 2
    assert message in capsys.readouterr().err


def test_a_heat_map_of_paths_that_explode():
    with pytest.warns(il.AccuracyWarning, match="escaped"):
        law = il.density(il.SDE.parse("dX = X^2*dt + dW"), np.linspace(0, 2, 41), x0=0.5)
    assert law.plot().lines
