"""A deterministic policy stored as a lookup table."""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule

from sb3_maxent.common.module_files import ModuleFileMixin

_MAX_ENTRIES = 50_000_000


class TabularPolicy(ModuleFileMixin, BasePolicy):
    """
    Each observation has a row; those with several components are indexed in C order.

    :ivar values: Q, shape (rows, actions)
    :ivar choices: each row's zero-based action index; or −1 for the argmax of ``values``, with ties to the first action
    :param initial_value: the initial Q of every entry. An optimistic value makes a learner try every action.
    """

    values: th.Tensor
    choices: th.Tensor
    action_space: spaces.Discrete

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule | None = None,
        initial_value: float = 0.0,
    ):
        super().__init__(observation_space, action_space)
        self._lows, self._sizes = map(tuple, zip(*_get_components(observation_space), strict=True))
        n_rows = math.prod(self._sizes)
        if n_rows * int(action_space.n) > _MAX_ENTRIES:
            raise ValueError(
                f"{observation_space} needs a table of {n_rows * int(action_space.n):,} entries, and the limit is "
                f"{_MAX_ENTRIES:,}: use fewer or coarser components, or DQN."
            )
        self.has_identity_encoding = isinstance(observation_space, spaces.Discrete) and self._lows == (0,)
        self.register_buffer("values", th.full((n_rows, int(action_space.n)), initial_value, dtype=th.float64))
        self.register_buffer("choices", th.full((n_rows,), -1))

    @property
    def device(self) -> th.device:
        return self.values.device

    def encode_observations(self, observations: Any) -> np.ndarray:
        """The row indices of one observation or a batch, shape (n,)."""
        is_tuple = isinstance(self.observation_space, spaces.Tuple) and isinstance(observations, tuple)
        try:
            components = np.reshape(np.transpose(observations) if is_tuple else observations, (-1, len(self._sizes)))
            return np.ravel_multi_index(tuple((components - self._lows).T), self._sizes)
        except (ValueError, TypeError):
            raise ValueError(f"The observation {observations!r} is not in {self.observation_space}.") from None

    def decode_rows(self, rows: np.ndarray) -> Any:
        """The inverse of ``encode_observations``, in the format of a VecEnv's observations."""
        if self.has_identity_encoding:
            return rows
        components = np.transpose(np.unravel_index(rows, self._sizes)) + self._lows
        shape = self.observation_space.shape
        return tuple(components.T) if shape is None else components.reshape(-1, *shape)

    def get_greedy_actions(self, rows: np.ndarray) -> np.ndarray:
        choices, values = self.choices.cpu().numpy()[rows], self.values.cpu().numpy()[rows]
        return np.where(choices < 0, values.argmax(axis=1), choices) + self.action_space.start

    def predict(
        self, observation: Any, state: Any = None, episode_start: np.ndarray | None = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """The policy is always deterministic: ``deterministic`` is ignored."""
        actions, shape = self.get_greedy_actions(self.encode_observations(observation)), self.observation_space.shape
        is_single = np.ndim(observation) == (1 if shape is None else len(shape))
        return actions.reshape(()) if is_single else actions, state

    def _predict(self, observation: Any, deterministic: bool = False) -> th.Tensor:
        return th.as_tensor(self.get_greedy_actions(self.encode_observations(observation.cpu().numpy())))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {"observation_space": self.observation_space, "action_space": self.action_space}


def _get_components(space: spaces.Space) -> list[tuple[int, int]]:
    """The minimum value and the number of values of each component of ``space``."""
    if isinstance(space, spaces.Discrete):
        return [(int(space.start), int(space.n))]
    if isinstance(space, spaces.MultiDiscrete):
        return list(zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True))
    if isinstance(space, spaces.MultiBinary):
        return [(0, 2)] * spaces.flatdim(space)
    if isinstance(space, spaces.Tuple) and all(isinstance(subspace, spaces.Discrete) for subspace in space):
        return [component for subspace in space for component in _get_components(subspace)]
    raise ValueError(
        f"TabularPolicy does not support {space}: use Discrete, MultiDiscrete or a Tuple of Discrete. For a Box, see "
        "gymnasium.wrappers.DiscretizeObservation."
    )
