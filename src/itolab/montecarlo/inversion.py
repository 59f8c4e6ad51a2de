"""A distribution function and its inverse, as polynomials on panels that adapt to a density."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

_NODES = chebyshev.chebpts2(11)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, 10))
_TO_INTEGRAL = chebyshev.chebint(_TO_SERIES, lbnd=-1)
_RUNNING = chebyshev.chebvander(_NODES, 11) @ _TO_INTEGRAL
_RUNNING[0] = 0
_ACCURACY, _MOST_LOST = 1e-11, 1e-8
_MOST_PANELS, _GUIDES = 2**18, 2**13

Function = Callable[[np.ndarray], np.ndarray]


class IrregularError(Exception):
    """No panel is short enough near the coordinate that it holds."""


def _newton(u: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The divided differences, down the rows."""
    terms = x.copy()
    for k in range(1, len(u)):
        terms[k:] = (terms[k:] - terms[k - 1 : -1]) / (u[k:] - u[:-k])
    return terms


def _powers(u: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The coefficients of the polynomial through the rows, where ``u[0]`` is zero."""
    terms = _newton(u, x)
    for k in range(len(u) - 2, 0, -1):
        terms[k:-1] -= u[k] * terms[k + 1 :]
    return terms


def _horner(terms: np.ndarray, u: np.ndarray) -> np.ndarray:
    value = terms[-1] * u
    for term in terms[-2:0:-1]:
        value += term
        value *= u
    return value + terms[0]


class Inversion:
    """Of the density ``pdf`` in a coordinate that ``to_x`` maps to the values. Errors are absolute, in probability.

    Every other node of a panel fixes the inverse's polynomial, and the rest test it.
    """

    def __init__(self, pdf: Function, to_x: Function, edges: np.ndarray) -> None:
        lower, upper, kept, count, total = edges[:-1], edges[1:], [], 0, 0.0
        while len(lower):
            half = 0.5 * (upper - lower)
            y = lower + half * (1 + _NODES[:, None])
            heights, x = pdf(y) * half, to_x(y)
            with np.errstate(all="ignore"):
                below = _RUNNING @ heights
                total, shares = total or float(np.nan_to_num(below[-1], posinf=0).sum()), below / below[-1]
                terms, slack = _powers(shares[::2], x[::2]), 2e-15 * np.abs(x).max(axis=0)
                misses = np.abs(_horner(terms, shares[1::2]) - x[1::2]).max(axis=0) - slack
                steepest = heights.max(axis=0) * 2 / (x[-1] - x[0])
                noise = np.minimum(slack * steepest, heights.max(axis=0))  # what rounding the values leaves
                roughness = np.abs(_TO_SERIES[-2:] @ heights).sum(axis=0)
                is_close = misses * steepest < _ACCURACY * total
                is_fit = is_close & (roughness < 0.1 * _ACCURACY * total + noise)
            is_spent = (half < 1e-15 * np.abs(lower) + 1e-35) | (x[-1] - x[0] <= slack)
            is_spent |= heights.max(axis=0) < 0.1 * _ACCURACY * total
            count += len(lower)
            is_lost = is_spent & ~is_fit & ~(np.ptp(heights, axis=0) < _MOST_LOST * total)
            if is_lost.any() or count > _MOST_PANELS:
                raise IrregularError(lower[is_lost.argmax()])
            terms[:, ~is_fit] = 0
            terms[:2, ~is_fit] = x[0, ~is_fit], (x[-1] - x[0])[~is_fit]
            is_done = is_fit | is_spent
            kept.append(np.vstack([lower, half, terms, heights])[:, is_done])
            parts = lower[~is_done] + half[~is_done] * np.linspace(0, 2, 5)[:, None]
            lower, upper = parts[:-1].ravel(), parts[1:].ravel()
        table = np.hstack(kept)
        table = table.take(table[0].argsort(), axis=1)
        self._lower, self._half, self._terms = table[0], table[1], table[2:8]
        masses = _RUNNING[-1] @ table[8:]
        self.mass, self.ends = float(masses.sum()), edges[[0, -1]]
        self._heights, self._below = table[8:] / self.mass, np.append(0, masses.cumsum() / masses.sum())
        self._scales = 1 / np.maximum(np.diff(self._below), 1e-300)
        self._guide = self._panel(np.arange(_GUIDES + 1) / _GUIDES)

    def _panel(self, q: np.ndarray) -> np.ndarray:
        return self._below[1:-1].searchsorted(q)

    def rule(self) -> tuple[np.ndarray, np.ndarray]:
        """Coordinates, and the chance near each."""
        y = self._lower + self._half * (1 + _NODES[:, None])
        return y.ravel(), (self._heights * _RUNNING[-1][:, None]).ravel()

    def cdf(self, y: np.ndarray) -> np.ndarray:
        k = self._lower[1:].searchsorted(y, side="right")
        local = np.clip((y - self._lower[k]) / self._half[k] - 1, -1, 1)
        within = chebyshev.chebval(local, (_TO_INTEGRAL @ self._heights)[:, k], tensor=False)
        return np.clip(self._below[k] + within, 0, 1)

    def quantiles(self, q: np.ndarray) -> np.ndarray:
        """A guide table names the panel of most levels at once."""
        k = self._guide.take((q * _GUIDES).astype(np.intp))
        late = np.flatnonzero(q > self._below[1:].take(k))
        k[late] = self._panel(q[late])
        return _horner(self._terms.take(k, axis=1), (q - self._below.take(k)) * self._scales.take(k))
