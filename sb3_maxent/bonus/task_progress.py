"""The bonus' scale and decay, from the task's rewards. The rules are ours."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

_MIN_CALIBRATION_REWARDS, _MIN_CALIBRATION_STEPS = 1000, 32
_MIN_EPISODE_COUNT = 10
_INITIAL_EPISODE_COUNT = 5
_PEAK_FRACTION = 0.02
_NOISE_FACTOR = 10.0


@dataclass
class RewardSummary:
    """
    Built-in types only, since the model saves it.

    :param typical: the median reward of the first steps
    :param noise: the median absolute difference between consecutive rewards of those steps
    :param sparsity: (1 − their autocorrelation)²: 1 for constant rewards and action costs, and near 0 for dense rewards
    :param peak: the largest excess of any reward over ``typical``, if it is beyond the noise; otherwise None
    :param initial_returns: of the first episodes
    :param recent_returns: of the latest episodes, less what a policy gains by avoiding ``noise``, like ``best_return``
    """

    is_calibrated: bool = False
    typical: float = 0.0
    noise: float = 0.0
    sparsity: float = 1.0
    peak: float | None = None
    initial_returns: list[float] = field(default_factory=list)
    recent_returns: list[float] = field(default_factory=list)
    best_return: float | None = None


class TaskProgress:
    """Updates ``summary`` from the unnormalized rewards of ``env_count`` environments."""

    def __init__(self, summary: RewardSummary, env_count: int):
        self.summary, self._first_rewards = summary, list[np.ndarray]()
        self._returns, self._start_steps = np.zeros(env_count), np.zeros(env_count, dtype=np.int64)
        self._step_count, self._highest_reward = 0, -np.inf

    def restart_episodes(self) -> None:
        self._returns[:], self._start_steps[:] = 0, self._step_count

    def record_step(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        summary, self._step_count = self.summary, self._step_count + 1
        self._returns += rewards
        self._highest_reward = max(self._highest_reward, *rewards.tolist())
        if not summary.is_calibrated:
            self._first_rewards.append(rewards.copy())
            if len(self._first_rewards) >= max(_MIN_CALIBRATION_STEPS, _MIN_CALIBRATION_REWARDS / len(rewards)):
                self._calibrate()
                summary.is_calibrated, self._first_rewards = True, []
        for row in dones.nonzero()[0].tolist():
            episode_return, length = self._returns.item(row), self._step_count - self._start_steps.item(row)
            self._returns[row], self._start_steps[row] = 0, self._step_count
            if len(summary.initial_returns) < max(_INITIAL_EPISODE_COUNT, len(rewards)):
                summary.initial_returns.append(episode_return)
            if summary.is_calibrated:
                summary.recent_returns.append(net_return := episode_return - 2 * summary.noise * length)
                del summary.recent_returns[: -max(_MIN_EPISODE_COUNT, 2 * len(rewards))]
                summary.best_return = (
                    net_return if summary.best_return is None else max(summary.best_return, net_return)
                )

    def _calibrate(self) -> None:
        rewards, summary = np.array(self._first_rewards, dtype=np.float64), self.summary
        summary.typical = float(np.median(rewards))
        summary.noise = float(np.median(np.abs(np.diff(rewards, axis=0))))
        centered = np.clip(rewards, *np.quantile(rewards, [0.1, 0.9]))
        centered -= centered.mean()
        is_constant = not np.ptp(centered)
        correlation = 0.0 if is_constant else (centered[1:] * centered[:-1]).mean() / np.square(centered).mean()
        summary.sparsity = float(1 - np.clip(correlation, 0, 1)) ** 2

    def compute_scale(self, normalize: Callable[[np.ndarray], np.ndarray]) -> float:
        """
        The bonus' standard deviation: enough to outweigh step and action costs, or else a fraction of the peak reward.

        :param normalize: converts rewards to the learner's units
        """
        summary = self.summary
        if not summary.is_calibrated and len(self._first_rewards) > 1:
            self._calibrate()
        if (excess := self._highest_reward - summary.typical) > _NOISE_FACTOR * summary.noise:
            summary.peak = max(summary.peak or 0.0, excess)
        costs = abs(summary.typical), _NOISE_FACTOR * summary.noise
        *costs_in_units, peak = normalize(np.array([*costs, summary.peak or float(not any(costs))])).tolist()
        return summary.sparsity * max(*costs_in_units, _PEAK_FRACTION * peak)

    def compute_solved_fraction(self) -> float:
        """Each recent episode counts from 0 at the initial return to 1 halfway from there to the best return."""
        summary = self.summary
        if summary.best_return is None:
            return 0.0
        initial = 0.0 if summary.typical == summary.noise == 0 else float(np.quantile(summary.initial_returns, 0.25))
        if summary.best_return <= initial:
            return 0.0
        fractions = 2 * (np.array(summary.recent_returns) - initial) / (summary.best_return - initial)
        return float(fractions.clip(0, 1).mean())
