default:
  n_timesteps: 1_000_000

MaxEnt/AliasedGrid-v0:
  n_timesteps: 3_000_000
  learning_rate: 0.01
  gamma: 0.9
  trace_decay: 0.9
  n_steps: 100_000
