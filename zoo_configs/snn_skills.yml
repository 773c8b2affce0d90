default:
  n_timesteps: 1_000_000

MaxEnt/PointPlane-v0:
  n_timesteps: 240_000

MaxEnt/SwimmerPlane-v0:
  n_timesteps: 4_000_000
  # With a smaller mi_weight every skill swims straight ahead, since turning reduces speed.
  mi_weight: 0.12
  cell_size: 2.5
  gamma: 0.995
  target_kl: 0.02
