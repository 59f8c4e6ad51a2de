"""`itolab fit`."""

import dataclasses
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import itolab as il

from . import options
from .cluster import connected
from .figures import check_plot, write_plot
from .inputs import GAUSSIAN, load_model, named_values, start_state
from .output import as_json

_CHAINS = {"chain": "MarkovChain", "ctmc": "CTMC"}
_GAUSSIAN: dict[str, Callable[[], Any]] = {
    "fbm": lambda: il.FractionalBrownianMotion(0.5),
    **GAUSSIAN,
}
_KEYWORDS = re.compile(
    r"(?<![\w.-])(column|time|time_unit|date_format|backwards|sort|by|missing|decimal|separator|header|names|sheet"
    r"|encoding|dt|method|fixed|noise|observe|particles|exact|x0)=(True\b|)"
)


def _text(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


def fit(
    file: Annotated[
        str, Argument(metavar="FILE", help="A CSV, TSV, whitespace or xlsx table, as it was published.")
    ],
    model: Annotated[
        list[str],
        Option(
            "--model",
            "-m",
            metavar="MODEL",
            help="A catalogue name, equations or reactions, a file of them, chain or ctmc. Repeat it to rank several.",
        ),
    ],
    column: Annotated[
        list[str] | None,
        _text("NAME", "The column of values, by name or position. Repeat it for several states."),
    ] = None,
    time: Annotated[list[str] | None, _text("NAME", "The column of times, if it is not found.")] = None,
    dt: Annotated[
        str | None,
        _text("STEP", "The time from one row to the next, such as 1/12, in place of the file's times."),
    ] = None,
    time_unit: Annotated[str | None, _text("UNIT", "What dates are counted in.  [default: years]")] = None,
    since: Annotated[str | None, _text("WHEN", "The first date or time to use.")] = None,
    until: Annotated[str | None, _text("WHEN", "The last date or time to use.")] = None,
    drop_gaps: Annotated[
        bool, Option("--drop-gaps", help="With --dt: empty rows take no time, as a market's holidays.")
    ] = False,
    log: Annotated[bool, Option("--log", help="Fit the natural logarithm of the values.")] = False,
    by: Annotated[str | None, _text("NAME", "A column that tells independent series apart.")] = None,
    param: Annotated[
        list[str] | None, Option("--param", "-p", metavar="NAME=VALUE", help="A starting value.")
    ] = None,
    fixed: Annotated[
        list[str] | None, Option("--fixed", "--fix", metavar="NAME=VALUE", help="A value to hold.")
    ] = None,
    noise: Annotated[str | None, _text("SD", "The measurement error: a number, a column, or fit.")] = None,
    observe: Annotated[list[str] | None, _text("STATE", "The state that each column measures.")] = None,
    x0: options.Start = None,
    exact: Annotated[
        list[str] | None,
        _text("STATE", "A ctmc's state whose entry is timed exactly; or all, if every event is there."),
    ] = None,
    method: Annotated[
        str | None, _text("NAME", "A likelihood, such as euler. Left out, the most accurate.")
    ] = None,
    particles: Annotated[
        int | None, Option(min=1, metavar="N", help="The size of the particle filter.")
    ] = None,
    level: Annotated[float, _text("SHARE", "The level of the intervals.")] = 0.95,
    bootstrap: Annotated[
        int | None, Option(min=2, metavar="N", help="Correct the bias with so many simulated refits.")
    ] = None,
    scheduler: options.Scheduler = None,
    forecast: Annotated[
        str | None, _text("WHEN", "How far ahead, or to which date.  [default: a tenth of the data's span]")
    ] = None,
    seed: Annotated[
        int, Option(min=0, metavar="N", help="The seed of the forecast, the bootstrap and the filter.")
    ] = 0,
    date_format: Annotated[str | None, _text("FORMAT", "Such as %d/%m/%Y, excel or unix.")] = None,
    backwards: Annotated[
        bool | None, Option("--backwards/--forwards", help="Whether the times are ages.")
    ] = None,
    sort: Annotated[bool, Option("--sort", help="Accept times that are out of order.")] = False,
    missing: Annotated[list[str] | None, _text("CODE", "A number or a word that marks a gap.")] = None,
    decimal: Annotated[Literal[".", ","] | None, _text("MARK", "The decimal mark.")] = None,
    separator: Annotated[str | None, _text("CHAR", "The character between fields.")] = None,
    header: Annotated[
        int | None, Option(min=1, metavar="LINE", help="The line that holds the names.")
    ] = None,
    names: Annotated[str | None, _text("A,B,...", "The columns' names, in place of the header's.")] = None,
    sheet: Annotated[str | None, _text("NAME", "A workbook's sheet.")] = None,
    encoding: Annotated[str, _text("NAME", "The file's encoding.")] = "utf-8-sig",
    save: Annotated[
        str | None, Option("--save", "--out", metavar="FILE", help="Write the fit to a .json file.")
    ] = None,
    plot: options.Plot = None,
    json: options.Json = False,
) -> None:
    """Fit a model to a file of data, and print estimates, diagnostics and a forecast.

    \b
    Example:
      itolab fit rates.csv --model cir --until 2007-12-31 --plot fit.png
    """
    from ..io.files import check_output
    from .fit_report import FitReport

    if scheduler is not None and bootstrap is None:
        raise ValueError("--scheduler shares the refits of a bootstrap: add --bootstrap N.")
    if save is not None:
        check_output(save, [".json"])
    check_plot(plot)
    if drop_gaps and dt is None:
        raise ValueError("--drop-gaps needs --dt: with the file's own times, a gap keeps its length.")
    starts, held = named_values(param or [], "--param"), named_values(fixed or [], "--fixed")
    models = {text: _model(text, starts if len(model) > 1 else None, param or []) for text in model}
    if len(models) > 1 and (
        unused := set(starts | held).difference(*(_own(starts | held, m) for m in models.values()))
    ):
        raise ValueError(f"none of the models has a parameter {min(unused)!r}.")
    measured = None if noise in (None, "fit") or isinstance(_number_or_text(noise), float) else noise
    if measured and len(column or []) != 1:
        raise ValueError("--noise names a column, so --column must name the one column of values.")
    columns = [_position(name) for name in [*(column or []), *filter(None, [measured])]]
    try:
        read = il.read_series(
            file,
            columns if len(columns) > 1 else next(iter(columns), None),
            time=False if time in (["False"], ["none"]) else time and [_position(name) for name in time],
            time_unit=time_unit,
            date_format=date_format,
            backwards=backwards,
            sort=sort,
            by=by and _position(by),
            missing=missing and [_number_or_text(code) for code in missing],
            decimal=decimal,
            separator=separator,
            header=header,
            names=names.split(",") if names else None,
            sheet=sheet and _position(sheet),
            encoding=encoding,
            labels=all(text.lower() in _CHAINS for text in model),
        )
        whole = [_prepared(series, since, until, drop_gaps) for series in (read.values() if by else [read])]
        whole = [_logarithm(series, bool(measured)) for series in whole] if log else whole
        whole = [series for series in whole if len(series)]
        if not whole:
            raise ValueError("no rows lie between --since and --until.")
        if dt is None and whole[0].t is None:
            raise ValueError(
                f"{file} has no column of times; give the time from one row to the next, as in --dt 1/12."
            )
        data = (
            [dataclasses.replace(s, x=s.x[:, :-1], columns=s.columns[:-1]) for s in whole]
            if measured
            else whole
        )
        errors = [s.x[:, -1] for s in whole] if measured else None
        settings: dict[str, Any] = {
            "dt": dt and _fraction(dt),
            "noise": (errors if by else errors[0]) if errors else noise and _number_or_text(noise),
            "exact": True if exact == ["all"] else exact and [_number_or_text(state) for state in exact],
            "x0": x0[0] if x0 in (["diffuse"], ["stationary"], ["fit"]) else start_state(x0),
        }
        settings |= {"method": method, "observe": observe, "particles": particles, "rng": seed}
        fits = _comparable_fits(models, data if by else data[0], held, settings)
        ranking = il.inference.compare(fits) if len(fits) > 1 else None
        best = ranking.best if ranking else fits[model[0]]
        with connected(scheduler) as client:
            report = FitReport(
                best,
                dataclasses.replace(whole[0], time_column="--dt") if dt else whole[0],
                ranking,
                level,
                bootstrap,
                forecast and _number_or_text(forecast),
                seed,
                client,
            )
    except (ValueError, TypeError) as error:
        raise ValueError(
            _KEYWORDS.sub(_as_option, str(error))
            .replace("[...]", "A,B,...")
            .replace(" ;", ";")
            .replace(" ,", ",")
        ) from None
    if save is not None:
        best.save(save)
    more = {} if report.is_chain else {"forecast": report.forecast}
    write_plot(plot, "fits:plot_fit", best, None, **more)
    typer.echo(as_json(report.attributes()) if json else report.text())


def _comparable_fits(
    models: dict[str, Any], data: Any, held: dict[str, Any], settings: dict[str, Any]
) -> dict[str, Any]:
    """If one likelihood is conditional on the first values, all must be so to be ranked."""

    def fitted(model: Any, **changes: Any) -> Any:
        if isinstance(model, il.FractionalGaussianNoise) and settings["dt"] is not None:
            changes["dt"] = 1.0  # each row is one increment, however long it took
        return il.fit(model, data, fixed=_own(held, model) if len(models) > 1 else held, **settings | changes)

    fits = {text: fitted(model) for text, model in models.items()}
    fewest = min(found.observations for found in fits.values())
    return {
        text: fitted(models[text], x0="diffuse")
        if found.observations > fewest and settings["x0"] is None
        else found
        for text, found in fits.items()
    }


def _as_option(match: re.Match[str]) -> str:
    return f"--{match[1].replace('_', '-')} "


def _model(text: str, shared: dict[str, Any] | None, assignments: list[str]) -> Any:
    """Among several models, each takes only the ``shared`` values that it has."""
    if text.lower() in _CHAINS:
        return getattr(il, _CHAINS[text.lower()])
    is_gaussian = text.lower() in _GAUSSIAN
    if text.lower() in il.models.FRACTIONAL_CATALOGUE and not is_gaussian:
        raise ValueError(
            f"{text} has fractional noise, for which there is no likelihood; "
            "fit -m fbm to the path, or -m fgn to its increments."
        )
    if shared is None and not is_gaussian:
        return load_model(text, assignments)
    model = _GAUSSIAN[text.lower()]() if is_gaussian else load_model(text, [])
    return model.with_params(named_values(assignments, "--param") if shared is None else _own(shared, model))


def _own(values: dict[str, Any], model: Any) -> dict[str, Any]:
    names = model.wanted.required if hasattr(model, "wanted") else getattr(model, "params", values)
    names = model.parsed.parameters if model.kind == "network" else names
    return {name: x for name, x in values.items() if name in names}


def _position(name: str) -> str | int:
    return int(name) if name.isdecimal() and len(name) < 4 else name


def _number_or_text(text: str) -> Any:
    try:
        return float(text)
    except ValueError:
        return text


def _fraction(text: str) -> float:
    top, _, bottom = text.partition("/")
    try:
        return float(top) / float(bottom or 1)
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"--dt needs a number or a fraction such as 1/252, got {text!r}.") from None


