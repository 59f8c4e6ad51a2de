"""Kernels as linear systems. The numbers may be complex, which is how derivatives are taken."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from itolab.gaussian.system import System, layout_of

MOST_STATES = 512
_ORDERS = (6, 12, 18, 24, 30)
_FIRST = np.eye(3)[0]


class Block(NamedTuple):
    """``dX = drift X dt + dW``, with ``noise`` the covariance rate of W. The process is ``seen · X``.

    It is stationary with this ``covariance``, unless it ``accumulates`` its noise from 0 at time 0.
    Multiplying the state by ``units`` makes it the process and its derivatives, where it is of that kind.
    """

    drift: np.ndarray
    noise: np.ndarray
    covariance: np.ndarray
    seen: np.ndarray
    units: Any = 1.0
    accumulates: bool = False

    def times(self, other: Block) -> Block | None:
        pair = self, other
        if any(a.accumulates and (b.drift.any() or b.noise.any()) for a, b in (pair, pair[::-1])):
            return None
        left, right = np.eye(len(self.seen)), np.eye(len(other.seen))
        return Block(
            _kron(self.drift, right) + _kron(left, other.drift),
            _kron(self.noise, other.covariance) + _kron(self.covariance, other.noise),
            _kron(self.covariance, other.covariance),
            np.outer(self.seen, other.seen).ravel(),
            accumulates=self.accumulates or other.accumulates,
        )


def _kron(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a[:, None, :, None] * b[None, :, None, :]).reshape(len(a) * len(b), -1)


class Form(NamedTuple):
    """A sum of independent blocks, whose covariance function is within ``error`` of the kernel."""

    blocks: tuple[Block, ...]
    error: float = 0.0

    @property
    def size(self) -> int:
        return sum(len(block.seen) for block in self.blocks)

    @property
    def variance(self) -> float:
        """Of the stationary blocks."""
        return sum(float(block.seen @ block.covariance.real @ block.seen) for block in self.blocks)

    def plus(self, other: Form) -> Form | None:
        is_small = self.size + other.size <= MOST_STATES
        return Form(self.blocks + other.blocks, self.error + other.error) if is_small else None

    def times(self, other: Form) -> Form | None:
        if self.size * other.size > MOST_STATES:
            return None
        blocks = [block for a in self.blocks for b in other.blocks if (block := a.times(b)) is not None]
        if len(blocks) < len(self.blocks) * len(other.blocks):
            return None
        error = self.error * other.variance + other.error * (self.variance + self.error)
        return Form(tuple(blocks), error)

    def matrices(self) -> np.ndarray:
        """The drift, the noise, the covariance at time 0 and its growth with time, as whole matrices."""
        size, first = self.size, 0
        result = np.zeros(
            (4, size, size), np.result_type(*{part.dtype for b in self.blocks for part in b[:3]})
        )
        for block in self.blocks:
            own = slice(first, first := first + len(block.seen))
            result[: 3 + block.accumulates, own, own] = (*block[:3], block.noise)[: 3 + block.accumulates]
        return result

    def system(self) -> System:
        form = self if self.blocks else constant(0.0)
        layout, first = layout_of(*[len(block.seen) for block in form.blocks]), 0
        d, w = len(layout), int(layout[0, 2])
        rates, seen, covariance, growth = (
            np.zeros((d, 2 * w + 1)),
            np.empty((1, d)),
            np.zeros((d, d)),
            np.zeros((d, d)),
        )
        for block in form.blocks:
            size = len(block.seen)
            own = slice(first, first := first + size)
            rates[own, :size], rates[own, w : w + size] = block.drift, block.noise
            seen[0, own], covariance[own, own] = block.seen, block.covariance
            if block.accumulates:
                growth[own, own] = block.noise
        start = functools.partial(_start, covariance, growth)
        return System(layout, rates, seen, start, error=self.error and self.error / self.variance)


def _start(covariance: np.ndarray, growth: np.ndarray, time: float) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(len(covariance)), covariance + growth * time


def _single(drift: Any, noise: Any, covariance: Any, **more: Any) -> Form:
    seen = _FIRST[: len(drift)]
    return Form((Block(np.asarray(drift), np.asarray(noise), np.asarray(covariance), seen, **more),))


def constant(variance: Any) -> Form:
    return _single([[0.0]], [[0.0]], [[variance]])


def brownian(variance: Any) -> Form:
    return _single([[0.0]], [[variance]], [[0.0]], accumulates=True)


# For a rate and a variance of 1: the drift, the noise's rate and the stationary covariance.
_MATERN = {
    1: (np.array([[-1.0]]), np.array([[2.0]]), np.eye(1)),
    2: (np.array([[0, 1.0], [-1, -2]]), np.diag([0, 4.0]), np.eye(2)),
    3: (
        np.array([[0, 1.0, 0], [0, 0, 1], [-1, -3, -3]]),
        np.diag([0, 0, 16 / 3]),
        np.array([[1, 0, -1 / 3], [0, 1 / 3, 0], [-1 / 3, 0, 1]]),
    ),
}


def matern(states: int, variance: Any, rate: Any) -> Form:
    drift, noise, covariance = _MATERN[states]
    units = [rate**k for k in range(states)]
    return _single(drift * rate, noise * (rate * variance), covariance * variance, units=units)


def oscillator(variance: Any, frequency: Any, quality: Any) -> Form:
    damping = frequency / quality
    drift, noise = [[0, frequency], [-frequency, -damping]], [[0, 0], [0, 2 * damping * variance]]
    return _single(drift, noise, np.eye(2) * variance, units=[1, frequency])


def periodic(variance: Any, lengthscale: Any, period: Any, tolerance: float) -> Form | None:
    """The kernel's Fourier series, each term an undamped oscillator (Solin and Särkkä, 2014)."""
    count = 24 + math.ceil(10 / np.real(lengthscale))
    if count > MOST_STATES:
        return None
    angles = (np.arange(count) + 0.5) * math.pi / count
    values = np.exp((np.cos(angles) - 1) / lengthscale**2)
    weights = np.cos(np.arange(count)[:, None] * angles) @ values * (2 / count)
    weights[0] /= 2
    tails = 1 - np.cumsum(weights.real)
    last = int(np.argmax(tails <= max(tolerance, 2e-14, tails.min())))
    if 2 * last + 1 > MOST_STATES:
        return None
    turn = np.array([[0, -2 * math.pi], [2 * math.pi, 0]]) / period
    terms = [
        Block(k * turn, np.zeros((2, 2)), np.eye(2) * (variance * weights[k]), np.eye(2)[0])
        for k in range(1, last + 1)
    ]
    return Form((*constant(variance * weights[0]).blocks, *terms), max(tails[last], 2e-14) * abs(variance))


