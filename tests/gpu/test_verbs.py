"""``device="cuda"`` gives what the processor gives, through every verb that takes it."""

import json
import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from checks import assert_mean
from scipy import stats
from workers import InProcess

import itolab as il
from itolab.cli import main


def sde(text, x0):
    return il.SDE.parse(text).replace(x0=x0)


GBM = sde("dX = 0.05*X*dt + 0.2*X*dW", x0=1)
WELL = sde("dX = (X - X^3)*dt + dW", x0=1)
GENERAL = sde("dX = -X*dt + cos(Y)*dW1; dY = -Y*dt + sin(X)*dW2", x0=[1, 0])
PENDULUM = sde("dX = Y*dt; dY = -sin(X)*dt", x0=[1, 0])
HESTON = sde("dS = S*sqrt(V)*dW1; dV = 2*(0.04 - V)*dt + 0.3*sqrt(V)*dW2; dW1*dW2 = -0.7*dt", x0=[1, 0.04])
SCHEMES = [
    ("exact", sde("dX = dt + dW", x0=0)),
    ("exact", GBM),
    ("exact", sde("dX = -X*dt + dW", x0=1)),
    ("exact", sde("dX = Y*dt; dY = -X*dt + dW", x0=[1, 0])),
    ("exact", sde("dX = (1 - X)*dt + sqrt(X)*dW", x0=1)),
    ("qe", HESTON),
    ("milstein", GBM),
    ("milstein", GENERAL),
    ("weak2", GENERAL),
    ("sri", GBM),
    *((name, WELL) for name in ("euler", "heun", "sra", "sra4", "implicit", "tamed")),
    ("exponential", GENERAL),
    ("baoab", sde("dX = V*dt; dV = (X - X^3 - V)*dt + dW", x0=[1, 0])),
    *((name, PENDULUM) for name in ("dopri5", "extrapolation")),
]
SIR = il.ReactionNetwork("S + I -> 2 I @ 0.01; I -> R @ 0.1", x0={"S": 50, "I": 3, "R": 0})


def on_both(model, t=(0, 0.3, 1), **options):
    options = {"paths": 45, "rng": 7, **options}
    found, expected = (il.simulate(model, t, device=device, **options) for device in ("cuda", "cpu"))
    assert (found.engine, expected.engine) == ("cuda", "llvm")
    assert found.x.dtype == expected.x.dtype
    np.testing.assert_array_equal(found.x, expected.x)
    return found, expected


def test_every_scheme_is_listed():
    listed = {line.split()[0] for line in str(il.schemes()).splitlines()[1:-1]}
    assert listed == {name for name, _ in SCHEMES}


@pytest.mark.parametrize(("method", "model"), SCHEMES, ids=[name for name, _ in SCHEMES])
def test_schemes(method, model, card):
    on_both(model, method=method, dt=0.05)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (WELL, {}),
        (WELL, {"rtol": 0.01}),
        (GENERAL, {"dt": 0.1, "dtype": "float32"}),
        (GBM, {"x0": stats.lognorm(0.1), "noise": np.full((45, 4), 0.1), "method": "euler"}),
        (il.models.Merton(mu=0.05, sigma=0.2, lam=3, jump_mean=-0.1, jump_std=0.1), {"x0": 1}),
        (il.SDE(lambda t, x: -(x**3), 1.0), {"x0": np.ones(60), "dt": 0.1, "method": "euler"}),
    ],
    ids=["chosen step", "adaptive", "float32", "given noise", "jumps", "large"],
)
def test_other_runs(model, options, card):
    on_both(model, **options)


