"""Loops over matrices, written in Python and compiled by running them once on stand-ins for their arguments.

A `routine` uses `span` and `when` in the place of ``range`` and ``if``, and keeps in a `Variable` whatever changes
from one round of a loop to the next. It compiles in some tens of milliseconds, with no type inference.
"""

from itolab.engine.staged.control import (
    OVERRUN,
    Variable,
    across,
    append_where,
    downwards,
    repeat,
    rounds,
    span,
    summed,
    when,
)
from itolab.engine.staged.memory import scratch
from itolab.engine.staged.numbers import exp, floor, maximum, minimum, rounded, select, sqrt, truncated
from itolab.engine.staged.routines import routine

__all__ = [
    "OVERRUN",
    "Variable",
    "across",
    "append_where",
    "downwards",
    "exp",
    "floor",
    "maximum",
    "minimum",
    "repeat",
    "rounded",
    "rounds",
    "routine",
    "scratch",
    "select",
    "span",
    "sqrt",
    "summed",
    "truncated",
    "when",
]
