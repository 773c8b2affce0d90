"""The shape of each update's batch."""

import math

from sb3_maxent.mepol import defaults
from sb3_maxent.rollout.trajectories import TrajectoryCollector

_MIN_SHORT_BATCH_STEPS = 2048
# The number of trajectories; and the number of steps to take of each, or None for whole trajectories.
type BatchShape = tuple[int, int | None]


def _round_up(count: float, multiple: int = 1) -> int:
    return math.ceil(count / multiple) * multiple


def _fit_to_trajectory(n_steps: int, remaining_steps: int) -> int:
    """A remainder of under half a rollout is included, since it would be too short for the next update."""
    return remaining_steps if remaining_steps < 1.5 * n_steps else n_steps


def compute_causal_shape(collector: TrajectoryCollector, n_steps: int | None, completed_steps: int) -> BatchShape:
    """:param completed_steps: of the unfinished trajectories"""
    length, n_envs = collector.length, collector.env.num_envs
    n_steps = n_steps or defaults.get_default_rollout_length(collector.env)
    if n_steps >= 2 * length:
        return n_steps // length * n_envs, None
    return n_envs, _fit_to_trajectory(n_steps, length - completed_steps)


def compute_group_shape(
    collector: TrajectoryCollector,
    n_trajectories: int | None,
    group_size: int,
    k: int,
    completed_steps: int,
    remaining_timesteps: int,
    max_overrun: float,
) -> BatchShape:
    """Without ``n_trajectories``, the batch is shortened if it would exceed ``remaining_timesteps`` by too much."""
    length, n_envs, weights = collector.length, collector.env.num_envs, collector.member_weights
    default_count = defaults.get_default_trajectory_count(length, group_size, weights, collector.env)
    count = _round_up(n_trajectories or default_count, n_envs)
    step_count = max(remaining_timesteps, _MIN_SHORT_BATCH_STEPS)
    if n_trajectories or count * length <= step_count + max_overrun:
        return count, None
    count = _round_up(max(step_count / length, group_size), n_envs)
    n_steps = _round_up(max(step_count / n_envs, 4 * k / group_size))
    return count, None if count > n_envs else _fit_to_trajectory(n_steps, length - completed_steps)
