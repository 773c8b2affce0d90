"""The base class for batches that step built-in environments in one compiled call."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_maxent.vec_env.shard import summarize_episode
from sb3_maxent.vec_env.sharded import ShardedVecEnv
from sb3_maxent.wrappers.stock import find_time_limits


class CompiledBatch(ShardedVecEnv):
    """
    Gives the episodes of a ``DummyVecEnv`` of monitored environments. After any call or assignment that may change
    them, the next step validates them again. While compiled code would differ, each environment steps itself.
    """

    def __init__(self, envs: Sequence[gym.Env]):
        self._unwrapped_envs: list[Any] = [env.unwrapped for env in envs]
        self._is_compiled, self._assigned_names = False, set[str]()
        for env in self._unwrapped_envs:
            env.assigned_names = self._assigned_names
        super().__init__(envs)

    @staticmethod
    @abstractmethod
    def supports_envs(envs: list[Any]) -> bool:
        """Whether the unwrapped ``envs`` agree on the attributes that the compiled step shares between them."""

    @abstractmethod
    def _bind_envs(self) -> bool:
        """Read the environments' attributes for the compiled step. Return False if it does not support them."""

    @abstractmethod
    def _step_compiled(self, actions: np.ndarray) -> VecEnvStepReturn: ...

    @property
    def envs(self) -> list[gym.Env]:
        self._assigned_names.add("envs")  # The caller may modify an attribute in place.
        return self._unwrapped_envs

    def step_unmasked(self, actions: np.ndarray, skip_mask: list[bool]) -> VecEnvStepReturn:
        if skip_mask or not self._enter_compiled_mode():
            return super().step_unmasked(actions, skip_mask)
        return self._step_compiled(actions)

    def _call_shards(self, method_name: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        self._export_state()
        self._is_compiled &= method_name in ("get_attr", "has_attr", "get_wrapper_names")
        return super()._call_shards(method_name, arguments)

    def _export_state(self) -> None:
        """Write the results of compiled steps to the shard and the ``TimeLimit`` wrappers."""
        if self._is_compiled:
            shard = self._local_shard
            shard.lengths, shard.returns = self._lengths.tolist(), self._returns.tolist()
            shard.observations[:] = self._observations
            for time_limits, length in zip(self._time_limits, shard.lengths, strict=True):
                for time_limit in time_limits:
                    time_limit._elapsed_steps = length

    def _enter_compiled_mode(self) -> bool:
        """Return whether the next step can be compiled."""
        if self._is_compiled and not self._assigned_names:
            return True
        self._export_state()
        shard, self._is_compiled = self._local_shard, False
        self._time_limits: list[list[gym.wrappers.TimeLimit]] = list(map(find_time_limits, shard.envs))
        elapsed_steps = [{limit._elapsed_steps for limit in limits} for limits in self._time_limits]
        if elapsed_steps == [{length} for length in shard.lengths] and self._bind_envs():
            self._horizons = np.array([min(limit._max_episode_steps for limit in row) for row in self._time_limits])
            self._lengths: np.ndarray = np.array(shard.lengths)
            self._returns: np.ndarray = np.array(shard.returns)
            self._observations, self._is_compiled = shard.observations, True
        self._assigned_names.clear()
        return self._is_compiled

    def _end_episode(self, row: int, terminated: bool) -> dict[str, Any]:
        """Reset environment ``row``, update ``_observations``, and return the extra keys of the final info."""
        episode = summarize_episode(self._returns.item(row), self._lengths.item(row), self._local_shard.start_time)
        observation = self._observations[row].copy()
        self._observations[row], self.reset_infos[row] = self._unwrapped_envs[row].reset()
        self._lengths[row] = self._returns[row] = 0
        return {"TimeLimit.truncated": not terminated, "terminal_observation": observation, "episode": episode}
