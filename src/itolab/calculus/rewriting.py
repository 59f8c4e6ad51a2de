"""A model in new variables, and formulas back into an `SDE`."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
from sympy import S
from sympy.core.function import AppliedUndef

from itolab.calculus.algebra import fresh, merged, plain, reduced, tidy
from itolab.calculus.antiderivatives import slope
from itolab.calculus.inversion import invert, is_relative
from itolab.calculus.printing import Text
from itolab.calculus.probing import Point, close, holds, number, points, value
from itolab.calculus.system import NoClosedFormError, Source, System
from itolab.calculus.trees import Expr, uses
from itolab.sde.jumps import Jumps
from itolab.sde.model import SDE

_TRIALS = 200
_COMPARED = 12


class Change(NamedTuple):
    """The equations in the new variables, and the old states in terms of those."""

    system: System
    inverse: dict[Expr, Expr]


def inside(system: System, formulas: Sequence[Expr], known: Mapping[Expr, Expr]) -> Iterator[Point]:
    """Points of the model's domain, where the formulas and the equations behind them have values."""
    entries = [
        *formulas,
        *(e for x in system.upstream(formulas) for e in system.rows[x].entries if e is not S.Zero),
    ]
    room = [
        side * (x - end)
        for x, ends in system.bounds.items()
        for side, end in zip((1, -1), ends, strict=True)
        if end is not None and x not in known
    ]
    symbols = system.symbols.union(*(formula.free_symbols for formula in formulas))
    for trial, point in enumerate(points(symbols, _TRIALS)):
        point |= known
        for x, (lower, upper) in system.bounds.items():
            ends: list[Expr] = [end if end is None else value(end, point) for end in (lower, upper)]
            if x not in known and None not in ends:
                point[x] = ends[0] + (ends[1] - ends[0]) * abs(point[x]) / (abs(point[x]) + 1)
            elif x not in known and ends != [None, None]:
                point[x] = ends[1] - abs(point[x]) if ends[0] is None else ends[0] + abs(point[x])
            elif x not in known and trial > _TRIALS // 2:
                point[x] *= 100
        if holds(room, point) and all(value(entry, point) is not None for entry in entries):
            yield point


def changed(
    system: System, maps: Mapping[Expr, Expr], known: Mapping[Expr, Expr], positives: Sequence[Expr] = ()
) -> Change:
    """The equations for the new variables ``maps``, beside those old states that they still need.

    ``known`` holds the values of parameters that have been left as symbols, and ``positives`` narrow the domain.
    """
    known = {symbol: number(float(x)) for symbol, x in known.items()}
    candidates = (p for p in inside(system, list(maps.values()), known) if holds(positives, p))
    samples = list(itertools.islice(candidates, _COMPARED))
    if not samples:
        raise NoClosedFormError("the function has no real value in the model's domain")
    for point in samples:
        point |= {y: value(f, point) for y, f in maps.items()}
    rows = {y: system.differential(f) for y, f in maps.items()}
    inverse, image = _solved(system, maps, samples[0])
    variables = [*system.variables, *maps]

    def rewritten(entry: Expr) -> Expr:
        # Bold simplifications are safe here, because the result is compared with the original.
        bare = tidy(entry, variables).xreplace(inverse)
        if not uses(entry, inverse):
            return bare
        wanted = [value(entry, point) for point in samples]
        for form in *_assuming_positive(bare, samples[0]), bare:
            if all(close(value(form, point), x) for point, x in zip(samples, wanted, strict=True)):
                return tidy(form, variables)
        raise NoClosedFormError(
            "the function is not one-to-one on the model's domain; narrow the domain, as in 'X >= 0'"
        )

    new = {y: row.map(rewritten) for y, row in rows.items()}
    sources = tuple(source._replace(rate=rewritten(source.rate)) for source in system.sources)
    rates = set().union(*(source.rate.free_symbols for source in sources))
    while True:
        used = rates.union(*(row.symbols for row in new.values()))
        if not (needed := [x for x in system.states if x in used and x not in new]):
            break
        new |= {x: system.rows[x].map(rewritten) for x in needed}
    for w in used.intersection(system.noises):
        # Text cannot have a state that is named like a noise.
        copy = sympy.Symbol(fresh(f"Z{w.name[1:]}", system.names | {y.name for y in maps}), real=True)
        new = {y: row.at({w: copy}) for y, row in (*new.items(), (copy, system.rows[w]))}
    bounds = {x: ends for x, ends in system.bounds.items() if x in new}
    bounds |= _bounds(image, list(maps), system, samples[0])
    result = System(system.t, (), {}, system.noises, system.correlation, sources, bounds).with_rows(new)
    return Change(result, {x: tidy(f, variables) for x, f in inverse.items()})


def _solved(system: System, maps: Mapping[Expr, Expr], point: Point) -> tuple[dict[Expr, Expr], list[Expr]]:
    """Each new variable takes the place of one old one, by elimination."""
    inverse: dict[Expr, Expr] = {}
    image = []
    for y, f in sorted(maps.items(), key=lambda pair: len(pair[1].free_symbols & set(system.rows))):
        if y == f:
            continue
        f = f.xreplace(inverse)
        for x in [x for x in system.rows if x in f.free_symbols and x not in maps]:
            if (found := invert(f, x, y, point)) is not None:
                inverse = {old: g.xreplace({x: found.x}) for old, g in inverse.items()} | {x: found.x}
                image += found.image
                break
        else:
            if uses(f, system.rows):
                raise NoClosedFormError(f"no inverse of {Text()(maps[y])} was found")
    return inverse, image


