"""Hard exploration tasks and their scores. Only public names are used, so that other versions can run them."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.vec_env import DummyVecEnv

import sb3_maxent
from sb3_maxent import evaluate_exploration

EPISODE_COUNT = 100
_EVALUATION_SEED = 1_000_000


class NoiseChannel(gym.ObservationWrapper):
    """Appends a channel of uniformly random bytes to a (height, width, channels) observation."""

    def __init__(self, env):
        super().__init__(env)
        height, width, channel_count = env.observation_space.shape
        self.observation_space = gym.spaces.Box(0, 255, (height, width, channel_count + 1), np.uint8)

    def observation(self, observation):
        return np.dstack([observation, self.np_random.integers(256, size=observation.shape[:2], dtype=np.uint8)])


class DistractorArena(gym.Env):
    """A 32×32 picture of the agent, three brighter blobs that drift on their own, and sensor noise."""

    observation_space, action_space = gym.spaces.Box(0, 255, (32, 32, 3), np.uint8), gym.spaces.Box(-1, 1, (2,))
    max_episode_steps = 200
    _COLORS = np.array([[160, 0, 0], [0, 220, 0], [0, 0, 220], [0, 220, 220]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.positions, self.step_count = np.vstack([[-0.8, -0.8], self.np_random.uniform(-1, 1, (3, 2))]), 0
        return self._render(), {}

    def step(self, action):
        displacements = np.vstack([0.06 * action, self.np_random.normal(0, 0.1, (3, 2))])
        self.positions, self.step_count = np.clip(self.positions + displacements, -1, 1), self.step_count + 1
        return self._render(), 0.0, False, self.step_count == self.max_episode_steps, {"position": self.positions[0]}

    def _render(self):
        rows, columns = np.exp(-(((self.positions.T[..., None] - np.linspace(-1, 1, 32)) / 0.2) ** 2))
        image = (rows[:, :, None] * columns[:, None]).transpose(1, 2, 0) @ self._COLORS
        return np.minimum(image + self.np_random.integers(16, size=image.shape), 255).astype(np.uint8)


def make_minigrid(name, view="codes"):
    from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

    env = gym.make(f"MiniGrid-{name}-v0")
    env = ImgObsWrapper(RGBImgPartialObsWrapper(env) if view == "pixels" else env)
    return NoiseChannel(env) if view == "noise" else env


def make_ant():
    """Ant with its position in the observation, no contact forces and no termination."""
    return gym.make(
        "Ant-v5", max_episode_steps=500, exclude_current_positions_from_observation=False,
        include_cfrc_ext_in_observation=False, terminate_when_unhealthy=False,
    )  # fmt: skip


def run_episodes(model, make_env, get_state=lambda env: 0):
    """
    Run one episode in each of 100 environments, with sampled actions, or random ones if ``model`` is None.

    :return: for each episode, the largest reward, whether it terminated, and the number of distinct ``get_state(env)``
    """
    batch = DummyVecEnv([make_env] * EPISODE_COUNT)
    batch.seed(_EVALUATION_SEED)
    batch.action_space.seed(_EVALUATION_SEED)
    observations, states = batch.reset(), None
    visited = [{get_state(env.unwrapped)} for env in batch.envs]
    best_rewards, terminations = np.full(EPISODE_COUNT, -np.inf), np.zeros(EPISODE_COUNT, dtype=bool)
    active_rows, episode_starts = set(range(EPISODE_COUNT)), np.ones(EPISODE_COUNT, dtype=bool)
    while active_rows:
        if model is None:
            actions = [batch.action_space.sample() for _ in batch.envs]
        else:
            actions, states = model.predict(observations, states, episode_starts)
        episode_starts[:] = False
        for row in sorted(active_rows):
            observations[row], reward, terminations[row], truncated, _ = batch.envs[row].step(actions[row])
            best_rewards[row] = max(best_rewards[row], reward)
            visited[row].add(get_state(batch.envs[row].unwrapped))
            if terminations[row] or truncated:
                active_rows.remove(row)
    return best_rewards, terminations, np.array([len(episode_states) for episode_states in visited])


def measure_goal_percentage(model, task):
    return 100 * np.mean(run_episodes(model, task.make_env)[0] > 0)


def measure_termination_percentage(model, task):
    return 100 * np.mean(run_episodes(model, task.make_env)[1])


def measure_cell_count(model, task):
    return np.mean(run_episodes(model, task.make_env, lambda env: tuple(env.agent_pos))[2])


def measure_state_count(model, task):
    return np.mean(run_episodes(model, task.make_env, lambda env: int(env.s))[2])


def measure_entropy(model, task):
    return evaluate_exploration(model, task.env, entropy_features=task.features, seed=_EVALUATION_SEED).entropy


def measure_position_entropy(model, task):
    return evaluate_exploration(model, task.env, entropy_features="info:position", seed=_EVALUATION_SEED).entropy


def measure_ant_entropy(model, task):
    return evaluate_exploration(
        model, task.env, 2, 20, 4, entropy_features=task.features, seed=_EVALUATION_SEED
    ).entropy


class Task(NamedTuple):
    """:param env: an id or a function"""

    env: str | Callable
    step_count: int
    measure: Callable = measure_goal_percentage
    policy: str = "MlpPolicy"
    features: object = None

    def make_env(self):
        return gym.make(self.env) if isinstance(self.env, str) else self.env()


KEY_CORRIDOR = partial(make_minigrid, "KeyCorridorS3R3")
TASKS = {
    "KeyCorridorS3R3": Task(KEY_CORRIDOR, 400_000),
    "MultiRoom-N6": Task(partial(make_minigrid, "MultiRoom-N6"), 500_000),
    "UnlockPickup": Task(partial(make_minigrid, "UnlockPickup"), 400_000),
    "DistShift1": Task(partial(make_minigrid, "DistShift1"), 150_000, measure_cell_count),
    "FourRooms": Task(partial(make_minigrid, "FourRooms"), 1_000_000, measure_cell_count),
    "KeyCorridorS3R3-noise": Task(partial(KEY_CORRIDOR, view="noise"), 1_000_000),
    "KeyCorridorS3R3-pixels": Task(partial(KEY_CORRIDOR, view="pixels"), 2_000_000, policy="CnnPolicy"),
    "DistractorArena": Task(DistractorArena, 200_000, measure_position_entropy, "CnnPolicy"),
    "MountainCar": Task("MountainCar-v0", 500_000, measure_termination_percentage),
    "Taxi": Task("Taxi-v4", 1_000_000, measure_state_count),
    "PointMaze": Task(
        "gymnasium_robotics:PointMaze_Medium-v3", 500_000, measure_entropy, "MultiInputPolicy", "achieved_goal"
    ),
    "Ant": Task(make_ant, 2_000_000, measure_ant_entropy, features=[0, 1]),
    "KeyCorridorS4R3": Task(partial(make_minigrid, "KeyCorridorS4R3"), 5_000_000),
    "ObstructedMaze-1Dlhb": Task(partial(make_minigrid, "ObstructedMaze-1Dlhb"), 5_000_000),
    "ObstructedMaze-2Dlh": Task(partial(make_minigrid, "ObstructedMaze-2Dlh"), 5_000_000),
}
UNITS = {
    measure_goal_percentage: ("% of episodes at the goal", 0),
    measure_termination_percentage: ("% of episodes at the hilltop", 0),
    measure_cell_count: ("cells per episode", 1),
    measure_state_count: ("states per episode", 1),
    measure_entropy: ("nats", 2),
    measure_position_entropy: ("nats of the position", 2),
    measure_ant_entropy: ("nats", 2),
}


def run_task(name, algorithm, seed):
    """:param algorithm: the name of an explorer class, or "random" """
    task, model, start_times = TASKS[name], None, (time.process_time(), time.perf_counter())
    if algorithm != "random":
        model = getattr(sb3_maxent, algorithm)(task.policy, task.env, entropy_features=task.features, seed=seed)
        model.learn(task.step_count)
    seconds, wall_seconds = np.subtract((time.process_time(), time.perf_counter()), start_times).round(1).tolist()
    th.manual_seed(seed)
    return {"score": round(float(task.measure(model, task)), 3), "seconds": seconds, "wall_seconds": wall_seconds}


if __name__ == "__main__":
    print(json.dumps(run_task(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
