"""Choosing actions during collection."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_maxent.common.policies import MlpPolicy
from sb3_maxent.common.stepwise_policy import StepwisePolicy
from sb3_maxent.optim.captured_graph import CapturedGraph
from sb3_maxent.rollout.collection import Actor, Decision, RolloutState
from sb3_maxent.rollout.storage import Rollout
from sb3_maxent.spaces.actions import apply_action_masks, draw_noise, get_effective_bounds, select_discrete_actions
from sb3_maxent.spaces.observations import (
    ArrayObservations,
    Observations,
    convert_to_arrays,
    copy_to_tensors,
    get_observation_parts,
    map_observations,
)


class ActionSampler:
    """One step of ``policy``, with its current weights. Results are valid until the next call."""

    def __init__(self, policy: StepwisePolicy):
        self._policy, self._space = policy, policy.action_space
        self.graph = CapturedGraph(self._sample, [policy])
        if isinstance(self._space, spaces.Box):
            bounds = self._space.low, self._space.high
            self._bounds = [th.tensor(bound.ravel(), dtype=th.float32, device=policy.device) for bound in bounds]

    @th.no_grad()
    def __call__(
        self, observations: Observations, states: th.Tensor, noise: th.Tensor, action_masks: th.Tensor
    ) -> tuple[th.Tensor, ...]:
        """Return the clipped actions, the actions, the latents, the action parameters and the next states."""
        self._keys = list(observations) if isinstance(observations, dict) else None
        return self.graph(states, noise, action_masks, *get_observation_parts(observations))

    def _sample(
        self, states: th.Tensor, noise: th.Tensor, masks: th.Tensor, *parts: th.Tensor
    ) -> tuple[th.Tensor, ...]:
        observations = parts[0] if self._keys is None else dict(zip(self._keys, parts, strict=True))
        latents, next_states = self._policy.advance(observations, states)
        parameters = apply_action_masks(self._policy.action_parameters(latents), masks, self._space)
        if isinstance(self._space, spaces.Box):
            mean, log_std = self._policy.gaussian(parameters)
            actions = mean + log_std.exp() * noise
            clipped_actions = actions.clamp(*self._bounds)
        else:
            clipped_actions = actions = select_discrete_actions(parameters + noise, self._space)
        return clipped_actions.view(len(noise), *self._space.shape or ()), actions, latents, parameters, next_states


def _draw_trajectory_noise(space: spaces.Space, seeds: range, n_steps: int) -> th.Tensor:
    """Shape (n_steps, n, ...). The second seed word separates each stream from its environment's."""
    return th.from_numpy(np.stack([draw_noise(space, np.random.default_rng([seed, 1]), n_steps) for seed in seeds], 1))


def get_mask_kwargs(model: Any, action_masks: th.Tensor) -> dict[str, np.ndarray]:
    """The ``action_masks`` argument for ``model.predict``, if there are masks and it can take them."""
    if not action_masks.shape[1]:
        return {}
    parameters = inspect.signature(model.predict).parameters
    takes_masks = "action_masks" in parameters or isinstance(model, MlpPolicy)
    return {"action_masks": convert_to_arrays(action_masks)} if takes_masks else {}


class PolicyActor:
    """
    Runs one of our policies. If its class overrides ``predict``, ``_predict`` or ``distribution``, ``predict`` is used.

    :param deterministic: take the most likely action
    :param records: whether the rollout keeps what a policy gradient needs
    """

    def __init__(self, policy: StepwisePolicy, deterministic: bool = False, records: bool = True):
        self.policy, self._deterministic, self._records = policy, deterministic, records
        self._sampler = ActionSampler(policy)

    def begin(self, seeds: range, n_steps: int) -> None:
        self._uses_predict = isinstance(self.policy, MlpPolicy) and any(
            getattr(getattr(self.policy, name), "__func__", None) is not getattr(MlpPolicy, name)
            for name in ("predict", "_predict", "distribution")
        )
        self._sampler.graph.refresh()
        self.policy.set_training_mode(False)
        noise = _draw_trajectory_noise(self.policy.action_space, seeds, n_steps).to(self.policy.device)
        self._noise = iter((th.zeros_like(noise) if self._deterministic else noise).unbind())
        if self._uses_predict:
            th.manual_seed(seeds.start)

    def _start_episodes(self, states: th.Tensor, rows: list[int]) -> None:
        states[rows] = 0

    def act(self, state: RolloutState, action_masks: th.Tensor) -> Decision:
        states, rows = state.policy_states, state.started_rows
        if states is None:
            states = th.zeros(len(action_masks), self.policy.state_dim, device=self.policy.device)
            rows = list(range(len(states)))
        if rows:
            self._start_episodes(states := states.clone(), rows)
        if self._uses_predict:
            outputs = self._predict(state.observations, states, action_masks)
        else:
            outputs = self._sampler(state.observations, states, next(self._noise), action_masks)
        clipped_actions, actions, latents, parameters, next_states = outputs
        state.policy_states = next_states.clone()
        if not self._records:
            return Decision(clipped_actions, {})
        records = {"actions": actions.clone(), "latents": latents.clone(), "action_parameters": parameters.clone()}
        return Decision(clipped_actions, {"observations": state.observations, "policy_states": states, **records})

    def _predict(self, observations: Observations, states: th.Tensor, masks: th.Tensor) -> tuple[th.Tensor, ...]:
        """The environment gets the result of ``predict``, and the gradient uses the sample that it was made from."""
        assert isinstance(self.policy, MlpPolicy)
        kwargs = get_mask_kwargs(self.policy, masks)
        arrays, self.policy.last_outputs = convert_to_arrays(observations), ()
        actions, _ = self.policy.predict(arrays, (convert_to_arrays(states),), None, self._deterministic, **kwargs)
        if not self.policy.last_outputs:
            raise TypeError(
                f"{type(self.policy).__name__} must call super().predict() and super()._predict() to sample."
            )
        return copy_to_tensors(actions, states.device), *self.policy.last_outputs


