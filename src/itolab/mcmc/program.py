"""A chain as a Program: a sampler's step, the accept test, the step's tuning, counts, and what is kept."""

import functools
import math
from collections.abc import Callable

from itolab.engine.program import LAST_STEP, Program, Record, Variables, step_normals
from itolab.expr import ops
from itolab.expr.nodes import FLOAT, INT, MASK, UNSIZED, Node, symbol
from itolab.expr.tensor import Tensor
from itolab.mcmc.bounds import change_of_variables
from itolab.mcmc.methods import MOVES, PRIMING, Method, Move, carried
from itolab.mcmc.space import Point, Space, choose, dot
from itolab.random.philox import LANE

Tally = Callable[[Space, Point], dict[str, Tensor]]
"""The vectors, by name, whose means over each ``thin`` moves are kept in place of the draws."""

TOTALS = ("logp", "step", "accepted", "outside", "divergent", "rough", "lowest")
"""The record "totals": each chain's last log-density and step, its counts of moves, and its lowest log-density."""

_ACCEPT_STREAM = 1
_ROUGH = 8  # an energy error that a Gaussian target almost never gives


@functools.lru_cache(maxsize=64)
def chain_program(method: Method, space: Space, tuning: bool, tally: Tally | None) -> Program:
    """With ``tuning``, each chain steers its own step towards an acceptance of ``goal``, at the rate ``gain``."""
    size = space.density.size
    here = Point(Tensor.variable("u", size), symbol("logp"), Tensor.variable("slope", size))
    own_step = symbol("own_step") if tuning else symbol("step")
    count = method.noise or size
    move = method.move(
        space, here, ops.select(PRIMING, 0, own_step), Tensor.view(step_normals(count), (count,))
    )

    # Half the sum of two squared normals is exponential, and normals are what the engines make in bulk.
    pair = Tensor.view(step_normals(2, _ACCEPT_STREAM), (2,))
    threshold = -1.0 if method.bias_order else -0.5 * dot(pair, pair)
    accepted = move.ends & (move.log_ratio > threshold) & (move.proposal.logp < math.inf)
    new = here.unless(accepted | PRIMING, move.proposal)
    counts = move.ends & ~PRIMING

    start = Tensor.view(symbol("starts", size=UNSIZED), (size,), LANE * size)
    variables: Variables = {
        **dict(zip(here.u.parts(), zip(start.parts(), new.u.parts(), strict=True), strict=True)),
        **(carried(here.slope, new.slope) if method.uses_gradient else {}),
        **move.variables,
        here.logp: (0, new.logp),
        MOVES: (-1, MOVES + ops.cast(move.ends, INT)),
    }
    if tuning:
        first_step = Tensor.view(symbol("own_steps", size=UNSIZED), (), LANE).at()
        variables[own_step] = first_step, ops.select(counts, _steered(own_step, move), own_step)
    events = {
        "accepted": accepted,
        "outside": ~ops.is_finite(move.proposal.logp) | (move.inside < 1),
        "divergent": move.diverged,
        "rough": ~(move.energy_error < _ROUGH),
    }
    for name, happened in events.items():
        variables[symbol(name)] = 0, ops.select(counts & happened, symbol(name) + 1, symbol(name))
    lowest = symbol("lowest")
    variables[lowest] = math.inf, ops.minimum(lowest, new.logp) if method.bias_order else lowest

    wait, slot, thin = symbol("wait", INT), symbol("slot", INT), symbol("thin", INT)
    due = ops.equal(wait, 0)
    variables[wait] = thin + 1, ops.select(due, thin, wait) - ops.cast(move.ends, INT)
    variables[slot] = 0, slot + ops.cast(due, INT)

    change = change_of_variables(here.u, space.sides)
    kept = {"x": change.x.parts(), "logp": (here.logp - change.log_volume,)}
    if tally is not None:
        is_new = symbol("is_new", MASK)
        variables[is_new], kept = (False, counts), {"x": kept["x"]}
        for name, values in tally(space, here).items():
            total = Tensor.variable(f"total of {name}", values.size)
            more = choose(is_new, total + values, total)
            variables |= carried(total, choose(due, Tensor.full(total.shape, 0), more))
            kept[name] = (more / ops.cast(thin, FLOAT)).parts()
    if tuning:
        kept |= {"u": here.u.parts(), "step": (own_step,)}
        kept |= {"slope": here.slope.parts()} if method.uses_gradient else {}
    last = {"totals": (here.logp, own_step, *map(symbol, TOTALS[2:])), "last": here.u.parts()}
    last |= {"last_slope": here.slope.parts()} if method.uses_gradient else {}
    records = [Record(name, values, slot, due) for name, values in kept.items()]
    return Program.of(variables, [*records, *(Record(name, v, when=LAST_STEP) for name, v in last.items())])


def _steered(step: Node, move: Move) -> Node:
    """Robbins and Monro's rule on the logarithm of the step."""
    chance = ops.select(move.log_ratio > -50, ops.exp(ops.minimum(move.log_ratio, 0)), 0) * move.inside
    return step * ops.exp(symbol("gain") / ops.sqrt(ops.cast(MOVES, FLOAT) + 1) * (chance - symbol("goal")))
