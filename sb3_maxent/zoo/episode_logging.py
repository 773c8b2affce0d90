"""The zoo's monitor file for batched environments."""

import time
from typing import Any

from stable_baselines3.common.monitor import ResultsWriter
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvObs, VecEnvStepReturn, VecEnvWrapper


class VecEpisodeLogger(VecEnvWrapper):
    """Write each ``info["episode"]`` to ``<path>.monitor.csv``, which the zoo's plots read, unless ``path`` is None."""

    def __init__(self, venv: VecEnv, path: str | None, env_id: str, monitor_kwargs: dict[str, Any]):
        super().__init__(venv)
        extra_keys = (*monitor_kwargs.get("reset_keywords", ()), *monitor_kwargs.get("info_keywords", ()))
        self._writer = ResultsWriter(path, {"t_start": time.time(), "env_id": env_id}, extra_keys) if path else None

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        for env_index in dones.nonzero()[0]:
            if self._writer and "episode" in infos[env_index]:
                self._writer.write_row(infos[env_index]["episode"])
        return observations, rewards, dones, infos

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        super().close()
