"""Trained models against the laws that made their data. Models share shapes, so that little compiles."""

import json
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from checks import assert_mean

import itolab as il
from itolab import generative as gen
from itolab.generative.neural import matching, training

PLANE = gen.GaussianMixture([0.3, 0.7], [[-1.5, 0], [1, 0.5]], sd=[0.5, 0.35])
UNITS, ORIGIN = np.array([1e4, 1e-3]), np.array([5e7, -2.0])
DATA = ORIGIN + UNITS * PLANE.sample(20_000, rng=0)
SCORE = gen.ScoreModel(width=32)


class Own(eqx.Module):
    layers: eqx.nn.MLP

    def __init__(self, activation=jax.nn.silu):
        self.layers = eqx.nn.MLP(3, 1, 32, 2, activation, key=jax.random.key(0))

    def __call__(self, t, x, label):
        return self.layers(jnp.array([t, x[0], 2 * label - 1]))


@pytest.fixture(scope="module")
def model():
    return SCORE.fit(DATA, steps=1500, rng=1)


def test_samples_of_raw_data_have_its_weights_and_widths(model):
    x = (model.sample(4096, rng=2) - ORIGIN) / UNITS
    assert_mean(x[:, 0] < -0.1, 0.3, bias=0.01)
    assert x[x[:, 0] > -0.1].std(axis=0) == pytest.approx([0.35, 0.35], rel=0.08)
    assert x[x[:, 0] < -0.1].std(axis=0) == pytest.approx([0.5, 0.5], rel=0.1)


def test_a_learnt_score_matches_the_exact_one(model):
    mean, sd = DATA.mean(axis=0), DATA.std(axis=0)
    shape = UNITS / sd
    standard = gen.GaussianMixture(
        PLANE.weights, (ORIGIN + UNITS * PLANE.means - mean) / sd, np.outer([0.5, 0.35], shape)
    )
    for t in 0.1, 0.3:
        z = standard.noised(model.schedule, t).sample(1000, rng=3)
        exact = standard.score_under(model.schedule)(t, z)
        assert np.square(model.score(t, mean + sd * z) * sd - exact).mean() < 0.01 * np.square(exact).mean()


def test_log_prob_integrates_to_one_and_is_near_the_truth(model):
    grid = np.stack(np.meshgrid(np.linspace(-4.5, 3.5, 41), np.linspace(-3, 3, 31)), axis=-1)
    logs = model.log_prob(ORIGIN + UNITS * grid) + np.log(UNITS).sum()
    assert np.exp(logs).sum() * 0.04 == pytest.approx(1, abs=0.003)
    assert (PLANE.pdf(grid) * (PLANE.logpdf(grid) - logs)).sum() * 0.04 < 0.02


def test_an_outlier_has_a_finite_log_prob_and_spoils_no_other(model):
    x = np.resize(DATA, (41 * 31, 2))
    x[0] = ORIGIN + 1000 * UNITS
    logs = model.log_prob(x)
    assert -1e7 < logs[0] < -1e5
    assert np.abs(logs[1:] + np.log(UNITS).sum() - PLANE.logpdf((x[1:] - ORIGIN) / UNITS)).mean() < 0.15


def test_a_learnt_field_has_no_value_outside_its_times(model):
    for t in -0.5, [0.5, 2.0], np.nan:
        with pytest.raises(ValueError, match="between 0"):
            model.score(t, DATA[:2])
    with pytest.raises(ValueError, match="between 0"):
        il.simulate(il.reverse(model.sde, model.score, 2), [0, 2], x0=DATA[0], dt=0.1)
    values = jax.jit(model.velocity)(jnp.array([1.0, 1.5]), jnp.asarray(DATA[:2]))
    assert np.isnan(values).all(axis=1).tolist() == [False, True]


