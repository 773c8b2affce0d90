"""The k-NN entropy of groups of trajectories, and the reward that increases it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import torch as th

from sb3_maxent.entropy.knn import entropy_from_volumes
from sb3_maxent.entropy.mixed import compute_mixed_log_volumes
from sb3_maxent.rewards.estimate import MAX_STANDARDIZED_REWARD, EntropyEstimate
from sb3_maxent.rewards.groups import NeighborGroup, split_into_groups
from sb3_maxent.rewards.particles import prepare_particles
from sb3_maxent.rollout.features import EntropyFeatures
from sb3_maxent.rollout.storage import Rollout

# In units of a feature's standard deviation: about the resolution of float32 observations.
_RESOLUTION = 1e-6


class GroupEstimate(EntropyEstimate[NeighborGroup]):
    def compute_rewards(self) -> np.ndarray:
        """
        log(N V_i) for the step that reached particle i, centered per member and standardized; shape (T × n,).
        Repeated states have almost no volume, so rewards are clipped.
        """
        rewards = np.zeros(len(self.particles.points))
        for member in np.unique(self.members):
            groups = [group for group in self.groups if group.member == member]
            values = np.concatenate([group.log_volume + np.log(len(group.steps)) for group in groups])
            rewards[np.concatenate([group.steps for group in groups])] = values - values.mean()
        return np.clip(rewards / (rewards.std() + 1e-8), -MAX_STANDARDIZED_REWARD, MAX_STANDARDIZED_REWARD)


@dataclass
class GroupEntropyReward:
    """
    Each state's log volume within its group. ``estimate_entropies`` also exposes the entropies and neighbors.

    :param features: the extractor of the features, which records their types
    :param max_std_ratio: as for ``prepare_particles``
    :param equal_sizes: whether groups are truncated to ``group_size`` trajectories, since estimates depend on the size
    :param thread_count: number of groups whose neighbors are searched concurrently
    """

    features: EntropyFeatures
    group_size: int
    k: int
    member_weights: np.ndarray | None = None
    max_std_ratio: float = 1.0
    equal_sizes: bool = False
    thread_count: int = field(default_factory=th.get_num_threads)

    def get_state(self) -> None:
        """Groups depend on no earlier batch."""

    def estimate_rollout(self, rollout: Rollout, rng: np.random.Generator) -> GroupEstimate:
        return self.estimate_entropies(rollout.features, rollout.member_ids)

    def estimate_entropies(self, features: th.Tensor, member_ids: th.Tensor) -> GroupEstimate:
        """Groups with too few steps for ``k`` neighbors, which occur only for rare members, are omitted."""
        types = self.features.is_categorical, self.features.is_integer
        particles = prepare_particles(features.flatten(0, 1).numpy(force=True), *types, self.max_std_ratio)
        max_size = self.group_size * len(features) if self.equal_sizes else None
        partitions = split_into_groups(member_ids.numpy(force=True), self.group_size)
        candidates = [(member, steps[:max_size]) for member, steps in partitions]
        if (largest_size := max((len(steps) for _, steps in candidates), default=0)) <= self.k:
            raise ValueError(f"k={self.k} is too large: no group has more than {largest_size} steps. Use a smaller k.")

        def estimate_group(member: int, steps: np.ndarray) -> NeighborGroup:
            points, categories = particles.points.take(steps, axis=0), particles.categories[steps]
            log_volume, neighbors = compute_mixed_log_volumes(points, categories, self.k, _RESOLUTION, features.device)
            entropy = entropy_from_volumes(log_volume, self.k) + particles.log_unit_volume
            return NeighborGroup(member, steps, entropy, neighbors, log_volume)

        # While torch is limited to one thread, so is each search.
        with ThreadPoolExecutor(max(1, self.thread_count // th.get_num_threads())) as pool:
            futures = [
                pool.submit(estimate_group, member, steps) for member, steps in candidates if len(steps) > self.k
            ]
        return GroupEstimate(particles, [future.result() for future in futures], self.member_weights)
