"""The verbs for counting processes. A Poisson process runs as a network of one reaction."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from itolab.core.checks import check_memory, one_of, real_array
from itolab.core.grid import Times
from itolab.engine.placement import HERE, Placement
from itolab.engine.program import STEP, Variables
from itolab.expr import loops, ops
from itolab.expr.nodes import symbol
from itolab.expr.walk import depends_on, substitute, symbols_in
from itolab.markov.counting import HawkesProcess, PoissonProcess
from itolab.markov.counts import Counts
from itolab.markov.evolution import checked_durations, poisson_weights
from itolab.markov.kinetics import Reactor, bind, check_counts, count_symbols, starting_counts
from itolab.markov.laws import DiscreteLaw
from itolab.markov.motion import EVENT_STREAM, OTHER_STREAMS, STOP, Motion, frozen
from itolab.markov.network import ReactionNetwork
from itolab.markov.panels import integral
from itolab.markov.paths import EventList, JumpPaths
from itolab.markov.reacting import START_PURPOSE, packed, reactor_run
from itolab.markov.runs import MOST_EVENTS, Report, Run, forward_times
from itolab.random.philox import LANE
from itolab.random.seeds import derive_key
from itolab.sde.coefficients import TIME
from itolab.sde.jumps import jump_size
from itolab.sde.problem import start_of_lane

IN_BULK = True, math.inf
"""The leap that draws each interval's count at once, which is exact for a constant rate."""

_BULK_EVENTS = 30
_EXCESS = symbol("$excess")
_HAWKES = "0 -> N @ baseline + excitation*exp(-decay*t)"

Counting = PoissonProcess | HawkesProcess


