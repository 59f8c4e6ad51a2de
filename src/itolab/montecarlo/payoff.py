"""Reading the caller's functions of a state: the payoff, its controls, and what trackers follow."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from itolab.core.checks import real_array
from itolab.core.errors import did_you_mean
from itolab.expr.arguments import Arguments
from itolab.expr.nodes import Node, symbol
from itolab.expr.tensor import Tensor
from itolab.expr.walk import dependents, ordered, substitute, symbols_in
from itolab.random.philox import LANE
from itolab.sde.coefficients import TIME, state_variable
from itolab.sde.parameters import Wanted, wanted_by
from itolab.sde.reading import evaluator_of, lift_parameter, plausible_points, state_inputs
from itolab.sde.start import component_number
from itolab.sde.trackers import Average, HittingTime, Integral, Maximum, Tracker

MOST_VALUES = 4096
NEVER_HIT = " A level that is never hit gives inf: cap the time, as in min(tau, t), or ask for tau <= t."


class Watch(NamedTuple):
    """One number that is tracked, which the payoff knows as ``value``.

    ``kind`` is "integral", "average", "extreme" or "hit"; ``side`` is +1 for upwards and -1 for downwards.
    ``dates`` numbers its set of dates, if it has one. If the payoff asks only whether ``g`` has reached one
    level, ``threshold`` is that level. A hit's side is the start's doing, unless it ``has_direction``.
    """

    value: Node
    kind: str
    g: Node
    side: int = 1
    level: Node | None = None
    dates: int | None = None
    threshold: Node | None = None
    has_direction: bool = True


class Question(NamedTuple):
    """What is asked of a process, as the caller put it. ``controls`` holds functions with their known means."""

    f: Any
    track: Mapping[str, Tracker]
    controls: Sequence[tuple[Any, Any]] = ()

    def names(self, *more: Any) -> Wanted:
        """The names that its functions, and ``more`` functions of ``(t, x)``, ask for."""
        payoffs = [self.f, *(function for function, _ in self.controls)]
        watched = [*more, *(getattr(t, part, None) for t in self.track.values() for part in ("g", "level"))]
        wants = [_wanted(f, "f", () if _takes_no_state(f, self.track) else ("x",)) for f in payoffs]
        wants += [_wanted(g, "a tracker's g", ("t", "x")) for g in watched]
        return functools.reduce(Wanted.__or__, wants)


@functools.lru_cache(maxsize=64)
def _parsed(text: str) -> tuple[Node, Wanted]:
    from itolab.expr.text import parse_expression

    formula = parse_expression(text)
    names = tuple(node.attr for node in symbols_in([formula]))
    return formula, Wanted(names, names)


def _wanted(function: Any, label: str, leading: tuple[str, ...]) -> Wanted:
    if isinstance(function, str):
        return _parsed(function)[1]
    if not callable(function):
        return Wanted()
    return _signature(function, label, leading) if function.__hash__ else wanted_by(function, label, leading)


_signature = functools.lru_cache(maxsize=16)(wanted_by)


def _takes_no_state(f: Any, tracked: Iterable[str], components: Iterable[str] = ()) -> bool:
    """Whether it starts with a tracked value, as ``f(avg)``, or takes only components, as ``f(S, V)``."""
    names = f.__code__.co_varnames[: f.__code__.co_argcount] if inspect.isfunction(f) else ()
    if names[:2] == ("t", "x"):
        raise ValueError("f takes the state first, then the time and anything else by name: write f(x, t)")
    return bool(names) and (names[0] in tracked or (len(names) > 1 and {*names[:2]} <= {*components}))


class Payoff:
    """A `Question` as graphs in the time, the state and the watches. Their numbers go into ``values``.

    ``columns`` holds the payoff's ``size`` numbers, then the controls. ``start`` has a row for some first states.
    If it ``ends_at_hits``, nothing matters of a path once it has hit every level.
    """

    def __init__(
        self,
        question: Question,
        states: Sequence[str],
        is_scalar: bool,
        params: Mapping[str, Any],
        values: dict[str, Any],
        start: np.ndarray,
        times: tuple[float, np.ndarray],
    ) -> None:
        self._arguments = Arguments()
        self.values = self._arguments.values = values
        self._states, self._start, self._span = states, start, (times[0], float(times[1][-1]))
        self._times, self._slack = times[1], 1e-9 * (self._span[1] - self._span[0])
        self.x = state_variable(len(states))
        self._state = Tensor.full((), self.x.at(0)) if is_scalar else self.x
        self._params = {name: lift_parameter(self._arguments, name, value) for name, value in params.items()}
        self.watches: list[Watch] = []
        self.dates: list[np.ndarray] = []
        if clash := next((name for name in question.track if name in (*params, *states, "t", "x")), None):
            raise ValueError(f"track names {clash!r}, which is already a state, a parameter or the time")
        self._tracked = {name: self._watched(name, tracker) for name, tracker in question.track.items()}
        value = self._of_state(question.f, "f")
        self.shape, self.size, self.columns = value.shape, value.size, value.scalars()
        means = [np.zeros((len(times[1]), 0))]
        for function, mean in question.controls:
            control = self._of_state(function, "a control")
            self.columns += control.scalars()
            means.append(_control_means(mean, len(times[1]), control.shape))
        self.control_means = np.hstack(means).ravel()
        used = set(symbols_in(self.columns))
        self.watches = [w._replace(threshold=self._threshold(w)) for w in self.watches if w.value in used]
        self.seeks_events = any(w.dates is None and w.kind in ("extreme", "hit") for w in self.watches)
        only_hits = {(watch.kind, watch.dates) for watch in self.watches} == {("hit", None)}
        self.ends_at_hits = only_hits and used.isdisjoint(self.x.parts()) and len(self._times) == 1

    def varies(self) -> list[bool]:
        """Which of its numbers depend on the path."""
        moved = dependents(self.columns, [*self.x.parts(), *(watch.value for watch in self.watches)])
        return [column in moved for column in self.columns[: self.size]]

    def _threshold(self, watch: Watch) -> Node | None:
        users = [node for node in ordered(self.columns) if watch.value in node.args]
        if watch.value in self.columns or any(node.op not in ("lt", "le") for node in users):
            return None
        others = list({arg for node in users for arg in node.args} - {watch.value})
        names = {node.attr for node in symbols_in(others)}
        if watch.kind == "extreme":
            return others[0] if len(others) == 1 and names <= self.values.keys() else None
        if watch.kind != "hit" or not names <= self.values.keys() - self._params.keys() | {TIME.attr}:
            return None
        # A hit lies before any time from the present on.
        limits = evaluator_of(tuple(others))({**self.values, TIME.attr: self._times, LANE.attr: 0})
        return watch.level if all((limit >= self._times).all() for limit in limits) else None

    def of_time_and_state(self, g: Any, label: str) -> Tensor:
        """``g(t, x, **params)``, a formula, or numbers."""
        if isinstance(g, str):
            return self._formula(g, label, self._params)
        if callable(g):
            return self._traced(g, label, [Tensor.full((), TIME), self._state], self._params)
        numbers = real_array(g, label)
        return Tensor.of([self._arguments.number(x) for x in numbers.flat], numbers.shape)

    def of_time(self, g: Any, label: str) -> Node:
        """``g(t, **params)``, a formula, or a number."""
        if callable(g):
            from itolab.expr.tracing import trace

            wanted = wanted_by(g, label, ("t",))
            offered = [name for name in self._params if wanted.accepted is None or name in wanted.accepted]
            named = {name: self._look_up(name, self._params, label) for name in (*wanted.required, *offered)}
            value = trace(g, [Tensor.full((), TIME)], named, self._arguments, self._samples, label)
        else:
            value = self.of_time_and_state(g, label)
        if value.size != 1 or not set(self.x.parts()).isdisjoint(symbols_in(value.parts())):
            raise ValueError(f"{label} must be one number at each time, whatever the state")
        return value.scalars()[0]

    def _of_state(self, f: Any, label: str) -> Tensor:
        known = {**self._params, **self._tracked, "t": Tensor.full((), TIME)}
        if isinstance(f, str):
            return self._formula(f, label, known)
        if not callable(f):
            raise TypeError(f"{label} must be a function of the state or a formula, got a {type(f).__name__}")
        by_name = _takes_no_state(f, self._tracked, self._states)
        value = self._traced(f, label, [] if by_name else [self._state], known)
        if value.size > MOST_VALUES:
            raise ValueError(f"{label} gives {value.size:,} numbers, and the most is {MOST_VALUES:,}")
        return value

    def _look_up(self, name: str, known: Mapping[str, Any], label: str) -> Any:
        if name in self._states:
            return Tensor.full((), self.x.at(self._states.index(name)))
        if name not in known:
            choices = [*self._states[:8], *known]
            raise ValueError(
                f"{label} asks for {name!r}, which is no state, parameter or tracked value."
                f"{did_you_mean(name, choices)} It can have {', '.join(choices)}; add to them with params= or track="
            )
        return known[name]

    def _traced(
        self, function: Callable[..., Any], label: str, leading: list[Tensor], known: Mapping[str, Any]
    ) -> Tensor:
        from itolab.expr.tracing import trace

        wanted = _wanted(function, label, ("t", "x")[2 - len(leading) :])
        offered = (*known, *self._states) if wanted.accepted is None else wanted.accepted
        names = [name for name in offered if name in known or name in self._states]
        named = {name: self._look_up(name, known, label) for name in (*wanted.required, *names)}
        return trace(function, leading, named, self._arguments, self._samples, label)

    def _formula(self, text: str, label: str, known: Mapping[str, Any]) -> Tensor:
        (formula,) = self._arguments.lift_constants([_parsed(text)[0]])
        known = {
            "t": Tensor.full((), TIME),
            **dict.fromkeys("xX" * (not self._state.shape), self._state),
            **known,
        }
        meanings = {}
        for name in _wanted(text, label, ()).required:
            value = self._look_up(name, known, label)
            if callable(value):
                value = self._traced(value, name, [Tensor.full((), TIME)], {})
            if not isinstance(value, Tensor) or value.shape:
                raise ValueError(f"a formula takes only single numbers, and {name!r} is none; use a function")
            meanings[symbol(name)] = value.at()
        return Tensor.full((), substitute([formula], meanings)[0])

    def _samples(self) -> list[dict[str, Any]]:
        points = plausible_points(self._start[0], self._span)
        level = float(self._start[0, 0]) or 1.0
        return [
            point
            | {watch.value.attr: level * (1 + 0.13 * k * (-1) ** j) for j, watch in enumerate(self.watches)}
            for k, point in enumerate(points)
        ]

    def _watched(self, name: str, tracker: Tracker) -> Tensor:
        if not isinstance(tracker, Tracker):
            hint = "; call it, with brackets" if isinstance(tracker, type) else ""
            raise TypeError(f"track[{name!r}] must be a tracker such as il.Average(), got {tracker!r}{hint}")
        label, g = f"the g of {name!r}", tracker.g
        if g is None:
            followed = self._state
        elif callable(g) or (isinstance(g, str) and g not in self._states):
            followed = self.of_time_and_state(g, label)
        else:
            followed = Tensor.full((), self.x.at(component_number(g, self._states, label)))
        dates = None if tracker.at is None else self._dates(name, tracker.at)
        if (
            tracker.at is not None
            and isinstance(tracker, Average)
            and self._times[0] < tracker.at[0] - self._slack
        ):
            raise ValueError(
                f"{name!r} has no value at t = {self._times[0]:g}, before its first date, {tracker.at[0]:g}"
            )
        values = [symbol(f"$tracked.{name}[{k}]") for k in range(followed.size)]
        for value, node in zip(values, followed.scalars(), strict=True):
            if isinstance(tracker, HittingTime):
                self.watches.append(self._hit(value, node, tracker, dates))
            elif isinstance(tracker, Average | Integral):
                self.watches.append(Watch(value, type(tracker).__name__.lower(), node, dates=dates))
            else:
                self.watches.append(
                    Watch(value, "extreme", node, 1 if isinstance(tracker, Maximum) else -1, None, dates)
                )
        return Tensor.of(values, followed.shape)

    def _hit(self, value: Node, g: Node, tracker: HittingTime, dates: int | None) -> Watch:
        level = self.of_time_and_state(tracker.level, "level").at()
        if not {TIME, *self.x.parts()}.isdisjoint(symbols_in([level])):
            raise ValueError("level must not depend on the time or the state; subtract that part in g")
        inputs = {**self.values, **state_inputs(self._start), TIME.attr: self._span[0], LANE.attr: 0}
        side = tracker.side(evaluator_of((level - g,))(inputs)[0])
        return Watch(value, "hit", g, side, level, dates, has_direction=tracker.direction is not None)

    def _dates(self, name: str, dates: np.ndarray) -> int:
        (first, last), slack = self._span, self._slack
        if dates[0] < first - slack or dates[-1] > last + slack:
            raise ValueError(
                f"the dates of {name!r} run from {dates[0]:g} to {dates[-1]:g}, "
                f"but the process runs from {first:g} to {last:g}"
            )
        self.dates.append(dates)
        return len(self.dates) - 1


def _control_means(mean: Any, times: int, shape: tuple[int, ...]) -> np.ndarray:
    means = real_array(mean, "a control's mean")
    if means.shape != (times, *shape) and (times > 1 or means.shape != shape):
        wanted = shape if times == 1 else (times, *shape)
        raise ValueError(f"a control's mean must have shape {wanted}, like its values; got {means.shape}")
    return means.reshape(times, -1)
