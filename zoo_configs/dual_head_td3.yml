default:
  n_timesteps: 100_000

Pendulum-v1:
  n_timesteps: 20_000
  gamma: 0.98
  tau: 0.02
  policy_kwargs:
    net_arch: [64, 64]

HalfCheetah-v5: &mujoco
  n_timesteps: 1_000_000
  learning_starts: 10_000

Walker2d-v5: *mujoco
