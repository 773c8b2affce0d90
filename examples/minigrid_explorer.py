"""Fetch a key, unlock a door and pick up a ball, without ever seeing a reward. Needs `pip install minigrid`."""

import gymnasium as gym

from sb3_maxent import Mepol, animate_rollout, evaluate_exploration

ENV_ID = "minigrid:MiniGrid-KeyCorridorS3R3-v0"

explorer = Mepol("MultiInputPolicy", ENV_ID, seed=0).learn(400_000, progress_bar=True)
last_returns = [episode["r"] for episode in explorer.ep_info_buffer]
print(f"{sum(value > 0 for value in last_returns)} of the last {len(last_returns)} episodes reached the goal")
print("explorer:", evaluate_exploration(explorer, ENV_ID, n_groups=2))
animate_rollout(explorer, gym.make(ENV_ID, render_mode="rgb_array"), "runs/key_corridor.gif", 150, seed=0)
