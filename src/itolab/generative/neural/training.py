"""The training loop: Adam with a falling rate, averaged weights, and checkpoints that resume exactly.

Batches are drawn in NumPy from the seed and the step's number, while JAX runs the steps before them.
"""

import hashlib
import itertools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import optax

from itolab.core.checks import positive_integer, positive_number
from itolab.core.errors import DivergenceError
from itolab.core.progress import progress_bar
from itolab.engine.frameworks import Array
from itolab.generative.neural import storage
from itolab.io.files import FilePath
from itolab.random.seeds import Seed, resolve_seed

_OPTIMISER = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))
_STEPS_AT_ONCE, _NUMBERS_AT_ONCE = 25, 2**22
_AVERAGING = 16
"""Step n's weights count as n to this power, so the average is over about the last tenth of the run."""

CHECKPOINT_SECONDS = 10.0


def seed_of(rng: Any) -> int:
    """A JAX key will do too."""
    return int(jax.random.bits(rng, dtype="uint32")) if isinstance(rng, jax.Array) else resolve_seed(rng)


@dataclass(frozen=True)
class Plan:
    """The checked options of ``fit``."""

    steps: int
    batch: int
    learning_rate: float
    seed: int
    checkpoint: FilePath | None
    progress: bool | None

    @staticmethod
    def of(
        steps: Any, batch: Any, rate: Any, rng: Seed, checkpoint: FilePath | None, progress: Any
    ) -> "Plan":
        seed = seed_of(rng)
        if checkpoint is not None:
            storage.check_path(checkpoint)
            if rng is None and _exists(checkpoint):
                seed = storage.read(checkpoint, "checkpoint")[0]["run"]["rng"]
        sizes = positive_integer(steps, "steps"), positive_integer(batch, "batch")
        return Plan(*sizes, positive_number(rate, "learning_rate"), seed, checkpoint, progress)

    def generator(self, purpose: int) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64([purpose, self.seed]))


class Task(NamedTuple):
    """``loss(network, fixed, batch)``; ``draw(generator, count)`` gives that many batches along a first axis.

    ``data`` and ``settings`` tell this task from others, and ``size`` counts one example's numbers.
    """

    loss: Callable[..., Array]
    fixed: Any
    draw: Callable[[np.random.Generator, int], Any]
    size: int
    data: list[np.ndarray]
    settings: Any


def _exists(path: FilePath) -> bool:
    return os.path.exists(os.path.expanduser(path))


class _Packing(NamedTuple):
    """A network's weights as one vector, on which the optimiser compiles and runs as one loop."""

    rest: Any
    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]

    @staticmethod
    def of(network: Any) -> tuple["_Packing", np.ndarray]:
        weights, rest = eqx.partition(network, eqx.is_inexact_array)
        leaves, structure = jax.tree.flatten(weights)
        kinds = [jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in leaves]
        return _Packing(rest, structure, tuple(kinds)), np.concatenate([np.ravel(x) for x in leaves])

    def network(self, flat: Array) -> Any:
        ends = itertools.pairwise(itertools.accumulate((leaf.size for leaf in self.leaves), initial=0))
        leaves = [
            flat[first:end].reshape(leaf.shape).astype(leaf.dtype)
            for (first, end), leaf in zip(ends, self.leaves, strict=True)
        ]
        return eqx.combine(jax.tree.unflatten(self.structure, leaves), self.rest)


@eqx.filter_jit
def _advance(
    loss: Callable[..., Array], fixed: Any, packing: _Packing, state: Any, rows: Any
) -> tuple[Any, Array]:
    def step(state: Any, row: Any) -> tuple[Any, Array]:
        (weights, average, moments), (batch, rate, share) = state, row
        value, slopes = jax.value_and_grad(lambda w: loss(packing.network(w), fixed, batch))(weights)
        moves, moments = _OPTIMISER.update(slopes, moments)
        weights = weights - rate * moves
        return (weights, average + share * (weights - average), moments), value

    return jax.lax.scan(step, state, rows)


