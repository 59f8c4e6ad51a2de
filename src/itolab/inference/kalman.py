"""Fitting by the likelihoods of `itolab.gaussian`: linear SDEs with noisy or partial data, and kernels."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from itolab.gaussian.conditioning import observed_sde
from itolab.gaussian.filtering import Filter
from itolab.gaussian.likelihood import KernelLikelihood, SDELikelihood, centred
from itolab.gaussian.linear_sde import LinearSDE
from itolab.gaussian.observations import Observations, no_observations, read_observations
from itolab.gaussian.posterior import FactoredPosterior, KalmanPosterior
from itolab.gaussian.simulation import Draws
from itolab.inference.diffusion import Diffusion
from itolab.inference.distributions import normal_cdf
from itolab.inference.drawing import measured
from itolab.inference.likelihood import Likelihood, Starts, Study, numbers_of, with_noise
from itolab.inference.openings import is_word
from itolab.inference.sample import Sample
from itolab.inference.starts import exact_starts, hidden_starts, sample_scales
from itolab.inference.unknowns import Unknowns
from itolab.random.seeds import derive_key
from itolab.sde.parameters import Range

_JOINED, _GAP = 40, 1000.0
"""How many series share a filter, which keeps the digits of their times; and their gaps, in spans."""


class _Gaussian(Likelihood):
    """``parts`` has a likelihood of `itolab.gaussian` for each series.

    Setting up a filter costs more than a short series does. So stationary series are laid end to end, with gaps
    over which the state is forgotten, wherever gaps a tenth as long already make no difference.
    """

    parts: list[Any]
    _firsts: Sequence[Any] = ()  # of the first values, if it is conditional on them
    _joined: list[Any] | None = None
    _may_join = True
    forecast_points = 60
    _kind: Any = None

    def _build(self, point: np.ndarray, sample: Sample) -> tuple[Any, list[Any]]:
        """What was chosen at this point, and the parts."""
        raise NotImplementedError

    def _posterior(self, point: np.ndarray, series: int, data: Observations | None = None) -> Any:
        raise NotImplementedError

    def _noise(self, point: np.ndarray, rows: slice) -> Any:
        noise = self.noise_at(point)
        if np.ndim(noise) < 2:
            return noise[None] if np.ndim(noise) else noise
        return noise[rows] if np.ptp(noise) else noise.flat[0]

    def _data(self, point: np.ndarray, series: int) -> Observations:
        data = self.parts[series].data
        return data.with_noise(self._noise(point, slice(0))) if self.fits_noise else data

    def adapt(self, point: np.ndarray) -> bool:
        kind, parts = self._build(point, self.sample)
        is_new, was_joined = kind != self._kind, self._joined is not None
        if is_new:
            self._kind, self.parts = kind, parts
        self._joined = None
        if self._may_join and kind in ("stationary", "kalman") and self._are_many_and_short:
            near, far = (self._build(point, self.sample.joined(_JOINED, gap))[1] for gap in (_GAP / 10, _GAP))
            if abs(self._one(point, False, near)[0] - self._one(point, False)[0]) < 1e-9 * self.count:
                self._joined = far
        return is_new or (was_joined and self._joined is None)

    @property
    def _are_many_and_short(self) -> bool:
        series = len(self.sample.edges) - 1
        return len(self.unknowns) > 0 and series >= 8 and len(self.sample) < 2000 * series

    def retreat(self) -> bool:
        self._may_join = False
        return self._joined is not None

    def _one(self, point: np.ndarray, gradient: bool, parts: list[Any] | None = None) -> tuple[float, Any]:
        values, noise = self.model_values(point), self._noise(point, slice(0)) if self.fits_noise else None
        try:
            found = [part(values, noise, gradient=gradient) for part in parts or self._joined or self.parts]
            firsts = [part(values, noise, gradient=gradient) for part in self._firsts]
        except (ValueError, ArithmeticError) as error:
            self._failure = str(error)
            return math.nan, np.full(len(point), np.nan)
        self.count = sum(part.observations for part in found) - len(firsts)
        signed = [(1, part) for part in found] + [(-1, part) for part in firsts]
        value = sum(sign * part for sign, part in signed)
        return value, gradient and sum(sign * self.unknowns.flat(part.gradient) for sign, part in signed)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = zip(*[self._one(point, True) for point in points], strict=True)
        return np.array(values), np.array(slopes)

    def values(self, points: np.ndarray) -> np.ndarray:
        return np.array([self._one(point, False)[0] for point in points])

    def explain(self, point: np.ndarray) -> str:
        self._failure = ""
        self._one(point, False)
        return self._failure

    def _scores(self, point: np.ndarray, series: int) -> np.ndarray:
        """Each observation's standardised innovation; NaN for those that do not count."""
        raise NotImplementedError

    def residuals(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = np.full(self.sample.x.shape, np.nan)
        scores[~np.isnan(self.sample.x)] = np.concatenate(
            [self._scores(point, k) for k in range(len(self.parts))]
        )
        rows = np.flatnonzero(~np.isnan(scores).all(axis=1))
        return rows, normal_cdf(scores[rows])

    def future(self, points: np.ndarray, series: int, t: np.ndarray, repeats: int, seed: int) -> np.ndarray:
        draws = [
            Draws(self._posterior(p, series), t)(repeats, derive_key(seed), k * repeats)
            for k, p in enumerate(points)
        ]
        return np.concatenate(draws).reshape(len(points) * repeats, len(t), -1)


class LinearLikelihood(_Gaussian):
    method = "kalman"

    def __init__(self, study: Study, diffusion: Diffusion) -> None:
        self.study, self.diffusion = study, diffusion
        self.states, self.observed = diffusion.states, tuple(diffusion.seen or ())
        self.unknowns, self.count = (
            with_noise(study, diffusion.unknowns),
            int((~np.isnan(study.sample.x)).sum()),
        )
        self._is_exact = not self.fits_noise and study.sample.noise is None
        if self._is_exact:
            study.sample.check_distinct_times()

    @property
    def noise_scales(self) -> tuple[int, ...]:
        return () if self._is_exact and self.diffusion.is_whole else self.diffusion.noise_scales

    def _build(self, point: np.ndarray, sample: Sample) -> tuple[Any, list[Any]]:
        options, model = self.study.options, self.model_at(point)
        seen = (
            options.get("observe")
            if self.diffusion.seen is None
            else np.eye(self.diffusion.size)[self.diffusion.seen]
        )
        parts = []
        for rows in sample.series:
            data = sample.x[rows], sample.t[rows], None, self._noise(point, rows)
            observed = observed_sde(model, *data, seen, options.get("x0"), options.get("t0"), bridge=False)
            parts.append(SDELikelihood(*observed, options.get("threads")))
        start = parts[0].linear.describe_start()
        self.detail = "given the first values" if self._is_exact and start == "diffuse" else f"start {start}"
        return start, parts

    def starts(self) -> Starts:
        if (
            self._is_exact
            and self.diffusion.is_whole
            and len(self.sample.complete()) > 0.5 * len(self.sample)
        ):
            return exact_starts(self.diffusion)
        starts = hidden_starts(self.diffusion, self.fits_noise, 12)
        if self._is_exact and self.diffusion.is_whole:
            return starts
        # The first start decides whether the model is taken to be stationary, so it should be if any
        # is but the last, which owes nothing to the data's motion.
        first = next(
            (k for k, point in enumerate(starts.points[:-1]) if self._settles(point, starts.sizes)), 0
        )
        return starts._replace(points=np.roll(starts.points, -first, axis=0))

    def _settles(self, point: np.ndarray, sizes: np.ndarray) -> bool:
        try:
            model = self.model_at(self.unknowns.inside(point, sizes))
            return (
                LinearSDE(model, None, None, self.diffusion.problem.span, self.diffusion.size).start
                == "stationary"
            )
        except ValueError:
            return False

    def _posterior(self, point: np.ndarray, series: int, data: Observations | None = None) -> Any:
        linear, seen = self.parts[series].linear, self.parts[series].seen
        system = linear.system(seen, linear.bind(self.model_at(point)))
        return KalmanPosterior(linear, system, self._data(point, series) if data is None else data)

    def _scores(self, point: np.ndarray, series: int) -> np.ndarray:
        return Filter(self._posterior(point, series).smoother.system, self._data(point, series)).innovations()

    def replicas(self, point: np.ndarray, count: int, seed: int) -> list[Sample]:
        values = []
        for number, (rows, part) in enumerate(zip(self.sample.series, self.parts, strict=True)):
            data, head = self._data(point, number), no_observations()
            if part.linear.start == "diffuse":
                head = data.pick(np.array(Filter(self._posterior(point, number).smoother.system, data).head))
            draws = Draws(self._posterior(point, number, head), self.sample.t[rows])(
                count, derive_key(seed, 2 + number)
            )
            values.append(draws.reshape(count, -1, self.diffusion.size) @ part.seen.T)
        return measured(self, self.sample, point, np.concatenate(values, axis=1), seed)


class ProcessLikelihood(_Gaussian):
    """Of a `GaussianProcess`."""

    def __init__(self, study: Study) -> None:
        process, sample = study.model, study.sample
        if sample.x.shape[1] > 1:
            raise ValueError(f"x must have one value for each time, but it has {sample.x.shape[1]} columns")
        if (x0 := study.options.get("x0")) is not None and not is_word(x0, "diffuse"):
            raise ValueError(
                "a Gaussian process has its own start, so x0 can only be 'diffuse', for a likelihood that is "
                "conditional on the first values"
            )
        self._terms = dict(
            zip(process.kernel.params, [t for t in process.kernel.terms for _ in t.params], strict=True)
        )
        ranges = {
            name: Range(0)
            for name, term in self._terms.items()
            if term.is_trusted or process.params[name] > 0
        }
        ranges |= {name: Range(0, 1) for name in self._terms if _stem(name) == "hurst"}
        free = {name: value for name, value in process.params.items() if name not in study.fixed}
        self.study, self.states, self.count = (
            study,
            process.states,
            len(sample) - len(sample.series) * bool(x0),
        )
        self.unknowns = with_noise(study, Unknowns.of(free, ranges))
        if not self.fits_noise and sample.noise is None and not np.any(process.white(sample.t[:1])):
            sample.check_distinct_times()

    @property
    def noise_scales(self) -> tuple[int, ...]:
        is_sigma = np.array([_stem(name) == "sigma" for name in self.unknowns.labels], bool)
        is_mixed = self.fits_noise or self.sample.noise is not None or len(self.study.model.kernel.terms) > 1
        return numbers_of(is_sigma & (self.unknowns.lower == 0) & is_mixed)

    def _build(self, point: np.ndarray, sample: Sample) -> tuple[Any, list[Any]]:
        options, process = self.study.options, self.model_at(point)
        series = [
            read_observations(sample.x[rows, 0], sample.t[rows], None, self._noise(point, rows))
            for rows in sample.series
        ]
        for_fit = len(self.unknowns) > 0
        parts = [
            KernelLikelihood(process, data, options.get("method"), options.get("threads"), for_fit=for_fit)
            for data in series
        ]
        self.method = max(parts, key=lambda part: len(part.data)).method
        if "x0" in options and sample is self.sample:
            self._firsts = [KernelLikelihood(process, data.pick(np.arange(1))) for data in series]
            self.detail = "given the first values"
        self.forecast_points = 60 if self.method == "kalman" or len(sample) < 500 else 16
        return self.method, parts

    def _system(self, process: Any, data: Observations) -> Any:
        return process.system(
            self.study.options.get("method"), len(data), float(centred(process, data).noise.min())
        )

    def _posterior(self, point: np.ndarray, series: int, data: Observations | None = None) -> Any:
        process, data = self.model_at(point), self._data(point, series)
        system = self._system(process, data)
        if system is None:
            return FactoredPosterior(process, data, self.study.options.get("method"))
        return KalmanPosterior(process, system, data)

    def _scores(self, point: np.ndarray, series: int) -> np.ndarray:
        process, data = self.model_at(point), self._data(point, series)
        return self.parts[series].solved(process, centred(process, data)).innovations()

    def doubts(self, point: np.ndarray) -> list[str]:
        values, noise = self.model_values(point), self._noise(point, slice(0)) if self.fits_noise else None
        jitter = max(part(values, noise).jitter for part in self.parts)
        return [
            f"the covariance is singular to rounding, so the fit depends on a jitter of {jitter:.1e}; give noise="
        ] * bool(jitter)

    def replicas(self, point: np.ndarray, count: int, seed: int) -> list[Sample]:
        process, series = self.model_at(point), enumerate(self.sample.series)
        values = [Draws(process, self.sample.t[rows])(count, derive_key(seed, 2 + k)) for k, rows in series]
        return measured(self, self.sample, point, np.concatenate(values, axis=1)[..., None], seed)

    def starts(self) -> Starts:
        sample, names, given = self.sample, list(self.unknowns.shapes), self.unknowns.given
        scales = sample_scales(sample)
        spread, jitter = scales.spread[0], math.sqrt(0.5 * scales.variance[0] * scales.step)
        by_stem = {"mean": sample.x.mean(), "noise": 0.7 * jitter, "sigma": spread, "variance": spread**2}
        by_kernel = {"White": 0.7 * jitter, "Brownian": math.sqrt(scales.variance[0])}
        by_kernel["Fractional"] = (
            math.sqrt(2) * jitter / scales.step ** self.study.model.params.get("hurst", 0.5)
        )
        plain, is_length = given.copy(), np.zeros(len(names), bool)
        for k, name in enumerate(names):
            stem, kernel = _stem(name), type(self._terms.get(name)).__name__
            if kernel != "Function":
                plain[k] = by_stem.get(stem, given[k])
                plain[k] = by_kernel.get(kernel, plain[k]) if stem == "sigma" else plain[k]
                is_length[k] = stem == "lengthscale" and kernel != "Periodic"
                plain[k] = _strongest_period(sample) if stem == "period" else plain[k]
        is_period = np.array([_stem(name) == "period" for name in names], bool)
        lengths = np.geomspace(2 * scales.step, scales.span / 2, 5)[[2, 1, 3, 0, 4]]
        points = [np.where(is_length, length, plain) for length in lengths[: 5 if is_length.any() else 1]]
        points += [np.where(is_period, given, points[0])] * bool(is_period.any())
        points += [np.where(np.isnan(given), plain, given), np.where(is_length | is_period, given, plain)]
        is_simple = len(self.study.model.kernel.terms) == 1 and not is_period.any()
        if not is_simple:
            generator, stays = np.random.default_rng(0), is_period | (self.unknowns.lower < 0)
            for centre in points[:5] * 3:
                points.append(centre * np.where(stays, 1, np.exp(generator.normal(-0.7 * ~is_length, 1.2))))
        sizes = np.where(np.array(names) == "mean", scales.level[0], np.abs(points[0]))
        return Starts(np.array(points), np.where(sizes > 0, sizes, 1), 1 if is_simple else 3)


def _stem(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def _strongest_period(sample: Sample) -> float:
    """Of the first series' increments, which a trend does not swamp."""
    t, x = sample.t[sample.series[0]], sample.x[sample.series[0], 0]
    grid = np.linspace(t[0], t[-1], max(len(t), 8))
    moves = np.diff(np.interp(grid, t, x))
    power = np.abs(np.fft.rfft(moves - moves.mean(), 8 * len(grid)))[12:]
    return float(
        8 * len(grid) * (grid[1] - grid[0]) / (12 + np.argmax(power / np.sqrt(12 + np.arange(len(power)))))
    )
