"""Converting any environment that a user passes to a VecEnv, and a VecEnv to the tensor interface."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium.vector import SyncVectorEnv, VectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_maxent.spaces.observations import convert_to_arrays, copy_to_tensors, map_observations
from sb3_maxent.vec_env.tensor_env import TensorVecEnv, VecEnvAdapter
from sb3_maxent.vec_env.vector_env import VectorEnvAdapter
from sb3_maxent.wrappers.text import remove_text_entries

CPU = th.device("cpu")
type AnyEnv = gym.Env | VecEnv | VectorEnv


class VectorEnvBridge(VecEnv):
    """A Gymnasium VectorEnv as a VecEnv, for SB3's algorithms and wrappers. The rollout core uses ``adapter``."""

    def __init__(self, env: VectorEnv):
        self.adapter = VectorEnvAdapter(env, CPU)
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        self.reset_infos = self.adapter.reset_infos

    def reset(self) -> VecEnvObs:
        observations = self.adapter.reset(self._seeds[0])
        self._reset_seeds()
        return map_observations(np.copy, convert_to_arrays(observations))

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = copy_to_tensors(actions, CPU)

    def step_wait(self) -> VecEnvStepReturn:
        step = self.adapter.step(self._actions)
        infos, final_observations = list(step.infos), convert_to_arrays(step.final_observations)
        for row in step.ended_rows:
            infos[row]["terminal_observation"] = map_observations(lambda part: part[row].copy(), final_observations)  # noqa: B023
        rewards, dones = (
            convert_to_arrays(tensor) for tensor in (step.rewards.float(), step.terminated | step.truncated)
        )
        return map_observations(np.copy, convert_to_arrays(step.observations)), rewards, dones, infos

    def has_attr(self, attr_name: str) -> bool:
        is_envpool_horizon = attr_name == "max_episode_steps" and self._get_envpool_horizon() is not None
        return is_envpool_horizon or self.adapter.has_attribute(attr_name)

    def _get_envpool_horizon(self) -> int | None:
        config = getattr(self.adapter.env.unwrapped, "config", None)
        return config.get("max_episode_steps") if isinstance(config, dict) else None

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        env = self.adapter.env
        if attr_name == "max_episode_steps" and (horizon := self._get_envpool_horizon()):
            values: Sequence[Any] = [horizon] * self.num_envs
        elif owner := next((owner for owner in (env, env.unwrapped) if hasattr(owner, attr_name)), None):
            values = [getattr(owner, attr_name)] * self.num_envs
        elif self.adapter.has_attribute(attr_name):
            values = self.adapter.call("get_wrapper_attr", attr_name)
        else:
            raise AttributeError(f"{env} has no attribute {attr_name!r}.")
        return [values[index] for index in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self.env_method("set_wrapper_attr", attr_name, value, indices=indices)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if indices is None:
            results = self.adapter.call(method_name, *args, **kwargs)
            return list(convert_to_arrays(results) if isinstance(results, th.Tensor) else results)
        env = self.adapter.env.unwrapped
        if not isinstance(env, SyncVectorEnv) or method_name in ("step", "reset"):
            raise NotImplementedError(f"{env} cannot call {method_name} on a subset of its environments: omit indices.")
        return [env.envs[index].get_wrapper_attr(method_name)(*args, **kwargs) for index in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        """The adapter reports episodes as ``Monitor`` does, which SB3's evaluation checks this way."""
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self.env_method("render")

    def close(self) -> None:
        self.adapter.env.close()


def bridge_vector_env[Other](env: VectorEnv | Other) -> VecEnv | Other:
    return VectorEnvBridge(env) if isinstance(env, VectorEnv) else env


def convert_to_vec_env(env: AnyEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
    """Wrap ``env`` as SB3's algorithms do. Infinite action bounds, which SB3 rejects, become the largest float."""
    env = remove_text_entries(env) if isinstance(env, gym.Env) else env
    vec_env = BaseAlgorithm._wrap_env(bridge_vector_env(env), verbose, monitor_wrapper)
    space: Any = vec_env.action_space
    if isinstance(space, gym.spaces.Box) and not np.isfinite([space.low, space.high]).all():
        vec_env.action_space = gym.spaces.Box(
            np.nan_to_num(space.low), np.nan_to_num(space.high), dtype=space.low.dtype.type
        )
    return vec_env


def convert_to_tensor_env(env: VecEnv, device: th.device) -> TensorVecEnv:
    """A VectorEnv with no SB3 wrapper around it is stepped directly, so its tensors are not converted to NumPy."""
    if not isinstance(env, VectorEnvBridge):
        return VecEnvAdapter(env, device)
    env.adapter.device = device
    return env.adapter
