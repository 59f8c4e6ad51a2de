"""Formulas derived from a model, and sums along paths."""

import contextlib
import io

from harness import Call
from workloads.formulas import afresh


def ring(size):
    """Square-root rates, each pulled towards the one before."""
    return "; ".join(
        f"dX{k} = a*(X{(k - 1) % size} + b - 2*X{k})*dt + s*sqrt(X{k})*dW{k}" for k in range(size)
    )


def ladder(size):
    """Each component feeds the next."""
    rest = (f"dX{k} = (X{k - 1} - {k + 1}*X{k})*dt + s*dW{k}" for k in range(1, size))
    return "; ".join(["dX0 = -X0*dt + s*dW0", *rest])


def apart(size):
    return "; ".join(f"dX{k} = a*X{k}*(1 - X{k})*dt + {k + 1}*s*X{k}*dW{k}" for k in range(size))


def squares(size):
    return "log(" + " + ".join(f"X{k}^2" for k in range(size)) + ")"


def derived(use):
    def make(size):
        from itolab import calculus

        return afresh(lambda: use(calculus, size))

    return make


def both_terms(differential):
    return differential.drift, differential.diffusion


def lemma_sympy(size):
    import sympy

    def derive():
        x, (a, b, s) = sympy.symbols(f"X:{size}", positive=True), sympy.symbols("a b s")
        f = sympy.log(sum(each**2 for each in x))
        slopes = [f.diff(each) for each in x]
        drift = sum(
            a * (x[k - 1] + b - 2 * x[k]) * slopes[k] + s**2 * x[k] / 2 * slopes[k].diff(x[k])
            for k in range(size)
        )
        return drift, [s * sympy.sqrt(each) * slope for each, slope in zip(x, slopes, strict=True)]

    return afresh(derive)


def moments_at(times):
    import numpy as np

    from itolab import calculus

    moments, t = calculus.moments(ring(2), x0=[1, 2]), np.linspace(0, 5, times)
    return lambda: moments.cov(t, a=0.7, b=1, s=0.3)


def solution_along(paths):
    import itolab as il

    model = il.SDE.parse(apart(1), a=1, s=0.4)
    solution, p = il.calculus.solve(model, x0=0.1), il.simulate(model, 2, x0=0.1, dt=0.01, paths=paths, rng=1)
    return lambda: solution(p)


def walks(paths):
    import numpy as np

    return np.random.default_rng(2).normal(size=(paths, 300, 3)).cumsum(axis=1)


def summed(use):
    def make(paths):
        from itolab import calculus

        w = walks(paths)
        return lambda: use(calculus, w)

    return make


def by_numpy(use):
    def make(paths):
        import numpy as np

        w = walks(paths)
        return lambda: use(w, np.diff(w, axis=1)).cumsum(axis=1)

    return {"NumPy": make}


def command(size):
    from itolab.cli import main

    def run():
        with contextlib.redirect_stdout(io.StringIO()):
            main(["solve", apart(size)])

    return afresh(run)


CALLS = {
    "ito": Call(
        "calculus.ito",
        derived(lambda c, n: both_terms(c.ito(ring(n), squares(n)))),
        *(2, 3, "components", 2),
        {"SymPy": lemma_sympy},
    ),
    "conversions": Call(
        "calculus.to_ito calculus.to_stratonovich",
        derived(lambda c, n: c.to_ito(c.to_stratonovich(ring(n)).model)),
        *(1, 4, "components"),
    ),
    "lamperti": Call(
        "calculus.lamperti", derived(lambda c, n: c.lamperti(apart(n)).model), 1, 3, "components"
    ),
    "operators": Call(
        "calculus.generator calculus.backward calculus.fokker_planck",
        derived(lambda c, n: [str(f(ring(n))) for f in (c.generator, c.backward, c.fokker_planck)]),
        *(1, 3, "components"),
    ),
    "closed-form": Call("calculus.solve", derived(lambda c, n: c.solve(apart(n))), 1, 2, "components"),
    "closed-form-values": Call("", solution_along, 1, 5000, "paths"),
    "moment-formula": Call(
        "calculus.moments", derived(lambda c, n: c.moments(ladder(n)).mean()), 1, 2, "components", 2
    ),
    "moment-order": Call(
        "calculus.moments",
        derived(lambda c, n: c.moments(ring(1), x0=1).moment(n, 1.0, a=0.7, b=1, s=0.3)),
        *(2, 10, "orders"),
    ),
    "moment-values": Call("calculus.moments", moments_at, 2, 10_000, "times"),
    "path-integral": Call(
        "calculus.integral",
        summed(lambda c, w: c.integral(w, w, calculus="stratonovich")),
        *(10, 3000, "paths"),
        peers=by_numpy(lambda w, dw: (w[:, 1:] + w[:, :-1]) / 2 * dw),
    ),
    "path-variation": Call(
        "calculus.quadratic_variation",
        summed(lambda c, w: c.quadratic_variation(w)),
        *(10, 3000, "paths"),
        peers=by_numpy(lambda w, dw: dw * dw),
    ),
    "path-covariation": Call(
        "calculus.covariation",
        summed(lambda c, w: c.covariation(w)),
        *(10, 1000, "paths"),
        peers=by_numpy(lambda w, dw: dw[..., None] * dw[..., None, :]),
    ),
    "command-solve": Call("", command, 1, 2, "components"),
}
