"""The interface between our actor-critic policies and the rollout core."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_maxent.common.module_files import ModuleFileMixin
from sb3_maxent.common.sequences import CriticInputs, Sequences
from sb3_maxent.spaces.actions import apply_action_masks, get_mask_size
from sb3_maxent.spaces.observations import Observations, map_observations


class StepwisePolicy(ModuleFileMixin, ActorCriticPolicy):
    """
    Every action comes from ``advance``, ``action_parameters`` and ``distribution``, in ``predict`` and in training.

    :ivar state_dim: width of the state that ``advance`` takes
    :ivar is_recurrent: whether that state depends on earlier observations
    """

    state_dim, is_recurrent = 0, False

    @property
    def agent_space(self) -> spaces.Space:
        """The space of the observations that ``predict`` takes."""
        return self.observation_space

    def obs_to_tensor(self, observation: Any) -> Any:
        """As in SB3, but text entries, which training environments are stripped of, are ignored."""
        if isinstance(observation, dict):
            observation = {key: part for key, part in observation.items() if np.asarray(part).dtype.kind != "U"}
        return super().obs_to_tensor(observation)

    def advance(self, observations: Observations, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """One step: the head's input, (n, L), and the next state, (n, S)."""
        raise NotImplementedError

    def unroll(self, sequences: Sequences) -> th.Tensor:
        """The head's input at every step, (T × n, L), in time-major order."""
        observations = map_observations(lambda part: part.flatten(0, 1), sequences.observations)
        return self.advance(observations, sequences.initial_state.repeat(len(sequences.episode_starts), 1))[0]

    def head(self, latent: th.Tensor) -> th.Tensor:
        return self.action_net(self.mlp_extractor.policy_net(latent))

    def action_parameters(self, latent: th.Tensor) -> th.Tensor:
        """The input of ``gaussian`` for Box actions, and otherwise the logits."""
        return self.head(latent)

    def gaussian(self, action_parameters: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The mean and the log standard deviation of Box actions."""
        return action_parameters, self.log_std

    def distribution(self, action_parameters: th.Tensor) -> Distribution:
        if not isinstance(self.action_space, spaces.Box):
            return self.action_dist.proba_distribution(action_parameters)
        return self.action_dist.proba_distribution(*self.gaussian(action_parameters))

    def absorb_normalization(self, key: str | None, mean: th.Tensor, std: th.Tensor, clip: float) -> None:
        """Accept raw values x for ``key``, given that the policy was trained on clip((x − mean) / std, ±clip)."""
        raise NotImplementedError

    def get_distribution(self, obs: Any) -> Distribution:
        """:param obs: a batch of inputs as in SB3, or a whole rollout as our TRPO classes pass it"""
        if hasattr(obs, "compute_action_parameters"):
            return self.distribution(obs.compute_action_parameters(self))
        return self.distribution(self.action_parameters(self._extract_feature_pair(obs)[0]))

    def _extract_feature_pair(self, obs: Observations) -> tuple[th.Tensor, th.Tensor]:
        """Return the actor's and the critic's features."""
        features = self.extract_features(obs)
        return features if isinstance(features, tuple) else (features, features)

    def _evaluate_actor_critic(self, obs: Observations) -> tuple[Distribution, th.Tensor]:
        actor_features, critic_features = self._extract_feature_pair(obs)
        values = self.value_net(self.mlp_extractor.forward_critic(critic_features))
        return self.distribution(self.action_parameters(actor_features)), values

    def forward(self, obs: th.Tensor, deterministic: bool = False) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        distribution, values = self._evaluate_actor_critic(obs)
        actions = distribution.get_actions(deterministic)
        return actions.reshape(-1, *self.action_space.shape or ()), values, distribution.log_prob(actions)

    def evaluate_actions(self, obs: Observations, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor | None]:
        distribution, values = self._evaluate_actor_critic(obs)
        return values, distribution.log_prob(actions), distribution.entropy()

    def predict_values(self, obs: Any) -> th.Tensor:
        """:param obs: a batch of inputs as in SB3, or ``CriticInputs``"""
        if isinstance(obs, CriticInputs) and self.share_features_extractor:
            return self.value_net(self.mlp_extractor.forward_critic(obs.latents))
        inputs = self._make_policy_input(obs.observations, obs.states) if isinstance(obs, CriticInputs) else obs
        return super().predict_values(inputs)

    def _make_policy_input(self, observations: Observations, state: th.Tensor) -> Observations:
        """The input of SB3's methods for these observations and this state."""
        return observations

    def _sample_actions(
        self, observations: Observations, state: th.Tensor, deterministic: bool, action_masks: np.ndarray | None
    ) -> tuple[th.Tensor, ...]:
        """Return the actions, the latents, the action parameters and the next state."""
        latents, next_state = self.advance(observations, state)
        parameters, shape = self.action_parameters(latents), (len(latents), get_mask_size(self.action_space))
        if action_masks is not None:
            if np.size(action_masks) != np.prod(shape):
                raise ValueError(f"action_masks has shape {np.shape(action_masks)}: {self.action_space} needs {shape}.")
            masks = th.as_tensor(np.asarray(action_masks, dtype=bool), device=self.device).reshape(shape)
            parameters = apply_action_masks(parameters, masks, self.action_space)
        return self.distribution(parameters).get_actions(deterministic), latents, parameters, next_state
