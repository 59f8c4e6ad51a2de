"""The machine code of a step: forces, then BAOAB, for a vector of particles at a time.

Each particle sums its own forces in the order of its list, so no thread writes to another's particles, and
the result is the same for any number of threads and any vector width.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from itolab.engine.llvm import jit
from itolab.engine.llvm.barrier import wait_for_others
from itolab.engine.llvm.ir import Array, Function, Loop, Module, Value, literal
from itolab.engine.llvm.scope import Scope
from itolab.engine.llvm.target import Target
from itolab.engine.lowering import lowered
from itolab.expr import loops, ops
from itolab.expr.nodes import FLOAT, INT, MASK, Kind, Node, symbol
from itolab.expr.tensor import Tensor
from itolab.expr.walk import substitute, symbols_in
from itolab.particles.pairs import SQUARED
from itolab.random.philox import LANE
from itolab.random.variates import BROWNIAN_STREAM
from itolab.sde.schemes.splitting import glide, kick

ARGUMENTS = (
    *("slots", "shared", "threads", "pause", "q", "spare", "carried", "anchors", "lanes", "readings"),
    *(
        "padded",
        "n",
        "entries",
        "room",
        "counts",
        "rounds",
        "first_block",
        "blocks",
        "first",
        "last",
        "measure",
    ),
)
"""Integers and addresses, which the kernel reads from one array."""

TOTALS = ("energy", "virial", "pairs", "kinetic", "stirred", "heat")
VECTORS = ("q", "p", "force")
"""The rows of a measurement: the totals, the squared distance to the nearest neighbour, then these vectors."""

STALE = 16
"""The place in ``shared`` of the step at which the lists go out of date."""

_LISTED, _STEP, _BEFORE, _HEAT = (
    symbol("$listed", MASK),
    symbol("$step", INT),
    symbol("$before"),
    symbol("$heat"),
)


def stride(dim: int) -> int:
    """The numbers in a particle's row of positions."""
    return 2 if dim == 2 else 4


class Form(NamedTuple):
    """All that the code depends on."""

    energy: Node
    push: Node
    dim: int
    is_periodic: bool
    width: int


def _vector(name: str, form: Form) -> Tensor:
    return Tensor.variable(f"${name}", form.dim)


def _sums(form: Form) -> list[Node]:
    return [*_vector("force", form).parts(), *(symbol(f"${name}") for name in (*TOTALS[:3], "nearest"))]


def _one_neighbour(form: Form) -> list[Node]:
    """The sums with one more neighbour in them."""
    apart = _vector("q", form) - _vector("other", form)
    if form.is_periodic:
        sides = _vector("box", form).scalars()
        apart = Tensor.of(
            [x - side * ops.rint(x * (1 / side)) for x, side in zip(apart.scalars(), sides, strict=True)]
        )
    squared = (apart @ apart).at()
    counts = _LISTED & (squared < symbol("$cutoff2"))
    energy, push = (
        ops.select(counts, x, 0) for x in substitute([form.energy, form.push], {SQUARED: squared})
    )
    *force, total, virial, pairs, nearest = _sums(form)
    return [
        *(ops.fma(push, x, before) for x, before in zip(apart.scalars(), force, strict=True)),
        total + energy * 0.5,
        virial + push * squared * 0.5,
        pairs + ops.select(counts, 0.5, 0),
        ops.select(counts & (squared < nearest), squared, nearest),
    ]


def _one_step(form: Form) -> dict[str, Sequence[Node]]:
    """From the momenta in the middle of the last step to those in the middle of this one."""
    q, force, h = _vector("q", form), _vector("force", form), symbol("$h")
    mobility, friction = symbol("$mobility"), symbol("$friction")
    normals = [z for k in range(2) for z in loops.draw("normal", BROWNIAN_STREAM, _STEP * 2 + k)][: form.dim]
    impulse = Tensor.of(normals) * ops.sqrt(2 * friction * symbol("$temperature") * h / mobility)
    p = kick(_vector("p", form), force, _BEFORE)
    kicked = kick(p, force, h)
    shift, stirred = glide(kicked, h, mobility, friction, impulse)
    strayed = q + shift - _vector("anchor", form)

    def kinetic(p: Tensor) -> Node:
        return (p @ p).at() * (0.5 * mobility)

    return {
        "q": (q + shift).parts(),
        "carried": [*stirred.parts(), _HEAT + (kinetic(stirred) - kinetic(kicked))],
        "stale": [~((strayed @ strayed).at() <= symbol("$slack2"))],
        "read": [kinetic(p), kinetic(stirred), _HEAT, *p.parts()],
    }


