"""Ways to draw a Gaussian process at fixed times. Each is set up once, and then draws any block of paths."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from itolab.core.checks import check_memory, one_of
from itolab.engine.normals import standard_normals
from itolab.engine.program import STEP, Job, Program, Record, step_normals
from itolab.engine.run import run
from itolab.engine.threads import available_threads, share_lanes
from itolab.expr import loops, ops
from itolab.expr.nodes import INT, UNSIZED, symbol
from itolab.expr.tensor import Tensor
from itolab.gaussian.joint import factor_noise
from itolab.gaussian.matrices import check_dense, check_stationary, covariance_factor, kernel_matrix
from itolab.gaussian.spacing import even_gap
from itolab.gaussian.system import System, packed

if TYPE_CHECKING:
    from itolab.gaussian.process import GaussianProcess

Report = Callable[[float], None] | None

_AT_ONCE = 2**20
_PRIOR_TOLERANCE = 1e-2
_STEPS, _SHOWN, _MEANS = (symbol(f"$chain_{name}", size=UNSIZED) for name in ("steps", "shown", "means"))
_LAST_ROW = symbol("$chain_last_row", INT)


class Sampler(Protocol):
    """``error`` is that of the paths' covariance, as a share of the variance."""

    @property
    def method(self) -> str: ...

    @property
    def error(self) -> float: ...

    def draw(self, out: np.ndarray, key: int, first_path: int, threads: int | None, report: Report) -> None:
        """Fill a C-ordered ``(paths, times, components)`` array. A path depends only on its number and the key."""


