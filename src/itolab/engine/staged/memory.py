"""The stand-in for a C-ordered array. No index is checked, and none counts from the end."""

from __future__ import annotations

import functools
import operator
from typing import Any

from itolab.engine.llvm.ir import Array, Value, literal
from itolab.engine.staged.numbers import Number, Run, padded, parts_of, writing
from itolab.expr.nodes import FLOAT, INT, Kind

_MOST_ON_STACK = 256


class View:
    """Each element takes ``count`` words: two for a pair of doubles. Fewer indices than axes give a view."""

    def __init__(self, pointer: str, kind: Kind, count: int, shape: tuple[Any, ...]) -> None:
        self.pointer, self.kind, self.count, self.shape = pointer, kind, count, shape

    def _memory(self, index: tuple[Any, ...]) -> Array:
        offset, stride = 0, self.count
        for axis in reversed(range(len(self.shape))):
            if axis < len(index):
                offset = _plus(offset, _times(index[axis], stride))
            stride = _times(stride, self.shape[axis]) if axis else stride
        whole = Array(self.pointer, self.kind, False, literal(0))
        pointer = writing.get().address(whole, offset if isinstance(offset, int) else offset.parts[0])
        return whole._replace(pointer=pointer, varying=bool(index) and isinstance(index[-1], Run))

    def __getitem__(self, index: Any) -> Any:
        index = index if isinstance(index, tuple) else (index,)
        memory = self._memory(index)
        if len(index) < len(self.shape):
            return View(memory.pointer, self.kind, self.count, self.shape[len(index) :])
        return Number(tuple(writing.get().load(memory, k) for k in range(self.count)))

    def __setitem__(self, index: Any, value: Any) -> None:
        parts = padded(parts_of(value, self.kind), self.count)
        memory = self._memory(index if isinstance(index, tuple) else (index,))
        for k, part in enumerate(parts):
            writing.get().store(memory, part, k)


class Words(View):
    """Integers that are kept in 32 bits, without a sign."""

    def _place(self, index: Any) -> tuple[str, bool]:
        index, offset = index if isinstance(index, tuple) else (index,), 0
        for size, k in zip(self.shape, index, strict=True):
            offset = _plus(_times(offset, size), k)
        (position,) = parts_of(offset, INT)
        pointer = writing.get().emit(f"getelementptr i32, ptr {self.pointer}, i64 {position.text}")
        return pointer, isinstance(index[-1], Run)

    def __getitem__(self, index: Any) -> Any:
        code, (pointer, varying) = writing.get(), self._place(index)
        stored = code.vector_of("i32") if varying else "i32"
        word = code.emit(f"load {stored}, ptr {pointer}, align 4")
        return Number((Value(code.emit(f"zext {stored} {word} to {code.type(INT, varying)}"), INT, varying),))

    def __setitem__(self, index: Any, value: Any) -> None:
        code, (pointer, varying), (whole,) = writing.get(), self._place(index), parts_of(value, INT)
        stored, whole = (code.vector_of("i32"), code.splat(whole)) if varying else ("i32", whole)
        word = code.emit(f"trunc {code.typed(whole)} to {stored}")
        code.lines.append(f"store {stored} {word}, ptr {pointer}, align 4")


def _plus(a: Any, b: Any) -> Any:
    return b if isinstance(a, int) and a == 0 else a if isinstance(b, int) and b == 0 else a + b


def _times(a: Any, b: Any) -> Any:
    for one, other in (a, b), (b, a):
        if isinstance(one, int) and one in (0, 1):
            return other if one else 0
    return a * b


def scratch(*shape: Any, kind: Kind = FLOAT, is_plain: bool = False) -> View:
    """Working memory, which if small and of a fixed shape becomes registers. ``is_plain`` forgoes pairs.

    Any other lies in a block that the caller provides. If that is too small, the routine returns the size that it
    needs and is called again, so it must ask before it writes anything.
    """
    code = writing.get()
    count = 2 if code.has_pairs and kind is FLOAT and not is_plain else 1
    size = functools.reduce(operator.mul, shape, count)
    if isinstance(size, int) and size <= _MOST_ON_STACK:
        pointer = code.fresh()
        code.lines.insert(1, f"{pointer} = alloca [{size} x i64]")
    else:
        pointer = View(code.work, INT, 1, (0, 1))[code.used].pointer
        code.used = code.used + size
        (needed,) = parts_of(code.used, INT)
        with code.only_if(code.binary("icmp sgt", needed, Value("%room", INT))):
            code.lines.append(f"ret i64 {needed.text}")
            code.start(code.fresh("never"))
    return View(pointer, kind, count, shape)
