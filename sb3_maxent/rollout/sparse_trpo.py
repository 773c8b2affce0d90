"""A trust region that follows the number of rewards in each batch (ours)."""

from copy import deepcopy

import numpy as np
from gymnasium import spaces
from sb3_contrib import TRPO
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.type_aliases import MaybeCallback
from torch import nn

_MAX_EVENT_COUNT = 5
# sb3-contrib averages the KL over a Box's entries. This bounds the sum, in units of `target_kl`.
_MAX_TOTAL_KL_FACTOR = 10
_RATE_SMOOTHING, _MAX_MISSING_EVENTS = 0.25, 12


class RewardEventCounter(BaseCallback):
    """Counts the steps of a rollout at which the return starts to differ from that of ``constant_reward`` forever."""

    def __init__(self, constant_reward: float):
        super().__init__()
        self._constant_reward, self.event_count = np.float32(constant_reward), 0

    def _on_rollout_start(self) -> None:
        self.event_count = self._truncation_count = 0
        self._was_event = np.zeros(self.model.n_envs, dtype=bool)

    def _on_step(self) -> bool:
        is_event, dones = self.locals["rewards"].astype(np.float32) != self._constant_reward, self.locals["dones"]
        for row in dones.nonzero()[0]:
            is_truncated = self.locals["infos"][row].get("TimeLimit.truncated", False)
            self._truncation_count += is_truncated
            is_event[row] |= self._constant_reward != 0 and not is_truncated
        self.event_count += int(np.count_nonzero(is_event & ~self._was_event))
        self._was_event = is_event & ~dones
        return True

    def _on_rollout_end(self) -> None:
        """Another callback may have added a bonus to the buffer, whose truncated steps also hold a value."""
        rewards = self.model.rollout_buffer.rewards  # type: ignore[attr-defined]
        if np.count_nonzero(rewards != self._constant_reward) > self._truncation_count:
            self.event_count = max(self.event_count, 1)


class CollapseGuard:
    """Restores the weights that had the highest reward rate, if frequent rewards stop. No update could recover then."""

    def __init__(self, policy: nn.Module):
        self._policy, self._rate, self._best_rate, self._missing_event_count = policy, 0.0, 0.0, 0.0

    def record_batch(self, event_count: int) -> None:
        self._rate += _RATE_SMOOTHING * (event_count - self._rate)
        if self._rate >= max(1, self._best_rate):
            self._best_rate, self._best_weights = self._rate, deepcopy(self._policy.state_dict())
        self._missing_event_count = 0 if event_count else self._missing_event_count + self._best_rate
        if self._missing_event_count >= _MAX_MISSING_EVENTS:
            self._policy.load_state_dict(self._best_weights)
            self._missing_event_count = 0


class SparseRewardTRPO(TRPO):
    """
    sb3-contrib's TRPO, whose ``load`` also opens its zip. The stock update takes a full step even if the advantages are
    only the critic's errors. Here a batch's KL limit is ``target_kl`` times its number of rewards, from 0 to 5.

    :ivar constant_reward: the reward of a step at which nothing happens; None for the stock behavior
    """

    constant_reward: float | None = None
    _event_counter: RewardEventCounter | None = None

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        callback = super()._init_callback(callback, progress_bar)
        self._event_counter = None if self.constant_reward is None else RewardEventCounter(self.constant_reward)
        if self._event_counter is None:
            return callback
        self._event_counter.init_callback(self)
        self._collapse_guard = CollapseGuard(self.policy)
        callbacks = CallbackList([callback, self._event_counter])
        callbacks.model = self  # `init_callback` would initialize the user's callbacks a second time.
        return callbacks

    def train(self) -> None:
        if self._event_counter is None:
            return super().train()
        self._collapse_guard.record_batch(self._event_counter.event_count)
        entry_count = self.action_space.low.size if isinstance(self.action_space, spaces.Box) else 1
        factor = min(self._event_counter.event_count, _MAX_EVENT_COUNT, max(1, _MAX_TOTAL_KL_FACTOR / entry_count))
        if not factor:
            self.rollout_buffer.advantages[:] = 0
        target_kl, self.target_kl = self.target_kl, self.target_kl * max(1, factor)
        self.logger.record("train/kl_limit", target_kl * factor)
        try:
            return super().train()
        finally:
            self.target_kl = target_kl

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_event_counter", "_collapse_guard"]
