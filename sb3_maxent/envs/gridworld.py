"""The continuous gridworlds as Gymnasium environments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from sb3_maxent.envs.canvas import DARK, GREEN, RED, check_render_mode
from sb3_maxent.envs.dynamics import GOAL_RADIUS, is_free, step_agents
from sb3_maxent.envs.layouts import LAYOUTS, Layout
from sb3_maxent.wrappers.members import HasMembers, check_member
from sb3_maxent.wrappers.stock import BatchableEnv

_FRAME_SIZE = 240


class Agents(NamedTuple):
    """Independent agents in one layout. Each field has one row per agent."""

    positions: np.ndarray
    members: np.ndarray
    noise_states: np.ndarray

    def step(self, actions: np.ndarray, layout: Layout, goals: np.ndarray) -> np.ndarray:
        """Move every agent, and return which are at their goal. ``goals`` has the shape (agents, members, 2)."""
        is_at_goal = np.empty(len(self.members), dtype=bool)
        actions = np.ascontiguousarray(actions, dtype=np.float32)
        dynamics = layout.walls, layout.drift_directions, layout.drift_means, layout.half_width, layout.rebound
        if actions.shape != self.positions.shape or not step_agents(*self, actions, goals, *dynamics, is_at_goal):
            raise ValueError(f"actions={actions}: each agent needs two numbers, neither of them NaN.")
        return is_at_goal


class GridWorld(HasMembers, BatchableEnv):
    """
    A point that moves by 0.2 × its action, plus the member's drift. Without a goal there is no reward.

    :param layout: "FourRooms", "GridSlope", "MultiGrid" or "Corridor"
    :param member: use only this member
    :param goal: reward 1 and termination within 0.1 of this (x, y)
    :param goal_seed: sample the goal uniformly from the member's free space, once
    :param render_mode: None or "rgb_array"
    :param layout_kwargs: ``wind`` for Corridor
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012
    batch_class_name = "sb3_maxent.envs.gridworld_batch:GridWorldBatch"

    def __init__(
        self,
        layout: str,
        member: int | None = None,
        goal: Sequence[float] | None = None,
        goal_seed: int | None = None,
        render_mode: str | None = None,
        **layout_kwargs: Any,
    ):
        self.render_mode = check_render_mode(render_mode)
        self.layout = LAYOUTS[layout](**layout_kwargs)
        self.member_names = self.layout.member_names
        self.member_weights = np.array(self.layout.member_weights)
        if member is not None:
            self.member_weights = np.eye(len(self.member_names))[check_member(member, self.member_names)]
        self.goals = self._build_goals(goal, goal_seed)
        self.has_goal = goal is not None or goal_seed is not None
        self.observation_space = gym.spaces.Box(-self.layout.half_width, self.layout.half_width, (2,), np.float32)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (2,), np.float32)
        self.agent = Agents(np.zeros((1, 2)), np.zeros(1, dtype=np.int64), np.zeros((1, 1), dtype=np.uint64))

    def _build_goals(self, goal: Sequence[float] | None, goal_seed: int | None) -> np.ndarray:
        """Return an array of shape (members, 2), with inf for each member that has no goal."""
        if goal is not None and goal_seed is not None:
            raise ValueError(f"Got goal={goal!r} and goal_seed={goal_seed!r}: pass only one of them.")
        half_width = self.layout.half_width
        goals = np.full((len(self.member_names), 2), np.inf)
        for member in np.flatnonzero(self.member_weights):
            walls = self.layout.walls[member]
            if goal_seed is not None:
                generator = np.random.default_rng(goal_seed)
                cell = generator.choice(np.argwhere(~walls))
                goals[member] = (cell + generator.random(2)) * 2 * half_width / len(walls) - half_width
            elif goal is not None:
                if np.shape(goal) != (2,) or not is_free(float(goal[0]), float(goal[1]), walls, half_width):
                    hint = f"give an (x, y) within ±{half_width} and outside the walls, or use goal_seed"
                    raise ValueError(f"goal={goal!r} is not a free point of member {member}: {hint}.")
                goals[member] = goal
        return goals

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        member = self._sample_member(self.np_random)
        (low_x, low_y), (high_x, high_y) = self.layout.start
        self.agent.members[0] = member
        self.agent.positions[0] = self.np_random.uniform(low_x, high_x), self.np_random.uniform(low_y, high_y)
        self.agent.noise_states[0] = self.np_random.bit_generator.random_raw()
        return self.agent.positions[0].astype(np.float32), {"member": member}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        terminated = self.agent.step(np.asarray(action)[None], self.layout, np.asarray(self.goals)[None]).item()
        observation = self.agent.positions[0].astype(np.float32)
        return observation, float(terminated), terminated, False, self.build_step_info(terminated)

    def build_step_info(self, is_success: bool) -> dict[str, Any]:
        member = self.agent.members.item()
        return {"member": member, "is_success": is_success} if self.has_goal else {"member": member}

    def render(self) -> Any:
        """North is up. Walls are dark, drift is pale blue, the goal green and the agent red."""
        if self.render_mode is None:
            return None
        layout, member = self.layout, self.agent.members[0]
        fractions = (np.arange(_FRAME_SIZE) + 0.5) / _FRAME_SIZE
        cells = np.ix_(*[(fractions * layout.walls.shape[1]).astype(int)] * 2)
        coordinates = (2 * fractions - 1) * layout.half_width
        frame = np.full((_FRAME_SIZE, _FRAME_SIZE, 3), 255, dtype=np.uint8)
        frame[layout.drift_directions[member].any(axis=-1)[cells]] = (215, 230, 250)
        frame[layout.walls[member][cells]] = DARK
        discs = (self.goals[member], GOAL_RADIUS, GREEN), (self.agent.positions[0], 0.04 * layout.half_width, RED)
        for (x, y), radius, color in discs:
            frame[np.hypot(coordinates[:, None] - x, coordinates - y) <= radius] = color
        return np.ascontiguousarray(np.rot90(frame))
