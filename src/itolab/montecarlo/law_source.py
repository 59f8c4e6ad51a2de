"""A distribution, or a product of them, as a source of samples."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from itolab.engine.program import Job, Program, Record
from itolab.engine.residence import allocate_on, beside, fetched, module_of, run_on
from itolab.expr import elementary, loops
from itolab.expr.arguments import Arguments
from itolab.expr.nodes import INT, UNSIZED, Node, symbol
from itolab.expr.tensor import UNROLLED_SIZE, Tensor
from itolab.expr.walk import depends_on, substitute
from itolab.montecarlo.compiled import ProgramSampler
from itolab.montecarlo.normals import normal_block
from itolab.montecarlo.payoff import Payoff, Question
from itolab.montecarlo.source import Bridge, Draw, Source, Values
from itolab.montecarlo.steering import FIRST_PATH, SIGN, steering_arguments, supplied
from itolab.random.philox import LANE
from itolab.random.seeds import derive_key
from itolab.sde.coefficients import TIME, state_variable
from itolab.sde.jumps import jump_normal, jump_size, many_normals
from itolab.sde.model import default_states
from itolab.sde.parameters import checked_params
from itolab.sde.start import is_distribution, starting_values

_INPUT, _STRIDE = symbol("$input", size=UNSIZED), symbol("$stride", INT)
_COVER_PATHS = 2**13


class _Product:
    """Independent scalar laws, or one law of a vector. All but a vector's are made from normals if they can be."""

    def __init__(self, law: Any) -> None:
        self._law, self._parts = law, list(law) if isinstance(law, list | tuple) else [law]
        distinct = {part: k for k, part in enumerate(dict.fromkeys(self._parts))}
        is_list = isinstance(law, list | tuple)
        self.example, self.is_scalar = starting_values(list(distinct) if is_list else law, None, 2, 0)
        if is_list:
            self.example = self.example[:, [distinct[part] for part in law]]
        self.size = self.example.shape[1]
        is_normal = type(law).__name__ == "multivariate_normal_frozen"
        invertible = len(self._parts) == self.size and all(
            hasattr(p, "ppf") or hasattr(p, "icdf") for p in self._parts
        )
        self.may_jump = not (is_normal or all(map(_has_no_gaps, distinct)))
        arguments, self.quantiles = Arguments(), None
        if is_normal or invertible:
            self.quantiles = jump_size(law if is_normal else self._parts, arguments).parts()
        self.values = arguments.values

    def arguments(self, draw: Draw) -> dict[str, Any]:
        """For a program that makes the points from their `quantiles`."""
        normals = draw.normals
        if normals is None and self.size > UNROLLED_SIZE:
            normals = normal_block(draw.seed, draw.paths, self.size, 0, draw.device) * draw.sign
        return steering_arguments(draw._replace(normals=normals, bridge=Bridge(self.size, 0, detail=0)))

    def sample(self, draw: Draw) -> np.ndarray:
        """``(size, paths)``."""
        paths = len(draw.paths)
        if self.quantiles is None:
            key = derive_key(draw.seed, draw.paths.start)
            return starting_values(self._law, None, max(paths, 2), key)[0][:paths].T
        program = _program(state_variable(self.size).parts(), self.size, self.quantiles, draw.normals is None)
        outputs, arguments = allocate_on(draw.device, program, paths), self.values | self.arguments(draw)
        run_on(
            draw.device, Job(program, arguments, outputs, paths, 0, derive_key(draw.seed), draw.paths.start)
        )
        return outputs["values"][:, 0].T

    def log_density(self, x: np.ndarray) -> Any:
        pieces = zip(self._parts, x, strict=True) if len(self._parts) == self.size else [(self._law, x.T)]
        return sum(_log_density(part, values).reshape(x.shape[1], -1).sum(axis=1) for part, values in pieces)

    def describe(self) -> str:
        names = [_name(part) for part in self._parts]
        return " × ".join(names) if len(set(names)) > 1 or len(names) == 1 else f"{len(names)} × {names[0]}"


