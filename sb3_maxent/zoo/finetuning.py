"""Zoo runs that start from an explorer, and baseline runs from scratch with the same settings."""

from typing import Any

from rl_zoo3 import ALGOS
from rl_zoo3.callbacks import SaveVecNormalizeCallback
from sb3_contrib import TRPO
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import CallbackList, EvalCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.common.policies import CnnPolicy, MultiInputPolicy
from sb3_maxent.transfer.defaults import get_policy_name, get_warm_start_settings
from sb3_maxent.transfer.loading import load_source
from sb3_maxent.transfer.warm_start import warm_start
from sb3_maxent.zoo.algorithms import FINETUNING_ALGORITHMS
from sb3_maxent.zoo.entries import Entry
from sb3_maxent.zoo.manager import Manager
from sb3_maxent.zoo.name_validation import check_names

_EVALUATION_COUNT = 10
_EVALUATION_EPISODES = 20
_SCRATCH_POLICIES = {"CnnPolicy": CnnPolicy, "MultiInputPolicy": MultiInputPolicy}


class FinetuningManager(Manager):
    """Builds the model in ``_load_pretrained_agent``, the zoo's hook for resuming from a saved agent."""

    explorer: Any = None

    def _load_pretrained_agent(self, hyperparams: dict[str, Any], env: VecEnv) -> BaseAlgorithm:
        algorithm: Any = ALGOS[self.algo]
        policy = hyperparams.pop("policy")
        if issubclass(algorithm, TRPO | PPO):
            policy = _SCRATCH_POLICIES.get(get_policy_name(algorithm, env.observation_space), policy)
        hyperparams = {"seed": self.seed, "verbose": self.verbose, "device": self.device, **hyperparams}
        hyperparams["tensorboard_log"] = self.tensorboard_log
        if self.explorer is not None:
            return warm_start(algorithm, self.explorer, env, **hyperparams)
        # The off-policy settings of a warm start reduce exploration, which would handicap a run from scratch.
        is_off_policy = issubclass(algorithm, OffPolicyAlgorithm)
        defaults = {} if is_off_policy else get_warm_start_settings(algorithm, env, hyperparams.get("n_steps"))
        return algorithm(policy, env, **defaults | hyperparams)

    def create_callbacks(self) -> None:
        self.eval_freq = -1
        super().create_callbacks()
        callback = _InitialAndFinalEvalCallback(
            self.create_envs(self.n_eval_episodes, eval_env=True), SaveVecNormalizeCallback(1, self.params_path),
            eval_freq=max(self.n_timesteps // _EVALUATION_COUNT // self.n_envs, 1), log_path=self.save_path,
            n_eval_episodes=self.n_eval_episodes, best_model_save_path=self.save_path, deterministic=False,
            verbose=self.verbose, warn=False,
        )  # fmt: skip
        self.callbacks += [CallbackList([]), callback]  # See ScoredManager.


class _InitialAndFinalEvalCallback(EvalCallback):
    """An ``EvalCallback`` that also evaluates at the start and at the end of training."""

    has_ended = False

    def _on_training_start(self) -> None:
        n_calls, self.n_calls = self.n_calls, 0
        self.num_timesteps = self.model.num_timesteps
        self._on_step()
        self.n_calls = n_calls

    def _on_training_end(self) -> None:
        self._on_training_start()
        self.has_ended = True


def create_finetuning_manager(
    algo: str, explorer: Any, env_id: str, entry: Entry, log_folder: str, seed: int, **kwargs: Any
) -> FinetuningManager:
    """
    :param algo: one of ``FINETUNING_ALGORITHMS``
    :param explorer: a model, the path of its zip, or None to start from scratch
    :param kwargs: for the zoo's manager
    """
    check_names([algo], FINETUNING_ALGORITHMS, "fine-tuning algorithm")
    if algo == "trpo" and explorer is not None and getattr(load_source(explorer).policy, "is_recurrent", False):
        algo = "recurrent_trpo"  # `enjoy` selects the class to load by the log directory's name.
    kwargs.setdefault("n_eval_episodes", _EVALUATION_EPISODES)
    manager = FinetuningManager.from_entry(algo, env_id, entry, log_folder, seed, **kwargs)
    manager.explorer, manager.continue_training, manager.is_batched = explorer, True, True
    return manager
