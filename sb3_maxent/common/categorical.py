"""A features extractor for arrays of categorical codes."""

from collections.abc import Sequence

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_maxent.spaces.codes import get_channel_axis, has_integer_range
from sb3_maxent.validation.arguments import check_count

_INITIAL_STD = 0.3


class CategoricalExtractor(BaseFeaturesExtractor):
    """
    Embeds integer codes, such as MiniGrid's 7×7×3 view, for any SB3 policy. Each channel has its own embedding table.
    A cell's embeddings are summed, and all cells pass through a linear layer, LayerNorm and ReLU.

    :param observation_space: an integer Box. Of three axes, the first or the last holds the channels, whichever is
        shorter. Other shapes have one channel.
    :param embedding_dim: of each cell
    :param continuous_channels: indices of channels that hold magnitudes, which scale one learned vector each
    :param normalize_images: the policy's argument of this name. By default SB3 divides a uint8 image by 255.
    """

    code_keys = (None,)  # The observation parts that must not be scaled, as `get_subspaces` names them.
    offsets: th.Tensor
    code_channels: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Box,
        features_dim: int = 128,
        embedding_dim: int = 4,
        continuous_channels: Sequence[int] = (),
        normalize_images: bool = True,
    ):
        check_count("features_dim", features_dim)
        check_count("embedding_dim", embedding_dim)
        super().__init__(observation_space, features_dim)
        if not has_integer_range(observation_space):
            raise ValueError(
                f"{observation_space} does not hold codes: CategoricalExtractor needs an integer Box with at most "
                "65,536 values. Declare such bounds, and do not normalize the observations."
            )
        self._channel_axis = get_channel_axis(observation_space.shape)
        self._channel_count = 1 if self._channel_axis is None else observation_space.shape[self._channel_axis]
        self._continuous_channels = sorted(set(continuous_channels))
        code_channels = [index for index in range(self._channel_count) if index not in continuous_channels]
        if not code_channels or len(code_channels) + len(self._continuous_channels) > self._channel_count:
            raise ValueError(
                f"continuous_channels={continuous_channels!r} is invalid: use indices below {self._channel_count}, "
                "and leave at least one channel of codes."
            )
        self._scale = 255.0 if normalize_images and is_image_space(observation_space) else 1.0
        self._low = int(observation_space.low.min())
        self._level_count = int(observation_space.high.max()) - self._low + 1
        self.register_buffer("code_channels", th.tensor(code_channels), persistent=False)
        self.register_buffer("offsets", th.arange(len(code_channels))[:, None] * self._level_count, persistent=False)
        self.table = nn.Parameter(th.randn(len(code_channels) * self._level_count, embedding_dim) * _INITIAL_STD)
        if self._continuous_channels:
            self.directions = nn.Parameter(th.zeros(len(self._continuous_channels), embedding_dim))
        cell_count = observation_space.low.size // self._channel_count
        self.net = nn.Sequential(
            nn.Linear(cell_count * embedding_dim, features_dim), nn.LayerNorm(features_dim), nn.ReLU()
        )

    def forward(self, observations: th.Tensor) -> th.Tensor:
        channels = observations.movedim(-1, 1) if self._channel_axis == 2 else observations
        values = channels.reshape(observations.shape[0], self._channel_count, -1) * self._scale - self._low
        codes = (values.index_select(1, self.code_channels) + 0.5).long() + self.offsets
        cells = (
            self.table.T.contiguous()
            .index_select(1, codes.flatten())
            .unflatten(1, codes.shape)
            .sum(dim=2)
            .transpose(0, 1)
        )
        if self._continuous_channels:
            cells = cells + self.directions.T @ (values[:, self._continuous_channels] / self._level_count - 0.5)
        return self.net(cells.flatten(1))
