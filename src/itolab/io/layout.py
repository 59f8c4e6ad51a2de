"""Finding the table in a file: its separator, its header, and the rows that are data."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..core.errors import did_you_mean, filtered
from .cells import GAPS, Column, kind_of, usual_kind
from .fields import any_fields, plain_fields

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_SAMPLE = 60  # rows that show a table's shape
_LONGEST_PREAMBLE = 1000
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")
_PLAIN = re.compile(r"[-+]?(\d{1,99}\.?\d*|\.\d+)([eE][-+]?\d\d?)?", re.ASCII)
_BLANK = re.compile(r"\n *\n")
_SLIP = re.compile(r"#[A-Z/0]+[!?]|(\S+ )?\W?\d+\W\d+\S{0,2}")
_TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|mean|average", re.IGNORECASE)
_UNIT = re.compile(r"[(\[].*[)\]]|[%$€£°].?|(in )?(percent|units?)|in %|\w{1,3}/\w{1,3}", re.IGNORECASE)
_TIME_WORD = re.compile(r"(?<![a-z])(date|time|year|t|datum)(?![a-z])", re.IGNORECASE)

Row = list[str]


class Table(NamedTuple):
    """Columns of text with the kind of each, and what was left out to get them.

    ``blanks`` says how empty lines were read, which matters where a row's place is its time.
    """

    columns: list[Column]
    kinds: list[str]
    separator: str
    has_names: bool
    notes: list[str]
    blanks: list[str]

    def find(self, key: Any, option: str) -> int:
        """The position of a column, from its name in any case or its position."""
        names = [column.name for column in self.columns]
        if isinstance(key, int | np.integer) and not isinstance(key, bool):
            if not -len(names) <= key < len(names):
                raise ValueError(f"{option}={key} is no position among {len(names)} columns, counted from 0")
            return int(key) % len(names)
        if not isinstance(key, str):
            raise TypeError(f"{option} must be a column's name or position, got {key!r}")
        for fold in str, str.casefold:
            found = [k for k, name in enumerate(names) if fold(name) == fold(_name(key))]
            if len(found) > 1:
                raise ValueError(
                    f"several columns are named {key!r}; give a position, such as {option}={found[0]}"
                )
            if found:
                return found[0]
        raise ValueError(f"there is no column {key!r}, only {listed(names)}.{did_you_mean(key, names)}")


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:12]) + f" and {len(names) - 12} more" * (
        len(names) > 12
    )


def _name(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell).split())


def sheet_as_text(path: Path, sheet: str | int | None) -> tuple[str, str]:
    """A workbook's sheet with tabs between its cells, and the sheet's name."""
    from python_calamine import CalamineError

    try:
        # pandas and calamine warn each other about merged cells, which does not concern the caller.
        quiet = filtered("ignore", DeprecationWarning)
        with quiet, open(path, "rb") as file, pd.ExcelFile(file, engine="calamine") as book:
            wanted = book.sheet_names if sheet is None else [sheet]
            frames = pd.read_excel(book, wanted, header=None, dtype=object, na_filter=False)
    except CalamineError as error:
        raise ValueError(f"it cannot be read as a workbook ({error})") from None

    def has_numbers(frame: pd.DataFrame) -> bool:
        return (
            sum(any(kind_of(str(x)) == "number" for x in row) for row in frame.tail(_SAMPLE).to_numpy()) > 1
        )

    names = [name for name, frame in frames.items() if has_numbers(frame)] or list(frames)[:1]
    if len(names) > 1:
        raise ValueError(f"the sheets {listed(names)} all hold numbers; choose one with sheet=")
    cells = frames[names[0]].map(lambda cell: " ".join(str(cell).split()))
    return cells.to_csv(sep="\t", header=False, index=False, lineterminator="\n"), str(names[0])


def file_as_text(source: Any, encoding: str) -> str:
    try:
        if isinstance(source, os.PathLike):
            return Path(source).read_text(encoding)
        content = source.read()
        return io.StringIO(content if isinstance(content, str) else content.decode(encoding), None).read()
    except UnicodeError:
        raise ValueError(
            f"it is not {encoding.upper().removesuffix('-SIG')} text; save it as that, or give encoding=, "
            "such as 'cp1252' or 'utf-16'"
        ) from None
    except LookupError:
        raise ValueError(f"encoding={encoding!r} is not an encoding of text") from None


def _splitter(separator: str) -> Callable[[str], Row]:
    def split(line: str) -> Row:
        line = " ".join(line.split()) if separator == " " else line
        if line and '"' not in line:
            return list(map(str.strip, line.split(separator)))
        try:
            return [
                cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            ]
        except csv.Error:  # a huge field
            return [line]

    return split


def _separator(lines: Sequence[str]) -> str:
    def fit(separator: str) -> float:
        """The share of cells that hold values, if it splits most lines."""
        rows = [row for row in map(_splitter(separator), lines) if len(row) > 1]
        kinds = [kind_of(cell) for row in rows for cell in row if cell]
        return 1 - kinds.count("text") / len(kinds) if 2 * len(rows) >= len(lines) and kinds else 0

    # A comma or a space may be part of a number or a date, and the others never are.
    for separator in "\t;|":
        if any(separator in line for line in lines) and fit(separator):
            return separator
    return max(", ", key=fit) if any(" " in line or "\t" in line for line in lines) else ","


class _Shape:
    """What the rows of data look like, judged from a sample of them."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.width = max(map(len, rows))
        kinds = [usual_kind(row[k] for row in rows if k < len(row)) for k in range(self.width)]
        self.numeric = [k for k, kind in enumerate(kinds) if kind == "number"]
        dated = [k for k, kind in enumerate(kinds) if kind in ("date", "clock")]
        if not dated + self.numeric:
            raise ValueError("no rows of numbers were found")
        self.lead = (dated + self.numeric)[0]
        self.kind = kinds[self.lead]
        firsts = np.array([float(row[0]) for row in rows if row and _PLAIN.fullmatch(row[0])])
        self.rises = bool((np.diff(firsts) >= 0).all() or (firsts % 1 == 0).all())
        self.is_wide = 2 * sum(len(row) > 1 for row in rows) > len(rows)

    def _lead_kind(self, row: Row) -> str:
        return kind_of(row[self.lead]) if self.lead < len(row) else "gap"

    def _has_number(self, row: Row) -> bool:
        return any(kind_of(row[k]) == "number" for k in self.numeric if k < len(row))

    def is_data(self, row: Row) -> bool:
        if self.is_wide and len(row) < 2:
            return False
        # pandas names columns 0, 1, 2 and so on. A first row that has those values would have times or counts below it.
        counts = list(map(str, range(len(row))))
        if self.is_wide and (row == ["", *counts[:-1]] or (row == counts and not self.rises)):
            return False
        if self._lead_kind(row) == "gap" and self.kind == "number":
            return self._has_number(row)
        return self._lead_kind(row) == self.kind

    def is_damaged(self, row: Row) -> bool:
        """Whether it is a row of gaps, or one of data but for a slip, which must not pass for a title or a note."""
        if any(row) and all(kind_of(cell) == "gap" for cell in row):
            return True
        if self.is_wide:
            return (
                self._has_number(row) and self.lead < len(row) and bool(re.search(r"[\d#]", row[self.lead]))
            )
        return len(row) == 1 and bool(_SLIP.fullmatch(row[0]))

    def is_footer(self, row: Row) -> bool:
        if any(_TOTAL.fullmatch(cell) for cell in row[:1] + row[self.lead : self.lead + 1] + row[-1:]):
            return self._lead_kind(row) != "date"
        return not (self._lead_kind(row) == self.kind or self._has_number(row) or self.is_damaged(row))