@th.no_grad()
def prepare_for_update(policy: StepwisePolicy, rollout: Rollout, state: RolloutState) -> None:
    """Compute ``rollout.log_probs``. An untrained policy also fits its input scaling, which changes no action."""
    rollout.actions = rollout.actions.float()
    distribution = policy.distribution(rollout.action_parameters.flatten(0, 1))
    rollout.log_probs = distribution.log_prob(rollout.actions.flatten(0, 1)).view(rollout.shape)
    if isinstance(policy, MlpPolicy) and policy.is_untrained:
        policy.update_scaling(rollout.get_sequences())
        states = rollout.policy_states[0]
        for step, is_start in enumerate(rollout.episode_starts):
            rollout.policy_states[step] = states = states * ~is_start[:, None]
            observations = map_observations(lambda part: part[step], rollout.observations)  # noqa: B023
            rollout.latents[step], states = policy.advance(observations, states)
        state.policy_states = states


class PredictActor:
    """Runs any model with SB3's ``predict``. It gets action masks if it takes them, as MaskablePPO does."""

    def __init__(self, model: Any, deterministic: bool):
        self._model, self._deterministic, self._state = model, deterministic, None

    def begin(self, seeds: range, n_steps: int) -> None:
        pass

    def act(self, state: RolloutState, action_masks: th.Tensor) -> Decision:
        actions, self._state = self._model.predict(
            convert_to_arrays(state.observations),
            state=self._state if state.step_count else None,
            episode_start=convert_to_arrays(state.episode_starts),
            deterministic=self._deterministic,
            **get_mask_kwargs(self._model, action_masks),
        )
        return Decision(copy_to_tensors(actions, action_masks.device), {})


class RandomActor:
    """Takes uniformly random legal actions."""

    def __init__(self, action_space: spaces.Space):
        self._space = action_space

    def begin(self, seeds: range, n_steps: int) -> None:
        noise = _draw_trajectory_noise(self._space, seeds, n_steps)
        if isinstance(self._space, spaces.Box):
            noise = th.lerp(*get_effective_bounds(self._space), th.special.ndtr(noise))
        self._noise = iter(noise.unbind())

    def act(self, state: RolloutState, action_masks: th.Tensor) -> Decision:
        actions = next(self._noise).to(action_masks.device)
        if not isinstance(self._space, spaces.Box):
            actions = select_discrete_actions(apply_action_masks(actions, action_masks, self._space), self._space)
        return Decision(actions.view(len(actions), *self._space.shape or ()), {})


class TransformedActor:
    """Gives ``actor`` the result of ``transform`` in place of the observations."""

    def __init__(self, actor: Actor, transform: Callable[[ArrayObservations], ArrayObservations]):
        self._actor, self._transform, self.begin = actor, transform, actor.begin

    def act(self, state: RolloutState, action_masks: th.Tensor) -> Decision:
        observations = copy_to_tensors(self._transform(convert_to_arrays(state.observations)), action_masks.device)
        decision = self._actor.act(transformed := replace(state, observations=observations), action_masks)
        state.policy_states = transformed.policy_states
        return decision


def make_actor(model: Any, action_space: spaces.Space, deterministic: bool = False) -> Actor:
    """:param model: anything with SB3's ``predict``, or None for random actions"""
    if model is None:
        return RandomActor(action_space)
    if not hasattr(model, "predict"):
        raise ValueError(f"model={model!r} has no predict(): pass a loaded model, or None for random actions.")
    if isinstance(policy := getattr(model, "policy", model), MlpPolicy):
        return PolicyActor(policy, deterministic, records=False)
    return PredictActor(model, deterministic)
