"""The interface of robot bodies, and the point robot."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from sb3_maxent.compilation import compile_cached

_TURN_RATE, _FRICTION, _THRUST = 0.2, 0.9, 0.01


class Bodies(ABC):
    """
    Independent robots, each with two action components in [−1, 1]. ``rows`` holds robot indices.

    :param walls: boxes, as (low x, low y, high x, high y); shape (k, 4)
    :ivar positions: of the centers of mass, (n, 2)
    :ivar headings: in radians, (n,)
    :ivar observations: (n, observation_size)
    """

    observation_size: ClassVar[int]
    seconds_per_step: ClassVar[float]

    def __init__(self, robot_count: int, walls: np.ndarray):
        self.walls, self.positions, self.headings = walls, np.zeros((robot_count, 2)), np.zeros(robot_count)
        self.observations = np.zeros((robot_count, self.observation_size), dtype=np.float32)

    @abstractmethod
    def reset(self, row: int, generator: np.random.Generator) -> None:
        """Move robot ``row`` to the origin."""

    @abstractmethod
    def step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        """:param actions: of shape (len(rows), 2)"""

    @abstractmethod
    def get_outline(self, row: int) -> np.ndarray:
        """Return the vertices of a polyline, from front to back."""

    def close(self) -> None:  # noqa: B027
        pass


class Points(Bodies):
    """Ours. It takes (thrust, turn), and observes cos θ, sin θ and 10 × its velocity, which is 0.1 at most."""

    observation_size, seconds_per_step = 4, 1.0

    def __init__(self, robot_count: int, walls: np.ndarray):
        super().__init__(robot_count, walls)
        self._velocities = np.zeros((robot_count, 2))

    def reset(self, row: int, generator: np.random.Generator) -> None:
        self.positions[row] = self._velocities[row] = 0
        self.headings[row] = heading = generator.normal(0, 0.1)
        self.observations[row] = math.cos(heading), math.sin(heading), 0, 0

    def step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        _step_points(self.positions, self._velocities, self.headings, self.observations, self.walls, rows, actions)

    def get_outline(self, row: int) -> np.ndarray:
        return self.positions[row] + np.outer([0.4, 0], self.observations[row, :2])


@compile_cached()
def _step_points(
    positions: np.ndarray, velocities: np.ndarray, headings: np.ndarray, observations: np.ndarray, walls: np.ndarray,
    rows: np.ndarray, actions: np.ndarray,
) -> None:  # fmt: skip
    for index, row in enumerate(rows):
        headings[row] += _TURN_RATE * actions[index, 1]
        for axis, direction in enumerate((math.cos(headings[row]), math.sin(headings[row]))):
            velocities[row, axis] = _FRICTION * velocities[row, axis] + _THRUST * actions[index, 0] * direction
            previous_position = positions[row, axis]
            positions[row, axis] += velocities[row, axis]
            x, y = positions[row, 0], positions[row, 1]
            for wall in range(len(walls)):
                if walls[wall, 0] <= x <= walls[wall, 2] and walls[wall, 1] <= y <= walls[wall, 3]:
                    positions[row, axis], velocities[row, axis] = previous_position, 0
            observations[row, axis], observations[row, 2 + axis] = direction, 10 * velocities[row, axis]