def test_a_result_replays_and_pickles_with_no_card(stand_in, monkeypatch):
    found, expected = on_both(WELL, dt=0.1)
    monkeypatch.setitem(sys.modules, "cupy", None)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(found)).brownian(), expected.brownian())


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (SIR, {}),
        (SIR, {"method": "tau-leaping"}),
        (il.ReactionNetwork("0 -> A @ 4000; A -> 0 @ 1", x0=0), {}),
        (il.CTMC([[-1, 1], [4, -4]]), {"x0": 0}),
        (il.MarkovChain([[0.7, 0.3], [0.4, 0.6]]), {"x0": 0}),
        (il.HawkesProcess(1, 0.5, 1), {}),
    ],
    ids=["Gillespie", "leaps", "busy network", "CTMC", "chain", "Hawkes"],
)
def test_jump_processes(model, options, card):
    on_both(model, [0, 2, 5], **options)


def test_gillespie_has_the_right_mean(card):
    network = il.ReactionNetwork("0 -> A @ 5; A -> 0 @ 1", x0=0)
    paths = il.simulate(network, [0, 2], paths=20_000, rng=1, device="cuda")
    assert_mean(paths.at(2), 5 * (1 - np.exp(-2)))


@pytest.mark.parametrize("model", [WELL, GENERAL, SIR], ids=["scalar", "vector", "network"])
def test_paths_may_stay_on_the_card(model, card, tmp_path):
    import cupy

    options = {"paths": 45, "rng": 7} | ({} if model is SIR else {"dt": 0.1})
    kept = il.simulate(model, [0, 0.5, 1], device="cuda", fetch=False, **options)
    expected = il.simulate(model, [0, 0.5, 1], **options)
    np.testing.assert_array_equal(kept.x[[9, 2], ::-1], expected.x[[9, 2], ::-1])
    np.testing.assert_array_equal(kept.to_xarray(), expected.x)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(kept)).x, expected.x)
    np.testing.assert_array_equal(kept.quantile(0.3), expected.quantile(0.3))
    np.testing.assert_allclose(kept.std(), expected.std(), rtol=1e-13)
    kept.save(tmp_path / "kept.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "kept.npz")["x"], expected.x)
    np.testing.assert_array_equal(cupy.from_dlpack(kept[0]).get(), expected[0])
    cupy.from_dlpack(kept.x)[0] = 5
    assert (kept.x[0] == 5).all()


def test_paths_that_stay_are_checked_but_not_fetched(stand_in):
    kept = il.simulate(WELL, 1, dt=0.01, paths=2000, device="cuda", fetch=False)
    assert stand_in.fetched < kept.x.nbytes / 20
    with pytest.raises(il.DivergenceError, match="blew up"):
        il.simulate(WELL, 50, x0=9, dt=0.5, method="euler", device="cuda", fetch=False)
    with pytest.raises(ValueError, match="needs device='cuda'"):
        il.simulate(WELL, 1, fetch=False)


def test_a_card_serves_an_executor_and_a_store(card, tmp_path):
    pytest.importorskip("zarr")
    options = {"dt": 0.1, "paths": 300, "rng": 7}
    with ThreadPoolExecutor(1) as pool:
        found = il.simulate(WELL, 1, device="cuda", executor=pool, store=tmp_path / "x.zarr", **options)
        mean = il.expect(WELL, "X", 1, device="cuda", executor=pool, **options)
    np.testing.assert_array_equal(found.x, il.simulate(WELL, 1, **options).x)
    assert mean.value == pytest.approx(il.expect(WELL, "X", 1, **options).value, rel=1e-12)


def test_the_manuals_examples(card):
    page = (Path(__file__).parents[2] / "docs" / "gpu.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```py\n(.*?)```", page, re.DOTALL)), {})


def test_failures_are_explained(card):
    with pytest.raises(il.DivergenceError, match="blew up"):
        il.simulate(WELL, 50, x0=9, dt=0.5, method="euler", device="cuda")
    with pytest.raises(il.DivergenceError, match="limit of 500 events"):
        il.simulate(SIR, 1000, x0=[5000, 3, 0], max_events=500, device="cuda")


