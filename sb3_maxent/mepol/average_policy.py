"""
The off-policy explorer's result (ours). Its actor seeks whichever region the buffer lacks at the moment, so only the
mixture of all its versions covers the space. One Markov policy reproduces that mixture by imitating the buffer.
"""

import torch as th
from gymnasium import spaces

from sb3_maxent.common.policies import MlpPolicy
from sb3_maxent.optim.optimizer_step import Losses, OptimizerStep
from sb3_maxent.spaces.actions import get_action_scale
from sb3_maxent.spaces.observations import Observations, get_subspaces, join_observations, split_observations


class Imitation:
    """Maximizes the likelihood of a replay buffer's actions under ``policy``."""

    def __init__(self, policy: MlpPolicy):
        self._policy, self._keys = policy, list(get_subspaces(policy.observation_space))
        if isinstance(policy.action_space, spaces.Box):
            self._center, self._half_range = get_action_scale(policy.action_space, policy.device)
        self._step = OptimizerStep(self._compute_loss, policy, policy.get_actor_modules(), policy.optimizer)

    def update(self, observations: Observations, actions: th.Tensor) -> float:
        """:param actions: as in ``Transitions``"""
        return self._step(actions, *split_observations(observations, self._keys))

    def _compute_loss(self, actions: th.Tensor, *parts: th.Tensor) -> Losses:
        parameters = self._policy.action_parameters(self._policy.embed(join_observations(parts, self._keys)))
        if not isinstance(self._policy.action_space, spaces.Box):
            return (loss := -parameters.log_softmax(dim=1).gather(1, actions.long()).mean()), loss
        mean, log_std = self._policy.gaussian(parameters)
        errors = (self._center + self._half_range * actions - mean) / log_std.exp()
        return (loss := (errors * errors / 2 + log_std).mean()), loss
