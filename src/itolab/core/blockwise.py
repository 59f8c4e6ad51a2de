"""Elementwise work on long arrays, in blocks whose temporary arrays stay in the cache."""

from collections.abc import Callable

import numpy as np

_BLOCK = 2**13


def in_blocks(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """A real function of arrays that have one shape."""
    flat, result = [array.ravel() for array in arrays], np.empty(arrays[0].size)
    for first in range(0, len(result), _BLOCK):
        result[first : first + _BLOCK] = function(*(array[first : first + _BLOCK] for array in flat))
    return result.reshape(arrays[0].shape)
