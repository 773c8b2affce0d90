"""The container of collected steps. Row t × n + j of a flattened field is step t of environment j."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import torch as th

from sb3_maxent.common.sequences import Sequences
from sb3_maxent.spaces.observations import Observations, map_observations

NOT_RECORDED = th.empty(0, 0)
_BLOCK_LENGTH = 32


@dataclass
class Rollout:
    """
    Tensors of shape (T, n, ...). Fields that the actor or the caller does not provide are ``NOT_RECORDED``.

    :param valid: as in ``StepResult``, like ``terminated``
    :param features: of the state that each step reached
    :param member_ids: each step's member, or −1 where the step is not valid
    :param actions: before clipping
    :param policy_states: the policy's state before each step
    :param latents: the input of the policy's head
    :param action_parameters: the output of the policy, with ``action_masks`` applied
    :param log_probs: of the actions, under the policy that chose them
    """

    rewards: th.Tensor
    episode_starts: th.Tensor
    terminated: th.Tensor
    valid: th.Tensor
    action_masks: th.Tensor
    features: th.Tensor = NOT_RECORDED
    member_ids: th.Tensor = NOT_RECORDED
    observations: Observations = NOT_RECORDED
    actions: th.Tensor = NOT_RECORDED
    policy_states: th.Tensor = NOT_RECORDED
    latents: th.Tensor = NOT_RECORDED
    action_parameters: th.Tensor = NOT_RECORDED
    log_probs: th.Tensor = NOT_RECORDED

    @classmethod
    def concatenate(cls, rollouts: Sequence[Self]) -> Self:
        """Join rollouts of equal length along the environment axis."""

        def join(*tensors: th.Tensor) -> th.Tensor:
            return tensors[0] if len(tensors) == 1 or tensors[0] is NOT_RECORDED else th.cat(tensors, dim=1)

        return cls(*(map_observations(join, *(getattr(r, field.name) for r in rollouts)) for field in fields(cls)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.rewards.shape[0], self.rewards.shape[1]

    def __len__(self) -> int:
        return self.rewards.numel()

    def get_chunk_rows(self, chunk_length: int) -> th.Tensor:
        """
        Row indices of shape (chunk_length, chunk count). Each column is consecutive steps of one environment.
        Indices past the end of the rollout are ``len(self)`` or more.
        """
        length, env_count = self.shape
        chunk_length = min(chunk_length, length)
        rows = th.arange(-(-length // chunk_length) * chunk_length * env_count, device=self.rewards.device)
        return rows.view(-1, chunk_length, env_count).transpose(0, 1).flatten(1)

    def select_rows(self, values: Any, rows: th.Tensor) -> Any:
        """Index a field with ``rows`` of any shape. Indices past the end select the last step."""
        indices = rows.flatten().clamp(max=len(self) - 1)
        return map_observations(
            lambda part: part.flatten(0, 1).index_select(0, indices).unflatten(0, rows.shape), values
        )

    def get_sequences(self, rows: th.Tensor | None = None) -> Sequences:
        """The steps in each column of ``rows``, each column from its stored state. By default, all steps."""
        if rows is None:
            return Sequences(self.observations, self.policy_states[0], self.episode_starts)
        observations, episode_starts = (
            self.select_rows(field, rows) for field in (self.observations, self.episode_starts)
        )
        return Sequences(observations, self.select_rows(self.policy_states, rows[0]), episode_starts)


class RolloutRecorder:
    """
    Copies steps into preallocated tensors, a block at a time. A copy per step is slower, and keeping all steps' tensors
    would trigger full garbage collections.
    """

    def __init__(self, capacity: int):
        self._capacity, self._step_count = capacity, 0
        self._pending_steps: list[dict[str, Observations]] = []
        self._buffers: dict[str, Any] = {}

    def append(self, values: dict[str, Observations]) -> None:
        """:param values: one step's entry for each recorded field. They must not be modified afterwards."""
        if len(self._pending_steps) == _BLOCK_LENGTH:
            self._flush()
        self._pending_steps.append(values)

    def _flush(self) -> None:
        for name, first in self._pending_steps[0].items():
            buffer = self._buffers[name] if self._step_count else map_observations(self._allocate, first)
            self._buffers[name] = map_observations(self._write, buffer, *(step[name] for step in self._pending_steps))
        self._step_count, self._pending_steps = self._step_count + len(self._pending_steps), []

    def _allocate(self, value: th.Tensor) -> th.Tensor:
        return value.new_empty(self._capacity, *value.shape)

    def _write(self, buffer: th.Tensor, *values: th.Tensor) -> th.Tensor:
        block = th.stack(values)
        # A value in info may be an int at first, and a float later.
        buffer = buffer.to(th.promote_types(buffer.dtype, block.dtype))
        buffer[self._step_count : self._step_count + len(block)] = block
        return buffer

    def get_rollout(self) -> Rollout:
        self._flush()
        step_count = self._step_count
        return Rollout(**{name: map_observations(lambda x: x[:step_count], b) for name, b in self._buffers.items()})
