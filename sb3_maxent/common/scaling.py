"""Scaling a policy's inputs to unit variance."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_maxent.spaces.observations import get_subspaces

_CLIP_LIMIT = 10.0


class Scaler(nn.Module):
    """clip((x − mean) × gain, low, high). It is the identity until ``update`` is called."""

    mean: th.Tensor
    gain: th.Tensor
    low: th.Tensor
    high: th.Tensor
    moments: th.Tensor
    count: th.Tensor

    def __init__(self, shape: tuple[int, ...], subtract_mean: bool = True):
        super().__init__()
        self.subtract_mean = subtract_mean
        float_max = th.finfo(th.float32).max
        for name, value in {"mean": 0.0, "gain": 1.0, "low": -float_max, "high": float_max}.items():
            self.register_buffer(name, th.full(shape, value))
        self.register_buffer("moments", th.zeros((2, *shape)))
        self.register_buffer("count", th.zeros((), dtype=th.int64))

    def forward(self, values: th.Tensor) -> th.Tensor:
        return ((values - self.mean) * self.gain).clamp(self.low, self.high)

    @th.no_grad()
    def update(self, values: th.Tensor) -> None:
        """Update the running mean and variance with ``values`` (n, *shape), and scale by them."""
        self.count += len(values)
        weight = len(values) / self.count.item()
        # Reductions are much faster along the last axis when there are few features.
        values = values.float().movedim(0, -1).contiguous()
        mean, variance = self.moments
        # Subtracting the first value gives a constant input a variance of exactly zero.
        deviations = values - values[..., :1]
        mean_deviation = deviations.mean(dim=-1)
        delta = values[..., 0] + mean_deviation - mean
        batch_variance = (deviations - mean_deviation[..., None]).square().mean(dim=-1)
        variance.copy_((1 - weight) * variance + weight * batch_variance + weight * (1 - weight) * delta * delta)
        mean += weight * delta
        if self.subtract_mean:
            self.mean.copy_(mean)
        self.gain.copy_(th.where(variance > 0, variance.rsqrt(), 1.0))
        self.low.fill_(-_CLIP_LIMIT)
        self.high.fill_(_CLIP_LIMIT)

    @th.no_grad()
    def fold_normalization(self, mean: th.Tensor, std: th.Tensor, clip: float | th.Tensor) -> None:
        """Compose this scaler with clip((x − mean) / std, ±clip), so that its input becomes the raw x."""
        self.low.copy_(th.maximum(self.low, (-clip - self.mean) * self.gain))
        self.high.copy_(th.minimum(self.high, (clip - self.mean) * self.gain))
        self.mean.copy_(mean + std * self.mean)
        self.gain /= std
        self.moments.copy_(th.stack([mean + std * self.moments[0], std * std * self.moments[1]]))


class ScaledExtractor(BaseFeaturesExtractor):
    """
    Scales each Box in an observation (images by channel, and codes not at all), and passes the result to ``extractor``.

    :param scalers: of another extractor, to share its statistics
    """

    def __init__(
        self, observation_space: spaces.Space, extractor: BaseFeaturesExtractor, scalers: nn.ModuleList | None = None
    ):
        super().__init__(observation_space, extractor.features_dim)
        self.extractor = extractor
        self.has_parameters = next(extractor.parameters(), None) is not None
        shapes = {
            key: (space.shape[0], 1, 1) if is_image_space(space) else space.shape
            for key, space in get_subspaces(observation_space).items()
            if isinstance(space, spaces.Box) and key not in getattr(extractor, "code_keys", ())
        }
        # A list, since observation keys need not be valid module names.
        self.scalers = nn.ModuleList(map(Scaler, shapes.values())) if scalers is None else scalers
        self._named_scalers: list[tuple[Any, Any]] = list(zip(shapes, self.scalers, strict=True))

    def get_named_scalers(self) -> list[tuple[Any, Scaler]]:
        """Each scaler with its key in a Dict observation; the key is None for other observations."""
        return self._named_scalers

    def forward(self, observations: Any) -> th.Tensor:
        for key, scaler in self._named_scalers:
            observations = scaler(observations) if key is None else {**observations, key: scaler(observations[key])}
        return self.extractor(observations)
