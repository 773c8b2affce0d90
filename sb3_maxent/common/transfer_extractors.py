"""Features extractors that hold an explorer's extractor inside another policy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_maxent.common.scaling import ScaledExtractor
from sb3_maxent.spaces.observations import Observations, flatten_observations, get_subspaces


class ExplorerExtractor(ScaledExtractor):
    """An explorer's input scaling and extractor, for the ``policy_kwargs`` of any SB3 policy."""

    def __init__(self, observation_space: spaces.Space, extractor_class: type, extractor_kwargs: dict[str, Any]):
        super().__init__(observation_space, extractor_class(observation_space, **extractor_kwargs))


class MappedExtractor(BaseFeaturesExtractor):
    """
    The features of an explorer's observation, followed by the task's other entries.

    :param columns: the index of each entry of ``source_space``, with both spaces one-hot encoded and flattened
    :param source_kwargs: for the ``ExplorerExtractor`` of ``source_space``
    """

    columns: th.Tensor
    other_columns: th.Tensor

    def __init__(
        self, observation_space: spaces.Space, source_space: spaces.Space, columns: Sequence[int], **source_kwargs: Any
    ):
        source = ExplorerExtractor(source_space, **source_kwargs)
        other_columns = np.setdiff1d(np.arange(spaces.flatdim(observation_space)), columns)
        super().__init__(observation_space, source.features_dim + len(other_columns))
        self.source, self._keys = source, list(get_subspaces(observation_space))
        self._source_shapes = {
            key: part.shape if isinstance(part, spaces.Box) else (spaces.flatdim(part),)
            for key, part in get_subspaces(source_space).items()
        }
        self.register_buffer("columns", th.tensor(columns), persistent=False)
        self.register_buffer("other_columns", th.tensor(other_columns), persistent=False)

    def forward(self, observations: Observations) -> th.Tensor:
        entries, shapes = flatten_observations(observations, self._keys), self._source_shapes
        blocks = entries.index_select(1, self.columns).split([math.prod(shape) for shape in shapes.values()], dim=1)
        source = {key: block.reshape(-1, *shapes[key]) for key, block in zip(shapes, blocks, strict=True)}
        return th.cat([self.source(source.get(None, source)), entries.index_select(1, self.other_columns)], dim=1)
