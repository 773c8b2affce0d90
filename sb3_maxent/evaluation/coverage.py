"""Grid coverage, which does not share the k-NN estimate's bias near walls."""

from collections.abc import Sequence

import numpy as np

from sb3_maxent.evaluation.sampling import TrajectorySample
from sb3_maxent.rewards.groups import Group

_MAX_BINS = 20
_MAX_CELLS = 10_000


def compute_grid_coverage(sample: TrajectorySample, groups: Sequence[Group]) -> np.ndarray:
    """
    The fraction of cells that each group visits, in a grid over ``sample.get_bounds()``.

    Each feature gets 20 bins, or fewer to limit the grid to 10,000 cells; discrete features get one per value.
    The walls of the built-in gridworlds do not count. Maze2d's grid is that of its free cells.
    """
    points = sample.features.reshape(-1, sample.features.shape[-1])
    low, high = sample.get_bounds()
    is_categorical = sample.collector.features.is_categorical
    n_bins = np.where(is_categorical, high - low + 1, np.clip(int(_MAX_CELLS ** (1 / len(low))), 2, _MAX_BINS))
    n_bins[high == low] = 1
    if sample.maze is not None:
        n_bins = np.array(sample.maze.free_cells.shape)
    bin_widths = np.where(is_categorical | (high == low), 1, (high - low) / n_bins)
    cells = np.clip((points - low) // bin_widths, 0, n_bins - 1).astype(np.int32)
    cell_keys = cells.view(f"V{cells.itemsize * len(low)}").ravel()

    n_cells = np.full(len(groups), n_bins.prod() if sample.maze is None else sample.maze.free_cells.sum())
    if sample.layout is not None:
        walls = sample.layout.walls.repeat(_MAX_BINS, axis=1).repeat(_MAX_BINS, axis=2)
        # A cell is free if any part of it is.
        wall_blocks = walls.reshape(len(walls), _MAX_BINS, walls.shape[1] // _MAX_BINS, _MAX_BINS, -1)
        n_cells = (~wall_blocks.all(axis=(2, 4))).sum(axis=(1, 2))[[group.member for group in groups]]
    return np.minimum(np.array([len(np.unique(cell_keys[group.steps])) for group in groups]) / n_cells, 1.0)
