"""The array of a run that is under way, and which of its blocks of paths are done.

A block's chunks reach the disk before its note is written, which holds the block's other outputs.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from ..core.stored import StoredArray, import_zarr
from ..engine.blocks import Blocks, Report
from ..engine.placement import Placement
from .files import sync_entry, whole_file

DIMENSIONS = ("path", "time", "component")

_BLOCK_BYTES, _CHUNK_BYTES = 2**25, 2**22
_BLOCK_COST, _FEWEST_BLOCKS = 5e9, 64


def chunk_shape(blocks: Blocks, x: StoredArray) -> tuple[int, ...]:
    """A block fits in memory many times over, and takes about a second at most. Its chunks part the times."""
    path_bytes = x.nbytes // len(x)
    affordable = len(x) / _FEWEST_BLOCKS if blocks.cost is None else _BLOCK_COST / blocks.cost
    rows = blocks.rows_near(min(_BLOCK_BYTES / path_bytes, max(affordable, blocks.handful)))
    # The last chunk takes a whole chunk's room, so the blocks are evened out.
    even = -(-len(x) // -(-len(x) // rows))
    rows = min(rows, -(-even // blocks.grain) * blocks.grain, len(x))
    times = -(-x.shape[1] // max(1, rows * path_bytes // _CHUNK_BYTES))
    return (rows, times) if x.is_flat else (rows, times, x.shape[2])


def check_seen(entry: Path, store: Path) -> None:
    if not entry.exists():
        raise FileNotFoundError(
            f"a worker cannot see {str(store)!r}; a store must be on a disk that all share"
        )


@dataclass(frozen=True)
class Draft:
    folder: Path
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype

    @property
    def blocks(self) -> int:
        return -(-self.shape[0] // self.chunks[0])

    @property
    def block_bytes(self) -> int:
        return -(-self.shape[1] // self.chunks[1]) * self._chunk_bytes

    @property
    def _chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    def rows(self, block: int) -> range:
        return range(self.shape[0])[block * self.chunks[0] : (block + 1) * self.chunks[0]]

    def create(self) -> None:
        if not (self.folder / "x" / "zarr.json").exists():
            # Random numbers hardly compress, and a known size shows a chunk that was cut short.
            import_zarr().create_array(
                str(self.folder / "x"),
                shape=self.shape,
                chunks=self.chunks,
                dtype=self.dtype,
                compressors=None,
                fill_value=np.nan if self.dtype.kind == "f" else 0,
                dimension_names=DIMENSIONS[: len(self.shape)],
            )
            sync_entry(self.folder / "x" / "zarr.json")

    def _chunk_files(self, block: int) -> list[Path]:
        row, pieces = self.folder / "x" / "c" / str(block), range(self.block_bytes // self._chunk_bytes)
        return [row / (f"{k}/0" if len(self.shape) == 3 else f"{k}") for k in pieces]

    def has_chunks(self, block: int) -> bool:
        try:
            return all(file.stat().st_size == self._chunk_bytes for file in self._chunk_files(block))
        except FileNotFoundError:
            return False

    def note(self, block: int) -> dict[str, np.ndarray] | None:
        """Of a block that has one; None if it or a chunk is damaged."""
        try:
            with open(self.folder / f"{block}.npz", "rb") as file, np.load(file) as saved:
                return dict(saved) if self.has_chunks(block) else None
        except (BadZipFile, EOFError, ValueError):  # a loss of power cut it short, or left zeros
            return None

    def write(self, make: Any, block: int, place: Placement, report: Report) -> Mapping[str, Any]:
        """Make a block, and return its note."""
        check_seen(self.folder / "x" / "zarr.json", self.folder.parent.parent)
        rows = self.rows(block)
        note = dict(make(rows, place, report))
        x = note.pop("x")
        note["has_diverged"] = not np.isfinite(x[:, -1]).all()
        # An uncompressed chunk is its bytes. Zarr would copy every writer's on one thread of its own.
        chunk, span = np.zeros(self.chunks, self.dtype.newbyteorder("<")), self.chunks[1]
        x = x.reshape(len(x), *self.shape[1:])
        for k, path in enumerate(self._chunk_files(block)):
            piece = x[:, k * span : (k + 1) * span]
            chunk[: len(x), : piece.shape[1]], chunk[:, piece.shape[1] :] = piece, 0
            path.parent.mkdir(parents=True, exist_ok=True)
            with whole_file(path) as file:
                file.write(chunk.data)
        with whole_file(self.folder / f"{block}.npz", sync=False) as file:
            np.savez(file, **note)
        return note