def squared_exponential(variance: Any, lengthscale: Any, tolerance: float) -> Form:
    for order in _ORDERS:
        drift, seen, error = _rational_gaussian(order)
        if error <= tolerance:
            break
    noise = -(drift + drift.T) * (variance / lengthscale)
    return Form((Block(drift / lengthscale, noise, np.eye(order) * variance, seen),), error * abs(variance))


@functools.cache
def _rational_gaussian(order: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The drift and the output whose spectrum is a Padé approximant of ``exp(-ω²/2)``, and the kernel's error.

    The states are a cascade of all-pass sections. They are uncorrelated and of unit variance, whereas the
    usual companion form is too ill-conditioned at these orders.
    """
    zeros, poles = (_pade_roots(order // 3, order, -1), _pade_roots(order, order // 3, 1))
    drift, inlet = np.zeros((order, order)), np.zeros(order)
    for k, pole in zip(range(0, order, 2), poles[poles.imag > 0], strict=True):
        inlet[k], drift[k, k + 1], drift[k + 1, k] = 2 * math.sqrt(-pole.real), -abs(pole), abs(pole)
    drift -= np.tril(np.outer(inlet, inlet)) - np.diag(inlet**2 / 2)
    s = 1j * np.arange(0.0625, 40, 0.125)
    response = (1 - s[:, None] / zeros).prod(axis=1) / (1 - s[:, None] / poles).prod(axis=1)
    states = np.linalg.solve(s[:, None, None] * np.eye(order) - drift, inlet[None, :, None])[..., 0]
    seen = (response.conj() @ states).real
    seen /= np.linalg.norm(seen)
    step = sum(np.linalg.matrix_power(drift / 64, k) / math.factorial(k) for k in range(24))
    state, error = seen, 1e-14
    for lag in np.arange(1, 1025) / 64:
        state = step @ state
        error = max(error, abs(seen @ state - math.exp(-(lag**2) / 2)))
    return drift, seen, float(error)


def _pade_roots(own: int, other: int, sign: int) -> np.ndarray:
    """The stable roots in ``s = iω`` of the approximant's denominator, or with sign -1 its numerator."""
    terms = [math.comb(own, k) * (sign * own) ** k / math.perm(own + other, k) for k in range(own + 1)]
    return -np.sqrt(-2 * own * np.roots(terms[::-1]).astype(complex))
