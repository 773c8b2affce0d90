"""Zoo runs of explorers and skills, which are scored by entropy or mutual information instead of reward."""

import os
from contextlib import closing
from copy import copy
from typing import Any

import numpy as np
import optuna
from rl_zoo3 import ALGOS
from rl_zoo3.callbacks import SaveVecNormalizeCallback
from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER
from rl_zoo3.utils import get_callback_list
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.evaluation.callbacks import ExplorationEvalCallback
from sb3_maxent.evaluation.score_callback import ScoreCallback
from sb3_maxent.mepol.defaults import get_default_env_count, infer_intrinsic_reward, select_intrinsic_reward
from sb3_maxent.skills.evaluation import SkillEvalCallback
from sb3_maxent.skills.snn import EPISODES_PER_SKILL, N_SKILLS, get_episode_length
from sb3_maxent.validation.arguments import check_count
from sb3_maxent.vec_env.batch import make_env_batch
from sb3_maxent.wrappers.horizon import find_horizon
from sb3_maxent.wrappers.members import find_member_weights
from sb3_maxent.zoo.algorithms import ALGORITHMS
from sb3_maxent.zoo.entries import merge_configs
from sb3_maxent.zoo.manager import Manager

_GROUP_SIZE = 5
_MAX_EVALUATION_ENVS = 50
_TRAINING_STEPS_PER_EVAL_STEP = 10


class ScoredManager(Manager):
    """``--eval-episodes`` counts groups of five trajectories, for each member or skill."""

    def create_callbacks(self) -> None:
        if self.has_default_eval_freq:
            self._limit_evaluation_cost()
        eval_freq, self.eval_freq = self.eval_freq, -1
        super().create_callbacks()
        if eval_freq > 0 and not self.optimize_hyperparameters:
            on_best = SaveVecNormalizeCallback(save_freq=1, save_path=self.params_path)
            callback = self._make_eval_callback(eval_freq, self.save_path, self.verbose, callback_on_new_best=on_best)
            # The zoo calls callbacks[0].on_training_end() a second time, even after Ctrl-C and before it saves.
            self.callbacks += [CallbackList([]), callback]

    def _make_eval_callback(self, interval: int, directory: str | None, verbose: int, **kwargs: Any) -> ScoreCallback:
        n_envs = max(self.n_eval_envs, min(self.n_eval_episodes * _GROUP_SIZE, _MAX_EVALUATION_ENVS))
        kwargs |= {"log_path": directory, "best_model_save_path": directory, "verbose": verbose}
        return self._make_score_callback(n_envs, eval_freq=max(interval // self.n_envs, 1), **kwargs)

    def _make_score_callback(self, n_envs: int, **kwargs: Any) -> ScoreCallback:
        raise NotImplementedError

    def _count_evaluation_steps(self, env: VecEnv) -> int:
        """Return the steps of one trajectory for each member or skill."""
        raise NotImplementedError

    def _limit_evaluation_cost(self) -> None:
        """With the zoo's defaults, evaluation would often take more steps than training. Explicit flags are kept."""
        with closing(make_env_batch(self.get_env_factory(eval_env=True), 1)) as env:
            training_steps_per_group = _TRAINING_STEPS_PER_EVAL_STEP * _GROUP_SIZE * self._count_evaluation_steps(env)
        if self.has_default_eval_episodes:
            self.n_eval_episodes = max(1, min(self.n_timesteps // training_steps_per_group, self.n_eval_episodes))
        self.eval_freq = max(self.eval_freq, training_steps_per_group * self.n_eval_episodes)

    def objective(self, trial: optuna.Trial) -> float:
        sampled = HYPERPARAMS_SAMPLER[self.algo](trial, self.n_actions, self.n_envs, self._hyperparams)
        hyperparams = merge_configs(self._hyperparams, self._preprocess_schedules(sampled))
        directory = self.optimization_log_path and os.path.join(self.optimization_log_path, f"trial_{trial.number}")
        interval = self.n_timesteps // self.n_evaluations
        callback = self._make_eval_callback(interval, directory, verbose=0, callback_after_eval=_PruningCallback(trial))
        with closing(callback.eval_env), closing(self.create_envs(self.n_envs, no_log=True)) as env:
            model = ALGOS[self.algo](env=env, verbose=self.verbose > 1, device=self.device, **hyperparams)
            try:
                model.learn(self.n_timesteps, [*get_callback_list({"callback": self.specified_callbacks}), callback])
            except (AssertionError, ValueError) as error:
                # As in the zoo: sampled hyperparameters can lead to NaN, which ends only that trial.
                raise optuna.TrialPruned(f"Trial {trial.number} failed with {sampled}: {error}") from error
        return callback.last_mean_reward


class ExplorerManager(ScoredManager):
    def _make_score_callback(self, n_envs: int, **kwargs: Any) -> ScoreCallback:
        kwargs |= {"score": ALGORITHMS[self.algo].score, "n_groups": self.n_eval_episodes, "group_size": _GROUP_SIZE}
        return ExplorationEvalCallback(self.create_envs(n_envs, eval_env=True), **kwargs)

    def _count_evaluation_steps(self, env: VecEnv) -> int:
        n_members = 1 if (weights := find_member_weights(env)) is None else int(np.count_nonzero(weights))
        return n_members * (self._hyperparams.get("trajectory_length") or find_horizon(env) or 1)


class OnPolicyExplorerManager(ExplorerManager):
    def objective(self, trial: optuna.Trial) -> float:
        """The search space depends on the reward, which must not vary between trials."""
        if (reward := infer_intrinsic_reward(self._hyperparams)) == "auto":
            with closing(make_env_batch(self.get_env_factory(), 1)) as env:
                reward = select_intrinsic_reward(env, self._hyperparams.get("trajectory_length"))
        self._hyperparams["intrinsic_reward"] = reward
        return super().objective(trial)

    def _get_default_env_count(self) -> int:
        count, length = self._hyperparams.get("n_trajectories"), self._hyperparams.get("trajectory_length")
        reward, group_size = infer_intrinsic_reward(self._hyperparams), self._hyperparams.get("group_size")
        return get_default_env_count(self.get_env_factory(), reward, count, length, group_size)


class SkillManager(ScoredManager):
    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        self._n_skills: int = hyperparams.get("n_skills", N_SKILLS)
        check_count("n_skills", self._n_skills)
        return super()._preprocess_hyperparams(hyperparams)

    def _get_default_env_count(self) -> int:
        return EPISODES_PER_SKILL * self._n_skills

    def _make_score_callback(self, n_envs: int, **kwargs: Any) -> ScoreCallback:
        # Skills store their own VecNormalize statistics. The zoo would also load those of trained_agent.
        manager = copy(self)
        manager.normalize, manager.trained_agent = False, ""
        env, n_episodes = manager.create_envs(n_envs, eval_env=True), self.n_eval_episodes * _GROUP_SIZE
        return SkillEvalCallback(env, n_episodes=n_episodes, episode_length=get_episode_length(env), **kwargs)

    def _count_evaluation_steps(self, env: VecEnv) -> int:
        return self._n_skills * get_episode_length(env)


class _PruningCallback(BaseCallback):
    def __init__(self, trial: optuna.Trial):
        super().__init__()
        self._trial = trial

    def _on_step(self) -> bool:
        assert isinstance(self.parent, ScoreCallback)
        self._trial.report(self.parent.last_mean_reward, self.n_calls)
        # The evaluation after the last update is the trial's value, so it is never pruned.
        if self.num_timesteps < self.model._total_timesteps and self._trial.should_prune():
            raise optuna.TrialPruned()
        return True
