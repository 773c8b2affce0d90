"""Action bounds, action masks, and sampling from noise that is drawn in advance from each trajectory's seed."""

import numpy as np
import torch as th
from gymnasium import spaces

UNBOUNDED = 1e30
_PLACEHOLDER_BOUNDS = (1e2, 1e3, 1e4, 1e5, 1e6)
_MASKED_LOGIT = -1e8


def has_placeholder_bounds(space: spaces.Box) -> np.ndarray:
    """For each entry, whether its bounds are ±100 or a higher power of ten, which simulators use for "unbounded"."""
    return ((space.low == -space.high) & np.isin(space.high, _PLACEHOLDER_BOUNDS)).ravel()


def get_effective_bounds(space: spaces.Box) -> tuple[th.Tensor, th.Tensor]:
    """The flat bounds within which actions are first drawn. An unbounded side lies 2 from the other, as in [−1, 1]."""
    low, high = (
        th.from_numpy(np.where(has_placeholder_bounds(space), limit, bound.ravel())).float()
        for bound, limit in ((space.low, -np.inf), (space.high, np.inf))
    )
    low = th.where(low > -UNBOUNDED, low, th.where(high < UNBOUNDED, high - 2, -1.0))
    return low, th.where(high < UNBOUNDED, high, low + 2)


def get_action_scale(space: spaces.Box, device: th.device) -> tuple[th.Tensor, th.Tensor]:
    """The center and half the range of the effective bounds. The latter is 1 where the bounds are equal."""
    low, high = (bound.to(device) for bound in get_effective_bounds(space))
    return (low + high) / 2, th.where(high > low, (high - low) / 2, 1.0)


def reshape_and_clip_actions(actions: np.ndarray, space: spaces.Space) -> np.ndarray:
    """Give a batch of flat actions the shape and the bounds of ``space``."""
    shaped = actions.reshape(len(actions), *(space.shape or ()))
    return np.minimum(np.maximum(shaped, space.low), space.high) if isinstance(space, spaces.Box) else shaped


def get_mask_size(space: spaces.Space) -> int:
    """As for MaskablePPO: one entry for each choice, and so two for each bit. A Box has none."""
    return 0 if isinstance(space, spaces.Box) else spaces.flatdim(space) * (1 + isinstance(space, spaces.MultiBinary))


def apply_action_masks(logits: th.Tensor, masks: th.Tensor, space: spaces.Space) -> th.Tensor:
    """:param masks: (n, mask size), True for legal choices; or (n, 0) if all are legal"""
    if masks.shape[-1] == 0:
        return logits
    if isinstance(space, spaces.MultiBinary):
        return th.where(masks[:, 1::2], th.where(masks[:, ::2], logits, -_MASKED_LOGIT), _MASKED_LOGIT)
    return th.where(masks, logits, _MASKED_LOGIT)


def draw_noise(space: spaces.Space, generator: np.random.Generator, row_count: int) -> np.ndarray:
    """Standard normal noise for a Box, logistic noise for MultiBinary, and otherwise Gumbel noise."""
    if isinstance(space, spaces.Box):
        return generator.standard_normal((row_count, space.low.size), dtype=np.float32)
    draw = generator.logistic if isinstance(space, spaces.MultiBinary) else generator.gumbel
    return draw(size=(row_count, spaces.utils.flatdim(space))).astype(np.float32)


def select_discrete_actions(noisy_logits: th.Tensor, space: spaces.Space) -> th.Tensor:
    """Exact samples, given logits plus the noise of ``draw_noise``."""
    if isinstance(space, spaces.MultiBinary):
        return (noisy_logits > 0).to(th.int8)
    if isinstance(space, spaces.MultiDiscrete):
        return th.stack([block.argmax(dim=1) for block in noisy_logits.split(space.nvec.tolist(), dim=1)], dim=1)
    return noisy_logits.argmax(dim=1)
