# The settings of Mutti, Pratissoli & Restelli (2021).
MaxEnt/FourRooms-v0:
  n_timesteps: 4800000
  n_trajectories: 20
  group_size: 20
  k: 50
  gradient: importance
  learning_rate: 1.0e-5
  target_kl: 15
  policy_kwargs: {net_arch: [300, 300], log_std_init: 0.095}
