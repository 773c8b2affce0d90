"""Features that depend only on what the actions control, learned by inverse dynamics (Pathak et al., 2017)."""

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import make_proba_distribution
from torch import nn

from sb3_maxent.common.extractors import ImageExtractor
from sb3_maxent.common.scaling import Scaler
from sb3_maxent.optim.soap import Soap
from sb3_maxent.rollout.storage import Rollout
from sb3_maxent.spaces.actions import get_effective_bounds
from sb3_maxent.spaces.codes import get_channel_axis

FEATURE_COUNT = 8
_HIDDEN_SIZE = 64
_LEARNING_RATE = 3e-3
_CHUNK_LENGTH = 8
_MINIBATCH_SIZE = 256


class ControllableFeatures(nn.Module):
    """
    An encoder, trained so that the features of two consecutive states predict the action between them.

    :param shape: of one state: three axes for an image, and otherwise one
    """

    def __init__(self, shape: tuple[int, ...], action_space: spaces.Space):
        super().__init__()
        self._shape, self._action_space, axis = shape, action_space, get_channel_axis(shape)
        self.scaler = Scaler(tuple(size if axis in (None, index) else 1 for index, size in enumerate(shape)))
        trunk: nn.Module = (
            nn.Sequential(nn.Linear(shape[0], _HIDDEN_SIZE), nn.ReLU())
            if axis is None
            else ImageExtractor(spaces.Box(-1, 1, shape), _HIDDEN_SIZE, channels_last=axis == 2)
        )
        self.encoder = nn.Sequential(trunk, nn.Linear(_HIDDEN_SIZE, FEATURE_COUNT))
        self._distribution = make_proba_distribution(action_space)
        if isinstance(action_space, spaces.Box):
            output: nn.Module = nn.Linear(_HIDDEN_SIZE, action_space.low.size)
        else:
            output = self._distribution.proba_distribution_net(latent_dim=_HIDDEN_SIZE)  # type: ignore[assignment]
        self.predictor = nn.Sequential(nn.Linear(2 * FEATURE_COUNT, _HIDDEN_SIZE), nn.ReLU(), output)
        self.optimizer = Soap(self.parameters(), _LEARNING_RATE)

    def forward(self, states: th.Tensor) -> th.Tensor:
        """(T, n, FEATURE_COUNT) from flat states of shape (T, n, d)."""
        return self.encoder(self.scaler(states.reshape(-1, *self._shape).float())).unflatten(0, states.shape[:2])

    def fit(self, rollout: Rollout, rng: np.random.Generator) -> None:
        """One pass over ``rollout``, in chunks of consecutive steps, so that each state is encoded once."""
        if not self.scaler.count:
            samples = rollout.features.flatten(0, 1)[:: -(-len(rollout) // _MINIBATCH_SIZE)].reshape(-1, *self._shape)
            if (axis := get_channel_axis(self._shape)) is not None:
                samples = samples.movedim(axis + 1, -1)
            self.scaler.update(samples.reshape(-1, *self.scaler.mean.shape))
        chunks = rollout.get_chunk_rows(_CHUNK_LENGTH)
        minibatch_count = min(chunks.shape[1], -(-chunks.numel() // _MINIBATCH_SIZE))
        for columns in np.array_split(rng.permutation(chunks.shape[1]), minibatch_count):
            rows = chunks[:, columns]
            is_transition = rollout.select_rows(rollout.valid & ~rollout.episode_starts, rows[1:])
            if not (is_transition := is_transition & (rows[1:] < len(rollout))).any():
                continue
            features = self(rollout.select_rows(rollout.features, rows))
            outputs = self.predictor(th.cat([features[:-1], features.diff(dim=0)], dim=2)[is_transition])
            self.optimizer.zero_grad()
            self._compute_loss(outputs, rollout.select_rows(rollout.actions, rows[1:])[is_transition]).backward()
            self.optimizer.step()

    def _compute_loss(self, outputs: th.Tensor, actions: th.Tensor) -> th.Tensor:
        if not isinstance(self._action_space, spaces.Box):
            return -self._distribution.proba_distribution(outputs).log_prob(actions.float()).mean()
        low, high = (bound.to(actions) for bound in get_effective_bounds(self._action_space))
        return nn.functional.mse_loss(outputs, 2 * (actions.clamp(low, high) - low) / (high - low + 1e-8) - 1)
