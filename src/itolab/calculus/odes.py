"""Linear ordinary equations, solved as formulas or as numbers."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import sympy
from sympy import S

from itolab.calculus.algebra import Terms, reduced
from itolab.calculus.antiderivatives import slope
from itolab.calculus.cascades import CONSTANT, Modes, driven, written
from itolab.calculus.linear import Integrator, solve_linear
from itolab.calculus.matrices import blocks
from itolab.calculus.numerics import as_function, require_values
from itolab.calculus.system import System
from itolab.calculus.trees import Expr, uses

_DENSE = 150
_BATCH_VALUES = 2**20
_RELATIVE_ERROR = 1e-12
_LEAST_STEPS = 256


class LinearODEs:
    """``u' = Σ c(t) v`` for each unknown u, where v is an unknown or 1. Equations may be added at any time."""

    def __init__(self, t: Expr, t0: Expr, taken: set[str]) -> None:
        self.t, self.t0, self.taken = t, t0, taken
        self.rates: dict[Expr, Terms] = {}
        self.first: dict[Expr, Expr] = {}
        self._over = Integrator(System(t, (), {}), t0, taken)
        self._solved: dict[Expr, Expr] = {S.One: S.One}
        self._modes: dict[Expr, Modes] = {S.One: CONSTANT}

    def add(self, unknown: Expr, rate: Terms, first: Expr) -> None:
        self.rates[unknown], self.first[unknown] = rate, first

    def _needed(self, formulas: Iterable[Expr]) -> list[Expr]:
        found = {u for formula in formulas for u in formula.free_symbols if u in self.rates}
        pending = list(found)
        while pending:
            new = self.rates[pending.pop()].keys() - found - {S.One}
            found |= new
            pending += new
        return [u for u in self.rates if u in found]

    def formula(self, expr: Expr) -> Expr:
        """With each unknown replaced by its closed form."""
        for group in blocks({u: self.rates[u] for u in self._needed([expr]) if u not in self._solved}):
            if group[0] in self._modes or self._cascade(*group):
                continue
            matrix = sympy.Matrix([[self.rates[u].get(v, S.Zero) for v in group] for u in group])
            known = [
                [c * self._formula(v) for v, c in self.rates[u].items() if v not in group] for u in group
            ]
            forcing = sympy.Matrix([sympy.Add(*row) for row in known])
            solved = solve_linear([(matrix, forcing)], [self.first[u] for u in group], self._over)
            self._solved |= zip(group, solved, strict=True)
        return expr.xreplace(
            {u: self._over.written_out(self._formula(u)) for u in expr.free_symbols if u in self.rates}
        )

    def _cascade(self, u: Expr, *coupled: Expr) -> bool:
        """Solve one equation by its modes, if it is constant and all that drive it have been."""
        others = {v: S(c) for v, c in self.rates[u].items() if v != u}
        rate = S(self.rates[u].get(u, 0))
        if (
            coupled
            or not others.keys() <= self._modes.keys()
            or uses(sympy.Tuple(rate, *others.values()), [self.t])
        ):
            return False
        self._modes[u] = driven(rate, [(c, self._modes[v]) for v, c in others.items()], self.first[u])
        return True

    def _formula(self, u: Expr) -> Expr:
        if u not in self._solved:
            self._solved[u] = written(self._modes[u], self.t - self.t0)
        return self._solved[u]

    def values(self, formulas: Sequence[Expr], times: np.ndarray) -> list[np.ndarray]:
        """Formulas in time and the unknowns, at a vector of times."""
        unknowns = self._needed(formulas)
        place = {u: k for k, u in enumerate([*unknowns, S.One])}
        entries = {(place[u], place[v]): S(c) for u in unknowns for v, c in self.rates[u].items()}
        firsts = [self.first[u] for u in unknowns]
        require_values([*formulas, *entries.values(), *firsts], {self.t, *unknowns})
        first, t0 = np.array([*map(float, firsts), 1.0]), float(self.t0)
        ordered, back = np.unique(times, return_inverse=True)
        with np.errstate(all="ignore"):
            if any(uses(c, [self.t]) for c in entries.values()):
                states = _integrated(entries, self.t, first, t0, ordered)
            else:
                matrix = np.zeros((len(first),) * 2)
                for where, c in entries.items():
                    matrix[where] = float(c)
                states = _exponentiated(matrix, first, ordered - t0)
            columns = dict(zip(unknowns, states[back].T, strict=False))
            if all(formula in columns for formula in formulas):
                return [columns[formula] for formula in formulas]
            used = [u for u in unknowns if any(u in formula.free_symbols for formula in formulas)]
            results = as_function([self.t, *used], formulas)(times, *[columns[u] for u in used])
        return [np.broadcast_to(np.asarray(result, dtype=float), times.shape) for result in results]


