"""Baseline: replace an SB3 algorithm's rollout rewards with the mean-centered k-NN intrinsic reward."""

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_maxent.rewards.group_entropy import GroupEntropyReward
from sb3_maxent.rewards.groups import assign_members_round_robin
from sb3_maxent.rollout.trajectories import TrajectoryCollector
from sb3_maxent.spaces.observations import copy_to_tensors, replace_rows
from sb3_maxent.vec_env.conversion import CPU


class KnnRewardCallback(BaseCallback):
    """Each environment's rollout counts as one trajectory. Members get equal numbers of groups, reweighted."""

    def __init__(self, env, k, group_size, entropy_features=None):
        super().__init__()
        collector = TrajectoryCollector(env, entropy_features, 1, CPU)
        self.reward = GroupEntropyReward(collector.features, group_size, k, collector.member_weights)
        self.members = [0] * env.num_envs
        if collector.member_weights is not None:
            self.members = assign_members_round_robin(collector.member_weights, env.num_envs, group_size, epoch=0)
            collector.pin_members(self.members)

    def _on_rollout_start(self):
        self.step_features = []

    def _on_step(self):
        observations, infos = copy_to_tensors(self.locals["new_obs"], CPU), self.locals["infos"]
        if done_indices := self.locals["dones"].nonzero()[0].tolist():
            observations = replace_rows(
                observations, done_indices, [infos[env_index]["terminal_observation"] for env_index in done_indices]
            )
        self.step_features.append(self.reward.features(observations, infos))
        return True

    def _on_rollout_end(self):
        buffer = self.model.rollout_buffer
        members = np.tile(self.members, (len(buffer.rewards), 1))
        estimate = self.reward.estimate_entropies(th.stack(self.step_features), th.from_numpy(members))
        probabilities = estimate.compute_probabilities()
        self.logger.record("entropy/mean", float(probabilities @ estimate.entropies))

        rewards = np.zeros(members.size)
        for group in estimate.groups:
            rewards[group.steps] = group.log_volume
        for member in set(self.members):
            rewards[members.ravel() == member] -= rewards[members.ravel() == member].mean()
        buffer.rewards[:] = rewards.reshape(members.shape)
        buffer.compute_returns_and_advantage(self.locals["values"], self.locals["dones"])
        buffer.advantages *= estimate.compute_step_weights(probabilities).reshape(members.shape)
