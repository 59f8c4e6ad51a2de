"""Log-likelihoods and their gradients.

A fit builds a `KernelLikelihood` or an `SDELikelihood` once, which makes every check, and then calls it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from itolab.core.loglik import LogLikelihood
from itolab.gaussian.equilibrium import stationary_derivative
from itolab.gaussian.filtering import Filter, Trace
from itolab.gaussian.functions import central_difference, is_nonzero
from itolab.gaussian.kernel import IMAGINARY_STEP, Kernel
from itolab.gaussian.last_digits import determined
from itolab.gaussian.linear_sde import LinearSDE, rates_with_slopes
from itolab.gaussian.observations import Observations
from itolab.gaussian.process import GaussianProcess
from itolab.gaussian.system import unpacked


def centred(process: GaussianProcess, data: Observations) -> Observations:
    """The data less the mean, with the kernel's white noise counted as theirs."""
    offset, white = process.offset(data.t), process.white(data.t)
    changes = {"y": data.y - offset} if is_nonzero(offset) else {}
    changes |= {"noise": data.noise + white} if is_nonzero(white) else {}
    return data.replace(offset=offset, **changes) if changes else data


def filtered(found: Filter) -> LogLikelihood:
    return LogLikelihood.of(
        found.loglik, observations=found.used, error=found.system.error, rounding=found.rounding()
    )


class KernelLikelihood:
    """Of a `GaussianProcess`. The method is chosen once, at the parameters that it has."""

    def __init__(
        self,
        process: GaussianProcess,
        data: Observations,
        method: str | None = None,
        threads: int | None = None,
        *,
        for_fit: bool = False,
    ) -> None:
        self.process, self.data, self.threads, self.params = process, data, threads, process.params
        self._centred = own = centred(process, data)
        self._system, self.method = process.system(method, len(data), own.least_noise), "kalman"
        if self._system is None:
            from itolab.gaussian.choice import factorisation

            self.method, self._factorise = factorisation(process.kernel, own, method, for_fit=for_fit)

    def __call__(
        self, values: Mapping[str, float] | None = None, noise: Any = None, *, gradient: bool = False
    ) -> LogLikelihood:
        """With some parameters or the noise's standard deviation set anew. They are not checked."""
        process, data, own = self.process, self.data, self._centred
        if values or noise is not None:
            params = {**self.params, **(values or {})}
            kernel = process.kernel.with_values(iter(params.values()))
            process = process.with_parts(kernel, params.get("mean", process.level))
            data = data if noise is None else data.with_noise(noise)
            own = centred(process, data)
        found = self.solved(process, own)
        result = found.result() if self._system is None else determined(filtered(found), own)
        if gradient:
            slopes, scores = found.derivatives() if self._system is None else _kalman_slopes(process, found)
            slopes = slopes + _white_slopes(process.kernel, data.t, scores[:, 1])
            result.gradient = dict(zip(process.kernel.params, slopes.tolist(), strict=True))
            if "mean" in self.params:
                result.gradient["mean"] = -float(scores[:, 0].sum())
            if data.given_noise is not None:
                result.gradient["noise"] = data.noise_derivative(scores[:, 1])
        return result

    def solved(self, process: GaussianProcess, own: Observations) -> Any:
        """The `Filter` or the `Factor` of a process like its own, for its data less that one's mean."""
        if self._system is None:
            return self._factorise(process.kernel, own)
        system = self._system if own is self._centred and process is self.process else None
        system = system or process.system("kalman", len(own), own.least_noise)
        assert system is not None
        return Filter(system, own, threads=self.threads)

    def determined(self, *, gradient: bool = False) -> LogLikelihood:
        """At the process's own parameters, and refused if it needs the jitter that a fit may pass through."""
        return determined(self(gradient=gradient), self._centred)


def _kalman_slopes(process: GaussianProcess, found: Filter) -> tuple[np.ndarray, np.ndarray]:
    kernel, layout = process.kernel, found.system.layout
    slopes, w = np.zeros(len(kernel.params)), layout[0, 2]
    if found.system.rates is None:  # independent values, whose laws hold their variance
        pulls = found.derivatives(lambda trace, pulls: np.add(slopes, pulls[:, 0, 1].sum(), out=slopes))
        return slopes + pulls.covariance[0, 0], pulls.scores
    pulls = found.derivatives()
    drift, noise = unpacked(pulls.rates[:, :w], layout), unpacked(pulls.rates[:, w:-1], layout)
    weights = np.array([drift, noise, pulls.covariance, pulls.covariance * found.first])
    tolerance = process.tolerance(found.data.least_noise)
    for k in range(len(slopes)):
        form = kernel.nudged(k).form(tolerance)
        if form and form.blocks:
            slopes[k] = np.vdot(weights, form.matrices().imag) / IMAGINARY_STEP
    return slopes, pulls.scores


