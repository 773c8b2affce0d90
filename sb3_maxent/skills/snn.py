"""Pre-training skills with a proxy reward and a mutual-information bonus."""

import math
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy

from sb3_maxent.common.extractors import ImageExtractor, add_image_layout
from sb3_maxent.rollout import normalization
from sb3_maxent.rollout.collection import Decision, RolloutState, StepHook, collect_rollout
from sb3_maxent.rollout.features import FeatureSpec
from sb3_maxent.rollout.storage import Rollout
from sb3_maxent.rollout.trpo import RolloutTRPO
from sb3_maxent.skills import information, skill_rewards
from sb3_maxent.skills.acting import SkillActor
from sb3_maxent.skills.policy import SkillPolicy
from sb3_maxent.skills.skill_rewards import ProxyReward, SkillFeatures, SkillInformationReward
from sb3_maxent.spaces.observations import ArrayObservations
from sb3_maxent.validation.arguments import check_count, check_number, convert_numpy_scalars
from sb3_maxent.vec_env.batch import EnvIdOrFactory, is_id_or_factory, make_env_batch
from sb3_maxent.vec_env.conversion import AnyEnv, bridge_vector_env
from sb3_maxent.vec_env.tensor_env import StepResult, TensorVecEnv
from sb3_maxent.wrappers.horizon import find_horizon

EPISODES_PER_SKILL, N_SKILLS = 10, 6
_DEFAULT_HORIZON, _MAX_HORIZON = 200, 1000
_SCALER_SAMPLE_COUNT, _MAX_CRITIC_MINIBATCHES = 2048, 20
_TRPO_DEFAULTS: dict[str, Any] = {"learning_rate": 3e-3, "n_critic_updates": 2, "cg_max_steps": 10, "cg_damping": 0.01}


def get_episode_length(env: Any) -> int:
    """Return the time limit of ``env``, capped at 1000 steps, or 200 if it has none."""
    return min(find_horizon(env) or _DEFAULT_HORIZON, _MAX_HORIZON)


