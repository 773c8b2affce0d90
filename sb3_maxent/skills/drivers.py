"""Stepping of a subset of a VecEnv: an environment whose episode ends during a skill idles until the next action."""

import sys
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from sb3_maxent.skills.controller import Controller
from sb3_maxent.vec_env.shard import write_row
from sb3_maxent.vec_env.sharded import ShardedVecEnv


class StepDriver:
    """
    Supports any VecEnv. Steps the whole batch until one environment is done, and the remaining ones individually.

    If the VecEnv has no ``env_method``, an environment that is done runs the remaining steps of the skill in its
    next episode, and their rewards are not reported.
    """

    def __init__(self, env: Any, controller: Controller):
        self._env, self._controller = env, controller
        self._infos: list[dict[str, Any]] = [{} for _ in range(env.num_envs)]

    @cached_property
    def _supports_individual_steps(self) -> bool:
        try:
            self._env.env_method("step", indices=[])
        except NotImplementedError:
            return False
        return True

    def set_observations(self, observations: Any) -> None:
        self._observations = deepcopy(observations)

    def get_agent_views(self) -> Any:
        return self._controller.get_agent_view(self._observations)

    def step_rows(self, rows: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Step the environments in ``rows`` and return their rewards and dones. ``actions`` has ``num_envs`` rows."""
        self._observations, rewards, dones, infos = self._step(rows, actions)
        for row in rows.tolist():
            self._infos[row] = infos[row]
        return rewards[rows], dones[rows]

    def finish_step(self) -> tuple[Any, list[dict[str, Any]]]:
        return deepcopy(self._observations), list(self._infos)

    def _step(self, rows: np.ndarray, actions: np.ndarray) -> Any:
        env = self._env
        if len(rows) == env.num_envs or not self._supports_individual_steps:
            return env.step(actions)
        rewards, dones, infos = np.zeros(env.num_envs), np.zeros(env.num_envs, dtype=bool), {}
        for row in rows.tolist():
            [result] = env.env_method("step", actions[row], indices=row)
            observation, rewards[row], terminated, truncated, info = result
            infos[row] = {**info, "TimeLimit.truncated": truncated and not terminated}
            if terminated or truncated:
                dones[row], infos[row]["terminal_observation"] = True, deepcopy(observation)
                [(observation, _)] = env.env_method("reset", indices=row)
            write_row(self._observations, row, observation)
        return self._observations, rewards, dones, infos


class ShardedStepDriver(StepDriver):
    """Passes a skip mask, so that the workers also step a subset of the environments in parallel."""

    def _step(self, rows: np.ndarray, actions: np.ndarray) -> Any:
        skip_mask = [] if len(rows) == len(actions) else np.isin(np.arange(len(actions)), rows, invert=True).tolist()
        return self._env.step_unmasked(actions, skip_mask)


class RobotStepDriver(StepDriver):
    """Reads the sensors only when the manager or the skills need them."""

    def get_agent_views(self) -> np.ndarray:
        arena, part = self._env.arena, self._controller.agent_part
        if isinstance(part, slice) and part == slice(0, arena.bodies.observation_size):
            return arena.bodies.observations
        return self._controller.get_agent_view(arena.build_observations(np.arange(self._env.num_envs)))

    def step_rows(self, rows: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._env.step_rows(rows, actions.take(rows, 0))

    def finish_step(self) -> tuple[Any, list[dict[str, Any]]]:
        return self._env.finish_step()


def make_driver(env: VecEnv, controller: Controller) -> StepDriver:
    if isinstance(env, VecEnvWrapper):
        raise ValueError(
            f"{type(env).__name__} cannot step a subset of its environments: apply it outside the SkillWrapper. "
            "Skills apply their own VecNormalize statistics."
        )
    # Importing this module would load numba. If it is not imported yet, env cannot be a RobotBatch.
    if (module := sys.modules.get("sb3_maxent.envs.robots.batch")) and isinstance(env, module.RobotBatch):
        return RobotStepDriver(env, controller)
    return (ShardedStepDriver if isinstance(env, ShardedVecEnv) else StepDriver)(env, controller)