def _assuming_positive(expr: Expr, point: Point) -> list[Expr]:
    """Simpler forms that may or may not be equal, the boldest first."""

    def signed(x: Expr) -> Expr:
        return -x if (found := value(x, point)) is not None and found < 0 else x

    expr = sympy.expand_log(expr.replace(sympy.Abs, signed), force=True)
    expr = expr.replace(
        lambda e: e.is_Pow and e.base.is_Pow, lambda e: e.base.base ** reduced(e.base.exp * e.exp)
    )
    for sine in expr.atoms(sympy.sin):
        cosine, roots = sympy.cos(*sine.args), {}
        # Each of these as powers of the cosine and of 1 + sine.
        squares = {1 - sine: (2, -1), 1 + sine: (0, 1), 1 - sine**2: (2, 0)}
        for root, (base, (p, q)) in itertools.product(expr.atoms(sympy.Pow), squares.items()):
            if not root.exp.is_integer and (scale := reduced(root.base / base)).is_number:
                roots[root] = scale**root.exp * cosine ** (p * root.exp) * (1 + sine) ** (q * root.exp)
        expr = expr.xreplace(roots)
    split = sympy.expand_power_base(sympy.powdenest(expr, force=True), force=True)
    return [merged(split), merged(expr)]


def _bounds(image: Sequence[Expr], new: Sequence[Expr], system: System, point: Point) -> dict[Expr, Any]:
    """The conditions that compare one new variable with a constant."""
    bounds: dict[Expr, list[Expr | None]] = {}
    for condition in image:
        y = next((y for y in new if y in condition.free_symbols), None)
        if y is None or is_relative(condition) or (rate := slope(condition, y)) is None:
            continue
        end = tidy(-condition.xreplace({y: S.Zero}) / rate, [y])
        if not uses(end, [*system.variables, *new]) and not uses(rate, [*system.rows, *new]):
            bounds.setdefault(y, [None, None])[int(holds([-rate], point))] = end
    return {y: tuple(ends) for y, ends in bounds.items()}


def as_model(system: System, original: SDE, *, stratonovich: bool = False, **options: Any) -> SDE:
    """A text model. With ``stratonovich``, the drift in the rows is already Stratonovich's."""
    show, rows = Text(last=system.variables, exact=True), {x: system.rows[x] for x in system.states}
    jumps, factors = [], {x: list(row.jumps) for x, row in rows.items()}
    for k, source in enumerate(system.sources):
        changes = {x: row.jumps[k] for x, row in rows.items() if row.jumps[k] != 0}
        if changes:
            jump, scales = _jump(system, source, changes)
            jumps.append((source, jump))
            for x, scale in scales.items():
                factors[x][k] = scale
    lines = [
        f"{show.d(x)} = {show.row(row._replace(jumps=tuple(factors[x])), system, stratonovich=stratonovich)}"
        for x, row in rows.items()
    ]
    used = [w for k, w in enumerate(system.noises) if any(row.noise[k] != 0 for row in rows.values())]
    lines += show.correlations(system, used)
    for x, ends in system.bounds.items():
        lines += [
            f"{x} {op} {show(end)}" for op, end in zip((">=", "<="), ends, strict=True) if end is not None
        ]
    formulas = [*(entry for row in rows.values() for entry in row.entries), *(s.rate for s, _ in jumps)]
    if any(formula.has(sympy.Derivative, sympy.DiracDelta) for formula in formulas):
        raise NoClosedFormError("its coefficients hold a derivative that has no formula")
    curves = {f.name: f.func for formula in formulas for f in formula.atoms(AppliedUndef)}
    values = {name: getattr(function, "_imp_", function) for name, function in curves.items()}
    by_counter = {f"d{source.counter}": jump for source, jump in jumps}
    model = SDE.parse("\n".join(lines), jumps=by_counter or None)
    names = {symbol.name for symbol in system.parameters} | curves.keys()
    if model.wanted.accepted is not None:
        names.intersection_update(model.wanted.accepted)
    params = {name: x for name, x in (values | dict(original.params)).items() if name in names}
    ranges = {name: allowed for name, allowed in original.ranges.items() if name in names}
    return model.replace(params=params, ranges=ranges, **options)


def _jump(system: System, source: Source, changes: Mapping[Expr, Expr]) -> tuple[Jumps, dict[Expr, Expr]]:
    """The jump, and the factor of dN in each equation."""
    show, draws, laws = Text(exact=True), list(source.laws), list(source.laws.values())
    rate = show(source.rate)
    if not draws:
        return Jumps(rate), dict(changes)
    split = {
        x: sympy.factor_terms(change).as_independent(*draws, as_Add=False) for x, change in changes.items()
    }
    random_parts = {part for _, part in split.values()}
    if len(random_parts) == len(draws) == 1 and (draws[0].name == "z" or "z" not in system.names):
        effect = random_parts.pop().xreplace({draws[0]: sympy.Symbol("z")})
        return Jumps(rate, laws[0], show(effect)), {x: scale for x, (scale, _) in split.items()}
    vector = [plain(changes.get(x, S.Zero)) for x in system.states]
    arguments = [plain(x) for x in (system.t, *system.states, *draws)]
    parameters = sorted(set().union(*(x.free_symbols for x in vector)).difference(arguments), key=str)
    function, size = sympy.lambdify([*arguments, *parameters], vector, "numpy", dummify=True), len(vector)
    names = [parameter.name for parameter in parameters]

    def effect_of(t: Any, x: Any, z: Any, **params: Any) -> Any:
        return function(t, *([x] if size == 1 else x), *z, *[params[name] for name in names])

    return Jumps(rate, laws, effect_of), dict.fromkeys(changes, S.One)
