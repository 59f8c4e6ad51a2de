"""The Program that steps an SDE, keeps its trackers and evaluates the payoff, all in one kernel."""

from __future__ import annotations

import functools
import math
import operator
from typing import NamedTuple

from itolab.engine.program import LAST_STEP, STEP, Program, Record, Variables
from itolab.expr import loops, ops
from itolab.expr.nodes import INT, UNSIZED, ZERO, Node, constant, symbol
from itolab.expr.tensor import Tensor, elementwise
from itolab.expr.walk import ordered, substitute
from itolab.montecarlo.heston_marginal import MARGINAL
from itolab.montecarlo.heston_series import Series, series
from itolab.montecarlo.payoff import Watch
from itolab.montecarlo.steering import FIRST_PATH, Coarse, Steered, Steering, shared_start
from itolab.montecarlo.watching import Move, Watchers
from itolab.random.philox import LANE
from itolab.sde.clock import Clock
from itolab.sde.coefficients import TIME, Frozen
from itolab.sde.dynamics import Dynamics
from itolab.sde.increments import Increments
from itolab.sde.problem import start_of_lane
from itolab.sde.schemes.exact import CONSTANT, GEOMETRIC, TABULATED, UNCOUPLED
from itolab.sde.state import State

START_TIME, END_TIME, SKIPPED_SLOTS = symbol("$start_time"), symbol("$end_time"), symbol("$skipped", INT)
_LOG_WEIGHT = symbol("$log_weight")


def date_tables(number: int) -> tuple[Node, Node]:
    """For each edge of the grid: the time since the date before (or -1 if it is no date), and the dates so far."""
    return symbol(f"$date_lengths{number}", size=UNSIZED), symbol(f"$date_counts{number}", size=UNSIZED)


class Design(NamedTuple):
    """All that decides the program.

    Attributes
    ----------
    shift : the drift that importance sampling gives the noises.
    is_positive : whether every path starts above zero.
    starts_by_block : whether the starts are numbered from the block's first path.
    stops_early : whether a path is done once it has hit every level.
    is_brownian : whether Brownian bridges join the steps; if not, straight lines do.
    shares_start : whether each component's start is an argument, so that a derivative can follow it alone.
    """

    dynamics: Dynamics
    watches: tuple[Watch, ...]
    columns: tuple[Node, ...]
    shift: Frozen | None
    is_even: bool
    is_positive: bool
    starts_by_block: bool
    stops_early: bool = False
    is_brownian: bool = True
    shares_start: bool = False

    @property
    def normals(self) -> int:
        """Brownian normals in a step."""
        equation = self.dynamics.equation
        if isinstance(self.dynamics.scheme, Series):
            return self.dynamics.scheme.normals
        if self.dynamics.scheme is MARGINAL:
            return 1
        return equation.size if self.dynamics.scheme is TABULATED else equation.noises


@functools.lru_cache(maxsize=64)
def watchers_of(design: Design) -> Watchers:
    return Watchers(
        design.watches, design.dynamics, is_positive=design.is_positive, is_brownian=design.is_brownian
    )


class _Path:
    """One path's variables, and its state as the steps are applied."""

    def __init__(self, design: Design, clock: Clock, name: str) -> None:
        self.design, self.watchers, dynamics = design, watchers_of(design), design.dynamics
        size = dynamics.equation.size
        start = Tensor.of(shared_start(size)) if design.shares_start else start_of_lane(size)
        model = dynamics.start(
            start.substituted({LANE: LANE - FIRST_PATH}) if design.starts_by_block else start
        )
        watched = self.watchers.start(START_TIME, model)
        self._first = State(model.x, {**model.memory, **watched})
        self._symbols = self._first.variables(name)
        self.state = State(self._symbols.x, {key: self._symbols.memory[key] for key in model.memory})
        sets = range(1 + max([-1, *(watch.dates for watch in design.watches if watch.dates is not None)]))
        tables = [[loops.gather(table, clock.interval) for table in date_tables(k)] for k in sets]
        self._counts = [count for _, count in tables]
        weights = [(clock.at_edge & (length >= 0), length) for length, _ in tables]
        memory = {key: self._symbols.memory[key] for key in watched}
        self.memory = self.watchers.at_date(memory, clock.t, self.state, weights)

    def observed(self, t: Node, normals: list[Node]) -> tuple[list[Node], list[Node]]:
        """The columns, and the state and tracked values behind them."""
        dynamics = self.design.dynamics
        x, tracked = (
            dynamics.visible(self.state),
            self.watchers.values(self.memory, t - START_TIME, self._counts, normals),
        )
        columns = substitute(self.design.columns, {TIME: t, **dynamics.equation.x.matching(x), **tracked})
        columns = self.watchers.averaged(columns, self.memory)
        # A payoff such as an indicator must not hide a path that blew up.
        size = elementwise(abs, self.state.x).sum().at()
        columns[0] = columns[0] + size * 0
        return columns, [size, *(x.at(k) for k in range(min(x.size, 8))), *tracked.values()]

    def follow(self, move: Move) -> Move:
        self.state, self.memory = self.watchers.advance(self.memory, move)
        return move

    def step(self, t: Node, w: Increments) -> Move:
        return self.follow(Move(t, w, self.design.dynamics.stages(self.state, t, w)))

    def variables(self) -> Variables:
        return self._symbols.evolving(self._first, State(self.state.x, {**self.state.memory, **self.memory}))


