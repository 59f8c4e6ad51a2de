"""Dense transition matrices over many steps. Only positive numbers are added, so none comes out negative."""

import math

import numpy as np

from itolab.markov.matrices import Matrix, dense, is_sparse

_LEAST_THIN, _MOST_FILL = 100, 0.04
_NEGLIGIBLE = 1e-19


def square(matrix: np.ndarray) -> np.ndarray:
    """A transition matrix times itself. Rescaling keeps rounding from doubling with each squaring."""
    product = matrix @ matrix
    product[product < 1e-300] = 0  # subnormal numbers are slow
    product /= product.sum(axis=1, keepdims=True)
    return product


def after_steps(moves: Matrix, steps: int) -> np.ndarray:
    if steps == 0:
        return np.eye(moves.shape[0])
    moves = dense(moves)
    result = np.array(moves)
    for digit in f"{steps:b}"[1:]:
        result = square(result) @ moves if digit == "1" else square(result)
    return result


def after_poisson_steps(moves: Matrix, mean: float) -> np.ndarray:
    size, entries = moves.shape[0], moves.nnz if is_sparse(moves) else np.count_nonzero(moves != 0)
    is_thin = size >= _LEAST_THIN and entries <= _MOST_FILL * size**2
    # Paths of many jumps must be present before squaring, or far states would get nothing.
    halvings = max(math.ceil(math.log2(mean or 1)) - 2 * is_thin, 3)
    weights = np.cumprod([1, *(mean / 2**halvings / np.arange(1, 40 if is_thin else 21))])
    if is_thin:
        from itolab.markov.horner import polynomial

        result = polynomial(
            moves, weights[: max(21, np.count_nonzero(weights > _NEGLIGIBLE * weights.max()))]
        )
    else:
        result = _dense_polynomial(moves, weights)
    for _ in range(halvings):
        result = square(result)
    return result


def _dense_polynomial(moves: Matrix, weights: np.ndarray) -> np.ndarray:
    """Of degree 20, in seven products by Paterson and Stockmeyer's scheme. Its constant term is 1."""
    powers = np.empty((4, *moves.shape))
    powers[0] = dense(moves)
    for k in range(1, 4):
        np.matmul(powers[0], powers[k - 1], out=powers[k])
    flat = powers.reshape(4, -1)
    result = (weights[17:] @ flat).reshape(moves.shape)
    for first in range(13, 0, -4):
        result = powers[3] @ result
        result += (weights[first : first + 4] @ flat).reshape(moves.shape)
    result.flat[:: len(result) + 1] += 1
    return result
