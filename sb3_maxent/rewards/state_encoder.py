"""Reducing wide features to a few columns, by a method that follows from the first rollout."""

import hashlib
import io
import math
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_maxent.rewards.controllable import FEATURE_COUNT, ControllableFeatures
from sb3_maxent.rollout.features import EntropyFeatures
from sb3_maxent.rollout.storage import Rollout
from sb3_maxent.spaces.codes import get_channel_axis

_MAX_NARROW_WIDTH = 32
_MAX_RAW_WIDTH = 256
_MIN_REPEAT_FRACTION = 0.1
_MIN_NOISE_CHANGE_FRACTION = 0.4
_NOISE_STANDARD_ERRORS = 5.0
_MAX_NOISE_CORRELATION = 0.3
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class EncodedStates(NamedTuple):
    """The values, shape (T, n, d), and the types of their columns as in ``EntropyFeatures``."""

    values: np.ndarray
    is_categorical: np.ndarray
    is_integer: np.ndarray


def find_noise_columns(states: np.ndarray) -> np.ndarray:
    """
    Which columns change at most steps, and have no significant correlation with their previous value; shape (d,).

    :param states: (T, n, d)
    """
    is_noise = (states[1:] != states[:-1]).sum(axis=(0, 1)) > _MIN_NOISE_CHANGE_FRACTION * states[1:, :, 0].size
    centered = states[..., is_noise] - states[..., is_noise].mean(axis=(0, 1), dtype=np.float64)
    if centered.size:
        correlations = (centered[1:] * centered[:-1]).mean(axis=(0, 1)) / np.square(centered).mean(axis=(0, 1))
        limit = min(_NOISE_STANDARD_ERRORS / states[1:, :, 0].size ** 0.5, _MAX_NOISE_CORRELATION)
        is_noise[is_noise] = np.abs(correlations) < limit
    return is_noise


def hash_states(states: np.ndarray) -> np.ndarray:
    """(T, n) 48-bit labels, which float64 represents exactly, from (T, n, d) states."""
    rows = np.ascontiguousarray(states).reshape(-1, states.shape[2])
    labels = [int.from_bytes(hashlib.blake2b(row, digest_size=6).digest()) for row in rows]
    return np.array(labels).reshape(states.shape[:2])


def hash_contents(images: np.ndarray) -> np.ndarray:
    """(N,) 48-bit labels of the set of distinct cells in each of (N, ...) images, wherever those cells are."""
    channels = np.moveaxis(images, (get_channel_axis(images.shape[1:]) or 0) + 1, 0)
    cells = np.zeros((len(images), channels[0, 0].size), dtype=np.uint64)
    for channel in channels:
        cells = (cells + channel.astype(np.float32).view(np.uint32).reshape(cells.shape) + 1) * _HASH_MULTIPLIER
        cells ^= cells >> 29
    cells.sort(axis=1)
    cells[:, 1:] *= cells[:, 1:] != cells[:, :-1]
    return (cells.sum(axis=1) >> 16).astype(np.int64)


class StateEncoder:
    """
    Up to 32 features are used as they are. Of wider ones, the columns of white noise are removed. The rest are counted
    if states repeat exactly; or else used as they are, if they are at most 256 and no image; or else replaced by
    ``ControllableFeatures``.

    :param state: from ``get_state``
    :ivar method: "raw", "count" or "learn"; None before the first rollout
    """

    def __init__(self, features: EntropyFeatures, action_space: spaces.Space, state: dict[str, Any] | None = None):
        self._features, self._action_space = features, action_space
        self._network: ControllableFeatures | None = None
        state = state or {"method": None, "columns": slice(None), "weights": None}
        self.method, self._columns, self._weights = state["method"], state["columns"], state["weights"]

    def get_state(self) -> dict[str, Any]:
        if self._network is not None:
            th.save([self._network.state_dict(), self._network.optimizer.state_dict()], buffer := io.BytesIO())
            self._weights = buffer.getvalue()
        return {"method": self.method, "columns": self._columns, "weights": self._weights}

    def encode(self, rollout: Rollout, rng: np.random.Generator) -> EncodedStates:
        """Learned features are trained on ``rollout`` first."""
        if self.method is None:
            self._select_method(rollout.features.numpy(force=True))
        if self.method != "learn":
            return self.encode_fixed(rollout.features.numpy(force=True))
        network = self._network = self._network or self._make_network(rollout, rng)
        network.fit(rollout, rng)
        with th.no_grad():
            return EncodedStates(network(rollout.features).numpy(force=True), *np.zeros((2, FEATURE_COUNT), bool))

    def encode_fixed(self, states: np.ndarray) -> EncodedStates:
        """Encode (T, n, d) states with no learning, so that results of different calls can be compared."""
        if self.method is None:
            self._select_method(states)
        if self.method == "count":
            labels = [
                hash_states(states[..., self._columns]),
                *([self._hash_contents(states)] if self.has_contents else []),
            ]
            return EncodedStates(np.stack(labels, axis=2), *np.ones((2, len(labels)), bool))
        types = self._features.is_categorical, self._features.is_integer
        return EncodedStates(states[..., self._columns], *(flags[self._columns] for flags in types))

    @property
    def has_contents(self) -> bool:
        """Whether the encoded states have a second column, with ``hash_contents`` of their image."""
        return self.method == "count" and self._features.first_image is not None

    def _hash_contents(self, states: np.ndarray) -> np.ndarray:
        assert self._features.first_image is not None
        (start, shape), is_signal = self._features.first_image, np.zeros(states.shape[2], dtype=bool)
        is_signal[self._columns] = True
        images = (states * is_signal)[..., start : start + math.prod(shape)]
        return hash_contents(images.reshape(-1, *shape)).reshape(states.shape[:2])

    def _select_method(self, states: np.ndarray) -> None:
        if states.shape[2] <= _MAX_NARROW_WIDTH:
            self.method = "raw"
            return
        if (is_noise := find_noise_columns(states)).any() and not is_noise.all():
            self._columns = np.flatnonzero(~is_noise)
        sorted_labels = np.sort(hash_states(states := states[..., self._columns]), axis=0)
        if (sorted_labels[1:] == sorted_labels[:-1]).sum() >= _MIN_REPEAT_FRACTION * sorted_labels.size:
            self.method = "count"
        else:
            is_raw = states.shape[2] <= _MAX_RAW_WIDTH and self._features.image_shape is None
            self.method = "raw" if is_raw else "learn"

    def _make_network(self, rollout: Rollout, rng: np.random.Generator) -> ControllableFeatures:
        shape, device = self._features.image_shape or rollout.features.shape[2:], rollout.features.device
        with th.random.fork_rng(devices=[]):
            # A child generator leaves `rng` as it would be with a network that already exists.
            th.default_generator.manual_seed(int(rng.spawn(1)[0].integers(2**31)))
            network = ControllableFeatures(tuple(shape), self._action_space).to(device)
        if self._weights is not None:
            weights, optimizer_state = th.load(io.BytesIO(self._weights), map_location=device, weights_only=True)
            network.load_state_dict(weights)
            network.optimizer.load_state_dict(optimizer_state)
        return network
