"""The k-nearest-neighbor estimate of differential entropy."""

import math

import numpy as np
import scipy  # Loads its slow submodules on first use.
from numpy.typing import ArrayLike

from sb3_maxent.entropy.neighbors import Neighbors, find_neighbors


def knn_entropy(points: ArrayLike, k: int = 4) -> float:
    """
    Estimate the differential entropy, in nats, of the distribution that ``points`` were drawn from.

    H = mean_i log(N V_i) − ψ(k), where V_i is the volume of the ball that reaches i's k-th nearest other point.
    Points repeated more than k times share the smallest ball that float64 resolves, so the result is finite.

    :param points: (N, d) samples, or (N,) for one dimension
    :param k: number of neighbors, below N
    """
    samples = np.asarray(points, dtype=np.float64)
    if samples.ndim not in (1, 2) or samples.size == 0:
        raise ValueError(f"points has shape {samples.shape}: pass an array of shape (n_points, n_features).")
    samples = samples.reshape(len(samples), -1)
    if not isinstance(k, int | np.integer) or not 1 <= k < len(samples):
        raise ValueError(f"k={k!r} is invalid for {len(samples)} points: use an integer from 1 to n_points - 1.")
    invalid_rows = np.flatnonzero(~np.isfinite(samples).all(axis=1))
    if invalid_rows.size:
        raise ValueError(f"points[{invalid_rows[0]}] is {samples[invalid_rows[0]]}: remove NaN and infinite values.")
    resolution = max(np.finfo(np.float64).eps * np.ptp(samples, axis=0).max(), np.finfo(np.float64).tiny)
    return entropy_from_volumes(log_volumes(find_neighbors(samples, k), samples.shape[1], resolution), k)


def compute_log_unit_ball(n_dims: int) -> float:
    """The log of the volume of a ball with radius 1."""
    return n_dims / 2 * math.log(math.pi) - math.lgamma(n_dims / 2 + 1)


def log_volumes(neighbours: Neighbors, n_dims: int, resolution: float) -> np.ndarray:
    """
    log V_i = log(π^(d/2) R_i^d / Γ(d/2 + 1)), shape (N,).

    :param resolution: the minimum radius. A point with m > k duplicates gets k/m of that ball's volume (our rule),
        so that log V decreases with m.
    """
    k = neighbours.indices.shape[1]
    log_unit_ball = compute_log_unit_ball(n_dims)
    log_duplicate_ratio = np.log(neighbours.copies / k)
    return log_unit_ball + n_dims * np.log(np.maximum(neighbours.radii, resolution)) - log_duplicate_ratio


def entropy_from_volumes(log_volume: np.ndarray, k: int) -> float:
    """H = mean_i log(N V_i) − ψ(k), from log V of shape (N,)."""
    return float(log_volume.mean() + np.log(len(log_volume)) - scipy.special.digamma(k))
