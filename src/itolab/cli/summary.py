"""Simulated paths as a table of statistics, and as JSON."""

import dataclasses

import numpy as np

from ..core.paths import Paths
from ..io.provenance import provenance
from ..markov.paths import JumpPaths
from .output import LEVEL_NAMES, LEVELS, as_json, table

_HEADER = ("mean", "std error", "sd", *LEVEL_NAMES)
_MOST_TABLES = 6
_MOST_ROWS = 16


def paths_as_json(paths: Paths) -> str:
    """How the paths were made, and their statistics at every output time."""
    if isinstance(paths, JumpPaths) and paths.space is not None and paths.has_names:
        shares = {"labels": paths.space.labels, "frequencies": paths.frequencies()}
        return as_json(provenance(paths) | {"paths": len(paths.x), "t": paths.t} | shares)
    std = paths.std() if len(paths.x) > 1 else None
    statistics = {
        "paths": len(paths.x),
        "dtype": str(paths.x.dtype),
        "t": paths.t,
        "mean": paths.mean(),
        "std": std,
        "standard_error": None if std is None else std / np.sqrt(len(paths.x)),
        "quantile": dict(zip(LEVELS, paths.quantile(LEVELS), strict=True)),
    }
    return as_json(provenance(paths) | statistics)


def paths_as_text(paths: Paths) -> str:
    """How the paths were made, and their statistics at about a dozen times."""
    one_path = len(paths.x) == 1
    if len(paths.states) > _MOST_TABLES:
        rows = [[name, *values] for name, values in zip(paths.states, _statistics(paths, -1), strict=True)]
        header = ["state", "value"] if one_path else ["state", *_HEADER]
        return f"{paths!r}\n\nAt time {paths.end:.12g}\n{table(header, rows)}"

    shown = _spread(paths.x.shape[1])
    times = [f"{time:.12g}" for time in paths.t[shown]]
    short = [f"{time:.6g}" for time in paths.t[shown]]
    if len(set(short)) == len(short) and abs(paths.start) <= paths.end - paths.start:
        times = short
    if isinstance(paths, JumpPaths) and paths.has_names:
        from .discrete import shares_table

        return f"{paths!r}\n\n{shares_table(paths, shown, times)}"
    statistics = np.array([_statistics(paths, index) for index in shown])

    def over_time(header: tuple[str, ...], values: np.ndarray) -> str:
        return table(["time", *header], [[time, *row] for time, row in zip(times, values, strict=True)])

    if one_path:
        tables = [over_time(paths.states, statistics[:, :, 0])]
    else:
        tables = [f"{name}\n{over_time(_HEADER, statistics[:, k])}" for k, name in enumerate(paths.states)]
    return "\n\n".join([repr(paths), *tables])


def _spread(times: int) -> list[int]:
    """Indices of the times to show, evenly spaced if a handy number of intervals allows."""
    if times <= _MOST_ROWS:
        return list(range(times))
    intervals = next((count for count in (10, 12, 8) if (times - 1) % count == 0), 10)
    return [row * (times - 1) // intervals for row in range(intervals + 1)]


def _statistics(paths: Paths, index: int) -> np.ndarray:
    """A row for each component at one time: the columns of _HEADER, or the value of the only path."""
    now = dataclasses.replace(paths, x=paths.x[:, index, None])
    if len(now.x) == 1:
        return now.x.reshape(-1, 1)
    columns = [now.mean(), now.standard_error(), now.std(), *now.quantile(LEVELS)]
    return np.column_stack([column.ravel() for column in columns])
