"""The likelihoods of a chain in continuous time: seen in full, or only at visits."""

from __future__ import annotations

import numpy as np

from itolab.inference.chains import ChainLikelihood
from itolab.inference.likelihood import Optimum, Starts, Study, numbers_of
from itolab.inference.sample import Sample, distinct_rows

_WORST_CONDITION, _FAINTEST = 1e5, 1e-7
_NUMBERS_AT_ONCE = 2**20


class _Continuous(ChainLikelihood):
    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self.moves, self.exposure = self.moves_among(slice(None)), np.bincount(self.source, self.h, self.size)
        np.fill_diagonal(self.moves, 0)

    def _allowed(self) -> np.ndarray:
        return (self.matrix(np.ones(len(self.unknowns))) > 0) | np.eye(self.size, dtype=bool)

    def _check_moves(self) -> None:
        raise NotImplementedError

    def starts(self) -> Starts:
        """As if each change between visits were one jump."""
        self._check_moves()
        usual = (self.moves.sum() + 1) / self.h.sum() / self.size
        crude = (self.moves[self.free] + 0.5) / (self.exposure[self.free[0]] + 0.5 / usual)
        return Starts(np.array([crude, self.unknowns.given, 3 * crude]), crude)


class FullPaths(_Continuous):
    """Each row is a jump, or if the state is the same, a time until which it had not jumped."""

    method, detail, expects_bounds = "counts", "every jump is seen", True

    def _check_moves(self) -> None:
        self.refuse_impossible(~self._allowed()[self.source, self.target])

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_seen, counts, exposure = self.moves > 0, self.moves[self.free], self.exposure[self.free[0]]
        values = [
            self.moves[is_seen] @ np.log(q[is_seen]) + self.exposure @ q.diagonal()
            for q in map(self.matrix, points)
        ]
        return np.array(values), np.divide(counts, points, out=0 * points, where=counts > 0) - exposure

    def closed_form(self) -> Optimum:
        self._check_moves()
        counts, exposure = self.moves[self.free], self.exposure[self.free[0]]
        point = np.where(exposure > 0, counts / exposure, self.unknowns.given)
        kinds = numbers_of((counts == 0) & (exposure > 0)), numbers_of(exposure == 0)
        return Optimum(point, float(self.values(point[None])[0]), np.nan_to_num(counts / exposure**2), *kinds)

    def closed_intervals(self, optimum: Optimum, z: float) -> np.ndarray:
        """Each rate has a Poisson likelihood of its own, whose crossings are Lambert's function."""
        from scipy.special import lambertw

        counts = self.moves[self.free]
        argument = -np.exp(-1 - z * z / (2 * np.maximum(counts, 1)))
        ends = -counts[:, None] * np.column_stack([lambertw(argument, branch).real for branch in (0, -1)])
        ends[counts == 0] = 0, z * z / 2
        exposure = self.exposure[self.free[0], None]
        return np.divide(ends, exposure, out=np.tile([0, np.inf], (len(ends), 1)), where=exposure > 0)

    def residuals(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the holding times. One that was cut short gets a draw from what it might have been."""
        survival = np.exp(self.matrix(point).diagonal()[self.source] * self.h)
        survival *= np.where(self.source == self.target, np.random.default_rng(0).random(self.count), 1)
        return self.sample.steps.rows, 1 - survival[:, None]

    def replicas(self, point: np.ndarray, count: int, seed: int) -> list[Sample]:
        series, samples = self.simulated(point, count, seed), []
        for k in range(count):
            rows = [paths.events.rows_of(k) for paths in series]
            t = [
                np.concatenate([[p.start], p.events.times[own], [p.end]])
                for p, own in zip(series, rows, strict=True)
            ]
            x = [
                np.concatenate([p.index[k, :1], p.events.index[own], p.index[k, -1:]])
                for p, own in zip(series, rows, strict=True)
            ]
            edges = np.cumsum([0, *map(len, t)])
            samples.append(
                Sample(
                    np.concatenate(t), np.concatenate(x)[:, None].astype(float), edges, np.arange(edges[-1])
                )
            )
        return samples


class Panel(_Continuous):
    """The state is seen at visits. Entry to an ``exact`` state is at that very time, from any other state."""

    method, forecast_points = "panel", 200

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        exact = study.options.get("exact", [])
        self.detail = f"entry to {', '.join(str(self.labels[k]) for k in exact)} timed exactly" * bool(exact)
        # Rounding makes even steps differ in their last digits.
        lengths = np.round(self.h / self.h.max(), 12)
        keys, self._group = distinct_rows(np.column_stack([self.source, self.target, lengths]))
        self._i, self._j = keys[:, :2].T.astype(np.int64)
        self._weights = np.bincount(self._group)
        self._h = np.bincount(self._group, self.h) / self._weights
        self._is_exact = np.isin(self._j, exact) & (self._i != self._j)

    def _check_moves(self) -> None:
        reach = self._allowed().astype(float)
        for _ in range(self.size.bit_length()):
            reach = np.minimum(reach @ reach, 1)
        self.refuse_impossible(reach[self.source, self.target] == 0)

    def _ends(self, q: np.ndarray) -> np.ndarray:
        """For each kind of step, what the law at its end is multiplied by."""
        return np.where(
            self._is_exact[:, None], (q - np.diag(q.diagonal())).T[self._j], np.eye(self.size)[self._j]
        )

    def _by_modes(self, q: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The laws, and the derivative through them; or None if the eigenvectors would lose too many digits."""
        rates, right = np.linalg.eig(q)
        if not np.linalg.cond(right) < _WORST_CONDITION:
            return None
        left, h = np.linalg.inv(right), self._h[:, None]
        decay = np.exp(h * rates)
        before, after = right[self._i], ends @ left.T
        laws = ((before * decay) @ left).real
        chances = (laws * ends).sum(axis=1)
        if not (chances > _FAINTEST * ends.max(axis=1)).all():
            return None
        before = before * (self._weights / chances)[:, None]
        gaps = rates[:, None] - rates
        is_near = np.abs(gaps) * self._h.max() < 1e-5
        apart = ((before * decay).T @ after - before.T @ (after * decay)) / np.where(is_near, 1, gaps)
        alike = ((before * decay * h).T @ after + before.T @ (after * decay * h)) / 2
        return laws, (left.T @ np.where(is_near, alike, apart) @ right.T).real

    def _by_exponentials(self, q: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same from Van Loan's block matrix, which serves any generator."""
        from scipy.linalg import expm

        size, slopes = self.size, np.zeros_like(q)
        lengths, which = np.unique(self._h, return_inverse=True)
        laws, batch = np.empty_like(ends), max(1, _NUMBERS_AT_ONCE // (4 * size * size))
        for first in range(0, len(lengths), batch):
            h, own = (
                lengths[first : first + batch, None, None],
                np.flatnonzero((which >= first) & (which < first + batch)),
            )
            laws[own] = expm(q * h)[which[own] - first, self._i[own]]
            pulls = np.zeros((len(h), size, size))
            np.add.at(
                pulls,
                (which[own] - first, self._i[own]),
                ends[own] * (self._weights[own] / (laws[own] * ends[own]).sum(axis=1))[:, None],
            )
            if not np.isfinite(scale := np.abs(pulls).max(axis=(1, 2), keepdims=True)).all():
                return laws * 0, slopes * np.nan
            blocks = np.block([[q.T * h, pulls / scale], [0 * pulls, q.T * h]])
            slopes += (expm(blocks)[:, :size, size:] * scale * h).sum(axis=0)
        return laws, slopes

    def _laws(self, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._by_modes(q, self._ends(q)) or self._by_exponentials(q, self._ends(q))

    def _one(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        if not np.isfinite(point).all() or point.max(initial=0) * self._h.min() > 1e12:
            return np.nan, point * np.nan
        q, exact = self.matrix(point), self._is_exact
        laws, slopes = self._laws(q)
        chances = np.maximum((laws * self._ends(q)).sum(axis=1), 0)
        slopes = slopes - slopes.diagonal()[:, None]
        np.add.at(slopes.T, self._j[exact], laws[exact] * (self._weights / chances)[exact, None])
        return self._weights @ np.log(chances), slopes[self.free]

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = zip(*map(self._one, points), strict=True)
        return np.array(values), np.array(slopes)

    def _refuse_exact(self, what: str) -> None:
        if self._is_exact.any():
            raise ValueError(
                f"with exact= the data do not say when later visits would have been, so there are no {what}"
            )

    def destinations(self, point: np.ndarray) -> np.ndarray:
        self._refuse_exact("residuals")
        return self._laws(self.matrix(point))[0][self._group]

    def replicas(self, point: np.ndarray, count: int, seed: int) -> list[Sample]:
        self._refuse_exact("replicates")
        return super().replicas(point, count, seed)
