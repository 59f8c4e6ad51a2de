"""A square matrix, and the labels of its states, from a table in a text file."""

import contextlib
import csv
import os
import re
import unicodedata
from typing import Any

import numpy as np

from .files import FilePath

_LARGEST_FILE = 2**29
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?:/([1-9]\d*)| ?(%))?")
_PLAIN = re.compile(r"[-+.0-9eE]*")

_Row = tuple[int, list[str]]
"""A line's number, and its cells."""


def read_matrix(path: FilePath) -> tuple[np.ndarray, list[Any] | None]:
    """Cells part at commas, semicolons, tabs or spaces. Labels may run along the top, the side or both."""
    name = os.fspath(path)
    if os.path.getsize(path) > _LARGEST_FILE:
        raise ValueError(f"{name!r} is over 500 MB; give a chain this large as a SciPy sparse matrix")
    try:
        with open(path, encoding="utf-8-sig") as file:
            return parse_matrix(unicodedata.normalize("NFC", file.read()))
    except UnicodeDecodeError:
        raise ValueError(f"{name!r} is not UTF-8 text: save it again with that encoding") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"cannot read a matrix from {name!r}: {error}") from None


def parse_matrix(text: str) -> tuple[np.ndarray, list[Any] | None]:
    lines = [(k, line) for k, line in enumerate(text.splitlines(), 1) if not line.lstrip().startswith("#")]
    separator = max(("\t", ";", ",", " "), key=lambda s: _fit(_cells(lines[-200:], s)))
    rows = _cells(lines, separator)
    body = [k for k, (_, cells) in enumerate(rows) if _is_data(cells)]
    if not body:
        raise ValueError("no line holds a row of numbers")
    # Titles above the table and notes below it have a single cell.
    table = [
        row for k, row in enumerate(rows) if body[0] <= k <= body[-1] or (k > body[-1] and len(row[1]) > 2)
    ]
    above = rows[body[0] - 1][1] if body[0] else []
    width = len(table[-1][1])
    if len(table) > 1 and len(table[0][1]) == width - 1 and len(table) == width:
        above, table = table[0][1], table[1:]
    for number, cells in table:
        if len(cells) != width:
            raise ValueError(f"line {number} has {len(cells)} cells, and line {table[-1][0]} has {width}")
    has_side = any(_value(cells[0]) is None for _, cells in table[1:]) or len(table) == width - 1
    if len(table) == width and not has_side and (_value(table[0][1][0]) is None):
        has_side = True
    if len(table) == width - has_side + 1:
        above, table = table[0][1], table[1:]
    size = width - has_side
    if len(table) != size:
        hint = "; an absorbing state needs its row too, and totals must be left out" * (len(table) < size)
        raise ValueError(f"it has {len(table)} rows of {size} numbers, but must be square{hint}")
    values = np.array([_values(cells[has_side:], number) for number, cells in table])
    side = _labels([cells[0] for _, cells in table]) if has_side else None
    top = _labels(above[-size:]) if len(above) in (size, width) and all(above[-size:]) else None
    if side and top and len(spellings := {str(label).casefold(): label for label in side}) == size:
        top = [spellings.get(str(label).casefold(), label) for label in top]
    if side is None or top is None or side == top:
        return values, _unless_positions(side or top)
    if set(side) == set(top) and len(set(top)) == size:
        return values[:, [top.index(label) for label in side]], _unless_positions(side)
    for counter, names in (side, top), (top, side):
        if counter in (list(range(size)), list(range(1, size + 1)), [f"V{k + 1}" for k in range(size)]):
            return values, _unless_positions(names)
    stray = next((label for label in side if label not in top), side[0])
    raise ValueError(
        f"the rows and the columns must name the same states once each, but the row {stray!r} has no column"
    )


def _cells(lines: list[tuple[int, str]], separator: str) -> list[_Row]:
    """Without empty rows, and without the empty columns that spreadsheets leave on either side."""
    texts = [" ".join(line.split()) if separator == " " else line for _, line in lines]
    rows, reader = [], csv.reader(texts, delimiter=separator, skipinitialspace=True)
    for row in reader:
        number, cells = lines[reader.line_num - 1][0], [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((number, cells))
    margin = min(
        [next(k for k, c in enumerate(cells) if c) for _, cells in rows if len(cells) > 2], default=0
    )
    return [(number, cells[margin:] if not any(cells[:margin]) else cells) for number, cells in rows]


def _value(cell: str) -> float | None:
    """A decimal with a point or a comma, a fraction or a percentage."""
    match = _NUMBER.fullmatch(cell.replace("−", "-").replace(",", "."))
    return None if match is None else float(match[1]) / float(match[2] or (100 if match[3] else 1))


def _is_data(cells: list[str]) -> bool:
    """A row with a bad cell counts too, so that the cell can be named."""
    return any(_value(cell) is not None for cell in cells[len(cells) > 1 : 20])


def _fit(rows: list[_Row]) -> tuple[int, int]:
    """How well a separator serves: the rows that it cuts into numbers alone after a label, then into any."""
    numbers = [[_value(cell) is not None for cell in cells[1:50]] for _, cells in rows if len(cells) > 1]
    return sum(map(all, numbers)), sum(map(any, numbers))


def _values(cells: list[str], line: int) -> list[float]:
    if _PLAIN.fullmatch("".join(cells)):
        with contextlib.suppress(ValueError):
            return list(map(float, cells))
    return [_checked(cell, line) for cell in cells]


def _checked(cell: str, line: int) -> float:
    value = _value(cell)
    if value is None:
        raise ValueError(
            f"line {line} has {cell[:40]!r} where a number belongs; "
            "labels go in the first column, and 0 for a move that never happens"
        )
    return value


def _labels(cells: list[str]) -> list[Any]:
    if not all(re.fullmatch(r"[-+]?\d+(\.\d+)?", cell) for cell in cells):
        return list(cells)
    numbers = [float(cell) for cell in cells]
    return [int(x) for x in numbers] if all(x.is_integer() for x in numbers) else list(numbers)


def _unless_positions(labels: list[Any] | None) -> list[Any] | None:
    return None if labels is None or labels == list(range(len(labels))) else labels