@pytest.mark.parametrize("method", ["rwm", "mala", "hmc", "ula", "underdamped"])
@pytest.mark.filterwarnings("ignore::itolab.AccuracyWarning")
def test_samplers(method, card):
    def logp(x):
        return -(x[0] ** 2) / 2 - (x[1] - x[0]) ** 2

    options = {
        "chains": 40,
        "method": method,
        "warmup": 60,
        "rng": 3,
        "step": 0.3 if method[0] == "u" else None,
    }
    found, expected = (
        il.mcmc.sample(logp, [0.0, 0.0], 50, device=device, **options) for device in ("cuda", None)
    )
    assert found.engine == "cuda"
    np.testing.assert_array_equal(found.x, expected.x)


def test_command_line(card, capsys):
    results = []
    for device in "cuda", "cpu":
        assert (
            main(["simulate", "dX = -X*dt + dW", "--x0", "1", "--seed", "1", "--json", "--device", device])
            == 0
        )
        results.append(capsys.readouterr().out)
    assert json.loads(results[0].replace('"cuda"', '"llvm"')) == json.loads(results[1])


CALLS = {
    "simulate": lambda **options: il.simulate(GBM, 1, **options),
    "expect": lambda **options: il.expect(GBM, "X", 1, **options),
    "sample": lambda **options: il.mcmc.sample(lambda x: -x * x, 0.0, **options),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_no_card_is_an_error(call, stand_in, monkeypatch):
    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    stand_in.count = 0
    with pytest.raises(il.DeviceError, match="none was found"):
        call(device="cuda")
    monkeypatch.setattr(sys.modules["cupy"].cuda.runtime, "getDeviceCount", no_driver)
    with pytest.raises(il.DeviceError, match="InsufficientDriver"):
        call(device="cuda")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(il.DeviceError, match=r"\[cuda\] extra"):
        call(device="cuda")
    with pytest.raises(ValueError, match="device"):
        call(device="tpu")


def test_no_card_is_an_error_on_the_command_line(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert main(["simulate", "dX = dW", "--x0", "0", "--device", "cuda"]) == 2
    assert "needs CuPy" in capsys.readouterr().err


def test_what_cannot_run_on_a_card_is_refused(stand_in):
    opaque = il.SDE(lambda t, x: -stats.gamma.ppf(stats.norm.cdf(x), 2), 1.0, x0=0)
    with pytest.warns(il.PerformanceWarning), pytest.raises(ValueError, match="could not be traced"):
        il.simulate(opaque, 1, dt=0.5, method="euler", device="cuda")
    with pytest.raises(ValueError, match="either engine or device"):
        il.simulate(GBM, 1, engine="arrays", device="cuda")
    with pytest.raises(ValueError, match="cannot honour device"):
        il.simulate(il.FractionalBrownianMotion(0.3), 1, device="cuda")


def test_a_card_serves_a_store_and_an_executor(card, tmp_path):
    pytest.importorskip("zarr")
    model, options = il.SDE.parse("dX = -X^3*dt + dW"), {"x0": 0, "dt": 0.1, "paths": 200, "rng": 1}
    stored = il.simulate(model, 1, device="cuda", store=tmp_path, executor=InProcess(), **options)
    with pytest.raises(ValueError, match="runs on the processor"):
        il.simulate(model, 1, device="cuda", store=tmp_path, overwrite=True, engine="arrays", **options)
    np.testing.assert_array_equal(stored.x, il.simulate(model, 1, **options).x)


@pytest.mark.parametrize(("lack", "message"), [({"capability": "61"}, "has 6.1"), ({"total": 9}, "allows 0")])
def test_a_card_that_is_too_old_or_small_is_refused(stand_in, lack, message):
    vars(stand_in).update(lack)
    with pytest.raises((il.DeviceError, ValueError), match=message):
        il.simulate(il.SDE.parse("dX = -X^7*dt + dW"), 1, x0=0, dt=0.1, device="cuda")