def _prepared(series: Any, since: str | None, until: str | None, drop_gaps: bool) -> Any:
    import numpy as np

    keep = (
        ~np.isnan(series.x).reshape(len(series), -1).all(axis=1) if drop_gaps else np.ones(len(series), bool)
    )
    if series.dates is not None and (since or until):
        keep &= np.isin(np.arange(len(series)), np.arange(len(series))[_between(series.dates, since, until)])
    elif since or until:
        ends = [_number_or_text(end) for end in (since or "-inf", until or "inf")]
        if not all(isinstance(end, float) for end in ends):
            raise ValueError("the file has no dates, so --since and --until must be numbers.")
        times = np.arange(1, len(series) + 1) if series.t is None else series.t
        if any("counts backwards" in note for note in series.notes):
            ends = [-abs(ends[0]), -abs(ends[1]) if until else ends[1]]
        keep &= (ends[0] <= times) & (times <= ends[1])
    return series.take(keep)


def _logarithm(series: Any, has_errors: bool) -> Any:
    """A last column of standard deviations becomes those of the logarithms, to first order."""
    import numpy as np

    values, names = series.x[:, :-1] if has_errors else series.x, series.columns
    if (rows := np.nonzero(values <= 0)[0]).size:
        raise ValueError(
            f"--log needs positive values, and {len(rows):,} are not, the first at {series.label(rows[0])}."
        )
    x = np.hstack([np.log(values), series.x[:, -1:] / values]) if has_errors else np.log(values)
    count = len(names) - has_errors
    return dataclasses.replace(
        series, x=x, columns=(*(f"log {name}" for name in names[:count]), *names[count:])
    )


def _between(dates: Any, since: str | None, until: str | None) -> slice:
    """A year or a month stands for all of its days."""
    import pandas

    for end in filter(None, [since, until]):
        if pandas.isna(pandas.to_datetime(end, format="ISO8601", errors="coerce")):
            raise ValueError(f"--since and --until take dates such as 2007 or 2007-12-31, got {end!r}.")
    return dates.slice_indexer(since, until)
