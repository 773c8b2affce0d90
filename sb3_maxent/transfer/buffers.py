"""Rollout buffers that prevent policy updates while the advantages contain only rounding error."""

import numpy as np
import torch as th
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer

from sb3_maxent.rollout.trpo_buffer import discard_rounding_errors


class QuietRolloutBuffer(RolloutBuffer):
    """SB3's buffer, with advantages at the level of the values' rounding error set to zero."""

    def compute_returns_and_advantage(self, last_values: th.Tensor, dones: np.ndarray) -> None:
        super().compute_returns_and_advantage(last_values, dones)
        discard_rounding_errors(self)


class QuietDictRolloutBuffer(QuietRolloutBuffer, DictRolloutBuffer):  # type: ignore[misc]
    """``QuietRolloutBuffer`` for Dict observations."""
