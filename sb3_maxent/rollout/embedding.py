"""A frozen random embedding, on which the entropy of images is measured."""

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space_channels_first
from torch.nn import functional

_CHANNELS = 16
_FINAL_SIDE = 12
EMBEDDING_DIM = 8


class RandomEmbedding:
    """
    Random convolutions, then a random projection. The weights depend on the image's shape alone, so entropies
    compare between runs.
    """

    def __init__(self, space: spaces.Box):
        self._channels_first = is_image_space_channels_first(space)
        self._scale = 255.0 if space.dtype == np.uint8 else 1.0
        generator = np.random.default_rng(0)

        def sample_weights(*shape: int) -> th.Tensor:
            return th.as_tensor(generator.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape), dtype=th.float32)

        channels, *sides = space.shape if self._channels_first else np.roll(space.shape, 1).tolist()
        self._pooling = max(1, min(sides) // (2 * _FINAL_SIDE))
        self._kernels = [sample_weights(_CHANNELS, channels, 3, 3), sample_weights(_CHANNELS, _CHANNELS, 3, 3)]
        self._projection = sample_weights(EMBEDDING_DIM, self._convolve(th.zeros(1, *space.shape)).shape[1])

    def _convolve(self, images: th.Tensor) -> th.Tensor:
        maps = images.float()
        maps = functional.avg_pool2d(maps if self._channels_first else maps.permute(0, 3, 1, 2), self._pooling)
        maps = maps / self._scale
        for kernel in self._kernels:
            maps = functional.conv2d(maps, kernel.to(maps.device), stride=2, padding=1).relu()
        return maps.flatten(1)

    def __call__(self, images: th.Tensor) -> th.Tensor:
        """(n, 8) from a batch of images."""
        return self._convolve(images) @ self._projection.T.to(images.device)
