"""How the compiled loops see a block-diagonal matrix.

They take a `System`'s layout as an array, and then serve any state. Given it as a tuple, the same source compiles to
straight code on registers.
"""

# ruff: noqa: B023 (each lambda is called before its loop moves on)

from typing import Any

from itolab.engine.staged import across, span

ALWAYS_UNROLLED, LARGEST_UNROLLED = 3, 8


def dimensions(layout: Any) -> tuple[Any, Any]:
    """The size of the state, and of its widest block."""
    return len(layout) if isinstance(layout, tuple) else layout.shape[0], layout[0][2]


def block_of(layout: Any, row: Any) -> tuple[Any, Any]:
    """The first column of the row's block, and the block's size."""
    return layout[row][0], layout[row][1]


def copy(source: Any, target: Any, rows: Any, columns: Any) -> None:
    for i in span(rows):
        for j in across(columns):
            target[i, j] = source[i, j]


def fill(target: Any, value: float, rows: Any, columns: Any) -> None:
    for i in span(rows):
        for j in across(columns):
            target[i, j] = value


def add_row(factor: Any, source: Any, target: Any, columns: Any) -> None:
    for j in across(columns):
        target[j] += factor * source[j]


def combine(weight: Any, source: Any, first: Any, count: Any, out: Any, columns: Any) -> None:
    """The sum of ``weight(k)`` times row ``first + k`` of the source, for each k below ``count``."""
    factor, row = weight(0), source[first]
    for j in across(columns):
        out[j] = factor * row[j]
    for k in span(1, count):
        add_row(weight(k), source[first + k], out, columns)


def advance(layout: Any, law: Any, source: Any, out: Any, columns: Any) -> None:
    """A times the source."""
    for i in span(dimensions(layout)[0]):
        combine(law[i].__getitem__, source, *block_of(layout, i), out[i], columns)


def retreat(layout: Any, law: Any, source: Any, out: Any, columns: Any) -> None:
    """Aᵀ times the source."""
    for i in span(dimensions(layout)[0]):
        start, size = block_of(layout, i)
        combine(lambda k: law[start + k, i - start], source, start, size, out[i], columns)
