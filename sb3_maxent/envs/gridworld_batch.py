"""Many gridworlds or mazes stepped by one compiled call."""

from operator import is_
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_maxent.envs.gridworld import Agents, GridWorld
from sb3_maxent.envs.maze import MazeAgents
from sb3_maxent.vec_env.compiled_batch import CompiledBatch


class GridWorldBatch(CompiledBatch):
    """Each gridworld's ``agent`` and ``goals`` are views of one row of the batch's arrays."""

    _views: tuple[Agents | np.ndarray, ...] = ()

    @staticmethod
    def supports_envs(envs: list[GridWorld]) -> bool:
        keys = [(type(env.agent), np.shape(env.goals), env.layout.serialize_dynamics()) for env in envs]
        return keys[0][0] in (Agents, MazeAgents) and keys.count(keys[0]) == len(keys)

    def _bind_envs(self) -> bool:
        envs = self._unwrapped_envs
        if not self.supports_envs(envs):
            return False
        if not self._views or not all(map(is_, self._views, self._get_views())):
            agent_class = type(envs[0].agent)
            self._agents = agent_class(*map(np.concatenate, zip(*(env.agent for env in envs), strict=True)))
            self._goals = np.array([env.goals for env in envs], dtype=np.float64)
            for row, env in enumerate(envs):
                env.agent, env.goals = agent_class(*(array[row : row + 1] for array in self._agents)), self._goals[row]
            self._views = self._get_views()
        self._layout, self._running_infos = envs[0].layout, list(map(self._build_running_info, range(len(envs))))
        return True

    def _get_views(self) -> tuple[Agents | np.ndarray, ...]:
        return tuple(view for env in self._unwrapped_envs for view in (env.agent, env.goals))

    def _build_running_info(self, row: int) -> dict[str, Any]:
        return {**self._unwrapped_envs[row].build_step_info(False), "TimeLimit.truncated": False}

    def _step_compiled(self, actions: np.ndarray) -> VecEnvStepReturn:
        is_at_goal = self._agents.step(actions, self._layout, self._goals)
        self._observations = self._agents.positions.astype(np.float32)
        self._lengths += 1
        dones = is_at_goal | (self._lengths >= self._horizons)
        infos = list(map(dict.copy, self._running_infos))
        for row in dones.nonzero()[0].tolist():
            if terminated := is_at_goal.item(row):
                self._returns[row] += 1
            infos[row] = self._unwrapped_envs[row].build_step_info(terminated) | self._end_episode(row, terminated)
            self._running_infos[row] = self._build_running_info(row)
        return self._observations, is_at_goal.astype(np.float32), dones, infos
