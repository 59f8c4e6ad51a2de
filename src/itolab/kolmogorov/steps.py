"""Dividing intervals."""

from collections.abc import Sequence

import numpy as np


def halved_steps(edges: np.ndarray, level: int) -> np.ndarray:
    if not level:
        return edges
    ranks = np.arange((len(edges) - 1) * 2**level + 1)
    return np.interp(ranks, ranks[:: 2**level], edges)


def divided(edges: np.ndarray, parts: Sequence[int] | np.ndarray) -> np.ndarray:
    """Each step in its number of equal parts."""
    counts = np.append(0, np.cumsum(parts))
    return np.interp(np.arange(counts[-1] + 1), counts, edges)