def _header(rows: dict[int, Row], width: int) -> int | None:
    """The fullest row above the data that fits, then one that names a time, then the first of the last block."""
    filled = [k for k, row in rows.items() if any(row)]
    block = max((k for k in filled if k - 1 not in filled), default=0)

    def merit(k: int) -> tuple[Any, ...]:
        row, place = rows[k], (k >= block, -k if len(rows[k]) > 1 else k)
        is_units = all(_UNIT.fullmatch(cell) for cell in row if cell)
        filling, is_timed = len(set(row[1:]) - {""}), any(map(_TIME_WORD.search, row))
        return not any(row[width:]), not is_units, filling, is_timed, place

    return max(filled, key=merit, default=None)


def read_table(text: str, separator: str | None, header: int | None, names: Sequence[str] | None) -> Table:
    """``header`` is the line of the names, counted from 1, and ``names`` replaces them."""
    lines = text.removeprefix("\ufeff").split("\n")
    if header is not None and header >= len(lines):
        raise ValueError(f"header={header} leaves no rows of data")
    comments = (
        [k for k, line in enumerate(lines) if "#" in line and _COMMENT.match(line)] if "#" in text else []
    )
    kept = np.delete(np.arange(len(lines)), comments)
    kept = kept[kept >= (header or 0)]
    spread = kept[np.linspace(0, len(kept) - 1, min(len(kept), _SAMPLE), dtype=int)]
    sample = [lines[k] for k in spread if any(map(str.isdigit, lines[k]))]
    sample = sample or [lines[k] for k in kept if any(map(str.isdigit, lines[k]))][:_SAMPLE]
    if not sample:
        raise ValueError("no rows of numbers were found" if text.strip() else "it is empty")
    sample = sample[len(sample) // 3 :]
    separator = separator or _separator(sample)
    split = _splitter(separator)
    shape = _Shape(rows := [split(line) for line in sample])

    above: dict[int, Row] = {}
    for k in kept[:_LONGEST_PREAMBLE].tolist():
        if shape.is_data(row := split(lines[k])):
            break
        above[k] = row
    else:
        raise ValueError(f"no row of data was found in the first {_LONGEST_PREAMBLE:,} lines; give header=")
    first, last = len(above), len(kept)
    while first > (header is None) and shape.is_damaged(above[kept[first - 1]]):
        del above[kept[first := first - 1]]
    while last > first + 1 and shape.is_footer(split(lines[kept[last - 1]])):
        last -= 1

    named = _header(above, shape.width) if header is None else header - 1
    if named is None and (before := [k for k in comments if k < kept[first]]):
        # NumPy and many instruments write the names as the last comment.
        row = split(lines[before[-1]].lstrip("# \t"))
        named = before[-1] if len(row) == len(split(lines[kept[first]])) and shape.is_wide else None
    own = None if named is None else split(re.sub(r"^\s*#\s*(?=\w)", "", lines[named]))
    width = max(shape.width, len(split(lines[kept[first]])), len(own or ()))
    body = (
        _without_spacing(lines, kept[first:last], shape.is_wide) if _BLANK.search(text) else kept[first:last]
    )
    columns = _columns(
        text, lines, body, separator, [row for row in rows if shape.is_data(row)] or rows, width
    )
    labels = _labels(own if names is None else list(names), columns, shape, separator, names is not None)
    columns = [Column(label, own.padded, own.lines) for label, own in zip(labels, columns, strict=False)]

    unused = [k + 1 for k in (*above, *kept[last:].tolist()) if k != named and re.search(r"\w", lines[k])]
    notes = [f"left out line{'s' * (len(unused) > 1)} {_ranges(unused)}, as not data"] if unused else []
    kinds, blanks = [_kind(column) for column in columns], []
    if len(columns) == 1:
        if len(empty := columns[0].lines[~columns[0].is_filled]):
            blanks.append(
                f"an empty line is a gap, which takes a step: line {_ranges(empty[:5])}{' ...' * (len(empty) > 5)}"
            )
        if first and not any(above[kept[first - 1]]):
            blanks.append(f"the empty line {kept[first - 1] + 1} is no gap, so the first value is at time 0")
    return Table(columns, kinds, separator, bool(own or names), notes, blanks)


def _without_spacing(lines: list[str], body: np.ndarray, is_wide: bool) -> np.ndarray:
    """An empty line is no row, except in a single column, where that is how a spreadsheet saves a gap."""
    lengths = np.array([len(lines[k].strip(" ")) if lines[k] else -1 for k in body.tolist()])
    is_spacing = is_wide or (len(body) > 3 and (lengths[1::2] < 0).all())
    return body[lengths > 0 if is_spacing else lengths != 0]


def _columns(
    text: str, lines: list[str], body: np.ndarray, separator: str, sample: list[Row], width: int
) -> list[Column]:
    """Without names. Making a string of every cell would take most of the time, so plain rows are spared that."""
    is_unbroken = body[-1] - body[0] == len(body) - 1
    rows, numbers = lines[body[0] : body[-1] + 1] if is_unbroken else [lines[k] for k in body], body + 1
    is_plain = len(sample[0]) == width and (_is_plain(text) or _is_plain("".join(rows)))
    fields = (is_plain and plain_fields(rows, separator, sample)) or any_fields(
        rows, numbers, separator, width
    )
    return [Column("", field, numbers[: len(field)]) for field in fields]


def _is_plain(text: str) -> bool:
    return text.isascii() and '"' not in text and "\0" not in text


def _labels(
    names: Row | None, columns: list[Column], shape: _Shape, separator: str, are_given: bool
) -> list[str]:
    """The columns' names, if there are as many as the rows have fields. Any other match could be shifted."""
    used, lines = len(columns), columns[0].lines
    while used > 1 and not (columns[used - 1].head(1)[0] or columns[used - 1].is_filled.any()):
        used -= 1
    if separator == " " and (short := columns[0].is_filled & ~columns[used - 1].is_filled).any():
        row = int(short.argmax())
        raise ValueError(
            f"line {lines[row]} has {sum(own.is_filled[row] for own in columns)} fields and others have {used}, "
            "so with only spaces between them its columns cannot be told; mark each gap with NA"
        )
    if names is None:
        return [str(k) for k in range(used)]
    if (
        len(names) == used - 1
        and not are_given
        and separator in " \t"
        and columns[0].cells.tolist() == [str(k + 1) for k in range(len(lines))]
    ):
        names = ["", *names]  # R gives its row numbers no name
    count = max((k + 1 for k, name in enumerate(names) if name), default=0)
    if len(names) < used or count > shape.width:
        row = int(columns[used - 1].is_filled.argmax())
        hint = ", or quote any numbers that hold commas" if separator == "," and len(names) < used else ""
        raise ValueError(
            f"{'names=' if are_given else 'the header'} has {len(names)} name{'s' * (len(names) != 1)} "
            f"({listed(names)}), but line {lines[row]} has {used} fields, so a name could fall on the wrong "
            f"column; give one for each field with names=[...]{hint}"
        )
    return [_name(str(name)) for name in names[: max(used, count)]]


def _kind(column: Column) -> str:
    cells = column.take(slice(None, None, max(1, len(column.lines) // _SAMPLE))).cells.tolist()
    if sum(map(GAPS.__contains__, cells)) > 0.9 * len(cells):
        cells = column.take(~column.gaps()).head(_SAMPLE)
    return usual_kind(cells)


def _ranges(numbers: Sequence[int] | np.ndarray) -> str:
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
