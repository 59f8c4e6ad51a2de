"""What the text of a table's cell holds, and columns of such text as numbers."""

import functools
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

_GAP_WORDS = ("NA", "N/A", "#N/A", "n.a.", "NaN", "<NA>", "ND", "null", "None", "missing")
GAPS = frozenset(
    ["", ".", "..", "...", "-", "--", "–", "—", "?", ":"]
    + [spelling for word in _GAP_WORDS for spelling in (word, word.lower(), word.upper())]
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_DAYS = (
    r"\d{1,4}([-/.])\d\d?\1\d\d?(?:\d\d)?",
    r"\d{4}(?:[-/]\d\d?|[- ]?q\d|m\d\d?)",
    r"(?:\d\d?/|q\d[- ]?)\d{4}",
    rf"(?:\d{{1,4}}[-/. ]*)?{_MONTH}[-/ ]*\d+(?:[-/, ]+\d+)?",
    rf"\d{{4}}[- ]{_MONTH}",
)
_KINDS = {
    "date": rf"(?:{'|'.join(_DAYS)})(?:[T ]+{_CLOCK} ?(?:Z|UTC|[-+]\d\d:?(?:\d\d)?)?)?",
    "clock": _CLOCK,
    # Wider than what is accepted, so that a number in an odd spelling is reported, not taken for a label.
    "number": r"[-+−(]?[$€£]?[-−]?(?:[.,]?\d[\d.,'’\s]*(?:[ed][-+−]?\d+)?|inf(?:inity)?)\s?[-%)$€£]?",
}
_PATTERNS = {kind: re.compile(pattern, re.IGNORECASE) for kind, pattern in _KINDS.items()}
_SPACES = " \u00a0\u202f'’"
_CODE = re.compile(r"-(0\.|9+\.?)9+(\.0)?|9{3,}\.[09]+")


@dataclass(frozen=True, eq=False)
class Column:
    """A column's cells, with the line of the file that each is on.

    ``padded`` holds Python's strings, or ASCII bytes, which NumPy converts without making objects. `raw` has the
    same without the spaces around them, and `cells` always has strings.
    """

    name: str
    padded: np.ndarray
    lines: np.ndarray

    @functools.cached_property
    def raw(self) -> np.ndarray:
        return np.strings.strip(self.padded) if self.is_bytes else np.frompyfunc(str.strip, 1, 1)(self.padded)

    @functools.cached_property
    def cells(self) -> np.ndarray:
        return np.array([cell.decode() for cell in self.raw.tolist()], object) if self.is_bytes else self.raw

    @property
    def is_bytes(self) -> bool:
        return self.padded.dtype.kind == "S"

    @property
    def codes(self) -> np.ndarray:
        """If it `is_bytes`: a row of character codes for each cell, padded with zeros."""
        return np.ascontiguousarray(self.raw).view(np.uint8).reshape(-1, self.raw.itemsize)

    @property
    def is_filled(self) -> np.ndarray:
        return self.raw != (b"" if self.is_bytes else "")

    def head(self, count: int) -> np.ndarray:
        return self.take(slice(count)).cells

    def gaps(self, words: Collection[str] = GAPS) -> np.ndarray:
        rows: Any = slice(None)
        found, cells = np.zeros(len(self.raw), bool), self.raw
        if self.is_bytes and (words == GAPS or not re.search(r"\d", "".join(words))):
            # Only a cell with no digit among its first two characters need be looked up.
            rows = np.flatnonzero(np.minimum(self.codes[:, 0] - ord("0"), self.codes[:, 1] - ord("0")) > 9)
        cells = (cells[rows].astype(str) if self.is_bytes else cells).tolist()
        found[rows] = np.frombuffer(bytearray(map(words.__contains__, cells)), bool)
        return found

    def at(self, row: int) -> str:
        return f"line {self.lines[row]} has {self.cells[row][:40]!r} in the column {self.name!r}"

    def take(self, rows: np.ndarray | slice) -> "Column":
        return Column(self.name, self.padded[rows], self.lines[rows])


@functools.lru_cache(maxsize=4096)
def kind_of(cell: str) -> str:
    """One of "gap", "date", "clock", "number" and "text"."""
    cell = cell.strip()
    if cell in GAPS:
        return "gap"
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(cell[:100])), "text")


