"""Gaussian processes, given by a kernel and a mean."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from itolab.core.checks import one_of, real_number
from itolab.gaussian.forms import MOST_STATES
from itolab.gaussian.functions import elementwise, number_or_function
from itolab.gaussian.kernel import Kernel, as_kernel
from itolab.gaussian.moments import Moments
from itolab.gaussian.system import System, layout_of
from itolab.sde.parameters import own_spelling

if TYPE_CHECKING:
    from itolab.gaussian.posterior import Posterior
    from itolab.gaussian.samplers import Sampler
    from itolab.sde.model import SDE

APPROXIMATION = 1e-6
"""The largest error that a state-space form may have by default, as a share of the variance and of the noise."""

_ALWAYS_DENSE = 1000
_METHODS = ("kalman", "toeplitz", "recursive", "dense")


class GaussianProcess(Moments):
    """A Gaussian process in one variable. It is immutable.

    Parameters
    ----------
    kernel : from `itolab.kernels`, or any function ``k(s, t)``.
    mean : a number, or a function of time.

    >>> import itolab as il
    >>> gp = GaussianProcess(il.kernels.Exponential(sigma=2.0, lengthscale=1.0), mean=np.sin)
    >>> gp.covariance([0, 1]).round(3)
    array([[4.   , 1.472],
           [1.472, 4.   ]])
    """

    kernel: Kernel
    level: float | Callable[..., Any]

    def __init__(self, kernel: Kernel | Callable[..., Any], mean: float | Callable[..., Any] = 0.0) -> None:
        vars(self).update(kernel=as_kernel(kernel), level=number_or_function(mean, "mean"))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a process cannot be changed; use .with_params(...)")

    @staticmethod
    def from_sde(model: SDE, *, x0: Any = None, t0: float | None = None) -> Posterior:
        """A linear SDE as a Gaussian process, with its mean and covariance functions.

        It starts at ``t0``, by default 0, from ``x0`` or the model's own: a state or a normal law. With
        neither, or with ``x0="stationary"``, it is stationary.

        >>> import itolab as il
        >>> gp = GaussianProcess.from_sde(il.SDE.parse("dX = -X*dt + dW"), x0=1.0)
        >>> print(f"{gp.mean(1):.4f} {gp.covariance(1, 2):.4f}")
        0.3679 0.1590
        """
        from itolab.gaussian.conditioning import unconditioned

        return unconditioned(model, x0, t0)

    @property
    def params(self) -> dict[str, float]:
        """The kernel's parameters, and ``mean`` if that is a number."""
        return self.kernel.params | ({} if callable(self.level) else {"mean": self.level})

    def with_params(self, params: Mapping[str, float] | None = None, /, **values: float) -> Self:
        """The same process with some parameters set anew."""
        new = {own_spelling(name, self.params): value for name, value in {**(params or {}), **values}.items()}
        level = real_number(new.pop("mean"), "mean") if "mean" in new else self.level
        return self.with_parts(self.kernel.with_params(new), level)

    def with_parts(self, kernel: Kernel, level: Any) -> Self:
        process = object.__new__(type(self))
        vars(process).update(vars(self), kernel=kernel, level=level)
        return process

    def describe(self) -> str:
        return f"{self.kernel!r}, mean {_named(self.level)}"

    def _headline(self) -> str:
        return self.describe()

    def _facts(self) -> dict[str, list[str]]:
        return {}

    def offset(self, t: np.ndarray) -> Any:
        """The mean: one number if it is constant."""
        if len(t):
            self.kernel.check_times(t.min() if not self.kernel.is_stationary else 0)
        return elementwise(self.level, "the mean", t) if callable(self.level) else self.level

    def _mean(self, t: np.ndarray) -> np.ndarray:
        return np.zeros(len(t)) + self.offset(t)

    def _variance(self, t: np.ndarray) -> np.ndarray:
        variances = self.kernel(t, t)
        if variances.min() < -1e-8 * np.abs(variances).max():
            raise ValueError(
                f"the kernel is not positive semidefinite: it gives the variance {variances.min():.3g} at "
                f"t = {t[variances.argmin()]:g}"
            )
        return np.maximum(variances, 0)

    def _covariance(self, s: np.ndarray, t: np.ndarray | None) -> np.ndarray:
        from itolab.gaussian.matrices import check_kernel, kernel_matrix

        self.kernel.check_times(s.min() if t is None else min(s.min(), t.min()))
        check_kernel(self.kernel, s[:: 1 + len(s) // _ALWAYS_DENSE])
        matrix = kernel_matrix(self.kernel, s, s if t is None else t)
        if t is None:
            matrix[np.diag_indices(len(s))] += self.white(s)
        return matrix

    def row_covariances(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        return self.kernel.shared(s[:, None], t)

    def white(self, t: np.ndarray) -> Any:
        return self.kernel.white(t)

    def span(self) -> tuple[float, float]:
        scales = [
            values.get("period", 0) / 2 or values.get("lengthscale", 0)
            for values in (term.params for term in self.kernel.terms)
        ]
        return 0.0, 8 * max(scales) or 1.0

    def sampler(self, t: np.ndarray, method: str | None) -> Sampler:
        from itolab.gaussian.samplers import prior_sampler

        return prior_sampler(self, t, method)

    def forgets(self) -> bool:
        """Whether the covariance is known to fade with distance."""
        form = self.kernel.form(APPROXIMATION)
        return form is not None and all(block.noise.any() and not block.accumulates for block in form.blocks)

    def tolerance(self, noise: float) -> float:
        """What an approximate form should reach, beside measurement noise of this variance."""
        if not self.kernel.is_approximated:
            return APPROXIMATION
        known = [term for term in self.kernel.terms if term.is_trusted and term.is_stationary]
        variance = (
            float(self.kernel.shared(np.zeros(1), np.zeros(1))[0]) if known and self.kernel.is_trusted else 0
        )
        return APPROXIMATION * min(1, noise / variance if variance else 1) / (2 * len(self.kernel.terms))

    def system(self, method: str | None, count: int, noise: float) -> System | None:
        """The state-space form for ``count`` points, or None if a factorisation is to serve."""
        if method is not None and one_of(method, "method", _METHODS) != "kalman":
            return None
        tolerance = self.tolerance(noise)
        form = self.kernel.form(tolerance)
        if form is None:
            if method:
                raise ValueError(
                    f"method='kalman' needs a state-space form, and {self.kernel!r} has none"
                    + f" within {MOST_STATES} states; a Matern52 in the place of a SquaredExponential takes 3"
                    * ("SquaredExponential" in repr(self.kernel) and self.kernel.is_trusted)
                )
            return None
        if form.error and method is None:
            d, w = form.size, max(len(block.seen) for block in form.blocks)
            is_quicker = count > _ALWAYS_DENSE and d * w * (3 * w + 2 * d) < count * (30 + count / 30)
            if not is_quicker or form.error > APPROXIMATION * min(form.variance, noise):
                return None
        return form.system()


class IndependentNormal(GaussianProcess):
    """Normal values that are independent at different times. Each argument is a number or a function of time.

    >>> import itolab as il
    >>> process = IndependentNormal(mean=np.sin, variance=lambda t: 0.25 * t)
    >>> il.simulate(process, [0, 4], paths=100_000, rng=1).std().round(1)
    array([0., 1.])
    """

    def __init__(self, mean: Any = 0.0, variance: Any = 1.0) -> None:
        super().__init__(_Independent(number_or_function(variance, "variance")), mean)

    def span(self) -> tuple[float, float]:
        return 0.0, 1.0

    def system(self, method: str | None, count: int, noise: float) -> System | None:
        if method is not None and one_of(method, "method", _METHODS) != "kalman":
            return None
        start = functools.partial(_independent_start, self.kernel)
        laws = functools.partial(_independent_laws, self.kernel)
        return System(layout_of(1), None, np.ones((1, 1)), start, varying=laws)


class _Independent(Kernel):
    def __init__(self, variance: Any) -> None:
        vars(self).update(_function=variance, is_stationary=not callable(variance))
        self._set(**({} if callable(variance) else {"variance": variance}))

    def _check(self) -> None:
        if self._values and real_number(self._values["variance"], "variance") < 0:
            raise ValueError(f"variance must be 0 or more, got {self._values['variance']:g}")

    def at(self, t: np.ndarray) -> np.ndarray:
        if self._values:
            return np.full(t.shape, self._values["variance"])
        values = elementwise(self._function, "the variance", t)
        if values.min() < 0:
            raise ValueError(
                f"variance must be 0 or more, but it is {values.min():g} at t = {t.flat[values.argmin()]:g}"
            )
        return values

    def shared(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        return self.at(s) * (s == t)

    def __repr__(self) -> str:
        return f"independent values of variance {_named(self._values.get('variance', self._function))}"


def _independent_start(kernel: Any, time: float) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(1), kernel.at(np.array([[time]]))


def _independent_laws(kernel: Any, times: np.ndarray) -> np.ndarray:
    return kernel.at(times[1:])[:, None, None] * np.array([0.0, 1.0, 0.0])


def _named(value: Any) -> str:
    if not callable(value):
        return f"{value:.10g}"
    name = getattr(value, "__name__", "")
    return f"{name if name.isidentifier() else 'f'}(t)"


def as_process(process: Any) -> Any:
    """A kernel stands for its process with mean zero."""
    return GaussianProcess(process) if isinstance(process, Kernel) else process
