"""The callback that adds an intrinsic reward to any algorithm's task reward."""

from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_maxent.bonus.off_policy import OffPolicyBonus
from sb3_maxent.bonus.on_policy import OnPolicyBonus
from sb3_maxent.bonus.online import OnlineBonus
from sb3_maxent.bonus.task_progress import RewardSummary, TaskProgress
from sb3_maxent.common.tabular_policy import TabularPolicy
from sb3_maxent.rollout.features import FeatureSpec
from sb3_maxent.spaces.observations import get_subspaces
from sb3_maxent.validation.arguments import check_number, convert_numpy_scalars

_ONLINE_REFRESH_INTERVAL = 100


class EntropyBonusCallback(BaseCallback):
    """
    Adds a state entropy bonus to the rewards that an algorithm learns from. Its scale follows the task's rewards, and
    decays as the task is solved. Monitor statistics, evaluation and saved replay buffers keep the task reward alone.

    :param entropy_features: as for ``Mepol``. By default the whole observation, without a ``desired_goal``.
    :param coef: multiplies the automatic scale
    :param verbose: as in SB3
    """

    modifies_rewards = True  # The tabular learners then call it before each update.

    @convert_numpy_scalars
    def __init__(self, entropy_features: FeatureSpec = None, coef: float = 1.0, verbose: int = 0):
        super().__init__(verbose)
        check_number("coef", coef, allow_zero=True)
        self.entropy_features, self.coef = entropy_features, coef
        self._bound_objects: tuple[Any, ...] = (None,) * 3

    def _init_callback(self) -> None:
        model: Any = self.model
        if hasattr(model, "entropy_features") or hasattr(model, "n_skills"):
            raise ValueError(f"{type(model).__name__} has its own intrinsic reward: remove EntropyBonusCallback.")
        # With the same model, a later call of learn() continues the windows and counts.
        objects = model, model.env, getattr(model, "replay_buffer", None)
        if any(new is not old for new, old in zip(objects, self._bound_objects, strict=True)):
            self._bonus, self._bound_objects = self._make_bonus(model), objects
            summary = RewardSummary(**getattr(model, "entropy_bonus_state", {}))
            model.entropy_bonus_state = vars(summary)  # SB3 saves it with the model's other attributes.
            self._progress = TaskProgress(summary, model.n_envs)
        elif model.num_timesteps != self.num_timesteps:
            self._progress.restart_episodes()

    def _make_bonus(self, model: Any) -> OnPolicyBonus | OffPolicyBonus | OnlineBonus:
        features, keys = self.entropy_features, list(get_subspaces(model.observation_space))
        if features is None and "desired_goal" in keys and len(keys) > 1:
            features = [key for key in keys if key != "desired_goal"]
        if isinstance(model, OnPolicyAlgorithm):
            return OnPolicyBonus(model, features)
        if isinstance(model, OffPolicyAlgorithm):
            return OffPolicyBonus(model, features)
        if isinstance(model.policy, TabularPolicy):
            return OnlineBonus(model, features)
        raise ValueError(f"{type(model).__name__} has no rollout or replay buffer: remove EntropyBonusCallback.")

    def _on_rollout_start(self) -> None:
        self._bonus.reset_rollout()

    def _on_step(self) -> bool:
        wrapper = self.model.get_vec_normalize_env()
        self._progress.record_step(
            self.locals["rewards"] if wrapper is None else wrapper.old_reward, self.locals["dones"]
        )
        self._bonus.record_step(self.locals)
        if isinstance(self._bonus, OnlineBonus) and self.n_calls % _ONLINE_REFRESH_INTERVAL == 0:
            self._on_rollout_end()
        return True

    def _on_rollout_end(self) -> None:
        wrapper, solved_fraction = self.model.get_vec_normalize_env(), self._progress.compute_solved_fraction()
        unit = self._progress.compute_scale(np.asarray if wrapper is None else wrapper.normalize_reward)
        self._bonus.apply_bonus(scale := self.coef * unit * (1 - solved_fraction))
        self.logger.record("bonus/scale", scale)
        self.logger.record("bonus/solved_fraction", solved_fraction)

    def _on_training_end(self) -> None:
        self._bonus.reset_rollout()
