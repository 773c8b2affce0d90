"""A subclass of the zoo's ``ExperimentManager`` that validates entries and batches environments."""

import os
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from copy import copy, deepcopy
from functools import partial
from types import SimpleNamespace
from typing import Any, Self

import gymnasium as gym
import loky
from rl_zoo3 import ALGOS, exp_manager
from rl_zoo3.utils import get_class_by_name
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

from sb3_maxent.common.tabular_policy import TabularPolicy
from sb3_maxent.skills.wrapper import SkillWrapper
from sb3_maxent.transfer.defaults import get_policy_name, get_task_env_count
from sb3_maxent.vec_env.batch import make_env_batch
from sb3_maxent.wrappers.horizon import has_env_attribute
from sb3_maxent.zoo.algorithms import ALGORITHMS
from sb3_maxent.zoo.entries import Entry, find_config, merge_configs, read_entry
from sb3_maxent.zoo.episode_logging import VecEpisodeLogger
from sb3_maxent.zoo.name_validation import check_names
from sb3_maxent.zoo.signals import interrupt_on_sigterm
from sb3_maxent.zoo.validation import validate_entry
from sb3_maxent.zoo.yaml_files import ensure_list

_TABULAR_EVALUATION_COUNT = 10
_TEXT_WRAPPER = "sb3_maxent.wrappers.text.remove_text_entries"


def _is_skill_wrapper(wrapper: Any) -> bool:
    """:param wrapper: an item of ``vec_env_wrapper``: a class or its dotted name, or a mapping from one to arguments"""
    wrapper = next(iter(wrapper)) if isinstance(wrapper, dict) else wrapper
    wrapper = get_class_by_name(wrapper) if isinstance(wrapper, str) else wrapper
    return isinstance(wrapper, type) and issubclass(wrapper, SkillWrapper)


