"""Exact nearest neighbors of a point set within itself."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch as th
from pykdtree.kdtree import KDTree
from threadpoolctl import ThreadpoolController

_CPU = th.device("cpu")
_DISTANCES_PER_BLOCK = {"cpu": 1 << 20, "accelerator": 1 << 26}
_STRIPE_SIZE = 16
_MAX_TREE_DIMS = 64


class Neighbors(NamedTuple):
    """
    :param radii: (N,) distance from each point to its k-th nearest other point
    :param indices: (N, k) each point itself, then its k - 1 nearest
    :param copies: (N,) the number of other points that are identical to each, clipped below at k
    """

    radii: np.ndarray
    indices: np.ndarray
    copies: np.ndarray


def find_neighbors(points: np.ndarray, k: int, device: th.device = _CPU) -> Neighbors:
    """
    :param points: (N, d) finite float64 values, with N > k
    :param k: the rank of the neighbor that defines the radius
    :param device: where exhaustive search runs; trees always run on the CPU
    """
    n_points = len(points)
    first_copy, copies, rank = _find_duplicates(points, k)
    # Duplicates make a tree search quadratic, and those after the first k + 1 do not affect any distance.
    is_required = rank <= k
    if is_required.all():
        radii, indices = _search_neighbors(points, k + 1, device)
    else:
        subset = np.flatnonzero(is_required)
        subset_radii, subset_indices = _search_neighbors(points[subset], k + 1, device)
        subset_rows = np.searchsorted(subset, first_copy)
        radii, indices = subset_radii[subset_rows], subset[subset_indices[subset_rows]]

    # Among identical points the search order is arbitrary. Move each point's own index to column 0.
    displaced = np.flatnonzero(indices[:, 0] != np.arange(n_points))
    rows = indices[displaced]
    indices[displaced] = np.where(rows == displaced[:, None], rows[:, :1], rows)
    indices[displaced, 0] = displaced
    return Neighbors(radii, indices[:, :k], np.maximum(copies, k))


def _find_duplicates(points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each point: the index of its first occurrence, its number of duplicates, and its rank among them."""
    index = np.arange(len(points))
    keys = np.sort(np.einsum("ij->i", points))
    if (keys[k + 1 :] != keys[: -k - 1]).all():  # No point has over k duplicates: treat all as distinct.
        return index, np.zeros_like(index), np.zeros_like(index)
    order = np.lexsort(points.T)
    sorted_points = points[order]
    is_first = np.concatenate([[True], (sorted_points[1:] != sorted_points[:-1]).any(axis=1)])
    starts, group = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    result = np.empty((3, len(points)), dtype=index.dtype)
    result[:, order] = order[starts[group]], np.bincount(group)[group] - 1, index - starts[group]
    return result[0], result[1], result[2]


def _search_neighbors(points: np.ndarray, count: int, device: th.device) -> tuple[np.ndarray, np.ndarray]:
    """Distance to the last of each point's ``count`` nearest, and their indices, nearest first."""
    is_varying = np.array([column.min() < column.max() for column in points.T])
    points = np.ascontiguousarray(points[:, is_varying] if is_varying.any() else points[:, :1])
    if points.shape[1] <= _MAX_TREE_DIMS:
        # OpenMP limits are per thread, and pykdtree may have loaded a runtime other than torch's.
        with _find_openmp_runtimes().limit(limits=th.get_num_threads()):
            tree = KDTree(points)
            if _is_tree_efficient(tree, points):
                squared_distances, indices = tree.query(points, count, sqr_dists=True)
                return np.sqrt(squared_distances[:, -1]), indices
    return _search_exhaustively(points, count, device)


@cache
def _find_openmp_runtimes() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _is_tree_efficient(tree: KDTree, points: np.ndarray) -> bool:
    """
    A tree needs many more points than 2^d, where d is their intrinsic dimension: for trajectories, often far below
    ``n_dims``. It is estimated from the growth of the neighbor distances of about 24 points.
    """
    n_points, n_dims = points.shape
    if n_dims <= 5 or n_points < 256:
        return True
    distances = tree.query(np.ascontiguousarray(points[:: n_points // 24]), 13)[0][:, 1:]
    distances = distances[distances[:, 0] > 0]
    log_ratios = np.log(distances[:, -1:] / distances[:, :-1])
    return bool(log_ratios.size <= log_ratios.sum() * (np.log2(n_points) - 5))


def _search_exhaustively(points: np.ndarray, count: int, device: th.device) -> tuple[np.ndarray, np.ndarray]:
    n_points = len(points)
    centered = th.as_tensor(points - np.median(points, axis=0), device=device)
    # One product gives |b|^2 - 2ab, which orders each row as |a - b|^2 does.
    queries = th.nn.functional.pad(centered, (0, 1), value=1.0)
    n_stripes = max(count, -(-n_points // _STRIPE_SIZE))
    targets = centered.new_zeros(n_stripes * _STRIPE_SIZE, queries.shape[1])
    targets[:n_points, :-1] = -2 * centered
    targets[:n_points, -1] = centered.square().sum(dim=1)
    targets[n_points:, -1] = th.finfo(th.float64).max
    offsets = th.arange(_STRIPE_SIZE, device=device)[:, None] * n_stripes

    block_size = max(32, _DISTANCES_PER_BLOCK["cpu" if device.type == "cpu" else "accelerator"] // n_points)
    buffer = centered.new_empty(min(block_size, n_points), len(targets))
    block_indices = []
    for block in queries.split(block_size):
        scores = th.mm(block, targets.T, out=buffer[: len(block)])
        # The nearest points lie in the stripes with the smallest minima, and minima cost less than top-k.
        stripes = scores.view(len(block), _STRIPE_SIZE, n_stripes).amin(dim=1).topk(count, largest=False).indices
        candidates = (stripes[:, None, :] + offsets).flatten(1)
        block_indices.append(candidates.gather(1, scores.gather(1, candidates).topk(count, largest=False).indices))
    indices = th.cat(block_indices).cpu().numpy()
    # The matrix product suffers catastrophic cancellation, so recompute the radii from `points`.
    return np.linalg.norm(points - points[indices[:, -1]], axis=1), indices
