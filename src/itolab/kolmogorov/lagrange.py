"""Lagrange's interpolation on a mesh, by stencils that span no break."""

import functools
import itertools
import operator
from typing import Any

import numpy as np

from itolab.engine.staged import (
    Variable,
    across,
    maximum,
    minimum,
    repeat,
    rounds,
    routine,
    scratch,
    select,
    when,
)


def find_cell(values: Any, x: Any, found: Variable) -> None:
    """The interval that holds x, by bisection with no branch to mispredict."""
    left = Variable(values.shape[0] - 1)
    found.set(0)
    with repeat(lambda: left > 1):
        half = left >> 1
        found += select(values[found + half] <= x, half, 0)
        left -= half


@routine
def _weigh(nodes: Any, breaks: Any, points: Any, chosen: Any, weights: Any, orders: tuple[int]) -> None:
    """A stencil's divisors are kept while the points stay in one cell."""
    (order,), last = orders, nodes.shape[0] - 1
    cell, piece, first, count, unit = Variable(0), Variable(0), Variable(0), Variable(0), Variable(1.0)
    scales, places = scratch(order), scratch(order)

    def products(x: Any) -> list[Any]:
        """For each node of the stencil, of the distances from all the others."""
        gaps = [select(i < count, (x - places[i]) * unit, 1.0) for i in range(order)]
        rising, falling = (
            [1.0, *itertools.accumulate(part, operator.mul)] for part in (gaps[:-1], gaps[:0:-1])
        )
        return [rising[i] * falling[order - 1 - i] for i in range(order)]

    for k in rounds(points.shape[0]):
        x = minimum(maximum(points[k], nodes[0]), nodes[last])
        with when((k == 0) | ~((nodes[cell] <= x) & (x <= nodes[cell + 1]))):
            find_cell(nodes, x, cell)
            find_cell(breaks, cell, piece)
            low, end = breaks[piece], breaks[piece + 1] + 1
            count.set(minimum(order, end - low))
            first.set(maximum(low, minimum(cell + 1 - (count >> 1), end - count)))
            unit.set(1.0 / (nodes[first + 1] - nodes[first]))
            for i in range(order):
                places[i] = nodes[first + minimum(i, count - 1)]
            for i in range(order):
                gaps = (
                    select(j < count, (places[i] - places[j]) * unit, 1.0) for j in range(order) if j != i
                )
                scales[i] = select(i < count, 1.0 / functools.reduce(operator.mul, gaps), 0.0)
        for i, product in enumerate(products(x)):
            chosen[k, i], weights[k, i] = first + minimum(i, count - 1), scales[i] * product


def stencils(
    nodes: np.ndarray, breaks: np.ndarray, points: np.ndarray, order: int
) -> tuple[np.ndarray, np.ndarray]:
    chosen, weights = np.empty((len(points), order), np.int64), np.empty((len(points), order))
    _weigh(nodes, breaks, points, chosen, weights, (order,))
    return chosen, weights


@routine
def _combine(chosen: Any, weights: Any, values: Any, out: Any, orders: tuple[int]) -> None:
    for k in rounds(chosen.shape[0]):
        terms = [(weights[k, i], values[chosen[k, i]]) for i in range(*orders)]
        for j in across(values.shape[1]):
            out[k, j] = sum(weight * row[j] for weight, row in terms)


def weighted_rows(chosen: np.ndarray, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each stencil, the weighted sum of the chosen rows."""
    _combine(chosen, weights, values, out := np.empty((len(chosen), values.shape[1])), chosen.shape[1:])
    return out
