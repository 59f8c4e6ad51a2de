import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from itolab.calculus.factoring import factor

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
