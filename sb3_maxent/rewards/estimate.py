"""A batch's entropies and rewards, from which the objective weights its steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sb3_maxent.rewards.groups import Group
from sb3_maxent.rewards.particles import Particles

MAX_STANDARDIZED_REWARD = 4.0
type GroupWeighting = Callable[[np.ndarray], np.ndarray]  # Maps the groups' entropies to their weights.


@dataclass
class EntropyEstimate[GroupType: Group](ABC):
    """:param member_weights: the class' weights, if its members can be pinned"""

    particles: Particles
    groups: list[GroupType]
    member_weights: np.ndarray | None

    @property
    def entropies(self) -> np.ndarray:
        return np.array([group.entropy for group in self.groups])

    @property
    def members(self) -> np.ndarray:
        return np.array([group.member for group in self.groups])

    def compute_probabilities(self, member_weights: np.ndarray | None = None) -> np.ndarray:
        """Each group's probability under the members' weights; without weights, its fraction of the steps."""
        weights = self.member_weights if member_weights is None else member_weights
        members, masses = self.members, np.array([len(group.steps) for group in self.groups], dtype=np.float64)
        if weights is not None:
            masses *= weights[members] / np.bincount(members, weights=masses)[members]
        return masses / masses.sum()

    def compute_member_entropies(self) -> dict[int, float]:
        members, entropies = self.members, self.entropies
        return {member: float(entropies[members == member].mean()) for member in np.unique(members).tolist()}

    @abstractmethod
    def compute_rewards(self) -> np.ndarray:
        """Each step's reward, centered per member and standardized; shape (T × n,)."""

    def compute_reward_history(self, shape: tuple[int, int]) -> np.ndarray:
        """(T + 1, n, c) statistics of the rewards before each step and after the last one, if causality permits any."""
        return np.zeros((shape[0] + 1, shape[1], 0))

    def compute_step_weights(self, group_weights: np.ndarray) -> np.ndarray:
        """Each step's fraction of its group's weight, with mean one; shape (T × n,). Ungrouped steps have weight 0."""
        weights = np.zeros(len(self.particles.points))
        for group, group_weight in zip(self.groups, group_weights, strict=True):
            weights[group.steps] = group_weight * len(weights) / len(group.steps)
        return weights
