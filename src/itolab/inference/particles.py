"""The particle filter: a likelihood for noisy or partial values of any SDE, unbiased for its exponential."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from itolab.core.checks import positive_integer
from itolab.core.summary import counted
from itolab.engine.compiled import rerunnable
from itolab.engine.ordered import Poll, in_order
from itolab.engine.program import Job
from itolab.engine.threads import available_threads
from itolab.expr.nodes import is_constant
from itolab.inference import guided
from itolab.inference.diffusion import Diffusion
from itolab.inference.distributions import normal_cdf, normal_scores
from itolab.inference.drawing import onwards, replicas_from
from itolab.inference.expansions import jacobian_of, local_rate
from itolab.inference.likelihood import Likelihood, Starts, Study, with_noise
from itolab.inference.magnitudes import magnitudes
from itolab.inference.openings import NoEquilibrium, Opening, drives_the_seen, is_word
from itolab.inference.resampling import resample
from itolab.inference.sample import Sample
from itolab.inference.starts import exact_starts, hidden_starts, sample_scales
from itolab.random.seeds import derive_key
from itolab.sde.equation import Equation
from itolab.sde.structure import Rows

_SUBSTEP = 0.125
"""The longest step, times the model's rate."""

_COLLAPSED = 2.5
"""Filters whose terms for one value scatter by more have each left it to a stray particle."""

_MOST_STEPS = 400
_REPLICATES, _WORTH_A_THREAD = 8, 1500


@functools.cache
def _lattice_tables() -> tuple[np.ndarray, np.ndarray]:
    """Normal quantiles, and strides near the golden section and the roots of primes, which are far from rational."""
    primes = [p for p in range(2, 400) if all(p % q for q in range(2, p))]
    shares = np.append((math.sqrt(5) - 1) / 2, np.sqrt([p for p in primes if p != 5]) % 1)
    quantiles = normal_scores((np.arange(guided.QUANTILES) + 0.5) / guided.QUANTILES)
    return quantiles, (shares * guided.QUANTILES).astype(np.int64) | 1


class _Swarm:
    """A filter for each point, all moved by the same numbers. A row is ``[state | log-weight | scores]``."""

    def __init__(self, owner: ParticleLikelihood, points: np.ndarray, count: int, seed: int) -> None:
        self.design, self.generator = owner.design, np.random.default_rng(seed)
        self.size, channels = owner.diffusion.size, len(self.design.seen)
        self.rows, self.moved = np.zeros((2, len(points), count, self.size + 1 + channels))
        self.numbers, self.substep = np.zeros(guided.COLUMNS + 3 * channels), owner.substep
        self.columns = self.numbers[guided.COLUMNS :].reshape(channels, 3)
        self._draws = guided.step_program(self.design, False)[1]
        self._lattice = np.zeros((self._draws, 2), np.int64)
        self._offsets: Iterator[np.ndarray] = iter(())
        self._arguments = owner.diffusion.numbers | {
            "$particles": self.rows.ravel(),
            "$points": np.append(np.delete(points, owner.first_values, axis=1), 0.0),
            "$numbers": self.numbers,
            "$quantiles": _lattice_tables()[0],
            "$lattice": self._lattice.ravel(),
            "$shift": count.bit_length() - 1,
        }
        strides = _lattice_tables()[1]
        self._strides = np.resize(strides, (len(strides), self._draws))
        self._runs: dict[bool, Callable[[], None]] = {}

    def step(self, now: float, length: float, rest: float, number: int, *, is_last: bool) -> None:
        if is_last not in self._runs:
            program, outputs = (
                guided.step_program(self.design, is_last)[0],
                self.moved.reshape(-1, 1, self.moved.shape[2]),
            )
            self._runs[is_last] = rerunnable(
                Job(program, self._arguments, {"particles": outputs}, len(outputs), 0)
            )
        if (offsets := next(self._offsets, None)) is None:
            self._offsets = iter(self.generator.integers(guided.QUANTILES, size=(256, self._draws)))
            offsets = next(self._offsets)
        self._lattice[:, 0], self._lattice[:, 1] = self._strides[number % len(self._strides)], offsets
        self.numbers[: guided.EAGER] = now, length, rest
        self._runs[is_last]()

    def advance(
        self, start: float, end: float, column: np.ndarray, *, blind: bool = False, pin: Any = None
    ) -> None:
        """Leave in `moved` the particles at the end, weighted by the observation there."""
        count = min(max(1, math.ceil((end - start) / self.substep - 1e-6)), _MOST_STEPS)
        length, self.numbers[guided.EAGER], self.columns[:] = (end - start) / count, (not blind) / count, 0
        for left in range(count - 1, 0, -1):
            if left < guided.GUIDED_STEPS and not blind:
                self.columns[:] = column
            self.step(end - (left + 1) * length, length, left * length, left, is_last=False)
            self.rows[:] = self.moved
            if pin:
                self.rows[:, :, pin[0]] = pin[1]
        self.columns[:] = column
        self.step(end - length, length, 0.0, 0, is_last=True)


