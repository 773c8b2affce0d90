"""Markdown tables with aligned columns, for terminals and files."""

import re
from typing import Any


def format_table(rows: list[dict[str, Any]], caption: str = "") -> str:
    header = list(dict.fromkeys(name for row in rows for name in row))
    lines = [[*map(_format_cell, header)], *([_format_cell(row.get(name, "")) for name in header] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    table = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
    return f"\n{_format_cell(caption)}:\n\n{table}" if caption else table


def _format_cell(value: object) -> str:
    # Escape Markdown and HTML syntax, since names are user input.
    return f"{value:.2f}" if isinstance(value, float) else re.sub(r"([|<\[`*])", r"\\\1", " ".join(str(value).split()))
