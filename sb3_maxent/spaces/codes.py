"""Recognizing grids of categorical codes, which often declare the same space as a small picture."""

from typing import Any

import numpy as np
from gymnasium import spaces

MAX_LEVELS = 32
_MAX_CELL_COUNT = 32 * 32
_MAX_CODE_RANGE = 1 << 16


def get_channel_axis(shape: tuple[int, ...]) -> int | None:
    """Of three axes, the first or the last, whichever is shorter. Other arrays have one channel, and no such axis."""
    return None if len(shape) != 3 else 0 if shape[0] <= shape[2] else 2


def has_integer_range(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box) or space.dtype.kind not in "iu":  # type: ignore[union-attr]
        return False
    return int(space.high.max()) - int(space.low.min()) < _MAX_CODE_RANGE


def can_hold_codes(space: Any) -> bool:
    """Whether ``space`` is a small grid of integers."""
    if not has_integer_range(space) or len(space.shape) not in (2, 3):
        return False
    axis = get_channel_axis(space.shape)
    return space.low.size // (1 if axis is None else space.shape[axis]) <= _MAX_CELL_COUNT


def find_continuous_channels(space: Any, observations: np.ndarray) -> list[int] | None:
    """
    None unless ``observations`` are grids of codes: some channel varies, within the lowest ``MAX_LEVELS`` values.
    Otherwise the indices of the channels that exceed those values.

    :param observations: a batch from ``space``, for which ``can_hold_codes`` is true
    """
    axis = get_channel_axis(space.shape)
    channels = observations[None] if axis is None else np.moveaxis(observations, axis + 1, 0)
    highest_codes = channels.reshape(len(channels), -1).max(axis=1).astype(np.int64) - int(space.low.min())
    if not ((highest_codes > 0) & (highest_codes < MAX_LEVELS)).any():
        return None
    return np.flatnonzero(highest_codes >= MAX_LEVELS).tolist()
