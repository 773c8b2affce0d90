"""A bit of memory that the agent sets as part of its action."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class OneBitMemory(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """
    Each action also sets a bit, which the next observation contains. It is 0 at an episode's start.

    A Discrete action becomes 2 × action + bit, and a Discrete observation the pair (observation, bit). Other spaces
    get one more component, or the key "memory"; a Box action sets the bit with a positive last component.
    """

    def __init__(self, env: gym.Env):
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self.observation_space = _extend_space(env.observation_space, 0)
        actions = env.action_space
        if isinstance(actions, spaces.Discrete):
            self.action_space = spaces.Discrete(2 * int(actions.n))
        elif isinstance(actions, spaces.Dict | spaces.Tuple):
            raise ValueError(f"The action space {actions} is nested, which SB3 does not support: flatten it first.")
        else:
            self.action_space = _extend_space(actions, -1)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._append_bit(observation, 0), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        space = self.env.action_space
        if isinstance(space, spaces.Discrete):
            action_index, bit = divmod(int(action), 2)
            action = action_index + int(space.start)
        else:
            action, bit = np.reshape(action[:-1], space.shape or ()), int(action[-1] > 0)
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._append_bit(observation, bit), reward, terminated, truncated, info

    def _append_bit(self, observation: Any, bit: int) -> Any:
        space = self.observation_space
        if isinstance(space, spaces.Dict):
            return {**observation, "memory": bit}
        if isinstance(space, spaces.Tuple):
            return *observation, bit
        return np.append(observation, bit).astype(space.dtype)


def _extend_space(space: spaces.Space, low: int) -> spaces.Space:
    if isinstance(space, spaces.Discrete):
        return spaces.MultiDiscrete([int(space.n), 2], start=[int(space.start), 0])
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(np.append(space.nvec, 2), start=np.append(space.start, 0))
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary(spaces.flatdim(space) + 1)
    if isinstance(space, spaces.Box):
        dtype: Any = space.dtype
        lows, highs = np.append(space.low, low).astype(dtype), np.append(space.high, 1).astype(dtype)
        return spaces.Box(lows, highs, dtype=dtype)
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([*space, spaces.Discrete(2)])
    if isinstance(space, spaces.Dict) and "memory" not in space.spaces:
        return spaces.Dict({**space, "memory": spaces.Discrete(2)})
    raise ValueError(f"Cannot append a bit to {space}: use gymnasium.wrappers.FlattenObservation first.")
