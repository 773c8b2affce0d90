"""The default replay buffer."""

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer


class QuickReplayBuffer(ReplayBuffer):
    """SB3's ``ReplayBuffer``, without the second copy of each sampled array."""

    def to_torch(self, array: np.ndarray, copy: bool = True) -> th.Tensor:
        tensor = th.from_numpy(array)
        return tensor if self.device.type == "cpu" else tensor.to(self.device)
