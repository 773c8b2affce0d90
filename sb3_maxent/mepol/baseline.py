"""The learned baseline of the advantage gradient."""

import numpy as np
import torch as th
from torch import nn

from sb3_maxent.common.policies import MlpPolicy, initialize_first_layer
from sb3_maxent.optim.soap import Soap

_HIDDEN_SIZE = 48
_MEMBER_CODE_SIZE = 10
_MEMBER_CODE_COUNT = 1024


class Baseline(nn.Module):
    """
    Predicts the intrinsic return. Only training uses it, so it may take the member and remaining time as input.

    :param history_size: the number of inputs that describe earlier rewards
    """

    member_codes: th.Tensor

    def __init__(self, policy: MlpPolicy, history_size: int = 0):
        super().__init__()
        input_size = policy.latent_dim + _MEMBER_CODE_SIZE + 1 + history_size
        hidden, output = nn.Linear(input_size, _HIDDEN_SIZE), nn.Linear(_HIDDEN_SIZE, 1)
        initialize_first_layer(hidden, policy)
        nn.init.zeros_(output.weight)
        nn.init.zeros_(output.bias)
        self.net = nn.Sequential(hidden, nn.ReLU(inplace=True), output, nn.Flatten(0))
        # Random codes, since the number of members need not be known in advance.
        self.register_buffer("member_codes", nn.functional.normalize(th.randn(_MEMBER_CODE_COUNT, _MEMBER_CODE_SIZE)))
        self.member_codes[:_MEMBER_CODE_SIZE] = th.eye(_MEMBER_CODE_SIZE)
        self.to(policy.device)
        self.optimizer = Soap(self.parameters())

    def make_inputs(
        self,
        latents: th.Tensor,
        member_ids: th.Tensor,
        history: th.Tensor,
        remaining_steps: int,
        length: int,
        gamma: float,
    ) -> th.Tensor:
        """
        (T × n, I): the latents, the member's code, a feature of the time until the trajectory ends, and ``history``.

        :param latents: (T, n, L)
        :param history: (T, n, history_size)
        :param remaining_steps: at the first of the T steps
        :param length: of a whole trajectory
        """
        steps_to_end = remaining_steps - np.arange(len(latents))
        remaining_time_feature = gamma**steps_to_end if gamma < 1 else 1 - steps_to_end / length
        time_column = th.as_tensor(remaining_time_feature.repeat(latents.shape[1])[:, None]).to(latents)
        codes = self.member_codes.index_select(0, member_ids.flatten() % _MEMBER_CODE_COUNT)
        return th.cat([latents.flatten(0, 1), codes, time_column, history.flatten(0, 1)], dim=1)

    @th.no_grad()
    def predict(self, inputs: th.Tensor) -> np.ndarray:
        return self.net(inputs).cpu().numpy()

    def compute_loss(self, inputs: th.Tensor, returns: th.Tensor) -> th.Tensor:
        return nn.functional.mse_loss(self.net(inputs), returns)

    def fit(self, inputs: th.Tensor, returns: th.Tensor, minibatches: list[th.Tensor]) -> None:
        for rows in minibatches:
            self.optimizer.zero_grad()
            self.compute_loss(inputs.index_select(0, rows), returns[rows]).backward()
            self.optimizer.step()
