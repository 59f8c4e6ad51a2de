"""What the commands print and write for processes on discrete states."""

import dataclasses
from typing import Any

import numpy as np
import typer

from ..io.files import whole_file
from ..io.tables import text_cell
from ..markov.counts import Counts
from ..markov.laws import DiscreteLaw, StationaryLaws
from ..markov.paths import JumpPaths
from .figures import write_plot
from .output import as_json, law_tables, law_times, table

_MOST_COLUMNS = 10


def shares_table(paths: JumpPaths, shown: list[int], times: list[str]) -> str:
    """A lone path's states at the times shown, or the share of the paths in the commonest states."""
    assert paths.index is not None
    assert paths.space is not None
    if len(paths.x) == 1:
        return table(
            ["time", "state"], [[time, str(paths.x[0, k])] for time, k in zip(times, shown, strict=True)]
        )
    shares = dataclasses.replace(paths, index=paths.index[:, shown]).frequencies()
    return f"share of the paths\n{_by_state(times, shares, paths.space.labels)}"


def _by_state(times: list[Any], p: np.ndarray, labels: np.ndarray) -> str:
    kept = np.sort(np.argsort(-p.max(axis=0), kind="stable")[:_MOST_COLUMNS])
    rows = [[time, *row] for time, row in zip(times, p[:, kept], strict=True)]
    return table(["time", *map(str, labels[kept])], rows)


def report_law(
    law: DiscreteLaw | StationaryLaws, out: str | None, plot: str | None, kind: str | None, json: bool
) -> None:
    """The end of `itolab density`."""
    if kind is not None:
        raise ValueError("a law on discrete states has one kind of figure: leave out --plot-kind.")
    if isinstance(law, StationaryLaws):
        if out or plot:
            raise ValueError(
                f"the chain has {len(law):,} recurrent classes: give --x0 to say which law to write."
            )
        typer.echo(as_json({"model": law[0].model, "states": law.states, "p": law.p}) if json else repr(law))
        return
    if out is not None:
        _write(law, out)
    write_plot(plot, "discrete_laws:plot_law", law)
    names = "model", "params", "states", "t", "method", "error", "lost", "p"
    typer.echo(as_json({name: getattr(law, name) for name in names}) if json else _as_text(law))


def _as_text(law: DiscreteLaw) -> str:
    if isinstance(law.space, Counts):
        return law_tables(law, law.space.species[:_MOST_COLUMNS])
    return f"{law!r}\n\n{_by_state(law_times(law), np.atleast_2d(law.p), law.states)}"


def _write(law: DiscreteLaw, path: str) -> None:
    """A row for each time and state."""
    names = law.space.species if isinstance(law.space, Counts) else ("state",)
    cell = (lambda x: b"%a" % x) if law.space.are_numbers else text_cell
    states = [b",".join(map(cell, row)) for row in law.states.reshape(len(law.states), -1).tolist()]
    with whole_file(path) as file:
        file.write(b"time,%b,p\n" % b",".join(map(text_cell, names)))
        for time, row in zip(law_times(law), np.atleast_2d(law.p).tolist(), strict=True):
            when = b"inf" if law.t is None else b"%a" % time
            file.writelines(b"%b,%b,%a\n" % (when, state, p) for state, p in zip(states, row, strict=True))
