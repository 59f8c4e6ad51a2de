"""`itolab expect`."""

import dataclasses
import re
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import itolab as il

from . import options
from .cluster import connected
from .figures import check_plot, write_plot
from .inputs import WORDS, load_model, named_values, numbers, start_state, wanted_times, with_walls
from .output import as_json

_TRACKER = re.compile(r"\s*(\w+)\s*=\s*(\w+)\s*(?:\((.*)\))?\s*(?:@(.*))?", re.DOTALL)
_OF_FUNCTION = {"average": "Average", "integral": "Integral", "max": "Maximum", "min": "Minimum"}
_DIRECTIONS = {">=": "up", "<=": "down", "=": None}


def expect(
    model: options.Model,
    payoff: Annotated[
        str,
        Argument(metavar="FORMULA", help="What to average, in the states, parameters and tracked values."),
    ],
    param: options.Params = None,
    x0: options.Start = None,
    end: options.EndTime = None,
    t0: options.StartTime = 0.0,
    times: options.Times = None,
    reflect: options.Reflect = None,
    absorb: options.Absorb = None,
    periodic: options.Periodic = None,
    tol: Annotated[
        float | None, Option("--tol", metavar="ERROR", help="The root-mean-square error to reach.")
    ] = None,
    rtol: Annotated[
        float | None, Option("--rtol", metavar="ERROR", help="The same, relative to the value.")
    ] = None,
    paths: Annotated[
        int | None, Option("--paths", metavar="N", help="The number of paths, instead of a tolerance.")
    ] = None,
    track: Annotated[
        list[str] | None,
        Option(
            "--track",
            metavar="NAME=TRACKER",
            help="average(g), integral(g), max(g), min(g) or hit(g >= level), then perhaps @ dates.",
        ),
    ] = None,
    wrt: Annotated[
        list[str] | None, Option("--wrt", metavar="NAME", help="Differentiate in a parameter, or in x0.")
    ] = None,
    estimator: Annotated[
        str | None,
        Option(
            "--estimator", metavar="NAME", help="plain, antithetic, stratified, qmc, mlmc, or a sum of them."
        ),
    ] = None,
    shift: Annotated[
        str | None, Option("--shift", metavar="DRIFT", help="Importance sampling: auto, or a formula.")
    ] = None,
    budget: Annotated[
        float | None,
        Option("--budget", metavar="SECONDS", help="When to stop.  [default: 60 with a tolerance]"),
    ] = None,
    dt: options.Step = None,
    method: options.Method = None,
    seed: options.Seed = None,
    threads: options.Threads = None,
    scheduler: options.Scheduler = None,
    device: options.Device = "cpu",
    plot: options.Plot = None,
    plot_kind: Annotated[
        Literal["cost", "time", "levels"] | None, Option("--plot-kind", help="What --plot draws.")
    ] = None,
    max_events: options.MaxEvents = None,
    json: options.Json = False,
) -> None:
    """Estimate the expectation of a formula, with its error.

    \b
    Example:
      itolab expect "dS = r*S*dt + sigma*S*dW" "exp(-r)*max(A - 100, 0)" --track "A=average(S)" \\
        -p r=0.05 -p sigma=0.2 --x0 100 --tol 1e-3
    """
    from ..io.provenance import plain
    from ..montecarlo.payoff import Question

    check_plot(plot, plot_kind)
    t = wanted_times(end, times)
    trackers = dict(map(_tracker, track or []))
    values = named_values(param or [], "--param", WORDS)
    names = Question(payoff, trackers).names(None if shift == "auto" else shift).required
    process = load_model(
        model, [f"{name}={plain(value)}" for name, value in values.items() if name not in names]
    )
    with connected(scheduler) as client:
        result = il.expect(
            with_walls(process, reflect, absorb, periodic),
            payoff,
            t,
            x0=start_state(x0, process),
            t0=t0,
            tol=tol,
            rtol=rtol,
            paths=paths,
            track=trackers,
            wrt=[name.strip() for text in wrt or [] for name in text.split(",")],
            estimator=estimator,
            shift=shift,
            budget=budget,
            max_events=max_events,
            params={name: value for name, value in values.items() if name in names} or None,
            dt=dt,
            method=method,
            rng=seed,
            threads=threads,
            executor=client,
            device=device,
        )
    # The estimate comes first, so that a figure that cannot be drawn does not lose it.
    typer.echo(as_json(_attributes(result)) if json else repr(result))
    write_plot(plot, "estimate:plot_estimate", result, plot_kind)


def _tracker(text: str) -> tuple[str, Any]:
    match = _TRACKER.fullmatch(text)
    name, kind, inside, dates = match.groups() if match else (text, "", "", "")
    at = numbers(dates, "--track") if dates else None
    if kind in _OF_FUNCTION:
        return name, getattr(il, _OF_FUNCTION[kind])(inside.strip() if inside else None, at=at)
    parts = re.split("(>=|<=|=)", inside or "")
    if kind != "hit" or len(parts) != 3:
        raise ValueError(
            f"--track takes a name for average(g), integral(g), max(g), min(g) or hit(g >= level), "
            f"such as 'A=average(S)'; got {text!r}."
        )
    return name, il.HittingTime(parts[2], parts[0].strip(), direction=_DIRECTIONS[parts[1]], at=at)


def _attributes(result: Any) -> dict[str, Any]:
    from ..montecarlo.estimate import Estimate

    def numbers_of(e: Estimate) -> dict[str, Any]:
        interval = {"confidence_interval": e.confidence_interval()}
        return {name: getattr(e, name) for name in ("value", "standard_error", "bias", "error")} | interval

    listed = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    rows = {name: [row._asdict() for row in listed[name]] for name in ("levels", "history")}
    return (
        listed
        | numbers_of(result)
        | rows
        | {"gradient": {k: numbers_of(e) for k, e in result.gradient.items()}}
    )
