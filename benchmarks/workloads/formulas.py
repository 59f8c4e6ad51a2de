"""Itô calculus: formulas beside the same derivation in plain SymPy, and sums along paths beside NumPy."""

import sys
from functools import partial

from harness import Workload

CIR = "dr = kappa*(theta - r)*dt + sigma*sqrt(r)*dW"
JACOBI = "dX = kappa*(theta - X)*dt + sigma*sqrt(X*(1 - X))*dW"


def afresh(derive):
    """Neither side may answer from a cache."""

    def run():
        from sympy.core.cache import clear_cache

        clear_cache()
        for name, module in list(sys.modules.items()):
            if name.startswith("itolab.calculus."):
                for cached in vars(module).values():
                    if hasattr(type(cached), "cache_clear") and cached.__module__ == name:
                        cached.cache_clear()
        return derive()

    return run


def variance_itolab(text):
    from itolab.calculus import moments

    return afresh(lambda: moments(text, x0="x").var())


def variance_sympy(curvature):
    """The moment equations are given; SymPy only has to solve them, one after the other."""
    import sympy

    def derive():
        t, x, kappa, theta, sigma = sympy.symbols("t x kappa theta sigma", positive=True)

        def solved(rate, forcing, first):
            """``m' = forcing - rate m`` term by term, which is many times quicker than ``dsolve``."""
            terms = sympy.Add.make_args(sympy.expand(forcing * sympy.exp(rate * t)))
            pairs = [term.as_independent(t) for term in terms]
            primitive = sum(c * sympy.integrate(sympy.powsimp(part), t, conds="none") for c, part in pairs)
            return (first + primitive - primitive.subs(t, 0)) * sympy.exp(-rate * t)

        mean = solved(kappa, kappa * theta, x)
        return solved(2 * kappa + curvature * sigma**2, sigma**2 * (mean - curvature * mean**2), 0)

    return afresh(derive)


def at_one_point(formula):
    return f"{float(formula.subs(dict.fromkeys(formula.free_symbols, 0.3))):.10g}"


def walks():
    import numpy as np

    return np.random.default_rng(0).normal(0, 0.03, (10_000, 1001)).cumsum(axis=1)


def integral_itolab():
    from itolab.calculus import integral

    w = walks()
    return partial(integral, w, w)


def integral_numpy():
    import numpy as np

    w = walks()
    return lambda: np.cumsum(w[:, :-1] * np.diff(w), axis=1)


WORKLOADS = {
    **{
        f"variance-{name.lower()}{'-cold' * (measure == 'cold')}": Workload(
            f"the formula for the variance of the {name} process",
            {"itolab": partial(variance_itolab, text), "SymPy": partial(variance_sympy, curvature)},
            {"SymPy": 2} if measure == "warm" else {},
            at_one_point,
            measure,
        )
        for name, text, curvature in [("CIR", CIR, 0), ("Jacobi", JACOBI, 1)]
        for measure in ("warm", "cold")
    },
    "ito-integral": Workload(
        "running Itô integrals along 10,000 paths of 1,000 steps",
        {"itolab": integral_itolab, "NumPy": integral_numpy},
        {"NumPy": 2},
        lambda sums: f"mean {sums[:, -1].mean():.6g}",
    ),
}
