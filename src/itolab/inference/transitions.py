"""The likelihood of exact values of an SDE's whole state: a sum of log-densities, given the first value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from itolab.core.checks import one_of
from itolab.core.quadrature import unit_rule
from itolab.engine.compiled import evaluate_compiled
from itolab.expr.nodes import Node
from itolab.expr.walk import depends_on, ordered, symbols_in
from itolab.inference import densities, expansions
from itolab.inference.classical import Regressions
from itolab.inference.densities import LENGTH, Transition, arrival
from itolab.inference.diffusion import Diffusion
from itolab.inference.likelihood import Likelihood, Optimum, Starts, Study
from itolab.inference.sample import Sample, Steps
from itolab.inference.starts import exact_starts, state_steps
from itolab.inference.sums import DataSum
from itolab.sde.coefficients import TIME
from itolab.sde.equation import Equation
from itolab.sde.jumps import jump_normal
from itolab.sde.reading import evaluator_of

METHODS = ("exact", "fourier", "ait-sahalia", "moments", "kessler", "shoji-ozaki", "euler", "girsanov")

_LONG_STEP = 1.0
"""Beyond this product of the step and the local rate, an expansion in the step is not to be trusted."""

_SINGULAR = 1e5
"""A step that ends where the square of that product is larger has all but reached a singular boundary."""

_SUBSTEP, _FINE_SUBSTEP = 0.3, 0.08
_MOST_JUMPS, _MOST_COUPLED, _MOST_LENGTHS = 96, 12, 100
_QUADRATURE_NODES = 24


def exact_law(diffusion: Diffusion) -> str | None:
    """The name of the closed form of one step, if there is one."""
    structure, equation = diffusion.structure, diffusion.equation
    if not structure.time_homogeneous:
        is_quick = diffusion.size <= 4 and not equation.stated.jumps
        return "lognormal" if structure.geometric and is_quick else None
    if equation.stated.jumps:
        is_mixture = structure.commuting_jumps and diffusion.size == len(equation.stated.jumps) == 1
        is_mixture = is_mixture and _has_one_draw(equation)
        return (
            "Poisson mixture"
            if is_mixture and densities.has_normal_jumps(equation, diffusion.numbers)
            else None
        )
    if structure.geometric:
        return "lognormal"
    if structure.linear and (diffusion.size == 1 or structure.uncoupled or structure.constant_drift):
        return "normal"
    return "noncentral chi-square" if structure.square_root else None


def usual_lengths(h: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lengths of step that differ by more than rounding, in increasing order, and which each step has."""
    which = np.unique(np.rint(1e6 * np.log(h / h.min(initial=np.inf) + 1e-300)), return_inverse=True)[1]
    return np.bincount(which, h) / np.bincount(which), which


def has_transform(diffusion: Diffusion) -> bool:
    """Whether a step's law is best found from its Fourier transform, which takes one for each length."""
    structure, equation = diffusion.structure, diffusion.equation
    if not (equation.stated.jumps and structure.time_homogeneous and diffusion.size == 1):
        return False
    return (
        (structure.commuting_jumps or (structure.linear and densities.has_plain_jumps(equation)))
        and densities.has_own_noises(equation)
        and _has_one_draw(equation)
        and len(usual_lengths(diffusion.sample.steps.h)[0]) <= _MOST_LENGTHS
    )


def _has_one_draw(equation: Equation) -> bool:
    used = symbols_in(densities.jump_diffusion(equation)[1])
    return {node for node in used if node.attr.startswith("$jump")} <= {jump_normal(0)}


