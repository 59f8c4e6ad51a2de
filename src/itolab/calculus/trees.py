"""Walks over a formula that ask SymPy for no assumptions, which are most of the cost of its own."""

import functools
from collections.abc import Iterable
from typing import Any, TypeAlias

import sympy
from sympy import Add, Mul, S

Expr: TypeAlias = Any

_BY_CHAIN_RULE = (sympy.exp, sympy.log, sympy.sin, sympy.cos)


@functools.lru_cache(maxsize=16384)
def symbols_of(expr: Expr) -> frozenset[Expr]:
    """Its ``free_symbols``."""
    if expr.is_Add or expr.is_Mul or expr.is_Pow:
        return frozenset().union(*map(symbols_of, expr.args))
    return frozenset(expr.free_symbols)


def uses(expr: Expr, variables: Iterable[Expr]) -> bool:
    found = symbols_of(expr)
    if isinstance(variables, dict):
        return not variables.keys().isdisjoint(found)
    return bool(found) and not found.isdisjoint(variables)


@functools.lru_cache(maxsize=16384)
def length(expr: Expr) -> int:
    """Its nodes, of which a sign is none."""
    return int(not (expr.is_Number and expr.is_negative)) + sum(map(length, expr.args))


@functools.lru_cache(maxsize=4096)
def derivative(expr: Expr, x: Expr) -> Expr:
    if x not in symbols_of(expr):
        return S.Zero
    if expr.is_Symbol:
        return S.One
    args = expr.args
    if expr.is_Add:
        return Add(*[derivative(arg, x) for arg in args if x in symbols_of(arg)])
    if expr.is_Mul:
        varying = [k for k, arg in enumerate(args) if x in symbols_of(arg)]
        return Add(*[Mul(*args[:k], derivative(args[k], x), *args[k + 1 :]) for k in varying])
    if expr.is_Pow and expr.exp.is_Rational:
        return Mul(expr.exp, expr.base ** (expr.exp - 1), derivative(expr.base, x))
    if isinstance(expr, _BY_CHAIN_RULE):
        return expr.fdiff() * derivative(args[0], x)
    return expr.diff(x)


def with_value(expr: Expr, x: Expr, value: Expr) -> Expr:
    if x not in symbols_of(expr):
        return expr
    if expr.is_Add or expr.is_Mul or expr.is_Pow:
        return expr.func(*[with_value(arg, x, value) for arg in expr.args])
    return value if expr.is_Symbol else expr.subs(x, value)