class Kernel:
    """``run(arguments, work)`` takes steps from ``first`` until ``last`` or stale lists, and returns the step reached.

    With ``measure`` it fills ``readings`` at the first of them. ``symbols`` are in the order of ``slots``,
    which has two places for each: a number, or an array's address and length.
    """

    def __init__(self, form: Form, target: Target) -> None:
        writer = _Writer(form, target)
        self.symbols, self.text, self.work_bytes = (
            writer.symbols,
            writer.code.module.text(),
            writer.code.work_bytes,
        )
        self._target = target

    @functools.cached_property
    def run(self) -> jit.MachineCode:
        return jit.MachineCode(self.text, "run", 2, self._target)


kernel_of = functools.lru_cache(maxsize=32)(Kernel)


class _Writer:
    def __init__(self, form: Form, target: Target) -> None:
        self.form, self.code = form, Function(Module(target, form.width))
        code, step = self.code, _one_step(form)
        vectors = [part for name in ("q", "p", "other", "anchor") for part in _vector(name, form).parts()]
        changing = [*vectors, *_sums(form), _LISTED, _STEP, _BEFORE, _HEAT, LANE]
        self.sums = lowered(_one_neighbour(form), changing)
        flat = iter(lowered([node for nodes in step.values() for node in nodes], changing))
        self.step = {name: [next(flat) for _ in nodes] for name, nodes in step.items()}
        roots = [*self.sums, *(node for nodes in self.step.values() for node in nodes), symbol("$h_before")]
        self.symbols = [node for node in symbols_in(roots) if node not in changing]
        given = Array("%arguments", INT, False, literal(0))
        self.given = {name: code.load(given, k) for k, name in enumerate(ARGUMENTS)}
        self.pointers = {
            name: code.emit(f"inttoptr {code.typed(x)} to ptr") for name, x in self.given.items()
        }
        self.scope = Scope(code, {node: self._slot(node, 2 * k) for k, node in enumerate(self.symbols)})
        self.scope.hoist(roots, changing)
        self._steps()
        code.define("run", "i64 @run(ptr %arguments, ptr %work)")

    def _array(self, name: str, kind: Kind = FLOAT) -> Array:
        return Array(self.pointers[name], kind, False, literal(0))

    def _slot(self, node: Node, place: int) -> Value | Array:
        if node.size is None:
            return self.code.load(self._array("slots", node.kind), place)
        address, length = (self.code.load(self._array("slots", INT), place + k) for k in (0, 1))
        return Array(self.code.emit(f"inttoptr {self.code.typed(address)} to ptr"), node.kind, False, length)

    def _row(self, name: str, row: int, first: Value, kind: Kind = FLOAT) -> Array:
        """The vector of a block's values in one row of an array with a column for each particle."""
        place = self.code.binary("add", self.code.binary("mul", self.given["padded"], row), first)
        array = self._array(name, kind)
        return array._replace(pointer=self.code.address(array, place), varying=True)

    def _steps(self) -> None:
        code, given = self.code, self.given
        h, h_before = self.scope(symbol("$h"), symbol("$h_before"))
        loop = Loop(code, [given["first"], given["q"], given["spare"], h_before, given["measure"]])
        step, q, spare, before, measure = loop.values
        here, there = (
            Array(code.emit(f"inttoptr {code.typed(x)} to ptr"), FLOAT, False, literal(0)) for x in (q, spare)
        )
        scope, following = self.scope.inner({_STEP: step, _BEFORE: before}), code.binary("add", step, 1)
        with code.counted(given["blocks"]) as block:
            self._block(scope, block, here, there, following, measure)
        arrivals = code.binary("mul", code.binary("sub", following, given["first"]), given["threads"])
        is_well = wait_for_others(code, self._array("shared", INT), arrivals, self.pointers["pause"])
        # A quicker thread may already have found the lists stale a step later.
        stale = Value(code.emit(f"load atomic i64, ptr {self._stale()} monotonic, align 8"), INT)
        goes_on = code.binary("icmp slt", following, code.intrinsic("smin", stale, given["last"]))
        loop.close([following, spare, q, h, literal(0)], code.binary("and", is_well, goes_on))
        code.lines.append(f"ret {code.typed(following)}")

    def _stale(self) -> str:
        return self.code.address(self._array("shared", INT), STALE)

    def _block(
        self, scope: Scope, block: Value, here: Array, there: Array, following: Value, measure: Value
    ) -> None:
        code, form, given = self.code, self.form, self.given
        first = code.binary("mul", code.binary("add", given["first_block"], block), form.width)
        own = code.binary("mul", first, stride(form.dim))
        q = self._positions(here, [code.binary("add", own, k * stride(form.dim)) for k in range(form.width)])
        scope = scope.inner(dict(zip(_vector("q", form).parts(), q, strict=True)))
        kept = code.reserve(FLOAT, True, len(self.sums))
        for test, count in ("icmp ne", len(self.sums)), ("icmp eq", form.dim):
            with code.only_if(code.binary(test, measure, 0)):
                for k, value in enumerate(self._sweep(scope, block, here, count)):
                    code.store(kept, value, k)
        sums = [code.load(kept, k) for k in range(len(self.sums))]
        carried = [self._row("carried", k, first) for k in range(form.dim + 1)]
        names = [*_vector("p", form).parts(), _HEAT, *_vector("anchor", form).parts(), LANE]
        rows = [
            *carried,
            *(self._row("anchors", k, first) for k in range(form.dim)),
            self._row("lanes", 0, first, INT),
        ]
        scope = scope.inner(dict(zip([*names, *_sums(form)], [*map(code.load, rows), *sums], strict=False)))
        kinetic, stirred, heat, *p = scope(*self.step["read"])
        with code.only_if(code.binary("icmp ne", measure, 0)):
            force, (energy, virial, pairs, nearest) = sums[: form.dim], sums[form.dim :]
            for k, value in enumerate(
                [energy, virial, pairs, kinetic, stirred, heat, nearest, *q, *p, *force]
            ):
                code.store(self._row("readings", k, first), value)
        self._store_positions(code.address(there, own), scope(*self.step["q"]))
        for row, value in zip(carried, scope(*self.step["carried"]), strict=True):
            code.store(row, value)
        is_real = code.binary(
            "icmp slt", code.binary("add", first, code.per_lane(range(form.width))), given["n"]
        )
        with code.only_if(code.any(code.binary("and", scope(*self.step["stale"])[0], is_real))):
            code.lines.append(f"store atomic {code.typed(following)}, ptr {self._stale()} monotonic, align 8")

    def _sweep(self, scope: Scope, block: Value, here: Array, count: int) -> list[Value]:
        """The first ``count`` of the sums over a block's neighbours."""
        code, form = self.code, self.form
        listed = code.load(self._array("counts", INT)._replace(varying=True), block)
        rounds = code.load(self._array("rounds", INT), block)
        row = f"[{form.width} x i32]"
        first = code.typed(code.binary("mul", block, self.given["room"]))
        entries = code.emit(f"getelementptr {row}, ptr {self.pointers['entries']}, {first}")
        starts = [0.0] * (len(self.sums) - 1) + [float("inf")]
        loop = Loop(code, [literal(0), listed, *(code.splat(literal(x, FLOAT)) for x in starts[:count])])
        k, left, *sums = loop.values
        places = []
        for lane in range(form.width):
            entry = code.emit(f"getelementptr {row}, ptr {entries}, {code.typed(k)}, i64 {lane}")
            places.append(
                Value(code.emit(f"zext i32 {code.emit(f'load i32, ptr {entry}, align 4')} to i64"), INT)
            )
        names = [_LISTED, *_vector("other", form).parts(), *_sums(form)]
        values = [code.binary("icmp sgt", left, 0), *self._positions(here, places), *sums]
        sums = scope.inner(dict(zip(names, values, strict=False)))(*self.sums[:count])
        k = code.binary("add nuw nsw", k, 1)
        loop.close([k, code.binary("sub", left, 1), *sums], code.binary("icmp ne", k, rounds))
        return sums

    def _shuffled(self, a: str, b: str, length: int, order: Sequence[int]) -> str:
        mask = ", ".join(f"i32 {k}" for k in order)
        return self.code.emit(
            f"shufflevector <{length} x double> {a}, <{length} x double> {b}, <{len(order)} x i32> <{mask}>"
        )

    def _joined(self, vectors: Sequence[str], length: int) -> str:
        if len(vectors) == 1:
            return vectors[0]
        half = len(vectors) // 2
        left, right = self._joined(vectors[:half], length), self._joined(vectors[half:], length)
        return self._shuffled(left, right, half * length, range(2 * half * length))

    def _positions(self, array: Array, places: Sequence[Value]) -> list[Value]:
        """A vector for each axis. Loading two coordinates at once and shuffling beats a gather instruction."""
        code, width, axes = self.code, self.form.width, []
        rows = [array._replace(pointer=code.address(array, place)) for place in places]
        for offset in range(0, self.form.dim, 2):
            pairs = [
                code.emit(f"load <2 x double>, ptr {code.address(row, offset)}, align 8") for row in rows
            ]
            even, odd = self._joined(pairs[::2], 2), self._joined(pairs[1::2], 2)
            for part in 0, 1:
                order = [k - k % 2 + part + k % 2 * width for k in range(width)]
                axes.append(Value(self._shuffled(even, odd, width, order), FLOAT, True))
        return axes[: self.form.dim]

    def _store_positions(self, pointer: str, q: Sequence[Value]) -> None:
        width, size = self.form.width, stride(self.form.dim)
        flat = self._joined([x.text for x in [*q, q[0]][:size]], width)
        order = [axis * width + lane for lane in range(width) for axis in range(size)]
        rows = self._shuffled(flat, flat, size * width, order)
        self.code.lines.append(f"store <{size * width} x double> {rows}, ptr {pointer}, align 8")
