"""A Gaussian process or a linear SDE, given data."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from itolab.core.checks import one_of
from itolab.core.laws import Distribution, normal_law
from itolab.core.summary import abridged, counted, model_facts
from itolab.gaussian.last_digits import or_nan
from itolab.gaussian.likelihood import LogLikelihood, centred, filtered
from itolab.gaussian.linear_sde import LinearSDE
from itolab.gaussian.moments import Moments
from itolab.gaussian.observations import Observations
from itolab.gaussian.process import GaussianProcess
from itolab.gaussian.smoothing import Chain, Smoother
from itolab.gaussian.system import System
from itolab.sde.start import component_number

if TYPE_CHECKING:
    from itolab.gaussian.factor import Factor
    from itolab.gaussian.samplers import Sampler


class Posterior(Moments):
    """A process given data. Every verb for Gaussian processes takes it, and ``post["V"]`` is one component.

    Attributes
    ----------
    method : ``"kalman"``, ``"toeplitz"``, ``"recursive"`` or ``"dense"``.
    loglik : the log-likelihood of the data, or NaN if rounding decides it.
    error : the error of an approximate state-space form, as a share of the kernel's variance; else 0.
    jitter : the variance that had to be added to each observation; usually 0.
    """

    method: str
    prior: Any
    data: Observations
    loglik: LogLikelihood
    jitter = 0.0

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a posterior cannot be changed")

    @property
    def params(self) -> Mapping[str, Any]:
        return dict(self.prior.model.params) if isinstance(self.prior, LinearSDE) else {}

    def _equations(self) -> str:
        return str((self.prior.model if isinstance(self.prior, LinearSDE) else self.prior).describe())

    def describe(self) -> str:
        return self._equations() + f"\ngiven {counted(len(self.data), 'observation')}" * bool(len(self.data))

    def white(self, t: np.ndarray) -> Any:
        return 0.0 if isinstance(self.prior, LinearSDE) else self.prior.white(t)

    def span(self) -> tuple[float, float]:
        origin = getattr(self.prior, "origin", None)
        ends = [*self.data.t[:1], *self.data.t[-1:], *([] if origin is None else [origin])] or [0.0]
        if min(ends) < max(ends):
            return min(ends), max(ends)
        if isinstance(self.prior, LinearSDE):
            return ends[0], ends[0] + 1
        reach = self.prior.span()[1] / 2
        return ends[0] - reach if self.prior.kernel.is_stationary else min(ends[0], 0), ends[0] + reach

    def observed(self, component: int) -> Observations | None:
        return self.data

    def _headline(self) -> str:
        names, t = ", ".join(abridged(self.states)), self.data.t
        if not len(t):
            return names
        when = f"at {t[0]:.9g}" if t[0] == t[-1] else f"from {t[0]:.9g} to {t[-1]:.9g}"
        return f"{names} given {counted(len(t), 'observation')} {when}"

    def _facts(self) -> dict[str, list[str]]:
        error = f"the state-space form is within {self.error:.1e} of the variance"
        rounding = self.loglik.rounding
        own = f"rounding, which is about {rounding:.0e} here" if rounding > 1e-8 else "rounding only"
        return {
            **model_facts(self._equations(), self.params),
            "start": [self.prior.describe_start() if isinstance(self.prior, LinearSDE) else ""],
            "time": [str(self.epoch or "")],
            "method": [self.method],
            "error": [error if self.error else "" if self.jitter else own],
            "jitter": [f"{self.jitter:.1e} added to each variance" if self.jitter else ""],
            "loglik": [f"{self.loglik:.10g}" if self.loglik.observations else ""],
        }


class FactoredPosterior(Posterior):
    _factor: Factor

    def __init__(self, prior: GaussianProcess, data: Observations, method: str | None = None) -> None:
        from itolab.gaussian.choice import factorisation

        own = centred(prior, data)
        factor = factorisation(prior.kernel, own, method)[1](prior.kernel, own)
        vars(self).update(prior=prior, data=data, _factor=factor, loglik=or_nan(factor.result()))
        vars(self).update(method=factor.method, error=factor.error, jitter=factor.jitter)

    def _mean(self, t: np.ndarray) -> np.ndarray:
        offset = self.prior.offset(t)
        self._factor.check_digits(t, 0)
        return offset + self._factor.mean(t)

    def _variance(self, t: np.ndarray) -> np.ndarray:
        self.prior.kernel.check_times(t.min())
        self._factor.check_digits(t, 1)
        return self._factor.variance(t) + self.white(t)

    def _covariance(self, s: np.ndarray, t: np.ndarray | None) -> np.ndarray:
        self.prior.kernel.check_times(s.min() if t is None else min(s.min(), t.min()))
        self._factor.check_digits(s if t is None else np.append(s, t), 1)
        matrix = self._factor.covariance(s, s if t is None else t)
        if t is None:
            matrix[np.diag_indices(len(s))] += self.white(s)
        return matrix

    def sampler(self, t: np.ndarray, method: str | None) -> Sampler:
        from itolab.gaussian.matrices import check_dense, covariance_factor
        from itolab.gaussian.samplers import FactorSampler

        if method is not None:
            one_of(method, "method, for this posterior,", ["dense"])
        check_dense(len(t), 4, "give fewer times, or condition with method='kalman'")
        self._factor.check_digits(t, 1)
        mean, scale = self._mean(t), self._factor.scale(t)
        return FactorSampler(mean, *covariance_factor(self._factor.covariance(t, t), t, scale))


class KalmanPosterior(Posterior):
    method = "kalman"
    shown: np.ndarray
    smoother: Smoother
    _last: list[Any]

    def __init__(
        self,
        prior: GaussianProcess | LinearSDE,
        system: System,
        data: Observations,
        threads: int | None = None,
    ) -> None:
        is_sde = isinstance(prior, LinearSDE)
        smoother = Smoother(system, data if isinstance(prior, LinearSDE) else centred(prior, data), threads)
        found = smoother.filter
        if found and found.unknown:
            raise ValueError(
                f"the data never reveal where {prior.states[found.unknown[0]]} starts, and the model has no "
                "stationary law to tell; give x0, a state or a normal law, or observe more"
            )
        vars(self).update(prior=prior, data=data, smoother=smoother, error=system.error, _last=[None])
        vars(self).update(states=prior.states, shown=np.eye(system.size) if is_sde else system.seen)
        vars(self).update(
            loglik=or_nan(filtered(found)) if found else LogLikelihood.of(0.0, error=system.error)
        )

    def __getitem__(self, component: str | int) -> KalmanPosterior:
        number, part = component_number(component, self.states, "the subscript"), copy.copy(self)
        vars(part).update(states=self.states[number : number + 1], shown=self.shown[[number]], _last=[None])
        return part

    __iter__ = None

    def observed(self, component: int) -> Observations | None:
        is_own = (self.smoother.system.seen == self.shown[component]).all(axis=1)
        rows = np.flatnonzero(np.broadcast_to(is_own[self.data.channel], len(self.data)))
        return self.data.pick(rows) if len(rows) else None

    def _offset(self, t: np.ndarray) -> Any:
        return 0.0 if isinstance(self.prior, LinearSDE) else self.prior.offset(t)

    def _moment(self, t: np.ndarray, moment: int) -> np.ndarray:
        """The centred mean (0) or the variance (1). One pass gives both, so it is remembered."""
        last = self._last[0]
        if last is None or not np.array_equal(last[0], t):
            order: Any = slice(None) if (t[1:] >= t[:-1]).all() else np.argsort(t)
            last = self._last[0] = t.copy(), order, self.smoother.moments(t[order], self.shown)
        _, order, moments = last
        if self.smoother.is_delicate:
            self.smoother.check_digits(t[order], self.shown, moments, moment)
        values = np.empty((len(t), len(self.shown)))
        values[order] = moments[:, moment]
        return values if len(self.shown) > 1 else values[:, 0]

    def _chain(self, t: np.ndarray, *moments: int) -> Chain:
        """The joint law at increasing times, of which these moments will be used."""
        for moment in moments * self.smoother.is_delicate:
            self._moment(t, moment)
        return self.smoother.chain(t)

    def _mean(self, t: np.ndarray) -> np.ndarray:
        return self._offset(t) + self._moment(t, 0)

    def _variance(self, t: np.ndarray) -> np.ndarray:
        if not isinstance(self.prior, LinearSDE):
            self.prior.kernel.check_times(t.min())
        return self._moment(t, 1) + self.white(t)

    def _covariance(self, s: np.ndarray, t: np.ndarray | None) -> np.ndarray:
        times, places = np.unique(s if t is None else np.append(s, t), return_inverse=True)
        self._offset(times)
        rows, columns = (places, places) if t is None else (places[: len(s)], places[len(s) :])
        chain, shown = self._chain(times, 1), self.shown
        if len(shown) == 1:
            result = chain.covariance(shown[0], shown[0], rows, columns)
            if t is None:
                result[np.diag_indices(len(s))] += self.white(s)
            return result
        result = np.empty((len(rows), len(columns), len(shown), len(shown)))
        for i, j in np.ndindex(result.shape[2:]):
            result[:, :, i, j] = chain.covariance(shown[i], shown[j], rows, columns)
        return result

    def laws(self, t: np.ndarray) -> tuple[list[Distribution], str, float]:
        if len(self.shown) == 1:
            return super().laws(t)
        times, places = np.unique(t, return_inverse=True)
        chain = self._chain(times, 0, 1)
        covariances = chain.leads @ chain.filtered + chain.loadings @ chain.loadings.mT
        covariances = (covariances + covariances.mT) / 2
        return [normal_law(chain.means[k], covariances[k]) for k in places], "exact", self.error

    def sampler(self, t: np.ndarray, method: str | None) -> Sampler:
        from itolab.gaussian.samplers import MarkovSampler

        if method is not None:
            one_of(method, "method, for this posterior,", ["kalman"])
        offset, chain = np.reshape(self._offset(t), (-1, 1)), self._chain(t, 0, 1)
        means = chain.means @ self.shown.T + offset
        system = self.smoother.system
        steps = chain.steps(system.loop_layout(0))
        return MarkovSampler((system.size,), steps, self.shown, means, self.error)


class GaussianSDE(KalmanPosterior):
    """A linear SDE from its start, before any data."""
