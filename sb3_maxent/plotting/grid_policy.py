"""A plot of a policy on an aliased gridworld."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from sb3_maxent.envs.aliased_grid import MOVE_OFFSETS, NEIGHBOR_OFFSETS, AliasedGrid
from sb3_maxent.finite.unwrapping import find_finite_task
from sb3_maxent.plotting.figures import make_panels, save_figure
from sb3_maxent.tabular.exact import check_policy

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WHITE, _COLORS = (1, 1, 1), {"#": (0.25, 0.25, 0.28), "G": (0.24, 0.67, 0.35), "stuck": (1, 0.8, 0.8)}
_ARROW_STYLE = {"pivot": "middle", "angles": "xy", "scale_units": "xy", "scale": 1}


def plot_policy(model: Any, env: gym.Env, path: str | Path | None = None) -> "Figure":
    """
    Plot an arrow for each cell's move, and a dot towards the first neighbor that it observes, if any. Start cells
    that never reach the goal are pink. With memory there is a panel for each bit, and arrows that set it are orange.
    """
    task = find_finite_task(env)
    if task is None or not isinstance(grid := task.unwrapped_env, AliasedGrid):
        raise ValueError(f"{env} has no map to draw: use MaxEnt/AliasedGrid-v0, with no wrapper but OneBitMemory.")
    stuck_starts = np.array(check_policy(model, env).stuck_starts, dtype=int)
    policy, n_gazes = getattr(model, "policy", model), len(grid.view_offsets)
    image = np.array([[_COLORS.get(cell, _WHITE) for cell in row] for row in grid.cells], dtype=float)
    image[*grid.free_cells[stuck_starts // n_gazes].T] = _COLORS["stuck"]
    figure, all_axes = make_panels(task.n_memories, (4.0, 4.2 * min(len(image) / image.shape[1], 2)))
    cell_indices = np.flatnonzero(grid.cells[*grid.free_cells.T] != "G")
    rows, columns = grid.free_cells[cell_indices].T
    for bit, axes in enumerate(all_axes):
        axes.imshow(image)
        gazes, bits, actions = (np.full(len(rows), value) for value in (0, bit, len(MOVE_OFFSETS)))
        for step in range(n_gazes * task.n_memories):
            greedy = policy.get_greedy_actions(
                grid.observations[cell_indices * n_gazes + gazes] * task.n_memories + bits
            )
            actions, bits = np.where(actions < len(MOVE_OFFSETS), (actions, bits), np.divmod(greedy, task.n_memories))
            gazes = np.maximum(actions - len(MOVE_OFFSETS) + 1, 0)
            if step == 0:
                offsets = 0.38 * NEIGHBOR_OFFSETS[gazes[gazes > 0] - 1]
                axes.plot(columns[gazes > 0] + offsets[:, 1], rows[gazes > 0] + offsets[:, 0], ".", color="C0")
        is_move = actions < len(MOVE_OFFSETS)
        dy, dx = 0.6 * MOVE_OFFSETS[actions[is_move]].T
        colors = np.where(bits[is_move], "C1", "k").tolist() or "k"
        axes.quiver(columns[is_move], rows[is_move], dx, dy, color=colors, **_ARROW_STYLE)
        axes.set(xticks=[], yticks=[], title=f"memory = {bit}" if task.n_memories > 1 else "")
    return save_figure(figure, path)
