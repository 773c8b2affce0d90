"""Advantage estimation for intrinsic rewards. Arrays have shape (T, n) unless stated otherwise."""

import numpy as np

_HORIZON_FACTOR = 2.0
_HORIZON_LIMITS = (10.0, 200.0)


def compute_advantages(
    rewards: np.ndarray, values: np.ndarray, gamma: float, gae_lambda: float, last_values: np.ndarray | float = 0.0
) -> np.ndarray:
    """
    A_t = δ_t + γ λ A_{t+1}, with δ_t = r_t + γ V_{t+1} − V_t. Returns continue across resets.

    :param last_values: V_T, shape (n,); 0 where the trajectory ends with the rollout
    """
    advantages = rewards - values
    advantages[:-1] += gamma * values[1:]
    advantages[-1] += gamma * last_values
    for step in reversed(range(len(advantages) - 1)):
        advantages[step] += gamma * gae_lambda * advantages[step + 1]
    return advantages


def estimate_discount_horizon(points: np.ndarray, episode_starts: np.ndarray) -> float:
    """
    The discount horizon: twice the number of steps in which the features change by one standard deviation.

    :param points: (T, n, d) features with unit standard deviation
    """
    differences = np.diff(points, axis=0)[~episode_starts[1:]]
    if differences.size == 0:
        return 2 * _HORIZON_LIMITS[0]
    mean_squares = np.einsum("ij,ij->j", differences, differences) / len(differences)
    nonzero_squares = mean_squares[mean_squares > 0]
    steps_per_std = np.exp(-np.log(nonzero_squares).mean() / 2) if nonzero_squares.size else np.inf
    return float(np.clip(_HORIZON_FACTOR * steps_per_std, *_HORIZON_LIMITS))
