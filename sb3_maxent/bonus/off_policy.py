"""The replay reward as a bonus on sampled transitions. The buffer's own rewards never change."""

from functools import partial
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent.rewards.replay_entropy import ReplayEntropyReward
from sb3_maxent.rollout.features import FeatureSpec


class _RewardsWithBonus:
    """
    Replaces ``buffer.rewards`` between rollouts, when SB3 samples. If training is interrupted then, it is still pickled
    as the task's rewards, and the next stored step removes it.
    """

    def __init__(self, buffer: ReplayBuffer, bonuses: np.ndarray, scale: float):
        self._buffer, self.task_rewards, self.bonuses, self._scale = buffer, buffer.rewards, bonuses, scale

    def __getitem__(self, index: Any) -> np.ndarray:
        return self.task_rewards[index] + self._scale * self.bonuses[index]

    def __setitem__(self, index: Any, rewards: np.ndarray) -> None:
        self._buffer.rewards = self.task_rewards
        self.task_rewards[index] = rewards

    def __reduce__(self) -> Any:
        return self.task_rewards.__reduce__()


class _VirtualSamplesWithBonus:
    """Replaces the method in which HER computes rewards for relabeled goals. It is pickled as that method."""

    def __init__(self, buffer: HerReplayBuffer, scale: float):
        self._sample, self._buffer, self._scale = partial(type(buffer)._get_virtual_samples, buffer), buffer, scale

    def __call__(self, rows: np.ndarray, columns: np.ndarray, env: VecNormalize | None = None) -> Any:
        samples, rewards = self._sample(rows, columns, env), self._buffer.rewards
        if isinstance(rewards, _RewardsWithBonus):
            samples.rewards.add_(self._buffer.to_torch(rewards.bonuses[rows, columns, None]), alpha=self._scale)
        return samples

    def __reduce__(self) -> Any:
        return partial, (self._sample.func, self._buffer)


class OffPolicyBonus:
    def __init__(self, model: OffPolicyAlgorithm, entropy_features: FeatureSpec):
        self._model, self._rng = model, np.random.default_rng(model.seed)
        self.reset_rollout()
        self._reward = ReplayEntropyReward(model.replay_buffer, entropy_features)  # type: ignore[arg-type]

    def reset_rollout(self) -> None:
        buffer: Any = self._model.replay_buffer
        if isinstance(buffer.rewards, _RewardsWithBonus):
            buffer.rewards = buffer.rewards.task_rewards
        vars(buffer).pop("_get_virtual_samples", None)

    def record_step(self, step: dict[str, Any]) -> None:
        self._reward.record_step(step["infos"])

    def apply_bonus(self, scale: float) -> None:
        if not scale:
            return
        if self._reward.is_stale:
            self._reward.relabel(self._rng)
        buffer: Any = self._reward.buffer
        if isinstance(buffer, HerReplayBuffer):
            vars(buffer)["_get_virtual_samples"] = _VirtualSamplesWithBonus(buffer, scale)
        # The buffer normalizes the sum, and `scale` is in normalized units.
        if (wrapper := self._model.get_vec_normalize_env()) is not None:
            scale = float(wrapper.unnormalize_reward(np.array(scale)))
        buffer.rewards = _RewardsWithBonus(buffer, self._reward.rewards, scale)
