"""What every kernel can do: add, multiply, name its parameters and become a linear system."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from itolab.core.checks import positive_number, real_array, real_number
from itolab.core.process import Process
from itolab.gaussian import forms
from itolab.gaussian.functions import central_difference, elementwise, is_nonzero
from itolab.sde.parameters import own_spelling, wanted_by

if TYPE_CHECKING:
    from itolab.gaussian.conversion import StateSpaceModel
    from itolab.gaussian.factor import Factorise

IMAGINARY_STEP = 1e-30
"""``f(x + ih) = f(x) + ih f'(x)`` to rounding, since nothing is subtracted."""

_MOST_TERMS = 64


class Kernel(Process):
    """A covariance function. ``k(s, t)`` broadcasts its times, and ``+`` and ``*`` make new kernels.

    Given to a verb, a kernel stands for the Gaussian process with mean zero.
    """

    kind = "gaussian"
    is_stationary = True
    is_trusted = True
    """Whether it is positive semidefinite by construction."""

    is_approximated = False
    """Whether its `form` depends on the tolerance."""

    __array_ufunc__: ClassVar[None] = None
    _values: dict[str, Any]

    def __call__(self, s: ArrayLike, t: ArrayLike) -> Any:
        s, t = real_array(s, "s"), real_array(t, "t")
        self.check_times(min(s.min(), t.min()))
        return (self.shared(s, t) + self.white(s) * (s == t))[()]

    @property
    def terms(self) -> tuple[Kernel, ...]:
        """The simple kernels in it, from left to right."""
        return (self,)

    @property
    def params(self) -> dict[str, float]:
        """In a sum or a product each name ends in its term's number, as in ``sigma_2``."""
        return dict(self._values)

    def with_params(self, params: Mapping[str, float] | None = None, /, **values: float) -> Self:
        """The same kernel with some parameters set anew."""
        known = self.params
        known |= {own_spelling(name, known): value for name, value in {**(params or {}), **values}.items()}
        kernel = self.with_values(iter(known.values()))
        for term in kernel.terms:
            term._check()
        return kernel

    def to_sde(self, tol: float = 1e-6) -> StateSpaceModel:
        """The linear SDE whose first component is this process, started from its stationary law.

        The squared exponential and periodic kernels are approximated to ``tol`` times their variance, and
        the result's ``error`` says how closely. The others are exact.

        >>> import itolab as il
        >>> il.kernels.Matern32(sigma=1.0, lengthscale=3**0.5).to_sde().drift_matrix
        array([[ 0.,  1.],
               [-1., -2.]])
        """
        from itolab.gaussian.conversion import state_space_model

        return state_space_model(self, positive_number(tol, "tol"))

    def plot(self, t: ArrayLike | None = None, kind: str = "paths", **options: Any) -> Any:
        """Draw its process with mean zero, as `GaussianProcess.plot` does."""
        from itolab.gaussian.process import GaussianProcess

        return GaussianProcess(self).plot(t, kind, **options)

    def __add__(self, other: Any) -> Kernel:
        is_nothing = isinstance(other, int) and other == 0  # what sum() starts from
        return self if is_nothing else Sum(self, as_kernel(other))

    def __radd__(self, other: Any) -> Kernel:
        return self if isinstance(other, int) and other == 0 else Sum(as_kernel(other), self)

    def __mul__(self, other: Any) -> Kernel:
        return Product(self, as_kernel(other))

    def __rmul__(self, other: Any) -> Kernel:
        return Product(as_kernel(other), self)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value:.10g}" for name, value in self._values.items())
        return f"{type(self).__name__}({values})"

    # What the solvers use. None of it checks its input.

    def shared(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        """The covariance without its white noise."""
        raise NotImplementedError

    def white(self, t: Any) -> Any:
        """The variance that is drawn anew for each value, even at a repeated time."""
        return 0.0

    def form(self, tolerance: float) -> forms.Form | None:
        """The state-space form of `shared`, if it has one."""
        return None

    def recursion(self, t: np.ndarray) -> Factorise | None:
        """A way of its own to factorise its matrix at these sorted times in linear time, if it has one."""
        return None

    def with_values(self, values: Iterator[Any]) -> Self:
        """With the next values, in the order of `params`."""
        kernel = object.__new__(type(self))  # several times quicker than copy.copy
        vars(kernel).update(vars(self), _values={name: next(values) for name in self._values})
        return kernel

    def nudged(self, number: int) -> Self:
        """With an imaginary step in one parameter."""
        values = enumerate(self.params.values())
        return self.with_values(value + IMAGINARY_STEP * 1j if k == number else value for k, value in values)

    def pull(self, s: np.ndarray, t: np.ndarray, weights: np.ndarray) -> list[float]:
        """The derivative of the weighted sum of `shared` in each parameter."""
        slopes = (self.nudged(k).shared(s, t).imag for k in range(len(self._values)))
        return [float((slope * weights).sum()) / IMAGINARY_STEP for slope in slopes]

    def check_times(self, earliest: float) -> None:
        """Refuse a time at which the process does not exist."""

    def _set(self, **values: Any) -> None:
        self._values = values
        self._check()

    def _check(self) -> None:
        for name, value in self._values.items():
            self._values[name] = (real_number if name == "sigma" else positive_number)(value, name)
        if self._values["sigma"] < 0:
            raise ValueError(f"sigma is a standard deviation, so it must be 0 or more; got {self.sigma:g}")

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_values", ()):
            return self._values[name]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"a kernel cannot be changed; use .with_params({name}=...)")
        super().__setattr__(name, value)


