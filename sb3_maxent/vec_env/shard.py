"""The environments that one process steps. Workers import this module, so it must not import torch."""

import time
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import create_empty_array

Info = dict[str, Any]


class Shard:
    """Steps and resets as SB3's ``DummyVecEnv`` does, and reports episodes as its ``Monitor`` does."""

    def __init__(self, envs: Sequence[gym.Env]):
        self.envs = list(envs)
        self.observations: Any = create_empty_array(envs[0].observation_space, len(envs))
        self.returns, self.lengths = [0.0] * len(envs), [0] * len(envs)
        self.start_time = time.time()

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any]]) -> tuple[Any, list[Info]]:
        infos = [self._reset_env(row, options[row], seed=seed) for row, seed in enumerate(seeds)]
        return self.observations, infos

    def _reset_env(self, row: int, options: dict[str, Any], **kwargs: Any) -> Info:
        observation, info = self.envs[row].reset(**(kwargs | {"options": options} if options else kwargs))
        write_row(self.observations, row, observation)
        self.returns[row], self.lengths[row] = 0.0, 0
        return info

    def step(self, actions: np.ndarray, skip_mask: list[bool]) -> tuple[Any, np.ndarray, list[Info], dict[int, Info]]:
        """
        Return observations (valid until the next call), rewards, infos, and the reset info of each done row.

        :param skip_mask: True for each environment that is not stepped; if empty, all are stepped
        """
        rewards, reset_infos = np.zeros(len(self.envs), dtype=np.float32), {}
        infos: list[Info] = [{} for _ in self.envs]
        for row, env in enumerate(self.envs):
            if skip_mask and skip_mask[row]:
                continue
            observation, reward, terminated, truncated, info = env.step(actions[row])
            rewards[row] = reward = float(reward)
            self.returns[row] += reward
            self.lengths[row] += 1
            info = {**info, "TimeLimit.truncated": truncated and not terminated}
            if terminated or truncated:
                # Copy first: reset may overwrite the arrays that step returned.
                info = deepcopy({**info, "terminal_observation": observation})
                if "Monitor" not in _collect_wrapper_names(env):
                    info["episode"] = summarize_episode(self.returns[row], self.lengths[row], self.start_time)
                reset_infos[row] = self._reset_env(row, {})
            else:
                write_row(self.observations, row, observation)
            infos[row] = info
        return self.observations, rewards, infos, reset_infos

    def get_attr(self, rows: Iterable[int], name: str) -> list[Any]:
        return [self.envs[row].get_wrapper_attr(name) for row in rows]

    def has_attr(self, rows: Iterable[int], name: str) -> list[bool]:
        return [self.envs[row].has_wrapper_attr(name) for row in rows]

    def set_attr(self, rows: Iterable[int], name: str, value: Any) -> list[bool]:
        return [self.envs[row].set_wrapper_attr(name, value) for row in rows]

    def env_method(self, rows: Sequence[int], name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        for row in rows if name == "reset" else ():
            self.returns[row], self.lengths[row] = 0.0, 0
        return [method(*args, **kwargs) for method in self.get_attr(rows, name)]

    def get_wrapper_names(self, rows: Iterable[int]) -> list[set[str]]:
        return [{*_collect_wrapper_names(self.envs[row]), "Monitor"} for row in rows]


def summarize_episode(episode_return: float, length: int, start_time: float) -> dict[str, float]:
    return {"r": round(episode_return, 6), "l": length, "t": round(time.time() - start_time, 6)}


def write_row(batch: Any, row: int, observation: Any) -> None:
    if isinstance(batch, np.ndarray):
        batch[row] = observation
    else:
        for key in batch if isinstance(batch, dict) else range(len(batch)):
            write_row(batch[key], row, observation[key])


def _collect_wrapper_names(env: gym.Env) -> set[str]:
    """Return class names, because importing SB3's classes would import torch."""
    if not isinstance(env, gym.Wrapper):
        return set()
    return {cls.__name__ for cls in type(env).__mro__} | _collect_wrapper_names(env.env)
