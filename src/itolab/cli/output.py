"""What commands print."""

import json
from collections.abc import Sequence
from typing import Any

LEVELS = (0.05, 0.5, 0.95)
LEVEL_NAMES = ("5%", "median", "95%")


def table(header: Sequence[str], rows: Sequence[Sequence[str | float]]) -> str:
    """Right-aligned columns, with numbers to six significant digits."""
    cells = [header, *([cell if isinstance(cell, str) else f"{cell:.6g}" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in cells)


def law_times(law: Any) -> list[Any]:
    import numpy as np

    return ["long run"] if law.t is None else np.ravel(law.t).tolist()


def law_tables(law: Any, names: Sequence[str]) -> str:
    """A law's summary, then the statistics of each of these components at each time."""
    import numpy as np

    tables = []
    for name in names:
        part = law.marginal(name)
        columns = np.column_stack([part.mean(), part.std(), np.atleast_2d(part.quantile(LEVELS))])
        rows = [[time, *row] for time, row in zip(law_times(law), columns, strict=True)]
        tables.append(f"{name}\n{table(['time', 'mean', 'sd', *LEVEL_NAMES], rows)}")
    return "\n\n".join([repr(law), *tables])


def as_json(result: dict[str, Any]) -> str:
    """One line of strict JSON, in which inf and NaN are null."""
    from ..io.provenance import FORMAT_VERSION, plain

    return json.dumps({"format_version": FORMAT_VERSION} | plain(result), allow_nan=False)
