"""Formulas as text, in the notation that `SDE.parse` reads, and as LaTeX."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy
from sympy import S
from sympy.core.function import AppliedUndef
from sympy.printing.latex import LatexPrinter
from sympy.printing.str import StrPrinter

from itolab.calculus.algebra import plain
from itolab.calculus.laws import STANDARD
from itolab.calculus.system import Row, System
from itolab.calculus.trees import Expr
from itolab.core.summary import Summarised

_SPELLINGS = {"Abs": "abs", "loggamma": "lgamma", "ceiling": "ceil", "Mod": "mod", "Heaviside": "heaviside"}
_SHOWN_DIGITS = 7


class _Trailing(sympy.Symbol):
    """It is sorted after functions too, as an integral is."""

    @classmethod
    def class_key(cls) -> tuple[int, int, str]:
        return 9, 0, cls.__name__


class Notation:
    """What text and LaTeX share. ``inline`` holds the printed forms of some symbols, and those
    in ``last`` go at the end of a product.
    """

    is_latex: bool
    doprint: Any

    def _arrange(self, inline: Mapping[Expr, str] | None, last: Iterable[Expr]) -> None:
        # SymPy sorts by name, so a stand-in with a late name puts sigma before X, and X before an integral.
        late = dict.fromkeys([*last, *(inline or {})])
        self.inline = {f"\uffff{k:04}": (inline or {}).get(x) or self.doprint(x) for k, x in enumerate(late)}
        self.stand_ins = {}
        for x, (name, text) in zip(late, self.inline.items(), strict=True):
            is_long = text.startswith(("∫", "∏", r"\left("))
            self.stand_ins[x] = self.stand_ins[plain(x)] = (_Trailing if is_long else sympy.Symbol)(name)

    def __call__(self, expr: Expr) -> str:
        return str(self.doprint(self.rounded(S(expr)).xreplace(self.stand_ins)))

    def rounded(self, expr: Expr) -> Expr:
        """Halves and thirds stay fractions, and 3/100 becomes 0.03."""
        numbers = [x for x in expr.atoms(sympy.Rational) if not _is_homely(x)] + list(expr.atoms(sympy.Float))
        return expr.xreplace({x: sympy.Float(x, 15) for x in numbers})

    def grouped(self, expr: Expr) -> str:
        if not self.rounded(expr).is_Add:
            return self(expr)
        return rf"\left({self(expr)}\right)" if self.is_latex else f"({self(expr)})"

    def d(self, name: Expr) -> str:
        return f"d{self(name)}"

    def sum_of(self, pairs: Iterable[tuple[Expr, str]], ringed: Iterable[str] = ()) -> str:
        """``a*dt + b*dW``, from each factor and its differential."""
        text, ringed = "", set(ringed)
        for factor, differential in pairs:
            if factor == 0:
                continue
            is_negative = not factor.is_Add and factor.could_extract_minus_sign()
            size = -factor if is_negative else factor
            times = (r" \circ " if self.is_latex else " ∘ ") if differential in ringed else None
            times = times or (r"\, " if self.is_latex else "*")
            term = differential if size == 1 else f"{self.grouped(size)}{times}{differential}"
            text += f" {'-' if is_negative else '+'} {term}" if text else "-" * is_negative + term
        return text or "0"

    def row(self, row: Row, system: System, *, stratonovich: bool = False) -> str:
        drivers = [system.t, *system.noises, *(source.counter for source in system.sources)]
        pairs = [(entry, self.d(x)) for entry, x in zip(row.entries, drivers, strict=True) if entry != 0]
        return self.sum_of(
            pairs, [self.d(w) for w, g in zip(system.noises, row.noise, strict=True) if g != 0] * stratonovich
        )

    def correlations(self, system: System, used: Sequence[Expr]) -> list[str]:
        w, times = system.noises, r"\, " if self.is_latex else "*"
        return [
            f"{self.d(w[j])}{times}{self.d(w[k])} = {self.sum_of([(rho, self.d(system.t))])}"
            for (j, k), rho in sorted(system.correlation.todok().items())
            if j < k and w[j] in used and w[k] in used
        ]

    def words(self, text: str) -> str:
        return rf"\text{{{text}}}" if self.is_latex else text

    def jumps(self, system: System) -> list[str]:
        """A line for each kind of jump."""
        lines = []
        for source in system.sources:
            draws = [f"{self(z)}{self.words(f' from {_law_name(law)}')}" for z, law in source.laws.items()]
            line = f"{self(source.counter)}{self.words(' counts jumps at the rate ')}{self(source.rate)}"
            lines.append(
                line + (self.words(", each with ") + self.words(" and ").join(draws) if draws else "")
            )
        return lines

    def conditions(self, lead: str, positives: Sequence[Expr]) -> list[str]:
        found = [self(sympy.StrictGreaterThan(x, 0, evaluate=False)) for x in positives]
        return [self.words(f"{lead} ") + self.words(" and ").join(found)] if found else []


def _is_homely(x: Expr) -> bool:
    return bool(x.q == 1 and abs(x.p) < 10**7) or bool(x.q <= 12 and x.q % 5 and abs(x.p) < 30)


def _law_name(law: Any) -> str:
    if isinstance(law, str):
        return STANDARD[law]
    values = [*map(str, getattr(law, "args", ())), *(f"{k}={x}" for k, x in getattr(law, "kwds", {}).items())]
    name = getattr(getattr(law, "dist", None), "name", type(law).__name__)
    return f"{name.replace('_', ' ')}({', '.join(values)})"


class Text(Notation, StrPrinter):
    """With ``exact``, no digit is lost, so the text can be read back as a model."""

    is_latex = False

    def __init__(
        self, inline: Mapping[Expr, str] | None = None, last: Iterable[Expr] = (), *, exact: bool = False
    ) -> None:
        StrPrinter.__init__(self)
        self.inline, self.exact = {}, exact
        self._arrange(inline, last)

    def __call__(self, expr: Expr) -> str:
        return super().__call__(expr).replace("**", "^")

    def _print_Symbol(self, x: Expr) -> str:
        return self.inline.get(x.name, x.name)

    _print_Dummy = _print_Symbol

    def _print_Float(self, x: Expr) -> str:
        return repr(float(x)) if self.exact else f"{float(x):.{_SHOWN_DIGITS}g}"

    def rounded(self, expr: Expr) -> Expr:
        if not self.exact:
            return super().rounded(expr)
        decimals = [x for x in expr.atoms(sympy.Rational) if 10**15 % x.q == 0 and not _is_homely(x)]
        return expr.xreplace({x: sympy.Float(x, 30) for x in decimals})

    def _print_Exp1(self, _: Expr) -> str:
        return "exp(1)"

    def _print_Infinity(self, _: Expr) -> str:
        return "inf"

    def _print_Function(self, f: Expr) -> str:
        name = type(f).__name__
        if self.exact and isinstance(f, AppliedUndef):
            return name
        return f"{_SPELLINGS.get(name, name)}({self.stringify(f.args, ', ')})"

    _print_Heaviside = _print_Function

    def _print_LatticeOp(self, f: Expr) -> str:
        return f"{type(f).__name__.lower()}({self.stringify(sympy.ordered(f.args), ', ')})"

    def _print_Piecewise(self, f: Expr) -> str:
        text = "0/0"
        for value, condition in reversed(f.args):
            shown = self._print(value)
            text = shown if condition == S.true else f"where({self._print(condition)}, {shown}, {text})"
        return text

    def _print_Relational(self, test: Expr) -> str:
        return f"{self._print(test.lhs)} {test.rel_op} {self._print(test.rhs)}"

    def _print_And(self, test: Expr) -> str:
        return f"({self.stringify(test.args, f' {type(test).__name__.lower()} ')})"

    _print_Or = _print_And

    def _print_Not(self, test: Expr) -> str:
        return f"(not {self._print(test.args[0])})"

    def _print_ITE(self, test: Expr) -> str:
        return str(self._print(test.to_nnf()))

    _print_Xor = _print_ITE

    def _print_Derivative(self, f: Expr) -> str:
        below = "".join(f"∂{self._print(x)}{'²' * (n == 2)}" for x, n in f.variable_count)
        above, inside = "∂²" if f.derivative_count == 2 else "∂", self._print(f.expr)
        if isinstance(f.expr, AppliedUndef):
            return f"{above}{f.expr.name}/{below}"
        return f"{above}[{inside}]/{below}"

    def _print_Subs(self, f: Expr) -> str:
        where = ", ".join(f"{self._print(x)} = {self._print(at)}" for x, at in zip(*f.args[1:], strict=True))
        return f"[{self._print(f.expr)} at {where}]"

    def _print_Integral(self, f: Expr) -> str:
        (s, lower, upper), *_ = f.limits
        return self.integral(self._print(lower), self._print(upper), self.sum_of([(f.function, self.d(s))]))

    def integral(self, lower: str, upper: str, inside: str) -> str:
        return f"∫[{lower},{upper}]({inside})"

    def product(self, counter: str, upper: str, factor: str) -> str:
        return f"∏[jumps of {counter} to {upper}]({factor})"


class Latex(Notation, LatexPrinter):
    is_latex = True

    def __init__(self, inline: Mapping[Expr, str] | None = None, last: Iterable[Expr] = ()) -> None:
        LatexPrinter.__init__(self)
        self.inline = {}
        self._arrange(inline, last)

    def _print_Symbol(self, x: Expr, style: str = "plain") -> str:
        return self.inline.get(x.name) or super()._print_Symbol(x, style)

    def _print_Float(self, x: Expr) -> str:
        return str(super()._print_Float(sympy.Float(x, _SHOWN_DIGITS)))

    def _print_Derivative(self, f: Expr) -> str:
        below = r"\, ".join(rf"\partial {self._print(x)}{'^{2}' * (n == 2)}" for x, n in f.variable_count)
        above = r"\partial" + "^{2}" * (f.derivative_count == 2)
        if isinstance(f.expr, AppliedUndef):
            return rf"\frac{{{above} {self._print(sympy.Symbol(f.expr.name))}}}{{{below}}}"
        return rf"\frac{{{above}}}{{{below}}}\left[{self._print(f.expr)}\right]"

    def integral(self, lower: str, upper: str, inside: str) -> str:
        return rf"\left(\int_{{{lower}}}^{{{upper}}} {inside}\right)"

    def product(self, counter: str, upper: str, factor: str) -> str:
        return rf"\left(\prod_{{\text{{jumps of }} {counter} \text{{ to }} {upper}}} \left[{factor}\right]\right)"


class Derived(Summarised):
    """A result made of formulas. A terminal shows them as text, and a notebook as mathematics."""

    system: System

    def _lines(self, show: Any) -> list[str]:
        raise NotImplementedError

    def _facts(self) -> dict[str, list[str]]:
        return {}

    def __repr__(self) -> str:
        headline, *facts = super().__repr__().splitlines()
        return "\n".join(
            [
                headline,
                *(f"  {line}" for line in self._lines(Text(last=self.system.variables))),
                *[""] * bool(facts),
                *facts,
            ]
        )

    def latex(self) -> str:
        """The formulas as LaTeX, with no dollar signs."""
        lines = self._lines(Latex(last=self.system.variables))
        if len(lines) == 1:
            return lines[0]
        return "\\begin{aligned}\n" + " \\\\\n".join(f"& {line}" for line in lines) + "\n\\end{aligned}"

    def _latex(self, _: Any) -> str:
        return self.latex()

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {self.latex()}$"

    _repr_html_ = None  # type: ignore[assignment]  # a notebook would prefer it to LaTeX
