"""The off-policy explorer's critic and losses: soft actor-critic, with a KL penalty in place of the entropy."""

from typing import NamedTuple

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import preprocess_obs
from torch import nn

from sb3_maxent.common.policies import MlpPolicy
from sb3_maxent.optim.optimizer_step import Losses, OptimizerStep
from sb3_maxent.spaces.actions import get_action_scale
from sb3_maxent.spaces.observations import Observations, get_subspaces, join_observations, split_observations

_HIDDEN_SIZE = 128
PRIOR_STD = 0.8  # In units of half the action range.


class Transitions(NamedTuple):
    """:param actions: flat; those of a Box are scaled to [−1, 1], as in SB3's replay buffers"""

    observations: Observations
    actions: th.Tensor
    rewards: th.Tensor
    next_observations: Observations


class Critic(nn.Module):
    """Q(s, a) for Box actions, or a row of Q values for Discrete ones. It shares the policy's input scaling."""

    def __init__(self, policy: MlpPolicy):
        super().__init__()
        space, self._is_box = policy.action_space, isinstance(policy.action_space, spaces.Box)
        self._observation_space, self._normalize_images = policy.observation_space, policy.normalize_images
        self.extractor = policy.make_features_extractor()
        input_size = self.extractor.features_dim + self._is_box * spaces.flatdim(space)
        layers: list[nn.Module] = []
        for size in (input_size, _HIDDEN_SIZE):
            layers += [nn.Linear(size, _HIDDEN_SIZE), nn.LayerNorm(_HIDDEN_SIZE), nn.ReLU()]
        self.net = nn.Sequential(*layers, nn.Linear(_HIDDEN_SIZE, 1 if self._is_box else spaces.flatdim(space)))

    def forward(self, observations: Observations, unit_actions: th.Tensor | None = None) -> th.Tensor:
        features = self.extractor(preprocess_obs(observations, self._observation_space, self._normalize_images))
        return self.net(features if unit_actions is None else th.cat([features, unit_actions], dim=1))


class SoftActorCritic:
    """
    Maximizes the return minus ``ent_coef`` × KL(π ‖ π₀), where π₀ is uniform over Discrete actions, or a Gaussian whose
    standard deviation is 0.4 of the action range. Unlike entropy, this does not reward noise beyond the bounds.
    """

    def __init__(
        self,
        policy: MlpPolicy,
        critics: tuple[Critic, Critic],
        optimizer: th.optim.Optimizer,
        gamma: float,
        ent_coef: float,
    ):
        self._policy, (self._critic, self._target), self._gamma, self._ent_coef = policy, critics, gamma, ent_coef
        self._keys, space = list(get_subspaces(policy.observation_space)), policy.action_space
        self._noise_width = space.low.size if isinstance(space, spaces.Box) else 0
        if isinstance(space, spaces.Box):
            self._center, self._half_range = get_action_scale(space, policy.device)
            self._bounds = [th.tensor(bound.ravel()).to(self._center) for bound in (space.low, space.high)]
        modules = nn.ModuleList([policy, *critics])
        self._critic_step = OptimizerStep(self._compute_critic_loss, modules, [self._critic], optimizer)
        self._actor_step = OptimizerStep(
            self._compute_actor_loss, modules, policy.get_actor_modules(), policy.optimizer
        )

    def update_critic(self, batch: Transitions) -> float:
        parts = [
            part for x in (batch.observations, batch.next_observations) for part in split_observations(x, self._keys)
        ]
        return self._critic_step(self._draw_noise(batch), batch.actions, batch.rewards, *parts)

    def update_actor(self, batch: Transitions) -> float:
        return self._actor_step(self._draw_noise(batch), *split_observations(batch.observations, self._keys))

    def _draw_noise(self, batch: Transitions) -> th.Tensor:
        return th.randn(len(batch.rewards), self._noise_width, device=batch.rewards.device)

    def _compute_soft_values(self, critic: Critic, observations: Observations, noise: th.Tensor) -> th.Tensor:
        """V(s) = E[Q(s, a)] − ent_coef × KL, shape (n,). For Box actions, one reparameterized sample estimates it."""
        parameters = self._policy.action_parameters(self._policy.embed(observations))
        if not self._noise_width:
            log_probs = parameters.log_softmax(dim=1)
            return (log_probs.exp() * (critic(observations) - self._ent_coef * log_probs)).sum(dim=1)
        mean, log_std = self._policy.gaussian(parameters)
        std = log_std.exp()
        actions = (mean + std * noise).clamp(*self._bounds)
        prior_variance = (PRIOR_STD * self._half_range).square()
        divergence = (((mean - self._center).square() + std.square()) / (2 * prior_variance) - log_std).sum(dim=1)
        return critic(observations, (actions - self._center) / self._half_range)[:, 0] - self._ent_coef * divergence

    def _compute_critic_loss(
        self, noise: th.Tensor, actions: th.Tensor, rewards: th.Tensor, *parts: th.Tensor
    ) -> Losses:
        count = len(self._keys)
        observations, next_observations = (join_observations(x, self._keys) for x in (parts[:count], parts[count:]))
        with th.no_grad():
            targets = rewards + self._gamma * self._compute_soft_values(self._target, next_observations, noise)
        if self._noise_width:
            values = self._critic(observations, actions)
        else:
            values = self._critic(observations).gather(1, actions.long())
        return (loss := nn.functional.mse_loss(values[:, 0], targets)), loss

    def _compute_actor_loss(self, noise: th.Tensor, *parts: th.Tensor) -> Losses:
        observations = join_observations(parts, self._keys)
        return (loss := -self._compute_soft_values(self._critic, observations, noise).mean()), loss
