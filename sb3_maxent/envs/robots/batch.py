"""Many robots stepped by one compiled call."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_maxent.envs.robots.env import Arena, RobotEnv
from sb3_maxent.vec_env.compiled_batch import CompiledBatch


class RobotBatch(CompiledBatch):
    """A step has two phases, so that ``SkillWrapper`` can call ``step_rows`` many times and read the sensors once."""

    def __init__(self, envs: Sequence[gym.Env]):
        super().__init__(envs)
        body, task = self._unwrapped_envs[0].arena.names
        self.arena, self._rows = Arena(body, task, len(envs)), np.arange(len(envs))
        for row, env in enumerate(self._unwrapped_envs):
            env.close()
            env.arena, env.row = self.arena, row

    @staticmethod
    def supports_envs(envs: list[RobotEnv]) -> bool:
        """The shared arena replaces each robot's own, so those must all equal a new one."""
        new_arena = Arena(*envs[0].arena.names, 1)
        with closing(new_arena.bodies):
            expected = _describe_arena(new_arena)
            return all(data_equivalence(_describe_arena(env.arena), expected, exact=True) for env in envs)

    def _bind_envs(self) -> bool:
        self._speed_weights = np.array([env.speed_weight for env in self._unwrapped_envs], dtype=np.float64)
        return all(env.arena is self.arena for env in self._unwrapped_envs)

    def step_rows(self, rows: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Step the robots in ``rows`` and return their rewards and dones. Done robots must wait for ``finish_step``."""
        if not self._enter_compiled_mode():
            raise ValueError("The robots are not reset, or set_attr replaced a method: do that in the factory instead.")
        rewards = self.arena.step(rows, actions, self._speed_weights)
        self._returns[rows] += rewards
        self._lengths[rows] += 1
        return rewards, (self.arena.terminated | (self._lengths >= self._horizons))[rows]

    def finish_step(self) -> tuple[np.ndarray, list[dict[str, Any]]]:
        """Reset the robots that are done, and return all observations and infos."""
        self._observations, infos = self.arena.build_observations(self._rows), self.arena.build_infos(self._rows)
        for info in infos:
            info["TimeLimit.truncated"] = False
        for row in (self.arena.terminated | (self._lengths >= self._horizons)).nonzero()[0].tolist():
            infos[row] |= self._end_episode(row, self.arena.terminated.item(row))
        return self._observations, infos

    def _step_compiled(self, actions: np.ndarray) -> VecEnvStepReturn:
        rewards, dones = self.step_rows(self._rows, actions)
        observations, infos = self.finish_step()
        return observations, rewards.astype(np.float32), dones, infos


def _describe_arena(arena: Arena) -> tuple[object, ...]:
    structure = [(type(part), list(vars(part))) for part in (arena, arena.task, arena.bodies)]
    return arena.names, structure, vars(arena.task), arena.bodies.walls
