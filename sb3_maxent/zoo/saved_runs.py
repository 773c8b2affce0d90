"""Loading of a run directory. Like the zoo's ``enjoy``, this executes the code that its files reference."""

import importlib
from pathlib import Path
from typing import Any

import yaml
from rl_zoo3 import ALGOS
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.serialization.model_files import load_model
from sb3_maxent.zoo.manager import Manager


class SavedRun:
    def __init__(self, directory: Path):
        if len(argument_paths := list(directory.glob("*/args.yml"))) != 1:
            raise ValueError(f"{directory} is not the directory of one run, such as logs/hmepol/MaxEnt-GridSlope-v0_1.")
        self._arguments = yaml.unsafe_load(argument_paths[0].read_bytes())
        self._entry = yaml.unsafe_load(argument_paths[0].with_name("config.yml").read_bytes())
        for package in self._arguments.get("gym_packages", ()):
            importlib.import_module(package)
        self.algo, self.env_id = self._arguments["algo"], self._arguments["env"]
        self._final_model_path = directory / f"{argument_paths[0].parent.name}.zip"

    def load_model(self, path: Path | None = None) -> BaseAlgorithm:
        """:param path: by default that of the final model"""
        return load_model(ALGOS[self.algo].load, path or self._final_model_path, device="cpu")

    def make_env(self, n_envs: int, **env_kwargs: Any) -> VecEnv:
        """Create the environment with its training wrappers. ``env_kwargs`` override those of the run."""
        entry = {key: value for key, value in self._entry.items() if key != "callback"}
        entry["env_kwargs"] = (self._arguments["env_kwargs"] or entry.get("env_kwargs", {})) | env_kwargs
        # The zoo loads VecNormalize statistics from the directory of trained_agent.
        manager = Manager.from_entry(self.algo, self.env_id, entry, str(self._final_model_path.parent), 0, verbose=0)
        manager.trained_agent, manager.is_batched = str(self._final_model_path), True
        manager._preprocess_hyperparams(manager.read_hyperparameters()[0])  # setup_experiment would create directories.
        return manager.create_envs(n_envs, eval_env=True)
