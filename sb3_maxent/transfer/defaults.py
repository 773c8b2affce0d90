"""Default settings for fine-tuning. Sparse rewards need many episodes, and many updates."""

from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space

from sb3_maxent.vec_env.batch import is_id_or_factory, make_env_batch
from sb3_maxent.vec_env.conversion import convert_to_vec_env

N_ENVS = 16
STEPS_PER_UPDATE, _SPARSE_STEPS_PER_UPDATE = 2048, 512
# sb3-contrib's defaults spend most of the time on the critic's small minibatches.
TRPO_DEFAULTS: dict[str, Any] = {"learning_rate": 3e-3, "n_critic_updates": 5, "cg_max_steps": 10}
_TD3_NOISE_STD = 0.2


def get_task_env_count(algorithm: type) -> int:
    """SB3's off-policy algorithms make one update per step of all environments, so they get one."""
    return 1 if issubclass(algorithm, OffPolicyAlgorithm) else N_ENVS


def make_task_env(env: Any, algorithm: type = TRPO) -> Any:
    """A VecEnv for ``env``. None passes through."""
    batch = make_env_batch(env, get_task_env_count(algorithm)) if is_id_or_factory(env) else env
    return None if env is None else convert_to_vec_env(batch)


def get_policy_name(algorithm: type, space: spaces.Space) -> str:
    prefix = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if is_image_space(space) else "Mlp"
    return f"{prefix}LstmPolicy" if issubclass(algorithm, RecurrentPPO) else f"{prefix}Policy"


def get_warm_start_settings(algorithm: type, env: Any, n_steps: int | None) -> dict[str, Any]:
    """Off-policy algorithms get little initial randomness, since more would replace the explorer's behavior."""
    if issubclass(algorithm, SAC):
        return {"ent_coef": "auto_0.01"}
    if issubclass(algorithm, TD3) and isinstance(env.action_space, spaces.Box):
        shape = env.action_space.shape
        return {"action_noise": NormalActionNoise(np.zeros(shape), np.full(shape, _TD3_NOISE_STD))}
    if issubclass(algorithm, DQN):
        return {"exploration_initial_eps": 0.2}
    return {} if issubclass(algorithm, OffPolicyAlgorithm) else get_finetuning_settings(algorithm, env, n_steps)


def _get_rollout_length(steps_per_update: int, env_count: int) -> int:
    """A multiple of 4, and at least 32."""
    return 4 * max(8, round(steps_per_update / 4 / env_count))


def get_sparse_trpo_settings(env: Any, n_steps: int | None) -> dict[str, Any]:
    """A small batch bounds the KL on few states. More damping also limits the change of the policy on the others."""
    n_steps = n_steps or _get_rollout_length(_SPARSE_STEPS_PER_UPDATE, env.num_envs)
    return {**get_finetuning_settings(TRPO, env, n_steps), "cg_damping": 0.5}


def get_finetuning_settings(algorithm: type, env: Any, n_steps: int | None) -> dict[str, Any]:
    """On-policy: about 2048 steps per update for any ``num_envs``, and a TRPO minibatch size that divides it."""
    n_envs = getattr(env, "num_envs", 1)
    n_steps = n_steps or _get_rollout_length(STEPS_PER_UPDATE, n_envs)
    row_count = n_steps * n_envs
    trpo_settings = {**TRPO_DEFAULTS, "batch_size": row_count // 4 if row_count % 4 == 0 else row_count}
    return {"n_steps": n_steps, **(trpo_settings if issubclass(algorithm, TRPO) else {})}