def usual_kind(cells: Iterable[str]) -> str:
    counts = Counter(map(kind_of, cells))
    del counts["gap"]
    return max(counts, key=lambda kind: (counts[kind], kind != "text"), default="gap")


def _spelling(decimal: str, thousands: str) -> re.Pattern[str]:
    """It finds the first line that is not a number."""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}]\d{{3}})+)"
    number = rf"[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eEdD][-+]?\d+)?"
    return re.compile(rf"^(?! *{number} *$)", re.MULTILINE)


_MISFITS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_PLAIN = {
    decimal: str.maketrans({decimal: ".", "d": "e", "D": "e", **dict.fromkeys(thousands + _SPACES)})
    for decimal, thousands in (".,", ",.")
}


def numbers(
    column: Column, decimal: str | None, doubts_points: bool, gaps: Collection[str] = GAPS
) -> np.ndarray:
    """Floats, with NaN in the gaps. ``doubts_points`` says that the file is of a kind that has decimal commas."""
    values, present = np.full(len(column.raw), np.nan), ~column.gaps(gaps)
    column = column if present.all() else column.take(present)
    if not len(column.raw):
        return values
    # Python would read 1_0 as ten.
    has_bar = b"_" in column.raw.tobytes() if column.is_bytes else "_" in "".join(column.raw.tolist())
    try:
        if decimal == "," or (decimal is None and doubts_points) or has_bar:
            raise ValueError
        found = column.raw.astype(float)
    except ValueError:
        found = _spelt(column, decimal, doubts_points)
    if not np.isfinite(found).all():
        raise ValueError(
            f"{column.at(int(np.isfinite(found).argmin()))}; list it in missing= if it marks a gap"
        )
    values[present] = found
    return values


def _spelt(column: Column, decimal: str | None, doubts_points: bool) -> np.ndarray:
    """Numbers with decimal commas, marks between thousands, or a unit's sign."""
    count = len(column.cells)
    text = "\n".join(cell.replace("\n", "|") for cell in column.cells).replace("−", "-")
    for sign in "%$€£":
        if text.count(sign) == count:
            text = re.sub(rf"\s?[{sign}]", lambda found: "\n" * found[0].count("\n"), text)
    misfits = {mark: _MISFITS[mark].search(text) for mark in decimal or ".,"}
    marks = [mark for mark, misfit in misfits.items() if misfit is None]
    if not marks:
        row = text.count("\n", 0, max(misfit.start() for misfit in misfits.values() if misfit))
        raise ValueError(
            f"{column.at(row)}, which is not a number like the others; correct it, or list it in missing= "
            "if it marks a gap"
        )
    if len(marks) == 2 and (marked := re.search("[.,]", text)):
        if not (doubts_points and text.count(",") == count):
            raise ValueError(
                f"{column.at(text.count(chr(10), 0, marked.start()))}, where {marked[0]!r} could mark decimals "
                "or thousands; give decimal='.' or decimal=','"
            )
        marks = [","]
    return np.array(text.translate(_PLAIN[marks[0]]).split("\n"), dtype=float)


def refuse_codes(column: Column, values: np.ndarray) -> None:
    """Publishers write -99.99 or the like for "unknown", which would pass for a wild observation."""
    for code in np.nanmin(values), np.nanmax(values):
        if not (code == -1 or _CODE.fullmatch(repr(float(code)))):
            continue
        rest, counts = np.unique(values[~np.isnan(values) & (values != code)], return_counts=True)
        is_far = len(rest) > 2 and code != -1 and np.abs(rest - code).min() > np.ptp(rest)
        is_apart = len(rest) > 10 and code < 0 <= rest[0] and (values == code).sum() > 2 * counts.max()
        if is_far or is_apart:
            raise ValueError(
                f"{column.at(int((values == code).argmax()))}, which looks like a code for a gap; give "
                f"missing={code:g} if it is one, or missing=[] if it is a value"
            )