class SnnSkills(RolloutTRPO):
    """
    sb3-contrib's TRPO on one policy that is conditioned on a skill, which is sampled per episode.

    :param policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy"
    :param env: an id or a factory, from which ten environments per skill are built; one environment;
        a VecEnv; or a VectorEnv
    :param integration: "bilinear" or "concat"
    :param proxy_reward: "env" for the environment's reward; or a function of a batch's new observations, actions and
        infos. By default ``info["speed_reward"]``, which the built-in robots set, or else the environment's reward.
    :param mi_weight: α, the weight of the bonus ln p(skill | cell). By default the bonus and the proxy reward have
        equal weight, independent of the reward's scale.
    :param mi_features: the features that the grid discretizes, in the format of ``entropy_features``. By default
        the position in ``info``, if there is one, or else the observation.
    :param cell_size: in the features' units. By default the cells scale with each batch's standard deviation.
    :param kwargs: for TRPO. By default a rollout contains ten episodes per skill.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(
        ["MlpPolicy", "CnnPolicy", "MultiInputPolicy"], SkillPolicy
    )
    policy: SkillPolicy

    @convert_numpy_scalars
    def __init__(
        self,
        policy: str | type[SkillPolicy],
        env: AnyEnv | EnvIdOrFactory,
        *,
        n_skills: int = N_SKILLS,
        integration: str = "bilinear",
        proxy_reward: ProxyReward = None,
        mi_weight: float | None = None,
        mi_features: FeatureSpec = None,
        cell_size: ArrayLike | None = None,
        **kwargs: Any,
    ):
        check_count("n_skills", n_skills)
        self.n_skills, self.integration, self.proxy_reward = n_skills, integration, proxy_reward
        self.mi_weight, self.mi_features, self.cell_size = mi_weight, mi_features, cell_size
        self.vec_normalize_statistics: normalization.Statistics | None = None
        n_envs = EPISODES_PER_SKILL * n_skills
        batch: Any = make_env_batch(env, n_envs) if is_id_or_factory(env) else bridge_vector_env(env)
        self._given_sizes: dict[str, int] = {name: kwargs[name] for name in ("n_steps", "batch_size") if name in kwargs}
        if batch is not None:
            kwargs |= self._compute_rollout_sizes(batch)
            is_dict = isinstance(batch.observation_space, spaces.Dict)
            policy = "MultiInputPolicy" if is_dict and policy == "MlpPolicy" else policy
            if policy == "CnnPolicy":
                policy_kwargs = add_image_layout(policy, batch.observation_space, kwargs.get("policy_kwargs"))
                kwargs["policy_kwargs"] = {"features_extractor_class": ImageExtractor, **policy_kwargs}
        device = kwargs.pop("device", "auto")
        super().__init__(policy, batch, device="cpu" if device == "auto" else device, **(_TRPO_DEFAULTS | kwargs))

    def _compute_rollout_sizes(self, env: Any) -> dict[str, int]:
        n_envs, horizon = getattr(env, "num_envs", 1), get_episode_length(env)
        n_steps = self._given_sizes.get("n_steps", horizon * math.ceil(EPISODES_PER_SKILL * self.n_skills / n_envs))
        minibatch_count = max(count for count in range(1, _MAX_CRITIC_MINIBATCHES + 1) if n_steps * n_envs % count == 0)
        return {"n_steps": n_steps, "batch_size": n_steps * n_envs // minibatch_count, **self._given_sizes}

    def _setup_model(self) -> None:
        if self.env is not None:
            # A model may be loaded with fewer environments than it was saved with, but needs the same episode count.
            vars(self).update(self._compute_rollout_sizes(self.env))
        if self.mi_weight is not None:
            check_number("mi_weight", self.mi_weight, allow_zero=True)
        for size in () if self.cell_size is None else np.ravel(self.cell_size).tolist():
            check_number("cell_size", size)
        if not (self.proxy_reward in (None, "env") or callable(self.proxy_reward)):
            raise ValueError(f"proxy_reward={self.proxy_reward!r}: use None, 'env' or a function.")
        # SB3 builds the policy from policy_kwargs, which are saved without these two.
        user_kwargs = self.policy_kwargs
        self.policy_kwargs = {"n_skills": self.n_skills, "integration": self.integration, **user_kwargs}
        super()._setup_model()
        self.policy_kwargs = user_kwargs

    @cached_property
    def _actor(self) -> SkillActor:
        return SkillActor(self.policy)

    def _collect(self, env: TensorVecEnv, state: RolloutState, n_steps: int, seed: int, on_step: StepHook) -> Rollout:
        """Collect a rollout, and replace its rewards with the proxy reward plus the bonus."""
        proxy_rewards, features = [], SkillFeatures(env.raw_observation_space, self.mi_features)

        def record_proxy_rewards(decision: Decision, step: StepResult) -> bool:
            proxy_rewards.append(skill_rewards.compute_proxy_rewards(self.proxy_reward, decision, step).copy())
            return on_step(decision, step)

        rollout = collect_rollout(env, self._actor, state, n_steps, seed, record_proxy_rewards, features)
        if rollout.shape[0] == n_steps:
            rollout.member_ids = th.where(rollout.valid, rollout.policy_states.argmax(dim=-1), -1)
            reward = SkillInformationReward(features, self.cell_size, self.n_skills)
            bonus = reward.compute_rewards(rollout.features, rollout.episode_starts, rollout.member_ids).cpu().numpy()
            rewards = skill_rewards.combine_rewards(np.array(proxy_rewards), bonus, self.mi_weight)
            rollout.rewards = th.as_tensor(rewards, device=self.device)
            self.logger.record("skills/proxy_reward", float(np.mean(proxy_rewards)))
            self.logger.record("skills/bonus", float(bonus.mean()))
            self.logger.record("skills/mutual_information", self._estimate_information(rollout, reward))
        return rollout

    def _estimate_information(self, rollout: Rollout, reward: SkillInformationReward) -> float:
        """Hold out half of each skill's episodes, since an estimate on the counted steps is biased upwards."""
        episode_ids = rollout.episode_starts.cumsum(dim=0) * self.n_envs + th.arange(self.n_envs, device=self.device)
        episodes, skills = (values[rollout.valid].numpy(force=True) for values in (episode_ids, rollout.member_ids))
        ranks = np.unique(skills * (episodes.max() + 1) + episodes, return_inverse=True)[1]
        cells = reward.find_cells(rollout.features, rollout.member_ids)
        return information.estimate_held_out_information(cells, skills, ranks % 2 == 0, self.n_skills)

    def train(self) -> None:
        super().train()
        rollout = self.rollout_buffer.actor_inputs.rollout
        rows = th.as_tensor(np.random.permutation(len(rollout))[:_SCALER_SAMPLE_COUNT], device=self.device)
        inputs = self.policy.flatten_observations(rollout.select_rows(rollout.observations, rows))
        for scaler in self.policy.get_scalers():
            scaler.update(inputs)

    def predict(  # type: ignore[override]
        self,
        observation: ArrayObservations,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        skill: ArrayLike | None = None,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """:param skill: as for ``SkillPolicy.predict``"""
        return self.policy.predict(observation, state, episode_start, deterministic, skill, action_masks)

    def save(self, *args: Any, **kwargs: Any) -> None:
        """As SB3's, but VecNormalize's observation statistics are kept too, for ``SkillWrapper``."""
        original_statistics = self.vec_normalize_statistics
        self.vec_normalize_statistics = normalization.get_model_statistics(self)
        try:
            super().save(*args, **kwargs)
        finally:
            self.vec_normalize_statistics = original_statistics  # Further training makes the saved statistics stale.

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        normalization.match_normalization(self.vec_normalize_statistics, self.env, self.policy)
        self.vec_normalize_statistics = None
        return super()._setup_learn(*args, **kwargs)

    @classmethod
    def load(cls, path: Any, env: Any = None, *args: Any, **kwargs: Any) -> Self:
        """As SB3's, but ``env`` may also be an id or a factory."""
        if size_overrides := {name: kwargs[name] for name in ("n_steps", "batch_size") if name in kwargs}:
            kwargs["_given_sizes"] = size_overrides
        batch = make_env_batch(env, EPISODES_PER_SKILL * N_SKILLS) if is_id_or_factory(env) else env
        return super().load(path, batch, *args, **kwargs)
