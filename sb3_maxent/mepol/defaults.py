"""Default settings that depend on the environment."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.spaces.observations import get_subspaces
from sb3_maxent.vec_env.batch import EnvIdOrFactory, make_env_batch
from sb3_maxent.wrappers.horizon import find_horizon
from sb3_maxent.wrappers.members import find_member_weights

DEFAULT_GROUP_SIZE = 5
CAUSAL_LOGIT_GAIN = 1.0
_CAUSAL_ENV_COUNT = _MIN_ROLLOUT_LENGTH = 32
_MAX_GROUP_TRAJECTORY_LENGTH = 400
_TRAJECTORY_COUNT_LIMITS = (10, 50)
_MAX_GROUPS_FOR_MEMBERS = 20
_JOINT_COUNT_THRESHOLD = 4
_MAX_ENTRIES_PER_BATCH = 8_000_000


class DefaultHyperparameters(NamedTuple):
    """
    :param gamma: None to derive it from the features' rate of change
    :param gae_lambda: None to derive it from ``gamma``, like ``clip_range``
    :param net_arch: None for the policy's own default
    """

    steps_per_batch: int
    learning_rate: float
    gamma: float | None
    gae_lambda: float | None = None
    k: int = 8
    n_epochs: int = 1
    minibatch_count: int = 12
    clip_range: float | None = None
    action_penalty: float = 3e-4
    ent_coef: float = 0.0
    net_arch: tuple[int, ...] | None = None


def _has_many_joints(action_space: spaces.Space) -> bool:
    return isinstance(action_space, spaces.Box) and action_space.low.size >= _JOINT_COUNT_THRESHOLD


def get_default_hyperparameters(action_space: spaces.Space, is_causal: bool = False) -> DefaultHyperparameters:
    """With many joints, one action affects only the next few intrinsic rewards, and gaits need many small updates."""
    is_box, has_many_joints = isinstance(action_space, spaces.Box), _has_many_joints(action_space)
    if not is_causal:
        return DefaultHyperparameters(*((5_000, 3e-3, 0.9) if has_many_joints else (20_000, 1e-2, None)))
    values = DefaultHyperparameters(1024, 1e-2, 0.98, 0.9, k=30, n_epochs=2, minibatch_count=4, clip_range=0.2)
    if has_many_joints:
        return values._replace(
            steps_per_batch=4096, learning_rate=3e-3, gamma=0.99, gae_lambda=0.85, k=16, n_epochs=4, net_arch=(128, 128)
        )
    return values if is_box else values._replace(action_penalty=1e-3, ent_coef=0.02)


def get_default_rollout_length(env: VecEnv) -> int:
    steps_per_batch = get_default_hyperparameters(env.action_space, is_causal=True).steps_per_batch
    return max(_MIN_ROLLOUT_LENGTH, -(-steps_per_batch // env.num_envs))


def infer_intrinsic_reward(arguments: Mapping[str, Any]) -> str:
    """The reward that an explorer's constructor ``arguments`` name or imply, or else "auto"."""
    if (intrinsic_reward := arguments.get("intrinsic_reward", "auto")) != "auto":
        return intrinsic_reward
    if arguments.get("n_trajectories") or arguments.get("group_size") or arguments.get("gradient") == "importance":
        return "group"
    return "causal" if arguments.get("n_steps") or arguments.get("window_length") else "auto"


def select_intrinsic_reward(env: VecEnv, trajectory_length: int | None) -> str:
    """
    Groups measure at least as well, in less time, on a class of environments whose members can be pinned, and on short
    trajectories with a few continuous actions and no image.
    """
    has_few_joints = isinstance(env.action_space, spaces.Box) and not _has_many_joints(env.action_space)
    has_image = any(len(part.shape or ()) == 3 for part in get_subspaces(env.observation_space).values())
    is_short = (trajectory_length or find_horizon(env) or 0) <= _MAX_GROUP_TRAJECTORY_LENGTH
    is_class = find_member_weights(env) is not None
    return "group" if is_class or (has_few_joints and is_short and not has_image) else "causal"


class DefaultSchedule(LinearSchedule):
    """The default learning rate. Unlike a user's schedule, it restarts at a lower value when training is extended."""


def get_default_trajectory_count(length: int, group_size: int, member_weights: np.ndarray | None, env: VecEnv) -> int:
    member_count = 1 if member_weights is None else np.count_nonzero(member_weights)
    count = np.clip(get_default_hyperparameters(env.action_space).steps_per_batch // length, *_TRAJECTORY_COUNT_LIMITS)
    # An update holds about 25 float32 copies of each entry. Images are smaller, since a CNN encodes them first.
    boxes = [space for space in get_subspaces(env.observation_space).values() if isinstance(space, spaces.Box)]
    entry_count = sum(spaces.flatdim(box) for box in boxes if not is_image_space(box))
    count = min(count, max(1, _MAX_ENTRIES_PER_BATCH // max(1, entry_count * length)))
    return int(max(-(-count // group_size), min(member_count, _MAX_GROUPS_FOR_MEMBERS)) * group_size)


def get_default_env_count(
    env: EnvIdOrFactory, intrinsic_reward: str, n_trajectories: int | None, length: int | None, group_size: int | None
) -> int:
    """One environment per trajectory. ``intrinsic_reward`` is the result of ``infer_intrinsic_reward``."""
    if n_trajectories is not None:
        return n_trajectories
    with closing(make_env_batch(env, 1)) as probe_env:
        if (length := length or find_horizon(probe_env)) is None:
            return 1  # TrajectoryCollector raises the error for a missing length.
        if (select_intrinsic_reward(probe_env, length) if intrinsic_reward == "auto" else intrinsic_reward) == "causal":
            return _CAUSAL_ENV_COUNT
        weights = find_member_weights(probe_env)
        return get_default_trajectory_count(length, group_size or DEFAULT_GROUP_SIZE, weights, probe_env)
