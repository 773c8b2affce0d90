"""sb3-contrib's TRPO on the rollout core."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import torch as th
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.common.sequences import CriticInputs
from sb3_maxent.common.stepwise_policy import StepwisePolicy
from sb3_maxent.optim.trust_region import ActorGradients, compute_actor_gradients
from sb3_maxent.rollout.actors import PolicyActor, prepare_for_update
from sb3_maxent.rollout.algorithm import AlgorithmMixin, MaskedPredictMixin, limit_threads, report_step
from sb3_maxent.rollout.collection import Decision, RolloutState, StepHook, collect_rollout
from sb3_maxent.rollout.normalization import convert_keeping_frames
from sb3_maxent.rollout.sparse_trpo import SparseRewardTRPO
from sb3_maxent.rollout.storage import Rollout
from sb3_maxent.rollout.trpo_buffer import ActorInputs, TRPOBuffer, select_critic_inputs
from sb3_maxent.spaces.observations import Observations, convert_to_arrays, copy_to_tensors, map_observations
from sb3_maxent.vec_env.tensor_env import StepResult, TensorVecEnv


class RolloutTRPO(MaskedPredictMixin, AlgorithmMixin, SparseRewardTRPO):  # type: ignore[misc]
    """TRPO for our policies. It supports recurrent states, action masks and frozen parameters."""

    policy: StepwisePolicy
    rollout_buffer: TRPOBuffer
    freeze_encoder: bool = False
    chunk_length: int | None = None
    _last_state: np.ndarray | None = None

    def _setup_model(self) -> None:
        if self.rollout_buffer_class not in (None, TRPOBuffer):
            raise ValueError(f"rollout_buffer_class={self.rollout_buffer_class} cannot hold our rollouts: remove it.")
        self.rollout_buffer_class = TRPOBuffer
        super()._setup_model()

    @cached_property
    def _actor(self) -> PolicyActor:
        return PolicyActor(self.policy)

    def _collect(self, env: TensorVecEnv, state: RolloutState, n_steps: int, seed: int, on_step: StepHook) -> Rollout:
        return collect_rollout(env, self._actor, state, n_steps, seed, on_step)

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        starts: Any = self._last_episode_starts
        observations, episode_starts = (copy_to_tensors(array, self.device) for array in (self._last_obs, starts))
        state = RolloutState(observations, episode_starts, np.flatnonzero(starts).tolist())
        if self._last_state is not None and not starts.all():
            state.policy_states = copy_to_tensors(self._last_state, self.device)
        timeouts, continues = [], True

        def on_step(decision: Decision, step: StepResult) -> bool:
            nonlocal continues
            # Where time ran out, the return includes the value of the true final state, reached with the old history.
            if step.ended_rows and (rows := step.truncated.nonzero()[:, 0]).numel():
                values = self._compute_values(step.final_observations, state, rows)
                timeouts.append((state.step_count - 1, rows, self.gamma * values))
            continues = report_step(self, callback, decision, step)
            return continues

        self.rollout_buffer.reset()
        callback.on_rollout_start()
        self._last_obs = None  # If a step raises an error, the next learn() must reset.
        seed = int(np.random.randint(2**30))
        rollout = self._collect(convert_keeping_frames(env, self.device), state, n_rollout_steps, seed, on_step)
        if continues:
            prepare_for_update(self.policy, rollout, state)
        assert state.policy_states is not None
        tensors = state.observations, state.episode_starts, state.policy_states
        self._last_obs, self._last_episode_starts, self._last_state = map(convert_to_arrays, tensors)
        if not continues:
            return False

        rollout.rewards = rollout.rewards.float()
        for step_index, rows, values in timeouts:
            rollout.rewards[step_index, rows] += values
        all_rows = th.arange(len(rollout), device=self.device)
        with th.no_grad():
            values = self.policy.predict_values(select_critic_inputs(rollout, all_rows))
        last_values = self._compute_values(state.observations, state, all_rows[: env.num_envs])
        inputs = ActorInputs(rollout, self.chunk_length, self.freeze_encoder)
        self.rollout_buffer.fill(inputs, values, last_values, convert_to_arrays(state.episode_starts))
        callback.update_locals({"rollout_buffer": self.rollout_buffer, "values": last_values})
        callback.on_rollout_end()
        return True

    @th.no_grad()
    def _compute_values(self, observations: Observations, state: RolloutState, rows: th.Tensor) -> th.Tensor:
        assert state.policy_states is not None
        observations, states = map_observations(lambda part: part[rows], observations), state.policy_states[rows]
        latents, _ = self.policy.advance(observations, states)
        return self.policy.predict_values(CriticInputs(observations, states, latents)).flatten()

    def _compute_actor_grad(self, kl_div: th.Tensor, policy_objective: th.Tensor) -> ActorGradients:
        sampled_parameters = self.rollout_buffer.actor_inputs.sample_action_parameters(self.policy)
        return compute_actor_gradients(self.policy, policy_objective, sampled_parameters)

    def train(self) -> None:
        """TRPO's line search gives each parameter new storage. The actor's captured graph reads the old one."""
        storages = [(parameter, parameter.data) for parameter in self.policy.parameters()]
        super().train()
        for parameter, storage in storages:
            parameter.data = storage.copy_(parameter.data)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        log_name = tb_log_name or type(self).__name__
        with limit_threads(self.policy):
            return super().learn(total_timesteps, callback, log_interval, log_name, reset_num_timesteps, progress_bar)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_actor"]
