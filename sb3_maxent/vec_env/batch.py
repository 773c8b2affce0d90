"""Choosing and building the fastest VecEnv that supports an environment."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any, TypeGuard

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.finite.unwrapping import find_finite_task
from sb3_maxent.validation.arguments import check_count, convert_numpy_scalars
from sb3_maxent.vec_env.compiled_batch import CompiledBatch
from sb3_maxent.vec_env.sharded import ShardedVecEnv
from sb3_maxent.vec_env.worker_allocation import get_default_process_count, start_workers
from sb3_maxent.wrappers.stock import find_time_limits
from sb3_maxent.wrappers.text import make_without_text

EnvIdOrFactory = str | Callable[..., gym.Env]


def is_id_or_factory(env: object) -> TypeGuard[EnvIdOrFactory]:
    return isinstance(env, str) or (callable(env) and not isinstance(env, gym.Env | VecEnv))


@convert_numpy_scalars
def make_env_batch(
    env: EnvIdOrFactory, n_envs: int, seed: int | None = None, *, n_workers: int | None = None, **env_kwargs: Any
) -> VecEnv:
    """
    Make a monitored VecEnv. The built-in gridworlds and robots are stepped together by one compiled call, and other
    environments can be divided between processes. The episodes are the same in every case.

    :param env: an id, or a function that returns a new environment
    :param n_envs: the number of copies
    :param seed: copy i has the seed ``seed + i``
    :param n_workers: the maximum number of processes, this one included. The default is 1, or up to
        ``torch.get_num_threads()`` for Gymnasium's MuJoCo and Box2D ids. A worker does not see later changes to this
        process' variables.
    :param env_kwargs: for ``gym.make`` or the function
    """
    check_count("n_envs", n_envs)
    check_count("n_workers", 1 if n_workers is None else n_workers)
    make_env = partial(gym.make, env, **env_kwargs) if isinstance(env, str) else partial(env, **env_kwargs)
    make_env = partial(make_without_text, make_env)
    first_env = make_env()
    if not isinstance(first_env, gym.Env):
        raise ValueError(f"{env!r} returned {first_env!r}: give an id, or a function that returns a gym.Env.")
    if n_workers is None:
        n_workers = get_default_process_count(first_env, n_envs) if isinstance(env, str) else 1
    # A compiled batch and a tabular learner's simulation both need all copies in this process.
    is_local = n_workers == 1 or find_time_limits(first_env) or find_finite_task(first_env) is not None
    process_count = 1 if is_local else min(n_workers, n_envs)
    local_count, *worker_counts = ((n_envs + rank) // process_count for rank in range(process_count))
    envs = [first_env, *(make_env() for _ in range(local_count - 1))]
    if len({id(copy.unwrapped) for copy in envs}) < local_count:
        raise ValueError(f"{env!r} returned the same environment twice: it must build a new one at each call.")
    batch_class = None if worker_counts else _find_compiled_batch_class(envs)
    batch = batch_class(envs) if batch_class else ShardedVecEnv(envs, start_workers(make_env, worker_counts))
    if seed is not None:
        batch.seed(seed)
    return batch


def _find_compiled_batch_class(envs: list[gym.Env]) -> type[CompiledBatch] | None:
    """Return None unless ``envs`` are unmodified instances of one ``BatchableEnv`` that its batch supports."""
    unwrapped_envs: list[Any] = [env.unwrapped for env in envs]
    if not all(map(find_time_limits, envs)) or len(set(map(type, unwrapped_envs))) > 1:
        return None
    batch_class = resolve_name(unwrapped_envs[0].batch_class_name)
    is_supported = envs[0].observation_space.dtype == "float32" and batch_class.supports_envs(unwrapped_envs)
    return batch_class if is_supported else None
