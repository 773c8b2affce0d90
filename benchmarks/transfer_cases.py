"""Whether pre-training repays its steps: five goals in a maze, and URLB's Walker tasks."""

from copy import deepcopy
from functools import partial

import gymnasium as gym
from sb3_contrib import TRPO
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_maxent import HMepol, OffPolicyMepol, make_env_batch, warm_start
from sb3_maxent.transfer.defaults import get_finetuning_settings, get_task_env_count

_PRETRAINING_STEPS = 100_000
_MAX_STEPS_PER_GOAL = 500_000
_SCRATCH_BUDGET_FACTOR = 3


class StopWhenSolved(BaseCallback):
    """Solved means success in 95 of the last 100 training episodes."""

    is_solved = False

    def _on_step(self):
        episodes = self.model.ep_info_buffer
        self.is_solved = len(episodes) == 100 and sum(episode["r"] > 0 for episode in episodes) >= 95
        return not self.is_solved


def make_maze(goal=None):
    return gym.make("MaxEnt/Maze2d-v0", layout="large", goal=goal)


def make_point_maze(goal=None):
    """Starts in the top left cell, and observes the position and velocity. Without a goal, no episode terminates."""
    from gymnasium_robotics.envs.maze.maps import MEDIUM_MAZE

    maze_map, (row, column) = deepcopy(MEDIUM_MAZE), goal or (6, 6)
    maze_map[1][1], maze_map[row][column] = "r", "g"
    env = gym.make("PointMaze_Medium-v3", maze_map=maze_map, continuing_task=goal is None)
    return gym.wrappers.TransformObservation(env, lambda x: x["observation"], env.observation_space["observation"])


# Maze2d's goals are 16 to 23 cells from the start. PointMaze's are (row, column), 7 to 11 cells from it.
MAZES = {
    "Maze2d": (make_maze, [(7.5, 9.5), (9.5, 3.5), (9.5, 6.5), (6.5, 8.5), (9.5, 8.5)]),
    "PointMaze": (make_point_maze, [(6, 1), (1, 6), (6, 3), (5, 6), (6, 5)]),
}


def train_until_solved(model, max_step_count):
    model.learn(max_step_count, callback := StopWhenSolved())
    return model.num_timesteps, callback.is_solved


def measure_five_goals(maze, algorithm, seed):
    make_env, goals = MAZES[maze]
    explorer = OffPolicyMepol("MlpPolicy", make_env, entropy_features=[0, 1], seed=seed).learn(_PRETRAINING_STEPS)
    make_tasks = [partial(make_env_batch, partial(make_env, goal), get_task_env_count(algorithm)) for goal in goals]
    total_steps, solved_count = explorer.num_timesteps, 0
    for make_task in make_tasks:
        agent = warm_start(algorithm, explorer, make_task(), seed=seed)
        # The steps that warm_start takes: to seed the replay buffer, or to probe the reward.
        total_steps += agent.replay_buffer.size() if algorithm is SAC else 5 * agent.n_envs
        step_count, is_solved = train_until_solved(agent, _MAX_STEPS_PER_GOAL)
        total_steps, solved_count = total_steps + step_count, solved_count + is_solved
    scratch_steps = scratch_solved_count = 0
    for make_task in make_tasks:
        if (budget := _SCRATCH_BUDGET_FACTOR * total_steps - scratch_steps) > 0:
            env = make_task()
            settings = get_finetuning_settings(TRPO, env, None) if algorithm is TRPO else {}
            step_count, is_solved = train_until_solved(algorithm("MlpPolicy", env, seed=seed, **settings), budget)
            scratch_steps, scratch_solved_count = scratch_steps + step_count, scratch_solved_count + is_solved
    return {
        "goals": solved_count,
        "thousand steps": total_steps / 1000,
        "goals from scratch": scratch_solved_count,
        "thousand steps from scratch": scratch_steps / 1000,
    }


def measure_deterministic_success(step_count, seed):
    explorer = HMepol("MlpPolicy", "MaxEnt/GridSlope-v0", seed=seed).learn(400_000)
    make_task = partial(make_env_batch, "MaxEnt/GridSlope-v0", member=1, goal_seed=seed)
    agent = warm_start(TRPO, explorer, make_task(16), seed=seed).learn(step_count)
    return {
        name: evaluate_policy(agent, make_task(100, 10**6), 100, deterministic=name == "deterministic")[0]
        for name in ("sampled", "deterministic")
    }
