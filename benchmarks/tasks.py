"""Pre-training explorers for experiments, and fine-tuning them on goals."""

from functools import partial

import gymnasium as gym
import numpy as np
from sb3_contrib import TRPO
from stable_baselines3.common.evaluation import evaluate_policy

import sb3_maxent
from sb3_maxent import RecurrentTRPO, make_env_batch, warm_start
from sb3_maxent.transfer.defaults import N_ENVS, get_finetuning_settings

_EVALUATION_EPISODE_COUNT = 100


def pretrain_explorer(name, env_name, step_count, seed, path, env_kwargs=None, **kwargs):
    """Train and save an explorer, and return its mean and per-member entropies."""
    env = partial(gym.make, f"MaxEnt/{env_name}-v0", **(env_kwargs or {}))
    explorer = getattr(sb3_maxent, name)("MlpPolicy", env, seed=seed, **kwargs).learn(step_count)
    explorer.save(path)
    result = sb3_maxent.evaluate_exploration(explorer, env, seed=1000 + seed)
    return {"mean": result.entropy, "members": list(result.by_member.values())}


def make_agent(initialization, env, seed):
    """``initialization``: "TRPO" or "RecurrentTRPO" (from scratch), or an explorer's path. Settings are identical."""
    if initialization == "TRPO":
        return TRPO("MlpPolicy", env, seed=seed, **get_finetuning_settings(TRPO, env, None))
    if initialization == "RecurrentTRPO":
        return RecurrentTRPO("MlpPolicy", env, seed=seed)
    return warm_start(TRPO, initialization, env, seed=seed)


def finetune_agent(initialization, env_name, task_kwargs, step_count, seed, evaluation_count=10):
    """Evaluate success rate and mean episode length with sampled actions, at step 0 and at even intervals."""
    make_task = partial(make_env_batch, f"MaxEnt/{env_name}-v0", **task_kwargs)
    agent, evaluation_env = (
        make_agent(initialization, make_task(N_ENVS), seed),
        make_task(_EVALUATION_EPISODE_COUNT, seed=10**6),
    )
    curve = {"success": [], "length": []}
    for evaluation_index in range(evaluation_count + 1):
        if evaluation_index:
            agent.learn(
                step_count * evaluation_index // evaluation_count - agent.num_timesteps, reset_num_timesteps=False
            )
        returns, lengths = evaluate_policy(
            agent, evaluation_env, _EVALUATION_EPISODE_COUNT, deterministic=False, return_episode_rewards=True
        )
        curve["success"].append(np.mean(returns))
        curve["length"].append(np.mean(lengths))
    return curve


def compute_success_auc(curves):
    """Return the area under each success curve, with the x axis normalized to [0, 1]."""
    success_rates = np.array([curve["success"] for curve in curves])
    return np.trapezoid(success_rates, axis=1) / (success_rates.shape[1] - 1)
