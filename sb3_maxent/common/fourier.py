"""Random Fourier features, with which a small network resolves thin walls and narrow passages."""

import math

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_maxent.spaces.observations import Observations, flatten_observations, get_subspaces

_MIN_PHASE_STD, _MAX_PLANAR_PHASE_STD = 0.5, 10.0


class FourierExtractor(BaseFeaturesExtractor):
    """
    The flattened observation, whose entries should have unit variance, with sines and cosines of random projections.
    The frequencies are log-uniform. The highest falls with the dimension, so that the number of resolved cells stays.

    :param observation_space: a Box, or a Dict of them
    """

    frequencies: th.Tensor

    def __init__(self, observation_space: spaces.Space, frequency_count: int = 48):
        entry_count = spaces.flatdim(observation_space)
        super().__init__(observation_space, entry_count + 2 * frequency_count)
        self._keys = list(get_subspaces(observation_space))
        highest = _MAX_PLANAR_PHASE_STD ** (2 / max(2, entry_count))
        scales = th.logspace(math.log10(_MIN_PHASE_STD), math.log10(highest), frequency_count)
        self.register_buffer("frequencies", th.randn(entry_count, frequency_count) * scales / entry_count**0.5)

    def forward(self, observations: Observations) -> th.Tensor:
        entries = flatten_observations(observations, self._keys)
        phases = entries @ self.frequencies
        return th.cat([entries, phases.sin(), phases.cos()], dim=1)
