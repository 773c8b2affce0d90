"""A compiled simulation that replaces a VecEnv of finite models. The VecEnv's ``step`` is never called."""

import time
from typing import Any, Self

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_maxent.common.tabular_policy import TabularPolicy
from sb3_maxent.finite.model import FiniteEnv
from sb3_maxent.finite.unwrapping import FiniteTask, find_finite_task
from sb3_maxent.tabular.loops import EPISODE, SIMULATED_ENV, simulate_steps
from sb3_maxent.tabular.state import Learner
from sb3_maxent.vec_env.sharded import ShardedVecEnv


class Simulation:
    """:param tasks: one for each environment, immediately after a reset"""

    def __init__(self, tasks: list[FiniteTask]):
        self._tasks, self._model, self._start_time = tasks, tasks[0].build_model(), time.time()
        self._envs, self._rng_states = np.zeros(len(tasks), SIMULATED_ENV), np.zeros((len(tasks), 1), np.uint64)
        for env, rng_state, core in zip(
            self._envs, self._rng_states, (task.unwrapped_env for task in tasks), strict=True
        ):
            if isinstance(core, FiniteEnv):
                env["state"], rng_state[:] = core.state, core.noise
                core.noise = rng_state  # Shared, so that the next reset of `core` does not repeat these episodes.
            else:
                env["state"], rng_state[:] = core.s, core.np_random.bit_generator.random_raw()

    @classmethod
    def from_vec_env(cls, env: VecEnv) -> Self | None:
        """Return None unless all the environments are in this process, and have the same finite model."""
        envs = getattr(env, "envs", ()) if type(env) in (DummyVecEnv, ShardedVecEnv) else ()
        tasks = list(filter(None, map(find_finite_task, envs)))
        are_equal = all(task[1:3] == tasks[0][1:3] and task.model_key == tasks[0].model_key for task in tasks[1:])
        return cls(tasks) if 0 < len(tasks) == len(envs) and are_equal else None

    def run_steps(self, learner: Learner, n_steps: int) -> np.ndarray:
        """Step each environment ``n_steps`` times. Return the completed episodes, and record them in any Monitor."""
        task, start_time, episodes = self._tasks[0], time.time(), np.empty(n_steps * len(self._tasks), EPISODE)
        dynamics = self._model.offsets, self._model.outcomes, task.n_memories, task.horizon
        episodes = episodes[: simulate_steps(learner, *dynamics, self._envs, self._rng_states, episodes)]
        end_times = np.linspace(start_time, time.time(), len(episodes) + 1)[1:]
        for env_index, task in enumerate(self._tasks):
            for monitor in task.monitors:
                mask = episodes["env_index"] == env_index
                _update_monitor(monitor, n_steps, episodes[mask], end_times[mask] - monitor.t_start)
        return episodes

    def make_episode_infos(self, episodes: np.ndarray) -> list[dict[str, float]]:
        seconds = round(time.time() - self._start_time, 6)
        return [{"r": episode_return, "l": length, "t": seconds} for episode_return, length, _ in episodes.tolist()]

    def make_callback_locals(self, learner: Learner, policy: TabularPolicy, episodes: np.ndarray) -> dict[str, Any]:
        """The latest step, under the keys that SB3's callbacks read."""
        envs, done_indices = self._envs, self._envs["done"].nonzero()[0]
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": bool(flag)} for flag in envs["truncated"].tolist()]
        episode_infos = self.make_episode_infos(episodes[len(episodes) - len(done_indices) :])
        for env_index, episode_info in zip(done_indices, episode_infos, strict=True):
            final_observation = policy.decode_rows(envs["final_observation"])[env_index].copy()
            infos[env_index] |= {"episode": episode_info, "terminal_observation": final_observation}
        return {
            "new_obs": policy.decode_rows(learner.env_states["observation"].copy()), "actions": envs["action"].copy(),
            "rewards": envs["reward"].astype(np.float32), "dones": envs["done"].astype(bool), "infos": infos,
        }  # fmt: skip


def _update_monitor(monitor: Monitor, n_steps: int, episodes: np.ndarray, times: np.ndarray) -> None:
    monitor.total_steps += n_steps
    monitor.episode_returns += episodes["r"].tolist()
    monitor.episode_lengths += episodes["l"].tolist()
    monitor.episode_times += times.tolist()
    if monitor.results_writer is not None:
        rows = zip(episodes["r"].round(6).tolist(), episodes["l"].tolist(), times.round(6).tolist(), strict=True)
        monitor.results_writer.logger.writer.writerows(rows)
        monitor.results_writer.file_handler.flush()
