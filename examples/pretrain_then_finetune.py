"""Pre-train without rewards on MountainCarContinuous, then fine-tune with TRPO on its sparse reward."""

from sb3_contrib import TRPO
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_maxent import Mepol, evaluate_exploration, warm_start

ENV_ID = "MountainCarContinuous-v0"

explorer = Mepol("MlpPolicy", ENV_ID, seed=0).learn(500_000, progress_bar=True)
explorer.save("runs/mountain_car/explorer")
print(evaluate_exploration(explorer, ENV_ID, n_groups=2))

agent = warm_start(TRPO, "runs/mountain_car/explorer.zip", ENV_ID, seed=0).learn(100_000, progress_bar=True)
agent.save("runs/mountain_car/agent")
print("Mean return:", evaluate_policy(agent, agent.get_env(), n_eval_episodes=16)[0])
