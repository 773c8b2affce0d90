"""The seven public Maze2d layouts on which ExDM (Ying et al., arXiv 2502.07279) reports, and their text format."""

from typing import NamedTuple

import numpy as np

_MAX_SIDE_CELLS = 1000
_FORMAT = "use '#' for a wall, '.' for free space and one 'S' for the start, with the cells at odd rows and columns"

MAZE_TEXTS = {
    "a": """
###########
#S###.###.#
#.###.###.#
#.###.###.#
#.###.###.#
#.....###.#
#.#######.#
#.#######.#
#.#######.#
#.........#
###########
""",
    "b": """
###########
#S###.###.#
#.###.###.#
#.###.###.#
#.###.###.#
#.###.###.#
#.###.###.#
#.###.###.#
#.###.###.#
#.........#
###########
""",
    "c": """
###########
#S###.....#
#.###.###.#
#.###.###.#
#.###.###.#
#.###.###.#
#.###.###.#
#.###.###.#
#.###.###.#
#.....###.#
###########
""",
    "d": """
###############
#......S......#
#.#####.#####.#
#.#####.#####.#
#.#####.#####.#
#.###.#.#.###.#
#.###.#.#.###.#
#.....#.#.....#
###############
""",
    "tree": """
###########################
#############S#############
#############.#############
#############.#############
#############.#############
#####.................#####
#####.###############.#####
#####.###############.#####
#####.###############.#####
#.........#######.........#
#.#######.#######.#######.#
#.#######.#######.#######.#
#.#######.#######.#######.#
#.#######.#######.#######.#
###########################
""",
    "bottleneck": """
#####################
#.............#.....#
#.............#.....#
#.............#.....#
#.............#.....#
#.............#.....#
#.............#.....#
#.............#.....#
#.............#.....#
#.............#.....#
###########...#.....#
#.........#...#.....#
#.........#...#.....#
#.........#.........#
#.........#.........#
#.........#.........#
#.........#####.#####
#...............#...#
#.........#...###...#
#S........#.........#
#####################
""",
    "large": """
#####################
#.#.............#...#
#.###.###########.#.#
#...#.#...#...#...#.#
###.#.#.###.###.#####
#.#...#...#...#.#...#
#.###.#.#####.#.#.###
#...#.#.#.#.#.#...#.#
###.#.#.#.#.#.#.###.#
#.#...#...#...#...#.#
#.#.###.#####.#.###.#
#...........#.#.....#
###.#######.#.#.###.#
#.#.#.#.#.#.#...#.#.#
#.#.#.#.#.###.###.###
#.....#.#...#.......#
#.#.###.#.#####.#####
#.#.#.......#...#...#
#.###.#.###.#.###.#.#
#S....#...#.......#.#
#####################
""",
}


class MazeLayout(NamedTuple):
    """
    :param walls: (2 × width + 1, 2 × height + 1) booleans from the south-west. Cell (i, j) is at [2i + 1, 2j + 1], and
        the entries beside it are its four sides.
    :param start_cell: its column and row
    """

    walls: np.ndarray
    start_cell: tuple[int, int]

    @property
    def free_cells(self) -> np.ndarray:
        """(width, height) booleans."""
        return ~self.walls[1::2, 1::2]

    def list_wall_segments(self) -> np.ndarray:
        """(n, 2, 2) the end points of each side of a free cell that is a wall."""
        is_free = np.pad(self.free_cells, 1)
        segments = []
        for axis, borders_free_cell in enumerate(
            [(is_free[1:] | is_free[:-1])[:, 1:-1], (is_free[:, 1:] | is_free[:, :-1])[1:-1]]
        ):
            starts = np.argwhere(self.walls[axis::2, 1 - axis :: 2] & borders_free_cell)
            segments.append(np.stack([starts, starts + np.eye(2, dtype=int)[1 - axis]], axis=1))
        return np.concatenate(segments)

    def serialize_dynamics(self) -> tuple[object, ...]:
        """Return a value that compares equal for layouts with the same step function."""
        return self.walls.shape, self.walls.tobytes()


def parse_maze(layout: str) -> MazeLayout:
    """:param layout: a key of ``MAZE_TEXTS``, or a layout as text. Whitespace around its rows is ignored."""
    text = MAZE_TEXTS.get(layout, layout).removeprefix("\ufeff") if isinstance(layout, str) else ""
    rows = [row.strip() for row in text.splitlines() if row.strip()]
    if len(rows) < 3:
        raise ValueError(f"layout={layout!r:.80} is not one of {list(MAZE_TEXTS)}, or a text of at least three rows.")
    if max(len(rows), len(rows[0])) > 2 * _MAX_SIDE_CELLS + 1:
        raise ValueError(
            f"layout has {len(rows)} × {len(rows[0])} characters: use at most {_MAX_SIDE_CELLS} cells a side."
        )
    for row_index, row in enumerate(rows):
        if unknown_characters := sorted(set(row) - set("#.S ")):
            raise ValueError(f"Row {row_index} of layout has the characters {unknown_characters}: {_FORMAT}.")
        if len(row) != len(rows[0]):
            raise ValueError(
                f"Row {row_index} of layout has {len(row)} characters: give it {len(rows[0])}, like row 0."
            )
    characters = np.array([list(row) for row in reversed(rows)]).T
    walls, starts = characters == "#", np.argwhere(characters == "S")
    if not (walls.shape[0] % 2 and walls.shape[1] % 2 and walls[[0, -1]].all() and walls[:, [0, -1]].all()):
        raise ValueError(
            f"layout has {len(rows)} rows and {len(rows[0])} columns: both numbers must be odd, and the border all '#'."
        )
    if len(starts) != 1 or not (starts % 2).all():
        raise ValueError(f"layout has 'S' {len(starts)} times, and needs it once, in a cell: {_FORMAT}.")
    for column, row_index in np.argwhere(walls[1::2, 1::2]) * 2:  # A solid cell has walls on all sides.
        walls[column : column + 3, row_index : row_index + 3] = True
    return MazeLayout(walls, (int(starts[0, 0]) // 2, int(starts[0, 1]) // 2))
