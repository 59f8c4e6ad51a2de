"""Normals under JAX, by its own generator, Threefry-2x32-20 (Salmon, Moraes, Dror and Shaw, 2011).

On a CPU, ``jax.random`` keeps the rounds as a loop over whole arrays. Written out, they fuse into one pass.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from itolab.engine.frameworks import Array

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


def threefry(key: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Two random words for each pair of counters."""
    words = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    x, y = x + words[0], y + words[1]
    for group in range(5):
        for bits in _ROTATIONS[group % 2]:
            x = x + y
            y = x ^ (y << bits | y >> 32 - bits)
        x, y = x + words[(group + 1) % 3], y + (words[(group + 2) % 3] + (group + 1))
    return x, y


@functools.partial(jax.jit, static_argnums=(2, 3))
def normals(key: Array, number: Any, shape: tuple[int, ...], dtype: Any) -> Array:
    """Each has 24 random bits, or in float64 52. The counters are none that ``jax.random`` uses with this key."""
    size, is_double = math.prod(shape), dtype == np.float64
    places = jax.lax.iota(np.uint32, size if is_double else (size + 1) // 2)
    x, y = threefry(key, ~jnp.asarray(number).astype(np.uint32), places)
    if is_double:
        parts, half = [(x >> 6).astype(dtype) * 2.0**26 + (y >> 6).astype(dtype)], 2.0**51
    else:
        parts, half = [(word >> 8).astype(np.float32) for word in (x, y)], 2.0**23
    values = [jax.lax.erf_inv((part - (half - 0.5)) * (1 / half)) * math.sqrt(2) for part in parts]
    return jnp.concatenate(values)[:size].reshape(shape).astype(dtype)
