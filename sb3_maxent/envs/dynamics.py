"""The gridworlds' compiled step, for any number of agents."""

import math

import numpy as np

from sb3_maxent.compilation import compile_cached
from sb3_maxent.finite.random_sampling import sample_uniform

STEP_LENGTH = 0.2
DRIFT_STD = 0.01
MAX_RECOIL = 0.1
MAX_TURNS = 5
GOAL_RADIUS = 0.1


@compile_cached()
def step_agents(
    positions: np.ndarray,
    members: np.ndarray,
    noise_states: np.ndarray,
    actions: np.ndarray,
    goals: np.ndarray,
    walls: np.ndarray,
    drift_directions: np.ndarray,
    drift_means: np.ndarray,
    half_width: float,
    rebound: bool,
    is_at_goal: np.ndarray,
) -> bool:
    """
    Move each agent in place, and write to ``is_at_goal`` whether it is at its member's goal.

    :return: False, without moving any agent, if an action is NaN
    """
    if np.isnan(actions).any():
        return False
    for agent in range(len(positions)):
        member, rng_state = members[agent], noise_states[agent]
        x, y = positions[agent]
        column, row = _get_cell_index(x, y, half_width, walls.shape[1])
        drift = drift_means[member] + DRIFT_STD * _sample_normal(rng_state)
        dx = STEP_LENGTH * min(max(actions[agent, 0], -1.0), 1.0) + drift * drift_directions[member, column, row, 0]
        dy = STEP_LENGTH * min(max(actions[agent, 1], -1.0), 1.0) + drift * drift_directions[member, column, row, 1]

        new_x, new_y = x + dx, y + dy
        if rebound:
            new_x, new_y = deflect_at_edges(x, y, dx, dy, half_width)
            if not is_free(new_x, new_y, walls[member], half_width):
                new_x = x - np.sign(dx) * MAX_RECOIL * sample_uniform(rng_state)
                new_y = y - np.sign(dy) * MAX_RECOIL * sample_uniform(rng_state)
        if is_free(new_x, new_y, walls[member], half_width):
            positions[agent] = x, y = new_x, new_y
        is_at_goal[agent] = math.hypot(x - goals[agent, member, 0], y - goals[agent, member, 1]) <= GOAL_RADIUS
    return True


@compile_cached()
def deflect_at_edges(start_x: float, start_y: float, dx: float, dy: float, half_width: float) -> tuple[float, float]:
    """Return the end point of a move, where each part of it outside the arena turns by a right angle."""
    x, y = start_x, start_y
    for _ in range(MAX_TURNS + 1):
        fraction_x = _compute_outside_fraction(x, dx, half_width)
        fraction_y = _compute_outside_fraction(y, dy, half_width)
        fraction = max(fraction_x, fraction_y)
        if fraction == 0:
            return x + dx, y + dy
        x = min(max(x + (1 - fraction) * dx, -half_width), half_width)
        y = min(max(y + (1 - fraction) * dy, -half_width), half_width)
        dx, dy = math.copysign(fraction * dy, dx), math.copysign(fraction * dx, dy)
        dx, dy = (-dx, dy) if fraction_x >= fraction_y else (dx, -dy)
    return start_x, start_y


@compile_cached()
def is_free(x: float, y: float, walls: np.ndarray, half_width: float) -> bool:
    return abs(x) <= half_width and abs(y) <= half_width and not walls[_get_cell_index(x, y, half_width, len(walls))]


@compile_cached()
def _compute_outside_fraction(position: float, move: float, half_width: float) -> float:
    excess = abs(position + move) - half_width
    return excess / abs(move) if excess > 0 else 0.0


@compile_cached()
def _get_cell_index(x: float, y: float, half_width: float, n_cells: int) -> tuple[int, int]:
    scale = n_cells / (2 * half_width)
    return min(int((x + half_width) * scale), n_cells - 1), min(int((y + half_width) * scale), n_cells - 1)


@compile_cached()
def _sample_normal(state: np.ndarray) -> float:
    return math.sqrt(-2 * math.log(sample_uniform(state))) * math.cos(2 * math.pi * sample_uniform(state))
