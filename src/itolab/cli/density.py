"""`itolab density`."""

from typing import Annotated, Any, Literal

import typer
from typer import Option

import itolab as il

from . import options
from .figures import check_plot, write_plot
from .inputs import load_model, start_state, wanted_times, with_walls
from .output import LEVELS, as_json, law_tables

_MOST_TABLES = 6


def density(
    model: options.Model,
    param: options.Params = None,
    x0: options.Start = None,
    end: options.EndTime = None,
    t0: options.StartTime = 0.0,
    times: options.Times = None,
    stationary: Annotated[
        bool, Option("--stationary", help="The law that the process settles into.")
    ] = False,
    reflect: options.Reflect = None,
    absorb: options.Absorb = None,
    periodic: options.Periodic = None,
    method: Annotated[
        str | None,
        Option("--method", metavar="NAME", help="exact, pde or simulation. Left out, the best one."),
    ] = None,
    tol: Annotated[float | None, Option("--tol", metavar="ERROR", help="The error to aim at.")] = None,
    seed: options.Seed = None,
    out: Annotated[
        str | None, Option("--out", metavar="FILE", help="Write each component's pdf and cdf to a .csv file.")
    ] = None,
    plot: options.Plot = None,
    plot_kind: Annotated[
        Literal["heatmap", "slices", "contours"] | None,
        Option("--plot-kind", help="What --plot draws.  [default: a heat map for -T in one dimension]"),
    ] = None,
    json: options.Json = False,
) -> None:
    """Solve for the law of a model, and print its statistics.

    \b
    Example:
      itolab density "dX = (X - X^3)*dt + 0.7*dW" --x0 -1 -T 5 --plot well.png
    """
    from ..io.files import check_output

    if out is not None:
        check_output(out, [".csv"])
    check_plot(plot, plot_kind)
    if (times is not None) + (end is not None) + stationary > 1:
        raise ValueError("-T, --times and --stationary each set the time: give one of them.")
    process = with_walls(load_model(model, param or []), reflect, absorb, periodic)
    start, is_discrete = start_state(x0, process), process.kind not in ("sde", "fractional", "gaussian")
    if stationary:
        law = il.stationary(process, x0=start, method=method, tol=tol)
    else:
        t = wanted_times(end, times)
        law = il.density(process, t, x0=start, t0=t0 or None, method=method, tol=tol, rng=seed)
        if not is_discrete and plot_kind is None and times is None and len(law.states) == 1 and t != t0:
            plot_kind = "heatmap"

    if is_discrete:
        from .discrete import report_law

        return report_law(law, out, plot, plot_kind, json)

    # Files come first, so that a reader who closes the pipe early still gets them.
    if out is not None:
        from ..io.laws import write_law

        write_law(law, out)
    write_plot(plot, "densities:plot_density", law, plot_kind)
    typer.echo(_as_json(law) if json else law_tables(law, law.states[:_MOST_TABLES]))


def _as_json(law: Any) -> str:
    names = "model", "params", "states", "t", "method", "detail", "error", "absorbed", "escaped", "log_z"
    quantiles = {level: law.quantile(level) for level in LEVELS}
    statistics = {"mean": law.mean(), "std": law.std(), "cov": law.cov(), "quantile": quantiles}
    return as_json({name: getattr(law, name) for name in names} | statistics)
