"""Compiled sampling from random number generators whose state is an array of one integer."""

import numpy as np

from sb3_maxent.compilation import compile_cached


@compile_cached()
def sample_uniform(state: np.ndarray) -> float:
    """Sample from (0, 1) with SplitMix64. One ``state`` per agent makes its episode independent of the batch."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52


@compile_cached(inline="always")
def sample_outcome(
    offsets: np.ndarray, outcomes: np.ndarray, row: int, rng_state: np.ndarray
) -> tuple[int, int, float, bool]:
    """Sample the next state, observation, reward and termination from ``row`` of a ``FiniteModel``."""
    low, high = offsets[row], offsets[row + 1] - 1
    quantile = sample_uniform(rng_state) if low < high else 0.0
    while low < high:
        middle = (low + high) // 2
        if outcomes[middle].cumulative < quantile:
            low = middle + 1
        else:
            high = middle
    outcome = outcomes[low]
    return outcome.state, outcome.observation, outcome.reward, outcome.terminated


@compile_cached()
def sample_outcomes(
    offsets: np.ndarray, outcomes: np.ndarray, rows: np.ndarray, rng_state: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sample a reward and a next state from each of ``rows``."""
    rewards, states = np.empty(len(rows)), np.empty(len(rows), dtype=np.int64)
    for index, row in enumerate(rows):
        states[index], _, rewards[index], _ = sample_outcome(offsets, outcomes, row, rng_state)
    return rewards, states
