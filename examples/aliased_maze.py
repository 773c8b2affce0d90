"""CEQ(λ) and SARSA(λ) in a custom maze, with and without one bit of memory."""

import gymnasium as gym

from sb3_maxent import CEQLambda, SarsaLambda, check_policy, plot_policy

MAZE_LAYOUT = """
.....
.#.#.
.#G#.
"""

for agent in ("basic", "memory"):
    env = gym.make("MaxEnt/AliasedGrid-v0", layout=MAZE_LAYOUT, agent=agent)
    for algorithm in (SarsaLambda, CEQLambda):
        model = algorithm("TabularPolicy", env, gamma=0.9, seed=0).learn(300_000)
        result = check_policy(model, env)
        print(
            f"{algorithm.__name__}, {agent}: stuck from {len(result.stuck_starts)} starts, {result.total_steps} steps"
        )
    plot_policy(model, env, f"runs/{agent}_policy.png")
