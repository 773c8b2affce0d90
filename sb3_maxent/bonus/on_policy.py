"""The causal reward as a bonus in a rollout buffer."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_maxent.rewards.causal_entropy import CausalEntropyReward, get_default_window_length
from sb3_maxent.rollout.features import EntropyFeatures, FeatureSpec
from sb3_maxent.rollout.storage import NOT_RECORDED, Rollout
from sb3_maxent.spaces.observations import copy_to_tensors, replace_rows
from sb3_maxent.vec_env.conversion import CPU
from sb3_maxent.vec_env.tensor_env import get_vec_normalize
from sb3_maxent.wrappers.horizon import find_horizon

_K = 16
_DEFAULT_HORIZON = 500


class StateReader:
    """Reads the features of the unnormalized states that a step reached, from a callback's ``locals``."""

    def __init__(self, env: Any, entropy_features: FeatureSpec):
        self._vec_normalize = get_vec_normalize(env)
        space = (env if self._vec_normalize is None else self._vec_normalize.venv).observation_space
        self.features = EntropyFeatures(space, entropy_features, embed_images=False)

    def read_features(self, step: dict[str, Any]) -> tuple[th.Tensor, np.ndarray]:
        """Return the (n, d) features, and which rows are valid. VecNormalize clips the last state of an episode."""
        infos, is_valid = step["infos"], ~step["dones"]
        if self._vec_normalize is not None:
            return self.features(copy_to_tensors(self._vec_normalize.old_obs, CPU), infos), is_valid
        observations = copy_to_tensors(step["new_obs"], CPU)
        rows = [row for row in step["dones"].nonzero()[0].tolist() if "terminal_observation" in infos[row]]
        if rows := [row for row in rows if infos[row].get("is_valid", True)]:
            observations = replace_rows(observations, rows, [infos[row]["terminal_observation"] for row in rows])
            is_valid[rows] = True
        return self.features(observations, infos), is_valid


class OnPolicyBonus:
    def __init__(self, model: OnPolicyAlgorithm, entropy_features: FeatureSpec):
        assert model.env is not None
        self._model, self._reader = model, StateReader(model.env, entropy_features)
        window_length = get_default_window_length(find_horizon(model.env) or _DEFAULT_HORIZON)
        self._reward = CausalEntropyReward(self._reader.features, model.action_space, window_length, _K)
        self._rng, self._steps = np.random.default_rng(model.seed), list[tuple[th.Tensor, np.ndarray]]()

    def reset_rollout(self) -> None:
        self._steps.clear()

    def record_step(self, step: dict[str, Any]) -> None:
        self._steps.append(self._reader.read_features(step))

    def apply_bonus(self, scale: float) -> None:
        """GAE is linear in the rewards, so the bonus' own advantages are added to those of the task."""
        if not scale:
            return
        buffer = self._model.rollout_buffer
        features, is_valid = zip(*self._steps, strict=True)
        valid, starts = th.from_numpy(np.array(is_valid)), th.from_numpy(buffer.episode_starts > 0)
        rollout = Rollout(th.from_numpy(buffer.rewards), starts, th.zeros_like(valid), valid, NOT_RECORDED)
        rollout.features, rollout.member_ids = th.stack(features), valid.long() - 1
        rollout.actions = th.from_numpy(buffer.actions).view(*rollout.shape, *self._model.action_space.shape or ())
        rollout.actions = rollout.actions.flatten(2) if rollout.actions.ndim > 2 else rollout.actions
        self._reader.features.check_finite(rollout.features)
        bonuses = scale * self._reward.estimate_rollout(rollout, self._rng).compute_rewards().reshape(rollout.shape)
        buffer.rewards += bonuses
        decays = buffer.gamma * buffer.gae_lambda * (1 - buffer.episode_starts)
        for step in reversed(range(1, len(bonuses))):
            bonuses[step - 1] += decays[step] * bonuses[step]
        buffer.advantages += bonuses
        buffer.returns += bonuses