def _has_no_gaps(law: Any) -> bool:
    """Whether its quantile function is known to be continuous, as that of SciPy's named densities is."""
    family = getattr(law, "dist", None)
    return (
        hasattr(family, "pdf")
        and type(family).__module__.startswith("scipy.")
        and type(family).__name__ != "rv_histogram"
    )


def _log_density(law: Any, x: np.ndarray) -> np.ndarray:
    is_discrete = not hasattr(law, "logpdf") or (
        hasattr(law, "icdf") and hasattr(law, "pmf") and law.pmf(law.median()) > 0
    )
    if not hasattr(law, "logpmf" if is_discrete else "logpdf"):
        raise TypeError("proposal= needs distributions that have a logpdf or a logpmf")
    return np.asarray((law.logpmf if is_discrete else law.logpdf)(x))


def _name(law: Any) -> str:
    if not hasattr(getattr(law, "dist", None), "name"):
        return type(law).__name__.removesuffix("_frozen")
    numbers = [*map(str, law.args), *(f"{name}={value}" for name, value in law.kwds.items())]
    return f"{law.dist.name}({', '.join(numbers)})"


class LawSource(Source):
    times = 1

    def __init__(self, law: Any, question: Question, params: Mapping[str, Any] | None, proposal: Any) -> None:
        self.target = self.drawn = _Product(law)
        if proposal is not None:
            if not is_distribution(proposal):
                raise TypeError(
                    f"proposal must be a distribution or a list of them, got a {type(proposal).__name__}"
                )
            self.drawn = _Product(proposal)
            if self.drawn.size != self.target.size:
                raise ValueError(
                    f"proposal has {self.drawn.size} component(s), but the distribution has {self.target.size}"
                )
        self.model, self._question = self.target.describe(), question
        self._read(checked_params(params, question.names().accepted))
        if proposal is not None:
            self._check_cover()

    def _check_cover(self) -> None:
        """A proposal may leave out only where f is zero."""
        plain, draw = copy.copy(self), Draw(0, range(_COVER_PATHS))
        plain.drawn, x = self.target, self.target.sample(draw)
        plain._read(self.params)
        with np.errstate(all="ignore"):
            is_missed = np.isneginf(self.drawn.log_density(x))
        if (
            is_missed.any()
            and (is_lost := is_missed & _LawSampler(plain)(draw).parts.any(axis=(0, 1, 2))).any()
        ):
            place = np.array2string(x[:, is_lost.argmax()].squeeze(), threshold=8)
            raise ValueError(
                f"proposal never draws x = {place}, where the distribution has mass and f is not zero; "
                "give one whose support covers that"
            )

    def _read(self, params: Mapping[str, Any]) -> None:
        target, self.params = self.target, params
        states, times = default_states(target.size), (0.0, np.ones(1))
        self.payoff = payoff = Payoff(
            self._question, states, target.is_scalar, params, dict(self.drawn.values), target.example, times
        )
        self.shape, self.control_means = payoff.shape, payoff.control_means
        self.may_vary = np.array([payoff.varies()])

    def sampler(self, level: int, *, coupled: bool = False) -> ProgramSampler:
        return _LawSampler(self)

    def with_quantity(self, name: str, value: np.ndarray) -> Self:
        other = copy.copy(self)
        other._read({**self.params, **checked_params({name: value}, None)})
        return other


