"""Call callbacks at intervals, and update their counters as if they had been called at every step."""

import math
from typing import Any

from stable_baselines3.common import callbacks
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback, EveryNTimesteps, ProgressBarCallback

_DEFAULT_INTERVAL = 100
# These methods have no effect between the steps that their callbacks' attributes specify.
_PERIODIC_HOOKS = [cls._on_step for cls in (EvalCallback, CheckpointCallback, EveryNTimesteps, ProgressBarCallback)]


class CallbackScheduler:
    """:param interval: the maximum steps between calls; None for 100, or for no limit if all callbacks are periodic"""

    def __init__(self, callback: callbacks.BaseCallback, n_envs: int, interval: int | None):
        self._callbacks, self._n_envs = _flatten_callbacks(callback), n_envs
        self.active_callbacks = [child for child in self._callbacks if not _is_no_op(child)]
        are_periodic = all(type(child)._on_step in _PERIODIC_HOOKS for child in self.active_callbacks)
        self._interval = _DEFAULT_INTERVAL if interval is None and not are_periodic else interval

    def count_steps_until_due(self, num_timesteps: int) -> float:
        delays = [math.inf]
        for child in self.active_callbacks:
            periods = [self._interval, *(value for name, value in vars(child).items() if name.endswith("_freq"))]
            delays += [period - child.n_calls % period for period in periods if isinstance(period, int) and period > 0]
            if isinstance(child, EveryNTimesteps):
                delays.append(math.ceil((child.last_time_trigger + child.n_steps - num_timesteps) / self._n_envs))
            if isinstance(child, callbacks.StopTrainingOnMaxEpisodes):
                delays.append((child._total_max_episodes - child.n_episodes) // self._n_envs)
        return max(min(delays), 1)

    def advance_counters(self, n_steps: int, n_episodes: int) -> None:
        """Add ``n_steps`` and ``n_episodes``, during which no callback was called, to the callbacks' counters."""
        for child in self._callbacks:
            child.n_calls += n_steps
            if isinstance(child, ProgressBarCallback):
                child.pbar.update(n_steps * self._n_envs)
            if isinstance(child, callbacks.StopTrainingOnMaxEpisodes):
                child.n_episodes += n_episodes


def has_reward_modifier(callback: Any) -> bool:
    """:param callback: as ``learn`` takes it"""
    children = _flatten_callbacks(callbacks.CallbackList(callback if isinstance(callback, list) else [callback]))
    return any(getattr(child, "modifies_rewards", False) for child in children)


def _flatten_callbacks(callback: callbacks.BaseCallback) -> list[callbacks.BaseCallback]:
    children = callback.callbacks if isinstance(callback, callbacks.CallbackList) else []
    return [callback, *(descendant for child in children for descendant in _flatten_callbacks(child))]


def _is_no_op(callback: callbacks.BaseCallback) -> bool:
    is_empty = type(callback) is callbacks.ConvertCallback and callback.callback is None
    return is_empty or type(callback) is callbacks.CallbackList
