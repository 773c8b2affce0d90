"""Double DQN with a state-change head."""

import math
import warnings
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.noise import ActionNoise
from torch.nn.functional import mse_loss

from sb3_maxent.dual_head.base import DualHeadAlgorithm
from sb3_maxent.dual_head.policies import DualHeadDQNCnnPolicy, DualHeadDQNPolicy
from sb3_maxent.optim.captured_graph import CapturedGraph
from sb3_maxent.optim.optimizer_step import Losses

_DEFAULT_ARGUMENTS: dict[str, Any] = {
    "learning_starts": 2000,
    "batch_size": 128,
    "tau": 0.01,
    "train_freq": 1,
    "target_update_interval": 1,
    "exploration_fraction": 0.25,
    "exploration_final_eps": 0.02,
    "max_grad_norm": math.inf,
}


class DualHeadDQN(DualHeadAlgorithm, DQN):
    """
    SB3's DQN with the Double DQN target and squared errors, whose Q network also predicts the next state.

    It takes ``schedule``, ``pretrain_updates``, ``prediction_weight`` and DQN's arguments. By default it updates
    after every step, with a Polyak update of the target network.
    """

    policy_aliases: ClassVar = {"MlpPolicy": DualHeadDQNPolicy, "CnnPolicy": DualHeadDQNCnnPolicy}
    policy: DualHeadDQNPolicy
    q_net: Any
    q_net_target: Any

    def __init__(self, *args: Any, **kwargs: Any):
        # In SB3's DQN, target_update_interval > 1 implies hard target updates.
        overrides: dict[str, Any] = {"tau": 1.0} if kwargs.get("target_update_interval", 1) > 1 else {}
        super().__init__(*args, **(_DEFAULT_ARGUMENTS | overrides | kwargs))

    def _setup_model(self) -> None:
        with warnings.catch_warnings():
            if self.target_update_interval == 1:  # One update per VecEnv step, for any n_envs.
                warnings.filterwarnings("ignore", "The number of environments used is greater")
            super()._setup_model()
        self._register_target_networks((self.q_net, self.q_net_target))

    def _build_steps(self, max_grad_norm: float) -> None:
        super()._build_steps(max_grad_norm)
        self._q_value_graph = CapturedGraph(self._compute_q_values, [self.q_net])

    def _compute_q_values(self, observations: th.Tensor) -> tuple[th.Tensor]:
        return (self.q_net(observations),)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.num_timesteps < learning_starts or self.is_pretraining:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        exploration_mask = np.random.random(n_envs) < self.exploration_rate
        actions = np.zeros(n_envs, dtype=np.int64)
        if not exploration_mask.all():
            self._refresh_steps()
            [q_values] = self._q_value_graph(th.as_tensor(self._last_obs, device=self.device))
            actions = q_values.cpu().numpy().argmax(axis=1)
        for env_index in exploration_mask.nonzero()[0]:
            actions[env_index] = self.action_space.sample()
        return actions, actions

    def _on_step(self) -> None:
        self._n_calls += 1
        if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
            self._update_targets(self.tau)
        self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _compute_td_loss(self, gamma: th.Tensor, *batch: th.Tensor) -> Losses:
        """(Q(s, a) − r − γ Q_target(s′, argmax_b Q(s′, b)))², where ``dones`` excludes truncations."""
        observations, actions, next_observations, dones, rewards = batch
        with th.no_grad():
            next_actions = self.q_net(next_observations).argmax(dim=1, keepdim=True)
            targets = rewards + gamma * (1 - dones) * self.q_net_target.compute_q_value(next_observations, next_actions)
        loss = mse_loss(self.q_net.compute_q_value(observations, actions), targets)
        return loss, loss

    def _run_td_update(self, *batch: th.Tensor) -> dict[str, float]:
        return {"loss": self._td_step(self._to_tensor(self.gamma), *batch)}

    def _get_optimizers(self) -> list[th.optim.Optimizer]:
        return [self.policy.optimizer]
