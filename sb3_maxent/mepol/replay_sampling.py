"""Weighted sampling from the off-policy explorer's replay buffer. The weights are ours."""

from typing import NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent.mepol.soft_actor_critic import Transitions
from sb3_maxent.rewards.replay_entropy import ReplayEntropyReward
from sb3_maxent.spaces.observations import copy_to_tensors, map_observations

_DISCOUNT, _HORIZON_BITS = 0.98, 8


def compute_imitation_weights(volumes: np.ndarray, is_last: np.ndarray) -> np.ndarray:
    """
    W_t = Σ_i 0.98^i V_{t+i} over up to 256 steps of the same episode. The volume V is inversely proportional to the
    density of the reached state, so each region of equal size gives equal weight to the steps that led to it.

    :param volumes: (T, n), in a ring buffer's order
    :param is_last: (T, n) steps with no successor in the buffer
    """
    weights, discounts = volumes.astype(np.float64), _DISCOUNT * ~is_last
    for shift in 2 ** np.arange(_HORIZON_BITS):
        weights += discounts * np.roll(weights, -shift, axis=0)
        discounts *= np.roll(discounts, -shift, axis=0)
    return weights


class TransitionSampler:
    """:param weights: (T, n) for the first T positions of the buffer"""

    def __init__(self, reward: ReplayEntropyReward, weights: np.ndarray):
        self._reward, self._cumulative_weights = reward, weights.cumsum(dtype=np.float64)

    def sample(self, count: int, rng: np.random.Generator, vec_normalize: VecNormalize | None) -> Transitions:
        """A terminal step leads to the next episode's first state, so that neither ending nor surviving has a value."""
        buffer, weights = self._reward.buffer, self._cumulative_weights
        # Sorted keys make the search and the reads cache-friendly.
        rows, columns = np.divmod(weights.searchsorted(np.sort(rng.random(count)) * weights[-1]), buffer.n_envs)
        next_rows = (rows + 1) % buffer.buffer_size
        was_reset = (buffer.dones[rows, columns] > buffer.timeouts[rows, columns]) & (next_rows != buffer.pos)

        def select_next(observations: np.ndarray, next_observations: np.ndarray) -> np.ndarray:
            selected = next_observations[rows, columns]
            selected[was_reset] = observations[next_rows[was_reset], columns[was_reset]]
            return selected

        observations, next_observations = (
            buffer._normalize_obs(x, vec_normalize)
            for x in (
                map_observations(lambda part: part[rows, columns], buffer.observations),
                map_observations(select_next, buffer.observations, buffer.next_observations),
            )
        )
        arrays = observations, buffer.actions[rows, columns], self._reward.rewards[rows, columns], next_observations
        return Transitions(*(copy_to_tensors(array, buffer.device) for array in arrays))


class Samplers(NamedTuple):
    """For the actor and the critic; and for the policy that imitates the buffer."""

    learning: TransitionSampler
    imitation: TransitionSampler


def make_samplers(reward: ReplayEntropyReward) -> Samplers:
    buffer = reward.buffer
    radii, is_last = reward.radii[: buffer.size()], buffer.dones[: buffer.size()] > 0
    is_last[buffer.pos - 1] = True
    imitation_weights = compute_imitation_weights(np.square(radii), is_last)
    return Samplers(TransitionSampler(reward, np.sqrt(radii)), TransitionSampler(reward, imitation_weights))
