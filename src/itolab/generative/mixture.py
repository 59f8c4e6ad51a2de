"""A Gaussian mixture, which stays one under every schedule, so its score is known exactly."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from itolab.core.checks import positive_integer, real_array
from itolab.core.laws import Distribution, normal_law
from itolab.engine.frameworks import Array, framework_of, namespace
from itolab.generative.schedules import Schedule, checked_schedule
from itolab.random.seeds import Seed

_IN_CACHE = 15_000


class GaussianMixture(Distribution):
    """The law of a number, or of a vector whose components lie along the last axis.

    Parameters
    ----------
    weights : one for each part; they are scaled to sum to one.
    means : ``(parts,)`` for a number and ``(parts, d)`` for a vector.
    sd : one for all, one for each part, or ``(parts, d)``.
    cov : in place of ``sd``, ``(parts, d, d)``.

    >>> data = GaussianMixture([0.3, 0.7], [-2, 1], sd=[0.5, 0.2])
    >>> float(data.score(1.2).round(6))
    -5.0
    """

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        sd: ArrayLike | None = None,
        *,
        cov: ArrayLike | None = None,
    ) -> None:
        shares, self.means = real_array(weights, "weights"), real_array(means, "means").copy()
        if shares.ndim != 1 or shares.min() <= 0:
            raise ValueError(f"weights must be a list of positive numbers, got {weights!r:.60}")
        if self.means.ndim not in (1, 2) or len(self.means) != len(shares):
            raise ValueError(
                f"means must have shape ({len(shares)},) or ({len(shares)}, d), got {self.means.shape}"
            )
        self.weights, self._centres = shares / shares.sum(), self.means.reshape(len(shares), -1)
        self.covariances = _covariances(sd, cov, *self._centres.shape)
        self._variances, self._turns = np.diagonal(self.covariances, 0, 1, 2).copy(), None
        self._origins = self._centres
        if np.count_nonzero(self.covariances) > np.count_nonzero(self._variances):
            self._variances, axes = np.linalg.eigh(self.covariances)
            self._turns = axes.mT.copy()  # each part's principal axes, as rows
            self._origins = (self._turns @ self._centres[:, :, None])[:, :, 0]
        if self._variances.min() <= 0:
            raise ValueError("each covariance must be positive definite")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.means.shape[1:]

    def __repr__(self) -> str:
        return (
            f"GaussianMixture(weights={self.weights.round(4).tolist()}, means={self.means.round(4).tolist()})"
        )

    def noised(self, schedule: Schedule, t: float) -> GaussianMixture:
        """The law of ``alpha(t) data + sigma(t) noise``."""
        alpha, sigma = checked_schedule(schedule).alpha(t), schedule.sigma(t)
        spread = alpha**2 * self.covariances + sigma**2 * np.eye(self._centres.shape[1])
        return GaussianMixture(self.weights, alpha * self.means, cov=spread)

    def score_under(self, schedule: Schedule) -> Callable[[Array, Array], Array]:
        """The exact ``score(t, x)`` of the noised data, for one state or a batch in any framework."""
        return functools.partial(self._noised_score, checked_schedule(schedule))

    def _noised_score(self, schedule: Schedule, t: Array, x: Array) -> Array:
        return self._evaluate(self._scores, schedule.alpha(t), schedule.sigma(t), x)

    def score(self, x: Array) -> Array:
        return self._evaluate(self._scores, 1.0, 0.0, _points(x))

    def logpdf(self, x: Array) -> Array:
        return self._evaluate(self._logs, 1.0, 0.0, _points(x))

    def _evaluate(self, on_columns: Callable[..., Array], alpha: Array, sigma: Array, x: Array) -> Array:
        """Points go along the last axis, where loops are quick. It is plain enough to be traced and compiled."""
        xp, size = namespace(x, alpha), self._centres.shape[1]
        if self.shape and x.shape[-1:] != self.shape:
            raise ValueError(
                f"x must hold the mixture's {self.shape[0]} components along its last axis, got {x.shape}"
            )
        if np.ndim(alpha) or np.ndim(sigma):
            x = x + 0 * (alpha + sigma)
            alpha, sigma = (xp.reshape(0 * x + each, (-1, size))[:, 0] for each in (alpha, sigma))
        outer, columns = np.shape(x)[: np.ndim(x) - len(self.shape)], xp.reshape(x, (-1, size)).T
        step = max(_IN_CACHE // self._centres.size, 64)
        if type(columns) is np.ndarray and columns.shape[1] > step and not np.ndim(alpha):
            blocks = (columns[:, first : first + step] for first in range(0, columns.shape[1], step))
            value = np.concatenate([on_columns(alpha, sigma, block.copy()).T for block in blocks])
        else:
            value = on_columns(alpha, sigma, columns.copy() if type(columns) is np.ndarray else columns).T
        return value.reshape(np.shape(x) if on_columns == self._scores else outer)[()]

    def _parts(self, alpha: Array, sigma: Array, x: Array) -> tuple[Array, Array, Array]:
        """The largest term's logarithm, each term over that, and each part's score along its own axes."""
        xp, array = namespace(x), framework_of(x).array
        variance = alpha**2 * array(self._variances[:, :, None]) + sigma**2
        if self._turns is not None:
            x = (array(self._turns.reshape(-1, len(x))) @ x).reshape(*self._centres.shape, -1)
        offset = alpha * array(self._origins[:, :, None]) - x
        pull = offset / variance
        levels = array(np.log(self.weights)[:, None]) - 0.5 * xp.log(2 * math.pi * variance).sum(1)
        logs = levels - 0.5 * (offset * pull).sum(1)
        top = xp.amax(logs, 0)
        return top, xp.exp(logs - top), pull

    def _logs(self, alpha: Array, sigma: Array, x: Array) -> Array:
        top, terms, _ = self._parts(alpha, sigma, x)
        return (top + namespace(x).log(terms.sum(0)))[None]

    def _scores(self, alpha: Array, sigma: Array, x: Array) -> Array:
        _, terms, pull = self._parts(alpha, sigma, x)
        if self._turns is None:
            return (pull * terms[:, None]).sum(0) / terms.sum(0)
        back = framework_of(x).array(self._turns.reshape(-1, len(x)).T)
        return back @ (pull * terms[:, None]).reshape(self._centres.size, -1) / terms.sum(0)

    def pdf(self, x: Array) -> Array:
        return namespace(x).exp(self.logpdf(x))

    def cdf(self, x: Array) -> Any:
        spreads = self.covariances if self.shape else self.covariances[:, 0, 0]
        parts = map(normal_law, self.means, spreads)
        return sum(weight * part.cdf(_points(x)) for weight, part in zip(self.weights, parts, strict=True))

    def mean(self) -> Any:
        return self.weights @ self.means

    def cov(self) -> Any:
        offsets = self._centres - self.weights @ self._centres
        total = np.tensordot(self.weights, self.covariances + offsets[:, :, None] * offsets[:, None], 1)
        return total if self.shape else total.item()

    def marginal(self, component: int) -> GaussianMixture:
        sd = np.sqrt(self.covariances[:, component, component])
        return GaussianMixture(self.weights, self._centres[:, component], sd)

    def sample(self, count: int, rng: Seed = None) -> np.ndarray:
        generator, count = np.random.default_rng(rng), positive_integer(count, "count")
        parts = generator.choice(len(self.weights), count, p=self.weights)
        x = generator.standard_normal((count, self._centres.shape[1]))
        x *= np.sqrt(self._variances).take(parts, axis=0)
        for k, turn in enumerate(() if self._turns is None else self._turns):
            rows = np.flatnonzero(parts == k)
            x[rows] = x.take(rows, axis=0) @ turn
        x += self._centres.take(parts, axis=0)
        return x.reshape(count, *self.shape)

    def rvs(self, size: int = 1, random_state: Seed = None) -> np.ndarray:
        """`sample` under SciPy's name, so that the mixture serves as an ``x0``."""
        return self.sample(size, random_state)


def _points(x: Any) -> Array:
    return np.asarray(x, float) if isinstance(x, list | tuple | int) or hasattr(x, "to_numpy") else x


def _covariances(sd: Any, cov: Any, parts: int, size: int) -> np.ndarray:
    if (sd is None) == (cov is None):
        raise ValueError("give either sd or cov")
    if cov is not None:
        matrices = real_array(cov, "cov")
        if matrices.shape != (parts, size, size) or not np.allclose(matrices, matrices.mT):
            raise ValueError(
                f"cov must hold {parts} symmetric ({size}, {size}) matrices, got shape {matrices.shape}"
            )
        return matrices.copy()
    widths = real_array(sd, "sd")
    if widths.shape not in ((), (parts,), (parts, size)) or widths.min() <= 0:
        raise ValueError(
            f"sd must be positive, and one number, one for each part, or ({parts}, {size}); got {sd!r:.60}"
        )
    return np.broadcast_to(np.atleast_1d(widths).T, (size, parts)).T[:, :, None] ** 2 * np.eye(size)
