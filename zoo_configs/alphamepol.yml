default:
  n_timesteps: 1000000

MaxEnt/GridSlope-v0:
  n_timesteps: 5000000
  alpha: 0.2
  tail: members
  group_size: 1
  balance_fraction: 1.0
