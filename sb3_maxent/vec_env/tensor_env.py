"""The environment interface of the rollout core, and its adapter for SB3's VecEnv."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_maxent.spaces.actions import get_mask_size
from sb3_maxent.spaces.observations import Observations, copy_to_tensors, map_observations, replace_rows
from sb3_maxent.wrappers.horizon import has_env_attribute

type Info = dict[str, Any]


class StepResult(NamedTuple):
    """
    Tensors have a row for each environment, and are never modified by a later step.

    :param observations: the policy's next input, after any automatic reset
    :param final_observations: the policy's view of the state that each action reached, before any reset
    :param raw_observations: the same state, as it was before any VecNormalize
    :param valid: False where the reached state is unknown, or the step only reset the environment. Both kinds of
        final observation then repeat the previous state.
    :param ended_rows: the indices at which ``terminated`` or ``truncated`` is set
    :param infos: in SB3's form
    """

    observations: Observations
    rewards: th.Tensor
    terminated: th.Tensor
    truncated: th.Tensor
    final_observations: Observations
    raw_observations: Observations
    valid: th.Tensor
    ended_rows: list[int]
    infos: Sequence[Info]


class TensorVecEnv(Protocol):
    """
    Environments that reset automatically, with their inputs and outputs as tensors on ``device``.

    :ivar raw_observation_space: that of ``StepResult.raw_observations``
    :ivar reset_infos: from each environment's latest reset
    """

    num_envs: int
    device: th.device
    raw_observation_space: spaces.Space

    @property
    def reset_infos(self) -> Sequence[Info]: ...

    def reset(self, seed: int | None = None) -> Observations:
        """:param seed: of the first environment; the others count up from it. Ignored if seeding is unsupported."""

    def step(self, actions: th.Tensor) -> StepResult: ...

    def get_action_masks(self) -> th.Tensor:
        """The legal choices in the current states, shape (n, mask size); or (n, 0) if there are no masks."""


def get_vec_normalize(env: object) -> VecNormalize | None:
    """The VecNormalize among the wrappers of ``env``, if there is one and it changes the observations."""
    wrapper = unwrap_vec_normalize(env) if isinstance(env, VecEnv) else None
    return wrapper if wrapper is not None and wrapper.norm_obs else None


class ActionMaskReader:
    """Reads ``action_masks()`` from the environments of a VecEnv, as MaskablePPO does."""

    def __init__(self, env: VecEnv, device: th.device):
        self._env, self._device, self._mask_size = env, device, get_mask_size(env.action_space)
        self._no_masks = th.zeros(env.num_envs, 0, dtype=th.bool, device=device)
        self.has_masks = self._mask_size > 0 and has_env_attribute(env, "action_masks")

    def __call__(self) -> th.Tensor:
        if not self.has_masks:
            return self._no_masks
        masks = np.array(self._env.env_method("action_masks"), dtype=bool).reshape(self._env.num_envs, -1)
        if masks.shape[1] != self._mask_size:
            warnings.warn(
                f"action_masks() has {masks.shape[1]} entries, and {self._env.action_space} needs {self._mask_size}, "
                "so it is ignored. Define action_masks() on the wrapper that changes the action space.",
                stacklevel=2,
            )
            self.has_masks = False
        return copy_to_tensors(masks, self._device) if self.has_masks else self._no_masks


class VecEnvAdapter:
    """A ``TensorVecEnv`` for any VecEnv. It requires only ``reset`` and ``step``."""

    def __init__(self, env: VecEnv, device: th.device):
        self._env, self.num_envs, self.device = env, env.num_envs, device
        self._vec_normalize = get_vec_normalize(env)
        self.raw_observation_space = (
            env if self._vec_normalize is None else self._vec_normalize.venv
        ).observation_space
        self.get_action_masks = ActionMaskReader(env, device)
        self._all_true = th.ones(env.num_envs, dtype=th.bool, device=device)
        self._all_false = ~self._all_true
        self._previous: tuple[Observations, Observations] | None = None

    @property
    def reset_infos(self) -> Sequence[Info]:
        return getattr(self._env.unwrapped, "reset_infos", None) or [{}] * self.num_envs

    def reset(self, seed: int | None = None) -> Observations:
        if seed is not None:
            with suppress(NotImplementedError):
                self._env.seed(seed)
        self._previous = self._convert(self._env.reset())
        return self._previous[0]

    def _convert(self, arrays: Any) -> tuple[Observations, Observations]:
        """The policy's observations, and the raw ones."""
        observations = copy_to_tensors(arrays, self.device)
        if self._vec_normalize is None:
            return observations, observations
        return observations, copy_to_tensors(self._vec_normalize.old_obs, self.device)

    def step(self, actions: th.Tensor) -> StepResult:
        self._env.step_async(actions.numpy(force=True).copy())
        if self._vec_normalize is None:
            arrays, rewards, dones, infos = self._env.step_wait()
        else:
            with _TerminalObservationRecorder(self._vec_normalize):
                arrays, rewards, dones, infos = self._env.step_wait()
        current = self._convert(arrays)
        previous, self._previous = self._previous or current, current
        rewards, rows = copy_to_tensors(rewards, self.device), np.flatnonzero(dones).tolist()
        if not rows:
            return StepResult(
                current[0], rewards, self._all_false, self._all_false, *current, self._all_true, [], infos
            )

        flags = np.zeros((3, self.num_envs), dtype=bool)
        for row in rows:
            is_truncated = infos[row].get("TimeLimit.truncated", False)
            is_known = "terminal_observation" in infos[row] and infos[row].get("is_valid", True)
            flags[:, row] = not is_truncated, is_truncated, not is_known

        def find_final(index: int, key: str) -> Observations:
            def get_row(row: int) -> Any:
                if key in infos[row]:
                    return infos[row][key]
                return map_observations(lambda part: part[row].numpy(force=True), previous[index])

            return replace_rows(current[index], rows, list(map(get_row, rows)))

        final = find_final(0, "terminal_observation")
        raw_final = final if self._vec_normalize is None else find_final(1, "raw_terminal_observation")
        terminated, truncated, is_unknown = copy_to_tensors(flags, self.device)
        return StepResult(current[0], rewards, terminated, truncated, final, raw_final, ~is_unknown, rows, infos)


class _TerminalObservationRecorder:
    """
    For one step, takes the position of a VecNormalize's inner VecEnv, and copies each terminal observation before it
    is scaled and clipped. A permanent wrapper would break ``sync_envs_normalization``, which compares wrapper chains.
    """

    def __init__(self, wrapper: VecNormalize):
        self._wrapper, self._inner_env = wrapper, wrapper.venv

    def __enter__(self) -> None:
        self._wrapper.venv = self  # type: ignore[assignment]

    def __exit__(self, *exception: object) -> None:
        self._wrapper.venv = self._inner_env

    def step_wait(self) -> Any:
        self._wrapper.venv = self._inner_env
        _, _, dones, infos = result = self._inner_env.step_wait()
        for row in np.flatnonzero(dones):
            if "terminal_observation" in infos[row]:
                infos[row]["raw_terminal_observation"] = deepcopy(infos[row]["terminal_observation"])
        return result