class Transitions(Likelihood):
    """``parts`` pairs each density with the steps that it serves."""

    def __init__(self, study: Study, diffusion: Diffusion) -> None:
        self.study, self.diffusion, self.unknowns = study, diffusion, diffusion.unknowns
        self.states, self.observed = diffusion.states, tuple(diffusion.seen or ())
        study.sample.check_distinct_times()
        diffusion.check_domain()
        self.steps = state_steps(diffusion, study.sample)
        self.count, self._law = len(self.steps.h) * diffusion.size, exact_law(diffusion)
        self.forecast_points = min(max(10**6 // (self.count + 1), 64), 500)
        self._has_ends = tuple(np.isfinite(diffusion.bounds[:, 0]).tolist())
        self.method = self._checked(study.options.get("method"))
        self.is_rough = expansions.has_threshold(
            diffusion.equation, diffusion.symbols, self.method == "moments"
        )
        self.parts: list[tuple[Transition, Steps, DataSum]] = []
        self._choice: Any = None

    def _checked(self, method: str | None) -> str:
        diffusion, equation = self.diffusion, self.diffusion.equation
        if diffusion.structure.deterministic:
            raise ValueError("the model has no noise, so exact data have no likelihood; give noise=")
        usable = ["exact"] * bool(self._law) + ["fourier"] * has_transform(diffusion)
        if not equation.stated.jumps:
            is_scalar = diffusion.size == 1 and expansions.is_smooth(equation)
            is_reducible = is_scalar and not depends_on(equation.stated.diffusion.parts, [TIME])
            usable += ["ait-sahalia"] * (is_scalar and diffusion.structure.time_homogeneous)
            usable += ["moments"] * (diffusion.size <= _MOST_COUPLED)
            if densities.has_own_noises(equation):
                usable += ["kessler", *["shoji-ozaki"] * is_reducible, "euler", "girsanov"]
        if method is None and usable:
            return usable[0]
        if method is None or one_of(method, "method", METHODS) not in usable:
            raise ValueError(
                f"method={method!r} does not serve this model; it can use {', '.join(map(repr, [*usable, 'particle']))}"
            )
        return method

    def _density(self, choice: Any) -> Transition:
        equation = self.diffusion.equation
        match self.method:
            case "exact" if equation.stated.jumps:
                return densities.poisson_mixture(equation, choice)
            case "exact" if not self.diffusion.structure.time_homogeneous:
                return expansions.varying_geometric(equation)
            case "exact":
                laws = {"lognormal": densities.geometric, "normal": densities.uncoupled_linear}
                return laws.get(self._law or "", densities.square_root)(equation)
            case "ait-sahalia":
                return expansions.ait_sahalia(equation, self._has_ends)
            case "shoji-ozaki":
                return expansions.shoji_ozaki(equation, self._has_ends)
            case "moments" | "kessler":
                return getattr(expansions, self.method)(equation)
        return densities.euler(equation)

    def _at_steps(self, roots: Sequence[Node], point: np.ndarray) -> list[Any]:
        return self.diffusion.evaluate(roots, point, self.steps.t, self.steps.x)

    def _long_steps(self, point: np.ndarray) -> np.ndarray:
        """Where the expansion fails. Each step is judged by its start alone, since choosing by its end would bias."""
        steps, roots = self.steps, expansions.lamperti(self.diffusion.equation, self._has_ends).potential[2:]
        before, after = (
            np.abs(self.diffusion.evaluate(roots, point, steps.t, x)[0]) * steps.h**2
            for x in (steps.x, steps.y)
        )
        is_long = ~(before <= _LONG_STEP**2)
        return is_long | (is_long.mean() > 0.5 or not (after[~is_long] < _SINGULAR).all())

    def adapt(self, point: np.ndarray) -> bool:
        steps, equation = self.steps, self.diffusion.equation
        choice: Any = 0
        if equation.stated.jumps:
            expected = float(self._at_steps([equation.stated.jumps[0].rate], point)[0] * steps.h.max())
            choice = max(self._choice or 0, _poisson_terms(expected))
        elif self.method == "ait-sahalia" and self.study.options.get("method") is None:
            is_long = self._long_steps(point)
            choice = is_long.tobytes() if is_long.any() else 0
            if is_long.all():
                self.method, choice = "moments", "moments"
        if choice == self._choice:
            return False
        self._choice, shares = choice, [(self._density(choice), steps)]
        if isinstance(choice, bytes):
            shares = [
                (shares[0][0], steps.pick(~is_long)),
                (expansions.moments(equation), steps.pick(is_long)),
            ]
        self.parts = [(density, own, self._sum(density, own)) for density, own in shares if len(own.h)]
        return True

    def retreat(self) -> bool:
        if self.method != "ait-sahalia" or "method" in self.study.options:
            return False
        self.method, self._choice = "moments", None
        return True

    @property
    def detail(self) -> str:  # type: ignore[override]
        if isinstance(self._choice, bytes):
            return f"with the moment equations for {len(self.parts[-1][1].h):,} long steps"
        return (
            f"each step is {'a ' * ('mixture' in str(self._law))}{self._law}"
            if self.method == "exact"
            else ""
        )

    def _inputs(self, steps: Steps) -> tuple[dict[Node, np.ndarray], dict[str, Any]]:
        diffusion = self.diffusion
        columns = dict(zip(diffusion.equation.x.parts(), steps.x.T, strict=True))
        columns |= dict(zip(arrival(diffusion.size).parts(), steps.y.T, strict=True)) | {TIME: steps.t}
        numbers = diffusion.numbers | dict(
            zip([end.attr for end in expansions.ENDS], diffusion.bounds[:, 0], strict=True)
        )
        # Only steps like the usual one can be relied on to resolve what depends on time.
        structure = diffusion.structure
        substep = _FINE_SUBSTEP if structure.linear or structure.geometric else _SUBSTEP
        longest = math.inf if structure.time_homogeneous else 3.4 * substep * float(np.median(self.steps.h))
        numbers |= {expansions.SUBSTEP.attr: substep, expansions.LONGEST_SUBSTEP.attr: longest}
        if np.ptp(steps.h) <= 8 * np.spacing(np.abs(steps.t[[0, -1]]).max()):
            return columns, numbers | {LENGTH.attr: float(steps.h.mean())}
        return columns | {LENGTH: steps.h}, numbers

    def _sum(self, density: Transition, steps: Steps) -> DataSum:
        return DataSum(density.log_density, self.diffusion.symbols, *self._inputs(steps))

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (values, slopes), *others = (
            total(points, self.study.options.get("threads")) for *_, total in self.parts
        )
        return (values + others[0][0], slopes + others[0][1]) if others else (values, slopes)

    def values(self, points: np.ndarray) -> np.ndarray:
        return np.sum(
            [total.values(points, self.study.options.get("threads")) for *_, total in self.parts], axis=0
        )

    def graph(self, unknowns: Sequence[Node], arguments: dict[str, Any]) -> Node | None:
        if len(self.parts) > 1:
            return None
        return self.parts[0][2].graph(dict(zip(self.diffusion.symbols, unknowns, strict=True)), arguments)

    def starts(self) -> Starts:
        return exact_starts(self.diffusion)

    def closed_form(self) -> Optimum | None:
        if self.method != "girsanov":
            return None
        starts = self.starts()
        self.adapt(starts.points[0])
        values = self.values(self.unknowns.inside(starts.points, starts.sizes))
        point = starts.points[np.argmax(np.nan_to_num(values, nan=-np.inf))]
        regressions, covariance = (
            Regressions(self.diffusion, self.steps, starts.sizes),
            np.zeros((len(point),) * 2),
        )
        point, of_noise = regressions.fit_noise(point, regressions.moves, 1e-12)
        point, of_drift = regressions.fit_drift(point, 1e-12)
        for (numbers, _), block in (regressions.noise, of_noise), (regressions.drift, of_drift):
            covariance[np.ix_(numbers, numbers)] = block
        errors = np.sqrt(covariance.diagonal())
        unidentified = np.flatnonzero(
            ~(errors > 0) | (errors > 1e4 * np.maximum(np.abs(point), starts.sizes))
        )
        return Optimum(
            point, float(self.values(point[None])[0]), covariance, (), tuple(unidentified.tolist())
        )

    def _each(
        self, roots: Sequence[Node], point: np.ndarray, steps: Steps, *, compiled: bool = False
    ) -> np.ndarray:
        """A row for each root, with a value for each step."""
        columns, numbers = self._inputs(steps)
        inputs = (
            numbers | self.diffusion.inputs(point) | {node.attr: column for node, column in columns.items()}
        )
        compiled = compiled and not any(node.op == "call" for node in ordered(roots))
        values = evaluate_compiled(roots, inputs) if compiled else evaluator_of(tuple(roots))(inputs)
        return np.array([np.broadcast_to(value, len(steps.h)) for value in values])

    def _terms(self, point: np.ndarray, *, compiled: bool = False) -> np.ndarray:
        terms = [
            self._each([law.log_density], point, steps, compiled=compiled)[0] for law, steps, _ in self.parts
        ]
        return np.concatenate(terms)

    def terms(self, points: np.ndarray, attempt: int, effort: int) -> np.ndarray:
        return np.column_stack([self._terms(point, compiled=True) for point in points])

    def _rows(self) -> np.ndarray:
        """In the whole sample, of the steps in the order of the parts."""
        rows = np.concatenate([steps.rows for _, steps, _ in self.parts])
        return np.flatnonzero(~np.isnan(self.sample.x).any(axis=1))[rows] if self.sample.has_holes else rows

    def explain(self, point: np.ndarray) -> str:
        rows = np.sort(self._rows()[~np.isfinite(self._terms(point))])
        return f"the model cannot give {self.sample.listed(rows)}" if len(rows) else ""

    @property
    def _is_quasi(self) -> bool:
        return self.method in ("moments", "kessler", "euler") and not self.diffusion.structure.additive

    @property
    def is_true_density(self) -> bool:
        return self.method != "girsanov" and not (self._is_quasi or self.is_rough)

    def covariance(self, optimum: Optimum) -> np.ndarray:
        """A normal law with the right moments is no true density, so its errors need White's sandwich."""
        if not self._is_quasi or optimum.unidentified:
            return optimum.covariance
        nudges, scores = (
            1e-3 * np.sqrt(optimum.covariance.diagonal()),
            np.zeros((len(optimum.point), len(self.steps.h))),
        )
        for k in np.flatnonzero(nudges):
            up, down = (
                self._terms(optimum.point + side * np.diag(nudges)[k], compiled=True) for side in (1, -1)
            )
            scores[k] = (up - down) / (2 * nudges[k])
        influence = optimum.covariance @ scores
        return influence @ influence.T if np.isfinite(influence).all() else optimum.covariance

    def doubts(self, point: np.ndarray) -> list[str]:
        if self.method in ("exact", "moments") or self.study.options.get("method") is None:
            return []
        reach = float(
            np.mean(self._at_steps([expansions.local_rate(self.diffusion.equation)], point)[0] * self.steps.h)
        )
        limit = {"ait-sahalia": _LONG_STEP, "kessler": 0.3, "shoji-ozaki": 0.4}.get(self.method, 0.05)
        return [
            f"the step times the model's rate is {reach:.2g}, so method={self.method!r} is biased; leave method out"
        ] * (reach > limit and not (self.method == "shoji-ozaki" and self.diffusion.structure.linear))

    def residuals(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = self._rows()
        uniform = np.concatenate([self._uniform(density, point, steps).T for density, steps, _ in self.parts])
        return np.sort(rows), uniform[np.argsort(rows)][:, self.diffusion.seen]

    def _uniform(self, density: Transition, point: np.ndarray, steps: Steps) -> np.ndarray:
        from itolab.inference.distributions import noncentral_chi_square, normal_cdf

        parts = self._each(
            density.parts, point, steps, compiled=density.law == "normal" and len(steps.h) > 10**5
        )
        if density.law == "chi-square":
            return noncentral_chi_square(parts[::3], parts[1::3], parts[2::3])
        if density.law != "quadrature":
            return normal_cdf(parts) if density.law == "normal" else parts
        (lower,), (upper,), (mean, spread), y = *self.diffusion.bounds, parts, steps.y[:, 0]
        ends = (
            np.maximum(np.minimum(mean, y) - 7 * spread, lower),
            np.minimum(np.maximum(mean, y) + 7 * spread, upper),
        )
        masses = np.zeros((2, len(y)))
        for place, weight in zip(*unit_rule(_QUADRATURE_NODES), strict=True):
            for mass, end in zip(masses, ends, strict=True):
                moved = steps._replace(y=(y + (end - y) * place)[:, None])
                logs = self._each([density.log_density], point, moved, compiled=len(y) > 5000)[0]
                mass += weight * np.abs(end - y) * np.nan_to_num(np.exp(logs), posinf=0)
        return masses[:1] / masses.sum(axis=0)

    def future(self, points: np.ndarray, series: int, t: np.ndarray, repeats: int, seed: int) -> np.ndarray:
        from itolab.inference.drawing import onwards

        rows = np.arange(len(self.sample))[self.sample.series[series]]
        last = rows[~np.isnan(self.sample.x[rows]).any(axis=1)][-1]
        start = self.sample.x[last, np.argsort(self.diffusion.seen or [0])]
        return onwards(self, points.repeat(repeats, axis=0), start[None], float(self.sample.t[last]), t, seed)

    def replicas(self, point: np.ndarray, count: int, seed: int) -> list[Sample]:
        from itolab.inference.drawing import replicas_from

        sample = self.sample.complete()
        firsts = sample.x[sample.edges[:-1]][:, np.argsort(self.diffusion.seen or [0])]
        return replicas_from(
            self,
            sample,
            point,
            firsts[:, None],
            np.eye(self.diffusion.size)[self.diffusion.seen],
            count,
            seed,
        )


def _poisson_terms(expected: float) -> int:
    """Enough for an outlier too, whose likeliest cause is several jumps at once."""
    terms = (
        4 * math.ceil((expected + 7 * math.sqrt(expected) + 6) / 4) if expected < _MOST_JUMPS else math.inf
    )
    if not terms <= _MOST_JUMPS:
        raise ValueError(
            f"about {expected:.0f} jumps fall in the longest step, too many to tell from diffusion; "
            "leave the jumps out, or split the series at its long gaps"
        )
    return int(terms)
