"""360° range sensors. Each reads 1 − distance / range for the nearest object, or 0 if none is in range."""

import math

import numpy as np

from sb3_maxent.compilation import compile_cached

N_RAYS, RAY_RANGE = 20, 10.0
N_BINS, BIN_RANGE = 10, 6.0


@compile_cached(error_model="numpy")
def cast_rays(cell_types: np.ndarray, cell_size: float, points: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """
    Return shape (n, 2 × N_RAYS): the walls, then the goal. Ray i points at heading − π + 2π (i + ½) / N_RAYS.

    :param cell_types: for each (x, y) cell: 0 if free, 1 for a wall, 2 for the goal
    :param points: in cells, from the grid's corner
    """
    readings = np.zeros((len(points), 2 * N_RAYS), dtype=np.float32)
    for robot in range(len(points)):
        x, y = points[robot, 0], points[robot, 1]
        for ray in range(N_RAYS):
            angle = headings[robot] - math.pi + 2 * math.pi * (ray + 0.5) / N_RAYS
            dx, dy, column, row, distance = math.cos(angle), math.sin(angle), int(x), int(y), 0.0
            while distance < RAY_RANGE and 0 <= column < cell_types.shape[0] and 0 <= row < cell_types.shape[1]:
                if cell_types[column, row]:
                    readings[robot, (cell_types[column, row] - 1) * N_RAYS + ray] = 1 - distance / RAY_RANGE
                    break
                column_distance = abs((column + (dx > 0) - x) / dx) if dx else math.inf
                row_distance = abs((row + (dy > 0) - y) / dy) if dy else math.inf
                distance = min(column_distance, row_distance) * cell_size
                if column_distance < row_distance:
                    column += 1 if dx > 0 else -1
                else:
                    row += 1 if dy > 0 else -1
    return readings


@compile_cached()
def compute_item_readings(items: np.ndarray, points: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """
    Return shape (n, item types × N_BINS), with bins ordered by bearing from heading − π.

    :param items: each robot's, of shape (n, item types, count, 2); x is inf once collected
    """
    readings = np.zeros((len(points), items.shape[1] * N_BINS), dtype=np.float32)
    for robot, item_type, item in np.ndindex(len(items), items.shape[1], items.shape[2]):
        dx = items[robot, item_type, item, 0] - points[robot, 0]
        dy = items[robot, item_type, item, 1] - points[robot, 1]
        distance = math.sqrt(dx * dx + dy * dy)
        if distance < BIN_RANGE:
            bearing = (math.atan2(dy, dx) - headings[robot] + math.pi) / (2 * math.pi) % 1
            bin_index = item_type * N_BINS + min(int(bearing * N_BINS), N_BINS - 1)
            readings[robot, bin_index] = max(readings[robot, bin_index], 1 - distance / BIN_RANGE)
    return readings
