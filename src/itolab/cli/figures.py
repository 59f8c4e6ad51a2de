"""What --plot does in every command."""

import pkgutil
from typing import Any


def check_plot(path: str | None, kind: str | None = None) -> None:
    """Before the work starts."""
    from ..io.figures import FIGURE_SUFFIXES
    from ..io.files import check_output

    if path is not None:
        check_output(path, FIGURE_SUFFIXES)
    elif kind is not None:
        raise ValueError("--plot-kind needs a file to draw in: add --plot figure.png.")


def write_plot(path: str | None, function: str, *args: Any, **options: Any) -> None:
    """Draw with no display. ``function`` is a name within `itolab.plot`, which loads only if there is a path."""
    if path is None:
        return
    import numpy as np
    from matplotlib.figure import Figure

    from ..io.figures import write_figure

    axes = pkgutil.resolve_name(f"itolab.plot.{function}")(*args, new_figure=Figure, **options)
    write_figure(np.ravel(axes)[0].figure, path)
