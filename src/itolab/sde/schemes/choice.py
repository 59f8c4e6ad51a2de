"""The table of schemes, and which one serves a problem."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from itolab.core.checks import one_of
from itolab.sde.domain import restrictions
from itolab.sde.linear import tables_are_small
from itolab.sde.problem import Problem
from itolab.sde.schemes.deterministic import DOPRI5, EXTRAPOLATION
from itolab.sde.schemes.exact import CONSTANT, GEOMETRIC, TABULATED, UNCOUPLED
from itolab.sde.schemes.exponential import ADDITIVE_EXPONENTIAL, EXPONENTIAL
from itolab.sde.schemes.implicit import IMPLICIT
from itolab.sde.schemes.low_order import EULER, HEUN, TAMED
from itolab.sde.schemes.milstein import MILSTEIN, MILSTEIN_WITH_AREAS
from itolab.sde.schemes.runge_kutta import SRA, SRA4, SRI
from itolab.sde.schemes.scheme import NOISE_KINDS, Scheme
from itolab.sde.schemes.splitting import BAOAB
from itolab.sde.schemes.square_root import CIR, QE
from itolab.sde.schemes.weak import WEAK2

SCHEMES = (
    *(CONSTANT, GEOMETRIC, UNCOUPLED, TABULATED, CIR, QE, EULER, MILSTEIN, MILSTEIN_WITH_AREAS),
    *(HEUN, SRA, SRA4, SRI, WEAK2, BAOAB, IMPLICIT, ADDITIVE_EXPONENTIAL, EXPONENTIAL, TAMED),
    *(DOPRI5, EXTRAPOLATION),
)
NAMES = tuple(dict.fromkeys(scheme.name for scheme in SCHEMES))


class Preference(NamedTuple):
    """A scheme that is the default, if it applies and nothing before it does, provided ``when``."""

    scheme: Scheme
    provided: str = ""
    when: Callable[[Problem], bool] = lambda problem: True


def _tables_are_cheap(problem: Problem) -> bool:
    most = 1000 if problem.structure.time_homogeneous else 12
    return problem.equation.size <= most and tables_are_small(problem)


def _has_rough_noise(problem: Problem) -> bool:
    return problem.bounds is not None and restrictions(problem.equation.stated).has_rough_noise


PREFERENCES = (
    Preference(BAOAB, "it is `il.models.Langevin`", lambda problem: bool(problem.equation.stated.mechanics)),
    *map(Preference, (CONSTANT, GEOMETRIC, UNCOUPLED)),
    Preference(
        TABULATED,
        "up to 1,000 components, or 12 if it depends on time; with `PerPath`, some 30,000 paths of two components",
        _tables_are_cheap,
    ),
    *map(Preference, (CIR, QE, DOPRI5, SRA)),
    Preference(EULER, "the noise is a root or power that vanishes on the domain's edge", _has_rough_noise),
    Preference(SRI),
    Preference(WEAK2, "up to 8 noises", lambda problem: problem.equation.noises <= 8),
    Preference(MILSTEIN, "`noise=`, `rtol` or `atol` rules out the above"),
    Preference(EULER),
)
_FOR_ADAPTIVE_STEPS = (DOPRI5, SRA, SRI, MILSTEIN, MILSTEIN_WITH_AREAS, HEUN)


def choose_scheme(
    problem: Problem, method: str | None, *, given: bool = False, adaptive: bool = False
) -> Scheme:
    """The named scheme, or the default. ``given`` says that the caller supplies the noise."""
    if method is None:
        return next(_defaults(problem, given, adaptive))
    one_of(method, "method", NAMES)
    usable = [
        s
        for s in SCHEMES
        if s.name == method and s.applies(problem) and not _objection(s, problem, given, adaptive)
    ]
    if usable:
        return usable[0]
    entries = [scheme for scheme in SCHEMES if scheme.name == method]
    objections = [_objection(s, problem, given, adaptive) for s in entries if s.applies(problem)]
    cause = objections[0] if objections else f"serves only {'; or '.join(s.serves for s in entries)}"
    others = [s.name for s in SCHEMES if s.applies(problem) and not _objection(s, problem, given, adaptive)]
    raise ValueError(
        f"method={method!r} {cause}. This model, with {problem.noise_kind} noise, can use "
        f"{', '.join(map(repr, dict.fromkeys(others)))}; or leave method out"
    )


def stepping_scheme(problem: Problem) -> Scheme:
    """The default, leaving exact laws aside."""
    return next(scheme for scheme in _defaults(problem, False, False) if not scheme.is_exact)


def _defaults(problem: Problem, given: bool, adaptive: bool) -> Iterator[Scheme]:
    for scheme, _, when in PREFERENCES:
        # With the caller's noise the default draws nothing of its own, so the result needs no seed.
        if (given and not scheme.uses_only_increments) or (scheme is MILSTEIN and not (given or adaptive)):
            continue
        if scheme.applies(problem) and when(problem) and not _objection(scheme, problem, given, adaptive):
            yield scheme
    yield from (scheme for scheme in _FOR_ADAPTIVE_STEPS if scheme.applies(problem))


def _objection(scheme: Scheme, problem: Problem, given: bool, adaptive: bool) -> str | None:
    if given and not scheme.follows_noise:
        return "is not driven by Brownian increments, so it cannot take noise="
    if adaptive and not scheme.is_exact:
        if scheme in (QE, EXPONENTIAL, ADDITIVE_EXPONENTIAL):
            return "has no adaptive form"
        # Steps that depend on the noise would make these converge to another process.
        if scheme in (EULER, TAMED, IMPLICIT) and not problem.structure.additive:
            return "takes adaptive steps only with additive noise"
        if scheme is WEAK2:
            return "approximates the law and not the path, so it takes no adaptive steps"
    return None


class SchemeTable(tuple[Scheme, ...]):
    """Every scheme, which prints as a table of traits."""

    __slots__ = ()

    def __repr__(self) -> str:
        rows = [("method", "strong order", "weak order", "serves")]
        for scheme in self:
            strong = " ".join(f"{scheme.strong_order.get(kind, '-'):<3}" for kind in NOISE_KINDS)
            rows.append(
                (scheme.name, strong, "exact" if scheme.is_exact else f"{scheme.weak_order:g}", scheme.serves)
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, f"Strong orders are for {', '.join(NOISE_KINDS)} noise."])


def schemes() -> SchemeTable:
    """The schemes that ``method=`` can name, with their traits.

    >>> [scheme.name for scheme in schemes() if scheme.weak_order == 2]
    ['sra', 'sra4', 'sri', 'weak2', 'baoab', 'exponential']
    """
    return SchemeTable(SCHEMES)
