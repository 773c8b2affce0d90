default:
  n_timesteps: 1000000

MaxEnt/GridSlope-v0: &gridworld
  n_timesteps: 10000000
  n_trajectories: 200
  # Small groups reward covering the arena within one episode.
  group_size: 2
  balance_fraction: 0.5

MaxEnt/MultiGrid-v0: *gridworld

MaxEnt/Corridor-v0:
  <<: *gridworld
  n_timesteps: 5000000

# With groups, position only: if velocity is a feature too, the hilltop has a high density, and the explorer avoids it.
MountainCar-v0:
  n_timesteps: 500000
  intrinsic_reward: group
  entropy_features: [0]

MountainCarContinuous-v0: &defaults
  n_timesteps: 500000

Acrobot-v1: *defaults

FrozenLake8x8-v1:
  n_timesteps: 300000
  env_kwargs: {is_slippery: false}

MiniGrid-FourRooms-v0:
  policy: CnnPolicy
  n_timesteps: 2000000
  env_wrapper: minigrid.wrappers.ImgObsWrapper

Ant-v5:
  n_timesteps: 4000000
  env_kwargs:
    exclude_current_positions_from_observation: false
    include_cfrc_ext_in_observation: false
    terminate_when_unhealthy: false
    max_episode_steps: 500
  entropy_features: ["info:x_position", "info:y_position"]
  n_trajectories: 20
  # With a small k, all neighbors are in the same trajectory, and jitter is rewarded as much as displacement.
  group_size: 10
  k: 100
  gamma: 0.99
  gae_lambda: 0.85
  clip_range: 0.2
