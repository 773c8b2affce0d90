"""Rewards and sensors, independent of the robot's body. The layouts are rllab's."""

from itertools import product

import numpy as np

from sb3_maxent.compilation import compile_cached
from sb3_maxent.envs.canvas import GREEN, RED, Canvas
from sb3_maxent.envs.robots import sensors

MAZES = {
    "Maze0": "##### #r..# ###.# #g..# #####",
    "Maze1": "##### #..r# #.### #..g# #####",
    "Maze2": "####### #..#..# #.....# ##.r.## #.....# #..#.g# #######",
    "Maze3": "####### #g.#..# #.....# ##.r.## #.....# #..#..# #######",
}
CELL_SIZE = 3.0
_N_ITEMS, _PICKUP_RADIUS = 8, 1.0
_ITEM_POSITIONS = np.array([point for point in product(range(-6, 6, 2), repeat=2) if any(point)], dtype=float)


class Task:
    """
    An open plane with no reward. Subclasses add walls, rewards and sensors.

    :ivar walls: as for ``Bodies``
    :ivar has_goal: whether termination is success
    """

    walls, n_sensors, has_goal = np.zeros((0, 4)), 0, False

    def reset(self, row: int, generator: np.random.Generator) -> None:
        pass

    def compute_rewards(self, rows: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rewards and termination flags of the robots in ``rows``."""
        return np.zeros(len(rows)), np.zeros(len(rows), dtype=bool)

    def read_sensors(self, rows: np.ndarray, positions: np.ndarray, headings: np.ndarray) -> np.ndarray:
        return np.zeros((len(rows), 0), dtype=np.float32)

    def draw_objects(self, canvas: Canvas, row: int) -> None:
        pass


class Maze(Task):
    """Reward 1 and termination in the goal's cell. Rows of the layout run towards +y."""

    n_sensors, has_goal = 2 * sensors.N_RAYS, True

    def __init__(self, layout: str):
        cells = np.array([list(row) for row in layout.split()]).T
        self._cell_types = np.ascontiguousarray((cells == "#") + 2 * (cells == "g"))
        self._corner = -CELL_SIZE * (np.argwhere(cells == "r")[0] + 0.5)
        lows = self._corner + CELL_SIZE * np.argwhere(cells == "#")
        self.walls = np.hstack([lows, lows + CELL_SIZE])
        self._goal = self._corner + CELL_SIZE * (np.argwhere(cells == "g")[0] + 0.5)

    def compute_rewards(self, rows: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_within = abs(positions - self._goal) < CELL_SIZE / 2
        is_at_goal = is_within[:, 0] & is_within[:, 1]
        return is_at_goal.astype(float), is_at_goal

    def read_sensors(self, rows: np.ndarray, positions: np.ndarray, headings: np.ndarray) -> np.ndarray:
        return sensors.cast_rays(self._cell_types, CELL_SIZE, (positions - self._corner) / CELL_SIZE, headings)

    def draw_objects(self, canvas: Canvas, row: int) -> None:
        canvas.draw_box(self._goal - CELL_SIZE / 2, self._goal + CELL_SIZE / 2, GREEN)


class Gather(Task):
    """Eight apples (reward 1) and eight bombs (−1), resampled at each reset. It terminates when all are collected."""

    walls = np.array([[-7.5, -7.5, -6.5, 7.5], [6.5, -7.5, 7.5, 7.5], [-7.5, -7.5, 7.5, -6.5], [-7.5, 6.5, 7.5, 7.5]])
    n_sensors = 2 * sensors.N_BINS

    def __init__(self, count: int):
        self.items = np.zeros((count, 2, _N_ITEMS, 2))

    def reset(self, row: int, generator: np.random.Generator) -> None:
        self.items[row] = generator.choice(_ITEM_POSITIONS, (2, _N_ITEMS), replace=False)

    def compute_rewards(self, rows: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _collect_items(self.items, rows, positions)

    def read_sensors(self, rows: np.ndarray, positions: np.ndarray, headings: np.ndarray) -> np.ndarray:
        return sensors.compute_item_readings(self.items[rows], positions, headings)

    def draw_objects(self, canvas: Canvas, row: int) -> None:
        for items, color in zip(self.items[row], (GREEN, RED), strict=True):
            for item in items[np.isfinite(items[:, 0])]:
                canvas.draw_disc(item, 0.35, color)


@compile_cached()
def _collect_items(items: np.ndarray, rows: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rewards, terminated = np.zeros(len(rows)), np.ones(len(rows), dtype=np.bool_)
    for index, item_type, item in np.ndindex(len(rows), 2, _N_ITEMS):
        x, y = items[rows[index], item_type, item, 0], items[rows[index], item_type, item, 1]
        if (x - positions[index, 0]) ** 2 + (y - positions[index, 1]) ** 2 < _PICKUP_RADIUS**2:
            rewards[index] += 1 - 2 * item_type
            items[rows[index], item_type, item, 0] = np.inf
        elif x < np.inf:
            terminated[index] = False
    return rewards, terminated


def make_task(name: str, count: int) -> Task:
    return Maze(MAZES[name]) if name in MAZES else {"Plane": Task, "Gather": lambda: Gather(count)}[name]()
