"""Learn Pendulum with dual-head TD3, then predict the next state with its dynamics model."""

import gymnasium as gym
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_maxent import DualHeadTD3

model = DualHeadTD3("MlpPolicy", "Pendulum-v1", gamma=0.98, tau=0.02, seed=0).learn(10_000, progress_bar=True)
print("return: {:.0f} ± {:.0f}".format(*evaluate_policy(model, model.get_env(), 5)))

env = gym.make("Pendulum-v1")
observation, _ = env.reset(seed=0)
action, _ = model.predict(observation)
print("predicted:", model.predict_next_state(observation, action))
print("actual:   ", env.step(action)[0])
