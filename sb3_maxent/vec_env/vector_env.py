"""The ``TensorVecEnv`` adapter for Gymnasium's VectorEnv, whose arrays may be NumPy's or torch's."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from sb3_maxent.spaces.actions import get_mask_size
from sb3_maxent.spaces.observations import (
    Observations,
    copy_to_tensors,
    get_observation_parts,
    map_observations,
    replace_rows,
)
from sb3_maxent.vec_env.tensor_env import Info, StepResult

# Gymnasium's name, and ManiSkill's.
_FINAL_OBSERVATION_KEYS = ("final_obs", "final_observation")


def _select_row(infos: Info, row: int, row_count: int) -> Info:
    """One environment's entries of a VectorEnv's info, in which ``_key`` marks the rows that have ``key``."""
    selected = {}
    for key, value in infos.items():
        if (
            str(key).startswith("_")
            or key in _FINAL_OBSERVATION_KEYS
            or (f"_{key}" in infos and not infos[f"_{key}"][row])
        ):
            continue
        if isinstance(value, dict):
            value = _select_row(value, row, row_count)
        elif getattr(value, "shape", ())[:1] == (row_count,):
            value = value[row].numpy(force=True)[()] if isinstance(value, th.Tensor) else value[row]
        selected[key] = value
    return selected


class BatchedInfos(Sequence[Info]):
    """SB3's list of infos. Each is built from the VectorEnv's ``batch`` when it is first read."""

    def __init__(self, batch: Info, row_count: int):
        self._batch, self._row_count, self.rows = batch, row_count, dict[int, Info]()

    def __len__(self) -> int:
        return self._row_count

    def __getitem__(self, row: Any) -> Any:
        if (row := range(self._row_count)[row]) not in self.rows:
            self.rows[row] = _select_row(self._batch, row, self._row_count)
        return self.rows[row]


class VectorEnvAdapter:
    """
    Gives every autoreset mode the meaning of SB3's, and reports episodes as its ``Monitor`` does.

    Under ``NEXT_STEP``, ended environments are reset at once where that is supported. Otherwise the step that resets
    them counts as an invalid, truncated episode of length one.
    """

    def __init__(self, env: VectorEnv, device: th.device):
        self.env, self.num_envs, self.device = env, env.num_envs, device
        self.raw_observation_space = env.single_observation_space
        # EnvPool is seeded at construction, and a partial reset returns only the rows that it has reset.
        self._is_envpool = hasattr(env.unwrapped, "all_env_ids")
        if self._is_envpool and env.unwrapped.is_async:  # type: ignore[attr-defined]
            raise ValueError("This EnvPool steps only some environments at a time: make it with batch_size=num_envs.")
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        # Vector wrappers need not support reset_mask. Without shared memory, an AsyncVectorEnv would reset twice.
        self._resets_twice = isinstance(env.unwrapped, AsyncVectorEnv) and not env.unwrapped.shared_memory
        has_reset_mask = isinstance(env, SyncVectorEnv | AsyncVectorEnv) or (self._is_envpool and env is env.unwrapped)
        can_reset_at_once = mode is AutoresetMode.NEXT_STEP and has_reset_mask and not self._resets_twice
        self._mode = AutoresetMode.DISABLED if can_reset_at_once else mode
        self._pending_infos: dict[int, Info] = {}
        self._start_time, self.reset_infos = time.time(), [dict[str, Any]() for _ in range(env.num_envs)]

    def reset(self, seed: int | None = None) -> Observations:
        observations, infos = self.env.reset(seed=None if self._is_envpool else seed)
        first_part = get_observation_parts(observations)[0]
        self._env_device = first_part.device if isinstance(first_part, th.Tensor) else None
        self._returns = th.zeros(self.num_envs, dtype=th.float64, device=self.device)
        self._lengths = np.zeros(self.num_envs, dtype=np.int64)
        self.reset_infos[:] = BatchedInfos(infos, self.num_envs)
        self._pending_infos = self._pending_infos if self._resets_twice else {}
        self._observations: Observations = copy_to_tensors(observations, self.device)
        return self._observations

    def step(self, actions: th.Tensor) -> StepResult:
        env_actions = (
            actions.numpy(force=True).copy() if self._env_device is None else actions.to(self._env_device, copy=True)
        )
        *outputs, batched_infos = self.env.step(env_actions)
        observations, rewards, terminated, truncated = (copy_to_tensors(output, self.device) for output in outputs)
        previous = self._observations
        infos, final, is_done = BatchedInfos(batched_infos, self.num_envs), observations, terminated | truncated
        self._returns, self._lengths = self._returns.to(self.device) + rewards, self._lengths + 1
        if rows := np.flatnonzero(is_done.numpy(force=True)).tolist():
            truncated &= ~terminated
        valid = th.ones_like(terminated)
        reset_rows, invalid_rows = list(self._pending_infos), list(self._pending_infos)
        for row in reset_rows:
            self.reset_infos[row], infos.rows[row] = infos[row], self._pending_infos.pop(row)

        if rows and self._mode is AutoresetMode.DISABLED:
            observations = self._reset_rows(is_done, rows, observations)
        elif rows and self._mode is AutoresetMode.NEXT_STEP:
            self._pending_infos = {row: dict(infos[row]) for row in rows}
        elif rows:
            for row in rows:
                self.reset_infos[row], infos.rows[row] = infos[row], infos[row].pop("final_info", dict(infos[row]))
            if (
                found := next((batched_infos[key] for key in _FINAL_OBSERVATION_KEYS if key in batched_infos), None)
            ) is None:
                invalid_rows += rows
            else:
                final = replace_rows(final, rows, [_get_row(found, row) for row in rows])
        for row in rows:
            elapsed_seconds = round(time.time() - self._start_time, 6)
            episode = {"r": round(self._returns[row].item(), 6), "l": int(self._lengths[row]), "t": elapsed_seconds}
            infos[row].update({"episode": episode, "TimeLimit.truncated": bool(truncated[row])})
        if invalid_rows:
            final = replace_rows(final, invalid_rows, [_get_row(previous, row) for row in invalid_rows])
            valid[invalid_rows], truncated[reset_rows] = False, True
            for row in invalid_rows:
                infos[row].update({"is_valid": False, "TimeLimit.truncated": bool(truncated[row])})
        if ended_rows := sorted({*rows, *reset_rows}):
            self._returns[ended_rows] = self._lengths[ended_rows] = 0
        self._observations = observations
        return StepResult(observations, rewards, terminated, truncated, final, final, valid, ended_rows, infos)

    def _reset_rows(self, is_done: th.Tensor, rows: list[int], observations: Observations) -> Observations:
        mask = is_done.numpy(force=True).copy() if self._env_device is None else is_done.to(self._env_device)
        reset_observations, infos = self.env.reset(options={"reset_mask": mask})
        # EnvPool lists the rows that it has reset.
        indices = np.argsort(infos["env_id"]).tolist() if self._is_envpool else rows
        for row, index in zip(rows, indices, strict=True):
            self.reset_infos[row] = _select_row(infos, index, len(rows) if self._is_envpool else self.num_envs)
        return replace_rows(observations, rows, [_get_row(reset_observations, index) for index in indices])

    def call(self, name: str, *args: Any, **kwargs: Any) -> Sequence[Any]:
        """Call a method of each environment, or of the VectorEnv if it has no separate ones."""
        if isinstance(self.env.unwrapped, SyncVectorEnv | AsyncVectorEnv) and not hasattr(self.env, name):
            return self.env.unwrapped.call(name, *args, **kwargs)
        return getattr(self.env if hasattr(self.env, name) else self.env.unwrapped, name)(*args, **kwargs)

    def has_attribute(self, name: str) -> bool:
        if hasattr(self.env, name) or hasattr(self.env.unwrapped, name):
            return True
        # Reading a missing attribute would shut an AsyncVectorEnv's workers down.
        is_composite = isinstance(self.env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        return is_composite and all(self.env.unwrapped.call("has_wrapper_attr", name))  # type: ignore[attr-defined]

    @cached_property
    def _has_masks(self) -> bool:
        return get_mask_size(self.env.single_action_space) > 0 and self.has_attribute("action_masks")

    def get_action_masks(self) -> th.Tensor:
        masks: Any = self.call("action_masks") if self._has_masks else np.zeros((self.num_envs, 0), dtype=bool)
        masks = copy_to_tensors(masks, self.device).bool().flatten(1)
        if self._has_masks and masks.shape[1] != get_mask_size(space := self.env.single_action_space):
            raise ValueError(f"action_masks() has {masks.shape[1]} entries: {space} needs {get_mask_size(space)}.")
        return masks


def _get_row(batch: Any, row: int) -> Any:
    """One observation from a batch, or from an object array of observations."""
    return map_observations(lambda part: part[row], batch)
