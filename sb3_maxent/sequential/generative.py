"""The interface through which PTUM samples a task."""

from abc import ABC, abstractmethod

import numpy as np


class GenerativeModel(ABC):
    """A simulator that can be set to any state. States and actions are integers from 0."""

    @abstractmethod
    def query(self, state: int, action: int) -> tuple[float, int]:
        """One independent sample of the reward and the next state."""

    def query_many(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rewards and next states, each of shape (n,). Override this if a batch is faster than a loop."""
        rewards, next_states = zip(*map(self.query, states.tolist(), actions.tolist()), strict=True)
        return np.array(rewards, dtype=float), np.array(next_states)
