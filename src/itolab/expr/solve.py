"""Linear and nonlinear systems, solved inside the graph."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from itolab.expr import ops
from itolab.expr.nodes import FALSE, FLOAT, INT, Node, Operand, as_node, is_constant
from itolab.expr.tensor import Tensor, elementwise, repeat

Matrix = Sequence[Sequence[Node]]

_NEWTON_ROUNDS = 200
_NEWTON_TOLERANCE = 1e-9


def identity_minus(matrix: Matrix, factor: Node) -> list[list[Node]]:
    return [
        [float(i == j) - ops.times(entry, factor) for j, entry in enumerate(row)]
        for i, row in enumerate(matrix)
    ]


def solve(matrix: Matrix, right: Sequence[Node]) -> list[Node]:
    """Gaussian elimination that skips constant zeros, so a banded system costs little.

    It does not pivot, which suits matrices near the identity or with a strong diagonal.
    """
    rows = [[*row, value] for row, value in zip(matrix, right, strict=True)]
    size = len(rows)
    inverses = []
    for k in range(size):
        inverses.append(1 / rows[k][k])
        for row in rows[k + 1 :]:
            if not is_constant(row[k], 0):
                factor = row[k] * inverses[k]
                row[k + 1 :] = [
                    a - ops.times(factor, b) for a, b in zip(row[k + 1 :], rows[k][k + 1 :], strict=True)
                ]
    solution: list[Node] = []
    for k in reversed(range(size)):
        known = ops.total(map(ops.times, rows[k][k + 1 : size], solution))
        solution.insert(0, (rows[k][size] - known) * inverses[k])
    return solution


def cholesky(matrix: Matrix) -> list[list[Node]]:
    """The lower factor, row by row, each up to its diagonal."""
    factor: list[list[Node]] = []
    for i, entries in enumerate(matrix):
        row: list[Node] = []
        for j in range(i + 1):
            rest = entries[j] - ops.total(map(ops.times, row[:j], (row if i == j else factor[j])[:j]))
            row.append(ops.sqrt(rest) if i == j else ops.times(rest, 1 / factor[j][j]))
        factor.append(row)
    return factor


def solve_lower(factor: Matrix, right: Sequence[Node]) -> list[Node]:
    """For a factor as `cholesky` gives it."""
    solution: list[Node] = []
    for value, row in zip(right, factor, strict=True):
        solution.append((value - ops.total(map(ops.times, row, solution))) * (1 / row[-1]))
    return solution


def solve_iteratively(times: Callable[[Tensor], Tensor], right: Tensor, enough: Node) -> Tensor:
    """Van der Vorst's BiCGSTAB, which needs only products with the matrix.

    It stops when the squared residual is down to ``enough``, and gives NaN where it made little headway.
    """
    # The usual shadow, the right side itself, breaks down on triangular systems.
    shadow = Tensor(right.shape, lambda k: ops.cos(ops.cast(as_node(k, INT) * k, FLOAT))).stored()

    def iterate(
        x: Tensor, residual: Tensor, direction: Tensor, overlap: Node, _: Node
    ) -> list[Tensor | Node]:
        image = times(direction).stored()
        alpha = overlap / _dot(shadow, image)
        halfway = (residual - image * alpha).stored()
        push = times(halfway).stored()
        omega = ops.select(_dot(push, push) > 0, _dot(push, halfway) / _dot(push, push), 0)
        left = (halfway - push * omega).stored()
        beta = _dot(shadow, left) / overlap * (alpha / omega)
        x, direction = x + direction * alpha + halfway * omega, left + (direction - image * omega) * beta
        return [x, left, direction, _dot(shadow, left), _dot(left, left)]

    right = right.stored()
    start: list[Any] = [Tensor.full(right.shape, 0.0), right, right, _dot(shadow, right), _dot(right, right)]
    x, *_, misfit = repeat(lambda *carried: carried[-1] > enough, iterate, start, cap=10 * right.size)
    return elementwise(ops.select, misfit <= ops.maximum(enough, 1e-4 * _dot(right, right)), x, math.nan)


def _dot(a: Tensor, b: Tensor) -> Node:
    return (a @ b).at()


def newton(system: Callable[[Tensor], tuple[Tensor, Tensor]], start: Tensor) -> Tensor:
    """A root, or NaN in a lane that finds none. ``system(y)`` gives the residual, and it over the Jacobian.

    A move that raises the residual is halved, since the plain iteration cycles on saturating functions.
    """

    def iterate(_: Node, best: Node, y: Tensor, last: Tensor) -> list[Tensor | Node]:
        residual, move = system(y)
        sizes = elementwise(lambda a, b: abs(a) + abs(b), y, start)
        floor = 1e-6 * sizes.sum().at()
        large = elementwise(
            lambda m, s: ops.select(abs(m) <= _NEWTON_TOLERANCE * (s + floor), 0.0, 1.0), move, sizes
        )
        converged, misfit = large.sum().at() < 1, _dot(residual, residual)
        forward = converged | (misfit < best)
        new = elementwise(ops.select, forward, y - move, y + last * 0.5)
        return [
            converged,
            ops.select(forward, misfit, best),
            new,
            elementwise(ops.select, forward, move, last * 0.5),
        ]

    start = start.stored()
    is_hopeless = ~ops.is_finite(start.sum().at())
    first: list[Tensor | Operand] = [FALSE, math.inf, start, Tensor.full(start.shape, 0.0)]
    converged, _, root, _ = repeat(lambda done, *_: ~(done | is_hopeless), iterate, first, cap=_NEWTON_ROUNDS)
    return elementwise(ops.select, converged, root, math.nan)
