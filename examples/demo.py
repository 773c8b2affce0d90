"""Pre-train an explorer on GridSlope, compare it with random actions, and fine-tune it on a sparse reward."""

from functools import partial

import numpy as np
from sb3_contrib import TRPO
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_maxent import HMepol, evaluate_exploration, make_env_batch, plot_visitation, warm_start

ENV_ID = "MaxEnt/GridSlope-v0"

explorer = HMepol("MlpPolicy", ENV_ID, seed=0).learn(1_000_000, progress_bar=True)
explorer.save("runs/demo/explorer")

explorer_result, random_result = (evaluate_exploration(model, ENV_ID, seed=0) for model in (explorer, None))
print(f"{'state entropy':<16}{'HMepol':>8}{'random':>8}")
for member, name in explorer_result.member_names.items():
    print(f"{name + ' slope':<16}{explorer_result.by_member[member]:>8.2f}{random_result.by_member[member]:>8.2f}")
print(f"{'coverage':<16}{explorer_result.coverage:>8.0%}{random_result.coverage:>8.0%}")

plot_visitation(explorer, ENV_ID, "runs/demo/visitation.png", seed=0)
print("Wrote explorer.zip and visitation.png to runs/demo/")

# The task: reach a goal in the far room, against the north slope, with a reward only at the goal.
make_task_env = partial(make_env_batch, ENV_ID, n_envs=16, member=1, goal=(0.6, -0.6))
agents = {
    "pretrained": warm_start(TRPO, "runs/demo/explorer.zip", make_task_env(), seed=0),
    "scratch": TRPO("MlpPolicy", make_task_env(), n_steps=128, batch_size=512, seed=0),
}
for name, agent in agents.items():
    agent.learn(100_000, progress_bar=True)
    rewards, lengths = evaluate_policy(
        agent, make_task_env(seed=1), 100, deterministic=False, return_episode_rewards=True
    )
    print(
        f"TRPO, {name}: reaches the goal in {np.mean(rewards):.0%} of episodes, which last {np.mean(lengths):.0f} steps"
    )
