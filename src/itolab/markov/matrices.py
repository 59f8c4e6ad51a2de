"""Checking a transition matrix or a generator, dense or sparse, and mending what printing rounded."""

import sys
from typing import Any, TypeAlias

import numpy as np

from itolab.core.checks import real_array
from itolab.core.summary import brief
from itolab.markov.states import States

Matrix: TypeAlias = Any
"""A NumPy array, or a SciPy CSR array with no stored zeros."""

_NOISE = 1e-12  # a miss that is not worth recording
_SINGLE = 1e-6  # what float32, or six printed digits, can miss by
_MOST_ROUNDING = 0.02


def is_sparse(matrix: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(matrix)


def dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if is_sparse(matrix) else matrix


def links_of(matrix: Matrix) -> list[np.ndarray]:
    """Where each row of a CSR array starts, and the columns, as a compiled routine takes them."""
    return [x.view(np.uint32) if x.itemsize == 4 else x for x in (matrix.indptr, matrix.indices)]


def row_sums(matrix: Matrix) -> np.ndarray:
    return matrix @ np.ones(matrix.shape[1]) if is_sparse(matrix) else matrix.sum(axis=1)


def with_diagonal(matrix: Matrix, diagonal: Any) -> Matrix:
    """A copy with another diagonal."""
    if not is_sparse(matrix):
        result = matrix.copy()
        np.fill_diagonal(result, diagonal)
        return result
    from scipy.sparse import diags_array

    result = matrix.tocsr(copy=True)
    rows = np.arange(matrix.shape[0], dtype=result.indices.dtype).repeat(np.diff(result.indptr))
    stored = np.flatnonzero(result.indices == rows)
    result.data[stored] = diagonal if len(stored) == matrix.shape[0] else 0
    if len(stored) < matrix.shape[0] and np.any(diagonal):
        result = (result + diags_array(np.broadcast_to(diagonal, matrix.shape[:1]))).tocsr()
    result.eliminate_zeros()
    return result


def generator_of(rates: Matrix) -> Matrix:
    """From rates with nothing on the diagonal."""
    return with_diagonal(rates, 0.0 - row_sums(rates))


def scaled_rows(matrix: Matrix, factors: np.ndarray) -> Matrix:
    if not is_sparse(matrix):
        return matrix * factors[:, None]
    result = matrix.tocsr(copy=True)
    result.data *= np.repeat(factors, np.diff(result.indptr))
    result.eliminate_zeros()
    return result


def block(matrix: Matrix, rows: np.ndarray, columns: np.ndarray) -> Matrix:
    """Some rows and columns, each given as rising positions or as a mask. It may be a view."""
    down, along = _compact(rows), _compact(columns)
    if is_sparse(matrix) or isinstance(along, slice):
        return matrix[down][:, along]
    return matrix[down].take(along, axis=1)


def _compact(chosen: np.ndarray) -> Any:
    places = chosen.nonzero()[0] if chosen.dtype == bool else chosen
    is_run = len(places) and places[-1] - places[0] == len(places) - 1
    return slice(int(places[0]), int(places[-1]) + 1) if is_run else places


def read_square(given: Any, labels: Any, name: str) -> tuple[Matrix, States]:
    """The matrix, copied if it is sparse, and its states: as given, or those of a DataFrame."""
    if hasattr(given, "columns") and hasattr(given, "index"):
        given, own = _from_frame(given, name)
        if (
            labels is not None
            and own is not None
            and set(States(labels, len(own)).labels.tolist()) == set(own)
        ):
            order = [own.index(label) for label in States(labels, len(own)).labels.tolist()]
            given = given[np.ix_(order, order)]
        labels = own if labels is None else labels
    if is_sparse(given):
        from scipy.sparse import csr_array

        if given.dtype.kind == "c":
            raise ValueError(f"{name} must be real, not complex")
        matrix = csr_array(given, dtype=float, copy=True)
        matrix.sum_duplicates()
        if not matrix.data.all():
            matrix.eliminate_zeros()
        if not np.isfinite(matrix.data).all():
            row = np.searchsorted(matrix.indptr, np.isfinite(matrix.data).argmin(), side="right") - 1
            raise ValueError(f"{name} must be finite, but row {row} is not")
    elif isinstance(given, str):
        raise TypeError(f"{name} must be a matrix, got {brief(given)}; for a file, use .read(path)")
    else:
        matrix = real_array(given, name)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"{name} must be a square matrix with a row for each state, got shape {matrix.shape}"
        )
    return matrix, States(labels, matrix.shape[0])


def _from_frame(frame: Any, name: str) -> tuple[np.ndarray, list[Any] | None]:
    """The values with the columns in the order of the rows, and the labels."""
    rows, columns, values = list(frame.index), list(frame.columns), frame.to_numpy()
    if len(rows) != len(columns):
        raise ValueError(
            f"{name} has {len(rows)} rows and {len(columns)} columns, but must be square; "
            "if a column holds the labels, make it the index, and give an absorbing state its row too"
        )
    positions, by_name = list(range(len(rows))), {str(label): k for k, label in enumerate(columns)}
    if len(by_name) == len(rows) and by_name.keys() == set(map(str, rows)):
        return values[:, [by_name[str(label)] for label in rows]], None if rows == positions else rows
    if positions in (rows, columns):
        return values, columns if rows == positions else rows
    stray = next((label for label in rows if str(label) not in by_name), None)
    fault = "a label is repeated" if stray is None else f"no column is named {stray!r}"
    raise ValueError(f"the rows and the columns of {name} must name the same states, but {fault}")


