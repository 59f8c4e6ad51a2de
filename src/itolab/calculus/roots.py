"""What the roots and logarithms in a formula say of its domain."""

from collections.abc import Sequence

import sympy

from itolab.calculus.trees import Expr


def implied_positive(formulas: Sequence[Expr], states: Sequence[Expr]) -> list[str]:
    """The states, not yet known to be positive, of which a root or a logarithm is always taken."""
    operands = {x for formula in formulas for x in restricted(formula)}
    return [x.name for x in states if x in operands and not x.is_positive]


def restricted(expr: Expr) -> list[Expr]:
    """The operands of roots and logarithms, other than those that a condition guards."""
    if isinstance(expr, sympy.Piecewise):
        return []
    is_root = expr.is_Pow and not (expr.exp.is_integer or expr.base.is_positive)
    own = [expr.args[0]] if is_root or isinstance(expr, sympy.log) else []
    return own + [operand for arg in expr.args for operand in restricted(arg)]
