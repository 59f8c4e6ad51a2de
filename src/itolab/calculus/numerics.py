"""Formulas as NumPy functions, and values for the symbols that are left in them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import sympy
from sympy.core.function import AppliedUndef

from itolab.calculus.trees import Expr
from itolab.sde.parameters import own_spelling


def given_values(values: Mapping[str, Any], symbols: Iterable[Expr]) -> dict[Expr, Any]:
    """The caller's values by symbol. A name that is not among the symbols is refused."""
    by_name = {symbol.name: symbol for symbol in sorted(symbols, key=str)}
    try:
        return {by_name[own_spelling(name, by_name)]: value for name, value in values.items()}
    except ValueError as error:
        raise ValueError(str(error).replace("the model has", "the formula has")) from None


def require_values(formulas: Iterable[Expr], known: Collection[Expr]) -> None:
    formulas = list(formulas)
    missing = sorted({s.name for formula in formulas for s in formula.free_symbols if s not in known})
    if missing:
        raise ValueError(
            f"numbers need a value for {', '.join(missing)}; give it by name, as in {missing[0]}=0.5"
        )
    for call in (call for formula in formulas for call in formula.atoms(AppliedUndef)):
        if not hasattr(call.func, "_imp_"):
            raise ValueError(
                f"numbers need the function {call.name}; give the model a Python function for it"
            )


def as_function(
    arguments: Sequence[Expr], formulas: Sequence[Expr], module: str = "scipy"
) -> Callable[..., Any]:
    """A function that returns the list of the formulas' values. No name of the user's enters its code."""
    calls = sorted({call for formula in formulas for call in formula.atoms(AppliedUndef)}, key=str)
    hidden = {x: sympy.Symbol(f"_{k}", **x.assumptions0) for k, x in enumerate(arguments)}
    renamed = {call: sympy.Function(f"_f{k}")(*call.args).xreplace(hidden) for k, call in enumerate(calls)}
    curves = {f"_f{k}": call.func._imp_ for k, call in enumerate(calls)}
    body = [sympy.sympify(formula, strict=True).xreplace(renamed | hidden) for formula in formulas]
    if module != "mpmath":
        # NumPy would take a fraction with a long numerator for an object.
        long = {
            x: sympy.Float(x, 17) for f in body for x in f.atoms(sympy.Rational) if max(abs(x.p), x.q) > 2**53
        }
        body = [formula.xreplace(long) for formula in body]
    modules = [curves, module] if module == "mpmath" else [curves, "scipy", "numpy"]
    return sympy.lambdify(list(hidden.values()), body, modules, docstring_limit=0)
