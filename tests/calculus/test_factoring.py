import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from itolab.calculus.common_factors import pulled_out
from itolab.calculus.factoring import factor
from itolab.calculus.probing import number, value
from itolab.calculus.trees import derivative

LEAVES = st.sampled_from([*sympy.symbols("x a kappa X_0"), *map(sympy.Rational, ["1", "-1", "2", "-3/2"])])
SUMS = st.lists(st.lists(LEAVES, min_size=1, max_size=3).map(sympy.prod), min_size=1, max_size=3).map(sum)
PRODUCTS = st.lists(SUMS, min_size=1, max_size=3).map(sympy.prod)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(PRODUCTS, SUMS, SUMS, SUMS)
def test_factors_are_those_of_sympy(product, top, bottom, other):
    for expr in (
        sympy.expand(product),
        top / (bottom or 1) + other,
        sympy.expand(top * bottom) / (bottom or 1),
    ):
        found, expected = factor(expr), sympy.factor(expr)
        assert sympy.cancel(found - expr) == 0
        assert found == expected


X, A = sympy.Symbol("x", positive=True), sympy.Symbol("a", real=True)
FORMULAS = st.recursive(
    st.sampled_from([X, A, sympy.sqrt(X), *map(sympy.Rational, ["2", "-3/2"])]),
    lambda inner: st.one_of(
        st.lists(inner, min_size=2, max_size=3).map(sum),
        st.lists(inner, min_size=2, max_size=3).map(sympy.prod),
        st.builds(lambda x, p: (x or X) ** sympy.Rational(p), inner, st.sampled_from(["-1", "2", "3/2"])),
        st.builds(lambda f, x: f(x or X), st.sampled_from([sympy.sin, sympy.log, sympy.atan]), inner),
    ),
    max_leaves=8,
)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(FORMULAS)
def test_shortcuts_agree_with_sympy_at_a_point(expr):
    point = {X: number(0.83), A: number(-0.37)}

    def at(formula):
        return complex(formula.evalf(30, subs=point))

    assert at(pulled_out(expr)) == pytest.approx(at(expr))
    assert at(derivative(expr, X)) == pytest.approx(at(expr.diff(X)))
    found = value(expr, point)
    assert at(expr).imag != 0 if found is None else complex(found) == pytest.approx(at(expr))
