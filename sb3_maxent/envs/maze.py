"""A point in a maze of thin walls."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from sb3_maxent.compilation import compile_cached
from sb3_maxent.envs.canvas import DARK, GRAY, GREEN, RED, Canvas, check_render_mode
from sb3_maxent.envs.maze_layouts import MazeLayout, parse_maze
from sb3_maxent.wrappers.stock import BatchableEnv

MAX_DISPLACEMENT = 0.95
GOAL_RADIUS = 0.5
_WALL_MARGIN = 1e-3
_START_MARGIN = 0.05


@compile_cached()
def _move_agents(
    positions: np.ndarray, actions: np.ndarray, goals: np.ndarray, walls: np.ndarray, is_at_goal: np.ndarray
) -> bool:
    """Move each agent in place. Return False, without moving any, if an action is NaN."""
    if np.isnan(actions).any():
        return False
    cell, displacement, crossing_times = np.empty(2, np.int64), np.empty(2), np.empty(2)
    for agent in range(len(positions)):
        position, goal = positions[agent], goals[agent]
        for axis in range(2):
            cell[axis] = int(position[axis])
            displacement[axis] = min(max(actions[agent, axis], -MAX_DISPLACEMENT), MAX_DISPLACEMENT)
            distance = cell[axis] + (displacement[axis] > 0) - position[axis]
            crossing_times[axis] = distance / displacement[axis] if displacement[axis] else np.inf
        # A displacement below 1 crosses at most one side on each axis. The earlier crossing selects the later side.
        first_axis = int(crossing_times[1] < crossing_times[0])
        for axis in (first_axis, 1 - first_axis):
            position[axis] += displacement[axis]
            direction = math.floor(position[axis]) - cell[axis]
            if direction and walls[2 * cell[0] + 1 + direction * (1 - axis), 2 * cell[1] + 1 + direction * axis]:
                position[axis] = cell[axis] + (1 - _WALL_MARGIN if direction > 0 else _WALL_MARGIN)
            else:
                cell[axis] += direction
        is_near = math.hypot(position[0] - goal[0], position[1] - goal[1]) <= GOAL_RADIUS
        is_at_goal[agent] = is_near and cell[0] == int(goal[0]) and cell[1] == int(goal[1])
    return True


class MazeAgents(NamedTuple):
    """Independent agents in one maze."""

    positions: np.ndarray

    def step(self, actions: np.ndarray, layout: MazeLayout, goals: np.ndarray) -> np.ndarray:
        """Move every agent, and return which are at their goal. ``goals`` has the shape (agents, 2)."""
        is_at_goal, actions = np.empty(len(goals), dtype=bool), np.ascontiguousarray(actions, dtype=np.float32)
        if actions.shape != goals.shape or not _move_agents(self.positions, actions, goals, layout.walls, is_at_goal):
            raise ValueError(f"actions={actions}: each agent needs two numbers, neither of them NaN.")
        return is_at_goal


class Maze2d(BatchableEnv):
    """
    The action is the displacement. Cells are unit squares, with the origin in the south-west. A wall stops one axis
    just short of it, and the other continues. Without a goal there is no reward.

    :param layout: "a", "b", "c", "d", "tree", "bottleneck" or "large"; or rows of text with "#" for a wall, "." for
        free space and "S" for the start, whose odd rows and columns are the cells
    :param goal: reward 1 and termination within 0.5 of this (x, y), in the same cell
    :param render_mode: None or "rgb_array"
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    batch_class_name = "sb3_maxent.envs.gridworld_batch:GridWorldBatch"

    def __init__(self, layout: str = "large", goal: Sequence[float] | None = None, render_mode: str | None = None):
        self.render_mode, self.layout = check_render_mode(render_mode), parse_maze(layout)
        size = np.array(self.layout.free_cells.shape, dtype=np.float32)
        self.observation_space = gym.spaces.Box(0 * size, size)
        self.action_space = gym.spaces.Box(-MAX_DISPLACEMENT, MAX_DISPLACEMENT, (2,), np.float32)
        self.agent, self.has_goal = MazeAgents(np.zeros((1, 2))), goal is not None
        self.goals = np.full(2, np.inf) if goal is None else np.array(goal, dtype=np.float64)
        is_inside = self.goals.shape == (2,) and ((self.goals >= 0) & (self.goals < size)).all()
        if self.has_goal and not (is_inside and self.layout.free_cells[*self.goals.astype(int)]):
            raise ValueError(f"goal={goal!r} is not in a free cell: give an (x, y) from (0, 0) to {size.tolist()}.")

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.agent.positions[0] = self.layout.start_cell + self.np_random.uniform(_START_MARGIN, 1 - _START_MARGIN, 2)
        return self.agent.positions[0].astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        is_at_goal = self.agent.step(np.asarray(action)[None], self.layout, self.goals[None]).item()
        observation = self.agent.positions[0].astype(np.float32)
        return observation, float(is_at_goal), is_at_goal, False, self.build_step_info(is_at_goal)

    def build_step_info(self, is_success: bool) -> dict[str, Any]:
        return {"is_success": is_success} if self.has_goal else {}

    def render(self) -> Any:
        """North is up. Walls are dark, the goal is green and the agent red."""
        if self.render_mode is None:
            return None
        canvas = Canvas((-0.1, -0.1), np.add(self.layout.free_cells.shape, 0.1))
        canvas.draw_disc(self.goals if self.has_goal else (-9, -9), GOAL_RADIUS, GREEN)
        for cell in np.argwhere(~self.layout.free_cells):
            canvas.draw_box(cell, cell + 1, GRAY)
        for start, end in self.layout.list_wall_segments():
            canvas.draw_box(start - 0.05, end + 0.05, DARK)
        canvas.draw_disc(self.agent.positions[0], 0.18, RED)
        return canvas.frame
