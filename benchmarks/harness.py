"""What the workloads share: how a comparison is declared, and how a peer gets every core."""

import functools
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field

WORKERS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


@dataclass
class Workload:
    """Contenders for one job; "itolab" is ours.

    A contender does its imports and set-up, and returns the function to time. ``goals`` holds the least
    ratio of a peer's time to ours. ``summary`` turns a result into a few words that show it is right.
    ``measure`` is "warm" (the best of several calls), "cold" (a new process, up to its first result), or
    "own" (the function returns its own seconds, and a summary).
    """

    title: str
    contenders: dict[str, Callable]
    goals: dict[str, float] = field(default_factory=dict)
    summary: Callable = lambda result: ""
    measure: str = "warm"


@dataclass
class Call:
    """One use of the public functions named in ``covers``, at any size.

    ``make(n)`` does the imports and set-up for a size, and returns the function to time. The job itself
    grows as ``n ** power``. ``peers`` holds a ``make`` for each other tool that does the same job.
    """

    covers: str
    make: Callable
    small: int
    large: int
    unit: str
    power: float = 1
    peers: dict[str, Callable] = field(default_factory=dict)


def best_time(run, budget=1.0):
    """The least time of several calls, which take about ``budget`` seconds in all."""
    times = []
    while len(times) < 2 or (sum(times) < budget and len(times) < 500):
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return min(times)


def in_new_process(script, *arguments):
    """What the script's child mode prints last, as JSON. Its "finished" gains a "cold" time beside it."""
    # Users have compiled bytecode, and a BLAS that picks its own kernels.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OPENBLAS_", "PYTHONDONTWRITE"))
    }
    began = time.time()
    output = subprocess.run(
        [sys.executable, script, "--child", *arguments], env=environment, stdout=subprocess.PIPE, check=True
    ).stdout
    result = json.loads(output.splitlines()[-1])
    return {"cold": result["finished"] - began, **result} if "finished" in result else result


def mean_and_deviation(values):
    import numpy as np

    values = np.asarray(values)
    return f"mean {values.mean():.4g}, sd {values.std():.4g}"


def on_threads(simulate):
    """Run ``simulate(generator)`` on each core, with NumPy's quickest generator."""
    import numpy as np

    generators = np.random.Generator(np.random.SFC64(0)).spawn(WORKERS)
    pool = ThreadPoolExecutor(WORKERS)
    return lambda: np.concatenate(list(pool.map(simulate, generators)))


def on_processes(simulate):
    """Run ``simulate(seed)`` on each core, for a peer that holds the GIL."""
    import numpy as np

    pool = ProcessPoolExecutor(WORKERS)
    return lambda: np.concatenate(list(pool.map(simulate, range(1, WORKERS + 1))))


def root_mean_square(differences):
    """Of the distances between two sets of states, ``(paths, ...)``."""
    return math.sqrt((differences**2).sum() / len(differences))


def calibrate(error_at, target, effort, order):
    """A whole-numbered effort whose measured error is just within the target, and that error.

    The effort is a count of steps or the inverse of a tolerance; the error falls about as its ``order``.
    """
    errors = {}
    while effort not in errors and len(errors) < 8:
        errors[effort] = error = error_at(effort)
        if 0.9 * target <= error <= target:
            break
        effort = math.ceil(effort * (error / (0.97 * target)) ** (1 / order))
    enough = [effort for effort, error in errors.items() if error <= target]
    if not enough:
        raise RuntimeError(f"no effort reached an error of {target:g}: {errors}")
    return min(enough), errors[min(enough)]


@functools.cache
def load_jax():
    """JAX in float64, with wide vectors and a device for each core."""
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_prefer_vector_width=512")
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", WORKERS)
    return jax


def on_devices(jax, simulate):
    """Run ``simulate(key)`` on each device."""
    keys, mapped = jax.random.split(jax.random.key(0), WORKERS), jax.pmap(simulate)
    return lambda: jax.block_until_ready(mapped(keys))
