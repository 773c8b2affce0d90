"""A body on a task, as a Gymnasium environment."""

from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_maxent.compilation import compile_cached
from sb3_maxent.envs.canvas import BLUE, DARK, GRAY, Canvas, check_render_mode
from sb3_maxent.envs.robots.bodies import Bodies, Points
from sb3_maxent.envs.robots.swimmer import Swimmers
from sb3_maxent.envs.robots.tasks import make_task
from sb3_maxent.wrappers.stock import BatchableEnv

_CONTROL_COST, _PLANE_VIEW_SIZE = 0.005, 12.0
_BODY_CLASSES: dict[str, type[Bodies]] = {"Point": Points, "Swimmer": Swimmers}


class Arena:
    """Several robots, each on its own copy of the task."""

    def __init__(self, body: str, task: str, count: int):
        self.names, self.task = (body, task), make_task(task, count)
        self.bodies = _BODY_CLASSES[body](count, self.task.walls)
        self._speed_rewards, self.terminated = np.zeros(count), np.zeros(count, dtype=bool)

    def reset(self, row: int, generator: np.random.Generator) -> None:
        self.bodies.reset(row, generator)
        self.task.reset(row, generator)
        self._speed_rewards[row], self.terminated[row] = 0, False

    def step(self, rows: np.ndarray, actions: np.ndarray, speed_weights: np.ndarray) -> np.ndarray:
        """Step the robots in ``rows`` and return their rewards. ``speed_weights`` has an entry for every robot."""
        clipped, bodies = np.array(actions, dtype=np.float64, order="C"), self.bodies
        if clipped.shape != (len(rows), 2) or not _clip_actions(clipped):
            raise ValueError(f"actions={actions}: each robot needs two numbers, neither of them NaN.")
        starts = bodies.positions.take(rows, 0)
        bodies.step(rows, clipped)
        ends = bodies.positions.take(rows, 0)
        rewards, self.terminated[rows] = self.task.compute_rewards(rows, ends)
        step_arrays = rows, starts, ends, clipped, rewards
        return _add_speed_rewards(*step_arrays, bodies.seconds_per_step, speed_weights, self._speed_rewards)

    def build_observations(self, rows: np.ndarray) -> np.ndarray:
        readings = self.task.read_sensors(rows, self.bodies.positions[rows], self.bodies.headings[rows])
        return np.concatenate([self.bodies.observations[rows], readings], axis=1)

    def build_infos(self, rows: np.ndarray) -> list[dict[str, Any]]:
        columns = self.bodies.positions[rows], self._speed_rewards[rows].tolist()
        infos = [{"position": position, "speed_reward": reward} for position, reward in zip(*columns, strict=True)]
        for info, success in zip(infos, self.terminated[rows].tolist() if self.task.has_goal else (), strict=False):
            info["is_success"] = success
        return infos


@compile_cached()
def _clip_actions(actions: np.ndarray) -> bool:
    """Clip to [−1, 1] in place. Return False if an action is NaN."""
    np.clip(actions, -1.0, 1.0, actions)
    return not np.isnan(actions.sum())


@compile_cached()
def _add_speed_rewards(
    rows: np.ndarray, starts: np.ndarray, ends: np.ndarray, actions: np.ndarray, task_rewards: np.ndarray,
    seconds: float, speed_weights: np.ndarray, speed_rewards: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Update ``speed_rewards[rows]``, and return the total rewards."""
    rewards = task_rewards.astype(np.float64)
    for index, row in enumerate(rows):
        speed = np.hypot(ends[index, 0] - starts[index, 0], ends[index, 1] - starts[index, 1]) / seconds
        speed_rewards[row] = speed - _CONTROL_COST * (actions[index, 0] ** 2 + actions[index, 1] ** 2)
        rewards[index] += speed_weights[row] * speed_rewards[row]
    return rewards


class RobotEnv(BatchableEnv):
    """
    The observation is the body's, then the task's sensors. ``info`` has the "position" of the center of mass, and
    the "speed_reward": its speed minus 0.005 Σ a².

    :param speed_weight: the weight of "speed_reward" in the reward
    :ivar agent_part: the slice of the observation that is the body's
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}  # noqa: RUF012
    batch_class_name = "sb3_maxent.envs.robots.batch:RobotBatch"

    def __init__(self, body: str, task: str, speed_weight: float = 0.0, render_mode: str | None = None):
        if not isinstance(speed_weight, int | float | np.number) or not np.isfinite(speed_weight):
            raise ValueError(f"speed_weight={speed_weight!r}: use a number.")
        self.speed_weight, self.render_mode = speed_weight, check_render_mode(render_mode)
        self.arena, self.row = Arena(body, task, 1), 0
        self.agent_part = slice(0, self.arena.bodies.observation_size)
        size = self.agent_part.stop + self.arena.task.n_sensors
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.arena.reset(self.row, self.np_random)
        rows = np.array([self.row])
        return self.arena.build_observations(rows)[0], self.arena.build_infos(rows)[0]

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        arena, rows = self.arena, np.array([self.row])
        reward = arena.step(rows, np.asarray(action)[None], np.full(self.row + 1, self.speed_weight, float)).item()
        return (
            arena.build_observations(rows)[0],
            reward,
            arena.terminated.item(self.row),
            False,
            arena.build_infos(rows)[0],
        )

    def render(self) -> Any:
        """A top-down view. On the open plane the view follows the robot, over a grid of dots."""
        if self.render_mode is None:
            return None
        walls, position = self.arena.task.walls, self.arena.bodies.positions[self.row]
        if len(walls):
            canvas = Canvas(walls[:, :2].min(axis=0), walls[:, 2:].max(axis=0))
        else:
            canvas = Canvas(position - _PLANE_VIEW_SIZE / 2, position + _PLANE_VIEW_SIZE / 2)
            for offset in np.ndindex(5, 5):
                canvas.draw_disc(3 * (np.round(position / 3) + offset - 2), 0.08, GRAY)
        for wall in walls:
            canvas.draw_box(wall[:2], wall[2:], DARK)
        self.arena.task.draw_objects(canvas, self.row)
        outline = self.arena.bodies.get_outline(self.row)
        for front, back in pairwise(outline):
            canvas.draw_line(front, back, 0.15, BLUE)
        canvas.draw_disc(outline[0], 0.15, DARK)
        return canvas.frame

    def close(self) -> None:
        self.arena.bodies.close()
