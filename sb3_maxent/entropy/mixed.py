"""Entropy of states that are partly or wholly discrete. The construction is ours."""

import numpy as np
import scipy  # Loads its slow submodules on first use.
import torch as th

from sb3_maxent.entropy.knn import log_volumes
from sb3_maxent.entropy.neighbors import Neighbors, find_neighbors


def compute_mixed_log_volumes(
    points: np.ndarray, categories: np.ndarray, k: int, resolution: float, device: th.device
) -> tuple[np.ndarray, np.ndarray]:
    """
    Volumes such that mean_i log(N V_i) − ψ(k) estimates H(category) + H(point | category).

    With no continuous features that is the plug-in estimate −mean_i log(n_i / N), where n_i counts i's category.
    Otherwise neighbors are searched within the category, with a smaller k where it has too few points.

    :param points: (N, d) the continuous features, at about unit variance; d may be 0
    :param categories: (N,) integer labels
    :return: log V, shape (N,), and each point's neighborhood, shape (N, k), repeating points of small categories
    """
    n_points, n_dims = points.shape
    if n_dims and categories.min() == categories.max():
        neighbors = find_neighbors(points, k, device)
        return log_volumes(neighbors, n_dims, resolution), neighbors.indices

    _, labels, counts = np.unique(categories, return_inverse=True, return_counts=True)
    sizes = counts[labels]
    if n_dims == 0:
        order = np.argsort(labels, kind="stable")
        starts = (np.cumsum(counts) - counts)[labels, None]
        positions = starts + (np.argsort(order)[:, None] - starts + np.arange(k)) % sizes[:, None]
        return scipy.special.digamma(k) - np.log(sizes), order[positions]

    # An extra coordinate separates categories by more than the diameter of `points`, so one search covers them all.
    label_offset = 2 * np.linalg.norm(np.ptp(points, axis=0)) + 1
    neighbors = find_neighbors(np.column_stack([points, label_offset * labels]), k, device)
    farthest_indices = neighbors.indices[np.arange(n_points), np.minimum(sizes, k) - 1]
    radii = np.where(sizes > k, neighbors.radii, np.linalg.norm(points - points[farthest_indices], axis=1))
    log_volume = log_volumes(Neighbors(radii, neighbors.indices, neighbors.copies), n_dims, resolution)
    log_volume += scipy.special.digamma(k) - scipy.special.digamma(np.clip(sizes - 1, 1, k))
    # A category of size 1 has no neighbor distance: use the volume of a uniform distribution with unit variance.
    log_volume[sizes == 1] = n_dims * np.log(12) / 2 + scipy.special.digamma(k)
    return log_volume, np.take_along_axis(neighbors.indices, np.arange(k) % sizes[:, None], axis=1)
