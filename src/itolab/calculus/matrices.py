"""The exponential of a matrix, in real form, and the order in which coupled equations can be solved."""

import functools
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

import sympy
from sympy import S, exp, sin
from sympy.utilities.iterables import strongly_connected_components

from itolab.calculus.algebra import is_zero, joined, reduced, reduced_terms, shortest
from itolab.calculus.antiderivatives import antiderivative
from itolab.calculus.system import NoClosedFormError
from itolab.calculus.trees import Expr

_Key = TypeVar("_Key", bound=Hashable)
_TIME, _EARLIER = sympy.Dummy("tau", real=True), sympy.Dummy("s", real=True)


def blocks(needs: Mapping[_Key, Iterable[_Key]]) -> list[list[_Key]]:
    """Groups that need each other, each after those that it needs."""
    place = {key: k for k, key in enumerate(needs)}
    edges = sorted((place[key], place[other]) for key in needs for other in needs[key] if other in place)
    keys = list(needs)
    groups = strongly_connected_components((list(range(len(keys))), edges))
    return [[keys[k] for k in sorted(group)] for group in groups]


def exponential(matrix: Expr, time: Expr) -> Expr:
    """``exp(matrix time)`` for a constant matrix."""
    return _exponential(sympy.ImmutableMatrix(matrix)).xreplace({_TIME: time})


@functools.lru_cache(maxsize=64)
def _exponential(matrix: Expr) -> Expr:
    """By Cayley and Hamilton, from the derivatives of the characteristic polynomial's impulse response."""
    s = sympy.Dummy("s")
    coefficients = matrix.charpoly(s).all_coeffs()
    response = functools.reduce(_convolved, _responses(sympy.Poly(coefficients, s).as_expr(), s))
    identity = sympy.eye(matrix.rows)
    horner = [identity]
    for coefficient in coefficients[1:-1]:
        horner.append((matrix * horner[-1] + coefficient * identity).applyfunc(reduced))
    total = sympy.zeros(matrix.rows)
    for weights in reversed(horner):
        total += weights * response
        response = joined(reduced_terms(response.diff(_TIME), [_TIME]))
    return sympy.ImmutableMatrix(total.applyfunc(lambda entry: joined(reduced_terms(entry, [_TIME]))))


def _responses(polynomial: Expr, s: Expr) -> list[Expr]:
    """The impulse response of each real root, and of each pair of complex ones."""
    responses = []
    for factor, count in sympy.factor_list(sympy.together(polynomial).as_numer_denom()[0], s)[1]:
        lead, *rest = sympy.Poly(factor, s).all_coeffs()
        rest = [reduced(c / lead) for c in rest]
        if len(rest) < 2:
            roots = [(-c, S.Zero) for c in rest]
        elif len(rest) == 2:
            roots = _quadratic_roots(*rest)
        elif all(c.is_number for c in rest):
            found = [root.as_real_imag() for root in sympy.Poly([1, *rest], s).nroots(n=40, maxsteps=500)]
            roots = [(a, b) for a, b in found if b >= 0]
        else:
            raise NoClosedFormError(
                f"the rates of {len(rest)} coupled equations are the roots of a polynomial that does not "
                "factor; give the parameters values"
            )
        responses += [exp(a * _TIME) * (1 if b == 0 else sin(b * _TIME) / b) for a, b in roots] * count
    return responses


def _quadratic_roots(p: Expr, q: Expr) -> list[tuple[Expr, Expr]]:
    """Either form is right for both signs of the discriminant, so the likelier one is chosen."""
    gap = reduced(p**2 / 4 - q)
    oscillates = bool(sympy.posify(gap)[0].is_negative)
    square = -gap if oscillates else gap
    root = sympy.sqrt(square).replace(sympy.Abs, lambda x: x)
    if not root.is_number and not root.is_rational_function():
        root = shortest(sympy.sqrt(sympy.expand(4 * square)) / 2, root)
    if is_zero(root):
        return [(-p / 2, S.Zero)] * 2
    return [(-p / 2, root)] if oscillates else [(-p / 2 + root, S.Zero), (-p / 2 - root, S.Zero)]


def _convolved(f: Expr, g: Expr) -> Expr:
    integrand = f.xreplace({_TIME: _EARLIER}) * g.xreplace({_TIME: _TIME - _EARLIER})
    total = S.Zero
    for part, coefficient in reduced_terms(integrand, [_EARLIER]).items():
        primitive: Expr = antiderivative(part, _EARLIER)
        total += coefficient * (
            primitive.xreplace({_EARLIER: _TIME}) - primitive.xreplace({_EARLIER: S.Zero})
        )
    return joined(reduced_terms(total, [_TIME]))
