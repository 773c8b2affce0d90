"""Gridworlds in which the agent observes only the adjacent walls, so that many cells have the same observation."""

import os
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_maxent.envs.canvas import BLUE, DARK, GREEN, RED, Canvas, check_render_mode
from sb3_maxent.envs.grid_maps import SUTTON_MAP, generate_random_map, get_start_mask, parse_map
from sb3_maxent.finite.model import FiniteEnv, FiniteModel, Outcomes
from sb3_maxent.wrappers.memory import OneBitMemory

AGENTS = ("basic", "active", "memory")
# Offsets of (row, column): north, south, east and west; and the neighbors in row-major order.
MOVE_OFFSETS = np.array([(-1, 0), (1, 0), (0, 1), (0, -1)])
NEIGHBOR_OFFSETS = np.array([(row, column) for row in (-1, 0, 1) for column in (-1, 0, 1) if row or column])
_STEP_REWARD, _COLLISION_REWARD = -1.0, -5.0


class AliasedGrid(FiniteEnv):
    """
    The reward is −1 for a step, −5 for a collision, and 0 for entering a goal, which ends the episode. Bit i of the
    observation is set if neighbor i is blocked.

    :param cells: the map's characters
    :param active: add an action for looking at each neighbor. Bits 0 to 7 then surround that neighbor, bit 8 is the
        neighbor itself, and 512 × (i + 1) is added for looking at neighbor i.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, cells: np.ndarray, active: bool = False, render_mode: str | None = None):
        self.cells, self.render_mode = cells, check_render_mode(render_mode)
        self.view_offsets = np.vstack([(0, 0), NEIGHBOR_OFFSETS[: 8 * active]])
        # State i × len(gazes) + g is the cell places[i], with the view offset gazes[g].
        self.free_cells = np.argwhere(cells != "#")
        super().__init__(self._build_model())

    def _build_model(self) -> FiniteModel:
        blocked, n_views = np.pad(self.cells == "#", 2, constant_values=True), len(self.view_offsets)
        observed = (
            self.free_cells[:, None, None] + self.view_offsets[:, None] + np.vstack([NEIGHBOR_OFFSETS, (0, 0)]) + 2
        ).T
        self.observations = (blocked[*observed].T @ (1 << np.arange(9)) + 512 * np.arange(n_views)).ravel()

        index_grid, indices = np.full(blocked.shape, -1), np.arange(len(self.free_cells))[:, None]
        index_grid[*(self.free_cells + 2).T] = indices[:, 0]
        targets = index_grid[*(self.free_cells[:, None] + MOVE_OFFSETS + 2).T].T
        is_goal = (targets >= 0) & (self.cells[*self.free_cells.T] == "G")[targets]
        padding = np.zeros((len(indices), n_views - 1), dtype=int)  # The columns of the look actions.
        move_rewards = np.select([targets < 0, is_goal], [_COLLISION_REWARD, 0], _STEP_REWARD)
        cell_tables = (
            np.hstack([np.where(targets < 0, indices, targets) * n_views, indices * n_views + np.arange(1, n_views)]),
            np.hstack([move_rewards, padding + _STEP_REWARD]),
            np.hstack([is_goal, padding]),
        )
        states, rewards, terminated = (np.repeat(table, n_views, axis=0).ravel() for table in cell_tables)
        starts = np.flatnonzero(get_start_mask(self.cells)[*self.free_cells.T]) * n_views
        steps = Outcomes(np.arange(len(states)), 1.0, states, self.observations[states], rewards, terminated)
        sizes = len(self.observations), len(MOVE_OFFSETS) + n_views - 1, 512 * n_views if n_views > 1 else 256
        return FiniteModel.build(*sizes, steps, Outcomes(0, 1 / len(starts), starts, self.observations[starts]))

    def render(self) -> Any:
        """Goals are green, the agent is red, and the cell that it looks at has a blue dot."""
        if self.render_mode is None:
            return None
        canvas = Canvas((-0.5, 0.5 - len(self.cells)), (self.cells.shape[1] - 0.5, 0.5))
        for character, color in (("#", DARK), ("G", GREEN)):
            for row, column in np.argwhere(self.cells == character):
                canvas.draw_box((column - 0.5, -row - 0.5), (column + 0.5, -row + 0.5), color)
        cell_index, view_index = divmod(self.state, len(self.view_offsets))
        for offset, radius, color in ((self.view_offsets[view_index], 0.15, BLUE), (0, 0.3, RED)):
            row, column = self.free_cells[cell_index] + offset
            canvas.draw_disc((column, -row), radius, color)
        return canvas.frame


def make_aliased_grid(
    layout: str | os.PathLike[str] = "sutton",
    agent: str = "basic",
    shape: tuple[int, int] = (8, 10),
    n_walls: int = 14,
    map_seed: int = 0,
    render_mode: str | None = None,
) -> gym.Env:
    """
    :param layout: "sutton"; "random", sampled from ``shape``, ``n_walls`` and ``map_seed``; a map's text; or its file
    :param agent: "basic"; "active", which can look at its neighbors; or "memory", which has one bit
    """
    if agent not in AGENTS:
        raise ValueError(f"agent={agent!r}: use one of {AGENTS}.")
    if layout == "random":
        cells = generate_random_map(shape, n_walls, map_seed)
    elif layout == "sutton":
        cells = parse_map(SUTTON_MAP)
    elif isinstance(layout, str) and ("\n" in layout or set(layout) <= set("#.GS")):
        cells = parse_map(layout)
    elif Path(layout).is_file():
        cells = parse_map(Path(layout).read_text(encoding="utf-8-sig", errors="replace"))
    else:
        raise ValueError(f"layout={layout!r}: use 'sutton', 'random', a map's text, or a file that exists.")
    env = AliasedGrid(cells, agent == "active", render_mode)
    return OneBitMemory(env) if agent == "memory" else env


make_aliased_grid.metadata = AliasedGrid.metadata  # type: ignore[attr-defined]  # gym.make reads it.
