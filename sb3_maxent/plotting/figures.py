"""Figures that need no display."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sb3_maxent.atomic_files import add_default_suffix, open_atomically
from sb3_maxent.validation.extras import import_optional_module

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_COLUMNS = 5


def make_panels(count: int, size: tuple[float, float] = (3.0, 3.0)) -> tuple["Figure", list[Any]]:
    """Create a figure of ``count`` panels, in rows of up to five, each of ``size`` inches."""
    n_columns = min(count, _MAX_COLUMNS)
    n_rows = -(-count // n_columns)
    figure_size = (size[0] * n_columns + 0.9, size[1] * n_rows + 0.2)
    figure = import_optional_module("matplotlib.figure", "plot").Figure(figsize=figure_size, layout="constrained")
    return figure, [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(count)]


def save_figure(figure: "Figure", path: str | Path | None) -> "Figure":
    if path is not None:
        with open_atomically(path, ".png") as file:
            figure.savefig(file, dpi=90, format=add_default_suffix(path, ".png").suffix[1:])  # type: ignore[arg-type]
    return figure
