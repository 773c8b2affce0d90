"""Pre-train one explorer for a class of your own environments: pendulums under three gravities."""

from functools import partial

import gymnasium as gym
import numpy as np

from sb3_maxent import EnvClass, HMepol, evaluate_exploration, plot_visitation

GRAVITIES = {"moon": 1.6, "earth": 9.8, "neptune": 11.2}


def make_pendulum_class():
    members = {name: partial(gym.make, "Pendulum-v1", g=gravity) for name, gravity in GRAVITIES.items()}
    return EnvClass(members, weights=[1, 2, 1])


def get_angle_and_speed(observations):
    return np.column_stack([np.arctan2(observations[:, 1], observations[:, 0]), observations[:, 2]])


explorer = HMepol("MlpPolicy", make_pendulum_class, entropy_features=get_angle_and_speed, seed=0)
explorer.learn(300_000, progress_bar=True)
print("explorer:", evaluate_exploration(explorer, make_pendulum_class, n_groups=5))
print("random:  ", evaluate_exploration(None, make_pendulum_class, n_groups=5, entropy_features=get_angle_and_speed))
plot_visitation(explorer, make_pendulum_class, "runs/pendulums.png", n_trajectories=50)
