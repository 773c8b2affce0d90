"""Initialization of an off-policy algorithm's replay buffer with an explorer's transitions."""

from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_maxent.rollout.actors import PolicyActor, TransformedActor
from sb3_maxent.rollout.collection import Actor, Decision, RolloutState, collect_rollout
from sb3_maxent.rollout.storage import Rollout
from sb3_maxent.spaces.checks import check_spaces_match
from sb3_maxent.spaces.observations import convert_to_arrays, map_observations
from sb3_maxent.transfer.loading import copy_standalone_policy
from sb3_maxent.validation.arguments import check_count
from sb3_maxent.vec_env.conversion import CPU, convert_to_tensor_env
from sb3_maxent.vec_env.tensor_env import StepResult


def fill_replay_buffer[Model: OffPolicyAlgorithm](model: Model, explorer: Any, n_steps: int) -> Model:
    """
    Run the explorer in the model's environment, and store the transitions with the task's rewards.

    This replaces the model's uniform warm-up: ``learning_starts`` becomes 0. ``num_timesteps`` does not count them.

    :param model: a DQN, TD3, SAC or other off-policy model, with its environment
    :param explorer: a model, or the path of its zip
    :param n_steps: transitions to store, rounded up to a multiple of the number of environments
    :return: ``model``
    """
    check_count("n_steps", n_steps)
    if not isinstance(model, OffPolicyAlgorithm) or model.replay_buffer is None:
        raise ValueError(f"{type(model).__name__} has no replay buffer: pass DQN, TD3 or SAC, or use warm_start.")
    if model.env is None:
        raise ValueError("The model has no environment: call set_env() first.")
    env, vec_normalize = model.env, model.get_vec_normalize_env()
    step_count = -(-n_steps // env.num_envs)
    if step_count > model.replay_buffer.buffer_size:
        raise ValueError(f"n_steps={n_steps} would overflow the buffer: lower it, or raise buffer_size.")
    check_spaces_match(policy := copy_standalone_policy(explorer), env)
    actor: Actor = PolicyActor(policy, records=False)
    if vec_normalize is not None:  # Its statistics are the model's, so the explorer gets unnormalized observations.
        actor = TransformedActor(actor, lambda _: vec_normalize.get_original_obs())
    store_transitions(model, actor, step_count)
    return model


def store_transitions(model: OffPolicyAlgorithm, actor: Actor, step_count: int) -> Rollout:
    """Store ``step_count`` steps of each environment in the replay buffer, in place of the model's uniform warm-up."""
    env, buffer, vec_normalize = model.env, model.replay_buffer, model.get_vec_normalize_env()
    assert env is not None and buffer is not None
    state = RolloutState.from_reset(tensor_env := convert_to_tensor_env(env, CPU))
    model._last_obs = convert_to_arrays(state.observations)
    model._last_original_obs = vec_normalize and vec_normalize.get_original_obs()  # type: ignore[assignment]

    def store_transition(decision: Decision, step: StepResult) -> bool:
        tensors = decision.clipped_actions, step.observations, step.rewards, step.final_observations
        actions, observations, rewards, final_observations = map(convert_to_arrays, tensors)
        dones, infos = convert_to_arrays(step.terminated | step.truncated), list(step.infos)
        # The last step truncates running episodes, so that n-step returns and HER do not continue into training's.
        if state.step_count == step_count and buffer.handle_timeout_termination:
            for row in np.flatnonzero(~dones):
                infos[row] = {**infos[row], "TimeLimit.truncated": True}
            dones = np.ones_like(dones)
        for row in np.flatnonzero(dones):
            infos[row]["terminal_observation"] = map_observations(itemgetter(row), final_observations)
        actions = model.policy.scale_action(actions) if isinstance(env.action_space, spaces.Box) else actions
        model._store_transition(buffer, actions, observations, rewards, dones, infos)
        return True

    rollout = collect_rollout(tensor_env, actor, state, step_count, int(np.random.randint(2**30)), store_transition)
    model._last_obs, model.learning_starts = None, 0
    return rollout
