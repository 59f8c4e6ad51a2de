"""Values that stay on disk until they are indexed."""

from __future__ import annotations

import bisect
import itertools
import json
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .checks import check_memory

_ALL = slice(None)
_SLAB_NUMBERS = 2**25


def import_zarr() -> Any:
    try:
        import filelock  # noqa: F401
        import zarr
    except ImportError as error:
        raise ImportError(
            "a store needs Zarr and filelock: install itolab with its [cluster] extra"
        ) from error
    return zarr


class Location:
    """Where a Zarr array is. All views share one, since a run that finishes moves its array."""

    def __init__(self, folder: Path | None = None, run: str | None = None) -> None:
        self.folder, self.run, self.has_diverged = folder, run, False
        self._opened: tuple[Path | None, Any] | None = None

    def check(self) -> None:
        """That the folder still holds the finished run which this result describes."""
        if self.folder and self.run:
            file = self.folder / "zarr.json"
            if not file.exists() or json.loads(file.read_bytes())["attributes"].get("run") != self.run:
                raise FileNotFoundError(
                    f"the values of this result were in {str(self.folder.parent)!r}, which has since been "
                    "moved, removed or replaced by another run; il.load opens a store as it is now"
                )

    def open(self, mode: str = "r") -> Any:
        self.check()
        return import_zarr().open_array(str(self.folder), mode=mode, zarr_format=3)

    @property
    def layout(self) -> Any:
        """The array's shape, chunks and type. Each attempt at a run has its own folder, and its own chunks."""
        if self._opened is None or self._opened[0] != self.folder:
            self._opened = self.folder, self.open()
        return self._opened[1]

    def _chunk(self, place: tuple[int, ...]) -> np.ndarray:
        """It is stored as its bytes. Zarr would read and copy all of them for any one."""
        array = self.layout
        file = Path(str(self.folder), array.metadata.encode_chunk_key(place))
        try:
            return np.asarray(np.memmap(file, array.dtype.newbyteorder("<"), "r", shape=array.chunks))
        except (FileNotFoundError, ValueError):
            self.check()
            raise FileNotFoundError(f"the store has lost or damaged its chunk {str(file)!r}") from None

    def read(self, parts: list[Any]) -> np.ndarray:
        """At the increasing positions that each axis is given, as a range or an array."""
        values = np.empty([len(part) for part in parts], self.layout.dtype)
        for cuts in itertools.product(*map(_by_chunk, parts, self.layout.chunks)):
            place, targets, sources = zip(*cuts, strict=True)
            values[targets] = picked(self._chunk(place), sources)
        self.check()
        return values

    def pieces(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each chunk, with the place of its first time."""
        (paths, times), (rows, span) = self.layout.shape[:2], self.layout.chunks[:2]
        for place in np.ndindex(self.layout.cdata_shape):
            yield place[1] * span, self._chunk(place)[: paths - place[0] * rows, : times - place[1] * span]
        self.check()


def _by_chunk(part: Any, length: int) -> Iterator[tuple[int, slice, Any]]:
    """Along one axis: each chunk that is wanted, where its values go, and their positions in it."""
    first = 0
    while first < len(part):
        start = part[first] // length * length
        end = bisect.bisect_left(part, start + length)
        own = part[first:end]
        own = range(own.start - start, own.stop - start, own.step) if isinstance(own, range) else own - start
        yield start // length, slice(first, end), own
        first = end


def picked(values: Any, parts: Sequence[Any]) -> Any:
    """Indexed by a range or an array along each axis in turn."""
    values = values[tuple(slice(p.start, p.stop, p.step) if isinstance(p, range) else _ALL for p in parts)]
    for axis, part in enumerate(parts):
        if not isinstance(part, range):
            values = values[(_ALL,) * axis + (part,)]
    return values


@dataclass(frozen=True, eq=False, repr=False)
class StoredArray(NDArrayOperatorsMixin):
    """An array over (path, time[, component]). Indexing reads a part into NumPy, and anything else reads it all.

    Picking a component alone reads nothing. ``is_flat`` says that the stored array has no axis of components.
    """

    location: Location
    shape: tuple[int, ...]
    dtype: np.dtype
    is_flat: bool = False
    component: int | None = None
    convert: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} in {self.location.folder}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("values in a store cannot be had without a copy")
        return np.asarray(self[...], dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, StoredArray) for out in options.get("out", ())):
            raise TypeError("values in a store cannot be changed; work on np.asarray(x)")
        return getattr(ufunc, method)(
            *(x[...] if isinstance(x, StoredArray) else x for x in inputs), **options
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[...], name)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (path for block in self.blocks() for path in block)

    def __getitem__(self, key: Any) -> Any:
        keys = [k if _is_basic(k) else np.asarray(k) for k in (key if isinstance(key, tuple) else (key,))]
        if any(isinstance(k, np.ndarray) and k.dtype == bool and k.ndim != 1 for k in keys):
            return self[...][tuple(keys)]
        spare = self.ndim - sum(k is not None and k is not ... for k in keys)
        if spare < 0:
            raise IndexError(f"too many indices for an array of shape {self.shape}")
        at = next((n for n, k in enumerate(keys) if k is ...), len(keys))
        keys[at : at + 1] = [_ALL] * spare
        is_whole = [isinstance(k, slice) and k == _ALL for k in keys]
        if self.ndim == 3 and is_whole == [True, True, False] and isinstance(keys[2], Integral):
            return replace(self, shape=self.shape[:2], component=range(self.shape[2])[keys[2]])
        lengths = iter(self.shape)
        pairs = [(None, None) if k is None else _split(k, next(lengths)) for k in keys]
        return self._read([part for part, _ in pairs if part is not None])[tuple(rest for _, rest in pairs)]

    def _read(self, parts: list[Any]) -> np.ndarray:
        shape = [len(part) for part in parts]
        check_memory(
            math.prod(shape) * self.dtype.itemsize,
            "reading that much of the store",
            "index a part, such as x[:1000], or use the result's mean, std and quantile",
        )
        if not math.prod(shape):
            return np.empty(shape, self.dtype)
        if self.is_flat or self.component is not None:
            parts[2:] = [] if self.is_flat else [np.array([self.component])]
        values = self.location.read(parts).reshape(shape)
        return values if self.convert is None else self.convert(values)

    def converted(self, convert: Callable[[np.ndarray], np.ndarray], dtype: Any) -> StoredArray:
        return replace(self, convert=convert, dtype=np.dtype(dtype))

    def blocks(self) -> Iterator[np.ndarray]:
        """All the values, some paths at a time."""
        rows = self.location.layout.chunks[0]
        return (self[first : first + rows] for first in range(0, len(self), rows))

    def pieces(self) -> Iterator[tuple[int, np.ndarray]]:
        """All the values, in the parts that are quickest to read, each with the place of its first time."""
        for first, values in self.location.pieces():
            values = values if self.component is None or self.is_flat else values[:, :, self.component]
            values = values.reshape(*values.shape[:2], *self.shape[2:])
            yield first, values if self.convert is None else self.convert(values)

    def slabs(self) -> Iterator[np.ndarray]:
        """All the values, some times at a time."""
        span, chunk = max(1, _SLAB_NUMBERS * self.shape[1] // self.size), self.location.layout.chunks[1]
        span = span // chunk * chunk or span
        return (self[:, first : first + span] for first in range(0, self.shape[1], span))


def blocks_of_paths(x: Any) -> Iterator[np.ndarray]:
    return x.blocks() if isinstance(x, StoredArray) else iter([x])


def _is_basic(key: Any) -> bool:
    return key is None or key is ... or (isinstance(key, slice | Integral) and not isinstance(key, bool))


def _split(key: Any, length: int) -> tuple[Any, Any]:
    """Along one axis: the increasing positions to read, and how to index what was read."""
    if isinstance(key, slice):
        wanted = range(length)[key]
        return (wanted, _ALL) if wanted.step > 0 else (wanted[::-1], slice(None, None, -1))
    if isinstance(key, Integral):
        if not -length <= (place := operator.index(key)) < length:
            raise IndexError(f"index {key} is out of bounds for an axis of length {length}")
        return range(place % length, place % length + 1), 0
    wanted = np.arange(length)[key if key.size else key.astype(int)]
    distinct, places = np.unique(wanted, return_inverse=True)
    return distinct, places.reshape(np.shape(wanted))
