"""Cutting a table's rows into columns of cells."""

import io
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

_SPARE, _WIDEST, _MOST_COLUMNS = 6, 48, 64


def plain_fields(rows: list[str], separator: str, sample: Sequence[Sequence[str]]) -> list[np.ndarray] | None:
    """As bytes, from ASCII rows with no quotes. None unless all are about like those of the sample."""
    if not (len(set(map(len, sample))) == 1 and len(sample[0]) <= _MOST_COLUMNS and rows[0].strip()):
        return None
    widths = [max(map(len, cells)) + _SPARE for cells in zip(*sample, strict=True)]
    if max(widths) > _WIDEST:
        return None
    form = np.dtype([("", f"S{width}") for width in widths])
    try:
        table = np.loadtxt(rows, form, comments=None, delimiter=separator.strip(" ") or None, ndmin=1)
    except (ValueError, TypeError):
        return None
    # A cell that fills its width may have been cut short.
    codes = table.view(np.uint8).reshape(len(table), -1)
    if len(table) != len(rows) or any(codes[:, end - 1].any() for end in np.cumsum(widths)):
        return None
    return [table[name] for name in form.names or ()]


def any_fields(rows: list[str], numbers: np.ndarray, separator: str, width: int) -> list[np.ndarray]:
    """As strings. ``numbers`` are those of the rows' lines."""
    try:
        frame = pd.read_csv(
            io.BytesIO("\n".join(rows).encode()),
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        if found := re.search(r"line (\d+), saw (\d+)", str(error)):
            raise ValueError(
                f"line {numbers[int(found[1]) - 1]} has {found[2]} fields, and the others at most {width}"
            ) from None
        raise ValueError("a quotation mark is never closed" if "EOF" in str(error) else str(error)) from None
    return list(frame.to_numpy().T)
