"""Features extractors for images of any size. SB3's NatureCNN needs at least 36 × 36 pixels, and is slow on a CPU."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from sb3_maxent.common.categorical import CategoricalExtractor
from sb3_maxent.spaces.codes import can_hold_codes, find_continuous_channels
from sb3_maxent.spaces.observations import get_subspaces

_MAX_FEATURE_MAP_SIZE = 5
_MAX_CHANNELS = 4


def is_float_channels_last(space: spaces.Space) -> bool:
    """Whether ``space`` holds channels-last images that SB3 does not transpose, because they are not uint8."""
    if not isinstance(space, spaces.Box) or len(space.shape) != 3 or is_image_space(space):
        return False
    return space.shape[2] < min(space.shape[:2]) and (space.shape[2] <= _MAX_CHANNELS or space.shape[0] > _MAX_CHANNELS)


def add_image_layout(policy: str | type, space: spaces.Space, policy_kwargs: dict[str, Any] | None) -> dict[str, Any]:
    """
    Add ``channels_last`` to the arguments of a new model's default ``ImageExtractor``, if ``space`` needs it.
    A loaded model keeps its saved arguments.
    """
    policy_kwargs = policy_kwargs or {}
    is_cnn = policy.startswith("Cnn") if isinstance(policy, str) else "Cnn" in policy.__name__
    if not is_cnn or "features_extractor_class" in policy_kwargs or not is_float_channels_last(space):
        return policy_kwargs
    extractor_kwargs = {"channels_last": True, **(policy_kwargs.get("features_extractor_kwargs") or {})}
    return {**policy_kwargs, "features_extractor_kwargs": extractor_kwargs}


def add_code_extractors(env: VecEnv, policy_kwargs: dict[str, Any]) -> dict[str, Any]:
    """Select ``CategoricalExtractor`` for grids of codes. If the space could hold one, ``env`` is reset to find out."""
    candidates = {key: part for key, part in get_subspaces(env.observation_space).items() if can_hold_codes(part)}
    if not candidates or {"features_extractor_class", "features_extractor_kwargs"} & set(policy_kwargs):
        return policy_kwargs
    observations: Any = env.reset()
    arguments = {}
    for key, space in candidates.items():
        if (
            channels := find_continuous_channels(space, observations if key is None else observations[key])
        ) is not None:
            normalize_images = policy_kwargs.get("normalize_images", True)
            arguments[key] = {"continuous_channels": channels, "normalize_images": normalize_images}
    if not arguments:
        return policy_kwargs
    extractor_class, kwargs = (
        (CategoricalExtractor, arguments[None]) if None in arguments else (DictExtractor, {"code_kwargs": arguments})
    )
    return {**policy_kwargs, "features_extractor_class": extractor_class, "features_extractor_kwargs": kwargs}


class ImageExtractor(BaseFeaturesExtractor):
    """
    Strided convolutions, until the feature map is at most 5 × 5, then a linear layer.

    :param normalized_image: accepted as by SB3's NatureCNN. Float images are always allowed.
    :param channels_last: whether images have shape (height, width, channels). SB3 transposes only uint8 images.
    """

    def __init__(
        self,
        observation_space: spaces.Box,
        features_dim: int = 64,
        normalized_image: bool = False,
        channels_last: bool = False,
    ):
        super().__init__(observation_space, features_dim)
        if not is_image_space(observation_space, normalized_image=True):
            raise ValueError(f"{observation_space} is not a (channels, height, width) image: use 'MlpPolicy'.")
        self.channels_last = channels_last
        channels, *map_shape = np.roll(observation_space.shape, int(channels_last)).tolist()
        stride = max(1, min(map_shape) // 20)
        layers = [nn.Conv2d(channels, 16, stride + 2, stride, padding=1), nn.ReLU()]
        channels, map_shape = 16, [size // stride for size in map_shape]
        while max(map_shape) > _MAX_FEATURE_MAP_SIZE:
            layers += [nn.Conv2d(channels, 32, 3, stride=2, padding=1), nn.ReLU()]
            channels, map_shape = 32, [(size + 1) // 2 for size in map_shape]
        projection = nn.Linear(channels * map_shape[0] * map_shape[1], features_dim)
        self.net = nn.Sequential(*layers, nn.Flatten(), projection, nn.ReLU())

    def forward(self, observations: th.Tensor) -> th.Tensor:
        images = observations.movedim(-1, 1) if self.channels_last else observations
        # In this memory format, a training step on the CPU takes about a quarter less time.
        return self.net(images.contiguous(memory_format=th.channels_last))


class DictExtractor(BaseFeaturesExtractor):
    """
    Concatenates the features of a Dict observation: images pass through an ``ImageExtractor``, others are flattened.

    :param cnn_output_dim: feature count of each image, as for SB3's CombinedExtractor
    :param normalized_image: whether a float Box with three axes counts as an image
    :param code_kwargs: for each key that holds codes, the arguments of its ``CategoricalExtractor``
    """

    def __init__(
        self,
        observation_space: spaces.Dict,
        cnn_output_dim: int = 64,
        normalized_image: bool = False,
        code_kwargs: dict[str, dict[str, Any]] | None = None,
    ):
        if not isinstance(observation_space, spaces.Dict):
            raise ValueError(f"{observation_space} is not a Dict: use 'MlpPolicy' or 'CnnPolicy'.")

        def make_extractor(key: str, subspace: Any) -> BaseFeaturesExtractor:
            if code_kwargs and key in code_kwargs:
                return CategoricalExtractor(subspace, **code_kwargs[key])
            if isinstance(subspace, spaces.Box) and is_image_space(subspace, normalized_image=normalized_image):
                return ImageExtractor(subspace, cnn_output_dim, channels_last=is_float_channels_last(subspace))
            return FlattenExtractor(subspace)

        extractors = [make_extractor(key, subspace) for key, subspace in observation_space.items()]
        super().__init__(observation_space, sum(extractor.features_dim for extractor in extractors))
        self._keys, self.extractors = list(observation_space), nn.ModuleList(extractors)
        self.code_keys = list(code_kwargs or ())

    def forward(self, observations: dict[str, th.Tensor]) -> th.Tensor:
        return th.cat([extract(observations[key]) for key, extract in zip(self._keys, self.extractors, strict=True)], 1)
