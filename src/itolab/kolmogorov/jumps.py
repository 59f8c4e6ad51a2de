"""Where the jumps of a scalar model land on a mesh."""

import math

import numpy as np

from itolab.expr.nodes import Node
from itolab.expr.walk import depends_on
from itolab.kolmogorov.axes import UnsupportedError
from itolab.kolmogorov.ends import PERIODIC
from itolab.kolmogorov.evaluation import evaluate, switches
from itolab.kolmogorov.field import Field
from itolab.kolmogorov.meshes import Mesh
from itolab.sde.coefficients import TIME
from itolab.sde.jumps import jump_normal
from itolab.sde.problem import Problem
from itolab.sde.time_features import crossings

MOST_NODES = 2100
_REACH = 7.0
_SCORE = jump_normal(0)


def check_jumps(problem: Problem) -> None:
    """Refuse the jumps that a mesh cannot hold."""
    changes = [part for term in problem.equation.stated.jumps for part in term.change.parts]
    if not changes:
        return
    if problem.equation.size > 1:
        raise UnsupportedError("the Kolmogorov solvers take jumps in one dimension only")
    if problem.structure.deterministic:
        raise UnsupportedError("the Kolmogorov solvers take jumps only beside some Brownian noise")
    if depends_on(changes, [TIME, jump_normal(1)]):
        raise UnsupportedError(
            "the Kolmogorov solvers take jumps of one random size, whose law is fixed in time"
        )


def _scores(problem: Problem, change: Node, panels: int) -> tuple[np.ndarray, np.ndarray]:
    """Quadrature over the standard normal that sets a jump's size, in pieces on which the size is smooth."""
    if not depends_on([change], [_SCORE]):
        return np.zeros(1), np.ones(1)

    def sizes(z: np.ndarray, roots: tuple[Node, ...] = (change,)) -> np.ndarray:
        values = [evaluate(problem, root, 0.0, problem.start[0], {_SCORE.attr: z}) for root in roots]
        return np.column_stack([np.broadcast_to(value, z.shape) for value in values])

    edges = np.linspace(-_REACH, _REACH, panels + 1)
    if (np.diff(sizes(edges)[:, 0]) == 0).mean() > 0.5:
        edges = np.union1d(edges, crossings(sizes, np.linspace(-_REACH, _REACH, 4097))[0])
    elif turns := tuple(s for s in switches((change,)) if depends_on([s], [_SCORE]) and s.op != "floor"):
        edges = np.union1d(edges, crossings(lambda z: sizes(z, turns), edges)[0])
    lengths = np.diff(edges)[:, None]
    z = edges[:-1, None] + lengths * (0.5 + np.array([-1, 1]) / math.sqrt(12))
    weights = (lengths * np.exp(-0.5 * z * z)).ravel()
    return z.ravel(), weights / weights.sum()


def _stopped(field: Field, t: float, landed: np.ndarray) -> np.ndarray:
    """In the mesh's coordinate. A jump ends at a wall, or at the edge of the domain."""
    (axis,) = field.axes
    return np.clip(field.to_mesh(0, t, np.clip(landed, *axis.levels)), *axis.limits)


def mean_push(field: Field, z: np.ndarray) -> np.ndarray:
    """What the jumps add to the drift of the mesh's coordinate."""
    problem, x, total = field.problem, field.to_state(0, 0.0, z)[:, None], 0 * z
    scores, weights = np.polynomial.hermite_e.hermegauss(7)
    for term in problem.equation.confined.jumps:
        landed = x + evaluate(problem, term.change.parts[0], 0.0, [x], {_SCORE.attr: scores}) + 0 * scores
        moved = _stopped(field, 0.0, landed) @ (weights / weights.sum()) - z
        total = total + field.value(term.rate, 0.0, [z]) * moved
    return total


def landings(field: Field, mesh: Mesh) -> np.ndarray:
    """For each kind of jump and each node, weights on the nodes that stand for where it lands."""
    problem, (axis,), n, t = field.problem, field.axes, len(mesh), field.problem.span[0]
    terms, (lower, upper) = problem.equation.confined.jumps, axis.levels
    x, result = field.to_state(0, t, mesh.nodes)[:, None], np.empty((len(terms), n, n))
    for kind, term in enumerate(terms):
        scores, weights = _scores(problem, term.change.parts[0], max(n, 128))
        for first in range(0, n, 64):
            here = x[first : first + 64]
            landed = here + evaluate(problem, term.change.parts[0], t, [here], {_SCORE.attr: scores})
            landed = np.broadcast_to(np.where(np.isnan(landed), here, landed), (len(here), len(scores)))
            if PERIODIC in axis.kinds:
                landed = lower + (landed - lower) % (upper - lower)
            for row, points in enumerate(_stopped(field, t, landed), first):
                result[kind, row] = mesh.spread(points, weights, 4)
    return result
