"""Time steps in two dimensions, by the modified Craig-Sneyd splitting (in 't Hout and Welfert, 2009)."""

from typing import Any, NamedTuple

import numpy as np

from itolab.engine.staged import Variable, across, maximum, minimum, rounds, routine, select, summed, when
from itolab.engine.staged.layout import reshaped, transpose
from itolab.kolmogorov.line_steps import Log
from itolab.kolmogorov.lines import Lines, apply, at_slot, factor, fill, solve

_THETA = 1 / 3
FIFTH_DIFFERENCE = np.array([-1.0, 5, -10, 10, -5, 1])
DAMPING = 1 / 30


class Slopes(NamedTuple):
    """The derivative along one axis at each node: three nodes, their weights, and the node's share of the axis."""

    nodes: Any
    weights: Any
    widths: Any


class Plane(NamedTuple):
    """The lines of each axis, with that axis first, and the covariance rate at each node or None."""

    first: Lines
    second: Lines
    first_slopes: Slopes
    second_slopes: Slopes
    cross: Any


def _differentiate(slopes: Slopes, y: Any, out: Any, backward: bool) -> None:
    n, count = y.shape
    if not backward:
        fill(out, lambda i: 0.0)
    for i in rounds(n):
        near = [(slopes.weights[i, k], (y if backward else out)[slopes.nodes[i, k]]) for k in range(3)]
        for j in across(count):
            if backward:
                out[i, j] = sum(weight * row[j] for weight, row in near)
            for weight, row in () if backward else near:
                row[j] += weight * y[i, j]


def _terms(plane: Plane, slot: Any, y: Any, out: Any, turned: Any, backward: bool) -> None:
    """The cross term, and the term of each axis. ``turned[0]`` is the transpose of y, and is overwritten."""
    n, m = y.shape
    apply(plane.second.at(slot, n), turned[0], turned[1], backward)
    transpose(turned[1], out[2])
    if plane.cross is not None:
        cross, given, result = reshaped(at_slot(plane.cross, slot)), reshaped(y), reshaped(out[0])
        if not backward:
            fill(out[0], lambda i: given[i] * cross[i])
            transpose(out[0], turned[0])
        _differentiate(plane.second_slopes, turned[0], turned[1], backward)
        transpose(turned[1], out[1])
        _differentiate(plane.first_slopes, out[1], out[0], backward)
        if backward:
            fill(result, lambda i: result[i] * cross[i])
    apply(plane.first.at(slot, m), y, out[1], backward)


def _damp(lines: Lines, widths: Any, dt: Any, y: Any, flux: Any, backward: bool) -> None:
    """Where fluxes are central, nothing else damps the mesh's shortest wave. This is of fifth order."""
    n, count = y.shape

    def stencils(i: Any) -> list[list[tuple[Any, Any]]]:
        """The weights and rows that make a flux, and those that take it."""
        fifth = [(c / widths[i + (k - 2)], y[i + (k - 2)]) for k, c in enumerate(FIFTH_DIFFERENCE.tolist())]
        return [fifth, [(1.0, y[i]), (-1.0, y[i + 1])]][:: -1 if backward else 1]

    for i in rounds(3, n - 4):
        width, read = minimum(widths[i - 2], widths[i + 3]), stencils(i)[0]
        for j in across(count):
            strength = maximum(-minimum(lines.up[i, j], lines.down[i + 1, j]), 0.0)
            share = width * minimum(dt * DAMPING * strength, 1 / 64)
            flux[i, j] = share * sum(weight * row[j] for weight, row in read)
    for i in rounds(3, n - 4):
        written = stencils(i)[1]
        for j in across(count):
            amount = flux[i, j]
            for weight, row in written:
                row[j] += weight * amount


def _note(log: Log, step: Any, carried: Any, terms: list[Any], rough: Any) -> None:
    (n, m), y, z = carried[0].shape, reshaped(carried[0]), reshaped(carried[1])
    with when(log.rows[step] >= 0):
        fill(log.states[log.rows[step]], lambda i: y[i])
    for end in rounds(4):
        axis, side = end >> 1, end & 1
        first, stride = side * select(axis == 0, (n - 1) * m, m - 1), select(axis == 0, 1, m)
        for k in rounds(select(axis == 0, m, n)):
            log.outflow[step, 0, axis, side] += y[first + k * stride]
            log.outflow[step, 1, axis, side] += sum(term[first + k * stride] for term in terms)
    with when((log.errors.shape[0] > 0) & (rough == 0)):
        log.errors[step] = summed(n * m, lambda i: reshaped(log.weights)[i] * abs(y[i] - z[i]))


