"""Finding the finite model, if any, behind an environment's wrappers."""

from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv
from stable_baselines3.common.monitor import Monitor

from sb3_maxent.finite.model import FiniteEnv, FiniteModel
from sb3_maxent.wrappers.memory import OneBitMemory
from sb3_maxent.wrappers.stock import CHECK_WRAPPERS, has_replaced_method, is_stock_time_limit


class FiniteTask(NamedTuple):
    """
    A complete description of an environment. With memory, an observation is o × n_memories + m, and an action likewise.

    :param horizon: steps before truncation; 0 for no limit
    """

    unwrapped_env: Any
    n_memories: int
    horizon: int
    monitors: list[Monitor]

    @property
    def model_key(self) -> Any:
        """A value that compares equal for environments with the same model."""
        if isinstance(unwrapped_env := self.unwrapped_env, FiniteEnv):
            return (
                unwrapped_env.model.n_actions,
                unwrapped_env.model.offsets.tobytes(),
                unwrapped_env.model.outcomes.tobytes(),
            )
        return unwrapped_env.P, unwrapped_env.initial_state_distrib.tolist()

    def build_model(self) -> FiniteModel:
        unwrapped_env = self.unwrapped_env
        return (
            unwrapped_env.model
            if isinstance(unwrapped_env, FiniteEnv)
            else FiniteModel.from_table(unwrapped_env.P, unwrapped_env.initial_state_distrib)
        )


def find_finite_task(env: gym.Env) -> FiniteTask | None:
    """Return None if a wrapper or an overridden method could make ``env`` differ from its model."""
    n_memories, limits, monitors = 1, [], []
    while isinstance(env, gym.Wrapper):
        if has_replaced_method(env):
            return None
        if type(env) is OneBitMemory:
            n_memories *= 2
        elif is_stock_time_limit(env):
            limits.append(env._max_episode_steps)
        elif type(env) is Monitor and not env.info_keywords and not limits:
            monitors.append(env)
        elif type(env) not in CHECK_WRAPPERS:
            return None
        env = env.env
    methods = [getattr(method, "__func__", None) for method in (env.step, env.reset)]
    is_stock_env = methods in [[cls.step, cls.reset] for cls in (FiniteEnv, FrozenLakeEnv, CliffWalkingEnv, TaxiEnv)]
    if not is_stock_env or getattr(env, "fickle_passenger", False) or env.render_mode == "human":
        return None
    return FiniteTask(env, n_memories, min(limits, default=0), monitors)
