"""Layers that convert a head's raw outputs to action distribution parameters."""

import torch as th
from gymnasium import spaces
from torch import nn

from sb3_maxent.spaces.actions import get_effective_bounds

_MAX_LOG_STD_OFFSET = 1.5
_LOGIT_GAIN = 4.0


class GaussianSquash(nn.Module):
    """
    Maps a head's outputs to the action means, then the log standard deviations relative to the policy's ``log_std``.

    The mean stays within twice the bounds, so actions can saturate while noise still yields unclipped samples.
    The standard deviation depends on the state, since narrow passages need less noise than open areas.
    """

    centre: th.Tensor
    reach: th.Tensor

    def __init__(self, action_space: spaces.Box):
        super().__init__()
        low, high = get_effective_bounds(action_space)
        self.action_range = th.where(high > low, high - low, 1.0)
        self.register_buffer("centre", th.cat([low / 2 + high / 2, th.zeros_like(low)]))
        self.register_buffer("reach", th.cat([self.action_range, th.full_like(low, _MAX_LOG_STD_OFFSET)]))

    def forward(self, outputs: th.Tensor) -> th.Tensor:
        return self.centre + self.reach * outputs.tanh()


class LogitGain(nn.Module):
    """Scales logits so that a gradient step changes a discrete distribution about as much as a Gaussian."""

    gain: th.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("gain", th.tensor(_LOGIT_GAIN))

    def forward(self, outputs: th.Tensor) -> th.Tensor:
        return outputs * self.gain
