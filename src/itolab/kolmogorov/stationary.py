"""The law that an SDE settles into: by Lyapunov's equation, by quadrature, or as a null vector."""

import contextlib
import dataclasses
import math
from typing import Any

import numpy as np

from itolab.core.checks import one_of
from itolab.core.density import Density
from itolab.core.laws import Distribution, normal_law
from itolab.kolmogorov.axes import UnsupportedError
from itolab.kolmogorov.closed import square_root_terms
from itolab.kolmogorov.families import ChiSquare, Product
from itolab.kolmogorov.starts import bind_anywhere
from itolab.sde.linear import rates_at
from itolab.sde.model import SDE
from itolab.sde.potential import Inertial, Potential
from itolab.sde.problem import Problem
from itolab.sde.reading import Reader
from itolab.sde.schemes.exact import is_linear

_METHODS = ("exact", "quadrature", "pde")
_SERVED = {
    "exact": "linear and square-root (CIR) models with no jumps or boundary",
    "quadrature": "models with no current: scalar ones, and motion in a potential of one or two positions",
}


def _closed(problem: Problem) -> tuple[str, Distribution] | None:
    from itolab.gaussian.equilibrium import lyapunov
    from itolab.kolmogorov.boltzmann import no_law

    if problem.equation.walls or problem.equation.stated.jumps:
        return None
    if is_linear(problem):
        growth, shift, noise, _ = (part[0] for part in rates_at(problem, np.zeros(1)))
        slowest = np.linalg.eigvals(growth).real.max()
        if slowest > -1e-14 * np.abs(growth).max() - 1e-300:
            rate = slowest if slowest > 1e-14 * np.abs(growth).max() else 0
            raise no_law(
                f"nothing pulls the state back, as the drift has an eigenvalue of real part {rate:.3g}"
            )
        mean, covariance = -np.linalg.solve(growth, shift)[:, 0] + 0.0, lyapunov(growth, noise)
        law = normal_law(mean[0], covariance[0, 0]) if problem.is_scalar else normal_law(mean, covariance)
        return "normal, by Lyapunov's equation", law
    terms = square_root_terms(problem)
    if terms is None or (terms[:, 1] >= 0).any():
        return None
    laws = [
        ChiSquare(-0.25 * variance / slope, 4 * offset / variance, 0.0) for offset, slope, variance in terms
    ]
    return "gamma", laws[0] if problem.is_scalar else Product(laws)


def _log_z(model: SDE, problem: Problem, law: Distribution) -> float | None:
    """The energy is beta times the model's own, if it has a potential. Otherwise it is zero at the origin."""
    x, energy = np.zeros(law.shape), 0.0
    if isinstance(model.drift, Potential):
        count = problem.equation.size // (2 if isinstance(model.drift, Inertial) else 1)
        parts: list[Any] = [
            law.marginal(k).quantile(np.array(0.3)) if k < count else 0 for k in range(x.size)
        ]
        x, reader = (
            np.reshape(parts, law.shape),
            Reader(model, problem.start, problem.is_scalar, problem.span),
        )
        root = model.drift.energy(reader, count) * reader.meaning("beta")
        own = dataclasses.replace(problem, values=reader.arguments.values)
        energy = own.evaluate([root], 0.0, x.reshape(1, -1)).item()
    with np.errstate(all="ignore"), contextlib.suppress(ValueError):  # a singular law has no density
        value = -energy - float(law.logpdf(x))
        return value if math.isfinite(value) else None
    return None


def stationary_of_sde(
    model: SDE,
    *,
    x0: Any = None,
    method: str | None = None,
    tol: float | None = None,
) -> Density:
    method = method and one_of(method, "method", _METHODS)
    problem, start = bind_anywhere(model, x0, (0.0, 1.0), "stationary")
    _check(problem)

    def result(law: Distribution, name: str, detail: str, error: float, has_energy: bool) -> Density:
        law = law if problem.is_scalar or law.shape else Product([law])
        log_z = _log_z(model, problem, law) if has_energy else None
        return Density(
            None,
            [law],
            problem.states,
            name,
            error,
            model.describe(),
            dict(model.params),
            detail,
            log_z=log_z,
        )

    if method in (None, "exact") and (closed := _closed(problem)):
        return result(closed[1], "exact", closed[0], 0.0, problem.structure.linear)
    if problem.structure.deterministic and not problem.equation.stated.jumps:
        raise ValueError("this model has no noise, so where it settles depends on its start; use il.simulate")
    try:
        if method in (None, "quadrature") and not problem.equation.stated.jumps:
            from itolab.kolmogorov.boltzmann import balanced_law

            if found := balanced_law(problem, tol or 1e-6):
                detail = "Boltzmann's law" if found.positions else "the speed measure"
                return result(found.law, "quadrature", detail, found.error, bool(found.positions))
        if method in _SERVED:
            raise ValueError(f"method={method!r} serves only {_SERVED[method]}; leave method out")
        if problem.equation.size > 2:
            raise UnsupportedError(f"a mesh holds two dimensions, and this model has {problem.equation.size}")
        from itolab.kolmogorov.equilibrium import null_space_law

        solved, detail = null_space_law(problem, start, tol)
    except UnsupportedError as error:
        raise ValueError(
            f"il.stationary cannot solve for this law: {error}. Use il.density at a late time, which simulates, "
            "or il.mcmc.sample for a Boltzmann law"
        ) from None
    return result(solved.laws[0], "pde", f"a null vector on {detail}", solved.error, False)


def _check(problem: Problem) -> None:
    if not problem.structure.time_homogeneous:
        raise ValueError("the coefficients depend on time, so there is no stationary law; use il.density")
    if any(wall.action == "absorb" for wall in problem.equation.walls):
        raise ValueError(
            "paths stop at an Absorb boundary, so there is no stationary law; il.first_passage gives the chance "
            "of ending at each level"
        )
