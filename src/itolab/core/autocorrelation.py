"""What samples that are correlated in time are worth. They have the shape (chains, draws, components)."""

import math

import numpy as np

_FIRST_LAGS, _LONG, _IN_CACHE = 256, 8, 2**14


def halves(x: np.ndarray) -> np.ndarray:
    """Each chain as two, so that a drift shows as a difference between chains."""
    half = x.shape[1] // 2
    return np.concatenate([x[:, :half], x[:, -half:]])


def along_draws(x: np.ndarray) -> np.ndarray:
    """The same array with each chain's draws side by side in memory, where sums over them are quick."""
    return np.ascontiguousarray(x.transpose(2, 0, 1)).transpose(1, 2, 0)


def autocovariance(x: np.ndarray, lags: int | None = None) -> np.ndarray:
    """Averaged over the chains, as (components, lags). For a few ``lags``, short transforms do."""
    series = along_draws(x).transpose(2, 0, 1)
    size, chains, count = series.shape
    lags = count if lags is None else min(lags, count)
    if count < _LONG * (width := max(_quick_length(lags), _FIRST_LAGS)):
        length = _quick_length(count + lags)
        spectrum = np.fft.rfft(series - series.mean(axis=2, keepdims=True), length)
        power = (spectrum.real**2 + spectrum.imag**2).sum(axis=1)
    else:
        blocks, length = np.zeros((size, chains, (count // width + 2) * width)), 2 * width
        np.subtract(series, series.mean(axis=2, keepdims=True), out=blocks[..., :count])
        power = np.zeros((size, width + 1), complex)
        # Each block meets itself and the next, which lies half a period on. A block of zeros parts the chains.
        for total, rows in zip(power, blocks.reshape(size, -1, width), strict=True):
            for first in range(0, len(rows) - 1, step := max(1, _IN_CACHE // width)):
                spectrum = np.fft.rfft(rows[first : first + step + 1], length)
                both = spectrum[:-1] + spectrum[1:] * (1 - 2 * (np.arange(width + 1) % 2))
                total += (spectrum[:-1].conj() * both).sum(axis=0)
    return np.fft.irfft(power, length)[:, :lags] / (chains * count)


def _quick_length(least: int) -> int:
    return min(factor << (-(-least // factor) - 1).bit_length() for factor in (4, 5, 6, 9, 25))


def plain_ess(x: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence. NaN for a component that never moves."""
    x, (chains, count, _) = along_draws(x), x.shape
    time, is_open = _correlation_time(x, _FIRST_LAGS if count >= _LONG * _FIRST_LAGS else count)
    moves = np.ptp(x, axis=(0, 1)) > 0
    if (is_open := is_open & moves).any():
        time[is_open] = _correlation_time(x[..., is_open], count)[0]
    return np.where(moves, chains * count / np.maximum(time, 1 / math.log10(chains * count)), math.nan)


def _correlation_time(x: np.ndarray, lags: int) -> tuple[np.ndarray, np.ndarray]:
    """And whether it needs more lags."""
    chains, count, size = x.shape
    covariance = autocovariance(x, lags)
    between = x.mean(axis=1).var(axis=0, ddof=1)[:, None] if chains > 1 else 0
    with np.errstate(all="ignore"):
        correlation = 1 - (covariance[:, :1] * count / (count - 1) - covariance) / (
            covariance[:, :1] + between
        )
    correlation[:, 0] = 1
    most = max((lags - 3) // 2, 0)
    pairs = correlation[:, : 2 * most + 2].reshape(size, -1, 2).sum(axis=2)
    stop = np.minimum((pairs > 0).cumprod(axis=1).sum(axis=1), most)
    total = np.where(np.arange(most + 1) < stop[:, None], np.minimum.accumulate(pairs, axis=1), 0).sum(axis=1)
    even, each = correlation[np.arange(size), 2 * stop], np.arange(size)
    time = 2 * total - 1 + np.where((even > 0) | (pairs[each, stop] >= 0), even, 0)
    return time, (stop == most) & (lags < count)
