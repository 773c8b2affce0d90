default:
  n_timesteps: 100_000

MaxEnt/SwingUp-v0: &quick
  n_timesteps: 100_000
  # One gradient step and one target update per vectorized step of the 4 environments.
  n_envs: 4
  tau: 0.2
  gamma: 0.97
  learning_rate: lin_2e-3
  # A random policy is rewarded about once in a hundred episodes.
  exploration_fraction: 0.4
  exploration_final_eps: 0.08
  pretrain_updates: 1000

Acrobot-v1:
  <<: *quick
  gamma: 0.99
  exploration_fraction: 0.1

MountainCar-v0:
  <<: *quick
  n_timesteps: 24_000
  # Without frame skip, ε-greedy actions never reach the goal. Returns still count the environment's own steps.
  env_wrapper:
    - rl_zoo3.wrappers.FrameSkip:
        skip: 10
  learning_rate: lin_3e-3
  policy_kwargs:
    net_arch: [64, 64]
