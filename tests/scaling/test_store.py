import errno
import json
import math
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import xarray
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays
from scipy import stats
from workers import GBM, MATERN, SIMULATIONS, SIR, TIMES, WELL, InProcess, rooted, simulated

import itolab as il
from itolab.io import drafts
from itolab.io.store import Store

pytest.importorskip("zarr")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(drafts, "_BLOCK_BYTES", 40_000)
    monkeypatch.setattr(drafts, "_CHUNK_BYTES", 15_000)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "run.zarr"


@pytest.fixture
def written(monkeypatch):
    """The blocks that get written."""
    blocks, write = [], drafts.Draft.write
    monkeypatch.setattr(drafts.Draft, "write", lambda *args: blocks.append(args[2]) or write(*args))
    return blocks


def cut_short(store, name="chosen step", **options):
    with pytest.raises(KeyboardInterrupt):
        simulated(name, store=store, executor=InProcess(fails_after=1), **options)


@pytest.mark.parametrize("name", SIMULATIONS)
def test_a_store_holds_the_paths_that_memory_would(name, store):
    here, result = simulated(name), simulated(name, store=store)
    for stored in result, il.load(store), pickle.loads(pickle.dumps(result)):
        np.testing.assert_array_equal(stored.x[...], here.x, strict=True)
        np.testing.assert_array_equal(stored.t, here.t)
        assert repr(stored) == repr(here)
        if getattr(here, "index", None) is None:
            np.testing.assert_allclose([stored.mean(), stored.std()], [here.mean(), here.std()], 1e-12, 1e-14)
            np.testing.assert_array_equal(stored.quantile([0.1, 0.5]), here.quantile([0.1, 0.5]))
        else:
            np.testing.assert_array_equal(stored.frequencies(), here.frequencies())
    if here.events is not None:
        np.testing.assert_array_equal(result.events.times, here.events.times)
    with xarray.open_zarr(store) as dataset:
        assert list(dataset.data_vars) == ["x"]
        assert dataset.x.dims == ("path", "time", "component")[: here.x.ndim]
        np.testing.assert_array_equal(
            dataset.x.values, here.index if name == "names" else here.x, strict=True
        )
        np.testing.assert_array_equal(dataset.time, TIMES)
        assert (dataset.seed, dataset.method, dataset.model) == ("5", here.method, here.model)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("itolab.io.store.chunk_shape", lambda *_: (7, 4, 3))
        stored = simulated("network", 20, store=tmp_path_factory.mktemp("pair") / "x")
    return stored.x, simulated("network", 20).x


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    key=arrays.basic_indices((20, 9, 3), allow_newaxis=True)
    | arrays.integer_array_indices((20, 9, 3))
    | arrays.arrays(bool, 20)
)
def test_indexing_is_numpys(pair, key):
    stored, here = pair
    np.testing.assert_array_equal(np.asarray(stored[key]), here[key], strict=True)


def test_values_that_are_gone_or_encoded_anew_are_not_misread(store, tmp_path):
    result = simulated("network", 20, store=store)
    with xarray.open_zarr(store) as dataset:
        encoding = {"x": {"chunks": (20, 9, 1), "compressors": None}}
        dataset.compute().to_zarr(tmp_path / "copy", encoding=encoding, consolidated=False)
    with pytest.raises(ValueError, match="another encoding"):
        il.load(tmp_path / "copy")
    (store / "x/c/0/0/0").unlink()
    with pytest.raises(FileNotFoundError, match="lost or damaged"):
        result.mean()


def test_a_stored_result_exports_and_plots(store, tmp_path):
    from matplotlib.figure import Figure

    here, stored = simulated("network", 40), simulated("network", 40, store=store)
    assert stored.to_xarray().sel(component="I").values.tolist() == here["I"].tolist()
    assert stored.to_pandas().equals(here.to_pandas())
    assert (stored["S"] + stored["I"] + stored["R"] == 100).all()
    for result, name in (here, "here.csv"), (stored, "stored.csv"):
        result.save(tmp_path / name)
    assert (tmp_path / "here.csv").read_bytes() == (tmp_path / "stored.csv").read_bytes()
    for kind in "paths", "phase", "histogram":
        chosen = ["S", "I"] if kind == "phase" else "I"
        assert il.load(store).plot(kind, components=chosen, ax=Figure().subplots()).has_data()