def test_the_verbs_take_a_learnt_score(model):
    assert model.score(0.5, jnp.asarray(DATA[:3])).dtype == jnp.float32
    late = il.simulate(model.sde, [0, 1], x0=il.PerPath(DATA[:1000]), dt=0.02, rng=4).x[:, 1]
    back = il.simulate(il.reverse(model.sde, model.score, 1), [0, 1], x0=il.PerPath(late), dt=0.01, rng=5)
    x = (back.x[:, 1] - ORIGIN) / UNITS
    assert_mean(x[:, 0] < -0.1, 0.3, bias=0.01)
    assert x[x[:, 0] > -0.1].std(axis=0) == pytest.approx([0.35, 0.35], rel=0.15)


def test_a_saved_model_gives_the_same_samples_and_holds_no_pickle(model, tmp_path):
    path = tmp_path / "model.itolab"
    model.save(path)
    assert np.array_equal(gen.ScoreModel.load(path).sample(100, rng=6), model.sample(100, rng=6))
    arrays = dict(np.load(path, allow_pickle=False))
    np.savez(
        tmp_path / "new.npz",
        **arrays | {"header": json.dumps(json.loads(arrays["header"].item()) | {"format_version": 2})},
    )
    with pytest.raises(ValueError, match="format version 2"):
        gen.load(tmp_path / "new.npz")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match="damaged"):
        gen.load(path)


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    path, check, seen = tmp_path / "run.npz", training._check, []

    def interrupting(losses, *rest):
        seen.append(len(losses))
        if seen == [25, 50, 75]:
            raise KeyboardInterrupt
        check(losses, *rest)

    whole = SCORE.fit(DATA, steps=110, rng=7)
    monkeypatch.setattr(training, "_check", interrupting)
    with pytest.raises(KeyboardInterrupt):
        SCORE.fit(DATA, steps=110, rng=7, checkpoint=path)
    resumed = SCORE.fit(DATA, steps=110, checkpoint=path)
    assert seen == [25, 50, 75, 75, 100, 110]
    assert eqx.tree_equal(resumed.network, whole.network)
    with pytest.raises(ValueError, match="other data"):
        SCORE.fit(DATA[1:], steps=110, checkpoint=path)


def test_labels_with_optimal_transport_on_the_callers_network(tmp_path):
    generator = np.random.default_rng(8)
    labels = generator.choice(["high", "low"], 4000, p=[0.8, 0.2])
    data = np.where(labels == "low", generator.normal(-3, 0.5, 4000), generator.normal(2, 1, 4000))[:, None]
    options = {"steps": 600, "learning_rate": 0.01, "rng": 8, "checkpoint": tmp_path / "run"}
    for _ in "trained", "resumed":
        gen.FlowMatching(coupling="ot", network=Own()).fit(data, labels, **options).save(tmp_path / "m")
    with pytest.raises(ValueError, match="same code"):
        gen.FlowMatching(coupling="ot", network=Own(jnp.tanh)).fit(data, labels, **options)
    with pytest.raises(ValueError, match="same code"):
        gen.load(tmp_path / "m", network=Own(jnp.tanh))
    with pytest.raises(ValueError, match="network="):
        gen.load(tmp_path / "m")
    model = gen.load(tmp_path / "m", network=Own())
    model.given("low").save(tmp_path / "low")
    low = gen.load(tmp_path / "low", network=Own()).sample(2000, rng=9)
    assert (low.mean(), low.std()) == pytest.approx((-3, 0.5), abs=0.08)
    assert_mean(model.sample(2000, rng=9) < -1.3, 0.2, bias=0.01)
    assert model.log_prob([[2.0], [-3.0]]) == pytest.approx(np.log([0.8, 0.4]) - 0.919, abs=0.2)
    with pytest.raises(ValueError, match="needs the score"):
        model.sample(5, method="sde")
    with pytest.raises(ValueError, match="no label 'mid'"):
        model.sample(5, label="mid")


def test_transport_on_a_line_sorts_within_each_class():
    data, noise = np.random.default_rng(10).normal(size=(2, 60))
    groups = np.arange(60) % 2
    order = matching.transport_order(data, noise, groups)
    assert np.array_equal(groups[order], groups)
    assert np.array_equal(noise[order][::2].argsort(), data[::2].argsort())


