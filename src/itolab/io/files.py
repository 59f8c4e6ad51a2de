"""Output files that appear whole or not at all."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

FilePath = str | os.PathLike[str]


def check_output(path: FilePath, suffixes: Collection[str]) -> str:
    """Refuse a path that cannot be written or has none of these suffixes. Return its suffix in lower case."""
    name, target = os.fspath(path), _target(path)
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        raise ValueError(f"Cannot tell the format of {name!r}: end its name with {' or '.join(suffixes)}.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {name!r}: there is no folder {str(target.parent)!r}.")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"Cannot write {name!r}: a folder or a special file has that name.")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"Cannot write {name!r}: its folder is read-only.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot write {name!r}: the file is read-only.")
    return suffix


@contextmanager
def whole_file(path: FilePath, *, sync: bool = True) -> Iterator[BinaryIO]:
    """Open a draft beside `path`, which takes its place only if the block ends without an error.

    Without `sync` that holds if the process is killed, but not if the machine loses power.
    """
    target = _target(path)
    # tempfile would make a file that only its owner can read, whatever the umask.
    draft = target.with_name(f".itolab-{os.urandom(8).hex()}.part")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            if sync:
                os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error  # not the draft's name
    finally:
        if draft.exists():
            draft.unlink()


def sync_entry(path: FilePath) -> None:
    """Wait until a file's bytes, or the names in a folder, would outlast a loss of power."""
    if os.name == "nt" and os.path.isdir(path):  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _target(path: FilePath) -> Path:
    """The file that a path means: writing through a symbolic link leaves the link in place."""
    return Path(os.path.realpath(os.path.expanduser(path)))
