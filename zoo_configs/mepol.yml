default:
  n_timesteps: 1000000

MaxEnt/GridSlope-v0:
  n_timesteps: 5000000
  n_trajectories: 100
  # A Markov policy covers both slopes by circling through the rooms, which group_size=1 rewards.
  group_size: 1
  balance_fraction: 0.6
  learning_rate: lin_0.015

MaxEnt/FourRooms-v0:
  n_timesteps: 10000000
  n_trajectories: 20
  group_size: 20
  k: 20
  # A small policy change shifts much of the state distribution between rooms, so updates must be small.
  learning_rate: lin_0.004
  clip_range: 0.03
  gamma: 0.975
  action_penalty: 0

MiniGrid-KeyCorridorS3R3-v0: &minigrid
  n_timesteps: 400000
  env_wrapper: minigrid.wrappers.ImgObsWrapper

MiniGrid-UnlockPickup-v0: *minigrid

MiniGrid-MultiRoom-N6-v0:
  <<: *minigrid
  n_timesteps: 500000

MiniGrid-DistShift1-v0:
  <<: *minigrid
  n_timesteps: 150000

MiniGrid-FourRooms-v0:
  <<: *minigrid
  n_timesteps: 1000000

MiniGrid-KeyCorridorS4R3-v0: &large_minigrid
  <<: *minigrid
  n_timesteps: 5000000

MiniGrid-ObstructedMaze-1Dlhb-v0: *large_minigrid

MiniGrid-ObstructedMaze-2Dlh-v0: *large_minigrid

MountainCar-v0:
  n_timesteps: 500000

Taxi-v4:
  n_timesteps: 1000000

# Pass --gym-packages gymnasium_robotics.
PointMaze_Medium-v3:
  n_timesteps: 500000
  entropy_features: achieved_goal

Ant-v5:
  n_timesteps: 2000000
  env_kwargs:
    exclude_current_positions_from_observation: false
    include_cfrc_ext_in_observation: false
    terminate_when_unhealthy: false
    max_episode_steps: 500
  entropy_features: [0, 1]
