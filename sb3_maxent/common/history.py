"""Encoders that map an observation history to a fixed-size vector."""

import torch as th
from torch import nn

from sb3_maxent.common.scaling import Scaler
from sb3_maxent.validation.arguments import check_choice, check_count


class GruCell(nn.GRUCell):
    states_per_unit = 1


class LstmCell(nn.Module):
    """An LSTM cell whose output and cell state are concatenated in one tensor, the output first."""

    states_per_unit = 2

    def __init__(self, input_size: int, hidden_size: int):
        super().__init__()
        self.lstm = nn.LSTMCell(input_size, hidden_size)

    def forward(self, inputs: th.Tensor, memory: th.Tensor) -> th.Tensor:
        return th.cat(self.lstm(inputs, memory.chunk(2, dim=-1)), dim=-1)


class MlpCell(nn.Module):
    """The thesis' encoder, h_t = g(s_t, h_{t−1}). Its width and the tanh that bounds h are our choices."""

    states_per_unit = 1

    def __init__(self, input_size: int, hidden_size: int):
        super().__init__()
        hidden_layer = nn.Linear(input_size + hidden_size, 2 * hidden_size)
        self.net = nn.Sequential(hidden_layer, nn.ReLU(), nn.Linear(2 * hidden_size, hidden_size), nn.Tanh())

    def forward(self, inputs: th.Tensor, memory: th.Tensor) -> th.Tensor:
        return self.net(th.cat([inputs, memory], dim=-1))


_CELL_CLASSES: dict[str, type[GruCell | LstmCell | MlpCell]] = {"gru": GruCell, "lstm": LstmCell, "mlp": MlpCell}


class HistoryEncoder(nn.Module):
    """
    Runs a recurrent cell over the features. The state is one row per environment, all zeros at an episode's start:
    the cell's memory, the previous features, and a flag that is 1 if previous features exist.

    The GRU and the LSTM also take the features' first difference, and prepend both inputs to their output (ours).
    The MLP encoder is the thesis': its input is the features, and the head's input is its output only.
    """

    def __init__(self, features_dim: int, encoder: str, history_size: int):
        super().__init__()
        check_choice("encoder", encoder, tuple(_CELL_CLASSES))
        check_count("history_size", history_size)
        self.history_size = history_size
        self.uses_change = encoder != "mlp"
        input_dim = 2 * features_dim if self.uses_change else features_dim
        self.change_scaler = Scaler((features_dim,), subtract_mean=False)
        self.cell = _CELL_CLASSES[encoder](input_dim, history_size)
        self._state_sizes = [self.cell.states_per_unit * history_size, features_dim, 1]
        self.state_dim = sum(self._state_sizes)
        self.output_dim = history_size + input_dim if self.uses_change else history_size

    def step(self, features: th.Tensor, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """One step: features (n, F) and state (n, S) give the output (n, O) and the next state."""
        memory, previous, has_previous = state.split_with_sizes(self._state_sizes, dim=-1)
        inputs = self._make_inputs(features, previous, has_previous)
        memory = self.cell(inputs, memory)
        return self._make_output(inputs, memory), th.cat([memory, features, th.ones_like(has_previous)], dim=-1)

    def forward(self, features: th.Tensor, state: th.Tensor, episode_starts: th.Tensor) -> th.Tensor:
        """
        Encode whole sequences. All operations except the cell are vectorized over the steps.

        :param features: (T, n, F)
        :param state: (n, S) before the first step, already zeroed where an episode starts there
        :param episode_starts: (T, n) booleans
        :return: (T, n, O)
        """
        memory, previous, has_previous = state.split_with_sizes(self._state_sizes, dim=-1)
        carry_masks = th.cat([has_previous[None], ~episode_starts[1:, :, None]])
        inputs = self._make_inputs(features, th.cat([previous[None], features[:-1]]), carry_masks)
        memories = []
        for step_inputs, mask, has_reset in zip(inputs, carry_masks, episode_starts.any(dim=1).tolist(), strict=True):
            memory = self.cell(step_inputs, memory * mask if has_reset else memory)
            memories.append(memory)
        return self._make_output(inputs, th.stack(memories))

    def _make_inputs(self, features: th.Tensor, previous: th.Tensor, has_previous: th.Tensor) -> th.Tensor:
        if not self.uses_change:
            return features
        return th.cat([features, self.change_scaler((features - previous) * has_previous)], dim=-1)

    def _make_output(self, inputs: th.Tensor, memory: th.Tensor) -> th.Tensor:
        output = memory if memory.shape[-1] == self.history_size else memory[..., : self.history_size]
        return th.cat([inputs, output], dim=-1) if self.uses_change else output