def _exponentiated(matrix: np.ndarray, first: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Unlike the closed form, this loses nothing when two rates are nearly equal."""
    from scipy.linalg import expm

    if len(first) <= _DENSE:
        batches = np.array_split(spans, math.ceil(len(spans) * matrix.size / _BATCH_VALUES))
        return np.concatenate([expm(batch[:, None, None] * matrix) @ first for batch in batches])
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import expm_multiply

    sparse, steps = csr_array(matrix), np.diff(spans, prepend=0)
    return np.array(
        list(itertools.accumulate(steps, lambda u, h: expm_multiply(sparse * h, u), initial=first))[1:]
    )


def _integrated(
    entries: Mapping[tuple[int, int], Expr], t: Expr, first: np.ndarray, t0: float, times: np.ndarray
) -> np.ndarray:
    from scipy.integrate import solve_ivp

    function, places = as_function([t], list(entries.values())), tuple(np.array(list(entries)).T)

    def matrix(now: float, _: np.ndarray) -> np.ndarray:
        filled = np.zeros((len(first),) * 2)
        filled[places] = function(np.float64(now))
        if not np.isfinite(filled).all():
            raise ValueError(f"a coefficient of the model is not finite at t = {now:g}")
        return filled

    edges = sorted({t0, times[-1], *(s for s in _switches(entries.values(), t) if t0 < s < times[-1])})

    def run(rtol: float, atol: np.ndarray, longest: float) -> tuple[np.ndarray, np.ndarray]:
        states, state, largest = np.tile(first, (len(times), 1)), first, np.abs(first)
        for left, right in itertools.pairwise(edges):
            # Just inside each stretch, so that a switch at its end has no say.
            lower, upper = np.nextafter(left, right), np.nextafter(right, left)

            def inside(now: float, u: np.ndarray, lower: float = lower, upper: float = upper) -> np.ndarray:
                return matrix(min(max(now, lower), upper), u)

            options = {"jac": inside, "rtol": rtol, "atol": atol, "max_step": longest, "dense_output": True}
            result = solve_ivp(lambda s, u: inside(s, u) @ u, (left, right), state, "LSODA", **options)
            if not result.success:
                raise ValueError(f"the moments' equations could not be solved beyond t = {result.t[-1]:g}")
            if (wanted := (times > left) & (times <= right)).any():
                states[wanted] = result.sol(times[wanted]).T
            state, largest = result.y[:, -1], np.maximum(largest, np.abs(result.y).max(axis=1))
        return states, largest

    # A rough pass finds the scale of each unknown, which may be anything.
    longest = (times[-1] - t0) / _LEAST_STEPS
    _, scale = run(1e-4, np.full(len(first), 1e-12), longest)
    return run(_RELATIVE_ERROR, np.where(scale > 0, 1e-3 * _RELATIVE_ERROR * scale, 1e-20), longest)[0]


def _switches(formulas: Iterable[Expr], t: Expr) -> set[float]:
    """The times at which a condition changes, so that no step passes over a short pulse."""
    tests = {test for formula in formulas for test in formula.atoms(sympy.core.relational.Relational)}
    gaps = [test.lhs - test.rhs for test in tests]
    gaps += [f.args[0] for formula in formulas for f in formula.atoms(sympy.Abs, sympy.sign)]
    gaps += [
        gap.xreplace({f: side * f.args[0]}) for gap in gaps for f in gap.atoms(sympy.Abs) for side in (1, -1)
    ]
    return {float(reduced(t - gap / rate)) for gap in gaps if (rate := slope(gap, t))}
