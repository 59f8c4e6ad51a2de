"""Gauss-Legendre rules."""

import functools

import numpy as np


@functools.cache
def unit_rule(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights between 0 and 1."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


def panel_rule(edges: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights, with a row for each panel."""
    (nodes, weights), widths = unit_rule(order), np.diff(edges)[:, None]
    return edges[:-1, None] + widths * nodes, widths * weights
