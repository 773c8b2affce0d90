"""Evaluating during training, by a metric other than reward."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, EventCallback

from sb3_maxent.atomic_files import open_atomically
from sb3_maxent.serialization.manifest import describe_value
from sb3_maxent.validation.arguments import check_choice, convert_numpy_scalars
from sb3_maxent.vec_env.conversion import VectorEnvBridge


class ScoreCallback(EventCallback):
    """
    SB3's ``EvalCallback`` with another score in place of reward. It also evaluates the final model.

    :cvar evaluate_model: computes a result from the model, ``eval_env`` and ``evaluation_kwargs``
    :cvar score_names: the result's fields that are logged; the first is the default ``score``
    :cvar protocol_arguments: the arguments of ``evaluate_model`` that must be equal for two scores to be comparable
    """

    evaluate_model: ClassVar[Callable[..., Any]]
    score_names: ClassVar[tuple[str, ...]]
    protocol_arguments: ClassVar[tuple[str, ...]]

    @convert_numpy_scalars
    def __init__(
        self,
        eval_env: Any,
        callback_on_new_best: BaseCallback | None = None,
        callback_after_eval: BaseCallback | None = None,
        eval_freq: int = 2000,
        log_path: str | Path | None = None,
        best_model_save_path: str | Path | None = None,
        score: str | None = None,
        verbose: int = 1,
        **evaluation_kwargs: Any,
    ):
        super().__init__(callback_after_eval, verbose)
        self.score = self.score_names[0] if score is None else score
        check_choice("score", self.score, self.score_names)
        inspect.signature(self.evaluate_model).bind(None, eval_env, **evaluation_kwargs)
        self.eval_env, self.eval_freq = eval_env, eval_freq
        self.log_path, self.best_model_save_path = log_path, best_model_save_path
        self.evaluation_kwargs = {"seed": 0, **evaluation_kwargs}
        self.callback_on_new_best = callback_on_new_best
        if callback_on_new_best is not None:
            callback_on_new_best.parent = self
        self.results: list[Any] = []
        self.evaluations_timesteps: list[int] = []
        # Under SB3's names, which its stopping callbacks read.
        self.best_mean_reward = self.last_mean_reward = -np.inf

    @property
    def best_score(self) -> float:
        return self.best_mean_reward

    def _init_callback(self) -> None:
        training_batch: object = self.training_env.unwrapped
        if isinstance(training_batch, VectorEnvBridge):
            training_batch = training_batch.adapter.env.unwrapped
        training_envs = [training_batch, *(env.unwrapped for env in getattr(training_batch, "envs", ()))]
        if any(getattr(self.eval_env, "unwrapped", None) is env for env in training_envs):
            raise ValueError("eval_env is the training environment: pass its id, or create a separate instance.")
        if self.callback_on_new_best is not None:
            self.callback_on_new_best.init_callback(self.model)

    def _on_step(self) -> bool:
        return self._run_evaluation() if self.eval_freq > 0 and self.n_calls % self.eval_freq == 0 else True

    def _on_training_end(self) -> None:
        # The last update comes after the last step, and with a decaying learning rate it is often the best.
        if self.eval_freq > 0:
            self._run_evaluation()

    def _run_evaluation(self) -> bool:
        result = self.evaluate_model(self.model, self.eval_env, **self.evaluation_kwargs)
        self._record_result(result)

        continue_training = True
        self.last_mean_reward = getattr(result, self.score)
        if self.last_mean_reward > self.best_mean_reward:
            self.best_mean_reward = self.last_mean_reward
            if self.best_model_save_path is not None:
                Path(self.best_model_save_path).mkdir(parents=True, exist_ok=True)
                self.model.save(Path(self.best_model_save_path) / "best_model.zip")
            if self.callback_on_new_best is not None:
                continue_training = self.callback_on_new_best.on_step()
        return self._on_event() and continue_training

    def _record_result(self, result: Any) -> None:
        self.results.append(result)
        self.evaluations_timesteps.append(self.num_timesteps)
        if self.verbose >= 1:
            print(f"Eval num_timesteps={self.num_timesteps}, {result}")
        for name in self.score_names:
            self.logger.record(f"eval/{name}", getattr(result, name))
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)
        if self.log_path is not None:
            scores: Any = {name: [[getattr(result, name)] for result in self.results] for name in self.score_names}
            arrays = {"timesteps": self.evaluations_timesteps, "results": scores[self.score], **scores}
            with open_atomically(Path(self.log_path) / "evaluations.npz") as file:
                np.savez(file, protocol=json.dumps(self._describe_protocol()), **arrays)

    def _describe_protocol(self) -> dict[str, str]:
        """The ``protocol_arguments`` that differ from the defaults of ``evaluate_model``, as text."""
        parameters, protocol = inspect.signature(self.evaluate_model).parameters, {}
        for name in self.protocol_arguments:
            default = parameters[name].default
            value = self.evaluation_kwargs.get(name, default)
            value = getattr(self.model, name, None) if value is None else value
            if (description := describe_value(value)) != describe_value(default):
                protocol[name] = description
        return protocol