def test_a_killed_run_never_reads_as_finished_and_resumes(store, written, request):
    script = f"""
import os, signal, itolab as il
from itolab.io import drafts, store
drafts._BLOCK_BYTES, drafts._CHUNK_BYTES, write = 40_000, 15_000, drafts.Draft.write
def die():
    if not os.fork():  # a worker that outlives the run
        os.read(0, 1), os._exit(0)
    os.kill(os.getpid(), signal.SIGKILL)
drafts.Draft.write = lambda *args: die() if args[2] == 4 else write(*args)
store.in_order = lambda task, items, threads, poll: (task(item, poll) for item in items)
il.simulate(il.SDE.parse("dX = sin(X)*dt + dW"), 1, x0=0, dt=0.1, paths=3000, threads=1, store={str(store)!r})
"""
    killed = subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE)
    request.addfinalizer(killed.stdin.close)
    assert killed.wait() == -signal.SIGKILL
    with pytest.raises(ValueError, match="unfinished"):
        il.load(store)
    with pytest.raises(FileNotFoundError):
        xarray.open_zarr(store)
    next(store.glob("*/*/x/c/1/0")).write_bytes(b"cut short")
    next(store.glob("*/*/2.npz")).write_bytes(bytes(500))
    model, options = il.SDE.parse("dX = sin(X)*dt + dW"), {"x0": 0, "dt": 0.1, "paths": 3000}
    resumed = il.simulate(model, 1, store=store, **options)
    assert sorted(written) == [1, 2, 4, 5, 6]
    np.testing.assert_array_equal(il.load(store).x, il.simulate(model, 1, rng=resumed.seed, **options).x)
    assert sorted(os.listdir(store)) == ["time", "x", "zarr.json"]


def test_a_run_that_stops_while_finishing_resumes(store, monkeypatch, written):
    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", lambda *names, move=os.rename: sys.exit(move(*names)))
        with pytest.raises(SystemExit):
            simulated("firing", store=store)
    written.clear()
    np.testing.assert_array_equal(simulated("firing", store=store).x, simulated("firing").x)
    assert not written


def test_the_same_call_opens_a_finished_store(store, written):
    first = simulated("kalman", store=store).x[...]
    written.clear()
    np.testing.assert_array_equal(simulated("kalman", store=store).x, first)
    assert not written


@pytest.mark.parametrize("is_finished", [True, False])
def test_another_run_is_replaced_only_when_asked(store, is_finished):
    simulated("chosen step", store=store) if is_finished else cut_short(store)
    before = {file: file.read_bytes() for file in store.rglob("*") if file.is_file()}
    for change in (
        {"rng": 6},
        {"x0": 0.1},
        {"paths": 1501},
        {"dt": 0.01},
        {"dtype": "float32"},
        {"check": False},
    ):
        with pytest.raises(FileExistsError, match="overwrite=True"):
            simulated("chosen step", store=store, **change)
    with pytest.raises(ValueError, match="x0"):
        simulated("chosen step", store=store, x0=np.nan, overwrite=True)
    with pytest.raises(OSError, match="no room"):
        il.simulate(GBM, 1, x0=1.0, paths=10**14, store=store, overwrite=True)
    assert before == {file: file.read_bytes() for file in store.rglob("*") if file.is_file()}
    (store / "notes.txt").write_text("mine")
    np.testing.assert_array_equal(simulated("network", store=store, overwrite=True).x, simulated("network").x)
    assert (store / "notes.txt").read_text() == "mine"


def test_a_function_that_changed_is_another_run(store):
    options = {"x0": 0.0, "dt": 0.1, "method": "euler", "rng": 1, "store": store}
    il.simulate(il.SDE(lambda t, x: np.sin(x) if x > 99 else -x, 1.0), 1, **options)
    with pytest.raises(FileExistsError):
        il.simulate(il.SDE(lambda t, x: np.cos(x) if x > 99 else -x, 1.0), 1, **options)


@pytest.mark.filterwarnings("ignore::itolab.PerformanceWarning")
def test_an_untraced_function_that_changed_far_out_is_another_run(store):
    def model(limits):
        return il.SDE(lambda t, x: -math.fsum([float(str(x)) * (x < limits["top"])]), 1.0)

    options = {"x0": 0.0, "dt": 0.5, "method": "euler", "rng": 1, "store": store}
    first = il.simulate(model({"top": 50}), 1, **options)
    assert first.engine == il.simulate(model({"top": 50}), 1, **options).engine == "arrays"
    with pytest.raises(FileExistsError):
        il.simulate(model({"top": 60}), 1, **options)
    unsendable = il.SDE(rooted(model({"top": 60}).drift), 1.0)
    with pytest.raises(TypeError, match="must send the workers"):
        il.simulate(unsendable, 1, executor=InProcess(), overwrite=True, **options)
    assert first.x[0, 0] == 0


def test_a_random_function_that_changed_in_its_tail_is_another_run(store):
    def loss(size):
        return il.RandomFunction(lambda t, u: size * t * (u > 3), u=stats.norm())

    for _ in range(2):
        il.simulate(loss(1), [0, 1], paths=9, rng=1, store=store)
    with pytest.raises(FileExistsError):
        il.simulate(loss(2), [0, 1], paths=9, rng=1, store=store)


def test_a_result_never_reads_the_run_that_replaced_it(store):
    results = simulated("network", 9, store=store), il.load(store)
    simulated("network", 9, store=store, rng=6, overwrite=True)
    for result in results:
        with pytest.raises(FileNotFoundError, match="replaced by another run"):
            result.mean()


