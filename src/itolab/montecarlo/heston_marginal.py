"""Heston's price as a smooth function of one normal, for payoffs that see neither the variance nor the past.

Each time has its exact law, but the times together do not. The variance's place holds the sum of the normals.
"""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from itolab.expr import loops, ops
from itolab.expr.nodes import FLOAT, INT, UNSIZED, Node, symbol
from itolab.expr.tensor import Tensor
from itolab.montecarlo.heston_quantiles import CELLS, REACH, LogReturn, quantile_table
from itolab.montecarlo.payoff import Payoff
from itolab.montecarlo.steering import shared_start
from itolab.random.variates import BROWNIAN_STREAM
from itolab.sde.coefficients import TIME
from itolab.sde.equation import Equation, with_component
from itolab.sde.increments import Increments
from itolab.sde.problem import Problem
from itolab.sde.schemes.exact import is_free
from itolab.sde.schemes.scheme import Scheme
from itolab.sde.schemes.square_root import QE, price_terms, variance_terms

MOST_TIMES = 256
_ORIGIN = 1000.0
"""Where that sum starts, which keeps it in the variance's domain."""

_FAR = np.array([-200.0, 20, 200])
_TABLES, _PRICE = symbol("$quantiles", size=UNSIZED), symbol("$first_price")


def _step(equation: Equation, t: Node, x: Tensor, h: Node, w: Increments) -> Tensor:
    assert equation.structure.heston is not None
    s, v, is_log = equation.structure.heston
    total = x.at(v) + w.normals(1, BROWNIAN_STREAM).at(0)
    score = (total - _ORIGIN) * (1 / ops.sqrt(ops.cast(w.interval + 1, FLOAT)))
    place = score * (CELLS / (2 * REACH)) + (CELLS // 2 + 1)
    cell = ops.cast(ops.clip(place, 0, CELLS + 1), INT)
    first, part = (w.interval * (CELLS + 2) + cell) * 4, place - ops.cast(cell, FLOAT)
    a, b, c, d = (loops.gather(_TABLES, first + k) for k in range(4))
    change = a + part * (b + part * (c + part * d))
    price = _PRICE + change if is_log else _PRICE * ops.exp(change)
    return with_component(with_component(x, v, total), s, price)


@functools.lru_cache(maxsize=16)
def _rates(equation: Equation) -> list[Node]:
    assert equation.structure.heston is not None
    (s, v, is_log), (a, b, squared) = equation.structure.heston, variance_terms(equation, TIME)
    premium = b.at(s) if is_log else b.at(s) - 0.5 * squared.at(s)
    covariance = price_terms(equation, TIME)[0] * squared.at(v)
    return [a.at(v), b.at(v), squared.at(v), a.at(s), premium, squared.at(s), covariance]


def _laws(problem: Problem, times: np.ndarray) -> list[LogReturn]:
    assert problem.structure.heston is not None
    t0, start = problem.span[0], float(problem.start[0, problem.structure.heston.variance])
    rates = problem.evaluate(_rates(problem.equation), t0, problem.start)[0].tolist()
    return [LogReturn(t - t0, start, *rates) for t in times[times > t0].tolist()]


def tail_spread(problem: Problem, times: np.ndarray, payoff: Payoff) -> float:
    """How much wider the normal must be drawn, for a weighted price to have a light tail.

    Beyond the table only the mean price is right, so a payoff that outgrows it must not be sent there.
    """
    assert problem.structure.heston is not None
    (price, _, is_log), x = problem.structure.heston, problem.start.repeat(3, axis=0)
    with np.errstate(all="ignore"):
        spread = 3.0 - _laws(problem, times)[-1].has_moment(np.array([2.0, 8.0])).sum()
        if spread == 1:
            return 1.0
        x[:, price] = x[:, price] + _FAR if is_log else x[:, price] * np.exp(_FAR)
        sizes = np.abs(replace(problem, values=payoff.values).evaluate(payoff.columns, times[-1], x))
    is_linear = (sizes[2] <= 1.001 * math.exp(_FAR[2] - _FAR[1]) * sizes[1]).all()
    return spread if is_linear and np.isfinite(sizes).all() else 1.0


def tables(problem: Problem, times: np.ndarray) -> list[np.ndarray] | None:
    """None if the law at some time is too wide or too sharp for one."""
    found = []
    for law in _laws(problem, times):
        if not law.squared > 0 or (table := quantile_table(law)) is None:
            return None
        found.append(table)
    return found


def _applies(problem: Problem) -> bool:
    structure, is_shared = problem.structure, len(problem.start) == 1 and not problem.per_path
    is_plain = structure.heston and structure.time_homogeneous and is_free(problem)
    return bool(is_plain and is_shared and QE.applies(problem))


def marginal_arguments(problem: Problem, times: np.ndarray) -> dict[str, Any]:
    found, heston = tables(problem, times), problem.structure.heston
    assert found is not None
    assert heston is not None
    origin = {shared_start(2)[heston.variance].attr: _ORIGIN}
    return {_TABLES.attr: np.ravel(found), _PRICE.attr: problem.start[0, heston.price], **origin}


MARGINAL = Scheme("fourier", "Heston's price", {}, math.inf, _step, _applies, follows_noise=False)
