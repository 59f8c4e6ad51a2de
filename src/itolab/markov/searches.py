"""Compiled searches along the links of a sparse matrix."""

from typing import Any

import numpy as np

from itolab.engine.staged import Variable, repeat, rounds, routine, select, when
from itolab.markov.matrices import Matrix, links_of

_SWEEPS = 8
_REACHED, _FOLLOWED, _RETURNS = 1, 2, 4


def count_steps(matrix: Matrix, steps: np.ndarray) -> np.ndarray:
    """Fill in the fewest moves from the states that hold 0, where the others hold -1."""
    queue, sources = np.empty(len(steps), np.int64), np.flatnonzero(steps == 0)
    queue[: len(sources)] = sources
    _breadth_first(*links_of(matrix), steps, queue, len(sources))
    return steps


@routine
def _breadth_first(starts: Any, targets: Any, steps: Any, queue: Any, sources: Any) -> None:
    head, tail = Variable(0), Variable(sources)
    with repeat(lambda: head < tail):
        state = queue[head]
        for link in rounds(starts[state], starts[state + 1]):
            with when(steps[target := targets[link]] < 0):
                steps[target], queue[tail] = steps[state] + 1, target
                tail += 1
        head += 1


def sweeps_connect(matrix: Matrix) -> bool:
    """Whether a few passes show that all states lead to the first, and it to them. If not, they still may.

    Rows are read in order, up and down by turns, where a search would wait on memory at each state.
    """
    marks, links, gains = np.zeros(matrix.shape[0], np.uint32), links_of(matrix), np.zeros(2, np.int64)
    marks[0], missing = _REACHED | _RETURNS, [len(marks), len(marks) - 1]
    for sweep in range(_SWEEPS):
        _sweep(*links, marks, gains, *((len(marks) - 1, -1) if sweep % 2 else (0, 1)))
        if any(left and not gain for left, gain in zip(missing, gains.tolist(), strict=True)):
            return False
        if not any(missing := (missing - gains).tolist()):
            return True
    return False


@routine
def _sweep(starts: Any, targets: Any, marks: Any, gains: Any, first: Any, direction: Any) -> None:
    followed, returning = Variable(0), Variable(0)
    for k in rounds(marks.shape[0]):
        state = first + k * direction
        mark = marks[state]
        is_new = mark & (_REACHED | _FOLLOWED) == _REACHED
        with when(is_new | (mark & _RETURNS == 0)):
            onward, news = Variable(0), select(is_new, _REACHED, 0)
            for link in rounds(starts[state], starts[state + 1]):
                marks[targets[link]] = onward_mark = marks[targets[link]] | news
                onward.set(onward | onward_mark)
            marks[state] = mark | (onward & _RETURNS) | select(is_new, _FOLLOWED, 0)
            followed += select(is_new, 1, 0)
            returning += select(onward & _RETURNS > mark & _RETURNS, 1, 0)
    gains[0], gains[1] = followed, returning
