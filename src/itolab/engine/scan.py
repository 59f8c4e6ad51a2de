"""Running steps as one JAX scan, which JAX can compile and differentiate."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from itolab.engine.arrays import for_arrays
from itolab.engine.frameworks import Advance, Array, Framework
from itolab.engine.lowering import draw_inline
from itolab.engine.program import STEP, STEPS, Program
from itolab.engine.threefry import normals
from itolab.expr.evaluate import Backend, Evaluator
from itolab.expr.nodes import REAL_KINDS, Kind
from itolab.random.philox import LANE, key_arguments
from itolab.random.seeds import derive_key, resolve_seed

_UNROLLED_TERMS = 4
_PLAIN_STEPS = 128


class Jax(Backend):
    """JAX, which has 32-bit numbers only unless it is told otherwise."""

    xp = jnp

    def dtype(self, kind: Kind) -> Any:
        return jax.dtypes.canonicalize_dtype(kind.value)

    def special(self) -> Any:
        return jax.scipy.special

    def mulhi(self, a: Any, b: Any) -> Any:
        (a_high, a_low), (b_high, b_low) = ((x >> 16, x & 0xFFFF) for x in (a, b))
        inner = a_high * b_low + (a_low * b_low >> 16)
        outer = a_low * b_high + (inner & 0xFFFF)
        return a_high * b_high + (inner >> 16) + (outer >> 16)

    def repeat(self, unfinished: Callable[[Any], Any], advance: Callable[[Any], Any], state: Any) -> Any:
        return jax.lax.while_loop(unfinished, advance, state)


class JaxFramework(Jax, Framework):
    name = "jax"
    module = jnp

    def __init__(self, like: Array) -> None:
        self._real = like.dtype if jnp.issubdtype(like.dtype, jnp.floating) else jnp.result_type(float)
        self.epsilon = float(jnp.finfo(self._real).eps)

    def dtype(self, kind: Kind) -> Any:
        return self._real if kind in REAL_KINDS else super().dtype(kind)

    def array(self, value: Any) -> Array:
        return jnp.asarray(value, self._real)

    def known(self, value: Array) -> np.ndarray | None:
        if isinstance(value, jax.core.Tracer):
            value = value.to_concrete_value()
        if value is None:
            return None
        array = np.asarray(value)
        return array.astype(np.float32) if array.dtype == jnp.bfloat16 else array

    def detached(self, value: Array) -> Array:
        return jax.lax.stop_gradient(value)

    def seed(self, rng: Any) -> Any:
        return rng if isinstance(rng, jax.Array) else resolve_seed(rng)

    def noise(self, seed: Any) -> Callable[[Any, tuple[int, ...]], Array]:
        if not isinstance(seed, jax.Array):
            words: Array = np.array(divmod(derive_key(seed), 2**32), np.uint32)
        else:
            key = jax.random.key(seed) if not seed.ndim and jnp.issubdtype(seed.dtype, jnp.integer) else seed
            if (words := jax.random.key_data(key)).shape != (2,):
                words = jax.random.bits(key, (2,), np.uint32)
        return lambda number, shape: normals(words, number, tuple(shape), self._real)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(function)

    def depends_on_input(self, function: Callable[[Array], Array], x: Array) -> bool:
        graph = jax.make_jaxpr(function)(x).jaxpr
        reached = set(map(id, graph.invars))
        for equation in graph.eqns:
            if not reached.isdisjoint(map(id, equation.invars)):
                reached.update(map(id, equation.outvars))
        return not reached.isdisjoint(map(id, graph.outvars))

    def linearized(self, function: Callable[[Array], Array], x: Array) -> tuple[Array, Callable[..., Array]]:
        return jax.linearize(function, x)

    def total(self, term: Callable[[Array], Array], shape: tuple[int, ...]) -> Array:
        count = math.prod(shape)
        if count <= _UNROLLED_TERMS:
            return super().total(term, shape)

        def at(k: Any) -> Array:
            return term(jax.nn.one_hot(k, count, dtype=self._real).reshape(shape))

        zero = jnp.zeros_like(jax.eval_shape(at, 0))
        return jax.lax.scan(lambda total, k: (total + at(k), None), zero, jnp.arange(count))[0]

    def scan(
        self,
        advance: Advance,
        state: tuple[Array, ...],
        inputs: Sequence[Array],
        kept: np.ndarray,
        report: Callable[[float], None] | None = None,
    ) -> Array:
        """A long run is cut into √steps blocks, which a gradient runs again, so its memory grows as √steps."""
        steps = len(inputs[0])
        length = steps if steps <= _PLAIN_STEPS else math.isqrt(steps - 1) + 1
        numbers = np.arange(-(-steps // length) * length).reshape(-1, length)
        # Each step writes to its block's slot for the next output, so the last to write there is right.
        earlier = np.searchsorted(kept, numbers + 1)
        slots, blocks = earlier - earlier[:, :1], (kept - 1) // length
        room = int(np.bincount(blocks).max()) + (len(numbers) > 1)

        def step(carry: Any, row: Any) -> tuple[Any, None]:
            (old, outputs), (number, slot, *own) = carry, row
            new = advance(old, number, *own)
            if numbers.size > steps:
                new = tuple(jnp.where(number < steps, a, b) for a, b in zip(new, old, strict=True))
            return (new, jax.lax.dynamic_update_index_in_dim(outputs, new[0], slot, 0)), None

        def block(state: Any, rows: Any) -> Any:
            return jax.lax.scan(step, (state, jnp.zeros((room, *state[0].shape), self._real)), rows)[0]

        if len(numbers) == 1:
            return block(state, (numbers[0], slots[0], *inputs))[1].swapaxes(0, 1)
        rows = numbers, slots, *(table[np.minimum(numbers, steps - 1)] for table in inputs)
        outputs = jax.lax.scan(jax.checkpoint(block, prevent_cse=False), state, rows)[1]
        return outputs[blocks, slots.ravel()[kept - 1]].swapaxes(0, 1)


def run_as_scan(
    program: Program,
    arguments: Mapping[str, Any],
    slots: Mapping[str, int],
    *,
    lanes: int,
    steps: int,
    key: int = 0,
) -> dict[str, Any]:
    """The outputs of a program as JAX arrays. Arguments may be JAX tracers."""
    backend, program = Jax(), for_arrays(draw_inline(program))
    rows = jnp.arange(lanes)
    fixed = {**arguments, **key_arguments(key), STEPS.attr: steps, LANE.attr: rows}
    names = [variable.attr for variable in program.state]
    evaluator = Evaluator([program.finished, *program.step, *program.observed], backend)

    def spread(state: list[Any]) -> list[Any]:
        shapes = [(lanes,) if v.size is None else (v.size, lanes) for v in program.state]
        return [jnp.broadcast_to(value, shape) for value, shape in zip(state, shapes, strict=True)]

    def advance(carry: Any, step: Any) -> tuple[Any, None]:
        state, running, outputs = carry
        finished, *rest = evaluator({**fixed, **dict(zip(names, state, strict=True)), STEP.attr: step})
        new, observed = rest[: len(names)], iter(rest[len(names) :])
        for record in program.records:
            when, slot = next(observed), next(observed)
            values = jnp.vstack(
                [next(observed) + jnp.zeros(lanes, outputs[record.name].dtype) for _ in record.values]
            )
            slot = jnp.where(running & when & (slot >= 0), slot, slots[record.name])
            outputs = {**outputs, record.name: outputs[record.name].at[rows, slot].set(values.T, mode="drop")}
        return (spread(new), running & ~finished, outputs), None

    outputs = {
        record.name: jnp.zeros(
            (lanes, slots[record.name], record.width), backend.dtype(record.values[0].kind)
        )
        for record in program.records
    }
    start = spread(Evaluator(program.init, backend)({**fixed, STEP.attr: 0})), jnp.ones(lanes, bool), outputs
    return dict(jax.lax.scan(advance, start, jnp.arange(steps + 1))[0][2])
