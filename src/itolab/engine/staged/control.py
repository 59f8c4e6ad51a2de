"""Loops, conditions and variables. A body runs once in Python, unless its bounds are Python's integers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

import numpy as np

from itolab.engine.staged.memory import View, scratch
from itolab.engine.staged.numbers import Number, Run, kind_of, parts_of, writing
from itolab.engine.staged.pairs import Parts
from itolab.expr.nodes import INT, MASK

OVERRUN = 4


class Variable(Number):
    """A number that may be `set` in a loop or under a condition. It is read afresh at each use."""

    def __init__(self, first: Any, *, is_plain: bool = False) -> None:
        self.kind = kind_of(first)
        self._cell = scratch(kind=self.kind, is_plain=is_plain)
        self.set(first)

    @property
    def parts(self) -> Parts:
        parts: Parts = self._cell[()].parts
        return parts

    def set(self, value: Any) -> Self:
        self._cell[()] = value
        return self

    def __iadd__(self, other: Any) -> Self:  # type: ignore[misc]
        return self.set(self + other)

    def __isub__(self, other: Any) -> Self:  # type: ignore[misc]
        return self.set(self - other)

    def __imul__(self, other: Any) -> Self:  # type: ignore[misc]
        return self.set(self * other)


def when(condition: Any) -> AbstractContextManager[None]:
    return writing.get().only_if(parts_of(condition, MASK)[0])


@contextmanager
def repeat(condition: Callable[[], Any]) -> Iterator[None]:
    """A while loop."""
    code = writing.get()
    top = code.fresh("again")
    code.jump(top)
    code.start(top)
    with when(condition()):
        yield
        code.jump(top)
        code.start(code.fresh("never"))


def rounds(first: Any, end: Any = None) -> Iterator[Any]:
    """A range that is never unrolled."""
    first, end = (0, first) if end is None else (first, end)
    count = end - first
    with when(count > 0), writing.get().counted(parts_of(count, INT)[0]) as index:
        yield Number((index,)) + first


def span(first: Any, end: Any = None) -> Iterator[Any]:
    """A range, which is unrolled if its bounds are known."""
    first, end = (0, first) if end is None else (first, end)
    return iter(range(first, end)) if isinstance(first, int) and isinstance(end, int) else rounds(first, end)


def downwards(first: Any, end: Any) -> Iterator[Any]:
    """The `rounds` in reverse."""
    return (end - 1 - k for k in rounds(end - first))


def across(count: Any, *, is_whole: bool = False) -> Iterator[Any]:
    """A `span` on vectors, whose index is used only as the last of an element, with any offset.

    No round may read what another writes. A count that ``is_whole`` is a multiple of 4, and needs no scalar loop.
    """
    code = writing.get()
    if isinstance(count, int) or code.has_pairs:
        yield from span(count)
        return
    for vector in rounds(count >> (code.width.bit_length() - 1)):
        yield Run((vector * code.width).parts)
    if not is_whole:
        yield from rounds(count & -code.width, count)


def append_where(found: Any, total: Variable, first: Any, end: Any, condition: Callable[[Any], Any]) -> None:
    """Put at ``found[total:]`` each index of a range that meets the condition, and raise the total.

    The index is used as in `across`. Up to `OVERRUN` elements past the end are read, and past the total written.
    """
    code, index = writing.get(), Variable(first)
    width, lanes = code.width, range(code.width)
    rows = [[k for k in lanes if bits >> k & 1] for bits in range(1 << width)]
    table = np.array([[*row, *[0] * (width - len(row)), len(row)] for row in rows])
    places = View(code.module.constant_table(table.ravel(), INT), INT, 1, table.shape)
    with repeat(lambda: index < end):
        here = Number(index.parts)
        is_met = condition(Run(here.parts)) & (Number((code.per_lane(lanes),)) < end - here)
        row = places[Number((code.bits(is_met.parts[0]),))]
        found[Run(total.parts)] = here + row[Run(parts_of(0, INT))]
        total += row[width]
        index += width


def summed(count: Any, term: Callable[[Any], Any], first: Any = None) -> Any:
    """The sum of the terms below ``count``, added in order to any ``first``."""
    if isinstance(count, int):
        for k in range(count):
            first = term(k) if first is None else first + term(k)
        return 0.0 if first is None else first
    total = Variable(0.0 if first is None else first)
    for k in rounds(count):
        total += term(k)
    return Number(total.parts)