class Constant(Kernel):
    """``sigma²``: a random level. A number ``c`` in a sum or a product means ``Constant(sqrt(c))``."""

    def __init__(self, sigma: float = 1.0) -> None:
        self._set(sigma=sigma)

    def shared(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        return np.full(np.broadcast(s, t).shape, self.sigma**2)

    def form(self, tolerance: float) -> forms.Form:
        return forms.constant(self.sigma**2)


class Function(Kernel):
    """Any function ``k(s, t)``, with parameters by name. It is checked to be a covariance where it is used.

    ``stationary=True`` promises that it depends on ``s - t`` alone, which is far quicker on even times.

    >>> cauchy = Function(lambda s, t, width: 1 / (1 + ((s - t) / width) ** 2), width=2.0)
    >>> float(cauchy(0, 2))
    0.5
    """

    is_trusted = False

    def __init__(self, function: Callable[..., Any], /, *, stationary: bool = False, **params: float) -> None:
        if not callable(function):
            raise TypeError(f"function must be a function k(s, t), got a {type(function).__name__}")
        wanted = wanted_by(function, "a kernel", ("s", "t"))
        if missing := [name for name in wanted.required if name not in params]:
            raise ValueError(
                f"the kernel has no value for {missing[0]}; write il.kernels.Function(k, {missing[0]}=1.0)"
            )
        vars(self).update(function=function, is_stationary=stationary)
        self._set(**{own_spelling(name, wanted.accepted): value for name, value in params.items()})

    def _check(self) -> None:
        self._values = {name: real_number(value, name) for name, value in self._values.items()}

    def shared(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        return elementwise(
            self.function, "the kernel", s, t, named={k: v.real for k, v in self._values.items()}
        )

    def pull(self, s: np.ndarray, t: np.ndarray, weights: np.ndarray) -> list[float]:
        def slope(name: str) -> float:
            def total(value: float) -> float:
                return float((self.with_params({name: value}).shared(s, t) * weights).sum())

            return central_difference(total, self._values[name])

        return [slope(name) for name in self._values]

    def __repr__(self) -> str:
        values = "".join(f", {name}={value:.10g}" for name, value in self._values.items())
        return f"Function({getattr(self.function, '__name__', 'k')}{values})"


class _Pair(Kernel):
    def __init__(self, left: Kernel, right: Kernel) -> None:
        vars(self).update(_left=left, _right=right, _terms=left.terms + right.terms)
        vars(self).update(is_approximated=left.is_approximated or right.is_approximated)
        if len(self._terms) > _MOST_TERMS:
            raise ValueError(
                f"a kernel may have {_MOST_TERMS} terms, and this has more; write it as one function"
            )
        for trait in "is_stationary", "is_trusted":
            vars(self)[trait] = getattr(left, trait) and getattr(right, trait)

    @property
    def parts(self) -> tuple[Kernel, Kernel]:
        return self._left, self._right

    @property
    def terms(self) -> tuple[Kernel, ...]:
        return self._terms

    @property
    def params(self) -> dict[str, float]:
        numbered = enumerate(self.terms, 1)
        return {f"{name}_{k}": value for k, term in numbered for name, value in term.params.items()}

    def with_values(self, values: Iterator[Any]) -> Self:
        return type(self)(self._left.with_values(values), self._right.with_values(values))

    def check_times(self, earliest: float) -> None:
        for term in self.terms:
            term.check_times(earliest)

    def _forms(self, tolerance: float) -> Sequence[forms.Form]:
        left = self._left.form(tolerance)
        right = left and self._right.form(tolerance)
        return () if left is None or right is None else (left, right)


class Sum(_Pair):
    """The covariance of the sum of two independent processes."""

    def shared(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        return self._left.shared(s, t) + self._right.shared(s, t)

    def white(self, t: Any) -> Any:
        return self._left.white(t) + self._right.white(t)

    def form(self, tolerance: float) -> forms.Form | None:
        return forms.Form.plus(*parts) if (parts := self._forms(tolerance)) else None

    def pull(self, s: np.ndarray, t: np.ndarray, weights: np.ndarray) -> list[float]:
        return self._left.pull(s, t, weights) + self._right.pull(s, t, weights)

    def __repr__(self) -> str:
        return f"{self._left!r} + {self._right!r}"


class Product(_Pair):
    """The covariance of the product of two independent processes."""

    def shared(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        return self._left.shared(s, t) * self._right.shared(s, t)

    def white(self, t: Any) -> Any:
        left, right = self._left.white(t), self._right.white(t)
        total = left * right
        for white, other in (left, self._right), (right, self._left):
            if is_nonzero(white):
                total = total + white * other.shared(t, t)
        return total

    def form(self, tolerance: float) -> forms.Form | None:
        return forms.Form.times(*parts) if (parts := self._forms(tolerance)) else None

    def pull(self, s: np.ndarray, t: np.ndarray, weights: np.ndarray) -> list[float]:
        left, right = self._left, self._right
        return left.pull(s, t, weights * right.shared(s, t)) + right.pull(s, t, weights * left.shared(s, t))

    def __repr__(self) -> str:
        return " * ".join(f"({k!r})" if isinstance(k, Sum) else repr(k) for k in (self._left, self._right))


def as_kernel(value: Any) -> Kernel:
    """A kernel, a function of two times, or a variance."""
    if isinstance(value, Kernel):
        return value
    if isinstance(value, type) and issubclass(value, Kernel):
        raise TypeError(f"the kernel needs its brackets: write il.kernels.{value.__name__}()")
    if isinstance(value, Real):
        if (variance := real_number(value, "a number in a kernel")) < 0:
            raise ValueError(
                f"a kernel with the negative term or factor {value} is not positive semidefinite"
            )
        return Constant(variance**0.5)
    if callable(value):
        return Function(value)
    hint = "; for a linear SDE, use il.GaussianProcess.from_sde" if isinstance(value, Process) else ""
    raise TypeError(
        f"kernel must come from il.kernels or be a function k(s, t), got a {type(value).__name__}{hint}"
    )
