"""Wrappers that make features available to ``entropy_features``."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np


class AttributeInfo(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """
    Copies a numeric attribute of the environment into each step's ``info``, where ``"info:<name>"`` finds it.

    :param name: such as MiniGrid's "agent_pos"
    """

    def __init__(self, env: gym.Env, name: str):
        gym.utils.RecordConstructorArgs.__init__(self, name=name)
        super().__init__(env)
        self._name = name

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        value = np.array(self.env.get_wrapper_attr(self._name))
        return observation, reward, terminated, truncated, {**info, self._name: value}
