"""Arithmetic on the unevaluated sum of two doubles, which has 32 digits (Dekker, 1971).

A pair is a tuple of its high and low parts. A plain double is a tuple of one.
"""

from itolab.engine.llvm.ir import Function, Value

Parts = tuple[Value, ...]


def _tidy(code: Function, high: Value, low: Value) -> Parts:
    total = code.binary("fadd", high, low)
    return total, code.binary("fsub", low, code.binary("fsub", total, high))


def negate(code: Function, a: Parts) -> Parts:
    return tuple(part._replace(text=code.emit(f"fneg {code.typed(part)}")) for part in a)


def add(code: Function, a: Parts, b: Parts) -> Parts:
    high = code.binary("fadd", a[0], b[0])
    taken = code.binary("fsub", high, a[0])
    lost = code.binary("fsub", a[0], code.binary("fsub", high, taken)), code.binary("fsub", b[0], taken)
    low = code.binary("fadd", *lost)
    for part in a[1:] + b[1:]:
        low = code.binary("fadd", low, part)
    return _tidy(code, high, low)


def subtract(code: Function, a: Parts, b: Parts) -> Parts:
    return add(code, a, negate(code, b))


def multiply(code: Function, a: Parts, b: Parts) -> Parts:
    high = code.binary("fmul", a[0], b[0])
    low = code.intrinsic("fma", a[0], b[0], *negate(code, (high,)))
    for one, other in (a, b), (b, a):
        if len(one) > 1:
            low = code.intrinsic("fma", one[1], other[0], low)
    return _tidy(code, high, low)


def divide(code: Function, a: Parts, b: Parts) -> Parts:
    high = code.binary("fdiv", a[0], b[0])
    rest = subtract(code, a, multiply(code, (high,), b))
    return _tidy(code, high, code.binary("fdiv", rest[0], b[0]))
