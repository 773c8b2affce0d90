"""Count-based estimates of the mutual information between the skill and the visited grid cell."""

import numpy as np
from numpy.typing import ArrayLike

_CELLS_PER_SKILL = 4


def compute_cell_indices(features: np.ndarray, cell_size: ArrayLike) -> np.ndarray:
    """The zero-based index of the cell ⌈feature / size⌉ of each row, shape (N,), from features of shape (N, d)."""
    cell_indices = np.zeros(len(features), dtype=np.int64)
    for column in np.ceil(features / cell_size).T:
        values, value_indices = np.unique(column, return_inverse=True)
        cell_indices = np.unique(cell_indices * len(values) + value_indices, return_inverse=True)[1]
    return cell_indices


def find_cells(
    features: np.ndarray, is_categorical: np.ndarray, cell_size: ArrayLike | None, n_skills: int
) -> np.ndarray:
    """
    Without ``cell_size``, the grid scales with the batch's standard deviation (ours), to about four cells per skill.
    A finer grid already separates skills with parallel trajectories, so the bonus would not make them diverge.

    :param is_categorical: mask of the features that get one cell per value
    """
    if cell_size is None:
        bin_count = max((_CELLS_PER_SKILL * n_skills) ** (1 / features.shape[1]), 1)
        features, stds = features - ~is_categorical * features.mean(axis=0), features.std(axis=0)
        cell_size = np.where(stds > 0, 4 * stds / bin_count, 1)
    elif np.size(cell_size) not in (1, features.shape[1]):
        raise ValueError(f"cell_size={cell_size!r}: pass one size, or one per feature ({features.shape[1]}).")
    return compute_cell_indices(features, np.where(is_categorical, 1, cell_size))


def _count_visits(cells: np.ndarray, skills: np.ndarray, n_cells: int, n_skills: int) -> np.ndarray:
    return np.bincount(cells * n_skills + skills, minlength=n_cells * n_skills).reshape(n_cells, n_skills)


def compute_information_bonus(cells: np.ndarray, skills: np.ndarray, n_skills: int) -> np.ndarray:
    """ln(n(c, z) / Σ_k n(c, k)) for each step, shape (N,), counted over these same steps."""
    counts = _count_visits(cells, skills, cells.max() + 1, n_skills)
    return np.log(counts[cells, skills] / counts.sum(axis=1)[cells])


def estimate_held_out_information(cells: np.ndarray, skills: np.ndarray, held_out: np.ndarray, n_skills: int) -> float:
    """ln K + mean ln p(z | c) over the ``held_out`` steps, with p from add-one counts of the others. At most ln K."""
    counts = 1 + _count_visits(cells[~held_out], skills[~held_out], cells.max() + 1, n_skills)
    probabilities = (counts / counts.sum(axis=1, keepdims=True))[cells[held_out], skills[held_out]]
    return float(np.log(n_skills) + np.log(probabilities).mean())
