"""The density of one step of an SDE as a graph: what all have in common, and those that are exact."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from itolab.expr import ops
from itolab.expr.nodes import ONE, ZERO, Node, constant, is_constant, symbol
from itolab.expr.solve import cholesky, solve_lower
from itolab.expr.tensor import Tensor
from itolab.expr.walk import depends_on, substitute
from itolab.inference.bessel import frozen, log_scaled_bessel
from itolab.inference.diffusion import covariance_rate
from itolab.sde.coefficients import TIME
from itolab.sde.equation import Equation
from itolab.sde.jumps import jump_normal
from itolab.sde.reading import evaluator_of
from itolab.sde.schemes.exact import mean_growth, slope
from itolab.sde.schemes.square_root import variance_terms

LENGTH = symbol("$h")
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def arrival(size: int) -> Tensor:
    """The state at the end of the step. That at its start is the equation's own ``x``."""
    return Tensor.variable("$y", size)


class Transition(NamedTuple):
    """A log-density, and what gives the distribution function of each component given those before it.

    ``law`` says what the ``parts`` are: "normal" scores, "uniform" values, the value, freedom and
    noncentrality of a "chi-square" law, or for "quadrature" a mean and a deviation to integrate around.
    """

    log_density: Node
    law: str
    parts: tuple[Node, ...]


def growth(z: Node) -> Node:
    """``(exp(z) - 1)/z``, with a slope that is accurate near zero too."""
    return ops.select(abs(z) < 1e-3, ops.horner(z, [1, 1 / 2, 1 / 6, 1 / 24, 1 / 120]), mean_growth(z))


def normal(misses: Sequence[Node], covariance: Sequence[Sequence[Node]], jacobian: Node = ZERO) -> Transition:
    if len(misses) == 1:
        (miss,), ((variance,),) = misses, covariance
        value = -0.5 * (miss * miss * (1 / variance) + ops.log(variance)) - LOG_ROOT_TWO_PI
        return Transition(value + jacobian, "normal", (miss / ops.sqrt(variance),))
    factor = cholesky(covariance)
    scores = solve_lower(factor, misses)
    terms = [0.5 * score * score + ops.log(row[-1]) for score, row in zip(scores, factor, strict=True)]
    return Transition(jacobian - ops.total(terms) - len(misses) * LOG_ROOT_TWO_PI, "normal", tuple(scores))


def _scaled(matrix: Sequence[Sequence[Node]], factor: Node) -> list[list[Node]]:
    return [[ops.times(entry, factor) for entry in row] for row in matrix]


@functools.lru_cache(maxsize=32)
def euler(equation: Equation) -> Transition:
    x = equation.x
    misses = arrival(equation.size) - x - equation.drift(TIME, x) * LENGTH
    return normal(misses.scalars(), _scaled(covariance_rate(equation, TIME, x), LENGTH))


@functools.lru_cache(maxsize=32)
def uncoupled_linear(equation: Equation) -> Transition:
    """Each drift is affine in its own component; the noises may be correlated."""
    x, z = equation.x, (slope(equation, TIME) * LENGTH).scalars()
    moves = (arrival(equation.size) - x).scalars()
    drifts = equation.drift(TIME, x).scalars()
    misses = [
        move - ops.times(drift, LENGTH * growth(own))
        for move, drift, own in zip(moves, drifts, z, strict=True)
    ]
    rates = covariance_rate(equation, TIME, x)
    return normal(
        misses,
        [
            [ops.times(a, LENGTH * growth(z[i] + z[j])) for j, a in enumerate(row)]
            for i, row in enumerate(rates)
        ],
    )


def _increments(equation: Equation) -> tuple[list[Node], list[list[Node]], Node]:
    """For constant coefficients in the state or in its logarithm: the misses, their covariance, the Jacobian."""
    x, y, ones = equation.x, arrival(equation.size), Tensor.full((equation.size,), 1.0)
    covariance, trend = (
        _scaled(covariance_rate(equation, TIME, ones), LENGTH),
        equation.drift(TIME, ones) * LENGTH,
    )
    if not equation.structure.geometric:
        return (y - x - trend).scalars(), covariance, ZERO
    misses = [
        ops.log(y.at(k) / x.at(k)) - (trend.at(k) - 0.5 * covariance[k][k]) for k in range(equation.size)
    ]
    return misses, covariance, -ops.total(ops.log(abs(end)) for end in y.scalars())


@functools.lru_cache(maxsize=32)
def geometric(equation: Equation) -> Transition:
    return normal(*_increments(equation))


