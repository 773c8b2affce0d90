"""What all our algorithms add to their SB3 base class."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv
from threadpoolctl import threadpool_limits

from sb3_maxent.rollout.collection import Decision
from sb3_maxent.serialization.model_files import ModelFileMixin
from sb3_maxent.spaces.observations import convert_to_arrays, get_subspaces, map_observations
from sb3_maxent.vec_env.conversion import CPU, convert_to_vec_env
from sb3_maxent.vec_env.tensor_env import ActionMaskReader, StepResult

_MAX_SINGLE_THREAD_PARAMETERS, _MAX_SINGLE_THREAD_IMAGE_SIZE = 1_000_000, 3 * 32 * 32


class AlgorithmMixin(ModelFileMixin):
    """Accepts every kind of vector environment. List it before the SB3 class."""

    applies_action_masks: ClassVar[bool] = False

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return convert_to_vec_env(env, verbose, monitor_wrapper)

    def set_random_seed(self, seed: int | None = None) -> None:
        # SB3 seeds the environment last, and some VecEnvs are seeded only at construction.
        with suppress(NotImplementedError):
            super().set_random_seed(seed)  # type: ignore[misc]

    def _setup_learn(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.applies_action_masks:
            warn_about_action_masks(self)
        return super()._setup_learn(*args, **kwargs)  # type: ignore[misc]


class MaskedPredictMixin:
    """Adds MaskablePPO's ``action_masks`` to ``predict``."""

    applies_action_masks: ClassVar[bool] = True
    policy: Any

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, Any]:
        """:param action_masks: True for each legal choice, as ``action_masks()`` of the environment returns it"""
        kwargs = {} if action_masks is None else {"action_masks": action_masks}
        return self.policy.predict(observation, state, episode_start, deterministic, **kwargs)


def warn_about_action_masks(model: BaseAlgorithm) -> None:
    if model.env is not None and ActionMaskReader(model.env, CPU).has_masks:
        message = (
            f"{type(model).__name__} ignores action_masks(): the explorers, our TRPO classes and SnnSkills apply it."
        )
        warnings.warn(message, stacklevel=3)


@contextmanager
def limit_threads(policy: BasePolicy) -> Iterator[None]:
    """
    Use one thread for a small network, unless OMP_NUM_THREADS is set. It gains little from more, and when other
    processes share the cores, threads that spin while they wait for each other slow it down several times.
    """
    images = [part for part in get_subspaces(policy.observation_space).values() if len(part.shape or ()) == 3]
    is_small = all(spaces.flatdim(image) <= _MAX_SINGLE_THREAD_IMAGE_SIZE for image in images)
    is_small &= sum(parameter.numel() for parameter in policy.parameters()) <= _MAX_SINGLE_THREAD_PARAMETERS
    if not is_small or "OMP_NUM_THREADS" in os.environ:
        yield
        return
    thread_count = th.get_num_threads()
    th.set_num_threads(1)
    try:
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        th.set_num_threads(thread_count)


def report_step(model: BaseAlgorithm, callback: BaseCallback, decision: Decision, step: StepResult) -> bool:
    """Count one step of all environments, record their episodes, and return whether ``callback`` continues."""
    model.num_timesteps += model.n_envs
    if step.ended_rows:
        model._update_info_buffer([step.infos[row] for row in step.ended_rows], [True] * len(step.ended_rows))  # type: ignore[arg-type]
    if type(callback) is not ConvertCallback or callback.callback is not None:
        tensors = {"new_obs": step.observations, "rewards": step.rewards, "dones": step.terminated | step.truncated}
        tensors |= {
            "actions": map_observations(th.clone, decision.records["actions"]),
            "clipped_actions": decision.clipped_actions.clone(),
        }
        arrays = {name: convert_to_arrays(tensor) for name, tensor in tensors.items()}
        callback.update_locals({"env": model.env, "infos": list(step.infos), **arrays})
    return callback.on_step()
