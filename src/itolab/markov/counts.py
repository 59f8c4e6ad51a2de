"""States that are rows of counts, one for each species of a network."""

import bisect
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from itolab.markov.states import States


class Counts(States):
    """With one species a label is its count. A formula in the species may stand for a function of them."""

    def __init__(self, rows: np.ndarray, species: tuple[str, ...], params: Mapping[str, Any]) -> None:
        self.rows, self.species, self.params = rows, species, params
        self.labels, self.are_positions = rows[:, 0] if len(species) == 1 else rows, False

    def column(self, name: str) -> np.ndarray:
        from itolab.sde.start import component_number

        return self.rows[:, component_number(name, self.species, "the species")]

    def _row(self, label: Any) -> tuple[Any, ...] | None:
        if isinstance(label, Mapping) and label.keys() == set(self.species):
            return tuple(label[name] for name in self.species)
        if len(self.species) == 1:
            return (label,) if isinstance(label, Real) else None
        is_row = isinstance(label, tuple | list | np.ndarray) and len(label) == len(self.species)
        return tuple(label) if is_row and all(isinstance(x, Real) for x in label) else None

    def is_one(self, value: Any) -> bool:
        if self._row(value) is None and (isinstance(value, str | Mapping) or not np.iterable(value)):
            raise ValueError(f"a state has a count for each of {', '.join(self.species)}; got {value!r}")
        return self._row(value) is not None

    def find(self, label: Any) -> int | None:
        """The rows are in order, but for a last one of -1 that may stand for infinity."""
        row, rows = self._row(label), self.rows
        if row is None:
            return None
        finite = len(rows) - int(rows[-1, 0] < 0)
        place = bisect.bisect_left(rows, row, hi=finite, key=tuple)
        return next((k for k in (place, finite) if k < len(rows) and tuple(rows[k]) == row), None)

    def subset(self, chosen: Any, what: str) -> np.ndarray:
        """Also from a condition such as ``"I == 0"``, or a dict of the counts of some species."""
        if isinstance(chosen, Mapping):
            return np.all([self.column(name) == count for name, count in chosen.items()], axis=0)
        if isinstance(chosen, str) or callable(chosen):
            return self.values(chosen, what) != 0
        found = [self.find(label) for label in ([chosen] if self.is_one(chosen) else chosen)]
        return np.isin(np.arange(len(self)), [k for k in found if k is not None])

    def values(self, observable: Any, what: str = "f") -> np.ndarray:
        if not isinstance(observable, str):
            return super().values(observable, what)
        from itolab.expr.evaluate import Evaluator
        from itolab.expr.text import parse_expression

        evaluator = Evaluator([parse_expression(observable)])
        names = [node.attr for node in evaluator.symbols]
        inputs = {name: self.params[name] if name in self.params else self.column(name) for name in names}
        return np.broadcast_to(evaluator(inputs)[0], len(self))

    def _apply(self, function: Callable[[Any], Any]) -> list[Any]:
        return [function(label) for label in self.labels]