def train(
    network: Any, task: Task, plan: Plan, response: Callable[[Any], np.ndarray]
) -> tuple[Any, np.ndarray]:
    """The network with its averaged weights, and each step's loss. A checkpoint knows it by its ``response``."""
    packing, weights = _Packing.of(network)
    moments = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), jax.eval_shape(_OPTIMISER.init, weights))
    state, losses, run = (weights, weights, moments), np.empty(0, np.float32), {}
    if plan.checkpoint is not None:
        run = _identity(task, plan)
        if _exists(plan.checkpoint):
            state, arrays = _resumed(plan.checkpoint, run, state)
            storage.check_response(
                response(packing.network(np.asarray(state[0]))), arrays["response"], plan.checkpoint
            )
            losses = arrays["losses"]
    count = int(np.clip(_NUMBERS_AT_ONCE // (task.size * plan.batch), 1, _STEPS_AT_ONCE))

    def rows(first: int) -> Any:
        """Steps beyond the last change nothing."""
        n = np.arange(first + 1, first + count + 1)
        ramp = np.minimum(n / min(50, 0.1 * plan.steps), 1) * np.minimum(1.5 * (1 - (n - 1) / plan.steps), 1)
        share = 1 - (1 - 1 / n) ** (_AVERAGING + 1)
        tables = (np.float32(table * (n <= plan.steps)) for table in (plan.learning_rate * ramp, share))
        return task.draw(plan.generator(first + 1), count), *tables

    def keep(state: Any, losses: np.ndarray) -> None:
        if plan.checkpoint is not None and len(losses):
            arrays = {"losses": losses, "response": response(packing.network(np.asarray(state[0])))}
            storage.write(plan.checkpoint, "checkpoint", {"run": run}, state, arrays)

    reached, following, saved = (state, losses), rows(len(losses)), time.monotonic()
    try:
        with progress_bar(plan.progress, "training") as report:
            while len(losses) < plan.steps:
                state, values = _advance(task.loss, task.fixed, packing, state, following)
                following = rows(len(losses) + count)
                losses = np.append(losses, np.asarray(values)[: plan.steps - len(losses)])
                _check(losses, count, plan)
                reached = state, losses
                if time.monotonic() - saved > CHECKPOINT_SECONDS:
                    keep(*reached)
                    saved = time.monotonic()
                report(len(losses) / plan.steps)
    except KeyboardInterrupt:
        keep(*reached)
        raise
    keep(*reached)
    return jax.tree.map(_on_device, packing.network(np.asarray(state[1]))), losses


def _on_device(leaf: Any) -> Any:
    return jax.device_put(leaf) if eqx.is_inexact_array(leaf) else leaf


def _identity(task: Task, plan: Plan) -> dict[str, Any]:
    digest = hashlib.sha256()
    for array in task.data:
        digest.update(np.ascontiguousarray(array).data)
    options = {
        "steps": plan.steps,
        "batch": plan.batch,
        "learning_rate": plan.learning_rate,
        "rng": plan.seed,
    }
    return {"data": digest.hexdigest(), "model": repr(task.settings), **options}


def _resumed(path: FilePath, run: dict[str, Any], like: Any) -> tuple[Any, dict[str, np.ndarray]]:
    header, leaves, arrays = storage.read(path, "checkpoint")
    for name, value in run.items():
        if header["run"][name] != value:
            was = "other data" if name == "data" else f"{name}={header['run'][name]}"
            raise ValueError(
                f"the checkpoint {os.fspath(path)!r} is of a run with {was}; repeat that call to resume it, or "
                "name another file"
            )
    return storage.filled(like, leaves, path), arrays


def _check(losses: np.ndarray, count: int, plan: Plan) -> None:
    recent, allowed = losses[-count:], 10 if len(losses) == plan.steps else 1e4
    if np.isfinite(recent).all() and np.median(recent) <= allowed * losses[0]:
        return
    if not np.isfinite(losses[0]):
        raise DivergenceError(
            f"the loss is {losses[0]} before any training; the network must give finite values"
        )
    worst = int(np.nan_to_num(recent, nan=np.inf, posinf=np.inf).argmax())
    raise DivergenceError(
        f"the loss diverged, from {losses[0]:.3g} to {recent[worst]:.3g} at step "
        f"{len(losses) - len(recent) + worst + 1}; give a learning_rate below {plan.learning_rate:g}"
    )
