"""Maps of cells, as text: # is a wall, G a goal, and . free. If any cell is S, episodes start only there."""

import numpy as np
from scipy.ndimage import label

SUTTON_MAP = """
.......#G
..#....#.
..#....#.
..#......
.....#...
.........
"""
MAX_CELLS = 40_000
_MAX_ATTEMPTS = 10_000


def parse_map(text: str) -> np.ndarray:
    """Return the cells' characters, of shape (rows, columns). Indentation and blank lines are ignored."""
    stripped_lines = map(str.strip, text.lstrip("\ufeff").upper().splitlines())
    lines = [(line_number, line) for line_number, line in enumerate(stripped_lines, 1) if line]
    for line_number, line in lines:
        if unknown := set(line) - set("#.GS"):
            raise ValueError(f"Line {line_number} of the map has {min(unknown)!r}: use only #, ., G and S, no spaces.")
        if len(line) != len(lines[0][1]):
            raise ValueError(f"Line {line_number} of the map has {len(line)} cells: use {len(lines[0][1])}.")
    _check_cell_count(sum(len(line) for _, line in lines))
    cells = np.array([list(line) for _, line in lines], dtype="U1")
    if not (cells == "G").any() or not np.isin(cells, [".", "S"]).any():
        raise ValueError("The map needs a goal and a free cell: mark them with 'G' and '.'.")
    for row, column in np.argwhere(_find_disconnected_cells(cells) & get_start_mask(cells))[:1]:
        raise ValueError(f"Line {lines[row][0]}, column {column + 1} of the map cannot reach a goal: make it a wall.")
    return cells


def get_start_mask(cells: np.ndarray) -> np.ndarray:
    return cells == ("S" if (cells == "S").any() else ".")


def _find_disconnected_cells(cells: np.ndarray) -> np.ndarray:
    regions = label(cells != "#")[0]
    return (cells != "#") & ~np.isin(regions, regions[cells == "G"])


def _check_cell_count(cell_count: int) -> None:
    if cell_count > MAX_CELLS:
        raise ValueError(f"The map has {cell_count} cells: use at most {MAX_CELLS}.")


def generate_random_map(shape: tuple[int, int], n_walls: int, seed: int) -> np.ndarray:
    """Sample the cells of the walls and one goal uniformly, and repeat until every free cell reaches the goal."""
    generator, size = np.random.default_rng(seed), shape[0] * shape[1]
    _check_cell_count(size)
    for _ in range(_MAX_ATTEMPTS if 0 <= n_walls <= size - 2 else 0):
        cells = generator.permutation(["G", *"#" * n_walls, *"." * (size - n_walls - 1)]).reshape(shape)
        if not _find_disconnected_cells(cells).any():
            return cells
    raise ValueError(f"Found no connected map of shape {shape} with n_walls={n_walls}: use fewer walls.")
