"""Stepping one system: its arrays, its lists, and the threads that share its particles."""

from __future__ import annotations

import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from itolab.engine.llvm import jit
from itolab.engine.llvm.barrier import ABANDONED, ARRIVED, pause_address
from itolab.engine.staged import rounds, routine
from itolab.engine.threads import available_threads
from itolab.expr.nodes import FLOAT
from itolab.particles.kernel import ARGUMENTS, STALE, TOTALS, VECTORS, Form, kernel_of, stride
from itolab.particles.neighbours import Cells, Lists
from itolab.random.philox import key_arguments

if TYPE_CHECKING:
    from itolab.particles.system import PairPotential

_PAIRS_PER_THREAD = 25_000
_PAIRS_PER_CALL = 5e7  # about a tenth of a second, so that Ctrl-C is heard


class Bath(NamedTuple):
    temperature: float = 1.0
    mass: float = 1.0


class Reading:
    """The system at one step.

    Attributes
    ----------
    energy, virial, pairs : summed over the pairs within the cutoff, with no shift or tail.
    kinetic, stirred : the kinetic energy at the step, and in the middle of the next.
    heat : what the bath has given so far.
    """

    def __init__(self, table: np.ndarray, numbers: np.ndarray, dim: int) -> None:
        self._table, self._numbers, self._dim = table, numbers, dim
        with np.errstate(all="ignore"):
            totals: list[float] = table[: len(TOTALS)].sum(axis=1).tolist()
        self.energy, self.virial, self.pairs, self.kinetic, self.stirred, self.heat = totals

    def rows(self, name: str) -> np.ndarray:
        """One of the `VECTORS`, as ``(n, dim)`` in the caller's order. It lasts until the next reading."""
        first = len(TOTALS) + 1 + VECTORS.index(name) * self._dim
        values = np.empty((len(self._numbers), self._dim))
        for axis in range(self._dim):
            values[:, axis][self._numbers] = self._table[first + axis]
        return values

    def closest(self) -> tuple[int, float]:
        """A particle of the closest pair within the cutoff, and their distance."""
        place = int(self._table[len(TOTALS)].argmin())
        return int(self._numbers[place]), math.sqrt(self._table[len(TOTALS), place])


