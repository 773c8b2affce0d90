"""The inputs that our policies take in place of a plain batch of observations."""

from typing import NamedTuple

import torch as th

from sb3_maxent.spaces.observations import Observations


class Sequences(NamedTuple):
    """
    :param observations: (T, n, ...), or a dict of such
    :param initial_state: (n, S)
    :param episode_starts: (T, n) booleans
    """

    observations: Observations
    initial_state: th.Tensor
    episode_starts: th.Tensor


class CriticInputs(NamedTuple):
    """A batch of observations, the policy's states before them, and the latents that ``advance`` gave for both."""

    observations: Observations
    states: th.Tensor
    latents: th.Tensor
