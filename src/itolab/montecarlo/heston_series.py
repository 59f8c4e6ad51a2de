"""Heston's model from one date to the next in a single step, for payoffs that watch nothing in between.

The variance's next value is exact, and so is the price given the variance's integral. Given the Poisson count
behind that next value, the integral is a series of noncentral chi-squares (Glasserman and Kim 2011; Choi and Kwok
2024). An inverse Gaussian with the right mean and variance stands for its tail, and each level doubles the terms.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from itolab.core.grid import Grid
from itolab.core.quadrature import panel_rule
from itolab.expr import elementary, loops, ops
from itolab.expr.nodes import FLOAT, UNSIZED, Node, symbol
from itolab.expr.tensor import Tensor
from itolab.random import rejection
from itolab.random.variates import BROWNIAN_STREAM
from itolab.sde import streams
from itolab.sde.coefficients import TIME
from itolab.sde.equation import Equation
from itolab.sde.increments import Increments
from itolab.sde.problem import Problem
from itolab.sde.schemes.exact import is_free, mean_growth
from itolab.sde.schemes.scheme import Scheme
from itolab.sde.schemes.square_root import QE, chi_square, heston_moved, price_terms, variance_terms

FIRST_TERMS = 2
MOST_DATES = 16
_TAILS = symbol("$tails", size=UNSIZED)
_STREAM = streams.SQUARE_ROOT + 8
_LARGEST_COUNT = 1e9


@dataclass(frozen=True, eq=False, kw_only=True)
class Series(Scheme):
    terms: int

    @property
    def normals(self) -> int:
        return _normals(self.terms)


@functools.cache
def series(terms: int, halved: bool = False) -> Series:
    """If ``halved``, it keeps the first half of the terms, on the same noise."""
    step = functools.partial(_step, terms, halved)
    return Series("series", "Heston's model", {}, 2, step, _applies, follows_noise=False, terms=terms)


def _normals(terms: int) -> int:
    """One for the price, four for the variance, two for the tail, and four for each term."""
    return 7 + 4 * terms


def _exponential(z: Node) -> Node:
    return -ops.log(elementary.ndtr(z))


def _step(terms: int, halved: bool, equation: Equation, t: Node, x: Tensor, h: Node, w: Increments) -> Tensor:
    heston = equation.structure.heston
    assert heston is not None
    a, b, squared = (term.at(heston.variance) for term in variance_terms(equation, t))
    normals = w.normals(_normals(terms), BROWNIAN_STREAM)
    own_normal, *z = (normals.at(k) for k in range(_normals(0)))
    before, scale = ops.maximum(x.at(heston.variance), 0), 0.5 * squared * h * mean_growth(b * h)
    count = rejection.poisson(before * (ops.exp(b * h) / scale), _STREAM, w.index, elementary.ndtr(z[0]))
    shape = ops.maximum(2 * a / squared, 0) + count
    after = scale * rejection.gamma(shape, _STREAM + 4, w.index, (z[1], *map(_exponential, z[2:4])))
    shape, ends, offset = shape + count, (before + after) * (4 / (squared * h)), (b * h / (2 * math.pi)) ** 2

    k = loops.axis(terms)
    shifted, *others = (normals.at(k * 4 + (_normals(0) + j)) for j in range(4))
    square, index = ops.cast(k + 1, FLOAT) ** 2, (w.index << 20) + k
    first = others[0], _exponential(others[1]), loops.draw("exponential", _STREAM + 12, index)[0]
    centre = 2 * ends * (square / (square + offset))
    term = chi_square(
        2 * shape,
        centre,
        shifted,
        _STREAM + 8,
        index,
        first,
        lambda zero: _exponential(loops.pinned(others[2], zero)),
    )
    total = loops.sum_over(k, term * ops.select(k < terms >> halved, 0.5 / (square + offset), 0))
    sums = [loops.gather(_TAILS, w.interval * 8 + 4 * halved + k) for k in range(4)]
    total += _inverse_gaussian(
        shape * sums[0] + ends * sums[1], shape * sums[2] + 2 * ends * sums[3], *z[4:6]
    )
    integral = total * (squared * h * h / (2 * math.pi**2))
    lean, own, squared_price = price_terms(equation, t)
    martingale = (
        lean * (after - before - a * h - b * integral) + ops.sqrt(own) * ops.sqrt(integral) * own_normal
    )
    return heston_moved(equation, t, x, h, after, integral / h, martingale - 0.5 * squared_price * integral)


def _inverse_gaussian(mean: Node, variance: Node, z: Node, side: Node) -> Node:
    """By Michael, Schucany and Haas, with the root that follows the sign of ``z`` wherever it may."""
    half = 0.5 * z * z * variance / (mean * mean)
    ratio = 1 + half + ops.sqrt(half * (half + 2))
    is_larger = (z > 0) & (elementary.ndtr(side) * (1 + ratio) < 2)
    return ops.select(mean > 0, mean * ops.select(is_larger, ratio, 1 / ratio), 0)


def _rates(problem: Problem) -> np.ndarray:
    heston = problem.structure.heston
    assert heston is not None
    return problem.evaluate(
        _variance_terms(problem.equation, heston.variance), problem.span[0], problem.start[:1]
    )[0]


@functools.lru_cache(maxsize=16)
def _variance_terms(equation: Equation, component: int) -> list[Node]:
    return [term.at(component) for term in variance_terms(equation, TIME)]


def _applies(problem: Problem) -> bool:
    """With next to no noise in the variance, the price's would be a difference of huge numbers."""
    structure = problem.structure
    if not (structure.heston and structure.time_homogeneous and is_free(problem) and not problem.per_path):
        return False
    (a, _, squared), start = _rates(problem), problem.start[:, structure.heston.variance].max()
    return QE.applies(problem) and a + start / (problem.span[1] - problem.span[0]) < _LARGEST_COUNT * squared


def series_arguments(problem: Problem, grid: Grid, terms: int) -> dict[str, Any]:
    offsets = np.square(_rates(problem)[1] * np.broadcast_to(grid.step_sizes, grid.steps) / (2 * math.pi))
    tails = [[_tails(kept, offset) for kept in (terms, terms // 2)] for offset in offsets.tolist()]
    return {_TAILS.attr: np.ravel(tails)}


@functools.lru_cache(maxsize=256)
def _tails(kept: int, offset: float) -> np.ndarray:
    """Over the terms left out, the sums of ``r``, ``k² r²``, ``r²`` and ``k² r³``, where ``r = 1/(k² + offset)``."""
    # Beyond the first thousand, the sum is an integral in the angle of k.
    k = kept + np.arange(1.0, 1001)
    edge = k[-1] + 0.5
    scale = max(edge, math.sqrt(offset))
    (angles,), (weights,) = panel_rule(np.array([0, math.atan(scale / edge)]), 32)
    weights = np.append(np.ones(len(k)), weights * scale / np.sin(angles) ** 2)
    squares = np.append(k, scale / np.tan(angles)) ** 2
    r = 1 / (squares + offset)
    return np.array([r, squares * r**2, r**2, squares * r**3]) @ weights