def _white_slopes(kernel: Kernel, t: np.ndarray, by_variance: np.ndarray) -> Any:
    if not is_nonzero(kernel.white(t[:1])) and not is_nonzero(kernel.white(t[-1:])):
        return 0.0

    def total(other: Kernel) -> Any:
        white = other.white(t)
        return white @ by_variance if np.ndim(white) else white * by_variance.sum()

    if not kernel.is_trusted:
        return [
            central_difference(lambda x, name=name: total(kernel.with_params({name: x})), value)  # type: ignore[misc]
            for name, value in kernel.params.items()
        ]
    return [total(kernel.nudged(k)).imag / IMAGINARY_STEP for k in range(len(kernel.params))]


class SDELikelihood:
    """Of a linear SDE, seen through a matrix. The kind of start is chosen once, at the model's parameters."""

    def __init__(
        self, linear: LinearSDE, seen: np.ndarray, data: Observations, threads: int | None = None
    ) -> None:
        self.linear, self.seen, self.data, self.threads = linear, seen, data, threads
        self.params = {
            name: np.asarray(value, float)[()]
            for name, value in linear.model.params.items()
            if isinstance(value, int | float | np.ndarray) and not isinstance(value, bool)
        }
        self._symbols = [
            f"{name}[{k}]" if np.ndim(value) else name
            for name, value in self.params.items()
            for k in range(np.size(value))
        ]
        self._has_graph: bool | None = None

    def _flat(self, values: Mapping[str, Any]) -> np.ndarray:
        return np.array(
            [x for name, own in self.params.items() for x in np.ravel(values.get(name, own))], float
        )

    def _named(self, flat: np.ndarray) -> dict[str, Any]:
        named, first = {}, 0
        for name, own in self.params.items():
            part = flat[first : (first := first + own.size)]
            named[name] = part.reshape(own.shape) if own.ndim else float(part[0])
        return named

    def _rebuilt(self, flat: np.ndarray) -> Any:
        """The problem, from reading the model again. A step past the end of a parameter's range is allowed."""
        model, named = self.linear.model, self._named(flat)
        changed = {name: value for name, value in named.items() if np.any(value != self.params[name])}
        return self.linear.bind(model.replace(ranges=None).with_params(changed))

    def _graph_follows(self) -> bool:
        """Whether all that the parameters decide is in the graph. A correlation, for one, is not."""
        if self._has_graph is None:
            own = self._flat({})
            moved = own - np.where(own, own, 1) * np.linspace(1e-3, 2e-3, len(own))
            self._has_graph = self.linear.is_constant and len(own) > 0
            try:
                if self._has_graph:
                    truth = self.linear.rates(self._rebuilt(moved))
                    self._has_graph = bool(np.allclose(self._by_graph(moved)[0], truth, rtol=1e-12, atol=0))
            except ValueError:
                self._has_graph = False
        return self._has_graph

    def _by_graph(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rates_with_slopes(self.linear.problem, dict(zip(self._symbols, flat.tolist(), strict=True)))

    def __call__(
        self, values: Mapping[str, Any] | None = None, noise: Any = None, *, gradient: bool = False
    ) -> LogLikelihood:
        """With some parameters or the noise's standard deviation set anew. They are not checked."""
        linear, flat, slopes = self.linear, self._flat(values or {}), None
        data = self.data if noise is None else self.data.with_noise(noise)
        if (values or gradient) and self._graph_follows():
            rates, slopes = self._by_graph(flat)
            system = linear.system(self.seen, rates=rates)
        else:
            system = linear.system(self.seen, self._rebuilt(flat) if values else None)
        found = Filter(system, data, threads=self.threads)
        result = determined(filtered(found), data)
        if gradient:
            by_params, scores = (self._constant if linear.is_constant else self._varying)(found, flat, slopes)
            result.gradient = self._named(by_params)
            if data.given_noise is not None:
                result.gradient["noise" if "noise" not in self.params else "noise="] = data.noise_derivative(
                    scores[:, 1]
                )
        return result

    def _differences(self, function: Any, flat: np.ndarray) -> np.ndarray:
        def slope(k: int) -> Any:
            return central_difference(
                lambda x: function(self._rebuilt(np.where(np.arange(len(flat)) == k, x, flat))), flat[k], 1e-4
            )

        return np.array([slope(k) for k in range(len(flat))])

    def _constant(self, found: Filter, flat: np.ndarray, slopes: Any) -> tuple[np.ndarray, np.ndarray]:
        pulls, system = found.derivatives(), found.system
        by_rates = pulls.rates
        if self.linear.start == "stationary":
            assert system.rates is not None
            assert system.start is not None
            by_rates += stationary_derivative(system.rates, system.start(0), pulls.mean, pulls.covariance)
        if slopes is None:
            slopes = self._differences(self.linear.rates, flat)
        return slopes.reshape(len(flat), by_rates.size) @ by_rates.ravel(), pulls.scores

    def _varying(self, found: Filter, flat: np.ndarray, slopes: Any) -> tuple[np.ndarray, np.ndarray]:
        total = np.zeros(len(flat))

        def visit(trace: Trace, pulls: np.ndarray) -> None:
            def weighted(problem: Any) -> Any:
                laws = np.empty_like(pulls)
                self.linear.system(self.seen, problem).steps(0, 0).fill(trace.previous, trace.events.t, laws)
                return np.vdot(laws, pulls)

            total[:] += self._differences(weighted, flat)

        return total, found.derivatives(visit).scores
