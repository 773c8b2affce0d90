"""The view of a ``Rollout`` through which sb3-contrib's TRPO update reads it."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch as th
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.type_aliases import RolloutBufferSamples

from sb3_maxent.common.sequences import CriticInputs
from sb3_maxent.common.stepwise_policy import StepwisePolicy
from sb3_maxent.rollout.storage import Rollout
from sb3_maxent.spaces.actions import apply_action_masks

_ROUNDING_ERROR = 1e-4
_SAMPLED_CHUNK_LENGTH, _MAX_SAMPLED_MARKOV_STEPS = 4, 2048


def discard_rounding_errors(buffer: RolloutBuffer) -> None:
    """
    Set the advantages to zero if they are only the values' rounding error, as when a critic predicts a constant reward.
    TRPO and PPO would normalize such errors to unit size, and take full steps on them.
    """
    if np.abs(buffer.advantages).max() <= _ROUNDING_ERROR * np.abs(buffer.values).max():
        buffer.advantages[:] = 0
        buffer.returns = buffer.values.copy()


@dataclass
class ActorInputs:
    """Takes the role of the observations, which TRPO only slices and passes to ``policy.get_distribution``."""

    rollout: Rollout
    chunk_length: int | None
    freeze_encoder: bool
    selection: slice | None = None

    def __getitem__(self, selection: slice) -> Self:
        return replace(self, selection=selection)

    def compute_action_parameters(self, policy: StepwisePolicy) -> th.Tensor:
        """For each selected step, in time-major order."""
        rollout = self.rollout
        if not policy.is_recurrent:
            return self._evaluate_rows(policy, rollout.get_chunk_rows(1)[:, self.selection or slice(None)])
        # Gradients stop between chunks. The line search takes none, so it evaluates whole sequences.
        chunk_length = self.chunk_length if self.chunk_length and th.is_grad_enabled() else rollout.shape[0]
        rows = rollout.get_chunk_rows(chunk_length)
        by_chunk = self._evaluate_rows(policy, rows).unflatten(0, (len(rows), -1, rollout.shape[1]))
        return by_chunk.transpose(0, 1).flatten(0, 2)[: len(rollout)]

    def sample_action_parameters(self, policy: StepwisePolicy) -> th.Tensor:
        """For a random subset of the steps, in short chunks, which are quick to differentiate twice."""
        rows = self.rollout.get_chunk_rows(_SAMPLED_CHUNK_LENGTH if policy.is_recurrent else 1)
        sample_count = (rows.shape[1] + 1) // 2 if policy.is_recurrent else _MAX_SAMPLED_MARKOV_STEPS
        rows = rows[:, np.random.permutation(rows.shape[1])[:sample_count]]
        parameters, is_in_rollout = self._evaluate_rows(policy, rows), rows.flatten() < len(self.rollout)
        return parameters if is_in_rollout.all() else parameters[is_in_rollout]

    def _evaluate_rows(self, policy: StepwisePolicy, rows: th.Tensor) -> th.Tensor:
        rollout = self.rollout
        if self.freeze_encoder:
            latents = rollout.select_rows(rollout.latents, rows.flatten())
        else:
            latents = policy.unroll(rollout.get_sequences(rows))
        masks = rollout.select_rows(rollout.action_masks, rows.flatten())
        return apply_action_masks(policy.action_parameters(latents), masks, policy.action_space)


class TRPOBuffer(RolloutBuffer):
    """Holds a whole ``Rollout``, and computes its advantages as SB3 does."""

    def reset(self) -> None:
        self.rewards, self.episode_starts, self.advantages = np.zeros((3, self.buffer_size, self.n_envs), np.float32)
        self.full = False

    def fill(self, inputs: ActorInputs, values: th.Tensor, last_values: th.Tensor, dones: np.ndarray) -> None:
        self.actor_inputs, rollout, self.full = inputs, inputs.rollout, True
        self.rewards[:], self.episode_starts[:] = (
            x.numpy(force=True) for x in (rollout.rewards, rollout.episode_starts)
        )
        self.actions = rollout.actions.numpy(force=True)
        self.values = values.numpy(force=True).reshape(rollout.shape)
        self.compute_returns_and_advantage(last_values, dones)
        discard_rounding_errors(self)

    def get(self, batch_size: int | None = None) -> Generator[RolloutBufferSamples, None, None]:
        """The whole rollout for the actor; or, given a size, shuffled minibatches for the critic."""
        rollout = self.actor_inputs.rollout
        values, advantages, returns = (self.to_torch(x.ravel()) for x in (self.values, self.advantages, self.returns))
        columns = rollout.actions.flatten(0, 1), values, rollout.log_probs.flatten(), advantages, returns
        if batch_size is None:
            yield RolloutBufferSamples(self.actor_inputs, *columns)  # type: ignore[arg-type]
            return
        for rows in th.as_tensor(np.random.permutation(len(rollout)), device=self.device).split(batch_size):
            inputs = select_critic_inputs(rollout, rows)
            yield RolloutBufferSamples(inputs, *(column.index_select(0, rows) for column in columns))  # type: ignore[arg-type]


def select_critic_inputs(rollout: Rollout, rows: th.Tensor) -> CriticInputs:
    return CriticInputs(
        *(rollout.select_rows(x, rows) for x in (rollout.observations, rollout.policy_states, rollout.latents))
    )
