"""Dividing a batch's environments between processes."""

import multiprocessing
from collections.abc import Callable
from contextlib import ExitStack

import gymnasium as gym
import torch as th

from sb3_maxent.vec_env.worker import Worker

# These simulators are slow enough to gain from workers, and read no variable of the user's program.
_PARALLEL_PACKAGES = ("gymnasium.envs.mujoco.", "gymnasium.envs.box2d.")
_MIN_ENVS_PER_PROCESS = 4


def get_default_process_count(env: gym.Env, n_envs: int) -> int:
    """:param env: the result of ``gym.make`` for an id"""
    # A user who registers an id can add wrappers to one of Gymnasium's entry points.
    spec = env.spec
    is_parallel = spec and str(spec.entry_point).startswith(_PARALLEL_PACKAGES) and not spec.additional_wrappers
    # A daemon, such as a multiprocessing.Pool worker, cannot start processes.
    if not is_parallel or env.render_mode == "human" or multiprocessing.current_process().daemon:
        return 1
    return max(1, min(th.get_num_threads(), n_envs // _MIN_ENVS_PER_PROCESS))


def start_workers(make_env: Callable[[], gym.Env], env_counts: list[int]) -> list[Worker]:
    """Start a worker for each entry of ``env_counts``, and wait until it has built that many environments."""
    with ExitStack() as on_failure:
        workers = []
        for env_count in env_counts:
            workers.append(Worker(make_env, env_count))
            on_failure.callback(workers[-1].close)
        for worker in workers:
            worker.receive_result()
        on_failure.pop_all()
    return workers
