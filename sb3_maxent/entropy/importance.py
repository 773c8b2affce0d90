"""
Entropy of a candidate policy, estimated by reweighting another policy's particles.

Throughout, w_j is particle j's normalized weight and W_i the sum of w over i's neighborhood.
"""

import numpy as np
import scipy  # Loads its slow submodules on first use.

type CsrArray = scipy.sparse.csr_array


def neighbourhood_matrix(indices: np.ndarray) -> CsrArray:
    """The (N, N) matrix with ones where column j is in row i's neighborhood, from indices of shape (N, k)."""
    n_points, k = indices.shape
    columns, row_offsets = indices.ravel().astype(np.int32), np.arange(0, indices.size + 1, k, dtype=np.int32)
    return scipy.sparse.csr_array((np.ones(indices.size), columns, row_offsets), shape=(n_points, n_points))


def log_neighbourhood_weights(log_weights: np.ndarray, neighbourhoods: CsrArray) -> np.ndarray:
    """log W, shape (N,), from log w of shape (N,)."""
    sums = neighbourhoods @ np.exp(log_weights)
    underflowed = sums < 1e-290
    log_sums = np.log(np.where(underflowed, 1.0, sums))
    if underflowed.any():
        neighbor_indices = neighbourhoods.indices.reshape(len(log_weights), -1)[underflowed]
        log_sums[underflowed] = scipy.special.logsumexp(log_weights[neighbor_indices], axis=1)
    return log_sums


def weighted_entropy(log_sums: np.ndarray, log_volume: np.ndarray, k: int) -> float:
    """H = −Σ_i (W_i / k) log(W_i / V_i) + log k − ψ(k), from log W and log V of shape (N,)."""
    return float(np.sum(np.exp(log_sums) * (log_volume - log_sums)) / k + np.log(k) - scipy.special.digamma(k))


def kl_estimate(log_sums: np.ndarray, k: int) -> float:
    """KL = mean_i log(k / (N W_i)) between the two policies' state distributions, from log W of shape (N,)."""
    return float(np.log(k / len(log_sums)) - log_sums.mean())


def entropy_gradient(
    log_weights: np.ndarray, log_sums: np.ndarray, log_volume: np.ndarray, neighbourhoods: CsrArray, k: int
) -> np.ndarray:
    """
    Gradient of the weighted entropy with respect to the log weights before normalization, shape (N,).

    We depart from the paper by centering ∂H/∂W_i = (log(V_i / W_i) − 1) / k. Σ_i W_i is not constant,
    so without centering the gradient would depend on the features' units.
    """
    log_ratios = log_volume - log_sums
    weight_gradient = neighbourhoods.T @ (log_ratios - log_ratios.mean()) / k
    weights = np.exp(log_weights)
    return weights * (weight_gradient - np.sum(weights * weight_gradient))
