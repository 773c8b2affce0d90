"""Checks of spaces and observations."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.spaces.observations import Observations, get_observation_parts


def check_finite_observations(observations: Observations) -> None:
    for part in get_observation_parts(observations):
        # One sum is the quickest test, and can only err by overflowing.
        if part.is_floating_point() and not math.isfinite(part.sum()) and not part.isfinite().all():
            row = int((~part.isfinite()).nonzero()[0, 0])
            raise ValueError(
                f"Environment {row} returned an observation with NaN or infinite values: {part[row]}. Fix the "
                "environment, or replace such values in a wrapper. The policy is unchanged since its last update."
            )


def check_spaces_supported(*checked_spaces: spaces.Space) -> None:
    for space in checked_spaces:
        if isinstance(space, spaces.Dict):
            check_spaces_supported(*space.values())
        elif not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            suggestion = (
                "flatten it with FlattenObservation"
                if isinstance(space, spaces.Tuple)
                else "drop it with FilterObservation"
            )
            raise ValueError(f"{space} is not supported: {suggestion}, from gymnasium.wrappers.")
        elif isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim > 1:
            raise ValueError(f"{space} has {space.nvec.ndim} axes, and SB3 takes one: reshape it in a wrapper.")
        elif np.any(getattr(space, "start", 0)):
            raise ValueError(f"{space} does not start at 0, which SB3 needs: shift it in a wrapper.")


def check_spaces_match(policy: BasePolicy, env: VecEnv, observation_remedy: str | None = None) -> None:
    """The observations must have the shape that the policy takes, with any bounds. The action spaces must be equal."""
    for name, is_match in (
        ("observation_space", _get_layout(policy.observation_space) == _get_layout(env.observation_space)),
        ("action_space", policy.action_space == env.action_space),
    ):
        if not is_match:
            remedy = f"{observation_remedy}, " if observation_remedy and name == "observation_space" else ""
            raise ValueError(
                f"The environment's {name} is {getattr(env, name)}, but the explorer's is {getattr(policy, name)}: "
                f"{remedy}wrap the environment as it was wrapped for pre-training, or pre-train on this one."
            )


def _get_layout(space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return [(key, _get_layout(part)) for key, part in space.items()]
    if not isinstance(space, spaces.Box):
        return space
    # SB3 moves an image's channels to the front by itself.
    if is_image_space(space) and not is_image_space_channels_first(space):
        return (space.shape[2], *space.shape[:2]), True
    return space.shape, is_image_space(space)
