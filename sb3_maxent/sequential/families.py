"""Task families for the slides' experiments. The layouts and constants are ours."""

from collections.abc import Iterator, Sequence
from itertools import product

import gymnasium as gym
import numpy as np
import scipy  # Loads its slow submodules on first use.
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from sb3_maxent.sequential.mdp import TabularMDP

_MOVES = np.array([(-1, 0), (1, 0), (0, 1), (0, -1)])


def make_grid_mdp(
    walls: np.ndarray, rewards: np.ndarray, gamma: float, slip: float, absorbing_cells: Sequence[tuple[int, int]] = ()
) -> TabularMDP:
    """
    The actions move north, south, east and west, from the top left cell. States are the cells in row-major order.

    :param walls: a boolean for each cell
    :param rewards: for each cell, the mean of the Bernoulli reward of a step from it
    :param slip: the probability that the action is replaced by a uniformly random one
    :param absorbing_cells: cells whose transitions all lead to themselves
    """
    cells, size = np.argwhere(np.ones_like(walls)), walls.size
    successors = np.ravel_multi_index(tuple((cells[:, None] + _MOVES).T), walls.shape, mode="clip").T
    is_absorbing = np.isin(np.arange(size), [np.ravel_multi_index(cell, walls.shape) for cell in absorbing_cells])
    successors = np.where(walls.flat[successors] | is_absorbing[:, None], np.arange(size)[:, None], successors)
    probabilities = np.tile((1 - slip) * np.eye(4) + slip / 4, (size, 1))
    indices = np.repeat(np.arange(4 * size), 4), np.repeat(successors, 4, axis=0).ravel()
    transitions = scipy.sparse.csr_array((probabilities.ravel(), indices), (4 * size, size))
    reward_probabilities = np.repeat(np.stack([1 - rewards, rewards], axis=-1).reshape(size, 1, 2), 4, axis=1)
    return TabularMDP(transitions, np.tile([0, 1], (size, 4, 1)), gamma, np.arange(size) == 0, reward_probabilities)


def two_rooms(size: int = 12, gamma: float = 0.99, slip: float = 0.1, crossed: bool = True) -> list[TabularMDP]:
    """
    A door in the middle wall, and an absorbing goal, with reward 1 per step, in the last column.

    :param crossed: each of four doors with each of three goals. These twelve models are linearly dependent, so they
        cannot be learned by decomposition; False gives ``size`` tasks, each with a door and a goal of its own.
    """
    rows = np.linspace(0, size - 1, 4).round().astype(int), (0, size // 2, size - 1)
    tasks = []
    for door, goal in product(*rows) if crossed else enumerate(reversed(range(size))):
        walls, rewards = np.zeros((size, size), dtype=bool), np.zeros((size, size))
        walls[:, size // 2], rewards[goal, -1] = np.arange(size) != door, 1
        tasks.append(make_grid_mdp(walls, rewards, gamma, slip, [(goal, size - 1)]))
    return tasks


def multi_goal(size: int = 12, gamma: float = 0.99, slip: float = 0.1) -> list[TabularMDP]:
    """Seven tasks on an open grid with seven goals at its edge. In each, one has mean reward 0.9, the rest 0.4."""
    goals = [cell for cell in product((0, size // 2, size - 1), repeat=2) if cell not in ((0, 0), (size // 2,) * 2)]
    tasks = []
    for best_goal in goals:
        rewards = np.zeros((size, size))
        rewards[*np.transpose(goals)], rewards[best_goal] = 0.4, 0.9
        tasks.append(make_grid_mdp(np.zeros_like(rewards, dtype=bool), rewards, gamma, slip))
    return tasks


def objectworld(
    n_tasks: int = 8, size: int = 5, gamma: float = 0.9, slip: float = 0.1, seed: int = 0
) -> list[TabularMDP]:
    """Half the cells contain an item. Each task samples each item's reward probability from 0, 0.2, 0.5 and 1."""
    generator = np.random.default_rng(seed)
    has_item = generator.permutation(size * size).reshape(size, size) < size * size // 2
    rewards = has_item * generator.choice([0, 0.2, 0.5, 1], (n_tasks, size, size))
    return [make_grid_mdp(np.zeros_like(has_item), task_rewards, gamma, slip) for task_rewards in rewards]


def frozen_lakes(n_tasks: int = 8, size: int = 8, gamma: float = 0.99, seed: int = 0) -> list[TabularMDP]:
    """Slippery FrozenLake on Gymnasium's random maps."""
    maps = (generate_random_map(size, seed=seed + index) for index in range(n_tasks))
    return [TabularMDP.from_env(gym.make("FrozenLake-v1", desc=lake_map), gamma) for lake_map in maps]


def cyclic_chain(n_tasks: int, regularity: float = 0.97) -> np.ndarray:
    """Task i is followed by task i + 1 with probability ``regularity``, and otherwise by any other."""
    cycle = np.roll(np.eye(n_tasks), 1, axis=0)
    return regularity * cycle + (1 - regularity) / (n_tasks - 1) * (1 - cycle)


def task_stream(chain: np.ndarray, seed: int | None = None) -> Iterator[int]:
    """An infinite sequence of task indices, where ``chain[j, i]`` is the probability that j follows i."""
    generator = np.random.default_rng(seed)
    task = int(generator.integers(len(chain)))
    while True:
        yield task
        task = int(generator.choice(len(chain), p=chain[:, task]))
