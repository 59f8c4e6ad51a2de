"""Values that stay on a card until they are indexed."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from itolab.core.stored import Location, StoredArray, picked

_CHUNK_NUMBERS = 2**24


class _OnCard(Location):
    def __init__(self, values: Any) -> None:
        super().__init__()
        self.values = values

    @property
    def layout(self) -> Any:
        return SimpleNamespace(chunks=(max(1, _CHUNK_NUMBERS // self.values[0].size), 1))

    def read(self, parts: list[Any]) -> np.ndarray:
        return np.asarray(picked(self.values, parts).get())

    def pieces(self) -> Iterator[tuple[int, np.ndarray]]:
        rows = self.layout.chunks[0]
        return ((0, self.read([range(first, first + rows)])) for first in range(0, len(self.values), rows))


class CardArray(StoredArray):
    """Other libraries take it through DLPack, with no copy. It pickles as a NumPy array."""

    location: _OnCard

    @classmethod
    def holding(cls, values: Any) -> "CardArray":
        return cls(_OnCard(values), values.shape, values.dtype)

    @property
    def on_card(self) -> Any:
        return self.location.values if self.component is None else self.location.values[:, :, self.component]

    def __dlpack__(self, **options: Any) -> Any:
        return self.on_card.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.on_card.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self[...],)

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on the card>"
