"""The proxy reward, the mutual-information bonus, and the features that discriminate between skills."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_maxent.rollout.collection import Decision
from sb3_maxent.rollout.features import EntropyFeatures, FeatureSpec
from sb3_maxent.skills import information
from sb3_maxent.spaces.observations import Observations, convert_to_arrays
from sb3_maxent.vec_env.tensor_env import Info, StepResult

ProxyReward = str | Callable[[Any, np.ndarray, list[Info]], Any] | None
# The info keys of the built-in robots and of Gymnasium's MuJoCo tasks.
_POSITION_KEYS = (["position"], ["x_position", "y_position"], ["x_position"])
# Small enough for a new critic to fit the returns within a few updates.
_REWARD_SCALE = 0.1


class SkillFeatures(EntropyFeatures):
    """By default, the position if the first step's ``info`` has one, and otherwise the whole observation."""

    def __init__(self, space: spaces.Space, spec: FeatureSpec):
        super().__init__(space, spec, "mi_features")
        self._default_space = space if spec is None else None

    def __call__(self, observations: Observations, infos: Sequence[Info]) -> th.Tensor:
        if (space := self._default_space) is not None:
            keys = next((keys for keys in _POSITION_KEYS if infos[0].keys() >= set(keys)), None)
            super().__init__(space, keys and [f"info:{key}" for key in keys], "mi_features")
            self._default_space = None
        return super().__call__(observations, infos)


@dataclass
class SkillInformationReward:
    """The reward ln p(skill | cell), whose member ids are the skills."""

    features: EntropyFeatures
    cell_size: ArrayLike | None
    n_skills: int

    def find_cells(self, features: th.Tensor, skills: th.Tensor) -> np.ndarray:
        """The cell index of each valid step."""
        points = features[skills >= 0].double().numpy(force=True)
        return information.find_cells(points, self.features.is_categorical, self.cell_size, self.n_skills)

    def compute_rewards(self, features: th.Tensor, episode_starts: th.Tensor, member_ids: th.Tensor) -> th.Tensor:
        cells, skills = self.find_cells(features, member_ids), member_ids[member_ids >= 0].numpy(force=True)
        values = information.compute_information_bonus(cells, skills, self.n_skills)
        bonus = th.as_tensor(values, device=features.device)
        return bonus.new_zeros(member_ids.shape).masked_scatter(member_ids >= 0, bonus)


def compute_proxy_rewards(proxy: ProxyReward, decision: Decision, step: StepResult) -> np.ndarray:
    rewards, infos = step.rewards.numpy(force=True), step.infos
    if callable(proxy):
        observations, actions = map(convert_to_arrays, (step.raw_observations, decision.clipped_actions))
        rewards = np.array(proxy(observations, actions, list(infos)), dtype=np.float32)
    elif proxy is None and "speed_reward" in infos[0]:
        rewards = np.array([info["speed_reward"] for info in infos])
    if rewards.shape != (len(infos),) or not np.isfinite(rewards).all():
        raise ValueError(f"The proxy rewards are {rewards}: expected a finite number per environment ({len(infos)}).")
    return rewards


def combine_rewards(proxy: np.ndarray, bonus: np.ndarray, mi_weight: float | None) -> np.ndarray:
    """
    proxy + α × bonus. With ``mi_weight=None`` (ours): 0.1 × (proxy ÷ its root mean square + bonus − its mean).

    The bonus is never positive, so without centering, skills learn to avoid it by terminating their episodes.
    """
    if mi_weight is not None:
        return proxy + mi_weight * bonus
    root_mean_square = np.sqrt(np.square(proxy, dtype=np.float64).mean())
    return _REWARD_SCALE * (proxy / (root_mean_square or 1) + bonus - bonus.mean())
