"""Pre-train one explorer for Ants that differ in dynamics. It needs the mujoco extra, and runs on all cores."""

import os
from functools import partial

import gymnasium as gym

from sb3_maxent import EnvClass, HMepol, evaluate_exploration, make_env_batch, plot_trajectories


def make_ant(gravity=9.81, strength=1.0):
    env = gym.make(
        "Ant-v5", include_cfrc_ext_in_observation=False, terminate_when_unhealthy=False, max_episode_steps=500
    )
    env.unwrapped.model.opt.gravity[2] = -gravity
    env.unwrapped.model.actuator_gear[:] *= strength
    return env


def make_ant_class():
    return EnvClass(
        {"default": make_ant, "heavy": partial(make_ant, gravity=20.0), "weak": partial(make_ant, strength=0.4)}
    )


# The policy observes neither the position nor the member index.
position_features = ["info:x_position", "info:y_position"]
env_batch = make_env_batch(make_ant_class, n_envs=15, n_workers=os.cpu_count())
explorer = HMepol("MlpPolicy", env_batch, entropy_features=position_features, seed=0).learn(
    2_000_000, progress_bar=True
)
explorer.save("runs/ants")
print("explorer:", evaluate_exploration(explorer, make_ant_class, n_groups=1))
print("random:  ", evaluate_exploration(None, make_ant_class, n_groups=1, entropy_features=position_features))
plot_trajectories(explorer, make_ant_class, "runs/ants.png", n_trajectories=3)
