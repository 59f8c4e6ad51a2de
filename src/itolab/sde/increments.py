"""What a scheme may know of the Brownian motion over one step. Each part is made only if it is asked for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property

from itolab.engine.program import STEP, step_exponentials, step_normals
from itolab.expr import loops, ops
from itolab.expr.nodes import FLOAT, INT, UNSIZED, ZERO, Node, constant, symbol
from itolab.expr.tensor import Tensor, derived
from itolab.random.philox import LANE
from itolab.random.variates import BROWNIAN_STREAM
from itolab.sde import streams

AREA_TERMS = symbol("$area_terms", INT)
GIVEN = symbol("$noise", size=UNSIZED)
Projection = Callable[[Tensor], Node]


def wedge(a: Tensor, b: Tensor) -> Tensor:
    """``a bᵀ - b aᵀ``."""

    def entry(i: Node | int, j: Node | int) -> Node:
        if isinstance(i, int) and isinstance(j, int) and i >= j:
            return ZERO if i == j else -entry(j, i)
        return a.at(i) * b.at(j) - b.at(i) * a.at(j)

    return derived(a.shape * 2, entry, a, b)


class Increments:
    """One step of ``m`` independent Brownian motions, whose values are supplied.

    Attributes
    ----------
    h : the length of the step.
    dW : the increments.
    H : the mean over the step of each Brownian bridge, of variance ``h/12``. ``∫W dt = h (dW/2 + H)``.
    areas : the Lévy areas ``(∫Wᵢ dWⱼ - ∫Wⱼ dWᵢ)/2``. Here they are their mean, given ``dW`` and ``H``.
    index : numbers the step, for draws of a scheme's own.
    interval : the grid's interval in which the step lies.
    is_given : whether ``dW`` is the caller's.
    """

    is_given = False

    def __init__(self, h: Node, dW: Tensor, H: Tensor, index: Node = STEP) -> None:
        self.h, self.index, self.interval = h, index, index
        self.dW, self.H = dW, H

    @cached_property
    def areas(self) -> Tensor:
        return wedge(self.H, self.dW)

    def normals(self, count: int, stream: int) -> Tensor:
        """More standard normals, of this step alone."""
        return Tensor((count,), lambda k: loops.draw("normal", stream, self.index, k)[0])

    def exponentials(self, count: int, stream: int) -> Tensor:
        """Unit exponentials, of this step alone."""
        return Tensor((count,), lambda k: loops.draw("exponential", stream, self.index, k)[0])

    def bridge_exponential(
        self, stream: int, zero: Node, project: Projection, rate: Node, drift: Node = ZERO
    ) -> Node:
        """The unit exponential that decides how high ``drift t + project(W)`` rises within the step.

        On the stream of ``H`` it is ranked as the bridge's mean, so that correlated projections rise together.
        """
        if stream != streams.SPACE_TIME:
            return loops.draw("exponential", stream, self.index, zero)[0]
        height = loops.pinned(project(self.H), zero) / ops.sqrt(rate * self.h / 6)
        return ops.select(rate > 0, -ops.log(0.5 * ops.erfc(height)), 0)


def bridge_maximum(rise: Node, variance: Node, exponential: Node) -> Node:
    """The maximum of a Brownian bridge from zero to ``rise``."""
    return 0.5 * (rise + ops.sqrt(rise * rise + 2 * variance * exponential))


class Drawn(Increments):
    """From the lane's own streams. One step of a program may hold several ``parts``, each a step here."""

    def __init__(self, noises: int, h: Node, interval: Node = STEP, part: int = 0, parts: int = 1) -> None:
        self._part, self._parts = part, parts
        root = ops.sqrt(h)
        dW = self.normals(noises, BROWNIAN_STREAM) * root
        H = self.normals(noises, streams.SPACE_TIME) * (root * math.sqrt(1 / 12))
        super().__init__(h, dW, H, STEP * parts + part)
        self.interval = interval

    def normals(self, count: int, stream: int) -> Tensor:
        return Tensor.view(step_normals(count * self._parts, stream), (count,), count * self._part)

    def exponentials(self, count: int, stream: int) -> Tensor:
        return Tensor.view(step_exponentials(count * self._parts, stream), (count,), count * self._part)

    @cached_property
    def areas(self) -> Tensor:
        """By the Legendre series ``Σ cₖ ∧ cₖ₊₁ / 2`` with ``c₀ = dW`` and ``c₁ = -2H``.

        After ``AREA_TERMS`` more terms, a normal stands for the rest, so the variance is exact.
        """
        m = self.dW.size
        pairs = list(itertools.combinations(range(m), 2))

        def normals(count: int, attempt: Node | int) -> list[Node]:
            blocks = [
                loops.draw("normal", streams.AREAS + k, self.index, attempt) for k in range((count + 1) // 2)
            ]
            return [z for block in blocks for z in block][:count]

        def add_term(k: Node, *carried: Node) -> list[Node]:
            last = Tensor.of(carried[:m])
            new = Tensor.of(normals(m, k)) * ops.sqrt(self.h / (2 * ops.cast(k, FLOAT) + 3))
            term = wedge(last, new)
            return [
                k + 1,
                *new.scalars(),
                *(a + 0.5 * term.at(*p) for a, p in zip(carried[m:], pairs, strict=True)),
            ]

        first = wedge(self.H, self.dW)
        start = [constant(1, INT), *(self.H * -2).scalars(), *(first.at(*pair) for pair in pairs)]
        summed = loops.while_loop(lambda k, *_: k <= AREA_TERMS, add_term, start, cap=2**16 - 1)[1 + m :]
        rest = 0.5 * self.h / ops.sqrt(2 * ops.cast(AREA_TERMS, FLOAT) + 3)
        return antisymmetric(m, [a + rest * z for a, z in zip(summed, normals(len(pairs), 0), strict=True)])


def antisymmetric(size: int, upper: Sequence[Node]) -> Tensor:
    """From the entries above the diagonal, row by row."""
    entries = dict(zip(itertools.combinations(range(size), 2), upper, strict=True))
    entries |= {(j, i): -entry for (i, j), entry in entries.items()}
    return Tensor.of([entries.get((i, j), ZERO) for i in range(size) for j in range(size)], (size, size))


class Given(Drawn):
    """The caller's increments, ``(paths, steps, m)``. What they leave open is drawn."""

    is_given = True

    def __init__(self, noises: int, h: Node, interval: Node, steps: Node) -> None:
        super().__init__(noises, h, interval)
        self.dW = Tensor.view(GIVEN, (noises,), (LANE * steps + STEP) * noises)


class Joined(Increments):
    """Two steps of the same path, one after the other, as one step."""

    def __init__(self, first: Increments, second: Increments) -> None:
        self._halves = first, second
        h = first.h + second.h
        a, b = first.h / h, second.h / h
        H = first.H * a + second.H * b + (first.dW * b - second.dW * a) * 0.5
        super().__init__(h, first.dW + second.dW, H, first.index)

    @cached_property
    def areas(self) -> Tensor:
        first, second = self._halves
        return first.areas + second.areas + wedge(first.dW, second.dW) * 0.5

    def bridge_exponential(
        self, stream: int, zero: Node, project: Projection, rate: Node, drift: Node = ZERO
    ) -> Node:
        rises = [project(half.dW) + ops.times(drift, half.h) for half in self._halves]
        early, late = (
            bridge_maximum(rise, rate * half.h, half.bridge_exponential(stream, zero, project, rate, drift))
            for rise, half in zip(rises, self._halves, strict=True)
        )
        top = ops.maximum(early, rises[0] + late)
        return ops.select(rate > 0, 2 * top * (top - rises[0] - rises[1]) / (rate * self.h), 0)


def halves(whole: Increments, first_normals: Tensor, second_normals: Tensor) -> tuple[Increments, Increments]:
    """The two halves of a step, drawn given the whole, so that a shorter step keeps the same path."""
    root = ops.sqrt(whole.h)
    z, n = first_normals * (root * 0.25), second_normals * (root * math.sqrt(1 / 48))
    tilt, common = whole.H * 1.5 + z, whole.H * 0.25 - z * 0.5
    return (
        Increments(whole.h * 0.5, whole.dW * 0.5 + tilt, common + n),
        Increments(whole.h * 0.5, whole.dW * 0.5 - tilt, common - n),
    )
