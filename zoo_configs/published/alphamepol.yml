# The settings of Mutti, Mancassola & Restelli (2022).
MaxEnt/GridSlope-v0: &grid_slope
  n_timesteps: 12000000
  n_trajectories: 200
  group_size: 5
  k: 30
  alpha: 0.35
  gradient: importance
  learning_rate: 1.0e-5
  target_kl: 15
  policy_kwargs: {net_arch: [300, 300], log_std_init: 0.095}

MaxEnt/MultiGrid-v0:
  <<: *grid_slope
  n_timesteps: 10000000
  n_trajectories: 500
  alpha: 0.1
