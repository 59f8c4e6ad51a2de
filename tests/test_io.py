import csv
import errno
import json
import os
import tracemalloc
from unittest import mock

import numpy as np
import pandas
import pytest
from handmade import paths_of, walks
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from itolab.io import tables
from itolab.io.files import whole_file

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    x=arrays.arrays(st.sampled_from(["f4", "f8"]), arrays.array_shapes(min_dims=2, max_dims=3)),
    at_once=st.integers(1, 60),
)
def test_csv_keeps_every_bit_however_it_is_chunked(tmp_path_factory, x, at_once):
    file = tmp_path_factory.getbasetemp() / "bits.csv"
    p = paths_of(x, t=np.arange(x.shape[1]) / 3)
    with mock.patch.object(tables, "_NUMBERS_AT_ONCE", at_once), np.errstate(invalid="ignore"):
        p.save(file)
    rows = np.loadtxt(file, delimiter=",", skiprows=1, ndmin=2)
    np.testing.assert_equal(rows[:, 0], np.arange(len(x)).repeat(x.shape[1]))
    np.testing.assert_equal(rows[:, 1], np.tile(p.t, len(x)))
    np.testing.assert_equal(rows[:, 2:].astype(x.dtype).reshape(x.shape), x)


def test_csv_is_the_table_of_to_pandas(tmp_path):
    p = paths_of(walks(3, 4, 2), states=("S", "θ"))
    p.save(tmp_path / "p.CSV")
    back = pandas.read_csv(tmp_path / "p.CSV", index_col=["path", "time"])
    pandas.testing.assert_frame_equal(back, p.to_pandas(), rtol=1e-12)


def test_csv_headers_are_text(tmp_path):
    names = ("=1+1", "+a", "-a", "@a", "\t=a", 'a,"b"', "a\r=b")
    paths_of(walks(1, 2, 7), states=names).save(tmp_path / "p.csv")
    with open(tmp_path / "p.csv", newline="") as file:
        assert next(csv.reader(file)) == ["path", "time", *("'" + name for name in names[:5]), *names[5:]]


@pytest.mark.parametrize("shape", [(1, 40_000), (20_000, 2)])
def test_csv_memory_is_bounded(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(tables, "_NUMBERS_AT_ONCE", 500)
    p = paths_of(walks(*shape))
    assert len(p.t) == shape[1]
    paths_of(walks(2, 2)).save(tmp_path / "p.csv")  # a first save also imports
    tracemalloc.start()
    p.save(tmp_path / "p.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < p.x.nbytes


def test_npz_loads_without_pickle(tmp_path):
    p = paths_of(walks(3, 4, 2).astype("f4"), dt=None, params={"A": np.eye(2), "k": np.float32(2), "f": len})
    p.save(tmp_path / "p.npz")
    with np.load(tmp_path / "p.npz", allow_pickle=False) as saved:
        np.testing.assert_array_equal(saved["x"], p.x, strict=True)
        assert np.array_equal(saved["t"], p.t)
        assert (saved["format_version"], tuple(saved["states"])) == (1, p.states)
        made = json.loads(saved["provenance"].item())
    assert (made["seed"], made["dt"], made["model"]) == (p.seed, None, p.model)
    assert made["params"] == {"A": [[1, 0], [0, 1]], "k": 2, "f": repr(len)}


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
@pytest.mark.parametrize("existing", [{}, {"p.csv": "precious"}])
def test_a_failure_changes_nothing(tmp_path, failure, existing):
    for name, text in existing.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(type(failure)) as caught:
        paths_of(walks(2, 2), clock=mock.Mock(side_effect=failure)).save(tmp_path / "p.csv")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == existing
    assert ".part" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "message"), [("p.txt", r"\.csv or \.npz"), ("no/p.csv", "no folder"), ("folder.csv", "a folder")]
)
def test_bad_destinations(tmp_path, name, message):
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises((ValueError, OSError), match=message):
        paths_of(walks(2, 2)).save(tmp_path / name)


@posix
def test_links_and_permissions_are_kept(tmp_path):
    real, link, fresh, usual = (tmp_path / name for name in ("real", "link", "fresh", "usual"))
    real.touch(0o600)
    usual.touch()
    link.symlink_to(real)
    for path in (link, fresh):
        with whole_file(path) as file:
            file.write(b"new")
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", 0o600)
    assert fresh.stat().st_mode == usual.stat().st_mode