class Stepper:
    """A context that holds the threads. The noise of particle ``i`` is that of lane ``first_lane + i``."""

    def __init__(
        self,
        system: PairPotential,
        q: np.ndarray,
        p: np.ndarray | None = None,
        bath: Bath = Bath(),  # noqa: B008
        *,
        skin: float = 0.0,
        key: int = 0,
        first_lane: int = 0,
        threads: int | None = None,
        width: int | None = None,
    ) -> None:
        n, dim, target = system.n, system.dim, jit.host()
        width = width or target.register_width
        self.system, self.step, self._first_lane, self._h = system, 0, first_lane, 0.0
        self._kernel = kernel_of(
            Form(system.pair.energy, system.pair.push, dim, system.box is not None, width), target
        )
        skin = math.inf if math.isinf(system.cutoff) else skin
        self._reach, blocks = system.cutoff * (1 + 1e-9) + skin, -(-n // width)
        self._q, self._spare = np.zeros((2, blocks * width, stride(dim)))
        self._carried, self._anchors = np.zeros((dim + 1, blocks * width)), np.zeros((dim, blocks * width))
        self._readings = np.zeros((len(TOTALS) + 1 + len(VECTORS) * dim, blocks * width))
        self._lanes, self._shared = first_lane + np.arange(blocks * width), np.zeros(3 * 8, np.int64)
        self._q[:n, :dim], self._carried[:dim, :n] = q, 0 if p is None else p.T
        crowd = n if system.density is None else system.density * min(2 * self._reach, 1e50) ** dim * 0.6
        pairs = n * (10 + min(crowd, n if math.isinf(system.cutoff) or system.density else 80))
        self._longest = max(1, int(_PAIRS_PER_CALL / pairs))
        count = max(1, min(threads or math.inf, available_threads(), int(pairs / _PAIRS_PER_THREAD), blocks))
        edges = [blocks * k // int(count) for k in range(int(count) + 1)]
        self._lists = [Lists(range(*ends), width, stride(dim)) for ends in itertools.pairwise(edges)]
        self._pool = ThreadPoolExecutor(max(1, len(self._lists) - 1))
        self._cells: Cells | None = None
        self._is_stale = True
        self._slots = np.zeros(2 * len(self._kernel.symbols), np.int64)
        self._places = {node.attr: 2 * k for k, node in enumerate(self._kernel.symbols)}
        self._held: list[np.ndarray] = []
        sides = {} if system.box is None else {f"$box[{k}]": side for k, side in enumerate(system.box)}
        fixed = {"$mobility": 1 / bath.mass, "$temperature": bath.temperature, **key_arguments(key), **sides}
        self._set({**system.pair.values, **fixed, "$cutoff2": system.cutoff**2, "$slack2": (skin / 2) ** 2})
        arrays = {
            "slots": self._slots,
            "shared": self._shared,
            "carried": self._carried,
            "lanes": self._lanes,
        }
        arrays |= {"anchors": self._anchors, "readings": self._readings}
        self._given = {name: array.ctypes.data for name, array in arrays.items()}
        self._given |= {
            "threads": len(self._lists),
            "pause": pause_address(),
            "padded": blocks * width,
            "n": n,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._shared[ABANDONED] = 1
        self._pool.shutdown()

    def _set(self, values: dict[str, Any]) -> None:
        for name in values.keys() & self._places.keys():
            place = self._places[name]
            node = self._kernel.symbols[place // 2]
            if node.size is not None:
                self._held.append(array := np.ascontiguousarray(values[name], node.kind.value))
                self._slots[place : place + 2] = array.ctypes.data, array.size
            else:
                self._slots.view(float if node.kind is FLOAT else np.int64)[place] = values[name]

    def _sort(self) -> None:
        n, dim = self.system.n, self.system.dim
        self._cells = Cells(self._q[:n], dim, self.system.box, self._reach)
        old = self._q, self._carried.copy(), self._lanes.copy()
        _reorder(range(dim), self._cells.order, *old, self._spare, self._carried, self._lanes, self._anchors)
        self._q, self._spare = self._spare, self._q

    def _work(self, lists: Lists, given: dict[str, int], cells: Cells | None) -> int:
        try:
            if cells is not None:
                lists.build(cells)
            own = {name: getattr(lists, name).ctypes.data for name in ("entries", "counts", "rounds")}
            own |= {
                "room": lists.entries.shape[1],
                "first_block": lists.blocks.start,
                "blocks": len(lists.blocks),
            }
            own |= given
            arguments = np.array([own[name] for name in ARGUMENTS], np.int64)
            work = np.empty(self._kernel.work_bytes, np.uint8)
            return self._kernel.run(arguments.ctypes.data, work.ctypes.data)
        except BaseException:
            self._shared[ABANDONED] = 1
            raise

    def advance(self, last: int, h: float, friction: float, *, measure: bool) -> Reading | None:
        """Take one step or more, but none past ``last``. With ``measure``, read the system before the first."""
        if self._is_stale:
            self._sort()
        self._set({"$h": h, "$h_before": self._h, "$friction": friction})
        self._shared[ARRIVED], self._shared[STALE] = 0, 2**62
        given = self._given | {
            "q": self._q.ctypes.data,
            "spare": self._spare.ctypes.data,
            "measure": int(measure),
        }
        given |= {"first": self.step, "last": min(last, self.step + self._longest)}
        _, cells = (
            self._kernel.run,
            self._cells if self._is_stale else None,
        )  # compiled once, before the threads
        others = [self._pool.submit(self._work, lists, given, cells) for lists in self._lists[1:]]
        reached = self._work(self._lists[0], given, cells)
        for other in others:
            other.result()
        if (reached - self.step) % 2:
            self._q, self._spare = self._spare, self._q
        self.step, self._h, self._is_stale = reached, h, bool(self._shared[STALE] <= reached)
        n = self.system.n
        return (
            Reading(self._readings[:, :n], self._lanes[:n] - self._first_lane, self.system.dim)
            if measure
            else None
        )

    @property
    def is_lost(self) -> bool:
        """Whether a position has overflowed, which always makes the lists stale."""
        return self._is_stale and not np.abs(self._q[: self.system.n]).max() < 1e150


@routine
def _reorder(
    axes: range,
    order: Any,
    old_q: Any,
    old: Any,
    old_lanes: Any,
    q: Any,
    carried: Any,
    lanes: Any,
    anchors: Any,
) -> None:
    for place in rounds(order.shape[0]):
        i = order[place]
        lanes[place] = old_lanes[i]
        for row in range(len(axes) + 1):
            carried[row, place] = old[row, i]
        for axis in axes:
            q[place, axis] = anchors[axis, place] = old_q[i, axis]
