"""Third-party environments, and an exploration metric for each."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from benchmarks import exploration_tasks
from benchmarks.harness import load_config
from sb3_maxent import AttributeInfo, HMepol, evaluate_exploration
from sb3_maxent.evaluation.sampling import sample_trajectories
from sb3_maxent.rollout.features import FeatureSpec
from sb3_maxent.vec_env.batch import EnvIdOrFactory

EVALUATION_SEED, _EPISODE_COUNT = 1000, 100


class StepTimer(gym.Wrapper):
    """Accumulate the duration of ``env.step`` calls in ``step_seconds``."""

    step_seconds = 0.0

    def step(self, action):
        start_time = time.perf_counter()
        result = self.env.step(action)
        self.step_seconds += time.perf_counter() - start_time
        return result


def make_ant(wrapper=lambda env: env):
    return gym.wrappers.TimeLimit(wrapper(exploration_tasks.make_ant().unwrapped), 500)


def make_four_rooms():
    from minigrid.wrappers import ImgObsWrapper

    return AttributeInfo(ImgObsWrapper(gym.make("MiniGrid-FourRooms-v0")), "agent_pos")


def make_mountain_car_without_goal():
    env = gym.make("MountainCar-v0")
    env.unwrapped.goal_position = np.inf
    return env


def collect_trajectories(model, env, n_trajectories, features=slice(None)):
    return sample_trajectories(model, env, n_trajectories, 1, None, features, False, EVALUATION_SEED)


def collect_episode_features(model, env, features=slice(None)):
    """Return the features of 100 complete episodes: the first episode of each trajectory."""
    trajectories = collect_trajectories(model, env, _EPISODE_COUNT, features)
    columns = zip(trajectories.features.swapaxes(0, 1), trajectories.rollout.episode_starts.numpy().T, strict=True)
    return [np.split(steps, np.flatnonzero(episode_starts)[1:])[0] for steps, episode_starts in columns]


def compute_hilltop_percentage(model, env):
    return 100 * np.mean([episode[:, 0].max() >= 0.45 for episode in collect_episode_features(model, env)])


def count_acrobot_cells(model, env):
    cos1, sin1, cos2, sin2, velocity1, velocity2 = np.concatenate(collect_episode_features(model, env)).T
    state = np.column_stack([np.arctan2(sin1, cos1), np.arctan2(sin2, cos2), velocity1 / 4, velocity2 / 9]) / np.pi
    return len(np.unique(np.clip(5 * (state + 1), 0, 9).astype(int), axis=0))


def count_frozen_cells(model, env):
    """Count the visited frozen cells. All 52 are reachable."""
    return int(
        (
            env().unwrapped.desc.ravel()[np.unique(np.concatenate(collect_episode_features(model, env))).astype(int)]
            == b"F"
        ).sum()
    )


def compute_mean_cell_count(model, env):
    return np.mean(
        [len(np.unique(episode, axis=0)) for episode in collect_episode_features(model, env, "info:agent_pos")]
    )


def compute_mean_episode_length(model, env):
    episode_starts = collect_trajectories(model, env, 20).rollout.episode_starts.numpy()
    return episode_starts.size / episode_starts.sum()


class Task(NamedTuple):
    """
    :param compute_score: called with a model (None for random actions) and ``env``
    :param evaluation_kwargs: for ``evaluate_exploration``
    :param zoo_entry: the entry of zoo_configs/hmepol.yml to use instead of default arguments
    """

    env: EnvIdOrFactory
    step_count: int
    compute_score: Callable[[BaseAlgorithm | None, EnvIdOrFactory], float] | None = None
    features: FeatureSpec = None
    evaluation_kwargs: dict[str, int] | None = None
    policy: str = "MlpPolicy"
    zoo_entry: str | None = None

    def make_explorer(self, seed, env=None):
        kwargs = load_config("hmepol", self.zoo_entry) if self.zoo_entry else {"entropy_features": self.features}
        return HMepol(self.policy, env or self.env, seed=seed, **{"intrinsic_reward": "group", **kwargs})

    def evaluate_entropy(self, model):
        evaluation_kwargs = self.evaluation_kwargs or {"n_groups": 10}
        return evaluate_exploration(
            model, self.env, entropy_features=self.features, seed=EVALUATION_SEED, **evaluation_kwargs
        ).entropy


_ANT_EVALUATION = {"n_groups": 2, "group_size": 20, "k": 4}
_FOUR_GROUP_EVALUATION = {"n_groups": 4}
TASKS = {
    "MountainCar": Task("MountainCar-v0", 500_000, compute_hilltop_percentage),
    "MountainCar, x": Task("MountainCar-v0", 500_000, compute_hilltop_percentage, [0], zoo_entry="MountainCar-v0"),
    "MountainCarContinuous": Task(
        "MountainCarContinuous-v0", 500_000, compute_hilltop_percentage, None, _FOUR_GROUP_EVALUATION
    ),
    "Acrobot": Task("Acrobot-v1", 500_000, count_acrobot_cells, None, _FOUR_GROUP_EVALUATION),
    "FrozenLake": Task(partial(gym.make, "FrozenLake8x8-v1", is_slippery=False), 300_000, count_frozen_cells),
    "MiniGrid": Task(make_four_rooms, 2_000_000, compute_mean_cell_count, policy="CnnPolicy"),
    "Ant": Task(make_ant, 4_000_000, None, [0, 1], _ANT_EVALUATION, zoo_entry="Ant-v5"),
    "Ant, defaults": Task(make_ant, 500_000, None, [0, 1], _ANT_EVALUATION),
    "MountainCar, no goal": Task(make_mountain_car_without_goal, 500_000, compute_hilltop_percentage),
    "CartPole": Task("CartPole-v1", 300_000, compute_mean_episode_length, None, _FOUR_GROUP_EVALUATION),
    "Hopper": Task("Hopper-v5", 300_000, compute_mean_episode_length, None, {"n_groups": 2}),
}
HELD_OUT_TASKS = {
    "Taxi": Task("Taxi-v4", 300_000),
    "Reacher": Task("Reacher-v5", 300_000),
    "HalfCheetah, x": Task("HalfCheetah-v5", 500_000, None, "info:x_position", {"n_groups": 2}),
}
TASKS |= HELD_OUT_TASKS
