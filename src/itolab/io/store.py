"""A folder that paths stream to as Zarr. The group's metadata come last, so nothing opens it before it is whole.

Until then it holds ``itolab-unfinished``, with the run's fingerprint and a `Draft` for each attempt: a run may
start again with a shorter step, or with more room for events. The call that writes holds a lock there, which ends with
its process. It also leaves its name, so that it stops if the folder is removed or a shared disk ignores the lock.
"""

from __future__ import annotations

import errno
import functools
import json
import os
import shutil
import threading
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..core.checks import check_memory
from ..core.errors import DivergenceError
from ..core.paths import Paths
from ..core.stored import StoredArray, import_zarr
from ..engine.blocks import Blocks, Outputs, Report
from ..engine.ordered import in_order
from ..engine.placement import Placement
from ..engine.shipping import own_version
from ..engine.threads import available_threads
from .drafts import Draft, check_seen, chunk_shape
from .files import FilePath, sync_entry, whole_file
from .fingerprints import fingerprint
from .labelled import attributes
from .provenance import plain

STORE_FORMAT = 1
UNFINISHED = "itolab-unfinished"

_ENTRIES = ("x", "time", "component")
_LOCK = "lock"
_MOST_WRITERS = 8


class AlreadyStored(Exception):
    """The folder holds this very run, finished."""


