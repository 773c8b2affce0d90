"""
The gridworlds, as data. FourRooms is from Mutti, Pratissoli & Restelli (2021), GridSlope and MultiGrid from
Mutti, Mancassola & Restelli (2022). Corridor is our reconstruction from the prose of Maldini's thesis summary.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

NORTH, SOUTH, EAST, WEST, NO_DRIFT = (0, 1), (0, -1), (1, 0), (-1, 0), (0, 0)


@dataclass(frozen=True)
class Layout:
    """
    A square arena centered on the origin and divided into cells, indexed [member, column, row] from the south-west.

    :param walls: (members, cells, cells) booleans
    :param drift_directions: (members, cells, cells, 2)
    :param drift_means: (members,) mean magnitude of the drift
    :param start: lowest and highest corner of the start region
    :param rebound: whether collisions rebound, or cancel the move
    """

    half_width: float
    walls: np.ndarray
    drift_directions: np.ndarray
    drift_means: np.ndarray
    start: tuple[tuple[float, float], tuple[float, float]]
    member_names: tuple[str, ...]
    member_weights: tuple[float, ...]
    horizon: int = 400
    rebound: bool = True

    def serialize_dynamics(self) -> tuple[object, ...]:
        """Return a value that compares equal for layouts with the same step function."""
        arrays = self.walls, self.drift_directions, self.drift_means
        return self.half_width, self.rebound, [(array.shape, array.tobytes()) for array in arrays]


_MULTIGRID_MAPS = """
....##.... ......##.. ....##.... .......... ..........
....##.... ......##.. ....##.... .......... ..........
.......... ......##.. ....##.... ########.. #.........
....##.... ##....##.. .......... ##........ #.........
##.####.## ##........ ....##.... ##........ #..####...
##.####.## ##........ ....##.... ######.... #.........
....##.... ##........ .......... ######.... ...####...
.......... ##........ ....##.... ####...... ...####...
....##.... ########.. ....##.... ####...... ...####...
....##.... ########.. ....##.... ####...... ...####...

..######## .......### .......... ......#### ..........
..######## .......### .......... ......#### ..######..
..######## .......### .......... ........## ..######..
..######## .......### #####.#### ........## ..##..##..
.......... ####..#### #####.#### ....##.... ..........
.......... ####..#### #####.#### ....##.... ..........
..##...### .......### .......... ##......## ..##..##..
..##...### .......### .......... ##......## ..######..
..##...### .......### .......... ####..#### ..######..
..##...### ########## .......... ####..#### ..........
"""
_MULTIGRID_DRIFTS = (NORTH, EAST, SOUTH, (1, -1), NO_DRIFT, EAST, SOUTH, NO_DRIFT, NO_DRIFT, EAST)

_CORRIDOR_MAPS = """
>>>>>>>>vv vv<<<<<<<<
>>>>>>>>vv vv<<<<<<<<
^^######vv vv######^^
^^######vv vv######^^
^^######vv vv######^^
.....###vv .....###^^
.....###vv .....###^^
.....###vv .....###^^
.....<<<<< .....>>>^^
.....<<<<< .....>>>^^
"""
_TOP_LEFT = ((-1.0, 0.5), (-0.5, 1.0))


def _parse_maps(text: str) -> np.ndarray:
    """Parse side-by-side maps, north up, into characters indexed [member, column, row]."""
    map_rows = [[line.split() for line in block.splitlines()] for block in text.strip().split("\n\n")]
    maps = [[list(row) for row in rows] for block in map_rows for rows in zip(*block, strict=True)]
    return np.ascontiguousarray(np.array(maps)[:, ::-1].transpose(0, 2, 1))


def _build_cross_walls(half_width: float, thickness: float, n_cells: int) -> np.ndarray:
    distance = np.abs((np.arange(n_cells) + 0.5) * 2 * half_width / n_cells - half_width)
    is_door = (distance > thickness) & (distance < half_width - thickness)
    wall_mask = np.outer(distance < thickness / 2, ~is_door)
    return wall_mask | wall_mask.T


def make_four_rooms() -> Layout:
    walls = _build_cross_walls(half_width=6.0, thickness=2.5, n_cells=48)[None]
    start = ((-6.0, -6.0), (-4.0, -4.0))
    directions = np.zeros((*walls.shape, 2))
    return Layout(6.0, walls, directions, np.zeros(1), start, ("0",), (1.0,), horizon=1200, rebound=False)


def make_grid_slope() -> Layout:
    walls = np.stack([_build_cross_walls(half_width=1.0, thickness=0.4, n_cells=10)] * 2)
    directions = np.zeros((*walls.shape, 2))
    directions[0, :, 5:], directions[1, :, 5:] = SOUTH, NORTH
    return Layout(1.0, walls, directions, np.full(2, 0.1), _TOP_LEFT, ("south", "north"), (0.8, 0.2))


def make_multi_grid() -> Layout:
    walls = _parse_maps(_MULTIGRID_MAPS) == "#"
    directions = np.zeros((*walls.shape, 2))
    directions[:] = np.array(_MULTIGRID_DRIFTS)[:, None, None]
    directions[0, :, :5] = NO_DRIFT
    means = np.array([0.2 / 2.6] + [0.0625] * 9)
    return Layout(1.0, walls, directions, means, _TOP_LEFT, tuple("0123456789"), (0.1,) * 10)


def make_corridor(wind: float = 0.4) -> Layout:
    """:param wind: mean strength of the wind along the corridor; the agent's own step is 0.2"""
    if not isinstance(wind, int | float | np.number) or not 0 <= wind <= 1:
        raise ValueError(f"wind={wind!r}: use a number from 0 to 1 (the agent's own step is 0.2).")
    cells = _parse_maps(_CORRIDOR_MAPS)
    directions = np.zeros((*cells.shape, 2))
    for arrow, direction in {"^": NORTH, "v": SOUTH, ">": EAST, "<": WEST}.items():
        directions[cells == arrow] = direction
    start = ((-1.0, -1.0), (-0.5, -0.5))
    names = ("clockwise", "counterclockwise")
    return Layout(1.0, cells == "#", directions, np.full(2, float(wind)), start, names, (0.5, 0.5))


LAYOUTS: dict[str, Callable[..., Layout]] = {
    "FourRooms": make_four_rooms,
    "GridSlope": make_grid_slope,
    "MultiGrid": make_multi_grid,
    "Corridor": make_corridor,
}