def test_a_constant_column_is_named_and_kept():
    table = pd.DataFrame({"size": DATA[:, 0], "year": 2020})
    with pytest.warns(il.AccuracyWarning, match="column 'year' of the data is constant"):
        model = SCORE.fit(table, steps=50, rng=11)
    assert (model.sample(100, rng=1)[:, 1] == 2020).all()
    rows = table[: 41 * 31]
    assert np.array_equal(model.log_prob(rows[["year", "size"]]), model.log_prob(rows.to_numpy()))
    with pytest.raises(ValueError, match="one column 'size'"):
        model.log_prob(rows.rename(columns={"size": "area"}))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: SCORE.fit([[0, 1], [2, np.nan]]), ValueError, r"data\[1, 1\] is NaN"),
        (lambda: SCORE.fit(pd.DataFrame({"a": [1, None, 2]})), ValueError, "NaN in row 1 of column 'a'"),
        (lambda: SCORE.fit(np.ones((9, 2))), ValueError, "constant"),
        (
            lambda: SCORE.fit(DATA, learning_rate=1e3, steps=100, rng=1),
            il.DivergenceError,
            "the loss diverged",
        ),
        (lambda: SCORE.fit(DATA, DATA[:, 1]), ValueError, "names or whole numbers"),
        (lambda: SCORE.sample(5), ValueError, "fit returns the trained one"),
        (lambda: gen.ScoreModel(network=Own()).fit(DATA, DATA[:, 1] > -2), ValueError, r"has shape \(1,\)"),
        (lambda: gen.NeuralODE().fit(np.ones((3, 4, 2)), [0, 1]), ValueError, "the 4 rising times"),
        (lambda: gen.NeuralODE().fit(DATA[:99].cumsum(0), dt=1), ValueError, r"x\[None\] for one path"),
        (lambda: gen.NeuralODE().fit(pd.DataFrame(DATA[:9]).stack(), dt=1), ValueError, "several levels"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_missing_extra_gives_its_command_and_spares_the_rest():
    code = (
        "import sys; sys.modules.update(jax=None, equinox=None, torch=None); import itolab.generative as g;"
        "print(g.sample(lambda t, x: -x, g.CosinePath(), 3).shape); g.ScoreModel"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout.strip() == "(3,)"
    assert 'pip install ".[neural]"' in done.stderr


def test_a_neural_ode_learns_a_spiral_from_uneven_times():
    generator, spiral = (
        np.random.default_rng(12),
        il.ODE(lambda t, x: [-0.1 * x[0] + 20 * x[1], -0.05 * x[0]]),
    )
    x0, t = generator.normal(size=(20, 2)) * [20, 1], 100 + np.sort(generator.uniform(0, 8, 40))
    paths = il.simulate(spiral, t, x0=il.PerPath(x0))
    model = gen.NeuralODE(width=16, depth=1).fit(paths, steps=400, batch=32, learning_rate=0.03, rng=12)
    x = paths.x[:, 20]
    exact = x @ np.array([[-0.1, -0.05], [20, 0]])
    assert ((model.drift(104, x) - exact).std(axis=0) < 0.04 * exact.std(axis=0)).all()


def test_a_neural_sde_learns_drift_and_correlated_noise(tmp_path):
    true = il.SDE(lambda t, x: -x, lambda t, x: [2.0, 0.5], corr=0.7)
    paths = il.simulate(true, np.linspace(0, 10, 101), x0=[0, 0], paths=300, rng=13)
    gen.NeuralSDE(width=8, depth=1).fit(paths, steps=500, rng=13).save(tmp_path / "sde.npz")
    model, x = gen.load(tmp_path / "sde.npz"), paths.x[:, -1]
    g = model.diffusion(0, x)
    np.testing.assert_allclose((g @ g.mT).mean(axis=0), [[4, 0.7], [0.7, 0.25]], rtol=0.12)
    assert ((model.drift(0, x) + x).std(axis=0) < 0.25 * x.std(axis=0)).all()