def folder_of(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise TypeError(f"store must be the name of a folder, such as 'paths.zarr'; got {path!r}")
    if "://" in os.fspath(path):
        raise ValueError(f"store must be a folder on a local or shared disk, not the address {path!r}")
    return Path(os.path.realpath(os.path.expanduser(path)))


def finished_facts(folder: Path) -> dict[str, Any] | None:
    """The attributes of a finished store of ours."""
    facts = _json(folder / "zarr.json").get("attributes")
    return facts if isinstance(facts, dict) and "itolab_store_format" in facts else None


def _json(file: Path) -> dict[str, Any]:
    try:
        found = json.loads(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}


class Store:
    """Construction refuses a folder that is not ours. Nothing is touched until the first paths are due."""

    def __init__(self, path: FilePath, overwrite: bool = False) -> None:
        import_zarr()
        self.folder, self._name, self._overwrite = folder_of(path), repr(os.fspath(path)), overwrite
        self._drafts, self._run = self.folder / UNFINISHED, ""
        self._writer = os.urandom(8).hex()
        self._held = ExitStack()
        self._inspect()

    def _inspect(self) -> None:
        self._finished, self._begun = finished_facts(self.folder), _json(self._drafts / "run.json")
        if not self.folder.parent.is_dir():
            raise FileNotFoundError(
                f"cannot write {self._name}: there is no folder {str(self.folder.parent)!r}"
            )
        is_ours = self._finished or self._drafts.is_dir()
        if self.folder.exists() and not is_ours and (not self.folder.is_dir() or any(self.folder.iterdir())):
            raise FileExistsError(
                f"{self._name} exists and is not a store that itolab wrote, so it is never replaced; "
                "give another name"
            )

    @property
    def seed_so_far(self) -> int | None:
        """Of a run that may be resumed."""
        return None if self._overwrite or self._finished else self._begun.get("seed")

    @contextmanager
    def writing(self, seed: int, *labels: Any) -> Iterator[None]:
        """The ``labels`` tell runs apart that have the same values."""
        self._seed, self._labels = seed, labels
        try:
            yield
        except DivergenceError:
            if self._is_writer():  # it can never finish, and would stand in the way of the corrected run
                self._clear_drafts()
            raise
        except OSError as error:
            if isinstance(error, FileNotFoundError):
                self._check_writer()
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise OSError(
                error.errno,
                f"no room on the disk for {self._name}: {error.strerror}. Make room and run it again; "
                "it resumes where it stopped",
            ) from error
        finally:
            self._held.close()

    def _lock(self) -> None:
        import filelock

        def remove(action: Any) -> None:
            with suppress(OSError):
                action()

        self._drafts.mkdir(parents=True, exist_ok=True)  # at every moment the folder shows that it is ours
        try:
            held = filelock.FileLock(file := self._drafts / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise FileExistsError(
                f"another call is writing {self._name}; wait for it, or give each run its own store"
            ) from None
        own = file.stat()
        self._held.callback(remove, self._drafts.rmdir)
        self._held.push(held)
        self._held.callback(remove, lambda: file.unlink() if os.path.samestat(own, file.stat()) else None)

    def _clear_drafts(self) -> None:
        """But for the lock, which goes last."""
        (self._drafts / "run.json").unlink(missing_ok=True)
        for entry in self._drafts.iterdir():
            if entry.name != _LOCK:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()

    def _is_writer(self) -> bool:
        return _json(self._drafts / "run.json").get("writer") == self._writer

    def _check_writer(self) -> None:
        if self._run and not self._is_writer():
            raise FileExistsError(
                f"{self._name} was removed, or taken over by another call, while this one was writing it; "
                "give each run its own store"
            ) from None

    def write(self, blocks: Blocks, outputs: Outputs, place: Placement, report: Report) -> None:
        """``outputs["x"]`` comes to stand for the values on disk. The other outputs are filled."""
        x = outputs["x"]
        chunks = chunk_shape(blocks, x)
        check_memory(3 * chunks[0] * x.nbytes / len(x), "one block of paths", "keep fewer times")
        recipe = [fingerprint(blocks.recipe, self._labels)]
        if blocks.recipe is None or blocks.is_serial:  # a function's code does not show all that it reads
            recipe.append(blocks.make(range(min(len(x), 2)), place.local, None)["x"])
        shapes = {name: (output.shape, output.dtype.str) for name, output in outputs.items()}
        attempt = fingerprint(recipe, shapes, chunks, self._seed, own_version(), STORE_FORMAT)
        draft = Draft(self._drafts / attempt, x.shape[: len(chunks)], chunks, x.dtype)
        if not self._run:
            self._check_room(draft.blocks * draft.block_bytes)
            if self._overwrite and self.folder.exists():
                _try_out(blocks, place, self.folder)
            self._run = self._begin(attempt)
        self._check_writer()
        if draft.folder.exists() and not (draft.folder / "x").exists() and (self.folder / "x").exists():
            os.rename(self.folder / "x", draft.folder / "x")  # it was killed while finishing
        draft.create()
        x.location.folder, done = draft.folder / "x", 0

        def take(block: int, note: Mapping[str, Any]) -> None:
            nonlocal done
            rows, done = draft.rows(block), done + 1
            x.location.has_diverged |= bool(note["has_diverged"])
            for name in outputs.keys() - {"x"}:
                outputs[name][rows.start : rows.stop] = note[name]

        def poll(_: float = 0) -> None:
            if report:
                report(done / draft.blocks)

        due, noted = [], set(os.listdir(draft.folder))
        for block in range(draft.blocks):
            if f"{block}.npz" in noted and (note := draft.note(block)) is not None:
                take(block, note)
            else:
                due.append(block)
        with closing(_notes(draft, blocks, due, place, poll)) as notes:
            for block, made in zip(due, notes, strict=True):
                self._check_writer()
                take(block, made)
                poll()

    def _check_room(self, size: int) -> None:
        """Before anything is replaced. What the folder holds will be kept or freed."""
        free = shutil.disk_usage(self.folder if self.folder.exists() else self.folder.parent).free
        if size > free:
            files = (file for name in ("x", UNFINISHED) for file in (self.folder / name).rglob("*"))
            size -= sum(file.stat().st_size for file in files if file.is_file())
        if size > free:
            raise OSError(
                errno.ENOSPC, f"it needs {size / 1e9:,.2f} GB more, and {free / 1e9:,.2f} GB are free"
            )

    def _begin(self, run: str) -> str:
        self._inspect()  # again, since a pilot may have taken long
        if self._overwrite or not self._finished:
            self._lock()
            self._inspect()
        is_same = (self._finished or self._begun).get("run") == run
        if self._finished and is_same and not self._overwrite:
            raise AlreadyStored
        if (self._finished or any(self._drafts.glob("*/*.npz"))) and not (is_same or self._overwrite):
            raise FileExistsError(
                f"{self._name} holds {'another' if self._finished else 'an unfinished'} run"
                + ("" if self._finished else " that differs from this one")
                + f", with seed {(self._finished or self._begun).get('seed')}. Give another name, or "
                "overwrite=True to replace it"
                + ("; il.load opens it" if self._finished else "; to resume it, repeat its call")
            )
        if self._overwrite or not is_same:
            for file in self.folder / "zarr.json", self.folder / "x" / "zarr.json", self._drafts / "run.json":
                file.unlink(missing_ok=True)
            sync_entry(self.folder)
            self._clear_drafts()
            for entry in (self.folder / name for name in _ENTRIES):
                if entry.is_dir():
                    shutil.rmtree(entry)
        begun = {"format": STORE_FORMAT, "run": run, "seed": self._seed, "writer": self._writer}
        with whole_file(self._drafts / "run.json") as marker:
            marker.write(json.dumps(begun).encode())
        return run

    def finish(self, paths: Paths) -> None:
        zarr, x = import_zarr(), paths.x
        assert isinstance(x, StoredArray)
        assert x.location.folder
        self._check_writer()
        facts = attributes(paths) | {"itolab_store_format": STORE_FORMAT, "run": self._run}
        if (space := getattr(paths, "space", None)) is not None:
            facts["labels"] = json.dumps(len(space) if space.are_positions else plain(space.labels))
        if hasattr(paths, "detail"):
            facts["detail"] = paths._facts()["method"][0].partition(", ")[2]
        x.location.open("r+").update_attributes(facts)
        labels = {"time": paths.t} | ({} if x.is_flat else {"component": np.array(paths.states, "T")})
        for name, values in labels.items():
            fill = np.nan if name == "time" else ""
            zarr.create_array(
                str(self.folder / name), data=values, dimension_names=[name], fill_value=fill, overwrite=True
            )
        os.rename(x.location.folder, self.folder / "x")
        x.location.folder, x.location.run = self.folder / "x", self._run
        # One file makes it a group. xarray looks there for a copy of the arrays' metadata.
        copies = {name: _json(self.folder / name / "zarr.json") for name in ("x", *labels)}
        gathered = {"kind": "inline", "must_understand": False, "metadata": copies}
        group = {
            "zarr_format": 3,
            "node_type": "group",
            "attributes": facts,
            "consolidated_metadata": gathered,
        }
        # The chunks of x are on the disk already. All else must be, before the store says that it is whole.
        for name in copies:
            for folder, _, files in os.walk(self.folder / name):
                for entry in ".", *(file for file in files if name != "x" or file == "zarr.json"):
                    sync_entry(os.path.join(folder, entry))
        sync_entry(self.folder)
        with whole_file(self.folder / "zarr.json") as file:
            file.write(json.dumps(group, indent=2).encode())
        for folder in self.folder, self.folder.parent:
            sync_entry(folder)
        self._clear_drafts()


def _try_out(blocks: Blocks, place: Placement, folder: Path) -> None:
    """A card or a worker that refuses the run must do so before anything is replaced."""
    if place.executor is not None:
        from ..engine.remote import Workers

        task = functools.partial(_try_on_worker, blocks.make, place.on_worker, folder)
        list(Workers(place.executor).share(task, 1, lambda: None, cost=1))
    elif place.device:
        blocks.make(range(1), place.on_worker, None)


def _try_on_worker(make: Any, place: Placement, folder: Path, rows: range) -> None:
    check_seen(folder, folder)
    make(rows, place, None)


def _notes(
    draft: Draft, blocks: Blocks, due: list[int], place: Placement, poll: Any
) -> Generator[Mapping[str, Any], None, None]:
    if place.executor is None:
        threads = place.threads or available_threads()
        writers = 1 if blocks.is_serial or place.device else max(1, min(threads, len(due), _MOST_WRITERS))
        inner = Placement(threads // writers, device=place.device)
        turns = threading.Semaphore(writers)

        def make(rows: range, place: Placement, look: Report) -> Outputs:
            with turns:
                return blocks.make(rows, place, look)

        # While some threads wait for the disk, as many others make paths.
        count = 1 if blocks.is_serial or place.device or len(due) < 2 else 2 * writers
        yield from in_order(lambda block, look: draft.write(make, block, inner, look), due, count, poll)
        return
    from ..engine.remote import Workers

    task = functools.partial(_write_some, draft, blocks.make, np.array(due), place.on_worker)
    cost = draft.chunks[0] * (blocks.cost or np.inf) + 10 * draft.block_bytes
    with closing(Workers(place.executor).share(task, len(due), poll, cost=cost)) as results:
        for _, notes in results:
            yield from notes


def _write_some(draft: Draft, make: Any, due: np.ndarray, place: Placement, some: range) -> list[Any]:
    return [draft.write(make, int(due[k]), place, None) for k in some]
