"""The verb ``load``."""

import functools
import json
import os
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from itolab.core.paths import Paths
from itolab.core.stored import Location, StoredArray
from itolab.io.drafts import Draft
from itolab.io.store import STORE_FORMAT, UNFINISHED, finished_facts, folder_of


def load(store: str | os.PathLike[str]) -> Paths:
    """Open the paths that ``simulate(..., store=)`` wrote. Their values stay on disk until they are indexed.

    A store holds the values at the output times. It holds neither the Brownian motion nor the events.
    """
    folder, name = folder_of(store), repr(os.fspath(store))
    facts = _checked_facts(folder, name)
    location = Location(folder / "x", facts["run"])
    array = location.layout
    is_plain = (
        not (array.compressors or array.filters or array.shards) and array.chunks[2:] == array.shape[2:]
    )
    if not is_plain or getattr(array.serializer.endian, "value", "little") != "little":
        raise ValueError(f"{name} was rewritten in another encoding; open it with xarray")
    stored = Draft(folder, array.shape, array.chunks, array.dtype)
    for block in range(stored.blocks):
        if not stored.has_chunks(block):
            raise ValueError(
                f"{name} is damaged: values are missing from path {stored.rows(block).start:,} on. "
                "Copy it again, or simulate it again with overwrite=True"
            )
    states = tuple(json.loads(facts["states"]))
    held = (
        tuple(np.ravel(Location(folder / "component").open()[...])) if (folder / "component").exists() else ()
    )
    if (held != states) if held else (len(states) > 1):  # xarray copies the attributes to a selection
        raise ValueError(f"{name} no longer holds the components that were simulated; open it with xarray")
    x: Any = StoredArray(location, array.shape, array.dtype, is_flat=array.ndim == 2)
    t, params = Location(folder / "time").open()[...], json.loads(facts["params"])
    fields: dict[str, Any] = {
        name: facts.get(name) for name in ("model", "method", "dt", "engine", "bias")
    } | {
        "x": x,
        "clock": functools.partial(np.asarray, t),
        "start": float(t[0]),
        "end": float(t[-1]),
        "states": states,
        "params": {
            name: np.array(value) if isinstance(value, list) else value for name, value in params.items()
        },
        "steps": int(facts["steps"]),
        "seed": int(facts["seed"]),
    }
    if "detail" not in facts:
        return Paths(**fields, replay=_no_brownian_motion)
    from itolab.markov.paths import JumpPaths, stored_chain
    from itolab.markov.states import States

    if "labels" in facts:
        labels = json.loads(facts["labels"])
        space = (
            States(None, labels)
            if isinstance(labels, int)
            else States(list(map(_label, labels)), len(labels))
        )
        fields |= stored_chain(x, space)
    return JumpPaths(**fields, detail=facts["detail"])


def _checked_facts(folder: Path, name: str) -> dict[str, Any]:
    facts = finished_facts(folder)
    if facts is None:
        if not folder.exists():
            raise FileNotFoundError(f"there is no store {name}")
        if (folder / UNFINISHED).is_dir():
            raise ValueError(f"{name} is unfinished; repeat the call that began it, and it resumes")
        raise ValueError(f"{name} is not a store that il.simulate(..., store=) wrote")
    if facts["itolab_store_format"] != STORE_FORMAT:
        raise ValueError(
            f"{name} is in format {facts['itolab_store_format']}, and this itolab reads {STORE_FORMAT}; upgrade it"
        )
    return facts


def _label(saved: Any) -> Any:
    return tuple(map(_label, saved)) if isinstance(saved, list) else saved


def _no_brownian_motion() -> NoReturn:
    raise ValueError("a store does not hold the Brownian motion; simulate again with rng set to this .seed")
