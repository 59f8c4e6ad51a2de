"""The box in which a model's state lives: what it declares, and what its roots and logarithms imply."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from itolab.core.checks import real_array
from itolab.expr import forms, ops
from itolab.expr.arguments import Arguments
from itolab.expr.derivatives import derivative
from itolab.expr.nodes import Node, constant
from itolab.expr.tensor import UNROLLED_SIZE, Tensor, elementwise
from itolab.expr.walk import depends_on, ordered, rewrite, substitute
from itolab.random.philox import LANE
from itolab.sde.coefficients import TIME, Coefficients, Frozen, state_variable
from itolab.sde.start import component_number
from itolab.sde.structure import Rows

Evaluate = Callable[[Sequence[Node], np.ndarray], list[np.ndarray]]
"""The values of nodes at the states in the rows of an array."""


class Domain(NamedTuple):
    """Coefficients see the state clipped to ``lower`` and ``upper``, and so does the caller.

    Where the noise dies at an end, the state itself may overshoot and drift back (full truncation),
    since flooring it would bias the law. Where it does not, an overshoot is mirrored.
    """

    lower: Frozen
    upper: Frozen
    lower_mirror: Frozen
    upper_mirror: Frozen

    def clip(self, x: Tensor) -> Tensor:
        return elementwise(ops.clip, x, self.lower.thaw(), self.upper.thaw())

    def mirror(self, x: Tensor) -> Tensor:
        return elementwise(mirrored, x, self.lower_mirror.thaw(), self.upper_mirror.thaw())


def finite_ends(lower: Node, upper: Node) -> list[tuple[Node, Callable[[Node, Node], Node]]]:
    """Each with the choice that keeps a value on its inner side."""
    ends = (lower, ops.maximum), (upper, ops.minimum)
    return [(end, choose) for end, choose in ends if not (end.op == "const" and math.isinf(end.attr))]


def mirrored(value: Node, lower: Node, upper: Node) -> Node:
    for end, choose in finite_ends(lower, upper):
        value = choose(value, 2 * end - value)
    return value


def unbounded(size: int) -> np.ndarray:
    return np.array([[-math.inf] * size, [math.inf] * size])


def read_domain(domain: Any, states: Sequence[str]) -> np.ndarray:
    """The ``(2, d)`` ends that ``domain=`` gives."""
    bounds = unbounded(len(states))
    if domain is None:
        return bounds
    pairs: list[tuple[Any, Any]] = [(slice(None), domain)]
    if isinstance(domain, Mapping):
        pairs = [(component_number(name, states, "domain"), pair) for name, pair in domain.items()]
    elif isinstance(domain, list | tuple) and all(isinstance(pair, tuple) for pair in domain):
        if len(domain) != len(states):
            raise ValueError(f"domain has {len(domain)} pairs for {len(states)} component(s)")
        pairs = list(enumerate(domain))
    for component, pair in pairs:
        if not isinstance(pair, list | tuple | np.ndarray) or len(pair) != 2:
            raise TypeError(f"domain must be (lower, upper), or a dict of such pairs by state; got {pair!r}")
        for side, end in enumerate(pair):
            if end is not None:
                bounds[side, component] = real_array(end, "domain", allow_infinite=True)
    if (bounds[0] >= bounds[1]).any():
        raise ValueError(f"domain's lower end must be below its upper end, got {domain}")
    return bounds


class _Edge(NamedTuple):
    """A factor ``a + b x + c x²`` of an operand that must stay positive, in one component."""

    component: int
    polynomial: tuple[Node, Node, Node]
    operand: Node
    is_strict: bool


class Restrictions(NamedTuple):
    """The operands of the roots, powers and logarithms that every evaluation meets."""

    operands: tuple[Node, ...]
    plain: tuple[tuple[int | slice, bool], ...]
    edges: tuple[_Edge, ...]
    has_rough_noise: bool
    has_pole: bool


@functools.lru_cache(maxsize=64)
def restrictions(stated: Coefficients) -> Restrictions:
    form = Rows(stated, ()).forms
    x = state_variable(stated.size).parts()
    operands, edges = [], []
    plain: list[tuple[int | slice, bool]] = []
    # What a condition guards may well be meant to leave the domain.
    for node in ordered(
        stated.roots, operands=lambda node: () if node.op in ("select", "call") else node.args
    ):
        if not _restricts(node, form):
            continue
        operand, is_strict = node.args[0], node.op == "log"
        if operand.op == "gather" and operand.args[0] in x and operand.args[1].op == "axis":
            plain.append((slice(operand.args[1].attr[0]), is_strict))
        elif operand in x:
            plain.append((x.index(operand), is_strict))
        elif not operand.free:
            operands.append(operand)
            for factor in _factors(operand):
                component = _sole_component(factor, form[factor]) if x[0].size is None else None
                if component is not None:
                    slope = derivative(factor, x[component])
                    terms = [factor, slope, derivative(slope, x[component]) * 0.5]
                    a, b, c = substitute(terms, {x[component]: constant(0)})
                    edges.append(_Edge(component, (a, b, c), operand, is_strict))
    rough = any(
        _restricts(node, form) and node.op != "log" and not _is_power_above(node, 1)
        for node in ordered(
            stated.diffusion.parts, operands=lambda n: () if _is_power_above(n, 1) else n.args
        )
    )
    pole = any(
        form[node.args[node.op == "div"]].uses
        for node in ordered(stated.drift.parts)
        if node.op in ("div", "pow") and not _is_power_above(node, 0)
    )
    return Restrictions(tuple(dict.fromkeys(operands)), tuple(plain), tuple(edges), rough, pole)


def _is_power_above(node: Node, least: float) -> bool:
    if node.op == "mul":  # the form of u^1.5
        return any(root.op == "sqrt" and root.args[0] is base for base, root in (node.args, node.args[::-1]))
    return node.op == "pow" and node.args[1].op == "const" and node.args[1].attr > least


def _restricts(node: Node, form: Mapping[Node, forms.Form]) -> bool:
    if node.op not in ("sqrt", "log", "pow") or not form[node.args[0]].uses:
        return False
    return not (node.op == "pow" and node.args[1].op == "const" and node.args[1].attr % 1 == 0)


def _factors(node: Node) -> list[Node]:
    def split(part: Node) -> Sequence[Node]:
        return part.args if part.op in ("mul", "neg") else part.args[:1] if part.op == "div" else ()

    return [part for part in ordered([node], operands=split) if not split(part)]


def _sole_component(factor: Node, form: forms.Form) -> int | None:
    component: Hashable = next(iter(form.uses), None)
    if len(form.uses) != 1 or not isinstance(component, int) or depends_on([factor], [TIME, LANE]):
        return None
    return component if form.within(forms.UNIT, *(forms.monomial((component, p)) for p in (1, 2))) else None


def implied_bounds(found: Restrictions, start: np.ndarray, evaluate: Evaluate) -> np.ndarray:
    """The ``(2, d)`` box around the start, whose sides are where an operand turns negative."""
    bounds = unbounded(start.shape[1])
    for component, is_strict in found.plain:
        bounds[0, component] = np.maximum(bounds[0, component], sys.float_info.min * is_strict)
    reference = np.where(start[0] == 0, 1e-100, start[0])
    for edge in found.edges:
        a, b, c = (value.item() for value in evaluate(edge.polynomial, reference[None]))
        for root in _roots(a, b, c):
            probes = np.tile(reference, (2, 1))
            probes[:, edge.component] = root + np.array([-1, 1]) * max(1e-9 * abs(root), 1e-100)
            below, above = evaluate([edge.operand], probes)[0].ravel()
            inward = 1 if below < 0 < above else -1 if above < 0 < below else 0
            if inward and inward * (start[0, edge.component] - root) >= 0:
                root += inward * edge.is_strict * max(4 * math.ulp(root), sys.float_info.min)
                side = int(inward < 0)
                bounds[side, edge.component] = inward * max(
                    inward * bounds[side, edge.component], inward * root
                )
    return bounds


def _roots(a: float, b: float, c: float) -> list[float]:
    if not c:
        return [-a / b + 0.0] if b else []
    if not b * b - 4 * a * c > 0:
        return []
    q = -(b + math.copysign(math.sqrt(b * b - 4 * a * c), b)) / 2
    return [q / c + 0.0, a / q + 0.0]


def check_start(bounds: np.ndarray, start: np.ndarray, states: Sequence[str]) -> None:
    for side, extreme in enumerate((start.min(axis=0), start.max(axis=0))):
        outside = extreme > bounds[1] if side else extreme < bounds[0]
        if outside.any():
            k = int(outside.argmax())
            end = bounds[side, k]
            rule = "> 0" if end == sys.float_info.min else f"{'<=' if side else '>='} {end:g}"
            raise ValueError(
                f"x0 is outside the model's domain: {states[k]} starts at {extreme[k]:g}, and must be {rule}"
            )


def domain_of(
    bounds: np.ndarray, stated: Coefficients, start: np.ndarray, evaluate: Evaluate, arguments: Arguments
) -> Domain:
    """Put the bounds in the graph, after looking at whether the noise dies at each."""
    size = stated.size
    sides, components = np.nonzero(np.isfinite(bounds))
    ends = bounds[sides, components]
    inward = np.minimum(
        1e-3 * np.maximum(np.abs(ends), np.abs(start[0, components]) + 1e-3),
        np.ptp(bounds, axis=0)[components] / 2,
    )
    # A large model has all its components at one end at once, to keep this linear in its size.
    probe = np.arange(len(ends)) if size <= UNROLLED_SIZE else sides
    probes = np.tile(start[0], (2, probe.max() + 1, 1))
    probes[0, probe, components], probes[1, probe, components] = ends, ends + (1 - 2 * sides) * inward
    values = evaluate(_noise_sizes(stated), probes.reshape(-1, size))
    sizes = np.vstack(
        [np.broadcast_to(np.atleast_2d(v), (np.atleast_2d(v).shape[0], 2 * probes.shape[1])) for v in values]
    )
    at_end, inside = sizes.reshape(size, 2, -1)[components, :, probe].T
    mirrors, is_noisy = unbounded(size), at_end > 1e-3 * inside
    mirrors[sides[is_noisy], components[is_noisy]] = ends[is_noisy]

    def lifted(name: str, values: np.ndarray) -> Frozen:
        if (values == values[0]).all() and (values[0] == 0 or math.isinf(values[0])):
            return Frozen.of(Tensor.full((size,), values[0]))
        tensor = arguments.array(values, name)
        if size > UNROLLED_SIZE:
            return Frozen.of(tensor)
        return Frozen.of(
            Tensor.of([v if v == 0 or math.isinf(v) else tensor.at(k) for k, v in enumerate(values)])
        )

    return Domain(
        *(lifted(f"${name}", row) for name, row in zip(Domain._fields, [*bounds, *mirrors], strict=True))
    )


@functools.lru_cache(maxsize=64)
def _noise_sizes(stated: Coefficients) -> tuple[Node, ...]:
    sizes = elementwise(abs, guarded(stated).diffusion.thaw())
    return (sizes.sum() if len(sizes.shape) == 2 else sizes).parts()


@functools.lru_cache(maxsize=64)
def guarded(stated: Coefficients) -> Coefficients:
    """With no root of a negative number, whether rounding makes it so or a region that is no box."""
    form, operands = Rows(stated, ()).forms, set(restrictions(stated).operands)

    def rule(node: Node, args: list[Node]) -> Node | None:
        is_unguarded = _restricts(node, form) and (node.args[0] in operands or node.args[0].free)
        return ops.sqrt(ops.maximum(args[0], 0)) if node.op == "sqrt" and is_unguarded else None

    roots = [*stated.roots, *(stated.circled.parts if stated.circled else ())]
    form |= forms.forms_of(roots, form)
    return stated.substituted(dict(zip(roots, rewrite(roots, rule), strict=True)))