@pytest.mark.parametrize("moment", [(drafts.Draft, "create"), (Store, "finish")])
def test_a_second_call_is_refused_while_one_writes(store, monkeypatch, moment):
    def interrupted(*args):
        monkeypatch.undo()
        for options in {}, {"rng": 6, "overwrite": True}:
            with pytest.raises(FileExistsError, match="another call is writing"):
                simulated("network", 9, store=store, **options)
        return getattr(*moment)(*args)

    monkeypatch.setattr(*moment, interrupted)
    simulated("network", 9, store=store)
    np.testing.assert_array_equal(il.load(store).x, simulated("network", 9).x)


def test_a_call_whose_folder_was_replaced_stops(store, monkeypatch):
    def interrupted(*args):
        monkeypatch.undo()
        shutil.rmtree(store)
        simulated("network", 9, store=store, rng=6)
        return Store.finish(*args)

    monkeypatch.setattr(Store, "finish", interrupted)
    with pytest.raises(FileExistsError, match="removed"):
        simulated("network", 9, store=store)
    np.testing.assert_array_equal(il.load(store).x, simulated("network", 9, rng=6).x)


def test_nothing_is_recorded_as_done_before_it_is_on_the_disk(store, monkeypatch):
    synced, sync, replace = set(), os.fsync, os.replace

    def checked(draft, target):
        if target.suffix == ".npz":
            due = [file for file in target.parent.glob(f"x/c/{target.stem}/**/*") if file.is_file()]
        else:
            due = [*store.glob("[xtc]*/**"), *store.glob("[xtc]*/**/*")] * (target == store / "zarr.json")
        assert {entry.stat().st_ino for entry in due} <= synced
        counts.append(len(due))
        replace(draft, target)

    counts = []
    monkeypatch.setattr(os, "fsync", lambda file: sync(file) or synced.add(os.fstat(file).st_ino))
    monkeypatch.setattr(os, "replace", lambda draft, target: checked(draft, Path(target)))
    simulated("network", 400, store=store)
    assert counts[-1] > sum(counts[:-1]) > 0


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("chosen", [[2, 1, 0], 1])
def test_a_selection_saved_by_xarray_is_not_mislabelled(store, tmp_path, chosen):
    simulated("network", 9, store=store)
    xarray.open_zarr(store).load().isel(component=chosen).to_zarr(tmp_path / "part")
    with pytest.raises(ValueError, match="components"):
        il.load(tmp_path / "part")


def test_the_same_values_at_other_times_are_another_run(store):
    il.simulate(MATERN, [0, 1], rng=1, store=store)
    with pytest.raises(FileExistsError):
        il.simulate(MATERN, [1, 2], rng=1, store=store)


def test_other_folders_and_files_are_never_touched(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    for taken in tmp_path, tmp_path / "thesis.tex":
        with pytest.raises(FileExistsError, match="never replaced"):
            simulated("kalman", store=taken, overwrite=True)
        with pytest.raises(ValueError, match="not a store"):
            il.load(taken)
    assert os.listdir(tmp_path) == ["thesis.tex"]


def test_a_full_disk_is_a_clear_error_and_the_run_resumes(store, monkeypatch):
    def no_room(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _, real=shutil.disk_usage: real(_)._replace(free=1000))
        with pytest.raises(OSError, match=r"no room on the disk.*GB are free"):
            simulated("kalman", store=store)
    with monkeypatch.context() as patch:
        patch.setattr(drafts, "whole_file", no_room)
        with pytest.raises(OSError, match=r"no room on the disk.*resumes"):
            simulated("kalman", store=store)
    np.testing.assert_array_equal(simulated("kalman", store=store).x, simulated("kalman").x)


def test_a_run_that_blows_up_leaves_room_for_the_corrected_one(store):
    with pytest.raises(il.DivergenceError, match="blew up"):
        il.simulate(WELL, 9, x0=3.0, dt=0.5, method="euler", paths=500, rng=1, store=store)
    with pytest.raises(il.DivergenceError, match="limit of 3 events"):
        il.simulate(SIR, 9, x0=[99, 9, 0], max_events=3, rng=1, store=store)
    assert not os.listdir(store)


def test_missing_chunks_and_later_formats_are_refused(store):
    simulated("kalman", store=store)
    (store / "x" / "c" / "1" / "0").unlink()
    with pytest.raises(ValueError, match="damaged"):
        il.load(store)
    (store / "zarr.json").write_text(json.dumps({"attributes": {"itolab_store_format": 99}}))
    with pytest.raises(ValueError, match="format 99"):
        il.load(store)


def test_memory_holds_a_few_blocks_only(store, monkeypatch):
    monkeypatch.setattr(drafts, "_BLOCK_BYTES", 2**20)
    monkeypatch.setattr(drafts, "_CHUNK_BYTES", 2**20)
    tracemalloc.start()
    result = il.simulate(GBM, 1, x0=1.0, paths=20_000, rng=1, threads=2, store=store)
    result.mean()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    shutil.rmtree(store)
    assert peak < result.x.nbytes / 3
