"""Running a Job as machine code."""

import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from itolab.engine.data import AXIS_WIDTH
from itolab.engine.llvm import jit
from itolab.engine.llvm.kernel import (
    END_LANE,
    FILLS,
    FIRST_LANE,
    NEXT_LANE,
    STEPS_TAKEN,
    kernel_source,
    packed,
)
from itolab.engine.llvm.noise import noise_module
from itolab.engine.llvm.target import Target
from itolab.engine.program import Job, Program, Record, allocate
from itolab.engine.threads import Worker, share_lanes
from itolab.expr import loops
from itolab.expr.nodes import TRANSCENDENTALS, UNSIZED, Node, symbol
from itolab.expr.walk import dependents, substitute, symbols_in
from itolab.random.philox import LANE

# Costs count operations in one lane; a core does about ten thousand in a microsecond.
_FIRST_SLICE_COST = 2 * 10**7
_THREAD_COST = 4 * 10**6
_COMPILE_COST = 4 * 10**8
_SLICE_SECONDS = 0.02


class Kernel:
    """A program's machine code at one width."""

    def __init__(self, program: Program, target: Target, width: int, axis_width: int = 1) -> None:
        source = kernel_source(program, target, width, axis_width=axis_width)
        self.width, self._symbols, self._work_bytes = width, source.symbols, source.work_bytes
        self._code = jit.MachineCode(source.module.text(), "kernel", 3, target)
        self._fills = {
            fill.attr: noise_function(target, width, law)
            for law, fill in FILLS.items()
            if fill in source.symbols
        }

    def _pack(self, job: Job) -> tuple[np.ndarray, list[np.ndarray]]:
        """The block of arguments, and the arrays that it points into."""
        fills = {name: function.address for name, function in self._fills.items()}
        inputs = {**job.inputs(), **fills, FIRST_LANE.attr: job.first_lane}
        arrays: list[np.ndarray] = []

        def locate(values: Any, dtype: str) -> tuple[int, int]:
            arrays.append(np.ascontiguousarray(values, dtype=dtype))
            return arrays[-1].ctypes.data, arrays[-1].size

        outputs = [job.outputs[record.name] for record in job.program.records]
        block = packed(self._symbols, inputs, [(x.ctypes.data, x.shape[1]) for x in outputs], locate)
        return np.frombuffer(block, np.uint8), arrays

    def worker(self, job: Job) -> Worker:
        """A way to run the job's lanes, with working memory for one thread."""
        arguments, arrays = self._pack(job)
        memory = np.zeros(self._work_bytes // 8 + 8, np.int64)
        address = memory.ctypes.data
        work = memory[-address % 64 // 8 :]
        budget = max(1, _FIRST_SLICE_COST // (job.program.cost * max(self.width, 16)))
        call = functools.partial(self._code, arguments.ctypes.data, address + -address % 64)

        def run(lanes: range, _keep_alive: object = (arguments, arrays)) -> Iterator[float]:
            work[NEXT_LANE], work[END_LANE], work[STEPS_TAKEN] = lanes.start, lanes.stop, -1
            nonlocal budget
            while True:
                began = time.perf_counter()
                if not call(budget):
                    return
                # Loops make the cost of a step uncertain, so the clock sizes the next slice.
                budget = 1 + int(budget * min(4, _SLICE_SECONDS / (time.perf_counter() - began + 1e-6)))
                first = min(int(work[NEXT_LANE]), lanes.stop)
                under_way = (
                    min(self.width, lanes.stop - first) * max(work[STEPS_TAKEN], 0) / max(job.steps, 1)
                )
                yield first - lanes.start + under_way

        return run


@functools.cache
def noise_function(target: Target, lanes: int, law: str) -> jit.MachineCode:
    return jit.MachineCode(noise_module(target, lanes, law), "fill", 7, target)


compile_kernel = functools.lru_cache(maxsize=64)(Kernel)


@functools.lru_cache(maxsize=64)
def _best_width(program: Program, target: Target) -> int:
    """Several registers to a value hide latency, until the code grows so long that they only spill."""
    looped = dependents(program.roots, [*program.state, LANE])
    length = sum(25 if node.op in TRANSCENDENTALS or node.op == "draw" else 1 for node in looped)
    return target.register_width * (4 if length <= 250 else 2 if length <= 700 else 1)


def choose_width(job: Job, target: Target, threads: int) -> int:
    """The program's usual width, unless so few lanes would waste more time than compiling takes."""
    width, share = _best_width(job.program, target), -(-job.lanes // threads)
    if share > width // 2 or job.steps * job.program.cost * (width - share) < _COMPILE_COST:
        return width
    return max(1 << (share - 1).bit_length(), job.least_width)


def run_compiled(
    job: Job,
    threads: int = 1,
    report: Callable[[float], None] | None = None,
    *,
    width: int | None = None,
    target: Target | None = None,
) -> None:
    target = target or jit.host()
    widths = (1, AXIS_WIDTH) if job.vector_loops else (width or choose_width(job, target, threads),)
    with jit.compiling:
        kernel = compile_kernel(job.program, target, *widths)
    lane_cost = (job.steps + 1) * job.program.cost
    vectors = -(-job.lanes // kernel.width)
    threads = max(1, min(threads, vectors, vectors * max(kernel.width, 4) * lane_cost // _THREAD_COST))
    # A range ends with idle lanes when they finish at different times, so such ranges are longer.
    least = 1 if job.program.done is None else min(16, vectors // (2 * threads))
    grain = kernel.width * max(1, least, _THREAD_COST // (4 * lane_cost * kernel.width))
    lanes = range(job.first_lane, job.first_lane + job.lanes)
    share_lanes(lambda: kernel.worker(job), lanes, grain, threads, report)


def rerunnable(job: Job) -> Callable[[], None]:
    """A small job to run many times on this thread. Each run sees what its argument arrays then hold."""
    if job.program.is_opaque:
        from itolab.engine.arrays import run_on_arrays

        return functools.partial(run_on_arrays, job, 1, None)
    target, lanes = jit.host(), range(job.first_lane, job.first_lane + job.lanes)
    worker = compile_kernel(job.program, target, _best_width(job.program, target)).worker(job)

    def run() -> None:
        for _ in worker(lanes):
            pass

    return run


def evaluate_compiled(roots: Sequence[Node], inputs: Mapping[str, Any]) -> list[np.ndarray]:
    """Like `itolab.expr.evaluate.evaluate`, on machine code. Every result has a lane dimension."""
    arrays = {node: np.asarray(inputs[node.attr]) for node in _symbols(tuple(roots)) if node.attr in inputs}
    per_lane = tuple(node for node, value in arrays.items() if value.ndim > (node.size is not None))
    lanes = max([arrays[node].shape[-1] for node in per_lane], default=1)
    program = _evaluation(tuple(roots), per_lane)
    arguments = {**inputs}
    for node in per_lane:
        arguments[node.attr] = np.broadcast_to(arrays[node].T, (lanes, *arrays[node].shape[:-1]))
    outputs = allocate(program, lanes)
    run_compiled(Job(program, arguments, outputs, lanes, steps=0))
    return [
        out[:, 0].T if root.size else out[:, 0, 0] for root, out in zip(roots, outputs.values(), strict=True)
    ]


_symbols = functools.lru_cache(maxsize=64)(symbols_in)


@functools.lru_cache(maxsize=64)
def _evaluation(roots: tuple[Node, ...], per_lane: tuple[Node, ...]) -> Program:
    def own_value(node: Node) -> Node:
        rows = symbol(node.attr, node.kind, UNSIZED)
        if node.size is None:
            return loops.gather(rows, LANE)
        index = loops.axis(node.size)
        return loops.tabulate([index], loops.gather(rows, LANE * node.size + index))

    values = substitute(roots, {node: own_value(node) for node in per_lane})
    return Program.of({}, [Record(str(k), (value,)) for k, value in enumerate(values)])