def counting_reactor(
    process: Counting, x0: Any, paths: int | None, span: tuple[float, float], key: int
) -> Reactor:
    """For a Hawkes process, only the start and the parameters of the result are of use."""
    if isinstance(process, HawkesProcess):
        network, size = ReactionNetwork(_HAWKES, process.params, x0=0), None
    else:
        network, size = process.network, process.size
    if size is None:
        start, paths = starting_counts(network, x0, paths, key)
        check_counts(start, network.species)
        return bind(network, start, paths, span)

    from itolab.expr.arguments import Arguments

    width = jump_size(size, Arguments()).size
    names = " + ".join(f"X{k}" for k in range(width)) if width > 1 else "X"
    network = ReactionNetwork(network.text.replace("N", names, 1), network.params, x0=0)
    reactor = bind(network, *starting_counts(network, x0, paths, key), span)
    change = jump_size(size, reactor.arguments).scalars()
    normals = [node for node in symbols_in(change) if node.attr.startswith("$jump")]
    draws = {
        node: loops.draw("normal", OTHER_STREAMS + k // 2, STEP)[k % 2] for k, node in enumerate(normals)
    }
    return dataclasses.replace(
        reactor, kinetics=dataclasses.replace(reactor.kinetics, changes=(tuple(substitute(change, draws)),))
    )


def is_bulky(process: Counting, reactor: Reactor, times: Times) -> bool:
    """Whether the rate is one constant, and so high that single events would be the slow way to count."""
    if isinstance(process, HawkesProcess) or process.size is not None:
        return False
    if depends_on(reactor.kinetics.rates, [TIME, LANE, *reactor.kinetics.counts]):
        return False
    rate = reactor.rates_at(times.start, reactor.start[:1]).item()
    return bool(rate * (times.end - times.start) > _BULK_EVENTS * times.intervals)


def counting_run(
    process: Counting, reactor: Reactor, times: Times, key: int, bulk: bool, **options: Any
) -> Run:
    if isinstance(process, PoissonProcess):
        return reactor_run(reactor, times, key, IN_BULK if bulk else None, **options)
    return Run(_hawkes_motion(), reactor.arguments_of_start(), times, reactor.paths, key, **options)


@functools.cache
def _hawkes_motion() -> Motion:
    """The next immigrant or the next child, whichever is first (Dassios and Zhao, 2013)."""
    baseline, excitation, decay = map(symbol, ("baseline", "excitation", "decay"))
    (count,), (first, second) = count_symbols(1), loops.draw("exponential", EVENT_STREAM, STEP)
    spent = decay * second / _EXCESS  # from 1 upwards the earlier events have no more children
    gap = ops.minimum(first / baseline, ops.select(spent < 1, -ops.log1p(-spent) / decay, math.inf))
    fires = TIME + gap < STOP
    until = ops.select(fires, TIME + gap, STOP)
    excess = _EXCESS * ops.exp(-decay * ops.minimum(gap, STOP - TIME)) + ops.select(fires, excitation, 0)
    variables: Variables = {
        count: (start_of_lane(1).at(0), ops.select(fires, count + 1, count)),
        _EXCESS: (0, excess),
    }
    return Motion(frozen(variables), (count,), until, ~fires, fires)


def simulate_counting(
    process: Counting,
    t: Any,
    *,
    seed: int,
    x0: Any = None,
    paths: int | None = None,
    method: str = "exact",
    max_events: int = MOST_EVENTS,
    place: Placement = HERE,
    engine: str | None = None,
    report: Report = None,
) -> JumpPaths:
    one_of(method, "method", ["exact"])
    times = forward_times(t)
    reactor = counting_reactor(process, x0, paths, (times.start, times.end), derive_key(seed, START_PURPOSE))
    bulk, key = is_bulky(process, reactor, times), derive_key(seed)
    run = counting_run(process, reactor, times, key, bulk, max_events=max_events, place=place, engine=engine)
    result = packed(run, reactor, seed, report, whole=getattr(process, "size", None) is None)
    if bulk:
        events = EventList(
            result.x[:, -1] - result.x[:, 0], functools.partial(_scattered, result.x, times, key), np.int64
        )
        result = dataclasses.replace(result, events=events, steps=int(events.count.max()))
    return dataclasses.replace(result, model=process.describe(), params=dict(process.params))


def _scattered(x: np.ndarray, times: Times, key: int, count: np.ndarray) -> np.ndarray:
    """Given its count, an interval's events are uniform within it."""
    check_memory(56.0 * count.sum(), f"a list of {count.sum():,} events", "ask for fewer paths")
    rows, edges, filled = np.zeros((count.sum(), 3)), times(), 0
    generator = np.random.Generator(np.random.Philox(key=key))
    for path, total in zip(x, count, strict=False):
        interval, own = np.repeat(np.arange(times.intervals), np.diff(path)), rows[filled : filled + total]
        own[:, 0] = np.sort(edges[interval + 1] - np.diff(edges)[interval] * generator.random(total))
        own[:, 2], filled = np.arange(path[0] + 1, path[-1] + 1), filled + total
    return rows


def density_of_poisson(
    process: PoissonProcess,
    t: Any,
    *,
    x0: Any = None,
    t0: float = 0.0,
    tol: float | None = None,
) -> Any:
    network, times = process.network, t0 + checked_durations(t, "t", whole=False, start=t0)
    is_plain = x0 is None or isinstance(x0, int | float | np.number)
    reactor = counting_reactor(process, x0 if is_plain else None, None, (t0, times.max()), 0)
    (rate,) = reactor.kinetics.rates
    is_plain = is_plain and not depends_on([rate], [LANE, *reactor.kinetics.counts])
    if process.size is not None and (times.ndim or not is_plain):
        raise ValueError(
            "the law of a compound sum takes one time, one start and a rate that depends on time alone; "
            "otherwise use il.expect"
        )
    if not is_plain:
        from itolab.markov.master import density_of_network

        return density_of_network(network, t, x0=x0, t0=t0, tol=tol)
    if times.max() > t0:
        reactor.run_arguments(1e-3)  # refuses a rate that is negative
    grid = np.union1d([t0], times)
    means = integral(rate, reactor.values, grid)[np.searchsorted(grid, times.ravel())]
    record: dict[str, Any] = {
        "t": real_array(t, "t"),
        "model": process.describe(),
        "params": dict(process.params),
    }
    if process.size is not None:
        from itolab.markov.compound import compound_law

        return compound_law(process.size, float(means[0]), float(reactor.start[0, 0]), tol, **record)
    windows = [poisson_weights(mean) for mean in means]
    low, high = min(first for first, _ in windows), max(first + len(p) for first, p in windows)
    check_memory(8.0 * times.size * (high - low), "the laws at all those times", "ask for fewer times")
    p = np.zeros((times.size, high - low))
    for row, (first, weights) in zip(p, windows, strict=True):
        row[first - low :][: len(weights)] = weights
    return DiscreteLaw(
        p=p.reshape(*times.shape, -1),
        space=Counts(int(reactor.start[0, 0]) + np.arange(low, high)[:, None], network.species, {}),
        method="Poisson law",
        error=1e-8 if reactor.kinetics.timed else 1e-15,
        **record,
    )


def passage_of_poisson(
    process: PoissonProcess,
    *,
    x0: Any = None,
    upper: Any = None,
    target: Any = None,
    tol: float | None = None,
) -> Any:
    from itolab.markov.network_passage import passage_of_network

    if upper is None and target is None:
        raise ValueError("say which count ends the passage, as in target=10")
    if process.size is not None:
        raise ValueError(
            "il.first_passage serves a Poisson process of unit steps; for a compound one, use il.expect"
        )
    return passage_of_network(process.network, x0=x0, upper=upper, target=target, tol=tol)
