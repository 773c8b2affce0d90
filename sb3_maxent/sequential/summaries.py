"""
A task's samples as one vector, whose mean is linear in the task's model.

For each pair it holds the next states' frequencies, then the means of u and u², where u is the reward scaled to
[0, 1]. The slides use a histogram of rewards; two moments (ours) need no list of the rewards that can occur.
"""

import numpy as np
import scipy  # Loads its slow submodules on first use.

from sb3_maxent.sequential.mdp import CsrArray, TabularMDP
from sb3_maxent.sequential.sample_statistics import SampleStatistics
from sb3_maxent.sequential.spectral import project_onto_simplex


def encode_summary(samples: SampleStatistics, reward_range: tuple[float, float]) -> CsrArray:
    """The summary vector, shape (1, S × A × (S + 2))."""
    (low, high), (means, stds) = reward_range, samples.compute_moments(slice(None))
    mean = (means[:, 0] - low) / (high - low)
    mean_square = mean**2 + (stds[:, 0] / (high - low)) ** 2 * (1 - 1 / samples.counts)
    moments = scipy.sparse.csr_array(np.column_stack([mean, mean_square]))
    return scipy.sparse.csr_array(scipy.sparse.hstack([samples.compute_frequencies(), moments]).reshape(1, -1))


def decode_summary(
    columns: np.ndarray, summary: np.ndarray, shape: tuple[int, int], gamma: float, reward_range: tuple[float, float]
) -> TabularMDP:
    """
    The valid model nearest to an estimated summary, among those whose transitions were all observed.

    :param columns: the sorted indices of ``summary``'s values in the full summary vector; other entries are 0
    :param shape: (S, A)
    """
    n_states, n_pairs = shape[0], shape[0] * shape[1]
    pairs, offsets = np.divmod(columns, n_states + 2)
    is_state, moments = offsets < n_states, np.zeros((n_pairs, 2))
    moments[pairs[~is_state], offsets[~is_state] - n_states] = summary[~is_state]
    pairs, states = pairs[is_state], offsets[is_state]
    ranks = np.arange(len(pairs)) - np.searchsorted(pairs, pairs)
    packed = np.full((n_pairs, ranks.max() + 1), -np.inf)
    packed[pairs, ranks] = summary[is_state]
    probabilities = project_onto_simplex(packed)[pairs, ranks]
    transitions = scipy.sparse.csr_array((probabilities, (pairs, states)), (n_pairs, n_states))

    # A two-point reward distribution on [0, 1] with these moments.
    mean = moments[:, 0].clip(0, 1)
    std_ratio = np.sqrt(((moments[:, 1] - mean**2) / np.maximum(mean * (1 - mean), 1e-12)).clip(0, 1))
    support = np.column_stack([mean * (1 - std_ratio), mean + (1 - mean) * std_ratio]).reshape(*shape, 2)
    weights = np.column_stack([1 - mean, mean]).reshape(*shape, 2)
    return TabularMDP(transitions, np.interp(support, (0, 1), reward_range), gamma, reward_probabilities=weights)
