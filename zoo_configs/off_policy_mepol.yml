default:
  n_timesteps: 100000

MaxEnt/Maze2d-v0:
  n_timesteps: 100000
  env_kwargs:
    layout: large

# Pass --gym-packages gymnasium_robotics.
PointMaze_Medium-v3:
  n_timesteps: 100000
  entropy_features: achieved_goal