@functools.lru_cache(maxsize=32)
def square_root(equation: Equation) -> Transition:
    terms, parts = [], []
    for k, (a, b, squared) in enumerate(
        zip(*[t.scalars() for t in variance_terms(equation, TIME)], strict=True)
    ):
        x, y = equation.x.at(k), arrival(equation.size).at(k)
        scale, freedom = 2 / (squared * LENGTH * growth(b * LENGTH)), 2 * a / squared
        before, after = ops.sqrt(x) * ops.exp(0.5 * b * LENGTH), ops.sqrt(y)
        tilt = (freedom - 1) * (0.5 * ops.log(y / x) - 0.5 * b * LENGTH)
        bessel = log_scaled_bessel(freedom, 2 * scale * (before * after))
        # An outflow at zero has no law that stays positive.
        front = ops.select(freedom >= 0, ops.log(scale), math.nan)
        terms.append(front + tilt + bessel - scale * (after - before) ** 2)
        parts += [2 * scale * y, 2 * freedom, 2 * scale * before * before]
    return Transition(ops.total(terms), "chi-square", tuple(parts))


@functools.lru_cache(maxsize=32)
def has_plain_jumps(equation: Equation) -> bool:
    """Whether neither the rates nor the sizes depend on the state."""
    roots = [root for term in equation.stated.jumps for root in (term.rate, *term.change.parts)]
    return not depends_on(roots, equation.x.parts())


@functools.lru_cache(maxsize=32)
def jump_diffusion(equation: Equation) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
    """Of a scalar state or its logarithm: the trend, the variance and the jump rates; and the jumps' sizes."""
    ones, jumps = Tensor.full((1,), 1.0), equation.stated.jumps
    trend, ((variance,),) = equation.drift(TIME, ones).at(0), covariance_rate(equation, TIME, ones)
    sizes = substitute([term.change.parts[0] for term in jumps], {equation.x.at(0): ONE})
    if equation.structure.geometric:
        trend, sizes = trend - 0.5 * variance, [ops.log1p(size) for size in sizes]
    return (trend, variance, *(term.rate for term in jumps)), tuple(sizes)


@functools.lru_cache(maxsize=32)
def jump_sizes(equation: Equation) -> tuple[Node, ...]:
    """The one kind of jump, when its standard normal is 0 and 1."""
    size = jump_diffusion(equation)[1]
    return tuple(substitute(size, {jump_normal(0): constant(z)})[0] for z in (0, 1))


def has_normal_jumps(equation: Equation, numbers: dict[str, Any]) -> bool:
    """Whether the size is a straight line in its normal, far into both tails."""
    roots, z = jump_diffusion(equation)[1], np.array([0, 1, -1.7, 0.4, -3.1, 2.6, -6.2, 6.3])
    with np.errstate(all="ignore"):
        sizes = np.ravel(evaluator_of(roots)(numbers | {jump_normal(0).attr: z})[0]) + 0 * z
        # The logarithm of a factor near zero has few digits, so only those that rounding spares are judged.
        slopes = ((sizes[1:] - sizes[0]) / z[1:])[~(sizes[1:] < -12) | (np.abs(z[1:]) < 2)]
        return bool(np.ptp(slopes) <= 1e-9 * (abs(sizes[0]) + abs(slopes[0])))


@functools.lru_cache(maxsize=32)
def poisson_mixture(equation: Equation, terms: int) -> Transition:
    """Merton's law: normal, given that fewer than ``terms`` normal jumps fell in the step."""
    (miss,), ((variance,),), jacobian = _increments(equation)
    mean, above = jump_sizes(equation)
    expected, spread = equation.stated.jumps[0].rate * LENGTH, (above - mean) ** 2
    exponents, weights, shares, chance = [], [], [], ONE
    for k in range(terms):
        precision, own = 1 / (variance + ops.times(spread, k)), miss - ops.times(mean, k)
        exponents.append(own * own * (-0.5 * precision))
        weights.append(chance * ops.sqrt(precision))
        shares.append(chance * ops.erfc(-own * ops.sqrt(0.5 * precision)))
        chance = chance * expected * (1 / (k + 1))
    # With the largest exponent taken out, an outlier does not underflow.
    top = frozen(functools.reduce(ops.maximum, exponents))
    total = ops.total(
        weight * ops.exp(exponent - top) for weight, exponent in zip(weights, exponents, strict=True)
    )
    value = ops.log(total) + top + (jacobian - (expected + LOG_ROOT_TWO_PI))
    return Transition(value, "uniform", (0.5 * ops.exp(-expected) * ops.total(shares),))


@functools.lru_cache(maxsize=32)
def has_own_noises(equation: Equation) -> bool:
    return not any(
        is_constant(row[k], 0) for k, row in enumerate(covariance_rate(equation, TIME, equation.x))
    )