class ParticleLikelihood(Likelihood):
    """Values at different points share their random numbers, so their differences are smooth."""

    method, is_simulated, is_rough = "particle", True, True
    forecast_points, substep_share = 40, 1.0
    _lost = np.zeros(0, int)

    def __init__(self, study: Study, diffusion: Diffusion) -> None:
        self.study, self.diffusion = study, diffusion
        self.states, self.observed = diffusion.states, tuple(diffusion.seen or ())
        self.seed, sample = study.options["seed"], study.sample
        noise = (
            "fit" if self.fits_noise else None if sample.noise is None or not sample.noise.any() else "given"
        )
        seen = (
            np.eye(diffusion.size)[diffusion.seen]
            if diffusion.seen
            else np.array(study.options["observe"], ndmin=2)
        )
        if diffusion.seen is None or seen.shape != (sample.x.shape[1], diffusion.size):
            raise ValueError("for a nonlinear model, observe= must name a state for each column of x")
        self.opening, self._has_settled = Opening(diffusion, study.options.get("x0")), False
        self.unknowns = with_noise(study, diffusion.unknowns + self.opening.unknowns)
        self.first_values = slice(len(diffusion.symbols), len(diffusion.symbols) + len(self.opening.unknowns))
        logs, y, stated = np.zeros(diffusion.size, bool), sample.x.copy(), diffusion.equation.stated
        if noise is None:
            sample.check_distinct_times()
            diffusion.check_domain()
            rows = Rows(stated, ()).noise
            for column, k in enumerate(diffusion.seen):
                forms = [form for own, form in rows if own == k and not form.is_zero]
                if not forms:
                    raise ValueError(
                        f"{self.states[k]} has no noise of its own, so its exact values need noise="
                    )
                is_proportional = all(
                    form.terms and all((k, 1) in term for term in form.terms) for form in forms
                )
                logs[k] = is_proportional and np.nanmin(y[:, column]) > 0
        self._is_log = logs[diffusion.seen]
        y[:, self._is_log] = np.log(y[:, self._is_log])
        deviations = np.zeros_like(y) if sample.noise is None else sample.noise
        self.columns = np.stack([np.nan_to_num(y), ~np.isnan(y), deviations], axis=2)
        self._jacobians = -np.nansum(y[:, self._is_log], axis=1)
        equation = Equation(
            stated, diffusion.structure, diffusion.equation.mixing, diffusion.problem.equation.domain
        )
        self.design = guided.Design(
            equation, diffusion.symbols, tuple(map(tuple, seen.tolist())), tuple(logs.tolist()), noise
        )
        self._hidden = [k for k in range(diffusion.size) if k not in diffusion.seen]
        free = len(self._hidden) if noise is None else diffusion.size
        usual = 1024 if stated.jumps and drives_the_seen(diffusion) else 256 if free <= 1 else 512
        self.particles = (
            1 << (positive_integer(study.options.get("particles", usual), "particles") - 1).bit_length()
        )
        self.scales, self.count = sample_scales(sample), int((~np.isnan(y)).sum())

    def starts(self) -> Starts:
        if self.design.noise is None and self.diffusion.is_whole and not self.opening.estimated:
            return exact_starts(self.diffusion)
        return self.scattered_starts(0)

    def scattered_starts(self, count: int) -> Starts:
        """Each estimated first value is as large as its state would be, or near zero, or negative."""
        diffusion, starts = self.diffusion, hidden_starts(self.diffusion, self.fits_noise, count)
        if not self.opening.estimated:
            return starts
        own, states = len(diffusion.symbols), np.repeat(self.opening.estimated, len(self.sample.series))
        sizes = np.array([magnitudes(diffusion, self.scales, point[:own])[1] for point in starts.points])
        sizes = sizes[:, states]
        firsts = np.concatenate([share * sizes for share in (1, 0.1, -1)[: 3 if count else 1]])
        points = np.tile(starts.points, (len(firsts) // len(sizes), 1))
        points = np.hstack([points[:, :own], firsts, points[:, own:]])
        return Starts(points, np.insert(starts.sizes, own, np.median(sizes, axis=0)), 6)

    def model_values(self, points: np.ndarray) -> dict[str, Any]:
        values = super().model_values(points)
        return {name: values[name] for name in values if name not in self.opening.unknowns.shapes}

    @property
    def noise_scales(self) -> tuple[int, ...]:
        return () if self.design.noise is None and self.diffusion.is_whole else self.diffusion.noise_scales

    def pins_at(self, origin: float | None) -> bool:
        """Whether a start at this time leaves the first values to be taken as they are."""
        return origin is None or (self.design.noise is None and origin == self.sample.t[0])

    @property
    def conditioning(self) -> str:
        return ", given the first values" * (self._is_pinned and self.design.noise is not None)

    def adapt(self, point: np.ndarray) -> bool:
        """Choose the step, and how the filter starts. The search does this as it goes, so it reports no change."""
        diffusion, own, size = self.diffusion, point[: len(self.diffusion.symbols)], self.diffusion.size
        self._guess = np.clip(magnitudes(diffusion, self.scales, own)[1], *diffusion.bounds)
        if self.opening.given is not None:
            firsts = self.opening.draw(point[None, self.first_values], 0, 1, 0)[0, 0]
            self._guess = np.where(firsts == 0, self._guess, firsts)
        self._guess = np.where(self._guess >= diffusion.bounds[1], diffusion.bounds.mean(axis=0), self._guess)
        rows = slice(None, None, 1 + len(self.sample) // 256)
        t, x = self.sample.t[rows], np.tile(self._guess, (len(self.sample.t[rows]), 1))
        x[:, diffusion.seen] = np.where(
            np.isnan(self.sample.x[rows]), np.nanmean(self.sample.x, axis=0), self.sample.x[rows]
        )
        x = np.clip(x, *diffusion.bounds)
        rate, *jumps = diffusion.evaluate(_rates(diffusion.equation), own, t, x)
        x[:, self.design.logs] = np.log(x[:, self.design.logs])
        entries = [np.nanmean(entry) for entry in diffusion.evaluate(_slopes(self.design), own, t, x)]
        slopes = np.nan_to_num(np.reshape(entries, (size, size)))
        fast = np.quantile(np.nan_to_num(rate, posinf=0), 0.8) + sum(map(np.mean, jumps))
        self.substep = self.substep_share * _SUBSTEP / (fast + 1e-3 / self.scales.span)
        if not diffusion.structure.time_homogeneous:
            self.substep = min(self.substep, self.scales.step)
        if self.opening.given is None:
            self._find_equilibrium(point, slopes)
        if self.opening.given is not None:
            self._is_pinned, self._burn_in = self.pins_at(self.opening.origin), 0.0
        self.count = int(
            self.columns[:, :, 1].sum() - self._is_pinned * self.columns[self.sample.edges[:-1], :, 1].sum()
        )
        steps = counted(math.ceil(self.scales.step / self.substep), "step")
        self.detail = f"{self.particles:,} particles, {steps} between values{self.conditioning}"
        return False

    def _find_equilibrium(self, point: np.ndarray, slopes: np.ndarray) -> None:
        """Of the whole state, or else of the hidden part. Failing both, the model's own start serves."""

        def slowest(block: list[int]) -> float:
            return -np.linalg.eigvals(slopes[np.ix_(block, block)]).real.max() if block else math.inf

        diffusion, least, x0 = self.diffusion, 1e-3 / self.scales.span, self.study.options.get("x0")
        whole, insists = list(range(diffusion.size)), is_word(x0, "stationary")
        settles = diffusion.structure.time_homogeneous and slowest(whole) > least
        self._is_pinned = (self.design.noise is None or not settles or x0 is not None) and not insists
        free = self._hidden if self._is_pinned else whole
        pace = slowest(free)
        self._burn_in = min(5 / max(pace, least), _MOST_STEPS * self.substep)
        restless = [*self._hidden, 0] if pace <= least else []
        if not (restless or insists or self._has_settled) and drives_the_seen(diffusion):
            restless = free if pace * self._burn_in < 3 else self._restless(point, free)
        self._has_settled = not restless
        if restless and diffusion.model.x0 is None:
            raise NoEquilibrium(self.states[self._hidden[0] if self._hidden else restless[0]])
        if restless:
            self.opening = Opening(diffusion, diffusion.model.x0)

    def _restless(self, point: np.ndarray, states: list[int]) -> list[int]:
        """Those whose law keeps moving, shrinking or growing, as when an epidemic dies out."""
        swarm, rows, found = _Swarm(self, point[None], 1024, 0), self.sample.series[0], []
        self._begin(swarm, rows, point[None])
        for _ in range(2):
            self._settle(swarm, float(self.sample.t[0]))
            low, middle, high = np.quantile(self._true(swarm.rows)[0], [0.1, 0.5, 0.9], axis=0)
            found += [middle, high - low]
        middle, spread, later_middle, later = found
        is_still = (0.5 * spread < later) & (later < 2 * spread) & (np.abs(later_middle - middle) < spread)
        return [k for k in states if not is_still[k]]

    def _settle(self, swarm: _Swarm, end: float) -> None:
        seen = list(self.observed)
        pin = (seen, swarm.rows[:, :, seen]) if self._is_pinned else None
        swarm.advance(end - self._burn_in, end, np.zeros((len(seen), 3)), blind=True, pin=pin)
        swarm.rows[:] = swarm.moved
        if pin:
            swarm.rows[:, :, seen] = pin[1]

    def _true(self, rows: np.ndarray) -> np.ndarray:
        states = rows[:, :, : self.diffusion.size]
        return np.where(self.design.logs, np.exp(np.minimum(states, 700)), states)

    def _begin(self, swarm: _Swarm, rows: slice, points: np.ndarray) -> float:
        """Put the particles at their start, and return its time."""
        first, seen, size = float(self.sample.t[rows.start]), list(self.observed), self.diffusion.size
        (y, present, noise), count, opening = self.columns[rows.start].T, swarm.rows.shape[1], self.opening
        states = swarm.rows[:, :, :size]
        states[:], swarm.rows[:, :, size] = self._guess, 0
        if opening.given is not None:
            series = int(np.searchsorted(self.sample.edges, rows.start))
            key = int(swarm.generator.integers(2**62))
            states[:] = opening.draw(points[:, self.first_values], series, count, key)
        states[:, :, self.design.logs] = np.log(states[:, :, self.design.logs])
        if self._is_pinned or opening.given is None:
            states[:, :, seen] = np.where(present, y, states[:, :, seen])
        if not self._is_pinned:
            return first - self._burn_in if opening.origin is None else opening.origin
        if self._burn_in:
            self._settle(swarm, first)
        noise = points[:, None, -len(y) :] if self.fits_noise else noise
        states[:, :, seen] += noise * present * swarm.generator.normal(size=(count, len(y)))
        return first

    def filter(
        self,
        points: np.ndarray,
        seed: int,
        series: Any = None,
        *,
        more: int = 1,
        scores: np.ndarray | None = None,
        poll: Poll = lambda _: None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's term of the log-likelihood for each point, and the last particles of the last series."""
        swarm, t, size = (
            _Swarm(self, points, self.particles * more, seed),
            self.sample.t.tolist(),
            self.diffusion.size,
        )
        levels, layout = np.tile([0.0, 1.0], (len(t), len(points), 1)), (size, [*self._hidden, 0][0])
        uniforms = swarm.generator.random(len(t)).tolist()
        for rows in self.sample.series if series is None else [series]:
            now, scored = self._begin(swarm, rows, points), range(rows.start + self._is_pinned, rows.stop)
            for row in scored:
                if scores is not None:
                    before = swarm.rows.copy()
                    swarm.advance(now, t[row], self.columns[row], blind=True)
                    scores[row], swarm.rows[:] = (
                        np.nanmean(normal_cdf(swarm.moved[0, :, size + 1 :]), axis=0),
                        before,
                    )
                swarm.advance(now, t[row], self.columns[row])
                resample(swarm.moved, layout, uniforms[row], swarm.rows, levels[row])
                now = t[row]
                poll(0.0)
            levels[scored.start : scored.stop, :, 0] += self._jacobians[scored.start : scored.stop, None]
        return levels[:, :, 0] + np.log(levels[:, :, 1]), self._true(swarm.rows)

    def _split(self, points: np.ndarray, seed: int, more: int = 1) -> np.ndarray:
        """The terms, with the points shared among threads, which makes no difference to them."""
        most = min(self.study.options.get("threads") or available_threads(), len(points))
        threads = max(1, min(most, len(points) * self.particles * more // _WORTH_A_THREAD))

        def task(part: np.ndarray, poll: Poll) -> np.ndarray:
            with np.errstate(all="ignore"):
                return self.filter(part, seed, more=more, poll=poll)[0]

        return np.hstack(list(in_order(task, np.array_split(points, threads), threads, lambda _: None)))

    def values(self, points: np.ndarray) -> np.ndarray:
        return self.fresh_values(points, derive_key(self.seed))

    def terms(self, points: np.ndarray, attempt: int, effort: int) -> np.ndarray:
        more = 1 if self.particles >= 1024 else effort
        return self._split(points, derive_key(self.seed, 100 + attempt), more)

    def fresh_values(self, points: np.ndarray, seed: int) -> np.ndarray:
        return self._split(points, seed).sum(axis=0)

    def averaged(self, point: np.ndarray) -> tuple[float, float]:
        """The log of the mean of independent estimates, and its error, which is infinite if they collapsed."""
        terms = np.hstack(
            [self._split(point[None], derive_key(self.seed, 1 + k)) for k in range(_REPLICATES)]
        )
        self._lost = np.flatnonzero(~(terms.std(axis=1, ddof=1) < _COLLAPSED))
        if not np.isfinite(terms).all():
            return -math.inf, math.inf
        # Exact values of the whole state make each step a problem of its own, with its own mean.
        is_split = self.design.noise is None and self.diffusion.is_whole and not self.sample.has_holes
        terms = terms if is_split else terms.sum(axis=0, keepdims=True)
        top, spread = terms.max(axis=1), terms.std(axis=1, ddof=1)
        errors = np.minimum(np.sqrt(np.expm1(np.minimum(spread**2, 50)) / _REPLICATES), spread)
        # The mean of a few widely scattered estimates is nearly always too low.
        bias = (0.5 * errors @ errors if is_split else 0) + np.maximum(spread * (spread / 2 - 1.4), 0).sum()
        value = float((top + np.log(np.exp(terms - top[:, None]).mean(axis=1))).sum())
        return value, math.inf if len(self._lost) else math.sqrt(errors @ errors + bias**2)

    def explain(self, point: np.ndarray) -> str:
        rows = np.flatnonzero(~np.isfinite(self.filter(point[None], self.seed)[0][:, 0]))
        if len(rows):
            return f"no particle reached {self.sample.listed(rows[:1])}"
        return f"too few particles came near {self.sample.listed(self._lost)}" if len(self._lost) else ""

    def doubts(self, point: np.ndarray) -> list[str]:
        from itolab.inference.extended import is_served

        diffusion = self.diffusion
        if not (
            self.opening.estimated and drives_the_seen(diffusion) and np.isnan(diffusion.unknowns.given).any()
        ):
            return []
        moves = [term.change.parts[k] for term in diffusion.equation.stated.jumps for k in self._hidden]
        is_led = is_served(diffusion) and all(is_constant(move, 0) for move in moves)
        return ["the search for this hidden start may have stopped at a lower peak; give starting values"] * (
            not is_led
        )

    def residuals(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        uniform = np.full(self.sample.x.shape, np.nan)
        self.filter(point[None], self.seed, more=2, scores=uniform)
        uniform[np.isnan(self.sample.x)] = np.nan
        rows = np.flatnonzero(~np.isnan(uniform).all(axis=1))
        return rows, uniform[rows]

    def future(self, points: np.ndarray, series: int, t: np.ndarray, repeats: int, seed: int) -> np.ndarray:
        rows = self.sample.series[series]
        states = self.filter(points, seed, rows)[1]
        chosen = np.random.default_rng(seed).integers(self.particles, size=(len(points), repeats, 1))
        starts = np.clip(
            np.take_along_axis(states, chosen, axis=1).reshape(-1, states.shape[2]), *self.diffusion.bounds
        )
        return onwards(
            self, points.repeat(repeats, axis=0), starts, float(self.sample.t[rows.stop - 1]), t, seed
        )

    def replicas(self, point: np.ndarray, count: int, seed: int) -> list[Sample]:
        firsts = []
        for rows in self.sample.series:
            states = self.filter(point[None], seed, slice(rows.start, rows.start + 1))[1][0]
            firsts.append(np.clip(np.random.default_rng(seed).choice(states, count), *self.diffusion.bounds))
        return replicas_from(self, self.sample, point, firsts, np.array(self.design.seen), count, seed)


@functools.lru_cache(maxsize=16)
def _rates(equation: Equation) -> tuple[Any, ...]:
    return (local_rate(equation), *(term.rate for term in equation.stated.jumps))


@functools.lru_cache(maxsize=16)
def _slopes(design: guided.Design) -> tuple[Any, ...]:
    rows = jacobian_of(guided.coefficients(design)[0], design.equation.x.scalars())
    return tuple(entry for row in rows for entry in row)
