"""Choosing where a policy runs."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_maxent.spaces.observations import get_subspaces


def resolve_device(device: th.device | str, observation_space: spaces.Space) -> th.device | str:
    """Resolve "auto" to the CPU unless the policy sees images, since a small network is slower on a GPU."""
    sees_images = any(is_image_space(part, normalized_image=True) for part in get_subspaces(observation_space).values())
    return "cpu" if device == "auto" and not sees_images else device