@routine
def _steps(backward: bool, rough: Any, damped: Any, *arrays: Any) -> None:
    """A step has two halves, which predict and correct. One loop runs both, to keep the code short."""
    plane = Plane(
        Lines(*arrays[:5]), Lines(*arrays[5:10]), Slopes(*arrays[10:13]), Slopes(*arrays[13:16]), arrays[16]
    )
    log, (source, lengths, carried, work) = Log(*arrays[17:22]), arrays[22:]
    _, n, m = carried.shape
    first_work, second_work = reshaped(work, 4, n, m), reshaped(work[4], 4, m, n)
    terms, turned, explicit = reshaped(work[8], 2, 3, n, m), reshaped(work[14], 2, m, n), work[16]
    f, g = ([reshaped(terms[half, k]) for k in range(3)] for half in (0, 1))
    y, z, factored = reshaped(carried[0]), reshaped(carried[1]), Variable(-1.0)
    used = slice(plane.cross is None, 3)

    def advance(step: Any, is_second: Any, target: Any) -> None:
        dt, first, second = lengths[step], plane.first.at(step + 1, m), plane.second.at(step + 1, n)
        c, values = select(rough > 0, dt, _THETA * dt), reshaped(target)
        with when((plane.first.varies & (~is_second | (rough > 0))) | (abs(c - factored) > 1e-13 * c)):
            factor(first, c, first_work)
            factor(second, c, second_work)
            factored.set(c)
        with when(~is_second):
            costs = [] if source is None else [reshaped(at_slot(source, step + k)) for k in (0, 1)]
            for i in across(n * m):
                rates = [*(term[i] for term in f[used]), *(0.5 * cost[i] for cost in costs)]
                explicit[i] = guess = y[i] + dt * sum(rates[1:], rates[0]) - c * f[1][i]
                z[i] = guess
        with when(is_second & (rough == 0)):
            for i in across(n * m):
                value = explicit[i] + (0.5 * dt - c) * (g[1][i] + g[2][i] - f[1][i] - f[2][i])
                y[i] = value if plane.cross is None else value + 0.5 * dt * (g[0][i] - f[0][i])
        solve(first, first_work, target, backward)
        with when(rough == 0):
            fill(values, lambda i: values[i] - c * f[2][i])
        transpose(target, turned[0])
        solve(second, second_work, turned[0], backward)
        with when(is_second & ((damped & 2) > 0)):
            _damp(second, plane.second_slopes.widths, dt, turned[0], turned[1], backward)
        transpose(turned[0], target)
        with when(is_second & ((damped & 1) > 0)):
            _damp(first, plane.first_slopes.widths, dt, target, terms[1, 0], backward)

    for half in rounds(-1, 2 * lengths.shape[0]):
        step, row = half >> 1, 1 - (half & 1)
        with when((row == 0) | (rough == 0)):
            with when(half >= 0):
                advance(step, row == 0, carried[row])
            with when((half < 0) | ((row == 0) & ((damped & 1) > 0))):
                transpose(carried[0], turned[0])
            _terms(plane, step + 1, carried[row], terms[row], turned, backward)
        with when((half >= 0) & (row == 0)):
            _note(log, step, carried, f[used], rough)


def step_plane(
    plane: Plane,
    source: np.ndarray | None,
    lengths: np.ndarray,
    carried: np.ndarray,
    log: Log,
    backward: bool,
    rough: bool,
) -> None:
    """Advance ``carried[0]``. Rough steps are implicit Euler's along each axis in turn, with no cross term."""
    damped = sum(int(min(each.up.min(), each.down.min()) < 0) << k for k, each in enumerate(plane[:2]))
    arrays, work = (array for part in plane[:4] for array in part), np.empty((17, carried[0].size))
    _steps(backward, int(rough), damped, *arrays, plane.cross, *log, source, lengths, carried, work)
