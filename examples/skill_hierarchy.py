"""Pre-train skills on an open plane, then train a PPO manager that gathers apples with them."""

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_maxent import Hierarchy, SkillWrapper, SnnSkills, evaluate_skills, make_env_batch

skills = SnnSkills("MlpPolicy", "MaxEnt/PointPlane-v0", seed=0).learn(240_000, progress_bar=True)
print(evaluate_skills(skills, "MaxEnt/PointPlane-v0", n_episodes=20))

task_env = SkillWrapper(make_env_batch("MaxEnt/PointGather-v0", n_envs=50), skills, switch_time=10)
manager = PPO("MlpPolicy", task_env, n_steps=50, batch_size=500, learning_rate=2e-3, seed=0)
manager.learn(100_000, progress_bar=True)

evaluation_env = make_env_batch("MaxEnt/PointGather-v0", n_envs=20, seed=0)
print("return: {:.1f} ± {:.1f}".format(*evaluate_policy(Hierarchy(manager), evaluation_env, 20, deterministic=False)))
