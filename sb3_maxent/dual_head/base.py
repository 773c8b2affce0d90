"""The schedules of TD and prediction updates, shared by DualHeadDQN and DualHeadTD3."""

import math
import warnings
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, Self

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import get_device, get_parameters_by_name
from torch.nn.functional import mse_loss

from sb3_maxent.dual_head.buffer import QuickReplayBuffer
from sb3_maxent.dual_head.policies import DualHeadPolicy
from sb3_maxent.optim.optimizer_step import Losses, OptimizerStep
from sb3_maxent.rollout.algorithm import AlgorithmMixin, limit_threads
from sb3_maxent.rollout.off_policy import OffPolicyMixin
from sb3_maxent.spaces.checks import check_spaces_supported
from sb3_maxent.spaces.devices import resolve_device
from sb3_maxent.validation.arguments import check_choice, check_count, check_number, convert_numpy_scalars

SCHEDULES = ("dual", "pretrain", "none")
_SCALING_INTERVAL, _SCALING_SAMPLE_COUNT = 200, 1024


def sum_mse_losses(predictions: Iterable[th.Tensor], target: th.Tensor) -> th.Tensor:
    return reduce(th.add, [mse_loss(prediction, target) for prediction in predictions])


class DualHeadAlgorithm(OffPolicyMixin, AlgorithmMixin, OffPolicyAlgorithm):
    """
    Subclasses implement the TD loss and the TD update. The other arguments are those of SB3's algorithm.

    :param schedule: "dual" follows each TD step with a prediction step on the same minibatch; "pretrain" takes only
        prediction steps at first, and only TD steps after that; "none" takes only TD steps
    :param pretrain_updates: the number of prediction steps of "pretrain", during which actions are uniformly random
    :param prediction_weight: multiplies the prediction loss, which shares its optimizer with the TD loss
    """

    policy: DualHeadPolicy

    @convert_numpy_scalars
    def __init__(
        self,
        policy: str | type[DualHeadPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 1e-3,
        *,
        schedule: str = "dual",
        pretrain_updates: int = 3000,
        prediction_weight: float = 1.0,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ):
        self.schedule, self.pretrain_updates, self.prediction_weight = schedule, pretrain_updates, prediction_weight
        self._n_pretrained = 0
        if policy == "MultiInputPolicy":
            raise ValueError("policy='MultiInputPolicy' is unsupported: use FlattenObservation and 'MlpPolicy'.")
        super().__init__(policy, env, learning_rate, **kwargs, _init_setup_model=False)  # type: ignore[call-arg]
        self._requested_device = kwargs.get("device", "auto")
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        check_choice("schedule", self.schedule, SCHEDULES)
        check_count("pretrain_updates", self.pretrain_updates, 0)
        check_number("prediction_weight", self.prediction_weight)
        check_spaces_supported(self.action_space)
        if not isinstance(self.observation_space, spaces.Box):
            raise ValueError(
                f"Predicting s′ − s needs a Box, not {self.observation_space}: use gymnasium's FlattenObservation."
            )
        self._check_replay_settings()
        self.replay_buffer_class = self.replay_buffer_class or QuickReplayBuffer
        self.device = get_device(resolve_device(self._requested_device, self.observation_space))
        super()._setup_model()
        if not isinstance(self.policy, DualHeadPolicy):
            raise ValueError(f"{type(self.policy).__name__} has no state head: use one of {list(self.policy_aliases)}.")
        self._parameters = list(self.policy.parameters())
        self._step_key: tuple[object, ...] = ()

    def _check_replay_settings(self) -> None:
        buffer = self.replay_buffer
        if self.n_steps > 1 or isinstance(buffer, NStepReplayBuffer):
            raise ValueError("The state head needs consecutive states, which n-step replay lacks: use n_steps=1.")
        if self.optimize_memory_usage or (buffer is not None and buffer.optimize_memory_usage):
            raise ValueError("optimize_memory_usage=True overwrites terminal observations: leave it False.")

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        self._check_replay_settings()
        return super()._setup_learn(*args, **kwargs)

    def learn(self, *args: Any, **kwargs: Any) -> Self:
        """As in SB3."""
        with limit_threads(self.policy):
            return super().learn(*args, **kwargs)

    @property
    def is_pretraining(self) -> bool:
        return self.schedule == "pretrain" and self._n_pretrained < self.pretrain_updates

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        learning_starts = self.num_timesteps + 1 if self.is_pretraining else learning_starts
        return super()._sample_action(learning_starts, action_noise, n_envs)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self._get_optimizers())
        self._refresh_steps()
        losses: dict[str, list[float]] = {}
        assert self.replay_buffer is not None
        for _ in range(gradient_steps):
            if self._n_updates % _SCALING_INTERVAL == 0:
                sample = self.replay_buffer.sample(_SCALING_SAMPLE_COUNT, env=self._vec_normalize_env)
                self.policy.update_scaling(sample.observations, sample.next_observations)
            batch = self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)[:5]
            self._n_updates += 1
            for name, loss in self._run_update(*batch).items():
                losses.setdefault(name, []).append(loss)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, values in losses.items():
            if not math.isfinite(loss_sum := sum(values)):
                raise ValueError(f"The {name} is {loss_sum}: check the environment for NaN, or lower learning_rate.")
            self.logger.record(f"train/{name}", loss_sum / len(values))

    def _run_update(self, *batch: th.Tensor) -> dict[str, float]:
        losses = {} if self.is_pretraining else self._run_td_update(*batch)
        if self.is_pretraining or self.schedule == "dual":
            losses["prediction_loss"] = self._prediction_step(self._to_tensor(self.prediction_weight), *batch[:3])
        if self.is_pretraining:
            self._n_pretrained += 1
            if not self.is_pretraining:
                self._update_targets(1.0)
        return losses

    def _to_tensor(self, *hyperparameters: float) -> th.Tensor:
        """Hyperparameters are inputs of the captured graphs, so that callbacks can change them."""
        return th.from_numpy(np.array(hyperparameters, np.float32)).to(self.device)

    def _compute_prediction_loss(self, weight: th.Tensor, *batch: th.Tensor) -> Losses:
        observations, actions, next_observations = batch
        target = self.policy.compute_scaled_change(observations, next_observations)
        changes = [network.compute_state_change(observations, actions) for network in self.policy.networks]
        loss = sum_mse_losses(changes, target)
        return weight[0] * loss, loss

    def _refresh_steps(self) -> None:
        """Rebuild the optimizer steps after a change of an optimizer, ``requires_grad`` or ``max_grad_norm``."""
        max_grad_norm = getattr(self, "max_grad_norm", math.inf)
        key = (max_grad_norm, *self._get_optimizers(), *[parameter.requires_grad for parameter in self._parameters])
        if key != self._step_key:
            self._step_key = key
            self._build_steps(max_grad_norm)

    def _build_steps(self, max_grad_norm: float) -> None:
        def build_step(compute_loss: Callable[..., Losses], heads: list[th.nn.Module]) -> OptimizerStep:
            modules = [*(network.features_extractor for network in networks), *heads]
            return OptimizerStep(compute_loss, self.policy, modules, self._get_optimizers()[0], max_grad_norm)

        networks = self.policy.networks
        self._td_step = build_step(self._compute_td_loss, [network.q_head for network in networks])
        self._prediction_step = build_step(self._compute_prediction_loss, [network.state_head for network in networks])

    def _register_target_networks(self, *pairs: tuple[th.nn.Module, th.nn.Module]) -> None:
        """:param pairs: each online network and its target network"""
        groups = [th.nn.ModuleList(networks) for networks in zip(*pairs, strict=True)]
        self._weight_pairs = [list(group.parameters()) for group in groups]
        self._statistic_pairs = [get_parameters_by_name(group, ["running_"]) for group in groups]

    @th.no_grad()
    def _update_targets(self, tau: float) -> None:
        th._foreach_lerp_(self._weight_pairs[1], self._weight_pairs[0], tau)  # type: ignore[arg-type]
        for statistic, target in zip(*self._statistic_pairs, strict=True):
            target.copy_(statistic)

    def predict_next_state(self, observation: np.ndarray, action: ArrayLike) -> np.ndarray:
        """
        Predict the observation that follows ``action``.

        :param observation: a single observation or a batch, as for ``predict``
        :param action: in the environment's units; one for each observation
        """
        if self.schedule == "none":
            raise ValueError("schedule='none' learns no model: train with schedule='dual'.")
        if self.schedule == "pretrain" and self._n_updates > self._n_pretrained:
            warnings.warn(
                f"With schedule='pretrain', {self._n_updates - self._n_pretrained} TD updates changed the trunk, so "
                "predict_next_state may be inaccurate. Use schedule='dual'.",
                stacklevel=2,
            )
        self.policy.set_training_mode(False)
        observations: Any = self.policy.obs_to_tensor(np.asarray(observation))[0]
        actions = self._to_buffer_actions(np.asarray(action), len(observations))
        with th.no_grad():
            predicted = (
                self.policy.compute_next_state(observations, th.as_tensor(actions, device=self.device)).cpu().numpy()
            )
        if predicted.ndim == 4 and np.shape(observation)[-3:] != predicted.shape[1:]:
            predicted = np.moveaxis(predicted, 1, -1)  # SB3 has moved an image's channels to the front.
        return predicted.reshape(np.shape(observation))

    def _to_buffer_actions(self, action: np.ndarray, row_count: int) -> np.ndarray:
        space, shape = self.action_space, (row_count, *(self.action_space.shape or ()))
        is_box = isinstance(space, spaces.Box)
        if action.size != math.prod(shape) or not (is_box or np.isin(action, range(spaces.flatdim(space))).all()):
            raise ValueError(f"action={action}: give one action in {space} for each of the {row_count} observations.")
        return (self.policy.scale_action(action.reshape(shape)) if is_box else action).reshape(row_count, -1)

    def _excluded_save_params(self) -> list[str]:
        caches = ["_parameters", "_step_key", "_weight_pairs", "_statistic_pairs", "_requested_device"]
        steps = ["_td_step", "_prediction_step", "_actor_step", "_q_value_graph"]
        return [*super()._excluded_save_params(), *caches, *steps]

    def _get_optimizers(self) -> list[th.optim.Optimizer]:
        """The optimizer of the Q networks is at index 0."""
        raise NotImplementedError

    def _compute_td_loss(self, hyperparameters: th.Tensor, *batch: th.Tensor) -> Losses:
        raise NotImplementedError

    def _run_td_update(self, *batch: th.Tensor) -> dict[str, float]:
        raise NotImplementedError