class Manager(exp_manager.ExperimentManager):
    """The zoo's own algorithms keep its environments, but their entries are read and validated like ours."""

    entry: Entry | None = None
    has_default_eval_freq = has_default_eval_episodes = False

    def __init__(self, args: Namespace, algo: str, env_id: str, *zoo_args: Any, **kwargs: Any):
        check_names([algo], ALGOS, "algorithm")
        check_names([env_id], gym.registry, "environment")
        kwargs["config"] = find_config(algo, kwargs.get("config"))
        super().__init__(args, algo, env_id, *zoo_args, **kwargs)
        self.env_id, self.is_batched = env_id, algo in ALGORITHMS
        self.is_tabular = TabularPolicy in ALGOS[algo].policy_aliases.values()
        if self.optimize_hyperparameters and self.trained_agent:
            raise ValueError("--optimize trains each trial from scratch: remove --trained-agent, or --optimize.")

    @classmethod
    def from_entry(cls, algo: str, env_id: str, entry: Entry, log_folder: str, seed: int, **kwargs: Any) -> Self:
        """Create a manager that uses ``entry`` instead of a config file. The other arguments are the zoo's."""
        args = Namespace(algo=algo, env=env_id, seed=seed, env_kwargs=None)
        manager = cls(args, algo, env_id, log_folder, seed=seed, log_interval=-1, **{"config": "the entry", **kwargs})
        manager.entry = entry
        return manager

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        fallback_key = "atari" if self._is_atari else "default"
        entry = deepcopy(self.entry) if self.entry is not None else read_entry(self.config, self.env_id, fallback_key)
        if self.storage and self.study_name and self.trial_id is not None:
            entry = merge_configs(entry, self.load_trial(self.storage, self.study_name, self.trial_id))
        entry |= self.custom_hyperparams or {}
        if self.n_timesteps > 0:
            entry["n_timesteps"] = self.n_timesteps
        if self.env_kwargs and "env_kwargs" in entry:
            entry["env_kwargs"] = self.env_kwargs
        source = self.config + (" or --hyperparams" if self.custom_hyperparams else "")
        policy = "TabularPolicy" if self.is_tabular else "MlpPolicy"
        self.has_default_policy = "policy" not in entry and not self.is_tabular
        entry = {"policy": policy, **validate_entry(entry, ALGOS[self.algo], source)}
        if self.verbose:
            print(f"Hyperparameters from {source}: {entry}")
        return entry, OrderedDict(sorted(deepcopy(entry).items()))

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        self.has_skills = any(map(_is_skill_wrapper, ensure_list(hyperparams.get("vec_env_wrapper"))))
        self.n_workers = hyperparams.pop("n_workers", None)
        self.is_batched |= self.has_skills or self.n_workers is not None
        needs_n_envs = self.is_batched and "n_envs" not in hyperparams
        verbose, self.verbose = self.verbose, 0  # The zoo would print n_envs=1, before the default is known.
        result = super()._preprocess_hyperparams(hyperparams)
        self.verbose, (self._hyperparams, self.env_wrapper, _, self.vec_env_wrapper) = verbose, result
        if self.is_batched:
            # The zoo omits an entry's env_kwargs from eval_env_kwargs.
            self.eval_env_kwargs = self._eval_env_kwargs_args or self.env_kwargs
        if needs_n_envs:
            self.n_envs = self._get_default_env_count()
        # An explorer's gamma=None selects its automatic discount, which VecNormalize cannot use.
        if self.normalize_kwargs.get("gamma", 0) is None:
            del self.normalize_kwargs["gamma"]
        return result

    def _preprocess_action_noise(
        self, hyperparams: dict[str, Any], saved_hyperparams: dict[str, Any], env: VecEnv
    ) -> dict[str, Any]:
        """The zoo's only hook that receives both the hyperparameters and the environment."""
        if self.has_default_policy:
            hyperparams["policy"] = saved_hyperparams["policy"] = get_policy_name(
                ALGOS[self.algo], env.observation_space
            )
        # make_env_batch removes text entries with a FilterObservation. The zoo's enjoy applies only saved wrappers.
        if self.is_batched and has_env_attribute(env, "filter_keys"):
            wrappers = ensure_list(saved_hyperparams.get("env_wrapper") or [])
            saved_hyperparams["env_wrapper"] = wrappers if _TEXT_WRAPPER in wrappers else [*wrappers, _TEXT_WRAPPER]
        return super()._preprocess_action_noise(hyperparams, saved_hyperparams, env)

    def _get_default_env_count(self) -> int:
        return (self.algo in ALGORITHMS and ALGORITHMS[self.algo].n_envs) or get_task_env_count(ALGOS[self.algo])

    def create_callbacks(self) -> None:
        if self.is_tabular and self.has_default_eval_freq:
            # A training step can be 100 times faster than an evaluation step.
            self.eval_freq: int = max(self.eval_freq, self.n_timesteps // _TABULAR_EVALUATION_COUNT)
        super().create_callbacks()

    def get_env_factory(self, eval_env: bool = False) -> Callable[[], gym.Env]:
        make_env = partial(gym.make, self.env_id, **(self.eval_env_kwargs if eval_env else self.env_kwargs))
        if self.env_wrapper is None and not self.monitor_kwargs:
            return make_env
        # As in the zoo, Monitor records episodes before env_wrapper changes them.
        wrapper, monitor_kwargs = self.env_wrapper or (lambda env: env), self.monitor_kwargs
        return lambda: wrapper(Monitor(make_env(), **monitor_kwargs))

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        """Use ``make_env_batch`` for the innermost VecEnv. The zoo adds its VecEnv wrappers."""

        def make_batch(env_factories: list[Callable[[], gym.Env]]) -> VecEnv:
            log_path = None if eval_env or no_log else f"{self.save_path}/0"
            # `--vec-env subproc` would start n_envs processes, possibly hundreds.
            n_workers = self.n_workers or (loky.cpu_count() if self.vec_env_class is SubprocVecEnv else None)
            if self.env_wrapper is None and not self.monitor_kwargs:
                env_kwargs = self.eval_env_kwargs if eval_env else self.env_kwargs
                batch = make_env_batch(self.env_id, n_envs, n_workers=n_workers, **env_kwargs)
            else:
                batch = make_env_batch(self.get_env_factory(eval_env), n_envs, n_workers=n_workers)
            # SkillWrapper must wrap the batch directly.
            batch = self.vec_env_wrapper(batch) if self.has_skills and self.vec_env_wrapper else batch
            return VecEpisodeLogger(batch, log_path, self.env_id, self.monitor_kwargs)

        manager = copy(self)  # Optuna's threads share self.
        # The zoo unpickles statistics from the directory of trained_agent, which for "" is the working directory.
        manager.trained_agent = self.trained_agent or os.path.join(os.devnull, "agent.zip")
        # Tabular algorithms unwrap the zoo's own environments to find a finite model, and write to their monitors.
        if self.is_batched and not self.is_tabular and self.default_vec_env_cls is None:
            manager.vec_env_class = make_batch  # type: ignore[assignment]
            manager.vec_env_wrapper = None if self.has_skills else self.vec_env_wrapper
        return super(Manager, manager).create_envs(n_envs, eval_env, no_log)

    def learn(self, model: BaseAlgorithm) -> None:
        def close_env() -> None:
            # A signal to the process group also terminates a SubprocVecEnv's workers, which breaks its pipes.
            with suppress(ConnectionError):
                model.env.close()  # type: ignore[union-attr]

        # The zoo reads only the proxy's attributes. Our algorithms resume a trained agent's step count and schedules.
        is_resuming = bool(self.trained_agent) and self.algo in ALGORITHMS
        learn = partial(model.learn, reset_num_timesteps=False) if is_resuming else model.learn
        proxy: Any = SimpleNamespace(learn=learn, env=SimpleNamespace(close=close_env), policy=model.policy)
        # A sweep's job must fail on SIGTERM, or its partial training would count as a result.
        with interrupt_on_sigterm() if self.entry is None else nullcontext():
            super().learn(proxy)

    def train(self) -> BaseAlgorithm:
        model, _ = self.setup_experiment()  # type: ignore[misc]
        self.learn(model)
        self.save_trained_model(model)
        return model
