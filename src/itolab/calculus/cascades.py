"""Chains of linear equations with constant rates, whose solutions are sums of ``c s^n exp(a s)``.

They are solved on those coefficients alone, so no formula in time is integrated or taken apart again.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

from sympy import Add, S, exp

from itolab.calculus.algebra import readable, reduced, with_common_factor
from itolab.calculus.trees import Expr

Modes: TypeAlias = dict[tuple[Expr, int], Expr]
"""The coefficient for each rate ``a``, in lowest terms, and power ``n``."""

CONSTANT: Modes = {(S.Zero, 0): S.One}


def driven(rate: Expr, forcing: Iterable[tuple[Expr, Modes]], first: Expr) -> Modes:
    """The solution of ``u' = rate u + Σ weight modes`` from ``u(0) = first``."""
    rate, parts, start = reduced(rate), defaultdict(list), [first]
    for weight, modes in forcing:
        for (other, power), coefficient in modes.items():
            term, gap = weight * coefficient, reduced(other - rate)
            if gap == 0:
                parts[rate, power + 1].append(term / (power + 1))
                continue
            for lower in range(power, -1, -1):
                parts[other, lower].append(share := term / gap)
                term = -lower * share
            start.append(-share)
    parts[rate, 0] += start
    return {mode: total for mode, terms in parts.items() if (total := reduced(Add(*terms))) != 0}


def written(modes: Modes, elapsed: Expr) -> Expr:
    terms = [
        readable(coefficient) * elapsed**power * exp(readable(rate) * elapsed)
        for (rate, power), coefficient in modes.items()
    ]
    return with_common_factor(Add(*terms))