@functools.lru_cache(maxsize=64)
def payoff_program(design: Design, coupled: bool, skeleton: str) -> Program:
    """Records ``values`` at the output times, the final ``weight`` if there is a shift, and what was ``seen``.

    If ``coupled``, the clock is that of the coarse path, and the values are the fine path's minus the coarse.
    """
    clock, watchers, equation = Clock(design.is_even, STEP), watchers_of(design), design.dynamics.equation
    scheme, stops_early = design.dynamics.scheme, design.stops_early and not watchers.barrier
    parts = 1 + (coupled and not isinstance(scheme, Series))
    steering = Steering(
        equation.noises, design.normals, parts, skeleton, len(watchers.sums), len(watchers.bridges)
    )
    paths = [_Path(design, clock, name) for name in ("$state", "$coarse")[: 1 + coupled]]
    observed = [path.observed(END_TIME if stops_early else clock.t, steering.once()) for path in paths]
    done = None
    if stops_early:
        hits = [path.memory[watch.value.attr] < math.inf for path in paths for watch in design.watches]
        done = functools.reduce(operator.and_, hits)
    fine, h, log_weight, moves = paths[0], clock.h / parts, _LOG_WEIGHT, []
    for part in range(parts):
        t, normals = clock.t + ops.times(h, part), steering.normals(part)
        if design.shift is not None:
            at = {TIME: t, **equation.x.matching(design.dynamics.visible(fine.state))}
            push = design.shift.substituted(at).thaw() * ops.sqrt(h)
            log_weight, normals = log_weight - (push @ (normals + push * 0.5)).at(), normals + push
        moves.append(fine.step(t, Steered(steering, normals, h, clock.interval, part)))
    if coupled and isinstance(scheme, Series):
        (t, w, _), coarse = moves[0], paths[1]
        coarse.follow(Move(t, w, Dynamics(equation, series(scheme.terms, True)).stages(coarse.state, t, w)))
    elif coupled:
        _step_coarsely(paths[1], *moves)
    variables = {**clock.variables(), **steering.variables()}
    for path in paths:
        variables |= path.variables()
    values = observed[0][0]
    if coupled:
        values = [a - b for a, b in zip(values, observed[1][0], strict=True)]
    slot, when = clock.slot - SKIPPED_SLOTS, clock.at_edge
    if done is not None:
        slot, when = constant(0, INT), done | LAST_STEP
    seen = observed[0][1]
    records = [Record("seen", (ops.total(other[0] for _, other in observed), *seen[1:]), slot, when)]
    if design.shift is not None:
        variables[_LOG_WEIGHT] = ZERO, log_weight
        values = [value * ops.exp(_LOG_WEIGHT) for value in values]
        records.append(Record("weight", (ops.exp(_LOG_WEIGHT),), when=LAST_STEP if done is None else when))
    return _pruned(Program.of(variables, [Record("values", tuple(values), slot, when), *records], done))


def _step_coarsely(path: _Path, first: Move, second: Move) -> None:
    dynamics, bridges = path.design.dynamics, len(path.watchers.bridges)
    is_stepped = not dynamics.scheme.is_exact or dynamics.scheme in (CONSTANT, GEOMETRIC)
    is_stepped |= dynamics.scheme is UNCOUPLED and bridges == 1
    has_bridges = bool(bridges or dynamics.equation.walls)
    w = Coarse(first.w, second.w, has_bridges=has_bridges, follows=is_stepped and bridges == 1)
    if is_stepped:
        path.step(first.t, w)
    else:  # every other point of an exact path is an exact path
        path.follow(Move(first.t, w, (path.state, path.state, second.stages[-1], second.stages[-1])))


def _pruned(program: Program) -> Program:
    """Without the state that no record needs, such as the maximum behind a hitting time."""
    updates = dict(zip(program.state, zip(program.init, program.step, strict=True), strict=True))
    roots = [*program.observed, program.finished]
    needed = set(ordered(roots, operands=lambda node: updates.get(node, node.args)))
    return Program.of({v: pair for v, pair in updates.items() if v in needed}, program.records, program.done)
