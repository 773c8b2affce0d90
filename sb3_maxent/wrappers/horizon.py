"""Reading attributes that an environment may lack, such as its episode limit."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING

import gymnasium as gym

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv


def has_env_attribute(env: gym.Env | VecEnv, name: str) -> bool:
    """False also for a third-party VecEnv that does not implement ``get_attr``."""
    try:
        return env.has_wrapper_attr(name) if isinstance(env, gym.Env) else env.has_attr(name)
    except NotImplementedError:
        return False


def find_horizon(env: gym.Env | VecEnv) -> int | None:
    """The maximum number of steps in an episode, or None if the environment does not declare it."""
    # Our attribute, and that of Gymnasium's TimeLimit, which may wrap one of our environments.
    limits = [limit for name in ("max_episode_steps", "_max_episode_steps") if (limit := _read_limit(env, name))]
    return min(limits) if limits else _read_limit(env, "max_steps")  # MiniGrid's attribute.


def _read_limit(env: gym.Env | VecEnv, name: str) -> int | None:
    if not has_env_attribute(env, name):
        return None
    limits = [env.get_wrapper_attr(name)] if isinstance(env, gym.Env) else env.get_attr(name)
    return int(max(limits)) if limits and all(isinstance(limit, Integral) for limit in limits) else None
