"""A VecEnv whose environments are divided between this process and any number of others."""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_maxent.vec_env.shard import Shard
from sb3_maxent.vec_env.worker import Worker


class ShardedVecEnv(VecEnv):
    """
    SB3's ``SubprocVecEnv`` has one process and one message per environment. This class has one per shard, and the
    calling process steps the first shard.

    :param envs: this process' copies, which have the first indices
    """

    def __init__(self, envs: Sequence[gym.Env], workers: Sequence[Worker] = ()):
        self._local_shard, self._workers = Shard(envs), list(workers)
        self._offsets = list(accumulate([0, len(envs), *(worker.n_envs for worker in workers)]))
        self._shard_slices = [slice(*bounds) for bounds in pairwise(self._offsets)]
        super().__init__(self._offsets[-1], envs[0].observation_space, envs[0].action_space)
        self.metadata = envs[0].metadata

    @property
    def n_workers(self) -> int:
        return len(self._shard_slices)

    @property
    def envs(self) -> list[gym.Env]:
        if self._workers:
            raise AttributeError("Some copies are in other processes: use get_attr, or build with n_workers=1.")
        return self._local_shard.envs

    def _call_shards(self, method_name: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """Call ``method_name`` on all shards concurrently. ``arguments`` has one entry per shard."""
        for worker, worker_arguments in zip(self._workers, arguments[1:], strict=True):
            worker.send_request(method_name, *worker_arguments)
        return [getattr(self._local_shard, method_name)(*arguments[0]), *map(Worker.receive_result, self._workers)]

    def reset(self) -> VecEnvObs:
        results = self._call_shards("reset", [(self._seeds[rows], self._options[rows]) for rows in self._shard_slices])
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = [info for _, infos in results for info in infos]
        return _concatenate([observations for observations, _ in results])

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        return self.step_unmasked(self._actions, [])

    def step_unmasked(self, actions: np.ndarray, skip_mask: list[bool]) -> VecEnvStepReturn:
        """As ``step``, but skip each environment whose entry in ``skip_mask`` is True."""
        results = self._call_shards("step", [(actions[rows], skip_mask[rows]) for rows in self._shard_slices])
        observations, rewards, infos, reset_infos = zip(*results, strict=True)
        dones = np.zeros(self.num_envs, dtype=bool)
        for rows, shard_reset_infos in zip(self._shard_slices, reset_infos, strict=True):
            for row, info in shard_reset_infos.items():
                dones[rows.start + row], self.reset_infos[rows.start + row] = True, info
        return _concatenate(observations), _concatenate(rewards), dones, list(chain(*infos))

    def _call_envs(self, method_name: str, indices: VecEnvIndices, *arguments: Any) -> list[Any]:
        """Call a shard method whose first parameter is ``rows``, and return one result per index."""
        env_indices = [range(self.num_envs)[index] for index in self._get_indices(indices)]
        shard_rows = [[i - start for i in env_indices if start <= i < stop] for start, stop in pairwise(self._offsets)]
        results = list(map(iter, self._call_shards(method_name, [(rows, *arguments) for rows in shard_rows])))
        return [next(results[bisect(self._offsets, index) - 1]) for index in env_indices]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._call_envs("get_attr", indices, attr_name)

    def has_attr(self, attr_name: str) -> bool:
        return all(self._call_envs("has_attr", None, attr_name))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._call_envs("set_attr", indices, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return self._call_envs("env_method", indices, method_name, args, kwargs)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class.__name__ in names for names in self._call_envs("get_wrapper_names", indices)]

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self.env_method("render")

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        for env in self._local_shard.envs:
            env.close()


def _concatenate(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {key: _concatenate([part[key] for part in parts]) for key in parts[0]}
    return tuple(map(_concatenate, zip(*parts, strict=True))) if isinstance(parts[0], tuple) else np.concatenate(parts)