@functools.lru_cache(maxsize=64)
def _program(
    columns: tuple[Node, ...], size: int, quantiles: tuple[Node, ...] | None = None, draws: bool = False
) -> Program:
    """The points are given, or are ``quantiles`` of normals, which are supplied unless the program ``draws``."""
    if quantiles is None:
        x = Tensor((size,), lambda k: loops.gather(_INPUT, _STRIDE * k + LANE - FIRST_PATH)).parts()
    elif size > UNROLLED_SIZE:
        x = tuple(
            substitute(quantiles, dict.fromkeys(many_normals(quantiles), Tensor((size,), supplied).array()))
        )
    else:
        normals = {jump_normal(k): supplied(k) for k in range(size)}
        x = tuple(substitute(quantiles, _own_variates(quantiles) if draws else normals))
    at = dict(zip(state_variable(size).parts(), x, strict=True))
    return Program.of({}, [Record("values", tuple(substitute(columns, at)))])


def _own_variates(quantiles: tuple[Node, ...]) -> dict[Node, Node]:
    """What would only be turned back into a uniform is drawn as one."""
    variates: dict[Node, Node] = {}
    normals = uniforms = 0
    for z in map(jump_normal, range(len(quantiles))):
        u = 0.5 + SIGN * (loops.draw("uniform", 1, uniforms // 2)[uniforms % 2] - 0.5)
        flat = {elementary.ndtr(z): u, elementary.ndtr(-z): 1 - u}
        if depends_on(substitute(quantiles, flat), [z]):
            variates[z], normals = SIGN * loops.draw("normal", 0, normals // 2)[normals % 2], normals + 1
        else:
            variates, uniforms = variates | flat, uniforms + 1
    return variates


class _LawSampler(ProgramSampler):
    def __init__(self, source: LawSource) -> None:
        self._drawn, self._target, self._columns = source.drawn, source.target, tuple(source.payoff.columns)
        # Weights need the points themselves.
        self._quantiles = source.drawn.quantiles if source.drawn is source.target else None
        super().__init__({**source.payoff.values, TIME.attr: 0.0}, 0, 1, source.payoff.size)
        self.has_mirror = source.drawn.quantiles is not None
        self.may_jump |= source.drawn.may_jump or source.drawn is not source.target
        self.rows += 2 * source.drawn.size * (self._quantiles is None or source.drawn.size > UNROLLED_SIZE)
        self.cost += 40 * source.drawn.size

    def program(self, draw: Draw | None) -> Program:
        if draw is None:
            return _program(self._columns, self._drawn.size)
        return _program(self._columns, self._drawn.size, self._quantiles, draw.normals is None)

    def detached(self, bridge: Bridge | None) -> Self:
        return self

    def bridge(self, *, detailed: bool) -> Bridge | None:
        drawn = self._drawn
        return Bridge(drawn.size, min(drawn.size, 2)) if drawn.quantiles else None

    def __call__(self, draw: Draw) -> Values:
        if self._quantiles and draw.sign > 1:  # a uniform cannot be stretched, but its normal score can
            draw = draw._replace(normals=draw.sign * normal_block(draw.seed, draw.paths, self._drawn.size))
        if self._quantiles:
            return self.values(draw, self._drawn.arguments(draw))
        x = self._drawn.sample(draw)
        x = module_of(x).ascontiguousarray(x)
        values = self.values(
            draw, {_INPUT.attr: x, _STRIDE.attr: x.shape[1], FIRST_PATH.attr: draw.paths.start}
        )
        if self._drawn is self._target:
            return values
        with np.errstate(all="ignore"):
            x = fetched(x)  # the densities are SciPy's
            weights = beside(values.parts, np.exp(self._target.log_density(x) - self._drawn.log_density(x)))
            # Where the distribution itself never goes, f need not be defined.
            parts, controls = (v if v is None else np.where(weights == 0, 0, v * weights) for v in values[:2])
        return Values(beside(weights, parts), controls, weights)

    def explain(self, draw: Draw, path: int, count: str) -> Exception:
        x = fetched(self._drawn.sample(draw)[:, path - draw.paths.start])
        return ValueError(
            f"f is NaN or infinite on {count}; path {path} has x = {np.array2string(x.squeeze(), threshold=8)}"
        )
