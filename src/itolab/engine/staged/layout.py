"""Arrays seen in another shape, or copied into one."""

from __future__ import annotations

import functools
import operator
from typing import Any

from itolab.engine.staged.control import rounds
from itolab.engine.staged.memory import View
from itolab.engine.staged.numbers import Number, Run, minimum, writing


def reshaped(view: View, *shape: Any) -> Any:
    """Flat, if no shape is given."""
    return View(view.pointer, view.kind, view.count, shape or (functools.reduce(operator.mul, view.shape),))


def transpose(matrix: View, out: View) -> None:
    """In square blocks of vectors. Each side must be at least 4, since the last blocks step back over others."""
    code = writing.get()
    width, shift = code.width, code.width.bit_length() - 1

    def starts(size: Any) -> Any:
        return (minimum(block * width, size - width) for block in rounds((size + (width - 1)) >> shift))

    def mixed(a: Number, b: Number, picks: list[int]) -> Number:
        operands = ", ".join(code.typed(x.parts[0]) for x in (a, b))
        text = code.emit(
            f"shufflevector {operands}, {code.typed(code.per_lane(picks)).replace('i64', 'i32')}"
        )
        return Number((a.parts[0]._replace(text=text),))

    for i in starts(matrix.shape[0]):
        for j in starts(matrix.shape[1]):
            rows = [matrix[i + k, Run(j.parts)] for k in range(width)]
            for gap in (1 << level for level in range(shift)):
                low = [k + (width - gap if k & gap else 0) for k in range(width)]
                for k in (k for k in range(width) if not k & gap):
                    a, b = rows[k], rows[k + gap]
                    rows[k], rows[k + gap] = mixed(a, b, low), mixed(a, b, [pick + gap for pick in low])
            for k in range(width):
                out[j + k, Run(i.parts)] = rows[k]
