"""The reward of each transition in a replay buffer, against all the states in that buffer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_maxent.entropy.mixed import compute_mixed_log_volumes
from sb3_maxent.rewards.estimate import MAX_STANDARDIZED_REWARD
from sb3_maxent.rewards.particles import prepare_particles
from sb3_maxent.rewards.state_encoder import EncodedStates, StateEncoder
from sb3_maxent.rollout.features import EntropyFeatures, FeatureSpec
from sb3_maxent.spaces.observations import copy_to_tensors, map_observations
from sb3_maxent.vec_env.conversion import CPU
from sb3_maxent.vec_env.tensor_env import Info

DEFAULT_K = 8
_RESOLUTION = 1e-4  # In units of a feature's standard deviation.
_MIN_RELABEL_INTERVAL = 500
# Relabeling follows the buffer's growth, which bounds its cost per step.
_RELABELS_PER_BUFFER = 32
_MAX_TREE_WIDTH, _TREE_BLOCK_SIZE, _WIDE_BLOCK_SIZE = 5, 1 << 18, 1 << 12
_MAX_WIDTH = 32
_ENCODED_STATES_PER_CALL = 4096


def compute_state_information(states: EncodedStates, k: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """
    −log of each state's density among ``states``, up to a constant; and the number of continuous features.
    A large set is split into random blocks, each of which is a sample of the same density.

    :param states: with values of shape (N, d), where N > k
    """
    count, width = states.values.shape
    block_count = -(-count // max(4 * k, _TREE_BLOCK_SIZE if width <= _MAX_TREE_WIDTH else _WIDE_BLOCK_SIZE))
    particles, information = prepare_particles(*states), np.empty(count)
    for rows in np.array_split(rng.permutation(count), block_count) if block_count > 1 else [np.arange(count)]:
        points, categories = particles.points[rows], particles.categories[rows]
        information[rows] = compute_mixed_log_volumes(points, categories, k, _RESOLUTION, CPU)[0]
    return information + np.log(count / block_count) + particles.log_unit_volume, particles.points.shape[1]


class ReplayEntropyReward:
    """
    Mirrors ``buffer``, including the transitions that it already holds, unless the features come from their infos.
    Arrays have the shape of ``buffer.rewards``.

    :ivar rewards: the standardized information of each reached state; 0 where ``radii`` is 0
    :ivar radii: the relative distance to the ``k``-th nearest state, or count^(−1/2); 0 for a transition with no label
    :ivar information_mean: over the buffer, which is its entropy plus ψ(k)
    """

    def __init__(self, buffer: ReplayBuffer, entropy_features: FeatureSpec, k: int = DEFAULT_K):
        self.buffer, self._k = buffer, k
        self._features = EntropyFeatures(buffer.observation_space, entropy_features)
        self._encoder = StateEncoder(self._features, buffer.action_space)
        self.rewards, self.radii = np.zeros((2, *buffer.rewards.shape), dtype=np.float32)
        self.information_mean = 0.0
        self._states: EncodedStates | None = None
        self._projection: np.ndarray | None = None
        self._has_state = np.zeros(buffer.rewards.shape, dtype=bool)
        self._no_infos: list[Info] = [{}] * buffer.n_envs
        # For each position that has no encoded states yet, the entries of its infos that are features.
        self._pending_infos = dict.fromkeys(range(0 if self._features.info_keys else buffer.size()), self._no_infos)

    def record_step(self, infos: Sequence[Info]) -> None:
        """Call this before the buffer stores the step."""
        position, keys = self.buffer.pos, self._features.info_keys
        self.rewards[position] = self.radii[position] = 0
        self._pending_infos[position] = self._no_infos
        if keys:
            self._pending_infos[position] = [
                {key: np.array(value) if key in keys else None for key, value in info.items()} for info in infos
            ]

    @property
    def is_stale(self) -> bool:
        size = self.buffer.size()
        interval = min(max(_MIN_RELABEL_INTERVAL // self.buffer.n_envs, size // _RELABELS_PER_BUFFER), size // 2)
        return len(self._pending_infos) >= max(1, interval)

    def relabel(self, rng: np.random.Generator) -> bool:
        """Recompute all rewards. Return False if the buffer has too few states for that."""
        size = self.buffer.size()
        positions = [position for position in self._pending_infos if position < size]
        if np.count_nonzero(self._has_state[:size]) + len(positions) * self.buffer.n_envs <= self._k:
            return False
        chunk_length = max(2, _ENCODED_STATES_PER_CALL // self.buffer.n_envs)
        for start in range(0, len(positions), chunk_length):
            self._encode_positions(positions[start : start + chunk_length])
        assert self._states is not None
        self._pending_infos.clear()
        has_state = self._has_state[:size]
        states = self._states._replace(values=self._states.values[:size][has_state])
        information, dimension_count = compute_state_information(states, self._k, rng)
        self.information_mean = float(information.mean())
        scores = (information - self.information_mean) / (information.std() + 1e-8)
        self.rewards[:size][has_state] = scores = np.clip(scores, -MAX_STANDARDIZED_REWARD, MAX_STANDARDIZED_REWARD)
        self.radii[:size][has_state] = np.exp(scores * information.std() / max(2, dimension_count))
        return True

    def _encode_positions(self, positions: list[int]) -> None:
        buffer, indices = self.buffer, np.array(positions)
        observations: Any = buffer.observations if buffer.optimize_memory_usage else buffer.next_observations
        indices = (indices + buffer.optimize_memory_usage) % buffer.buffer_size
        reached = map_observations(lambda part: part[indices].reshape(-1, *part.shape[2:]), observations)
        infos = [info for position in positions for info in self._pending_infos[position]]
        features = self._features(copy_to_tensors(reached, CPU), infos).unflatten(0, (len(positions), -1))
        self._features.check_finite(features)
        states = self._encoder.encode_fixed(features.numpy())
        if states.values.shape[2] > _MAX_WIDTH:
            states = self._project_states(states.values)
        if self._states is None:
            self._states = states._replace(values=np.zeros((*self.rewards.shape, states.values.shape[2])))
        self._states.values[positions], self._has_state[positions] = states.values, True

    def _project_states(self, values: np.ndarray) -> EncodedStates:
        """A fixed random projection approximately preserves distances, and bounds the cost of the search."""
        if self._projection is None:
            stds = values.std(axis=(0, 1), dtype=np.float64)
            directions = np.random.default_rng(0).normal(size=(len(stds), _MAX_WIDTH))
            self._projection = directions / np.where(stds > 0, stds, 1)[:, None]
        return EncodedStates(values @ self._projection, *np.zeros((2, _MAX_WIDTH), dtype=bool))
