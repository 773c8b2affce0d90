"""TD3 whose critics have a state-change head."""

from functools import reduce
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3 import TD3
from stable_baselines3.common.noise import NormalActionNoise, VectorizedActionNoise
from torch.nn.functional import mse_loss

from sb3_maxent.dual_head.base import DualHeadAlgorithm, sum_mse_losses
from sb3_maxent.dual_head.policies import DualHeadTD3CnnPolicy, DualHeadTD3Policy
from sb3_maxent.optim.optimizer_step import Losses, OptimizerStep

_DEFAULT_ARGUMENTS: dict[str, Any] = {"learning_starts": 1000, "batch_size": 128}
_NOISE_STD, _MAX_PRE_ACTIVATION = 0.1, 2.5


class _InputRecorder(th.nn.Sequential):
    """Appends its input to ``inputs``, unless that is None. A forward hook would disable graph capture."""

    inputs: list[th.Tensor] | None = None

    def forward(self, values: th.Tensor) -> th.Tensor:
        if self.inputs is not None:
            self.inputs.append(values)
        return super().forward(values)


class DualHeadTD3(DualHeadAlgorithm, TD3):
    """
    SB3's TD3, each of whose critics also predicts the next state.

    It takes ``schedule``, ``pretrain_updates``, ``prediction_weight`` and TD3's arguments. Without an
    ``action_noise``, it explores with Gaussian noise of standard deviation 0.1.
    """

    policy_aliases: ClassVar = {"MlpPolicy": DualHeadTD3Policy, "CnnPolicy": DualHeadTD3CnnPolicy}
    policy: DualHeadTD3Policy

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **(_DEFAULT_ARGUMENTS | kwargs))

    def _setup_model(self) -> None:
        super()._setup_model()
        self.actor.mu[-1] = _InputRecorder(self.actor.mu[-1])
        self._register_target_networks((self.critic, self.critic_target), (self.actor, self.actor_target))
        if isinstance(self.action_noise, VectorizedActionNoise) and self.action_noise.n_envs != self.n_envs:
            self.action_noise = self.action_noise.base_noise  # The model was saved with another n_envs.
        if self.action_noise is None:
            shape = self.action_space.shape or ()
            self.action_noise = NormalActionNoise(np.zeros(shape), np.full(shape, _NOISE_STD))

    def _build_steps(self, max_grad_norm: float) -> None:
        super()._build_steps(max_grad_norm)
        actor = self.actor
        self._actor_step = OptimizerStep(self._compute_actor_loss, self.policy, [actor], actor.optimizer, max_grad_norm)

    def _compute_td_loss(self, hyperparameters: th.Tensor, *batch: th.Tensor) -> Losses:
        """Σ_i (Q_i(s, a) − r − γ min_j Q_target,j(s′, a′))², where a′ is the target actor's action with noise."""
        gamma, noise_std, min_noise, max_noise = hyperparameters
        observations, actions, next_observations, dones, rewards = batch
        with th.no_grad():
            noise = (th.randn_like(actions) * noise_std).clamp(min_noise, max_noise)
            next_actions = (self.actor_target(next_observations) + noise).clamp(-1, 1)
            next_values = reduce(th.minimum, self.critic_target(next_observations, next_actions))
            targets = rewards + gamma * (1 - dones) * next_values
        loss = sum_mse_losses(self.critic(observations, actions), targets)
        return loss, loss

    def _compute_actor_loss(self, observations: th.Tensor) -> Losses:
        """
        −Q_1(s, tanh z), plus ½ (|z| − 2.5)² where |z| > 2.5 (ours). Without the penalty, early critic errors can
        saturate the tanh, whose gradient then vanishes, so that the actor stops learning.
        """
        recorder: Any = self.actor.mu[-1]
        recorder.inputs = []
        try:
            loss = -self.critic.q1_forward(observations, self.actor(observations)).mean()
            pre_activations = recorder.inputs[0]
        finally:
            recorder.inputs = None
        clamped = pre_activations.detach().clamp(-_MAX_PRE_ACTIVATION, _MAX_PRE_ACTIVATION)
        return loss + mse_loss(pre_activations, clamped) * (clamped.shape[1] / 2), loss

    def _run_td_update(self, *batch: th.Tensor) -> dict[str, float]:
        clip = self.target_noise_clip
        hyperparameters = self._to_tensor(self.gamma, self.target_policy_noise, -clip, clip)
        losses = {"critic_loss": self._td_step(hyperparameters, *batch)}
        if (self._n_updates - self._n_pretrained) % self.policy_delay == 0:
            losses["actor_loss"] = self._actor_step(batch[0])
            self._update_targets(self.tau)
        return losses

    def _get_optimizers(self) -> list[th.optim.Optimizer]:
        return [self.critic.optimizer, self.actor.optimizer]
