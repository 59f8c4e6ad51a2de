"""The likelihood of a chain in discrete time: its counts, and across gaps their expected values."""

from __future__ import annotations

from typing import Any

import numpy as np

from itolab.core.errors import FitError
from itolab.inference.chains import ChainLikelihood
from itolab.inference.likelihood import Optimum, Study, numbers_of

_MOST_ROUNDS, _MOST_DIFFERENCED = 5000, 400


class Sequences(ChainLikelihood):
    method, expects_bounds = "counts", True

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        if (self.h == 1).all():
            self.lags, self.counts = np.broadcast_to(1, self.count), {1: self.moves_among(slice(None))}
        else:
            self.lags = np.rint(self.h).astype(np.int64)
            if np.abs(self.lags - self.h).max() > 1e-9 or not self.lags.all():
                raise ValueError(
                    "a MarkovChain's times count its steps, so they must be whole numbers apart; or fit an il.CTMC"
                )
            self.counts = {lag: self.moves_among(self.lags == lag) for lag in np.unique(self.lags).tolist()}
        self._room = 1 - self.base.sum(axis=1)
        if self._room.min() < -1e-12:
            raise ValueError(
                f"the fixed probabilities from {self.labels[self._room.argmin()]} sum to more than 1"
            )
        self.detail = "with expected counts across gaps" * (list(self.counts) != [1])

    @property
    def freedom(self) -> int:
        return len(self.unknowns) - len(np.unique(self.free[0]))

    def _one(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        matrix, size, value = self.matrix(point), self.size, 0.0
        slopes = np.zeros_like(matrix)
        for lag, counts in self.counts.items():
            power, is_seen = np.linalg.matrix_power(matrix, lag), counts > 0
            value += counts[is_seen] @ np.log(power[is_seen])
            pull = np.divide(counts, power, out=np.zeros_like(power), where=is_seen)
            if lag > 1:
                # The corner of this power is the derivative of the matrix's own.
                pull = np.linalg.matrix_power(np.block([[matrix.T, pull], [0 * pull, matrix.T]]), lag)[
                    :size, size:
                ]
            slopes += pull
        return value, slopes[self.free]

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = zip(*map(self._one, points), strict=True)
        return np.array(values), np.array(slopes)

    def _by_row(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.free[0], values, self.size)[self.free[0]]

    def _shares(self, weights: np.ndarray) -> np.ndarray:
        return weights / self._by_row(weights) * self._room[self.free[0]]

    def closed_form(self) -> Optimum:
        given = point = self._shares(self.unknowns.given)
        if not np.isfinite(self._one(point)[0]):
            self.refuse_impossible(self.destinations(point)[np.arange(self.count), self.target] == 0)
        if self.detail and 1 in self.counts:
            point = self._shares(self.counts[1][self.free] + given)
        for _ in range(_MOST_ROUNDS):
            expected, before = point * self._one(point)[1], point
            self._totals = self._by_row(expected)
            point = np.where(self._totals > 0, self._shares(expected), given)
            if not self.detail or np.abs(point - before).max() < 1e-11:
                break
        else:
            if np.abs(point - before).max() > 1e-6:
                raise FitError(
                    "the expected counts did not settle; the data have too few neighbouring values"
                )
        room, is_unseen = self._room[self.free[0]], self._totals == 0
        is_edge = ((point < 1e-9) | (point > room - 1e-9)) & ~is_unseen
        variances = np.where(
            is_edge | is_unseen, 0, point * (room - point) / np.maximum(self._totals, 1e-300)
        )
        if self.detail and 0 < np.count_nonzero(variances) <= _MOST_DIFFERENCED:
            variances = self._observed_variances(point, variances)
        kinds = numbers_of(is_edge), numbers_of(is_unseen | np.isinf(variances))
        return Optimum(point, float(self._one(point)[0]), variances, *kinds)

    def _observed_variances(self, point: np.ndarray, complete: np.ndarray) -> np.ndarray:
        """Gaps hide moves, so the information is less than the counts suggest."""
        inside = np.flatnonzero(complete)
        rows, units = self.free[0][inside], np.eye(len(point))[inside]
        tangents = (units[1:] - units[:-1])[rows[1:] == rows[:-1]]
        nudge = 1e-4 * point[inside].min()
        information = (
            (self(point - nudge * tangents)[1] - self(point + nudge * tangents)[1]) @ tangents.T / (2 * nudge)
        )
        values, vectors = np.linalg.eigh(information)
        variances = (tangents.T @ vectors) ** 2 @ (1 / np.maximum(values, 1e-12))
        return np.where(variances > 1e4, np.inf, variances)

    def _effective(self, optimum: Optimum) -> np.ndarray:
        """How many independent trials would give each probability its variance."""
        point, room = optimum.point, self._room[self.free[0]]
        self._totals = self._by_row(point * self._one(point)[1])
        return np.divide(
            point * (room - point), optimum.covariance, out=self._totals.copy(), where=optimum.covariance > 0
        )

    def closed_intervals(self, optimum: Optimum, z: float) -> np.ndarray:
        """Wilson's."""
        room, trials = self._room[self.free[0]], self._effective(optimum)
        p = optimum.point / room
        centre, reach = trials * p + z * z / 2, z * np.sqrt(np.maximum(trials * p * (1 - p), 0) + z * z / 4)
        return (
            np.clip(np.column_stack([centre - reach, centre + reach]) / (trials + z * z)[:, None], 0, 1)
            * room[:, None]
        )

    def full_covariance(self, optimum: Optimum) -> np.ndarray:
        """With the correlations of a multinomial law within each row."""
        p, rows = optimum.point / self._room[self.free[0]], self.free[0]
        odds = np.sqrt(np.divide(np.nan_to_num(optimum.covariance) * p, 1 - p, out=0 * p, where=p < 1))
        matrix = -np.outer(odds, odds) * (rows == rows[:, None])
        np.fill_diagonal(matrix, optimum.covariance)
        return matrix

    def destinations(self, point: np.ndarray) -> np.ndarray:
        powers = np.array([np.linalg.matrix_power(self.matrix(point), lag) for lag in self.counts])
        return powers[np.searchsorted(list(self.counts), self.lags), self.source]

    def draws(self, fit: Any, count: int, seed: int) -> np.ndarray:
        point, generator = fit.optimum.point, np.random.default_rng(seed)
        weights = point * (1 + self._by_row(point * self._effective(fit.optimum)))
        return np.array([self._shares(generator.gamma(weights) + 1e-300) for _ in range(count)])
