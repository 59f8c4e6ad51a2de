"""`itolab.simulate` for reaction networks."""

import math
from typing import Any

import numpy as np

from itolab.core.checks import one_of, positive_number
from itolab.core.errors import AccuracyWarning, warn
from itolab.core.grid import Times, count_steps
from itolab.core.paths import Paths
from itolab.core.summary import counted
from itolab.engine.placement import HERE, Placement
from itolab.markov.batches import batched_if_busy
from itolab.markov.gillespie import exact_motion
from itolab.markov.kinetics import Reactor, bind, check_counts, starting_counts
from itolab.markov.network import ReactionNetwork
from itolab.markov.paths import EventList, JumpPaths
from itolab.markov.runs import MOST_EVENTS, Report, Run, forward_times
from itolab.random.seeds import derive_key
from itolab.sde.parameters import PerPath

START_PURPOSE = 2
TURNOVER = 0.02
METHODS = {"exact": "exact", "gillespie": "exact", "tau-leaping": "tau-leaping", "tau": "tau-leaping"}
_EXACT_SLACK = 0.02
_DOUBTFUL = 0.005


def simulate_network(
    network: ReactionNetwork,
    t: Any,
    *,
    seed: int,
    x0: Any = None,
    paths: int | None = None,
    dt: float | None = None,
    method: str = "exact",
    rtol: float | None = None,
    max_events: int = MOST_EVENTS,
    place: Placement = HERE,
    engine: str | None = None,
    report: Report = None,
) -> Paths:
    start, paths = starting_counts(network, x0, paths, derive_key(seed, START_PURPOSE))
    if one_of(method, "method", [*METHODS, "langevin", "ode"]) not in METHODS:
        from itolab.sde.simulation import simulate_sde

        model, x0 = getattr(network, method)(), PerPath(start) if len(start) > 1 else start[0]
        options: dict[str, Any] = {"place": place, "engine": engine, "report": report}
        return simulate_sde(model, t, seed=seed, x0=x0, paths=paths, dt=dt, rtol=rtol, **options)
    check_counts(start, network.species)
    times, leap = forward_times(t, dt), checked_leap(method, dt, rtol)
    reactor = bind(network, start, paths, (times.start, times.end))
    bias = None if leap else 0.0
    if leap and dt is None and rtol is None:
        from itolab.markov.pilot import choose_turnover

        turnover, bias = choose_turnover(
            lambda stops, share: reactor_run(reactor, stops, 0, (False, share)), times, TURNOVER
        )
        leap = False, turnover
        if bias > _DOUBTFUL:
            warn(
                f"the leaps' bias may be {bias:.0%}; compare with an rtol below {turnover:.2g}",
                AccuracyWarning,
            )
    run = reactor_run(
        reactor, times, derive_key(seed), leap, max_events=max_events, place=place, engine=engine
    )
    return packed(run if leap else batched_if_busy(run, reactor), reactor, seed, report, leap, bias=bias)


def checked_leap(method: str, dt: float | None, rtol: float | None) -> tuple[bool, float] | None:
    """None for the exact method; else whether the leaps are fixed, and their length or their turnover."""
    if METHODS[one_of(method, "method", METHODS)] == "exact":
        if dt is not None or rtol is not None:
            raise ValueError(
                f"the exact method takes no steps, so it has no use for {'rtol' if dt is None else 'dt'}; "
                "give the output times as t, or use method='tau-leaping'"
            )
        return None
    if dt is not None and rtol is not None:
        raise ValueError("dt fixes the leaps and rtol lets them be chosen; give one of the two")
    if rtol is not None and positive_number(rtol, "rtol") > 0.5:
        raise ValueError(
            f"rtol is the share of a species that one leap may turn over, at most 0.5; got {rtol}"
        )
    return (False, rtol or TURNOVER) if dt is None else (True, dt)


def reactor_run(
    reactor: Reactor, times: Times, key: int, leap: tuple[bool, float] | None, **options: Any
) -> Run:
    if leap is None:
        arguments, panels = reactor.run_arguments(_EXACT_SLACK)
        return Run(
            exact_motion(reactor.kinetics, reactor.paths <= 2 and len(reactor.kinetics.rates) > 24),
            arguments,
            times,
            reactor.paths,
            key,
            spare_steps=panels,
            **options,
        )
    from itolab.markov.leaping import LEAP, leaping_motion

    is_fixed, size = leap
    arguments, panels = reactor.run_arguments((TURNOVER if is_fixed else size) ** 2)
    panels += int(count_steps(times.end - times.start, size)) if is_fixed and size < math.inf else 0
    motion = leaping_motion(reactor.kinetics, is_fixed)
    return Run(
        motion, arguments | {LEAP.attr: size}, times, reactor.paths, key, spare_steps=panels, **options
    )


def packed(
    run: Run,
    reactor: Reactor,
    seed: int,
    report: Report,
    leap: tuple[bool, float] | None = None,
    whole: bool = True,
    bias: float | None = 0.0,
) -> JumpPaths:
    x, count, engine = run.states(whole, reactor.fault, report)
    is_fixed, size = leap or (False, 0.0)
    rule = f"of up to {size:.4g}" if is_fixed else f"that each turn over up to {100 * size:g}% of a species"
    return JumpPaths(
        x=x[..., 0] if x.shape[-1] == 1 else x,
        clock=run.times,
        start=run.times.start,
        end=run.times.end,
        states=reactor.network.species,
        model=reactor.network.describe(),
        params=dict(reactor.network.params),
        method="tau-leaping" if leap else "exact",
        detail=f"up to {counted(int(count.max()), 'leap')} {rule}" if leap else "",
        dt=size if is_fixed else None,
        steps=int(count.max()),
        seed=seed,
        engine=engine,
        bias=bias,
        events=None if leap else EventList(count, run.local.events, np.int64 if whole else np.float64),
    )
