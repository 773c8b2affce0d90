"""The trunk that both heads share."""

from collections.abc import Sequence

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor, create_mlp
from torch import nn

from sb3_maxent.common.scaling import Scaler

PAPER_TRUNK = (120, 100, 80, 60)


class ScaledFlattenExtractor(FlattenExtractor):
    """The default first stage: observations standardized with statistics from the replay buffer."""

    def __init__(self, observation_space: spaces.Space):
        super().__init__(observation_space)
        self.scaler = Scaler((self.features_dim,))

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.scaler(self.flatten(observations))


class DualHeadExtractor(BaseFeaturesExtractor):
    """
    An MLP over an observation and an action, whose features are the input of a Q head and a state-change head.

    :param action_space: None omits the action input, for heads with one output per action
    :param extractor: maps the observation to a vector first. The default scales and flattens it.
    :param net_arch: the layers' widths
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space | None = None,
        extractor: nn.Module | None = None,
        net_arch: Sequence[int] = PAPER_TRUNK,
        activation_fn: type[nn.Module] = nn.ReLU,
    ):
        extractor = ScaledFlattenExtractor(observation_space) if extractor is None else extractor
        input_dim: int = extractor.features_dim  # type: ignore[assignment]
        if action_space is not None:
            is_discrete = isinstance(action_space, spaces.Discrete)
            input_dim += spaces.flatdim(action_space) if is_discrete else get_action_dim(action_space)
        super().__init__(observation_space, (input_dim, *net_arch)[-1])
        self.extractor = extractor
        self.layers = nn.Sequential(*create_mlp(input_dim, -1, list(net_arch), activation_fn))

    def forward(self, observations: th.Tensor, actions: th.Tensor | None = None) -> th.Tensor:
        """:param actions: (n, A), one-hot if discrete; or (n, choices, A) for features of shape (n, choices, F)"""
        features = self.extractor(observations)
        if actions is not None:
            if actions.ndim == 3:
                features = features[:, None].expand(-1, actions.shape[1], -1)
            features = th.cat([features, actions], dim=-1)
        return self.layers(features)
