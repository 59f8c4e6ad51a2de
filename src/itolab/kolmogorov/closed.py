"""The transition laws that an equation's structure gives in closed form."""

import functools
import itertools

import numpy as np

from itolab.core.laws import Distribution, MultivariateNormal, Normal, normal_law
from itolab.expr.nodes import Node
from itolab.kolmogorov.families import Exponentiated, PoissonMixture, Product, square_root_transition
from itolab.kolmogorov.starts import Start
from itolab.sde.coefficients import TIME
from itolab.sde.equation import Equation
from itolab.sde.jumps import jump_normal
from itolab.sde.linear import Law, constant_law, laws_between, rates_at
from itolab.sde.problem import Problem
from itolab.sde.schemes.exact import is_geometric, is_linear
from itolab.sde.schemes.square_root import variance_terms

SERVED = (
    "linear, geometric, square-root (CIR) and Merton models with no boundary, from a point or a normal law"
)


def closed_laws(problem: Problem, start: Start, times: np.ndarray) -> tuple[str, list[Distribution]] | None:
    """The family's name and the law at each of the rising times, which lie after the start; or None."""
    moments, x0 = normal_moments(start.law), problem.start[0]
    if problem.equation.walls or moments is None:
        return None
    scalar = (lambda value: value.item()) if problem.is_scalar else (lambda value: value)
    if is_linear(problem):
        name, factor = "normal", None
    elif is_geometric(problem) and start.is_point and x0.all():
        name, factor, moments = "lognormal", scalar(x0), (0 * x0, moments[1])
    elif start.is_point and (terms := square_root_terms(problem)) is not None:
        lengths = times - problem.span[0]
        rows = [
            [square_root_transition(x, h, *term) for x, term in zip(x0, terms, strict=True)] for h in lengths
        ]
        return "noncentral chi-square", [row[0] if problem.is_scalar else Product(row) for row in rows]
    else:
        return None
    jump = normal_jump(problem) if problem.equation.stated.jumps else None
    if problem.equation.stated.jumps and jump is None:
        return None
    means, covariances = normal_transition(problem, times, *moments)
    laws = [normal_law(scalar(m), scalar(c)) for m, c in zip(means, covariances, strict=True)]
    if jump is not None:
        name, counts = f"Poisson mixture of {name}s", jump[0] * (times - problem.span[0])
        laws = [
            PoissonMixture(Normal(law.mean(), law.cov()), n, jump[1])
            for law, n in zip(laws, counts, strict=True)
        ]
    return name, laws if factor is None else [Exponentiated(factor, law) for law in laws]


def normal_moments(law: Distribution) -> tuple[np.ndarray, np.ndarray] | None:
    """The mean vector and the covariance matrix, if the law is normal or a point."""
    parts = law.laws if isinstance(law, Product) else [law]
    if all(isinstance(part, Normal | MultivariateNormal) for part in parts):
        is_diagonal = not any(part.shape for part in parts)  # which needs no SciPy
        return np.atleast_1d(law.mean()), np.diag([p.cov() for p in parts]) if is_diagonal else law.cov()
    return None


def normal_transition(
    problem: Problem, times: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Means and covariances of a linear model, or of the logarithm of a geometric one."""
    with np.errstate(all="ignore"):
        if problem.structure.time_homogeneous:
            law = constant_law(rates_at(problem, np.array(problem.span[:1])), times - problem.span[0])
        else:
            steps = laws_between(problem, np.append(problem.span[0], times))
            parts = itertools.accumulate((steps.pick(slice(k, k + 1)) for k in range(len(times))), Law.then)
            law = Law(*map(np.concatenate, zip(*parts, strict=True)))
        carry = law.growth + np.eye(len(mean))
        means, covariances = carry @ mean + law.shift[..., 0], carry @ covariance @ carry.mT + law.covariance
    if not np.isfinite(covariances).all():
        first = times[~np.isfinite(covariances).all(axis=(1, 2))][0]
        raise ValueError(f"the variance has overflowed by time {first:g}; ask for an earlier time")
    return means, covariances


@functools.lru_cache(maxsize=32)
def _variance_roots(equation: Equation) -> list[Node]:
    return [part for term in variance_terms(equation, TIME) for part in term.parts()]


def square_root_terms(problem: Problem) -> np.ndarray | None:
    """For each component, the offset and slope of its drift and the slope of its variance, if all are CIR."""
    equation, bounds = problem.equation, problem.bounds
    if not problem.structure.square_root or equation.walls or equation.stated.jumps or bounds is None:
        return None
    terms = problem.evaluate(_variance_roots(equation), problem.span[0], problem.start[:1]).reshape(3, -1).T
    is_whole = not bounds[0].any() and np.isinf(bounds[1]).all()
    return terms if is_whole and (terms[:, 0] > 0).all() else None


def normal_jump(problem: Problem) -> tuple[float, Normal] | None:
    """The rate and the law of a scalar model's jumps, or of its logarithm's, if they are constant and normal."""
    jumps = problem.equation.stated.jumps
    if not (problem.is_scalar and problem.structure.commuting_jumps and len(jumps) == 1):
        return None
    scores = np.linspace(-6, 6, 97)
    others = {jump_normal(k).attr: np.cos(k + 7 * scores) for k in range(1, 50)}
    roots, ones = [jumps[0].rate, *jumps[0].change.parts], np.ones((len(scores), 1))
    rate, size = problem.evaluate(roots, problem.span[0], ones, **others, **{jump_normal(0).attr: scores}).T
    with np.errstate(all="ignore"):
        size = size if is_linear(problem) else np.log1p(size)
        centre, slope = size[48], size[56] - size[48]
        is_normal = (np.abs(size - centre - slope * scores) <= 1e-10 * np.abs(size).max()).all()
    return (float(rate[0]), Normal(centre, slope**2)) if is_normal and np.isfinite(size).all() else None
