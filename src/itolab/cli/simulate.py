"""`itolab simulate`."""

import math
from typing import Annotated, Any, Literal

import typer
from typer import Option

import itolab as il

from . import options
from .cluster import connected
from .figures import check_plot, write_plot
from .inputs import load_model, numbers, start_state, with_walls

_INTERVALS = 256  # as in il.simulate when it is given a number and no dt
_TOO_MANY = 10**15  # times: out of memory anywhere, where a larger count would overflow instead


def simulate(
    model: options.Model,
    param: options.Params = None,
    x0: options.Start = None,
    end: options.EndTime = None,
    t0: options.StartTime = 0.0,
    times: Annotated[
        str | None, Option("--times", metavar="T1,T2,...", help="The output times, after the start.")
    ] = None,
    points: Annotated[
        int | None,
        Option("--points", min=2, metavar="N", help="That many even output times, both ends included."),
    ] = None,
    reflect: options.Reflect = None,
    absorb: options.Absorb = None,
    periodic: options.Periodic = None,
    paths: Annotated[int, Option("--paths", min=1, metavar="N", help="The number of paths.")] = 1,
    dt: options.Step = None,
    method: options.Method = None,
    rtol: Annotated[
        float | None, Option("--rtol", metavar="TOL", help="Adapt each path's steps to this relative error.")
    ] = None,
    atol: Annotated[
        float | None, Option("--atol", metavar="TOL", help="Likewise, an absolute error.")
    ] = None,
    seed: options.Seed = None,
    threads: options.Threads = None,
    scheduler: options.Scheduler = None,
    device: options.Device = "cpu",
    dtype: options.Dtype = "float64",
    max_events: options.MaxEvents = None,
    no_check: options.NoCheck = False,
    out: options.Out = None,
    store: Annotated[
        str | None,
        Option("--store", metavar="FOLDER", help="Stream the paths to Zarr. Repeat the command to resume."),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a store of another run.")] = False,
    plot: options.Plot = None,
    plot_kind: Annotated[
        Literal["paths", "phase", "histogram"] | None,
        Option("--plot-kind", help="What --plot draws.  [default: paths]"),
    ] = None,
    json: options.Json = False,
) -> None:
    """Simulate paths of a model, and print their statistics.

    \b
    Example:
      itolab simulate "dX = -X*dt + sigma*dW" -p sigma=0.3 --x0 1 -T 5 --paths 1000 --plot ou.png
    """
    from ..io.files import check_output
    from ..io.tables import TABLE_WRITERS
    from .summary import paths_as_json, paths_as_text

    if out is not None:
        check_output(out, TABLE_WRITERS)
    check_plot(plot, plot_kind)
    process = with_walls(load_model(model, param or []), reflect, absorb, periodic)
    grid = _output_times(t0, end, times, points, dt or (1.0 if process.kind == "chain" else dt))
    start = start_state(x0, process)
    if plot_kind == "phase" and _is_scalar(process, start):
        raise ValueError("--plot-kind phase needs two components, and this model has one.")

    with connected(scheduler) as client:
        result = il.simulate(
            process,
            grid,
            x0=start,
            paths=paths,
            dt=dt,
            method=method,
            rtol=rtol,
            atol=atol,
            rng=seed,
            check=not no_check,
            dtype=None if dtype == "float64" else dtype,
            max_events=max_events,
            threads=threads,
            executor=client,
            device=device,
            store=store,
            overwrite=overwrite,
        )

    # Files come first, so that a reader who closes the pipe early still gets them.
    if out is not None:
        result.save(out)
    write_plot(plot, "paths:plot_paths", result, plot_kind)
    typer.echo(paths_as_json(result) if json else paths_as_text(result))


def _is_scalar(process: Any, start: Any) -> bool:
    if process.kind in ("chain", "ctmc", "poisson", "hawkes"):
        return True
    return len(process.states) == 1 if process.states else not isinstance(start, list | dict)


def _output_times(
    t0: float, end: float | None, times: str | None, points: int | None, dt: float | None
) -> Any:
    """The `t` of il.simulate."""
    import numpy as np

    if dt is not None and not 0 < dt < math.inf:
        raise ValueError(f"--dt must be a positive number, got {dt}.")
    if times is not None:
        if points is not None:
            raise ValueError("--times and --points both set the output times: give one of them.")
        grid = numbers(times, "--times")
        if grid[0] != t0:
            grid.insert(0, t0)
        if end is not None and end != grid[-1]:
            grid.append(end)
        if len(grid) < 2 or not all(np.diff(grid) > 0):
            limit = "" if end is None else f" to -T {end:g}"
            raise ValueError(f"--times must increase from --t0 {t0:g}{limit}.")
        return grid
    end = 1.0 if end is None else end
    if not 0 < end - t0 < math.inf:
        raise ValueError(f"-T is the end time: it must be finite and after --t0 {t0:g}, got {end:g}.")
    if points is None and t0 == 0:
        return end
    if points is None:
        # Rounding must not add a sliver of a step.
        points = 1 + (_INTERVALS if dt is None else math.ceil(min((end - t0) / dt, _TOO_MANY) * (1 - 1e-9)))
    return np.linspace(t0, end, min(points, _TOO_MANY))
