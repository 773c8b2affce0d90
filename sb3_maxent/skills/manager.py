"""A policy for managers whose range sensors rotate with the robot."""

import math
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_maxent.common.module_files import ModuleFileMixin
from sb3_maxent.validation.arguments import check_count

# The gains give both features a standard deviation of about 1 on Gather.
_LINEAR_GAIN, _PROXIMITY_EXPONENT, _PROXIMITY_GAIN = 5.0, 6, 20.0


def rotate_sensor_readings(rings: th.Tensor, headings: th.Tensor) -> th.Tensor:
    """
    Rotate the sensor readings to heading 0, with linear interpolation between adjacent bins.

    :param rings: shape (n, rings, bins), anticlockwise
    :param headings: in radians, shape (n,)
    """
    n_bins = rings.shape[2]
    fractional_bin_indices = th.arange(n_bins, device=rings.device) - headings[:, None, None] * (n_bins / math.tau)
    lower_indices = fractional_bin_indices.floor()
    lower, upper = (rings.gather(2, ((lower_indices.long() + i) % n_bins).expand_as(rings)) for i in (0, 1))
    return th.lerp(lower, upper, fractional_bin_indices - lower_indices)


class CompassExtractor(BaseFeaturesExtractor):
    """
    For observations that start with cos θ and sin θ, and end with rings of readings from 0 (no object) to 1 (contact).
    Each ring is rotated to the world frame, and so is its sixth power, which emphasizes nearby objects.

    :param n_bins: the number of readings per ring, evenly spaced and anticlockwise
    """

    def __init__(self, observation_space: spaces.Space, n_rings: int = 2, n_bins: int = 10):
        check_count("n_rings", n_rings)
        check_count("n_bins", n_bins)
        size, n_readings = spaces.flatdim(observation_space), n_rings * n_bins
        if not isinstance(observation_space, spaces.Box) or size < 2 + n_readings:
            raise ValueError(
                f"{observation_space} is not a Box with a heading and n_rings={n_rings} × n_bins={n_bins} readings: "
                "set n_rings and n_bins in features_extractor_kwargs, or use 'MlpPolicy'."
            )
        super().__init__(observation_space, size + n_readings)
        self._split_sizes, self._ring_shape = [size - n_readings, n_readings], (n_rings, n_bins)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        body, readings = observations.flatten(1).split(self._split_sizes, dim=1)
        low, high = readings.aminmax()
        if low < 0 or high > 1:
            raise ValueError(f"Readings range from {low:.3g} to {high:.3g}: expected 0 to 1, without VecNormalize.")
        rings = readings.unflatten(1, self._ring_shape)
        scaled = th.cat([_LINEAR_GAIN * rings, _PROXIMITY_GAIN * rings**_PROXIMITY_EXPONENT], dim=1)
        return th.cat([body, rotate_sensor_readings(scaled, th.atan2(body[:, 1], body[:, 0])).flatten(1)], dim=1)


class ManagerPolicy(ModuleFileMixin, ActorCriticPolicy):
    """SB3's actor-critic with ReLUs over a ``CompassExtractor`` (ours), since skills move in fixed directions."""

    def __init__(self, *args: Any, **kwargs: Any):
        defaults: dict[str, Any] = {"features_extractor_class": CompassExtractor, "activation_fn": th.nn.ReLU}
        super().__init__(*args, **(defaults | kwargs))