@dataclass(frozen=True, eq=False)
class FactorSampler:
    """The mean plus a matrix times independent normals."""

    mean: np.ndarray
    factor: np.ndarray
    error: float = 0.0
    method: str = "dense"

    @property
    def grain(self) -> int:
        """The paths of one matrix product, whose shape decides how it rounds."""
        return max(256, _AT_ONCE // max(self.factor.shape))

    def draw(self, out: np.ndarray, key: int, first_path: int, threads: int | None, report: Report) -> None:
        step = self.grain
        for first in range(0, len(out), step):
            part = out[first : first + step, :, 0]
            np.matmul(
                standard_normals(key, first_path + first, len(part), self.factor.shape[1]),
                self.factor.T,
                part,
            )
            part += self.mean
            if report:
                report(first / len(out))


@dataclass(frozen=True, eq=False)
class MarkovSampler:
    """``x' = A x + S z`` from ``x = 0``, shown as ``shown x + means``.

    ``steps`` starts with the packed ``[A | S]`` of the blocks of these ``sizes``. Its last row serves all later times,
    and so does that of ``means``.
    """

    sizes: tuple[int, ...]
    steps: np.ndarray
    shown: np.ndarray
    means: np.ndarray
    error: float = 0.0
    method: str = "kalman"

    def draw(self, out: np.ndarray, key: int, first_path: int, threads: int | None, report: Report) -> None:
        tables = {_STEPS.attr: self.steps, _SHOWN.attr: self.shown, _MEANS.attr: self.means}
        arguments = {name: table.ravel() for name, table in tables.items()} | {
            _LAST_ROW.attr: len(self.steps) - 1
        }
        program = _markov_program(self.sizes, self.steps.shape[2], len(self.shown))
        job = Job(program, arguments, {"x": out}, len(out), out.shape[1], key, first_path)
        run(job, threads=threads, report=report, engine="llvm")


@functools.lru_cache(maxsize=32)
def _markov_program(sizes: tuple[int, ...], columns: int, outputs: int) -> Program:
    d, w, first = sum(sizes), max(sizes), 0
    row, normals = ops.minimum(STEP, _LAST_ROW) * (d * columns), step_normals(d)
    variables: dict[Any, Any] = {}
    value = Tensor.view(_MEANS, (outputs,), (STEP - 1) * outputs)

    def matrix(table: Any, shape: tuple[int, int], stride: int, offset: Any) -> Tensor:
        return Tensor(shape, lambda i, j: loops.gather(table, offset + (i * stride + j)))

    for number, size in enumerate(sizes):
        x, z = Tensor.variable(f"$chain{number}", size), Tensor.view(normals, (size,), first)
        growth, spread = (matrix(_STEPS, (size, size), columns, row + (columns * first + k)) for k in (0, w))
        new = (spread @ z + growth @ x).parts()
        variables |= {
            part: (loops.zeros_like(part), after) for part, after in zip(x.parts(), new, strict=True)
        }
        value = value + matrix(_SHOWN, (outputs, size), d, first) @ x
        first += size
    return Program.of(variables, [Record("x", value.parts(), STEP - 1, STEP > 0)])


@dataclass(frozen=True, eq=False)
class _CirculantSampler:
    mean: Any
    embedding: Any
    error: float
    method: str = "circulant"

    def draw(self, out: np.ndarray, key: int, first_path: int, threads: int | None, report: Report) -> None:
        self.embedding.draw(out[:, :, 0], key, first_path, threads=threads, report=report)
        if np.any(self.mean):
            out[:, :, 0] += self.mean


def prior_sampler(process: GaussianProcess, t: np.ndarray, method: str | None) -> Sampler:
    """An exact state-space form comes first, then circulant embedding, an approximate form and Cholesky."""
    if method is not None:
        one_of(method, "method", ("kalman", "circulant", "dense"))
    kernel, mean, gap = process.kernel, process.offset(t), even_gap(t)
    variance = float(kernel.shared(t[:1], t[:1])[0])
    system = None if method == "circulant" else process.system(method, len(t), _PRIOR_TOLERANCE * variance)
    if method == "circulant" or (method is None and (system is None or system.error)):
        if gap and kernel.is_stationary:
            from itolab.gaussian.circulant import embed

            if not kernel.is_trusted:
                check_stationary(kernel, t)
            embedding = embed(
                lambda lags: kernel.shared(t[:1] * 0, lags * gap), len(t), patient=method is not None
            )
            if embedding:
                return _CirculantSampler(mean, embedding, embedding.error)
        if method:
            reason = (
                "no embedding is positive semidefinite" if gap and kernel.is_stationary else "this is not one"
            )
            raise ValueError(
                f"method='circulant' is for a stationary kernel on even times, and {reason}; leave it out"
            )
    if system:
        return PriorSampler(system, t, gap, np.reshape(mean, (-1, 1)))
    check_dense(len(t), 4)
    return FactorSampler(mean, *covariance_factor(kernel_matrix(kernel, t, t), t))


class PriorSampler:
    """Its steps are found at the first draw, which says how many threads may be used."""

    method = "kalman"

    def __init__(self, system: System, t: np.ndarray, gap: float, means: np.ndarray) -> None:
        self.error, self._build = system.error, functools.partial(_markov_prior, system, t, gap, means)
        self._built: MarkovSampler | None = None

    def built(self, threads: int | None) -> MarkovSampler:
        self._built = self._built or self._build(threads or available_threads())
        return self._built

    def draw(self, out: np.ndarray, key: int, first_path: int, threads: int | None, report: Report) -> None:
        self.built(threads).draw(out, key, first_path, threads, report)


def _markov_prior(
    system: System, t: np.ndarray, gap: float, means: np.ndarray, threads: int
) -> MarkovSampler:
    assert system.start is not None
    layout, covariance, (d, columns) = system.layout, system.start(t[0])[1], system.law_shape
    t, w = np.ascontiguousarray([0, gap] if gap and system.rates is not None else t), columns // 2
    check_memory(
        8 * len(t) * d * columns, f"the law of {d} states at {len(t):,} times", "give even times, or fewer"
    )
    steps, shape = np.empty((len(t), d, columns)), system.loop_layout(len(t))
    fill, batch = system.steps(t[-1] - t[0], len(t)).fill, max(16, _AT_ONCE // (8 * d * columns))

    def work(numbers: range) -> Iterator[float]:
        for number in numbers:
            own = slice(number * batch, (number + 1) * batch)
            fill(t[max(own.start - 1, 0)], t[own], steps[own])
            if number == 0:
                steps[0, :, w:-1] = packed(covariance, layout)
            factor_noise(shape, steps[own])
            yield 0

    batches = range(-(-len(t) // batch))
    threads = 1 if system.rates is None else min(threads, len(batches))
    share_lanes(lambda: work, batches, 1, threads, None)
    sizes = layout[layout[:, 0] == np.arange(d), 1].tolist()
    return MarkovSampler(tuple(sizes), steps, system.seen, means, system.error)