def checked_transitions(matrix: Matrix, states: States) -> tuple[Matrix, float]:
    """A copy whose rows sum to 1, and the largest miss that was mended."""
    sums = row_sums(matrix)
    if (matrix.data if is_sparse(matrix) else matrix).min(initial=0) < 0:
        is_generator = np.abs(sums).max() < _MOST_ROUNDING * abs(matrix).max()
        hint = "; its rows sum to 0, so it may be a generator for il.CTMC" if is_generator else ""
        raise ValueError(f"P has a negative probability in {_place_of_least(matrix, states)}{hint}")
    miss = _checked_sums(matrix, sums, states, "P", 1.0, np.ones(len(sums)))
    return scaled_rows(matrix, 1 / sums) if miss else matrix if is_sparse(matrix) else matrix.copy(), miss


def checked_generator(matrix: Matrix, states: States) -> tuple[Matrix, float]:
    """A copy whose diagonal balances each row, and the largest miss that was mended."""
    rates = with_diagonal(matrix, 0.0)
    if rates.min() < 0:
        raise ValueError(f"Q has a negative rate in {_place_of_least(rates, states)}")
    leaving = row_sums(rates)
    miss = _checked_sums(matrix, leaving + matrix.diagonal(), states, "Q", 0.0, np.abs(matrix.diagonal()))
    return with_diagonal(matrix, 0.0 - leaving), miss


def _place_of_least(matrix: Matrix, states: States) -> str:
    row, column = divmod(int(matrix.argmin()), len(states))
    return f"row {states.name(row)}: {matrix[row, column]:g}, in column {states.name(column)}"


def _checked_sums(
    matrix: Matrix, sums: np.ndarray, states: States, name: str, total: float, scale: np.ndarray
) -> float:
    miss = np.abs(sums - total)
    if (miss <= _NOISE * scale).all():
        return 0.0
    if (miss <= _SINGLE * scale).all():
        return float(miss.max())
    is_bad, column_miss = ~_is_rounding(matrix, miss, scale), np.abs(matrix.sum(axis=0) - total)
    if (column_miss <= _NOISE * scale).all() or (
        is_bad.any() and _is_rounding(matrix.T, column_miss, scale).all()
    ):
        raise ValueError(
            f"{name} is transposed: its columns sum to {total:g}, but its rows must, since a row is the state "
            f"that a move starts from; give {name}.T"
        )
    if not is_bad.any():
        return float(miss.max())
    row, others = int(is_bad.argmax()), int(is_bad.sum()) - 1
    raise ValueError(
        f"row {states.name(row)} of {name} sums to {sums[row]:.7g}, not {total:g}"
        + (f", and {others:,} more {'row misses' if others == 1 else 'rows miss'} too" if others else "")
        + f"; {_advice(matrix, sums, row, total)}"
    )


def _advice(matrix: Matrix, sums: np.ndarray, row: int, total: float) -> str:
    if total == 0:
        if np.allclose(sums, 1, atol=_MOST_ROUNDING):
            return "it looks like a transition matrix, for il.MarkovChain or il.CTMC.from_transition_matrix"
        return "the diagonal must hold minus the sum of the row's other rates"
    if np.allclose(sums, 100, rtol=_MOST_ROUNDING):
        return "these look like percentages, so divide them by 100"
    if sums[row] == 0:
        return "a state that is never left has 1 on the diagonal"
    if not ((matrix.data if is_sparse(matrix) else matrix) % 1).any():
        return "if these are counts, divide each row by its sum"
    return "that is more than rounding explains"


def _is_rounding(matrix: Matrix, miss: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Which rows miss by less than half a unit in the last printed place of each of their entries."""
    rows, columns = matrix.nonzero()
    if not len(rows):
        return miss == 0
    sizes = np.abs(matrix[rows, columns])
    leading = 10.0 ** np.floor(np.log10(sizes) + 1e-9)

    def places(values: np.ndarray) -> int:
        shifts = (values * 10.0**k for k in range(8))
        return next((k for k, x in enumerate(shifts) if np.allclose(x, np.rint(x), rtol=1e-9, atol=0)), 99)

    # A matrix is printed to so many decimals, or digits. Very few of either mean exact values.
    decimals, digits = places(sizes), 1 + places(sizes / leading)
    units = np.maximum((decimals >= 2) * 10.0**-decimals, (digits >= 3) * leading * 10.0 ** (1 - digits))
    allowed = np.bincount(rows, units / 2, len(miss)) * (1 - 1e-6)
    return miss <= np.clip(allowed, _SINGLE * scale, _MOST_ROUNDING * scale)
